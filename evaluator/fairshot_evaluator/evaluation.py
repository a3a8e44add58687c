"""Replaying a labelled file under one strategy, and measuring the answers."""

from dataclasses import replace
from typing import Any

from fairshot_core.records import Dataset, Example
from fairshot_core.stats import Scoring, measure
from fairshot_evaluator.client import Answer
from fairshot_evaluator.failures import Failure
from fairshot_evaluator.replay import Replayer, shuffled_rows
from fairshot_evaluator.results import Replayed, Row, Run, outcomes_of


def sample(dataset: Dataset, limit: int | None, seed: int) -> Dataset:
    """At most `limit` rows, in file order. A larger sample holds every smaller one."""
    rows = sorted(shuffled_rows(len(dataset.examples), seed=seed)[:limit])
    return replace(dataset, examples=tuple(dataset.examples[row] for row in rows))


async def run_strategy(
    replayer: Replayer, dataset: Dataset, strategy: str | None, seed: int
) -> Run:
    """Without `strategy`, the task's own set-up runs. `seed` seeds the shots and the statistics."""
    task = replayer.client.task
    overrides: dict[str, Any] = {} if strategy is None else {"strategy": strategy}
    if seed != task.seed:
        overrides["seed"] = seed
    name = strategy or task.strategy
    results = await replayer.replay(dataset.examples, overrides, description=name)
    replayed = Replayed(task=task, strategy=name, dataset=dataset, results=tuple(results))
    scoring = Scoring(seed=seed, tolerance=task.tolerance, min_support=task.min_support)
    rows = tuple(map(_row, dataset.examples, results))
    figures = measure(outcomes_of(rows, dataset.attributes), scoring)
    settings = {
        "strategy": name,
        "seed": seed,
        **task.model_dump(include={"backend", "model", "k"}),
    }
    return Run(
        name=name,
        figures=figures,
        rows=rows,
        settings=settings,
        source=dataset.source,
        replayed=replayed,
    )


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
    details = {name: getattr(result, name) for name in ("shots", "strategy", "cache", "in_pool")}
    return replace(row, prediction=result.label, answer=result.answer or None, **details)
