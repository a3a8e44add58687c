"""CSV, TSV and their relatives: finding the delimiter, reading the rows, and editing them in place.

A stray delimiter, line break or quote moves cells without breaking the syntax. The reader notices
from values, such as labels, that other rows have in another column, and refuses the file.
"""

import csv
import io
import logging
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from fairshot_core.errors import InputError
from fairshot_core.tables.formulas import guard, may_hold_guards, unguard_rows
from fairshot_core.tables.layout import (
    SAMPLE_ROWS,
    Grid,
    find_header,
    is_blank,
    locate_table,
    non_empty_cells,
    normalize_table,
    used_width,
)
from fairshot_core.tables.table import (
    MAX_CELL_CHARACTERS,
    MAX_COLUMNS,
    Edits,
    Row,
    Table,
    check_shape,
    filled_cells,
    long_cell_error,
)

_ALIGNMENT_SAMPLE_ROWS = 5000
_SEVERAL_ROWS = 3
_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab"}

_ONE_COLUMN = "\ud800"
"""The delimiter of a file with one column: a lone surrogate, which no decoded text holds."""
_DELIMITERS = "\t;|,"  # On equal evidence the first wins: it is the least likely in a sentence.
_SAMPLE_CHARACTERS = 1_000_000

_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t ]*(?=\n)', re.IGNORECASE)
_ANY_CONTENT = re.compile(r"[^\s,;|]")
_RECENT_CELLS = 10_000
_ROWS_BETWEEN_CHECKS = 1000

_LINE_END = re.compile(r"\r*\n|\r")

log = logging.getLogger(__name__)


class _Dialect(NamedTuple):
    delimiter: str
    spaced: bool = False
    """Whether a space follows each delimiter, as in `id, text, label`."""


class _DialectScore(NamedTuple):
    """How well a dialect explains a file. Better scores sort later."""

    expected_names: int
    regular_rows: float
    width: int


class _QuotingError(InputError):
    """The file does not follow the usual rules for quotes."""


def read_delimited(text: str, source: str, expected: Sequence[str]) -> Table:
    """Read delimited text. `expected` column names help to find the delimiter and header."""
    text = _normalize_line_ends(text) if _ANY_CONTENT.search(text) else ""
    declared = _EXCEL_DELIMITER_LINE.match(text)
    if declared:
        text = text[declared.end() :]
    dialect = _find_dialect(text, expected, declared[1] if declared else None)
    if '"' not in text:  # Then counting tells the shape, and is far quicker than parsing.
        width = text.count(dialect.delimiter, 0, text.find("\n")) + 1
        check_shape(source, rows=0, columns=width)
        check_shape(source, rows=text.count("\n") - 1, columns=1)
    grid = _parse_grid(text, dialect, source)
    check_shape(source, rows=len(grid.rows) - 1, columns=max(map(len, grid.rows), default=0))
    if may_hold_guards(text):
        grid = replace(grid, rows=unguard_rows(grid.rows))
    table = locate_table(grid, expected)
    _check_alignment(table, dialect.delimiter)
    table = normalize_table(table).with_layout(format="delimited", delimiter=dialect.delimiter)
    return replace(table, comma_separated=dialect.delimiter == ",")


def edit_delimited(text: str, table: Table, edits: Edits) -> Iterator[str]:
    """Yield the text with the edits spliced in, and every other character as it was.

    The first result has plain formula guards, and the second has marked ones.
    """
    with suppress(IndexError):  # Stray carriage returns, which the reader counted as lines.
        yield _splice(text, table, edits, marked=False)
        yield _splice(text, table, edits, marked=True)


def _normalize_line_ends(text: str) -> str:
    """Turn the file's own kind of line end into LF, inside quoted texts too."""
    first = _LINE_END.search(text)
    if first is None or first[0] == "\n":
        return text
    return text.replace(first[0], "\n") if first[0] != "\r" else re.sub(r"\r\n?", "\n", text)


