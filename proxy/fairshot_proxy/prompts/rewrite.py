"""Writing an answer for a label that the model did not give, in the shape that was asked for."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from fairshot_core.api import AnswerShape, FieldPath, Json, SchemaField, Scores
from fairshot_proxy.payloads import as_object
from fairshot_proxy.prompts.reader import object_in, without_thoughts
from fairshot_proxy.prompts.sets import SetReader
from fairshot_proxy.prompts.shapes import SetShape, label_values, write_answer
from fairshot_proxy.prompts.vocabulary import Vocabulary, split_camel_case

_MAX_FIELDS = 64
_NEW_REASON = "Decided from labelled examples."
_REASONS = re.compile(
    r"\b(?:reason|rationale|expla|justif|analys|thought|think|why|evidence|notes?\b"
    r"|grund|begründ|raison|raz[oó]|motiv|причин|理由)"
)
_CONFIDENCES = re.compile(r"\b(?:[ck]onfid|confian|certain|probab|likelihood)|^(?:label )?score$")
_PLAIN_CONFIDENCE = re.compile(r"(?:label )?(?:[ck]onfid|confian|certain)\w*(?: score| level)?")
_RETELLINGS = re.compile(r"\b(?:summary|title|subject|translation)")
# What follows from the label in a way that only the application knows.
_CONSEQUENCES = re.compile(
    r"\b(?:flag|violat|severity|risk|action|block|allow|approv|harm|(?:un)?safe|verdict|label)"
)
_NEGATIONS = {"no", "non", "not"}
_ABOUT_A_LABEL = {"is", "score", "probability", "prob", "confidence", "detected", *_NEGATIONS}
_LONE_STRING = re.compile(r'(\[?\s*)"[^"]*"(\s*\]?)')


def new_answer(
    vocabulary: Vocabulary, shape: AnswerShape | None, label: str, probability: float
) -> str | None:
    """An answer written from nothing. None if the shape needs a value that cannot be known."""
    if shape is None:
        return vocabulary.answer_for(label)
    known = {}
    for field in shape.fields:
        name, path = " ".join(_words(field.path[-1])), ".".join(field.path)
        if _REASONS.search(name) and field.kind in ("string", ""):
            known[path] = _NEW_REASON
        elif _is_confidence(field):
            known[path] = f"{probability:.3f}"
    return write_answer(shape, label, known)


def needs_more_than_a_label(shape: AnswerShape | None) -> bool:
    """Whether an answer must hold anything but the label and how sure it is."""
    if shape is None:
        return False
    own = label_values(shape, "")
    return any(field.path not in own and not _is_confidence(field) for field in shape.fields)


def _is_confidence(field: SchemaField) -> bool:
    """A `score` or a `toxic_probability` may be that of one label, whichever is given."""
    name = " ".join(_words(field.path[-1]))
    return field.kind == "number" and bool(_PLAIN_CONFIDENCE.fullmatch(name))


class _ContradictionError(Exception):
    """A field depends on the label, and its new value cannot be known."""


@dataclass(frozen=True, slots=True)
class LabelChange:
    """A change from one label to another. A structured answer's other fields must agree with it."""

    vocabulary: Vocabulary
    shape: AnswerShape | None
    classified_text: str
    old: str
    new: str
    scores: Scores

    def rewrites(self, answer: str) -> Iterator[str]:
        """The ways in which `answer` could give the new label, best first. There may be none."""
        text = without_thoughts(answer)
        before, document, _ = object_in(text)
        word = self.vocabulary.answers[self.new]
        if document is None:
            # A schema's root may be a string, and JSON mode may give a list.
            if lone := _LONE_STRING.fullmatch(text):
                yield f"{lone[1]}{json.dumps(word, ensure_ascii=False)}{lone[2]}"
            elif not (self.shape and text.startswith("[")):
                yield word
            return
        for path, value in islice(_fields(document), _MAX_FIELDS):
            if self._is_old_label(value) and (changed := self._apply(document, path)) is not None:
                written = json.dumps(changed, ensure_ascii=False)
                # Any words around the object argued for the old label.
                yield f"```json\n{written}\n```" if "```" in before else written

    def _is_old_label(self, value: Any) -> bool:
        bare = value.strip(" .") if isinstance(value, str) else value
        return self.vocabulary.label_for_value(bare) == self.old

    def _apply(self, document: Json, label_path: FieldPath) -> Json | None:
        """None if the changed answer would contradict itself."""

        def changed(value: Any, path: FieldPath) -> Any:
            if isinstance(value, dict):
                return {key: changed(item, (*path, key)) for key, item in value.items()}
            return self._new_label(value) if path == label_path else self._other_field(path, value)

        try:
            return as_object(changed(document, ()))
        except _ContradictionError:
            return None

    def _new_label(self, old: Any) -> Any:
        shape, word = self.shape, self.vocabulary.answers[self.new]
        return shape.values[self.new] if shape and shape.values else _typed_like(old, word)

    def _other_field(self, path: FieldPath, value: Any) -> Any:
        name, options = " ".join(_words(path[-1])), self._options(path)
        if value is None or value in ("", []):
            return value
        if isinstance(value, int | float) and (label := self._label_named(path[-1])):
            denied = bool(_NEGATIONS.intersection(_words(path[-1])) - set(_words(label)))
            if isinstance(value, bool):
                return (label == self.new) != denied
            return _on_scale_of(abs(denied - self.scores.get(label, 0)), value, options)
        if _CONFIDENCES.search(name):
            return _on_scale_of(self.scores[self.new], value, options)
        if isinstance(value, bool) and _CONSEQUENCES.search(name) and len(self.scores) == 2:
            return not value
        if isinstance(value, str | list) and self._argues(name, value) and not options:
            return [] if isinstance(value, list) else _NEW_REASON
        if _CONSEQUENCES.search(name) or (isinstance(value, str) and self._may_argue(name, value)):
            raise _ContradictionError
        return value

    def _argues(self, name: str, value: str | list[Any]) -> bool:
        """Whether it is surely a reason: by its name, or as a sentence with the old label in it."""
        if _REASONS.search(name):
            return True
        old = " ".join(_words(self.vocabulary.answers[self.old]))
        return (
            isinstance(value, str)
            and self._is_comment(name, value)
            and f" {old} " in f" {' '.join(_words(value))} "
        )

    def _may_argue(self, name: str, value: str) -> bool:
        return self._is_old_label(value) or self._is_comment(name, value)

    def _is_comment(self, name: str, value: str) -> bool:
        """A sentence of the model's own, under a name that may mean "reason" in some language."""
        is_sentence = value.endswith((".", "。")) and len(value.encode()) > 20
        return is_sentence and value not in self.classified_text and not _RETELLINGS.search(name)

    def _label_named(self, key: str) -> str | None:
        """The label that a key such as `is_toxic` or `toxicityScore` measures."""
        words = _words(key)
        rest = " ".join(word for word in words if word not in _ABOUT_A_LABEL).removesuffix("ity")
        label_for = self.vocabulary.label_for
        return label_for(" ".join(words).removeprefix("is ")) or label_for(rest)

    def _options(self, path: FieldPath) -> list[Any]:
        fields = self.shape.fields if self.shape else ()
        return next((field.options for field in fields if field.path == path), [])


