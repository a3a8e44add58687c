"""The run folder: `run.json`, and each run's predictions and shots, saved and loaded again.

Several commands can share a folder. None replaces a file that someone else wrote or edited, and a
crash leaves no entry that describes the wrong file.
"""

import json
import logging
import platform
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256
from importlib.metadata import version
from itertools import count
from pathlib import Path
from shutil import copyfile
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, field_validator

from fairshot_core import outputs
from fairshot_core.columns import expected_names
from fairshot_core.config import Columns
from fairshot_core.errors import InputError
from fairshot_core.names import name_key
from fairshot_core.records import Dataset, Example
from fairshot_core.stats import Scoring, measure
from fairshot_core.storage import atomic_write, create_folder
from fairshot_core.tables import Table, check_writable
from fairshot_evaluator.runs.decisions import PREDICTION
from fairshot_evaluator.runs.predictions import read_predictions, write_predictions
from fairshot_evaluator.runs.results import (
    PAPER,
    EvaluationResult,
    Row,
    Run,
    RunSavings,
    RunUsage,
    readable_figures,
)

MANIFEST = "run.json"

_FORMAT = "fairshot-run"
_VERSION = 2
"""Only a folder with a multi-label run has it, since 0.1.0 would take each set for one label."""
_STANDARD = Columns()
_EXAMPLES = TypeAdapter(list[Example])
_REPORTS = ("report.html", "report.md", "report.csv")
_LIBRARIES = ("fairshot", "numpy", "scipy")

log = logging.getLogger(__name__)


class ManifestEntry(BaseModel, extra="allow"):
    """What is needed to read a run back. Its other keys are a record for people."""

    name: str
    settings: dict[str, Any]
    scoring: Scoring
    attributes: tuple[str, ...]
    derived: tuple[str, ...] = ()
    predicted_labels: tuple[str, ...]
    """In a multi-label run, all of its labels, in their order."""
    multi_label: bool = False
    usage: RunUsage | None
    savings: RunSavings | None = None
    task: dict[str, Any] = Field(default_factory=dict)
    earlier: bool = False
    warnings: dict[str, int] = Field(default_factory=dict)
    rule_left_out: bool = False


