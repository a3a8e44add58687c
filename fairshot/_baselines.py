"""Running baselines for a task, and saving them as `eval` saves its runs. Nothing here prints."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fairshot._evaluation import finish_folder
from fairshot._target import Target
from fairshot_core.config import Columns, Config
from fairshot_core.datasets import dataset_from, read_task_file, with_derived
from fairshot_core.label_sets import require_single_label
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_core.stats import Scoring
from fairshot_core.storage import private_folder
from fairshot_evaluator.baselines.options import (
    ALL_KINDS,
    BaselineKind,
    FairnessOptions,
    TrainingOptions,
    parse_kinds,
)
from fairshot_evaluator.baselines.runner import (
    BaselineRunner,
    TextEmbeddings,
    has_groups_to_compare,
)
from fairshot_evaluator.evaluation import sample
from fairshot_evaluator.runs import folder as run_folder
from fairshot_evaluator.runs.folder import rows_digest
from fairshot_evaluator.runs.predictions import check_dataset
from fairshot_evaluator.runs.results import EvaluationResult
from fairshot_selectors.embedders import find_embedder

log = logging.getLogger(__name__)


def run_baselines(
    config: Config,
    task: str,
    file: Path,
    *,
    kinds: Sequence[str],
    training: TrainingOptions,
    fairness: FairnessOptions,
    columns: Columns,
    dev: Path | None = None,
    limit: int | None = None,
    seed: int | None = None,
    out: Path | None = None,
    progress: Progress = no_progress,
) -> EvaluationResult:
    """Fit baselines on a task's pool, and measure them on a file. Each run is saved as it ends.

    Args:
        config: The configuration.
        task: The task whose pool is learnt from.
        file: The labelled texts to measure on. No model learns from them or is chosen on them.
        kinds: Values of `BaselineKind`, or "all".
        training: How the fine-tuned kinds are trained.
        fairness: The loss of `finetuned-fair`.
        columns: The columns of `file` and `dev`, where they differ from the pool's.
        dev: The rows to choose models on. By default, 15% of the pool.
        limit: Measure on a random sample of this many rows.
        seed: The seed for all that is random. By default, the task's.
        out: The folder for the runs. By default, one in `state` that is named after the rows.
        progress: Reports the progress of embedding and training.

    Returns:
        A run for each kind, and the folder that holds them.

    Raises:
        FairshotError: A file, an option or a model cannot be used.
    """
    settings = config.task(task)
    require_single_label(
        settings.multi_label,
        "A baseline",
        'To measure the pool alone, set `ask = "never"` and run `fairshot eval`.',
    )
    seed = settings.seed if seed is None else seed
    pool = read_task_file(settings)
    chosen = _kinds(kinds, pool)
    embedder = find_embedder(settings.embedder)
    baselines = BaselineRunner(
        pool=pool,
        dev=None if dev is None else _read(config, task, dev, columns, pool),
        test=_read(config, task, file, columns, pool),
        embeddings=TextEmbeddings(
            pool, embedder=embedder, folder=config.state / "indexes", progress=progress
        ),
        scoring=Scoring(seed=seed, tolerance=settings.tolerance, min_support=settings.min_support),
        training=training,
        fairness=fairness,
        progress=progress,
    )
    rows = sample(baselines.test, limit, seed)
    rows = with_derived(rows, settings.derive, settings.min_support, quiet=True)
    folder = out or _default_folder(config, task, rows)
    names = [kind.run_name for kind in chosen]
    run_folder.check_folder(folder, names, source=file, rows=rows)
    baselines.check(chosen)
    runs = []
    for kind in chosen:
        runs.append(baselines.run(kind, rows))
        run_folder.save_run(folder, runs[-1])
    finish_folder(folder, runs)
    return EvaluationResult(runs=tuple(runs), folder=folder, source=rows.source)


def _kinds(names: Sequence[str], pool: Dataset) -> list[BaselineKind]:
    kinds = parse_kinds(names)
    if (
        ALL_KINDS in names
        and BaselineKind.FINETUNED_FAIR not in names
        and not has_groups_to_compare(pool)
    ):
        log.warning(
            f"{pool.source} has no groups to compare, so {BaselineKind.FINETUNED_FAIR} is skipped."
        )
        kinds.remove(BaselineKind.FINETUNED_FAIR)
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
    """Name one folder for all baselines on the same rows, so that they share a report."""
    digest = rows_digest(rows.examples, rows.derived)
    name = f"{run_folder.safe_name(task)}-baselines-{digest[:8]}"
    return private_folder(config.state / "runs") / name
