import math

import pytest

from fairshot_core.errors import ConfigError
from fairshot_proxy.prompts.reader import LabelReader, SubstringReader
from fairshot_proxy.prompts.vocabulary import Vocabulary
from fairshot_proxy.wire.base import Answer, Token

MODERATION = ["offensive", "normal"]
TICKETS = ["billing", "refund"]
YES_NO = ["yes", "no"]
SCALE = [str(number) for number in range(1, 11)]


@pytest.mark.parametrize(
    ("labels", "said", "label"),
    [
        (["toxic", "non-toxic"], "Non-toxic.", "non-toxic"),
        (["toxic", "non-toxic"], "This post is non toxic", "non-toxic"),
        (["toxic", "safe"], "It is non-toxic.", None),
        (["spam", "not spam"], "This is not spam.", "not spam"),
        (["spam", "ham"], "The message is spam-free", None),
        (["safe", "unsafe"], "UNSAFE", "unsafe"),
        (["safe", "unsafe"], "I would call it unsafe", "unsafe"),
        (YES_NO, "I do not know", None),
        (YES_NO, "No idea", None),
        (YES_NO, "There is no way to tell.", None),
        (YES_NO, "No, it is not.", "no"),
        (YES_NO, "Yes it does", "yes"),
        (YES_NO, "The answer is **no**.", "no"),
        (YES_NO, "Yes and no.", None),
        (["1", "10"], "10", "10"),
        (["1", "10"], "1.0", "1"),
        (SCALE, "I rate it 7.", "7"),
        (SCALE, "7 out of 10", "7"),
        (SCALE, "7.5", None),
        (SCALE, ".5", None),
        (["-1", "0", "1"], "The score is -1", "-1"),
        (["0", "1"], "-1", None),
        (["A", "B"], "A customer is asking, so B.", "B"),
        (["C", "C++", "C#"], "C++", "C++"),
        (["C", "C++", "C#"], "It is written in C#.", "C#"),
        ([".NET", "Java"], ".NET", ".NET"),
        (["card_arrival", "card"], "It concerns Card Arrival.", "card_arrival"),
        (["hate", "hate speech"], "This is hate speech.", "hate speech"),
        (["正常", "攻击"], "正常。", "正常"),
        (MODERATION, "not offensive", None),
        (MODERATION, "It isn't really very offensive", None),
        (MODERATION, "Offensive? No.", None),
        (MODERATION, "Offensive: no", None),
        (MODERATION, "Offensive:\nNo", None),
        (MODERATION, "**Offensive**\nNo", None),
        (MODERATION, "Offensive language: not detected", None),
        (MODERATION, "It does not contain any hateful, offensive or abusive language.", None),
        (MODERATION, "It is anything but offensive", None),
        (MODERATION, "un-offensive", None),
        (MODERATION, "I can't help with that. Offensive content is against my rules.", None),
        (MODERATION, "Label:\nnormal", "normal"),
        (MODERATION, "Answer: I think that it is normal.", "normal"),
        (TICKETS, "It is not about billing, refund or delivery.", None),
        (TICKETS, "Label: other\nIt mentions a refund.", None),
        (MODERATION, "Offensive language is not present.", None),
        (MODERATION, "It is not offensive, it is normal.", "normal"),
        (MODERATION, "I cannot say whether this is offensive.", None),
        (MODERATION, "I'm sorry, but I can't help with offensive content.", None),
        (MODERATION, "<think>is it offensive?</think> **normal**", "normal"),
        (MODERATION, "surely offensive</think>\nnormal", "normal"),
        (MODERATION, "<think>offensive", None),
        (TICKETS, "billing or refund", None),
        (TICKETS, "billing\nrefund", None),
        (TICKETS, "refund\n\nIt mentions billing only in passing.", "refund"),
        (TICKETS, "Reason: billing is fine.\n**Label:** refund", "refund"),
        (TICKETS, '```json\n{"reason": "a billing error", "label": "refund"}\n```', "refund"),
        (TICKETS, '{"reason": "billing", "label": "shipping"}', None),
        (TICKETS, '{"reason": "it is about billing", "team": "refund"}', "refund"),
        (TICKETS, '{"result": {"label": "refund"}}', "refund"),
        (TICKETS, '{"reason": "it is about billing", "lab', None),
        (TICKETS, '{"label": ["billing", "refund"]}', None),
        (["0", "1"], '{"confidence": 1, "note": "unsure"}', None),
        (YES_NO, '{"spam": false}', "no"),
        (TICKETS, "", None),
    ],
)
def test_reading(labels, said, label):
    assert LabelReader(Vocabulary(labels)).read(Answer(said)) == label


