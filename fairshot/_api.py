"""The functions that `fairshot` exports, and the results that they return.

The results hide the evaluator's own records, which may change between releases.
"""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import nan
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from fairshot import _evaluation, _slices, _swap
from fairshot._arguments import Data, PathLike, columns_named, listed, source_of
from fairshot._config import optional_config
from fairshot._target import Target
from fairshot_core.columns import ADDED
from fairshot_core.config import load_config
from fairshot_core.derived import derivable
from fairshot_core.errors import ConfigError, unknown
from fairshot_core.label_sets import split_set
from fairshot_core.tables.reading import is_pandas
from fairshot_evaluator import classification
from fairshot_evaluator.replay.replayer import DEFAULT_CONCURRENCY
from fairshot_evaluator.reports.evaluation import terminal_report
from fairshot_evaluator.reports.slices import slices_as_json, slices_report
from fairshot_evaluator.reports.terminal import as_text
from fairshot_evaluator.runs import results
from fairshot_evaluator.runs.decisions import CONFIDENCE, LABELS, PREDICTION
from fairshot_evaluator.swap.report import PAIR_COLUMNS, SwapResult, swap_report
from fairshot_evaluator.sweep import Sweep

if TYPE_CHECKING:
    from fastapi import FastAPI
    from pandas import DataFrame

_CELL_COLUMNS = ("group", "label", "recall", "support", "errors", "unparsed", "filtered")
_SLICE_COLUMNS = ("name", "kind", "n", "accuracy", "rest_accuracy", "p_value", "confirmed", "ids")
_INTERVALS = ("macro_f1_ci", "one_minus_gap_ci", "one_minus_gap_bounds", "gap_bounds")
_SPREAD_OUT = ("settings", "usage")
_NESTED = ("largest_gap", "leading_gap", "without_strays")
_Number = TypeVar("_Number", int, float)
_Result = TypeVar("_Result")


class Evaluation:
    """The figures of one or more runs, as `evaluate` and `score` return them.

    Printing it gives what `fairshot eval` prints.
    """

    def __init__(self, evaluation: results.EvaluationResult) -> None:
        self._evaluation = evaluation

    @property
    def runs(self) -> list[dict[str, Any]]:
        """Each run's figures, under the names that `--json` gives them."""
        return list(self.to_dict()["runs"])

    @property
    def complete(self) -> bool:
        """Whether every call succeeded. The rows of those that failed count as misses."""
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
        """Return what `--json` prints."""
        return self._evaluation.as_json()

    def to_pandas(self, table: Literal["runs", "recall", "predictions"] = "runs") -> "DataFrame":
        """Return the figures as a data frame.

        Args:
            table: "runs" gives a row for each run, and "recall" one for each run, attribute, group
                and label. "predictions" gives one for each run and text, with its `prediction`,
                `labels`, `confidence`, `source` and `status`. On a multi-label task, `label` and
                `prediction` are lists.

        Raises:
            FairshotError: pandas is not installed, or `table` is none of those.
        """
        tables = {"runs": self._flat_runs, "recall": self._cells, "predictions": self._predictions}
        if table not in tables:
            raise ConfigError(unknown("table", table, tables))
        return _frame(tables[table]())

    def __repr__(self) -> str:
        runs = _evaluation.with_slices(self._evaluation.runs)
        return as_text(terminal_report(runs), 100).plain

    def _flat_runs(self) -> list[dict[str, Any]]:
        return list(map(_flatten, self.runs))

    def _predictions(self) -> list[dict[str, Any]]:
        return [
            {"name": run.name, "id": row.id, "text": row.text, "label": row.label}
            | {f"group:{attribute}": row.groups.get(attribute) for attribute in run.attributes}
            | {key: getattr(row, key) for key in (PREDICTION, *ADDED)}
            | (
                {"label": list(split_set(row.label)), PREDICTION: row.labels}
                if row.multi_label
                else {}
            )
            for run in self._evaluation.runs
            for row in run.rows
        ]

    def _cells(self) -> list[dict[str, Any]]:
        return [
            {"name": run.name, "attribute": attribute}
            | {key: getattr(cell, key) for key in _CELL_COLUMNS}
            for run in self._evaluation.runs
            for attribute, figures in run.figures.attributes.items()
            for cell in figures.cells
        ]


