"""Predictions files, which `eval` writes and `score` reads, whoever wrote them.

It also limits the number of labels and groups. Past those limits a column is probably the wrong
one.
"""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from operator import itemgetter
from pathlib import Path
from typing import TypeAlias, overload

from fairshot_core.columns import (
    check_categories,
    expected_names,
    group_columns,
    listed,
    require_column,
)
from fairshot_core.config import Columns
from fairshot_core.datasets import derived_columns, distinct_ids
from fairshot_core.errors import InputError
from fairshot_core.gold import (
    TypedSet,
    blank_rows,
    check_label_count,
    read_label_sets,
    read_one_hot,
    warn_of_blank_ending,
)
from fairshot_core.label_sets import LabelSpace, check_set_labels, split_set
from fairshot_core.labels import (
    read_groups,
    read_labels,
    spell_labels,
    warn_of_look_alikes,
    warn_of_stray_rows,
)
from fairshot_core.names import Names, name_key, tidy_name
from fairshot_core.records import Dataset
from fairshot_core.stats import Outcomes
from fairshot_core.tables import Table, as_table, write_table
from fairshot_core.tables.table import EMPTY_LIST, clean_cell
from fairshot_core.task_kind import AmbiguousKindError, sign_of_several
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
    is_error,
    lists_several,
    read_decisions,
)
from fairshot_evaluator.runs.results import Row, Run, outcomes_of
from fairshot_evaluator.slices.records import OtherColumns

MAX_COMBINATIONS = 5_000

