"""Evaluating, scoring and classifying, as the commands and the Python API share them.

Nothing here prints.
"""

from dataclasses import replace
from pathlib import Path

from fairshot._evaluating import Job, estimate, evaluate, finish_folder
from fairshot._target import Target
from fairshot_core.config import Columns
from fairshot_core.datasets import items_from
from fairshot_core.errors import ConfigError, RunStoppedError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.tables import Table
from fairshot_evaluator.replaying.classification import Classification, check_output, classify_table
from fairshot_evaluator.runs import run_folder
from fairshot_evaluator.runs.loading import load_run
from fairshot_evaluator.runs.manifest import predictions_digest
from fairshot_evaluator.runs.predictions import PREDICTION
from fairshot_evaluator.runs.results import Evaluation

__all__ = ["Job", "Target", "classify", "estimate", "evaluate", "finish_folder", "score"]


def score(
    file: Path | Table,
    *,
    columns: Columns | None = None,
    prediction_column: str = PREDICTION,
    seed: int | None = None,
    tolerance: float | None = None,
    min_support: int | None = None,
    out: Path | None = None,
) -> Evaluation:
    """Measure a predictions file. In a run folder, settings default to those of its run."""
    if tolerance is not None and not 0 <= tolerance <= 1:
        raise ConfigError(f"The tolerance must be a number from 0 to 1, not {tolerance}.")
    given = {"seed": seed, "tolerance": tolerance, "min_support": min_support}
    scoring = {name: value for name, value in given.items() if value is not None}
    run = load_run(
        file, columns=columns or Columns(), prediction=prediction_column, scoring=scoring
    )
    if out is not None:
        run_folder.check_folder(out, [run.name], source=file)
        # Its settings keep it from replacing a run of the same name with other predictions.
        settings = run.settings or {"file": run.source, "column": prediction_column}
        saved = replace(run, settings={**settings, "predictions": predictions_digest(run.rows)})
        run_folder.save_run(out, saved)
        finish_folder(out, [saved])
    return Evaluation(runs=(run,), folder=out, source=run.source)


async def classify(
    target: Target,
    file: Path | Table,
    out: Path,
    *,
    columns: Columns | None = None,
    progress: Progress = no_progress,
) -> Classification:
    """Write `file` to `out` with a column of predictions. A second call resumes the first."""
    table, columns = target.read(file, columns)
    check_output(out, table, source=file)
    async with target.opened(progress) as (connection, replayer):
        task = replayer.client.task
        items = items_from(table, columns=columns, input=target.input(task), groups=task.groups)
        connection.prepare()
        try:
            return await classify_table(replayer, table, items, out)
        except RunStoppedError as error:
            raise RunStoppedError(target.explained(error, task)) from error
