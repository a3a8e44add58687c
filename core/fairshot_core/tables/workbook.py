"""Excel workbooks."""

import io
import logging
import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from openpyxl import Workbook, load_workbook
from openpyxl.cell import WriteOnlyCell

from fairshot_core.errors import InputError
from fairshot_core.tables.cells import cell_text, encodable
from fairshot_core.tables.header import Row, filled, find_header, is_blank, relevance
from fairshot_core.tables.layout import Grid, locate, square
from fairshot_core.tables.table import Table

_MAX_ROWS = 1_048_576
_MAX_CELL_CHARACTERS = 32_767
# Characters that XML cannot carry are stored as _xHHHH_ (ECMA-376, ST_Xstring).
# No program escapes any other, so "col_x1234_y" is meant as it stands.
_ESCAPED = re.compile(r"_x((?i:00[01][0-9A-F]|005F|D[89A-F][0-9A-F]{2}|FFF[EF]))_")
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_MERGED_DOWNWARDS = re.compile(rb'mergeCell ref="[A-Z]+(\d+):[A-Z]+(?!\1")')
_FORMULA_WITHOUT_VALUE = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)

log = logging.getLogger(__name__)


def read_workbook(raw: bytes, source: str, expected: Sequence[str]) -> Table:
    """Read the visible sheet with the most expected names, and of several such the longest."""
    try:
        sheets = _load(raw, source)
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
            is_table = length > 0 and (header.matches > 0 or len(filled(names)) > 1)
            ranks[name] = (is_table, relevance(names, expected), length)
    if len(ranks) < 2:
        only = next(iter(ranks), "")
        return square(locate(Grid(source, sheets.get(only, [])), expected)).found_in(sheet=only)
    chosen = max(ranks, key=ranks.__getitem__)
    if skipped := [name for name, (is_table, *_) in ranks.items() if is_table and name != chosen]:
        log.warning(
            f"{source} has several sheets that could hold the data. Only {chosen!r} was read, "
            f"not {', '.join(map(repr, skipped))}. To use another, save it as a file of its own."
        )
    grid = Grid(f"{source}, sheet {chosen!r}", sheets[chosen])
    return square(locate(grid, expected)).found_in(sheet=chosen)


def write_workbook(path: Path, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    stored = [[escaped(text) for text in row] for row in (columns, *rows)]
    longest = max((len(text) for row in stored for text in row), default=0)
    if len(stored) > _MAX_ROWS or longest > _MAX_CELL_CHARACTERS:
        raise InputError(
            f"An .xlsx file holds {_MAX_ROWS:,} rows and {_MAX_CELL_CHARACTERS:,} characters a "
            f"cell, and this table needs {len(stored):,} and {longest:,}. Write a .csv file."
        )
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("data")
    for row in stored:
        sheet.append([_string_cell(sheet, text) if text else None for text in row])
    workbook.save(path)


def _load(raw: bytes, source: str) -> dict[str, list[Row]]:
    merged = uncalculated = None
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                xml = archive.read(name)
                merged = merged or _MERGED_DOWNWARDS.search(xml)
                if b"<f" in xml:
                    uncalculated = uncalculated or _FORMULA_WITHOUT_VALUE.search(xml)
    if uncalculated:
        log.warning(
            f"{source} has formulas with no saved result, as in cell {uncalculated[1].decode()}. "
            "They were read as empty. Open the file in a spreadsheet program and save it."
        )
    # Only the slower, full mode knows of merged cells. Warnings are about styles and extensions.
    with (
        warnings.catch_warnings(action="ignore"),
        closing(load_workbook(io.BytesIO(raw), read_only=not merged, data_only=True)) as workbook,
    ):
        visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        return {sheet.title: _rows(sheet, merged=bool(merged)) for sheet in visible}


def _rows(sheet: Any, *, merged: bool) -> list[Row]:
    if not merged:
        sheet.reset_dimensions()  # Some programs record a size that is too small.
    rows = [[_text(cell) for cell in row] for row in sheet.iter_rows()]
    for area in sheet.merged_cells.ranges if merged else ():
        column = area.min_col - 1
        for row in rows[area.min_row : area.max_row]:
            row[column] = rows[area.min_row - 1][column]
    return [tuple(row) for row in rows]


def _text(cell: Any) -> str:
    if cell.data_type == "e":  # Such as #N/A from a look-up that found nothing.
        return ""
    if isinstance(cell.value, str):
        return encodable(_ESCAPED.sub(lambda found: chr(int(found[1], 16)), cell.value))
    text = cell_text(cell.value)
    if text.isdigit() and not cell.number_format.strip("0"):
        return text.zfill(len(cell.number_format))
    return text


def escaped(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _string_cell(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # openpyxl would store "=1+1" as a formula.
    return cell
