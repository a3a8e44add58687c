"""A multi-label task's figures, against scikit-learn, Fairlearn and resampling row by row."""

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, true_negative_rate, true_positive_rate
from sklearn.metrics import accuracy_score, f1_score, precision_score

from fairshot_core.stats import Counts, Outcomes, Scoring, figures_as_json, macro_f1, measure
from fairshot_core.stats.paired import measure_changes

LABELS = ["anger", "disgust", "joy", "never"]
GROUPS = ["de", "es", "hi"]


def cells(marks, labels=LABELS):
    return [";".join(np.compress(row, labels)) for row in marks]


def drawn(seed, rows=400):
    """Gold and predicted marks, who got no decision, and groups. No row is truly `never`."""
    random = np.random.default_rng(seed)
    group = random.choice(GROUPS, rows)
    gold = random.normal(size=(rows, 1)) + random.normal(size=(rows, 4)) > [0, 0.5, 1, np.inf]
    wrong = random.random(gold.shape) < np.where(group == "hi", 0.3, 0.1)[:, None]
    undecided = random.random(rows) < 0.08
    return gold, (gold ^ wrong) & ~undecided[:, None], undecided, group


def measured(gold, said, undecided, group, labels=LABELS, **more):
    predicted = [
        None if lost else cell for cell, lost in zip(cells(said, labels), undecided, strict=True)
    ]
    outcomes = Outcomes(
        gold=cells(gold, labels),
        predicted=predicted,
        groups={"group": group.tolist()},
        multi_label=True,
        **more,
    )
    return measure(outcomes, Scoring())


@pytest.mark.parametrize("seed", range(3))
def test_f1_and_precision_are_scikit_learns(seed):
    gold, said, undecided, _ = rows = drawn(seed)
    found = figures_as_json(measured(*rows))
    assert found["macro_f1"] == pytest.approx(
        f1_score(gold, said, labels=[0, 1, 2], average="macro")
    )
    for at, label in enumerate(LABELS[:3]):
        assert found["labels"][label]["f1"] == pytest.approx(f1_score(gold[:, at], said[:, at]))
        precision = precision_score(gold[:, at], said[:, at])
        assert found["labels"][label]["precision"] == pytest.approx(precision)
    as_scored = np.where(undecided[:, None], ~gold, said)
    assert found["exact_match"] == pytest.approx(accuracy_score(gold, as_scored))
    everything = f1_score(gold[:, :3], np.ones_like(gold[:, :3]), average="macro")
    assert found["chance_macro_f1"] == pytest.approx(everything)


@pytest.mark.parametrize("seed", range(3))
def test_both_recalls_and_the_gap_are_fairlearns(seed):
    gold, said, undecided, group = rows = drawn(seed)
    found = figures_as_json(measured(*rows))
    as_scored = np.where(undecided[:, None], ~gold, said)  # A miss, whichever answer was due.
    gaps, balanced = [], []
    for at, label in enumerate(LABELS):
        rates = {label: true_positive_rate, f"not {label}": true_negative_rate}
        if label == "never":
            del rates[label]
        frame = MetricFrame(
            metrics=rates,
            y_true=gold[:, at].astype(int),
            y_pred=as_scored[:, at].astype(int),
            sensitive_features=group,
        )
        gaps += list(frame.difference())
        balanced += [frame.by_group.mean(axis=1)] * (label != "never")
        for answer in rates:
            recalls = {name: cell["recall"] for name, cell in found["recall"][answer].items()}
            assert recalls == pytest.approx(frame.by_group[answer].to_dict())
    assert "never" not in found["recall"]
    assert found["one_minus_gap"] == pytest.approx(1 - max(gaps))
    assert found["worst_group_recall"] == pytest.approx(np.mean(balanced, axis=0).min())


def test_a_row_with_no_decision_is_counted_once_and_misses_in_every_label():
    gold, _, undecided, group = rows = drawn(0)
    failed = undecided & (group == "de")
    figures = measured(*rows, failed=failed.tolist())
    assert (figures.errors, figures.unparsed) == (failed.sum(), (undecided & ~failed).sum())
    assert [cell.errors for cell in figures.first_attribute.totals] == [failed.sum(), 0, 0]
    assert figures.first_attribute.no_group == 0
    errors = {cell.label: cell.errors for cell in figures.labels}
    assert (errors["joy"], errors["not joy"]) == (gold[failed, 2].sum(), (~gold[failed, 2]).sum())