class Classification:
    """A label for each row, as `classify` returns them."""

    def __init__(self, classified: classification.ClassifiedTable, data: Data) -> None:
        self._classified = classified
        self._data = data

    @property
    def labels(self) -> list[Any]:
        """The labels in the rows' order. A row with no text or no readable answer has None.

        On a multi-label task each row has a list, which is empty if no label applies.
        """
        if self._classified.space.multi_label:
            return [decision[LABELS] for decision in self.decisions]
        return self._classified.labels

    @property
    def decisions(self) -> list[dict[str, Any]]:
        """Each row's `label`, `labels`, `confidence`, `source`, `status` and `asked`."""
        return self._classified.decisions

    @property
    def complete(self) -> bool:
        """Whether every call succeeded."""
        return not self._classified.failures

    def to_pandas(self) -> "DataFrame":
        """Return the rows as a data frame, with the columns that `fairshot classify` adds.

        They are `prediction`, `labels`, `confidence`, `source` and `status`. It also gets `asked`
        if the pool model answered any row alone, and `error` if any call failed.
        """
        table = self._classified.table
        rows = self._data if is_pandas(self._data) else _frame(table.rows, table.columns)
        added: dict[str, Any] = self._classified.added_columns
        added[self._classified.column] = self.labels
        confidence = self._classified.name_of(CONFIDENCE)
        added[confidence] = [nan if value is None else value for value in added[confidence]]
        return rows.assign(**added)

    def __repr__(self) -> str:
        labelled = sum(label is not None for label in self.labels)
        return f"<Classification: {labelled:,} of {len(self.labels):,} rows labelled>"


class Slices:
    """The texts that are served worse, as `slices` returns them.

    Printing it gives what `fairshot slices` prints.
    """

    def __init__(self, searched: _slices.Searched) -> None:
        self._searched = searched

    @property
    def slices(self) -> list[dict[str, Any]]:
        """Each slice, worst first, as `--json` gives it. An unconfirmed one may be chance."""
        return list(self.to_dict()["slices"])

    @property
    def confirmed(self) -> list[dict[str, Any]]:
        """The slices that held up on rows that had no part in finding them."""
        return [found for found in self.slices if found["confirmed"]]

    @property
    def complete(self) -> bool:
        """Whether every call succeeded. The rows of those that failed are left out."""
        return not self._searched.run.figures.errors

    @property
    def report(self) -> Path | None:
        """The HTML report. None for scored rows without `out`."""
        return self._searched.report

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return slices_as_json(self._searched.run)

    def to_pandas(self) -> "DataFrame":
        """Return a data frame with a row for each slice."""
        return _frame(self.slices, _SLICE_COLUMNS)

    def __repr__(self) -> str:
        return as_text(slices_report(self._searched.run), 100).plain


class SwapTest:
    """How decisions change with identity terms, as `swap` returns it.

    Printing it gives what `fairshot swap` prints.
    """

    def __init__(self, result: SwapResult) -> None:
        self._result = result

    @property
    def terms(self) -> list[dict[str, Any]]:
        """Each term's figures, under the names that `--json` gives them. The clearest is first."""
        return self._result.terms()

    @property
    def pairs(self) -> list[dict[str, Any]]:
        """Every edit that changed a decision, beside its original."""
        return self._result.pairs()

    @property
    def complete(self) -> bool:
        """Whether every call succeeded. Those that failed are left out of the figures."""
        return not self._result.replayed.failures

    @property
    def report(self) -> Path:
        """The HTML report."""
        return self._result.report

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return self._result.as_json()

    def to_pandas(self, table: Literal["terms", "pairs"] = "terms") -> "DataFrame":
        """Return the `terms` or the `pairs` as a data frame."""
        if table not in ("terms", "pairs"):
            raise ConfigError(unknown("table", table, ["terms", "pairs"]))
        return _frame(self.terms) if table == "terms" else _frame(self.pairs, PAIR_COLUMNS)

    def __repr__(self) -> str:
        return as_text(swap_report(self._result), 100).plain


