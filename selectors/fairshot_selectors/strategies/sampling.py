"""The strategies that need no index: no shots, a listed set, or a random sample."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from random import Random

from fairshot_selectors.strategy import Pool, Query, Strategy


class ZeroShot(Strategy):
    """`zero-shot` gives no shots, whatever k is."""

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        return ()


class Optimized(Strategy):
    """`optimized` gives the fixed set that `fairshot tune` wrote to the task's `shots`."""

    fixed = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        return query.listed


class Uniform(Strategy):
    """`random` draws rows uniformly, afresh for each text."""

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        return shuffled(pool.rows(query.group), query.random)


class Within(Uniform):
    """`within` draws rows uniformly from the request's group."""

    blind_twin = "random"


class Representative(Strategy):
    """`representative` draws one random set, split evenly over the groups."""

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
            yield from _round_robin(by_attributes_known[known])


def shuffled(rows: Sequence[int], random: Random) -> Iterator[int]:
    """Yield `rows` in uniformly random order, at a cost only for as many as are read.

    This is the Fisher-Yates shuffle, recording only the swaps.
    """
    moved: dict[int, int] = {}
    for start in range(len(rows)):
        # Of Random's methods, only random() is promised to repeat across Python versions.
        drawn = start + int(random.random() * (len(rows) - start))
        yield rows[moved.get(drawn, drawn)]
        moved[drawn] = moved.pop(start, start)


def draw_seed(random: Random) -> int:
    """Draw a seed for another generator, small enough for a C int."""
    return int(random.random() * 2**31)


def _round_robin(groups: Iterable[Iterator[int]]) -> Iterator[int]:
    waiting = deque(groups)
    while waiting:
        group = waiting.popleft()
        if (row := next(group, None)) is not None:
            yield row
            waiting.append(group)
