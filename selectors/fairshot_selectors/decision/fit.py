"""Fits a rule's weights, and judges them on rows that they were not fitted on.

The pool model's part needs no backend, so it is fitted first, on every labelled row. The weights
for each kind of answer start from there, and move as far as the answers of that kind warrant. A
backend that says nothing useful therefore leaves the pool model as it was.

A calibration is fitted last, on decisions from weights that were fitted without their rows. It
changes no label.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fairshot_core.label_sets import LabelSpace
from fairshot_core.logistic import fit_conditional_logit
from fairshot_selectors.decision.pool_model import Evidence
from fairshot_selectors.decision.rule import (
    BackendAnswer,
    Calibration,
    Rule,
    RuleInputs,
    Weights,
    log_probabilities,
)
from fairshot_selectors.questions import LabelNumbers, Mask, Numbers, questions_of

FOLDS = 5
_FEWEST_WITH_PROBABILITIES = 10
# Among many labels, a backend keeps mistaking one's name for another's. Among few, the pool model
# already tells which other label is likely, and counts would only add their noise.
_FEWEST_LABELS_TO_CONFUSE = 20
_OF_PROBES = ("probe", "embedding_probe")
OF_POOL = ("vote", *_OF_PROBES)
_OF_BACKEND = ("backend", "mentioned", "first_mention")
# Few rows leave the weights near this, which trusts each source about half way.
_PRIOR_WEIGHT = 0.5
_L2_ON_POOL, _L2_ON_BACKEND, _L2_ON_OFFSETS = 4.0, 1.0, 8.0
# The labels' real shares already say nearly where a calibration's offsets belong.
_L2_ON_SLOPE, _L2_ON_SHARES = 4.0, 40.0
_SILENCE = BackendAnswer(None)


@dataclass(frozen=True, slots=True)
class NaturalShares:
    """How requests come, where the rows of a fit have more of the rare labels and groups."""

    weights: Numbers
    """How many requests each row stands for."""
    log_shares: Numbers
    """Of each label."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CrossFit:
    """A finished rule, and the same rule as fitted without each fold of the rows."""

    rule: Rule
    without_fold: Sequence[Rule]
    folds: NDArray[np.intp]
    """The fold of each row."""


