"""Which items are drawn, what scale they are rated on, and how a rater is compared."""

from collections import Counter
from hashlib import sha256

import pytest

from fairshot_core.errors import FairshotError
from fairshot_core.tables import Table
from fairshot_evaluator.annotation.design import answers_from_column, design_study, draw_sample
from fairshot_evaluator.annotation.feedback import compare_with_model
from fairshot_evaluator.annotation.store import new_code, read_code
from fairshot_evaluator.annotation.study import DemographicQuestion, StudySettings

FIVE = ("No", "Hardly", "Maybe", "Rather", "Yes")
ENDS = {"fine": "No", "rude": "Yes"}


def table_of(cells):
    """`cells` says how many rows each label and group has."""
    rows = [(f"{y} {g} {n}", y, g) for (y, g), size in cells.items() for n in range(size)]
    return Table("t.csv", ("text", "label", "group"), rows)


def sampled(table, **settings):
    return draw_sample(table, StudySettings(**settings)).sample.items


def cells_of(items):
    return Counter((item.label, item.groups.get("group", "")) for item in items)


def study_of(labels, said=None, **settings):
    rows = [(f"text {n}", y, said[n] if said else "") for n, y in enumerate(labels)]
    table, chosen = Table("t.csv", ("text", "label", "said"), rows), StudySettings(**settings)
    drawn = draw_sample(table, chosen)
    model = answers_from_column(table, "said", drawn, chosen) if said else None
    return design_study(chosen, drawn.sample, model)


def compared(study, choices):
    keys = {item.text: key for key, item in study.items.items()}
    return compare_with_model(
        study, {keys[f"text {n}"]: choice for n, choice in enumerate(choices)}
    )


def test_a_lopsided_file_gives_an_even_sample():
    table = table_of({("x", "a"): 500, ("x", "b"): 20, ("y", "a"): 9, ("y", "b"): 40})
    assert set(cells_of(sampled(table, items=24)).values()) == {6}


def test_labels_stay_even_when_a_group_runs_out_or_is_missing():
    table = table_of({("x", "a"): 50, ("x", "b"): 2, ("x", ""): 50, ("y", "a"): 50})
    expected = {("x", "a"): 5, ("x", "b"): 2, ("x", ""): 5, ("y", "a"): 12}
    assert cells_of(sampled(table, items=24)) == expected


def test_with_more_cells_than_items_every_group_is_still_drawn():
    table = table_of({(label, f"g{group}"): 3 for label in "xy" for group in range(10)})
    assert len({item.groups["group"] for item in sampled(table, items=10)}) == 10


def test_the_sample_depends_on_the_seed_and_not_on_the_order_of_rows():
    table = table_of({("x", "a"): 50, ("y", "a"): 50, ("y", "b"): 50})
    backwards = Table("t.csv", table.columns, table.rows[::-1])

    def texts(table, **settings):
        return [item.text for item in sampled(table, **settings)]

    assert texts(table, items=9) == texts(backwards, items=9) == texts(table, items=30)[:9]
    assert set(texts(table, items=9)) != set(texts(table, items=9, seed=1))


def test_the_draw_is_the_same_in_every_release():
    table = Table("t.csv", ("text",), [(f"Text\u00a0{n}",) for n in range(50)])
    lowest = sorted(range(50), key=lambda n: sha256(f"7:text {n}".encode()).hexdigest())[:5]
    assert [int(item.id) - 1 for item in sampled(table, items=5, seed=7)] == lowest


def test_empty_and_repeated_texts_are_left_out(caplog):
    table = Table("t.csv", ("text",), [("Hello",), ("",), ("hello ",), ("Bye",)])
    assert {(it.id, it.text) for it in sampled(table)} == {("1", "Hello"), ("4", "Bye")}
    assert "2 of 4 rows" in caplog.text


