"""Reading, writing and editing Excel workbooks."""

import io
import logging
import re
import warnings
import zipfile
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import copy
from typing import Any, BinaryIO

from openpyxl import Workbook, load_workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.drawing.spreadsheet_drawing import SpreadsheetDrawing
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.worksheet._writer import WorksheetWriter
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.writer.excel import ExcelWriter

from fairshot_core.errors import InputError
from fairshot_core.tables.layout import (
    Grid,
    find_header,
    is_blank,
    locate_table,
    non_empty_cells,
    normalize_table,
    relevance,
)
from fairshot_core.tables.table import (
    MAX_CELL_CHARACTERS,
    Edits,
    Rewrite,
    Row,
    Table,
    TooLargeError,
    cell_text,
    check_unpacked,
    long_cell_error,
    parse_like,
    replace_surrogates,
)

_MAX_ROWS = 1_048_576
_MAX_WRITTEN_CHARACTERS = 32_767
_MERGED_ROWS_PAST_THE_END = 20
_BLOCK_BYTES = 1 << 22
_BYTES_PER_ELEMENT = 32  # An empty one is four bytes of XML, but far more once it is parsed.
# Characters that XML cannot carry are stored as _xHHHH_ (ECMA-376, ST_Xstring).
# No program escapes any other, so "col_x1234_y" is meant as it stands.
_ESCAPED = re.compile(r"_x((?i:00[01][0-9A-F]|005F|D[89A-F][0-9A-F]{2}|FFF[EF]))_")
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_FORMULA_WITHOUT_VALUE = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)

_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_ROW_NUMBER = re.compile(rb'<(?:\w+:)?row [^>]*?\br="(\d+)"')
_RANGE = re.compile(rb'(<(?:\w+:)?(?:mergeCell|hyperlink) [^>]*?\bref=")([A-Z]+\d+:[A-Z]+\d+)"')
_MAX_CELLS_IN_RANGES = 100_000
_LONG_RANGE_ROWS = 1000
_MAX_EXACT_DIGITS = 15
_REBUILT = {"xl/sharedStrings.xml"}  # Its texts may be saved in their cells instead.

log = logging.getLogger(__name__)


def read_workbook(raw: bytes, source: str, expected: Sequence[str]) -> Table:
    """Read the visible sheet with the most expected names, and of several such the longest."""
    try:
        sheets = _load_sheets(raw, source)
    except TooLargeError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(
            f"{source} is not an Excel workbook, or is damaged. If it is an archive, unpack it; "
            "if it comes from another spreadsheet program, save it as .xlsx or CSV."
        ) from error
    ranks = {}
    for name, rows in sheets.items():
        if header := find_header(rows, expected):
            names = rows[header.position]
            length = sum(not is_blank(row) for row in rows[header.position + 1 :])
            is_table = length > 0 and (header.matches > 0 or len(non_empty_cells(names)) > 1)
            ranks[name] = (is_table, relevance(names, expected), length)
    if len(ranks) < 2:
        only = next(iter(ranks), "")
        return normalize_table(
            locate_table(Grid(source, sheets.get(only, [])), expected)
        ).with_layout(sheet=only)
    chosen = max(ranks, key=ranks.__getitem__)
    if skipped := [name for name, (is_table, *_) in ranks.items() if is_table and name != chosen]:
        log.warning(
            f"{source} has several sheets that could hold the data. Only {chosen!r} was read, "
            f"not {', '.join(map(repr, skipped))}. To use another, save it as a file of its own."
        )
    grid = Grid(f"{source}, sheet {chosen!r}", sheets[chosen])
    return normalize_table(locate_table(grid, expected)).with_layout(sheet=chosen)


