"""The rows around a text, for the strategies that share its shots out among kinds of row."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import count, islice
from typing import TypeVar

from fairshot_selectors.strategy import Pool, Query

Kind = TypeVar("Kind", bound=Hashable)

# A row beyond this is no neighbour, and a kind with none nearer gives up its places.
_HORIZON = 10_000


class Neighbourhood:
    """Reads the search's results once, and no further than it has to."""

    def __init__(self, pool: Pool, query: Query) -> None:
        self._admits = query.admits
        self._further = islice(pool.nearest(query.text), _HORIZON)
        self._read: list[int] = []

    def __iter__(self) -> Iterator[int]:
        for position in count():
            if position == len(self._read):
                if (row := next(self._further, None)) is None:
                    return
                self._read.append(row)
            yield self._read[position]

    def first(self, number: int) -> list[int]:
        """The nearest rows that could be shots."""
        return list(islice(filter(self._admits, self), number))

    def apportioned(
        self, shares: Mapping[Kind, float], kind_of: Callable[[int], Kind]
    ) -> Iterator[int]:
        """Each kind's nearest rows, in turns that follow `shares` wherever the list is cut.

        The turns are Sainte-Laguë's, and ties go to the earlier of `shares`.
        """
        unread = iter(self)
        waiting: dict[Kind, deque[int]] = defaultdict(deque)

        def next_of(kind: Kind) -> int | None:
            while True:
                while waiting[kind]:
                    if self._admits(row := waiting[kind].popleft()):
                        return row
                if (further := next(unread, None)) is None:
                    return None
                waiting[kind_of(further)].append(further)

        kinds = list(shares)
        turns = [(0.5 / shares[kind], order, 0) for order, kind in enumerate(kinds)]
        heapq.heapify(turns)
        while turns:
            _, order, places = heapq.heappop(turns)
            if (row := next_of(kinds[order])) is not None:
                yield row
                heapq.heappush(turns, ((places + 1.5) / shares[kinds[order]], order, places + 1))
