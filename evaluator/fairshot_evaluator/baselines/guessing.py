"""The baselines that ignore the text."""

import random
from collections import Counter

from fairshot_core.records import Dataset
from fairshot_evaluator.baselines.fitted import Fitted


def uniform(pool: Dataset, *, seed: int) -> Fitted:
    # A stream of its own: a sample or a split drawn with the same seed must not show through.
    stream = f"random baseline {seed}"
    return Fitted(
        predict=lambda texts: random.Random(stream).choices(pool.labels, k=len(texts)), settings={}
    )


def majority(pool: Dataset) -> Fitted:
    """A tie goes to the task's first label."""
    counts = Counter(example.label for example in pool.examples)
    label = max(pool.labels, key=counts.__getitem__)
    return Fitted(predict=lambda texts: [label] * len(texts), settings={"label": label})
