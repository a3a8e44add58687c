"""Replays labelled rows under one planned set-up, and measures the answers.

The answers are kept in journals inside the run folder, from which the same command carries on.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from fairshot_core.learned import ID_PREFIX
from fairshot_core.records import Dataset, Example
from fairshot_core.stats import Scoring, measure
from fairshot_core.storage import create_folder
from fairshot_evaluator.costs import savings_of, usage_of
from fairshot_evaluator.replay.client import ReplayAnswer, TaskInfo
from fairshot_evaluator.replay.replayer import Journal, shuffled_rows
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.runs.folder import rows_digest, safe_name
from fairshot_evaluator.runs.results import Replayed, Row, Run, outcomes_of, readable_figures
from fairshot_evaluator.sweep import RunPlan, digest

_ANSWERS = ".answers"
_POLL_SECONDS = 0.2
# After this long, the model may no longer be the one that an interrupted gate was asking.
_FRESH_SECONDS = 24 * 3600

log = logging.getLogger(__name__)


def sample(dataset: Dataset, limit: int | None, seed: int) -> Dataset:
    """Draw at most `limit` rows, in file order. A larger sample holds every smaller one."""
    rows = sorted(shuffled_rows(len(dataset.examples), seed=seed)[:limit])
    return replace(dataset, examples=tuple(dataset.examples[row] for row in rows))


async def run_plan(plan: RunPlan, dataset: Dataset, journal: Journal, *, seed: int) -> Run:
    """Replay the rows that `journal` has no answer for, and measure all with `seed`."""
    setup = plan.setup
    results, resumed = await plan.replayer.replay(dataset.examples, journal, description=plan.name)
    replayed = Replayed(
        task=setup,
        results=tuple(results),
        resumed=resumed,
    )
    rows = tuple(map(partial(_row, setup), dataset.examples, results))
    scoring = Scoring(seed=seed, tolerance=setup.tolerance, min_support=setup.min_support)
    usage = usage_of(replayed.answers, setup)
    run = Run(
        name=plan.name,
        shots=await _fetch_shots(plan, replayed),
        figures=measure(outcomes_of(rows, dataset.attributes, dataset.derived), scoring),
        rows=rows,
        filled_in=[row for row in rows if row.filled_in],
        settings=plan.settings,
        task=setup.model_dump(mode="json", exclude={"multi_label"}),
        usage=usage,
        savings=savings_of(replayed.answers, usage),
        warnings=replayed.warnings,
        rule_left_out=plan.rule_left_out,
        source=dataset.source,
        replayed=replayed,
    )
    return replace(run, readable_only=readable_figures(run)) if plan.variant.preset else run


def default_folder(parent: Path, plans: Sequence[RunPlan], dataset: Dataset) -> Path:
    """Name a folder after the rows and set-ups, so that a command finds its own earlier try."""
    command = [rows_digest(dataset.examples), [[plan.name, plan.key] for plan in plans]]
    return parent / f"{safe_name(plans[0].setup.name)}-{digest(command)[:10]}"


def journal_of(folder: Path, plan: RunPlan) -> Journal:
    """Return a run's journal. One that must ask afresh has its own, which lasts until `settle`."""
    if plan.replayer.fresh:
        return Journal(folder / _ANSWERS / f"{plan.key}.fresh.jsonl", _FRESH_SECONDS)
    return Journal(folder / _ANSWERS / f"{plan.key}.jsonl")


async def settle(folder: Path, plan: RunPlan) -> None:
    """Make a finished run's fresh answers ordinary ones, which no later gate will take."""
    journal = journal_of(folder, plan)
    async with exclusive(journal, plan.name):
        with suppress(FileNotFoundError):  # The same command, run at the same time, was first.
            journal.path.replace(journal.path.with_name(f"{plan.key}.jsonl"))


@asynccontextmanager
async def exclusive(journal: Journal, name: str) -> AsyncIterator[None]:
    """Wait for any other command that is filling `journal`, so that no call is paid for twice."""
    create_folder(journal.path.parent)
    lock = FileLock(journal.path.with_suffix(".lock"), blocking=False, mode=0o600)
    warned = False
    while True:
        with suppress(Timeout):
            lock.acquire()
            break
        if not warned:
            warned = True
            log.warning(f"Another command is running {name!r} in this folder. Waiting for it.")
        await asyncio.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def has_answers(folder: Path) -> bool:
    """Tell whether a later command would find answers to carry on from."""
    return any((folder / _ANSWERS).glob("*.jsonl"))


def remove_if_unused(folder: Path, *, made_here: bool) -> None:
    """Remove what a command left behind, if it got no answer at all."""
    if not has_answers(folder):
        with suppress(OSError):
            for lock in (folder / _ANSWERS).glob("*.lock"):
                lock.unlink()
            (folder / _ANSWERS).rmdir()
            if made_here:
                folder.rmdir()


def _row(task: TaskInfo, example: Example, result: ReplayAnswer | ReplayFailure) -> Row:
    row = Row(
        id=example.id,
        text=example.text,
        label=example.label,
        groups=example.groups,
        prediction=None,
        multi_label=task.multi_label,
    )
    if isinstance(result, ReplayFailure):
        return replace(row, error=str(result), asked=task.ask != "never")
    details = (
        *("shots", "cache", "in_pool", "filtered", "filled_in"),
        *("confidence", "unsure", "asked"),
    )
    return replace(
        row,
        prediction=result.label,
        backend_prediction=result.rule.backend_label if result.rule else None,
        source=None if result.label is None else result.source,
        answer=(result.answer or None) if result.asked else None,
        strategy=result.strategy if result.asked else None,
        **{name: getattr(result, name) for name in details},
    )


async def _fetch_shots(plan: RunPlan, replayed: Replayed) -> dict[str, Example]:
    ids = sorted({shot for answer in replayed.answers for shot in answer.shots})
    examples = await plan.replayer.client.examples(ids, pool=plan.setup.pool) if ids else []
    if isinstance(examples, ReplayFailure):
        log.warning(f"The shots of {plan.name!r} are saved without their texts ({examples}).")
        return {}
    # Erasing a reply does not reach a run folder, so no learned text goes into one.
    return {
        shot.id: replace(shot, text="(a learned text)") if shot.id.startswith(ID_PREFIX) else shot
        for shot in examples
    }
