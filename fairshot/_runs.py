"""Evaluating, scoring and classifying, as the commands and the Python API share them.

Nothing here prints.
"""

import logging
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from fairshot_core.columns import expected_names, require_column
from fairshot_core.config import Columns, Config, TaskConfig
from fairshot_core.datasets import dataset_from, items_from
from fairshot_core.errors import ConfigError, RunStoppedError
from fairshot_core.placeholders import placeholders
from fairshot_core.progress import Progress, no_progress
from fairshot_core.tables import Table, as_table
from fairshot_evaluator import run_folder
from fairshot_evaluator.classification import Classification, check_output, classify_table
from fairshot_evaluator.client import ALL_STRATEGIES, TaskClient, TaskInfo
from fairshot_evaluator.evaluation import run_strategy, sample
from fairshot_evaluator.failures import BackendStoppedError
from fairshot_evaluator.loading import load_run
from fairshot_evaluator.predictions import PREDICTION
from fairshot_evaluator.replay import DEFAULT_CONCURRENCY, Replayer
from fairshot_evaluator.requests import load_template
from fairshot_evaluator.results import Evaluation, Run

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """A task, and how to reach the proxy that serves it: at `url`, or else in this process."""

    task: str
    config: Config | None = None
    url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    request: Path | None = None
    """In place of the task's own `request` file."""
    concurrency: int = DEFAULT_CONCURRENCY

    @property
    def settings(self) -> TaskConfig | None:
        """The task in the local configuration, which a proxy at `url` can do without."""
        if self.url is not None:
            return self.config.tasks.get(self.task) if self.config else None
        if self.config is None:
            raise ConfigError("Give a configuration, or the address of a running proxy.")
        return self.config.task(self.task)


