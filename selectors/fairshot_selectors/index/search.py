"""Exact search and k-means, on faiss."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fairshot_selectors.embedders import Vectors
from fairshot_selectors.openmp import single_threaded_faiss

_FIRST_PAGE = 64
_KMEANS_RESTARTS = 3


def inner_products(target: Vectors, vectors: Vectors, among: NDArray[np.int64]) -> Vectors:
    """`vectors[among] @ target`, without the copy, and exactly equal for equal vectors.

    A flat faiss index would hold a second copy of the vectors, and drop ties at will.
    """
    faiss = single_threaded_faiss()
    products = np.empty(len(among), dtype=np.float32)
    # faiss reads raw memory, so each array must be contiguous and outlive the call.
    arrays = (
        products,
        np.ascontiguousarray(target, dtype=np.float32),
        np.ascontiguousarray(vectors, dtype=np.float32),
        np.ascontiguousarray(among, dtype=np.int64),
    )
    faiss.fvec_inner_products_by_idx(*map(faiss.swig_ptr, arrays), len(target), 1, len(among))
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