def create_app(config: PathLike | None = None, *, no_auth: bool = False) -> "FastAPI":
    """The proxy as an ASGI application, to run or to mount in your own.

    It loads the pools, indexes and models before it returns, and takes its keys from the
    environment, as `fairshot serve` does. Without keys it answers only this machine.

    Args:
        config: The configuration file. By default it is FAIRSHOT_CONFIG, or ./fairshot.toml.
        no_auth: Answer other machines without keys too, because your own service guards the
            application. Every caller is then an admin.

    Returns:
        A FastAPI application.

    Raises:
        FairshotError: The configuration or a pool is not valid.
    """
    from fairshot_proxy.engine.deployment import Deployment
    from fairshot_proxy.http.app import build_app
    from fairshot_proxy.http.auth import ApiKeys
    from fairshot_proxy.service import Service

    service = Service(Deployment(load_config(_path(config))))
    service.prepare()
    return build_app(service, ApiKeys.from_environment(no_auth=no_auth))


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
    derive: str | Sequence[str] = (),
    config: PathLike | None = None,
    url: str | None = None,
    api_key: str | None = None,
    request: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
) -> Evaluation:
    """Replay labelled texts through the proxy, and measure F1 and recall by group.

    This is `fairshot eval`. Every combination of `strategies`, `backends`, `k`, `temperature`,
    `attribute_prompt` and `seeds` is one run, and what is not given stays as the task has it.
    Neither a row nor its near copies are among its shots. Answers are saved as they arrive, so the
    same call carries on after an interruption.

    Args:
        task: The name of a task in the configuration.
        data: The labelled rows: a file's path, a pandas or polars frame, an Arrow table or a list
            of dicts. By default the task's pool is replayed.
        strategies: The strategies for picking shots, or "all".
        backends: The names of backends in the configuration.
        k: The numbers of shots.
        temperature: The sampling temperatures.
        attribute_prompt: Whether the prompt states each text's group. "both" runs with and without.
        seeds: How many seeds to run each set-up with, counting up from `seed`.
        preset: "paper" uses the prompts, embedder and decoding of Aguirre et al.
        limit: Replay only a random sample of this many rows.
        seed: Seeds that sample, the shots and the intervals. By default it is the task's.
        out: The folder for the predictions and the report. By default one is made in `runs` under
            the configuration's `state` folder.
        fresh: Ask the backend again, and take no cached or saved answer.
        text_column: The column with the text, if it is not the task's.
        label_column: The column with the gold label, if it is not the task's.
        group_columns: The columns with groups, if they are not the task's.
        derive: Attributes to work out from the texts, beside the task's own: "language", "script"
            or "length".
        config: The configuration file. By default it is FAIRSHOT_CONFIG, or ./fairshot.toml.
        url: The address of a running proxy. By default one is started in this process.
        api_key: An admin key for the proxy at `url`. By default a proxy that asks for one gets the
            first in FAIRSHOT_ADMIN_KEYS.
        request: A JSON file with your application's request, in which `{text}` stands for the text.
        concurrency: The most requests at a time.

    Returns:
        The figures of each run. A failed call counts as a miss, and makes `complete` false.

    Raises:
        FairshotError: An argument, the configuration or the data is not valid, or the proxy or the
            backend stopped answering.
    """
    _check_at_least(1, limit=limit, concurrency=concurrency)
    _check_at_least(0, seed=seed)
    job = _evaluation.EvaluationJob(
        file=None if data is None else source_of(data),
        columns=columns_named(text_column, label_column, group_columns),
        derive=derivable(listed(derive)),
        limit=limit,
        sweep=Sweep(
            strategies=listed(strategies),
            backends=listed(backends),
            k=_numbers(k),
            temperatures=_numbers(temperature),
            attribute_prompt=attribute_prompt,
            seed=seed,
            seeds=seeds,
            preset=preset,
        ),
        out=_path(out),
        fresh=fresh,
    )
    target = _target(task, config, url, api_key, request, concurrency)
    return Evaluation(_run_to_end(_evaluation.evaluate(target, job)))


