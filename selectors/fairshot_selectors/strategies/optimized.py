"""`optimized`: the one fixed set that `fairshot tune` found, and wrote to the task's `shots`."""

from collections.abc import Iterable

from fairshot_selectors.strategy import Pool, Query, Strategy


class Optimized(Strategy):
    fixed = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        return query.listed
