"""Which runs to set against each other: for `compare`, and for a baseline gate."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fairshot_core.errors import InputError
from fairshot_core.stats import measure
from fairshot_evaluator.deciding.pairing import pair_rows
from fairshot_evaluator.runs.folder import load, read_manifest
from fairshot_evaluator.runs.results import Evaluation, Run, outcomes_of

log = logging.getLogger(__name__)


def matched_runs(first: Path, second: Path) -> list[tuple[Run, Run]]:
    """One run against one, whatever their names, or else the runs that share a name."""
    earlier, later = (_current(load(path)) for path in (first, second))
    if len(earlier) == len(later) == 1:
        pairs = list(zip(earlier.values(), later.values(), strict=True))
    else:
        pairs = [(earlier[name], later[name]) for name in later if name in earlier]
        if not pairs:
            raise InputError(_choices(first, second))
        if alone := sorted(earlier.keys() ^ later.keys()):
            log.warning(f"Not compared, since only one side has them: {', '.join(alone)}.")
    return [
        (one, other) if one.name != other.name else (_placed(one, first), _placed(other, second))
        for one, other in pairs
    ]


def load_baseline(path: Path) -> Evaluation:
    """Its `folder` is the run folder that holds it, also when `path` is one of its files."""
    baseline = load(path)
    return replace(baseline, folder=path.parent) if recorded_name(path) else baseline


def recorded_name(file: Path) -> str | None:
    """The name of the run that `file` holds, if it is part of a run folder."""
    manifest = read_manifest(file.parent)
    return manifest.runs[file.name].name if manifest and file.name in manifest.runs else None


def baseline_for(run: Run, baseline: Evaluation) -> Run:
    """What to hold `run` to. Raises InputError if there is nothing, or too little of it."""
    runs = _current(baseline)
    found = next(iter(runs.values())) if len(runs) == 1 else runs.get(run.name)
    if found is None:
        raise InputError(
            f"The baseline has no run named {run.name!r}, only {', '.join(runs)}. "
            "Give --baseline the file of one."
        )
    if run.rule_left_out and found.settings.get("rule"):
        found = _without_rule(found)
    if found.figures.errors:
        # A failed call would make the baseline look worse than it is, and so hide a worsening.
        found = replace(found, rows=[row for row in found.rows if row.error is None])
    shared = len(pair_rows(found, run).second_at)
    if 2 * shared < run.figures.n:
        raise InputError(
            f"The baseline has answers for only {shared:,} of this run's {run.figures.n:,} rows. "
            "Make a new baseline on the same test file."
        )
    return found


def _without_rule(run: Run) -> Run:
    """The backend's own labels, to hold a run to that the rule does not fit."""
    if any(row.prediction and not row.backend_prediction for row in run.rows):
        raise InputError(
            f"This run must go without the task's decision rule, and the baseline {run.name!r} "
            "does not say what its backend answered before the rule. Make the baseline again."
        )
    rows = [replace(row, prediction=row.backend_prediction) for row in run.rows]
    figures = measure(outcomes_of(rows, run.attributes), run.figures.scoring)
    return replace(run, name=f"{run.name}, before its rule", rows=rows, figures=figures)


def check_not_superseded(baseline: Evaluation, folder: Path, names: Collection[str]) -> None:
    """Raise if saving runs of these `names` to `folder` would put one in the baseline's place."""
    if baseline.folder and folder.exists() and folder.samefile(baseline.folder):
        for name in _current(baseline):
            if name in names:
                raise InputError(
                    f"This command would replace its own baseline, {name!r} in {folder}, so a "
                    "failed gate would pass on a second try. Give --out another folder."
                )


def _current(evaluation: Evaluation) -> dict[str, Run]:
    """By name. A superseded run counts only when its own file was named."""
    runs = [run for run in evaluation.runs if not run.earlier] or evaluation.runs
    return {run.name: run for run in runs}


def _placed(run: Run, path: Path) -> Run:
    """Namesakes are told apart by where they came from."""
    return replace(run, name=f"{run.name} in {path}" if path.is_dir() else str(path))


def _choices(first: Path, second: Path) -> str:
    manifests = {path: read_manifest(path) for path in (first, second) if path.is_dir()}
    files = [path / file for path, it in manifests.items() if it for file in it.runs]
    return (
        f"Cannot tell which runs to compare: {first} and {second} have no run name in common. "
        "In place of a folder, name one of its files:" + "".join(f"\n  {file}" for file in files)
    )
