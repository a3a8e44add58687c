"""Reading the label from a model's answer. When in doubt there is no label: never a guess."""

import math
import re
from collections.abc import Sequence
from typing import Any

from fairshot_core.api import Json
from fairshot_proxy.payloads import parse_object, value_at
from fairshot_proxy.prompts.plain import (
    APPLIES_KEYS,
    DECORATION,
    LABEL_KEYS,
    OTHER_HEADING,
    PlainReader,
)
from fairshot_proxy.prompts.prose import ProseReader, only
from fairshot_proxy.prompts.vocabulary import Vocabulary, spoken
from fairshot_proxy.wire.base import Answer

THOUGHTS_OPENINGS = ("<", "[", "◁", "analysis")
"""How an answer begins when the model's reasoning is part of it."""

MAX_ANSWER_LENGTH = 20_000
_THOUGHT = r"[\w:]{0,20}?(?:think|thought|reason|analysis|scratchpad|reflection)\w{0,10}"
_THOUGHTS_START = re.compile(rf"[<◁]\|?{_THOUGHT}\|?[>▷]|\[think\]|<\|channel\|?>", re.IGNORECASE)
_THOUGHTS_END = re.compile(
    rf"[<◁]/{_THOUGHT}[>▷]|\[/think\]|<\|end_{_THOUGHT}\|>|<channel\|>"
    # gpt-oss answers in its final channel. Some servers leave its markers' words behind.
    r"|<\|channel\|>\s?final\b[^\n]{0,40}?<\|message\|>|assistantfinal",
    re.IGNORECASE,
)
_END_OF_TURN = re.compile(r"<\|(?:im_end|eot_id|endoftext|return)\|>|</s>|<end_of_turn>")
_SPECIAL_TOKEN = re.compile(r"<\|\w{1,30}\|>")
_WHOLE_WORDS = ("a", "an", "i", "in", "it", "no", "non", "not", "of", "off", "the", "to", "un")
"""Tokens that begin many labels by chance, as "no" does `normal`."""


