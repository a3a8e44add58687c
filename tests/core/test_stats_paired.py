"""The paired test, against enumeration of every swap, and by simulation."""

import random as plain_random
from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from sklearn.metrics import f1_score

from fairshot_core.stats import Outcomes
from fairshot_core.stats.paired import catchable_f1_fall, measure_changes, recall_fall_reach


def changes(groups, gold, first, second, texts=None, seed=0):
    outcomes = Outcomes(gold=gold, predicted=first, groups={"group": groups}, texts=texts)
    return measure_changes(outcomes, second, seed)


def both_figures(groups, gold, predicted):
    f1s, gaps = [], []
    for label in set(gold):
        real, said = gold == label, predicted == label
        f1s.append(2 * (real & said).sum() / (real.sum() + said.sum()))
        gaps.append(np.ptp([said[real & (groups == g)].mean() for g in set(groups[real]) - {""}]))
    return np.array([np.mean(f1s), 1 - max(gaps)])


def exchangeable(random, rows):
    """Two runs that find the same rows hard, and neither of which is the better."""
    gold, groups = random.integers(2, size=rows), random.choice(3, rows, p=[0.6, 0.3, 0.1])
    ease = random.beta(2, 0.5, rows)
    first, second = (np.where(random.random(rows) < ease, gold, 1 - gold) for _ in range(2))
    return [column.astype(str) for column in (groups, gold, first, second)]


@pytest.mark.parametrize("seed", range(6))
def test_p_values_agree_with_enumerating_every_swap(seed):
    random = np.random.default_rng(seed)
    gold, groups = np.repeat(["x", "y", "z"], 12), np.tile(["a", "a", "b", "b", "c", ""], 6)
    first = np.where(random.random(36) < 0.85, gold, random.choice(["x", "y", "?"], 36))
    second, at = first.copy(), random.choice(36, 10, replace=False)
    second[at] = random.choice(["x", "y", "z", "?"], 10)

    def difference(swaps):
        one, other = first.copy(), second.copy()
        swapped = at[np.array(swaps)]
        one[swapped], other[swapped] = second[swapped], first[swapped]
        return both_figures(groups, gold, other) - both_figures(groups, gold, one)

    every = np.array([difference(swaps) for swaps in product([False, True], repeat=10)])
    exact = (np.abs(every) >= np.abs(every[0]) - 1e-12).mean(axis=0)
    found = changes([g or None for g in groups], gold, first, second)
    both = found.macro_f1, found.one_minus_gap["group"]
    assert [each.difference for each in both] == approx(every[0])
    assert [each.p_value for each in both] == approx(exact, abs=0.035)
    assert both[0].second == approx(f1_score(gold, second, labels=list("xyz"), average="macro"))


@pytest.mark.parametrize(("broken", "fixed"), [(6, 0), (30, 15), (5100, 4900)])
def test_with_one_label_it_is_mcnemars_exact_test(broken, fixed):
    first, second = ["y"] * broken + [None] * fixed, [None] * broken + ["y"] * fixed
    found = changes([None] * len(first), ["y"] * len(first), first, second)
    exact = stats.binomtest(fixed, broken + fixed).pvalue
    assert found.macro_f1.p_value == approx(exact, abs=0.012)
    assert found.one_minus_gap == {"group": None}


def test_runs_that_are_alike_are_rarely_called_different_even_with_repeats():
    random, found, careless = np.random.default_rng(0), [], []
    for seed in range(200):
        rows = np.repeat(np.arange(200), np.minimum(random.zipf(2, 200), 50))
        columns = [column[rows].tolist() for column in exchangeable(random, 200)]
        each = changes(*columns, texts=list(map(str, rows)), seed=seed)
        found.append([each.macro_f1.p_value, each.one_minus_gap["group"].p_value])
        if seed < 30:
            careless.append(changes(*columns).macro_f1.p_value)
    assert (np.mean(np.less(found, 0.05), axis=0) <= 0.07).all()
    assert np.mean(np.less(careless, 0.05)) > 0.3


def test_one_text_in_many_groups_is_one_piece_of_evidence_for_f1():
    groups = list("abcdefghij")
    found = changes(groups, ["y"] * 10, ["y"] * 10, [None] * 10, texts=["same"] * 10)
    assert (found.repeats, found.macro_f1.p_value) == (9, 1)


def test_the_finding_follows_the_rows_that_were_tested():
    first, second = [None] * 100 + ["y"] * 20, ["y"] * 100 + [None] * 20
    texts = ["popular"] * 100 + [f"text {i}" for i in range(20)]
    change = changes([None] * 120, ["y"] * 120, first, second, texts).macro_f1
    assert change.tested_difference < 0 < change.difference
    assert change.finding == "worse"


def test_the_interval_agrees_with_resampling_the_rows():
    groups, gold, first, second = exchangeable(np.random.default_rng(1), 800)

    def difference(rows):
        one, other = (both_figures(groups[rows], gold[rows], it[rows]) for it in (first, second))
        return other - one

    low, high = stats.bootstrap(
        (np.arange(800),), difference, n_resamples=600, method="percentile", rng=0
    ).confidence_interval
    found = changes(groups, gold, first, second)
    assert found.macro_f1.interval == approx((low[0], high[0]), abs=0.008)
    assert found.one_minus_gap["group"].interval == approx((low[1], high[1]), abs=0.04)


def test_results_depend_on_the_seed_and_not_on_row_order():
    columns = exchangeable(np.random.default_rng(2), 300)
    shuffled = zip(
        *plain_random.Random(0).sample(list(zip(*columns, strict=True)), 300), strict=True
    )
    assert changes(*shuffled) == changes(*columns) != changes(*columns, seed=1)


def test_identical_runs_can_catch_six_broken_rows():
    # Five broken rows have p = 2 / 2**5, above 0.05, and six have half of that.
    gold, groups = ["x"] * 100 + ["y"] * 100, (["a"] * 20 + ["b"] * 80) * 2
    found = changes(groups, gold, gold, gold)
    assert catchable_f1_fall(found.macro_f1, seed=0) == approx(6 / 200)
    reach = recall_fall_reach(found.one_minus_gap["group"], seed=0)
    assert (reach.weakest.size, reach.strongest.size) == approx((6 / 20, 6 / 80))


def test_the_catchable_fall_in_f1_is_found_four_times_in_five():
    random = np.random.default_rng(0)
    falls = [changes(*exchangeable(random, 1000)).macro_f1 for _ in range(5)]
    fall = np.mean([catchable_f1_fall(each, seed=0) for each in falls])
    caught = []
    for seed in range(100):
        _, gold, first, second = exchangeable(random, 1000)
        right = np.flatnonzero((first == gold) & (second == gold))
        broken = random.choice(right, round(fall * 1000), replace=False)
        second[broken] = np.where(gold[broken] == "0", "1", "0")
        caught.append(changes([None] * 1000, gold, first, second, seed=seed).macro_f1.worse)
    assert np.mean(caught) == approx(0.8, abs=0.12)
