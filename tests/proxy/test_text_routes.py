"""`/v1/classify`, `/v1/moderations` and `/v1/decisions`, beyond what all protocols share."""

import asyncio
import json
import re

import openai
import pytest
from aiohttp import web
from openai.types import Decision, ModerationCreateResponse
from support.embedders import FakeEmbedder
from support.proxy import user, write_config

import fairshot
from fairshot_core.config import load_config
from fairshot_proxy.engine.deployment import Deployment
from fairshot_selectors.decision.rule import Rule, Weights, write_rule

POSTS = [("1", "You are vile", "Hate"), ("2", "Buy now", "spam"), ("3", "Nice day", "fine")]
FLAG = 'flag = ["hate", "spam"]'
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TEAM = {
    "type": "choice",
    "name": "team",
    "instructions": "Which team?",
    "choices": [{"value": "Refund"}, {"value": "Billing"}],
}
RUDE = {"type": "predicate", "name": "rude", "instructions": "Is it rude?"}
SYSTEM = {"role": "system", "content": "Answer for the second order only."}
USAGE = {"input_tokens": 40, "output_tokens": 0}


def last_word(received):
    return re.findall(r"Text: (.*)|$", received.last_text)[0].rpartition(" ")[2]


def with_route(upstream, route, answer):
    async def handler(received):
        if received.path.endswith(route):
            return web.json_response(answer(received.body))
        return await upstream.answer(received)

    upstream.handler = handler


def classify(proxy, given, **more):
    return proxy.http.post("/v1/classify", json={"input": given, **more})


def test_results_keep_their_order_and_one_failure_spares_the_rest(start, upstream):
    async def handler(received):
        if "Fail" in received.last_text:
            return web.json_response({"error": {"message": "Down."}}, status=500)
        await asyncio.sleep(0.1 * ("slow" in received.last_text))
        return await upstream.answer(received)

    upstream.handler, upstream.says = handler, last_word
    proxy = start()
    own = {"text": "A billing", "group": {"lang": "de"}, "reference": 7}
    given = ["A slow refund", "Fail", " ", {"txt": "x"}, own, "No idea", {"text": "x", "group": []}]
    results = classify(proxy, given).json()["results"]
    assert [each.get("label") for each in results] == [
        "refund",
        None,
        None,
        None,
        "billing",
        None,
        None,
    ]
    assert [each.get("error", {}).get("status") for each in results] == [
        None,
        500,
        400,
        400,
        None,
        None,
        400,
    ]
    assert results[5]["status"] == "unparsed"
    row = next(row for row in proxy.ledger() if row["id"] == results[4]["id"])
    assert (row["groups"], row["reference"]) == ('{"lang":"de"}', "7")


def test_a_thousand_texts_reach_the_backend_a_few_at_a_time(start, upstream):
    at_once, most = set(), []

    async def handler(received):
        at_once.add(id(received))
        most.append(len(at_once))
        await asyncio.sleep(0.005)
        at_once.remove(id(received))
        return await upstream.answer(received)

    upstream.handler, proxy = handler, start()
    results = classify(proxy, [f"Text {number}" for number in range(1000)]).json()["results"]
    assert (len({each["id"] for each in results}), 1 < max(most) <= 16) == (1000, True)
    assert "classify_items = 1000" in classify(proxy, ["x"] * 1001).text


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({}, 400),
        ({"input": "x", "tsak": "t"}, 400),
        ({"input": "x", "task": "nope"}, 404),
        ([], 400),
    ],
)
def test_a_request_that_is_wrong_as_a_whole_is_refused(start, body, status):
    assert start().http.post("/v1/classify", json=body).status_code == status


def test_an_address_and_a_body_may_not_name_two_tasks(start):
    proxy, body = start(), {"input": "x", "task": "other"}
    assert proxy.http.post(f"{proxy.url}/classify", json=body).status_code == 400


def test_a_bare_text_is_asked_in_the_applications_own_words(start, upstream, tmp_path):
    system = {"role": "system", "content": "You sort tickets."}
    request = {"messages": [system, {"role": "user", "content": "Ticket: {text}"}]}
    (tmp_path / "request.json").write_text(json.dumps(request))
    proxy = start('request = "request.json"\nmatch = "Ticket: {text}"\nstore_text = true')
    classify(proxy, "Where is {it}?")
    sent = upstream.received[0].messages
    assert (sent[0], sent[-1]["content"].endswith("Ticket: Where is {it}?")) == (system, True)
    assert proxy.ledger()[0]["text"] == "Where is {it}?"


