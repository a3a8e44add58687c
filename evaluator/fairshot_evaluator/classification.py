"""Labels every row of a file, for `fairshot classify`."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from fairshot_core import outputs
from fairshot_core.columns import ADDED, DECISION
from fairshot_core.errors import InputError
from fairshot_core.label_sets import LabelSpace
from fairshot_core.names import text_key
from fairshot_core.records import Item
from fairshot_core.tables import Table, check_writable, read_table
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.replay.replayer import Journal, Replayer, ReplayResults
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.reports.document import Block, DataTable, Lines, Notes
from fairshot_evaluator.reports.text import counted, percent
from fairshot_evaluator.reports.wording import warning_notes
from fairshot_evaluator.runs.decisions import (
    ASKED,
    CONFIDENCE,
    ERROR,
    LABELS,
    PREDICTION,
    SOURCE,
    STATUS,
    as_cell,
)

AS_LIVE_TRAFFIC = {"leave_out": False}
"""The options under which a text that the pool holds may be its own shot."""

# The share of an earlier output's rows that may have been edited or removed since.
_MOST_CHANGED = 0.1
_FIELDS = ("label", *DECISION, ASKED)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassifiedTable(ReplayResults):
    """A table, and what the proxy answered for each of its rows."""

    path: Path
    table: Table
    space: LabelSpace
    resumed: int
    """How many answers an earlier, unfinished command had already got."""

    @property
    def label_counts(self) -> Counter[str]:
        """How many rows got each label."""
        cells = (cell for cell in self.labels if cell is not None)
        return Counter(label for cell in cells for label in self.space.split(cell))

    @property
    def labels(self) -> list[str | None]:
        """Each row's label, or on a multi-label task the cell of its labels."""
        return [
            result.label if isinstance(result, ReplayAnswer) else None for result in self.results
        ]

    @property
    def column(self) -> str:
        """The name of the column that holds the labels."""
        return self.name_of(PREDICTION)

    def name_of(self, column: str) -> str:
        """Return what an added column is called, beside those that the table has."""
        return _free_name(self.table, column)

    @property
    def decisions(self) -> list[dict[str, Any]]:
        """Each row's decision, under the names of a reply. What is not known of it is None."""
        return [
            _decision(result, self.space)
            if isinstance(result, ReplayAnswer)
            else dict.fromkeys(_FIELDS)
            for result in self.results
        ]

    @property
    def added_columns(self) -> dict[str, list[Any]]:
        """The columns to add, with `asked` or `error` only if a row needs it."""
        decisions = self.decisions
        names = [*DECISION, *[ASKED] * any(not answer.asked for answer in self.answers)]
        added: dict[str, list[Any]] = {PREDICTION: self.labels}
        added |= {name: [decision[name] for decision in decisions] for name in names}
        if self.failures:
            added[ERROR] = [
                str(result) if isinstance(result, ReplayFailure) else None
                for result in self.results
            ]
        return {self.name_of(name): values for name, values in added.items()}

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        answers = self.answers
        return {
            "out": str(self.path),
            "column": self.column,
            "rows": len(self.results),
            "labels": dict(self.label_counts.most_common()),
            **({"none": self.labels.count("")} if self.space.multi_label else {}),
            "unsure": sum(answer.unsure for answer in answers),
            "from_pool": sum(not answer.asked for answer in answers),
            "errors": len(self.failures),
        }


def check_output(out: Path, table: Table, *, source: Path | Table) -> None:
    """Raise unless `out` is new, empty, or what classifying this table wrote earlier, unedited."""
    check_writable(out)
    if not out.exists() or not out.stat().st_size:
        return
    if isinstance(source, Path) and out.samefile(source):
        raise InputError(f"{out} is the file to be labelled. Give --out another name.")
    outputs.check_lone_files(out)
    columns = (*table.columns, _free_name(table, PREDICTION))
    occasional = [_free_name(table, name) for name in ADDED]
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


def rows_with_text(table: Table, items: Sequence[Item]) -> list[int]:
    """Return the numbers of the rows that can be labelled, and warn of any others."""
    rows = [row for row, item in enumerate(items) if item.text]
    if not rows:
        raise InputError(f"{table.source} has no row with a text, so there is nothing to label.")
    if empty := len(items) - len(rows):
        first = next(row for row, item in enumerate(items) if not item.text)
        log.warning(
            f"{empty:,} of {len(items):,} rows have no text, and get no label. "
            f"The first is {table.place(first)}."
        )
    return rows


def journal_beside(out: Path) -> Journal:
    """Return the journal from which an interrupted command carries on."""
    return Journal(out.with_name(f".{out.name}.progress"))


async def classify_table(
    replayer: Replayer, table: Table, items: Sequence[Item], out: Path
) -> ClassifiedTable:
    """Write `table` to `out` with a decision for each of its `items`."""
    rows, journal = rows_with_text(table, items), journal_beside(out)
    replayer = replayer.under(await replayer.client.describe({}), AS_LIVE_TRAFFIC)
    replies, resumed = await replayer.replay(
        [items[row] for row in rows], journal, description="Classifying"
    )
    by_row = dict(zip(rows, replies, strict=True))
    classified = ClassifiedTable(
        path=out,
        table=table,
        space=replayer.client.task.label_space,
        results=tuple(by_row.get(row) for row in range(len(items))),
        resumed=len(resumed),
    )
    _write(classified)
    if not classified.failures:
        journal.remove()
    return classified


def classification_summary(classified: ClassifiedTable) -> Iterator[Block]:
    """Say where the labels were written, and how many rows got each."""
    undecided = [answer for answer in classified.answers if answer.label is None]
    blocked = sum(answer.filtered for answer in undecided)
    unread = "(unreadable answer)" if classified.space.multi_label else "(no label in the answer)"
    unlabelled = [
        ("(none applies)", classified.labels.count("")),
        (unread, len(undecided) - blocked),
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
    counts = [*classified.label_counts.most_common(), *unlabelled]
    yield DataTable.plain(["Label", "Rows"], ([str(name), f"{n:,}"] for name, n in counts if n))
    answers = classified.answers
    notes = list(warning_notes(classified.warnings))
    if alone := sum(not answer.asked for answer in answers):
        notes.append(
            f"The pool model answered {counted(alone, 'row')} ({percent(alone / len(answers))}%) "
            "with no call to the backend."
        )
    if unsure := sum(answer.unsure for answer in answers):
        notes.append(
            f'For a person to look at: {counted(unsure, "row")} with "unsure" in the column '
            f"{classified.name_of(STATUS)!r}."
        )
    if filled := sum(answer.filled_in for answer in answers):
        notes.append(
            f"The backend gave no label for {counted(filled, 'row')}, which the pool model filled "
            f"in. The column {classified.name_of(SOURCE)!r} says which."
        )
    yield Notes(notes)


def _decision(answer: ReplayAnswer, space: LabelSpace) -> dict[str, Any]:
    return {
        "label": None if space.multi_label else answer.label,
        LABELS: None if answer.label is None else list(space.split(answer.label)),
        CONFIDENCE: answer.confidence,
        SOURCE: None if answer.label is None else answer.source,
        STATUS: answer.status,
        ASKED: answer.asked,
    }


def _distinct_rows(table: Table, width: int) -> set[tuple[str, ...]]:
    return {tuple(map(text_key, row[:width])) for row in table.rows}


def _write(classified: ClassifiedTable) -> None:
    table, added = classified.table, classified.added_columns
    rows = [
        [*row, *map(as_cell, values)]
        for row, *values in zip(table.rows, *added.values(), strict=True)
    ]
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
