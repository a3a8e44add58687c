"""Reading each row's gold label and groups in one spelling, and noticing likely slips."""

import json
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import TypeAlias

from fairshot_core.columns import check_categories, group_columns, listed
from fairshot_core.config import Columns
from fairshot_core.errors import InputError, unknown
from fairshot_core.names import Names, name_key
from fairshot_core.records import Groups
from fairshot_core.tables import Table
from fairshot_core.tables.table import cell_text, clean_cell

AllowedGroups: TypeAlias = Sequence[str] | Mapping[str, Sequence[str]] | None
"""The groups that count: one list for all attributes, or one for each."""

_BRACKETED = re.compile(r"""\[\s*(['"\[{].*|-?\d+(\s*,\s*-?\d+)*\s*|)\]""", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
# doccano joins labels with `#`. The one that ends `C#` joins nothing.
_LIST_SEPARATOR = re.compile(r"\s*(?<!&amp)[;|]\s*|(?<=\S)#(?=\w)")
_ANY_SEPARATOR = re.compile(r"\s*[,/+&#\n]\s*")
_MAX_LIST_CHARACTERS = 2000
_TYPOS = re.compile(r"[\u200b-\u200f\ufeff]|[.,;:]$|(?<=\d),00?$|(?<=[^\W\d])[ _-](?=[^\W\d])")
_EDGE_ROWS = 3
_MIN_ROWS_FOR_STRAYS = 10

log = logging.getLogger(__name__)


def read_labels(table: Table, position: int, known: Iterable[str] = ()) -> list[str]:
    """Read each row's one label as typed, or "" for a row with none or with several.

    A `known` label is never taken apart. Rows with several are counted in a warning, and stop the
    reading if they are the majority.
    """
    stored = list(map(itemgetter(position), table.rows))
    cleaned = {cell: clean_cell(cell) for cell in dict.fromkeys(stored)}
    cells, known = list(map(cleaned.__getitem__, stored)), Names(known)
    try:
        lists = split_labels(cleaned.values(), known)
    except ValueError as error:
        raise InputError(
            f"{table.place(cells.index(str(error)))}: {table.columns[position]!r} holds spans or "
            "other structures, not a label for the whole text. Name another with --label-column."
        ) from None
    if any(len(labels) > 1 for labels in lists.values()):
        several = [at for at, cell in enumerate(cells) if len(lists[cell]) > 1]
        first, labelled = cells[several[0]], sum(bool(lists[cell]) for cell in cells)
        found = (
            f"{len(several):,} of {labelled:,} rows have several labels, and a task gives a text "
            f"one. The first is {table.place(several[0])}, with {listed(lists[first], 5)}."
        )
        remedy = (
            "Keep one label in each, or allow several with --multi-label or `multi_label = true`. "
            f"If {first[:60]!r} is a single label, list it in the task's `labels`."
        )
        if len(several) > labelled / 2:
            raise InputError(f"{found} {remedy}")
        log.warning(f"{found} They are left out. {remedy}")
    whole = (cell for cell, labels in lists.items() if labels == [cell] and not known.find(cell))
    if doubtful := next((cell for cell in whole if len(_split_joined(cell)) > 1), None):
        log.warning(
            f"{table.place(cells.index(doubtful))}: {doubtful[:60]!r} counts as one label, since "
            "its parts are not labels themselves. If it is several, keep one of them, or allow "
            "several with --multi-label or `multi_label = true`."
        )
    single = {cell: labels[0] if len(labels) == 1 else "" for cell, labels in lists.items()}
    return list(map(single.__getitem__, cells))


def split_labels(cells: Iterable[str], known: Names) -> dict[str, list[str]]:
    """Map each distinct cell to the labels in it.

    `refund#billing` and `Arts, Crafts` are lists if their parts are labels in other cells. A list
    of something other than labels raises `ValueError(cell)`.
    """
    lists = {
        cell: [cell] if known.find(cell) else parse_list(cell) for cell in dict.fromkeys(cells)
    }
    names = Names([*known, *(label for labels in lists.values() for label in labels)])
    joined = {name: parts for name in names if len(parts := _split_joined(name)) > 1}
    # As in `food#quality`, `food#price` and `service#speed`, where every label has two levels.
    is_scheme = len(joined) > len(names) / 2
    for cell, labels in lists.items():
        if labels != [cell] or known.find(cell):
            continue
        parts, loose = _split_joined(cell), _ANY_SEPARATOR.split(cell[:_MAX_LIST_CHARACTERS])
        found = [names.find(part) is not None for part in parts]
        are_words = not any(map(str.isdigit, parts))
        is_likely = any(found) or not (is_scheme or " " in cell)
        if len(parts) > 1 and (all(found) or (are_words and is_likely)):
            lists[cell] = list(Names(parts))
        elif len(loose) > 1 and all(map(names.find, loose)):
            lists[cell] = list(Names(loose))
    return lists


def spell_labels(
    table: Table, first_rows: Mapping[str, int], allowed: Sequence[str] | None
) -> dict[str, str]:
    """Map each label as typed to its one spelling. `first_rows` says where each first occurs."""
    names = Names(first_rows if allowed is None else allowed)
    spellings = {}
    for label, index in first_rows.items():
        spelling = names.find(label)
        if spelling is None:
            raise InputError(
                f"{table.place(index)}: {unknown('label', label, names)} "
                "Correct the row, or add the label to the task's pool and `labels`."
            )
        spellings[label] = spelling
    if allowed is None:
        warn_of_look_alikes(table, "labels", names)
    return spellings


def read_groups(
    table: Table, columns: Columns, groups: AllowedGroups = None, *, forgiving: bool = False
) -> tuple[tuple[str, ...], list[Groups]]:
    """Return the attributes, and each row's groups. A value outside `groups` is no group."""
    positions = group_columns(table, columns, forgiving=forgiving)
    allowed = {attribute: allowed_groups(groups, attribute) for attribute in positions}
    for attribute, position in positions.items():
        if allowed[attribute] is None:
            check_categories(table, position, "group")
    names = {attribute: Names(allowed[attribute] or ()) for attribute in positions}

    @cache  # Rows with the same groups share one mapping.
    def membership(*cells: str) -> Groups:
        found = {}
        for attribute, cell in zip(positions, map(clean_cell, cells), strict=True):
            spell = names[attribute].add if allowed[attribute] is None else names[attribute].find
            if cell and (group := spell(cell)):
                found[attribute] = group
        return found

    rows = [membership(*[row[at] for at in positions.values()]) for row in table.rows]
    for spellings in names.values():
        warn_of_look_alikes(table, "groups", spellings)
    for attribute, position in positions.items():
        if allowed[attribute] is not None:
            _warn_of_unlisted_groups(table, position, names[attribute])
    return tuple(positions), rows


def allowed_groups(groups: AllowedGroups, attribute: str) -> Sequence[str] | None:
    """Return the groups that count under an attribute, or None if any group does."""
    if isinstance(groups, Mapping):
        return next((names for key, names in groups.items() if name_key(key) == attribute), None)
    return groups


def check_no_label_is_displaced(table: Table, position: int, first_rows: Mapping[str, int]) -> None:
    """Refuse `Hi, you,billing`, which has as many cells as `text,label,group` and so reads well."""
    if not table.comma_separated or position + 1 == len(table.columns):
        return
    for index in first_rows.values():
        cell, following = table.rows[index][position : position + 2]
        if not (cell.startswith(" ") and following.strip() in first_rows):
            continue
        if any(row[position] == cell.strip() for row in table.rows):
            continue  # A label that others have, typed with a space.
        others = (row for at, row in enumerate(table.rows) if at != index)
        if sum(row[position + 1].strip() in first_rows for row in others) < len(table.rows) / 4:
            raise InputError(
                f"{table.place(index)}: the label {following.strip()!r} is one column too far to "
                'the right. If the text holds a comma, put double quotes (") around it.'
            )


def warn_of_stray_rows(table: Table, rows: Sequence[int], labels: Sequence[str]) -> None:
    """Point out a second header, units or a total: a row at either end with a label of its own."""
    counts = Counter(labels)
    lone = {at: label for at, label in zip(rows, labels, strict=True) if counts[label] == 1}
    if len(labels) < _MIN_ROWS_FOR_STRAYS or len(lone) > 2 * _EDGE_ROWS:
        return
    for at in lone:
        if not _EDGE_ROWS <= at < len(table.rows) - _EDGE_ROWS:
            log.warning(
                f"{table.place(at)}: no other row has the label {lone[at][:60]!r}. "
                "If this row is a heading, a note or a total, delete it."
            )


def warn_of_look_alikes(table: Table, kind: str, names: Names) -> None:
    """Point out names that differ by a slip, such as a full stop. They are never merged."""
    first_spellings: dict[str, str] = {}
    for name in names:
        skeleton = _TYPOS.sub("", unicodedata.normalize("NFKC", name).casefold())
        if (first := first_spellings.setdefault(skeleton, name)) != name:
            log.warning(
                f"{table.source} has both {first[:60]!r} and {name[:60]!r}, which count as two "
                f"{kind}. If they are one, correct the file."
            )
            return


def parse_list(cell: str) -> list[str]:
    """Return the items of a list as JSON, Python or NumPy writes it. Other cells are one item."""
    if not (inside := _BRACKETED.fullmatch(cell)):
        return [cell] if cell else []
    try:
        items = json.loads(cell)
    except (ValueError, RecursionError):
        items = [single or double for single, double in _QUOTED.findall(cell)] or [cell]
    if inside[1].startswith(("[", "{")) or any(isinstance(item, list | dict) for item in items):
        raise ValueError(cell)
    return list(Names(filter(None, (cell_text(item).strip() for item in items))))


def _split_joined(cell: str) -> list[str]:
    parts = _LIST_SEPARATOR.split(cell) if len(cell) <= _MAX_LIST_CHARACTERS else [cell]
    return [part for part in parts if part]


def _warn_of_unlisted_groups(table: Table, position: int, groups: Names) -> None:
    values = Counter(clean_cell(row[position]) for row in table.rows)
    unlisted = [value for value, _ in values.most_common() if value and not groups.find(value)]
    if len(unlisted) == len(values.keys() - {""}):
        check_categories(table, position, "group")
    if unlisted:
        rows = sum(values[value] for value in unlisted)
        log.warning(
            f"{rows:,} of {len(table.rows):,} rows in {table.source} "
            f"have a {table.columns[position]!r} outside the task's `groups`, and so count in no "
            f"group: {listed(unlisted, 5)}. To count them, add them to `groups`."
        )