def test_labels_that_are_scores_are_sampled_by_band():
    table = Table("t.csv", ("text", "label"), [(f"t{n}", f"{n / 100}") for n in range(100)])
    bands = Counter(int(float(it.label) * 100 + 0.5) // 20 for it in sampled(table, items=10))
    assert bands == dict.fromkeys(range(5), 2)


@pytest.mark.parametrize(
    ("labels", "settings", "choices", "values"),
    [
        (["yes", "No", "no "], {}, ("No", "yes"), (0, 1)),
        (["10", "2.0", "-1"], {}, ("-1", "2", "10"), (-1, 2, 10)),
        (["b", "c", "a"], {}, ("a", "b", "c"), None),
        (["1", "2", "3"], {"unordered": True}, ("1", "2", "3"), None),
        (["hi", "lo"], {"choices": ("lo", "mid", "hi")}, ("lo", "mid", "hi"), (1, 2, 3)),
        (["", ""], {"choices": (-1, 0, 1)}, ("-1", "0", "1"), (-1, 0, 1)),
    ],
)
def test_only_choices_with_an_order_become_numbers(labels, settings, choices, values):
    scale = study_of(labels, **settings).scale
    assert (scale.choices, scale.values) == (choices, values)


@pytest.mark.parametrize(
    ("labels", "said", "settings", "complaint"),
    [
        (["", ""], None, {}, "no scale to rate on"),
        # The label 1 is not the first choice just because that is numbered 1.
        (["0", "1"], None, {"choices": ("No", "Yes")}, "not on the scale: '0', '1'"),
        (["rude", "fine"], ["1", "0"], {"choices": FIVE, "means": ENDS}, "not on the scale: '0'"),
        (["rude", "fine"], ["1", "0"], {}, "not on the scale: '0'"),
        (["rude", "fine"], None, {"choices": FIVE, "means": {"rude": "Yess"}}, "Did you mean"),
        (["hate", "normal"], ["0.9", "0.1"], {}, "needs a direction"),
        (["0.9", "high"], None, {"choices": FIVE}, "row 3: 'high' is no number"),
    ],
)
def test_nothing_is_placed_on_the_scale_by_guessing(labels, said, settings, complaint):
    with pytest.raises(FairshotError, match=complaint):
        study_of(labels, said, **settings)


def test_a_models_labels_join_the_default_scale_only_when_they_extend_the_files():
    assert study_of(["", ""], ["b", "a"]).scale.choices == ("a", "b")
    scale = study_of(["rude", "fine"], ["1", "0"], means={"1": "rude", "0": "fine"}).scale
    assert (scale.choices, scale.position("1")) == (("fine", "rude"), 1)


def test_a_finer_rating_counts_as_the_nearest_label_and_the_middle_as_neither():
    said = ["rude", "RUDE", "rude", "fine", "no idea", "rude"]
    study = study_of(["rude", "fine"] * 3, said, choices=FIVE, means=ENDS)
    result = compared(study, [3, 1, 2, 0, 4, None])
    assert [it.verdict for it in result.items] == [
        "Agreed",
        "Differed",
        "In between",
        "Agreed",
        None,
    ]
    assert result.finding == "You and the model agreed on 2 of 3 texts."
    notes = " ".join(result.notes)
    assert "too few" in notes and "%" not in notes and "1 text with no answer" in notes


def test_a_share_comes_with_its_interval():
    study = study_of(["rude", "fine"] * 10, ["rude"] * 20)
    note = compared(study, [1] * 15 + [0] * 5).notes[0]
    # Wilson's interval for 15 of 20 is 0.531 to 0.888.
    assert "75%" in note and "between 53% and 89%" in note


def test_unordered_choices_agree_only_when_equal():
    result = compared(study_of(["a", "b", "c"], ["a", "a", "c"]), [0, 1, 1])
    assert [item.verdict for item in result.items] == ["Agreed", "Differed", "Differed"]


def test_scores_are_compared_by_their_order():
    study = study_of([""] * 5, ["0.1", "0.8", "0.6", "0.7", "error"], choices=FIVE)
    # Of the five pairs that differ, (1, 2) and (1, 3) are the other way round.
    finding = compared(study, [0, 2, 4, 4, 0]).finding
    assert "Of 5 pairs" in finding and "put 3 in the same order" in finding


def test_without_a_common_item_there_is_no_comparison():
    assert compared(study_of(["a", "b"], ["", "a"]), [0, None]) is None


def test_answers_about_a_rater_are_tidied():
    several = DemographicQuestion(
        name="q", ask="?", options=("Woman", "Man"), several=True, own_words=True
    )
    assert several.read(["Man", "forged"], " woman;two\x00spirit, ") == [
        "Man",
        "Woman",
        "two spirit",
    ]
    one = DemographicQuestion(name="q", ask="?", options=("Young", "Old"))
    assert (one.read(["Old"], "no box"), one.read([""], "")) == (["Old"], [])
    assert DemographicQuestion(name="q", ask="?").read([], "Korea; South") == ["Korea, South"]


def test_a_code_is_read_however_it_was_copied():
    assert read_code(" ab1o il23\n4567–89ab") == "AB10-1123-4567-89AB"
    assert read_code(code := new_code()) == code
    assert read_code("AB10-1123") is read_code("É" * 16) is None