@dataclass(frozen=True, slots=True)
class SetChange(LabelChange):
    """A change from one cell of labels to another, on a multi-label task."""

    reader: SetReader
    confidence: float

    def rewrites(self, answer: str) -> Iterator[str]:
        text = without_thoughts(answer)
        before, document, _ = object_in(text)
        if document is None and not text.lstrip("`json \n").startswith("["):
            yield self.vocabulary.answer_for(self.new)
            return
        fence = "```json\n{}\n```" if "```" in (before if document else text) else "{}"
        if document is None:
            yield fence.format(json.dumps(self._new_label([]), ensure_ascii=False))
            return
        # The empty path stands for booleans, which `_other_field` changes wherever they are.
        for path in [*islice(self._paths_of_old(document), _MAX_FIELDS), ()]:
            if (changed := self._apply(document, path)) is not None:
                yield fence.format(json.dumps(changed, ensure_ascii=False))

    def _paths_of_old(self, document: Json, path: FieldPath = ()) -> Iterator[FieldPath]:
        for key, value in document.items():
            if isinstance(value, dict):
                yield from self._paths_of_old(value, (*path, key))
            elif self.reader.in_value(value) == self.old:
                yield (*path, key)

    def _is_old_label(self, value: Any) -> bool:
        return self.vocabulary.label_for_value(value) is not None

    def _new_label(self, old: Any) -> Any:
        if isinstance(old, str):
            return self.vocabulary.answer_for(self.new)
        shape, labels = self.shape, self.vocabulary.space.split(self.new)
        is_spelled = isinstance(shape, SetShape) and shape.values and not shape.flags
        words = shape.values if shape and is_spelled else self.vocabulary.answers
        return [words.get(label, label) for label in labels]

    def _other_field(self, path: FieldPath, value: Any) -> Any:
        name, options = " ".join(_words(path[-1])), self._options(path)
        if label := self.vocabulary.label_for_flag(path[-1]) or self._label_named(path[-1]):
            denied = bool(_NEGATIONS.intersection(_words(path[-1])) - set(_words(label)))
            if isinstance(value, bool):
                return (label in self.vocabulary.space.split(self.new)) != denied
            return _on_scale_of(abs(denied - self.scores[label]), value, options)
        if value is None or value in ("", []):
            return value
        if _PLAIN_CONFIDENCE.fullmatch(name):
            return _on_scale_of(self.confidence, value, options)
        if isinstance(value, str | list) and _REASONS.search(name) and not options:
            return [] if isinstance(value, list) else _NEW_REASON
        items = value if isinstance(value, list) else [value]
        argues = any(isinstance(item, str) and self._may_argue(name, item) for item in items)
        scores_each = isinstance(value, list) and any(type(item) in (int, float) for item in value)
        may_mean_any = isinstance(value, bool) and not (self.old and self.new)
        if (
            argues
            or scores_each
            or may_mean_any
            or _CONSEQUENCES.search(name)
            or _CONFIDENCES.search(name)
        ):
            raise _ContradictionError
        return value


def _fields(document: Json, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _fields(value, (*path, key))
        elif not isinstance(value, list):
            yield (*path, key), value


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", split_camel_case(text).casefold())


def _on_scale_of(probability: float, like: Any, options: Sequence[Any]) -> Any:
    """`probability`, on the scale of the value that the model gave."""
    new: Any = None
    if isinstance(like, str) and like.casefold() in ("low", "medium", "high"):
        level = "high" if probability >= 0.85 else "medium" if probability >= 0.6 else "low"
        new = level.upper() if like.isupper() else level.title() if like.istitle() else level
    elif type(like) in (int, float) and 0 <= like <= 1:
        new = round(probability, 3) if isinstance(like, float) else round(probability)
    elif type(like) in (int, float) and 10 < like <= 100:
        new = type(like)(round(100 * probability))
    if new is None or (options and new not in options):
        raise _ContradictionError
    return new


def _typed_like(old: Any, word: str) -> bool | int | str:
    """Where no schema spells the labels: a value of the type that the model used."""
    if isinstance(old, bool):
        return not old
    if isinstance(old, int | float) and word.removeprefix("-").isdecimal():
        return int(word)
    return word
