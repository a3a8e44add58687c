"""The work behind `fairshot swap`, from the files to the saved report. Nothing prints."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from fairshot._target import Target
from fairshot_core import outputs
from fairshot_core.config import Columns
from fairshot_core.datasets import items_from
from fairshot_core.errors import RunStoppedError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.tables import Table
from fairshot_evaluator import costs
from fairshot_evaluator.evaluation import exclusive
from fairshot_evaluator.replay.client import SetupInfo
from fairshot_evaluator.replay.replayer import Journal
from fairshot_evaluator.runs.folder import safe_name
from fairshot_evaluator.swap.analysis import analyse, outcomes_of
from fairshot_evaluator.swap.report import PAIRS_FILE, SwapResult
from fairshot_evaluator.swap.terms import read_terms
from fairshot_evaluator.swap.trial import EditReplayer, Trial, plan_trial, run_trial
from fairshot_evaluator.sweep import RunPlan, Variant


@dataclass(frozen=True, slots=True, kw_only=True)
class SwapJob:
    """What to edit, with which terms, and where the result goes."""

    file: Path | Table
    terms: Path | Table | None
    columns: Columns
    max_calls: int
    seed: int
    out: Path | None


async def swap(target: Target, job: SwapJob, progress: Progress = no_progress) -> SwapResult:
    """Replay the texts and their edits, and save the report. A second call resumes the first."""
    async with _prepare(target, job, progress, calls_backend=True) as prepared:
        setup, journal = prepared.setup, prepared.journal
        try:
            async with exclusive(journal, "swap"):
                replayed = await run_trial(prepared.replayer, prepared.trial, journal)
        except RunStoppedError as error:
            raise RunStoppedError(target.explained(error, setup)) from error
    outcomes = list(outcomes_of(replayed, setup.label_space))
    analysis = analyse(outcomes, multi_label=setup.multi_label)
    result = SwapResult(setup=setup, replayed=replayed, analysis=analysis, folder=prepared.folder)
    result.save()
    return result


async def estimate_swap(
    target: Target, job: SwapJob, progress: Progress = no_progress
) -> costs.CostEstimate:
    """Work out what `swap` would take. No backend is called, and nothing is written."""
    async with _prepare(target, job, progress, calls_backend=False) as prepared:
        setup = prepared.setup
        variant = Variant(name=setup.name, strategy=setup.strategy, backend=setup.backend)
        plan = RunPlan(variant=variant, setup=setup, replayer=prepared.replayer)
        return await costs.estimate_cost(plan, prepared.trial.items, prepared.journal)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Prepared:
    setup: SetupInfo
    trial: Trial
    replayer: EditReplayer
    folder: Path

    @property
    def journal(self) -> Journal:
        return Journal(self.folder / ".swap" / "answers.jsonl")


@asynccontextmanager
async def _prepare(
    target: Target, job: SwapJob, progress: Progress, *, calls_backend: bool
) -> AsyncIterator[_Prepared]:
    """Connect and plan the trial. Bad input is found before a model loads."""
    terms = read_terms(job.terms)
    table, columns = target.read(job.file, job.columns)
    async with target.opened(progress) as (connection, replayer):
        setup = await replayer.client.describe({})
        input = target.input(setup)
        items = items_from(table, columns=columns, input=input, groups=setup.groups)
        # The same texts under the same set-up find their earlier answers, whatever the cap.
        named = [setup.setup, [term.name for term in terms.terms], [item.text for item in items]]
        digest = hashlib.sha256(ascii(named).encode()).hexdigest()[:10]
        folder = job.out or target.runs_folder / f"{safe_name(setup.name)}-swap-{digest}"
        outputs.check_lone_files(folder / PAIRS_FILE)
        connection.prepare(calls_backend=calls_backend)
        replayer = replayer.under(setup, {})
        trial = await plan_trial(
            replayer,
            setup,
            items,
            terms,
            source=table.source,
            input=input,
            max_calls=job.max_calls,
            seed=job.seed,
        )
        yield _Prepared(
            setup=setup, trial=trial, replayer=EditReplayer.of(replayer, trial), folder=folder
        )
