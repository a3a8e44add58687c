"""What a run would take, worked out without calling its backend."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from fairshot_core.records import Dataset
from fairshot_evaluator.replay.replayer import Journal, shuffled_rows
from fairshot_evaluator.runs.results import JSON_SCHEMA
from fairshot_evaluator.sweeping.plans import Plan
from fairshot_evaluator.sweeping.usage import cost_of, reasons_by_default

_LABEL_TOKENS, _FIELD_TOKENS, _PROSE_TOKENS, _JSON_TOKENS = 5, 10, 80, 100
_REASONING_TOKENS = {"none": 0, "minimal": 100, "low": 300, "medium": 1000}
_HIGH_REASONING_TOKENS = 4000
_TOKEN_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_ENOUGH_ANSWERS = 10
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
    answer_basis: str
    """What the size of an answer was worked out from."""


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
    each, basis = _answer_tokens(plan, [answer.completion_tokens for answer in saved.values()])
    completion = round(each * len(left))
    return Estimate(
        name=plan.name,
        calls=len(left),
        saved=len(saved),
        prompt_tokens=prompt,
        completion_tokens=completion,
        cost=cost_of(prompt, completion, plan.setup) if left else 0.0,
        answer_basis=basis,
    )


def _answer_tokens(plan: Plan, earlier: Sequence[int]) -> tuple[float, str]:
    """The tokens of one answer, hidden reasoning included, and what they were taken from."""
    if len(counted := [tokens for tokens in earlier if tokens]) >= _ENOUGH_ANSWERS:
        return fmean(counted), "the mean of the saved answers"
    request = plan.parameters
    structure, reasoning = _structure_tokens(request), _reasoning_tokens(plan)
    tokens = (structure or _LABEL_TOKENS) + reasoning
    limit = next((request[key] for key in _TOKEN_LIMITS if isinstance(request.get(key), int)), None)
    if limit is not None and limit < tokens:
        return limit, "the request's limit"
    basis = "a structured answer" if structure else "a bare label"
    return tokens, basis + " after reasoning" * bool(reasoning)


def _structure_tokens(request: Mapping[str, Any]) -> int:
    """0 unless the request asks for JSON or a tool call."""
    wanted = [request.get("response_format"), _field(request.get("text"), "format")]
    wanted = [each for each in wanted if _field(each, "type") not in (None, "text")]
    if isinstance(tools := request.get("tools") or request.get("functions"), list):
        wanted += tools
    return max((_schema_tokens(each) or _JSON_TOKENS for each in wanted), default=0)


def _schema_tokens(node: object) -> int:
    """For the fields of every schema inside `node`. One of free text is taken as two sentences."""
    if isinstance(node, list):
        return sum(map(_schema_tokens, node))
    if not isinstance(node, dict):
        return 0
    fields = node.get("properties")
    own = _FIELD_TOKENS * len(fields) if isinstance(fields, dict) else 0
    is_prose = node.get("type") == "string" and "enum" not in node and "const" not in node
    return own + _PROSE_TOKENS * is_prose + sum(map(_schema_tokens, node.values()))


def _reasoning_tokens(plan: Plan) -> int:
    request = plan.parameters
    if isinstance(budget := _field(request.get("thinking"), "budget_tokens"), int):
        return budget
    effort = request.get("reasoning_effort") or _field(request.get("reasoning"), "effort")
    if effort is None and not plan.setup.embedded and reasons_by_default(plan.setup.model):
        effort = "medium"
    return 0 if effort is None else _REASONING_TOKENS.get(str(effort), _HIGH_REASONING_TOKENS)


def _field(node: object, name: str) -> object:
    return node.get(name) if isinstance(node, dict) else None


def total(estimates: Sequence[Estimate]) -> Estimate:
    costs = [it.cost for it in estimates if it.cost is not None]
    counts = ("calls", "saved", "prompt_tokens", "completion_tokens")
    return Estimate(
        name="total",
        answer_basis="",
        cost=sum(costs) if len(costs) == len(estimates) else None,
        **{name: sum(getattr(it, name) for it in estimates) for name in counts},
    )


def estimates_as_json(estimates: Sequence[Estimate]) -> dict[str, Any]:
    listed = [asdict(it) for it in estimates]
    return {"schema": JSON_SCHEMA, "estimates": listed, "total": asdict(total(estimates))}
