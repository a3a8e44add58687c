"""Tokens, cost and latency: what a run took, and what `--dry-run` expects one to take.

A dry run offers up to 2,000 rows to the pool model, builds the prompts of up to 200 that need the
backend, and scales up. An answer's size is the mean of the saved answers if there are ten, and
otherwise a guess within the request's token limit.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fairshot_core.records import Item
from fairshot_evaluator.replay.client import ReplayAnswer, SetupInfo
from fairshot_evaluator.replay.replayer import Journal, shuffled_rows
from fairshot_evaluator.reports.document import Block, DataTable, Notes, Paragraph
from fairshot_evaluator.reports.text import dollars
from fairshot_evaluator.reports.wording import NO_PRICES
from fairshot_evaluator.runs.results import JSON_SCHEMA, RunSavings, RunUsage
from fairshot_evaluator.sweep import RunPlan

_PRICE_TABLE = "model_prices_and_context_window_backup.json"
# For the deployments and local servers whose names the table does not have.
_REASONING_NAME = re.compile(
    r"\b(o[1-9]|r1)\b|gpt-?([5-9]|oss)|qwq|qwen-?3|magistral|reason|think", re.IGNORECASE
)
_LABEL_TOKENS, _FIELD_TOKENS, _PROSE_TOKENS, _JSON_TOKENS = 5, 10, 80, 100
_REASONING_TOKENS = {"none": 0, "minimal": 100, "low": 300, "medium": 1000}
_HIGH_REASONING_TOKENS = 4000
_TOKEN_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_ENOUGH_ANSWERS = 10
_ROWS_OFFERED, _PROMPTS_COUNTED = 2000, 200


def usage_of(answers: Sequence[ReplayAnswer], setup: SetupInfo) -> RunUsage:
    """Add up the tokens, cost and latency of a run's answers."""
    asked = [answer for answer in answers if answer.asked]
    prompt = sum(answer.prompt_tokens for answer in asked)
    completion = sum(answer.completion_tokens for answer in asked)
    # A backend that does not always count its tokens would look cheaper than it is.
    known = setup.embedded or all(answer.prompt_tokens or answer.filtered for answer in asked)
    seconds = [answer.seconds for answer in asked if answer.seconds is not None]
    p50, p95 = map(float, np.percentile(seconds, [50, 95])) if seconds else (None, None)
    cost = _cost_of(prompt, completion, setup) if known else None
    return RunUsage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        cost=0.0 if answers and not asked else cost,
        latency_p50=p50,
        latency_p95=p95,
    )


