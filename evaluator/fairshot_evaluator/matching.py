"""Which runs `compare` is to set against each other, given two folders or files."""

import logging
from dataclasses import replace
from pathlib import Path

from fairshot_core.errors import InputError
from fairshot_evaluator.manifest import read_manifest
from fairshot_evaluator.results import Run
from fairshot_evaluator.run_folder import load

log = logging.getLogger(__name__)


def matched_runs(first: Path, second: Path) -> list[tuple[Run, Run]]:
    """One run against one, whatever their names, or else the runs that share a name."""
    earlier, later = ({run.name: run for run in load(path).runs} for path in (first, second))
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
