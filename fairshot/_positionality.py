"""The work behind `fairshot positionality` and `fairshot ratings`. Nothing here prints.

Both read a file of ratings. The labels' numbers may come from the command's options, from the
statement beside an export of `annotate`, or from a task, in that order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fairshot._target import Target
from fairshot_core.config import Columns, Config
from fairshot_core.datasets import items_from
from fairshot_core.errors import ConfigError, RunStoppedError
from fairshot_core.label_sets import require_single_label
from fairshot_core.names import Names, name_key
from fairshot_core.progress import Progress, no_progress
from fairshot_core.storage import private_folder
from fairshot_core.tables import read_stored
from fairshot_core.templates import placeholders
from fairshot_evaluator.annotation.export import StudyStatement, format_scale, read_statement
from fairshot_evaluator.positionality import targets
from fairshot_evaluator.positionality.analysis import (
    AnalysisOptions,
    PositionalityResult,
    Provenance,
    analyse,
)
from fairshot_evaluator.positionality.consensus import (
    ConsensusOptions,
    ConsensusSummary,
    check_output,
    write_pool,
)
from fairshot_evaluator.positionality.ratings import (
    DemographicCategory,
    Ratings,
    RatingsLayout,
    read_ratings,
)
from fairshot_evaluator.positionality.scales import LabelScale, ValueMap, parse_number
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.runs.folder import load
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.sweep import Sweep, plan, variants

_USUAL_TARGETS = ("label", "model")


@dataclass(frozen=True, slots=True, kw_only=True)
class PositionalityOptions:
    """The options of `fairshot positionality`, apart from those that choose a task to ask."""

    file: Path
    layout: RatingsLayout
    by: Sequence[str]
    against: Sequence[str]
    runs: Sequence[Path]
    scale: LabelScale
    analysis: AnalysisOptions
    sampling: str | None
    settings_of: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelNotes:
    """What a task, or a saved run of one, records about its labels."""

    name: str | None = None
    labels: Sequence[str] = ()
    label_values: Mapping[str, float] = field(default_factory=dict)
    design_choices: Mapping[str, str] = field(default_factory=dict)


def measure(options: PositionalityOptions, config: Config | None) -> PositionalityResult:
    """Hold the ratings against columns and saved runs, without asking a model."""
    runs = _load_runs(options)
    notes = label_notes(config, options.settings_of, [run for _, run in runs])
    inputs = _read_inputs(options, notes, runs)
    if not inputs.targets:
        raise ConfigError(
            "Say what to hold the ratings against: a column of labels or scores with --against "
            "COLUMN, an evaluation with --run DIR, or a task with --task NAME."
        )
    return _analyse_inputs(options, inputs)


async def classify_and_measure(
    options: PositionalityOptions,
    target: Target,
    strategies: Sequence[str],
    progress: Progress = no_progress,
) -> PositionalityResult:
    """Classify the rated items with each strategy, and add those answers as targets.

    Everything that can be wrong with the input is found before any model is loaded.
    """
    async with target.opened(progress) as (connection, replayer):
        task = await replayer.client.describe({})
        require_single_label(task.multi_label, "Positionality")
        notes = _notes_from_settings(task.name, task.settings)
        if options.settings_of or target.settings:
            notes = label_notes(target.config, options.settings_of or task.name)
        inputs = _read_inputs(options, notes, _load_runs(options))
        scale, owner = inputs.model_scale, f"the task {task.name!r}"
        value_map = targets.map_labels(task.labels, owner, scale, inputs.value_map)
        groups = target.settings.columns.group if target.settings else None
        fields = target.input(task)
        table = targets.table_of_items(
            inputs.ratings,
            wanted=["group", *(groups or ()), *placeholders(fields or "")],
            annotator_columns=inputs.annotator_columns,
        )
        items = items_from(table, columns=Columns(group=groups), input=fields, groups=task.groups)
        wanted = variants(Sweep(strategies=strategies), task)
        connection.prepare(
            strategies=[variant.strategy for variant in wanted if variant.asks_backend]
        )
        folder = private_folder(target.runs_folder.parent) / "positionality"
        predicted, ungrouped, failed = [], [], 0
        for run_plan in await plan(replayer, wanted):
            try:
                results = await targets.classify_items(run_plan, items, folder)
            except RunStoppedError as error:
                raise RunStoppedError(target.explained(error, run_plan.setup)) from error
            failed += sum(isinstance(result, ReplayFailure) for result in results)
            labels = [
                result.label if isinstance(result, ReplayAnswer) else None for result in results
            ]
            origin = f"{owner}, answered by {task.model}"
            predicted.append(
                targets.target_from_predictions(run_plan.name, origin, labels, scale, value_map)
            )
            if run_plan.setup.strategy in task.group_strategies and not any(
                item.groups for item in items
            ):
                ungrouped.append(run_plan.name)
    result = _analyse_inputs(options, replace(inputs, targets=inputs.targets + predicted))
    return replace(result, failed_calls=failed, ungrouped=ungrouped)


def build_pool(
    file: Path,
    out: Path,
    *,
    layout: RatingsLayout,
    options: ConsensusOptions,
    labels: Sequence[str],
    values: Mapping[str, float | None],
    notes: LabelNotes,
) -> ConsensusSummary:
    """Write a labelled file from the ratings in `file`.

    Without `labels`, it writes the labels that `values` names, unless those are the raters' own
    answers. Otherwise it writes the export's or the task's.
    """
    check_output(out, file)
    table = read_stored(file, expected=[*layout.expected, *options.by, *options.view])
    study = read_statement(file)
    file_scale, label_scale = _scales(scale_from_options(values), notes, study)
    ratings = read_ratings(table, layout, file_scale)
    if not labels:
        answers, listed = Names(ratings.answer.values), Names(() if study else notes.labels)
        flagged = [label for label, number in values.items() if number is not None]
        known = [
            label for label in _label_numbers(notes, study) if not listed or listed.find(label)
        ]
        labels = flagged if len(flagged) > 1 and not any(map(answers.find, flagged)) else known
    numbers = {label: _label_number(label, label_scale) for label in Names(labels)}
    options = replace(options, labels=numbers, exported=study.label_values if study else {})
    return write_pool(ratings, file_scale, options, out)


def label_notes(config: Config | None, name: str | None, runs: Sequence[Run] = ()) -> LabelNotes:
    """Return the notes of the task `name`, or else of the runs' task, or else of the only task."""
    tasks = config.tasks if config else {}
    recorded = next((run.task for run in runs if "name" in run.task), None)
    if name is None and recorded:
        if recorded["name"] not in tasks:
            return _notes_from_settings(recorded["name"], recorded.get("settings", {}))
        name = recorded["name"]
    if name is None and len(tasks) == 1:
        (name,) = tasks
    return (
        _notes_from_settings(name, config.task(name).model_dump())
        if config and name
        else LabelNotes()
    )


