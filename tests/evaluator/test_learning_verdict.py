"""The verdict on a new set-up, and how often luck gets a worse one through."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from fairshot_core.records import Example
from fairshot_evaluator.learning.verdict import Comparison, judge, judge_on_pool, winnings


def compared(changes, groups=None):
    """A 1 is a row that only the new set-up gets right, and a -1 one that only the old does."""
    groups = groups or ["en"] * len(changes)
    rows = [
        Example(id=str(at), text="", label="ab"[at % 2], groups={"group": group})
        for at, group in enumerate(groups)
    ]
    before, after = (
        ["ab"[(at + (change == wrong)) % 2] for at, change in enumerate(changes)]
        for wrong in (1, -1)
    )
    return Comparison(rows, before, after)


def objection(comparison, **options):
    return judge(comparison, tolerance=0.1, min_support=10, **options).objection


def test_its_figures_are_the_usual_ones():
    comparison = compared([1, 1, 1, -1, 0, 0, 0])
    gold = [row.label for row in comparison.rows]
    expected = [
        f1_score(gold, said, average="macro") for said in (comparison.before, comparison.after)
    ]
    assert comparison.macro_f1 == pytest.approx(expected)
    [group] = comparison.groups
    assert (group.before, group.after) == pytest.approx(((2 / 4 + 2 / 3) / 2, (1 + 2 / 3) / 2))
    assert winnings(1, 0, 1) == pytest.approx(1 + 0.5 * 1.02)


@pytest.mark.parametrize(
    ("wins", "losses", "expected"),
    [(0, 0, None), (1, 2, "f1_lower"), (4, 3, "may_be_luck"), (14, 2, None)],
)
def test_a_lead_must_be_more_than_luck(wins, losses, expected):
    assert objection(compared([1] * wins + [-1] * losses + [0] * 50)) == expected


def test_no_gain_makes_up_for_a_group_and_one_that_fell_may_not_fall_again():
    def with_spanish_losses(losses):
        return compared([1] * 40 + [-1] * losses + [0] * (40 - losses), ["en"] * 40 + ["es"] * 40)

    assert objection(with_spanish_losses(6)) == "group_fell"
    assert objection(with_spanish_losses(4)) is None
    assert objection(with_spanish_losses(2), fell_before={("group", "es")}) == "group_fell"


def test_earlier_rows_show_harm_to_one_group():
    comparison = compared([1] * 10 + [0] * 90 + [-1] * 10, ["en"] * 80 + ["es"] * 30)
    assert judge_on_pool(comparison).groups == [("group", "es")]


@pytest.mark.parametrize(
    ("win", "loss", "least", "most"),
    [(0.05, 0.07, 0, 0.2), (0.03, 0.08, 0, 0.15), (0.08, 0.03, 0.85, 1)],
)
def test_trying_again_and_again_seldom_gets_a_worse_set_up_through(win, loss, least, most):
    """Each run looks after every 12 new rows. A plain comparison of F1 is fooled far more often."""
    random, passed, plainly = np.random.default_rng(0), [], []
    for _ in range(60):
        changes = random.choice([1, -1, 0], size=300, p=[win, loss, 1 - win - loss]).tolist()
        whole, adopted, fooled = compared(changes), False, False
        for size in range(24, 301, 12):
            if sum(changes[:size]) >= 0 and not adopted:
                look = Comparison(whole.rows[:size], whole.before[:size], whole.after[:size])
                adopted, fooled = objection(look) is None, True
        passed.append(adopted)
        plainly.append(fooled)
    assert least <= np.mean(passed) <= most
    assert np.mean(plainly) > 2 * most or win > loss
