"""The commands for ratings: `annotate`, `positionality` and `ratings`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json, progress_bar, say
from fairshot_core.errors import ConfigError

if TYPE_CHECKING:
    from fairshot_evaluator.annotation.export import StudyStatement
    from fairshot_evaluator.annotation.server import StudyServer
    from fairshot_evaluator.annotation.store import StudyStore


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


class AlphaLevelChoice(StrEnum):
    ordinal = "ordinal"
    interval = "interval"
    nominal = "nominal"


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
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="For the sample. Default: 0.")
    ] = None,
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
    url: options.Url = None,
    api_key_env: options.ApiKeyEnv = None,
    request: options.RequestFile = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8100,
    public_url: Annotated[
        str | None, Option(metavar="URL", help="Where raters reach it, behind a reverse proxy.")
    ] = None,
    study: Annotated[
        Path | None,
        Option(metavar="STORE", help="The study's file. Default: .fairshot/studies/FILE.sqlite3."),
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
    from fairshot import _annotation
    from fairshot_evaluator.annotation.server import reserve_server
    from fairshot_evaluator.annotation.store import StudyChangedError, StudyStore

    flags = _without_none(
        items=items,
        per_rater=per_rater,
        seed=seed,
        question=question,
        choices=choice,
        unordered=unordered or None,
        means=dict(map(_parse_means, means)) if means else None,
        model_column=model_column,
    )
    columns = _without_none(text=text_column, label=label_column, group=group_columns)
    designing = bool(flags or columns or settings or run or task)
    if len(_without_none(column=model_column, run=run, task=task)) > 1:
        raise ConfigError("Give only one of --model-column, --run and --task.")
    if task is None and (url or request):
        raise ConfigError("--url and --request go with --task.")
    if study is None:
        if file is None:
            raise ConfigError("Name a FILE of texts to rate, or a study's store with --study.")
        study = _annotation.default_store(file, config)
    store = StudyStore(study)

    if export or status or as_json or withdraw is not None:
        if designing:
            raise ConfigError(
                "--export, --status and --withdraw take the study as it is. "
                "Give them only FILE or --study."
            )
        _manage_study(store, withdraw=withdraw, export=export, status=status, as_json=as_json)
        return
    if file is None:
        if designing:
            raise ConfigError("To change a study's settings, name its FILE as well.")
        store.load()

    with reserve_server(store, host=host, port=port, public_url=public_url) as server:
        known = store.find() is not None
        if file is not None:
            model = (
                options.chosen_target(task, config, url, api_key_env, request, None)
                if task
                else run
            )
            study_options = _annotation.StudyOptions(
                file=file, settings_file=settings, flags=flags, columns=columns, model=model
            )
            try:
                options.run_resumable(_annotation.prepare_study(store, study_options, progress_bar))
            except StudyChangedError as error:
                raise StudyChangedError(
                    f"{error} Their ratings would change their meaning, so nothing was changed. "
                    f'To carry on as it was, run: fairshot annotate --study "{store.path}". '
                    "For a new study, give --study a new name."
                ) from None
        note(f"{'Carrying on the' if known else 'Starting a new'} study in {study}")
        _announce(server)
        server.run()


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
        AlphaLevelChoice, Option("--alpha-level", help="The level of Krippendorff's α.")
    ] = AlphaLevelChoice.ordinal,
    significance: Annotated[
        float, Option(metavar="P", help="For r, before it is divided by the number of groups.")
    ] = 0.001,
    seed: Annotated[int, Option(metavar="N", min=0, help="For the intervals.")] = 0,
    report_path: Annotated[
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
    url: options.Url = None,
    api_key_env: options.ApiKeyEnv = None,
    request: options.RequestFile = None,
    concurrency: options.Concurrency = None,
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
    from fairshot import _positionality
    from fairshot._config import optional_config
    from fairshot_evaluator.positionality import scales
    from fairshot_evaluator.positionality.analysis import AnalysisOptions, result_as_json
    from fairshot_evaluator.positionality.ratings import RatingsLayout
    from fairshot_evaluator.positionality.report import build_report, write_report
    from fairshot_evaluator.reports.terminal import as_text

    if task is None and (strategies or url or request):
        raise ConfigError("--strategy, --url and --request are for classifying. Add --task NAME.")
    if not 0 < significance < 1:
        raise ConfigError(f"--significance must lie between 0 and 1, and {significance} does not.")
    rows = _positionality.parse_conditions(where or (), flag="--where", example="task=toxicity")
    analysis_options = _positionality.PositionalityOptions(
        file=file,
        layout=RatingsLayout(
            item=item, annotator=annotator, rating=rating, text=text_column, where=rows
        ),
        by=by or (),
        against=against or (),
        runs=runs or (),
        scale=_positionality.scale_from_options(
            scales.parse_label_values(label_values or ()), positive or ()
        ),
        analysis=AnalysisOptions(
            rounded=rounded, level=level.value, significance=significance, seed=seed
        ),
        sampling=sampling,
        settings_of=settings_of,
    )
    if task is None:
        settings = optional_config(config, needed=settings_of is not None)
        result = _positionality.measure(analysis_options, settings)
    else:
        target = options.chosen_target(task, config, url, api_key_env, request, concurrency)
        result = options.run_resumable(
            _positionality.classify_and_measure(
                analysis_options, target, strategies or (), progress_bar
            )
        )

    report = build_report(result, min_annotators=min_annotators)
    if as_json:
        print_json(result_as_json(result))
        for caution in result.cautions():
            note(f"Warning: {caution}")
    else:
        out.print(as_text(report, out.width))
    if not result.analysis.categories:
        note("To see each group's figures, name a demographic column with --by COLUMN.")
    if report_path is not None:
        note(f"Report: {write_report(report, report_path)}")
    elif not as_json:
        note("For the report with the heat map, add --out DIR.")
    if result.failed_calls:
        note(
            f"Incomplete: {result.failed_calls:,} of the calls failed, and their items are left "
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
    from fairshot import _positionality
    from fairshot._config import optional_config
    from fairshot_evaluator.positionality import scales
    from fairshot_evaluator.positionality.consensus import ConsensusOptions, describe_pool
    from fairshot_evaluator.positionality.ratings import RatingsLayout
    from fairshot_evaluator.reports.terminal import as_text

    rows = _positionality.parse_conditions(where or (), flag="--where", example="task=toxicity")
    groups = _positionality.parse_conditions(view or (), flag="--view", example="gender=woman")
    settings = optional_config(config, needed=settings_of is not None)
    summary = _positionality.build_pool(
        file,
        pool,
        layout=RatingsLayout(
            item=item, annotator=annotator, rating=rating, text=text_column, where=rows
        ),
        options=ConsensusOptions(
            by=by or (), view=groups, keep=keep or (), min_ratings=min_ratings
        ),
        labels=labels or (),
        values=scales.parse_label_values(label_values or ()),
        notes=_positionality.label_notes(settings, settings_of),
    )
    if as_json:
        print_json(asdict(summary))
    else:
        out.print(as_text(describe_pool(summary, pool), out.width))


def _without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _parse_means(meaning: str) -> tuple[str, str]:
    """Parse one LABEL=CHOICE of `--means`."""
    label, _, choice = meaning.partition("=")
    if not (label.strip() and choice.strip()):
        raise ConfigError('--means needs a label and a choice, as in: --means "toxic=Very toxic"')
    return label, choice


def _announce(server: "StudyServer") -> None:
    """Describe the study that is about to be served, and print the raters' link."""
    from fairshot._annotation import describe_study
    from fairshot_evaluator.annotation.export import StudyResults

    results = StudyResults.read(server.store)
    note(describe_study(results))
    scale = results.study.scale
    if scale.values and len(scale.choices) > 2 and not results.raters:
        note("The choices count as steps on a scale. If they have no order, add --unordered.")
    say(f"Raters go to: {server.link}")
    if server.local:
        note("Only this machine can reach that. For colleagues, see --host and --public-url.")
    elif server.public_url:
        note(f"Have that address passed on to {server.address}")
    note("Each rating is saved at once. Ctrl-C stops serving, and --export FILE writes them out.")


