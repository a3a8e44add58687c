"""`slices` from start to end, for the Python API and the command line. Nothing here prints."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from fairshot import _evaluation
from fairshot._target import Target
from fairshot_core import outputs
from fairshot_core.columns import require_column
from fairshot_core.config import DEFAULT_EMBEDDER, Columns
from fairshot_core.errors import ConfigError, InputError, ModelError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.storage import atomic_write
from fairshot_core.tables import Table, check_writable
from fairshot_evaluator.reports import write_pages
from fairshot_evaluator.reports.slices import slices_as_json, slices_report
from fairshot_evaluator.runs.decisions import PREDICTION
from fairshot_evaluator.runs.predictions import outcomes_in
from fairshot_evaluator.runs.results import Run
from fairshot_selectors.embedders import Embedder, NoEmbedder, Vectors, find_embedder

_FILES = ("slices.html", "slices.md", "slices.json")
_TEXTS_PER_STEP = 256

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class SlicesJob:
    """How to read the rows, how to search them, and where to save the report."""

    columns: Columns
    trusted: Sequence[str] = ()
    """Columns to search even if they look as if made from the label or the prediction."""
    embedder: str | None = None
    seed: int = 0
    out: Path | None = None


@dataclass(frozen=True, slots=True)
class Searched:
    """A run with its slices, and the HTML report if one was saved."""

    run: Run
    report: Path | None


def check_form(
    task: str | None,
    scored: object,
    *,
    of_task: Mapping[str, object],
    of_scored: Mapping[str, object],
) -> None:
    """Refuse anything but a task or scored rows, each with the options that go with it."""
    is_file = task is not None and "." in task and Path(task).is_file()
    if (task is None) == (scored is None) or is_file:
        raise ConfigError(
            "Name either a task or a file of predictions: `fairshot slices TASK [FILE]`, or "
            "`fairshot slices --scored FILE`."
        )
    for name, value in (of_task if task is None else of_scored).items():
        if value is not None:
            kind = "a task" if task is None else "scored rows"
            raise ConfigError(f"{name} goes only with {kind}. Leave it out.")


async def of_task(
    target: Target,
    file: Path | Table | None,
    limit: int | None,
    job: SlicesJob,
    progress: Progress = no_progress,
) -> Searched:
    """Replay the rows into the run folder that `eval` would use, and search that run."""
    own = target.settings.embedder if target.settings else DEFAULT_EMBEDDER
    embedder = _check(job, own)
    replay = _evaluation.EvaluationJob(file=file, columns=job.columns, limit=limit)
    evaluation = await _evaluation.evaluate(target, replay, progress)
    job = replace(job, out=job.out or evaluation.folder)
    return _search(evaluation.runs[0], embedder, job, progress)


def of_scored(
    file: Path | Table,
    prediction_column: str | None,
    multi_label: bool | None,
    job: SlicesJob,
    progress: Progress = no_progress,
) -> Searched:
    """Search predictions that were made anywhere."""
    embedder = _check(job, DEFAULT_EMBEDDER)
    if job.out and isinstance(file, Path) and file.resolve() in _paths(job.out.resolve()):
        raise InputError(f"The report would replace {file}. Give --out another folder.")
    [run] = _evaluation.score(
        file,
        columns=job.columns,
        prediction_column=prediction_column or PREDICTION,
        multi_label=multi_label,
    ).runs
    return _search(run, embedder, job, progress)


def _check(job: SlicesJob, default_embedder: str) -> Embedder:
    """Raise now what would stop the search after the replay, and return its embedder, unloaded."""
    if job.out is not None:
        check_writable(_paths(job.out)[-1])
        outputs.check_lone_files(*_paths(job.out))
    return find_embedder(job.embedder or default_embedder)


def _search(run: Run, embedder: Embedder, job: SlicesJob, progress: Progress) -> Searched:
    from fairshot_evaluator.slices.search import find_slices

    outcomes = outcomes_in(run)
    if outcomes.texts is None:
        raise InputError(
            f"{run.source} has no texts to search. Name their column with --text-column NAME."
        )
    others = run.other_columns
    assert others is not None, "this command has read the file"
    asked = {require_column(others.table, name, remedy="Correct --column.") for name in job.trusted}
    others = replace(others, trusted=[at for at in others.positions if at in asked])
    embed = None if isinstance(embedder, NoEmbedder) else partial(_embed, embedder, progress)
    run = replace(run, slices=find_slices(outcomes, others, embed=embed, seed=job.seed))
    return Searched(run, job.out and _save(run, job.out))


def _embed(embedder: Embedder, progress: Progress, texts: Sequence[str]) -> Vectors | None:
    try:
        embedder.load()  # Before the bar starts, since a download draws its own.
    except ModelError as error:
        log.warning(f"{error} This search goes on without it, and clusters texts by their words.")
        return None
    places = {text: at for at, text in enumerate(dict.fromkeys(texts))}
    distinct, steps = list(places), []
    with progress("Embedding the texts", len(distinct)) as advance:
        for start in range(0, len(distinct), _TEXTS_PER_STEP):
            steps.append(embedder.embed(distinct[start : start + _TEXTS_PER_STEP]))
            advance(len(steps[-1]))
    return np.concatenate(steps)[[places[text] for text in texts]]


def _save(run: Run, folder: Path) -> Path:
    html, markdown, figures = paths = _paths(folder)
    outputs.prepare_to_replace(paths, outputs.recorded_beside(*paths))
    write_pages(slices_report(run), html=html, markdown=markdown)
    with atomic_write(figures) as scratch:
        scratch.write_text(json.dumps(slices_as_json(run), indent=2) + "\n", encoding="utf-8")
    outputs.record_beside(*paths)
    return html


def _paths(folder: Path) -> list[Path]:
    return [folder / name for name in _FILES]
