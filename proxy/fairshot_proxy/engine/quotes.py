"""Keeping the pool's texts out of replies. A model may quote its shots as it reasons or answers.

Texts are compared by their letters and digits alone, since quotes are seldom exact. What the caller
sent is no secret to the caller, and so never counts as a quote.
"""

import json
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from typing import Any

import orjson

from fairshot_core.api import ClassifyRequest, Json
from fairshot_core.records import Example
from fairshot_proxy.backends.base import Relay
from fairshot_proxy.backends.failures import QUOTED_BYTES, WITHHELD, letters_of, runs_of
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import GatewayError
from fairshot_proxy.prompts.reader import THOUGHTS_OPENINGS, object_in, without_thoughts
from fairshot_proxy.wire import WIRES
from fairshot_proxy.wire.base import Answer

# The answer is the application's, so it takes a longer match to touch it: about nine English words.
_QUOTED_IN_ANSWER = 40
# From this many bytes on, a stream waits to see whether a quote is under way.
_SUSPECT_BYTES = 12
# A shot as short as "customer service" turns up in answers by chance.
_WHOLE_SHOTS_IN_ANSWER = 24
_PROMPT_TOKEN_KEYS = ("prompt_token_ids", "prompt_logprobs")
_TOKEN_KEYS = ("logprobs", "token_ids")
_OPAQUE_KEYS = frozenset(
    {
        *("id", "item_id", "call_id", "model", "object", "type", "name", "finish_reason", "usage"),
        *("system_fingerprint", "encrypted_content", "signature", "obfuscation", *_TOKEN_KEYS),
    }
)


class QuoteFilter:
    """Finds the shots of one call in its reply. Most replies are too short to need any work."""

    def __init__(self, setup: Setup, request: ClassifyRequest, shots: Sequence[Example]) -> None:
        self._setup = setup
        self._request = request
        self._shots = shots
        self._runs: dict[int, set[bytes]] = {}

    def found_in(self, text: str, size: int = QUOTED_BYTES, whole: int = _SUSPECT_BYTES) -> bool:
        """Whether `text` has `size` bytes of a shot in a row, or `whole` bytes of entire shots."""
        if not self._shots or len(letters := letters_of(text)) < _SUSPECT_BYTES:
            return False
        if size not in self._runs:
            secrets = [*self._texts, *self._notes]
            self._runs[size] = {run for secret in secrets for run in runs_of(secret, size)}
        runs = self._runs[size].intersection(runs_of(letters, size))
        entire = [shot for shot in self._texts if len(shot) >= _SUSPECT_BYTES and shot in letters]
        quoted = sum(len(shot) for shot in entire if shot not in self._callers_own)
        return quoted >= whole or any(run not in self._callers_own for run in runs)

    def removed_from(self, reply: Json) -> Json:
        """`reply` without its quotes of shots. It is equal to what it was if it had none."""
        if not self._shots:
            return reply
        wire = WIRES[self._request.route]
        answers = wire.answers(reply)
        texts = list(map(self._answer_without_quotes, answers))
        kept = [text or answer.text for answer, text in zip(answers, texts, strict=True)]
        rewritten = wire.with_answers(reply, texts) if any(texts) else reply
        cleaned: Json = self.withheld(rewritten, kept)
        if cleaned != reply:
            cleaned = _without_tokens(cleaned)
        return cleaned

    def withheld(
        self, value: Any, answers: Sequence[str] = (), opaque: Container[str] = _OPAQUE_KEYS
    ) -> Any:
        """`value` without the strings in it that quote a shot, unless they are of the `answers`."""
        if isinstance(value, dict):
            return {
                key: item if key in opaque else self.withheld(item, answers, opaque)
                for key, item in value.items()
                if not (item and key in _PROMPT_TOKEN_KEYS)
            }
        if isinstance(value, list):
            return [self.withheld(item, answers, opaque) for item in value]
        if not isinstance(value, str) or any(value in answer for answer in answers):
            return value
        return WITHHELD if self.found_in(value) else value

    def _answer_without_quotes(self, answer: Answer) -> str | None:
        """None if `answer` may stay as it is. Otherwise what takes its place, with its label."""
        setup, text = self._setup, answer.text
        if setup.vocabulary.label_for(text[:200]):
            return None
        said = without_thoughts(text)
        if not self.found_in(said, _QUOTED_IN_ANSWER, _WHOLE_SHOTS_IN_ANSWER):
            thoughts = text.replace(said, "")
            return (said or WITHHELD) if self.found_in(thoughts) else None
        if (document := object_in(said)[1]) is not None:
            cleaned = json.dumps(self.withheld(document, opaque=()), ensure_ascii=False)
            if not self.found_in(cleaned, _QUOTED_IN_ANSWER, _WHOLE_SHOTS_IN_ANSWER):
                return cleaned
        label = setup.read_label(answer, self._request.shape)
        return WITHHELD if label is None else setup.vocabulary.answer_for(label)

    @cached_property
    def _texts(self) -> set[bytes]:
        return {letters_of(shot.text) for shot in self._shots}

    @cached_property
    def _notes(self) -> list[bytes]:
        """The shots' other fields. One that several share is a formula, there to be copied."""
        counts = Counter(value for shot in self._shots for value in shot.fields.values())
        return [letters_of(value) for value, count in counts.items() if count == 1]

    @cached_property
    def _callers_own(self) -> bytes:
        labels = list(self._setup.vocabulary.answers.values())
        return letters_of(orjson.dumps([self._request.body, labels]).decode())


