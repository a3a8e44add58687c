"""Indexes on disk, in a folder that tasks and processes share.

An index is a safetensors file, and holds no text. A dense one has text digests, their vectors and a
sketch, and a lexical one has the hashes and weights of n-grams. The layout is read and written
here, because the library copies every array on its way in or out.

A file is named `EMBEDDER-POOL-TEXTS.index`, after three hashes, so it never has to change and is
read without a lock. Building and deleting take one lock for the whole folder. The modification time
of an empty `.used` file beside an index is when it was last in use.
"""

import json
import logging
import mmap
import os
import sys
import time
import weakref
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from fairshot_core.errors import ConfigError
from fairshot_core.storage import atomic_write, private_folder
from fairshot_selectors.digests import DIGEST_BYTES, DIGEST_TYPE, Digests, digest
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.index.search import Sketch, sketch_shapes

FORMAT_VERSION = "1"
# A smaller file is not worth sharing, and nothing that happens to a file can harm a copy.
MAX_BYTES_COPIED = 32 * 2**20

_TYPES = {
    **{"keys": "U8", "vectors": "F32", "codebook": "F32", "codes": "U8"},
    **{"ngrams": "U64", "idf": "F32", "weights": "F32", "rows": "I32", "starts": "I32"},
    **{"common_weights": "F32", "common_places": "I32", "common_starts": "I32"},
}
_NUMPY_TYPES = {"U8": "u1", "F32": "<f4", "I32": "<i4", "U64": "<u8"}
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 2**16
_CACHE_LINE = 64

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

_MONTH_SECONDS = 30 * 24 * 3600
_EARLIER_VERSIONS_KEPT = 2
_QUIET_WAIT_SECONDS = 5

log = logging.getLogger(__name__)


class UnusableIndexError(Exception):
    """The file is missing, damaged or of another version. The message says which."""


class FileWatch:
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
class IndexContents:
    """An index's arrays, in memory or mapped from its file."""

    vectors: Vectors
    """A vector for each distinct text, in the order of their digests."""
    sketch: Sketch | None
    watch: FileWatch | None = None
    """Set if the arrays are the file's own pages, which all processes share."""

    @property
    def is_stale(self) -> bool:
        """Whether the mapped file was written to. Reading it may then end the process."""
        return self.watch is not None and self.watch.changed()

    def intact_vectors(self, places: NDArray[np.intp]) -> Vectors:
        """Copy some vectors, and raise if the file was written to meanwhile."""
        if not self.is_stale:
            vectors: Vectors = self.vectors[places]
            if not self.is_stale:
                return vectors
        raise UnusableIndexError("is damaged")


def write_index(path: Path, keys: Digests, contents: IndexContents, *, embedder: str) -> None:
    """Save a dense index."""
    arrays: Arrays = {
        "vectors": contents.vectors,
        **(contents.sketch._asdict() if contents.sketch else {}),
        "keys": keys.view(np.uint8).reshape(-1, DIGEST_BYTES),
    }
    write_arrays(path, arrays, embedder=embedder)


def write_arrays(path: Path, arrays: Arrays, *, embedder: str) -> None:
    """Save an index's arrays, whole or not at all."""
    metadata = {"version": FORMAT_VERSION, "embedder": embedder, "checksum": _checksum(arrays)}
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in arrays.items():
        span = [end, end := end + array.nbytes]
        header[name] = {"dtype": _TYPES[name], "shape": array.shape, "data_offsets": span}
    described = json.dumps(header).encode()
    described += b" " * (-(_LENGTH_BYTES + len(described)) % _CACHE_LINE)
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        file.write(len(described).to_bytes(_LENGTH_BYTES, "little") + described)
        file.writelines(array.data for array in arrays.values())


def read_keys(path: Path) -> Digests:
    """Read which texts a file has, without its vectors. Only `read_index` verifies them."""
    with _open_index(path) as (file, header):
        start, end = header["keys"]["data_offsets"]
        file.seek(start, os.SEEK_CUR)
        return np.frombuffer(file.read(end - start), dtype=DIGEST_TYPE)


def read_index(path: Path, keys: Digests) -> IndexContents:
    """Read and verify a file that should hold exactly `keys`. Its arrays are read-only."""
    with _open_index(path) as (file, header):
        watch = FileWatch(file) if os.fstat(file.fileno()).st_size > MAX_BYTES_COPIED else None
        if watch:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[file.tell() :]
        else:
            data = np.fromfile(file, dtype=np.uint8).data.toreadonly()
        _, width = header["vectors"]["shape"]
        shapes = {"keys": (len(keys), DIGEST_BYTES), "vectors": (len(keys), width)}
        arrays = {
            name: _read_array(data, header[name], _TYPES[name], shape)
            for name, shape in (shapes | sketch_shapes(len(keys), width)).items()
        }
        if (
            arrays["keys"].tobytes() != keys.tobytes()
            or _checksum(arrays) != header["__metadata__"]["checksum"]
        ):
            raise UnusableIndexError("is damaged")
    sketch = Sketch(arrays["codebook"], arrays["codes"]) if "codes" in arrays else None
    return IndexContents(arrays["vectors"], sketch, watch)


