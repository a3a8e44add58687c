"""Whether a classifier's confidence can be believed, and what comes of acting on it.

Every row counts in a figure, as in macro-F1. A repeated text is no new evidence, so intervals and
tests use Kish's effective sample size, and the gap in recall counts each text once in its group.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairshot_core.stats.bootstrap import PERMUTATIONS, Floats, Integers, Interval, permutation_p
from fairshot_core.stats.counts import Column, Counts, Outcomes, latest_rows, tally
from fairshot_core.stats.gaps import ALPHA, Gap, gap_bounds, largest_gap_among
from fairshot_core.stats.selection import rate_intervals

BINS = 10
ROWS_IN_A_BIN = 50
"""With fewer, a bin's accuracy is off by ten points or more through chance alone."""
SUREST = 0.8
THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
"""The values of `unsure_below` whose effect is worked out. The first marks nothing."""

_LOW_THRESHOLDS = (0.2, 0.3, 0.4)
"""More for a multi-label task, where a whole set is often less than half likely to be right."""
_COVERAGES = tuple(step / 20 for step in range(2, 21))
_FEWEST_KEPT = 20


@dataclass(frozen=True, slots=True)
class Share:
    """A count among some rows. Where rows tie in confidence, it may be a fraction."""

    count: float
    rows: int
    worth: float = 1
    """What a row is worth as evidence, which is less than 1 where texts repeat."""

    @property
    def value(self) -> float | None:
        return self.count / self.rows if self.rows else None

    @property
    def interval(self) -> Interval | None:
        if not self.rows:
            return None
        return rate_intervals([self.count * self.worth], [self.rows * self.worth])[0]


@dataclass(frozen=True, slots=True)
class ConfidenceBin:
    """Decisions of similar confidence: their mean confidence, and how many were right."""

    confidence: float
    right: Share


class CalibrationFinding(StrEnum):
    """What the rows show of their confidence."""

    TOO_FEW = "too-few-rows"
    NO_FAULT = "no-fault-found"
    """Chance explains the error, which does not show that there is none."""
    TOO_SURE = "too-sure"
    TOO_MODEST = "too-modest"
    UNEVEN = "uneven"
    """Too sure in some bins and too modest in others."""

    @property
    def is_fault(self) -> bool:
        return self not in (CalibrationFinding.TOO_FEW, CalibrationFinding.NO_FAULT)


@dataclass(frozen=True, slots=True, kw_only=True)
class Calibration:
    """How well the confidence of some decisions matches how often they were right."""

    whole: ConfidenceBin
    curve: tuple[ConfidenceBin, ...]
    """Up to ten bins of equal size, the least sure first, with 50 rows in each if there are 50."""
    error: float
    bins: int
    """How many bins `error` is over: ten for a whole run, and those of `curve` for a group."""
    noise_floor: float
    """The mean error of a perfectly calibrated classifier in these bins."""
    p_value: float
    """How often such a classifier's error would be as large."""
    finding: CalibrationFinding


@dataclass(frozen=True, slots=True)
class Review:
    """What comes of sending some decisions to a person. A row with no label is never kept."""

    unsure: Share
    right_when_kept: Share


@dataclass(frozen=True, slots=True, kw_only=True)
class DecisionFigures:
    """How the decisions on some rows were made, and how sure they were."""

    rows: int
    asked: Share | None
    """The rows that needed the backend, if that is known."""
    right_when_unasked: Share | None
    calibration: Calibration | None
    coverage: tuple[tuple[float, float], ...]
    """Pairs of a share of the rows, the surest first, and the accuracy on them."""
    surest: Share | None
    """How many of the surest 80% of the rows were right."""
    reviews: Mapping[float | None, Review]
    """By `unsure_below`. None is what the run itself marked, if it marked any decision."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReviewGaps:
    """How unevenly a review falls on an attribute's groups. Small cells count in bounds only."""

    unsure: Gap | None
    """The largest difference between two groups' shares of unsure decisions."""
    unsure_bounds: Interval | None
    recall: Gap | None
    """The largest gap in recall among the decisions that are kept."""
    recall_bounds: Interval | None


