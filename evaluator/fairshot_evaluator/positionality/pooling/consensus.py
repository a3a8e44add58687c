"""One label for each item, from its weighted ratings."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from fairshot_core.stats.bootstrap import Floats, Integers
from fairshot_evaluator.positionality.pooling.ballots import Ballot

_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True, kw_only=True)
class Consensus:
    """One entry for each item."""

    labels: list[str | None]
    """None where the vote is tied, or nobody has a say."""
    disagreement: Floats
    """The share of the weight that is not for the leading label."""
    ratings: Integers
    mean: Floats


def consensus(
    item: Integers, answer: Integers, weight: Floats, ballot: Ballot, values: Floats
) -> Consensus:
    """`item`, `answer`, `weight` and `values` have one entry for each rating."""
    shape = int(item.max()) + 1, len(ballot.votes)
    shares = np.asarray(csr_array((weight, (item, answer)), shape=shape) @ ballot.votes)
    lead = shares.max(axis=1)
    decided = ((shares >= lead[:, None] - _ROUNDING).sum(axis=1) == 1) & (lead > 0)
    return Consensus(
        labels=[
            ballot.labels[label] if clear else None
            for label, clear in zip(shares.argmax(axis=1), decided, strict=True)
        ],
        disagreement=np.maximum(1 - lead, 0),
        ratings=np.bincount(item[weight > 0], minlength=shape[0]),
        mean=np.asarray(np.bincount(item, weight * values), float),
    )
