"""The strategies that give the rows nearest to the text, plainly or in set proportions."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import count, islice
from typing import TypeVar

from fairshot_selectors.reweighing import cell_of
from fairshot_selectors.strategy import Pool, Query, Strategy

_Key = TypeVar("_Key", bound=Hashable)

# A row beyond this is no neighbour, and a label or cell with none nearer gives up its places.
_MAX_NEIGHBOURS = 10_000

_VOTERS_PER_SHOT = 3


class Similarity(Strategy):
    """`similarity` gives the rows nearest to the text, by cosine."""

    uses_index = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        return pool.nearest(query.text, query.group)


class WithinSimilarity(Similarity):
    """`within-similarity` gives the nearest rows of the request's group."""

    blind_twin = "similarity"


class Balanced(Strategy):
    """`balanced` takes the nearest rows in turn from each label that is plausible for the text.

    The plausible labels are the commonest k / 2 among the 2k nearest rows, and at least two.
    """

    uses_index = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        def label_of(row: int) -> str:
            return pool.examples[row].label

        neighbours = _Neighbourhood(pool, query)
        votes = Counter(map(label_of, neighbours.first(2 * query.k)))
        # Two shots each of a few labels show more than one each of twice as many.
        plausible = [label for label, _ in votes.most_common(max(2, query.k // 2))]
        if len(plausible) == 1:
            runner_up = next(
                (label for label in map(label_of, neighbours) if label != plausible[0]), None
            )
            plausible += [] if runner_up is None else [runner_up]
        yield from neighbours.apportion(dict.fromkeys(plausible, 1), label_of)
        yield from neighbours


class Fair(Strategy):
    """`fair` gives the nearest rows, in numbers under which a label says nothing about a group.

    The neighbours of a dialect's text are mostly in that dialect, and carry whatever link the pool
    has between it and a label. So each label × group cell gets the product of two shares: the
    label's in the reweighed vote of the neighbours, and the group's among them. Its nearest rows
    fill its places.
    """

    uses_index = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        neighbours = _Neighbourhood(pool, query)
        labels: dict[str, float] = defaultdict(float)
        groups: dict[frozenset[tuple[str, str]], float] = defaultdict(float)
        for row in neighbours.first(_VOTERS_PER_SHOT * query.k):
            label, group = cell_of(pool.examples[row])
            labels[label] += pool.weights[row]
            groups[group] += 1
        shares = {(y, g): labels[y] * groups[g] for y in labels for g in groups}
        yield from neighbours.apportion(shares, lambda row: cell_of(pool.examples[row]))
        yield from neighbours


class _Neighbourhood:
    """The rows around a text. It reads the search once, and no further than it has to."""

    def __init__(self, pool: Pool, query: Query) -> None:
        self._admits = query.admits
        self._further = islice(pool.nearest(query.text), _MAX_NEIGHBOURS)
        self._read: list[int] = []

    def __iter__(self) -> Iterator[int]:
        for position in count():
            if position == len(self._read):
                if (row := next(self._further, None)) is None:
                    return
                self._read.append(row)
            yield self._read[position]

    def first(self, number: int) -> list[int]:
        """Return the nearest rows that could be shots."""
        return list(islice(filter(self._admits, self), number))

    def apportion(
        self, shares: Mapping[_Key, float], key_of: Callable[[int], _Key]
    ) -> Iterator[int]:
        """Yield each key's nearest rows, in turns that follow `shares` at any length.

        The turns are Sainte-Laguë's, and ties go to the earlier of `shares`.
        """
        unread = iter(self)
        waiting: dict[_Key, deque[int]] = defaultdict(deque)

        def next_of(key: _Key) -> int | None:
            while True:
                while waiting[key]:
                    if self._admits(row := waiting[key].popleft()):
                        return row
                if (further := next(unread, None)) is None:
                    return None
                waiting[key_of(further)].append(further)

        keys = list(shares)
        turns = [(0.5 / shares[key], order, 0) for order, key in enumerate(keys)]
        heapq.heapify(turns)
        while turns:
            _, order, places = heapq.heappop(turns)
            if (row := next_of(keys[order])) is not None:
                yield row
                heapq.heappush(turns, ((places + 1.5) / shares[keys[order]], order, places + 1))
