"""The set-ups that a prompt's answers allow, and the choice of one of them.

Each prompt's answers serve three set-ups: without a decision rule, with one, and with one that
leans towards the commoner labels. A new rule is scored by five-fold cross-validation.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.stats import Figures, Scoring, measure
from fairshot_core.stats.gaps import ALPHA
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.runs.results import Row, outcomes_of
from fairshot_evaluator.tuning.prompts import PromptSettings
from fairshot_evaluator.tuning.sample import SearchSample
from fairshot_selectors.decision.fit import fit_rule
from fairshot_selectors.decision.pool_model import Numbers, PoolModel
from fairshot_selectors.decision.rule import NO_LABEL, LabelNumbers, Mask, Rule, RuleInputs

POOL_ALONE = "vote and probe, no LLM"
VOTE_ALONE = "vote, no LLM"
Reason: TypeAlias = Literal[
    "more-accurate", "fairer", "as-asked", "above-random", "nothing-better", "nothing-above-random"
]

# A rule treats all labels as equally likely, which suits recall. Where they are not, moving half
# way to their real shares usually suits F1.
_LEAN = 0.5
_UNEVEN_LOG_SHARES = 0.5


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """One set-up, and its scores on a sample."""

    name: str
    prompt: PromptSettings | None
    """None for a set-up that asks no backend."""
    rule: Rule | None
    sample: SearchSample
    scores: Numbers
    answered: Mask

    @cached_property
    def predicted(self) -> LabelNumbers:
        return np.where(self.answered, self.scores.argmax(axis=1), NO_LABEL)

    @cached_property
    def hits(self) -> Numbers:
        return self.sample.smooth_hits(self.scores, self.predicted)

    @cached_property
    def macro_f1(self) -> float:
        return float(self.sample.macro_f1(self.predicted))

    @cached_property
    def unevenness(self) -> float:
        return float(self.sample.unevenness(self.hits))

    @property
    def merit(self) -> float:
        return self.sample.merit(self.hits, self.predicted)

    @property
    def rows(self) -> list[Row]:
        labels = [
            None if place == NO_LABEL else self.sample.labels[place] for place in self.predicted
        ]
        return [
            Row(
                id=example.id,
                text=example.text,
                label=example.label,
                groups=example.groups,
                prediction=label,
            )
            for example, label in zip(self.sample.examples, labels, strict=True)
        ]

    @cached_property
    def figures(self) -> Figures:
        """The evaluator's usual figures, which take the sample's rows as they are."""
        attributes = dict.fromkeys(
            name for example in self.sample.examples for name in example.groups
        )
        return measure(outcomes_of(self.rows, list(attributes)), Scoring())

    @cached_property
    def worst_group_recall(self) -> float:
        return round(self.sample.worst_group_recall(self.predicted), 9)

    @property
    def fairness(self) -> float:
        """Evenness and worst-group recall, since evenness alone rises when all do worse."""
        return (1 - self.unevenness + self.worst_group_recall) / 2

    def on(self, sample: SearchSample, inputs: RuleInputs) -> "Candidate":
        """Return the same set-up, with no new fit, on other rows."""
        scores = self.rule.scores(inputs) if self.rule else inputs.backend_scores
        return replace(self, sample=sample, scores=scores, answered=inputs.answered)


def rule_inputs(
    sample: SearchSample, pool_model: PoolModel, results: Sequence[ReplayAnswer | ReplayFailure]
) -> RuleInputs:
    """Set the backend's `results` on a sample beside what the pool model says of it."""
    answers = [result if isinstance(result, ReplayAnswer) else None for result in results]
    return RuleInputs.of(
        sample.labels,
        [answer.label if answer else None for answer in answers],
        [answer.scores if answer else None for answer in answers],
        *pool_model.scores(sample.examples),
    )


def inputs_without_backend(sample: SearchSample, pool_model: PoolModel) -> RuleInputs:
    """Return inputs as from a backend that always gives one label, which tells a rule nothing."""
    vote, probe = pool_model.scores(sample.examples)
    return RuleInputs(
        answer=np.full(len(vote), sample.log_shares.argmax()),
        log_probabilities=np.zeros_like(vote),
        has_probabilities=np.ones(len(vote), dtype=np.bool_),
        vote=vote,
        probe=probe,
    )


