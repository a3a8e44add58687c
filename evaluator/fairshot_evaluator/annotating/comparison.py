"""How one rater's answers compare with the model's, in words that a few items can bear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, TypeAlias

from fairshot_evaluator.annotating.scale import Scale
from fairshot_evaluator.annotating.study import Study
from fairshot_evaluator.wording import counted

Verdict: TypeAlias = Literal["Agreed", "Differed", "In between"]

_FEWEST_FOR_A_SHARE = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Compared:
    text: str
    yours: str
    models: str | None
    verdict: Verdict | None


@dataclass(frozen=True, slots=True)
class Comparison:
    finding: str
    notes: Sequence[str]
    items: Sequence[Compared]


def compare(study: Study, answers: Mapping[str, int | None]) -> Comparison | None:
    """None if the model answered none of the items that were rated. Skipped ones stay unseen."""
    rated = {key: choice for key, choice in answers.items() if choice is not None}
    model, scale = study.model, study.scale
    if model is None or not rated.keys() & model.answers.keys():
        return None
    items = [
        Compared(
            text=study.items[key].text,
            yours=scale.choices[choice],
            models=model.answers.get(key),
            verdict=_verdict(scale, model.labels, choice, model.answers.get(key)),
        )
        for key, choice in rated.items()
    ]
    if model.labels:
        finding, notes = _agreement([item.verdict for item in items])
        if scale.values and len(set(map(scale.position, model.labels))) < len(scale.choices):
            notes.append("The model had fewer choices. Yours counts as the nearest of them.")
    else:
        scored = [(at, float(model.answers[it])) for it, at in rated.items() if it in model.answers]
        finding, notes = _ranking(scale, scored)
    if unanswered := sum(item.models is None for item in items):
        notes.append(f"Not counted: {counted(unanswered, 'text')} with no answer from the model.")
    return Comparison(finding, notes, items)


def _verdict(scale: Scale, labels: Sequence[str], choice: int, said: str | None) -> Verdict | None:
    if said is None or not labels:
        return None
    within_reach = {at for label in labels if (at := scale.position(label)) is not None}
    nearest = [choice]
    if scale.values and len(within_reach) > 1:
        distances = {at: abs(scale.values[at] - scale.values[choice]) for at in within_reach}
        nearest = [at for at, far in distances.items() if far == min(distances.values())]
    if scale.position(said) not in nearest:
        return "Differed"
    return "Agreed" if len(nearest) == 1 else "In between"


def _agreement(verdicts: Sequence[Verdict | None]) -> tuple[str, list[str]]:
    agreed = verdicts.count("Agreed")
    total = agreed + verdicts.count("Differed")
    notes = []
    if total >= _FEWEST_FOR_A_SHARE:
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


def _ranking(scale: Scale, scored: Sequence[tuple[int, float]]) -> tuple[str, list[str]]:
    """Scores have no line to agree on, so pairs of items are compared by their order."""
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