class StreamGate:
    """Relays a stream from its first words on, until they might be a quote. The rest then waits.

    A stream of which nothing was relayed can still be retried, or be sent whole.
    """

    def __init__(
        self, setup: Setup, request: ClassifyRequest, quotes: QuoteFilter, relay: Relay | None
    ) -> None:
        self.opened = False
        """Whether the caller has been sent anything."""
        self._wire = WIRES[request.route]
        self._quotes = quotes
        self._relay = relay
        self._waiting: list[tuple[Json, Mapping[str, str]]] = []
        self._tail = ""
        # The pieces of several choices come mixed, and would hide a quote.
        self._holding = (request.body.get("n") or setup.task.parameters.get("n") or 1) != 1

    def __call__(self, event: Json, headers: Mapping[str, str]) -> None:
        if self._relay is None:
            return
        self._waiting.append((event, headers))
        piece = self._wire.piece(event)
        self._holding = self._holding or piece is None or self._is_suspect(event, piece)
        if not self._holding and (self.opened or (piece or "").strip()):
            self.opened = True
            self._release()

    def finish(self, reply: Json) -> Json:
        """The whole `reply` without quotes. Raises a 502 if it had some and was partly sent."""
        cleaned = self._quotes.removed_from(reply)
        if self.opened and cleaned != reply:
            message = "The answer went on to quote the task's examples, so it was stopped."
            raise GatewayError(502, "quote_withheld", message)
        self._release()
        return cleaned

    def _release(self) -> None:
        """Send what waits, if the stream has begun."""
        if self._relay and self.opened:
            for event, headers in self._waiting:
                self._relay(event, headers)
            self._waiting.clear()

    def _is_suspect(self, event: Json, piece: str) -> bool:
        if not self.opened and piece.lstrip().startswith(THOUGHTS_OPENINGS):
            return True
        self._tail = self._tail[-10 * _SUSPECT_BYTES :] + piece
        quotes = self._quotes
        return quotes.found_in(self._tail, _SUSPECT_BYTES) or quotes.withheld(event) != event


def _without_tokens(value: Any) -> Any:
    """`value` without its log-probabilities and token ids, which spell out what was withheld."""
    if isinstance(value, dict):
        return {
            key: None if key in _TOKEN_KEYS else _without_tokens(item)
            for key, item in value.items()
        }
    return list(map(_without_tokens, value)) if isinstance(value, list) else value