@dataclass(frozen=True, slots=True)
class GroupDecisions:
    """The figures of each group of one attribute."""

    groups: Mapping[str, DecisionFigures]
    gaps: Mapping[float | None, ReviewGaps]
    """Under the keys of `DecisionFigures.reviews`."""


@dataclass(frozen=True, slots=True)
class Decisions:
    """The figures of a run's decisions, over all rows and by attribute."""

    overall: DecisionFigures
    attributes: Mapping[str, GroupDecisions]


def calibration_error(confidences: ArrayLike, correct: ArrayLike) -> float | None:
    """Return the mean distance of confidence from accuracy, over ten bins of equal size.

    It is None without rows. Rows of equal confidence share their hits, so order does not matter.
    """
    confidence, hits = _ranked(np.asarray(confidences, float), np.asarray(correct, float))
    return _error(_bins(confidence, hits, BINS, 1)) if len(hits) else None


def measure_decisions(
    outcomes: Outcomes, texts: Column | None, *, min_support: int, seed: int
) -> Decisions | None:
    """Measure a run's decisions. It is None if the backend made all, and nothing says how sure."""
    pairs = zip(outcomes.confidence or (), outcomes.predicted, strict=False)
    rated = any(confidence is not None and label is not None for confidence, label in pairs)
    if not (rated or any(outcomes.unsure or ())) and all(outcomes.asked or ()):
        return None
    columns = _DecisionColumns.of(outcomes, texts)
    attributes = {}
    for attribute, cells in outcomes.groups.items():
        groups = Column.of(cells)
        if members := groups.members():
            attributes[attribute] = GroupDecisions(
                {
                    group: columns.figures(rows, seed, among=len(members))
                    for group, rows in members.items()
                },
                dict(columns.gaps(groups, min_support)),
            )
    return Decisions(columns.figures(np.arange(len(outcomes.gold)), seed), attributes)


def decisions_as_json(decisions: Decisions) -> dict[str, Any]:
    """Return what `--json` prints under `decisions`."""
    return _figures_as_json(decisions.overall) | {
        "attributes": {
            attribute: {
                "groups": {group: _figures_as_json(own) for group, own in split.groups.items()},
                "reviews": [
                    {"unsure_below": threshold, **_gaps_as_json(gaps)}
                    for threshold, gaps in split.gaps.items()
                ],
            }
            for attribute, split in decisions.attributes.items()
        }
    }


def effective_share(texts: Integers) -> float:
    """Return what a row is worth as evidence, given the number of each row's text."""
    copies = np.unique(texts, return_counts=True)[1]
    return float(len(texts) / np.square(copies, dtype=float).sum())


