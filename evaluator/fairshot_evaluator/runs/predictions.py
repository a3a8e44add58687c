"""Predictions files, which `eval` writes and `score` reads, whoever wrote them.

It also limits the number of labels and groups. Past those limits a column is probably the wrong
one.
"""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from operator import itemgetter
from pathlib import Path
from typing import overload

from fairshot_core.columns import (
    check_categories,
    expected_names,
    group_columns,
    listed,
    require_column,
)
from fairshot_core.config import Columns
from fairshot_core.datasets import distinct_ids
from fairshot_core.errors import InputError
from fairshot_core.labels import read_groups, read_labels, spell_labels, warn_of_stray_rows
from fairshot_core.names import Names, name_key, tidy_name
from fairshot_core.records import Dataset
from fairshot_core.stats import Outcomes
from fairshot_core.tables import Table, as_table, write_table
from fairshot_core.tables.table import clean_cell
from fairshot_evaluator.replay.client import BACKEND, COMBINED, FILTERED, POOL, UNPARSED, UNSURE
from fairshot_evaluator.runs.decisions import (
    ASKED,
    CONFIDENCE,
    ERROR,
    LABELS,
    PREDICTION,
    SOURCE,
    STATUS,
    FileDecisions,
    as_cell,
    read_decisions,
)
from fairshot_evaluator.runs.results import Row, Run

MAX_COMBINATIONS = 5_000

_MAX_ATTRIBUTES = 20
_MAX_CELLS = 500_000
_DETAILS = ("answer", "strategy", "shots", "cache", "in_pool")
_BEFORE_RULE = "backend_prediction"
_MOST_STRANGERS = 100
_MOST_VOUCHED_LABELS = 20_000
# With several attributes. The prefix keeps one that is called `label`, say, from clashing.
_GROUP_PREFIX = "group:"
# How other programs fill an `error` column when there was none.
_NO_ERROR = frozenset({"", "false", "0", "0.0", "no", "none", "null", "nan", "na", "n/a"})

log = logging.getLogger(__name__)


class Predictions(Sequence[Row]):
    """A file's rows, each made when it is asked for: a million would not fit beside the table."""

    def __init__(
        self, table: Table, positions: Sequence[int], outcomes: Outcomes, decisions: FileDecisions
    ) -> None:
        self.source = table.source
        self.outcomes = outcomes
        self._table = table
        self._positions = positions
        self._decisions = decisions
        self._columns = {
            name: at for name in (*_DETAILS, _BEFORE_RULE) if (at := table.find(name)) is not None
        }

    def with_attribute(self, name: str) -> "Predictions":
        """Return the same rows, with their one `group` column under the name that the file lost."""
        groups = dict(zip([name], self.outcomes.groups.values(), strict=False))
        return self._with(replace(self.outcomes, groups=groups))

    def all_asked(self) -> "Predictions":
        """Return the same rows, known to have needed the backend unless the file says otherwise."""
        return self._with(replace(self.outcomes, asked=self.outcomes.asked or [True] * len(self)))

    def filled_in(self) -> list[Row]:
        """Return the rows that have a prediction, although the backend gave no label."""
        rows = range(len(self)) if self._decisions.statuses else ()
        return [self[index] for index in rows if self._is_filled_in(index)]

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        outcomes, position = self.outcomes, self._positions[index]
        cells = self._table.rows[position]
        details = {name: cells[at] or None for name, at in self._columns.items()}
        decisions, filled_in = self._decisions, self._is_filled_in(index)
        failed = outcomes.failed and outcomes.failed[index]
        return Row(
            id=self._ids[position],
            text=None if outcomes.texts is None else outcomes.texts[index] or None,
            label=outcomes.gold[index],
            groups={
                name: group for name, column in outcomes.groups.items() if (group := column[index])
            },
            prediction=outcomes.predicted[index],
            backend_prediction=details.get(_BEFORE_RULE),
            filtered=bool(decisions.statuses) and decisions.statuses[index] == FILTERED,
            filled_in=filled_in,
            confidence=outcomes.confidence[index] if outcomes.confidence else None,
            source=(decisions.sources[index] or None) if decisions.sources else None,
            unsure=bool(outcomes.unsure and outcomes.unsure[index]),
            asked=outcomes.asked[index] if outcomes.asked else None,
            answer=details.get("answer"),
            shots=_shot_ids(details.get("shots")),
            error=decisions.errors[index] if failed else None,
            strategy=details.get("strategy"),
            cache=details.get("cache"),
            in_pool=outcomes.in_pool[index]
            if outcomes.in_pool and details.get("in_pool")
            else None,
        )

    def _with(self, outcomes: Outcomes) -> "Predictions":
        return Predictions(self._table, self._positions, outcomes, self._decisions)

    def _is_filled_in(self, index: int) -> bool:
        decisions = self._decisions
        if not (decisions.statuses and self.outcomes.predicted[index]):
            return False
        if (status := decisions.statuses[index]) == UNSURE and decisions.sources:
            return decisions.sources[index] == POOL and decisions.asked[index]
        return status in (UNPARSED, FILTERED)

    @cached_property
    def _ids(self) -> list[str]:
        at = self._table.find("id")
        given = [] if at is None else [tidy_name(row[at]) for row in self._table.rows]
        return distinct_ids(self._table, given)


