"""Exact search, and k-means."""

from collections.abc import Callable, Iterator
from itertools import filterfalse
from math import ceil, sqrt
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.pretrained import allow_several_runtimes
from fairshot_selectors.embedders import Vectors

# Keeping faiss to one thread, and at peace with the OpenMP runtimes of torch and CTranslate2.
#
# Their wheels each bundle a runtime. On macOS and Windows the second to start aborts the process
# with "OMP: Error #15" unless duplicates are allowed, and on macOS the worker threads of two copies
# of libomp then crash in each other's code. A runtime that is held to one thread starts no workers.
# See github.com/faiss-wheels/faiss-wheels/issues/73 and github.com/pytorch/pytorch/issues/149201.


def single_threaded_faiss() -> Any:
    """The faiss module. Call this at each use, since the limit holds only in the calling thread.

    Requests already run side by side, and one thread sums in one order, so k-means repeats exactly.
    """
    allow_several_runtimes()
    import faiss

    faiss.omp_set_num_threads(1)
    return faiss


# So few that they are still in the processor's cache when they are multiplied.
_VECTORS_PER_STEP = 128
_FIRST_PAGE = 64
_KMEANS_RESTARTS = 3


def inner_products(target: Vectors, vectors: Vectors, among: NDArray[np.int64]) -> Vectors:
    """`vectors[among] @ target`, but exactly equal for equal vectors, and with no large copy."""
    if len(among) > len(vectors) // 2:
        every: Vectors = np.vecdot(vectors, target)
        return every[among]
    products = np.empty(len(among), dtype=np.float32)
    for start in range(0, len(among), _VECTORS_PER_STEP):
        step = slice(start, start + _VECTORS_PER_STEP)
        np.vecdot(vectors.take(among[step], axis=0), target, out=products[step])
    return products


def highest_first(scores: Vectors) -> Iterator[int]:
    """The positions of `scores`, ties in their own order. Sorts little more than is read."""
    done, wanted = 0, _FIRST_PAGE
    while done < len(scores):
        cut = max(len(scores) - wanted, 0)
        page = np.flatnonzero(scores >= np.partition(scores, cut)[cut])
        yield from page[np.argsort(-scores[page], kind="stable")][done:].tolist()
        done, wanted = len(page), len(page) * 8


def centroids(points: Vectors, k: int, seed: int) -> Vectors:
    """The k-means centroids of more than `k` points, that of the largest cluster first."""
    kmeans = single_threaded_faiss().Kmeans(
        points.shape[1],
        k,
        seed=seed,
        nredo=_KMEANS_RESTARTS,
        # Otherwise faiss prints a warning, from C++, on every small pool.
        min_points_per_centroid=1,
    )
    kmeans.train(points)
    sizes = np.bincount(kmeans.assign(points)[1], minlength=k)
    found: Vectors = kmeans.centroids[np.argsort(-sizes, kind="stable")]
    return found


# A bit or two for each of a vector's numbers: enough to tell which rows are worth a look.
#
# It is product quantisation with 4-bit codes, which faiss scans in SIMD registers.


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
_VECTORS_PER_STEP_SKETCH = 4096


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
    for start in range(0, len(vectors), _VECTORS_PER_STEP_SKETCH):
        step = slice(start, start + _VECTORS_PER_STEP_SKETCH)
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


# Approximate search that checks itself, and widens its shortlist when in doubt.
#
# Every row of a shortlist is scored exactly. If its outsiders get among the best, then rows that
# were left off it would too. So the effort follows the pool, the text and how far the caller reads,
# and there is nothing to tune.


RECIPE = "shortlists 1"
"""In the fingerprint of a large pool. Change it with anything that could change such a ranking."""

_WIDENING = 4
# A shortlist costs several times as much a row as a scan of them all.
_LARGEST_SHARE = 1 / 4
_MOST_OUTSIDERS = 1 / 40
# A few rows could be free of outsiders by luck.
_LEAST_TRUSTED = 12


def best_first(
    count: int,
    size: int,
    shortlist: Callable[[int], Shortlist],
    score: Callable[[Positions | slice], Vectors],
) -> Iterator[int]:
    """Each position below `count`, once, by falling score. One that was missed comes late.

    `size` is that of the first shortlist.
    """
    given: set[int] = set()
    while size <= count * _LARGEST_SHARE:
        likely, outsiders = found = shortlist(size)
        if not _cut_short(found, size):
            listed = np.concatenate([likely, outsiders])
            order = np.lexsort((listed, -score(listed)))
            page = listed[order[: _trusted(order >= len(likely))]].tolist()
            yield from filterfalse(given.__contains__, page)
            given.update(page)
        size *= _WIDENING
    yield from filterfalse(given.__contains__, highest_first(score(slice(None))))


def with_highest(shortlist: Shortlist, scores: Vectors, size: int) -> Shortlist:
    """Joined with the shortlist that other `scores`, from 0 up, give: for a search by the sum."""
    if _cut_short(shortlist, size):
        return shortlist
    ranks = [len(scores) - size, len(scores) - size // 2]
    lowest, middle = np.partition(scores, ranks)[ranks]
    likely = np.union1d(shortlist.likely, np.flatnonzero(scores > middle))
    # Rows that tie for the last place may be the best of all, unless they have no score.
    highest = scores >= lowest if lowest > 0 else scores > 0
    listed = np.union1d(shortlist.outsiders, np.flatnonzero(highest))
    return Shortlist(likely, np.setdiff1d(listed, likely, assume_unique=True))


def _cut_short(shortlist: Shortlist, size: int) -> bool:
    """Whether so many rows tied for its last place, and were left off, that it says too little."""
    return len(shortlist.outsiders) < size // 4


def _trusted(is_outsider: NDArray[np.bool_]) -> int:
    """How many of the best rows have hardly an outsider among them."""
    places = is_outsider.nonzero()[0]
    # The rows before the nth outsider have n - 1 among them.
    longest = int(places[np.arange(len(places)) <= places * _MOST_OUTSIDERS][-1])
    return longest if longest >= _LEAST_TRUSTED else 0