def map_arrays(path: Path) -> tuple[Arrays, FileWatch]:
    """Map and verify a file of flat arrays. They take up memory only as far as they are read."""
    with _open_index(path) as (file, header):
        watch, mapped = FileWatch(file), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        data = memoryview(mapped)[file.tell() :]
        arrays = {
            name: _read_array(data, header[name], kind, (header[name]["shape"][0],))
            for name, kind in _TYPES.items()
            if name in header
        }
        if _checksum(arrays) != header["__metadata__"]["checksum"]:
            raise UnusableIndexError("is damaged")
        if sys.platform != "win32":
            mapped.madvise(mmap.MADV_DONTNEED)
    return arrays, watch


def index_path(folder: Path, *, embedder: str, source: str, keys: Digests) -> Path:
    """Name the index of the texts with these `keys`, from the pool's file `source`."""
    hashes = (digest(embedder)[:8], digest(source)[:4], digest(keys.tobytes())[:8])
    return folder / f"{'-'.join(part.hex() for part in hashes)}.index"


def indexes_with_same_embedder(path: Path) -> list[Path]:
    """List the indexes whose vectors `path` could reuse, the latest used first."""
    embedder = path.name.split("-")[0]
    others = [other for other in _glob(path.parent, f"{embedder}-*.index") if other != path]
    return sorted(others, key=_last_used, reverse=True)


def mark_used(path: Path) -> None:
    """Touch the index's `.used` file. A change to its own time would tell readers of damage."""
    with suppress(OSError):
        path.with_suffix(".used").touch()


@contextmanager
def build_lock(folder: Path) -> Iterator[bool]:
    """Wait for any other build to end, and yield whether the folder can be written to."""
    with ExitStack() as held:
        try:
            private_folder(folder.parent)
            held.enter_context(_acquire(FileLock(private_folder(folder) / "build.lock")))
            writable = True
        except (ConfigError, OSError) as error:
            warn_unsaved(folder, error)
            writable = False
        yield writable


def remove_stale_indexes(path: Path, *, mostly_reused: Collection[Path]) -> None:
    """Delete what `path` makes stale, what is long unused, and what killed builds left.

    Call it under `build_lock`. Tasks can read different columns of one file, so an index counts as
    an earlier version of `path` only if it also has mostly the same texts.
    """
    pool = path.name.rpartition("-")[0]
    earlier = [
        other
        for other in indexes_with_same_embedder(path)
        if other in mostly_reused and other.name.startswith(pool)
    ]
    unfinished = _glob(path.parent, ".*.index.*.tmp")
    _delete([*earlier[_EARLIER_VERSIONS_KEPT:], *_long_unused(path.parent), *unfinished])
    kept = {index.with_suffix(".used") for index in _glob(path.parent, "*.index")}
    _delete(set(_glob(path.parent, "*-*-*.used")) - kept)


def warn_unsaved(folder: Path, error: BaseException) -> None:
    """Warn that an index is kept in memory only, and why."""
    log.warning(
        "Cannot save the index in %s (%s), so it is kept in memory and built again at each start. "
        "Free some space, or set `state` or FAIRSHOT_STATE to a folder that you can write to.",
        folder,
        getattr(error.__cause__ or error, "strerror", None) or type(error).__name__,
    )


@contextmanager
def _open_index(path: Path) -> Iterator[tuple[BinaryIO, dict[str, Any]]]:
    """Yield the file, positioned at its arrays, and a header whose spans all lie inside it."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            header = json.loads(file.read(min(length, _MAX_HEADER_BYTES)))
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


def _read_array(
    data: memoryview, entry: Mapping[str, Any], kind: str, shape: tuple[int, ...]
) -> NDArray[Any]:
    if (entry["dtype"], tuple(entry["shape"])) != (kind, shape):
        raise UnusableIndexError("is damaged")
    start, end = entry["data_offsets"]
    return np.frombuffer(data[start:end], dtype=_NUMPY_TYPES[kind]).reshape(shape)


def _checksum(arrays: Arrays) -> str:
    checksum = 0
    for name in _TYPES:
        if name in arrays:
            checksum = zlib.crc32(arrays[name].data, checksum)
    return f"{checksum:08x}"


def _delete(paths: Collection[Path]) -> None:
    for stale in paths:
        # Windows will not delete a file that is being read or is mapped. A later build will.
        with suppress(OSError):
            stale.unlink()


def _long_unused(folder: Path) -> list[Path]:
    """List, once a month, the indexes that were a month unused at the last sweep and since.

    Going by age alone, the first task to be built after a long break would evict all the others.
    """
    marker = folder / "last-sweep"
    last_sweep = _mtime(marker)
    if time.time() - last_sweep < _MONTH_SECONDS:
        return []
    with suppress(OSError):
        marker.touch()
    indexes = _glob(folder, "*-*-*.index")
    return [index for index in indexes if _last_used(index) < last_sweep - _MONTH_SECONDS]


@contextmanager
def _acquire(lock: FileLock) -> Iterator[None]:
    try:
        lock.acquire(timeout=_QUIET_WAIT_SECONDS)
    except Timeout:
        log.warning("Waiting for another process to finish building an index.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _glob(folder: Path, pattern: str) -> list[Path]:
    try:
        return list(folder.glob(pattern))
    except OSError:
        return []


def _last_used(index: Path) -> float:
    return max(_mtime(index), _mtime(index.with_suffix(".used")))


def _mtime(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
