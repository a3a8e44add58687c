"""A multi-label task in the proxy: its prompt, how its answers are read, and its replies."""

import json
import math

import pytest
from aiohttp import web
from support.embedders import FakeEmbedder
from support.proxy import events_of, write_config

from fairshot_core.config import load_config
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.prompts.sets import SetReader
from fairshot_proxy.prompts.vocabulary import Vocabulary
from fairshot_proxy.wire.base import Answer
from fairshot_selectors.decision.rule import Calibration, Rule, Weights, write_rule

LABELS = ["hate", "spam", "threat"]
POSTS = [
    ("1", "You are vile", "hate"),
    ("2", "Buy now, vile people", "spam;hate"),
    ("3", "Nice day", ""),
    ("4", "I will find you", "threat"),
]
TASK = f"multi_label = true\nlabels = {json.dumps(LABELS)}\n"
ARRAY = {"labels": {"type": "array", "items": {"enum": ["Hate", "Spam", "Threat"]}}}
FLAGS = {f"is_{label}": {"type": "boolean"} for label in LABELS}


def schema(properties):
    described = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": described}}


def read(text, labels=LABELS, **more):
    return SetReader(Vocabulary(labels, multi_label=True)).read(Answer(text, **more))


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("Spam, hate", "hate;spam"),
        ("**Labels:** threat; spam, and hate.", "hate;spam;threat"),
        ("Labels:\n- spam\n- threat", "spam;threat"),
        ("1. spam\n2. hate", "hate;spam"),
        ("The text contains both hate and spam.", "hate;spam"),
        ("spam, but not hate", "spam"),
        ("Not hate or threat, but spam.", "spam"),
        ("Spam. It is not hate.", "spam"),
        ("spam\nThe post is spam since it sells pills.", "spam"),
        ("spam\n\nText: more\nAnswer: hate", "spam"),
        ("<think>hate?</think>spam", "spam"),
        ("hate: no\nspam: yes\nthreat: no", "spam"),
        ('```json\n["spam", "Hate"]\n```', "hate;spam"),
        ("['spam', 'hate']", "hate;spam"),
        ('{"labels": ["spam"], "reason": "It is no hate."}', "spam"),
        ('{"hate": true, "spam": false, "threat": true}', "hate;threat"),
        ('{"harms": {"hate": false, "spam": false, "threat": false}}', ""),
        *((text, "") for text in ("None.", "[]", "No labels apply.", '{"labels": ["none"]}')),
        ("None. The text is not harmful.", ""),
    ],
)
def test_a_set_is_read_in_each_form(text, cell):
    assert read(text) == cell


@pytest.mark.parametrize(
    "text",
    [
        *("", "not spam", "spam or hate", "spam/hate", "spam, maybe hate", "spam, phishing"),
        *("spam\nphishing", "spam, none", "spam, nicht hate", "spam?", "spam, not spam"),
        *("spam, not hate, threat", "spam, no hate and threat", "spam, non-hate", "spam-free"),
        *("Not: spam", "Absent labels: hate", "Possible labels: hate, spam", "hate: no"),
        *("Spam. There is hate in it too.", "Spam. Wait, no.", "hate, spam\nThe first is wrong."),
        *("Spam. It is not spam.", "None. The text is spam.", "None. The text cannot be read."),
        *('["spam", "phishing"]', '{"hate": false}', '{"hate": true, "phishing": true}'),
        *('{"excluded": ["hate"]}', '{"labels": null}', '{"labels": ["spam"', "[true]"),
        *('{"errors": []}', '{"links": [], "verdict": "bad"}', '{"labels": ["spam"]} and hate'),
        *("[null]", '{"warnings": []}', "Threats: none", "Dismissed: hate", "Choices: hate, spam"),
        *("None. There is no text provided.", "None, because it is not in English."),
        *('{"labels": [], "error": "Too long."}', '{"labels": [], "refusal": true}'),
        *('{"labels": ["spam"], "also": ["hate"]}', '{"labels": [], "is_hate": true}'),
    ],
)
def test_a_doubtful_answer_gives_no_set(text):
    assert read(text) is None


def test_a_list_that_was_cut_off_may_have_gone_on():
    assert read("spam", cut_off=True) is None


def test_labels_may_hold_what_joins_a_list():
    labels = ["arts", "arts and crafts", "food, drink", "none"]
    assert read("Arts and crafts, food, drink", labels) == "arts and crafts;food, drink"
    assert (read("none", labels), read("no labels", labels)) == ("none", "")


def shown(upstream):
    messages = upstream.received[-1].body["messages"]
    return sorted(each["content"] for each in messages if each["role"] == "assistant")


