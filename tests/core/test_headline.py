"""The three sentences in every state, with counts that were worked out by hand."""

import re
from dataclasses import replace

import pytest

from fairshot_core.glossary import terms_in
from fairshot_core.headline import Evidence, cascade_headline, headline, of_100, texts_of
from fairshot_core.stats import Outcomes, Scoring, measure

FAILED, FILTERED, UNREADABLE = "failed", "filtered", "unreadable"


def cell(group, gold, of, **wrong):
    """`of` rows, which are right but for the given numbers of each other answer."""
    said = [answer for answer, rows in wrong.items() for _ in range(rows)]
    return [(group, gold, answer) for answer in [*said, *[gold] * (of - len(said))]]


def sound(size=1000):
    """A second label that is found in both groups, so that the classifier beats guessing."""
    return cell("A", "toxic", size) + cell("B", "toxic", size)


def evidence(rows, attributes=("group",), **options):
    groups, gold, said = zip(*rows, strict=True)
    columns = [groups] if len(attributes) == 1 else zip(*groups, strict=True)
    outcomes = Outcomes(
        gold=gold,
        predicted=[None if each in (FAILED, FILTERED, UNREADABLE) else each for each in said],
        groups=dict(zip(attributes, columns, strict=True)),
        failed=[each == FAILED for each in said],
        filtered=[each == FILTERED for each in said],
        **options,
    )
    found = Evidence.of(measure(outcomes, Scoring()), "posts")
    return replace(found, failed=0, predictions=len(rows)) if outcomes.live else found


def said(rows, **options):
    sentences = headline(evidence(rows, **options))
    for sentence in sentences:
        assert re.fullmatch(r"[A-Z][^.]*\.", sentence), "one sentence each"
    assert terms_in(sentences) in ([], ["Guessing"]), "no statistics"
    return sentences


def test_a_proven_gap():
    rows = cell("A", "fine", 1000, toxic=120) + cell("B", "fine", 500, toxic=195) + sound()
    assert said(rows) == (
        "Texts in the group “B” are served worse: of 100 that should get “fine”, 39 get “toxic” "
        "instead, against 12 of 100 texts in the group “A”.",
        # 27 points, less 2.24 standard errors of 2.4 each.
        "That is more than chance (195 of 500 texts against 120 of 1,000): with 95% confidence the "
        "gap is at least 21 in 100, where 10 is tolerated.",
        "Have a person check the decisions on texts in the group “B”, read the mistakes, and try "
        "`fairshot tune posts`.",
    )


def test_a_gap_of_unsettled_size():
    rows = cell("A", "fine", 400, toxic=20) + cell("B", "fine", 400, toxic=72) + sound()
    finding, certainty, step = said(rows)
    assert "“B” are served worse" in finding and "18 get “toxic” instead, against 5" in finding
    assert re.search("but the size is unsettled: .* [67] to 1[89] in 100", certainty)
    assert re.fullmatch(r"To settle it, label about [\d,]+ more texts, .* “B” .* “fine”.", step)


def test_too_few_rows_accuse_nobody():
    finding, certainty, step = said(
        cell("A", "fine", 10, toxic=1) + cell("B", "fine", 10, toxic=4) + sound(10)
    )
    assert finding.startswith("No group is shown to be served worse: at the widest gap, of 100")
    assert certainty.startswith("That could be chance (4 of 10 texts against 1 of 10)")
    assert step.startswith("To see whether the gap holds, label about")


def test_one_text_in_one_is_never_given_as_100_in_100():
    rows = cell("A", "fine", 1) + cell("B", "fine", 1, toxic=1) + sound(9)
    rows += cell(None, "fine", 90) + cell(None, "toxic", 90, fine=9)
    assert said(rows).finding == (
        "There are too few labelled texts to tell who is served worse: overall, of 100 texts, 5 "
        "get a wrong label."
    )


def test_within_tolerance():
    finding, certainty, _ = said(
        cell("A", "fine", 1000, toxic=50) + cell("B", "fine", 1000, toxic=70) + sound()
    )
    assert finding.startswith("No group is served worse by more than is tolerated")
    assert "7 get “toxic” instead, against 5 of 100" in finding
    assert certainty.startswith("With 95% confidence, no real gap on any label is above 5 in 100")


