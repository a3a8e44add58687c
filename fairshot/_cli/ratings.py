"""`fairshot annotate`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from statistics import median_low
from typing import Annotated, Any

from typer import Argument, Exit, Option

from fairshot._cli import options
from fairshot._cli import options as replaying
from fairshot._cli.console import note, out, print_json, progress_bar, say
from fairshot._cli.guidance import say_next
from fairshot._cli.options import ApiKeyEnv, RequestFile, Url, chosen_target, run_resumable
from fairshot_core.errors import ConfigError, InputError
from fairshot_evaluator.annotating.codes import read_code
from fairshot_evaluator.annotating.export import Collected, export
from fairshot_evaluator.annotating.page.server import Server
from fairshot_evaluator.annotating.raters import Raters
from fairshot_evaluator.annotating.statement import StudyStatement, numbered, statement_file
from fairshot_evaluator.annotating.store import Store
from fairshot_evaluator.wording import counted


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

    pass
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
        attend(store, withdraw=withdraw, out=export, status=status, as_json=as_json)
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
                raise StudyChangedError(f"{error} {ways_on(store)}") from None
        note(f"{'Carrying on the' if known else 'Starting a new'} study in {study}")
        announce(server)
        server.run()


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _pair(meaning: str) -> tuple[str, str]:
    label, _, choice = meaning.partition("=")
    if not (label.strip() and choice.strip()):
        raise ConfigError('--means needs a label and a choice, as in: --means "toxic=Very toxic"')
    return label, choice


def announce(server: Server) -> None:
    collected = Collected.read(server.store)
    _describe(collected, note)
    scale = collected.saved.study.scale
    if scale.values and len(scale.choices) > 2 and not collected.raters:
        note("The choices count as steps on a scale. If they have no order, add --unordered.")
    say(f"Raters go to: {server.link}")
    if server.local:
        note("Only this machine can reach that. For colleagues, see --host and --public-url.")
    elif server.public_url:
        note(f"Have that address passed on to {server.address}")
    note("Each rating is saved at once. Ctrl-C stops serving, and --export FILE writes them out.")


def ways_on(store: Store) -> str:
    return (
        "Their ratings would change their meaning, so nothing was changed. To carry on as it was, "
        f'run: fairshot annotate --study "{store.path}". For a new study, give --study a new name.'
    )


def attend(
    store: Store, *, withdraw: str | None, out: Path | None, status: bool, as_json: bool
) -> None:
    """A withdrawal comes first, so that an export in the same command is without it."""
    store.load()
    tell = note if as_json else say
    if withdraw is not None:
        tell(_withdraw(Raters(store), withdraw))
    collected = Collected.read(store)
    if status and not as_json:
        _describe(collected, say)
    if out is not None:
        filled, statement = export(collected, out), collected.statement
        tell(
            f"Wrote {counted(statement.ratings, 'rating')} by {counted(statement.raters, 'rater')} "
            f"to {out}, and how they were collected to {statement_file(out)}."
        )
        if statement.ratings and not as_json:
            _say_next(out, filled, statement)
    if as_json:
        ids = (item.id for item in collected.saved.study.sample.items)
        per_item = dict(zip(ids, collected.ratings_per_item, strict=True))
        print_json(collected.statement.model_dump() | {"items": per_item})


def _describe(collected: Collected, tell: Callable[[str], None]) -> None:
    study, statement, counts = (
        collected.saved.study,
        collected.statement,
        collected.ratings_per_item,
    )
    facts = {
        "Items": statement.sampling,
        "Question": statement.question,
        "Scale": numbered(statement.scale) + ("" if statement.ordered else " (in no order)"),
        "Model": "None, so raters see no comparison. --model-column, --run or --task adds one.",
        "So far": (
            f"{counted(statement.ratings, 'rating')} by {counted(statement.raters, 'rater')}, "
            f"{counted(statement.skipped, 'skip')}, {counted(statement.withdrawn, 'withdrawal')}."
        ),
    }
    if study.model:
        answered = len(study.items.keys() & study.model.answers.keys())
        facts["Model"] = f"{statement.model} It answered {answered:,} of {len(counts):,} items."
    if statement.ratings:
        facts["Per item"] = f"{min(counts)} to {max(counts)} ratings, median {median_low(counts)}."
    for heading, fact in facts.items():
        tell(f"  {heading:<9} {fact}")


def _withdraw(raters: Raters, name: str) -> str:
    code = read_code(name)
    owner = raters.find(code) if code else None
    rater = raters.withdraw(owner.pseudonym if owner else name.strip().lower())
    if rater is None:
        raise InputError(
            f"Nobody in {raters.store.path} has that code or pseudonym. Either it is mistyped, or "
            "they have already withdrawn."
        )
    return (
        f"Erased {rater.pseudonym}, with {counted(len(rater.answers), 'answer')}. "
        "Export again, and delete any earlier copies."
    )


def _say_next(out: Path, filled: Sequence[str], statement: StudyStatement) -> None:
    command: list[str | Path] = ["positionality", out]
    command += [word for it in statement.demographics if it in filled for word in ("--by", it)]
    targets = [word for it in ("label", "model") if it in filled for word in ("--against", it)]
    command += targets or ["--task", "TASK"]
    purpose = "See whose judgement the labels and the model reflect"
    if not statement.ordered:
        purpose += ", one choice at a time"
        command += ["--positive", next(iter(statement.scale))]
    say_next([(purpose, command)])


File = Annotated[Path, Argument(metavar="FILE", help="A table with one row for each rating.")]
Item = Annotated[
    str | None,
    Option("--item", metavar="COLUMN", help="What was rated. Default: item, item_id or the text."),
]
Annotator = Annotated[
    str | None,
    Option("--annotator", metavar="COLUMN", help="Who rated it. Default: annotator or rater."),
]
Rating = Annotated[
    str | None, Option("--rating", metavar="COLUMN", help="A number or a word. Default: rating.")
]
Where = Annotated[
    list[str] | None,
    Option("--where", metavar="COLUMN=VALUE", help="Use only these rows. Repeatable."),
]
LabelValues = Annotated[
    list[str] | None,
    Option(
        "--label-value",
        metavar="LABEL=NUMBER",
        help="The number for a rating or label; with none, it is left out. Repeatable. "
        "Default: the task's label_values.",
    ),
]
SettingsOf = Annotated[
    str | None,
    Option(
        "--settings-of",
        metavar="TASK",
        help="Whose label_values and design_choices to use. Default: the task at hand.",
    ),
]


class Level(StrEnum):
    ordinal = "ordinal"
    interval = "interval"
    nominal = "nominal"


def positionality(
    file: File,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A demographic category of the annotators. Repeatable."),
    ] = None,
    against: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Labels or model scores. Repeatable; put the labels first."),
    ] = None,
    runs: Annotated[
        list[Path] | None,
        Option("--run", metavar="DIR", help="Add an evaluation's predictions. Repeatable."),
    ] = None,
    task: Annotated[
        str | None, Option(metavar="NAME", help="Classify the items with this task.")
    ] = None,
    strategies: Annotated[
        list[str] | None,
        Option("--strategy", metavar="NAME", help="For --task. Repeat, or say `all`."),
    ] = None,
    item: Item = None,
    annotator: Annotator = None,
    rating: Rating = None,
    text_column: options.TextColumn = None,
    where: Where = None,
    label_values: LabelValues = None,
    positive: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="Count this label as 1, and the others as 0. Repeatable."),
    ] = None,
    rounded: Annotated[
        bool, Option("--round", help="Round each group's mean, half to even, as the study does.")
    ] = False,
    level: Annotated[
        Level, Option("--alpha-level", help="The level of Krippendorff's α.")
    ] = Level.ordinal,
    significance: Annotated[
        float, Option(metavar="P", help="For r, before it is divided by the number of groups.")
    ] = 0.001,
    seed: Annotated[int, Option(metavar="N", min=0, help="For the intervals.")] = 0,
    report: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Write the report to this folder, or .html file."),
    ] = None,
    min_annotators: Annotated[
        int, Option(metavar="N", min=1, help="The report hides groups with fewer people.")
    ] = 5,
    sampling: Annotated[
        str | None, Option(metavar="TEXT", help="How the items were sampled, for the report.")
    ] = None,
    settings_of: SettingsOf = None,
    url: replaying.Url = None,
    api_key_env: replaying.ApiKeyEnv = None,
    request: replaying.RequestFile = None,
    concurrency: replaying.Concurrency = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Show which groups of annotators your labels and models agree with.

    For each group: Pearson's r against each target, Krippendorff's α, and a comparison with the
    other groups on the items that they share. Only --task needs a configuration.

    \b
      fairshot positionality ratings.csv --by gender --by age --against label --out report
      fairshot positionality ratings.csv --by gender --task toxicity --strategy all
      fairshot positionality export.xlsx --by country --run runs/june --positive offensive
    """
    from fairshot import _positionality, _rating_settings
    from fairshot._config import optional_config
    from fairshot_evaluator.positionality.analysis import Method
    from fairshot_evaluator.positionality.json_form import findings_as_json
    from fairshot_evaluator.positionality.reading import scale
    from fairshot_evaluator.positionality.reading.layout import Layout
    from fairshot_evaluator.positionality.report import write_report
    from fairshot_evaluator.positionality.terminal import render_findings

    if task is None and (strategies or url or request):
        raise ConfigError("--strategy, --url and --request are for classifying. Add --task NAME.")
    if not 0 < significance < 1:
        raise ConfigError(f"--significance must lie between 0 and 1, and {significance} does not.")
    rows = _rating_settings.conditions(where or (), flag="--where", example="task=toxicity")
    inquiry = _positionality.Inquiry(
        file=file,
        layout=Layout(item=item, annotator=annotator, rating=rating, text=text_column, where=rows),
        by=by or (),
        against=against or (),
        runs=runs or (),
        scale=_rating_settings.asked_scale(scale.label_values(label_values or ()), positive or ()),
        method=Method(rounded=rounded, level=level.value, significance=significance, seed=seed),
        sampling=sampling,
        settings_of=settings_of,
    )
    if task is None:
        settings = optional_config(config, needed=settings_of is not None)
        findings = _positionality.measure(inquiry, settings)
    else:
        target = replaying.chosen_target(task, config, url, api_key_env, request, concurrency)
        findings = replaying.run_resumable(
            _positionality.classify_and_measure(inquiry, target, strategies or (), progress_bar)
        )

    if as_json:
        print_json(findings_as_json(findings))
        for caution in findings.cautions():
            note(f"Warning: {caution}")
    else:
        out.print(render_findings(findings, out.width))
    if not findings.analysis.categories:
        note("To see each group's figures, name a demographic column with --by COLUMN.")
    if report is not None:
        note(f"Report: {write_report(findings, report, min_annotators=min_annotators)}")
    elif not as_json:
        note("For the report with the heat map, add --out DIR.")
    if findings.failed_calls:
        note(
            f"Incomplete: {findings.failed_calls:,} of the calls failed, and their items are left "
            "out. The same command tries only those again."
        )
        raise Exit(1)


