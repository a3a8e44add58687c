"""The vote of the pool's 50 rows that are nearest to a text, by hybrid retrieval."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fairshot_selectors.selector import ShotSelector

VOTERS = 50

# Ranks, unlike cosines, mean the same for any embedder.
_RANK_OFFSET = 3
_SMOOTHING = 0.02


def rank_weights(count: int) -> NDArray[np.float64]:
    """Return how much each of `count` voters counts, the nearest first."""
    return 1 / (np.arange(count, dtype=np.float64) + _RANK_OFFSET)


def vote_shares(votes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each label's share of the votes. None gets 0, so the backend can still carry it."""
    return (1 - _SMOOTHING) * (votes / (float(votes.sum()) or 1)) + _SMOOTHING / len(votes)


def log_vote(
    selector: ShotSelector, nearest: Iterable[int], weights: Sequence[float], leave_out: str | None
) -> NDArray[np.float64]:
    """Return the logarithm of each label's share of the vote, in the pool's order of labels.

    `nearest` are the pool's rows, nearest first, and `weights` has one for each row. Neither the
    pool's text `leave_out` nor a near copy of it votes.
    """
    pool, keys = selector.pool, selector.text_keys
    left_out = selector.families.keys_of(leave_out)
    voters = list(islice((row for row in nearest if keys[row] not in left_out), VOTERS))
    votes = dict.fromkeys(pool.labels, 0.0)
    for row, rank_weight in zip(voters, rank_weights(len(voters)).tolist(), strict=True):
        votes[pool.examples[row].label] += weights[row] * rank_weight
    return np.log(vote_shares(np.array(list(votes.values()))))
