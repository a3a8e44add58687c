"""The shape of answer that a request asks for: where its label is, and how to write one.

The shape comes from a JSON schema, or else from what the application's own prompt says.
"""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from fairshot_core.api import AnswerShape, FieldPath, Json, SchemaField
from fairshot_core.config import TaskConfig
from fairshot_core.label_sets import split_set
from fairshot_proxy.errors import ApiError, unsupported
from fairshot_proxy.payloads import as_object, as_objects, as_text, parse, parse_object
from fairshot_proxy.prompts.plain import LABEL_KEYS, SET_KEYS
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


@dataclass(frozen=True, slots=True, kw_only=True)
class SetShape(AnswerShape):
    """The answer of a multi-label task: an array of labels, or else a boolean for each."""

    flags: Mapping[str, FieldPath]
    """The boolean of each label. Empty for an array."""
    sizes: range = range(_MAX_OPTIONS)
    """How many labels the array may have."""

    def allows(self, label: str) -> bool:
        """Whether an answer can hold this cell's labels."""
        labels = split_set(label)
        return len(labels) in self.sizes and all(map(self.has_place_for, labels))

    def has_place_for(self, label: str) -> bool:
        return not self.values or label in self.values

    def written(self, cell: str) -> dict[FieldPath, Any]:
        """The value of each field that holds labels."""
        labels = split_set(cell)
        if self.flags:
            return {path: label in labels for label, path in self.flags.items()}
        return {self.write_path: [self.values.get(label, label) for label in labels]}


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
    if task.multi_label:
        return _set_shape(structure, schema, fields, named, vocabulary)
    label = _label_field(fields, named, vocabulary)
    if label is None:
        return AnswerShape(named)
    # A key that was only inferred from the prompt may not be the one that the model uses.
    path = label.path if schema is not None else named
    if not structure.required:
        return AnswerShape(path)
    values = _values(label, vocabulary)
    return AnswerShape(
        path, label.path, values, _needed(fields, [label.path]) if values else (), structure.tool
    )


def write_answer(shape: AnswerShape, label: str, known: Mapping[str, str]) -> str | None:
    """The JSON answer for `label`, or None if it needs a value that is not `known`."""
    document: Json = {}
    if not shape.allows(label):
        return None
    own = label_values(shape, label)
    for wanted in shape.fields:
        if wanted.path in own:
            value = own[wanted.path]
        else:
            value = _parse_cell(known.get(".".join(wanted.path), ""), wanted)
        if value is None:
            return None
        parent = document
        for key in wanted.path[:-1]:
            parent = parent.setdefault(key, {})
        parent[wanted.path[-1]] = value
    return json.dumps(document, ensure_ascii=False) if document else None


def label_values(shape: AnswerShape, cell: str) -> dict[FieldPath, Any]:
    """The fields that hold labels, with their values for a cell."""
    if isinstance(shape, SetShape):
        return shape.written(cell)
    return {shape.write_path: shape.values.get(cell)}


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
        keys = {"labels" if task.multi_label else "label"}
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
        raise _ambiguous(found)
    if found and found[0].in_array:
        raise unsupported(
            f"The field {'.'.join(found[0].path)[:100]} asks for an array of labels, and a task "
            "gives a text one label. Ask for a single label, or set `multi_label = true`."
        )
    return found[0] if found else None


def _set_shape(
    structure: OutputFormat,
    schema: Json | None,
    fields: Sequence[SchemaField],
    named: FieldPath,
    vocabulary: Vocabulary,
) -> AnswerShape:
    """The shape on a multi-label task. Raises a 400 if it could not hold several labels."""
    inside = [field for field in fields if field.path[: len(named)] == named]
    arrays = [field for field in inside if field.kind in ("array", "") and not _is_one(field)]
    by_name = [field for field in inside if named or field.path[-1].casefold() in SET_KEYS]
    found = (
        _best_by_options(arrays, vocabulary)
        or [field for field in by_name if field in arrays and not field.options]
        or (arrays if len(fields) == 1 and not fields[0].options else [])
    )
    flags = {
        label: field.path
        for field in inside
        if field.kind in ("boolean", "") and not field.in_array
        if (label := vocabulary.label_for_flag(field.path[-1]))
    }
    if len(flags) > 1 and not (found and found[0].options):
        if schema is None and len(flags) < len(fields):
            return AnswerShape(named)
        needed = _needed(fields, list(flags.values())) if structure.required else ()
        values = dict.fromkeys(flags, True)
        return SetShape((), (), values, needed, structure.tool, flags=flags)
    if len(found) > 1:
        found = [field for field in found if field in by_name] or found
    if len(found) > 1 and schema is not None:
        raise _ambiguous(found)
    if len(found) != 1:
        is_scalar = schema and _kind(_resolve(schema, schema)) not in ("object", "array", "")
        single = _best_by_options(inside, vocabulary) or by_name
        if structure.required and schema and (single or flags or is_scalar or len(fields) == 1):
            raise _holds_one((single or fields)[0].path if fields else ())
        return AnswerShape(named)
    [array] = found
    if not structure.required:
        return AnswerShape(array.path if schema is not None else named)
    sizes = _sizes(schema or {}, array.path)
    if sizes.stop <= 2 or any(each.in_array and each.path == array.path[:-1] for each in fields):
        raise _holds_one(array.path)
    item = SchemaField(array.path, "", array.options, True, False)
    return SetShape(
        array.path if schema is not None else named,
        array.path,
        _values(item, vocabulary),
        _needed(fields, [array.path]),
        structure.tool,
        flags={},
        sizes=sizes,
    )


def _is_one(field: SchemaField) -> bool:
    return field.kind != "array" and bool(field.options)


def _sizes(root: Json, path: FieldPath) -> range:
    """How many items the array at `path` may have. None, if they are objects."""
    array = _resolve(root, root)
    for key in path:
        array = _resolve(as_object(array.get("properties")).get(key), root)
    least, most = array.get("minItems"), array.get("maxItems")
    if _kind(_resolve(array.get("items"), root)) == "object":
        return range(0)
    return range(
        least if type(least) is int else 0, most + 1 if type(most) is int else _MAX_OPTIONS
    )


def _holds_one(path: FieldPath) -> ApiError:
    where = f"The field {'.'.join(path)[:100]}" if path else "The schema"
    return unsupported(
        f"{where} cannot hold a list of labels, and this task gives a text any number. Ask for an "
        "array of label names, or for a boolean for each label."
    )


def _ambiguous(found: Sequence[SchemaField]) -> ApiError:
    names = " and ".join(".".join(field.path)[:100] for field in found[:2])
    return unsupported(f"Both {names} could hold the label. Set the task's `label_field`.")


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


def _needed(fields: Sequence[SchemaField], labels: Sequence[FieldPath]) -> list[SchemaField]:
    """The fields with a value of their own that a valid answer with the label must have."""
    present: set[FieldPath] = {path[:end] for path in labels for end in range(len(path) + 1)}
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
