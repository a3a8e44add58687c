"""Converts a model on first use, and knows when a folder holds another model than before."""

import json
import re
from functools import lru_cache, partial
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from fairshot_core.errors import ModelError
from fairshot_core.pretrained import made_once, model_file
from fairshot_core.progress import Progress, no_progress

# numpy has no bfloat16, so that type is read as its bits.
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class T5Checkpoint:
    def __init__(self, name: str) -> None:
        self.name = name

    def file(self, filename: str) -> Path:
        folder = Path(self.name)
        if not folder.is_dir():
            return model_file(self.name, filename)
        if not (folder / filename).is_file():
            raise ModelError(
                f"The model folder {folder} has no {filename}. "
                "Save both the model and its tokenizer there with `save_pretrained`."
            )
        return folder / filename

    def read_json(self, filename: str) -> Any:
        return json.loads(self.file(filename).read_text(encoding="utf-8"))

    def weight_files(self) -> list[Path]:
        try:
            return [self.file("model.safetensors")]
        except ModelError as no_single_file:
            try:
                index = self.read_json("model.safetensors.index.json")
            except ModelError:
                raise no_single_file from no_single_file.__cause__
        return [self.file(shard) for shard in sorted(set(index["weight_map"].values()))]


class Tensors:
    """The tensors of safetensors files, each read as float32 when it is asked for.

    The library's own numpy reader cannot read bfloat16. The format is described at
    https://github.com/huggingface/safetensors#format
    """

    def __init__(self, files: list[Path]) -> None:
        self._places: dict[str, tuple[Path, int, dict[str, Any]]] = {}
        for path in files:
            # Opening it with the library checks the header, and that the file is whole.
            with safe_open(path, "numpy") as checked, path.open("rb") as file:
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
                names = checked.keys()
                self._places |= {name: (path, file.tell(), header[name]) for name in names}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._places:
            raise ValueError(f"it has no tensor {name}")
        path, data_start, entry = self._places[name]
        if entry["dtype"] not in _STORED_AS:
            raise ValueError(f"{name} is stored as {entry['dtype']}, not as F32, F16 or BF16")
        stored = np.dtype(_STORED_AS[entry["dtype"]])
        start, end = entry["data_offsets"]
        values = np.fromfile(
            path, stored, (end - start) // stored.itemsize, offset=data_start + start
        )
        if entry["dtype"] == "BF16":
            # A bfloat16 is the upper half of a float32.
            values = (values.astype(np.uint32) << 16).view(np.float32)
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds values that are not finite")
        return values.astype(np.float32, copy=False).reshape(entry["shape"])

    def int8(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A matrix in int8, and what each of its rows was multiplied by.

        See https://opennmt.net/CTranslate2/quantization.html
        """
        matrix = self[name]
        largest = np.abs(matrix).max(axis=1)
        scales = 127 / np.where(largest > 1e-30, largest, np.float32(127))
        matrix *= scales[:, np.newaxis]
        return np.rint(matrix, out=matrix).astype(np.int8), scales


# Raise it whenever the same checkpoint would be converted to something else.
_VERSION = 2


def converted_model(name: str, *, progress: Progress = no_progress) -> Path:
    """The folder that holds a hub model, or a local one, once it is converted."""
    return made_once(_folder_name(name), partial(_write, name, progress))


def content_of(folder: Path) -> dict[str, str]:
    """The same for a copy of the folder, and different once the model in it is trained further."""
    files = sorted([*folder.resolve().glob("*.json"), *folder.resolve().glob("*.safetensors")])
    try:
        return {it.name: _digest(it, it.stat().st_size, it.stat().st_mtime_ns) for it in files}
    except OSError as error:
        message = f"Cannot read the model's file {error.filename}: {error.strerror}."
        raise ModelError(message) from error


@lru_cache(maxsize=256)
def _digest(path: Path, *stamp: int) -> str:
    """Gigabytes are read again only when the file's `stamp` has changed."""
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
    from fairshot_proxy.backends.embedded.export import write_t5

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