def savings_of(answers: Sequence[ReplayAnswer], usage: RunUsage) -> RunSavings | None:
    """Work out what the rows that the pool model answered alone would have added to `usage`."""
    asked = sum(answer.asked for answer in answers)
    if not (spared := len(answers) - asked):
        return None
    if not usage.prompt_tokens:
        return RunSavings(calls=spared)
    return RunSavings(
        calls=spared,
        prompt_tokens=round(usage.prompt_tokens * spared / asked),
        completion_tokens=round(usage.completion_tokens * spared / asked),
        cost=usage.cost and usage.cost * spared / asked,
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class CostEstimate:
    """What one run is expected to take."""

    name: str
    rows: int
    calls: int
    """The rows that need the backend. The proxy's cache may answer some."""
    from_pool: int
    """The rows that the pool model answers alone."""
    saved: int
    """The rows that an earlier command has answered already."""
    prompt_tokens: int
    completion_tokens: int
    cost: float | None
    answer_basis: str
    """What the size of an answer was worked out from."""


async def estimate_cost(
    plan: RunPlan, items: Sequence[Item], journal: Journal | None
) -> CostEstimate:
    """Work out what a run would take, without calling its backend."""
    replayer = plan.replayer
    saved = journal.answers_for(replayer.keys(items)) if journal else {}
    left = [row for row in shuffled_rows(len(items), seed=0) if row not in saved]
    offered = {row: items[row] for row in left[:_ROWS_OFFERED]}
    answered: dict[int, ReplayAnswer] = {}
    await replayer.ask_pool(offered, answered.__setitem__)
    for_backend = [item for row, item in offered.items() if row not in answered]
    if plan.setup.ask == "never":  # A row that the pool model cannot answer will fail.
        for_backend = []
    calls = round(len(left) * len(for_backend) / len(offered)) if left else 0
    sampled, tokens = for_backend[:_PROMPTS_COUNTED], 0
    with replayer.progress(plan.name, len(sampled)) as advance:
        for item in sampled:
            tokens += await replayer.client.prompt_tokens(*replayer.request(item))
            advance(1)
    prompt = round(tokens * calls / len(sampled)) if calls else 0
    per_answer, basis = _answer_tokens(
        plan, [answer.completion_tokens for answer in saved.values()]
    )
    completion = round(per_answer * calls)
    return CostEstimate(
        name=plan.name,
        rows=len(items),
        calls=calls,
        from_pool=len(left) - calls,
        saved=len(saved),
        prompt_tokens=prompt,
        completion_tokens=completion,
        cost=_cost_of(prompt, completion, plan.setup) if calls else 0.0,
        answer_basis=basis,
    )


def estimates_as_json(estimates: Sequence[CostEstimate]) -> dict[str, Any]:
    """Return what `--dry-run --json` prints."""
    listed = [asdict(estimate) for estimate in estimates]
    return {"schema": JSON_SCHEMA, "estimates": listed, "total": asdict(_total(estimates))}


def estimates_summary(estimates: Sequence[CostEstimate], *, of_runs: bool = True) -> list[Block]:
    """Give a dry run's table, and say what its figures rest on. It is of runs, or of one file."""
    total = _total(estimates)
    counts = {
        "Rows": "rows",
        **({"By the pool model": "from_pool"} if total.from_pool else {}),
        "Calls": "calls",
        "Prompt tokens": "prompt_tokens",
        "Answer tokens": "completion_tokens",
    }
    rows = (
        [
            run.name,
            *(f"{getattr(run, name):,}" for name in counts.values()),
            dollars(run.cost),
        ]
        for run in [*estimates, *[total] * (len(estimates) > 1)]
    )
    notes = [
        "The proxy's cache may save some calls. A remote model's prompt tokens are counted on the "
        "high side."
    ] * bool(total.calls)
    if any(
        run.from_pool and run.calls and run.rows - run.saved > _ROWS_OFFERED for run in estimates
    ):
        notes.append(f"The pool model's share is that of {_ROWS_OFFERED:,} random rows.")
    if sizes := dict.fromkeys(
        f"{run.completion_tokens / run.calls:,.0f} tokens ({run.answer_basis})"
        for run in estimates
        if run.calls
    ):
        notes.append(f"An answer is taken as {' or '.join(sizes)}.")
        notes += ["To measure it, run with --limit 20."] * of_runs
    if total.saved:
        notes.append(f"{total.saved:,} answers that an earlier command saved are not counted.")
    if total.cost is None:
        notes.append(NO_PRICES)
    kept = "no run was saved" if of_runs else "no file was written"
    return [
        Paragraph(f"Dry run: no backend was called, and {kept}."),
        DataTable.plain(["Run" if of_runs else "Task", *counts, "Cost"], rows),
        Notes([" ".join(notes)] if notes else []),
    ]


def _cost_of(prompt_tokens: int, completion_tokens: int, setup: SetupInfo) -> float | None:
    """Return the cost in dollars, at the backend's own prices or else at litellm's list prices."""
    if setup.input_price is not None and setup.output_price is not None:
        return (prompt_tokens * setup.input_price + completion_tokens * setup.output_price) / 1e6
    if setup.embedded:
        return 0.0
    listed = _price_entry(setup.model)
    prices = listed.get("input_cost_per_token"), listed.get("output_cost_per_token")
    if prices[0] is None or prices[1] is None:
        return None
    return float(prompt_tokens * prices[0] + completion_tokens * prices[1])


def _reasons_by_default(model: str) -> bool:
    """Tell whether the model thinks before it answers, by litellm's table or by its name."""
    listed = _price_entry(model) or _price_table().get(model.rpartition("/")[2], {})
    return bool(listed.get("supports_reasoning") or _REASONING_NAME.search(model))


def _price_entry(model: str) -> dict[str, Any]:
    """Look a model up in litellm's table, which has `NAME` for `openai/NAME`.

    The same name may cost more at another provider, so the provider must match.
    """
    table = _price_table()
    if model in table:
        return table[model]
    provider, _, name = model.partition("/")
    entry = table.get(name, {})
    return entry if entry.get("litellm_provider") == provider else {}


@cache
def _price_table() -> dict[str, dict[str, Any]]:
    """Read litellm's table of prices as a file, since importing litellm takes seconds."""
    spec = find_spec("litellm")
    try:
        table: dict[str, dict[str, Any]] = json.loads(
            Path(spec.origin).with_name(_PRICE_TABLE).read_bytes() if spec and spec.origin else "{}"
        )
    except (OSError, ValueError):
        return {}
    return table


def _answer_tokens(plan: RunPlan, earlier: Sequence[int]) -> tuple[float, str]:
    """Guess the tokens of one answer, hidden reasoning included, and say what from."""
    if len(sizes := [tokens for tokens in earlier if tokens]) >= _ENOUGH_ANSWERS:
        return fmean(sizes), "the mean of the saved answers"
    request = plan.parameters
    structure, reasoning = _structure_tokens(request), _reasoning_tokens(plan)
    tokens = (structure or _LABEL_TOKENS) + reasoning
    limit = next((request[key] for key in _TOKEN_LIMITS if isinstance(request.get(key), int)), None)
    if limit is not None and limit < tokens:
        return limit, "the request's limit"
    basis = "a structured answer" if structure else "a bare label"
    return tokens, basis + " after reasoning" * bool(reasoning)


def _structure_tokens(request: Mapping[str, Any]) -> int:
    """Guess the tokens of the JSON or tool call that the request asks for, or return 0."""
    wanted = [request.get("response_format"), _field(request.get("text"), "format")]
    wanted = [shape for shape in wanted if _field(shape, "type") not in (None, "text")]
    if isinstance(tools := request.get("tools") or request.get("functions"), list):
        wanted += tools
    return max((_schema_tokens(shape) or _JSON_TOKENS for shape in wanted), default=0)


def _schema_tokens(node: object) -> int:
    """Guess the tokens for the fields of every schema in `node`. Free text is two sentences."""
    if isinstance(node, list):
        return sum(map(_schema_tokens, node))
    if not isinstance(node, dict):
        return 0
    fields = node.get("properties")
    own = _FIELD_TOKENS * len(fields) if isinstance(fields, dict) else 0
    is_prose = node.get("type") == "string" and "enum" not in node and "const" not in node
    return own + _PROSE_TOKENS * is_prose + sum(map(_schema_tokens, node.values()))


def _reasoning_tokens(plan: RunPlan) -> int:
    request = plan.parameters
    if isinstance(budget := _field(request.get("thinking"), "budget_tokens"), int):
        return budget
    effort = request.get("reasoning_effort") or _field(request.get("reasoning"), "effort")
    if effort is None and not plan.setup.embedded and _reasons_by_default(plan.setup.model):
        effort = "medium"
    return 0 if effort is None else _REASONING_TOKENS.get(str(effort), _HIGH_REASONING_TOKENS)


def _field(node: object, name: str) -> object:
    return node.get(name) if isinstance(node, dict) else None


def _total(estimates: Sequence[CostEstimate]) -> CostEstimate:
    costs = [estimate.cost for estimate in estimates if estimate.cost is not None]
    counts = ("rows", "calls", "from_pool", "saved", "prompt_tokens", "completion_tokens")
    return CostEstimate(
        name="total",
        answer_basis="",
        cost=sum(costs) if len(costs) == len(estimates) else None,
        **{name: sum(getattr(estimate, name) for estimate in estimates) for name in counts},
    )
