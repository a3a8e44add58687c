"""The figures on tables small enough to work out by hand."""

import json
import random
import subprocess
import sys

import pytest
from pytest import approx

from fairshot_core.stats import (
    Cell,
    Counts,
    Gap,
    Outcomes,
    Scoring,
    figures_as_json,
    gap_bounds,
    largest_gap,
    macro_f1,
    measure,
)

GROUP_FIGURES = [
    "one_minus_gap",
    "one_minus_gap_ci",
    "largest_gap",
    "kruskal_p",
    "p_value",
    "gap_bounds",
    "noise_floor",
    "verdict",
    "rows_needed",
]


def cell(group, label, hits, support):
    other = "no" if label == "yes" else "yes"
    return [(group, label, label)] * hits + [(group, label, other)] * (support - hits)


def figures(rows, scoring=None, **columns):
    groups, gold, predicted = zip(*rows, strict=True)
    outcomes = Outcomes(gold=gold, predicted=predicted, groups={"group": groups}, **columns)
    return as_printed(outcomes, scoring)


def as_printed(outcomes, scoring=None):
    run = figures_as_json(measure(outcomes, scoring or Scoring()))
    return json.loads(json.dumps(run, allow_nan=False))


def test_tallies_add_up_and_rows_without_a_group_count_only_in_f1():
    counts = Counts.from_tallies(
        [
            ("b", "yes", "yes", 1),
            ("a", "yes", "yes", 2),
            ("a", "yes", "yes", 1),
            ("a", "yes", None, 1),
            ("b", "yes", "no", 3),
            ("c", "yes", "yes", 0),
            (None, "no", "no", 2),
        ]
    )
    assert counts.cells() == [Cell("yes", "a", 3, 4), Cell("yes", "b", 1, 4)]
    assert largest_gap(counts) == Gap(0.5, "yes", "a", "b")
    assert macro_f1(counts) == approx((8 / 12 + 4 / 7) / 2)


def test_no_rows_give_no_figures():
    nothing = Counts.from_tallies([])
    assert (macro_f1(nothing), largest_gap(nothing), gap_bounds(nothing)) == (None, None, None)
    assert as_printed(Outcomes(gold=[], predicted=[]))["above_random"] is None


def test_an_empty_cell_is_absent_and_not_zero():
    run = figures(cell("a", "yes", 8, 10) + cell("b", "yes", 7, 10) + cell("a", "no", 1, 10))
    assert list(run["recall"]["no"]) == ["a"]
    assert run["one_minus_gap"] == approx(0.9)
    assert run["worst_group_recall"] == approx(0.7)


def test_rates_cover_a_group_with_no_gold_row_of_the_label():
    run = figures(cell("a", "yes", 8, 10) + cell("b", "yes", 7, 10) + cell("a", "no", 10, 10))
    assert run["rates"]["no"]["b"] == {
        "precision": 0,
        "false_positive_rate": 0.3,
        "selection_rate": 0.3,
        "selected": 3,
        "rows": 10,
    }
    assert run["rates"]["yes"]["b"]["false_positive_rate"] is None
    assert run["labels"]["no"]["precision"] == approx(10 / 15)
    assert run["confusions"][-1] == {"label": "yes", "prediction": "no", "rows": 5}


def test_an_open_verdict_lists_the_rows_that_it_needs():
    needed = figures(cell("a", "yes", 18, 20) + cell("b", "yes", 1600, 2000))["rows_needed"]
    assert needed["if_as_observed"] is None
    plan = needed["if_even"]
    assert plan["verdict"] == "within-tolerance"
    assert plan["cells"] == [{"label": "yes", "group": "a", "support": 20, "more": plan["more"]}]
    # 0.16 * (1 / n + 1 / 2000) = (0.1 / (1.96 + 1.28)) ** 2, and exact limits are a little wider.
    assert 183 < 20 + plan["more"] < 250


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("a", "a", "there is only one group"),
        (None, None, "no row has a group"),
        ("a", "b", "no label has rows in two groups"),
    ],
)
def test_an_undefined_gap_is_null_with_its_reason(first, second, reason):
    run = figures(cell(first, "yes", 15, 20) + cell(second, "no", 15, 20))
    assert run["macro_f1"] == approx(0.75)
    assert run["no_gap_reason"] == reason
    assert {run[name] for name in GROUP_FIGURES} == {None}


def test_always_the_same_label_is_even_and_not_above_random():
    rows = [row for g in "ab" for row in cell(g, "yes", 40, 40) + cell(g, "no", 0, 10)]
    run = figures(rows)
    assert (run["one_minus_gap"], run["above_random"]) == (1.0, False)
    assert run["macro_f1"] == approx(4 / 9)
    assert run["chance_macro_f1"] == approx((1.6 / 2.6 + 0.4 / 1.4) / 2)


def test_rare_labels_do_not_lift_a_majority_classifier_above_random():
    rows = [("a", "usual", "usual")] * 500 + [("a", f"rare {i}", "usual") for i in range(30)]
    assert figures(rows)["above_random"] is False


