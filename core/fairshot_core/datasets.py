"""From tables to the items and examples of a task."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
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
from fairshot_core.labels import spell_labels
from fairshot_core.names import Names, name_key, tidy_name
from fairshot_core.placeholders import fill, placeholders
from fairshot_core.records import Dataset, Example, Groups, Item
from fairshot_core.tables import Table, read_table

__all__ = [
    "dataset_from",
    "items_from",
    "read_dataset",
    "read_groups",
    "read_task_file",
    "require_column",
    "texts_from",
]

AllowedGroups: TypeAlias = Sequence[str] | Mapping[str, Sequence[str]] | None
"""The groups that count: one list for all attributes, or one for each."""

_STANDARD = Columns()
_NO_FIELDS: Mapping[str, str] = {}

log = logging.getLogger(__name__)


def read_task_file(task: TaskConfig, path: Path | None = None) -> Dataset:
    """Read the task's pool, or another labelled file, with the task's settings."""
    table = read_table(path or task.pool, expected=expected_names(task.columns, task.input))
    return dataset_from(
        table,
        columns=task.columns,
        input=task.input,
        labels=task.labels,
        groups=task.groups,
        forgiving=path is not None and path.resolve() != task.pool.resolve(),
    )


def read_dataset(
    path: Path,
    *,
    columns: Columns = _STANDARD,
    input: str | None = None,
    labels: Sequence[str] | None = None,
    groups: AllowedGroups = None,
) -> Dataset:
    table = read_table(path, expected=expected_names(columns, input))
    return dataset_from(table, columns=columns, input=input, labels=labels, groups=groups)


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
    texts, fields = texts_from(table, columns, input, forgiving=forgiving)
    position = role_column(table, "label", columns.label, forgiving=forgiving)
    attributes, memberships = read_groups(table, columns, groups, forgiving=forgiving)
    if missing := [name for name in columns.group or () if name_key(name) not in attributes]:
        log.warning(f"{table.source} has no column {listed(missing)}, so it has no such groups.")

    typed = [_clean(row[position]) for row in table.rows]
    usable = _usable_rows(table, texts, typed)
    first_rows: dict[str, int] = {}
    for at in usable:
        first_rows.setdefault(typed[at], at)
    spellings = spell_labels(table, first_rows, labels)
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
    texts, fields = texts_from(table, columns, input, forgiving=True)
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
    return tuple(positions), rows


def texts_from(
    table: Table, columns: Columns, input: str | None, *, forgiving: bool = False
) -> tuple[list[str], list[Mapping[str, str]]]:
    """Each row's text, and the values of its `input` and answer fields."""
    sources = {name: columns.text or name if name == "text" else name for name in _fields(input)}
    lacks_a_field = any(table.find(column) is None for column in sources.values())
    if forgiving and lacks_a_field and table.find("text") is not None and "text" not in sources:
        input, sources = None, {}
    positions = {
        name: role_column(table, "text", columns.text, forgiving=forgiving)
        if name == "text"
        else require_column(table, name, remedy="The task's `input` needs it.")
        for name in sources
    }
    for name, column in columns.answer_fields.items():
        if not forgiving or table.find(column) is not None:
            positions[name] = require_column(table, column, remedy=f"Correct `columns.{name}`.")
    fields = [
        {name: _clean(row[at]) for name, at in positions.items()} if positions else _NO_FIELDS
        for row in table.rows
    ]
    if input is None:
        position = role_column(table, "text", columns.text, forgiving=forgiving)
        return [_clean(row[position]) for row in table.rows], fields
    return [fill(input, row) if any(map(row.get, sources)) else "" for row in fields], fields


def _fields(input: str | None) -> list[str]:
    return placeholders(input or "")


def _clean(cell: str) -> str:
    # Tokenizers and databases choke on NUL.
    return cell.replace("\x00", "").strip()


def _allowed(groups: AllowedGroups, attribute: str) -> Sequence[str] | None:
    if isinstance(groups, Mapping):
        return next((names for key, names in groups.items() if name_key(key) == attribute), None)
    return groups


def _usable_rows(table: Table, texts: list[str], labels: list[str]) -> list[int]:
    usable = [at for at, text in enumerate(texts) if text and labels[at]]
    if not usable:
        lacking = "a label" if any(texts) else "a text"
        raise InputError(
            f"{table.source} has no usable rows: each needs a text and a label, and "
            f"{table.places[0]} is the first without {lacking}. Fill them in."
        )
    if skipped := len(texts) - len(usable):
        first = next(at for at, text in enumerate(texts) if not (text and labels[at]))
        log.warning(
            f"Skipped {skipped:,} of {len(texts):,} rows with no text or no label. "
            f"The first is {table.place(first)}."
        )
    return usable


def _ids(table: Table, columns: Columns, *, forgiving: bool) -> list[str]:
    """A distinct id for each row: a missing one becomes `row-3`, and the second `7` `7#2`."""
    position = optional_column(table, "id", columns.id, forgiving=forgiving)
    ids = [] if position is None else [tidy_name(_clean(row[position])) for row in table.rows]
    if not any(ids):
        return [str(number) for number in range(1, len(table.rows) + 1)]
    taken = set(ids)
    if len(taken) == len(ids) and "" not in taken:
        return ids
    uses: Counter[str] = Counter()
    changed = []
    for at, given in enumerate(ids):
        stem = given or f"row-{at + 1}"
        uses[stem] += 1
        if given and uses[stem] == 1:
            continue
        ids[at] = stem
        while ids[at] in taken:
            uses[stem] = max(uses[stem] + (ids[at] != stem), 2)
            ids[at] = f"{stem}#{uses[stem]}"
        taken.add(ids[at])
        changed.append(at)
    log.warning(
        f"{len(changed):,} of {len(ids):,} rows have a missing or repeated id, and were given one "
        f"of their own. The first is {table.place(changed[0])}, now {ids[changed[0]]!r}."
    )
    return ids
