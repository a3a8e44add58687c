"""The vote of the pool's 50 rows that are nearest to a text, by hybrid retrieval."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from fairshot_selectors.reweighing import answer_weights, label_shares, label_weights
from fairshot_selectors.selector import ShotSelector

VOTERS = 50

# Ranks, unlike cosines, mean the same for any embedder.
_RANK_OFFSET = 3
_SMOOTHING = 0.02
# As much as the nearest voter has, for the labels' shares in the whole pool.
_USUAL_VOTES = 1 / _RANK_OFFSET


def rank_weights(count: int) -> NDArray[np.float64]:
    """Return how much each of `count` voters counts, the nearest first."""
    return 1 / (np.arange(count, dtype=np.float64) + _RANK_OFFSET)


def vote_shares(votes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each label's share of the votes. None gets 0, so the backend can still carry it."""
    return (1 - _SMOOTHING) * (votes / (float(votes.sum()) or 1)) + _SMOOTHING / len(votes)


class Vote:
    """How a pool's rows vote. With `reweigh`, its link between group and label is taken out."""

    def __init__(self, selector: ShotSelector, *, reweigh: bool) -> None:
        self._selector = selector
        self._weights = self._voter_weights(reweigh)

    def on(self, nearest: Iterable[int], leave_out: str | None) -> NDArray[np.float64]:
        """Return the vote for each label, in the pool's order of labels.

        `nearest` are the pool's rows, nearest first. Neither the pool's text `leave_out` nor a near
        copy of it votes.
        """
        keys, left_out = self._selector.text_keys, self._selector.families.keys_of(leave_out)
        voters = list(islice((row for row in nearest if keys[row] not in left_out), VOTERS))
        return self._count(voters)

    def _voter_weights(self, reweigh: bool) -> NDArray[np.float64]:
        selector = self._selector
        return np.array(
            selector.groups.weights if reweigh else label_weights(selector.pool.examples)
        )

    def _count(self, voters: list[int]) -> NDArray[np.float64]:
        """Return the logarithm of each label's share."""
        pool = self._selector.pool
        votes = dict.fromkeys(pool.labels, 0.0)
        weights = self._weights[voters] * rank_weights(len(voters))
        for row, weight in zip(voters, weights.tolist(), strict=True):
            votes[pool.examples[row].label] += weight
        return np.log(vote_shares(np.array(list(votes.values()))))


class SetVote(Vote):
    """The vote on each label of a multi-label task."""

    def __init__(self, selector: ShotSelector, *, reweigh: bool) -> None:
        self._answers = selector.groups.answers
        self._usual = label_shares(self._answers)
        super().__init__(selector, reweigh=reweigh)

    def _voter_weights(self, reweigh: bool) -> NDArray[np.float64]:
        if reweigh:
            return answer_weights(self._answers, self._selector.groups.intersections)
        return np.ones((len(self._answers), 1))

    def _count(self, voters: list[int]) -> NDArray[np.float64]:
        """Return how far each label's log-odds are above those in the whole pool."""
        weights = self._weights[voters] * rank_weights(len(voters))[:, None]
        for_it = (weights * self._answers[voters]).sum(axis=0) + _USUAL_VOTES * self._usual
        return np.asarray(logit(for_it / (weights.sum(axis=0) + _USUAL_VOTES)) - logit(self._usual))
