"""What the pool says of each row, with no backend."""

from collections.abc import Sequence

import numpy as np

from fairshot_core.progress import Progress
from fairshot_core.records import Example
from fairshot_selectors.decision.pool_model import train_probe
from fairshot_selectors.decision.rule import Numbers, pool_says
from fairshot_selectors.selector import Selector


class Evidence:
    """A row of the pool is left out of its own vote and probe, and so are its near copies."""

    def __init__(self, selector: Selector, progress: Progress) -> None:
        self.selector = selector
        self.families: list[int] = selector.families.numbers.tolist()
        self.probe = train_probe(selector, self.families, progress)
        self._said: dict[str, tuple[Numbers, Numbers]] = {}

    def of(self, examples: Sequence[Example]) -> tuple[Numbers, Numbers]:
        """The votes and the probe's logits: a line for each example, a column for each label."""
        for text in (it.text for it in examples if it.text not in self._said):
            self._said[text] = pool_says(self.selector, self.probe, text, text)
        votes, logits = zip(*(self._said[it.text] for it in examples), strict=True)
        return np.array(votes), np.array(logits)
