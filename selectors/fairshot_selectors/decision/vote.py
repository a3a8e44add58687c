"""The reweighed vote of a text's neighbours."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fairshot_selectors.index.search import highest_first
from fairshot_selectors.selector import Selector

_VOTERS = 50
# A voter's say falls as 1 / (rank + this). Ranks, unlike cosines, mean the same for any embedder.
_RANK_OFFSET = 3
_UNCOMMITTED = 0.02


def log_vote(selector: Selector, text: str, left_out: bytes | None) -> NDArray[np.float64]:
    """The logarithm of each label's share, in the pool's order of labels.

    No row with the `sameness_key` `left_out` votes.
    """
    pool, keys, weights = selector.pool, selector.text_keys, selector.groups.weights
    nearest = highest_first(selector.retriever.cosines(text, selector.groups.rows(()), "hybrid"))
    votes = dict.fromkeys(pool.labels, 0.0)
    for rank, row in enumerate(islice((it for it in nearest if keys[it] != left_out), _VOTERS)):
        votes[pool.examples[row].label] += weights[row] / (rank + _RANK_OFFSET)
    shares = np.array(list(votes.values())) / (sum(votes.values()) or 1)
    # No label is ruled out, so that the backend can still carry it.
    logs: NDArray[np.float64] = np.log((1 - _UNCOMMITTED) * shares + _UNCOMMITTED / len(shares))
    return logs
