"""The pool model: what the pool says of a text, with no backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy.special import softmax

from fairshot_core.progress import Progress, no_progress
from fairshot_selectors.decision.probe import Numbers, Probe, train_probe
from fairshot_selectors.decision.vote import log_vote
from fairshot_selectors.digests import text_digest
from fairshot_selectors.selector import ShotSelector

Evidence: TypeAlias = Sequence[Sequence[float]]
"""The vote and the probe's logits for one text, each in the pool's order of labels."""


@dataclass(frozen=True, slots=True)
class PoolModel:
    """The vote and the probe of one pool. It is thread-safe."""

    selector: ShotSelector
    probe: Probe
    reweigh: bool

    @classmethod
    def load(
        cls, selector: ShotSelector, *, reweigh: bool = False, progress: Progress = no_progress
    ) -> Self:
        """Return the pool's model, ready to be asked."""
        selector.retriever.prepare("hybrid")
        return cls(selector, train_probe(selector, reweigh=reweigh, progress=progress), reweigh)

    def evidence(self, text: str, leave_out: str | None) -> list[list[float]]:
        """Return the `Evidence` for a text, with no help from the pool's text `leave_out`."""
        vote = log_vote(self.selector, text, leave_out, reweigh=self.reweigh)
        left_out = text_digest(leave_out) if leave_out else None
        return [vote.tolist(), self.probe.logits(self.selector, text, left_out).tolist()]

    def probabilities(self, evidence: Evidence) -> dict[str, float]:
        """Return each label's probability."""
        found = softmax(np.array(evidence[1]))
        return dict(zip(self.selector.pool.labels, found.tolist(), strict=True))


def pool_says(
    selector: ShotSelector, probe: Probe | None, text: str, leave_out: str | None
) -> tuple[Numbers, Numbers]:
    """Return the vote and the probe's logits for one text."""
    vote = log_vote(selector, text, leave_out)
    left_out = text_digest(leave_out) if leave_out else None
    return vote, probe.logits(selector, text, left_out) if probe else np.zeros_like(vote)
