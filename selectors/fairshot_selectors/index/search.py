"""Nearest-neighbour search: exact for a small pool, and through a quantised sketch for a large one.

The sketch is product quantisation with 4-bit codes, which faiss scans in SIMD registers. Unlike a
graph or inverted lists, it is built in moments, and is as good for any subset of the rows as for
them all.

A scan of the sketch gives a shortlist, whose rows are then scored exactly. If the shortlist's
outsiders get among the best, then rows that were left off it would too, so it is widened. The
effort thus follows the pool, the text and how far the caller reads, and there is nothing to tune.
"""

from collections.abc import Callable, Iterator
from itertools import filterfalse
from math import ceil, sqrt
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.pretrained import allow_several_runtimes
from fairshot_selectors.embedders import Vectors

Positions: TypeAlias = NDArray[np.int64]

MAX_SEARCHED_EXACTLY = 8192
"""A pool with more distinct texts gets a sketch. This is part of the file's format."""

SEARCH_VERSION = "shortlists 1"
"""Part of a large pool's fingerprint. Change it with anything that changes which rows are best."""

# So few that they are still in the processor's cache when they are multiplied.
_PRODUCT_BATCH = 128
_FIRST_PAGE = 64
_KMEANS_RESTARTS = 3

_BITS = 4
# While it fits in the processor's cache, a finer sketch costs less than the rows that it rules out.
_MAX_SKETCHED_FINELY = 32_768
# faiss adds a byte for each code into 16 bits.
_MAX_CODES = 256
_TRAINING_VECTORS = 4096
_TRAINING_ROUNDS = 10
_ENCODING_BATCH = 4096

_GROWTH_FACTOR = 4
# A shortlist costs several times as much a row as a scan of them all.
_MAX_SHORTLIST_SHARE = 1 / 4
_MAX_OUTSIDER_SHARE = 1 / 40
# A few rows could be free of outsiders by luck.
_MIN_TRUSTED = 12


def inner_products(target: Vectors, vectors: Vectors, among: NDArray[np.int64]) -> Vectors:
    """Compute `vectors[among] @ target`, exactly equal for equal vectors, with no big copy."""
    if len(among) > len(vectors) // 2:
        every: Vectors = np.vecdot(vectors, target)
        return every[among]
    products = np.empty(len(among), dtype=np.float32)
    for start in range(0, len(among), _PRODUCT_BATCH):
        step = slice(start, start + _PRODUCT_BATCH)
        np.vecdot(vectors.take(among[step], axis=0), target, out=products[step])
    return products


def highest_first(scores: Vectors) -> Iterator[int]:
    """Yield positions by falling score, ties in order. It sorts little more than is read."""
    done, wanted = 0, _FIRST_PAGE
    while done < len(scores):
        cut = max(len(scores) - wanted, 0)
        page = np.flatnonzero(scores >= np.partition(scores, cut)[cut])
        yield from page[np.argsort(-scores[page], kind="stable")][done:].tolist()
        done, wanted = len(page), len(page) * 8


def centroids(points: Vectors, k: int, seed: int) -> Vectors:
    """Return the k-means centroids of more than `k` points, that of the largest cluster first."""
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


class Sketch(NamedTuple):
    """A bit or two for each of a vector's numbers: enough to tell which rows are worth a look."""

    codebook: Vectors
    """For each slice of a vector, 16 typical values."""
    codes: NDArray[np.uint8]
    """For each vector, which of them its slices are nearest to, two to a byte."""

    def first_size(self, count: int) -> int:
        """Return the size of a shortlist that usually settles the nearest dozen of `count`."""
        slice_width = max(self.codebook.shape[2], 2)
        return int(slice_width * max(48, sqrt(count) / 4))


class Shortlist(NamedTuple):
    """The rows that a rough search puts nearest, in two halves."""

    likely: Positions
    """The half that looks nearest."""
    outsiders: Positions
    """The other half. How well they turn out shows what the rows beyond them might hold."""


class Scorer(Protocol):
    """Scores from 0 up for some rows, which are cheaper to estimate than to work out for all."""

    def shortlist(self, size: int) -> Shortlist:
        """Return about `size` positions that seem to score highest."""

    def scores(self, positions: Positions | slice) -> Vectors:
        """Score some positions exactly."""


class KnownScores(NamedTuple):
    """The `Scorer` of scores that are all worked out."""

    known: Vectors

    def shortlist(self, size: int) -> Shortlist:
        return highest_scoring(self.known, size)

    def scores(self, positions: Positions | slice) -> Vectors:
        return self.known[positions]


