"""Applying a task's decision rule to a reply, which keeps the shape that was asked for."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from fairshot_proxy.documents import Json
from fairshot_proxy.prompts.reading import object_in, without_thoughts
from fairshot_proxy.query import Query
from fairshot_proxy.wire.base import Answer
from fairshot_selectors.decision.rule import Rule

_MOST_FIELDS = 64
_LONE_STRING = re.compile(r'(\[?\s*)"[^"]*"(\s*\]?)')


@dataclass(frozen=True, slots=True)
class Ruling:
    """On one choice of a reply."""

    label: str
    scores: dict[str, float]
    text: str | None
    """What takes the answer's place. None if the backend's label stands."""


def ruling_on(
    query: Query,
    rule: Rule,
    answer: Answer,
    label: str,
    scores: Mapping[str, float] | None,
    evidence: Sequence[Sequence[float]],
) -> Ruling | None:
    """None if the rule wants a label that cannot be written into this answer."""
    shape = query.shape
    ruled = rule.probabilities(label, scores, evidence)
    allowed = [it for it in ruled if shape is None or shape.allows(it)]
    decided = max([label, *allowed], key=ruled.__getitem__)
    if decided == label:
        return Ruling(label, ruled, None)
    # Whatever is sent must read as the label that is reported.
    for text in _rewritings(query, answer, label, decided):
        rewritten = replace(answer, text=text, cut_off=False)
        if query.setup.reader.read(rewritten, shape.path if shape else ()) == decided:
            return Ruling(decided, ruled, text)
    return None


def _rewritings(query: Query, answer: Answer, said: str, decided: str) -> Iterator[str]:
    shape, vocabulary = query.shape, query.setup.vocabulary
    text = without_thoughts(answer.text)
    before, document, after = object_in(text)
    word = vocabulary.answers[decided]
    if document is None:
        # A schema's root may be a string, and JSON mode may give a list.
        if lone := _LONE_STRING.fullmatch(text):
            yield f"{lone[1]}{json.dumps(word, ensure_ascii=False)}{lone[2]}"
        elif not (answer.tool_call or (shape and text.startswith("["))):
            yield word
        return
    for parent, key in islice(_fields(document), _MOST_FIELDS):
        old = parent[key]
        if vocabulary.label_for_value(old.strip(" .") if isinstance(old, str) else old) != said:
            continue
        parent[key] = shape.values[decided] if shape and shape.values else _like(old, word)
        yield before + json.dumps(document, ensure_ascii=False) + after
        parent[key] = old


def _fields(document: Json) -> Iterator[tuple[Json, str]]:
    for key, value in list(document.items()):
        if isinstance(value, dict):
            yield from _fields(value)
        elif not isinstance(value, list):
            yield document, key


def _like(old: Any, word: str) -> bool | int | str:
    """Where no schema spells the labels: a value of the type that the model used."""
    if isinstance(old, bool):
        return not old
    if isinstance(old, int | float) and word.removeprefix("-").isdecimal():
        return int(word)
    return word
