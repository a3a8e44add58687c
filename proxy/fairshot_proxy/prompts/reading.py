"""Reading the label from a model's answer. When in doubt there is no label: never a guess."""

import math
import re
from collections.abc import Sequence
from typing import Any

from fairshot_proxy.documents import Json, as_object, parse_object
from fairshot_proxy.prompts.prose import ProseReader, is_denied, only
from fairshot_proxy.prompts.vocabulary import Vocabulary, spoken
from fairshot_proxy.wire.base import Answer

LABEL_KEYS = ("label", "category", "classification", "class", "answer", "intent", "prediction")

_LONGEST_ANSWER = 20_000
_DECORATION = " \t\r\n*_`\"'“”‘’„«»[]().!,:;。"
_THOUGHTS_END = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_THOUGHTS_START = re.compile(r"<(?:think|thinking|reasoning)>", re.IGNORECASE)
_HEADING = re.compile(
    rf"\W*(?:final |correct )?(?:{'|'.join(LABEL_KEYS)})\W{{0,3}}:", re.IGNORECASE
)
_WHOLE_WORDS = ("a", "an", "i", "in", "it", "no", "non", "not", "of", "off", "the", "to", "un")
"""Tokens that begin many labels by chance, as "no" does `normal`."""


class LabelReader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._prose = ProseReader(vocabulary)
        self._as_taught = {it: self._whole(it) for it in vocabulary.answers.values()}

    def read(self, answer: Answer, path: Sequence[str] = ()) -> str | None:
        """The label that `answer` names. `path` leads to its field in a structured answer."""
        text = without_thoughts(answer.text)
        if answer.refused or not text or len(text) > _LONGEST_ANSWER:
            return None
        label = self._as_taught.get(text) or self._whole(text)
        if answer.cut_off:
            could_be = self._vocabulary.begun_by(text.strip(_DECORATION))
            return label if could_be <= {label} else None
        if label:
            return label
        if (document := object_in(text)[1]) is not None:
            if path:
                return self._in_field(document, path)
            # A tool's other arguments, such as a search query, may hold a label's word too.
            return self._in_document(document, by_name_only=answer.tool_call)
        if answer.tool_call or text.lstrip("`json \n").startswith("{"):
            return None  # Broken JSON: a label in it may belong to any field.
        return self._in_prose(text)

    def scores(self, answer: Answer, label: str) -> dict[str, float] | None:
        """Label probabilities, when the first token alone tells the labels apart."""
        if len(answer.first_token) < 2 or self._whole(answer.text) != label:
            return None
        mass = dict.fromkeys(self._vocabulary.labels, 0.0)
        for token, logprob in answer.first_token:
            by_chance = spoken(token) in _WHOLE_WORDS and not self._vocabulary.label_for(token)
            begun = self._vocabulary.begun_by(token) if token.strip() and not by_chance else set()
            if len(begun) > 1:
                return None
            if begun:
                mass[begun.pop()] += math.exp(min(logprob, 0))
        total = sum(mass.values())
        return {name: share / total for name, share in mass.items()} if mass[label] else None

    def _whole(self, text: str) -> str | None:
        bare = (text, text.rstrip(" .!"), text.strip(_DECORATION))
        # ".5" is not the label 5.
        tried = bare[:2] if re.match(r"[.,]\d", text) else bare
        return next(filter(None, map(self._vocabulary.label_for, tried)), None)

    def _in_field(self, document: Any, path: Sequence[str]) -> str | None:
        for key in path:
            document = as_object(document).get(key)
        if isinstance(document, str):
            return self._whole(document)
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
        )

    def _may_be_label(self, value: Any, *, alone: bool) -> bool:
        """A number or a flag beside other fields is more likely a score than the label."""
        if isinstance(value, bool):
            return alone and self._vocabulary.is_yes_or_no
        return alone or isinstance(value, str | dict)

    def _in_prose(self, text: str) -> str | None:
        """What follows "Label:" decides; then a label on a line of its own; then the sentences."""
        lines = [line for line in text.splitlines() if line.strip()]
        stated, alone = [], []
        for line, following in zip(lines, [*lines[1:], ""], strict=True):
            if heading := _HEADING.match(line[:40]):
                value = line[heading.end() :]
                stated.append(value if value.strip(_DECORATION) else following)
            elif not line.rstrip("* ").endswith(":") and not is_denied(f"\n{following}", 0):
                alone.append(line)
        if stated:
            return only(self._whole(value) or self._prose.read(value) for value in stated)
        return only(map(self._whole, alone)) or self._prose.read(text)


class SubstringReader(LabelReader):
    """The paper's rule, for reproducing it: the first label anywhere in the answer.

    It reads "I do not know" as `no`.
    """

    def read(self, answer: Answer, path: Sequence[str] = ()) -> str | None:
        text, phrases = spoken(answer.text), self._vocabulary.phrases
        found = [(text.index(it), -len(it), label) for it, label in phrases.items() if it in text]
        return min(found)[2] if found and not answer.refused else None


def object_in(text: str) -> tuple[str, Json | None, str]:
    """The JSON object in an answer, between what comes before it and after it."""
    start, end = text.find("{"), text.rfind("}") + 1
    return text[:start], parse_object(text[start:end]) if 0 <= start < end else None, text[end:]


def without_thoughts(text: str) -> str:
    if "<" not in text:
        return text.strip()
    said = _THOUGHTS_END.split(text)[-1]
    return "" if _THOUGHTS_START.search(said) else said.strip()
