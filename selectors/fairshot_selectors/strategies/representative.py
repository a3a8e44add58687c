"""`representative`: one random set, split evenly over the groups."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from random import Random

from fairshot_selectors.sampling import draw_seed, shuffled
from fairshot_selectors.strategy import Pool, Query, Strategy


class Representative(Strategy):
    fixed = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        intersections = list(pool.intersections.items())
        by_attributes_known: dict[int, list[Iterator[int]]] = defaultdict(list)
        # In random order, since the first groups get the shots that do not divide evenly.
        for position in shuffled(range(len(intersections)), query.random):
            group, rows = intersections[position]
            # A generator each, so that leaving a row out changes no other group's shots.
            draws = shuffled(rows, Random(draw_seed(query.random)))
            by_attributes_known[len(group)].append(filter(query.admits, draws))
        # A missing value is not a group: rows with one are used only when the others run out.
        for known in sorted(by_attributes_known, reverse=True):
            yield from _in_turn(by_attributes_known[known])


def _in_turn(groups: Iterable[Iterator[int]]) -> Iterator[int]:
    waiting = deque(groups)
    while waiting:
        group = waiting.popleft()
        if (row := next(group, None)) is not None:
            yield row
            waiting.append(group)