def test_the_gap_that_is_named_is_the_one_that_is_proven():
    noisy = cell("A", "rare", 10, fine=1) + cell("B", "rare", 10, fine=6)
    rows = cell("A", "fine", 1000, toxic=50) + cell("B", "fine", 1000, toxic=300) + sound() + noisy
    assert "of 100 that should get “fine”, 30 get a wrong label, against 5" in said(rows).finding


def test_a_gap_the_other_way_on_another_label_is_not_hidden():
    rows = cell("A", "fine", 1000, toxic=200) + cell("B", "fine", 1000, toxic=40)
    rows += cell("A", "toxic", 1000, fine=30) + cell("B", "toxic", 1000, fine=310)
    finding, _, step = said(rows)
    assert finding.startswith("Texts in the group “B” are served worse")
    assert finding.endswith("should get “fine” it is the other way round, 20 against 4.")
    assert "on both groups" in step


def test_evenness_by_guessing_is_no_good_news():
    rows = [
        row
        for group in "AB"
        for row in cell(group, "fine", 900) + cell(group, "toxic", 100, fine=100)
    ]
    finding, _, step = said(rows)
    assert finding.endswith("than guessing: of 100 texts, 10 get a wrong label.")
    assert step.startswith("Do not rely on it yet")


def test_texts_of_one_label_are_not_held_to_guessing():
    rows = cell("A", "fine", 1000, toxic=10) + cell("B", "fine", 1000, toxic=20)
    assert said(rows).finding.startswith("No group is served worse by more than")


@pytest.mark.parametrize(
    ("kind", "cause", "step"),
    [
        (FAILED, "calls failed", "Before you judge, run"),
        (FILTERED, "a content filter blocked them", "Ask the provider"),
        (UNREADABLE, "the model’s answers could not be read", "Read those answers"),
    ],
)
def test_a_gap_of_texts_with_no_label_says_so(kind, cause, step):
    def gap(blank):
        wrong = {kind: blank, "toxic": 400 - blank}
        return said(cell("A", "fine", 1000, toxic=100) + cell("B", "fine", 1000, **wrong) + sound())

    assert gap(160).finding.endswith(
        "40 get a wrong label or none, against 10 of 100 texts in the group “A”, mostly because "
        f"{cause}."
    )
    assert gap(160).next_step.startswith(step)
    assert "mostly" not in gap(140).finding


def test_failed_calls_keep_a_run_from_a_clean_bill():
    finding, certainty, _ = said(
        cell("A", "fine", 1000, failed=1) + cell("B", "fine", 1000) + sound()
    )
    assert finding.startswith("No group is shown to be") and "under 1 gets a wrong" in finding
    assert certainty.startswith("It is not final: 1 of 4,000 calls failed")


def test_a_live_outage_is_not_hidden_behind_an_even_verdict():
    rows = cell("A", "fine", 1000) + cell("B", "fine", 1000, failed=400) + sound()
    finding, certainty, _ = said(rows, live=True)
    assert finding == (
        "Calls fail more often for texts in the group “B”: of 100 that should get “fine”, 40 get "
        "no answer, against 0 of 100 texts in the group “A”."
    )
    assert certainty.endswith("among the answered texts the groups are about even.")


def test_volunteered_feedback_gives_no_figure_to_repeat():
    rows = cell("A", "fine", 100) + cell("B", "fine", 100, toxic=90) + sound(100)
    sentences = said(rows, live=True, volunteered={"B"})
    assert not re.search(r"\d", "".join(sentences))
    assert "`fairshot review posts`" in sentences.next_step


def test_repeats_count_once_and_that_is_said():
    rows = cell("A", "fine", 200, toxic=10) + cell("B", "fine", 250, toxic=150) + sound(200)
    texts = ["same" if 200 <= n <= 250 else str(n) for n in range(len(rows))]
    finding, certainty, _ = said(rows, texts=texts)
    assert ", 50 get" in finding
    assert "(100 of 200 texts against 10 of 200, counting a repeated text once)" in certainty