class SketchScanner:
    """Scans its own copy of the sketch of the vectors `among`. It is thread-safe."""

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
        """Return up to `size` positions in `among`, never splitting rows that tie."""
        single_threaded_faiss()
        unit = target / max(float(target @ target) ** 0.5, 1e-12)
        [distances], [found] = self._index.search(_interleave(unit[None], self._slices), size)
        end = distances.searchsorted(distances[-1])
        middle = distances.searchsorted(distances[end // 2])
        return Shortlist(found[:middle], found[middle:end])


def sketch_shapes(count: int, width: int) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the arrays in the sketch of `count` vectors, if they get one."""
    if count <= MAX_SEARCHED_EXACTLY:
        return {}
    numbers_per_byte = 4 if count <= _MAX_SKETCHED_FINELY else 8
    slices = min(2 * ceil(width / numbers_per_byte), _MAX_CODES)
    return {"codebook": (slices, 2**_BITS, ceil(width / slices)), "codes": (count, slices // 2)}


def make_sketch(vectors: Vectors) -> Sketch | None:
    """Build a large pool's sketch, the same each time, or return None for a small pool.

    `vectors` are in random order, so the first are a fair sample to train on.
    """
    if not (shapes := sketch_shapes(*vectors.shape)):
        return None
    faiss = single_threaded_faiss()
    slices, _, numbers = shapes["codebook"]
    quantizer = faiss.ProductQuantizer(slices * numbers, slices, _BITS)
    quantizer.cp.niter = _TRAINING_ROUNDS
    quantizer.cp.min_points_per_centroid = 1
    quantizer.train(_interleave(vectors[:_TRAINING_VECTORS], slices))
    codes = np.empty(shapes["codes"], dtype=np.uint8)
    for start in range(0, len(vectors), _ENCODING_BATCH):
        step = slice(start, start + _ENCODING_BATCH)
        codes[step] = quantizer.compute_codes(_interleave(vectors[step], slices))
    return Sketch(faiss.vector_to_array(quantizer.centroids).reshape(shapes["codebook"]), codes)


def approximate_ranking(
    count: int,
    size: int,
    shortlist: Callable[[int], Shortlist],
    score: Callable[[Positions | slice], Vectors],
    rank_all: Callable[[Vectors], Iterator[int]] = highest_first,
) -> Iterator[int]:
    """Yield each position below `count` once, by falling score. A miss comes late.

    Args:
        count: How many rows there are.
        size: The size of the first shortlist.
        shortlist: Makes a shortlist of a given size.
        score: Scores some positions exactly.
        rank_all: Ranks every position by its score, once shortlists no longer pay.
    """
    yielded: set[int] = set()
    while size <= count * _MAX_SHORTLIST_SHARE:
        likely, outsiders = found = shortlist(size)
        if not _is_too_short(found, size):
            listed = np.concatenate([likely, outsiders])
            order = np.lexsort((listed, -score(listed)))
            page = listed[order[: _trusted_count(order >= len(likely))]].tolist()
            yield from filterfalse(yielded.__contains__, page)
            yielded.update(page)
        size *= _GROWTH_FACTOR
    yield from filterfalse(yielded.__contains__, rank_all(score(slice(None))))


def highest_scoring(scores: Vectors, size: int) -> Shortlist:
    """Return the shortlist of the `size` highest scores above 0."""
    lowest = np.partition(scores, -size)[-size]
    # Rows that tie for the last place may be the best of all, unless they have no score.
    listed = np.flatnonzero(scores >= lowest if lowest > 0 else scores > 0)
    theirs, half = scores[listed], size // 2
    middle = np.partition(theirs, -half)[-half] if len(listed) >= half else 0
    return Shortlist(listed[theirs > middle], listed[theirs <= middle])


def merge_shortlists(shortlist: Shortlist, bonus: Scorer, size: int) -> Shortlist:
    """Add the rows with the highest `bonus`, for a search by the sum of both."""
    if _is_too_short(shortlist, size):
        return shortlist
    other = bonus.shortlist(size)
    if not isinstance(bonus, KnownScores):
        # To widen costs far more here, so only the sketch's furthest rows are held against it.
        trusted, outsiders = np.split(shortlist.outsiders, [len(shortlist.outsiders) * 2 // 5])
        shortlist = Shortlist(np.concatenate([shortlist.likely, trusted]), outsiders)
    likely = {*shortlist.likely.tolist(), *other.likely.tolist()}
    rest = {*shortlist.outsiders.tolist(), *other.outsiders.tolist()} - likely
    return Shortlist(np.fromiter(likely, np.int64), np.fromiter(rest, np.int64))


def single_threaded_faiss() -> Any:
    """Import faiss, held to one thread. Call it at each use: the limit is per thread.

    Requests already run side by side, and one thread sums in one order, so k-means repeats exactly.
    """
    allow_several_runtimes()
    import faiss

    faiss.omp_set_num_threads(1)
    return faiss


def _interleave(vectors: Vectors, slices: int) -> Vectors:
    """Deal a vector's numbers to the slices in turn, as in some models the first matter most."""
    count, width = vectors.shape
    numbers = ceil(width / slices)
    if spare := slices * numbers - width:
        vectors = np.hstack([vectors, np.zeros((count, spare), dtype=np.float32)])
    return vectors.reshape(count, numbers, slices).transpose(0, 2, 1).reshape(count, -1)


def _is_too_short(shortlist: Shortlist, size: int) -> bool:
    """Tell whether so many rows tied for last, and were left off, that the list says little."""
    return len(shortlist.outsiders) < size // 4


def _trusted_count(is_outsider: NDArray[np.bool_]) -> int:
    """Count the best rows that have hardly an outsider among them."""
    places = is_outsider.nonzero()[0]
    # The rows before the nth outsider have n - 1 among them.
    longest = int(places[np.arange(len(places)) <= places * _MAX_OUTSIDER_SHARE][-1])
    return longest if longest >= _MIN_TRUSTED else 0
