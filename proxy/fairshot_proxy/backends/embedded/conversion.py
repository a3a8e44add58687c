"""Converts a model to CTranslate2's format on first use, and keeps the result."""

import hashlib
import json
import logging
import re
import shutil
import zlib
from pathlib import Path

from filelock import FileLock

from fairshot_core.errors import ModelError
from fairshot_core.hub import converted_models_folder
from fairshot_core.progress import Progress, no_progress
from fairshot_proxy.backends.embedded.checkpoint import Checkpoint
from fairshot_proxy.backends.embedded.t5 import write_t5

logger = logging.getLogger(__name__)

# Raise it whenever the same checkpoint would be converted to something else.
_VERSION = 1
_CHECKSUMS = "checksums.json"


def converted(name: str, *, progress: Progress = no_progress) -> Path:
    """The folder that holds a hub model, or a local one, in CTranslate2's format.

    Safe when several processes call it at once, or one is killed. A model that has been converted
    needs neither the network nor a folder that can be written to.
    """
    try:
        if (Path(name) / "model.bin").is_file():
            return Path(name)
        folder = converted_models_folder() / _folder_name(name)
        if not _is_intact(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name(f"{folder.name}.lock")):
                if not _is_intact(folder):
                    _convert(name, folder, progress)
    except OSError as error:
        raise ModelError(
            f"Cannot convert the model {name!r}: {error}. Converted models are kept in "
            f"{converted_models_folder()}; set FAIRSHOT_MODELS to use another folder."
        ) from error
    return folder


def _folder_name(name: str) -> str:
    """A name that changes with the converter's version, and when a local model is saved again."""
    identity: list[object] = [name]
    if Path(name).is_dir():
        source = Path(name).resolve()
        files = sorted([*source.glob("*.json"), *source.glob("*.safetensors")])
        identity = [source, *((f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files)]
        name = source.name
    digest = hashlib.sha256(ascii(identity).encode("ascii")).hexdigest()[:12]
    readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[-60:].strip("-") or "model"
    return f"{readable}-int8-v{_VERSION}-{digest}"


def _convert(name: str, folder: Path, progress: Progress) -> None:
    # Only the lock's holder writes here, so whatever is found was left by a killed process.
    scratch = folder.with_name(f"{folder.name}.tmp")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        if folder.exists():
            logger.warning("The converted model in %s is damaged. Converting it again.", folder)
            shutil.rmtree(folder)
        _write(name, scratch, progress)
        (scratch / _CHECKSUMS).write_text(json.dumps(_checksums(scratch)), encoding="utf-8")
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _write(name: str, folder: Path, progress: Progress) -> None:
    try:
        write_t5(Checkpoint(name), folder, progress)
    except (ModelError, OSError):
        raise
    # A damaged file can fail in any of four libraries, and tokenizers raises plain Exception.
    except Exception as error:
        raise ModelError(
            f"The files of the model {name!r} are damaged or incomplete "
            f"({type(error).__name__}: {error}). Download or save the model again."
        ) from error


def _is_intact(folder: Path) -> bool:
    """Checked in full, because a model with damaged weights still loads, and answers wrongly."""
    try:
        recorded = json.loads((folder / _CHECKSUMS).read_text(encoding="utf-8"))
        return "model.bin" in recorded and all(
            _checksum(folder / filename) == recorded[filename] for filename in recorded
        )
    except (OSError, ValueError, TypeError):
        return False


def _checksums(folder: Path) -> dict[str, int]:
    return {path.name: _checksum(path) for path in folder.iterdir()}


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