class RuleFitter:
    """Some labelled rows and the pool model's evidence on them, to fit rules for any prompt on.

    Args:
        labels: The pool's labels, in its order.
        evidence: What the pool model says of each row.
        gold: The number of each row's gold answer.
        row_weights: How much each row counts. Weights that make every cell of a label and a group
            count alike keep both from gaining by being common.
        reweigh: Whether the pool model reweighs the groups.
        unjudged: The places of the labels that the rows cannot check a rule on.
    """

    multi_label = False

    def __init__(
        self,
        labels: Sequence[str],
        evidence: Sequence[Evidence],
        gold: LabelNumbers,
        row_weights: Numbers,
        *,
        reweigh: bool,
        unjudged: tuple[int, ...] = (),
    ) -> None:
        self._labels, self._evidence, self._gold = tuple(labels), evidence, gold
        # Each label's rows take turns, so that any prefix of the rows is dealt out evenly.
        self._folds = np.argsort(np.argsort(gold, kind="stable")) % FOLDS
        questions = questions_of(LabelSpace(self._labels, self.multi_label))
        self._gold_table = questions.table(gold)
        silence = self._inputs([_SILENCE] * len(gold))
        self._sources = sources = silence.sources(
            silence.one_hot_answers, silence.confusion_counts(())
        )
        # With no backend to wait for, a search for neighbours would be most of a request's time.
        self._probes = self._fit_pool(_OF_PROBES, row_weights)
        self._with_vote = self._fit_pool(OF_POOL, row_weights)
        self.pool_scores: Numbers = self._unseen([fit.scores(sources) for fit in self._with_vote])
        """Each row's scores by the whole pool model, from weights that were fitted without it."""
        self.probe_scores: Numbers = self._unseen([fit.scores(sources) for fit in self._probes])
        """The same by the probes, which is how the pool answers alone."""
        self.pool_alone = Rule(
            labels=self._labels,
            multi_label=self.multi_label,
            for_answers=self._probes[-1],
            for_silence=self._probes[-1],
            reweigh=reweigh,
            unjudged=unjudged,
        )
        """The rule that gives the backend no weight."""

    def fit(
        self, answers: Sequence[BackendAnswer | None], row_weights: Numbers
    ) -> tuple[Rule, Numbers]:
        """Fit a rule on the first rows, given the backend's answer for each and how much it counts.

        None stands for a row that no rule may decide, and that teaches nothing: a failed call, a
        content filter's block or a refusal.

        Returns:
            The rule, and each of those rows' scores from a rule that was fitted without it.
        """
        inputs = self._inputs(answers)
        rules = self._fit_each(answers, inputs, row_weights)
        return rules[-1], self._unseen([rule.scores(inputs) for rule in rules[:-1]])

    def finish(
        self,
        answers: Sequence[BackendAnswer | None],
        row_weights: Numbers,
        traffic: NaturalShares,
        *,
        lean: float,
        pool_lean: float,
        overrules: bool = True,
    ) -> CrossFit:
        """Fit the rule that is served: leaning, calibrated, and able to answer with no backend.

        Args:
            answers: As for `fit`. With none, the rule gives the backend no weight.
            row_weights: As for `fit`.
            traffic: How the rows differ from requests as they come.
            lean: How far the rule goes towards the labels' real shares.
            pool_lean: The same for the pool alone.
            overrules: Whether the rule may change a label that the backend gives.
        """
        alone = [fit.shifted(self._leaning(pool_lean, traffic)) for fit in self._probes]
        scores = [fit.scores(self._sources) for fit in alone]
        every_row = np.ones(len(self._gold), dtype=np.bool_)
        alone = self._with_calibrations(alone, scores, every_row, traffic, pool_lean)
        if answers:
            inputs = self._inputs(answers)
            rules = [
                replace(rule.with_offsets(self._leaning(lean, traffic)), overrules=overrules)
                for rule in self._fit_each(answers, inputs, row_weights)
            ]
            usable = np.array([answer is not None for answer in answers])
            rules = self._calibrated(rules, inputs, usable, traffic, lean)
        else:
            rules = [replace(self.pool_alone, for_answers=fit, for_silence=fit) for fit in alone]
        rules = [replace(rule, pool_alone=fit) for rule, fit in zip(rules, alone, strict=True)]
        return CrossFit(rule=rules[-1], without_fold=rules[:-1], folds=self._folds)

    def _calibrated(
        self,
        rules: Sequence[Rule],
        inputs: RuleInputs,
        usable: Mask,
        traffic: NaturalShares,
        lean: float,
    ) -> list[Rule]:
        """Give each fold's rule a calibration for each kind of answer."""
        unjudged = () if self.multi_label else self.pool_alone.unjudged
        judged = usable & ~np.isin(inputs.answer, unjudged)

        def of_kind(said: RuleInputs, kind: Mask, name: str) -> list[Weights]:
            fits = [getattr(rule, name) or rule.for_answers for rule in rules]
            scores = [rule.scores(said) for rule in rules]
            return self._with_calibrations(fits, scores, judged & kind, traffic, lean)

        bare = replace(inputs, has_probabilities=np.zeros_like(judged))
        return [
            replace(
                rule,
                for_answers=plain,
                for_probabilities=rule.for_probabilities and finer,
                for_silence=rule.for_silence and silent,
            )
            for rule, plain, finer, silent in zip(
                rules,
                of_kind(bare, inputs.answered, "for_answers"),
                of_kind(inputs, inputs.answered & inputs.has_probabilities, "for_probabilities"),
                of_kind(inputs, ~inputs.answered, "for_silence"),
                strict=True,
            )
        ]

    def _with_calibrations(
        self,
        fits: Sequence[Weights],
        by_fold: Sequence[Numbers],
        rows: Mask,
        traffic: NaturalShares,
        lean: float,
    ) -> list[Weights]:
        """Calibrate the unseen scores of some `rows`: without each fold, and then on them all."""
        unseen, folds = self._unseen(by_fold), self._folds[: len(rows)]
        found = (
            self._calibration(fit, unseen, rows & (folds != fold), traffic, lean)
            for fold, fit in enumerate(fits)
        )
        pairs = zip(fits, found, strict=True)
        return [fit.model_copy(update={"calibration": own}) for fit, own in pairs]

    def _calibration(
        self, start: Weights, scores: Numbers, rows: Mask, traffic: NaturalShares, lean: float
    ) -> Calibration:
        own, offsets = np.flatnonzero(rows), (1 - lean) * traffic.log_shares
        return _fit_calibration(scores[own], self._gold[own], traffic.weights[own], offsets)

    def _leaning(self, lean: float, traffic: NaturalShares) -> Numbers:
        return lean * traffic.log_shares

    def _fit_pool(self, names: Sequence[str], row_weights: Numbers) -> list[Weights]:
        """Weigh the sources with these `names`: without each fold, and then on every row."""
        trusted = {name: _PRIOR_WEIGHT * (name in names) for name in OF_POOL}
        prior = Weights.model_validate(
            trusted | {"backend": 0, "offsets": (0,) * len(self._labels)}
        )
        return [
            _fit_weights(self._sources, self._gold, row_weights, self._folds != fold, prior, names)
            for fold in range(FOLDS + 1)
        ]

    def _inputs(self, answers: Sequence[BackendAnswer | None]) -> RuleInputs:
        said = [answer or _SILENCE for answer in answers]
        return RuleInputs.of(
            self._labels, said, self._evidence[: len(said)], multi_label=self.multi_label
        )

    def _unseen(self, by_fold: Sequence[Numbers]) -> Numbers:
        """Of the scores from the fit without each fold, take for each row those without its own."""
        count = len(by_fold[0])
        return np.array(by_fold)[self._folds[:count], np.arange(count)]

    def _fit_each(
        self, answers: Sequence[BackendAnswer | None], inputs: RuleInputs, row_weights: Numbers
    ) -> list[Rule]:
        """Fit a rule without each fold, and a last one on every row."""
        count = len(answers)
        usable = np.array([answer is not None for answer in answers])
        gold, folds = self._gold[:count], self._folds[:count]
        confusable = len(self._labels) >= _FEWEST_LABELS_TO_CONFUSE
        mistaken = inputs.answered & (inputs.answer != gold) & confusable

        def fit_without(fold: int) -> Rule:
            rows = usable & (folds != fold)
            prior = self._with_vote[fold].model_copy(
                update=dict.fromkeys(_OF_BACKEND, _PRIOR_WEIGHT)
            )
            wrong = np.flatnonzero(rows & mistaken)
            pairs = Counter(zip(inputs.answer[wrong].tolist(), gold[wrong].tolist(), strict=True))
            confusions = tuple(sorted((*pair, times) for pair, times in pairs.items()))
            confused = inputs.confusion_counts(confusions)
            confused[wrong, gold[wrong]] -= 1  # A row is no evidence for itself.
            plain = inputs.sources(inputs.one_hot_answers, confused)
            finer = inputs.sources(inputs.log_probabilities, confused)

            def fit_on(sources: dict[str, Numbers], kind: Mask) -> Weights:
                return _fit_weights(sources, gold, row_weights, rows & kind, prior, tuple(sources))

            scored = inputs.answered & inputs.has_probabilities
            enough = (rows & scored).sum() >= _FEWEST_WITH_PROBABILITIES
            return replace(
                self.pool_alone,
                for_answers=fit_on(plain, inputs.answered),
                for_probabilities=fit_on(finer, scored) if enough else None,
                for_silence=fit_on(plain, ~inputs.answered),
                confusions=confusions,
            )

        return [fit_without(fold) for fold in range(FOLDS + 1)]