def read_predictions(
    source: Path | Table,
    *,
    columns: Columns,
    prediction: str = PREDICTION,
    known_labels: Sequence[str] = (),
    as_saved: bool = False,
) -> Predictions:
    """Read the rows that have a gold label. An empty prediction is unparsed, filtered or failed.

    `known_labels` are those that may be predicted although no row has them. A run folder's file,
    read `as_saved`, has no wrong column, whatever its columns hold.
    """
    table = as_table(source, expected=[*expected_names(columns), prediction])
    label_at = _required_column(table, columns.label_column or "label", "label")
    prediction_at = _required_column(table, prediction, "prediction")
    text_at = _required_column(table, columns.text, "text") if columns.text else table.find("text")
    if as_saved:
        typed = [row[label_at].strip() for row in table.rows]
    else:
        given = Counter(map(itemgetter(prediction_at), table.rows))
        _check_columns(table, label_at, prediction_at, given)
        # What was predicted is one label, even if it looks like two.
        typed = read_labels(table, label_at, given)
    rows = _labelled_rows(table, typed)

    def column(position: int | None) -> list[str] | None:
        cells = None if position is None else [table.rows[row][position] for row in rows]
        return cells if cells and any(cells) else None

    first_rows = {typed[row]: row for row in reversed(rows)}
    spellings = spell_labels(
        table, dict(sorted(first_rows.items(), key=lambda item: item[1])), None
    )
    labels = Names([*spellings.values(), *known_labels])
    gold = [spellings[typed[row]] for row in rows]
    if not known_labels:
        warn_of_stray_rows(table, rows, gold)
    predicted = _spell_predictions([table.rows[row][prediction_at] for row in rows], labels)
    decisions = read_decisions(table, prediction_at, rows)
    in_pool = column(table.find("in_pool"))
    groups = _read_group_columns(table, columns, rows, as_saved=as_saved)
    if not as_saved:
        _check_size(table.source, labels=len(set(gold)), groups=groups)
    filtered = failed = unsure = None
    if decisions.statuses:
        pairs = list(zip(predicted, decisions.statuses, strict=True))
        filtered = [not label and status == FILTERED for label, status in pairs]
        unsure = [bool(label) and status == UNSURE for label, status in pairs]
    if errors := decisions.errors:
        failed = [
            not predicted[row] and _is_error(error) and not (filtered and filtered[row])
            for row, error in enumerate(errors)
        ]
    outcomes = Outcomes(
        gold=gold,
        predicted=predicted,
        groups=groups,
        failed=failed,
        filtered=filtered,
        texts=column(text_at),
        in_pool=None if in_pool is None else [cell.lower() == "true" for cell in in_pool],
        confidence=decisions.confidence or None,
        unsure=unsure,
        asked=decisions.asked or None,
    )
    return Predictions(table, rows, outcomes, decisions)


def write_predictions(path: Path, run: Run) -> None:
    """Write a run's rows as a table that `read_predictions` reads back."""
    attributes = run.attributes
    groups = ["group"] if len(attributes) == 1 else [_GROUP_PREFIX + name for name in attributes]
    ruled = bool(run.settings.get("rule"))
    rows = (
        [
            *(row.id, row.text or "", row.label),
            *(row.groups.get(name, "") for name in attributes),
            *_cells(row),
            *[row.backend_prediction or ""] * ruled,
            row.source or (_source(row) if ruled else ""),
            *map(as_cell, (row.labels, row.confidence, row.asked)),
        ]
        for row in run.rows
    )
    columns = [
        *("id", "text", "label", *groups),
        *(PREDICTION, *_DETAILS, ERROR, STATUS),
        *[_BEFORE_RULE] * ruled,
        *(SOURCE, LABELS, CONFIDENCE, ASKED),
    ]
    write_table(path, columns, rows)


def check_dataset(dataset: Dataset) -> None:
    """Refuse labelled rows that have more attributes, groups or cells than can be measured."""
    rows = dataset.examples
    groups = {name: [row.groups.get(name) for row in rows] for name in dataset.attributes}
    _check_size(dataset.source, labels=len({row.label for row in rows}), groups=groups)


