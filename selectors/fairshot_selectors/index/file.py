"""An index on disk: a safetensors file of text digests and their vectors. It holds no text."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fairshot_core.storage import replacing
from fairshot_selectors.digests import DIGEST_BYTES
from fairshot_selectors.embedders import Vectors

FORMAT_VERSION = "1"


class UnusableIndexError(Exception):
    """The file is missing, damaged or of another version. The message says which."""


def write_index(path: Path, keys: Sequence[bytes], vectors: Vectors, *, embedder: str) -> None:
    packed = np.frombuffer(b"".join(keys), dtype=np.uint8).reshape(-1, DIGEST_BYTES)
    metadata = {
        "version": FORMAT_VERSION,
        "embedder": embedder,
        "checksum": _checksum(packed, vectors),
    }
    with replacing(path) as scratch:
        scratch.write_bytes(save({"keys": packed, "vectors": vectors}, metadata))


def read_keys(path: Path) -> list[bytes]:
    """Which texts the file has, without reading its vectors. Only `read_vectors` verifies them."""
    with _opened(path) as file:
        packed = file.get_tensor("keys").tobytes()
    return [packed[start : start + DIGEST_BYTES] for start in range(0, len(packed), DIGEST_BYTES)]


def read_vectors(path: Path, keys: Sequence[bytes]) -> Vectors:
    """The vectors of a file that should hold exactly `keys`."""
    with _opened(path) as file:
        packed = file.get_tensor("keys")
        vectors: Vectors = file.get_tensor("vectors")
        intact = (
            vectors.dtype == np.float32
            and vectors.shape[:-1] == (len(keys),)
            and packed.tobytes() == b"".join(keys)
            and file.metadata().get("checksum") == _checksum(packed, vectors)
        )
    if not intact:
        raise UnusableIndexError("is damaged")
    return vectors


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            if (file.metadata() or {}).get("version") != FORMAT_VERSION:
                raise UnusableIndexError("was written by another version of Fairshot")
            yield file
    except OSError as error:
        raise UnusableIndexError("cannot be read") from error
    except SafetensorError as error:
        raise UnusableIndexError("is damaged") from error


def _checksum(keys: np.ndarray, vectors: Vectors) -> str:
    return f"{zlib.crc32(vectors.data, zlib.crc32(keys.data)):08x}"
