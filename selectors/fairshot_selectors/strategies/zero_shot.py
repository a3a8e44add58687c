"""`zero-shot`: no shots, whatever k is."""

from collections.abc import Iterable

from fairshot_selectors.strategy import Pool, Query, Strategy


class ZeroShot(Strategy):
    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        return ()