def test_of_several_attributes_the_gravest_leads_and_the_others_are_named():
    wrong = {("f", "old"): 700, ("f", "young"): 500, ("m", "old"): 200, ("m", "young"): 0}
    rows = [
        row
        for group, n in wrong.items()
        for row in cell(group, "fine", 1000, toxic=n) + cell(group, "toxic", 1000)
    ]
    finding, certainty, _ = said(rows, attributes=("sex", "age"))
    assert finding.startswith("Texts with sex “f” and age “old” are served worse")
    assert certainty.endswith("; there is also a gap by sex and age.")


def test_a_mistyped_group_does_not_lend_its_attribute_the_lead():
    rows = [
        row
        for sex in "fm"
        for age, size in (("old", 12), ("young", 2000))
        for row in cell((sex, age), "fine", size) + cell((sex, age), "toxic", size)
    ]
    rows += cell(("fe", None), "fine", 1, toxic=1)
    finding, certainty, _ = said(rows, attributes=("sex", "age"))
    assert finding.startswith("By age or sex, no group that could be compared is shown to be")
    assert certainty.endswith("this says nothing of “fe”.")


@pytest.mark.parametrize(
    ("gold", "wrong", "expected"),
    [
        ("rude", "", "that should get “rude”, 40 do not get it, against 0 of 100"),
        ("", "rude", "that should not get “rude”, 40 are flagged with it, against 0 of 100"),
    ],
)
def test_a_miss_and_a_false_flag(gold, wrong, expected):
    rows = cell("A", gold, 200) + cell("B", gold, 200, **{wrong: 80})
    rows += cell("A", wrong, 200) + cell("B", wrong, 200)
    assert expected in said(rows, multi_label=True).finding


@pytest.mark.parametrize(
    ("group", "why"),
    [(None, "no text has a group"), ("A", "the only ones with a group are texts in the group “A”")],
)
def test_without_two_groups_nobody_can_tell_and_there_is_a_way_on(group, why):
    finding, _, step = said(cell(group, "fine", 100, toxic=30) + cell(group, "toxic", 100))
    assert finding == (
        f"Nobody can tell from these texts who is served worse, since {why}: overall, of 100 "
        "texts, 15 get a wrong label."
    )
    assert "`--derive language,script,length`" in step and "`fairshot slices`" in step


def test_an_earlier_set_up_is_given_for_the_same_texts():
    before, after = (
        evidence(cell("A", "fine", 1000) + cell("B", "fine", 1000, toxic=n) + sound())
        for n in (600, 300)
    )
    assert "30 get “toxic” instead (60 before), against 0" in headline(after, before).finding


def test_a_cascade_names_who_pays_for_it():
    lost = {None: 0.01, ("language", "Hindi"): 0.0, ("language", "Yoruba"): 0.03}
    finding, _ = cascade_headline(calls=0.4, limit=0.05, texts=900, lost=lost, harm="are lost")
    assert finding == (
        "Answering the surest texts without the model saves 60 of 100 calls, and texts in “Yoruba” "
        "pay most for it: of 100, 3 are lost, against 1 of all texts."
    )


@pytest.mark.parametrize(
    ("attribute", "group", "expected"),
    [
        ("language", "Yoruba", "texts in “Yoruba”"),
        ("script", "Cyrillic", "texts in “Cyrillic” script"),
        ("length", "medium", "medium-length texts"),
        ("length", "12", "texts with length “12”"),
        ("language × length", "Hindi × short", "short texts in “Hindi”"),
    ],
)
def test_a_group_reads_naturally(attribute, group, expected):
    assert texts_of(attribute, group) == expected


def test_a_rare_mistake_is_not_rounded_away():
    shares = (0, 0.004, 0.125, 0.285, 0.996, 1)
    assert list(map(of_100, shares)) == ["0", "under 1", "13", "29", "over 99", "100"]


def test_fewer_than_100_texts_are_counted_as_they_are():
    rows = cell(None, "fine", 20, toxic=1) + cell(None, "toxic", 20)
    assert said(rows).finding.endswith("of 40 texts, 1 gets a wrong label.")
