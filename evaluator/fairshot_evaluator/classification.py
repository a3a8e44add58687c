"""Labelling every row of a file."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from fairshot_core import outputs
from fairshot_core.errors import InputError
from fairshot_core.names import text_key
from fairshot_core.records import Item
from fairshot_core.tables import Table, check_writable, read_table
from fairshot_evaluator.replay.client import Answer
from fairshot_evaluator.replay.replayer import Journal, Replayer, ReplayResults
from fairshot_evaluator.replay.retries import Failure
from fairshot_evaluator.reports.terminal import note_lines, table
from fairshot_evaluator.runs.predictions import ERROR, PREDICTION, STATUS
from fairshot_evaluator.wording import counted, warned

# As in live traffic, a text that the pool holds may be its own shot.
_OVERRIDES = {"leave_out": False}
# The share of an earlier output's rows that may have been edited or removed since.
_MOST_CHANGED = 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassifiedTable(ReplayResults):
    path: Path
    table: Table
    resumed: int
    """How many answers an earlier, unfinished command had already got."""

    @property
    def labels(self) -> list[str | None]:
        return [result.label if isinstance(result, Answer) else None for result in self.results]

    @property
    def column(self) -> str:
        """The name of the column that holds the labels."""
        return _free_name(self.table, PREDICTION)

    @property
    def added_columns(self) -> dict[str, list[str]]:
        added = {self.column: [label or "" for label in self.labels]}
        if any(answer.filtered for answer in self.answers):
            added[_free_name(self.table, STATUS)] = [
                result.status or "" if isinstance(result, Answer) else "" for result in self.results
            ]
        if self.failures:
            errors = [str(it) if isinstance(it, Failure) else "" for it in self.results]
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
    occasional = _free_name(table, STATUS), _free_name(table, ERROR)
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


def _distinct_rows(table: Table, width: int) -> set[tuple[str, ...]]:
    return {tuple(map(text_key, row[:width])) for row in table.rows}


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
    done = ClassifiedTable(
        path=out,
        table=table,
        results=tuple(by_row.get(row) for row in range(len(items))),
        resumed=len(resumed),
    )
    _write(done)
    if not done.failures:
        journal.remove()
    return done


def _write(done: ClassifiedTable) -> None:
    table, added = done.table, done.added_columns
    rows = [[*row, *cells] for row, *cells in zip(table.rows, *added.values(), strict=True)]
    column, error = done.column, _free_name(table, ERROR)
    outputs.write_lone_table(
        done.path,
        [*table.columns, *added],
        rows,
        may_change=lambda row: bool(row.get(error)) and not row.get(column),
    )


def _free_name(table: Table, wanted: str) -> str:
    names = (wanted if number == 1 else f"{wanted}_{number}" for number in count(1))
    return next(name for name in names if table.find(name) is None)


def render_classification(done: ClassifiedTable, width: int) -> str:
    labels = Counter(answer.label for answer in done.answers if not answer.filtered)
    without = [
        ("(no label in the answer)", labels.pop(None, 0)),
        ("(blocked by a content filter)", sum(answer.filtered for answer in done.answers)),
        ("(failed)", len(done.failures)),
        ("(no text)", done.results.count(None)),
    ]
    rows = [[str(name), f"{n:,}"] for name, n in [*labels.most_common(), *without] if n]
    written = counted(len(done.results), "row")
    lines = [f"Wrote {written} to {done.path}, with the labels in the column {done.column!r}."]
    if done.resumed:
        lines.append(f"Resumed with {counted(done.resumed, 'answer')} from an earlier try.")
    lines += table([["Label", "Rows"], *rows], width)
    return "\n".join([*lines, *note_lines(warned(done.warnings), width)])
