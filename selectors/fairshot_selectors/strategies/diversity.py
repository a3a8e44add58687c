"""The strategies that cover the pool with one fixed set, by k-means."""

from collections.abc import Iterable
from itertools import islice

from fairshot_core.names import text_key
from fairshot_selectors.index.search import centroids
from fairshot_selectors.strategies.sampling import draw_seed, shuffled
from fairshot_selectors.strategy import Pool, Query, Strategy

# faiss's own cap. Sampling before it does saves copying every vector of a large pool.
_POINTS_PER_CLUSTER = 256


class Diversity(Strategy):
    """`diversity` finds k clusters, and gives the row nearest to each centroid."""

    fixed = True
    uses_index = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        seed = draw_seed(query.random)
        points = _distinct_sample(pool, query)
        if len(points) <= query.k:
            yield from pool.rows(query.group)
            return
        for centroid in centroids(pool.vectors(points), query.k, seed):
            yield from islice(filter(query.admits, pool.nearest(centroid, query.group)), 1)


class WithinDiversity(Diversity):
    """`within-diversity` does the same for each group apart."""

    blind_twin = "diversity"


def _distinct_sample(pool: Pool, query: Query) -> list[int]:
    """Sample one row for each text, so that repeats do not draw centroids to themselves."""
    sample: dict[str, int] = {}
    for row in shuffled(pool.rows(query.group), query.random):
        sample.setdefault(text_key(pool.examples[row].text), row)
        if len(sample) == query.k * _POINTS_PER_CLUSTER:
            break
    return sorted(sample.values())
