"""The shape of answer that a request asks for: where its label is, and how to write one."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fairshot_core.config import TaskConfig
from fairshot_proxy.documents import Json, parse
from fairshot_proxy.errors import unsupported
from fairshot_proxy.prompts.reading import LABEL_KEYS
from fairshot_proxy.prompts.schemas import FieldPath, SchemaField, fields_of, schema_in
from fairshot_proxy.prompts.vocabulary import Vocabulary
from fairshot_proxy.wire.base import Structure

_QUOTED = r"[\"'`](\w{1,40})[\"'`]"
_NAMED_KEY = re.compile(
    rf"{_QUOTED} ?:|(?:key|field) (?:named |called )?{_QUOTED}|{_QUOTED} (?:key|field)"
)
_DESCRIBES_KEYS = re.compile(r"[{:]|\b(?:keys?|fields?|propert\w+|with|contain\w*|includ\w*)\b")
_MORE_KEYS = re.compile(r"\b(?:keys|fields|properties|and|also|plus)\b")
_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}


@dataclass(frozen=True, slots=True)
class Shape:
    """A structured answer. A plain-text one has no Shape."""

    path: FieldPath = ()
    """Leads to the label's field. Empty when that is not known."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """How the field spells each label. A label that it does not allow is absent."""
    fields: Sequence[SchemaField] = ()
    """All that an answer must hold, the label included. Empty when that is not known."""
    tool: str | None = None

    def allows(self, label: str) -> bool:
        return not self.values or label in self.values

    def write(self, label: str, known: Mapping[str, str]) -> str | None:
        """The answer for `label`, or None if a value would have to be made up."""
        document: Json = {}
        for wanted in self.fields:
            if wanted.path == self.path:
                value = self.values[label]
            else:
                value = _typed(known.get(".".join(wanted.path), ""), wanted)
            if value is None:
                return None
            parent = document
            for key in wanted.path[:-1]:
                parent = parent.setdefault(key, {})
            parent[wanted.path[-1]] = value
        return json.dumps(document, ensure_ascii=False) if document else None


def shape_for(
    structure: Structure | None, wording: str, vocabulary: Vocabulary, task: TaskConfig
) -> Shape | None:
    """`wording` is what the application says to the model, apart from the text to classify."""
    schema = structure.schema if structure else None
    if schema is None:
        schema = schema_in(wording)
    if structure is None and schema is None:
        return None
    structure = structure or Structure()
    fields = fields_of(schema) if schema is not None else _json_mode_fields(wording, task)
    named = tuple(task.label_field.split(".")) if task.label_field else ()
    label = _label_field(fields, named, vocabulary)
    if label is None:
        return Shape(named)
    if not structure.required:
        return Shape(label.path if schema is not None else named)
    values = _values(label, vocabulary)
    return Shape(label.path, values, _needed(fields, label) if values else (), structure.tool)


def _json_mode_fields(wording: str, task: TaskConfig) -> list[SchemaField]:
    """JSON mode has no schema. Shots take a shape only if the task or the prompt gives one."""
    keys = {key for groups in _NAMED_KEY.findall(wording) for key in groups if key}
    about_json = wording.casefold().partition("json")[2]
    if task.label_field:
        keys = {*keys, task.label_field, *task.columns.answer_fields}
    elif len(keys) == 1 and _MORE_KEYS.search(about_json):
        return []
    elif not keys and not _DESCRIBES_KEYS.search(about_json):
        keys = {"label"}
    return [SchemaField(tuple(key.split(".")), "", [], True, False) for key in sorted(keys)]


def _label_field(
    fields: Sequence[SchemaField], named: FieldPath, vocabulary: Vocabulary
) -> SchemaField | None:
    if named:
        found = [it for it in fields if it.path == named]
    else:
        found = _best_by_options(fields, vocabulary)
        free = [it for it in fields if it.kind != "object" and not it.options]
        usual = [it for it in found or free if it.path[-1].casefold() in (*LABEL_KEYS, "labels")]
        only = free if len(fields) == 1 else []
        found = usual[:1] or found or only
    if len(found) > 1:
        names = " and ".join(".".join(it.path)[:100] for it in found[:2])
        raise unsupported(f"Both {names} could hold the label. Set the task's `label_field`.")
    if found and found[0].in_array:
        raise unsupported(
            f"The field {'.'.join(found[0].path)[:100]} asks for an array of labels, and a task "
            "gives a text one label. Ask for a single label, or use one yes-or-no task per label."
        )
    return found[0] if found else None


def _best_by_options(fields: Sequence[SchemaField], vocabulary: Vocabulary) -> list[SchemaField]:
    """The fields whose enum names the most labels, a single value before an array of them."""
    fit = [(len(_values(it, vocabulary)) if it.options else 0, not it.in_array) for it in fields]
    best = max(fit, default=(0, False))
    return [it for it, own in zip(fields, fit, strict=True) if own == best and best[0]]


def _values(label: SchemaField, vocabulary: Vocabulary) -> dict[str, Any]:
    """Each label as the field spells it."""
    options = label.options or [_typed(answer, label) for answer in vocabulary.answers.values()]
    values: dict[str, Any] = {}
    for option in options:
        if name := vocabulary.label_for_value(option):
            values.setdefault(name, option)
    return values


def _needed(fields: Sequence[SchemaField], label: SchemaField) -> list[SchemaField]:
    """The fields with a value of their own that a valid answer with the label must have."""
    present: set[FieldPath] = {label.path[:end] for end in range(len(label.path) + 1)}
    for it in fields:
        if it.required and it.path[:-1] in present and not (it.in_array and it.kind != "array"):
            present.add(it.path)
    parents = {path[:-1] for path in present}
    return [it for it in fields if it.path in present - parents]


def _typed(text: str, wanted: SchemaField) -> Any:
    """A cell of the pool as the value that `wanted` takes, or None if it is not one."""
    if not text or wanted.kind == "object":
        return None
    value: Any = text
    if wanted.kind in _JSON_TYPES:
        try:
            value = parse(text.lower() if wanted.kind == "boolean" else text)
        except (ValueError, RecursionError):
            return None
        if type(value) not in _JSON_TYPES[wanted.kind]:
            return None
    return value if wanted.in_array or not wanted.options or value in wanted.options else None
