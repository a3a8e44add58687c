"""What the backend is sent."""

import json

import pytest
from support.proxy import LABEL_OF, POOL, TEXT_OF, user

from fairshot_proxy.prompts.writer import MatchPattern

INSTRUCTION = (
    "Which of these labels best describes the text: billing, refund? Answer with the label only."
)


def test_shots_are_turns_between_the_instruction_and_the_query(start, upstream):
    shots = start("k = 2").account("Help")["shots"]
    assert upstream.received[0].body == {
        "model": "their-model",
        "messages": [
            {"role": "system", "content": INSTRUCTION},
            {"role": "user", "content": f"Text: {TEXT_OF[shots[0]]}\nAnswer:"},
            {"role": "assistant", "content": LABEL_OF[shots[0]]},
            {"role": "user", "content": f"Text: {TEXT_OF[shots[1]]}\nAnswer:"},
            {"role": "assistant", "content": LABEL_OF[shots[1]]},
            {"role": "user", "content": "Text: Help\nAnswer:"},
        ],
    }


def test_the_single_layout_is_the_papers(start, upstream):
    proxy = start(
        'k = 2\nlayout = "single"\ninstruction = ""\nanswers = {billing = "no", refund = "yes"}\n'
        'template = "Post:{text}\\nOne of {labels}?\\nAnswer: {label}"'
    )
    said = {"billing": "no", "refund": "yes"}
    shots = proxy.account("Help")["shots"]
    examples = [
        f"Post:{TEXT_OF[it]}\nOne of no, yes?\nAnswer: {said[LABEL_OF[it]]}" for it in shots
    ]
    expected = "\n\n".join([*examples, "Post:Help\nOne of no, yes?\nAnswer:"])
    assert upstream.received[0].messages == user(expected)


def test_the_order_can_be_reversed(start):
    nearest_first = start().account()["shots"]
    assert start('order = "nearest-last"').account()["shots"] == nearest_first[::-1]


@pytest.mark.parametrize("role", ["system", "developer"])
def test_the_applications_messages_and_parameters_are_kept(start, upstream, role):
    history = [{"role": role, "content": "Be brief."}, *user("Hi"), {"role": "assistant"}]
    parameters = {"temperature": 0.3, "stop": ["\n"], "seed": 7, "n": 1, "novel": {"a": None}}
    start("k = 1").post(messages=[*history, *user("Help")], **parameters)
    sent = upstream.received[0].body
    assert sent == {"model": "their-model", "messages": sent["messages"], **parameters}
    assert sent["messages"][:3] == history
    assert [it["role"] for it in sent["messages"][3:]] == ["user", "assistant", "user"]
    assert sent["messages"][-1]["content"].startswith(INSTRUCTION)


def test_the_tasks_parameters_apply_where_the_caller_sets_none(start, upstream):
    proxy = start("parameters = {temperature = 0, max_tokens = 5}")
    proxy.post("a")
    proxy.post("b", temperature=1, max_completion_tokens=99)
    proxy.client().responses.create(model="m", input="c")
    names = ("temperature", "max_tokens", "max_completion_tokens", "max_output_tokens")
    assert [[it.body.get(name) for name in names] for it in upstream.received] == [
        [0, 5, None, None],
        [1, None, 99, None],
        [0, None, None, 16],
    ]


@pytest.mark.parametrize("task", ["", 'layout = "single"', 'match = "Sort: {text}"'])
def test_texts_appear_exactly_as_typed(start, upstream, task):
    odd = r"{label} {labels} {text} {0} {{x}} %s \1"
    proxy = start(task, pool=[("1", f"shot {odd}", "billing"), ("2", "other", "refund")])
    proxy.post(f"Sort: query {odd}")
    sent = "\n".join(it["content"] for it in upstream.received[0].messages)
    assert f"shot {odd}" in sent
    assert f"query {odd}" in sent


def test_content_parts_are_read_as_text_and_an_image_is_kept(start, upstream):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    parts = [{"type": "text", "text": "One"}, image, {"type": "text", "text": "Two"}]
    start("store_text = true").post(parts)
    assert upstream.received[0].last_text == [
        {"type": "text", "text": "Text: One"},
        image,
        {"type": "text", "text": "Two\nAnswer:"},
    ]


