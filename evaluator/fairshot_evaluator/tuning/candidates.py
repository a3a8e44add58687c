"""A prompt's answers, made into the set-ups that they allow: without a decision rule and with."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.stats import Figures, Scoring, measure
from fairshot_core.stats.gaps import ALPHA
from fairshot_evaluator.replay.client import Answer
from fairshot_evaluator.replay.retries import Failure
from fairshot_evaluator.runs.results import Row, outcomes_of
from fairshot_evaluator.tuning.prompts import PromptSettings
from fairshot_evaluator.tuning.sample import Sample
from fairshot_selectors.decision import fit
from fairshot_selectors.decision.fit import Combiner, PoolModel, RuleInputs
from fairshot_selectors.decision.rule import NO_LABEL, Integers, Numbers, backend_says

POOL_ALONE = "vote and probe, no LLM"
VOTE_ALONE = "vote, no LLM"

# A rule treats all labels as equally likely, which suits recall. Where they are not, moving half
# way to their real shares usually suits F1.
_LEAN = 0.5
_UNEVEN_LOG_SHARES = 0.5


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """One set-up, and what it made of a sample."""

    name: str
    prompt: PromptSettings | None
    """None if it asks no backend."""
    combiner: Combiner | None
    sample: Sample
    scores: Numbers
    answered: fit.Mask

    @cached_property
    def predicted(self) -> Integers:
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
        labels = [None if it == NO_LABEL else self.sample.labels[it] for it in self.predicted]
        return [
            Row(id=it.id, text=it.text, label=it.label, groups=it.groups, prediction=label)
            for it, label in zip(self.sample.examples, labels, strict=True)
        ]

    @cached_property
    def figures(self) -> Figures:
        """The usual ones, which take the sample as it is."""
        attributes = dict.fromkeys(name for it in self.sample.examples for name in it.groups)
        return measure(outcomes_of(self.rows, list(attributes)), Scoring())

    @cached_property
    def worst_group_recall(self) -> float:
        return round(self.sample.worst_group_recall(self.predicted), 9)

    @property
    def fairness(self) -> float:
        """Evenness alone also rises when every group does worse on a rare label."""
        return (1 - self.unevenness + self.worst_group_recall) / 2

    def on(self, sample: Sample, said: RuleInputs) -> "Candidate":
        """The same set-up, as it is, on other rows."""
        scores = self.combiner.scores(said) if self.combiner else said.backend_scores
        return replace(self, sample=sample, scores=scores, answered=said.answer != NO_LABEL)


def sources(sample: Sample, evidence: PoolModel, results: Sequence[Answer | Failure]) -> RuleInputs:
    labels = list(sample.labels)
    answers = [it if isinstance(it, Answer) else None for it in results]
    given = [it.scores if it else None for it in answers]
    vote, probe = evidence.of(sample.examples)
    return RuleInputs(
        answer=np.array(
            [labels.index(it.label) if it and it.label else NO_LABEL for it in answers]
        ),
        log_probabilities=np.array([backend_says(labels, "", it or {}) for it in given]),
        has_probabilities=np.array([it is not None for it in given]),
        vote=vote,
        probe=probe,
    )


def no_sources(sample: Sample, evidence: PoolModel) -> RuleInputs:
    """As from a backend that always gives one label, which tells a rule nothing."""
    vote, probe = evidence.of(sample.examples)
    return RuleInputs(
        answer=np.full(len(vote), sample.log_shares.argmax()),
        log_probabilities=np.zeros_like(vote),
        has_probabilities=np.ones(len(vote), dtype=np.bool_),
        vote=vote,
        probe=probe,
    )


def without_rule(prompt: PromptSettings, sample: Sample, said: RuleInputs) -> Candidate:
    return Candidate(
        name=prompt.name,
        prompt=prompt,
        combiner=None,
        sample=sample,
        scores=said.backend_scores,
        answered=said.answer != NO_LABEL,
    )


def with_rules(plain: Candidate, said: RuleInputs) -> Iterator[Candidate]:
    """With rules fitted on the sample. Their scores are cross-validated."""
    sample = plain.sample
    combiner, scores = fit.fit_rule(said, sample)
    even = replace(plain, name=f"{plain.name} + rule", combiner=combiner, scores=scores)
    yield even
    if np.ptp(sample.log_shares[np.unique(sample.gold)]) > _UNEVEN_LOG_SHARES:
        lean = _LEAN * sample.log_shares
        name = f"{even.name} (leaning)"
        yield replace(even, name=name, combiner=combiner.shifted(lean), scores=scores + lean)


def without_llm(sample: Sample, evidence: PoolModel) -> tuple[Candidate, Candidate]:
    """The neighbours' vote as it is, and the best rule that has no backend to listen to."""
    said = no_sources(sample, evidence)
    vote = Candidate(
        name=VOTE_ALONE,
        prompt=None,
        combiner=None,
        sample=sample,
        scores=said.vote,
        answered=said.answer != NO_LABEL,
    )
    best = max(with_rules(vote, said), key=lambda it: it.macro_f1)
    return vote, replace(best, name=POOL_ALONE)


Reason: TypeAlias = Literal[
    "more-accurate", "fairer", "as-asked", "above-random", "nothing-better", "nothing-above-random"
]


@dataclass(frozen=True, slots=True)
class Recommendation:
    candidate: Candidate
    reason: Reason


def choose(allowed: Sequence[Candidate], current: Candidate, max_f1_loss: float) -> Recommendation:
    """The fairest that is nearly the most accurate, if it is clearly better than `current`.

    `current` is among `allowed` unless the user asked for something that it is not.
    """
    useful = [it for it in allowed if it.figures.above_random]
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
    best = max(candidates, key=lambda it: it.macro_f1)
    if not best.sample.has_groups:
        return [best]
    # Evenness that does nothing for the worst-served group only pulls the others down.
    lifting = [
        it
        for it in candidates
        if it.macro_f1 >= best.macro_f1 - max_f1_loss
        and it.worst_group_recall > best.worst_group_recall
    ]
    return sorted([best, *lifting], key=lambda it: -it.fairness)


def _advantage(candidate: Candidate, current: Candidate) -> Reason | None:
    sample = candidate.sample
    if _clearly_higher(sample.macro_f1, candidate.predicted, current.predicted, sample):
        return "more-accurate"
    if not sample.has_groups or candidate.worst_group_recall <= current.worst_group_recall:
        return None
    return (
        "fairer" if _clearly_higher(sample.unevenness, current.hits, candidate.hits, sample) else None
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