def scale_from_options(
    values: Mapping[str, float | None], positive: Sequence[str] = ()
) -> LabelScale:
    """Make a scale of the values of `--label-value` and `--positive`."""
    return LabelScale({name_key(label): number for label, number in values.items()}, positive)


def parse_conditions(pairs: Sequence[str], *, flag: str, example: str) -> dict[str, list[str]]:
    """Parse COLUMN=VALUE options into each column's values."""
    wanted: dict[str, list[str]] = {}
    for pair in pairs:
        column, equals, value = pair.partition("=")
        if not equals or not column.strip():
            raise ConfigError(f"{flag} takes COLUMN=VALUE, such as {example}, not {pair[:100]!r}.")
        wanted.setdefault(name_key(column), []).append(value.strip())
    return wanted


@dataclass(frozen=True, slots=True, kw_only=True)
class _Inputs:
    """Everything that has been read and checked, ready to be analysed."""

    ratings: Ratings
    value_map: ValueMap
    categories: list[DemographicCategory]
    annotator_columns: list[str]
    """The columns that describe annotators, whether or not they are measured."""
    targets: list[targets.RatingTarget]
    model_scale: LabelScale
    provenance: Provenance


def _notes_from_settings(name: str, settings: Mapping[str, Any]) -> LabelNotes:
    return LabelNotes(
        name=name,
        labels=settings.get("labels") or (),
        label_values=settings.get("label_values", {}),
        design_choices=settings.get("design_choices", {}),
    )


