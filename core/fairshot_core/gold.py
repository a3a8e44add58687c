"""Sets of labels in people's files: joined, in lists, or as one yes-or-no column for each label.

They are read in whatever form they were typed, and written back in the form that the file has.
"""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import TypeAlias

from fairshot_core.columns import MAX_LABELS, listed
from fairshot_core.errors import InputError
from fairshot_core.label_sets import NONE, SEPARATOR
from fairshot_core.labels import parse_list
from fairshot_core.names import Names, name_key
from fairshot_core.tables import Table
from fairshot_core.tables.exports import join_labels
from fairshot_core.tables.table import EMPTY_LIST, cell_text, clean_cell

TypedSet: TypeAlias = tuple[str, ...] | None
"""A row's labels as typed. None if nobody labelled it, and empty if none applies."""

_YES = (
    *("1", "yes", "true", "x", "y", "t", "✓", "✔", "☑", "✅"),
    *("ja", "wahr", "oui", "vrai", "sí", "si", "verdadero"),
)
_NO = ("0", "no", "false", "-", "n", "f", "☐", "nein", "falsch", "non", "faux", "falso")
# In the order in which they are tried. doccano joins with `#`, which joins nothing in `C#`.
_SEPARATORS = {
    SEPARATOR: re.compile("[;；]"),
    "|": re.compile(r"\|"),
    "\n": re.compile("\n"),
    "#": re.compile(r"(?<=\S)#(?=\w)"),
    ",": re.compile("[,，、]"),
}
_ANY_SEPARATOR = re.compile("|".join(pattern.pattern for pattern in _SEPARATORS.values()))
# A list without quotes, or a tuple or a set as Python or PostgreSQL writes it.
_LOOSE_LIST = re.compile(r"""\[(.*)\]|\{(.*)\}|(?:set)?\((['"].*|)\)""", re.DOTALL)
_VECTOR = re.compile(r"(?i)\[?(?:\s*(?:[01](?:\.0*)?|true|false)\s*(?:[,; \]]|$)){3,}")
_SPARSE_LABELS = 100
_UNLIKELY = 1e-4

log = logging.getLogger(__name__)


def read_label_sets(
    table: Table, positions: Sequence[int], known: Iterable[str] = ()
) -> list[TypedSet]:
    """Read each row's labels from one column, or from several yes-or-no columns.

    A `known` label is never taken apart.
    """
    if len(positions) > 1:
        return _read_yes_no_columns(table, positions)
    (position,) = positions
    votes = _ballots(table, position) or [(row[position],) for row in table.rows]
    cells = dict.fromkeys(cell for ballot in votes for cell in ballot)
    try:
        sets = split_cells(cells, Names(known))
    except ValueError as error:
        cell, problem = error.args
        at = next(at for at, ballot in enumerate(votes) if cell in map(clean_cell, ballot))
        raise InputError(f"{table.place(at)}: {table.columns[position]!r} {problem}") from None
    agreed = [
        sets[ballot[0]] if len(ballot) == 1 else _agreed([sets[cell] for cell in ballot])
        for ballot in votes
    ]
    if tied := [at for at, ballot in enumerate(votes) if len(ballot) > 1 and agreed[at] is None]:
        log.warning(
            f"On {len(tied):,} of {len(votes):,} texts the annotators are evenly split on a "
            f"label, so these count as not labelled. The first is {table.place(tied[0])}."
        )
    return agreed


def split_cells(cells: Collection[str], known: Names) -> dict[str, TypedSet]:
    """Map each distinct cell to its labels, or raise `ValueError(cell, problem)`.

    With no `known` labels, the column's own separator always parts them. Another one does so only
    where every part is a label, so `Arts, Crafts;Music` has two.
    """
    cleaned = {cell: clean_cell(cell) for cell in cells}
    own = _SEPARATORS[SEPARATOR if len(known) else separator_in(cleaned.values()) or SEPARATOR]

    def parts(cell: str) -> list[str]:
        if known.find(cell):
            return [cell]
        items = _list_items(cell)
        return list(filter(str.strip, own.split(cell))) if items is None else items

    first_pass = {cell: parts(cell) for cell in cleaned.values()}
    names = known if len(known) else Names(part for own in first_pass.values() for part in own)

    def loosened(part: str) -> list[str]:
        for pattern in () if known.find(part) else (*_SEPARATORS.values(), _ANY_SEPARATOR):
            pieces = list(filter(str.strip, pattern.split(part)))
            if pattern.search(part) and all(map(names.find, pieces)):
                return pieces
        return [part]

    def labels(cell: str) -> tuple[str, ...]:
        found = Names(piece for part in first_pass[cell] for piece in loosened(part))
        if cell == "-" and not known.find(cell):
            return ()
        if known.find(NONE) or not found.find(NONE):
            return tuple(found)
        if len(found) > 1:
            raise ValueError(cell, f"is {cell[:60]!r}, but `{NONE}` means that no label applies.")
        return ()

    # A spreadsheet's error, such as #N/A, does not say that no label applies.
    return {
        cell: None if cell.strip().startswith("#") and not clean else labels(clean)
        for cell, clean in cleaned.items()
    }


