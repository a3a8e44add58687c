"""`fairshot annotate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fairshot._cli import options
from fairshot._cli.console import note, progress_bar
from fairshot._cli.replaying import ApiKeyEnv, RequestFile, Url, chosen_target, run_resumable
from fairshot_core.errors import ConfigError


def annotate(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="The texts. Labels and groups are optional.")
    ] = None,
    items: Annotated[
        int | None, Option(metavar="N", min=1, help="How many to sample. Default: 60.")
    ] = None,
    per_rater: Annotated[
        int | None, Option(metavar="N", min=1, help="How many each rater sees. Default: 20.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", min=0, help="Default: 0.")] = None,
    question: Annotated[str | None, Option(help="What raters are asked of each text.")] = None,
    choice: Annotated[
        list[str] | None,
        Option(metavar="WORDS", help="Repeat for each answer, in order. Default: the labels."),
    ] = None,
    unordered: Annotated[bool, Option("--unordered", help="The choices have no order.")] = False,
    means: Annotated[
        list[str] | None,
        Option(metavar="LABEL=CHOICE", help="The choice that a label stands for. Repeatable."),
    ] = None,
    settings: Annotated[
        Path | None,
        Option(metavar="FILE", help="TOML with the above, the consent text and the demographics."),
    ] = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    group_columns: options.GroupColumns = None,
    model_column: Annotated[
        str | None, Option(help="The column with a model's answers. Default: prediction.")
    ] = None,
    run: Annotated[
        Path | None, Option(metavar="DIR", help="Take the model's answers from an evaluation run.")
    ] = None,
    task: Annotated[
        str | None, Option(metavar="NAME", help="Ask this task for the model's answers.")
    ] = None,
    url: Url = None,
    api_key_env: ApiKeyEnv = None,
    request: RequestFile = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8100,
    public_url: Annotated[
        str | None, Option(metavar="URL", help="Where raters reach it, behind a reverse proxy.")
    ] = None,
    study: Annotated[
        Path | None,
        Option(metavar="STORE", help="Default: .fairshot/studies/FILE.sqlite3."),
    ] = None,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Write the ratings for `positionality`, and exit.")
    ] = None,
    status: Annotated[bool, Option("--status", help="Show the ratings so far, and exit.")] = False,
    withdraw: Annotated[
        str | None, Option(metavar="CODE", help="Erase the rater with this code or pseudonym.")
    ] = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Serve a page on which people rate a sample of a file's texts, and export their ratings.

    Running it again carries the study on, with the settings that it had.

    \b
    Example:
      fairshot annotate posts.csv --question "Is this post offensive?"
      fairshot annotate posts.csv --export ratings.csv
    """
    from fairshot import _annotating
    from fairshot._cli import study_desk
    from fairshot_evaluator.annotating.page.server import reserved
    from fairshot_evaluator.annotating.store import Store, StudyChangedError

    flags = _given(
        items=items,
        per_rater=per_rater,
        seed=seed,
        question=question,
        choices=choice,
        unordered=unordered or None,
        means=dict(map(_pair, means)) if means else None,
        model_column=model_column,
    )
    columns = _given(text=text_column, label=label_column, group=group_columns)
    designing = bool(flags or columns or settings or run or task)
    if len(_given(column=model_column, run=run, task=task)) > 1:
        raise ConfigError("Give only one of --model-column, --run and --task.")
    if task is None and (url or request):
        raise ConfigError("--url and --request go with --task.")
    if study is None:
        if file is None:
            raise ConfigError("Name a FILE of texts to rate, or a study's store with --study.")
        study = _annotating.default_store(file, config)
    store = Store(study)

    if export or status or as_json or withdraw is not None:
        if designing:
            raise ConfigError(
                "--export, --status and --withdraw take the study as it is. "
                "Give them only FILE or --study."
            )
        study_desk.attend(store, withdraw=withdraw, out=export, status=status, as_json=as_json)
        return
    if file is None:
        if designing:
            raise ConfigError("To change a study's settings, name its FILE as well.")
        store.load()

    with reserved(store, host=host, port=port, public_url=public_url) as server:
        known = store.find() is not None
        if file is not None:
            model = chosen_target(task, config, url, api_key_env, request, None) if task else run
            wishes = _annotating.Wishes(
                file=file, settings_file=settings, flags=flags, columns=columns, model=model
            )
            try:
                run_resumable(_annotating.prepare(store, wishes, progress_bar))
            except StudyChangedError as error:
                raise StudyChangedError(f"{error} {study_desk.ways_on(store)}") from None
        note(f"{'Carrying on the' if known else 'Starting a new'} study in {study}")
        study_desk.announce(server)
        server.run()


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _pair(meaning: str) -> tuple[str, str]:
    label, _, choice = meaning.partition("=")
    if not (label.strip() and choice.strip()):
        raise ConfigError('--means needs a label and a choice, as in: --means "toxic=Very toxic"')
    return label, choice
