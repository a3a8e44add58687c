"""`fair`: the nearest rows, in numbers under which a shot's label says nothing about its group.

The neighbours of a dialect's text are mostly in that dialect, and carry whatever link the pool has
between it and a label. So each label × group cell gets the product of two shares: the label's in
the reweighed vote of the neighbours, and the group's among them. Its nearest rows fill its places.
"""

from collections import defaultdict
from collections.abc import Iterable

from fairshot_selectors.neighbourhood import Neighbourhood
from fairshot_selectors.reweighing import cell_of
from fairshot_selectors.strategy import Pool, Query, Strategy

_VOTERS_A_SHOT = 3


class Fair(Strategy):
    uses_index = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        near = Neighbourhood(pool, query)
        labels: dict[str, float] = defaultdict(float)
        groups: dict[frozenset[tuple[str, str]], float] = defaultdict(float)
        for row in near.first(_VOTERS_A_SHOT * query.k):
            label, group = cell_of(pool.examples[row])
            labels[label] += pool.weights[row]
            groups[group] += 1
        shares = {(y, g): labels[y] * groups[g] for y in labels for g in groups}
        yield from near.apportioned(shares, lambda row: cell_of(pool.examples[row]))
        yield from near
