"""Exact search, and k-means."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fairshot_selectors.embedders import Vectors
from fairshot_selectors.openmp import single_threaded_faiss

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
