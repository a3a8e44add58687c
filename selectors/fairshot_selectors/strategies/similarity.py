"""`similarity`: the rows nearest to the text, by cosine."""

from collections.abc import Iterable

from fairshot_selectors.strategy import Pool, Query, Strategy


class Similarity(Strategy):
    uses_index = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        return pool.nearest(query.text, query.group)
