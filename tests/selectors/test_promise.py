import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import beta, binomtest, chi2

from benchmarks.promise import SCENARIOS, simulate
from fairshot_selectors.decision.promise import (
    group_samples,
    lowest_threshold,
    weighted_share_bounds,
)


def sample_of(sizes):
    gold = np.repeat(np.arange(len(sizes)), sizes)
    return group_samples(gold, [{}] * len(gold), len(sizes))[0]


def test_the_bound_as_requests_come_is_clopper_and_pearsons():
    expected = [binomtest(k, 59, alternative="less").proportion_ci().high for k in range(60)]
    assert sample_of([30, 29]).bounds(np.arange(59))[:, 0] == pytest.approx(expected)


def test_the_weighted_bound_is_fay_and_feuers():
    mean, variance = 0.01 + 0.02 + 0.03, 0.01**2 + 0.02**2 + 0.03**2
    expected = variance / (2 * mean) * chi2.ppf(0.95, 2 * mean**2 / variance)
    assert weighted_share_bounds(np.array([0.01, 0.02]), 0.03)[-1] == pytest.approx(expected)


@pytest.mark.parametrize("sizes", [[4, 8, 9, 12, 25], [40, 960], [2, 2, 2], [1, 2, 3, 3]])
def test_with_no_loss_the_bound_is_the_most_that_could_go_unseen_one_time_in_twenty(sizes):
    worst = minimize(
        lambda losses: -losses.mean(),
        np.zeros(len(sizes)),
        bounds=[(0, 0.999)] * len(sizes),
        constraints={
            "type": "ineq",
            "fun": lambda losses: np.log1p(-losses) @ sizes - np.log(0.05),
        },
        tol=1e-10,
    )
    assert sample_of(sizes).bounds(np.arange(0))[0, 1] == pytest.approx(-worst.fun, abs=1e-4)


def test_always_answering_safe_fails_although_few_posts_are_toxic():
    sample, sure = sample_of([9600, 400]), np.full(10_000, 0.96)
    assert sample.bounds(np.arange(9600, 10_000))[-1, 0] < 0.05
    assert lowest_threshold([sample], sure, sample.gold == 1, 0.05) is None


def test_a_dozen_rows_of_each_of_77_labels_allow_for_some_losses():
    sample, confidence = sample_of([12] * 77), np.linspace(1, 0, 924)
    threshold = lowest_threshold([sample], confidence, np.arange(924) % 50 == 49, 0.02)
    assert (confidence >= threshold).sum() == 12 * 50 - 1


def test_the_walk_stops_at_the_group_that_loses():
    groups = [{"a": "x", "b": "small" if row < 100 else "large"} for row in range(2000)]
    samples = group_samples(np.arange(2000) % 2, groups, labels=2)
    confidence, lost = (
        np.tile(np.linspace(1, 0.01, 100), 20),
        np.isin(np.arange(2000), [20, 40, 60]),
    )
    assert 0.6 < lowest_threshold(samples, confidence, lost, 0.05) < 0.61
    assert lowest_threshold(samples[:2], confidence, lost, 0.05) == 0.01


@pytest.mark.parametrize("sizes", [[500, 0], [500, 3], [0, 0], [10, 10, 10]])
def test_too_few_rows_of_a_label_certify_nothing_until_the_missing_ones_come(sizes):
    sample = sample_of(sizes)
    rows = len(sample.rows)
    assert lowest_threshold([sample], np.ones(rows), np.zeros(rows, dtype=bool), 0.05) is None
    enough = sample_of(sizes + sample.missing_rows(0.05))
    assert enough.bounds(np.arange(0)).max() <= 0.05
    assert enough.sizes.min() == 60 // len(sizes)


@pytest.mark.parametrize("scenario", list(SCENARIOS)[:2])
def test_the_promise_is_rarely_broken_and_saves_most_of_what_can_be_saved(scenario):
    broken, calls, fewest = simulate(SCENARIOS[scenario], draws=1000)
    assert 0.005 < broken <= 0.05
    assert 1 - calls > 2 / 3 * (1 - fewest)


def test_a_bound_holds_both_with_copies_and_without():
    gold, rows = np.arange(400) % 2, np.arange(400)
    # A quarter of the requests are one text, and that is lost.
    [often] = group_samples(gold, [{}] * 400, 2, families=np.where(rows < 100, 0, rows))
    assert often.bounds(rows[:100])[-1, 0] == pytest.approx(beta.ppf(0.95, 101, 300))
    # Ten texts, each forty times over, of which one is lost.
    [repeated] = group_samples(gold, [{}] * 400, 2, families=rows % 10)
    assert repeated.bounds(rows[::10])[[0, -1], 0] == pytest.approx(beta.ppf(0.95, [1, 2], [10, 9]))


def test_groups_that_share_their_texts_each_keep_their_rows():
    groups = [{"rater": "ab"[at // 100]} for at in range(200)]
    samples = group_samples(np.arange(200) % 2, groups, 2, families=np.arange(200) % 100)
    assert [len((each.distinct or each).rows) for each in samples] == [100, 100, 100]