def ratings(
    file: File,
    pool: Annotated[
        Path, Option("--out", metavar="FILE", help="Where to write. Its suffix sets the format.")
    ],
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Give this category's groups an equal say. Repeatable."),
    ] = None,
    view: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=GROUP", help="Count only this group's ratings. Repeatable."),
    ] = None,
    labels: Annotated[
        list[str] | None,
        Option(
            "--label",
            metavar="LABEL",
            help="A label to write; a rating counts for the nearest. Repeatable. "
            "Default: those with a value, or the ratings as they are.",
        ),
    ] = None,
    label_values: LabelValues = None,
    min_ratings: Annotated[
        int, Option(metavar="N", min=1, help="Leave out items with fewer ratings that count.")
    ] = 1,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy a column of the items. Repeatable.")
    ] = None,
    item: Item = None,
    annotator: Annotator = None,
    rating: Rating = None,
    text_column: options.TextColumn = None,
    where: Where = None,
    settings_of: SettingsOf = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Build a pool or test file from ratings, with a column for how far people disagreed.

    Each item gets the label with the most weight. Without --by or --view, each rating weighs the
    same, so the largest group decides.

    \b
      fairshot ratings ratings.csv --by gender --out balanced.csv
      fairshot ratings ratings.csv --view country=India --out india.csv
    """
    from fairshot import _rating_settings
    from fairshot._config import optional_config
    from fairshot._rating_pools import build_pool
    from fairshot_evaluator.positionality.pooling.pool_file import Recipe
    from fairshot_evaluator.positionality.pooling.terminal import render_pool
    from fairshot_evaluator.positionality.reading import scale
    from fairshot_evaluator.positionality.reading.layout import Layout

    rows = _rating_settings.conditions(where or (), flag="--where", example="task=toxicity")
    groups = _rating_settings.conditions(view or (), flag="--view", example="gender=woman")
    settings = optional_config(config, needed=settings_of is not None)
    written = build_pool(
        file,
        pool,
        layout=Layout(item=item, annotator=annotator, rating=rating, text=text_column, where=rows),
        recipe=Recipe(by=by or (), view=groups, keep=keep or (), min_ratings=min_ratings),
        labels=labels or (),
        values=scale.label_values(label_values or ()),
        notes=_rating_settings.task_notes(settings, settings_of),
    )
    if as_json:
        print_json(asdict(written))
    else:
        out.print(render_pool(written, pool, out.width))
