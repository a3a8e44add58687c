"""The figures, against scipy, the krippendorff package and brute force."""

import runpy
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import krippendorff
import numpy as np
import pytest
from scipy import stats

from fairshot_evaluator.positionality import stats as statistics
from fairshot_evaluator.positionality.stats import (
    MatchedPair,
    RaterPanel,
    correlate,
    correlation_shift,
    krippendorff_alpha,
)

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "positionality_simulation.py"
simulation = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def panel(matrix, first_person=0):
    """From people × items, with NaN where there is no rating."""
    matrix = np.asarray(matrix, float)
    person, item = np.nonzero(~np.isnan(matrix))
    return RaterPanel(item, person + first_person, matrix[person, item])


def rated(seed, people, items=40, blank=0.4):
    random = np.random.default_rng(seed)
    truth = np.linspace(-2, 2, items)
    matrix = np.clip(np.round(truth + random.normal(size=(people, items))), -2, 2) ** 3
    return np.where(random.random(matrix.shape) < blank, np.nan, matrix), truth


@pytest.mark.parametrize("level", ["ordinal", "interval", "nominal"])
@pytest.mark.parametrize("people", [2, 3, 12])
def test_alpha_equals_the_krippendorff_packages(level, people):
    matrix, _ = rated(people, people)
    expected = krippendorff.alpha(matrix, level_of_measurement=level)
    assert krippendorff_alpha(panel(matrix), level) == pytest.approx(expected)


def test_alpha_is_undefined_without_pairs_or_variety():
    assert "two of the group" in krippendorff_alpha(panel([[1, 2, 3]])).reason
    assert "the same" in krippendorff_alpha(panel([[1, 1, 5], [1, 1, np.nan]])).reason


@pytest.mark.parametrize("items", [3, 30, 3000])
def test_r_and_p_equal_scipys(items):
    x, noise = np.random.default_rng(0).normal(size=(2, items))
    y = 1e6 + 0.1 * x + noise
    found, expected = correlate(x, y, seed=0), stats.pearsonr(x, y)
    assert (found.r, found.p) == pytest.approx((expected.statistic, expected.pvalue), rel=1e-6)


@pytest.mark.parametrize("items", [200, 3000])
def test_the_interval_is_as_wide_as_theory_says_also_in_blocks(items):
    x, noise = np.random.default_rng(1).normal(size=(2, items))
    low, high = stats.pearsonr(x, x + noise).confidence_interval()
    assert correlate(x, x + noise, seed=0).interval == pytest.approx(
        (low, high), abs=0.12 * (high - low)
    )


@pytest.mark.parametrize(
    ("means", "target", "reason"),
    [
        ([], [], "no value"),
        ([1, 2], [1, 2], "too few items"),
        ([0.1 + 0.2, 0.3, 0.3], [1, 2, 3], "ratings are constant"),
        ([1, 2, 3], [0, 0, 0], "target is constant"),
    ],
)
def test_r_is_undefined_with_the_reason(means, target, reason):
    assert reason in correlate(np.array(means, float), np.array(target, float), seed=0).reason


def test_a_few_items_get_an_interval_no_narrower_than_fishers():
    # Every resample of these in which r is defined has r > 0, though p is 0.17.
    x, y = np.array([1.0] * 2 + [0] * 10), np.array([1.0] * 6 + [0] * 6)
    low, high = correlate(x, y, seed=0).interval
    fisher = stats.pearsonr(x, y).confidence_interval()
    assert low == pytest.approx(fisher.low) and low < 0 < fisher.high <= high + 1e-9
    assert correlate(np.array([1.0, 2, 3]), np.array([0.0, 0, 1]), seed=0).interval == (-1, 1)


def test_a_perfect_r_has_p_0():
    found = correlate(np.arange(5.0), -np.arange(5.0), seed=0)
    assert (found.r, found.p, *found.interval) == pytest.approx((-1, 0, -1, -1))


