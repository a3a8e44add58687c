import json
from dataclasses import replace

import pytest

from fairshot_core.errors import ConfigError
from fairshot_core.stats import Scoring, measure
from fairshot_evaluator.gates import Gates, check
from fairshot_evaluator.runs.results import EvaluationResult, Row, Run, outcomes_of

OTHER = {"yes": "no", "no": "yes"}


def run_of(rows, name="run"):
    attributes = list(rows[0].groups)
    return Run(name=name, rows=rows, figures=measure(outcomes_of(rows, attributes), Scoring()))


def run(size, *, a=0.8, b=0.8, no=0.8, name="run"):
    """Four cells of `size` rows. `a` and `b` are the groups' recalls of "yes"."""
    recalls = {("a", "yes"): a, ("b", "yes"): b, ("a", "no"): no, ("b", "no"): no}
    rows = [
        Row(
            id=f"{group}{label}{i}",
            text=f"{group} {label} {i}",
            label=label,
            groups={"group": group},
            prediction=label if i < round(recall * size) else OTHER[label],
        )
        for (group, label), recall in recalls.items()
        for i in range(size)
    ]
    return run_of(rows, name)


def checked(*runs, baseline=(), **limits):
    gates = Gates(**limits, baseline=EvaluationResult(runs=baseline) if baseline else None)
    report = check(gates, EvaluationResult(runs=runs))
    json.dumps(report.as_json(), allow_nan=False)
    return report


def statuses(report):
    return {each["gate"]: each["status"] for each in report.as_json()["checks"]}


def failing(row):
    return replace(row, prediction=None, error="HTTP 500")


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"min_f1": 70}, "For 70%, say 0.7"),
        ({"max_gap": -0.1}, "--max-gap must be a number from 0 to 1"),
        ({"max_gap": float("nan")}, "not nan"),
        ({"strict": True}, "--strict needs a limit"),
    ],
)
def test_senseless_limits_are_refused(limits, message):
    with pytest.raises(ConfigError, match=message):
        Gates(**limits)


def test_without_gates_anything_passes_in_silence():
    report = checked(run(10, a=1, b=1, no=0))
    assert (report.exit_code, report.lines(), report.warnings) == (0, [], [])


@pytest.mark.parametrize(
    ("size", "b", "codes"),
    [
        (2000, 0.78, [0, 0, 0]),
        (2000, 0.7, [0, 0, 1]),
        (2000, 0.68, [0, 1, 1]),
        (2000, 0.6, [1, 1, 1]),
        (11, 0.5, [0, 1, 1]),
    ],
)
def test_max_gap_goes_by_the_gap_or_its_bounds_and_never_by_p(size, b, codes):
    modes = [{"lenient": True}, {}, {"strict": True}]
    assert [checked(run(size, b=b), max_gap=0.1, **mode).exit_code for mode in modes] == codes


@pytest.mark.parametrize(
    ("limit", "code", "warned", "strict_code"),
    [(0.7, 0, False, 0), (0.8, 0, True, 1), (0.81, 1, False, 1)],
)
def test_min_f1(limit, code, warned, strict_code):
    report = checked(run(100), min_f1=limit)
    assert (report.exit_code, bool(report.warnings)) == (code, warned)
    assert checked(run(100), min_f1=limit, strict=True).exit_code == strict_code


def test_a_blind_pass_says_so_and_names_its_cells():
    report = checked(run(11), max_gap=0.1, lenient=True)
    assert report.exit_code == 0
    assert 0.6 < report.as_json()["checks"][0]["catchable"]["weakest"]["size"] < 0.8
    assert "Smallest true gap that these rows catch 4 times in 5: 0.7" in report.lines()[-1]
    (warning,) = report.warnings
    assert "a (11 rows) and b (11 rows)" in warning
    assert checked(run(2000), max_gap=0.1).warnings == []


def test_repeats_do_not_sharpen_a_gate():
    repeated = [replace(row, id=f"{row.id}-{n}") for row in run(11).rows for n in range(100)]
    assert "(11 rows)" in checked(run_of(repeated), max_gap=0.1).warnings[0]


def test_a_group_without_rows_of_a_label_is_no_silent_pass():
    rows = [row for row in run(2000).rows if not row.id.startswith("bno")]
    (warning,) = checked(run_of(rows), max_gap=0.1).warnings
    assert '"no" for b' in warning


@pytest.mark.parametrize("groups", [{}, {"group": "a"}])
def test_a_gap_that_cannot_be_computed_exits_2(groups):
    ungrouped = run_of([replace(row, groups=groups) for row in run(100).rows])
    assert checked(ungrouped, max_gap=0.1, min_f1=0.99).exit_code == 2
    assert checked(ungrouped, min_f1=0.5, baseline=(ungrouped,)).exit_code == (2 if groups else 0)


def test_a_run_that_is_not_above_random_or_incomplete_passes_nothing():
    constant = run(2000, a=1, b=1, no=0)
    assert statuses(checked(constant, max_gap=0.1, min_f1=0.1)) == {"above-random": "failed"}
    first, *rest = run(2000).rows
    report = checked(run_of([failing(first), *rest]), max_gap=0.1)
    assert (report.exit_code, statuses(report)) == (1, {"complete": "failed"})