@dataclass(frozen=True, slots=True, kw_only=True)
class _DecisionColumns:
    """A run's decisions as arrays, ready to be measured on any of its rows."""

    gold: Column
    predicted: Column
    texts: Column | None
    labelled: NDArray[np.bool_]
    right: NDArray[np.bool_]
    confidence: Floats
    """It is -1 where there is none, so that such a row is the least sure."""
    asked: NDArray[np.bool_] | None
    multi_label: bool
    marks: Mapping[float | None, NDArray[np.bool_]]
    """The rows that are unsure, under the keys of `DecisionFigures.reviews`."""

    @classmethod
    def of(cls, outcomes: Outcomes, texts: Column | None) -> Self:
        labelled = np.array([label is not None for label in outcomes.predicted], bool)
        confidence = np.full(len(labelled), -1.0)
        if outcomes.confidence is not None:
            given = np.array(outcomes.confidence, float)
            confidence = np.where(labelled & ~np.isnan(given), given, -1)
        marks: dict[float | None, NDArray[np.bool_]] = {}
        if any(outcomes.unsure or ()):
            marks = {0.0: np.zeros_like(labelled), None: labelled & np.array(outcomes.unsure)}
        if (confidence >= 0).any():
            thresholds = sorted(THRESHOLDS + _LOW_THRESHOLDS * outcomes.multi_label)
            marks |= {least: labelled & (confidence.clip(0) < least) for least in thresholds}
        return cls(
            gold=Column.of(outcomes.gold),
            predicted=Column.of(outcomes.predicted),
            texts=texts,
            labelled=labelled,
            right=np.array(outcomes.gold, object) == np.array(outcomes.predicted, object),
            confidence=confidence,
            asked=None if outcomes.asked is None else np.array(outcomes.asked, bool),
            multi_label=outcomes.multi_label,
            marks=marks,
        )

    def figures(self, rows: Integers, seed: int, *, among: int | None = None) -> DecisionFigures:
        """Measure all rows, or those of one group `among` so many."""
        worth = 1.0 if self.texts is None else effective_share(self.texts.codes[rows])

        def share(flags: NDArray[np.bool_]) -> Share:
            return Share(int(flags.sum()), len(flags), worth)

        right, labelled = self.right[rows], self.labelled[rows]
        asked = None if self.asked is None else self.asked[rows]
        confidence, hits = _ranked(self.confidence[rows], right.astype(float))
        known = confidence >= 0
        surest_hits = np.cumsum(hits[::-1])

        def surest(part: float) -> Share:
            kept = max(1, round(part * len(rows)))
            return Share(min(kept, float(surest_hits[kept - 1])), kept, worth)

        steps = [surest(part) for part in _COVERAGES if known.any()]
        return DecisionFigures(
            rows=len(rows),
            asked=None if asked is None else share(asked),
            right_when_unasked=None if asked is None else share(right[~asked]),
            calibration=_calibration(confidence[known], hits[known], worth, seed, among),
            coverage=tuple(
                (step.rows / len(rows), step.count / step.rows)
                for step in dict.fromkeys(steps)
                if step.rows >= _FEWEST_KEPT
            ),
            surest=surest(SUREST) if known.any() else None,
            reviews={
                threshold: Review(share(unsure[rows]), share(right[labelled & ~unsure[rows]]))
                for threshold, unsure in self.marks.items()
            },
        )

    def gaps(self, groups: Column, min_support: int) -> Iterator[tuple[float | None, ReviewGaps]]:
        latest = latest_rows(self.texts, groups)
        rows = np.arange(len(self.right)) if latest is None else latest
        # Being marked is counted as a hit on a label that every row has.
        marked = Column.filled("unsure", len(self.right))
        for threshold, unsure in self.marks.items():
            mark = Column([None, "unsure"], unsure.astype(np.int64))
            sent = Counts.from_tallies(tally([groups, marked, mark], rows))
            kept_rows = rows[(self.labelled & ~unsure)[rows]]
            kept = Counts.from_tallies(
                tally([groups, self.gold, self.predicted], kept_rows), multi_label=self.multi_label
            )
            yield (
                threshold,
                ReviewGaps(
                    unsure=_largest_gap(sent, min_support),
                    unsure_bounds=gap_bounds(sent),
                    recall=_largest_gap(kept, min_support),
                    recall_bounds=gap_bounds(kept),
                ),
            )


def _largest_gap(counts: Counts, min_support: int) -> Gap | None:
    return largest_gap_among(cell for cell in counts.cells() if cell.support >= min_support)


def _ranked(confidence: Floats, hits: Floats) -> tuple[Floats, Floats]:
    """Sort rows by confidence, the least sure first. Those that tie share their hits equally."""
    levels, level, sizes = np.unique(confidence, return_inverse=True, return_counts=True)
    return np.repeat(levels, sizes), np.repeat(np.bincount(level, hits) / sizes, sizes)


def _bins(confidence: Floats, hits: Floats, count: int, worth: float) -> list[ConfidenceBin]:
    count = min(count, len(hits))
    return [
        ConfidenceBin(float(said.mean()), Share(min(len(own), float(own.sum())), len(own), worth))
        for said, own in zip(
            np.array_split(confidence, count), np.array_split(hits, count), strict=True
        )
    ]


def _error(bins: Sequence[ConfidenceBin]) -> float:
    misses = sum(abs(part.confidence * part.right.rows - part.right.count) for part in bins)
    return misses / sum(part.right.rows for part in bins)


