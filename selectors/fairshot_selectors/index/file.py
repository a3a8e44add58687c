"""An index on disk: a safetensors file of text digests, their vectors and a sketch. No text.

The layout is read and written here, because the library copies every array on its way in or out.
"""

import json
import mmap
import os
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.storage import replacing
from fairshot_selectors.digests import DIGEST_BYTES, DIGEST_TYPE, Digests
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.index.sketch import Sketch, sketch_shapes

FORMAT_VERSION = "1"
# A smaller file is not worth sharing, and nothing that happens to a file can harm a copy.
MOST_BYTES_COPIED = 32 * 2**20

_TYPES = {"keys": "U8", "vectors": "F32", "codebook": "F32", "codes": "U8"}
_NUMPY_TYPES = {"U8": "u1", "F32": "<f4"}
_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 2**16
_CACHE_LINE = 64

_Arrays: TypeAlias = Mapping[str, NDArray[Any]]


class UnusableIndexError(Exception):
    """The file is missing, damaged or of another version. The message says which."""


class _Watch:
    """Tells whether anyone has written to an open file. Deleting or replacing it does no harm."""

    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._first = self._state()

    def changed(self) -> bool:
        try:
            return self._state() != self._first
        except OSError:  # A network folder's file is gone once another machine deletes it.
            return True

    def _state(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


@dataclass(frozen=True, slots=True)
class Contents:
    vectors: Vectors
    """One for each distinct text, in the order of their digests, whatever the pool's order."""
    sketch: Sketch | None
    watch: _Watch | None = None
    """Set if the arrays are the file's own pages, which all processes share."""

    @property
    def spoilt(self) -> bool:
        """If so, the arrays may hold anything, and to read them may end the process."""
        return self.watch is not None and self.watch.changed()

    def intact_vectors(self, places: NDArray[np.intp]) -> Vectors:
        """A copy, from a file that was unspoilt both before and after it was made."""
        if not self.spoilt:
            vectors: Vectors = self.vectors[places]
            if not self.spoilt:
                return vectors
        raise UnusableIndexError("is damaged")


def write_index(path: Path, keys: Digests, contents: Contents, *, embedder: str) -> None:
    arrays: _Arrays = {
        "vectors": contents.vectors,
        **(contents.sketch._asdict() if contents.sketch else {}),
        "keys": keys.view(np.uint8).reshape(-1, DIGEST_BYTES),
    }
    metadata = {"version": FORMAT_VERSION, "embedder": embedder, "checksum": _checksum(arrays)}
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in arrays.items():
        span = [end, end := end + array.nbytes]
        header[name] = {"dtype": _TYPES[name], "shape": array.shape, "data_offsets": span}
    described = json.dumps(header).encode()
    described += b" " * (-(_LENGTH_BYTES + len(described)) % _CACHE_LINE)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(len(described).to_bytes(_LENGTH_BYTES, "little") + described)
        file.writelines(array.data for array in arrays.values())


def read_keys(path: Path) -> Digests:
    """Which texts the file has, without reading its vectors. Only `read_index` verifies them."""
    with _opened(path) as (file, header):
        start, end = header["keys"]["data_offsets"]
        file.seek(start, os.SEEK_CUR)
        return np.frombuffer(file.read(end - start), dtype=DIGEST_TYPE)


def read_index(path: Path, keys: Digests) -> Contents:
    """The read-only contents of a file that should hold exactly `keys`."""
    with _opened(path) as (file, header):
        watch = _Watch(file) if os.fstat(file.fileno()).st_size > MOST_BYTES_COPIED else None
        if watch:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[file.tell() :]
        else:
            data = np.fromfile(file, dtype=np.uint8).data.toreadonly()
        _, width = header["vectors"]["shape"]
        shapes = {"keys": (len(keys), DIGEST_BYTES), "vectors": (len(keys), width)}
        arrays = {
            name: _array(data, header[name], _TYPES[name], shape)
            for name, shape in (shapes | sketch_shapes(len(keys), width)).items()
        }
        if (
            arrays["keys"].tobytes() != keys.tobytes()
            or _checksum(arrays) != header["__metadata__"]["checksum"]
        ):
            raise UnusableIndexError("is damaged")
    sketch = Sketch(arrays["codebook"], arrays["codes"]) if "codes" in arrays else None
    return Contents(arrays["vectors"], sketch, watch)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, dict[str, Any]]]:
    """The file, at the start of its arrays, all of which lie inside it; and its header."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            header = json.loads(file.read(min(length, _MOST_HEADER_BYTES)))
            if header["__metadata__"]["version"] != FORMAT_VERSION:
                raise UnusableIndexError("was written by another version of Fairshot")
            size = os.fstat(file.fileno()).st_size - file.tell()
            spans = [header[name]["data_offsets"] for name in _TYPES if name in header]
            if not all(0 <= start <= end <= size for start, end in spans):
                raise UnusableIndexError("is damaged")
            yield file, header
    except OSError as error:
        raise UnusableIndexError("cannot be read") from error
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise UnusableIndexError("is damaged") from error


def _array(
    data: memoryview, entry: Mapping[str, Any], kind: str, shape: tuple[int, ...]
) -> NDArray[Any]:
    if (entry["dtype"], tuple(entry["shape"])) != (kind, shape):
        raise UnusableIndexError("is damaged")
    start, end = entry["data_offsets"]
    return np.frombuffer(data[start:end], dtype=_NUMPY_TYPES[kind]).reshape(shape)


def _checksum(arrays: _Arrays) -> str:
    checksum = 0
    for name in _TYPES:
        if name in arrays:
            checksum = zlib.crc32(arrays[name].data, checksum)
    return f"{checksum:08x}"