def without_rule(prompt: PromptSettings, sample: SearchSample, inputs: RuleInputs) -> Candidate:
    """Make the set-up in which the backend's answer stands."""
    return Candidate(
        name=prompt.name,
        prompt=prompt,
        rule=None,
        sample=sample,
        scores=inputs.backend_scores,
        answered=inputs.answered,
    )


def with_rules(plain: Candidate, inputs: RuleInputs) -> Iterator[Candidate]:
    """Yield the set-ups with a rule fitted on the sample. Their scores are cross-validated."""
    sample = plain.sample
    rule, scores = fit_rule(
        inputs,
        sample.gold,
        labels=sample.labels,
        row_weights=sample.even_weights,
        unjudged=sample.unjudged,
    )
    even = replace(plain, name=f"{plain.name} + rule", rule=rule, scores=scores)
    yield even
    if np.ptp(sample.log_shares[np.unique(sample.gold)]) > _UNEVEN_LOG_SHARES:
        lean = _LEAN * sample.log_shares
        name = f"{even.name} (leaning)"
        yield replace(even, name=name, rule=rule.with_offsets(lean), scores=scores + lean)


def without_llm(sample: SearchSample, pool_model: PoolModel) -> tuple[Candidate, Candidate]:
    """Return the neighbours' vote as it is, and the best rule that has no backend to listen to."""
    inputs = inputs_without_backend(sample, pool_model)
    vote = Candidate(
        name=VOTE_ALONE,
        prompt=None,
        rule=None,
        sample=sample,
        scores=inputs.vote,
        answered=inputs.answered,
    )
    best = max(with_rules(vote, inputs), key=lambda candidate: candidate.macro_f1)
    return vote, replace(best, name=POOL_ALONE)


@dataclass(frozen=True, slots=True)
class Recommendation:
    """The chosen set-up, and why it was chosen."""

    candidate: Candidate
    reason: Reason


def choose(allowed: Sequence[Candidate], current: Candidate, max_f1_loss: float) -> Recommendation:
    """Pick the fairest that is nearly the most accurate, if it is clearly better than `current`.

    `current` is among `allowed` unless the user asked for something that it is not.
    """
    useful = [candidate for candidate in allowed if candidate.figures.above_random]
    if not useful:
        return Recommendation(current, "nothing-above-random")
    shortlist = _fairest_first(useful, max_f1_loss)
    if current not in useful:
        return Recommendation(shortlist[0], "above-random" if current in allowed else "as-asked")
    for candidate in shortlist:
        if candidate is current:
            break
        if reason := _advantage(candidate, current):
            return Recommendation(candidate, reason)
    return Recommendation(current, "nothing-better")


def _fairest_first(candidates: Sequence[Candidate], max_f1_loss: float) -> list[Candidate]:
    best = max(candidates, key=lambda candidate: candidate.macro_f1)
    if not best.sample.has_groups:
        return [best]
    # Evenness that does nothing for the worst-served group only pulls the others down.
    lifting = [
        candidate
        for candidate in candidates
        if candidate.macro_f1 >= best.macro_f1 - max_f1_loss
        and candidate.worst_group_recall > best.worst_group_recall
    ]
    return sorted([best, *lifting], key=lambda candidate: -candidate.fairness)


def _advantage(candidate: Candidate, current: Candidate) -> Reason | None:
    sample = candidate.sample
    if _clearly_higher(sample.macro_f1, candidate.predicted, current.predicted, sample):
        return "more-accurate"
    if not sample.has_groups or candidate.worst_group_recall <= current.worst_group_recall:
        return None
    return (
        "fairer"
        if _clearly_higher(sample.unevenness, current.hits, candidate.hits, sample)
        else None
    )


def _clearly_higher(
    figure: Callable[[NDArray[Any]], Numbers],
    first: NDArray[Any],
    second: NDArray[Any],
    sample: SearchSample,
) -> bool:
    """Run a one-sided permutation test, which swaps the two set-ups within rows."""
    swaps = sample.swaps
    by_chance = figure(np.where(swaps, second, first)) - figure(np.where(swaps, first, second))
    return bool(np.mean(by_chance >= figure(first) - figure(second) - 1e-12) < ALPHA)