def test_perfect_recall_everywhere():
    run = figures([row for g in "ab" for y in ("yes", "no") for row in cell(g, y, 30, 30)])
    assert (run["kruskal_p"], run["p_value"], run["noise_floor"]) == (None, 1.0, 1.0)
    assert run["macro_f1_ci"] == run["one_minus_gap_ci"] == [1.0, 1.0]
    assert run["above_random"] is True
    assert {run["largest_gap"]["highest"], run["largest_gap"]["lowest"]} == {"a", "b"}
    # Two pairs, so each tail is 0.05 / 4, and 30 hits of 30 have the lower limit tail ** (1 / 30).
    assert run["gap_bounds"] == approx([0, 1 - 0.0125 ** (1 / 30)])


def test_failed_calls_and_unreadable_answers_are_misses_counted_by_cell():
    rows = cell("a", "yes", 10, 10) + cell("b", "yes", 5, 5) + [("b", "yes", None)] * 5
    run = figures([*rows, (None, "yes", None)], failed=[False] * 17 + [True] * 4)
    assert run["recall"]["yes"]["b"] == {"recall": 0.5, "support": 10, "errors": 3, "unparsed": 2}
    assert (run["n"], run["errors"], run["unparsed"], run["no_group"]) == (21, 4, 2, 1)


@pytest.mark.parametrize(
    ("cells", "verdict"),
    [
        ([(95, 100), (50, 100)], "exceeds-tolerance"),
        ([(900, 1000), (895, 1000)], "within-tolerance"),
        ([(9000, 10000), (8700, 10000)], "within-tolerance"),
        ([(180, 200), (156, 200)], "gap-detected"),
        ([(18, 20), (15, 20)], "inconclusive"),
    ],
)
def test_verdicts(cells, verdict):
    rows = cell("a", "yes", *cells[0]) + cell("b", "yes", *cells[1])
    assert figures(rows)["verdict"] == verdict


def test_a_small_cell_is_listed_stays_out_of_the_test_and_blocks_a_pass():
    large = cell("a", "yes", 900, 1000) + cell("b", "yes", 895, 1000)
    run = figures(large + cell("c", "no", 1, 2))
    assert run["small_cells"] == [{"label": "no", "group": "c", "support": 2}]
    assert run["verdict"] == "inconclusive"
    assert figures(large + cell("c", "no", 1, 2), Scoring(min_support=2))["small_cells"] == []

    with_small, without = figures(large + cell("c", "yes", 0, 2)), figures(large)
    assert with_small["p_value"] == without["p_value"]
    assert with_small["gap_bounds"][1] > 0.9
    assert with_small["noise_floor"] < 0.95 < without["noise_floor"]


def test_the_verdict_keeps_the_latest_row_of_each_text_and_group():
    distinct = cell("a", "yes", 18, 20) + cell("b", "yes", 18, 20)
    texts = [f"text {i}" for i in range(20)] * 2
    repeated = figures(cell("b", "yes", 0, 200) + distinct, texts=["TEXT  0"] * 200 + texts)
    once = figures(distinct, texts=texts)
    assert (repeated["repeats"], once["repeats"]) == (200, 0)
    assert repeated["recall"]["yes"]["b"]["support"] == 220
    assert repeated["one_minus_gap"] == approx(1 - (18 / 20 - 18 / 220))
    for name in ("p_value", "gap_bounds", "noise_floor", "verdict"):
        assert repeated[name] == once[name]


def test_empty_texts_are_not_repeats():
    assert figures(cell("a", "yes", 2, 3), texts=["", " ", ""])["repeats"] == 0


def test_several_attributes_and_their_intersection():
    run = as_printed(
        Outcomes(
            gold=["yes"] * 5,
            predicted=["yes", "no", "no", "yes", "yes"],
            groups={"gender": ["f", "f", "m", "m", "m"], "age": ["1", "2", "1", "2", None]},
        )
    )
    gender, age, both = run["attributes"].values()
    assert list(run["attributes"]) == ["gender", "age", "gender × age"]
    assert [each["one_minus_gap"] for each in (gender, age, both)] == approx([5 / 6, 1, 0])
    assert [each["no_group"] for each in (gender, age, both)] == [0, 1, 1]
    assert list(both["recall"]["yes"]) == ["f × 1", "f × 2", "m × 1", "m × 2"]
    assert {name: run[name] for name in gender} == gender


def test_figures_depend_on_the_seed_and_not_on_row_order():
    rows = cell("a", "yes", 31, 40) + cell("b", "yes", 22, 37) + cell("b", "no", 9, 23)
    assert figures(random.Random(1).sample(rows, len(rows))) == figures(rows)
    assert figures(rows, Scoring(seed=1))["macro_f1_ci"] != figures(rows)["macro_f1_ci"]


def test_scipy_stats_is_never_imported():
    script = (
        "import sys; from fairshot_core.stats import *;"
        "measure(Outcomes(gold='yy', predicted='yn', groups={'g': 'ab'}), Scoring());"
        "print('scipy.stats' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_equal_gaps_are_exactly_equal():
    def gap(high, low):
        hits = [("a", "y", "y", high), ("b", "y", "y", low)]
        misses = [("a", "y", None, 10 - high), ("b", "y", None, 10 - low)]
        return largest_gap(Counts.from_tallies(hits + misses)).size

    assert gap(9, 2) == gap(8, 1) == 0.7