class Manifest(BaseModel):
    """The content of `run.json`: what the folder holds, and how each of its runs was made."""

    format: Literal["fairshot-run"] = "fairshot-run"
    version: Literal[1, 2] = 1
    source: str = ""
    data: str = ""
    """The `rows_digest` that all of its runs share."""
    runs: dict[str, ManifestEntry] = Field(default_factory=dict)
    """The runs, by the name of their predictions file."""
    unfinished: list[str] = Field(default_factory=list)
    """Files that a command had begun to write, which are therefore not someone else's."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """The checksums of the predictions and reports as they were written, by file name."""

    @field_validator("runs")
    @classmethod
    def _check_file_names(cls, runs: dict[str, ManifestEntry]) -> dict[str, ManifestEntry]:
        if any(Path(name).name != name for name in runs):
            raise ValueError("a predictions file lies outside the folder")
        return runs


def read_manifest(folder: Path) -> Manifest | None:
    """Read a folder's `run.json`. Returns None if there is none, or it is another program's."""
    path = folder / MANIFEST
    try:
        content = path.read_bytes()
        document = json.loads(content)
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        return None
    if isinstance(version := document.get("version"), int) and version > _VERSION:
        raise InputError(
            f"{folder} was written by a later release of Fairshot (folder version {version}; this "
            f"release reads {_VERSION}). Upgrade Fairshot, or use another folder."
        )
    try:
        return Manifest.model_validate_json(content)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f"{path} is damaged, at `{place}`. Restore it, or use another folder."
        ) from None


def load(path: Path, *, at_hand: Sequence[Run] = ()) -> EvaluationResult:
    """Load a run folder, one predictions file in it, or any file that `score` can read.

    A folder's runs that are `at_hand` are not read and measured again.
    """
    if not path.is_dir():
        run = load_run(path)
        return EvaluationResult(runs=(run,), source=run.source)
    manifest = read_manifest(path)
    if manifest is None or not manifest.runs:
        raise InputError(
            f"{path} holds no finished run. Name a folder that `fairshot eval` saved to, or a "
            "predictions file."
        )
    ready = {run.name: run for run in at_hand}
    runs = (ready.get(entry.name) or load_run(path / file) for file, entry in manifest.runs.items())
    return EvaluationResult(runs=tuple(runs), folder=path, source=manifest.source)


def load_run(
    file: Path | Table,
    *,
    columns: Columns = _STANDARD,
    prediction: str = PREDICTION,
    scoring: Mapping[str, Any] | None = None,
    multi_label: bool | None = None,
    derive: Sequence[str] = (),
) -> Run:
    """Measure a predictions file. In a run folder, what `scoring` leaves unsaid is its run's."""
    entry, source = _find_entry(file)
    saved = entry.derived if entry else ()
    if entry and multi_label not in (None, entry.multi_label):
        raise InputError(f"Its run folder says what kind of task {file} is of. Leave the flag out.")
    multi_label = entry.multi_label if entry else multi_label
    if prediction != PREDICTION:
        entry, source = None, None
    known = entry.predicted_labels if entry else ()
    as_saved = entry is not None and columns == _STANDARD
    rows = read_predictions(
        file,
        columns=columns,
        prediction=prediction,
        known_labels=known,
        as_saved=as_saved,
        multi_label=multi_label,
    )
    if entry and len(entry.attributes) == 1 and not columns.group:
        rows = rows.with_attribute(entry.attributes[0])
    if entry and entry.task:
        rows = rows.all_asked()
    chosen = replace(entry.scoring if entry else Scoring(), **scoring or {})
    rows = rows.with_derived(derive, chosen.min_support, saved=saved)
    run = Run(
        name=file.stem if isinstance(file, Path) else "predictions",
        figures=measure(rows.outcomes, chosen),
        rows=rows,
        filled_in=rows.filled_in(),
        source=source or rows.source,
        other_columns=rows.other_columns([*expected_names(columns), prediction]),
    )
    if entry is None or not isinstance(file, Path):
        return run
    return replace(
        run,
        name=entry.name,
        shots=_read_shots(_shots_file(file)),
        settings=entry.settings,
        task=entry.task,
        usage=entry.usage,
        savings=entry.savings,
        earlier=entry.earlier,
        warnings=entry.warnings,
        rule_left_out=entry.rule_left_out,
        readable_only=readable_figures(run) if entry.settings.get("preset") == PAPER else None,
    )


def check_folder(
    folder: Path,
    names: Sequence[str],
    *,
    source: Path | Table | None = None,
    rows: Dataset | None = None,
) -> None:
    """Raise now what would keep runs of these `names`, on these `rows`, out of the folder."""
    check_writable(folder / MANIFEST)
    manifest = _open_manifest(folder, rows_digest(rows.examples, rows.derived) if rows else None)
    files = [*(_file_for(folder, manifest, name) for name in names), *_REPORTS]
    paths = [folder / file for file in files]
    for path in paths:
        if isinstance(source, Path) and path.exists() and path.samefile(source):
            raise _in_the_way(path)
    if manifest.checksums:
        with _lock(folder):  # Another command may be between a file and its checksum.
            outputs.check_unedited(paths, _open_manifest(folder, None).checksums)