def _fit_calibration(
    scores: Numbers, gold: LabelNumbers, row_weights: Numbers, offsets: Numbers
) -> Calibration:
    """Fit a slope, and move the `offsets` as far as the rows warrant."""
    slope, *fitted = fit_conditional_logit(
        log_probabilities(scores)[:, :, None],
        gold,
        weights=row_weights,
        prior=np.concatenate([[1], offsets]),
        l2=np.array([_L2_ON_SLOPE] + [_L2_ON_SHARES] * len(offsets)),
    ).tolist()
    return Calibration(slope=slope, offsets=tuple(fitted))


def _fit_weights(
    sources: dict[str, Numbers],
    gold: LabelNumbers,
    row_weights: Numbers,
    rows: Mask,
    prior: Weights,
    names: Sequence[str],
) -> Weights:
    """Fit the offsets, and the weights with these `names`, on some `rows`."""
    # A label that no row has stays out of the fit, which would learn never to give it.
    present, classes = np.unique(gold, return_inverse=True)
    offsets = np.array(prior.offsets, dtype=np.float64)
    l2 = [_L2_ON_POOL if name in OF_POOL else _L2_ON_BACKEND for name in names]
    fitted = fit_conditional_logit(
        np.stack([sources[name][rows][:, present] for name in names], axis=2),
        classes[rows],
        weights=row_weights[rows],
        prior=np.concatenate([[getattr(prior, name) for name in names], offsets[present]]),
        l2=np.array(l2 + [_L2_ON_OFFSETS] * len(present)),
    )
    offsets[present] = fitted[len(names) :]
    weights = dict(zip(names, fitted.tolist(), strict=False))
    return Weights(**(dict(prior) | weights | {"offsets": offsets.tolist()}))
