"""Converts a model on first use, and knows when a folder holds another model than before."""

import re
from functools import lru_cache, partial
from hashlib import file_digest, sha256
from pathlib import Path

from fairshot_core.errors import ModelError
from fairshot_core.pretrained import ensure_converted
from fairshot_core.progress import Progress, no_progress

# Raise it whenever the same checkpoint would be converted to something else.
_VERSION = 2


def converted_model(name: str, *, progress: Progress = no_progress) -> Path:
    """The folder that holds a hub model, or a local one, once it is converted."""
    return ensure_converted(_folder_name(name), partial(_write, name, progress))


def content_of(folder: Path) -> dict[str, str]:
    """A digest of each of a model's files. It changes when the model is trained further."""
    files = sorted([*folder.resolve().glob("*.json"), *folder.resolve().glob("*.safetensors")])
    try:
        return {
            file.name: _digest(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files
        }
    except OSError as error:
        message = f"Cannot read the model's file {error.filename}: {error.strerror}."
        raise ModelError(message) from error


@lru_cache(maxsize=256)
def _digest(path: Path, *stamp: int) -> str:
    """The file's SHA-256. It is read again only when its `stamp` has changed."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _folder_name(name: str) -> str:
    """A name that changes with the converter's version, and with a local model's files."""
    identity: list[object] = [name]
    if Path(name).is_dir():
        identity, name = [content_of(Path(name))], Path(name).resolve().name
    digest = sha256(ascii(identity).encode("ascii")).hexdigest()[:12]
    readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[-60:].strip("-") or "model"
    return f"{readable}-int8-v{_VERSION}-{digest}"


def _write(name: str, progress: Progress, folder: Path) -> None:
    from fairshot_proxy.backends.embedded.export import T5Checkpoint, write_t5

    try:
        write_t5(T5Checkpoint(name), folder, progress)
    except (ModelError, OSError):
        raise
    # A damaged file can fail in any of five libraries, and tokenizers raises plain Exception.
    except Exception as error:
        raise ModelError(
            f"The files of the model {name!r} are damaged or incomplete "
            f"({type(error).__name__}: {error}). Download or save the model again."
        ) from error
