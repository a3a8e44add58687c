"""The files that people label: suggestions going out, and labelled rows coming back."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairshot_core.columns import expected_names, listed, require_column
from fairshot_core.config import Columns, TaskConfig
from fairshot_core.errors import ConfigError
from fairshot_core.names import name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE
from fairshot_core.tables import Table, read_table, write_table

RANK = "suggestion rank"
_REVIEW_COLUMNS = ("reference", "sampled")


def read_sheet(path: Path, task: TaskConfig, asked: Columns) -> tuple[Table, Table]:
    """The file as it is, and with its columns named as in the pool."""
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
        own, given = getattr(task.columns, role) or role, getattr(asked, role)
        rename(position_of(given, role) if given else _first(table, [own, role]), own)
    attributes = task.columns.group or (DEFAULT_ATTRIBUTE,)
    if len(attributes) == 1 and len(asked.group or ()) == 1:
        rename(position_of((asked.group or ())[0], "group"), attributes[0])
    elif {name_key(it) for it in asked.group or ()} - set(map(name_key, attributes)):
        raise ConfigError(f"--group-column: the task's groups are in {listed(attributes)}.")
    else:
        for name in attributes:  # `fairshot review` writes `group.gender`.
            plain = [DEFAULT_ATTRIBUTE] if len(attributes) == 1 else []
            rename(_first(table, [name, f"{DEFAULT_ATTRIBUTE}.{name}", *plain]), name)
    return table, replace(table, columns=tuple(names))


def write_suggestions(
    path: Path, sheet: tuple[Table, Table], rows: Sequence[int], task: TaskConfig, groups: bool
) -> None:
    """`rows` of the file, with empty columns to fill in, for `groups` too if the pool has them.

    The likely label and group stay out: people who see a guess tend to agree with it.
    """
    table, named = sheet
    label = task.columns.label or "label"
    wanted = [label, *task.columns.answer_fields.values()]
    wanted += (task.columns.group or [DEFAULT_ATTRIBUTE]) if groups else []
    missing = [name for name in dict.fromkeys(wanted) if named.find(name) is None]
    kept = [at for at in range(len(table.columns)) if at != table.find(RANK)]
    emptied = named.find(label)
    write_table(
        path,
        [*(table.columns[at] for at in kept), *missing, RANK],
        (
            [*("" if at == emptied else table.rows[row][at] for at in kept)]
            + [""] * len(missing)
            + [str(rank)]
            for rank, row in enumerate(rows, 1)
        ),
    )


def own_columns(table: Table) -> Sequence[str]:
    """The columns that mark a sheet from `pool suggest` or `review`, whose ids are not a pool's."""
    for names in ([RANK], _REVIEW_COLUMNS):
        if all(table.find(name) is not None for name in names):
            return names
    return ()


def _first(table: Table, names: Sequence[str]) -> int | None:
    return next((at for name in names if (at := table.find(name)) is not None), None)
