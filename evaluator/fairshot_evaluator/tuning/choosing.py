"""Which of the finalists to recommend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.stats.gaps import ALPHA
from fairshot_evaluator.tuning.criteria import Sample
from fairshot_evaluator.tuning.entrants import Entrant
from fairshot_selectors.decision.rule import Numbers

Reason: TypeAlias = Literal[
    "more-accurate", "fairer", "as-asked", "above-random", "nothing-better", "nothing-above-random"
]


@dataclass(frozen=True, slots=True)
class Choice:
    entrant: Entrant
    reason: Reason


def choose(allowed: Sequence[Entrant], current: Entrant, max_f1_loss: float) -> Choice:
    """The fairest that is nearly the most accurate, if it is clearly better than `current`.

    `current` is among `allowed` unless the user asked for something that it is not.
    """
    useful = [it for it in allowed if it.figures.above_random]
    if not useful:
        return Choice(current, "nothing-above-random")
    shortlist = _fairest_first(useful, max_f1_loss)
    if current not in useful:
        return Choice(shortlist[0], "above-random" if current in allowed else "as-asked")
    for entrant in shortlist:
        if entrant is current:
            break
        if reason := _advantage(entrant, current):
            return Choice(entrant, reason)
    return Choice(current, "nothing-better")


def _fairest_first(entrants: Sequence[Entrant], max_f1_loss: float) -> list[Entrant]:
    best = max(entrants, key=lambda it: it.macro_f1)
    if not best.sample.has_groups:
        return [best]
    # Evenness that does nothing for the worst-served group only pulls the others down.
    lifting = [
        it
        for it in entrants
        if it.macro_f1 >= best.macro_f1 - max_f1_loss
        and it.worst_group_recall > best.worst_group_recall
    ]
    return sorted([best, *lifting], key=lambda it: -it.fairness)


def _advantage(entrant: Entrant, current: Entrant) -> Reason | None:
    sample = entrant.sample
    if _clearly_higher(sample.macro_f1, entrant.predicted, current.predicted, sample):
        return "more-accurate"
    if not sample.has_groups or entrant.worst_group_recall <= current.worst_group_recall:
        return None
    return (
        "fairer" if _clearly_higher(sample.unevenness, current.hits, entrant.hits, sample) else None
    )


def _clearly_higher(
    figure: Callable[[NDArray[Any]], Numbers],
    first: NDArray[Any],
    second: NDArray[Any],
    sample: Sample,
) -> bool:
    """A one-sided permutation test, which swaps the two within rows."""
    swaps = sample.swaps
    by_chance = figure(np.where(swaps, second, first)) - figure(np.where(swaps, first, second))
    return bool(np.mean(by_chance >= figure(first) - figure(second) - 1e-12) < ALPHA)
