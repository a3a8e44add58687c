"""Fits a rule's weights, and judges them on rows that they were not fitted on.

The pool model's part needs no backend, so it is fitted first, on every labelled row. The weights
for each kind of answer start from there, and move as far as the answers of that kind warrant. A
backend that says nothing useful therefore leaves the pool model as it was.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairshot_core.logistic import fit_conditional_logit
from fairshot_selectors.decision.pool_model import Evidence
from fairshot_selectors.decision.probe import Numbers
from fairshot_selectors.decision.promise import Mask
from fairshot_selectors.decision.rule import (
    BackendAnswer,
    LabelNumbers,
    Rule,
    RuleInputs,
    Weights,
)

_FOLDS = 5
_FEWEST_WITH_PROBABILITIES = 10
# Among many labels, a backend keeps mistaking one's name for another's. Among few, the pool model
# already tells which other label is likely, and counts would only add their noise.
_FEWEST_LABELS_TO_CONFUSE = 20
_OF_POOL = ("vote", "probe", "embedding_probe")
_OF_BACKEND = ("backend", "mentioned", "first_mention")
# Few rows leave the weights near this, which trusts each source about half way.
_PRIOR_WEIGHT = 0.5
_L2_ON_POOL, _L2_ON_BACKEND, _L2_ON_OFFSETS = 4.0, 1.0, 8.0


class RuleFitter:
    """Some labelled rows and the pool model's evidence on them, to fit rules for any prompt on.

    Args:
        labels: The pool's labels, in its order.
        evidence: What the pool model says of each row.
        gold: The place in `labels` of each row's gold label.
        row_weights: How much each row counts. Weights that make every cell of a label and a group
            count alike keep both from gaining by being common.
        reweigh: Whether the pool model reweighs the groups.
        unjudged: The places of the labels that the rows cannot check a rule on.
    """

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
        self._folds = np.argsort(np.argsort(gold, kind="stable")) % _FOLDS
        silence = RuleInputs.of(labels, [BackendAnswer(None)] * len(gold), evidence)
        sources = silence.sources(silence.one_hot_answers, silence.confusion_counts(()))
        prior = Weights(
            **dict.fromkeys(_OF_POOL, _PRIOR_WEIGHT), backend=0, offsets=(0,) * len(labels)
        )
        # One without each fold, and a last one on every row.
        self._alone = [
            _fit_weights(sources, gold, row_weights, self._folds != fold, prior, _OF_POOL)
            for fold in range(_FOLDS + 1)
        ]
        alone = self._alone[-1]
        self.pool_alone = Rule(
            labels=self._labels,
            for_answers=alone,
            for_silence=alone,
            reweigh=reweigh,
            unjudged=unjudged,
        )
        """The rule that gives the backend no weight."""
        by_fold = np.array([weights.scores(sources) for weights in self._alone])
        self.pool_scores: Numbers = by_fold[self._folds, np.arange(len(gold))]
        """Each row's scores by the pool model alone, from weights that were fitted without it."""

    def fit(
        self, answers: Sequence[BackendAnswer | None], row_weights: Numbers
    ) -> tuple[Rule, Numbers]:
        """Fit a rule on the first rows, given the backend's answer for each and how much it counts.

        None stands for a row that no rule may decide, and that teaches nothing: a failed call, a
        content filter's block or a refusal.

        Returns:
            The rule, and each of those rows' scores from a rule that was fitted without it.
        """
        count = len(answers)
        said = [answer or BackendAnswer(None) for answer in answers]
        inputs = RuleInputs.of(self._labels, said, self._evidence[:count])
        usable = np.array([answer is not None for answer in answers])
        gold, folds = self._gold[:count], self._folds[:count]
        confusable = len(self._labels) >= _FEWEST_LABELS_TO_CONFUSE
        mistaken = inputs.answered & (inputs.answer != gold) & confusable

        def fit_without(fold: int) -> Rule:
            rows = usable & (folds != fold)
            prior = self._alone[fold].model_copy(update=dict.fromkeys(_OF_BACKEND, _PRIOR_WEIGHT))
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

        scores = np.zeros_like(inputs.vote)
        for fold in range(_FOLDS):
            scores[folds == fold] = fit_without(fold).scores(inputs)[folds == fold]
        return fit_without(_FOLDS), scores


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
    l2 = [_L2_ON_POOL if name in _OF_POOL else _L2_ON_BACKEND for name in names]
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