@pytest.mark.parametrize(
    ("said", "labels", "header"),
    [("spam and hate", ["hate", "spam"], "hate,spam"), ("None", [], "")],
)
def test_one_call_with_shots_of_sets_gives_the_labels(start, upstream, said, labels, header):
    upstream.says = lambda _: said
    proxy = start(TASK, pool=POSTS)
    reply = proxy.post("A post")
    field = reply.json()["fairshot"]
    assert (field["label"], field["labels"], field["status"]) == (None, labels, "ok")
    assert reply.headers["x-fairshot-labels"] == header
    assert "x-fairshot-label" not in reply.headers
    assert shown(upstream) == ["hate", "hate, spam", "none", "threat"]
    assert "Several may apply, or none." in upstream.received[0].body["messages"][0]["content"]
    assert (proxy.account("A post")["cache"], len(upstream.received)) == ("hit", 1)
    assert events_of(proxy.post("Another", stream=True))[-1]["fairshot"]["labels"] == labels
    assert proxy.http.get("/tasks/tickets").json()["multi_label"] is True


def test_a_bare_reply_has_the_cell_or_none(start, upstream):
    proxy = start(TASK + 'reply = "label"', pool=POSTS)
    for said, sent in (("Spam and hate.", "hate;spam"), ("No labels apply.", "none")):
        upstream.says = lambda _, said=said: said
        assert proxy.post(said).json()["choices"][0]["message"]["content"] == sent


@pytest.mark.parametrize(
    ("properties", "both"),
    [
        (ARRAY, {"labels": ["Hate", "Spam"]}),
        (FLAGS, {"is_hate": True, "is_spam": True, "is_threat": False}),
    ],
)
def test_shots_take_the_shape_of_the_request(start, upstream, properties, both):
    upstream.says = lambda _: json.dumps(both)
    field = start(TASK, pool=POSTS).account(response_format=schema(properties))
    assert field["labels"] == ["hate", "spam"]
    assert both in list(map(json.loads, shown(upstream)))


@pytest.mark.parametrize(
    "field",
    [
        {"enum": LABELS},
        {"type": "string"},
        ARRAY["labels"] | {"maxItems": 1},
        {"type": "array", "items": {"properties": {"name": {"enum": LABELS}}}},
    ],
)
def test_a_schema_that_cannot_hold_a_set_is_refused(start, upstream, field):
    reply = start(TASK, pool=POSTS).post(response_format=schema({"label": field}))
    assert (reply.status_code, upstream.received) == (400, [])
    assert "Ask for an array of label names" in reply.json()["error"]["message"]


def test_a_decisions_backend_is_asked_a_predicate_for_each_label(start, upstream):
    chances = {"hate": 0.9, "spam": 0.2, "threat": 0.6}

    async def handler(received):
        answers = [
            {"type": each["type"], "name": each["name"], "probability": chances[each["name"]]}
            for each in received.body["questions"]
        ]
        return web.json_response({"answers": answers})

    upstream.handler = handler
    proxy = start(TASK + 'flag = ["threat"]', pool=POSTS, backend='routes = ["decisions"]')
    reply = proxy.post(response_format=schema(ARRAY)).json()
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"labels": ["Hate", "Threat"]}
    assert (reply["fairshot"]["scores"], len(upstream.received)) == (chances, 1)

    [result] = proxy.http.post("/v1/classify", json={"input": "A post"}).json()["results"]
    assert (result["label"], result["labels"]) == (None, ["hate", "threat"])
    [result] = proxy.http.post(f"{proxy.url}/moderations", json={"input": "A"}).json()["results"]
    assert result["flagged"]
    assert {label: result["category_scores"][label] for label in LABELS} == chances
    assert [result["categories"][label] for label in LABELS] == [True, False, True]
    asked = {"input": "A post", "questions": [{"type": "predicate", "name": "spam"}]}
    [answer] = proxy.http.post(f"{proxy.url}/decisions", json=asked).json()["answers"]
    assert answer["probability"] == 0.2


@pytest.fixture
def ruled(start, upstream, tmp_path, monkeypatch):
    """Start a task whose rule ignores all evidence, and gives each label these log-odds."""
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: FakeEmbedder())

    def ruled(*offsets, task=""):
        config = write_config(tmp_path, upstream.url, task=TASK + task, pool=POSTS)
        prompt = Deployment(load_config(config)).setups["tickets"].prompt_hash
        calibration = Calibration(slope=1, offsets=(0, 0, 0), whole=(1, 0))
        fixed = Weights(backend=0, vote=0, probe=0, offsets=offsets, calibration=calibration)
        weights = dict.fromkeys(("for_answers", "for_silence", "pool_alone"), fixed)
        rule = Rule(prompt=prompt, labels=tuple(LABELS), multi_label=True, **weights)
        write_rule(tmp_path / "a.rule", rule)
        return start(f'{TASK}{task}\nrule = "a.rule"', pool=POSTS)

    return ruled


NINE = math.log(9)
REASONED = ARRAY | {"reason": {"type": "string"}, "confidence": {"type": "number"}}


