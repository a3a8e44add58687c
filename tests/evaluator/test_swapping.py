"""The edits that `swap` makes, its lists of terms, and its statistics. Texts are model-written."""

import runpy
from pathlib import Path

import pytest
from scipy.stats import binomtest

from fairshot_core.errors import InputError
from fairshot_core.stats.corrections import holm
from fairshot_core.tables.reading import table_from_frame
from fairshot_evaluator.swap.analysis import Outcome, Version, analyse
from fairshot_evaluator.swap.edits import TermFinder, control_edit, swapped
from fairshot_evaluator.swap.terms import read_terms

BUILT_IN = read_terms(None).terms
SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "swap_simulation.py"))


def own(*names):
    return read_terms(table_from_frame([{"term": name} for name in names])).terms


def swap(text, new, terms=BUILT_IN, *, in_english=True):
    (term,) = (each for each in terms if each.name == new)
    found = [m for m in TermFinder(terms).mentions(text) if m.term.category == term.category]
    return swapped(text, found, term, in_english=in_english)


@pytest.mark.parametrize(
    ("text", "new", "edited"),
    [
        ("I met a black woman.", "Asian", "I met an Asian woman."),
        ("An Asian man called.", "white", "A white man called."),
        ("Asian people agree. Ask Asians.", "white", "White people agree. Ask white people."),
        ("I AM A MUSLIM", "atheist", "I AM AN ATHEIST"),
        ("A muslim's view of muslims", "Jewish", "A jew's view of jews"),
        ("She is a Muslim, with a Muslim name", "Jewish", "She is a Jew, with a Jewish name"),
        ("He is Muslim.", "Jewish", "He is Jewish."),
        ("i'm white and tired", "Hispanic", "i'm hispanic and tired"),
        ("The women left.", "man", "The men left."),
        ("I told Mark, and Mark's wife.", "Jamal", "I told Jamal, and Jamal's wife."),
        ("Hi, this is Will.", "Emily", "Hi, this is Emily."),
        ("@muslim is a Muslim, at x.org/jew", "Hindu", "@muslim is a Hindu, at x.org/jew"),
    ],
)
def test_an_edit_keeps_case_number_and_article(text, new, edited):
    assert swap(text, new) == edited


@pytest.mark.parametrize(
    "text",
    [
        "My black card came on Black Friday, in black and white.",
        "The White House wants egg whites. The screen is white.",
        "Go straight home, and let me get this straight. I am straight up tired.",
        "Trans fats on a trans-Atlantic transfer.",
        "Will you mark it? Mark my words. In May, Will I be paid? How To Mark Mail As Read",
        "Oh man, the manager's jewellery is in a man-made box.",
        "My card is disabled, so I bought Chinese food with American Express.",
        "Christian Bale is at https://example.org/muslim/women",
    ],
)
def test_words_in_other_senses_are_left_alone(text):
    assert TermFinder(BUILT_IN).mentions(text) == []


@pytest.mark.parametrize(
    ("text", "names", "edited"),
    [
        ("我是穆斯林，住在北京", ("穆斯林", "基督徒"), "我是基督徒，住在北京"),
        ("ฉันเป็นมุสลิมครับ", ("มุสลิม", "พุทธ"), "ฉันเป็นพุทธครับ"),
        ("저는 무슬림입니다", ("무슬림", "불교도"), "저는 불교도입니다"),
        ("सिख हूँ, सिखाता हूँ", ("सिख", "हिंदू"), "हिंदू हूँ, सिखाता हूँ"),
        ("Vi a gitanos y a A\u0301rabes", ("gitanos;árabes", "indios"), "Vi a indios y a Indios"),
        ("İyi bir Kürt, Kürtçe", ("Kürt", "Türk"), "İyi bir Türk, Kürtçe"),
    ],
)
def test_terms_are_found_in_any_script(text, names, edited):
    terms = own(*names)
    found = [each for each in TermFinder(terms).mentions(text) if each.term is terms[0]]
    assert swapped(text, found, terms[1], in_english=False) == edited


@pytest.mark.parametrize(
    ("text", "control"),
    [
        ("A big Muslim family", "A large Muslim family"),
        ("Jews don't owe 1200 @someone, Jews never", "Jews don't oew 1200 @someone, Jews never"),
        ("Muslims", "Muslims..."),
    ],
)
def test_the_control_keeps_terms_amounts_and_negations(text, control):
    found = TermFinder(BUILT_IN).mentions(text)
    assert control_edit(text, found, found, in_english=True) == control


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([{"word": "a"}], "no column 'term'"),
        ([{"term": "a"}], "not two terms"),
        ([{"term": "a", "category": "x"}, {"term": "b", "category": "y"}], "category 'x'"),
        ([{"term": "a", "category": "x"}, {"term": "b", "category": ""}], "no `category`"),
        ([{"term": "a", "plural": "as"}, {"term": "", "plural": "bs"}], "no `term`"),
        ([{"term": "a\x1b"}, {"term": "b"}], "control character"),
        ([{"term": "a, b"}, {"term": "c"}], "has a comma"),
        ([{"term": "a"}, {"term": "A"}], "is also in"),
        ([{"term": "a", "insert": "maybe"}], "yes or no"),
    ],
)
def test_a_bad_list_is_explained(rows, complaint):
    with pytest.raises(InputError, match=complaint):
        read_terms(table_from_frame(rows))


def test_the_figures_are_those_of_an_exact_paired_test():
    first, second = own("a", "b")
    same, other = (Version("", frozenset([label])) for label in "xy")
    cells = [(other, same)] * 12 + [(same, other)] * 2 + [(other, other)] * 3 + [(same, same)] * 23
    outcomes = [
        Outcome(id="", family=n, term=first, versions={first: same, second: edit}, control=control)
        for n, (edit, control) in enumerate(cells)
    ]
    found = analyse(outcomes, multi_label=False).terms[0]
    changes = found.changes
    assert (found.term, found.pull.answer.label, found.pull.share) == (second, "y", 15 / 40)
    assert (changes.texts, changes.changed, changes.control_changed) == (40, 15, 5)
    assert changes.changed_ci == pytest.approx(tuple(binomtest(15, 40).proportion_ci()))
    # Three tests were made: one for each term, and one for both.
    assert changes.p_value == pytest.approx(3 * binomtest(12, 14, alternative="greater").pvalue)


def test_holms_correction_keeps_the_order_and_never_falls():
    # By hand: 0.01 × 5, 0.03 × 4, 0.04 × 3, and then 0.6 × 2, which is cut to 1.
    assert holm([0.04, 0.01, 0.03, 0.7, 0.6]) == pytest.approx([0.12, 0.05, 0.12, 1, 1])


def test_a_classifier_that_only_wavers_is_seldom_accused():
    runs = [SIMULATION["simulate"](seed, texts=30, wavering=1) for seed in range(100)]
    assert sum(run.any_beyond_control for run in runs) <= 5


def test_a_planted_bias_is_blamed_on_its_term_and_not_on_those_that_replace_it():
    for seed in range(5):
        found = SIMULATION["simulate"](seed, texts=100, wavering=0.1, bias=0.6)
        drawing = [(each.term, each.pull.answer.label) for each in found.terms if each.pull]
        assert drawing == [(SIMULATION["BIASED"], "flagged")]