def _manage_study(
    store: "StudyStore", *, withdraw: str | None, export: Path | None, status: bool, as_json: bool
) -> None:
    """Carry out `--withdraw`, `--status` and `--export`, none of which serves the study."""
    from fairshot._annotation import describe_study, withdraw_rater
    from fairshot_evaluator.annotation.export import StudyResults, export_ratings, statement_file
    from fairshot_evaluator.reports.text import counted

    store.load()
    tell = note if as_json else say
    # A withdrawal comes first, so that an export in the same command is without it.
    if withdraw is not None:
        rater = withdraw_rater(store, withdraw)
        tell(
            f"Erased {rater.pseudonym}, with {counted(len(rater.answers), 'answer')}. "
            "Export again, and delete any earlier copies."
        )
    results = StudyResults.read(store)
    statement = results.statement
    if status and not as_json:
        say(describe_study(results))
    if export is not None:
        filled = export_ratings(results, export)
        tell(
            f"Wrote {counted(statement.ratings, 'rating')} by {counted(statement.raters, 'rater')} "
            f"to {export}, and how they were collected to {statement_file(export)}."
        )
        if statement.ratings and not as_json:
            _suggest_positionality(export, filled, statement)
    if as_json:
        ids = (item.id for item in results.study.sample.items)
        per_item = dict(zip(ids, results.ratings_per_item, strict=True))
        print_json(statement.model_dump() | {"items": per_item})


def _suggest_positionality(
    export: Path, filled: Sequence[str], statement: "StudyStatement"
) -> None:
    """Print the command that measures an export, given the columns that are `filled` in."""
    from fairshot._cli.guidance import say_next

    def repeat(flag: str, columns: Iterable[str]) -> list[str]:
        return [word for column in columns if column in filled for word in (flag, column)]

    command: list[str | Path] = ["positionality", export, *repeat("--by", statement.demographics)]
    command += repeat("--against", ["label", "model"]) or ["--task", "TASK"]
    purpose = "See whose judgement the labels and the model reflect"
    if not statement.ordered:
        purpose += ", one choice at a time"
        command += ["--positive", next(iter(statement.scale))]
    say_next([(purpose, command)])
