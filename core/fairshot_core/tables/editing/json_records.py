"""Edits spliced into JSON or JSON Lines. Only the records that change are written anew."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from fairshot_core.tables.editing.edits import Edits, filled_cells, typed_like
from fairshot_core.tables.table import Table

_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff\x1e]*(?=\{)")
_LIST_OF_RECORDS = re.compile(r"\[(?=\s*\{)")
_INDENT = re.compile(r"\{(\r?\n)([ \t]*)")
_LISTS_TRIED = 100


class _Record(NamedTuple):
    start: int
    end: int
    value: dict[str, Any]


def splices(text: str, table: Table, edits: Edits) -> Iterator[str]:
    """One for each run of as many objects as the table has rows. Other shapes give none."""
    lists = (found.end() for found in islice(_LIST_OF_RECORDS.finditer(text), _LISTS_TRIED))
    for start in (0, *lists):
        records = list(_records(text, start))
        if len(records) == len(table.rows):
            yield _splice(text, records, table, edits, in_list=start > 0)


def _records(text: str, at: int) -> Iterator[_Record]:
    decoder = json.JSONDecoder(strict=False)
    while gap := _BETWEEN_RECORDS.match(text, at):
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except ValueError:  # The bracket was inside a text.
            return
        yield _Record(gap.end(), at, value)


def _splice(text: str, records: list[_Record], table: Table, edits: Edits, *, in_list: bool) -> str:
    paths: dict[str, tuple[str, ...]] = {}
    examples: dict[str, object] = {}
    for record in records:
        for path, value in _leaves(record.value):
            name = ".".join(path).strip()
            paths.setdefault(name, path)
            if examples.get(name) is None:
                examples[name] = value
    escapes = text.isascii() and "\\u" in text

    def written(value: dict[str, Any], cells: Mapping[int, str], like: _Record) -> str:
        for column, cell in cells.items():
            name = table.columns[column]
            *parents, key = paths.get(name, (name,))
            inner = value
            for parent in parents:
                if not isinstance(inner.get(parent), dict):
                    inner[parent] = {}
                inner = inner[parent]
            inner[key] = typed_like(cell, examples.get(name))
        return _dumped(value, text[like.start : like.end], escapes=escapes)

    parts, done, last = [], 0, records[-1]
    for row, cells in sorted(edits.changed.items()):
        record = records[row]
        parts += [text[done : record.start], written(record.value, cells, record)]
        done = record.end
    between = text[records[-2].end : last.start] if len(records) > 1 else ("\n", ", ")[in_list]
    added = (between + written({}, filled_cells(row), last) for row in edits.added)
    return "".join([*parts, text[done : last.end], *added, text[last.end :]])


def _leaves(record: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from (((key, *path), leaf) for path, leaf in _leaves(value))
        else:
            yield (key,), value


def _dumped(value: dict[str, Any], like: str, *, escapes: bool) -> str:
    """Laid out as the record `like` is."""
    indented = _INDENT.match(like)
    if indented is None:
        return json.dumps(value, ensure_ascii=escapes)
    line_end, inner = indented.groups()
    outer = re.split(r"\S", like.rpartition("\n")[2])[0]
    lines = json.dumps(value, ensure_ascii=escapes, indent=inner.removeprefix(outer))
    return lines.replace("\n", line_end + outer)