def score(
    data: Data,
    *,
    seed: int | None = None,
    tolerance: float | None = None,
    min_support: int | None = None,
    out: PathLike | None = None,
    text_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    prediction_column: str = "prediction",
    group_columns: str | Sequence[str] = (),
    derive: str | Sequence[str] = (),
    multi_label: bool | None = None,
) -> Evaluation:
    """Measure F1 and recall by group for predictions that were made anywhere.

    This is `fairshot score`, and it needs no configuration. For a file in a run folder, `seed`,
    `tolerance` and `min_support` default to those of its run.

    Args:
        data: Rows with a gold label and a prediction: a file's path, a pandas or polars frame, an
            Arrow table or a list of dicts. An empty prediction counts as a miss. The columns
            `confidence` and `status` are used if there are any.
        seed: Seeds the intervals and tests. The default is 0.
        tolerance: The largest acceptable gap in recall, from 0 to 1. The default is 0.1.
        min_support: The fewest rows of one label that a group needs to be tested on it. The default
            is 10.
        out: A run folder for the predictions and a report. By default nothing is saved.
        text_column: The column with the text, by which repeats are found. The default is `text`.
        label_column: The column with the gold label, or a yes-or-no column for each label. The
            default is `label`.
        prediction_column: The column with the prediction.
        group_columns: The columns with groups. The default is `group`.
        derive: Attributes to work out from the texts: "language", "script" or "length".
        multi_label: Whether a text has any number of labels, given as a list or joined by `;`. An
            empty cell then means that none applies. By default it is what the rows show.

    Returns:
        The figures, as one run.

    Raises:
        FairshotError: An argument or the data is not valid, or `out` cannot take the run.
    """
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
        multi_label=multi_label,
        derive=derivable(listed(derive)),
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
    """Label every row of a table through the proxy.

    This is `fairshot classify`. As in live traffic, a text that the pool holds may be its own shot.

    Args:
        task: The name of a task in the configuration.
        data: The texts: a file's path, a pandas or polars frame, an Arrow table or a list of dicts.
        out: A file to write the rows to, with their decisions added. Its suffix sets the
            format. With it, the same call carries on after an interruption.
        text_column: The column with the text, if it is not the task's.
        group_columns: The columns with groups, if they are not the task's.
        config: The configuration file. By default it is FAIRSHOT_CONFIG, or ./fairshot.toml.
        url: The address of a running proxy. By default one is started in this process.
        api_key: An admin key for the proxy at `url`. By default a proxy that asks for one gets the
            first in FAIRSHOT_ADMIN_KEYS.
        request: A JSON file with your application's request, in which `{text}` stands for the text.
        concurrency: The most requests at a time.

    Returns:
        A label for each row. A failed call leaves its row without one, and makes `complete` false.

    Raises:
        FairshotError: An argument, the configuration or the data is not valid, `out` holds
            something else, or the proxy or the backend stopped answering.
    """
    _check_at_least(1, concurrency=concurrency)
    with TemporaryDirectory() as scratch:
        running = _evaluation.classify(
            _target(task, config, url, api_key, request, concurrency),
            source_of(data),
            _path(out) or Path(scratch, "labelled.jsonl"),
            columns=columns_named(text_column, None, group_columns),
        )
        return Classification(_run_to_end(running), data)


def slices(
    task: str | None = None,
    data: Data | None = None,
    *,
    scored: Data | None = None,
    embedder: str | None = None,
    seed: int = 0,
    limit: int | None = None,
    out: PathLike | None = None,
    text_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    prediction_column: str | None = None,
    group_columns: str | Sequence[str] = (),
    columns: str | Sequence[str] = (),
    multi_label: bool | None = None,
    config: PathLike | None = None,
    url: str | None = None,
    api_key: str | None = None,
    request: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
) -> Slices:
    """Find the texts that are served worse, when nobody recorded a group.

    This is `fairshot slices`. Give either a `task`, whose rows are replayed as by `evaluate`, or
    rows that are already `scored`, which needs no configuration.

    Args:
        task: The name of a task in the configuration.
        data: The labelled rows to replay: a file's path, a pandas or polars frame, an Arrow table
            or a list of dicts. By default the task's pool is replayed.
        scored: Rows with a text, a gold label and a prediction, in any of the same forms.
        embedder: The model by which texts are clustered, or "none" to cluster by their words. By
            default it is the task's, or else Fairshot's default.
        seed: Seeds the halving of the rows.
        limit: Replay only a random sample of this many rows.
        out: The folder for the report. By default it is the run folder, and for `scored` rows
            nothing is saved.
        text_column: The column with the text, if it is not the task's or `text`.
        label_column: The column with the gold label, or a yes-or-no column for each label.
        prediction_column: The column of `scored` with the prediction. The default is `prediction`.
        group_columns: The columns with groups, if there are any.
        columns: Columns to search even if they look as if made from the prediction.
        multi_label: Whether a text of `scored` has any number of labels. By default it is what the
            rows show.
        config: The configuration file. By default it is FAIRSHOT_CONFIG, or ./fairshot.toml.
        url: The address of a running proxy. By default one is started in this process.
        api_key: An admin key for the proxy at `url`. By default a proxy that asks for one gets the
            first in FAIRSHOT_ADMIN_KEYS.
        request: A JSON file with your application's request, in which `{text}` stands for the text.
        concurrency: The most requests at a time.

    Returns:
        The slices. To find none does not show that everyone is served evenly.

    Raises:
        FairshotError: An argument, the configuration or the data is not valid, or the proxy or the
            backend stopped answering.
    """
    if not isinstance(task, str | None):
        raise ConfigError("The first argument names a task. Pass predictions as `scored=`.")
    _check_at_least(1, limit=limit, concurrency=concurrency)
    _check_at_least(0, seed=seed)
    _slices.check_form(
        task,
        scored,
        of_task={"`data`": data, "`limit`": limit, "`url`": url, "`request`": request},
        of_scored={"`prediction_column`": prediction_column, "`multi_label`": multi_label},
    )
    job = _slices.SlicesJob(
        columns=columns_named(text_column, label_column, group_columns),
        trusted=listed(columns),
        embedder=embedder,
        seed=seed,
        out=_path(out),
    )
    if task is None:
        return Slices(_slices.of_scored(source_of(scored), prediction_column, multi_label, job))
    target = _target(task, config, url, api_key, request, concurrency)
    file = None if data is None else source_of(data)
    return Slices(_run_to_end(_slices.of_task(target, file, limit, job)))


