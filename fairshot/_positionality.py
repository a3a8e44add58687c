"""`positionality` from start to end: read, gather the targets and measure. Nothing here prints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fairshot._rating_settings import TaskNotes, notes_of, scales, task_notes
from fairshot_core.config import Columns, Config
from fairshot_core.datasets import items_from
from fairshot_core.errors import ConfigError, RunStoppedError
from fairshot_core.names import Names
from fairshot_core.progress import Progress, no_progress
from fairshot_core.storage import private_folder
from fairshot_core.tables import read_stored
from fairshot_core.templates import placeholders
from fairshot_evaluator.annotating.statement import read_statement
from fairshot_evaluator.positionality import classifying, targets
from fairshot_evaluator.positionality.analysis import Method, analyse
from fairshot_evaluator.positionality.findings import Findings, Provenance
from fairshot_evaluator.positionality.reading.layout import Layout
from fairshot_evaluator.positionality.reading.ratings import Category, Ratings, read_ratings
from fairshot_evaluator.positionality.reading.scale import Numbering, Scale
from fairshot_evaluator.replay.client import Answer
from fairshot_evaluator.replay.retries import Failure
from fairshot_evaluator.runs.folder import load
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.sweeping.plans import plan
from fairshot_evaluator.sweeping.sweeps import Sweep, variants

if TYPE_CHECKING:
    from fairshot._target import Target

_USUAL_TARGETS = ("label", "model")


@dataclass(frozen=True, slots=True, kw_only=True)
class Inquiry:
    file: Path
    layout: Layout
    by: Sequence[str]
    against: Sequence[str]
    runs: Sequence[Path]
    scale: Scale
    method: Method
    sampling: str | None
    settings_of: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class _Gathered:
    ratings: Ratings
    numbering: Numbering
    categories: list[Category]
    of_people: list[str]
    """The columns that describe annotators, whether or not they are measured."""
    targets: list[targets.Target]
    for_models: Scale
    provenance: Provenance


def measure(inquiry: Inquiry, config: Config | None) -> Findings:
    runs = _load_runs(inquiry)
    notes = task_notes(config, inquiry.settings_of, [run for _, run in runs])
    gathered = _gather(inquiry, notes, runs)
    if not gathered.targets:
        raise ConfigError(
            "Say what to hold the ratings against: a column of labels or scores with --against "
            "COLUMN, an evaluation with --run DIR, or a task with --task NAME."
        )
    return _findings(inquiry, gathered)


async def classify_and_measure(
    inquiry: Inquiry, target: "Target", strategies: Sequence[str], progress: Progress = no_progress
) -> Findings:
    """Everything that can be wrong with the input is found before any model is loaded."""
    async with target.opened(progress) as (connection, replayer):
        task = await replayer.client.describe({})
        notes = notes_of(task.name, task.settings)
        if inquiry.settings_of or target.settings:
            notes = task_notes(target.config, inquiry.settings_of or task.name)
        gathered = _gather(inquiry, notes, _load_runs(inquiry))
        scale, whose = gathered.for_models, f"the task {task.name!r}"
        numbering = targets.number_labels(task.labels, whose, scale, gathered.numbering)
        groups = target.settings.columns.group if target.settings else None
        fields = target.input(task)
        table = classifying.table_of_items(
            gathered.ratings,
            wanted=["group", *(groups or ()), *placeholders(fields or "")],
            of_people=gathered.of_people,
        )
        items = items_from(table, columns=Columns(group=groups), input=fields, groups=task.groups)
        wanted = variants(Sweep(strategies=strategies), task)
        connection.prepare(strategies=[it.strategy for it in wanted])
        folder = private_folder(target.runs_folder.parent) / "positionality"
        predicted, ungrouped, failed = [], [], 0
        for each in await plan(replayer, wanted):
            try:
                results = await classifying.replay(each, items, folder)
            except RunStoppedError as error:
                raise RunStoppedError(target.explained(error, each.setup)) from error
            failed += sum(isinstance(it, Failure) for it in results)
            labels = [it.label if isinstance(it, Answer) else None for it in results]
            origin = f"{whose}, answered by {task.model}"
            predicted.append(targets.from_predictions(each.name, origin, labels, scale, numbering))
            if each.setup.strategy in task.group_strategies and not any(it.groups for it in items):
                ungrouped.append(each.name)
    findings = _findings(inquiry, replace(gathered, targets=gathered.targets + predicted))
    return replace(findings, failed_calls=failed, ungrouped=ungrouped)


def _load_runs(inquiry: Inquiry) -> list[tuple[Path, Run]]:
    return [(path, run) for path in inquiry.runs for run in load(path).runs if not run.earlier]


def _gather(inquiry: Inquiry, notes: TaskNotes, runs: Sequence[tuple[Path, Run]]) -> _Gathered:
    layout = inquiry.layout
    table = read_stored(inquiry.file, expected=[*layout.expected, *inquiry.by, *inquiry.against])
    study = read_statement(inquiry.file)
    for_file, for_models = scales(inquiry.scale, notes, study)
    ratings = read_ratings(table, layout, for_file)
    numbering = for_file.numbering(ratings.answer.values, ratings.place_of)
    asked = [it for it in (study.demographics if study else ()) if table.find(it) is not None]
    usual = [it for it in _USUAL_TARGETS if table.find(it) not in (None, ratings.positions.rating)]
    against = Names(inquiry.against or usual)
    collection = dict(study.facts() if study else ())
    if inquiry.sampling:
        collection["Sampling"] = inquiry.sampling
    return _Gathered(
        ratings=ratings,
        numbering=numbering,
        categories=[ratings.category(name) for name in Names(inquiry.by or asked)],
        of_people=[*inquiry.by, *asked],
        targets=[
            *(targets.from_column(ratings, it, for_file, numbering) for it in against),
            *(targets.from_run(ratings, run, at.name, for_models, numbering) for at, run in runs),
        ],
        for_models=for_models,
        provenance=Provenance(
            collection=collection,
            label_points=list(study.label_values.values()) if study else (),
            task=notes.name,
            design_choices=notes.design_choices,
        ),
    )


def _findings(inquiry: Inquiry, gathered: _Gathered) -> Findings:
    ratings = gathered.ratings
    return Findings(
        ratings=ratings,
        numbering=gathered.numbering,
        where=inquiry.layout.where,
        analysis=analyse(
            ratings,
            gathered.numbering.values(ratings.answer),
            gathered.categories,
            targets.distinctly_named(gathered.targets),
            inquiry.method,
        ),
        provenance=gathered.provenance,
        asked=inquiry.scale,
    )