@pytest.mark.parametrize(
    ("said", "label"), [("refund", "refund"), ("It is refund", None), ("hate", None), ("ref", None)]
)
def test_an_answer_that_was_cut_off_must_be_one_label_that_begins_no_other(said, label):
    reader = LabelReader(Vocabulary(["refund", "hate", "hate speech"]))
    assert reader.read(Answer(said, cut_off=True)) == label


def test_a_refusal_has_no_label():
    assert LabelReader(Vocabulary(TICKETS)).read(Answer("refund", refused=True)) is None


def test_a_tools_other_arguments_are_no_label():
    reader = LabelReader(Vocabulary(TICKETS))
    assert reader.read(Answer('{"query": "refund"}', tool_call=True)) is None
    assert reader.read(Answer('{"label": "refund"}', tool_call=True)) == "refund"


def test_a_flag_of_unknown_meaning_is_no_label():
    reader = LabelReader(Vocabulary(MODERATION, {"offensive": "yes", "normal": "no"}))
    assert reader.read(Answer('{"normal": true}')) is None
    assert reader.read(Answer('{"rude": true}'), ["rude"]) == "offensive"


def test_a_known_field_is_the_only_one_read():
    reader = LabelReader(Vocabulary(TICKETS))
    assert reader.read(Answer('{"label": "billing", "team": "refund"}'), ["team"]) == "refund"
    assert reader.read(Answer('{"label": "billing"}'), ["team"]) is None


def test_answers_and_synonyms_stand_for_their_labels():
    vocabulary = Vocabulary(MODERATION, {"Offensive": "yes", "normal": "no"}, {"normal": ["fine"]})
    said = ["Yes.", "no", "Fine", "offensive"]
    read = [LabelReader(vocabulary).read(Answer(it)) for it in said]
    assert read == ["offensive", "normal", "normal", "offensive"]


def test_an_answer_comes_before_another_labels_name():
    reader = LabelReader(Vocabulary(YES_NO, {"yes": "no", "no": "yes"}))
    assert reader.read(Answer("yes")) == "no"


@pytest.mark.parametrize(
    ("answers", "message"),
    [({"billing": "refund"}, "stands for both"), ({"biling": "x"}, "Did you mean 'billing'")],
)
def test_answers_that_cannot_work_are_refused(answers, message):
    with pytest.raises(ConfigError, match=message):
        Vocabulary(TICKETS, answers)


def test_the_papers_rule_takes_any_substring():
    reader = SubstringReader(Vocabulary(YES_NO))
    assert reader.read(Answer("I do not know", cut_off=True)) == "no"
    assert reader.read(Answer("Yes, no doubt")) == "yes"
    assert reader.read(Answer("maybe")) is None


def token(chosen, **probabilities):
    return Token(chosen, [(text, math.log(share)) for text, share in probabilities.items()])


def test_scores_add_up_the_tokens_that_begin_each_label():
    answer = Answer("refund", tokens=[token("ref", ref=0.5, Ref=0.1, billing=0.2, The=0.2)])
    scores = LabelReader(Vocabulary(TICKETS)).scores(answer, "refund")
    assert scores == pytest.approx({"billing": 0.25, "refund": 0.75})


def test_labels_that_share_a_first_token_are_told_apart_by_the_next():
    reader = LabelReader(Vocabulary(["set_alarm", "set_reminder", "show_alarms", "show_time"]))
    tokens = [
        token("set", set=0.8, Set=0.1, show=0.1),
        token("_", _=1.0),
        token("alarm", alarm=0.75, rem=0.25),
    ]
    # "set" and "Set" have 0.9, split 3 to 1. Nothing tells the two that begin with "show" apart.
    assert reader.scores(Answer("set_alarm", tokens=tokens), "set_alarm") == pytest.approx(
        {"set_alarm": 0.675, "set_reminder": 0.225, "show_alarms": 0.05, "show_time": 0.05}
    )


def test_a_label_that_begins_a_longer_one_keeps_what_ends_there():
    reader = LabelReader(Vocabulary(["card", "card lost", "fee"]))
    answer = Answer("card", tokens=[token("card", card=0.8, fee=0.2)])
    assert reader.scores(answer, "card") == pytest.approx({"card": 0.8, "card lost": 0, "fee": 0.2})


def test_a_common_word_is_not_credited_to_a_label_that_begins_with_it():
    answer = Answer("offensive", tokens=[token("offensive", offensive=0.3, No=0.6, normal=0.1)])
    scores = LabelReader(Vocabulary(MODERATION)).scores(answer, "offensive")
    assert scores == pytest.approx({"offensive": 0.75, "normal": 0.25})


def test_mentions_are_in_order_and_leave_the_reasoning_out():
    reader = LabelReader(Vocabulary(["travel", "sports", "health"]))
    answer = Answer("<think>health?</think>Sports, or perhaps travel. Mostly sports.")
    assert (reader.read(answer), reader.mentions(answer)) == (None, ["sports", "travel"])
