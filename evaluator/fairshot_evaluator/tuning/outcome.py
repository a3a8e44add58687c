"""What a search found."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import Any

from fairshot_core.stats import Scoring, measure
from fairshot_evaluator.replay.client import Answer
from fairshot_evaluator.replay.retries import Failure
from fairshot_evaluator.runs.results import JSON_SCHEMA, Row, Run, outcomes_of
from fairshot_evaluator.tuning.choosing import Choice
from fairshot_evaluator.tuning.entrants import POOL_ALONE, Entrant
from fairshot_evaluator.tuning.options import Options
from fairshot_evaluator.tuning.prompts import Prompt


@dataclass(frozen=True, slots=True)
class HeldOut:
    entrant: Entrant
    results: Sequence[Answer | Failure]
    """Empty if it asks no backend."""

    def as_run(self, attributes: Sequence[str], scoring: Scoring, source: str) -> Run:
        entrant, rows = self.entrant, self.entrant.rows
        settings: dict[str, Any] = {"baseline": "pool"}
        if entrant.prompt is not None:
            settings = {**asdict(entrant.prompt), "rule": entrant.combiner is not None}
            rows = list(map(_with_result, rows, self.results))
            if entrant.combiner is None:
                rows = [replace(row, backend_prediction=None) for row in rows]
        figures = measure(outcomes_of(rows, attributes), scoring)
        return Run(name=entrant.name, figures=figures, rows=rows, settings=settings, source=source)


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    options: Options
    source: str
    current: Entrant
    choice: Choice
    finalists: Sequence[Entrant]
    """On the rows that drove the choice. Those with no LLM are there to compare with."""
    held_out: Sequence[HeldOut]
    borrowed_rows: int
    tried: Mapping[Prompt, int]
    untried: Sequence[str]
    """Strategies."""
    requests: int
    backend_calls: int
    failures: int
    filtered: int
    warnings: Mapping[str, int]

    @property
    def chosen(self) -> Entrant:
        return self.choice.entrant

    @property
    def changed(self) -> bool:
        return self.chosen is not self.current

    @property
    def changes(self) -> dict[str, Any]:
        """To the task's keys, apart from `rule`."""
        assert self.chosen.prompt is not None and self.current.prompt is not None
        return self.chosen.prompt.changes_from(self.current.prompt)

    @property
    def pool_does_as_well(self) -> bool:
        """Within `max_f1_loss` in F1 and in worst-group recall, over all rows that were asked."""
        held_out = {it.entrant.name: it.entrant for it in self.held_out}
        searched = next(it for it in self.finalists if it.name == POOL_ALONE)
        pairs = [(self.chosen, searched), (held_out[self.chosen.name], held_out[POOL_ALONE])]
        rows = sum(len(pool.predicted) for _, pool in pairs)
        return bool(searched.figures.above_random) and all(
            sum((figure(llm) - figure(pool)) * len(pool.predicted) for llm, pool in pairs) / rows
            <= self.options.max_f1_loss
            for figure in map(attrgetter, ("macro_f1", "worst_group_recall"))
        )

    def as_json(self, runs: Sequence[Run]) -> dict[str, Any]:
        """`runs` are those on the held-out rows."""
        return {
            "schema": JSON_SCHEMA,
            "current": self.current.name,
            "chosen": self.chosen.name,
            "changed": self.changed,
            "reason": self.choice.reason,
            "settings": self.changes,
            "rule": self.chosen.combiner is not None,
            "pool_does_as_well": self.pool_does_as_well,
            "budget": self.options.budget,
            "requests": self.requests,
            "backend_calls": self.backend_calls,
            "errors": self.failures,
            "filtered": self.filtered,
            "runs": [run.as_json() for run in runs],
            "search": {
                "rows": len(self.current.predicted),
                "borrowed_rows": self.borrowed_rows,
                "tried": {prompt.name: rows for prompt, rows in self.tried.items()},
                "finalists": list(map(_finalist_as_json, self.finalists)),
            },
        }


def _finalist_as_json(entrant: Entrant) -> dict[str, Any]:
    groups = entrant.figures.first_attribute
    return {
        "name": entrant.name,
        "macro_f1": entrant.macro_f1,
        "unevenness": entrant.unevenness if entrant.sample.has_groups else None,
        "one_minus_gap": groups.one_minus_gap,
        "worst_group_recall": groups.worst_group_recall,
        "above_random": entrant.figures.above_random,
    }


def _with_result(row: Row, result: Answer | Failure) -> Row:
    if isinstance(result, Failure):
        return replace(row, error=str(result))
    return replace(
        row,
        backend_prediction=result.label,
        filtered=result.filtered,
        answer=result.answer or None,
        shots=result.shots,
        in_pool=result.in_pool,
    )
