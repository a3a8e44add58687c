"""Replaying a labelled file under one strategy, and measuring the answers."""

from dataclasses import replace
from typing import Any

from fairshot_core.records import Dataset
from fairshot_core.stats import Outcomes, Scoring, measure
from fairshot_evaluator.client import Answer
from fairshot_evaluator.replay import Replayer, shuffled_rows
from fairshot_evaluator.results import Replayed, Run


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
    return Run(name=name, figures=measure(_outcomes(replayed), scoring), replayed=replayed)


def _outcomes(replayed: Replayed) -> Outcomes:
    examples = replayed.dataset.examples
    answers = [result if isinstance(result, Answer) else None for result in replayed.results]
    return Outcomes(
        gold=[example.label for example in examples],
        predicted=[None if answer is None else answer.label for answer in answers],
        groups={
            attribute: [example.groups.get(attribute) for example in examples]
            for attribute in replayed.dataset.attributes
        },
        failed=[answer is None for answer in answers],
        texts=[example.text for example in examples],
        in_pool=[answer is not None and answer.in_pool for answer in answers],
    )
