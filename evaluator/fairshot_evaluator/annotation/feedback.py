"""What a rater is told after a round: how they compare with the model and with other raters."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import median_high, median_low, multimode
from typing import Literal, TypeAlias

from fairshot_evaluator.annotation.store import Rater, Raters
from fairshot_evaluator.annotation.study import RatingScale, Study
from fairshot_evaluator.reports.text import counted, quoted

Agreement: TypeAlias = Literal["Agreed", "Differed", "In between"]
_Standing: TypeAlias = Literal["same", "lower", "higher", "split"]

_MIN_ITEMS_FOR_A_SHARE = 10
_MIN_OTHER_RATERS = 3
_MIN_SHARED_ITEMS = 5


@dataclass(frozen=True, slots=True)
class RaterComparison:
    """How a rater's answers compare with other people's."""

    finding: str
    notes: Sequence[str]


class OtherRaters:
    """Compares a rater with the others, in a way that gives away nobody's answer.

    Only the usual answer of several people counts, and only a total over several texts is shown.
    Demographics play no part.
    """

    def __init__(self, scale: RatingScale, raters: Raters) -> None:
        self._scale, self._raters = scale, raters
        # Each text is judged once, or reloading while a colleague rates would show their answers.
        self._standings: defaultdict[str, dict[str, _Standing]] = defaultdict(dict)

    def compare(self, rater: Rater) -> RaterComparison | None:
        """Return the comparison, or None while too few others have rated the rater's texts."""
        standings = self._standings[rater.pseudonym]
        for key, others in self._raters.others_choices(rater).items():
            choice = rater.answers.get(key)
            if choice is not None and len(others) >= _MIN_OTHER_RATERS:
                standings.setdefault(key, self._standing(choice, others))
        found = list(standings.values())
        total = len(found) - found.count("split")
        if total < _MIN_SHARED_ITEMS:
            return None
        shared = f"{found.count('same')} of {counted(total, 'text')}"
        finding, notes = f"You agreed with the other raters' commonest answer on {shared}.", []
        if self._has_middle:
            finding = f"You gave the other raters' middle answer on {shared}."
            first, *_, last = map(quoted, self._scale.choices)
            notes += [
                f"On {counted(count, 'text')} you were nearer to {end} than they were."
                for count, end in ((found.count("lower"), first), (found.count("higher"), last))
                if count
            ]
        if left_out := rater.rated - total:
            notes.append(
                f"Not counted: {counted(left_out, 'text')} on which the others were split, or that "
                f"fewer than {_MIN_OTHER_RATERS} of them had rated."
            )
        return RaterComparison(finding, notes)

    def forget(self, rater: Rater) -> None:
        """Drop what was worked out for a rater who has withdrawn."""
        self._standings.pop(rater.pseudonym, None)

    @property
    def _has_middle(self) -> bool:
        return self._scale.values is not None and len(self._scale.choices) > 2

    def _standing(self, choice: int, others: Sequence[int]) -> _Standing:
        if self._has_middle:
            low, high = median_low(others), median_high(others)
        else:
            low, *tied = multimode(others)
            if tied:
                return "split"
            high = low
        return "lower" if choice < low else "higher" if choice > high else "same"


@dataclass(frozen=True, slots=True, kw_only=True)
class ItemComparison:
    """A rater's answer to one item, beside the model's."""

    text: str
    yours: str
    models: str | None
    verdict: Agreement | None


@dataclass(frozen=True, slots=True)
class ModelComparison:
    """How a rater's answers compare with the model's, in words that a few items can bear."""

    finding: str
    notes: Sequence[str]
    items: Sequence[ItemComparison]


def compare_with_model(study: Study, answers: Mapping[str, int | None]) -> ModelComparison | None:
    """Compare a rater's answers with the model's, or return None if they share no item.

    Skipped items are left out, so that the rater is not shown a text that they chose to pass.
    """
    rated = {key: choice for key, choice in answers.items() if choice is not None}
    model, scale = study.model, study.scale
    if model is None or not rated.keys() & model.answers.keys():
        return None
    items = [
        ItemComparison(
            text=study.items[key].text,
            yours=scale.choices[choice],
            models=model.answers.get(key),
            verdict=_item_agreement(scale, model.labels, choice, model.answers.get(key)),
        )
        for key, choice in rated.items()
    ]
    if model.labels:
        finding, notes = _describe_agreement([item.verdict for item in items])
        if scale.values and len(set(map(scale.position, model.labels))) < len(scale.choices):
            notes.append("The model had fewer choices. Yours counts as the nearest of them.")
    else:
        scored = [
            (position, float(model.answers[key]))
            for key, position in rated.items()
            if key in model.answers
        ]
        finding, notes = _describe_ranking(scale, scored)
    if unanswered := sum(item.models is None for item in items):
        notes.append(f"Not counted: {counted(unanswered, 'text')} with no answer from the model.")
    return ModelComparison(finding, notes, items)


def _item_agreement(
    scale: RatingScale, labels: Sequence[str], choice: int, model_answer: str | None
) -> Agreement | None:
    """Judge one answer. On a finer scale than the model's, a rating counts as the nearest label."""
    if model_answer is None or not labels:
        return None
    possible = {position for label in labels if (position := scale.position(label)) is not None}
    nearest = [choice]
    if scale.values and len(possible) > 1:
        distances = {
            position: abs(scale.values[position] - scale.values[choice]) for position in possible
        }
        nearest = [
            position
            for position, distance in distances.items()
            if distance == min(distances.values())
        ]
    if scale.position(model_answer) not in nearest:
        return "Differed"
    return "Agreed" if len(nearest) == 1 else "In between"


def _describe_agreement(verdicts: Sequence[Agreement | None]) -> tuple[str, list[str]]:
    """Return a sentence and notes on how often the rater and the model agreed."""
    agreed = verdicts.count("Agreed")
    total = agreed + verdicts.count("Differed")
    notes = []
    if total >= _MIN_ITEMS_FOR_A_SHARE:
        from scipy.stats import binomtest  # Too slow to import for a status or an export.

        low, high = binomtest(agreed, total).proportion_ci(method="wilson")
        notes.append(
            f"That is {agreed / total:.0%}, and only an estimate. On many more texts like these "
            f"it would probably be between {low:.0%} and {high:.0%}."
        )
    elif total:
        notes.append("That is too few texts to say how often you would agree in general.")
    if between := verdicts.count("In between"):
        notes.append(
            f"Not counted: {counted(between, 'text')} that you rated halfway between the model's "
            "answer and another that it could have given."
        )
    if not total:
        return "None of your ratings is clearly for or against the model's answer.", notes
    return f"You and the model agreed on {agreed} of {counted(total, 'text')}.", notes


def _describe_ranking(
    scale: RatingScale, scored: Sequence[tuple[int, float]]
) -> tuple[str, list[str]]:
    """Return a sentence and notes on how well the model's scores follow the ratings.

    A score is neither right nor wrong by itself, so pairs of items are compared by their order.
    """
    values = scale.values or range(len(scale.choices))
    pairs = [
        (values[first] - values[second]) * (first_score - second_score)
        for (first, first_score), (second, second_score) in combinations(scored, 2)
        if values[first] != values[second]
    ]
    if not pairs:
        return "The model gives scores, which are shown beside your ratings below.", []
    finding = (
        f"Of {counted(len(pairs), 'pair')} of texts that you rated differently, the model's "
        f"scores put {sum(pair > 0 for pair in pairs)} in the same order as you did."
    )
    basis = f"This rests on only {counted(len(scored), 'text')}, so it is a rough guide."
    return finding, [f"Scores drawn at random would get about half. {basis}"]