def _calibration(
    confidence: Floats, hits: Floats, worth: float, seed: int, among: int | None
) -> Calibration | None:
    """Measure ranked rows. A group's finding is corrected for the number that it is `among`."""
    if not len(hits):
        return None
    evidence = round(len(hits) * worth)
    (whole,) = _bins(confidence, hits, 1, worth)
    curve = _bins(confidence, hits, min(BINS, max(1, evidence // ROWS_IN_A_BIN)), worth)
    bins = curve if among else _bins(confidence, hits, BINS, worth)
    error, by_chance = _error(bins), _errors_by_chance(bins, seed)
    p_value = permutation_p(error, by_chance)
    excess = whole.confidence - whole.right.count / whole.right.rows
    if p_value >= ALPHA / (among or 1):
        few = evidence < ROWS_IN_A_BIN
        finding = CalibrationFinding.TOO_FEW if few else CalibrationFinding.NO_FAULT
    elif abs(excess) < error / 2:
        finding = CalibrationFinding.UNEVEN
    else:
        finding = CalibrationFinding.TOO_SURE if excess > 0 else CalibrationFinding.TOO_MODEST
    return Calibration(
        whole=whole,
        curve=tuple(curve),
        error=error,
        bins=len(bins),
        noise_floor=float(by_chance.mean()),
        p_value=p_value,
        finding=finding,
    )


def _errors_by_chance(bins: Sequence[ConfidenceBin], seed: int) -> Floats:
    """Draw the errors of a classifier that is right in each bin as often as it says."""
    said = np.array([part.confidence for part in bins]).clip(0, 1)
    rows = np.array([part.right.rows for part in bins])
    trials = np.maximum(1, (rows * bins[0].right.worth).astype(np.int64))
    right = np.random.default_rng(seed).binomial(trials, said, (PERMUTATIONS, len(bins)))
    return np.asarray(np.abs(right / trials - said) @ rows / rows.sum())


def _figures_as_json(figures: DecisionFigures) -> dict[str, Any]:
    calibration = figures.calibration
    return {
        "n": figures.rows,
        **_share_as_json("backend_share", figures.asked),
        **_share_as_json("pool_accuracy", figures.right_when_unasked),
        **_share_as_json("surest_accuracy", figures.surest),
        "calibration": calibration and _calibration_as_json(calibration),
        "reviews": [
            {
                "unsure_below": threshold,
                "unsure": review.unsure.count,
                **_share_as_json("unsure_share", review.unsure),
                "kept": review.right_when_kept.rows,
                **_share_as_json("kept_accuracy", review.right_when_kept),
            }
            for threshold, review in figures.reviews.items()
        ],
    }


def _calibration_as_json(calibration: Calibration) -> dict[str, Any]:
    return {
        **_bin_as_json(calibration.whole),
        "error": calibration.error,
        "bins": calibration.bins,
        "noise_floor": calibration.noise_floor,
        "p_value": calibration.p_value,
        "finding": calibration.finding.value,
        "curve": list(map(_bin_as_json, calibration.curve)),
    }


def _bin_as_json(part: ConfidenceBin) -> dict[str, Any]:
    return {"n": part.right.rows, "confidence": part.confidence} | _share_as_json(
        "accuracy", part.right
    )


def _gaps_as_json(gaps: ReviewGaps) -> dict[str, Any]:
    unsure = gaps.unsure
    return {
        "unsure_gap": unsure
        and {"size": unsure.size, "highest": unsure.highest, "lowest": unsure.lowest},
        "unsure_gap_bounds": gaps.unsure_bounds and list(gaps.unsure_bounds),
        "kept_gap": gaps.recall and asdict(gaps.recall),
        "kept_gap_bounds": gaps.recall_bounds and list(gaps.recall_bounds),
    }


def _share_as_json(name: str, share: Share | None) -> dict[str, Any]:
    interval = share and share.interval
    return {name: share and share.value, f"{name}_ci": interval and list(interval)}
