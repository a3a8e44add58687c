"""What the Python API gives back. These hide the evaluator's own records, which may change."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fairshot._arguments import Data
from fairshot_core.errors import ConfigError, unknown
from fairshot_core.tables.reading import is_pandas
from fairshot_evaluator import classification
from fairshot_evaluator.runs import results
from fairshot_evaluator.terminal import render
from fairshot_evaluator.terminal.replays import render_replays

if TYPE_CHECKING:
    from pandas import DataFrame


class Evaluation:
    """The figures of one or more runs. Printing it gives what `fairshot eval` prints."""

    def __init__(self, evaluation: results.Evaluation) -> None:
        self._evaluation = evaluation

    @property
    def runs(self) -> list[dict[str, Any]]:
        """Each run's figures, under the names that `--json` gives them."""
        return list(self.to_dict()["runs"])

    @property
    def complete(self) -> bool:
        """False if any call failed. Those rows count as misses."""
        return not self._evaluation.errors

    @property
    def folder(self) -> Path | None:
        """Where the predictions were saved. None for `score` without `out`."""
        return self._evaluation.folder

    @property
    def report(self) -> Path | None:
        """The HTML report in that folder."""
        return self._evaluation.report

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self._evaluation.as_json()

    def to_pandas(self, table: Literal["runs", "recall"] = "runs") -> "DataFrame":
        """A row for each run, or with "recall" for each run, attribute, group and label."""
        if table not in ("runs", "recall"):
            raise ConfigError(unknown("table", table, ["runs", "recall"]))
        return _frame(list(map(_flat, self.runs)) if table == "runs" else self._cells())

    def __repr__(self) -> str:
        return str(render(self._evaluation, 100) + render_replays(self._evaluation, 100))

    def _cells(self) -> list[dict[str, Any]]:
        return [
            {"name": run.name, "attribute": attribute}
            | {key: getattr(cell, key) for key in _CELL_COLUMNS}
            for run in self._evaluation.runs
            for attribute, figures in run.figures.attributes.items()
            for cell in figures.cells
        ]


class Classification:
    """A label for each row."""

    def __init__(self, done: classification.Classification, data: Data) -> None:
        self._done = done
        self._data = data

    @property
    def labels(self) -> list[str | None]:
        """In the rows' order. None for a row with no text, or with no readable answer."""
        return self._done.labels

    @property
    def complete(self) -> bool:
        """False if any call failed."""
        return not self._done.failures

    def to_pandas(self) -> "DataFrame":
        """The rows with `prediction`; `status` if any was filtered, and `error` if any failed."""
        table = self._done.table
        rows = self._data if is_pandas(self._data) else _frame(table.rows, table.columns)
        added: dict[str, Any] = {
            name: [cell or None for cell in cells]
            for name, cells in self._done.added_columns.items()
        }
        return rows.assign(**added)

    def __repr__(self) -> str:
        labelled = sum(label is not None for label in self.labels)
        return f"<Classification: {labelled:,} of {len(self.labels):,} rows labelled>"


_CELL_COLUMNS = ("group", "label", "recall", "support", "errors", "unparsed", "filtered")
_INTERVALS = ("macro_f1_ci", "one_minus_gap_ci", "one_minus_gap_bounds", "gap_bounds")
_SPREAD_OUT = ("settings", "usage")
_NESTED = ("largest_gap", "leading_gap", "without_strays")


def _flat(run: dict[str, Any]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, value in run.items():
        if name in _INTERVALS:
            row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
        elif name in _SPREAD_OUT:
            row |= value
        elif name not in _NESTED and not isinstance(value, dict | list):
            row[name] = value
    return row


def _frame(rows: Any, columns: Any = None) -> "DataFrame":
    try:
        from pandas import DataFrame
    except ImportError:
        raise ConfigError("`to_pandas` needs pandas. Run `pip install pandas`.") from None
    return DataFrame(rows, columns=columns)
