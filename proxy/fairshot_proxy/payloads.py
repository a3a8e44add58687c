"""JSON from callers and backends, neither of which can be trusted to send the right shape."""

import json
from collections.abc import Sequence
from typing import Any

import orjson

from fairshot_core.api import Json

_MAX_DEPTH = 200


def parse(raw: bytes | str) -> Any:
    """Parse JSON. Raises ValueError, or RecursionError when it is nested absurdly deep."""
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        # Half an emoji, left by cutting a UTF-16 string, is legal JSON that nothing can encode.
        lenient = json.dumps(json.loads(raw), ensure_ascii=False)
        return orjson.loads(lenient.encode(errors="replace"))


def parse_object(raw: bytes | str) -> Json | None:
    """The JSON object in `raw`, or None if it holds anything else."""
    try:
        value = parse(raw)
    except (ValueError, RecursionError):
        return None
    shallow = len(raw) < 2 * _MAX_DEPTH or not deeper_than(value, _MAX_DEPTH)
    return value if isinstance(value, dict) and shallow else None


def deeper_than(value: Any, limit: int) -> bool:
    """Whether lists and objects are nested in `value` more than `limit` deep."""
    level = [value]
    for _ in range(limit):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def as_object(value: Any) -> Json:
    """`value` if it is an object, or else an empty one. The other `as_` functions do likewise."""
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int:
    return value if type(value) is int and 0 <= value < 2**31 else 0


def value_at(document: Any, path: Sequence[str]) -> Any:
    """The value under these nested keys, or None if there is none."""
    for key in path:
        document = as_object(document).get(key)
    return document


def without(document: Json, *keys: str) -> Json:
    """A copy of `document` without these keys."""
    rest = document.copy()
    for key in keys:
        rest.pop(key, None)
    return rest