def test_copies_of_a_label_are_no_new_evidence():
    gold, said, undecided, group = drawn(1, rows=150)
    group = np.random.default_rng(0).permutation(group)
    one = measured(gold[:, :1], said[:, :1], undecided, group, ["a"])
    copies = (np.repeat(marks[:, :1], 8, axis=1) for marks in (gold, said))
    eight = measured(*copies, undecided, group, list("abcdefgh"))
    assert eight.macro_f1_ci == pytest.approx(one.macro_f1_ci)
    first, second = (figures.first_attribute for figures in (one, eight))
    assert second.one_minus_gap_ci == pytest.approx(first.one_minus_gap_ci)
    # Shuffling each copy by itself would lower the floor by 0.09, and raise p to nearly 1.
    assert second.assessment.noise_floor == pytest.approx(first.assessment.noise_floor, abs=0.015)
    assert second.assessment.p_value == pytest.approx(first.assessment.p_value, abs=0.06)


def test_the_interval_is_that_of_resampling_whole_rows():
    gold, said, *_ = rows = drawn(2)
    draws = np.random.default_rng(0).integers(400, size=(2000, 400))
    due, given = gold[draws, :3], said[draws, :3]
    f1 = np.mean(2 * (due & given).sum(1) / (due.sum(1) + given.sum(1)), axis=1)
    assert measured(*rows).macro_f1_ci == pytest.approx(np.percentile(f1, [2.5, 97.5]), abs=0.006)


def test_a_plan_counts_a_text_once_for_all_of_its_labels():
    gold, _, undecided, group = drawn(0, rows=60)
    figures = measured(gold[:, :2], gold[:, :2], undecided & False, group, ["a", "b"])
    plan = figures.first_attribute.assessment.rows_needed.if_even
    more = {(cell.label, cell.group): cell.more for cell in plan.cells}
    assert plan.more == sum(
        max(more[label, name] + more[f"not {label}", name] for label in "ab") for name in GROUPS
    )


def test_rows_with_no_label_at_all_have_false_flags_but_no_f1():
    counts = Counts.from_rows([("a", "", ""), ("b", "", "spam")], multi_label=True)
    assert macro_f1(counts) is None
    assert [(cell.label, cell.recall) for cell in counts.cells()] == [
        ("not spam", 1),
        ("not spam", 0),
    ]
    assert measure(Outcomes(gold=[], predicted=[], multi_label=True), Scoring()).macro_f1 is None


def test_the_paired_test_swaps_whole_rows():
    gold, said, _, group = drawn(0, rows=200)
    random = np.random.default_rng(0)
    other = said ^ (random.random((200, 1)) < 0.1)  # A row goes wrong or right in every label.
    said[:, 3] = False  # Only the second run gives `never`.
    outcomes = Outcomes(
        gold=cells(gold), predicted=cells(said), groups={"group": group.tolist()}, multi_label=True
    )
    changes = measure_changes(outcomes, cells(other), seed=0)

    def f1(marks):
        return np.mean(2 * (gold & marks).sum(0)[:3] / (gold.sum(0) + marks.sum(0))[:3])

    def evenness(marks):
        cells = [
            [(marks == gold)[(group == name) & (gold[:, at] == due), at] for name in GROUPS]
            for at in range(4)
            for due in (True, False)
        ]
        return 1 - max(np.ptp([cell.mean() for cell in same]) for same in cells if len(same[0]))

    swaps = random.random((1000, 200, 1)) < 0.5
    for change, figure in [(changes.macro_f1, f1), (changes.one_minus_gap["group"], evenness)]:
        assert (change.first, change.second) == pytest.approx((figure(said), figure(other)))
        by_chance = [
            figure(np.where(swap, said, other)) - figure(np.where(swap, other, said))
            for swap in swaps
        ]
        p_value = np.mean(np.abs(by_chance) >= abs(change.difference) - 1e-12)
        assert change.p_value == pytest.approx(p_value, abs=0.05)
