"""The shape of answer that a request asks for: where its label is, and how to write one.

The shape comes from a JSON schema, or else from what the application's own prompt says.
"""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from fairshot_core.api import AnswerShape, FieldPath, Json, SchemaField
from fairshot_core.config import TaskConfig
from fairshot_proxy.errors import unsupported
from fairshot_proxy.payloads import as_object, as_objects, as_text, parse, parse_object
from fairshot_proxy.prompts.plain import LABEL_KEYS
from fairshot_proxy.prompts.vocabulary import Vocabulary
from fairshot_proxy.wire.base import OutputFormat

# A schema may refer to itself, so every walk through one is bounded.
_MAX_FIELDS = 500
_MAX_NESTING = 5
_MAX_REFERENCES = 8
_MAX_OPTIONS = 5000


_MAX_KEYS = 50
_FEW_WORDS = 6
_ASKS = re.compile(r"(?<!not )(?<!never )\b(?:reply|respond|answer|return|output)\b[^.]{0,60}json")
_QUOTED = r"[\"'`](\w{1,40})[\"'`]"
_NAMED_KEY = re.compile(
    rf"{_QUOTED} ?:|(?:key|field) (?:named |called )?{_QUOTED}|{_QUOTED} (?:key|field)"
)
_DESCRIBES_KEYS = re.compile(r"[{:]|\b(?:key|field|with|give|contain\w*|includ\w*)\b")
_MORE_KEYS = re.compile(r"\b(?:keys|fields|properties|and|also|plus)\b")


_MAX_ENUMS = 32
_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}


def shape_for(
    structure: OutputFormat | None,
    wording: str,
    text: str,
    vocabulary: Vocabulary,
    task: TaskConfig,
) -> AnswerShape | None:
    """The shape that a request asks for, or None for plain text. Raises a 400 if it is ambiguous.

    `wording` is all that the application says to the model, apart from the `text`.
    """
    schema = structure.schema if structure else None
    if schema is None:
        schema = schema_in(wording)
    if structure is None and schema is None and not asks_for_json(wording):
        return None
    structure = structure or OutputFormat()
    named = tuple(task.label_field.split(".")) if task.label_field else ()
    fields = fields_of(schema) if schema is not None else fields_in(wording, text, task)
    label = _label_field(fields, named, vocabulary)
    if label is None:
        return AnswerShape(named)
    # A key that was only inferred from the prompt may not be the one that the model uses.
    path = label.path if schema is not None else named
    if not structure.required:
        return AnswerShape(path)
    values = _values(label, vocabulary)
    return AnswerShape(
        path, label.path, values, _needed(fields, label) if values else (), structure.tool
    )


def write_answer(shape: AnswerShape, label: str, known: Mapping[str, str]) -> str | None:
    """The JSON answer for `label`, or None if it needs a value that is not `known`."""
    document: Json = {}
    for wanted in shape.fields:
        if wanted.path == shape.write_path:
            value = shape.values.get(label)
        else:
            value = _parse_cell(known.get(".".join(wanted.path), ""), wanted)
        if value is None:
            return None
        parent = document
        for key in wanted.path[:-1]:
            parent = parent.setdefault(key, {})
        parent[wanted.path[-1]] = value
    return json.dumps(document, ensure_ascii=False) if document else None


def fields_of(schema: Json) -> list[SchemaField]:
    """Every field, outermost first, in the schema's order."""
    return list(islice(_walk(schema), _MAX_FIELDS))


def asks_for_json(wording: str) -> bool:
    """Whether a prompt tells the model to answer in JSON."""
    return bool(_ASKS.search(wording.casefold()))


def schema_in(wording: str) -> Json | None:
    """A JSON schema that is quoted in a system prompt, as instructor's JSON modes do."""
    if '"properties"' in wording:
        for start in islice(re.finditer(r'\{\s{0,40}"', wording), 5):
            try:
                end = json.JSONDecoder().raw_decode(wording, start.start())[1]
            except (ValueError, RecursionError):
                continue
            found = parse_object(wording[start.start() : end]) or {}
            if isinstance(found.get("properties"), dict):
                return found
    return None


def fields_in(wording: str, text: str, task: TaskConfig) -> list[SchemaField]:
    """The fields that a prompt names, or none if in doubt.

    Shots in a guessed shape would teach the model keys that the application cannot read.
    """
    keys = {"".join(found.groups("")) for found in islice(_NAMED_KEY.finditer(wording), _MAX_KEYS)}
    words = wording.casefold()
    if task.label_field:
        keys |= {task.label_field, *task.columns.answer_fields}
    elif len(keys) == 1 and _MORE_KEYS.search(words.partition("json")[2]):
        return []
    elif not keys and _names_no_keys(words) and "json" not in text.casefold():
        keys = {"label"}
    return [SchemaField(tuple(key.split(".")), "", [], True, False) for key in sorted(keys)]


