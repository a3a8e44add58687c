"""`random`: rows drawn uniformly, afresh for each text."""

from collections.abc import Iterable

from fairshot_selectors.sampling import shuffled
from fairshot_selectors.strategy import Pool, Query, Strategy


class Uniform(Strategy):
    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        return shuffled(pool.rows(query.group), query.random)
