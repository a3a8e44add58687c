"""ε-differential equality of opportunity (ε-DEO), as a penalty that can be minimised.

ε is the largest |log recall(s, y) - log recall(s', y)| over groups s, s' and labels y. A batch is
too small to estimate it, so it comes from running counts (Foulds, Islam, Keya and Pan, "An
Intersectional Definition of Fairness", 2020).
"""

from collections.abc import Sequence

import torch

from fairshot_core.records import Dataset
from fairshot_evaluator.baselines.options import Fairness
from fairshot_evaluator.baselines.rows import label_numbers

# Half a hit and half a miss in every cell keep the logarithm finite.
_PRIOR = 0.5


class FairnessLoss:
    """Each attribute's groups are compared among themselves, and the largest ε is penalised."""

    def __init__(self, train: Dataset, fairness: Fairness, device: str) -> None:
        self._fairness = fairness
        self._gold = torch.tensor(label_numbers(train), device=device)
        self._attributes = [
            _RunningRecall(
                [example.groups.get(attribute) for example in train.examples],
                self._gold,
                labels=len(train.labels),
                rate=fairness.rate,
            )
            for attribute in train.attributes
        ]

    def __call__(self, logits: torch.Tensor, rows: Sequence[int]) -> torch.Tensor:
        """Add a batch of training rows to the counts, and return the penalty."""
        at = torch.tensor(rows, device=logits.device)
        soft_hits = logits.softmax(dim=1).gather(1, self._gold[at, None]).squeeze(1)
        epsilon = torch.stack([each.update(soft_hits, at) for each in self._attributes]).max()
        return self._fairness.weight * torch.relu(epsilon - self._fairness.target)


class _RunningRecall:
    """Soft hits and rows, by group and gold label."""

    def __init__(
        self, groups: Sequence[str | None], gold: torch.Tensor, *, labels: int, rate: float
    ) -> None:
        # Rows with no group are counted in a first line of their own, which nothing reads.
        numbers = {group: number for number, group in enumerate(dict.fromkeys([None, *groups]))}
        lines = torch.tensor([numbers[group] for group in groups], device=gold.device)
        self._cells = lines * labels + gold
        self._labels = labels
        self._rate = rate
        self._hits = torch.zeros(len(numbers) * labels, device=gold.device)
        self._rows = torch.zeros_like(self._hits)
        self._seen = torch.zeros_like(self._hits, dtype=torch.bool)

    def update(self, soft_hits: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """The new ε. Its gradient reaches this batch only."""
        cells = self._cells[rows]
        # A batch stands for the whole training set. Unscaled, the prior would drown small cells.
        step = self._rate * len(self._cells) / len(rows)
        kept = 1 - self._rate
        hits = (kept * self._hits).index_add(0, cells, step * soft_hits)
        self._rows = (kept * self._rows).index_add(0, cells, step * torch.ones_like(soft_hits))
        self._hits = hits.detach()
        self._seen[cells] = True
        return self._largest_difference(torch.log((hits + _PRIOR) / (self._rows + 2 * _PRIOR)))

    def _largest_difference(self, log_recall: torch.Tensor) -> torch.Tensor:
        """A cell with no rows has no recall, and is compared with nothing."""
        absent = ~self._seen.view(-1, self._labels)
        absent[0] = True
        table = log_recall.view(-1, self._labels)
        highest = table.masked_fill(absent, -torch.inf).amax(dim=0)
        lowest = table.masked_fill(absent, torch.inf).amin(dim=0)
        return (highest - lowest).max().clamp(min=0)
