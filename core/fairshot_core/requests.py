"""The request that a task's application would send for a text: by its `request` file or `match`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fairshot_core.api import Json
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.records import Item
from fairshot_core.templates import fill, placeholders

_ROUTES = {"messages": "/chat/completions", "input": "/responses", "prompt": "/completions"}
_ONLY_ANTHROPICS = {"system", "stop_sequences", "output_config"}
_NOT_REPLAYED = ("stream", "stream_options", "fairshot")


def load_template(path: Path) -> Json:
    """Read an application's request body, with placeholders where the text goes."""
    try:
        template = json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read the request file {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"The request file {path} is not valid JSON: {error}. "
            'A placeholder goes inside a string, as in "{text}".'
        ) from None
    if not isinstance(template, dict):
        raise ConfigError(f"The request file {path} must hold one JSON object: a request's body.")
    return template


def build_request(
    task_name: str, item: Item, *, template: Json | None, match: str | None
) -> tuple[str, Json]:
    """Return the route below `/v1`, such as `/chat/completions`, and the body for `item`.

    A template is the application's whole request, so it already has the wording of `match`.
    """
    values = {**item.fields, "text": item.text}
    if template is None:
        message = {"role": "user", "content": _fill_match(match or "{text}", values)}
        return _ROUTES["messages"], {"model": task_name, "messages": [message]}

    key = next((key for key in _ROUTES if key in template), None)
    if key is None:
        raise ConfigError("The request file needs one of the keys `messages`, `input` or `prompt`.")
    if not any(name in values for text in _strings(template[key]) for name in placeholders(text)):
        wanted = " or ".join(f"{{{name}}}" for name in values)
        raise ConfigError(
            f"The request file has no {wanted} in `{key}`, so every row would send the same "
            "request. Write it where the text goes."
        )
    kept = {name: value for name, value in template.items() if name not in _NOT_REPLAYED}
    route = "/messages" if key == "messages" and _is_anthropics(template) else _ROUTES[key]
    return route, {"model": task_name, **_fill_strings(kept, values)}


def _is_anthropics(template: Json) -> bool:
    """Tell a body for `/v1/messages` from a chat completion's, where the two differ at all."""
    tools = template.get("tools")
    schemas = isinstance(tools, list) and any("input_schema" in str(tool) for tool in tools)
    return schemas or not _ONLY_ANTHROPICS.isdisjoint(template)


def _fill_match(match: str, values: Mapping[str, str]) -> str:
    for name in placeholders(match):
        if name not in values:
            raise InputError(f"The task's `match` has {{{name}}}, so it needs a column {name!r}.")
    return fill(match, values)


def _fill_strings(value: Any, values: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _fill_strings(inner, values) for key, inner in value.items()}
    if isinstance(value, list):
        return [_fill_strings(inner, values) for inner in value]
    return fill(value, values) if isinstance(value, str) else value


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
