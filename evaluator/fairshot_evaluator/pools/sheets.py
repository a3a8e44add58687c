"""The files that people label: suggestions going out, and labelled rows coming back."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

from fairshot_core.columns import (
    expected_names,
    group_columns,
    label_positions,
    listed,
    optional_column,
    require_column,
    role_column,
    text_columns,
)
from fairshot_core.config import Columns, TaskConfig
from fairshot_core.datasets import items_from
from fairshot_core.errors import ConfigError, InputError, unknown
from fairshot_core.gold import (
    TypedSet,
    blank_rows,
    read_label_sets,
    read_one_hot,
    set_writer,
    spells_out_none,
)
from fairshot_core.label_sets import NONE, check_set_labels
from fairshot_core.labels import read_labels
from fairshot_core.names import Names, name_key, tidy_name
from fairshot_core.records import DEFAULT_ATTRIBUTE, Dataset
from fairshot_core.tables import Table, read_table, write_table
from fairshot_core.tables.reading import suppress_warnings
from fairshot_core.tables.table import clean_cell
from fairshot_core.templates import literals, placeholders
from fairshot_evaluator.pools.inspection import groups_of

EmptyMeans: TypeAlias = Literal["none", "skip"] | None
"""On a multi-label task: whether a row with empty label cells has no label, or is not labelled."""

_RANK = "suggestion rank"
_REVIEW_COLUMNS = ("reference", "sampled")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnRoles:
    """The positions of the pool's id, text, label, group and answer columns."""

    id: int | None
    text: tuple[int, ...]
    label: tuple[int, ...]
    """One, or a yes-or-no column for each label."""
    gold: Sequence[TypedSet]
    """The labels that each of the pool's rows has in them."""
    groups: dict[str, int]
    answers: tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class IncomingRow:
    """A labelled row of a sheet, checked and laid out in the pool's columns."""

    place: str
    """Where the row is in its file, for messages."""
    id: str
    text: str
    labels: tuple[str, ...]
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
        own = task.columns.label_column if role == "label" else getattr(task.columns, role)
        pool_name, given = own or role, getattr(asked, role)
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
    label = label_positions(pool, columns, forgiving=False)
    gold: Sequence[TypedSet] = [(row[label[0]],) for row in pool.rows]
    if task.multi_label or len(label) > 1:
        with suppress_warnings():
            gold = read_label_sets(pool, label, task.labels or ())
    return ColumnRoles(
        id=optional_column(pool, "id", columns.id, forgiving=False),
        text=tuple(role_column(pool, "text", name, forgiving=False) for name in inputs),
        label=tuple(label),
        gold=gold,
        groups=group_columns(pool, columns, forgiving=False),
        answers=tuple(
            at for at in map(pool.find, columns.answer_fields.values()) if at is not None
        ),
    )


def read_incoming(
    sheet: Table,
    table: Table,
    pool: Dataset,
    task: TaskConfig,
    *,
    new_labels: bool,
    empty: EmptyMeans = None,
) -> IncomingRows:
    """Check a sheet's labelled rows against the pool.

    Args:
        sheet: The new rows, with the pool's names for their columns.
        table: The pool's file.
        pool: The examples in that file.
        task: The task's settings.
        new_labels: Whether to accept labels that the pool lacks.
        empty: What empty label cells mean. By default it must be plain from the sheet.
    """
    roles = column_roles(table, task)
    headings = pool.labels if task.multi_label else ()
    label_columns = label_positions(sheet, task.columns, forgiving=True, labels=headings)
    typed, write = _read_gold(sheet, label_columns, pool), _gold_writer(table, roles, pool)
    blank = _unlabelled_blanks(sheet, label_columns, empty) if task.multi_label else set()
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
    used = {
        *shared.values(),
        *label_columns,
        id_column,
        whole_text,
        *map(sheet.find, _marker_columns(sheet)),
    }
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
        if (own := typed[at]) is None or at in blank:
            skipped["unlabelled" if own is None else "empty"] += 1
            continue
        place = sheet.place(at)
        found = {_resolve_label(_clean(label), labels, task, place, new_labels) for label in own}
        gold = tuple(label for label in labels if label in found)
        cells |= write(gold)
        for column in groups.keys() & cells.keys():
            cells[column] = _resolve_group(cells[column], groups[column], task, place)
        if text and whole_text is not None:
            cells |= _split_into_inputs(_clean(text), roles, task, place)
        given = "" if id_column is None else tidy_name(_clean(row[id_column]))
        rows.append(IncomingRow(place=place, id=given, text=text, labels=gold, cells=cells))
    if task.multi_label:
        check_set_labels(labels)
    return IncomingRows(rows=rows, skipped=skipped, has_pool_ids=not _marker_columns(sheet))


def _read_gold(sheet: Table, positions: Sequence[int], pool: Dataset) -> Sequence[TypedSet]:
    if pool.multi_label:
        return read_label_sets(sheet, positions, pool.labels)
    is_one_hot = len(positions) > 1
    typed = (
        read_one_hot(sheet, positions)
        if is_one_hot
        else read_labels(sheet, positions[0], pool.labels)
    )
    return [(label,) if label else None for label in typed]


def _gold_writer(
    table: Table, roles: ColumnRoles, pool: Dataset
) -> Callable[[Sequence[str]], dict[int, str]]:
    if pool.multi_label or len(roles.label) > 1:
        return set_writer(table, roles.label)
    return lambda labels: {roles.label[0]: labels[0]}


def _unlabelled_blanks(sheet: Table, positions: Sequence[int], empty: EmptyMeans) -> set[int]:
    """Return the rows whose empty cells say that nobody has labelled them yet.

    They do in a sheet that was handed out for labelling, and in one that spells out `none`.
    Elsewhere, a guess would either teach that these texts have no label, or lose all with none.
    """
    blank = blank_rows(sheet, positions)
    if blank and not (empty or _marker_columns(sheet) or spells_out_none(sheet, positions)):
        raise InputError(
            f"{len(blank):,} of {len(sheet.rows):,} rows have empty labels, and the first is "
            f"{sheet.place(blank[0])}. If no label applies to them, pass --empty {NONE}. If they "
            "are not labelled yet, pass --empty skip. Nothing was changed."
        )
    return set() if empty == "none" else set(blank)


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
    if task.columns.yes_no_columns:
        remedy = "give it a column in the pool and in the task's `columns.label`"
    elif task.labels is not None:
        remedy = "add it to the task's `labels`"
    elif allow_new:
        return labels.add(typed)
    else:
        remedy = "pass --allow-new-labels"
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