def write_workbook(file: BinaryIO, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Write a workbook of one sheet, with every cell as text."""
    stored = [[_escape(text) for text in row] for row in (columns, *rows)]
    longest = max((len(text) for row in stored for text in row), default=0)
    if len(stored) > _MAX_ROWS or longest > _MAX_WRITTEN_CHARACTERS:
        raise InputError(
            f"An .xlsx file holds {_MAX_ROWS:,} rows and {_MAX_WRITTEN_CHARACTERS:,} characters a "
            f"cell, and this table needs {len(stored):,} and {longest:,}. Write a .csv file."
        )
    workbook = Workbook(write_only=True)
    sheet: Any = workbook.create_sheet("data")
    sheet._writer = WorksheetWriter(sheet, io.BytesIO())
    sheet._writer.write_top()
    for row in stored:
        sheet.append([_string_cell(sheet, text) if text else None for text in row])
    sheet.close()
    _save(workbook, file)


def edit_workbook(raw: bytes, table: Table, edits: Edits) -> Iterator[Rewrite]:
    """Yield the workbook with one sheet edited, and the other sheets and styles kept.

    The first result keeps the formulas. The second, for a table that depends on them, has their
    results in their place.
    """
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    whole = {name: xml for name, xml in parts.items() if name.startswith("xl/worksheets/")}
    cut = {name: _shorten_ranges(xml) for name, xml in whole.items()}
    sheets = list(cut.values())
    ranges = (CellRange(found[2].decode()).size for xml in sheets for found in _RANGE.finditer(xml))
    if sum(size["rows"] * size["columns"] for size in ranges) > _MAX_CELLS_IN_RANGES:
        return
    if cut != whole:
        raw = _zip(parts | cut)
    has_formulas = any(map(_FORMULA.search, sheets))
    has_macros = "xl/vbaProject.bin" in parts
    for as_values in (False, True) if has_formulas else (False,):
        saved = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            workbook = load_workbook(
                io.BytesIO(raw), data_only=as_values, rich_text=True, keep_vba=has_macros
            )
            moved = _edit_sheet(workbook[table.layout.sheet], table, edits)
            _save(workbook, saved)
        with zipfile.ZipFile(saved) as archive:
            dropped = parts.keys() - set(archive.namelist()) - _REBUILT
        has_extras = any(b"<extLst" in sheet or b"<drawing" in sheet for sheet in sheets)
        losses = {
            "formulas are replaced by their results": as_values,
            "formulas have no results until it is next opened and saved": (
                has_formulas and not as_values
            ),
            "the rows under the table move, and nothing that refers to them follows": moved,
            "cells that were merged far past the last row now end there": cut != whole,
            "charts, pictures or other extras may be lost": bool(dropped) or has_extras,
        }
        yield Rewrite(saved.getvalue(), "; ".join(loss for loss in losses if losses[loss]) or None)


def _load_sheets(raw: bytes, source: str) -> dict[str, list[Row]]:
    if uncalculated := _scan_archive(raw, source):
        log.warning(
            f"{source} has formulas with no saved result, as in cell {uncalculated}. "
            "They were read as empty. Open the file in a spreadsheet program and save it."
        )
    with (
        warnings.catch_warnings(action="ignore"),  # They are about styles and extensions.
        closing(load_workbook(io.BytesIO(raw), read_only=True, data_only=True)) as workbook,
    ):
        visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        return {sheet.title: _read_sheet(sheet, source, len(raw)) for sheet in visible}


def _scan_archive(raw: bytes, source: str) -> str | None:
    """Check the size of the archive's parts, and find the first formula with no result."""
    found, elements, tail = None, 0, b""
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        parts = archive.infolist()
        check_unpacked(source, packed=len(raw), unpacked=sum(part.file_size for part in parts))
        for part in parts:
            with archive.open(part) as file:  # Reading fails if the part misstates its size.
                while block := file.read(_BLOCK_BYTES):
                    elements += block.count(b"/>") + block.count(b"</")
                    check_unpacked(source, packed=len(raw), unpacked=elements * _BYTES_PER_ELEMENT)
                    if part.filename.startswith("xl/worksheets/") and b"<f" in tail + block:
                        found = found or _FORMULA_WITHOUT_VALUE.search(tail + block)
                    tail = block[-10_000:]
    return found[1].decode() if found else None


def _read_sheet(sheet: Any, source: str, packed: int) -> list[Row]:
    """Read the rows. Only filled cells cost time, whatever size the sheet claims to have."""
    rows: list[list[str]] = []
    characters = cells = 0

    def put(number: int, column: int, text: str) -> None:
        nonlocal characters, cells
        if number > len(rows):
            if number > _MAX_ROWS:
                raise ValueError("No sheet has so many rows.")
            rows.extend([] for _ in range(number - len(rows)))
        row = rows[number - 1]
        if column > len(row):
            cells += column - len(row)
            row += [""] * (column - len(row))
        row[column - 1] = text
        characters += len(text)

    # openpyxl's public ways to read a sheet make an object for each empty or merged cell.
    with sheet._get_source() as xml:
        parser = _sheet_parser(sheet, xml)
        for number, stored in parser.parse():
            for column, text in _non_empty_cells(sheet, stored):
                if len(text) > MAX_CELL_CHARACTERS:
                    raise long_cell_error(f"{source}, row {number}")
                put(number, column, text)
            check_unpacked(source, packed=packed, unpacked=characters, cells=cells)
            parser.row_dimensions.clear()  # A formatted column can have a million empty rows.
    end = len(rows)
    for area in parser.merged_cells.mergeCell if parser.merged_cells else ():
        first = rows[area.min_row - 1] if area.min_row <= end else []
        if area.min_col <= len(first) and (text := first[area.min_col - 1]):
            # A merge of a whole column runs on for a million rows under the table.
            last = area.max_row if area.max_row <= end + _MERGED_ROWS_PAST_THE_END else end
            for number in range(area.min_row + 1, last + 1):
                put(number, area.min_col, text)
                check_unpacked(source, packed=packed, unpacked=characters, cells=cells)
    return [tuple(row) for row in rows]


def _sheet_parser(sheet: Any, xml: BinaryIO) -> Any:
    return WorkSheetParser(
        xml,
        sheet._shared_strings,
        data_only=True,
        epoch=sheet.parent.epoch,
        date_formats=sheet.parent._date_formats,
        timedelta_formats=sheet.parent._timedelta_formats,
    )


def _non_empty_cells(sheet: Any, stored: Sequence[dict[str, Any]]) -> Iterator[tuple[int, str]]:
    for cell in stored:
        if cell["value"] is not None and (text := _cell_to_text(ReadOnlyCell(sheet, **cell))):
            yield cell["column"], text


def _cell_to_text(cell: Any) -> str:
    if cell.data_type == "e":  # Such as #N/A from a look-up that found nothing.
        return ""
    if isinstance(cell.value, str):
        return replace_surrogates(_ESCAPED.sub(lambda found: chr(int(found[1], 16)), cell.value))
    text = cell_text(cell.value)
    if text.isdigit() and not cell.number_format.strip("0"):
        return text.zfill(len(cell.number_format))
    return text


def _escape(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _string_cell(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # openpyxl would store "=1+1" as a formula.
    return cell


def _save(workbook: Workbook, file: BinaryIO) -> None:
    _InMemoryWriter(workbook, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED)).save()


class _InMemoryWriter(ExcelWriter):
    """Saves without openpyxl's temporary files, which would outlast a killed command."""

    def write_worksheet(self: Any, ws: Any) -> None:
        ws._drawing = SpreadsheetDrawing()
        ws._drawing.charts, ws._drawing.images = ws._charts, ws._images
        writer: Any = ws._writer if self.workbook.write_only else WorksheetWriter(ws, io.BytesIO())
        if not self.workbook.write_only:
            writer.write()
        ws._rels = writer._rels
        self._archive.writestr(ws.path[1:], writer.read())
        self.manifest.append(ws)


def _shorten_ranges(xml: bytes) -> bytes:
    """End whole-column ranges at the last row, as openpyxl makes an object for each cell."""
    end = max((int(found[1]) for found in _ROW_NUMBER.finditer(xml)), default=1)

    def shortened(found: re.Match[bytes]) -> bytes:
        area = CellRange(found[2].decode())
        if area.max_row <= end + _LONG_RANGE_ROWS:
            return found[0]
        area.max_row = max(area.min_row, end)
        return found[1] + area.coord.encode() + b'"'

    return _RANGE.sub(shortened, xml)


def _zip(parts: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return packed.getvalue()


def _edit_sheet(sheet: Any, table: Table, edits: Edits) -> bool:
    """Make the edits, and return whether the rows under the table had to move."""
    numbers, positions = table.row_numbers.numbers, table.layout.positions
    last = numbers[len(table.rows) - 1]
    for row, cells in edits.changed.items():
        for column, text in cells.items():
            _unmerge(sheet, numbers[row], positions[column] + 1)
            cell = sheet.cell(numbers[row], positions[column] + 1)
            _set_cell(cell, text, cell if cell.value is not None else sheet.cell(last, cell.column))
    moves = bool(edits.added) and _make_room(sheet, last, len(edits.added))
    if edits.removed:
        moves = _remove_rows(sheet, sorted(numbers[row] for row in edits.removed), last)
    for number, added in enumerate(edits.added, last + 1):
        for position, text in zip(positions, added, strict=True):
            cell, above = sheet.cell(number, position + 1), sheet.cell(last, position + 1)
            cell._style = copy(above._style)
            _set_cell(cell, text, above)
    tables = sheet.tables.values()
    for ranged in (sheet.auto_filter, *tables, *(table.autoFilter for table in tables)):
        if (
            ranged
            and ranged.ref
            and (area := CellRange(ranged.ref)).max_row >= last >= area.min_row
        ):
            area.max_row += len(edits.added) - len(edits.removed)
            ranged.ref = area.coord
    return moves


def _make_room(sheet: Any, last: int, rows: int) -> bool:
    """Move down what stands under row `last`, unless all of it is far away, and tell if it moved.

    openpyxl's `insert_rows` would create each empty cell on the way, up to billions of them.
    """
    below = sorted((place for place in sheet._cells if place[0] > last), reverse=True)
    near = (place for place in below if place[0] <= last + rows + _LONG_RANGE_ROWS)
    if all(sheet._cells[place].value is None for place in near):
        return False
    for place in below:
        sheet._move_cell(*place, rows, 0)
    return True


def _remove_rows(sheet: Any, numbers: Sequence[int], last: int) -> bool:
    """Close the gaps of these rows, and tell if anything under row `last` moved with that."""
    for area in list(sheet.merged_cells.ranges):
        if area.max_row >= numbers[0]:
            _unmerge(sheet, area.min_row, area.min_col)
    gone, moved = set(numbers), False
    for row, column in sorted(sheet._cells):
        if row in gone:
            del sheet._cells[row, column]
        elif row > numbers[0]:
            moved |= row > last and sheet._cells[row, column].value is not None
            sheet._move_cell(row, column, -bisect(numbers, row), 0)
    return moved


def _set_cell(cell: Any, text: str, like: Any) -> None:
    value = parse_like(text, like.value) if len(text) <= _MAX_EXACT_DIGITS else text
    if isinstance(value, int | float) and not like.is_date:
        cell.value = value
    elif text:
        cell.value = _escape(text)
        cell.data_type = "s"  # openpyxl would store "=1+1" as a formula.
    elif cell.value is not None:
        cell.value = None


def _unmerge(sheet: Any, row: int, column: int) -> None:
    """Give each row of a cell that was merged downwards a value of its own."""
    for area in list(sheet.merged_cells.ranges):
        if area.min_row <= row <= area.max_row and area.min_col <= column <= area.max_col:
            sheet.unmerge_cells(area.coord)
            first = sheet.cell(area.min_row, area.min_col)
            for number in range(area.min_row + 1, area.max_row + 1):
                cell = sheet.cell(number, area.min_col, first.value)
                cell.data_type = first.data_type