def _lines(text: str) -> Iterator[str]:
    # `str.splitlines` also breaks at U+2028 and form feeds; `StringIO` takes 4 bytes a character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")


def _find_dialect(text: str, expected: Sequence[str], delimiter: str | None = None) -> _Dialect:
    """Pick the dialect that finds the expected names, or else one that gives even rows."""
    # The limit is global, and its default refuses a text of 131,073 characters.
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    sample = text[:_SAMPLE_CHARACTERS]
    fits: dict[_Dialect, _DialectScore] = {}
    for candidate in delimiter or _DELIMITERS + _ONE_COLUMN:
        if found := _score_delimiter(candidate, sample, expected):
            fits[found[0]] = found[1]
    return max(fits, key=fits.__getitem__, default=_Dialect(delimiter or _ONE_COLUMN))


def _score_delimiter(
    delimiter: str, sample: str, expected: Sequence[str]
) -> tuple[_Dialect, _DialectScore] | None:
    reader = csv.reader(_lines(sample), delimiter=delimiter)
    rows = [row[:MAX_COLUMNS] for row in islice(reader, 2 * SAMPLE_ROWS)]
    header = find_header(rows, expected)
    if header is None:
        return None
    names = rows[header.position]
    if delimiter == _ONE_COLUMN:
        return _Dialect(delimiter), _DialectScore(header.matches, -1, 1)
    used = [row for row in rows if not is_blank(row)]
    regular = sum(1 < len(row) <= len(names) for row in used) / len(used)
    # Under a lone name, a sentence with a comma in it is not the header of a table.
    believable = header.matches or names is used[0] or (regular >= 0.5 and _are_names(names))
    if len(names) < 2 or not believable:
        return None
    spaced = all(name.startswith(" ") for name in names[1:])
    return _Dialect(delimiter, spaced), _DialectScore(header.matches, regular, len(names))


def _are_names(row: Row) -> bool:
    return not row[1].startswith(" ") and any(
        len(name.split()) <= 4 for name in non_empty_cells(row)
    )


def _parse_grid(text: str, dialect: _Dialect, source: str) -> Grid:
    """Split the text by RFC 4180, or else by whichever looser rule explains all of it."""
    with suppress(_QuotingError):
        return _parse(text, dialect, source, repair=False)
    if rows := _unquoted_rows(text, dialect):
        return Grid(source, rows)
    if '\\"' in text:
        doubled = re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else "\\", text)
        with suppress(_QuotingError):
            return _parse(doubled, dialect, source, repair=False)
    return _parse(text, dialect, source, repair=True)


def _unquoted_rows(text: str, dialect: _Dialect) -> Sequence[Row]:
    """Split a TSV file with no quoting, as many programs write. Uneven rows give none."""
    if dialect.delimiter != "\t":
        return []
    rows = [tuple(line.rstrip("\r\n").split("\t")) for line in _lines(text)]
    widths = [len(row) for row in rows if row != ("",)]
    first = next((at for at, width in enumerate(widths) if width > 1), 0)
    return rows if len(set(widths[first:])) == 1 else []


def _parse(text: str, dialect: _Dialect, source: str, *, repair: bool) -> Grid:
    """Parse with the `csv` module. With `repair`, a line with quotes inside a text is accepted."""
    reader = csv.reader(
        _lines(text), delimiter=dialect.delimiter, skipinitialspace=dialect.spaced, strict=True
    )
    lines = list(_lines(text)) if repair else []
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
                raise long_cell_error(f"{source}, line {start}") from None
            line = lines[start - 1] if repair and reader.line_num == start else None
            if line is None or line.count('"') % 2:
                raise _unclosed_quote_error(source, start) from None
            rows.append(_split_loosely(line.rstrip("\r\n"), dialect.delimiter))
            starts.append(start + 1)
    if reader.line_num == len(rows):
        return Grid(source, rows)
    doubtful: list[int] = []
    for at, is_sure in _find_swallowed_rows(rows, starts, dialect.delimiter):
        lines = lines or list(_lines(text))
        first, last = lines[starts[at] - 1], lines[starts[at + 1] - 2]
        # A row that is quoted from end to end was written so on purpose, as by `write_table`.
        if first.startswith('"') and last.rstrip().endswith('"'):
            continue
        if is_sure or repair or (not doubtful and _unquoted_rows(text, dialect)):
            raise _unclosed_quote_error(source, starts[at])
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


