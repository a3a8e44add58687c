"""`eval`, `score` and `classify` from start to end, for the Python API and the command line.

Nothing here prints.
"""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairshot._config import only_task
from fairshot._target import Target
from fairshot_core.columns import expected_names
from fairshot_core.config import Columns
from fairshot_core.datasets import items_from, read_ids, with_derived
from fairshot_core.derived import derivable
from fairshot_core.errors import ConfigError, InputError, RunStoppedError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset, Item
from fairshot_core.stats import Scoring
from fairshot_core.storage import private_folder
from fairshot_core.tables import Table
from fairshot_core.tables.reading import suppress_warnings
from fairshot_evaluator import classification, compare, costs, evaluation
from fairshot_evaluator.replay.replayer import Replayer
from fairshot_evaluator.runs import folder as run_folder
from fairshot_evaluator.runs.decisions import PREDICTION
from fairshot_evaluator.runs.predictions import outcomes_in
from fairshot_evaluator.runs.results import EvaluationResult, Run, run_from_predictions
from fairshot_evaluator.slices.records import OtherColumns
from fairshot_evaluator.sweep import (
    PAPER_EMBEDDER,
    RunPlan,
    Sweep,
    Variant,
    is_paper_embedder,
    plan,
    variants,
)

_QUICK_SEARCH_ROWS = 5_000

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class EvaluationJob:
    """Which rows to replay under which set-ups, and where to save."""

    file: Path | Table | None = None
    """The labelled rows, or None for the task's pool."""
    columns: Columns | None = None
    derive: tuple[str, ...] = ()
    """The attributes to work out from the texts, beside those that the task derives."""
    limit: int | None = None
    sweep: Sweep = field(default_factory=Sweep)
    out: Path | None = None
    baseline: EvaluationResult | None = None
    """What a gate will hold the runs to. One that cannot serve is refused before any call."""
    fresh: bool = False
    """Whether the backend is asked afresh, and only this command's interrupted try is resumed."""


class EvaluationStoppedError(RunStoppedError):
    """A run was stopped. The error carries the runs that were finished before it."""

    finished: tuple[Run, ...] = ()


async def evaluate(
    target: Target, job: EvaluationJob, progress: Progress = no_progress
) -> EvaluationResult:
    """Replay the job's rows under each of its set-ups, and save the runs and their report.

    Each answer is kept as it arrives, and each run as it ends, so a second call carries on. Raises
    EvaluationStoppedError if the backend or the proxy stops answering.
    """
    runs: list[Run] = []
    async with _prepare(target, job, progress, calls_backend=True) as prepared:
        folder, made_here = prepared.folder, not prepared.folder.exists()
        if job.out is None:
            private_folder(folder.parent)
        try:
            if job.file is None:
                await _find_near_copies(prepared)
            for planned in prepared.plans:
                runs.append(await _run_and_save(planned, prepared))  # noqa: PERF401
        except RunStoppedError as error:
            if runs:
                finish_folder(folder, runs)
            kept = f" The answers so far are kept in {folder}, and the same command carries on."
            message = target.explained(error, prepared.plans[len(runs)].setup)
            stopped = EvaluationStoppedError(message + kept * evaluation.has_answers(folder))
            stopped.finished = tuple(runs)
            raise stopped from error
        finally:
            evaluation.remove_if_unused(folder, made_here=made_here)
    if job.fresh and not any(run.figures.errors for run in runs):
        for planned in prepared.plans:
            await evaluation.settle(folder, planned)
    if job.file is None:
        _warn_if_not_left_out(runs[0])
    runs = with_slices(runs)
    finish_folder(folder, runs)
    return EvaluationResult(runs=tuple(runs), folder=folder, source=prepared.dataset.source)


async def estimate(
    target: Target, job: EvaluationJob, progress: Progress = no_progress
) -> list[costs.CostEstimate]:
    """Work out what `evaluate` would take. No backend is called, and no run is saved."""
    async with _prepare(target, job, progress, calls_backend=False) as prepared:
        return [
            await costs.estimate_cost(
                planned, prepared.dataset.examples, evaluation.journal_of(prepared.folder, planned)
            )
            for planned in prepared.plans
        ]


