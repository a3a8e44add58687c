"""The folder that `eval` saves to: `run.json`, and a predictions file for each run."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from fairshot_core.errors import InputError
from fairshot_core.stats import Scoring
from fairshot_core.storage import private_folder, replacing
from fairshot_core.tables import Table, check_writable
from fairshot_evaluator.predictions import write_predictions
from fairshot_evaluator.results import Run

_MANIFEST = "run.json"


class _Entry(BaseModel, extra="allow"):
    scoring: Scoring


class _Manifest(BaseModel):
    format: Literal["fairshot-run"]
    version: Literal[1]
    runs: dict[str, _Entry]
    """By the name of the predictions file."""


@contextmanager
def new_folder(parent: Path, task: str) -> Iterator[Path]:
    """A folder of this command's own, which is removed again if nothing is saved in it."""
    stem = f"{_safe(task)}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    private_folder(parent)
    for number in count(1):
        folder = parent / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()


def check_folder(folder: Path, names: Sequence[str], *, source: Path | Table) -> None:
    """Raise unless saving these runs would replace only earlier runs of the same names."""
    manifest = _read(folder)
    ours = set() if manifest is None else {_MANIFEST, *manifest.runs}
    for path in [folder / _MANIFEST, *(folder / _file_name(name) for name in names)]:
        check_writable(path)
        if path.exists() and (
            path.name not in ours or (isinstance(source, Path) and path.samefile(source))
        ):
            raise InputError(f"Saving the run would replace {path}. Give --out another folder.")


def save_run(folder: Path, run: Run) -> None:
    assert run.replayed is not None
    replayed, file_name = run.replayed, _file_name(run.name)
    entry: dict[str, Any] = {
        "saved": datetime.now(UTC).isoformat(timespec="seconds"),
        "fairshot": version("fairshot"),
        "task": replayed.task.name,
        "source": replayed.dataset.source,
        "setup": replayed.setup,
        **replayed.task.model_dump(include={"backend", "model", "k"}),
        "scoring": asdict(run.figures.scoring),
        "from_cache": replayed.from_cache,
        "from_backend": replayed.from_backend,
        "figures": run.as_json(),
    }
    manifest = _read(folder) or _Manifest(format="fairshot-run", version=1, runs={})
    manifest.runs[file_name] = _Entry(**entry)
    write_predictions(folder / file_name, replayed)
    with replacing(folder / _MANIFEST) as scratch:
        scratch.write_text(json.dumps(manifest.model_dump(), indent=2) + "\n", encoding="utf-8")


def saved_scoring(predictions: Path) -> Scoring | None:
    """The settings that a predictions file was scored with, if it lies in its run folder."""
    manifest = _read(predictions.parent)
    entry = manifest.runs.get(predictions.name) if manifest else None
    return entry.scoring if entry else None


def _read(folder: Path) -> _Manifest | None:
    try:
        return _Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
    except (OSError, ValidationError):
        return None


def _file_name(run_name: str) -> str:
    return f"{_safe(run_name)}.csv"


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)
