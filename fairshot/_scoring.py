"""`score` from start to end. Nothing here prints."""

from dataclasses import replace
from pathlib import Path

from fairshot._evaluating import finish_folder
from fairshot_core.config import Columns
from fairshot_core.errors import ConfigError
from fairshot_core.tables import Table
from fairshot_evaluator.runs import folder
from fairshot_evaluator.runs.folder import load_run, predictions_digest
from fairshot_evaluator.runs.predictions import PREDICTION
from fairshot_evaluator.runs.results import Evaluation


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
        folder.check_folder(out, [run.name], source=file)
        # Its settings keep it from replacing a run of the same name with other predictions.
        settings = run.settings or {"file": run.source, "column": prediction_column}
        saved = replace(run, settings={**settings, "predictions": predictions_digest(run.rows)})
        folder.save_run(out, saved)
        finish_folder(out, [saved])
    return Evaluation(runs=(run,), folder=out, source=run.source)