class LabelReader:
    """Reads the label from any answer: plain text, JSON or a tool call."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._plain = PlainReader(vocabulary)
        self._prose = ProseReader(vocabulary)
        self._as_taught = {
            answer: self._plain.whole(answer) for answer in vocabulary.answers.values()
        }

    def read(self, answer: Answer, path: Sequence[str] = ()) -> str | None:
        """The label that `answer` names. `path` leads to its field in a structured answer."""
        if answer.refused or answer.filtered:
            return None
        label = self._in_text(answer, answer.text, path)
        agreed = all(self._in_text(answer, text, path) == label for text in answer.repeats)
        return label if agreed else None

    def mentions(self, answer: Answer) -> list[str]:
        """Every label that the answer names, in order, whether it affirms or denies it."""
        if answer.refused or answer.filtered:
            return []
        return self._prose.labels_in(without_thoughts(answer.text)[:MAX_ANSWER_LENGTH])

    def scores(self, answer: Answer, label: str) -> dict[str, float] | None:
        """Each label's probability, if the answer is the bare `label` and has log-probabilities.

        The answer's own tokens are followed for as long as several labels begin with them. Each
        alternative on the way gives its probability to the label that it begins. If it begins
        several, they share it as they share the rest, or else equally.
        """
        tokens = answer.tokens
        if not tokens or len(tokens[0].alternatives) < 2 or self._plain.whole(answer.text) != label:
            return None
        mass = dict.fromkeys(self._vocabulary.labels, 0.0)
        shared: list[tuple[set[str], float]] = []
        start, reached = "", 1.0
        for position, token in enumerate(tokens, 1):
            following = 0.0
            for text, logprob in token.alternatives:
                begun, probability = (
                    self._begun_by(start + text),
                    reached * math.exp(min(logprob, 0)),
                )
                if text == token.text and label in begun and len(begun) > 1:
                    following = probability
                elif len(begun) == 1:
                    mass[begun.pop()] += probability
                elif begun:
                    shared.append((begun, probability))
            if position == len(tokens):  # The label is the beginning of a longer one.
                mass[label] += following
            if not following:
                break
            start, reached = start + token.text, following
        known = dict(mass)
        for begun, probability in shared:
            together = sum(known[name] for name in begun)
            for name in begun:
                mass[name] += probability * (known[name] / together if together else 1 / len(begun))
        total = sum(mass.values())
        return {name: share / total for name, share in mass.items()} if known[label] else None

    def _begun_by(self, start: str) -> set[str]:
        start = start.strip().rstrip("_-")
        by_chance = spoken(start) in _WHOLE_WORDS and not self._vocabulary.label_for(start)
        return self._vocabulary.begun_by(start) if start and not by_chance else set()

    def _in_text(self, answer: Answer, text: str, path: Sequence[str]) -> str | None:
        text = without_thoughts(text)
        if not text or len(text) > MAX_ANSWER_LENGTH:
            return None
        label = self._as_taught.get(text) or self._plain.whole(text)
        if answer.cut_off:
            could_be = self._vocabulary.begun_by(text.strip(DECORATION))
            return label if could_be <= {label} else None
        if label:
            return label
        before, document, after = object_in(text)
        if document is not None:
            # A tool's other arguments, such as a search query, may hold a label's word too.
            label = (
                self._in_field(document, path)
                if path
                else self._in_document(document, by_name_only=answer.tool_call)
            )
            around = f"{before}\n{after}"
            if label is None or _denies(document, label) or self._plain.contradicts(around, label):
                return None
            return label
        if answer.tool_call or text.lstrip("`json \n").startswith("{"):
            return None  # Broken JSON: a label in it may belong to any field.
        return self._plain.read(text)

    def _in_field(self, document: Any, path: Sequence[str]) -> str | None:
        document = value_at(document, path)
        if isinstance(document, str):
            return self._plain.whole(document)
        return self._vocabulary.label_for_value(document)

    def _in_document(self, document: Json, *, by_name_only: bool = False) -> str | None:
        keys = {key.casefold(): key for key in document}
        for name in LABEL_KEYS:
            if name in keys and not isinstance(document[keys[name]], dict):
                return self._in_field(document, [keys[name]])
        if by_name_only:
            return None
        return only(
            self._in_document(value) if isinstance(value, dict) else self._in_field(document, [key])
            for key, value in document.items()
            if self._may_be_label(value, alone=len(document) == 1)
            and not OTHER_HEADING.fullmatch(key.casefold())
        )

    def _may_be_label(self, value: Any, *, alone: bool) -> bool:
        """Whether a field's `value` could be the label.

        A number or a flag beside other fields is more likely a score than the label.
        """
        if isinstance(value, bool):
            return alone and self._vocabulary.is_yes_or_no
        return alone or isinstance(value, str | dict)


def _denies(document: Json, label: str) -> bool:
    """Whether a flag beside the label takes it back, as in `"applies": false`."""
    denying = (*APPLIES_KEYS, spoken(label), f"is {spoken(label)}")
    flags = [spoken(key) for key, value in document.items() if value is False or value == "no"]
    return (
        len(document) > 1
        and spoken(label) not in ("no", "false", "0")
        and any(flag in denying for flag in flags)
    )


class SubstringReader(LabelReader):
    """The paper's rule, for reproducing it: the first label anywhere in the answer.

    It reads "I do not know" as `no`.
    """

    def read(self, answer: Answer, path: Sequence[str] = ()) -> str | None:
        text, phrases = spoken(answer.text), self._vocabulary.phrases
        found = [
            (text.index(phrase), -len(phrase), label)
            for phrase, label in phrases.items()
            if phrase in text
        ]
        return min(found)[2] if found and not (answer.refused or answer.filtered) else None


def object_in(text: str) -> tuple[str, Json | None, str]:
    """The JSON object in an answer, between what comes before it and after it."""
    start, end = text.find("{"), text.rfind("}") + 1
    return text[:start], parse_object(text[start:end]) if 0 <= start < end else None, text[end:]


def without_thoughts(text: str) -> str:
    """What follows the model's reasoning. Nothing, if that never ends."""
    if not any(opening in text for opening in THOUGHTS_OPENINGS):
        return text.strip()
    said = _THOUGHTS_END.split(text)[-1]
    if _THOUGHTS_START.search(said) or re.match(r"analysis[A-Z]\w* \w", said):
        return ""
    return _SPECIAL_TOKEN.sub("", _END_OF_TURN.split(said)[0]).strip()
