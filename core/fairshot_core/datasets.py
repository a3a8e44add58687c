"""From tables to the items and examples of a task."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TypeAlias

from fairshot_core.columns import (
    expected_names,
    group_columns,
    listed,
    optional_column,
    require_column,
    role_column,
)
from fairshot_core.config import Columns, TaskConfig
from fairshot_core.errors import InputError
from fairshot_core.ids import distinct_ids
from fairshot_core.labels import (
    check_no_label_is_displaced,
    spell_labels,
    warn_of_look_alikes,
    warn_of_stray_rows,
)
from fairshot_core.names import Names, name_key, tidy_name
from fairshot_core.placeholders import fill, placeholders
from fairshot_core.records import Dataset, Example, Groups, Item
from fairshot_core.tables import Table, read_table

__all__ = [
    "dataset_from",
    "items_from",
    "read_groups",
    "read_task_file",
    "require_column",
    "usable_rows",
]

AllowedGroups: TypeAlias = Sequence[str] | Mapping[str, Sequence[str]] | None
"""The groups that count: one list for all attributes, or one for each."""

_STANDARD = Columns()
_NO_FIELDS: Mapping[str, str] = {}
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}

log = logging.getLogger(__name__)


def read_task_file(task: TaskConfig) -> Dataset:
    """Read the task's pool with the task's settings."""
    table = read_table(task.pool, expected=expected_names(task.columns, task.input))
    return dataset_from(
        table, columns=task.columns, input=task.input, labels=task.labels, groups=task.groups
    )


def dataset_from(
    table: Table,
    *,
    columns: Columns = _STANDARD,
    input: str | None = None,
    labels: Sequence[str] | None = None,
    groups: AllowedGroups = None,
    forgiving: bool = False,
) -> Dataset:
    """The rows that have a text and a label. The others are counted in a warning.

    `forgiving` is for a file other than the pool: it may use the standard column names in place
    of the task's, and may lack the task's group, id and answer columns.
    """
    if not table.rows:
        raise InputError(f"{table.source} has no rows. Add some, each with a text and a label.")
    texts, fields = _texts(table, columns, input, forgiving=forgiving)
    position, typed = _typed_labels(table, columns, forgiving=forgiving)
    if input is None and position == table.find(columns.text or "text"):
        raise InputError(
            f"{table.source}: {table.columns[position]!r} cannot hold both the text and the "
            "label. Name a different column for each."
        )
    attributes, memberships = read_groups(table, columns, groups, forgiving=forgiving)
    if missing := [name for name in columns.group or () if name_key(name) not in attributes]:
        log.warning(f"{table.source} has no column {listed(missing)}, so it has no such groups.")

    usable = _complete(texts, typed)
    _report_incomplete(table, texts, usable)
    first_rows: dict[str, int] = {}
    for at in usable:
        first_rows.setdefault(typed[at], at)
    check_no_label_is_displaced(table, position, first_rows)
    spellings = spell_labels(table, first_rows, labels)
    if labels is None:
        warn_of_stray_rows(table, usable, [spellings[typed[at]] for at in usable])
    ids = _ids(table, columns, forgiving=forgiving)
    examples = tuple(
        Example(
            id=ids[at],
            text=texts[at],
            label=spellings[typed[at]],
            groups=memberships[at],
            fields=fields[at],
        )
        for at in usable
    )
    names = sorted(set(spellings.values()), key=name_key) if labels is None else Names(labels)
    return Dataset(
        source=table.source, examples=examples, labels=tuple(names), attributes=attributes
    )


def items_from(
    table: Table,
    *,
    columns: Columns = _STANDARD,
    input: str | None = None,
    groups: AllowedGroups = None,
) -> list[Item]:
    """One item for each row, in order, even where the text is empty. Only the text is required."""
    texts, fields = _texts(table, columns, input, forgiving=True)
    _, memberships = read_groups(table, columns, groups, forgiving=True)
    ids = _ids(table, columns, forgiving=True)
    return [
        Item(id=ids[at], text=text, groups=memberships[at], fields=fields[at])
        for at, text in enumerate(texts)
    ]


def read_groups(
    table: Table, columns: Columns, groups: AllowedGroups = None, *, forgiving: bool = False
) -> tuple[tuple[str, ...], list[Groups]]:
    """The attributes, and each row's groups. A value outside `groups` is no group."""
    positions = group_columns(table, columns, forgiving=forgiving)
    allowed = {attribute: _allowed(groups, attribute) for attribute in positions}
    names = {attribute: Names(allowed[attribute] or ()) for attribute in positions}

    @cache  # Rows with the same groups share one mapping.
    def membership(*cells: str) -> Groups:
        found = {}
        for attribute, cell in zip(positions, map(_clean, cells), strict=True):
            spell = names[attribute].add if allowed[attribute] is None else names[attribute].find
            if cell and (group := spell(cell)):
                found[attribute] = group
        return found

    rows = [membership(*[row[at] for at in positions.values()]) for row in table.rows]
    for spellings in names.values():
        warn_of_look_alikes(table, "groups", spellings)
    for attribute, position in positions.items():
        if allowed[attribute] is not None:
            _report_unlisted(table, position, names[attribute])
    return tuple(positions), rows


