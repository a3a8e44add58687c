"""Edits to one sheet of a workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from copy import copy
from typing import Any

from openpyxl import load_workbook
from openpyxl.worksheet.cell_range import CellRange

from fairshot_core.tables.editing.edits import Edits, Rewrite, typed_like
from fairshot_core.tables.table import Table
from fairshot_core.tables.workbook import escaped

_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_LONGEST_EXACT_NUMBER = 15
_REBUILT = {"xl/sharedStrings.xml"}  # Its texts may be saved in their cells instead.


def rewrites(raw: bytes, table: Table, edits: Edits) -> Iterator[Rewrite]:
    """With the formulas, and then, for a table that depends on them, with their results."""
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        parts = {name for name in archive.namelist() if not name.endswith("/")}
        sheets = [archive.read(name) for name in parts if name.startswith("xl/worksheets/")]
    has_formulas = any(map(_FORMULA.search, sheets))
    has_macros = "xl/vbaProject.bin" in parts
    for as_values in (False, True) if has_formulas else (False,):
        saved = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            workbook = load_workbook(
                io.BytesIO(raw), data_only=as_values, rich_text=True, keep_vba=has_macros
            )
            moved = _edit(workbook[table.origin.sheet], table, edits)
            workbook.save(saved)
        with zipfile.ZipFile(saved) as archive:
            dropped = parts - set(archive.namelist()) - _REBUILT
        has_extras = any(b"<extLst" in it or b"<drawing" in it for it in sheets)
        losses = {
            "formulas are replaced by their results": as_values,
            "formulas have no results until it is next opened and saved": (
                has_formulas and not as_values
            ),
            "the rows under the table move down, and nothing that refers to them follows": moved,
            "charts, pictures or other extras may be lost": bool(dropped) or has_extras,
        }
        yield Rewrite(saved.getvalue(), "; ".join(it for it in losses if losses[it]) or None)


def _edit(sheet: Any, table: Table, edits: Edits) -> bool:
    """Returns whether rows had to move."""
    numbers, positions = table.places.numbers, table.origin.positions
    last = numbers[len(table.rows) - 1]
    for row, cells in edits.changed.items():
        for column, text in cells.items():
            _unmerge(sheet, numbers[row], positions[column] + 1)
            cell = sheet.cell(numbers[row], positions[column] + 1)
            _fill(cell, text, cell if cell.value is not None else sheet.cell(last, cell.column))
    below = sheet.iter_rows(min_row=last + 1, values_only=True)
    moves = bool(edits.added) and any(value is not None for row in below for value in row)
    if moves:
        sheet.insert_rows(last + 1, len(edits.added))
    for number, added in enumerate(edits.added, last + 1):
        for position, text in zip(positions, added, strict=True):
            cell, above = sheet.cell(number, position + 1), sheet.cell(last, position + 1)
            cell._style = copy(above._style)
            _fill(cell, text, above)
    tables = sheet.tables.values()
    for ranged in (sheet.auto_filter, *tables, *(it.autoFilter for it in tables)):
        if (
            ranged
            and ranged.ref
            and (area := CellRange(ranged.ref)).max_row >= last >= area.min_row
        ):
            area.expand(down=len(edits.added))
            ranged.ref = area.coord
    return moves


def _fill(cell: Any, text: str, like: Any) -> None:
    value = typed_like(text, like.value) if len(text) <= _LONGEST_EXACT_NUMBER else text
    if isinstance(value, int | float) and not like.is_date:
        cell.value = value
    elif text:
        cell.value = escaped(text)
        cell.data_type = "s"  # openpyxl would store "=1+1" as a formula.


def _unmerge(sheet: Any, row: int, column: int) -> None:
    """Give each row of a cell that was merged downwards a value of its own."""
    for area in list(sheet.merged_cells.ranges):
        if area.min_row <= row <= area.max_row and area.min_col <= column <= area.max_col:
            sheet.unmerge_cells(area.coord)
            first = sheet.cell(area.min_row, area.min_col)
            for number in range(area.min_row + 1, area.max_row + 1):
                cell = sheet.cell(number, area.min_col, first.value)
                cell.data_type = first.data_type