async def evaluate(
    target: Target,
    file: Path | Table | None = None,
    *,
    strategies: Sequence[str] = (),
    columns: Columns | None = None,
    limit: int | None = None,
    seed: int | None = None,
    out: Path | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Replay `file`, or else the pool, under each strategy. Each run is saved as it ends."""
    path = file or _pool(target)
    table, columns = _read(target, path, columns)
    async with _replayer(target, strategies, progress) as replayer:
        task = replayer.client.task
        names = task.canonical_strategies(strategies or [task.strategy])
        seed = task.seed if seed is None else seed
        dataset = dataset_from(
            table,
            columns=columns,
            input=_input(target, task),
            labels=task.labels,
            groups=task.groups,
            forgiving=file is not None,
        )
        dataset = sample(dataset, limit, seed)
        runs = []
        with _folder(target, out) as folder:
            run_folder.check_folder(folder, names, source=path)
            for name in names:
                overridden = name if strategies else None
                runs.append(await run_strategy(replayer, dataset, overridden, seed))
                run_folder.save_run(folder, runs[-1])
    if file is None:
        _warn_if_not_left_out(runs[0])
    return Evaluation(runs=tuple(runs), folder=folder)


def score(
    file: Path | Table,
    *,
    columns: Columns | None = None,
    prediction_column: str = PREDICTION,
    seed: int | None = None,
    tolerance: float | None = None,
    min_support: int | None = None,
) -> Evaluation:
    """Measure a predictions file. In a run folder, settings default to those of its run."""
    if tolerance is not None and not 0 <= tolerance <= 1:
        raise ConfigError(f"The tolerance must be a number from 0 to 1, not {tolerance}.")
    given = {"seed": seed, "tolerance": tolerance, "min_support": min_support}
    scoring = {name: value for name, value in given.items() if value is not None}
    run = load_run(
        file, columns=columns or Columns(), prediction=prediction_column, scoring=scoring
    )
    return Evaluation(runs=(run,), source=run.source)


def finish_folder(folder: Path, at_hand: Sequence[Run] = ()) -> Path:
    """Write the reports on all of a folder's runs, and return the path of the HTML one."""
    from fairshot_evaluator.report import write_reports

    with run_folder.locked(folder):
        return write_reports(run_folder.load(folder, at_hand=at_hand), folder)


async def classify(
    target: Target,
    file: Path | Table,
    out: Path,
    *,
    columns: Columns | None = None,
    progress: Progress = no_progress,
) -> Classification:
    """Write `file` to `out` with a column of predictions. A second call resumes the first."""
    table, columns = _read(target, file, columns)
    check_output(out, table, source=file)
    async with _replayer(target, (), progress) as replayer:
        task = replayer.client.task
        items = items_from(table, columns=columns, input=_input(target, task), groups=task.groups)
        return await classify_table(replayer, table, items, out)


@asynccontextmanager
async def _replayer(
    target: Target, strategies: Sequence[str], progress: Progress
) -> AsyncIterator[Replayer]:
    from fairshot._connect import connect

    settings = target.settings
    request = target.request or (settings.request if settings else None)
    template = load_template(request) if request else None
    async with connect(
        target.config,
        url=None if target.url is None else _proxy_root(target.url),
        api_key=target.api_key,
        task=target.task,
        strategies=_to_prepare(strategies) if target.url is None else (),
        progress=progress,
    ) as http:
        client = await TaskClient.open(http, target.task)
        try:
            yield Replayer(
                client=client, template=template, concurrency=target.concurrency, progress=progress
            )
        except BackendStoppedError as error:
            raise RunStoppedError(f"{error} {_which_backend(target, client.task)}") from error


def _to_prepare(strategies: Sequence[str]) -> list[str]:
    from fairshot_selectors.strategies import canonical_strategy, strategy_names

    named = [canonical_strategy(name) for name in strategies if name != ALL_STRATEGIES]
    return strategy_names() if ALL_STRATEGIES in strategies else named


def _proxy_root(url: str) -> str:
    """Accept whichever `base_url` an application uses."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigError("--url needs a full address, such as http://127.0.0.1:8000.")
    return re.sub(r"(/tasks/[^/]+)?(/v1)?/*$", "", url, count=1)


def _which_backend(target: Target, task: TaskInfo) -> str:
    """The proxy keeps addresses out of its errors, but whoever has its configuration may know."""
    own = target.config.backends[task.backend] if target.config and target.url is None else None
    address = f" at {own.base_url}" if own and own.base_url else ""
    return f"The backend is {task.backend!r}: {task.model}{address}."


def _pool(target: Target) -> Path:
    if target.settings is None:
        raise ConfigError(
            f"No fairshot.toml here has the task {target.task!r}, so its pool cannot be "
            "replayed. Name a labelled FILE, or the configuration with --config."
        )
    return target.settings.pool


def _read(target: Target, source: Path | Table, asked: Columns | None) -> tuple[Table, Columns]:
    """The table, and the task's columns with the `asked` ones in their place."""
    settings = target.settings
    # Answer columns are left behind: they are part of the gold answer, not of a request.
    roles = set(Columns.model_fields)
    chosen = asked.model_dump(include=roles, exclude_none=True) if asked else {}
    columns = Columns(**(settings.columns.model_dump(include=roles) if settings else {}) | chosen)
    table = as_table(source, expected=expected_names(columns, settings.input if settings else None))
    # A file may lack a column of the task's, but never one that was asked for by name.
    for role, names in chosen.items():
        for name in [names] if isinstance(names, str) else names:
            require_column(table, name, remedy=f"Correct --{role}-column.")
    return table, columns


def _input(target: Target, task: TaskInfo) -> str | None:
    """Without the task's `input`, the fields of its `match` say which columns make a request."""
    if target.settings is not None:
        return target.settings.input
    return task.match if task.match and placeholders(task.match) != ["text"] else None


def _folder(target: Target, out: Path | None) -> AbstractContextManager[Path]:
    if out is not None:
        return nullcontext(out)
    state = target.config.state if target.config else Path(".fairshot")
    return nullcontext(state / "runs" / target.task)


def _warn_if_not_left_out(run: Run) -> None:
    figures = run.figures
    if strangers := figures.n - figures.errors - (figures.overlap or 0):
        log.warning(
            f"The proxy did not find {strangers:,} of the pool's rows in its pool, so they may "
            "have been their own shots, which inflates the figures. If the request wraps {text} "
            "in other words, give the task those words as `match`."
        )
