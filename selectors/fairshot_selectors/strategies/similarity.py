"""`similarity`: the rows nearest to the text, by cosine."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import count, islice
from typing import TypeVar

from fairshot_selectors.reweighing import cell_of
from fairshot_selectors.strategy import Pool, Query, Strategy


class Similarity(Strategy):
    uses_index = True

    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        return pool.nearest(query.text, query.group)


class WithinSimilarity(Similarity):
    blind_twin = "similarity"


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
