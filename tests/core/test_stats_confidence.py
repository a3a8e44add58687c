"""Calibration, coverage and reviews, against hand arithmetic, scikit-learn and scipy."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve

from fairshot_core.stats import Outcomes, Scoring, calibration_error, figures_as_json, measure


def outcomes(confidence, right, groups=None, **more):
    return Outcomes(
        gold=["a"] * len(right),
        predicted=["a" if hit else "b" for hit in right],
        groups={"group": groups} if groups else {},
        confidence=list(confidence),
        **more,
    )


def decisions(*columns, **more):
    return measure(outcomes(*columns, **more), Scoring()).decisions


def test_the_error_and_the_curve_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    confidence = random.beta(5, 2, 1000)
    right = random.random(1000) < confidence**2
    accuracy, said = calibration_curve(right, confidence, n_bins=10, strategy="quantile")
    calibration = decisions(confidence, right).overall.calibration
    assert calibration_error(confidence, right) == pytest.approx(np.abs(accuracy - said).mean())
    assert calibration.error == pytest.approx(np.abs(accuracy - said).mean())
    assert [part.right.value for part in calibration.curve] == pytest.approx(accuracy)
    assert calibration.finding == "too-sure"


def test_rows_that_tie_give_the_same_figures_in_any_order():
    right = [True] * 70 + [False] * 30
    for order in (right, right[::-1]):
        overall = decisions([0.7] * 100, order).overall
        assert (overall.calibration.error, overall.surest.value) == pytest.approx((0, 0.7))
    assert calibration_error([], []) is None


def test_calibrated_small_groups_are_seldom_accused_and_the_floor_is_their_mean_error():
    random, accused, excess = np.random.default_rng(1), 0, []
    groups = [name for name in "abcdef" for _ in range(60)]
    for _ in range(60):
        confidence = random.uniform(0.5, 1, len(groups))
        found = decisions(confidence, random.random(len(groups)) < confidence, groups)
        each = [own.calibration for own in found.attributes["group"].groups.values()]
        accused += any(own.finding.is_fault for own in each)
        excess += [own.error - own.noise_floor for own in each]
    assert accused <= 6
    assert abs(np.mean(excess)) < 0.01


def test_one_groups_fault_is_found_although_the_whole_is_calibrated():
    right = [True] * 60 + [False] * 40 + [True] * 100 + [True] * 4 + [False]
    found = decisions([0.8] * 205, right, ["x"] * 100 + ["y"] * 100 + ["z"] * 5)
    groups = found.attributes["group"].groups
    assert found.overall.calibration.finding == "no-fault-found"
    assert [own.calibration.finding for own in groups.values()] == [
        *("too-sure", "too-modest", "too-few-rows")
    ]
    assert (groups["x"].calibration.error, groups["x"].calibration.bins) == (pytest.approx(0.2), 2)


def test_repeats_of_a_text_are_no_new_evidence():
    right, texts = [True] * 60 + [False] * 40, [str(row // 20) for row in range(100)]
    calibration = decisions([0.8] * 100, right, texts=texts).overall.calibration
    assert calibration.finding == "too-few-rows"
    assert calibration.whole.right.interval == pytest.approx(binomtest(3, 5).proportion_ci())


def test_abstaining_can_widen_a_gap():
    """Both groups get 30 of 40 right, but only x's mistakes are unsure."""
    right = ([True] * 30 + [False] * 10) * 2
    confidence = [0.9] * 30 + [0.55] * 10 + [0.9] * 40
    unsure = [value < 0.6 for value in confidence]
    found = decisions(confidence, right, ["x"] * 40 + ["y"] * 40, unsure=unsure)
    split = found.attributes["group"]
    assert (split.gaps[0].recall.size, split.gaps[0.5].recall.size) == (0, 0)
    for threshold in (None, 0.6, 0.9):
        gaps, review = split.gaps[threshold], found.overall.reviews[threshold]
        assert (gaps.recall.size, gaps.recall.lowest, gaps.unsure.highest) == (0.25, "y", "x")
        assert (review.unsure.value, review.right_when_kept.value) == (10 / 80, 60 / 70)
    marked = split.groups["x"].reviews[None].unsure
    assert marked.interval == pytest.approx(binomtest(10, 40).proportion_ci())
    assert found.overall.surest.value == pytest.approx(60 / 70)


def test_a_row_with_no_label_is_the_least_sure_and_is_never_kept():
    given = Outcomes(
        gold=["a"] * 5,
        predicted=[None, None, "a", "a", "a"],
        confidence=[1, None, 0.9, 0.9, None],
    )
    overall = measure(given, Scoring()).decisions.overall
    assert overall.calibration.whole.right.rows == 2
    assert overall.surest.value == pytest.approx((2 + 2 / 3) / 4)
    assert (overall.reviews[0.5].unsure.count, overall.reviews[0.5].right_when_kept.rows) == (1, 2)


def test_a_run_with_no_confidence_has_no_such_figures():
    run = figures_as_json(measure(outcomes([None] * 2, [1, 0], asked=[True] * 2), Scoring()))
    assert (run["calibration_error"], run["unsure"], run["backend_share"]) == (None, 0, 1)
    assert "decisions" not in run