def save_run(folder: Path, run: Run) -> None:
    """Add `run`. One of the same name is replaced, or kept as earlier if its settings differ."""
    check_writable(folder / MANIFEST)
    data, entry = rows_digest(run.rows, run.derived), _entry(run)
    with _lock(folder):
        manifest = _open_manifest(folder, data)
        manifest.data, manifest.source = data, manifest.source or run.source
        if entry.multi_label:
            manifest.version = 2
        file = _file_for(folder, manifest, run.name)
        places = list(manifest.runs)
        if file in manifest.runs and manifest.runs[file].settings != entry.settings:
            _set_aside(folder, manifest, file)
        elif file in manifest.runs:
            outputs.prepare_to_replace([folder / file], manifest.checksums)
        _claim(folder, manifest, file)
        write_predictions(folder / file, run)
        _write_shots(_shots_file(folder / file), list(run.shots.values()))
        manifest.runs[file] = entry
        manifest.checksums |= outputs.checksums([folder / file])
        manifest.runs = {saved: manifest.runs[saved] for saved in [*places, *manifest.runs]}
        manifest.unfinished.remove(file)
        _write_manifest(folder, manifest)


def save_reports(folder: Path, write: Callable[[], Path]) -> Path:
    """Call `write`, which replaces the folder's reports, unless someone has edited one."""
    reports = [folder / name for name in _REPORTS]
    with _lock(folder):
        manifest = _open_manifest(folder, None)
        outputs.prepare_to_replace(reports, manifest.checksums)
        for name in _REPORTS:  # Or after a crash, a new report would look like an edited one.
            manifest.checksums.pop(name, None)
        _write_manifest(folder, manifest)
        html = write()
        manifest.checksums |= outputs.checksums(reports)
        _write_manifest(folder, manifest)
    return html


def rows_digest(rows: Iterable[Row | Example], derived: Sequence[str] = ()) -> str:
    """Hash test rows, whatever their file's format, its columns' names or what is `derived`."""
    digest = sha256()
    for row in rows:
        groups = (group for name, group in row.groups.items() if name not in derived)
        digest.update(json.dumps([row.id, row.text, row.label, *groups]).encode())
    return digest.hexdigest()


def predictions_digest(rows: Iterable[Row]) -> str:
    """Hash what was predicted for each row, and whether its call failed."""
    outcomes = [[row.prediction, row.error is not None] for row in rows]
    return sha256(json.dumps(outcomes).encode()).hexdigest()[:16]


def safe_name(name: str) -> str:
    """Turn a run's name into one that a file can have."""
    return re.sub(r"[^\w.=-]+", "_", name).strip("_.")[:150] or "run"


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    with atomic_write(folder / MANIFEST) as scratch:
        runs = {file: entry.model_dump(exclude_unset=True) for file, entry in manifest.runs.items()}
        text = json.dumps(manifest.model_dump() | {"runs": runs}, indent=2)
        scratch.write_text(text + "\n", encoding="utf-8")


def _shots_file(predictions: Path) -> Path:
    return predictions.with_suffix(".shots.json")


def _find_entry(file: Path | Table) -> tuple[ManifestEntry | None, str | None]:
    """Return the file's entry in its run folder, and what the test file was called."""
    if isinstance(file, Path):
        manifest = read_manifest(file.parent)
        if manifest and file.name in manifest.runs:
            return manifest.runs[file.name], manifest.source
    return None, None


def _read_shots(path: Path) -> dict[str, Example]:
    try:
        return {shot.id: shot for shot in _EXAMPLES.validate_python(json.loads(path.read_bytes()))}
    except FileNotFoundError:
        return {}
    except (ValueError, ValidationError):
        raise InputError(f"{path} is damaged. Delete it, or run the evaluation again.") from None


def _lock(folder: Path) -> FileLock:
    """Return the lock that is held while a folder's files are written."""
    return FileLock(create_folder(folder) / ".lock", mode=0o600)


def _open_manifest(folder: Path, data: str | None) -> Manifest:
    """Return the folder's manifest or a new one, if runs on the rows `data` may be saved there."""
    manifest = read_manifest(folder)
    if manifest is None:
        for name in (MANIFEST, *_REPORTS):
            # Another command may have made the folder its own since it was read.
            if (folder / name).exists() and not read_manifest(folder):
                raise _in_the_way(folder / name)
        return Manifest()
    if manifest.runs and data not in (None, manifest.data):
        raise InputError(
            f"{folder} holds runs on other test rows (from {manifest.source or 'another file'}), "
            "which could not be compared with these. Use the same rows, with the same --limit "
            "and --seed, or give --out another folder."
        )
    return manifest


