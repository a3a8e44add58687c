"""Predictions files: written by `eval`, and read by `score`, whoever wrote them."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from fairshot_core.columns import expected_names, listed, require_column
from fairshot_core.config import Columns
from fairshot_core.datasets import read_groups
from fairshot_core.errors import InputError
from fairshot_core.labels import spell_labels
from fairshot_core.names import Names
from fairshot_core.stats import Outcomes
from fairshot_core.tables import Table, as_table, write_table
from fairshot_evaluator.client import Answer
from fairshot_evaluator.failures import Failure
from fairshot_evaluator.results import Replayed

PREDICTION = "prediction"
ERROR = "error"
_RESULT_COLUMNS = (PREDICTION, "answer", "strategy", "shots", "cache", "in_pool", ERROR)
# With several attributes. The prefix keeps one that is called `label`, say, from clashing.
_GROUP_PREFIX = "group:"

log = logging.getLogger(__name__)


def write_predictions(path: Path, replayed: Replayed) -> None:
    attributes = replayed.dataset.attributes
    groups = ["group"] if len(attributes) == 1 else [_GROUP_PREFIX + name for name in attributes]
    rows = (
        [row.id, row.text, row.label, *(row.groups.get(a, "") for a in attributes), *_cells(result)]
        for row, result in zip(replayed.dataset.examples, replayed.results, strict=True)
    )
    write_table(path, ["id", "text", "label", *groups, *_RESULT_COLUMNS], rows)


def _cells(result: Answer | Failure) -> list[str]:
    if isinstance(result, Failure):
        return [""] * (len(_RESULT_COLUMNS) - 1) + [str(result)]
    shots, in_pool = json.dumps(result.shots, ensure_ascii=False), json.dumps(result.in_pool)
    said = [result.label or "", result.answer or ""]
    return [*said, result.strategy, shots, result.cache, in_pool, ""]


def read_predictions(
    source: Path | Table, *, columns: Columns, prediction: str = PREDICTION
) -> Outcomes:
    """The rows that have a gold label. An empty prediction is unparsed, or with an error failed."""
    table = as_table(source, expected=[*expected_names(columns), prediction])
    label_at = _named(table, columns.label or "label", "label")
    prediction_at = _named(table, prediction, "prediction")
    text_at = _named(table, columns.text, "text") if columns.text else table.find("text")
    rows = _labelled_rows(table, label_at)

    def column(position: int | None) -> list[str] | None:
        return None if position is None else [table.rows[row][position] for row in rows]

    first_rows = {table.rows[row][label_at]: row for row in reversed(rows)}
    spellings = spell_labels(table, dict(sorted(first_rows.items(), key=lambda it: it[1])), None)
    labels = Names(spellings.values())
    predicted = _predicted([table.rows[row][prediction_at] for row in rows], labels)
    errors, in_pool = column(table.find(ERROR)), column(table.find("in_pool"))
    return Outcomes(
        gold=[spellings[table.rows[row][label_at]] for row in rows],
        predicted=predicted,
        groups=_groups(table, columns, rows),
        failed=None
        if errors is None
        else [not label and bool(error) for label, error in zip(predicted, errors, strict=True)],
        texts=column(text_at),
        in_pool=None if in_pool is None else [cell.lower() == "true" for cell in in_pool],
    )


def _named(table: Table, name: str, role: str) -> int:
    return require_column(table, name, remedy=f"Name the right one with --{role}-column NAME.")


def _labelled_rows(table: Table, label_at: int) -> list[int]:
    rows = [number for number, row in enumerate(table.rows) if row[label_at].strip()]
    if not rows:
        raise InputError(f"{table.source} has no row with a gold label, so nothing can be scored.")
    if skipped := len(table.rows) - len(rows):
        first = next(number for number, row in enumerate(table.rows) if not row[label_at].strip())
        log.warning(
            f"Skipped {skipped:,} of {len(table.rows):,} rows with no label. "
            f"The first is {table.place(first)}."
        )
    return rows


def _predicted(cells: Sequence[str], labels: Names) -> list[str | None]:
    find = cache(labels.find)
    if strangers := Counter(cell for cell in cells if find(cell) is None and cell.strip()):
        commonest = [name for name, _ in strangers.most_common()]
        log.warning(
            f"{strangers.total():,} of {len(cells):,} predictions are not among the gold labels, "
            f"and count as misses: {listed(commonest, limit=3)}."
        )
    return [find(cell) or cell.strip() or None for cell in cells]


def _groups(table: Table, columns: Columns, rows: Sequence[int]) -> dict[str, list[str | None]]:
    saved = [name for name in table.columns if name.startswith(_GROUP_PREFIX)]
    names = [_GROUP_PREFIX + n if _GROUP_PREFIX + n in saved else n for n in columns.group or saved]
    for name in names:
        _named(table, name, "group")
    attributes, groups = read_groups(table, Columns(group=tuple(names) or None))
    return {
        attribute.removeprefix(_GROUP_PREFIX): [groups[row].get(attribute) for row in rows]
        for attribute in attributes
    }
