"""Labels every row of a file, for `fairshot classify`."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from fairshot_core import outputs
from fairshot_core.errors import InputError
from fairshot_core.names import text_key
from fairshot_core.records import Item
from fairshot_core.tables import Table, check_writable, read_table
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.replay.replayer import Journal, Replayer, ReplayResults
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.reports.document import Block, DataTable, Lines, Notes
from fairshot_evaluator.reports.text import counted
from fairshot_evaluator.reports.wording import warning_notes
from fairshot_evaluator.runs.predictions import ERROR, PREDICTION, SOURCE, STATUS

# As in live traffic, a text that the pool holds may be its own shot.
_OVERRIDES = {"leave_out": False}
# The share of an earlier output's rows that may have been edited or removed since.
_MOST_CHANGED = 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassifiedTable(ReplayResults):
    """A table, and what the proxy answered for each of its rows."""

    path: Path
    table: Table
    resumed: int
    """How many answers an earlier, unfinished command had already got."""

    @property
    def labels(self) -> list[str | None]:
        return [
            result.label if isinstance(result, ReplayAnswer) else None for result in self.results
        ]

    @property
    def column(self) -> str:
        """The name of the column that holds the labels."""
        return _free_name(self.table, PREDICTION)

    @property
    def added_columns(self) -> dict[str, list[str]]:
        """The columns to add: the labels, and a status, a source or an error if a row needs one."""
        added = {self.column: [label or "" for label in self.labels]}
        answers = [result if isinstance(result, ReplayAnswer) else None for result in self.results]
        filled_in = any(answer.filled_in for answer in self.answers)
        if filled_in or any(answer.filtered for answer in self.answers):
            statuses = [(answer and answer.status) or "" for answer in answers]
            added[_free_name(self.table, STATUS)] = statuses
        if filled_in:
            sources = [(answer and answer.label and answer.source) or "" for answer in answers]
            added[_free_name(self.table, SOURCE)] = sources
        if self.failures:
            errors = [
                str(result) if isinstance(result, ReplayFailure) else "" for result in self.results
            ]
            added[_free_name(self.table, ERROR)] = errors
        return added


def check_output(out: Path, table: Table, *, source: Path | Table) -> None:
    """Raise unless `out` is new, empty, or what classifying this table wrote earlier, unedited."""
    check_writable(out)
    if not out.exists() or not out.stat().st_size:
        return
    if isinstance(source, Path) and out.samefile(source):
        raise InputError(f"{out} is the file to be labelled. Give --out another name.")
    outputs.check_lone_files(out)
    columns = (*table.columns, _free_name(table, PREDICTION))
    occasional = [_free_name(table, name) for name in (STATUS, SOURCE, ERROR)]
    try:
        earlier = read_table(out, expected=columns)
    except InputError:
        earlier = None
    if earlier is None or tuple(n for n in earlier.columns if n not in occasional) != columns:
        raise InputError(f"{out} already holds something else. Delete it, or change --out.")
    labelled = _distinct_rows(earlier, len(table.columns))
    lost = labelled - _distinct_rows(table, len(table.columns))
    if len(lost) > _MOST_CHANGED * len(labelled):
        raise InputError(
            f"{out} holds the labels of other rows: {table.source} lacks {len(lost):,} of its "
            f"{len(labelled):,}. Delete it, or change --out."
        )


async def classify_table(
    replayer: Replayer, table: Table, items: Sequence[Item], out: Path
) -> ClassifiedTable:
    """Write `table` to `out` with a prediction for each of its `items`."""
    rows = [row for row, item in enumerate(items) if item.text]
    if not rows:
        raise InputError(f"{table.source} has no row with a text, so there is nothing to label.")
    if empty := len(items) - len(rows):
        first = next(row for row, item in enumerate(items) if not item.text)
        log.warning(
            f"{empty:,} of {len(items):,} rows have no text, and get no label. "
            f"The first is {table.place(first)}."
        )
    journal = Journal(out.with_name(f".{out.name}.progress"))
    replies, resumed = await replace(replayer, overrides=_OVERRIDES).replay(
        [items[row] for row in rows], journal, description="Classifying"
    )
    by_row = dict(zip(rows, replies, strict=True))
    classified = ClassifiedTable(
        path=out,
        table=table,
        results=tuple(by_row.get(row) for row in range(len(items))),
        resumed=len(resumed),
    )
    _write(classified)
    if not classified.failures:
        journal.remove()
    return classified


def classification_summary(classified: ClassifiedTable) -> Iterator[Block]:
    """Say where the labels were written, and how many rows got each."""
    labels = Counter(answer.label for answer in classified.answers)
    blocked = sum(answer.filtered and not answer.label for answer in classified.answers)
    unlabelled = [
        ("(no label in the answer)", labels.pop(None, 0) - blocked),
        ("(blocked by a content filter)", blocked),
        ("(failed)", len(classified.failures)),
        ("(no text)", classified.results.count(None)),
    ]
    lines = [
        f"Wrote {counted(len(classified.results), 'row')} to {classified.path}, with the labels in "
        f"the column {classified.column!r}."
    ]
    if classified.resumed:
        lines.append(f"Resumed with {counted(classified.resumed, 'answer')} from an earlier try.")
    yield Lines(lines, wrap=False)
    counts = [*labels.most_common(), *unlabelled]
    yield DataTable.plain(["Label", "Rows"], ([str(name), f"{n:,}"] for name, n in counts if n))
    notes = list(warning_notes(classified.warnings))
    if filled := sum(answer.filled_in for answer in classified.answers):
        notes.append(
            f"The backend gave no label for {counted(filled, 'row')}, which the pool model filled "
            f"in. The column {_free_name(classified.table, SOURCE)!r} says which."
        )
    yield Notes(notes)


def _distinct_rows(table: Table, width: int) -> set[tuple[str, ...]]:
    return {tuple(map(text_key, row[:width])) for row in table.rows}


def _write(classified: ClassifiedTable) -> None:
    table, added = classified.table, classified.added_columns
    rows = [[*row, *cells] for row, *cells in zip(table.rows, *added.values(), strict=True)]
    column, error = classified.column, _free_name(table, ERROR)
    outputs.write_lone_table(
        classified.path,
        [*table.columns, *added],
        rows,
        may_change=lambda row: bool(row.get(error)) and not row.get(column),
    )


def _free_name(table: Table, wanted: str) -> str:
    """Return `wanted`, with a number if the table already has a column of that name."""
    names = (wanted if number == 1 else f"{wanted}_{number}" for number in count(1))
    return next(name for name in names if table.find(name) is None)
