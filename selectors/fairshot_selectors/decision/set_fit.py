"""Fits the rule of a multi-label task, in which each label is a yes-or-no question.

Each label's probability is fitted for requests as they come. Its threshold is then taken off its
offset, so that a score of 0 is where the answer turns to yes. The backend gets a weight only if
that clearly helps on rows that it was not fitted on. Otherwise the rule decides exactly as the pool
does alone.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairshot_selectors.decision.fit import FOLDS, OF_POOL, NaturalShares, RuleFitter
from fairshot_selectors.decision.rule import BackendAnswer, Calibration, Rule, RuleInputs, Weights
from fairshot_selectors.decision.yes_no import f1_thresholds, fit_whole, fit_yes_no, log_losses
from fairshot_selectors.questions import Mask, Numbers

_FEWEST_ANSWERS = 10
# The pool model is already calibrated on the pool, so the rows only have to correct it.
_L2_ON_WEIGHTS, _L2_ON_OFFSETS, _L2_ON_BACKEND = 10.0, 10.0, 0.3
_STANDARD_ERRORS = 2


class SetRuleFitter(RuleFitter):
    """A `RuleFitter` whose row weights must stand for requests as they come. It has no leans."""

    multi_label = True

    def _log_odds(self, pool: Weights) -> Numbers:
        assert pool.calibration is not None
        return pool.calibration.log_odds(pool.scores(self._sources))

    def _fit_pool(self, names: Sequence[str], row_weights: Numbers) -> list[Weights]:
        sources = np.stack([self._sources[name] for name in names], axis=2)
        prior = np.array([name != "vote" for name in names] + [0.0] * len(self._labels))
        l2 = np.array([_L2_ON_WEIGHTS] * len(names) + [_L2_ON_OFFSETS] * len(self._labels))
        fits = []
        for rows in (self._folds != fold for fold in range(FOLDS + 1)):
            gold, weights = self._gold_table[rows], row_weights[rows]
            fitted = fit_yes_no(sources[rows], gold, weights=weights, prior=prior, l2=l2)
            shared, offsets = np.split(fitted, [len(names)])
            thresholds = f1_thresholds(sources[rows] @ shared + offsets, weights)
            named = {"backend": 0, "vote": 0} | dict(zip(names, shared.tolist(), strict=True))
            fits.append(_weights(named, offsets, thresholds))
        return fits

    def _fit_each(
        self, answers: Sequence[BackendAnswer | None], inputs: RuleInputs, row_weights: Numbers
    ) -> list[Rule]:
        answered = np.array([answer is not None for answer in answers]) & inputs.answered
        scored = answered & inputs.has_probabilities
        plain = self._with_backend(inputs.one_hot_answers, answered, row_weights)
        finer = self._with_backend(inputs.log_probabilities, scored, row_weights)
        return [
            replace(
                self.pool_alone,
                for_answers=plain[fold],
                for_probabilities=finer[fold] if scored.sum() >= _FEWEST_ANSWERS else None,
                for_silence=self._probes[fold],
            )
            for fold in range(FOLDS + 1)
        ]

    def _with_backend(self, said: Numbers, rows: Mask, row_weights: Numbers) -> list[Weights]:
        """Add what the backend `said` of some rows to each fold's pool model, if that helps."""
        places = np.flatnonzero(rows)
        if len(places) < _FEWEST_ANSWERS:
            return self._probes
        gold, folds, weights = self._gold_table[places], self._folds[places], row_weights[places]
        # A backend's taste for a label is no evidence, and would only have to be unlearned.
        usual, labels = np.average(said[places], axis=0, weights=weights), len(self._labels)
        # It has one weight for all labels, and one more for each, since it may be blind to some.
        backend = (said[places] - usual)[:, :, None] * np.c_[np.ones(labels), np.eye(labels)]
        prior = np.array([1.0] + [0.0] * (1 + 2 * labels))
        l2 = np.repeat([_L2_ON_WEIGHTS, _L2_ON_BACKEND, _L2_ON_OFFSETS], [1, 1 + labels, labels])
        fits, unseen = [], np.zeros((2, *gold.shape))
        for fold, pool in enumerate(self._with_vote):
            assert pool.calibration is not None
            before, own = self._log_odds(pool)[places], folds != fold
            sources = np.concatenate([before[:, :, None], backend], axis=2)
            fitted = fit_yes_no(sources[own], gold[own], weights=weights[own], prior=prior, l2=l2)
            (kept, shared), by_label, extra = np.split(fitted, [2, 2 + labels])
            after = sources @ fitted[:-labels] + extra
            unseen[:, ~own] = before[~own], after[~own]
            named = {name: kept * getattr(pool, name) for name in OF_POOL}
            named |= {"backend": shared, "backend_by_label": by_label.tolist()}
            offsets = kept * pool.calibration.log_odds(np.array(pool.offsets)) + extra
            thresholds = f1_thresholds(after, weights)
            fits.append(_weights(named, offsets - (shared + by_label) * usual, thresholds))
        return fits if _helps(unseen[0], unseen[1], gold, weights) else self._probes

    def _leaning(self, lean: float, traffic: NaturalShares) -> Numbers:
        return np.zeros(len(self._labels))

    def _calibration(
        self, start: Weights, scores: Numbers, rows: Mask, traffic: NaturalShares, lean: float
    ) -> Calibration:
        assert start.calibration is not None
        places = np.flatnonzero(rows)
        scores, gold, weights = scores[places], self._gold_table[places], traffic.weights[places]
        slope, *offsets = fit_yes_no(
            scores[:, :, None],
            gold,
            weights=weights,
            prior=np.array([1, *start.calibration.offsets]),
            l2=np.array([_L2_ON_WEIGHTS] + [_L2_ON_OFFSETS] * len(self._labels)),
        ).tolist()
        whole = fit_whole(slope * scores + np.array(offsets), scores >= 0, gold, weights)
        return Calibration(slope=slope, offsets=tuple(offsets), whole=whole)


def _helps(before: Numbers, after: Numbers, gold: Mask, weights: Numbers) -> bool:
    """Tell whether the log-odds `after` a change have clearly the lower loss, and no lower F1."""
    gains = weights * (log_losses(before, gold) - log_losses(after, gold)).sum(axis=1)
    is_clear = gains.sum() > _STANDARD_ERRORS * gains.std() * math.sqrt(len(gains))
    return bool(is_clear) and _macro_f1(after, gold, weights) >= _macro_f1(before, gold, weights)


def _macro_f1(logits: Numbers, gold: Mask, weights: Numbers) -> float:
    given = logits >= f1_thresholds(logits, weights)
    either = (weights @ given + weights @ gold).clip(min=1e-12)
    return float(np.mean(2 * weights @ (given & gold) / either))


def _weights(named: dict[str, Any], offsets: Numbers, thresholds: Numbers) -> Weights:
    """Make the weights whose scores are log-odds, less the `thresholds`."""
    calibration = Calibration(slope=1, offsets=tuple(thresholds.tolist()), whole=(1, 0))
    own = {"offsets": (offsets - thresholds).tolist(), "calibration": calibration}
    return Weights.model_validate(named | own)
