"""`/openapi.json`. It describes the bodies, which handlers read by hand to keep unknown fields."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeAlias

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from fairshot_core.api import Json

Handler: TypeAlias = Callable[[Request], Awaitable[Response]]
Endpoint: TypeAlias = tuple[str, str, Handler]
"""A method, a path and its handler."""

_STRING: Json = {"type": "string"}
_INTEGER: Json = {"type": "integer", "minimum": 0}
_BOOLEAN: Json = {"type": "boolean"}
_OBJECT: Json = {"type": "object"}


def _object(*required: str, **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _either(*schemas: Json) -> Json:
    return {"anyOf": list(schemas)}


_GROUP = _either(_STRING, {"type": "object", "additionalProperties": _STRING})
_REFERENCE = _either(_STRING, {"type": "integer"})
_PART = _object("type", type={"enum": ["text", "input_text", "image_url"]}, text=_STRING)
_MESSAGES = _array(
    _object(
        "role",
        "content",
        role={"enum": ["user", "system", "developer", "assistant", "tool"]},
        content=_either(_STRING, _array(_PART)),
    )
)
_COMMON = {
    "model": _STRING,
    "stream": _BOOLEAN,
    "fairshot": _object(
        group=_GROUP,
        reference=_REFERENCE,
        replay=_BOOLEAN,
        explain=_BOOLEAN,
        leave_out=_BOOLEAN,
        text=_STRING,
        strategy=_STRING,
        k=_INTEGER,
        seed=_INTEGER,
        sample=_INTEGER,
        setup=_OBJECT,
    ),
}
_TOOLS = {"tools": _array(_OBJECT), "tool_choice": _either(_STRING, _OBJECT)}
_LABELS = _either(_STRING, _array(_STRING))
_JUDGEMENT = {"label": _LABELS, "labels": _LABELS, "group": _GROUP, "task": _STRING}
_HAS_GOLD = _either({"required": ["label"]}, {"required": ["labels"]})
_FEEDBACK = _either(
    _object("id", id=_STRING, sampled=_BOOLEAN, **_JUDGEMENT) | _HAS_GOLD,
    _object("reference", reference=_REFERENCE, **_JUDGEMENT) | _HAS_GOLD,
)
_ERASURE = _object("id", id=_STRING)
_TEXT = _either(_STRING, _object("text", text=_STRING, group=_GROUP, reference=_REFERENCE))
_QUESTION = _object(
    "type",
    type={"enum": ["choice", "predicate", "score"]},
    name=_STRING,
    instructions=_STRING,
    choices=_array(_object("value", value=_either(_STRING, _BOOLEAN))),
)
_BODIES = {
    "chat/completions": _object(
        "messages", messages=_MESSAGES, response_format=_OBJECT, **_TOOLS, **_COMMON
    ),
    "responses": _object(
        "input",
        input=_either(_STRING, _MESSAGES),
        instructions=_STRING,
        text=_OBJECT,
        **_TOOLS,
        **_COMMON,
    ),
    "completions": _object("prompt", prompt=_either(_STRING, _array(_STRING)), **_COMMON),
    "messages": _object(
        "messages", messages=_MESSAGES, system=_STRING, max_tokens=_INTEGER, **_TOOLS, **_COMMON
    ),
    "classify": _object("input", task=_STRING, input=_either(_STRING, _array(_TEXT))),
    "moderations": _object(
        "input", model=_STRING, input=_either(_STRING, _array(_STRING), _array(_PART))
    ),
    "decisions": _object(
        "input",
        "questions",
        model=_STRING,
        input=_either(_STRING, _MESSAGES),
        questions=_array(_QUESTION),
    ),
    "feedback": _either(_FEEDBACK, _array(_FEEDBACK)),
    "erase": _either(_ERASURE, _array(_ERASURE)),
}


def describe(
    app: FastAPI, endpoints: Sequence[Endpoint], models: Mapping[str, type[BaseModel]]
) -> Json:
    """The OpenAPI document of these `endpoints`. `models` has the bodies of some, by path."""
    routes = [
        APIRoute(path, handler, methods=[method], openapi_extra=_operation(path, models.get(path)))
        for method, path, handler in endpoints
    ]
    return get_openapi(title=app.title, version=app.version, routes=routes)


def _operation(path: str, model: type[BaseModel] | None) -> Json:
    """The description of `path`, which FastAPI cannot tell from its handler."""
    described: Json = {}
    if "{task}" in path:
        task = {"name": "task", "in": "path", "required": True, "schema": _STRING}
        described["parameters"] = [task]
    if body := model.model_json_schema() if model else _BODIES.get(path.partition("/v1/")[2]):
        content = {"application/json": {"schema": body}}
        described["requestBody"] = {"required": True, "content": content}
    return described
