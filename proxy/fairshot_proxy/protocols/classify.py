"""`POST /v1/classify`: texts in, and a decision for each out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from fairshot_core.api import ClassifyRequest, Json
from fairshot_core.config import Limits
from fairshot_proxy.errors import ApiError, FilteredError, invalid_request, over_limit
from fairshot_proxy.payloads import as_text, without
from fairshot_proxy.protocols.extension import RequestOptions, parse_options
from fairshot_proxy.protocols.texts import Judged, TextParser, check_count

_KEYS = ("input", "task", "model", "fairshot")
_ITEM_KEYS = ("group", "reference")


@dataclass(frozen=True, slots=True)
class ClassifyAdapter:
    """Translates one request, and then its reply. An item that fails leaves the others alone."""

    task: str
    items: Sequence[Any]
    options: RequestOptions

    @classmethod
    def of(cls, body: Json, limits: Limits) -> Self:
        """Raises RefusedError if the request as a whole is not valid."""
        given = body.get("input")
        items = given if isinstance(given, list) else [given]
        if (
            given is None
            or without(body, *_KEYS)
            or not isinstance(body.get("task", ""), str | None)
        ):
            raise invalid_request('Send {"task": NAME, "input": TEXT or [TEXT, ...]}, and no more.')
        check_count(len(items), limits)
        return cls(as_text(body.get("task") or body.get("model")), items, parse_options(body))

    def parse(self, parser: TextParser, limits: Limits) -> list[ClassifyRequest | ApiError]:
        parsed: list[ClassifyRequest | ApiError] = []
        for item in self.items:
            try:
                parsed.append(self._parse(item, parser, limits))
            except ApiError as error:
                parsed.append(error)
        return parsed

    def render(self, results: Sequence[Judged | ApiError]) -> Json:
        return {"results": list(map(_result, results))}

    def _parse(self, item: Any, parser: TextParser, limits: Limits) -> ClassifyRequest:
        text, options = item, self.options
        if isinstance(item, dict) and not without(item, "text", *_ITEM_KEYS):
            own = {key: item[key] for key in _ITEM_KEYS if item.get(key) is not None}
            text, options = item.get("text"), options.model_copy(update=own) if own else options
        if not isinstance(text, str):
            raise invalid_request('Send a text, or {"text", "group", "reference"}.', "input")
        if len(text.encode()) > limits.task_body_bytes:
            raise over_limit(413, "The text is too long", "task_body_bytes", limits.task_body_bytes)
        return parser.parse(text, options)


def _result(result: Judged | ApiError) -> Json:
    if isinstance(result, ApiError):
        return {"id": None, "error": _error(result)}
    error = result.decision.error
    if isinstance(error, ApiError) and not isinstance(error, FilteredError):
        return {"id": result.request.id, "error": _error(error)}
    return result.field


def _error(error: ApiError) -> Json:
    return error.detail | {"status": error.status}
