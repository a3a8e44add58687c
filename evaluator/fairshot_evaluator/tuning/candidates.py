"""The set-ups that a prompt's answers allow.

One set of answers serves several: without a decision rule, with one, and with ones that lean
towards the commoner labels. A new rule is scored by five-fold cross-validation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from fairshot_core.progress import Progress, no_progress
from fairshot_core.stats import Figures, Scoring, measure
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.runs.results import Row, outcomes_of
from fairshot_evaluator.tuning.prompts import PromptSettings
from fairshot_evaluator.tuning.sample import PoolEvidence, SearchSample
from fairshot_selectors.decision.fit import CrossFit, NaturalShares
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import BackendAnswer, Rule, RuleInputs
from fairshot_selectors.questions import NO_LABEL, LabelNumbers, Mask, Numbers

POOL_ALONE = "pool alone, no LLM"
Results: TypeAlias = Sequence[ReplayAnswer | ReplayFailure]

# A rule treats all labels as equally likely, which suits recall. Where they are not, moving part of
# the way to their real shares usually suits F1.
_LEANS = (0.25, 0.5)
_UNEVEN_LOG_SHARES = 0.5
_LEAST_GAIN = 0.01


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """One set-up, and its scores on a sample."""

    name: str
    prompt: PromptSettings | None
    """None for a set-up that asks no backend."""
    rule: Rule | None
    sample: SearchSample
    scores: Numbers
    decided: Mask
    """The rows that get a label."""
    lean: float = 0
    """How far its rule goes towards the labels' real shares."""

    @cached_property
    def predicted(self) -> LabelNumbers:
        return np.where(self.decided, self.sample.questions.best(self.scores), NO_LABEL)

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
        """What prompts race on. A rule's loss tells them apart on far fewer rows than F1 would."""
        if self.rule is None:
            return self.sample.merit(self.hits, self.predicted)
        return -float(self.sample.losses(self.scores, self.decided).sum())

    @property
    def rows(self) -> list[Row]:
        labels = [
            None if place == NO_LABEL else self.sample.questions.cell(place)
            for place in self.predicted
        ]
        return [
            Row(
                id=example.id,
                text=example.text,
                label=example.label,
                groups=example.groups,
                prediction=label,
                multi_label=self.sample.space.multi_label,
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


class RuleMaker:
    """Makes the set-ups that weigh one pool model, on the first rows of a sample.

    All of the sample's rows fit the pool model's part, since that takes no call.
    """

    def __init__(self, pool: PoolEvidence, sample: SearchSample) -> None:
        self.pool = pool
        self.sample = sample
        self._fitter = sample.fitter(pool.of(sample.examples), reweigh=pool.model.reweigh)
        # With several labels for a text, each has its own threshold, which does what a lean would.
        present = [] if sample.space.multi_label else sample.log_shares[np.unique(sample.gold)]
        uneven = len(present) and np.ptp(present) > _UNEVEN_LOG_SHARES
        self._leans = (0, *_LEANS) if uneven else (0,)

    @classmethod
    def reweighing_if_it_helps(
        cls, plain: PoolEvidence, sample: SearchSample, progress: Progress = no_progress
    ) -> Self:
        """Reweigh the groups if that lowers the sample's loss by 1%, and by a standard error."""
        without, selector = cls(plain, sample), plain.model.selector
        if not sample.has_groups or len(selector.groups.intersections) < 2:
            return without
        model = PoolModel.load(selector, reweigh=True, progress=progress)
        reweighed = cls(PoolEvidence(model), sample)
        before, after = (sample.losses(maker._fitter.pool_scores) for maker in (without, reweighed))
        gains = before - after
        least = max(_LEAST_GAIN * before.sum(), gains.std() * math.sqrt(len(gains)))
        return reweighed if gains.sum() > least else without

    def with_rules(self, prompt: PromptSettings, results: Results) -> list[Candidate]:
        """Fit a rule on the backend's `results`. The first set-up is the one that does not lean."""
        sample, answers = self.sample.first(len(results)), backend_answers(results)
        rule, scores = self._fitter.fit(answers, sample.fit_weights)
        even = Candidate(
            name=f"{prompt.name} + rule",
            prompt=prompt,
            rule=rule,
            sample=sample,
            scores=scores,
            decided=np.array([answer is not None for answer in answers]),
        )
        return [_leaning(even, lean) for lean in self._leans]

    def pool_alone(self, size: int) -> Candidate:
        """Return the most accurate rule that listens to no backend, on the first `size` rows."""
        even = Candidate(
            name=POOL_ALONE,
            prompt=None,
            rule=self._fitter.pool_alone,
            sample=self.sample,
            scores=self._fitter.probe_scores,
            decided=np.ones(len(self.sample.gold), dtype=np.bool_),
        )
        best = max((_leaning(even, lean) for lean in self._leans), key=lambda one: one.macro_f1)
        sample, scores, decided = self.sample.first(size), best.scores[:size], best.decided[:size]
        return replace(best, name=POOL_ALONE, sample=sample, scores=scores, decided=decided)

    def finish(
        self, results: Results, *, lean: float, pool_lean: float, overrules: bool = True
    ) -> CrossFit:
        """Fit the rule that is served, on the backend's `results`, of which there may be none."""
        return self._fitter.finish(
            backend_answers(results),
            self.sample.first(len(results)).fit_weights if results else np.ones(0),
            NaturalShares(self.sample.back_to_file, self.sample.log_shares),
            lean=lean,
            pool_lean=pool_lean,
            overrules=overrules,
        )

    def keeping(self, rule: Rule, results: Results, *, pool_lean: float) -> CrossFit:
        """Give `rule` new weights for the pool alone, and leave its other decisions as they are.

        If a fit on these rows gives that rule again, the fits without each fold stand in for it.
        Otherwise it judges every row itself. Having seen some makes it right more often, which
        only counts against a cascade.
        """
        for lean in self._leans:
            fit = self.finish(results, lean=lean, pool_lean=pool_lean, overrules=rule.overrules)
            if fit.rule.for_answers == rule.for_answers:
                return fit
        kept, *without_fold = (
            replace(rule, pool_alone=each.pool_alone, cascade=None)
            for each in (fit.rule, *fit.without_fold)
        )
        return replace(fit, rule=kept, without_fold=without_fold)


def backend_answers(results: Results) -> list[BackendAnswer | None]:
    """Return what a rule may weigh of each result. It never fills in for a block or a refusal."""
    return [
        BackendAnswer(result.backend_label, result.scores, result.mentions)
        if isinstance(result, ReplayAnswer)
        and result.fillable
        and not (result.filtered or result.refused)
        else None
        for result in results
    ]


def without_rule(prompt: PromptSettings, sample: SearchSample, results: Results) -> Candidate:
    """Make the set-up in which the backend's answer stands."""
    said = [answer or BackendAnswer(None) for answer in backend_answers(results)]
    nothing = [[[0.0] * len(sample.labels)] * 2] * len(said)
    inputs = RuleInputs.of(sample.labels, said, nothing, multi_label=sample.space.multi_label)
    return Candidate(
        name=prompt.name,
        prompt=prompt,
        rule=None,
        sample=sample,
        scores=inputs.backend_scores,
        decided=inputs.answered,
    )


def under_rule(
    name: str,
    prompt: PromptSettings | None,
    rule: Rule,
    pool: PoolEvidence,
    sample: SearchSample,
    results: Results | None,
) -> Candidate:
    """Apply a rule as it is, with no new fit. Without `results`, no backend was asked."""
    silence = BackendAnswer(None)
    answers = [silence] * len(sample.gold) if results is None else backend_answers(results)
    said = [answer or silence for answer in answers]
    inputs = rule.inputs(said, pool.of(sample.examples))
    usable = np.array([answer is not None for answer in answers])
    return Candidate(
        name=name,
        prompt=prompt,
        rule=rule,
        sample=sample,
        scores=rule.scores(inputs),
        decided=usable if rule.for_silence else inputs.answered,
    )


def _leaning(even: Candidate, lean: float) -> Candidate:
    if not lean or even.rule is None:
        return even
    extra = lean * even.sample.log_shares
    name, rule = f"{even.name} (leaning {lean})", even.rule.with_offsets(extra)
    return replace(even, name=name, rule=rule, scores=even.scores + extra, lean=lean)
