"""Replaying a labelled file under one set-up, and measuring the answers."""

import logging
from dataclasses import replace

from fairshot_core.records import Dataset, Example
from fairshot_core.stats import Scoring, measure
from fairshot_evaluator.replay.client import Answer
from fairshot_evaluator.replay.replayer import Journal, shuffled_rows
from fairshot_evaluator.replay.retries import Failure
from fairshot_evaluator.runs.results import Replayed, Row, Run, outcomes_of, readable_figures
from fairshot_evaluator.sweeping.plans import Plan
from fairshot_evaluator.sweeping.usage import usage_of

log = logging.getLogger(__name__)


def sample(dataset: Dataset, limit: int | None, seed: int) -> Dataset:
    """At most `limit` rows, in file order. A larger sample holds every smaller one."""
    rows = sorted(shuffled_rows(len(dataset.examples), seed=seed)[:limit])
    return replace(dataset, examples=tuple(dataset.examples[row] for row in rows))


async def run_plan(plan: Plan, dataset: Dataset, journal: Journal, *, seed: int) -> Run:
    """Only the rows that `journal` has no answer for are sent. `seed` is for the statistics."""
    setup = plan.setup
    results, resumed = await plan.replayer.replay(dataset.examples, journal, description=plan.name)
    replayed = Replayed(
        task=setup,
        strategy=setup.strategy,
        dataset=dataset,
        results=tuple(results),
        resumed=resumed,
    )
    rows = tuple(map(_row, dataset.examples, results))
    scoring = Scoring(seed=seed, tolerance=setup.tolerance, min_support=setup.min_support)
    run = Run(
        name=plan.name,
        shots=await _shots(plan, replayed),
        figures=measure(outcomes_of(rows, dataset.attributes), scoring),
        rows=rows,
        settings=plan.settings,
        task=setup.model_dump(mode="json"),
        usage=usage_of(replayed.answers, setup),
        warnings=replayed.warnings,
        rule_left_out=plan.rule_left_out,
        source=dataset.source,
        replayed=replayed,
    )
    return replace(run, readable_only=readable_figures(run)) if plan.variant.preset else run


def _row(example: Example, result: Answer | Failure) -> Row:
    row = Row(
        id=example.id,
        text=example.text,
        label=example.label,
        groups=example.groups,
        prediction=None,
    )
    if isinstance(result, Failure):
        return replace(row, error=str(result))
    details = ("shots", "strategy", "cache", "in_pool", "filtered")
    return replace(
        row,
        prediction=result.label,
        backend_prediction=result.rule.backend_label if result.rule else None,
        answer=result.answer or None,
        **{name: getattr(result, name) for name in details},
    )


async def _shots(plan: Plan, replayed: Replayed) -> dict[str, Example]:
    ids = sorted({shot for answer in replayed.answers for shot in answer.shots})
    examples = await plan.replayer.client.examples(ids, pool=plan.setup.pool) if ids else []
    if isinstance(examples, Failure):
        log.warning(f"The shots of {plan.name!r} are saved without their texts ({examples}).")
        return {}
    return {example.id: example for example in examples}
