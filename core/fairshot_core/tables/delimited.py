"""CSV, TSV and their relatives."""

import csv
import logging
import re
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fairshot_core.errors import InputError
from fairshot_core.tables.alignment import check_alignment, rows_that_swallow_others
from fairshot_core.tables.decoding import with_plain_line_ends
from fairshot_core.tables.dialect import Dialect, find_dialect, lines_of
from fairshot_core.tables.formulas import may_hold_guards, unguard_rows
from fairshot_core.tables.header import Row
from fairshot_core.tables.layout import Grid, locate, square
from fairshot_core.tables.table import MAX_COLUMNS, Table, check_shape, long_cell

_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t ]*(?=\n)', re.IGNORECASE)
_ANY_CONTENT = re.compile(r"[^\s,;|]")
_RECENT_CELLS = 10_000
_ROWS_BETWEEN_CHECKS = 1000

log = logging.getLogger(__name__)


class _QuotingError(InputError):
    """The file does not follow the usual rules for quotes."""


def read_delimited(text: str, source: str, expected: Sequence[str]) -> Table:
    text = with_plain_line_ends(text) if _ANY_CONTENT.search(text) else ""
    declared = _EXCEL_DELIMITER_LINE.match(text)
    if declared:
        text = text[declared.end() :]
    dialect = find_dialect(text, expected, declared[1] if declared else None)
    if '"' not in text:  # Then counting tells the shape, and is far quicker than parsing.
        width = text.count(dialect.delimiter, 0, text.find("\n")) + 1
        check_shape(source, rows=0, columns=width)
        check_shape(source, rows=text.count("\n") - 1, columns=1)
    grid = _grid(text, dialect, source)
    check_shape(source, rows=len(grid.rows) - 1, columns=max(map(len, grid.rows), default=0))
    if may_hold_guards(text):
        grid = replace(grid, rows=unguard_rows(grid.rows))
    table = locate(grid, expected)
    check_alignment(table, dialect.delimiter)
    table = square(table).found_in(format="delimited", delimiter=dialect.delimiter)
    return replace(table, comma_separated=dialect.delimiter == ",")


def _grid(text: str, dialect: Dialect, source: str) -> Grid:
    """Split the text by RFC 4180, or else by whichever looser rule explains all of it."""
    with suppress(_QuotingError):
        return _parse(text, dialect, source, mend=False)
    if rows := _unquoted_rows(text, dialect):
        return Grid(source, rows)
    if '\\"' in text:
        doubled = re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else "\\", text)
        with suppress(_QuotingError):
            return _parse(doubled, dialect, source, mend=False)
    return _parse(text, dialect, source, mend=True)


def _unquoted_rows(text: str, dialect: Dialect) -> Sequence[Row]:
    """The rows of a TSV file with no quoting at all, as many programs write, if they are even."""
    if dialect.delimiter != "\t":
        return []
    rows = [tuple(line.rstrip("\r\n").split("\t")) for line in lines_of(text)]
    widths = [len(row) for row in rows if row != ("",)]
    first = next((at for at, width in enumerate(widths) if width > 1), 0)
    return rows if len(set(widths[first:])) == 1 else []


def _parse(text: str, dialect: Dialect, source: str, *, mend: bool) -> Grid:
    reader = csv.reader(
        lines_of(text), delimiter=dialect.delimiter, skipinitialspace=dialect.spaced, strict=True
    )
    lines = list(lines_of(text)) if mend else []
    rows: list[Row] = []
    starts = array("L", [1])
    recent: dict[str, str] = {}
    while True:
        try:
            for row in reader:
                # Rows share their copies of a label or group, which saves a quarter of the memory.
                rows.append(tuple(map(recent.setdefault, row, row)))
                if len(recent) > _RECENT_CELLS:
                    recent.clear()
                if len(row) > MAX_COLUMNS or not len(rows) % _ROWS_BETWEEN_CHECKS:
                    check_shape(source, rows=len(rows) - 1, columns=len(row))
                starts.append(reader.line_num + 1)
            break
        except csv.Error as error:
            start = starts[-1]
            if "field limit" in str(error):
                raise long_cell(f"{source}, line {start}") from None
            line = lines[start - 1] if mend and reader.line_num == start else None
            if line is None or line.count('"') % 2:
                raise _unclosed_quote(source, start) from None
            rows.append(_split_loosely(line.rstrip("\r\n"), dialect.delimiter))
            starts.append(start + 1)
    if reader.line_num == len(rows):
        return Grid(source, rows)
    doubtful: list[int] = []
    for at, is_sure in rows_that_swallow_others(rows, starts, dialect.delimiter):
        lines = lines or list(lines_of(text))
        first, last = lines[starts[at] - 1], lines[starts[at + 1] - 2]
        # A row that is quoted from end to end was written so on purpose, as by `write_table`.
        if first.startswith('"') and last.rstrip().endswith('"'):
            continue
        if is_sure or mend or (not doubtful and _unquoted_rows(text, dialect)):
            raise _unclosed_quote(source, starts[at])
        doubtful.append(starts[at])
    if doubtful:
        log.warning(
            f"{source}, line {doubtful[0]}: a quoted text runs over several lines that look like "
            'rows. It was read as one text. If they are rows, look for a stray quote (") there.'
        )
    return Grid(source, rows, starts)


def _split_loosely(line: str, delimiter: str) -> Row:
    """Split a line such as `7,"Great" service,praise`, whose quotes are part of the text."""
    mark = re.escape(delimiter)
    cell = re.compile(rf' *"((?:""|.)*?)" *(?={mark}|$)|([^{mark}]*)')
    cells = []
    start = 0
    while start <= len(line) and (found := cell.match(line, start)):
        quoted, bare = found.groups()
        if quoted is not None and delimiter in quoted and '"' in quoted.replace('""', ""):
            # The closing quote may belong to a later cell. Too many cells are caught later.
            bare = line[start:].partition(delimiter)[0]
        cells.append(quoted.replace('""', '"') if bare is None else bare)
        start = (found.end() if bare is None else start + len(bare)) + 1
    return tuple(cells)


def _unclosed_quote(source: str, line: int) -> _QuotingError:
    return _QuotingError(
        f'{source}, line {line}: a quote (") opens here and is not closed where the cell ends, so '
        'it would swallow the rows after it. Close it, and double any quote inside a text ("").'
    )
