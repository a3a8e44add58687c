"""The files that people label: suggestions going out, and labelled rows coming back."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairshot_core.columns import (
    expected_names,
    group_columns,
    listed,
    optional_column,
    require_column,
    role_column,
    text_columns,
)
from fairshot_core.config import Columns, TaskConfig
from fairshot_core.datasets import items_from
from fairshot_core.errors import ConfigError, InputError, unknown
from fairshot_core.labels import read_labels
from fairshot_core.names import Names, name_key, tidy_name
from fairshot_core.records import DEFAULT_ATTRIBUTE, Dataset
from fairshot_core.tables import Table, read_table, write_table
from fairshot_core.tables.reading import suppress_warnings
from fairshot_core.tables.table import clean_cell
from fairshot_core.templates import literals, placeholders
from fairshot_evaluator.pools.inspection import groups_of

_RANK = "suggestion rank"
_REVIEW_COLUMNS = ("reference", "sampled")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnRoles:
    """The positions of the pool's id, text, label, group and answer columns."""

    id: int | None
    text: tuple[int, ...]
    label: int
    groups: dict[str, int]
    answers: tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class IncomingRow:
    """A labelled row of a sheet, checked and laid out in the pool's columns."""

    place: str
    """Where the row is in its file, for messages."""
    id: str
    text: str
    label: str
    cells: dict[int, str]
    """The filled cells by the pool's columns, with labels and groups in its spelling."""


@dataclass(frozen=True, slots=True, kw_only=True)
class IncomingRows:
    """A sheet's labelled rows, and how many others were skipped for each reason."""

    rows: list[IncomingRow]
    skipped: Counter[str]
    has_pool_ids: bool
    """False for ids that are known to be another file's, or those of replies."""


def read_sheet(path: Path, task: TaskConfig, asked: Columns) -> tuple[Table, Table]:
    """Read a file, and return it both as it is and with its columns named as in the pool."""
    hints = [*expected_names(task.columns, task.input), *expected_names(asked)]
    table = read_table(path, expected=hints)
    names = list(table.columns)

    def rename(position: int | None, name: str) -> None:
        if position is not None and (holder := table.find(name)) != position:
            if holder is not None and names[holder] == table.columns[holder]:
                names[holder] = f"{name} (2)"
            names[position] = name

    def position_of(name: str, role: str) -> int:
        return require_column(table, name, remedy=f"Correct --{role}-column.")

    for role in ("text", "label", "id"):
        pool_name, given = getattr(task.columns, role) or role, getattr(asked, role)
        rename(
            position_of(given, role) if given else _find_first(table, [pool_name, role]), pool_name
        )
    attributes = task.columns.group or (DEFAULT_ATTRIBUTE,)
    if len(attributes) == 1 and len(asked.group or ()) == 1:
        rename(position_of((asked.group or ())[0], "group"), attributes[0])
    elif {name_key(name) for name in asked.group or ()} - set(map(name_key, attributes)):
        raise ConfigError(f"--group-column: the task's groups are in {listed(attributes)}.")
    else:
        for name in attributes:  # `fairshot review` writes `group.gender`.
            plain = [DEFAULT_ATTRIBUTE] if len(attributes) == 1 else []
            rename(_find_first(table, [name, f"{DEFAULT_ATTRIBUTE}.{name}", *plain]), name)
    return table, replace(table, columns=tuple(names))


def write_suggestions(
    path: Path, sheet: tuple[Table, Table], rows: Sequence[int], task: TaskConfig, groups: bool
) -> None:
    """Write some `rows` of a sheet, with empty columns to fill in.

    With `groups`, there are columns for the groups too. The likely label and group stay out, since
    people who see a guess tend to agree with it.
    """
    table, named = sheet
    label = task.columns.label_column or "label"
    wanted = [label, *task.columns.answer_fields.values()]
    wanted += (task.columns.group or [DEFAULT_ATTRIBUTE]) if groups else []
    missing = [name for name in dict.fromkeys(wanted) if named.find(name) is None]
    kept = [at for at in range(len(table.columns)) if at != table.find(_RANK)]
    emptied = named.find(label)
    write_table(
        path,
        [*(table.columns[at] for at in kept), *missing, _RANK],
        (
            [*("" if at == emptied else table.rows[row][at] for at in kept)]
            + [""] * len(missing)
            + [str(rank)]
            for rank, row in enumerate(rows, 1)
        ),
    )


def column_roles(pool: Table, task: TaskConfig) -> ColumnRoles:
    """Find the columns that the task uses in its pool's table."""
    columns, inputs = task.columns, text_columns(task.columns, task.input)
    return ColumnRoles(
        id=optional_column(pool, "id", columns.id, forgiving=False),
        text=tuple(role_column(pool, "text", name, forgiving=False) for name in inputs),
        label=role_column(pool, "label", columns.label_column, forgiving=False),
        groups=group_columns(pool, columns, forgiving=False),
        answers=tuple(
            at for at in map(pool.find, columns.answer_fields.values()) if at is not None
        ),
    )