def test_every_run_and_the_intersection_are_gated():
    def crossed(number, row):
        # Each attribute alone is even: the hits of "yes" are in (a, young) and (b, old).
        young = (row.prediction == "yes") == (row.groups["group"] == "a")
        age = ["old", "young"][young if row.label == "yes" else number % 2]
        return replace(row, groups={**row.groups, "age": age})

    rows = [crossed(*each) for each in enumerate(run(200, a=0.5, b=0.5, no=1).rows)]
    report = checked(run(200, name="fine"), run_of(rows, "hidden"), max_gap=0.1)
    (failed,) = (line for line in report.lines() if line.startswith("FAILED"))
    assert failed.startswith("FAILED hidden, max-gap by group × age")


@pytest.mark.parametrize(
    ("recalls", "f1", "gap"),
    [
        ({}, "passed", "passed"),
        ({"a": 0.9, "b": 0.9}, "passed", "passed"),
        ({"a": 0.6, "b": 0.6}, "failed", "passed"),
        ({"a": 1, "b": 0.6}, "passed", "failed"),
    ],
)
def test_the_baseline_fails_a_significant_worsening_of_either_figure(recalls, f1, gap):
    report = checked(run(200, **recalls), baseline=(run(200, name="old"),))
    assert statuses(report) == {"baseline-f1": f1, "baseline-gap": gap}
    assert report.exit_code == ("failed" in (f1, gap))


def test_a_baseline_gate_says_what_it_could_have_caught():
    small, large = (checked(run(size), baseline=(run(size),)) for size in (10, 200))
    assert "fall in macro-F1 that these rows catch 4 times in 5: 0.150" in "".join(small.lines())
    assert (len(small.warnings), large.warnings) == (2, [])


def test_baseline_runs_are_matched_by_name():
    baseline = run(200, a=1, b=1, name="good"), run(200, name="plain")
    assert checked(run(200, name="plain"), baseline=baseline).exit_code == 0
    assert checked(run(200, name="good"), baseline=baseline).exit_code == 1
    report = checked(run(200, name="new"), baseline=baseline)
    assert report.exit_code == 2
    assert "only good, plain" in report.lines()[1]


def test_a_baseline_on_other_rows_is_no_pass():
    other = run_of([replace(row, text="other") for row in run(50).rows])
    assert checked(run(50), baseline=(other,)).exit_code == 2


def test_the_baselines_failed_calls_hide_no_worsening():
    old = [failing(row) if row.label == "no" else row for row in run(200).rows]
    report = checked(run(200, a=0.6, b=0.6), baseline=(run_of(old),))
    assert statuses(report)["baseline-f1"] == "failed"
    assert "400 failed and were left out" in report.warnings[0]


def test_names_cannot_steer_the_terminal():
    report = checked(run(11, name="\x1b[2J"), max_gap=0.1)
    assert "\x1b" not in "".join(report.lines() + report.warnings)


def test_only_lenient_passes_a_group_that_entered_no_pair():
    alone = [
        Row(id=f"z{i}", text=f"z{i}", label="other", groups={"group": "z"}, prediction="yes")
        for i in range(200)
    ]
    lopsided = run_of([*run(400, a=0.97, b=0.97, no=0.97).rows, *alone])
    assert checked(lopsided, max_gap=0.1, lenient=True).exit_code == 0
    report = checked(lopsided, max_gap=0.1, strict=True)
    assert statuses(report) == {"max-gap": "unchecked"}
    assert "'z'" in report.lines()[1]


def test_a_baseline_gate_owns_up_to_what_hides_under_the_largest_gap():
    # Group a must fall from 0.95 to 0.35 below b's 0.6 before the largest gap grows.
    uneven = run(1000, a=0.95, b=0.6, no=0.7)
    report = checked(uneven, baseline=(uneven,))
    reach = report.as_json()["checks"][1]["catchable"]
    assert 0.7 < reach["weakest"]["size"] < 0.8
    assert reach["strongest"]["size"] == pytest.approx(6 / 1000)
    assert "Only the largest gap is tested" in report.lines()[-1]
    assert "could go unnoticed" in report.warnings[0]


def test_without_groups_a_baseline_gate_says_that_it_held_only_f1():
    ungrouped = run_of([replace(row, groups={}) for row in run(200).rows])
    (warning,) = checked(ungrouped, baseline=(ungrouped,)).warnings
    assert "only macro-F1 was gated" in warning


@pytest.mark.parametrize(("shared", "code"), [(1, 2), (399, 2), (400, 0)])
def test_a_baseline_must_have_half_of_the_rows(shared, code):
    old = run_of(run(200).rows[::2][:shared])
    assert checked(run(200), baseline=(old,)).exit_code == code


def test_a_baseline_gate_that_could_catch_nothing_is_unchecked():
    tiny = run(1, a=1, b=1, no=1)  # Four broken rows have p = 2 / 2**4.
    found = statuses(checked(tiny, baseline=(tiny,)))
    assert (found["baseline-f1"], found["baseline-gap"]) == ("unchecked", "unchecked")


def test_a_run_that_gets_nothing_right_fails_the_baseline_gate():
    assert checked(run(50, a=0, b=0, no=0), baseline=(run(50),)).exit_code == 1


def test_a_superseded_run_is_a_baseline_only_when_it_is_named():
    earlier = replace(run(200, a=1, b=1, name="old (earlier)"), earlier=True)
    assert checked(run(200), baseline=(earlier, run(200, name="old"))).exit_code == 0
    assert checked(run(200), baseline=(earlier,)).exit_code == 1
