"""Approximate search that checks itself, and widens its shortlist when in doubt.

Every row of a shortlist is scored exactly. If its outsiders get among the best, then rows that
were left off it would too. So the effort follows the pool, the text and how far the caller reads,
and there is nothing to tune.
"""

from collections.abc import Callable, Iterator
from itertools import filterfalse

import numpy as np
from numpy.typing import NDArray

from fairshot_selectors.embedders import Vectors
from fairshot_selectors.index.search import highest_first
from fairshot_selectors.index.sketch import Positions, Shortlist

RECIPE = "shortlists 1"
"""In the fingerprint of a large pool. Change it with anything that could change such a ranking."""

_WIDENING = 4
# A shortlist costs several times as much a row as a scan of them all.
_LARGEST_SHARE = 1 / 4
_MOST_OUTSIDERS = 1 / 40
# A few rows could be free of outsiders by luck.
_LEAST_TRUSTED = 12


def best_first(
    count: int,
    size: int,
    shortlist: Callable[[int], Shortlist],
    score: Callable[[Positions | slice], Vectors],
) -> Iterator[int]:
    """Each position below `count`, once, by falling score. One that was missed comes late.

    `size` is that of the first shortlist.
    """
    given: set[int] = set()
    while size <= count * _LARGEST_SHARE:
        likely, outsiders = found = shortlist(size)
        if not _cut_short(found, size):
            listed = np.concatenate([likely, outsiders])
            order = np.lexsort((listed, -score(listed)))
            page = listed[order[: _trusted(order >= len(likely))]].tolist()
            yield from filterfalse(given.__contains__, page)
            given.update(page)
        size *= _WIDENING
    yield from filterfalse(given.__contains__, highest_first(score(slice(None))))


def with_highest(shortlist: Shortlist, scores: Vectors, size: int) -> Shortlist:
    """Joined with the shortlist that other `scores`, from 0 up, give: for a search by the sum."""
    if _cut_short(shortlist, size):
        return shortlist
    ranks = [len(scores) - size, len(scores) - size // 2]
    lowest, middle = np.partition(scores, ranks)[ranks]
    likely = np.union1d(shortlist.likely, np.flatnonzero(scores > middle))
    # Rows that tie for the last place may be the best of all, unless they have no score.
    highest = scores >= lowest if lowest > 0 else scores > 0
    listed = np.union1d(shortlist.outsiders, np.flatnonzero(highest))
    return Shortlist(likely, np.setdiff1d(listed, likely, assume_unique=True))


def _cut_short(shortlist: Shortlist, size: int) -> bool:
    """Whether so many rows tied for its last place, and were left off, that it says too little."""
    return len(shortlist.outsiders) < size // 4


def _trusted(is_outsider: NDArray[np.bool_]) -> int:
    """How many of the best rows have hardly an outsider among them."""
    places = is_outsider.nonzero()[0]
    # The rows before the nth outsider have n - 1 among them.
    longest = int(places[np.arange(len(places)) <= places * _MOST_OUTSIDERS][-1])
    return longest if longest >= _LEAST_TRUSTED else 0