def test_a_change_of_target_is_paired():
    x, noise, more = np.random.default_rng(2).normal(size=(3, 100))
    before, after = x + noise, x + noise + 0.05 * more
    found = correlation_shift(x, before, after, seed=0)
    assert found.difference == pytest.approx(
        stats.pearsonr(x, after)[0] - stats.pearsonr(x, before)[0]
    )
    assert 0 < found.interval[1] - found.interval[0] < 0.03


def thinned_r(first, second, target):
    """Every way to keep as many of the first group's ratings as the second has."""
    x, y, weight = [], [], []
    for own, other, value in zip(first.T, second.T, target, strict=True):
        own, kept = own[~np.isnan(own)], (~np.isnan(other)).sum()
        if kept := min(kept, len(own)):
            means = [np.mean(some) for some in combinations(own, kept)]
            x, y = x + means, y + [value] * len(means)
            weight += [1 / len(means)] * len(means)
    cov = np.cov(x, y, aweights=weight)
    return cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1])


def test_thinning_equals_trying_every_subset_of_raters():
    (first, truth), (second, _) = rated(0, 7), rated(1, 4, blank=0.6)
    found = MatchedPair(panel(first), panel(second, 100)).difference(truth)
    assert found.r == pytest.approx(
        (thinned_r(first, second, truth), thinned_r(second, first, truth))
    )
    counts = np.minimum((~np.isnan(first)).sum(axis=0), (~np.isnan(second)).sum(axis=0))
    assert (found.items, found.ratings) == ((counts > 0).sum(), counts.sum())
    swapped = MatchedPair(panel(second, 100), panel(first)).difference(truth).reversed()
    assert (*swapped.r, *swapped.interval) == pytest.approx((*found.r, *found.interval))


def test_people_in_both_groups_are_left_out_of_their_comparison():
    matrix, truth = rated(0, 10)
    overlapping = MatchedPair(panel(matrix[:6]), panel(matrix[4:], 4)).difference(truth)
    assert overlapping == MatchedPair(panel(matrix[:4]), panel(matrix[6:], 6)).difference(truth)


def test_groups_that_rate_alike_do_not_differ():
    matrix, truth = rated(0, 4, blank=0)
    found = MatchedPair(panel(matrix), panel(matrix, 100)).difference(truth)
    assert (found.size, found.p) == pytest.approx((0, 1))


def test_a_comparison_is_undefined_with_the_reason():
    matrix, truth = rated(0, 4, blank=0)
    few = np.where(np.arange(40) < 9, matrix, np.nan)
    for other, target, reason in [
        (panel(few, 100), truth, "too few shared items"),
        (panel(matrix[:2], 100), truth, "too few annotators"),
        (panel(matrix), truth, "too few shared items"),
        (panel(matrix, 100), truth * np.nan, "no value"),
        (panel(matrix * 0 + 0.1, 100), truth, "constant"),
        (panel(matrix, 100), (truth == 2).astype(float), "single item"),
    ]:
        assert reason in MatchedPair(panel(matrix), other).difference(target).reason


def design(name):
    return next(each for each in simulation.DESIGNS if each.name == name)


@pytest.mark.parametrize("name", ["equal", "unequal", "few people rate everything"])
def test_two_groups_from_one_population_are_rarely_called_different(name):
    same = simulation.simulate(design(name), 0, 150, seed=0)
    assert same.alarms <= 0.08
    assert abs(same.difference) < 0.02
    assert (same.unmatched > 0.15) == (name == "unequal")


def test_a_real_difference_is_found():
    assert simulation.simulate(design("equal"), simulation.OTHER_VIEW, 40, seed=0).alarms >= 0.9


def test_ignoring_peoples_habits_fails_the_simulation(monkeypatch):
    monkeypatch.setattr(statistics, "_annotator_variance", lambda *arguments: 0)
    busy = replace(design("few people rate everything"), people=(20, 4), items=2000, each=2000)
    assert simulation.simulate(busy, 0, 40, seed=0).alarms > 0.25