def _check_size(source: str, *, labels: int, groups: Mapping[str, Sequence[str | None]]) -> None:
    """Refuse more attributes, combinations of groups or cells than can be measured and read."""
    named, remedy = listed(list(groups), limit=5), "Name fewer, or others, with --group-column."
    if len(groups) > _MAX_ATTRIBUTES:
        raise InputError(
            f"{source} has {len(groups):,} group columns ({named}), and the limit is "
            f"{_MAX_ATTRIBUTES}. {remedy}"
        )
    combinations = len(set(zip(*groups.values(), strict=True)))
    if len(groups) > 1 and combinations > MAX_COMBINATIONS:
        raise InputError(
            f"{source}: the group columns {named} make {combinations:,} combinations, and the "
            f"limit is {MAX_COMBINATIONS:,}. {remedy}"
        )
    if labels * combinations > _MAX_CELLS:
        raise InputError(
            f"{source}: {labels:,} labels and the {combinations:,} groups of {named} make "
            f"{labels * combinations:,} cells, and the limit is {_MAX_CELLS:,}. {remedy}"
        )


def _cells(row: Row) -> list[str]:
    shots = row.shots if row.strategy or row.shots else None
    cells = (row.prediction, row.answer, row.strategy, shots, row.cache, row.in_pool, row.error)
    return list(map(as_cell, (*cells, row.status)))


def _source(row: Row) -> str:
    if row.prediction is None:
        return ""
    return POOL if row.filled_in else COMBINED if row.backend_prediction else BACKEND


def _check_columns(table: Table, label_at: int, prediction_at: int, cells: Counter[str]) -> None:
    """Refuse a column that is probably the wrong one. `cells` counts the predictions.

    Labels and predictions that mostly share their values vouch for each other.
    """
    if label_at == prediction_at:
        raise InputError(
            f"{table.source}: {table.columns[label_at]!r} cannot hold both the gold label and the "
            "prediction. Name a different column for each."
        )
    labels = set(map(name_key, set(map(itemgetter(label_at), table.rows))))
    given = Counter({cell: rows for cell, rows in cells.items() if cell.strip()})
    strangers = [cell for cell in given if name_key(cell) not in labels]
    mostly_strangers = 2 * sum(map(given.__getitem__, strangers)) > given.total()
    if mostly_strangers or 2 * len(given) < len(labels) or len(labels) > _MOST_VOUCHED_LABELS:
        check_categories(table, label_at, "label")
    if mostly_strangers and len(strangers) > _MOST_STRANGERS:
        raise InputError(
            f"{table.source}: the prediction column {table.columns[prediction_at]!r} has "
            f"{len(strangers):,} different values that are no gold label, such as "
            f"{listed(strangers[:2])}, so it is probably the wrong column. Name the right one "
            "with --prediction-column NAME."
        )
    if mostly_strangers and len(labels) > _MOST_STRANGERS and len(strangers) == len(given):
        raise InputError(
            f"{table.source}: the label column {table.columns[label_at]!r} has {len(labels):,} "
            "different values, and no prediction is one of them, so it is probably the wrong "
            "column. Name the right one with --label-column NAME."
        )


def _is_error(cell: str) -> bool:
    return cell.strip().casefold() not in _NO_ERROR


def _shot_ids(cell: str | None) -> tuple[str, ...]:
    with suppress(ValueError, RecursionError):  # Someone else's column of that name.
        if cell and isinstance(ids := json.loads(cell), list):
            return tuple(map(str, ids))
    return ()


def _required_column(table: Table, name: str, role: str) -> int:
    return require_column(table, name, remedy=f"Name the right one with --{role}-column NAME.")


def _labelled_rows(table: Table, labels: Sequence[str]) -> list[int]:
    rows = [number for number, label in enumerate(labels) if label]
    if not rows:
        raise InputError(f"{table.source} has no row with a gold label, so nothing can be scored.")
    if skipped := len(table.rows) - len(rows):
        first = labels.index("")
        log.warning(
            f"Skipped {skipped:,} of {len(table.rows):,} rows with no label. "
            f"The first is {table.place(first)}."
        )
    return rows


def _spell_predictions(cells: Sequence[str], labels: Names) -> list[str | None]:
    find = cache(labels.find)
    if strangers := Counter(cell for cell in cells if find(cell) is None and cell.strip()):
        commonest = [name for name, _ in strangers.most_common()]
        log.warning(
            f"{strangers.total():,} of {len(cells):,} predictions are not among the gold labels, "
            f"and count as misses: {listed(commonest, limit=3)}."
        )
    return [find(cell) or cell.strip() or None for cell in cells]


def _read_group_columns(
    table: Table, columns: Columns, rows: Sequence[int], *, as_saved: bool
) -> dict[str, list[str | None]]:
    saved = [name for name in table.columns if name.startswith(_GROUP_PREFIX)]
    names = [_GROUP_PREFIX + n if _GROUP_PREFIX + n in saved else n for n in columns.group or saved]
    for name in names:
        _required_column(table, name, "group")
    chosen = Columns(group=tuple(names) or None)
    every_value = None
    if as_saved:
        every_value = {
            attribute: list(filter(None, dict.fromkeys(clean_cell(row[at]) for row in table.rows)))
            for attribute, at in group_columns(table, chosen, forgiving=False).items()
        }
    attributes, groups = read_groups(table, chosen, every_value)
    return {
        attribute.removeprefix(_GROUP_PREFIX): [groups[row].get(attribute) for row in rows]
        for attribute in attributes
    }
