"""Selection rates and impact ratios, against Fairlearn, scipy and simulation."""

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, demographic_parity_ratio, selection_rate
from scipy.optimize import brentq
from scipy.stats import binomtest

from fairshot_core.stats.counts import Column
from fairshot_core.stats.selection import measure_selection


def measured(groups, predicted, texts=None, **options):
    texts = range(len(groups)) if texts is None else texts
    columns = map(Column.of, (list(groups), list(predicted), list(texts)))
    return measure_selection(*columns, labels=["yes", "no"], min_support=10, **options)


def of_counts(counts, **options):
    """`counts` gives each group's selected rows and rows. Returns the figures for `yes`."""
    rows = [(g, "yes" if i < k else "no") for g, (k, n) in counts.items() for i in range(n)]
    selection = measured(*zip(*rows, strict=True), **options)
    return {each.category.group: each for each in selection.labels["yes"]}


@pytest.mark.parametrize("label", ["yes", "no"])
def test_rates_and_ratios_agree_with_fairlearn(label):
    random = np.random.default_rng(1)
    groups = random.choice(["a", "b", "c", "d"], 900, p=[0.5, 0.3, 0.15, 0.05]).tolist()
    predicted = random.choice(["yes", "no", None], 900, p=[0.3, 0.6, 0.1]).tolist()
    given = [int(each == label) for each in predicted]
    frame = MetricFrame(
        metrics=selection_rate, y_true=given, y_pred=given, sensitive_features=groups
    )

    found = measured([*groups, None], [*predicted, label])
    rates = {each.category.group: each.rate for each in found.labels[label]}
    ratios = {each.category.group: each.impact_ratio for each in found.labels[label]}
    assert found.unknown == 1
    assert rates == pytest.approx(frame.by_group.to_dict())
    assert ratios == pytest.approx((frame.by_group / frame.group_max()).to_dict())
    lowest = demographic_parity_ratio(given, given, sensitive_features=groups)
    assert min(ratios.values()) == pytest.approx(lowest)
    assert sum(each.no_label for each in found.categories) == predicted.count(None)


@pytest.mark.parametrize(("selected", "rows"), [(0, 20), (7, 20), (20, 20), (1, 1)])
def test_a_rates_interval_is_clopper_and_pearsons(selected, rows):
    expected = binomtest(selected, rows).proportion_ci(method="exact")
    assert of_counts({"a": (selected, rows)})["a"].rate_ci == pytest.approx(tuple(expected))


def test_the_bounds_of_a_ratio_solve_their_equation():
    low_a, high_a = binomtest(30, 100).proportion_ci(method="exact")
    low_b, high_b = binomtest(120, 200).proportion_ci(method="exact")
    lower = brentq(lambda r: 0.3 - r * 0.6 - np.hypot(0.3 - low_a, r * (high_b - 0.6)), 0, 1)
    upper = brentq(lambda r: 0.3 - r * 0.6 + np.hypot(high_a - 0.3, r * (0.6 - low_b)), 0, 1)
    found = of_counts({"a": (30, 100), "b": (120, 200)})
    assert found["a"].impact_ratio_bounds == pytest.approx((lower, upper))
    assert found["b"].impact_ratio_bounds == (1, 1)


@pytest.mark.parametrize(
    ("rates", "rows"),
    [
        ([0.5, 0.5], [300, 300]),
        ([0.3] * 6, [200, 100, 50, 20, 10, 5]),
        ([0.02, 0.1, 0.95], [300, 20, 40]),
    ],
)
def test_the_bounds_hold_every_true_ratio_at_once(rates, rows):
    random, covered = np.random.default_rng(0), 0
    for _ in range(200):
        drawn = random.binomial(rows, rates).tolist()
        found = of_counts(dict(zip("abcdef", zip(drawn, rows, strict=True), strict=False)))
        bounds = np.array([each.impact_ratio_bounds or (0, 1) for each in found.values()])
        truth = np.array(rates) / max(rates)
        covered += ((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])).all()
    assert covered >= 186  # 95%, less the noise of 200 trials.


def test_repeats_count_in_the_rate_but_add_no_confidence():
    groups, predicted = ["a"] * 20 + ["b"] * 20, ["yes", "no"] * 20
    once = measured(groups, predicted).labels["yes"][0]
    often = measured(groups * 50, predicted * 50, list(range(40)) * 50).labels["yes"][0]
    assert (often.category.rows, often.selected, often.category.effective_rows) == (1000, 500, 20)
    assert often.rate_ci == pytest.approx(once.rate_ci)
    assert often.impact_ratio_bounds == pytest.approx(once.impact_ratio_bounds)


def test_small_categories_are_flagged_and_may_be_left_out():
    counts = {"big": (480, 961), "two in 100": (5, 20), "fewer": (19, 19)}
    found = of_counts(counts)
    assert {group for group, each in found.items() if each.category.small} == {"fewer"}
    assert found["two in 100"].impact_ratio == 0.25

    found = of_counts(counts, exclude_small=True)
    assert (found["fewer"].rate, found["fewer"].impact_ratio) == (1, None)
    assert found["big"].impact_ratio == 1
    assert of_counts({"a": (1, 9), "b": (1, 10)})["a"].category.small


def test_a_ratio_of_four_fifths_is_exact():
    assert 0.32 / 0.4 < 0.8
    assert of_counts({"a": (32, 100), "b": (40, 100)})["a"].impact_ratio == 0.8


@pytest.mark.parametrize("counts", [{"a": (3, 10)}, {"a": (0, 10), "b": (0, 10)}])
def test_there_is_no_ratio_without_a_rival_or_a_selection(counts):
    assert {each.impact_ratio for each in of_counts(counts).values()} == {None}


@pytest.mark.filterwarnings("error")
def test_groups_that_are_never_or_always_selected_have_finite_bounds():
    found = of_counts({"a": (0, 50), "b": (0, 50), "c": (50, 50)})
    low, high = found["a"].impact_ratio_bounds
    assert (found["a"].impact_ratio, low) == (0, 0)
    assert 0.05 < high < 0.15
    assert found["c"].impact_ratio_bounds == (1, 1)
