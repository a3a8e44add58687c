"""Which label each answer counts for."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fairshot_core.columns import listed
from fairshot_core.errors import InputError
from fairshot_core.names import Names
from fairshot_core.stats.bootstrap import Floats
from fairshot_evaluator.positionality.reading.cells import number_in
from fairshot_evaluator.positionality.reading.ratings import Ratings
from fairshot_evaluator.positionality.reading.scale import Numbering, Scale
from fairshot_evaluator.positionality.reading.sheet import Column

_MOST_LABELS = 20
_ROUNDING = 1e-9

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Ballot:
    labels: Sequence[str]
    votes: Floats
    """Distinct answers × labels. Each row adds up to 1."""


def ballot_of(
    ratings: Ratings, scale: Scale, labels: Mapping[str, float]
) -> tuple[Ballot, Numbering]:
    """The answers are their own labels, unless `labels` has other words."""
    answers, known = ratings.answer.values, Names(labels)
    if labels and not all(map(known.find, answers)):
        numbering = scale.numbering(answers, ratings.place_of)
        if numbering.basis in ("wording", "alphabet"):
            raise InputError(
                f"The ratings {listed(answers, 8)} are not among the labels "
                f"{listed(list(labels))}. Give each a number with --label-value LABEL=NUMBER, "
                "and name the labels to write with --label."
            )
        values = numbering.values(Column.of(answers))
        ballot = _nearest_label(values, labels)
        _check_same_scale(values, labels, ballot)
        return ballot, numbering
    if len(answers) > _MOST_LABELS and all(number_in(it) is not None for it in answers):
        raise InputError(
            f"The ratings take {len(answers):,} values, too many to be labels. Name the labels "
            "and their numbers, as in: --label-value fine=0 --label-value toxic=100"
        )
    numbering = Numbering()
    with suppress(InputError):  # Labels without an order can be voted on, but have no mean.
        numbering = scale.numbering(answers, ratings.place_of)
    ballot = Ballot([known.find(it) or it for it in answers], np.eye(len(answers)))
    return ballot, Numbering() if numbering.basis == "alphabet" else numbering


def _nearest_label(values: Floats, labels: Mapping[str, float]) -> Ballot:
    """An answer votes for the label whose number is nearest. One halfway splits its vote."""
    distance = np.abs(np.subtract.outer(values, list(labels.values())))
    nearest = distance <= distance.min(axis=1, keepdims=True) + _ROUNDING
    return Ballot(list(labels), nearest / nearest.sum(axis=1, keepdims=True))


def _check_same_scale(values: Floats, labels: Mapping[str, float], ballot: Ballot) -> None:
    """Labels numbered 0 and 1 would make the higher of every rating from 1 to 5."""
    below, above = values.min() < min(labels.values()), values.max() > max(labels.values())
    if below == above:
        return
    mismatch = (
        f"The ratings run from {values.min():g} to {values.max():g}, and the labels' numbers seem "
        f"to be on another scale: {Numbering(labels, 'given')}."
    )
    remedy = "Set them with --label-value LABEL=NUMBER."
    if len(voted := np.flatnonzero(ballot.votes.any(axis=0))) == 1:
        raise InputError(f"{mismatch} Every item would be {ballot.labels[voted[0]]!r}. {remedy}")
    log.warning(f"{mismatch} {remedy}")
