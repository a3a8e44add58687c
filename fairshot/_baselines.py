"""Running baselines for a task, and saving them as `eval` saves its runs. Nothing here prints."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fairshot._evaluating import finish_folder
from fairshot._target import Target
from fairshot_core.config import Columns, Config
from fairshot_core.datasets import dataset_from, read_task_file
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_core.stats import Scoring
from fairshot_core.storage import private_folder
from fairshot_evaluator.baselines.options import ALL_KINDS, Fairness, Kind, Training, kinds_named
from fairshot_evaluator.baselines.runner import Baselines, Embeddings, has_groups_to_compare
from fairshot_evaluator.runs import folder as run_folder
from fairshot_evaluator.runs.folder import rows_digest
from fairshot_evaluator.runs.predictions import check_dataset
from fairshot_evaluator.runs.results import Evaluation
from fairshot_evaluator.sweeping.evaluation import sample
from fairshot_selectors.embedders import find_embedder

log = logging.getLogger(__name__)


def run_baselines(
    config: Config,
    task: str,
    file: Path,
    *,
    kinds: Sequence[str],
    training: Training,
    fairness: Fairness,
    columns: Columns,
    dev: Path | None = None,
    limit: int | None = None,
    seed: int | None = None,
    out: Path | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Fit each kind on the task's pool and measure it on `file`. Each run is saved as it ends."""
    settings = config.task(task)
    seed = settings.seed if seed is None else seed
    pool = read_task_file(settings)
    chosen = _kinds(kinds, pool)
    embedder = find_embedder(settings.embedder)
    baselines = Baselines(
        pool=pool,
        dev=None if dev is None else _read(config, task, dev, columns, pool),
        test=_read(config, task, file, columns, pool),
        embeddings=Embeddings(
            pool, embedder=embedder, folder=config.state / "indexes", progress=progress
        ),
        scoring=Scoring(seed=seed, tolerance=settings.tolerance, min_support=settings.min_support),
        training=training,
        fairness=fairness,
        progress=progress,
    )
    rows = sample(baselines.test, limit, seed)
    folder = out or _default_folder(config, task, rows)
    names = [kind.run_name for kind in chosen]
    run_folder.check_folder(folder, names, source=file, rows=rows.examples)
    baselines.check(chosen)
    runs = []
    for kind in chosen:
        runs.append(baselines.run(kind, rows))
        run_folder.save_run(folder, runs[-1])
    finish_folder(folder, runs)
    return Evaluation(runs=tuple(runs), folder=folder, source=rows.source)


def _kinds(names: Sequence[str], pool: Dataset) -> list[Kind]:
    kinds = kinds_named(names)
    if ALL_KINDS in names and Kind.FINETUNED_FAIR not in names and not has_groups_to_compare(pool):
        log.warning(f"{pool.source} has no groups to compare, so {Kind.FINETUNED_FAIR} is skipped.")
        kinds.remove(Kind.FINETUNED_FAIR)
    return kinds


def _read(config: Config, task: str, path: Path, asked: Columns, pool: Dataset) -> Dataset:
    table, columns = Target(task=task, config=config).read(path, asked)
    settings = config.task(task)
    dataset = dataset_from(
        table,
        columns=columns,
        input=settings.input,
        labels=pool.labels,
        groups=settings.groups,
        forgiving=True,
    )
    check_dataset(dataset)
    return dataset


def _default_folder(config: Config, task: str, rows: Dataset) -> Path:
    """Baselines on the same rows gather in one folder, and so in one report."""
    name = f"{run_folder.safe_name(task)}-baselines-{rows_digest(rows.examples)[:8]}"
    return private_folder(config.state / "runs") / name
