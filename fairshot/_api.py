"""The functions that `fairshot` exports."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from fairshot import _evaluation
from fairshot._arguments import Data, PathLike, columns_named, listed, source_of
from fairshot._config import optional_config
from fairshot._target import Target
from fairshot_core.config import load_config
from fairshot_core.errors import ConfigError, unknown
from fairshot_core.tables.reading import is_pandas
from fairshot_evaluator import classification
from fairshot_evaluator.replay.replayer import DEFAULT_CONCURRENCY
from fairshot_evaluator.reports.summary import render, render_replays
from fairshot_evaluator.runs import results
from fairshot_evaluator.sweep import Sweep

if TYPE_CHECKING:
    from fastapi import FastAPI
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

    def __init__(self, done: classification.ClassifiedTable, data: Data) -> None:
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


Result = TypeVar("Result")


def create_app(config: PathLike | None = None, *, no_auth: bool = False) -> "FastAPI":
    """The proxy as an ASGI application, to run or to mount in your own.

    It loads the pools, indexes and models before it returns, and takes its keys from the
    environment, as `fairshot serve` does. Without keys it answers only this machine, unless
    `no_auth` says that your own service guards it. Every caller is then an admin.
    """
    from fairshot_proxy.access import Keys
    from fairshot_proxy.app import build_app
    from fairshot_proxy.deployment import Deployment
    from fairshot_proxy.service import Service

    service = Service(
        Deployment(load_config(_path(config))), Keys.from_environment(no_auth=no_auth)
    )
    service.prepare()
    return build_app(service)


def evaluate(
    task: str,
    data: Data | None = None,
    *,
    strategies: str | Sequence[str] = (),
    backends: str | Sequence[str] = (),
    k: int | Sequence[int] = (),
    temperature: float | Sequence[float] = (),
    attribute_prompt: Literal["off", "on", "both"] | None = None,
    seeds: int = 1,
    preset: Literal["paper"] | None = None,
    limit: int | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    fresh: bool = False,
    text_column: str | None = None,
    label_column: str | None = None,
    group_columns: str | Sequence[str] = (),
    config: PathLike | None = None,
    url: str | None = None,
    api_key: str | None = None,
    request: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
) -> Evaluation:
    """Replay labelled `data`, or else the task's pool, through the proxy: `fairshot eval`."""
    _check_at_least(1, limit=limit, concurrency=concurrency)
    _check_at_least(0, seed=seed)
    job = _evaluation.Job(
        file=None if data is None else source_of(data),
        columns=columns_named(text_column, label_column, group_columns),
        limit=limit,
        sweep=Sweep(
            strategies=listed(strategies),
            backends=listed(backends),
            k=tuple(k) if isinstance(k, Iterable) else (k,),
            temperatures=tuple(temperature)
            if isinstance(temperature, Iterable)
            else (temperature,),
            attribute_prompt=attribute_prompt,
            seed=seed,
            seeds=seeds,
            preset=preset,
        ),
        out=_path(out),
        fresh=fresh,
    )
    target = _target(task, config, url, api_key, request, concurrency)
    return Evaluation(_finish(_evaluation.evaluate(target, job)))


def score(
    data: Data,
    *,
    seed: int | None = None,
    tolerance: float | None = None,
    min_support: int | None = None,
    out: PathLike | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    prediction_column: str = "prediction",
    group_columns: str | Sequence[str] = (),
) -> Evaluation:
    """Measure predictions that were made anywhere: `fairshot score`."""
    _check_at_least(1, min_support=min_support)
    _check_at_least(0, seed=seed)
    scored = _evaluation.score(
        source_of(data),
        columns=columns_named(text_column, label_column, group_columns),
        prediction_column=prediction_column,
        seed=seed,
        tolerance=tolerance,
        min_support=min_support,
        out=_path(out),
    )
    return Evaluation(scored)


def classify(
    task: str,
    data: Data,
    *,
    out: PathLike | None = None,
    text_column: str | None = None,
    group_columns: str | Sequence[str] = (),
    config: PathLike | None = None,
    url: str | None = None,
    api_key: str | None = None,
    request: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
) -> Classification:
    """Label every row of `data`, and with `out` write them there too: `fairshot classify`."""
    _check_at_least(1, concurrency=concurrency)
    with TemporaryDirectory() as scratch:
        running = _evaluation.classify(
            _target(task, config, url, api_key, request, concurrency),
            source_of(data),
            _path(out) or Path(scratch, "labelled.jsonl"),
            columns=columns_named(text_column, None, group_columns),
        )
        return Classification(_finish(running), data)


def _target(
    task: str,
    config: PathLike | None,
    url: str | None,
    api_key: str | None,
    request: PathLike | None,
    concurrency: int,
) -> Target:
    return Target(
        task=task,
        config=optional_config(_path(config), needed=url is None),
        url=url,
        api_key=api_key,
        request=_path(request),
        concurrency=concurrency,
    )


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def _check_at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < least:
            raise ConfigError(f"`{name}` must be at least {least}, not {value}.")


def _finish(work: Coroutine[Any, Any, Result]) -> Result:
    """Run `work` on a loop in another thread, since a notebook's own is already running."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    async def result() -> Result:
        return await task

    def run() -> Result:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(result())

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # It had just finished.
                loop.call_soon_threadsafe(task.cancel)
            raise
