"""`fairshot positionality`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from fairshot._cli import options, rating_options, replaying
from fairshot._cli.console import note, out, print_json, progress_bar
from fairshot_core.errors import ConfigError


class Level(StrEnum):
    ordinal = "ordinal"
    interval = "interval"
    nominal = "nominal"


def positionality(
    file: rating_options.File,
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
    item: rating_options.Item = None,
    annotator: rating_options.Annotator = None,
    rating: rating_options.Rating = None,
    text_column: options.TextColumn = None,
    where: rating_options.Where = None,
    label_values: rating_options.LabelValues = None,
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
    settings_of: rating_options.SettingsOf = None,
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
    from fairshot._configs import optional_config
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