def separator_in(cells: Collection[str]) -> str | None:
    """Return what joins the labels in a column, if anything does. Lists count as `;`."""
    if any(map(_LOOSE_LIST.fullmatch, cells)):
        return SEPARATOR
    found = (name for name, pattern in _SEPARATORS.items() if any(map(pattern.search, cells)))
    return next(found, None)


def yes_or_no(cell: str) -> bool | None:
    """Read a tick as people type it. It is None for a blank, and for what is neither."""
    key = name_key(unicodedata.normalize("NFKC", cell).replace("\ufe0f", "").replace(",", "."))
    return True if key in _YES else False if key in _NO else None


def read_one_hot(table: Table, positions: Sequence[int]) -> list[str]:
    """Read a single-label task's yes-or-no columns, with "" for a row that has no yes."""
    sets = [own or () for own in _read_yes_no_columns(table, positions)]
    for at, own in enumerate(sets):
        if len(own) > 1:
            raise InputError(
                f"{table.place(at)} has the labels {listed(own, 5)}, and the task gives a text "
                "one. Keep one, or allow several with --multi-label or `multi_label = true`."
            )
    return [own[0] if own else "" for own in sets]


def blank_rows(table: Table, positions: Sequence[int]) -> list[int]:
    """List the rows whose cells are empty, unless the file says which of them were labelled."""
    if _ballots(table, positions[0]):
        return []
    return [
        at for at, row in enumerate(table.rows) if not any(row[own].strip() for own in positions)
    ]


def warn_of_blank_ending(table: Table, positions: Sequence[int]) -> None:
    """Point out last rows that count as having no label, and look as if nobody labelled them.

    They are far more than the rest of the file would explain, or hold one cell where others do not.
    """
    blank, start = set(blank_rows(table, positions)), len(table.rows)
    while start - 1 in blank:
        start -= 1
    if not 0 < start < len(table.rows) or (
        len(positions) > 1 and spells_out_none(table, positions)
    ):
        return
    ending = len(table.rows) - start
    by_chance = ((len(blank) - ending + 1) / (start + 2)) ** ending
    is_note = _filled(table.rows[-1]) == 1 < min(map(_filled, table.rows[:start]))
    if is_note or by_chance < _UNLIKELY or table.rows[-1][0].startswith("```"):
        log.warning(
            f"From {table.place(start)} on, the labels are empty, which means that none applies. "
            "If these rows are notes, or are not labelled yet, delete them."
        )


def spells_out_none(table: Table, positions: Sequence[int]) -> bool:
    """Tell whether a file has a word for no label, and so needs no empty cell to say that."""
    cells = {name_key(row[at]) for row in table.rows for at in positions}
    return not cells.isdisjoint(_NO if len(positions) > 1 else (NONE, EMPTY_LIST))


def set_writer(table: Table, positions: Sequence[int]) -> Callable[[Sequence[str]], dict[int, str]]:
    """Return a function that gives the cells for some labels, in the form that `table` has."""
    cells = Counter(row[at].strip() for row in table.rows for at in positions)
    if len(positions) > 1:
        yes, no = (
            next((cell for cell, _ in cells.most_common() if yes_or_no(cell) is side), usual)
            for side, usual in ((True, "1"), (False, "" if cells else "0"))
        )
        return lambda labels: {
            at: yes if Names(labels).find(table.columns[at]) else no for at in positions
        }
    is_export = bool(table.rows) and table.layout.format is None
    is_lists = any(cell.startswith("[") for cell in cells)
    separator = separator_in(cells) or SEPARATOR
    none = next((cell for cell in cells if name_key(cell) == NONE), "")
    if (is_export or is_lists) and not blank_rows(table, positions):
        none = EMPTY_LIST  # Beside nulls that mean none, it would make those mean "not labelled".

    def cell(labels: Sequence[str]) -> str:
        if is_export or is_lists:
            return (join_labels(labels) if is_export else cell_text(list(labels))) or none
        return separator.join(labels) or none

    return lambda labels: {positions[0]: cell(labels)}