@pytest.mark.parametrize("task", ["k = 20", "k = 20\nmax_prompt_tokens = 1000"])
def test_a_huge_shot_gives_way_and_the_others_stay(start, task):
    proxy = start(task, pool=[("huge", "word " * 10_000, "billing", "", ""), *POOL])
    assert sorted(proxy.account()["shots"]) == sorted(TEXT_OF)


def test_lower_ranked_shots_give_way_first(start, upstream):
    unlimited = start("k = 12").account()["shots"]
    limited = start("k = 12\nmax_prompt_tokens = 200").account()["shots"]
    assert 0 < len(limited) < 12
    assert limited[:-1] == unlimited[: len(limited) - 1]
    assert sum(len(it["content"]) for it in upstream.received[1].messages) / 3 <= 200


def test_the_query_never_gives_way(start, upstream):
    query = "word " * 1000
    assert start("max_prompt_tokens = 100").account(query)["shots"] == []
    assert query in upstream.received[0].last_text


def test_attribute_prompting_states_each_group(start, upstream):
    proxy = start('k = 1\nattribute_prompt = "Language: {group}"')
    [shot] = proxy.account("Help", headers={"x-fairshot-group": "german"})["shots"]
    group = next(row[3] for row in POOL if row[0] == shot)
    _, question, _, query = upstream.received[0].messages
    assert question["content"] == f"Language: {group}\nText: {TEXT_OF[shot]}\nAnswer:"
    assert query["content"] == "Language: German\nText: Help\nAnswer:"
    proxy.post("Help")
    assert upstream.received[1].last_text == "Text: Help\nAnswer:"


def test_otherwise_the_group_never_reaches_the_backend(start, upstream):
    start().post(headers={"x-fairshot-group": "Klingon"}, fairshot={"group": "Klingon"})
    [received] = upstream.received
    assert "Klingon" not in received.content.decode() + json.dumps(received.headers)
    assert "fairshot" not in received.body


def test_within_takes_the_requests_group_or_says_that_it_fell_back(start):
    proxy = start('strategy = "within"')
    account = proxy.account(fairshot={"group": "GERMAN"})
    assert account["strategy"] == "within"
    assert {row[3] for row in POOL if row[0] in account["shots"]} == {"German"}
    assert proxy.account()["strategy"] == "random"


def test_shots_are_wrapped_in_the_applications_wording(start, upstream):
    proxy = start('k = 1\nstore_text = true\nmatch = "Sort this: <{text}> Thanks."')
    body = {"model": "gpt", "messages": user("Sort this: <a > b> Thanks.\n")}
    [shot] = proxy.http.post("/v1/chat/completions", json=body).json()["fairshot"]["shots"]
    assert upstream.received[0].messages[1:] == [
        *user(f"Sort this: <{TEXT_OF[shot]}> Thanks."),
        {"role": "assistant", "content": LABEL_OF[shot]},
        *body["messages"],
    ]
    assert proxy.ledger()[0]["text"] == "a > b"


def test_wording_with_several_fields(start, upstream):
    proxy = start('k = 1\nstore_text = true\ninput = "{why} / {text}"\nmatch = "T={text} W={why}"')
    [shot] = proxy.account("T=my text W=my reason")["shots"]
    row = next(row for row in POOL if row[0] == shot)
    assert upstream.received[0].messages[1]["content"] == f"T={row[1]} W={row[4]}"
    assert proxy.ledger()[0]["text"] == "my reason / my text"


@pytest.mark.parametrize(
    ("pattern", "message", "text"),
    [
        ("a{text}a", "a", None),
        ("a{text}a", "aaa", "a"),
        ("(.*) {text}", "(.*) x", "x"),
        ("(.*) {text}", "anything x", None),
        ("Ticket:\n{text}", "Ticket:\nline one\nline two", "line one\nline two"),
    ],
)
def test_a_pattern_is_plain_text(pattern, message, text):
    assert MatchPattern(pattern, None).text_in(message) == text


def test_matching_does_not_backtrack():
    """A regular expression would take the fifth power of the length, and never finish."""
    pattern = "{a} {b} {c} {d} {e}!"
    assert MatchPattern(pattern, pattern).text_in("x " * 500_000) is None
