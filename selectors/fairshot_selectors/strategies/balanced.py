"""`balanced`: the nearest rows, taken in turn from each label that is plausible for the text."""

from collections import Counter
from collections.abc import Iterable

from fairshot_selectors.neighbourhood import Neighbourhood
from fairshot_selectors.strategy import Pool, Query, Strategy


class Balanced(Strategy):
    uses_index = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        def label_of(row: int) -> str:
            return pool.examples[row].label

        near = Neighbourhood(pool, query)
        votes = Counter(map(label_of, near.first(2 * query.k)))
        # Two shots each of a few labels show more than one each of twice as many.
        plausible = [label for label, _ in votes.most_common(max(2, query.k // 2))]
        if len(plausible) == 1:
            runner_up = next((it for it in map(label_of, near) if it != plausible[0]), None)
            plausible += [runner_up] if runner_up else []
        yield from near.apportioned(dict.fromkeys(plausible, 1), label_of)
        yield from near