def _label_numbers(notes: LabelNotes, study: StudyStatement | None) -> Mapping[str, float]:
    """Return the labels' numbers. An export's come first, since its ratings are on their scale."""
    return study.label_values if study and study.label_values else notes.label_values


def _scales(
    asked: LabelScale, notes: LabelNotes, study: StudyStatement | None
) -> tuple[LabelScale, LabelScale]:
    """Return the scale for the file's columns, and the scale for a model's labels."""
    numbers = _label_numbers(notes, study)
    if study and study.label_values:
        _check_direction(asked, study.label_values)
    # An export's columns are numbers already, and must not be recoded a second time.
    recoded = study is not None and study.ordered
    in_file = {
        label: value
        for label, value in numbers.items()
        if not recoded or parse_number(label) is None
    }
    return asked.over(in_file), asked.over(numbers)


def _check_direction(asked: LabelScale, exported: Mapping[str, float]) -> None:
    """Raise if the options reverse an export's labels, which would then oppose its ratings."""
    # Labels that are their own numbers are recoded along with the ratings.
    labels = Names(label for label, was in exported.items() if parse_number(label) != was)
    if not any(map(labels.find, [*asked.numbers, *asked.positive])):
        return
    scale = asked.over(exported)
    moves = [
        (was, now) for label, was in exported.items() if (now := scale.number(label)) is not None
    ]
    after = [now for _, now in sorted(moves)]
    flattened = len(set(after)) == 1 < len({was for was, _ in moves})
    if after != sorted(after) or flattened:
        raise ConfigError(
            f"These ratings were exported as numbers, with {format_scale(exported)}. --label-value "
            "and --positive must keep that order, and can be left out."
        )


def _load_runs(options: PositionalityOptions) -> list[tuple[Path, Run]]:
    runs = [(path, run) for path in options.runs for run in load(path).runs if not run.earlier]
    require_single_label(any(run.figures.multi_label for _, run in runs), "Positionality")
    return runs


def _read_inputs(
    options: PositionalityOptions, notes: LabelNotes, runs: Sequence[tuple[Path, Run]]
) -> _Inputs:
    layout = options.layout
    table = read_stored(options.file, expected=[*layout.expected, *options.by, *options.against])
    study = read_statement(options.file)
    file_scale, model_scale = _scales(options.scale, notes, study)
    ratings = read_ratings(table, layout, file_scale)
    value_map = file_scale.value_map(ratings.answer.values, ratings.place_of)
    asked = [name for name in (study.demographics if study else ()) if table.find(name) is not None]
    usual = [
        target
        for target in _USUAL_TARGETS
        if table.find(target) not in (None, ratings.positions.rating)
    ]
    against = Names(options.against or usual)
    collection = dict(study.facts() if study else ())
    if options.sampling:
        collection["Sampling"] = options.sampling
    return _Inputs(
        ratings=ratings,
        value_map=value_map,
        categories=[ratings.category(name) for name in Names(options.by or asked)],
        annotator_columns=[*options.by, *asked],
        targets=[
            *(targets.target_from_column(ratings, name, file_scale, value_map) for name in against),
            *(
                targets.target_from_run(ratings, run, at.name, model_scale, value_map)
                for at, run in runs
            ),
        ],
        model_scale=model_scale,
        provenance=Provenance(
            collection=collection,
            label_points=list(study.label_values.values()) if study else (),
            labels_were_choices=study is not None and study.labels_are_choices,
            task=notes.name,
            design_choices=notes.design_choices,
        ),
    )


def _analyse_inputs(options: PositionalityOptions, inputs: _Inputs) -> PositionalityResult:
    ratings = inputs.ratings
    return PositionalityResult(
        ratings=ratings,
        value_map=inputs.value_map,
        where=options.layout.where,
        analysis=analyse(
            ratings,
            ratings.answer.numbers(inputs.value_map),
            inputs.categories,
            targets.with_unique_names(inputs.targets),
            options.analysis,
        ),
        provenance=inputs.provenance,
        asked=options.scale,
    )


def _label_number(label: str, scale: LabelScale) -> float:
    number = scale.numbers.get(name_key(label), parse_number(label))
    if number is None:
        raise ConfigError(
            f"The label {label[:60]!r} has no number. Give it one, with --label-value LABEL=NUMBER."
        )
    return number