def usable_rows(table: Table, columns: Columns, input: str | None) -> list[int]:
    """The position in `table` of each example that `dataset_from` returns."""
    texts, _ = _texts(table, columns, input, forgiving=False)
    _, labels = _typed_labels(table, columns, forgiving=False)
    return _complete(texts, labels)


def _typed_labels(table: Table, columns: Columns, *, forgiving: bool) -> tuple[int, list[str]]:
    position = role_column(table, "label", columns.label, forgiving=forgiving)
    return position, [_clean(row[position]) for row in table.rows]


def _texts(
    table: Table, columns: Columns, input: str | None, *, forgiving: bool
) -> tuple[list[str], list[Mapping[str, str]]]:
    """Each row's text, and the values of its `input` and answer fields."""
    names = placeholders(input or "")
    if forgiving and "text" not in names and _has(table, ["text"]) and not _has(table, names):
        input, names = None, []
    positions = {
        name: role_column(table, "text", columns.text, forgiving=forgiving)
        if name == "text"
        else require_column(table, name, remedy="The task's `input` needs it.")
        for name in names
    }
    for name, column in columns.answer_fields.items():
        if not forgiving or _has(table, [column]):
            positions[name] = require_column(table, column, remedy=f"Correct `columns.{name}`.")
    fields = [
        {name: _clean(row[at]) for name, at in positions.items()} if positions else _NO_FIELDS
        for row in table.rows
    ]
    if input is None:
        position = role_column(table, "text", columns.text, forgiving=forgiving)
        return [_clean(row[position]) for row in table.rows], fields
    return [fill(input, row) if any(map(row.get, names)) else "" for row in fields], fields


def _has(table: Table, names: Sequence[str]) -> bool:
    return all(table.find(name) is not None for name in names)


def _clean(cell: str) -> str:
    # Tokenizers and databases choke on NUL.
    text = cell.replace("\x00", "").strip()
    return "" if text in _SPREADSHEET_ERRORS else text


def _allowed(groups: AllowedGroups, attribute: str) -> Sequence[str] | None:
    if isinstance(groups, Mapping):
        return next((names for key, names in groups.items() if name_key(key) == attribute), None)
    return groups


def _report_unlisted(table: Table, position: int, groups: Names) -> None:
    values = Counter(_clean(row[position]) for row in table.rows)
    unlisted = [value for value, _ in values.most_common() if value and not groups.find(value)]
    if unlisted:
        log.warning(
            f"{sum(values[it] for it in unlisted):,} of {len(table.rows):,} rows in {table.source} "
            f"have a {table.columns[position]!r} outside the task's `groups`, and so count in no "
            f"group: {listed(unlisted, 5)}. To count them, add them to `groups`."
        )


def _complete(texts: list[str], labels: list[str]) -> list[int]:
    return [at for at, text in enumerate(texts) if text and labels[at]]


def _report_incomplete(table: Table, texts: list[str], usable: list[int]) -> None:
    if not usable:
        raise InputError(
            f"{table.source} has no usable rows: none has {'a label' if any(texts) else 'a text'}. "
            "Each row needs both a text and a label."
        )
    if skipped := len(texts) - len(usable):
        first = next((at for at, kept in enumerate(usable) if at != kept), len(usable))
        log.warning(
            f"Skipped {skipped:,} of {len(texts):,} rows with no text or no label. "
            f"The first is {table.place(first)}."
        )


def _ids(table: Table, columns: Columns, *, forgiving: bool) -> list[str]:
    position = optional_column(table, "id", columns.id, forgiving=forgiving)
    given = [] if position is None else [tidy_name(_clean(row[position])) for row in table.rows]
    return distinct_ids(table, given)
