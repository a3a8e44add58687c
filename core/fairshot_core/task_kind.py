"""Telling from a file whether its texts have one label each, or any number.

A wrong guess either drops the rows with several labels, or takes unlabelled rows for texts that
have none. So only a plain case is decided here, and the user is asked about the others.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter

from fairshot_core.columns import (
    choose_columns,
    label_positions,
    listed,
    possible_labels,
    possible_ticks,
)
from fairshot_core.config import Columns
from fairshot_core.errors import InputError
from fairshot_core.gold import read_label_sets, separator_in, yes_or_no
from fairshot_core.label_sets import SEPARATOR
from fairshot_core.labels import split_labels
from fairshot_core.names import Names, name_key
from fairshot_core.tables import Table
from fairshot_core.tables.reading import suppress_warnings
from fairshot_core.tables.table import clean_cell

# Fewer joined rows than both of these may be slips.
_MIN_JOINED_ROWS, _MIN_JOINED_SHARE = 3, 0.02
_MIN_EMPTY_ROWS, _MIN_EMPTY_SHARE = 10, 0.2
_MIN_TICK_SHARE = 0.75
_MIN_TICK_COLUMNS = 3
"""Two yes-or-no columns are as likely to be a label and something else."""


class AmbiguousKindError(InputError):
    """A file could be of either kind of task. A command on a terminal asks, and tries again."""

    def __init__(self, finding: str) -> None:
        super().__init__(
            f"{finding} If a text can have several labels or none, add --multi-label. If each has "
            "exactly one, add --single-label."
        )
        self.finding = finding


@dataclass(frozen=True, slots=True)
class SignOfSeveral:
    """Something in a file which suggests that a text can have several labels, or none."""

    finding: str
    joined: bool
    """Whether some row seems to have several."""
    certain: bool = False


def choose_columns_and_kind(
    table: Table, named: Columns, multi_label: bool | None, labels: Sequence[str] = ()
) -> tuple[Columns, bool]:
    """Complete `named` as `choose_columns` does, and tell whether the task is multi-label.

    Unless `multi_label` says so already, a file that leaves it open raises `AmbiguousKindError`.
    """
    ticks = () if named.label else _tick_columns(table, named, labels)
    by_ticks = named.model_copy(update={"label": ticks})
    try:
        columns = choose_columns(table, named)
        if multi_label and len(ticks) > 1 and columns.label in ticks:  # Such as `spam_label`.
            columns = choose_columns(table, by_ticks)
    except InputError:
        if len(ticks) < 2:
            raise
        columns = choose_columns(table, by_ticks)
        is_plain = len(ticks) >= _MIN_TICK_COLUMNS and not possible_labels(table, columns)
        if not (multi_label or is_plain or _is_one_hot(table, columns)):
            raise
    if multi_label is not None:
        return columns, multi_label
    sign = sign_of_several(table, label_positions(table, columns, forgiving=False), labels)
    if sign and not sign.certain:
        raise AmbiguousKindError(sign.finding)
    return columns, sign is not None


def sign_of_several(
    table: Table, positions: Sequence[int], labels: Sequence[str] = ()
) -> SignOfSeveral | None:
    """Look at a file's label column, or its yes-or-no columns. Known `labels` are never lists."""
    if len(positions) > 1:
        several = any(size > 1 for size in _set_sizes(table, positions))
        names = listed([table.columns[at] for at in positions], 5)
        finding = f"In {table.source}, no row has a yes in more than one of {names}."
        return SignOfSeveral(finding, joined=several, certain=several)
    cells = [clean_cell(row[positions[0]]) for row in table.rows]
    with suppress(ValueError):  # It holds no labels at all, which the reader will say.
        return _joined_cells(table, cells, Names(labels)) or _empty_cells(table, positions, cells)
    return None


def _joined_cells(table: Table, cells: Sequence[str], known: Names) -> SignOfSeveral | None:
    lists = split_labels(cells, known)
    several = {cell for cell, own in lists.items() if len(own) > 1}
    joined = several or _recombined([cell for cell in lists if not known.find(cell)])
    if not (rows := [at for at, cell in enumerate(cells) if cell in joined]):
        return None
    finding = (
        f"{len(rows):,} of {len(cells):,} rows seem to have several labels. The first is "
        f"{table.place(rows[0])}, with {cells[rows[0]][:60]!r}."
    )
    many = len(rows) >= max(_MIN_JOINED_ROWS, _MIN_JOINED_SHARE * len(cells))
    is_plain = separator_in(several) in (SEPARATOR, "#")
    return SignOfSeveral(finding, joined=True, certain=many and is_plain)


def _recombined(cells: Sequence[str]) -> set[str]:
    """Find the cells, such as `a, b` beside `a, c` and `b, c`, whose parts each come again."""
    if (separator := separator_in(cells)) not in (SEPARATOR, "|", ","):
        return set()
    parts = {cell: set(map(name_key, cell.split(separator))) for cell in cells}
    uses = Counter(part for own in parts.values() for part in own)
    return {
        cell for cell, own in parts.items() if len(own) > 1 and min(map(uses.__getitem__, own)) > 1
    }


def _empty_cells(
    table: Table, positions: Sequence[int], cells: Sequence[str]
) -> SignOfSeveral | None:
    # Empty cells below the last label are where somebody stopped.
    last = max((at for at, cell in enumerate(cells) if cell), default=0)
    ballots = table.layout.ballots.get(table.columns[positions[0]])
    # In an export, only those count that somebody finished without ticking anything.
    blank = [
        at
        for at, cell in enumerate(cells)
        if not cell and (not ballots or (ballots[at] and not any(ballots[at])))
    ]
    among = sum(at < last for at in blank)
    if among < max(_MIN_EMPTY_ROWS, _MIN_EMPTY_SHARE * last) or len(set(cells) - {""}) < 2:
        return None
    finding = (
        f"{len(blank):,} of {len(cells):,} rows in {table.source} have an empty label. That may "
        "mean that none applies, or that they are not labelled yet and are to be left out."
    )
    return SignOfSeveral(finding, joined=False)


def _tick_columns(table: Table, named: Columns, labels: Sequence[str]) -> tuple[str, ...]:
    """List the columns that hold yeses, noes and blanks, and are among any `labels`.

    One bad cell does not disqualify a column, which would lose its label. The reader names it.
    """
    found = []
    for name in possible_ticks(table, named):
        cells = Counter(map(itemgetter(table.columns.index(name)), table.rows))
        filled = sum(n for cell, n in cells.items() if cell.strip())
        ticks = sum(n for cell, n in cells.items() if yes_or_no(cell) is not None)
        if ticks >= _MIN_TICK_SHARE * filled and (Names(labels).find(name) if labels else ticks):
            found.append(name)
    return tuple(found)


def _is_one_hot(table: Table, columns: Columns) -> bool:
    return _set_sizes(table, label_positions(table, columns, forgiving=False)) == {1}


def _set_sizes(table: Table, positions: Sequence[int]) -> set[int]:
    with suppress_warnings():
        return {len(own) for own in read_label_sets(table, positions) if own is not None}
