"""Reading the label from a model's answer. When in doubt there is no label: never a guess."""

import math
import re
from collections.abc import Sequence
from typing import Any

from fairshot_proxy.documents import Json, as_object, parse_object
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
_CLAUSE_END = re.compile(r"[.,;!?—]|\bbut\b")
_DOUBT_BEFORE = re.compile(
    r"n['’]t\b|\b(?:not|no|non|never|neither|nor|nothing|none|cannot|unable|without|whether|if"
    r"|hardly|unlikely|than|instead of|far from|free of|free from|lacks?"
    r"|nicht|kein\w*|pas|não)\b"
)
_DOUBT_AFTER = re.compile(
    r"[*\"'`]*(?:\?| free\b|\s?[:=-][\s*\"'`]*(?:no|false|none)\b"
    r"| (?:\w+ )?(?:(?:is|was|are|does|do|would)(?: not|n['’]t)|is absent)\b)"
)
_ENDS_CLAUSE = re.compile(r"[*\"'`]*(?:$|[.,;:!)]| [-–—]| (?:it|this|that|the)\b)")
_EVERYDAY_WORDS = ("no", "none", "other", "it", "a", "i")
"""Labels that also turn up as ordinary words, as in "no idea"."""


class LabelReader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        longest_first = sorted(vocabulary.phrases, key=len, reverse=True)
        self._mention = re.compile(
            r"(?<![\w+#-])(?<!\d[.,])(?!(?<=\.)\d)(?<!\w['’])"
            f"(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})"
            r"(?![\w+#]|[.,]\d|['’-]\w)"
        )

    def read(self, answer: Answer, path: Sequence[str] = ()) -> str | None:
        """The label that `answer` names. `path` leads to its field in a structured answer."""
        text = _without_thoughts(answer.text)
        if answer.refused or not text or len(text) > _LONGEST_ANSWER:
            return None
        label = self._whole(text)
        if answer.cut_off:
            could_be = self._vocabulary.begun_by(text.strip(_DECORATION))
            return label if could_be <= {label} else None
        if label:
            return label
        start, end = text.find("{"), text.rfind("}")
        if 0 <= start < end and (document := parse_object(text[start : end + 1])) is not None:
            return self._in_field(document, path) if path else self._in_document(document)
        if answer.tool_call or text.lstrip("`json \n").startswith("{"):
            return None  # Broken JSON: a label in it may belong to any field.
        return self._on_its_own_line(text) or self._mentioned(text)

    def scores(self, answer: Answer, label: str) -> dict[str, float] | None:
        """Label probabilities, when the first token alone tells the labels apart."""
        if len(answer.first_token) < 2 or self._whole(answer.text) != label:
            return None
        mass = dict.fromkeys(self._vocabulary.labels, 0.0)
        for token, logprob in answer.first_token:
            begun = self._vocabulary.begun_by(token) if token.strip() else set()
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

    def _in_document(self, document: Json) -> str | None:
        keys = {key.casefold(): key for key in document}
        for name in LABEL_KEYS:
            if name in keys and not isinstance(document[keys[name]], dict):
                return self._in_field(document, [keys[name]])
        # A number or a flag beside other fields is more likely a score than the label.
        return _only(
            [
                self._in_document(value)
                if isinstance(value, dict)
                else self._in_field(document, [key])
                for key, value in document.items()
                if isinstance(value, str | dict) or len(document) == 1
            ]
        )

    def _on_its_own_line(self, text: str) -> str | None:
        lines = text.splitlines()
        headed = [line[found.end() :] for line in lines if (found := _HEADING.match(line[:40]))]
        return _only([self._whole(line) for line in headed]) or _only(
            [self._whole(line) for line in lines]
        )

    def _mentioned(self, text: str) -> str | None:
        text = " . ".join(spoken(line) for line in text.splitlines())
        affirmed, doubted = [], []
        for mention in self._mention.finditer(text):
            if mention[0] in _EVERYDAY_WORDS and not _ENDS_CLAUSE.match(text, mention.end()):
                continue
            clause = _CLAUSE_END.split(text[max(0, mention.start() - 200) : mention.start()])[-1]
            label = self._vocabulary.phrases[mention[0]]
            if _DOUBT_BEFORE.search(clause) or _DOUBT_AFTER.match(text, mention.end()):
                doubted.append(label)
            else:
                affirmed.append(label)
        label_ = _only(affirmed)
        return None if label_ in doubted else label_


class SubstringReader(LabelReader):
    """The paper's rule, for reproducing it: the first label anywhere in the answer.

    It reads "I do not know" as `no`.
    """

    def read(self, answer: Answer, path: Sequence[str] = ()) -> str | None:
        text, phrases = spoken(answer.text), self._vocabulary.phrases
        found = [(text.index(it), -len(it), label) for it, label in phrases.items() if it in text]
        return min(found)[2] if found and not answer.refused else None


def _without_thoughts(text: str) -> str:
    said = _THOUGHTS_END.split(text)[-1]
    return "" if _THOUGHTS_START.search(said) else said.strip()


def _only(labels: Sequence[str | None]) -> str | None:
    distinct = set(filter(None, labels))
    return distinct.pop() if len(distinct) == 1 else None
