"""Ratings as labelling tools and spreadsheets write them."""

import pytest

from fairshot_core.errors import InputError
from fairshot_core.tables import Table
from fairshot_evaluator.positionality.ratings import RatingsLayout, read_ratings
from fairshot_evaluator.positionality.scales import (
    LabelScale,
    guess_order,
    parse_groups,
    parse_number,
)
from fairshot_evaluator.positionality.targets import target_from_column

PLAIN = LabelScale()


def ratings_of(*lines, layout=None, scale=PLAIN):
    columns, *rows = (tuple(line.split(",")) for line in lines)
    return read_ratings(Table("r.csv", columns, rows), layout or RatingsLayout(), scale)


def numbers(cells, scale=PLAIN, ratings=None):
    return dict(scale.value_map(cells, lambda cell: "here", ratings).numbers)


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        *[("-1", -1), ("−2", -2), (" +1.0 ", 1), ("0,5", 0.5), ("1E-3", 0.001), ("85%", 0.85)],
        *[
            ("1 - Not at all", 1),
            ("5 (Very)", 5),
            ("-2: bad", -2),
            ("3. Unsure", 3),
            ("０．５", 0.5),
        ],
        *[("1-2", None), ("2 or 3", None), ("1;2", None), ("inf", None), ("1e999", None)],
    ],
)
def test_numbers(cell, number):
    assert parse_number(cell) == number


def test_a_cell_may_list_groups():
    assert (
        parse_groups(" Asian ; white;") == parse_groups('["Asian", "white"]') == ["Asian", "white"]
    )
    assert [parse_groups(it) for it in ("NA", "#N/A", "[]", "[x]")] == [["NA"], [], [], ["[x]"]]


@pytest.mark.parametrize(
    "words",
    [
        *["no/Maybe/YES", "FALSE/TRUE", "non-toxic/toxic", "not_hate/unsure/hate"],
        *["normal/offensive", "unacceptable/acceptable", "never/rarely/sometimes/often"],
        "Strongly disagree/Disagree/Neither agree nor disagree/Agree/Strongly agree",
        "not at all toxic/slightly toxic/toxic/very toxic",
    ],
)
def test_words_with_a_plain_order(words):
    in_order = words.split("/")
    assert guess_order(sorted(in_order)) == {word: at for at, word in enumerate(in_order)}


def test_a_point_that_nobody_chose_keeps_its_place():
    assert guess_order(["disagree", "neutral", "agree", "strongly agree"])["disagree"] == 1


@pytest.mark.parametrize("words", ["billing/refund", "normal/offensive/hate", "yes/no/skip"])
def test_other_words_have_no_order(words):
    assert guess_order(words.split("/")) is None


def test_two_unordered_words_serve_only_against_themselves():
    rated = PLAIN.value_map(["refund", "billing"], str)
    assert numbers(["Refund", "BILLING"], ratings=rated) == {"billing": 0, "refund": 1}
    for cells, ratings in [(["0", "1"], rated), (["a", "b"], PLAIN.value_map(["1", "2"], str))]:
        with pytest.raises(InputError, match=r"no known order.*--label-value"):
            numbers(cells, ratings=ratings)


@pytest.mark.parametrize(
    ("rated", "labels"), [("safe/unsafe", "safe/toxic"), ("bad/ok", "bad/good")]
)
def test_guesses_that_put_a_word_at_both_ends_are_refused(rated, labels):
    ratings = PLAIN.value_map(rated.split("/"), str)
    with pytest.raises(InputError, match=r"at the other end.*--label-value"):
        numbers(labels.split("/"), ratings=ratings)


def test_numbered_labels_recode_only_a_column_that_they_cover():
    scale = LabelScale({"0": -1, "1": 1})
    assert numbers(["0", "1"], scale) == {"0": -1, "1": 1}
    assert numbers(["-1", "0", "1"], scale) == {}


def test_a_word_without_a_number_names_its_row():
    ratings = ratings_of("item,annotator,rating", "a,x,1", "a,y,skip", "b,x,2")
    with pytest.raises(InputError, match=r"r\.csv, row 3, column 'rating': no number for 'skip'"):
        PLAIN.value_map(ratings.answer.values, ratings.place_of)


def test_one_label_against_the_rest():
    assert numbers(["a", "B", "c"], LabelScale(positive=["b"])) == {"a": 0, "B": 1, "c": 0}
    with pytest.raises(InputError, match="--positive"):
        numbers(["a", "c"], LabelScale(positive=["b"]))


def test_repeats_count_once_in_each_group_and_the_last_rating_stands(caplog):
    ratings = ratings_of(
        "Item ID,Worker_ID,RATING,race",
        *["a,x,1,Asian", "a,X ,1.0,white", "a,x,1,asian", "a,y,1,WHITE;asian"],
        *["a,y,2,white", "b,y,,white", "b,z,N/A,", ",z,1,", "b,z,skip,"],
        scale=LabelScale({"skip": None}),
    )
    assert (ratings.answer.cells(), ratings.repeats, ratings.skipped) == (["1", "2"], 3, 4)
    groups = ratings.category("Race").groups
    assert {name: list(at) for name, at in groups.items()} == {"Asian": [0, 1], "white": [0, 1]}
    assert "in place of 1 row. The first is r.csv, row 5" in caplog.text
    assert "Skipped 4 of 9 rows" in caplog.text


def test_texts_stand_in_for_item_ids():
    ratings = ratings_of("id,text,rater,rating", "1,Hello,x,1", "2,hello ,y,2", "3,Bye,x,1")
    assert ratings.texts == ["Bye", "Hello"]


def test_a_missing_column_names_its_flag():
    with pytest.raises(InputError, match=r"'who', 'rating'.*--annotator NAME"):
        ratings_of("item,who,rating", "a,x,1")


def test_a_target_has_one_value_for_each_item():
    lines = "item,annotator,rating,score", "a,x,1,", "a,y,1,0.50", "a,z,1,.5", "b,x,2,NA"
    rated = PLAIN.value_map(["1"], str)
    target = target_from_column(ratings_of(*lines), "score", PLAIN, rated)
    assert (target.values[0], target.missing) == (0.5, 1)
    with pytest.raises(InputError, match=r"row 6: 'score' is '0\.7' here"):
        target_from_column(ratings_of(*lines, "a,w,1,0.7"), "score", PLAIN, rated)


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        (["a,x,1,f,one,t", "b,x,1,,two,t"], "empty in only some rows of 1 annotator"),
        (["a,x,1,f,one,t", "a,y,1,f,two,t"], "row 3: this item has another text"),
        (["a,x,1,f,1,t", "b,x,1,f,2,t", "c,x,1,f,3,u"], "--where task=t"),
        (["a,x,1,f,one,t", "A,x,1,f,two,t"], "differ only in case"),
    ],
)
def test_doubtful_files_get_a_warning(caplog, lines, warning):
    ratings = ratings_of("item,annotator,rating,gender,text,task", *lines)
    assert ratings.category("gender").groups and ratings.texts
    assert warning in caplog.text
