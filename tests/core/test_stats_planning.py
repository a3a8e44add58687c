"""The rows that a verdict needs and the gaps that a gate can catch, against simulation."""

import numpy as np
import pytest
from pytest import approx

from fairshot_core.stats import Counts, gap_bounds
from fairshot_core.stats.paired import chance_to_trip, gap_reach
from fairshot_core.stats.verdict import assess


def counts_of(hits, sizes):
    return Counts.from_tallies(
        (f"g{group}", f"y{label}", predicted, int(n))
        for (label, group), hit in np.ndenumerate(hits)
        for predicted, n in [(f"y{label}", hit), (None, np.array(sizes)[label, group] - hit)]
    )


def assessed(hits, sizes, tolerance=0.1):
    return assess(counts_of(hits, sizes), tolerance=tolerance, min_support=10, seed=0)


def simulated_bounds(recalls, sizes, trials=500):
    random = np.random.default_rng(0)
    draws = (random.binomial(sizes, recalls) for _ in range(trials))
    return np.array([gap_bounds(counts_of(hits, sizes)) for hits in draws]).T


def grown(sizes, plan, share=1.0):
    sizes = np.array(sizes)
    for cell in plan.cells:
        sizes[int(cell.label[1:]), int(cell.group[1:])] += round(share * cell.more)
    return sizes


@pytest.mark.parametrize(
    ("hits", "sizes"),
    [
        ([[18, 15], [9, 12]], [[20, 20], [20, 20]]),
        ([[4000, 17]], [[5000, 20]]),
        ([[95, 29, 2, 58], [70, 20, 8, 44]], [[100, 30, 3, 60], [100, 30, 12, 60]]),
    ],
)
def test_the_rows_asked_for_clear_an_even_classifier_and_half_of_them_do_not(hits, sizes):
    plan = assessed(hits, sizes).rows_needed.if_even
    recalls = np.sum(hits, axis=1, keepdims=True) / np.sum(sizes, axis=1, keepdims=True)
    assert plan.within_tolerance
    assert np.mean(simulated_bounds(recalls, grown(sizes, plan))[1] <= 0.1) >= 0.76
    assert np.mean(simulated_bounds(recalls, grown(sizes, plan, 0.5))[1] <= 0.1) < 0.7


def test_a_gap_that_holds_needs_rows_in_its_two_cells_only():
    hits, sizes = [[45, 34, 40], [40, 40, 40]], [[50, 50, 50]] * 2
    plan = assessed(hits, sizes).rows_needed.if_as_observed
    assert not plan.within_tolerance
    assert {(cell.label, cell.group) for cell in plan.cells} == {("y0", "g0"), ("y0", "g1")}
    lower, _ = simulated_bounds(np.divide(hits, sizes), grown(sizes, plan))
    assert np.mean(lower > 0.1) == approx(0.8, abs=0.06)


def test_a_small_gap_that_holds_is_cleared_by_the_rows_asked_for():
    hits, sizes = [[85, 80]], [[100, 100]]
    plan = assessed(hits, sizes).rows_needed.if_as_observed
    _, upper = simulated_bounds(np.divide(hits, sizes), grown(sizes, plan))
    assert plan.within_tolerance
    assert 0.8 <= np.mean(upper <= 0.1) <= 0.95


@pytest.mark.parametrize("hits", [800, 799, 801])
def test_no_number_of_rows_settles_a_gap_that_is_about_the_tolerance(hits):
    assessment = assessed([[900, hits]], [[1000, 1000]])
    assert assessment.verdict == "gap-detected"
    assert (assessment.rows_needed.if_even, assessment.rows_needed.if_as_observed) == (None, None)


def test_nothing_proves_a_tolerance_of_zero():
    assert assessed([[15, 15]], [[20, 20]], tolerance=0).rows_needed.if_even is None


def test_a_lone_small_cell_needs_only_the_minimum_support():
    plan = assessed([[9000, 9000], [2, 0]], [[10000, 10000], [3, 0]]).rows_needed.if_even
    assert [(cell.label, cell.group, cell.more) for cell in plan.cells] == [("y1", "g0", 7)]


def test_a_settled_verdict_needs_no_rows():
    assert assessed([[95, 50]], [[100, 100]]).rows_needed is None


def test_eleven_rows_a_cell_almost_never_catch_a_gap_of_three_tenths():
    lower, _ = simulated_bounds([[0.8, 0.5]] + [[0.8, 0.8]] * 3, [[11, 11]] * 4, trials=2000)
    exact = chance_to_trip((0.8, 11), (0.5, 11), limit=0.1, tail=0.05 / 8)
    assert exact == approx(0.02, abs=0.005)
    assert np.mean(lower > 0.1) == approx(exact, abs=0.007)


@pytest.mark.parametrize("sizes", [[11, 11], [25, 400], [3000, 90_000]])
def test_the_catchable_gap_trips_the_gate_four_times_in_five(sizes):
    table = [sizes, [10**6, 10**6]]
    reach = gap_reach(counts_of(np.round(np.multiply(table, 0.8)), table).cells(), limit=0.1)
    assert [cell.support for cell in reach.weakest.cells] == sizes
    assert reach.strongest.size == 0.11

    def tripped(gap):
        top = max(0.8, gap)
        return np.mean(simulated_bounds([[top - gap, top], [0.8, 0.8]], table)[0] > 0.1)

    assert tripped(reach.weakest.size) >= 0.76
    assert tripped(reach.weakest.size - 0.03) < 0.8


def test_three_rows_a_cell_catch_nothing():
    assert gap_reach(counts_of([[3, 2]], [[3, 3]]).cells(), limit=0.1).weakest.size is None