def test_python_decides_one_text_at_a_time_without_a_server(tmp_path, upstream):
    config = write_config(tmp_path, upstream.url)
    with fairshot.Classifier("tickets", config) as tickets:
        first = tickets.classify("Charged twice", group={"lang": "en"})
        tickets.feedback(first.id, "refund")
        assert (first.label, first.labels, first.status) == ("billing", ["billing"], "ok")
        assert tickets.classify("Charged twice").details["cache"] == "hit"
        with pytest.raises(fairshot.FairshotError, match="no text"):
            tickets.classify(" ")
    with pytest.raises(fairshot.FairshotError, match="closed"):
        tickets.classify("Too late")


def moderate(proxy, given):
    raw = proxy.client().with_raw_response.moderations.create(input=given)
    ModerationCreateResponse.model_validate_json(raw.text)
    return json.loads(raw.text)


def test_categories_that_nobody_checked_are_listed_as_such(start, upstream):
    upstream.says = last_word
    reply = moderate(start(FLAG, pool=POSTS), ["So hate", "So fine", "So spam"])
    assert [result["flagged"] for result in reply["results"]] == [True, False, True]
    first = reply["results"][0]
    assert [name for name, applies in first["categories"].items() if applies] == ["hate"]
    assert (first["category_scores"]["hate"], first["categories"]["spam"]) == (1, False)
    assert first["category_applied_input_types"]["violence"] == []
    unchecked = reply["fairshot"]["unchecked"]
    assert (len(unchecked), "violence" in unchecked, "hate" in unchecked) == (12, True, False)


def test_the_backends_own_moderation_fills_in_the_rest_but_not_the_tasks_own(start, upstream):
    def theirs(body):
        seen = "data:" in str(body["input"])
        found = {"hate": True, "violence": "kill" in str(body["input"])}
        result = {
            "categories": found,
            "category_scores": {"hate": 0.9, "violence": 0.4},
            "category_applied_input_types": {"hate": ["text"], "violence": ["text"]}
            | ({"sexual": ["image"]}),
        }
        result["categories"] |= {"sexual": seen}
        return {"results": [result]}

    upstream.says = "fine"
    with_route(upstream, "/moderations", theirs)
    proxy = start(FLAG, pool=POSTS)
    [calm], [violent] = (moderate(proxy, text)["results"] for text in ("Hello", "I kill"))
    assert (calm["flagged"], calm["categories"]["hate"], violent["flagged"]) == (False, False, True)
    assert violent["category_scores"]["violence"] == 0.4
    assert {"violence", "harassment"} & set(calm["fairshot"]["unchecked"]) == {"harassment"}
    assert moderate(proxy, [{"type": "text", "text": "Hello"}, IMAGE])["results"][0]["flagged"]


def test_the_backends_flag_stands_without_a_category(start, upstream):
    upstream.says = "fine"
    with_route(upstream, "/moderations", lambda body: {"results": [{"flagged": True}]})
    assert moderate(start(FLAG, pool=POSTS), "Hello")["results"][0]["flagged"]


def test_what_could_not_be_judged_never_passes_for_harmless(start, upstream):
    proxy = start(FLAG, pool=POSTS)
    upstream.says = "I would rather not say."
    for given, status in [("Hm", 502), ([IMAGE], 400), ([1], 400)]:
        with pytest.raises(openai.APIStatusError) as refused:
            moderate(proxy, given)
        assert refused.value.status_code == status
    proxy = start(FLAG, pool=POSTS, backend='routes = ["chat"]')
    upstream.fails(400, {"error": {"code": "content_filter", "message": "Blocked."}})
    [result] = moderate(proxy, "Blocked")["results"]
    assert (result["flagged"], "hate" in result["fairshot"]["unchecked"]) == (True, True)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("moderations", {"input": "Hello"}),
        ("decisions", {"model": "m", "input": "Hello", "questions": [RUDE]}),
        (
            "decisions",
            {"model": "m", "input": [{"role": "user", "content": "a"}] * 2, "questions": [TEAM]},
        ),
        ("decisions", {"model": "m", "input": [SYSTEM, *user("a")], "questions": [TEAM]}),
        (
            "decisions",
            {"model": "m", "input": "a", "questions": [TEAM | {"instructions": [IMAGE]}]},
        ),
    ],
)
def test_what_the_task_cannot_answer_passes_through_as_it_came(start, upstream, route, body):
    upstream.sends({"theirs": 1})
    proxy = start()
    assert proxy.http.post(f"{proxy.url}/{route}", json=body).json() == {"theirs": 1}
    assert [each.body for each in upstream.received] == [body]