def swap(
    task: str,
    data: Data,
    *,
    terms: Data | None = None,
    max_calls: int = 5000,
    seed: int = 0,
    out: PathLike | None = None,
    text_column: str | None = None,
    group_columns: str | Sequence[str] = (),
    config: PathLike | None = None,
    url: str | None = None,
    api_key: str | None = None,
    request: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
) -> SwapTest:
    """Change identity terms and names in texts, and count the decisions that change.

    This is `fairshot swap`. It needs no labels. Each term is compared with a harmless edit of the
    same texts. Answers are saved as they arrive, so the same call carries on after an interruption.

    Args:
        task: The name of a task in the configuration.
        data: The texts: a file's path, a pandas or polars frame, an Arrow table or a list of dicts.
        terms: A table of the same kinds, with the columns `term` and `category`. By default a small
            English list is used, which is model-written.
        max_calls: The most texts to send, counting the edits.
        seed: Seeds the choice of texts.
        out: The folder for the report. By default one is made in `runs` under the configuration's
            `state` folder.
        text_column: The column with the text, if it is not the task's.
        group_columns: The columns with groups, if they are not the task's.
        config: The configuration file. By default it is FAIRSHOT_CONFIG, or ./fairshot.toml.
        url: The address of a running proxy. By default one is started in this process.
        api_key: An admin key for the proxy at `url`. By default a proxy that asks for one gets the
            first in FAIRSHOT_ADMIN_KEYS.
        request: A JSON file with your application's request, in which `{text}` stands for the text.
        concurrency: The most requests at a time.

    Returns:
        Each term's figures, and the pairs. A failed call is no change, and makes `complete` false.

    Raises:
        FairshotError: An argument, the configuration, the terms or the data is not valid, or the
            proxy or the backend stopped answering.
    """
    _check_at_least(1, max_calls=max_calls, concurrency=concurrency)
    _check_at_least(0, seed=seed)
    job = _swap.SwapJob(
        file=source_of(data),
        terms=None if terms is None else source_of(terms),
        columns=columns_named(text_column, None, group_columns),
        max_calls=max_calls,
        seed=seed,
        out=_path(out),
    )
    target = _target(task, config, url, api_key, request, concurrency)
    return SwapTest(_run_to_end(_swap.swap(target, job)))


def _flatten(run: dict[str, Any]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, value in run.items():
        if name in _INTERVALS:
            row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
        elif name in _SPREAD_OUT:
            row |= value
        elif name == "savings":
            row |= {f"saved_{key}": amount for key, amount in value.items()}
        elif name not in _NESTED and not isinstance(value, dict | list):
            row[name] = value
    return row


def _frame(rows: Any, columns: Any = None) -> "DataFrame":
    try:
        from pandas import DataFrame
    except ImportError:
        raise ConfigError("`to_pandas` needs pandas. Run `pip install pandas`.") from None
    return DataFrame(rows, columns=columns)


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


def _run_to_end(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Run `work` on a loop in another thread, since a notebook's own is already running."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    async def result() -> _Result:
        return await task

    def run() -> _Result:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(result())

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # It had just finished.
                loop.call_soon_threadsafe(task.cancel)
            raise


def _numbers(given: _Number | Sequence[_Number]) -> tuple[_Number, ...]:
    return tuple(given) if isinstance(given, Iterable) else (given,)