_MAX_ATTRIBUTES = 20
_MAX_CELLS = 500_000
_DETAILS = ("answer", "strategy", "shots", "cache", "in_pool")
_BEFORE_RULE = "backend_prediction"
_MOST_STRANGERS = 100
_MOST_VOUCHED_LABELS = 20_000
# With several attributes. The prefix keeps one that is called `label`, say, from clashing.
_GROUP_PREFIX = "group:"
_Labelled: TypeAlias = tuple[list[int], list[str], list[str | None]]
"""The positions of the rows that have gold labels, those labels, and the rows' predictions."""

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

    def with_derived(
        self, attributes: Sequence[str], min_support: int, *, saved: Sequence[str] = ()
    ) -> "Predictions":
        """Return the same rows with derived attributes, of which the file has those `saved`."""
        groups, texts = self.outcomes.groups, self.outcomes.texts
        new = [name for name in attributes if name not in groups]
        if new and texts is None:
            raise InputError(
                f"{self.source} has no texts to work out {listed(new)} from. Name their column "
                "with --text-column NAME, or leave out --derive."
            )
        added = derived_columns(texts, new, min_support) if texts and new else {}
        derived = (*(name for name in saved if name in groups), *new)
        return self._with(replace(self.outcomes, groups={**groups, **added}, derived=derived))

    def all_asked(self) -> "Predictions":
        """Return the same rows, known to have needed the backend unless the file says otherwise."""
        return self._with(replace(self.outcomes, asked=self.outcomes.asked or [True] * len(self)))

    def other_columns(self, used: Iterable[str]) -> OtherColumns:
        """Return the file's columns but for its groups and those whose names are `used`."""
        groups = [prefix + name for name in self.outcomes.groups for prefix in ("", _GROUP_PREFIX)]
        return OtherColumns.of(self._table, self._positions, [*used, *groups])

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
        before = details.get(_BEFORE_RULE)
        return Row(
            id=self._ids[position],
            text=None if outcomes.texts is None else outcomes.texts[index] or None,
            label=outcomes.gold[index],
            groups={
                name: group for name, column in outcomes.groups.items() if (group := column[index])
            },
            prediction=outcomes.predicted[index],
            multi_label=outcomes.multi_label,
            backend_prediction="" if outcomes.multi_label and before == EMPTY_LIST else before,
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
        if not decisions.statuses or self.outcomes.predicted[index] is None:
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
    multi_label: bool | None = None,
) -> Predictions:
    """Read the rows that have a gold label. An empty prediction is unparsed, filtered or failed.

    `known_labels` are those that may be predicted although no row has them. A run folder's file,
    read `as_saved`, has no wrong column, whatever its columns hold.

    With `multi_label`, which is by default what the file shows, an empty cell means that no label
    applies, unless the row's `status` or `error` says that there was no answer.
    """
    table = as_table(source, expected=[*expected_names(columns), prediction])
    names = columns.yes_no_columns or [columns.label_column or "label"]
    gold_at = [_required_column(table, name, "label") for name in names]
    prediction_at = _required_column(table, prediction, "prediction")
    text_at = _required_column(table, columns.text, "text") if columns.text else table.find("text")
    if prediction_at in gold_at and not as_saved:
        raise InputError(
            f"{table.source}: {table.columns[prediction_at]!r} cannot hold both the gold label and "
            "the prediction. Name a different column for each."
        )
    if multi_label is None:
        multi_label = _has_label_sets(table, gold_at, prediction_at)
    read = _read_sets if multi_label else _read_single
    rows, gold, predicted = read(table, gold_at, prediction_at, known_labels, as_saved=as_saved)

    def column(position: int | None) -> list[str] | None:
        cells = None if position is None else [table.rows[row][position] for row in rows]
        return cells if cells and any(cells) else None

    decisions = read_decisions(table, prediction_at, rows)
    if multi_label:
        predicted = [
            cell if cell or decisions.was_decided(row) else None
            for row, cell in enumerate(predicted)
        ]
    in_pool = column(table.find("in_pool"))
    groups = _read_group_columns(table, columns, rows, as_saved=as_saved)
    if not as_saved:
        _check_size(table.source, labels=_cells_in_a_group(gold, multi_label), groups=groups)
    filtered = failed = unsure = None
    if decisions.statuses:
        pairs = list(zip(predicted, decisions.statuses, strict=True))
        filtered = [label is None and status == FILTERED for label, status in pairs]
        unsure = [label is not None and status == UNSURE for label, status in pairs]
    if errors := decisions.errors:
        failed = [
            predicted[row] is None and is_error(error) and not (filtered and filtered[row])
            for row, error in enumerate(errors)
        ]
    outcomes = Outcomes(
        gold=gold,
        predicted=predicted,
        multi_label=multi_label,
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


def outcomes_in(run: Run) -> Outcomes:
    """Return a run's rows as columns, which those of a file already are."""
    if isinstance(run.rows, Predictions):
        return run.rows.outcomes
    return outcomes_of(run.rows, run.attributes, run.derived)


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
            *[EMPTY_LIST if row.backend_prediction == "" else row.backend_prediction or ""] * ruled,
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
    labels = _cells_in_a_group([row.label for row in rows], dataset.multi_label)
    _check_size(dataset.source, labels=labels, groups=groups)


def _has_label_sets(table: Table, gold_at: Sequence[int], prediction_at: int) -> bool:
    """Recognise a multi-label task's file. A few joined cells in one column are taken for slips."""
    if lists_several(table, prediction_at) or _is_ledger_of_sets(table):
        return True
    gold, said = sign_of_several(table, gold_at), sign_of_several(table, [prediction_at])
    if gold and gold.certain:
        return True
    if said and said.joined and (said.certain or (gold and gold.joined)):
        raise AmbiguousKindError(gold.finding if gold and gold.joined else said.finding)
    return False


def _is_ledger_of_sets(table: Table) -> bool:
    """Recognise a multi-label task's ledger export, where an empty cell is one not filled yet."""
    return all(table.find(name) is not None for name in ("text_hash", "multi_label"))


def _read_single(
    table: Table,
    gold_at: Sequence[int],
    prediction_at: int,
    known: Sequence[str],
    *,
    as_saved: bool,
) -> _Labelled:
    if as_saved:
        typed = [row[gold_at[0]].strip() for row in table.rows]
    elif len(gold_at) > 1:
        typed = read_one_hot(table, gold_at)
    else:
        given = Counter(map(itemgetter(prediction_at), table.rows))
        _check_columns(table, gold_at[0], prediction_at, given)
        # What was predicted is one label, even if it looks like two.
        typed = read_labels(table, gold_at[0], given)
    rows = _labelled_rows(table, list(map(bool, typed)))
    first_rows = {typed[row]: row for row in reversed(rows)}
    spellings = spell_labels(
        table, dict(sorted(first_rows.items(), key=lambda item: item[1])), None
    )
    labels = Names([*spellings.values(), *known])
    gold = [spellings[typed[row]] for row in rows]
    if not known:
        warn_of_stray_rows(table, rows, gold)
    return rows, gold, _spell_predictions([table.rows[row][prediction_at] for row in rows], labels)


def _read_sets(
    table: Table,
    gold_at: Sequence[int],
    prediction_at: int,
    known: Sequence[str],
    *,
    as_saved: bool,
) -> _Labelled:
    def sets(positions: Sequence[int], labels: Iterable[str]) -> list[TypedSet]:
        if as_saved:
            return [split_set(row[positions[0]]) for row in table.rows]
        read = read_label_sets(table, positions, labels)
        for row in blank_rows(table, positions) if _is_ledger_of_sets(table) else ():
            read[row] = None
        return read

    typed = sets(gold_at, known)
    rows = _labelled_rows(table, [own is not None for own in typed])
    found = Names(label for own in dict.fromkeys(typed) for label in own or ())
    check_label_count(table, gold_at[0], list(found), len(rows))
    warn_of_look_alikes(table, "labels", found)
    if not (as_saved or _is_ledger_of_sets(table)):
        warn_of_blank_ending(table, gold_at)
    labels = Names([*known, *sorted(found, key=name_key)])
    said = sets([prediction_at], labels)
    given = Counter(label for row in rows for label in said[row] or ())
    if strangers := [label for label, _ in given.most_common() if not labels.find(label)]:
        if len(strangers) > _MOST_STRANGERS:
            raise _wrong_predictions_error(table, prediction_at, strangers)
        log.warning(
            f"No row has the gold label {listed(strangers, limit=3)}, so each such prediction "
            "counts as a false flag, and none counts in macro-F1."
        )
    space = LabelSpace(tuple(Names([*labels, *sorted(strangers)])), multi_label=True)
    check_set_labels(space.labels)
    cells = {
        own: space.join(own) for own in {*typed, *(said[row] for row in rows)} if own is not None
    }
    return (
        rows,
        [cells[typed[row] or ()] for row in rows],
        [None if (own := said[row]) is None else cells[own] for row in rows],
    )


def _cells_in_a_group(gold: Iterable[str], multi_label: bool) -> int:
    cells = set(gold)
    return (
        2 * len({label for cell in cells for label in split_set(cell)})
        if multi_label
        else len(cells)
    )


def _wrong_predictions_error(table: Table, position: int, strangers: Sequence[str]) -> InputError:
    return InputError(
        f"{table.source}: the prediction column {table.columns[position]!r} has "
        f"{len(strangers):,} different values that are no gold label, such as "
        f"{listed(strangers[:2])}, so it is probably the wrong column. Name the right one "
        "with --prediction-column NAME."
    )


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
    return POOL if row.filled_in else BACKEND if row.backend_prediction is None else COMBINED


def _check_columns(table: Table, label_at: int, prediction_at: int, cells: Counter[str]) -> None:
    """Refuse a column that is probably the wrong one. `cells` counts the predictions.

    Labels and predictions that mostly share their values vouch for each other.
    """
    labels = set(map(name_key, set(map(itemgetter(label_at), table.rows))))
    given = Counter({cell: rows for cell, rows in cells.items() if cell.strip()})
    strangers = [cell for cell in given if name_key(cell) not in labels]
    mostly_strangers = 2 * sum(map(given.__getitem__, strangers)) > given.total()
    if mostly_strangers or 2 * len(given) < len(labels) or len(labels) > _MOST_VOUCHED_LABELS:
        check_categories(table, label_at, "label")
    if mostly_strangers and len(strangers) > _MOST_STRANGERS:
        raise _wrong_predictions_error(table, prediction_at, strangers)
    if mostly_strangers and len(labels) > _MOST_STRANGERS and len(strangers) == len(given):
        raise InputError(
            f"{table.source}: the label column {table.columns[label_at]!r} has {len(labels):,} "
            "different values, and no prediction is one of them, so it is probably the wrong "
            "column. Name the right one with --label-column NAME."
        )


def _shot_ids(cell: str | None) -> tuple[str, ...]:
    with suppress(ValueError, RecursionError):  # Someone else's column of that name.
        if cell and isinstance(ids := json.loads(cell), list):
            return tuple(map(str, ids))
    return ()


def _required_column(table: Table, name: str, role: str) -> int:
    return require_column(table, name, remedy=f"Name the right one with --{role}-column NAME.")


def _labelled_rows(table: Table, labelled: Sequence[bool]) -> list[int]:
    rows = [number for number, has_gold in enumerate(labelled) if has_gold]
    if not rows:
        raise InputError(f"{table.source} has no row with a gold label, so nothing can be scored.")
    if skipped := len(table.rows) - len(rows):
        first = labelled.index(False)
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