def score(
    file: Path | Table,
    *,
    columns: Columns | None = None,
    prediction_column: str = PREDICTION,
    seed: int | None = None,
    tolerance: float | None = None,
    min_support: int | None = None,
    out: Path | None = None,
    multi_label: bool | None = None,
    derive: tuple[str, ...] = (),
) -> EvaluationResult:
    """Measure a predictions file, and with `out` save it as a run. See `fairshot.score`."""
    if tolerance is not None and not 0 <= tolerance <= 1:
        raise ConfigError(f"The tolerance must be a number from 0 to 1, not {tolerance}.")
    given = {"seed": seed, "tolerance": tolerance, "min_support": min_support}
    scoring = {name: value for name, value in given.items() if value is not None}
    run = run_folder.load_run(
        file,
        columns=columns or Columns(),
        prediction=prediction_column,
        scoring=scoring,
        multi_label=multi_label,
        derive=derive,
    )
    if out is not None:
        run_folder.check_folder(out, [run.name], source=file)
        [run] = with_slices([run])
        # Its settings keep it from replacing a run of the same name with other predictions.
        settings = run.settings or {"file": run.source, "column": prediction_column}
        saved = replace(
            run, settings={**settings, "predictions": run_folder.predictions_digest(run.rows)}
        )
        run_folder.save_run(out, saved)
        finish_folder(out, [saved])
    return EvaluationResult(runs=(run,), folder=out, source=run.source)


async def classify(
    target: Target,
    file: Path | Table,
    out: Path,
    *,
    columns: Columns | None = None,
    progress: Progress = no_progress,
) -> classification.ClassifiedTable:
    """Write `file` to `out` with each row's decision. A second call resumes the first."""
    opened = _open_texts(target, file, out, columns, progress, calls_backend=True)
    async with opened as (replayer, table, items):
        try:
            return await classification.classify_table(replayer, table, items, out)
        except RunStoppedError as error:
            raise RunStoppedError(target.explained(error, replayer.client.task)) from error


async def estimate_classification(
    target: Target,
    file: Path | Table,
    out: Path | None,
    *,
    columns: Columns | None = None,
    progress: Progress = no_progress,
) -> costs.CostEstimate:
    """Work out what `classify` would take. No backend is called, and `out` is not written."""
    opened = _open_texts(target, file, out, columns, progress, calls_backend=False)
    async with opened as (replayer, table, items):
        texts = [items[row] for row in classification.rows_with_text(table, items)]
        setup = await replayer.client.describe({})
        planned = RunPlan(
            variant=Variant(name=setup.name, strategy=setup.strategy, backend=setup.backend),
            setup=setup,
            replayer=replayer.under(setup, classification.AS_LIVE_TRAFFIC),
        )
        journal = classification.journal_beside(out) if out else None
        return await costs.estimate_cost(planned, texts, journal)


def with_slices(runs: Sequence[Run]) -> list[Run]:
    """Search for slices in the run that a report leads with, if it has no recorded groups.

    Unlike `fairshot slices`, this loads no embedder and reads only a few thousand rows.
    """
    from fairshot_evaluator.reports.finding import rank_setups, setups_of

    leader = rank_setups(setups_of(runs))[0].worst().run
    if leader.slices or not set(leader.attributes) <= set(leader.derived):
        return list(runs)
    if not any((outcomes := outcomes_in(leader)).texts or ()):
        return list(runs)
    from fairshot_evaluator.slices.search import find_slices

    try:
        found = find_slices(outcomes, leader.other_columns, most_rows=_QUICK_SEARCH_ROWS)
    # The figures may have been paid for, and stand without it. Its message could quote a text.
    except Exception as error:
        log.warning(f"The search for slices failed ({type(error).__name__}), and is left out.")
        return list(runs)
    return [replace(run, slices=found) if run is leader else run for run in runs]


def finish_folder(folder: Path, at_hand: Sequence[Run] = ()) -> Path:
    """Write the reports on all of a folder's runs, and return the path of the HTML one."""
    from fairshot_evaluator.reports.evaluation import write_reports

    def write() -> Path:
        loaded = run_folder.load(folder, at_hand=at_hand)
        return write_reports(replace(loaded, runs=tuple(with_slices(loaded.runs))), folder)

    return run_folder.save_reports(folder, write)


@dataclass(frozen=True, slots=True, kw_only=True)
class _PreparedJob:
    """A job whose rows are read and whose runs are planned."""

    dataset: Dataset
    other_columns: OtherColumns
    plans: list[RunPlan]
    seed: int
    folder: Path


