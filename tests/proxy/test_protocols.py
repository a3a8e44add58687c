"""What every protocol does alike, through its official client. Each has a file for the rest."""

import json
from dataclasses import dataclass

import anthropic
import httpx
import openai
import pytest
from anthropic.types import Message
from openai.types import Completion, Decision, ModerationCreateResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from support.embedders import FakeEmbedder
from support.proxy import TEXT_OF, user
from support.upstream import eventually, hold_answers

TEXT = "Please send my money back for the chair"
FLAG = 'flag = "refund"\n'
TEAM = {
    "type": "choice",
    "instructions": "Which team?",
    "choices": [{"value": "billing"}, {"value": "refund"}],
}
ERRORS = (openai.APIError, anthropic.APIError)


@dataclass
class Told:
    id: str
    label: str
    fairshot: dict


def chat(client, text, **more):
    raw = client.with_raw_response.chat.completions.create(model="m", messages=user(text), **more)
    reply = ChatCompletion.model_validate_json(raw.text)
    return Told(reply.id, reply.choices[0].message.content, reply.fairshot)


def responses(client, text, **more):
    raw = client.with_raw_response.responses.create(model="m", input=text, **more)
    reply = Response.model_validate_json(raw.text)
    return Told(reply.id, reply.output_text, reply.fairshot)


def completions(client, text, **more):
    raw = client.with_raw_response.completions.create(model="m", prompt=text, **more)
    reply = Completion.model_validate_json(raw.text)
    return Told(reply.id, reply.choices[0].text, reply.fairshot)


def messages(client, text, **more):
    own = anthropic.Anthropic(
        base_url=str(client.base_url).removesuffix("v1/"), api_key=client.api_key, max_retries=0
    )
    raw = own.messages.with_raw_response.create(
        model="m", max_tokens=9, messages=user(text), **more
    )
    reply = Message.model_validate_json(raw.http_response.text)
    return Told(reply.id, reply.content[0].text, reply.fairshot)


def moderations(client, text, **more):
    raw = client.with_raw_response.moderations.create(input=text, **more)
    reply = ModerationCreateResponse.model_validate_json(raw.text)
    return Told(reply.id, "refund" if reply.results[0].flagged else "billing", reply.fairshot)


def decisions(client, text, **more):
    raw = client.with_raw_response.decisions.create(model="m", input=text, questions=[TEAM], **more)
    reply = Decision.model_validate_json(raw.text)
    return Told(reply.id, reply.answers[0].choice, reply.fairshot)


def classify(client, text, extra_headers=None, **more):
    options = more | {"headers": extra_headers or {}}
    [result] = client.post("/classify", body={"input": text}, cast_to=object, options=options)[
        "results"
    ]
    if error := result.get("error"):
        reply = httpx.Response(error["status"], request=httpx.Request("POST", "http://localhost"))
        raise openai.APIStatusError(error["message"], response=reply, body=error)
    return Told(result["id"], result["label"], result)


pytestmark = [
    pytest.mark.parametrize(
        "ask", [chat, responses, completions, messages, moderations, decisions, classify]
    ),
    pytest.mark.filterwarnings("ignore:deprecated"),
]


def generations(upstream):
    return [each for each in upstream.received if each.path.endswith(("completions", "responses"))]


def test_a_text_gets_shots_once_and_then_the_cached_answer(start, upstream, ask):
    upstream.says = "refund"
    client = start(FLAG).client()
    first, second = ask(client, TEXT), ask(client, TEXT)
    assert (first.label, second.label, first.id != second.id) == ("refund", "refund", True)
    assert (first.fairshot["cache"], second.fairshot["cache"]) == ("miss", "hit")
    [call] = generations(upstream)
    assert {TEXT_OF[shot] in json.dumps(call.body) for shot in first.fairshot["shots"]} == {True}
    assert "callers-key" not in str([each.headers for each in upstream.received])
    fresh = ask(client, TEXT, extra_headers={"cache-control": "no-cache"})
    assert (fresh.fairshot["cache"], len(generations(upstream))) == ("bypass", 2)


def test_feedback_by_a_replys_id_gives_its_groups_recall(start, ask):
    proxy = start(FLAG)
    told = ask(proxy.client(), TEXT, extra_headers={"x-fairshot-group": "German"})
    assert proxy.feedback({"id": told.id, "label": "refund"}).status_code == 200
    assert proxy.metric("fairshot_group_recall", group="German", label="refund") == 0


def test_hanging_up_cancels_the_call(start, upstream, ask):
    client, release = start(FLAG).client(), hold_answers(upstream)
    with pytest.raises(ERRORS):
        ask(client, TEXT, timeout=0.5)
    eventually(lambda: upstream.received and all(each.cancelled for each in upstream.received))
    release.set()


def test_keys_limits_and_a_backends_error(start, upstream, ask, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_API_KEYS", "a-key")
    monkeypatch.setenv("FAIRSHOT_METRICS_KEYS", "a-scrapers")
    proxy = start(FLAG, rest="[limits]\ntask_body_bytes = 2000")

    def status(key, text):
        with pytest.raises(ERRORS) as refused:
            ask(proxy.client(api_key=key), text)
        return refused.value.status_code

    assert [status("wrong", TEXT), status("a-scrapers", TEXT)] == [401, 403]
    assert (status("a-key", "x" * 2001), upstream.received) == (413, [])
    assert ask(proxy.client(api_key="a-key"), TEXT).label == "billing"
    upstream.fails(429)
    assert status("a-key", "Another text") == 429
    assert "a-key" not in str([each.headers for each in upstream.received])


def test_the_pool_answers_with_no_backend(start, upstream, ask, monkeypatch):
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: FakeEmbedder())
    told = ask(start(FLAG + 'ask = "never"').client(), TEXT)
    assert (told.label, told.fairshot["source"], upstream.received) == ("refund", "pool", [])
    assert 0.5 < told.fairshot["confidence"] <= 1
