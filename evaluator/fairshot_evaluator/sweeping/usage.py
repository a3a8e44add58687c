"""Tokens, cost and latency."""

import json
import re
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from fairshot_evaluator.replay.client import Answer, SetupInfo
from fairshot_evaluator.runs.results import Usage

_PRICE_TABLE = "model_prices_and_context_window_backup.json"
# For the deployments and local servers whose names the table does not have.
_REASONING_NAME = re.compile(
    r"\b(o[1-9]|r1)\b|gpt-?([5-9]|oss)|qwq|qwen-?3|magistral|reason|think", re.IGNORECASE
)


def usage_of(answers: Sequence[Answer], setup: SetupInfo) -> Usage:
    prompt = sum(answer.prompt_tokens for answer in answers)
    completion = sum(answer.completion_tokens for answer in answers)
    # A backend that does not always count its tokens would look cheaper than it is.
    known = setup.embedded or all(answer.prompt_tokens or answer.filtered for answer in answers)
    seconds = [answer.seconds for answer in answers if answer.seconds is not None]
    p50, p95 = map(float, np.percentile(seconds, [50, 95])) if seconds else (None, None)
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        cost=cost_of(prompt, completion, setup) if known else None,
        latency_p50=p50,
        latency_p95=p95,
    )


def cost_of(prompt_tokens: int, completion_tokens: int, setup: SetupInfo) -> float | None:
    """In dollars: at the backend's own prices, or else at litellm's list prices."""
    if setup.input_price is not None and setup.output_price is not None:
        return (prompt_tokens * setup.input_price + completion_tokens * setup.output_price) / 1e6
    if setup.embedded:
        return 0.0
    listed = _listed(setup.model)
    prices = listed.get("input_cost_per_token"), listed.get("output_cost_per_token")
    if prices[0] is None or prices[1] is None:
        return None
    return float(prompt_tokens * prices[0] + completion_tokens * prices[1])


def reasons_by_default(model: str) -> bool:
    """Whether the model thinks before it answers, as far as litellm's table or its name tells."""
    listed = _listed(model) or _price_table().get(model.rpartition("/")[2], {})
    return bool(listed.get("supports_reasoning") or _REASONING_NAME.search(model))


def _listed(model: str) -> dict[str, Any]:
    """The table has `NAME` for `openai/NAME`. The same name may cost more at another provider."""
    table = _price_table()
    if model in table:
        return table[model]
    provider, _, name = model.partition("/")
    entry = table.get(name, {})
    return entry if entry.get("litellm_provider") == provider else {}


@cache
def _price_table() -> dict[str, dict[str, Any]]:
    """Read as a file, since importing litellm takes seconds."""
    spec = find_spec("litellm")
    try:
        table: dict[str, dict[str, Any]] = json.loads(
            Path(spec.origin).with_name(_PRICE_TABLE).read_bytes() if spec and spec.origin else "{}"
        )
    except (OSError, ValueError):
        return {}
    return table