def check_label_count(table: Table, position: int, labels: Sequence[str], rows: int) -> None:
    """Refuse a column that has no label at all, or so many that it must be the wrong one."""
    name = table.columns[position]
    if not labels:
        raise InputError(
            f"{table.source} has no label in {name!r}. Label some rows, or name another column "
            "with --label-column NAME."
        )
    if len(labels) > min(MAX_LABELS, max(_SPARSE_LABELS, rows / 2)):
        raise InputError(
            f"{table.source}: the label column {name!r} has {len(labels):,} different labels in "
            f"{rows:,} rows, such as {listed(labels[:2])}, so it is probably the wrong column. "
            "Name the right one with --label-column NAME. If these are the labels, list them in "
            "the task's `labels`."
        )


def _ballots(table: Table, position: int) -> Sequence[Sequence[str]]:
    """Return each row's answers, if the file tells a text with no label from an unlabelled one.

    An export does, and so does a column that has `[]` for the first, which leaves null the second.
    """
    name = table.columns[position]
    if name in table.layout.ballots or not (empty := table.layout.empty_lists.get(name)):
        return table.layout.ballots.get(name, ())
    numbered = zip(table.row_numbers.numbers, table.rows, strict=False)
    return [[row[position]] * bool(row[position] or number in empty) for number, row in numbered]


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _list_items(cell: str) -> list[str] | None:
    """Return the labels in a list, or None if the cell is no list."""
    if _VECTOR.fullmatch(cell):
        problem = f"is {cell[:60]!r}, which does not name its labels."
        raise ValueError(cell, f"{problem} Write their names, or give each a column of its own.")
    try:
        items = parse_list(cell)
    except ValueError:
        items = None
    if items is None or (cell.startswith("{") and ":" in cell):
        problem = "holds spans or other structures, not labels for the whole text."
        raise ValueError(cell, f"{problem} Name another with --label-column.")
    if items != [cell]:
        return items
    if loose := _LOOSE_LIST.fullmatch(cell):
        inside = "".join(filter(None, loose.groups()))
        return list(filter(None, (item.strip(" '\"“”") for item in re.split("[,;]", inside))))
    return None


def _read_yes_no_columns(table: Table, positions: Sequence[int]) -> list[TypedSet]:
    """A blank is a no. But where the file spells out its noes, a row of blanks is not labelled."""
    tick = cache(yes_or_no)
    rows = [tuple(row[at].strip() for at in positions) for row in table.rows]
    kinds = dict.fromkeys(rows)
    names = [table.columns[at] for at in positions]
    for cells in kinds:
        for name, cell in zip(names, cells, strict=True):
            if cell and tick(cell) is None:
                raise InputError(
                    f"{table.place(rows.index(cells))}: {name!r} is {cell[:60]!r}, which is "
                    "neither yes nor no. Write 1 or 0, yes or no, true or false, or x or nothing."
                )
    spells_no = any(tick(cell) is False for cells in kinds for cell in cells)
    if spells_no and (gappy := next((own for own in kinds if any(own) and not all(own)), None)):
        log.warning(
            f"{table.place(rows.index(gappy))}: {names[gappy.index('')]!r} is blank, which counts "
            "as no, here and in any other row that is partly filled in."
        )
    sets = {
        cells: tuple(name for name, cell in zip(names, cells, strict=True) if tick(cell))
        for cells in kinds
        if any(cells) or not spells_no
    }
    return list(map(sets.get, rows))


def _agreed(votes: Sequence[TypedSet]) -> TypedSet:
    """Return the labels that most annotators chose, or None if nobody did or a label is tied."""
    given, names = [vote for vote in votes if vote is not None], Names()
    counts = Counter(names.add(label) for vote in given for label in vote)
    if not given or len(given) / 2 in counts.values():
        return None
    return tuple(label for label, count in counts.items() if count > len(given) / 2)