def _walk(root: Json) -> Iterator[SchemaField]:
    waiting: deque[tuple[FieldPath, Json, bool]] = deque([((), _resolve(root, root), False)])
    while waiting:
        path, parent, in_array = waiting.popleft()
        listed = parent.get("required")
        required = set(map(as_text, listed[:_MAX_FIELDS])) if isinstance(listed, list) else set()
        for name, child in as_object(parent.get("properties")).items():
            field = _resolve(child, root)
            kind = _kind(field)
            if kind == "array":
                field = _resolve(field.get("items"), root)
            many = in_array or kind == "array"
            yield SchemaField((*path, name), kind, _options(field), name in required, many)
            if len(path) < _MAX_NESTING:
                waiting.append(((*path, name), field, many))


def _resolve(schema: Any, root: Json) -> Json:
    """`schema`, seen through references and through "this or null"."""
    found = as_object(schema)
    for _ in range(_MAX_REFERENCES):
        branches = [branch for branch in _branches(found) if branch.get("type") != "null"]
        if reference := as_text(found.get("$ref")):
            found = root
            for step in reference[:200].split("/")[1:]:
                found = as_object(found.get(step))
        elif len(branches) == 1:
            found = branches[0]
        else:
            break
    return found


def _branches(schema: Json) -> list[Json]:
    branches = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    return as_objects(branches[:_MAX_OPTIONS]) if isinstance(branches, list) else []


def _kind(schema: Json) -> str:
    kinds = schema.get("type")
    if isinstance(kinds, list):
        kinds = next((kind for kind in kinds[:2] if kind != "null"), "")
    return as_text(kinds) or ("object" if "properties" in schema else "")


def _options(schema: Json) -> list[Any]:
    if isinstance(schema.get("enum"), list):
        return [option for option in schema["enum"][:_MAX_OPTIONS] if option is not None]
    if _kind(schema) == "boolean":
        return [True, False]
    return [branch["const"] for branch in (schema, *_branches(schema)) if "const" in branch]


def _names_no_keys(words: str) -> bool:
    describes = _DESCRIBES_KEYS.search(words) or _MORE_KEYS.search(words)
    return len(words.split()) <= _FEW_WORDS and not describes


def _label_field(
    fields: Sequence[SchemaField], named: FieldPath, vocabulary: Vocabulary
) -> SchemaField | None:
    found = (
        [field for field in fields if field.path == named]
        if named
        else _candidates(fields, vocabulary)
    )
    if len(found) > 1:
        names = " and ".join(".".join(field.path)[:100] for field in found[:2])
        raise unsupported(f"Both {names} could hold the label. Set the task's `label_field`.")
    if found and found[0].in_array:
        raise unsupported(
            f"The field {'.'.join(found[0].path)[:100]} asks for an array of labels, and a task "
            "gives a text one label. Ask for a single label, or use one yes-or-no task per label."
        )
    return found[0] if found else None


def _candidates(fields: Sequence[SchemaField], vocabulary: Vocabulary) -> list[SchemaField]:
    """The fields with the strongest claim to hold the label."""

    def called(names: Sequence[str], among: Sequence[SchemaField]) -> list[SchemaField]:
        return [field for field in among if field.path[-1].casefold() in names][:1]

    # Which way `is_safe` points is not known, unless the labels are truth values themselves.
    flags = (
        [field for field in fields if field.kind == "boolean"] if vocabulary.is_yes_or_no else []
    )
    free = [field for field in fields if field.kind != "object" and not field.options]
    enums = _best_by_options([field for field in fields if field.kind != "boolean"], vocabulary)
    usual = (*LABEL_KEYS, "labels")
    return (
        called(["label"], [*enums, *free, *flags])
        or called(usual, enums)
        or enums
        or called(usual, [*free, *flags])
        or flags
        or (free if len(fields) == 1 else [])
    )


def _best_by_options(fields: Sequence[SchemaField], vocabulary: Vocabulary) -> list[SchemaField]:
    """The fields whose enum names the most labels, a single value before an array of them."""
    enums = [field for field in fields if field.options][:_MAX_ENUMS]
    fit = [(len(_values(enum, vocabulary)), not enum.in_array) for enum in enums]
    best = max(fit, default=(0, False))
    return [field for field, own in zip(enums, fit, strict=True) if own == best and best[0]]


def _values(label: SchemaField, vocabulary: Vocabulary) -> dict[str, Any]:
    """Each label as the field spells it."""
    options = label.options or [
        _parse_cell(answer, label) for answer in vocabulary.answers.values()
    ]
    values: dict[str, Any] = {}
    for option in options:
        if name := vocabulary.label_for_value(option):
            values.setdefault(name, option)
    return values


def _needed(fields: Sequence[SchemaField], label: SchemaField) -> list[SchemaField]:
    """The fields with a value of their own that a valid answer with the label must have."""
    present: set[FieldPath] = {label.path[:end] for end in range(len(label.path) + 1)}
    for field in fields:
        if (
            field.required
            and field.path[:-1] in present
            and not (field.in_array and field.kind != "array")
        ):
            present.add(field.path)
    leaves = present - {path[:-1] for path in present}
    return [field for field in fields if field.path in leaves]


def _parse_cell(text: str, wanted: SchemaField) -> Any:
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
