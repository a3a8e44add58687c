"""What a run would take, worked out without calling its backend."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from fairshot_core.records import Dataset
from fairshot_evaluator.replaying.journal import Journal
from fairshot_evaluator.replaying.replay import shuffled_rows
from fairshot_evaluator.runs.results import JSON_SCHEMA
from fairshot_evaluator.sweeping.plans import Plan
from fairshot_evaluator.sweeping.usage import cost_of

ANSWER_TOKENS = 5
_PROMPTS_COUNTED = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Estimate:
    name: str
    calls: int
    """At most: the proxy's cache may answer some."""
    saved: int
    """The rows that an earlier command has answered already."""
    prompt_tokens: int
    completion_tokens: int
    cost: float | None


async def estimate(plan: Plan, dataset: Dataset, journal: Journal) -> Estimate:
    replayer, examples = plan.replayer, dataset.examples
    saved = journal.answers_for(replayer.keys(examples))
    left = [row for row in shuffled_rows(len(examples), seed=0) if row not in saved]
    counted, tokens = left[:_PROMPTS_COUNTED], 0
    with replayer.progress(plan.name, len(counted)) as advance:
        for row in counted:
            tokens += await replayer.client.prompt_tokens(*replayer.request(examples[row]))
            advance(1)
    prompt = round(tokens * len(left) / len(counted)) if left else 0
    completion = ANSWER_TOKENS * len(left)
    return Estimate(
        name=plan.name,
        calls=len(left),
        saved=len(saved),
        prompt_tokens=prompt,
        completion_tokens=completion,
        cost=cost_of(prompt, completion, plan.setup) if left else 0.0,
    )


def total(estimates: Sequence[Estimate]) -> Estimate:
    costs = [it.cost for it in estimates if it.cost is not None]
    counts = ("calls", "saved", "prompt_tokens", "completion_tokens")
    return Estimate(
        name="total",
        cost=sum(costs) if len(costs) == len(estimates) else None,
        **{name: sum(getattr(it, name) for it in estimates) for name in counts},
    )


def estimates_as_json(estimates: Sequence[Estimate]) -> dict[str, Any]:
    listed = [asdict(it) for it in estimates]
    return {"schema": JSON_SCHEMA, "estimates": listed, "total": asdict(total(estimates))}