def _file_for(folder: Path, manifest: Manifest, name: str) -> str:
    """Return the name of the run's predictions file, or a free one if it has none yet."""
    for file, entry in manifest.runs.items():
        if entry.name == name:
            return file
    taken = {file.casefold() for file in (*manifest.runs, *_REPORTS)}
    files = (safe_name(name) + (".csv" if n == 1 else f"-{n}.csv") for n in count(1))
    file = next(file for file in files if file.casefold() not in taken)
    for path in (folder / file, _shots_file(folder / file)):
        if path.exists() and not _is_claimed(folder, file):
            raise _in_the_way(path)
    return file


def _is_claimed(folder: Path, file: str) -> bool:
    manifest = read_manifest(folder)
    return manifest is not None and file in (*manifest.runs, *manifest.unfinished)


def _claim(folder: Path, manifest: Manifest, file: str) -> None:
    """Mark a file as unfinished, so that a crash leaves no stray file and no wrong entry."""
    manifest.runs.pop(file, None)
    manifest.checksums.pop(file, None)
    manifest.unfinished = sorted({*manifest.unfinished, file})
    _write_manifest(folder, manifest)


def _set_aside(folder: Path, manifest: Manifest, file: str) -> None:
    """Keep a copy of the run in `file` under the name of an earlier one."""
    entry, taken = manifest.runs[file], {entry.name for entry in manifest.runs.values()}
    names = (f"{entry.name} (earlier{'' if n == 1 else f' {n}'})" for n in count(1))
    name = next(name for name in names if name not in taken)
    if not (folder / file).exists():
        return
    copy = _file_for(folder, manifest, name)
    _claim(folder, manifest, copy)
    old, new = folder / file, folder / copy
    for source, target in [(old, new), (_shots_file(old), _shots_file(new))]:
        if source.exists():
            with atomic_write(target) as scratch:
                copyfile(source, scratch)
    manifest.runs[copy] = entry.model_copy(update={"name": name, "earlier": True})
    manifest.unfinished.remove(copy)
    log.warning(f"{folder} had a run {entry.name!r} with other settings. It is now {name!r}.")


def _entry(run: Run) -> ManifestEntry:
    record: dict[str, Any] = {
        "name": run.name,
        "earlier": run.earlier,
        "complete": not run.figures.errors,
        "saved": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
        # As it will be read back, so that equal settings compare equal.
        "settings": json.loads(json.dumps(dict(run.settings))),
        "scoring": run.figures.scoring,
        "attributes": run.attributes,
        "derived": run.derived,
        "predicted_labels": sorted({row.prediction for row in run.rows if row.prediction}),
        "usage": run.usage,
        "savings": run.savings,
        "figures": run.as_json(),
        "task": dict(run.task),
        "warnings": dict(run.warnings),
        "rule_left_out": run.rule_left_out,
    }
    if run.figures.multi_label:
        labels = run.task.get("labels") or sorted(run.figures.absences.values(), key=name_key)
        record |= {"multi_label": True, "predicted_labels": labels}
    return ManifestEntry(**record)


def _write_shots(path: Path, shots: Sequence[Example]) -> None:
    if not shots:
        path.unlink(missing_ok=True)
        return
    listed = [
        {"id": shot.id, "text": shot.text, "label": shot.label, "groups": dict(shot.groups)}
        for shot in shots
    ]
    with atomic_write(path) as scratch:
        scratch.write_text(json.dumps(listed, indent=1) + "\n", encoding="utf-8")


def _in_the_way(path: Path) -> InputError:
    return InputError(f"Saving the run would replace {path}. Give --out another folder.")