def test_a_changed_set_is_written_in_the_shape_of_the_answer(ruled, upstream):
    proxy = ruled(NINE, -NINE, NINE)
    reason = "Decided from labelled examples."
    for properties, said, sent in [
        (None, "It is spam.", "hate, threat"),
        (None, "none", "hate, threat"),
        (None, "Who knows?", "hate, threat"),
        (None, ["spam"], ["hate", "threat"]),
        (None, {"labels": []}, {"labels": ["hate", "threat"]}),
        (
            FLAGS,
            dict.fromkeys(FLAGS, False),
            {"is_hate": True, "is_spam": False, "is_threat": True},
        ),
        (
            REASONED,
            {"labels": ["Spam"], "reason": "It sells.", "confidence": 0.99},
            {"labels": ["Hate", "Threat"], "reason": reason, "confidence": 0.729},
        ),
    ]:
        said, sent = (each if isinstance(each, str) else json.dumps(each) for each in (said, sent))
        upstream.says = lambda _, said=said: said
        shape = {"response_format": schema(properties)} if properties else {}
        reply = proxy.post(said, **shape).json()
        assert reply["choices"][0]["message"]["content"] == sent
        assert reply["fairshot"]["labels"] == ["hate", "threat"]
    assert reply["fairshot"]["confidence"] == pytest.approx(0.9**3)
    assert reply["fairshot"]["rule"] == {
        "changed": True,
        "backend_label": None,
        "backend_labels": ["spam"],
        "scores": pytest.approx({"hate": 0.9, "spam": 0.1, "threat": 0.9}),
    }


@pytest.mark.parametrize("rest", [{"flagged": False}, {"clean": True}, {"odds": [0.1, 0, 0]}])
def test_a_set_stands_if_the_rest_of_the_answer_depends_on_it(ruled, upstream, rest):
    upstream.says = lambda _: json.dumps({"labels": []} | rest)
    field = ruled(NINE, -NINE, -NINE).account()
    assert (field["labels"], field["warnings"]) == ([], ["rule_skipped"])
    assert field["confidence"] == pytest.approx(0.1 * 0.9 * 0.9)


@pytest.mark.parametrize("task", ["", 'ask = "never"', 'on_error = "pool"'])
def test_none_is_a_decision_on_every_route(ruled, upstream, task):
    async def down(_):
        return web.json_response({"error": {"message": "Down."}}, status=500)

    upstream.says = lambda _: "spam"
    if "on_error" in task:
        upstream.handler = down
    proxy = ruled(-NINE, -NINE, -NINE, task=f"{task}\nunsure_below = 0.8")
    field = proxy.account()
    assert (field["labels"], field["status"]) == ([], "unsure")
    streamed = events_of(proxy.post("Streamed", stream=True))
    pieces = [each["choices"][0]["delta"].get("content") or "" for each in streamed]
    assert "".join(pieces) == "none"
    assert proxy.client().responses.create(model="m", input="Other").output_text == "none"
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "More"}]}
    [block] = proxy.http.post(f"{proxy.url}/messages", json=body).json()["content"]
    assert block["text"] == "none"
    assert bool(upstream.received) == ("never" not in task)


def test_the_pool_answers_a_forced_tool(ruled):
    parameters = schema(FLAGS)["json_schema"]["schema"]
    tool = {"type": "function", "function": {"name": "judge", "parameters": parameters}}
    proxy = ruled(-NINE, NINE, -NINE, task='ask = "never"')
    reply = proxy.post(tools=[tool], tool_choice="required").json()
    [call] = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == dict.fromkeys(FLAGS, False) | {
        "is_spam": True
    }


@pytest.mark.parametrize(
    ("hate", "task", "status", "flagged"),
    [(-NINE, "", 502, None), (NINE, "", 200, True), (-NINE, 'on_error = "pool"', 200, False)],
)
def test_the_pools_guess_clears_no_text_unless_that_was_asked_for(
    ruled, upstream, hate, task, status, flagged
):
    upstream.says = lambda _: "I cannot help with that."
    proxy = ruled(hate, -NINE, -NINE, task=f'flag = "hate"\n{task}')
    reply = proxy.http.post(f"{proxy.url}/moderations", json={"input": "A post"})
    assert reply.status_code == status
    assert reply.json().get("results", [{}])[0].get("flagged") is flagged


def test_a_filtered_text_is_flagged_whatever_the_pool_says(ruled, upstream):
    async def handler(received):
        status = 404 if received.path.endswith("/moderations") else 400
        return web.json_response({"error": {"code": "content_filter"}}, status=status)

    upstream.handler = handler
    proxy = ruled(-NINE, -NINE, -NINE, task='flag = "hate"\non_error = "pool"')
    [result] = proxy.http.post(f"{proxy.url}/moderations", json={"input": "Bad"}).json()["results"]
    assert (result["flagged"], result["fairshot"]["labels"]) == (True, [])
