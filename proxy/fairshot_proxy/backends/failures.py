"""A backend's errors: what each means, and how much of it the caller may see."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson

from fairshot_core.api import Json
from fairshot_proxy.errors import BackendError, FilteredError
from fairshot_proxy.payloads import as_object, as_text, parse_object

WITHHELD = "[withheld]"
QUOTED_BYTES = 18  # Four English words, or six Chinese characters.
_SHORTEST = 8  # Anything shorter is a word that any error might use.
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")


_FILTER_CODES = re.compile(
    r"content_?(?:filter|policy)|responsibleaipolicy|moderation_blocked|data_?inspection_?failed"
)
# Where the code is a general one: OpenAI twice, Anthropic, DeepSeek, OpenRouter and Azure.
_FILTER_MESSAGES = re.compile(
    r"flagged as potentially violating|for safety reasons|blocked by content filtering"
    r"|content exists risk|input was flagged|content management policy"
)
_NO_MONEY = re.compile(
    r"insufficient_quota|credit_balance|spend_limit|usage_limit_exceeded|billing_"
)
_STATUS_OF = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "exceed_context_size_error": 400,
    "badrequesterror": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}


class Redactor:
    """Takes keys, addresses and the pool's texts out of a backend's error."""

    def __init__(self, secrets: Sequence[str | None], pool_texts: Sequence[str]) -> None:
        hidden = [text for text in [*secrets, *pool_texts] if text and len(text) >= _SHORTEST]
        self._exact = sorted(hidden, key=len, reverse=True)
        self._runs = {run for text in pool_texts for run in runs_of(letters_of(text))}

    def body(self, content: bytes) -> bytes:
        """`content` itself, byte for byte, unless it gives something away."""
        document = parse_object(content)
        original = content.decode(errors="replace") if document is None else document
        redacted = self._value(original)
        if redacted == original:
            return content
        return redacted.encode() if document is None else orjson.dumps(redacted)

    def text(self, text: str) -> str:
        """`text` with every secret withheld."""
        for secret in self._exact:
            text = text.replace(secret, WITHHELD)
        # A text that was escaped or cut short on the way is not found whole.
        if not self._runs.isdisjoint(runs_of(letters_of(text))):
            return "[withheld: the backend's message quoted the pool]"
        return text

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def backend_error(
    status: int, content: bytes, headers: Mapping[str, str], redactor: Redactor
) -> BackendError:
    """The backend's error as it is relayed. It is read before redaction hides its words."""
    document = parse_object(content) or {}
    detail = as_object(document.get("error")) or document
    if status < 500 and _is_block(detail):
        return FilteredError(status, redactor.body(content), headers)
    if status == 402 or (status == 429 and _NO_MONEY.search(_codes(detail))):
        # Clients would retry a 429 as if it were a rate limit.
        headers = {**headers, "x-should-retry": "false"}
    return BackendError(status, redactor.body(content), headers)


def error_in_reply(detail: object, headers: Mapping[str, str], redactor: Redactor) -> BackendError:
    """An error that came with the status 200, in a body or inside a stream."""
    described = detail if isinstance(detail, dict) else {"message": str(detail)}
    return backend_error(
        status_in(described), orjson.dumps({"error": described}), headers, redactor
    )


def status_in(detail: Json) -> int:
    """The status that an error object gives, or that its kind stands for. Otherwise 502."""
    for key in ("code", "status", "status_code", "type"):
        value = str(detail.get(key)).lower()
        if re.fullmatch(r"[45][0-9][0-9]", value):
            return int(value)
        if value in _STATUS_OF:
            return _STATUS_OF[value]
    return 400 if _is_block(detail) else 502


def with_key_advice(error: BackendError, backend: str) -> BackendError:
    """A 401 from a backend that was sent no key, with the settings that would send one."""
    detail = error.detail
    message = (
        f"{as_text(detail.get('message'))} Fairshot sent the backend {backend!r} no key. In "
        f"[backends.{backend}], set `api_key_env`, or `forward_key = true` for the caller's own."
    )
    content = orjson.dumps({"error": detail | {"message": message.strip()}})
    return BackendError(error.status, content, error.headers | {"content-type": "application/json"})


def letters_of(text: str) -> bytes:
    """The letters and digits of `text` in lower case, whatever was escaped or put between them."""
    unescaped = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    return "".join(re.findall(r"\w+", unescaped.casefold())).encode()


def runs_of(letters: bytes, size: int = QUOTED_BYTES) -> Iterator[bytes]:
    """Every stretch of `size` bytes in `letters`."""
    return (letters[at : at + size] for at in range(len(letters) - size + 1))


def _is_block(detail: Json) -> bool:
    message = as_text(detail.get("message")).lower()
    flagged = "flagged_input" in as_object(detail.get("metadata"))
    return bool(flagged or _FILTER_CODES.search(_codes(detail)) or _FILTER_MESSAGES.search(message))


def _codes(detail: Json) -> str:
    inner = as_object(detail.get("innererror")).get("code")
    return " ".join(map(as_text, (detail.get("code"), detail.get("type"), inner))).lower()