def _unclosed_quote_error(source: str, line: int) -> _QuotingError:
    return _QuotingError(
        f'{source}, line {line}: a quote (") opens here and is not closed where the cell ends, so '
        'it would swallow the rows after it. Close it, and double any quote inside a text ("").'
    )


class _ColumnValues:
    """The values that each column has in the rows of the usual length."""

    def __init__(self, rows: Iterable[Row], width: int) -> None:
        sample = list(islice((row for row in rows if len(row) == width), _ALIGNMENT_SAMPLE_ROWS))
        self._columns = [{row[at].strip() for row in sample} - {""} for at in range(width)]
        self._all_distinct = [len(seen) == len(sample) for seen in self._columns]

    def count(self, row: Row, shift: int = 0) -> int:
        """Count the cells that hold a value of their column, once moved right by `shift`."""
        return sum(
            cell.strip() in self._columns[at]
            for at, cell in enumerate(row, shift)
            if 0 <= at < len(self._columns)
        )

    def fits(self, cell: str, at: int) -> bool:
        """Tell whether other rows have `cell` there. The 2 of "2,000" is not the id 2."""
        return cell in self._columns[at] and not (cell.isdigit() and self._all_distinct[at])


def _check_alignment(table: Table, delimiter: str) -> None:
    """Refuse a row that is too long, or that fits better when read from its end."""
    lengths = Counter(map(len, table.rows))
    header, named = len(table.columns), used_width(table.columns)
    if not lengths or (set(lengths) == {header} and named == header):
        return
    usual = max(lengths, key=lambda length: (lengths[length], length == header))
    within_names = (row for row in table.rows if used_width(row) <= named)
    values = _ColumnValues(within_names, usual)
    for index, row in enumerate(table.rows):
        shift = usual - len(row) or min(0, named - used_width(row))
        # A sentence that was cut at a comma goes on with a space.
        was_cut = len(row) > max(usual, header) and any(re.match(r" \w", cell) for cell in row[1:])
        is_shifted = shift and values.count(row, shift) > values.count(row)
        if used_width(row) > header or was_cut or is_shifted:
            name = _DELIMITER_NAMES.get(delimiter, repr(delimiter))
            raise InputError(
                f"{table.place(index)} has {len(row)} cells under {named} column names, and they "
                f"do not line up. Look for a missing cell, or for a text that holds a {name} or a "
                'line break and needs double quotes (") around it.'
            )


def _find_swallowed_rows(
    rows: Sequence[Row], starts: Sequence[int], delimiter: str
) -> Iterator[tuple[int, bool]]:
    """Yield each row whose quoted cell seems to hold other rows, and if that is sure."""
    spanning = {at for at in range(len(rows)) if starts[at + 1] - starts[at] > 1}
    width = Counter(len(row) for row in rows if row).most_common(1)[0][0]
    values = _ColumnValues((row for at, row in enumerate(rows) if at not in spanning), width)
    for at in sorted(spanning):
        row = rows[at]
        cells = (column for column, cell in enumerate(row[:width]) if "\n" in cell)
        if any(_holds_rows(row, column, width, delimiter, values) for column in cells):
            lines = (line.split(delimiter) for cell in row for line in cell.split("\n")[1:-1])
            whole = sum(len(line) == width and _reads_as_row(line, values) for line in lines)
            yield at, whole >= _SEVERAL_ROWS or len(row) != width


