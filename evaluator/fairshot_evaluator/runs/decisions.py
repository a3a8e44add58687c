"""The columns beside a file's predictions that say how each was decided, and how sure it is.

Other programs use the same names for other things. So a bad value is an error only in columns that
Fairshot wrote, and anyone else's column is used only if all of its values fit.
"""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from fairshot_core.columns import ADDED, DECISION, decision_columns
from fairshot_core.errors import InputError
from fairshot_core.label_sets import SEPARATOR, split_set
from fairshot_core.tables import Table
from fairshot_core.tables.table import EMPTY_LIST, clean_cell
from fairshot_evaluator.replay.client import FILTERED, OK, POOL, SOURCES, STATUSES, UNPARSED

PREDICTION = "prediction"
LABELS, CONFIDENCE, SOURCE, STATUS, ASKED, ERROR = ADDED

_UNKNOWN = frozenset({"", "none", "null", "nan", "na", "n/a"})
# How other programs fill an `error` column when there was none.
_NO_ERROR = _UNKNOWN | {"false", "0", "0.0", "no"}
_TRUTHS = ("true", "false")
_LONGEST_VALUE = 40

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class FileDecisions:
    """What a file says of its predictions. A column that it lacks is empty."""

    confidence: Sequence[float | None]
    sources: Sequence[str]
    statuses: Sequence[str]
    asked: Sequence[bool]
    errors: Sequence[str]

    def was_decided(self, row: int) -> bool:
        """Tell whether an empty prediction says that no label applies, rather than nothing."""
        if self.errors and is_error(self.errors[row]):
            return False
        status = self.statuses[row] if self.statuses else OK
        source = self.sources[row] if self.sources else None
        if status in (UNPARSED, FILTERED):
            return source == POOL
        return bool(status) or source is None


def is_error(cell: str) -> bool:
    """Tell whether an `error` column's cell reports one, whatever program wrote it."""
    return cell.strip().casefold() not in _NO_ERROR


def lists_several(table: Table, prediction_at: int) -> bool:
    """Tell whether the `labels` that Fairshot wrote beside the predictions are sets."""
    positions = _positions(table, prediction_at)
    if not positions.keys() >= set(DECISION):
        return False
    pairs = {(row[prediction_at], row[positions[LABELS]]) for row in table.rows}
    return any(
        labels == EMPTY_LIST or (SEPARATOR in cell and labels == as_cell(split_set(cell)))
        for cell, labels in pairs
    )


def as_cell(value: str | Sequence[str] | float | bool | None) -> str:
    """Write a part of a decision: a word as it is, None as nothing, and the rest as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def read_decisions(table: Table, prediction_at: int, rows: Sequence[int]) -> FileDecisions:
    """Read, for some `rows`, the columns that go with the predictions at `prediction_at`."""
    positions = _positions(table, prediction_at)
    reader = _ColumnReader(table, positions, rows)
    sources, statuses, confidence = [], [], []
    # Another column of predictions, such as `backend_prediction`, does not share these.
    if (
        table.find(PREDICTION) in (None, prediction_at)
        or positions.get(LABELS) == prediction_at + 1
    ):
        sources, statuses = reader.choices(SOURCE, SOURCES), reader.choices(STATUS, STATUSES)
        confidence = reader.confidence()
    asked = []
    if sources and statuses:
        said = reader.choices(ASKED, _TRUTHS) or [""] * len(rows)
        asked = [
            cell == "true" if cell else (source, status) != (POOL, OK)
            for cell, source, status in zip(said, sources, statuses, strict=True)
        ]
    if not statuses and any(cells := [cell.lower() for cell in reader.cells(STATUS)]):
        statuses = [cell if cell in (UNPARSED, FILTERED) else "" for cell in cells]
    errors = reader.cells(ERROR)
    return FileDecisions(
        confidence=confidence,
        sources=sources,
        statuses=statuses,
        asked=asked,
        errors=errors if any(errors) else (),
    )


def _positions(table: Table, prediction_at: int) -> dict[str, int]:
    """Find the columns where `classify` puts them, whatever their numbers, or else by name."""
    added = decision_columns(table)
    if prediction_at in added:
        return added[prediction_at]
    others = {at for found in added.values() for at in found.values()}
    named = {name: table.find(name) for name in ADDED}
    return {name: at for name, at in named.items() if at is not None and at not in others}


class _ColumnReader:
    """Reads the columns at some positions, and refuses or ignores one that has a bad value."""

    def __init__(self, table: Table, positions: Mapping[str, int], rows: Sequence[int]) -> None:
        self._table = table
        self._positions = positions
        self._rows = rows
        sources = set(self.cells(SOURCE)) if set(DECISION) <= positions.keys() else set()
        self._is_fairshots = not sources.isdisjoint(SOURCES)

    def cells(self, name: str) -> list[str]:
        if (at := self._positions.get(name)) is None:
            return []
        return [self._table.rows[row][at].strip() for row in self._rows]

    def choices(self, name: str, allowed: Collection[str]) -> list[str]:
        cells = [cell.lower() for cell in self.cells(name)]
        fitting = {"", *allowed}
        bad = next((row for row, cell in enumerate(cells) if cell not in fitting), None)
        if bad is not None and self._is_fairshots:
            raise self._error(name, bad, f"one of {', '.join(allowed)}")
        return cells if bad is None and any(cells) else []

    def confidence(self) -> list[float | None]:
        numbers: list[float | None] = []
        wanted = "a number from 0 to 1"
        for row, cell in enumerate(self.cells(CONFIDENCE)):
            try:
                numbers.append(_probability(cell))
            except ValueError:
                if self._is_fairshots:
                    raise self._error(CONFIDENCE, row, wanted) from None
                log.warning(
                    f"{self._problem(CONFIDENCE, row, wanted)} So that column is not used. For "
                    "figures on confidence, fill it with each prediction's chance of being right."
                )
                return []
        return numbers if any(number is not None for number in numbers) else []

    def _error(self, name: str, row: int, wanted: str) -> InputError:
        return InputError(f"{self._problem(name, row, wanted)} Correct the cell, or empty it.")

    def _problem(self, name: str, row: int, wanted: str) -> str:
        table, at, index = self._table, self._positions[name], self._rows[row]
        value = table.rows[index][at][:_LONGEST_VALUE]
        return f"{table.place(index)}: {table.columns[at]!r} holds {value!r}, and not {wanted}."


def _probability(cell: str) -> float | None:
    if clean_cell(cell).lower() in _UNKNOWN:
        return None
    number = float(cell.replace(",", "."))  # As a spreadsheet saves it in many countries.
    if not 0 <= number <= 1:
        raise ValueError(cell)
    return number
