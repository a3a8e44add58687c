"""A backend's error may quote its key, its address or the prompt. The caller sees none of them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from fairshot_proxy.documents import parse_object

_HIDDEN = "[withheld]"
_QUOTED_WORDS = 4
_SHORTEST_TEXT = 8  # Shorter ones are words that any error might use.


class Redactor:
    def __init__(self, secrets: Sequence[str | None], pool_texts: Sequence[str]) -> None:
        texts = [text for text in pool_texts if len(text) >= _SHORTEST_TEXT]
        self._exact = sorted(filter(None, [*secrets, *texts]), key=len, reverse=True)
        self._runs = {run for text in texts for run in _runs_of_words(text)}

    def body(self, content: bytes) -> bytes:
        """`content` itself, byte for byte, unless it gives something away."""
        document = parse_object(content)
        original = content.decode(errors="replace") if document is None else document
        redacted = self._value(original)
        if redacted == original:
            return content
        return redacted.encode() if document is None else orjson.dumps(redacted)

    def text(self, text: str) -> str:
        for secret in self._exact:
            text = text.replace(secret, _HIDDEN)
        # A text that was escaped or cut short on the way is not found whole.
        if not self._runs.isdisjoint(_runs_of_words(text)):
            return "[withheld: the backend's message quoted the pool]"
        return text

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def _runs_of_words(text: str) -> Iterator[tuple[str, ...]]:
    words = re.findall(r"\w+", text)
    return zip(*(words[start:] for start in range(_QUOTED_WORDS)), strict=False)
