"""Models that are made from a download on first use, and kept in the user's cache folder."""

import json
import logging
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from fairshot_core.errors import ModelError
from fairshot_core.hub import converted_models_folder

logger = logging.getLogger(__name__)

_CHECKSUMS = "checksums.json"


def made_once(name: str, write: Callable[[Path], None]) -> Path:
    """The folder `name`, which `write` fills if it is missing or damaged.

    Safe when several processes call it at once, or one is killed. A model that has been made
    needs neither the network nor a folder that can be written to.
    """
    folder = converted_models_folder() / name
    try:
        if not _is_intact(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name(f"{name}.lock")):
                if not _is_intact(folder):
                    _make(folder, write)
    except OSError as error:
        raise ModelError(
            f"Cannot convert the model {name!r}: {error}. Converted models are kept in "
            f"{folder.parent}; set FAIRSHOT_MODELS to use another folder."
        ) from error
    return folder


def _make(folder: Path, write: Callable[[Path], None]) -> None:
    # Only the lock's holder writes here, so whatever is found was left by a killed process.
    scratch = folder.with_name(f"{folder.name}.tmp")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        if folder.exists():
            logger.warning("The converted model in %s is damaged. Converting it again.", folder)
            shutil.rmtree(folder)
        write(scratch)
        checksums = {path.name: _checksum(path) for path in scratch.iterdir()}
        (scratch / _CHECKSUMS).write_text(json.dumps(checksums), encoding="utf-8")
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_intact(folder: Path) -> bool:
    """Checked in full, because a model with damaged weights still loads, and answers wrongly."""
    try:
        recorded = json.loads((folder / _CHECKSUMS).read_text(encoding="utf-8"))
        return bool(recorded) and all(_checksum(folder / it) == recorded[it] for it in recorded)
    except (OSError, ValueError, TypeError):
        return False


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
