"""A bit or two for each of a vector's numbers: enough to tell which rows are worth a look.

It is product quantisation with 4-bit codes, which faiss scans in SIMD registers. Unlike a graph or
inverted lists, it is built in moments, and is as good for any subset of the rows as for them all.
"""

from math import ceil, sqrt
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_selectors.embedders import Vectors
from fairshot_selectors.openmp import single_threaded_faiss

Positions: TypeAlias = NDArray[np.int64]

MOST_SEARCHED_EXACTLY = 8192
"""A pool with more distinct texts gets a sketch. This is part of the file's format."""

_BITS = 4
# While it fits in the processor's cache, a finer sketch costs less than the rows that it rules out.
_MOST_SKETCHED_FINELY = 32_768
# faiss adds a byte for each code into 16 bits.
_MOST_CODES = 256
_TRAINING_VECTORS = 4096
_TRAINING_ROUNDS = 10
_VECTORS_PER_STEP = 4096


class Sketch(NamedTuple):
    codebook: Vectors
    """For each slice of a vector, 16 typical values."""
    codes: NDArray[np.uint8]
    """For each vector, which of them its slices are nearest to, two to a byte."""

    def first_size(self, count: int) -> int:
        """Of a shortlist that usually settles the nearest dozen of so many rows."""
        numbers_a_slice = max(self.codebook.shape[2], 2)
        return int(numbers_a_slice * max(48, sqrt(count) / 4))


class Shortlist(NamedTuple):
    """Some of the rows that were searched."""

    likely: Positions
    """The half that looks nearest."""
    outsiders: Positions
    """The other half. How well they turn out shows what the rows beyond them might hold."""


def sketch_shapes(count: int, width: int) -> dict[str, tuple[int, ...]]:
    """Of the arrays in the sketch of so many vectors, if they get one."""
    if count <= MOST_SEARCHED_EXACTLY:
        return {}
    numbers_a_byte = 4 if count <= _MOST_SKETCHED_FINELY else 8
    slices = min(2 * ceil(width / numbers_a_byte), _MOST_CODES)
    return {"codebook": (slices, 2**_BITS, ceil(width / slices)), "codes": (count, slices // 2)}


def make_sketch(vectors: Vectors) -> Sketch | None:
    """The same each time. `vectors` are in random order, so the first are a fair sample."""
    if not (shapes := sketch_shapes(*vectors.shape)):
        return None
    faiss = single_threaded_faiss()
    slices, _, numbers = shapes["codebook"]
    quantizer = faiss.ProductQuantizer(slices * numbers, slices, _BITS)
    quantizer.cp.niter = _TRAINING_ROUNDS
    quantizer.cp.min_points_per_centroid = 1
    quantizer.train(_dealt(vectors[:_TRAINING_VECTORS], slices))
    codes = np.empty(shapes["codes"], dtype=np.uint8)
    for start in range(0, len(vectors), _VECTORS_PER_STEP):
        step = slice(start, start + _VECTORS_PER_STEP)
        codes[step] = quantizer.compute_codes(_dealt(vectors[step], slices))
    return Sketch(faiss.vector_to_array(quantizer.centroids).reshape(shapes["codebook"]), codes)


class Scanner:
    """Searches the sketch of the vectors `among`, of which it has its own copy. Thread-safe."""

    def __init__(self, sketch: Sketch, among: Positions) -> None:
        faiss = single_threaded_faiss()
        slices, _, numbers = sketch.codebook.shape
        # By distance, which unlike the inner product ignores what all of a model's vectors share.
        plain = faiss.IndexPQ(slices * numbers, slices, _BITS, faiss.METRIC_L2)
        faiss.copy_array_to_vector(sketch.codebook.ravel(), plain.pq.centroids)
        plain.is_trained = True
        plain.add_sa_codes(sketch.codes[among])
        self._index = faiss.IndexPQFastScan(plain)
        self._slices = slices

    def shortlist(self, target: Vectors, size: int) -> Shortlist:
        """Up to `size` positions in `among`. Rows that look equally near are never split up."""
        single_threaded_faiss()
        unit = target / max(float(target @ target) ** 0.5, 1e-12)
        [distances], [found] = self._index.search(_dealt(unit[None], self._slices), size)
        end = distances.searchsorted(distances[-1])
        middle = distances.searchsorted(distances[end // 2])
        return Shortlist(found[:middle], found[middle:end])


def _dealt(vectors: Vectors, slices: int) -> Vectors:
    """With the numbers dealt to the slices in turn, since in some models the first matter most."""
    count, width = vectors.shape
    numbers = ceil(width / slices)
    if spare := slices * numbers - width:
        vectors = np.hstack([vectors, np.zeros((count, spare), dtype=np.float32)])
    return vectors.reshape(count, numbers, slices).transpose(0, 2, 1).reshape(count, -1)