@asynccontextmanager
async def _prepare(
    target: Target, job: EvaluationJob, progress: Progress, *, calls_backend: bool
) -> AsyncIterator[_PreparedJob]:
    """Connect and plan the runs. Whatever is wrong with the input is found before a model loads."""
    source = job.file or target.pool
    table, columns = target.read(source, job.columns)
    target = _with_preset(target) if job.sweep.preset else target
    async with target.opened(progress) as (connection, replayer):
        task = await replayer.client.describe({})
        wanted = variants(job.sweep, task, own_request=target.request is not None)
        dataset = target.dataset(table, columns, task, forgiving=job.file is not None)
        seed = job.sweep.first_seed(task)
        dataset = evaluation.sample(dataset, job.limit, seed)
        derive = derivable([*task.derive, *job.derive])
        dataset = with_derived(dataset, derive, task.min_support, quiet=not job.derive)
        replayer = replace(replayer, derived=dataset.derived)
        if not any(example.label for example in dataset.examples):
            raise InputError(
                f"None of the rows to replay from {dataset.source} has a label, so there is no "
                "macro-F1. Add rows with labels, or raise any --limit."
            )
        replayer.request(dataset.examples[0])  # Raises if the request has no place for a row.
        if job.out is not None:
            names = (
                [] if task.rule else [variant.name for variant in wanted]
            )  # A rule changes them.
            run_folder.check_folder(job.out, names, source=source, rows=dataset)
        connection.prepare(
            strategies=[variant.strategy for variant in wanted if variant.asks_backend],
            backends=[variant.backend for variant in wanted if variant.asks_backend],
            calls_backend=calls_backend,
        )
        plans = await plan(replace(replayer, fresh=job.fresh), wanted)
        folder = job.out or evaluation.default_folder(target.runs_folder, plans, dataset)
        run_folder.check_folder(folder, [plan.name for plan in plans], source=source)
        if job.baseline is not None:
            _check_baseline(job.baseline, plans, dataset, folder)
        others = _other_columns(table, columns, dataset)
        yield _PreparedJob(
            dataset=dataset, other_columns=others, plans=plans, seed=seed, folder=folder
        )


def _other_columns(table: Table, columns: Columns, dataset: Dataset) -> OtherColumns:
    with suppress_warnings():
        places = {id: at for at, id in enumerate(read_ids(table, columns, forgiving=True))}
    rows = [places[example.id] for example in dataset.examples]
    return OtherColumns.of(table, rows, [*expected_names(columns), *dataset.attributes])


@asynccontextmanager
async def _open_texts(
    target: Target,
    file: Path | Table,
    out: Path | None,
    asked: Columns | None,
    progress: Progress,
    *,
    calls_backend: bool,
) -> AsyncIterator[tuple[Replayer, Table, Sequence[Item]]]:
    """Connect, and read the rows to be labelled. Bad input is found before a model loads."""
    table, columns = target.read(file, asked)
    if out is not None:
        classification.check_output(out, table, source=file)
    async with target.opened(progress) as (connection, replayer):
        task = replayer.client.task
        items = items_from(table, columns=columns, input=target.input(task), groups=task.groups)
        connection.prepare(calls_backend=calls_backend)
        yield replayer, table, items


def _check_baseline(
    baseline: EvaluationResult, plans: Sequence[RunPlan], dataset: Dataset, folder: Path
) -> None:
    compare.check_not_superseded(baseline, folder, [planned.name for planned in plans])
    unanswered = run_from_predictions("", dataset, [None] * len(dataset.examples), Scoring(), {})
    for planned in plans:
        run = replace(unanswered, name=planned.name, rule_left_out=planned.rule_left_out)
        compare.baseline_for(run, baseline)


async def _find_near_copies(prepared: _PreparedJob) -> None:
    """Have one request wait while the proxy finds the pool's near copies.

    Many that waited at once would keep live requests from their shots.
    """
    replayer = prepared.plans[0].replayer
    await replayer.client.prompt_tokens(*replayer.request(prepared.dataset.examples[0]))


async def _run_and_save(plan: RunPlan, prepared: _PreparedJob) -> Run:
    journal = evaluation.journal_of(prepared.folder, plan)
    async with evaluation.exclusive(journal, plan.name):
        run = await evaluation.run_plan(plan, prepared.dataset, journal, seed=prepared.seed)
        run_folder.save_run(prepared.folder, run)
    return replace(run, other_columns=prepared.other_columns)


def _with_preset(target: Target) -> Target:
    """Apply the part of the paper's protocol that no override can carry: embedder and request."""
    task = target.settings
    if target.config is None or task is None:
        return target
    embedder = task.embedder if is_paper_embedder(task.embedder) else PAPER_EMBEDDER
    unruled = {"rule": None, "ask": "always", "unsure_below": None}
    config = only_task(target.config, target.task, embedder=embedder, request=None, **unruled)
    return replace(target, config=config)


def _warn_if_not_left_out(run: Run) -> None:
    figures = run.figures
    if strangers := figures.n - figures.errors - (figures.overlap or 0):
        log.warning(
            f"The proxy did not find {strangers:,} of the pool's rows in its own pool, so near "
            "copies of them may have been their shots, which inflates the figures. Check that it "
            "serves this same file."
        )