def read_incoming(
    sheet: Table, table: Table, pool: Dataset, task: TaskConfig, *, new_labels: bool
) -> IncomingRows:
    """Check a sheet's labelled rows against the pool.

    Args:
        sheet: The new rows, with the pool's names for their columns.
        table: The pool's file.
        pool: The examples in that file.
        task: The task's settings.
        new_labels: Whether to accept labels that the pool lacks.
    """
    roles = column_roles(table, task)
    label_column = role_column(sheet, "label", task.columns.label_column, forgiving=False)
    typed = read_labels(sheet, label_column, pool.labels)
    id_column = optional_column(sheet, "id", task.columns.id, forgiving=True)
    shared = {
        at: sheet_column
        for at, name in enumerate(table.columns)
        if (sheet_column := sheet.find(name)) is not None
    }
    has_inputs = all(at in shared for at in roles.text)
    whole_text = None if has_inputs else sheet.find(task.columns.text or "text")
    if id_column is not None and not has_inputs and whole_text is None:
        texts = [""] * len(sheet.rows)  # Corrections by id alone.
    else:
        texts = _read_texts(sheet, task, has_inputs=has_inputs or whole_text is None)
    used = {*shared.values(), id_column, whole_text, *map(sheet.find, _marker_columns(sheet))}
    if unused := [name for at, name in enumerate(sheet.columns) if at not in used]:
        log.warning(f"The pool has no column {listed(unused)}, so that stays in {sheet.source}.")

    labels = Names(pool.labels)
    groups = {
        roles.groups[attribute]: Names(groups_of(pool, attribute, task))
        for attribute in pool.attributes
    }
    rows, skipped = [], Counter[str]()
    for at, (row, text) in enumerate(zip(sheet.rows, texts, strict=True)):
        cells = {
            pool_column: cell
            for pool_column, sheet_column in shared.items()
            if (cell := _clean(row[sheet_column]))
        }
        if not typed[at]:
            skipped["unlabelled"] += 1
            continue
        place = sheet.place(at)
        cells[roles.label] = _resolve_label(_clean(typed[at]), labels, task, place, new_labels)
        for column in groups.keys() & cells.keys():
            cells[column] = _resolve_group(cells[column], groups[column], task, place)
        if text and whole_text is not None:
            cells |= _split_into_inputs(_clean(text), roles, task, place)
        given = "" if id_column is None else tidy_name(_clean(row[id_column]))
        rows.append(
            IncomingRow(place=place, id=given, text=text, label=cells[roles.label], cells=cells)
        )
    return IncomingRows(rows=rows, skipped=skipped, has_pool_ids=not _marker_columns(sheet))


def _marker_columns(table: Table) -> Sequence[str]:
    """Return the columns that mark a sheet from `pool suggest` or `review`.

    The ids of such a sheet are not a pool's.
    """
    for names in ([_RANK], _REVIEW_COLUMNS):
        if all(table.find(name) is not None for name in names):
            return names
    return ()


def _find_first(table: Table, names: Sequence[str]) -> int | None:
    return next((at for name in names if (at := table.find(name)) is not None), None)


def _read_texts(sheet: Table, task: TaskConfig, *, has_inputs: bool) -> list[str]:
    with (
        suppress_warnings()
    ):  # Warnings about ids would speak of new ones, which these rows do not get.
        items = items_from(sheet, columns=task.columns, input=task.input if has_inputs else None)
    return [item.text for item in items]


def _resolve_label(typed: str, labels: Names, task: TaskConfig, place: str, allow_new: bool) -> str:
    if (label := labels.find(typed)) is not None:
        return label
    if allow_new and task.labels is None:
        return labels.add(typed)
    remedy = "pass --allow-new-labels" if task.labels is None else "add it to the task's `labels`"
    raise InputError(
        f"{place}: {unknown('label', typed, labels)} Correct it, or {remedy}. Nothing was changed."
    )


def _resolve_group(typed: str, groups: Names, task: TaskConfig, place: str) -> str:
    if groups.find(typed) is None:
        log.warning(
            f"{place}: the group {typed[:60]!r} is "
            + ("not among the task's `groups`" if task.groups else "new to the pool")
            + ". If it is a slip, correct it and add the file again."
        )
    return groups.add(typed)


def _split_into_inputs(
    text: str, roles: ColumnRoles, task: TaskConfig, place: str
) -> dict[int, str]:
    """Undo the task's `input`, for a file that has only the finished text."""
    first, *others = literals((task.input or "{text}").strip())
    values, rest = [], text.removeprefix(first).removesuffix(others[-1])
    fits = text.startswith(first) and text.endswith(others[-1])
    for literal in others[:-1]:
        value, found, rest = rest.partition(literal) if literal else (rest, "", "")
        values.append(value)
        fits = fits and bool(found)
    if not fits:
        raise InputError(
            f"{place}: the text is not in the form of the task's `input`. Give the file the "
            f"columns {listed(placeholders(task.input or ''))}. Nothing was changed."
        )
    return dict(zip(roles.text, [*values, rest], strict=True))


def _clean(cell: str) -> str:
    return re.sub(r"\r+\n?", "\n", clean_cell(cell))