def _reads_as_row(cells: Row, values: _ColumnValues) -> bool:
    if any(cell.startswith(" ") for cell in cells):  # A sentence with a comma.
        return False
    return cells[0].isdigit() or any(values.fits(cell, at) for at, cell in enumerate(cells))


def _holds_rows(row: Row, column: int, width: int, delimiter: str, values: _ColumnValues) -> bool:
    """Tell whether the cell's first line ends as a row does, or its second starts as one."""
    first, second = (line.split(delimiter) for line in re.split(r"\n+", row[column])[:2])
    after = width - column - 1
    if len(first) <= after or len(second) <= column:
        return False
    ending = enumerate(first[len(first) - after :], column + 1)
    has_next_id = column > 0 and _is_next_number(row[0], second[0])
    return has_next_id or any(
        values.fits(cell, at) for at, cell in (*ending, *enumerate(second[:column]))
    )


def _is_next_number(first: str, second: str) -> bool:
    numbers = re.fullmatch(r"(\d{1,18}) (\d{1,18})", f"{first} {second}")
    return numbers is not None and int(numbers[2]) == int(numbers[1]) + 1


def _splice(text: str, table: Table, edits: Edits, *, marked: bool) -> str:
    """Make the edits in the text. `marked` is as for `guard`."""
    delimiter, positions = table.layout.delimiter, table.layout.positions
    lines = table.row_numbers.lines or table.row_numbers.numbers
    starts = [0, *(found.end() for found in _LINE_END.finditer(text)), len(text)]
    mark = re.escape(delimiter)
    cell = re.compile(rf' *"(?:[^"]|"")*+" *(?={mark}|[\r\n]|\Z)|[^{mark}\r\n]*')

    def record(row: int) -> tuple[int, list[str]]:
        """Where a row starts, and its cells as they are typed."""
        start = at = starts[lines[row] - 1]
        limit = len(text) if table.row_numbers.lines else starts[lines[row]]
        cells = []
        while found := cell.match(text, at, limit):
            cells.append(found[0])
            if not text.startswith(delimiter, found.end()):
                break
            at = found.end() + 1
        return start, cells

    def with_cells(typed: list[str], cells: Mapping[int, str]) -> str:
        typed = typed + [""] * (max(map(positions.__getitem__, cells)) + 1 - len(typed))
        for column, value in cells.items():
            typed[positions[column]] = _quote(
                guard(value, marked=marked), delimiter, always="\n" in "".join(cells.values())
            )
        return delimiter.join(typed)

    parts, done = [], 0
    if edits.removed:
        for start, typed in map(record, sorted(edits.removed)):
            parts.append(text[done:start])
            done = start + len(delimiter.join(typed))
            done = found.end() if (found := _LINE_END.match(text, done)) else done
        return "".join([*parts, text[done:]])
    for row, cells in sorted(edits.changed.items()):
        start, typed = record(row)
        parts += [text[done:start], with_cells(typed, cells)]
        done = start + len(delimiter.join(typed))
    # New rows follow the last one, above any totals or notes.
    start, typed = record(len(table.rows) - 1)
    end = max(done, start + len(delimiter.join(typed)))
    line_end = found[0] if (found := _LINE_END.search(text)) else "\n"
    blank = [""] * max(len(typed), positions[-1] + 1)
    added = (
        # Quoting all of a row that spans lines tells it from a stray quote that swallows rows.
        with_cells(blank, dict(enumerate(row)) if "\n" in "".join(row) else filled_cells(row))
        for row in edits.added
    )
    return "".join([*parts, text[done:end], *(line_end + row for row in added), text[end:]])


def _quote(value: str, delimiter: str, *, always: bool) -> str:
    special = ',;|\t"\r' if delimiter == _ONE_COLUMN else f'{delimiter}"\r'
    needs_quotes = always or any(char in value for char in special)
    return '"' + value.replace('"', '""') + '"' if needs_quotes else value