def test_a_flag_must_be_a_label(start):
    with pytest.raises(fairshot.FairshotError, match=r"tasks.tickets: flag: .*'refund'"):
        start('flag = "refnud"')


def decide(proxy, questions):
    client = proxy.client().with_raw_response
    raw = client.decisions.create(model="tickets", input="Money back", questions=questions)
    return Decision.model_validate_json(raw.text)


def test_other_questions_go_to_the_backend_and_answers_keep_their_order(start, upstream):
    proxy, refund = start(), RUDE | {"name": "refund"}
    with pytest.raises(openai.BadRequestError, match=r"questions\[1\]"):
        decide(proxy, [TEAM, RUDE])
    rude = {"type": "predicate", "name": "rude", "probability": 0.25}
    with_route(upstream, "/decisions", lambda body: {"answers": [rude], "usage": USAGE})
    reply = decide(start(), [refund, RUDE, TEAM])
    assert [answer.name for answer in reply.answers] == ["refund", "rude", "team"]
    assert [answer.probability for answer in reply.answers[:2]] == [0, 0.25]
    assert (reply.answers[2].choice, reply.usage.input_tokens) == ("Billing", 940)
    [*_, sent] = (each.body for each in upstream.received if each.path.endswith("/decisions"))
    assert (sent["questions"], sent["model"]) == ([RUDE], "their-model")
    start().client().decisions.create(model="their-best", input="Hi", questions=[TEAM, RUDE])
    [*_, sent] = (each.body for each in upstream.received if each.path.endswith("/decisions"))
    assert sent["model"] == "their-best"


def test_as_a_backends_route_its_probabilities_feed_the_rule(
    start, upstream, tmp_path, monkeypatch
):
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: FakeEmbedder())
    shares = [{"value": "billing", "probability": 0.599}, {"value": "refund", "probability": 0.399}]
    answer = {"type": "choice", "choice": "billing", "confidence": 0.6, "probabilities": shares}
    with_route(upstream, "/decisions", lambda body: {"answers": [answer], "usage": USAGE})
    routes = 'routes = ["decisions"]'
    setup = Deployment(load_config(write_config(tmp_path, upstream.url, backend=routes))).setups[
        "tickets"
    ]
    rule = Rule(
        prompt=setup.prompt_hash,
        labels=("billing", "refund"),
        for_answers=Weights(backend=9, vote=0, probe=0, offsets=(0, 0)),
        for_probabilities=Weights(backend=-1, vote=0, probe=0, offsets=(0, 0)),
    )
    write_rule(tmp_path / "a.rule", rule)
    proxy = start('rule = "a.rule"', backend=routes)

    [choice] = decide(proxy, [TEAM]).answers
    assert (choice.choice, choice.confidence) == ("Refund", pytest.approx(0.6))
    assert [each.probability for each in choice.probabilities] == pytest.approx([0.6, 0.4])
    told = proxy.account("By chat")
    assert (told["label"], told["scores"]) == ("refund", {"billing": 0.599, "refund": 0.399})
    sent = upstream.received[-1].body
    assert (len(sent["input"]), len(sent["questions"][0]["choices"])) == (
        10,
        2,
    )  # An instruction, four shots and the text.


@pytest.mark.slow
def test_litellm_takes_it_for_openais_moderation(start, upstream):
    from fairshot_proxy.backends.provider import import_litellm

    upstream.says = "hate"
    proxy = start(FLAG, pool=POSTS)
    asking = import_litellm().amoderation(
        "Vile", "omni-moderation-latest", "unused", api_base=proxy.url
    )
    assert asyncio.run(asking).results[0].flagged
