"""Finds a cascade's threshold on the development rows, and measures what it would do.

Every row counts, and not only the search's sample, which has too many of the rare labels.
Only a row that the pool gets wrong can be lost, so the backend is asked about no other. Until it
has answered, such a row counts as lost.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairshot_core.label_sets import LabelSpace
from fairshot_core.names import text_key
from fairshot_core.records import Dataset, Example
from fairshot_core.stats import calibration_error
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.tuning.candidates import Results, backend_answers
from fairshot_evaluator.tuning.runner import Price
from fairshot_evaluator.tuning.sample import shuffled
from fairshot_selectors.decision.certification import (
    Certification,
    CertifyingRow,
    ShotsFor,
    Trial,
    relatives,
    shots_digest,
)
from fairshot_selectors.decision.fit import CrossFit
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.promise import (
    Cascade,
    GroupName,
    GroupSample,
    label_counts,
    last_refused,
    lowest_threshold,
    weighted_share_bounds,
)
from fairshot_selectors.decision.rule import Rule, RuleSettings, fingerprint
from fairshot_selectors.questions import NO_LABEL, Mask, Numbers
from fairshot_selectors.reweighing import cell_of, strata

_MOST_ROWS, _ROWS_FOR_A_CELL = 20_000, 300
_ASKED_AT_A_TIME = 16
_CURVE_STEPS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class TradeOff:
    """What one threshold does to a group."""

    calls: float
    """The share of its requests that reach the backend."""
    accuracy: float
    dollars: float | None
    """For a thousand requests."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupLoss:
    """What the cascade costs and saves one group, or all rows together."""

    name: GroupName | None
    rows: int
    lost: int
    bound: float
    even_loss: float
    """The share that is lost with every label weighted equally."""
    even_bound: float
    labels: Mapping[str, tuple[int, int]]
    """For each label, its rows and how many of them are lost."""
    served: TradeOff
    curve: Sequence[TradeOff]
    """From the pool alone to the full set-up."""

    def as_json(self) -> dict[str, Any]:
        attribute, group = self.name or (None, None)
        return {
            "attribute": attribute,
            "group": group,
            "n": self.rows,
            "lost": self.lost,
            "loss": self.lost / self.rows,
            "bound": self.bound,
            "balanced_loss": self.even_loss,
            "balanced_bound": self.even_bound,
            "lost_recall": {
                label: lost / rows if rows else None for label, (rows, lost) in self.labels.items()
            },
            **asdict(self.served),
            "curve": list(map(asdict, self.curve)),
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class CascadeResult:
    """A certified cascade, or else what stood in its way."""

    max_group_loss: float
    cascade: Cascade | None
    multi_label: bool = False
    rows: Sequence[CertifyingRow]
    copies: int
    """How many of the rows are copies of each other, or near copies of the pool's."""
    from_pool: int
    """How many rows the pool holds too. Each was judged by a model that was trained without it."""
    uncovered: Sequence[str]
    """The pool's attributes that no row has."""
    groups: Sequence[GroupLoss]
    """All rows first. Empty if there were too few to try."""
    unanswered: int
    """How many rows counted as lost only because the backend's answer is not known."""
    missing_rows: Mapping[GroupName | None, Mapping[str, int]]
    """For each group that has too few rows, how many more of each label it needs."""
    least_limit: float
    """The smallest `max_group_loss` that so many rows could certify."""
    calibration_error: float | None
    """Of the full set-up, on the rows that the search asked about."""
    pool_calibration_error: float | None

    def certification(self, rule: Rule, fit: CrossFit, shots_for: ShotsFor) -> Certification:
        """Return what is kept beside `rule`, to check its promise again after a pool edit."""

        def with_shots(row: CertifyingRow) -> CertifyingRow:
            shots = shots_digest(shots_for(row.text, row.groups, row.text))
            return row.model_copy(update={"shots": shots})

        return Certification(
            rule=fingerprint(rule),
            judges=tuple(map(RuleSettings.of, [fit.rule, *fit.without_fold])),
            rows=tuple(with_shots(row) if row.answer else row for row in self.rows),
        )

    def as_json(self) -> dict[str, Any]:
        cascade = self.cascade
        return {
            "certified": cascade is not None,
            "max_group_loss": self.max_group_loss,
            "promise": cascade and cascade.promise,
            "threshold": cascade and cascade.threshold,
            "backend_share": self.groups[0].served.calls if cascade else 1.0,
            "n": len(self.rows),
            "calibration_error": self.calibration_error,
            "pool_calibration_error": self.pool_calibration_error,
            "copies": self.copies,
            "unanswered": self.unanswered,
            "groups": [group.as_json() for group in self.groups],
            "missing_rows": [
                {
                    "attribute": name and name[0],
                    "group": name and name[1],
                    "rows": sum(labels.values()),
                    "labels": labels,
                }
                for name, labels in self.missing_rows.items()
            ],
        }


class Certifier:
    """The rows of a file, on trial for a rule that was fitted on some of them.

    Args:
        dev: The labelled rows, which must be a random draw from the requests.
        fit: The rule, and the same without each fold.
        fitted_on: The rows of the fit, in its order.
        results: The backend's results for the first of those.
        model: The rule's pool model.
        price: What an answer cost.
        seed: Seeds the order of the rows.
    """

    def __init__(
        self,
        dev: Dataset,
        fit: CrossFit,
        fitted_on: Sequence[Example],
        results: Results,
        model: PoolModel,
        *,
        price: Price,
        seed: int,
    ) -> None:
        self._price = price
        self._examples = _enough(shuffled(dev.examples, seed), dev.label_space)
        texts, selector = [example.text for example in self._examples], model.selector
        in_pool = relatives(texts, selector)[1]
        leave_outs = [
            text if text == kin else None for text, kin in zip(texts, in_pool, strict=True)
        ]
        pairs = zip(fitted_on, fit.folds.tolist(), strict=True)
        judges = {text_key(example.text): 1 + fold for example, fold in pairs}
        self._rows = [
            CertifyingRow(
                text=example.text,
                label=example.label,
                groups=dict(example.groups),
                judge=judges.get(text_key(example.text), 0),
                near_copy=kin not in (None, example.text),
            )
            for example, kin in zip(self._examples, in_pool, strict=True)
        ]
        self._trial = Trial.of(self._rows, leave_outs, [fit.rule, *fit.without_fold], model)
        self._asked = np.zeros(len(self._rows), dtype=np.bool_)
        self._in_full = np.full_like(self._trial.gold, NO_LABEL)
        self._sureness = np.zeros(len(self._rows))
        self._dollars = np.zeros(len(self._rows))

        known = {
            (example.text, cell_of(example)): result
            for example, result in zip(fitted_on, results, strict=False)
        }
        for at, example in enumerate(self._examples):
            if result := known.get((example.text, cell_of(example))):
                self._record(at, result)
        # Within each cell the search drew its rows at random, unlike those that are asked later.
        stratum = strata(Counter(map(cell_of, dev.examples)), dev.label_space)
        cells = [stratum(cell_of(example)) for example in self._examples]
        sampled = np.flatnonzero(self._in_full != NO_LABEL).tolist()
        sizes, taken = Counter(cells), Counter(cells[at] for at in sampled)
        self._stands_for = np.zeros(len(cells))
        self._stands_for[sampled] = [sizes[cells[at]] / taken[cells[at]] for at in sampled]
        self._unsampled = np.array([cell not in taken for cell in cells], dtype=np.bool_)

    async def certify(
        self,
        limit: float,
        ask: Callable[[Sequence[Example]], Awaitable[Results]],
        allowance: int,
    ) -> CascadeResult:
        """Find the lowest threshold, with at most `allowance` requests through `ask`."""
        trial, labels = self._trial, self._trial.judges[0].labels
        short = {sample.name: sample.missing_rows(limit).tolist() for sample in trial.samples}
        missing = {
            name: {label: more for label, more in zip(labels, rows, strict=True) if more}
            for name, rows in short.items()
            if any(rows)
        }
        cascade, groups, unanswered = None, [], 0
        if not missing:
            surest_first = np.argsort(-trial.confidence, kind="stable")
            while allowance > 0 and (self._in_the_way(limit) & ~self._asked).any():
                waiting = surest_first[(trial.wrong & ~self._asked)[surest_first]]
                places = waiting[: min(allowance, _ASKED_AT_A_TIME)].tolist()
                results = await ask([self._examples[at] for at in places])
                for at, result in zip(places, results, strict=True):
                    self._record(at, result)
                allowance -= len(places)
            unanswered = int(self._in_the_way(limit).sum())
            threshold = lowest_threshold(trial.samples, trial.confidence, self._lost, limit)
            cascade = None if threshold is None else self._cascade(threshold, limit)
            served = np.inf if threshold is None else threshold
            groups = [self._group_loss(sample, served) for sample in trial.samples]
        overall = trial.samples[0]
        covered = {sample.name[0] for sample in trial.samples if sample.name}
        times, right = np.rint(4 * self._stands_for).astype(np.intp), self._in_full == trial.gold
        return CascadeResult(
            max_group_loss=limit,
            cascade=cascade,
            multi_label=trial.judges[0].multi_label,
            rows=self._rows,
            copies=len(overall.rows) - len((overall.distinct or overall).rows),
            from_pool=sum(text is not None for text in trial.leave_outs),
            uncovered=[
                each for each in trial.model.selector.pool.attributes if each not in covered
            ],
            groups=groups,
            unanswered=unanswered,
            missing_rows=missing,
            least_limit=max(float(each.bounds(each.rows[:0]).max()) for each in trial.samples),
            calibration_error=calibration_error(self._sureness.repeat(times), right.repeat(times)),
            pool_calibration_error=calibration_error(trial.confidence, ~trial.wrong),
        )

    @property
    def _lost(self) -> Mask:
        """The rows that would or might be lost, if the pool answered them."""
        trial, unknown = self._trial, self._in_full == NO_LABEL
        lost = trial.questions.loses(trial.predicted, self._in_full, trial.gold)
        return np.where(unknown, trial.wrong, lost)

    def _in_the_way(self, limit: float) -> Mask:
        """Return the rows that the walk counted as lost for want of an answer."""
        trial = self._trial
        stop = last_refused(trial.samples, trial.confidence, self._lost, limit)
        unknown = trial.wrong & (self._in_full == NO_LABEL)
        return np.asarray(unknown & (trial.confidence >= stop))

    def _record(self, at: int, result: ReplayAnswer | ReplayFailure) -> None:
        self._asked[at] = True
        [answer] = backend_answers([result])
        if answer and isinstance(result, ReplayAnswer):
            self._rows[at] = row = self._trial.answered(at, self._rows[at], answer)
            self._in_full[at], self._sureness[at] = self._trial.in_full(at, row)
            self._dollars[at] = self._price(result)  # None becomes NaN.

    def _cascade(self, threshold: float, limit: float) -> Cascade:
        trial = self._trial
        answered = trial.confidence >= threshold
        differs = answered & (self._in_full != trial.predicted) & (self._stands_for > 0)

        def disagreement(rows: NDArray[np.intp]) -> float:
            weights = self._stands_for[rows] / len(rows)
            if not weights.any():
                return 1.0
            seen = weighted_share_bounds(weights[differs[rows]], weights.max())[-1]
            return min(1.0, float(seen + (answered & self._unsampled)[rows].mean()))

        overall, *groups = trial.samples
        return Cascade(
            threshold,
            limit,
            trial.model.selector.fingerprint,
            disagreement(overall.rows),
            tuple((*group.name, disagreement(group.rows)) for group in groups if group.name),
        )

    def _chance_right_in_full(self, rows: NDArray[np.intp], threshold: float) -> Numbers:
        """Return 1 or 0 for a row with an answer, and for another the mean of the rows like it.

        Rows are alike if the pool is right on both or on neither, and answers both or neither.
        """
        trial = self._trial
        known, right = self._in_full != NO_LABEL, self._in_full == trial.gold
        kinds = 2 * trial.wrong + (trial.confidence >= threshold)
        chances = np.where(known, right, ~trial.wrong).astype(np.float64)
        for kind in np.unique(kinds[rows]):
            alike = np.flatnonzero(known & (kinds == kind))
            own = np.intersect1d(alike, rows)
            if len(alike := own if len(own) else alike):
                weights = self._stands_for[alike].clip(min=1)
                chances[~known & (kinds == kind)] = np.average(right[alike], weights=weights)
        return chances[rows]

    def _group_loss(self, sample: GroupSample, threshold: float) -> GroupLoss:
        trial, rows = self._trial, sample.rows
        confidence, pool_right = trial.confidence[rows], ~trial.wrong[rows]
        weights: Numbers = self._stands_for[rows]
        full_right = self._chance_right_in_full(rows, threshold)
        dollars = float(1000 * weights @ self._dollars[rows] / (weights.sum() or np.nan))

        def trade_off(least: float) -> TradeOff:
            asked = confidence < least
            return TradeOff(
                calls=float(asked.mean()),
                accuracy=float(np.where(asked, full_right, pool_right).mean()),
                dollars=None if np.isnan(dollars) else dollars * float(asked.mean()),
            )

        lost = np.flatnonzero(self._lost[rows] & (confidence >= threshold))
        bound, even_bound = sample.bounds(lost)[-1].tolist()
        by_label = label_counts(sample.gold[lost], len(sample.sizes))
        counts = zip(sample.sizes.tolist(), by_label.tolist(), strict=True)
        steps = np.quantile(confidence, np.arange(_CURVE_STEPS) / _CURVE_STEPS).tolist()
        return GroupLoss(
            name=sample.name,
            rows=len(rows),
            lost=len(lost),
            bound=bound,
            even_loss=float(sample.even_weights[lost].sum()),
            even_bound=even_bound,
            labels=dict(zip(trial.judges[0].labels, counts, strict=True)),
            served=trade_off(threshold),
            curve=[trade_off(least) for least in sorted({*steps, threshold, np.inf})],
        )


def _enough(drawn: Sequence[Example], space: LabelSpace) -> Sequence[Example]:
    """Return the first rows of a long file: enough to hold all that a small cell has."""
    seen, end = Counter[object](), _MOST_ROWS
    for at, example in enumerate(drawn):
        for cell in product(space.split(example.label), (None, *example.groups.items())):
            seen[cell] += 1
            end = max(end, at + 1) if seen[cell] <= _ROWS_FOR_A_CELL else end
    return drawn[:end]
