"""JSON and JSON Lines: reading the shapes that programs export, and editing records in place."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from fairshot_core.errors import InputError
from fairshot_core.tables.layout import count_expected, normalize_table, relevance
from fairshot_core.tables.table import (
    MAX_CELL_CHARACTERS,
    Edits,
    RowNumbers,
    Table,
    cell_text,
    check_shape,
    filled_cells,
    long_cell_error,
    parse_like,
    replace_surrogates,
)

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff\x1e]*")
_RECORDS = RowNumbers("record", range(1, 2**31))
_SHAPE = 'Write a list of objects, as in [{"text": "...", "label": "..."}], or one object a line.'

_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff\x1e]*(?=\{)")
_LIST_OF_RECORDS = re.compile(r"\[(?=\s*\{)")
_INDENT = re.compile(r"\{(\r?\n)([ \t]*)")
_LISTS_TRIED = 100

log = logging.getLogger(__name__)


class _ObjectSpan(NamedTuple):
    """A JSON object, and where it stands in the text."""

    start: int
    end: int
    value: dict[str, Any]


def read_json(text: str, source: str, expected: Sequence[str]) -> Table:
    """Read JSON or JSON Lines. A nested key becomes a column such as `author.gender`."""
    try:
        values, lines = _parse(text)
        if len(values) == 1 and not _is_one_record(values[0], expected):
            return _build_table(_find_records(values[0], source, expected), source, _RECORDS)
        return _build_table(_to_objects(values), source, RowNumbers("line", lines))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, line {error.lineno}, column {error.colno}: this is not valid JSON "
            f"({error.msg.removesuffix(' at')}). JSON has no comments, code fences or trailing "
            "commas, and puts every name and text in double quotes."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{source} holds a value too deep or long to read. {_SHAPE}") from None


def edit_json(text: str, table: Table, edits: Edits) -> Iterator[str]:
    """Yield the text with the edits spliced in. Only the records that change are written anew.

    There is one result for each run of as many objects as the table has rows, and none for JSON of
    another shape.
    """
    lists = (found.end() for found in islice(_LIST_OF_RECORDS.finditer(text), _LISTS_TRIED))
    for start in (0, *lists):
        records = list(_scan_objects(text, start))
        if len(records) == len(table.rows):
            yield _splice(text, records, table, edits, in_list=start > 0)


def _parse(text: str) -> tuple[list[Any], list[int]]:
    """Return each top-level value, and the line on which each starts."""
    decoder = json.JSONDecoder(strict=False)
    values, lines = [], []
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        value, end = decoder.raw_decode(text, start)
        values.append(value)
        lines.append(line)
    return values, lines


def _is_one_record(value: Any, expected: Sequence[str]) -> bool:
    if not isinstance(value, dict):
        return False
    plain = [key for key, inner in value.items() if not isinstance(inner, list | dict)]
    inner = [list(found[0]) for _, found in _lists_of_objects(value)]
    if isinstance(value.get("columns"), list):
        inner.append([cell_text(name) for name in value["columns"]])
    best_inside = max((count_expected(names, expected) for names in inner), default=0)
    return len(plain) == len(value) or count_expected(plain, expected) > best_inside


def _find_records(document: Any, source: str, expected: Sequence[str]) -> list[Any]:
    if isinstance(document, list):
        return _to_objects(document)
    if not isinstance(document, dict):
        raise InputError(f"{source} holds no table. {_SHAPE}")
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return _to_objects([document["columns"], *document["data"]])
    inner = list(document.values())
    is_columns = count_expected(list(document), expected) > 1
    if not is_columns and (lists := dict(_lists_of_objects(document))):
        return _choose_list(lists, source, expected)
    if all(isinstance(value, dict) for value in inner):
        return _from_nested_objects(document, source, expected)
    columns = {name: value for name, value in document.items() if isinstance(value, list)}
    if len(set(map(len, columns.values()))) != 1:
        raise InputError(f"{source} holds no table, or columns of unequal length. {_SHAPE}")
    return _to_objects([list(columns), *map(list, zip(*columns.values(), strict=True))])


def _to_objects(values: list[Any]) -> list[Any]:
    """Turn bare texts, or lists under a list of names, into objects."""
    if all(isinstance(value, str) for value in values):
        return [{"text": value} for value in values]
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(map(cell_text, values[0]), row, strict=True)) for row in values[1:]]
    return values


def _lists_of_objects(document: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield key, value
        elif isinstance(value, dict) and key != "schema" and not key.isdigit():
            yield from ((f"{key}.{path}", found) for path, found in _lists_of_objects(value))


def _choose_list(lists: dict[str, list[Any]], source: str, expected: Sequence[str]) -> list[Any]:
    matches = {key: relevance(list(found[0]), expected) for key, found in lists.items()}
    best = [key for key in lists if matches[key] == max(matches.values())]
    if len(best) > 1:
        raise InputError(
            f"{source} holds several lists of rows ({', '.join(map(repr, best[:10]))}). "
            "Save the one that you mean as a file of its own."
        )
    if skipped := [key for key in lists if key != best[0]]:
        log.warning(
            f"{source} holds several lists of rows. Only {best[0]!r} was read, not "
            f"{', '.join(map(repr, skipped[:10]))}. To use another, save it as a file of its own."
        )
    return lists[best[0]]


def _from_nested_objects(
    document: dict[str, Any], source: str, expected: Sequence[str]
) -> list[Any]:
    """Read `{column: {row: value}}`, as pandas writes, or `{row: {column: value}}`."""
    outer = list(document)
    inner = list(dict.fromkeys(key for value in document.values() for key in value))

    def likeness_to_columns(keys: list[str]) -> tuple[int, bool, int]:
        return count_expected(keys, expected), not all(map(str.isdigit, keys)), -len(keys)

    if likeness_to_columns(outer) > likeness_to_columns(inner):
        check_shape(source, rows=len(inner), columns=len(outer))
        return [{name: document[name].get(row) for name in outer} for row in inner]
    if all(map(str.isdigit, outer)) or count_expected(inner, ["id"]):
        return list(document.values())
    return [{"id": key, **record} for key, record in document.items()]


def _build_table(records: list[Any], source: str, row_numbers: RowNumbers) -> Table:
    positions: dict[str, int] = {}
    rows, empty_lists = [], defaultdict[str, set[int]](set)
    check_shape(source, rows=len(records), columns=0)
    for index, record in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(f"{source}, {row_numbers[index]}: this is not an object. {_SHAPE}")
        row = [""] * len(positions)
        for name, value in _flatten(record):
            if name not in positions:
                positions[name] = len(row)
                row.append("")
                check_shape(source, rows=len(records), columns=len(row))
            row[positions[name]] = cell = cell_text(value)
            if value == []:
                empty_lists[name.strip()].add(row_numbers.numbers[index])
            if len(cell) > MAX_CELL_CHARACTERS:
                raise long_cell_error(f"{source}, {row_numbers[index]}")
        rows.append(tuple(row))
    return normalize_table(
        Table(source, tuple(map(replace_surrogates, positions)), rows, row_numbers)
    ).with_layout(empty_lists=dict(empty_lists))


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _scan_objects(text: str, at: int) -> Iterator[_ObjectSpan]:
    decoder = json.JSONDecoder(strict=False)
    while gap := _BETWEEN_RECORDS.match(text, at):
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except ValueError:  # The bracket was inside a text.
            return
        yield _ObjectSpan(gap.end(), at, value)


def _splice(
    text: str, records: list[_ObjectSpan], table: Table, edits: Edits, *, in_list: bool
) -> str:
    if edits.removed:
        first, *rest = (at for at in range(len(records)) if at not in edits.removed)
        # Each record after the first brings the comma or the line end that stood before it.
        kept = (text[records[at - 1].end : records[at].end] for at in rest)
        opening = text[: records[0].start] + text[records[first].start : records[first].end]
        return "".join([opening, *kept, text[records[-1].end :]])
    paths: dict[str, tuple[str, ...]] = {}
    examples: dict[str, object] = {}
    for record in records:
        for path, value in _leaves(record.value):
            name = ".".join(path).strip()
            paths.setdefault(name, path)
            if examples.get(name) is None:
                examples[name] = value
    escapes = text.isascii() and "\\u" in text

    def edited_record(value: dict[str, Any], cells: Mapping[int, str], like: _ObjectSpan) -> str:
        for column, cell in cells.items():
            name = table.columns[column]
            *parents, key = paths.get(name, (name,))
            inner = value
            for parent in parents:
                if not isinstance(inner.get(parent), dict):
                    inner[parent] = {}
                inner = inner[parent]
            inner[key] = parse_like(cell, examples.get(name))
        return _dump_like(value, text[like.start : like.end], escapes=escapes)

    parts, done, last = [], 0, records[-1]
    for row, cells in sorted(edits.changed.items()):
        record = records[row]
        parts += [text[done : record.start], edited_record(record.value, cells, record)]
        done = record.end
    between = text[records[-2].end : last.start] if len(records) > 1 else ("\n", ", ")[in_list]
    added = (between + edited_record({}, filled_cells(row), last) for row in edits.added)
    return "".join([*parts, text[done : last.end], *added, text[last.end :]])


def _leaves(record: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from (((key, *path), leaf) for path, leaf in _leaves(value))
        else:
            yield (key,), value


def _dump_like(value: dict[str, Any], like: str, *, escapes: bool) -> str:
    """Serialise `value` with the indentation and line ends of the record `like`."""
    indented = _INDENT.match(like)
    if indented is None:
        return json.dumps(value, ensure_ascii=escapes)
    line_end, inner = indented.groups()
    outer = re.split(r"\S", like.rpartition("\n")[2])[0]
    lines = json.dumps(value, ensure_ascii=escapes, indent=inner.removeprefix(outer))
    return lines.replace("\n", line_end + outer)
