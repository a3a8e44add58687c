"""`/v1/messages`, to a server that speaks it and to one that has only chat."""

import json
from typing import Literal

import anthropic
import pytest
from aiohttp import web
from anthropic.types import Message, RawMessageStreamEvent
from pydantic import BaseModel, TypeAdapter
from support.embedders import FakeEmbedder
from support.proxy import events_of, user
from support.upstream import stream

from fairshot_core.config import load_config
from fairshot_proxy.engine.deployment import Deployment
from fairshot_selectors.decision.rule import Rule, Weights, write_rule

TEXT = "Please send my money back for the chair"
SCHEMA = {"type": "object", "properties": {"team": {"enum": ["billing", "refund"]}}}
FORCED = {
    "tools": [{"name": "route", "input_schema": SCHEMA}],
    "tool_choice": {"type": "tool", "name": "route"},
}
ASKED = {"model": "app-model", "max_tokens": 50, "messages": user(TEXT)}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


class Ticket(BaseModel):
    team: Literal["billing", "refund"]


def as_anthropic(upstream):
    """Have the server speak only Anthropic's API, and refuse what that does."""

    def refuse(status, kind):
        error = {"type": "error", "error": {"type": kind, "message": "No."}}
        return web.json_response(error, status=status)

    async def handler(received):
        if not received.path.endswith("/messages"):
            return refuse(404, "not_found_error")
        body, said = received.body, upstream.says
        roles = {message["role"] for message in body["messages"]}
        if (
            "anthropic-version" not in received.headers
            or "system" in roles
            or "max_tokens" not in body
        ):
            return refuse(400, "invalid_request_error")
        block, opening = {"type": "text", "text": said}, {"type": "text", "text": ""}
        deltas = [{"type": "text_delta", "text": half} for half in (said[:3], said[3:])]
        if "tool_choice" in body:
            opening = {"type": "tool_use", "id": "toolu_1", "name": "route", "input": {}}
            block = opening | {"input": json.loads(said)}
            deltas = [
                {"type": "input_json_delta", "partial_json": half} for half in (said[:3], said[3:])
            ]
        usage = {"input_tokens": 800, "cache_read_input_tokens": 100, "output_tokens": 2}
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
        ending = {"stop_reason": "tool_use" if "tool_choice" in body else "end_turn"}
        if not body.get("stream"):
            return web.json_response(head | ending | {"content": [block]})
        events = [
            {"type": "message_start", "message": head | {"content": []}},
            {"type": "content_block_start", "index": 0, "content_block": opening},
            {"type": "ping"},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 2}},
            {"type": "message_stop"},
        ]
        return await stream(received, events)

    upstream.handler = handler


@pytest.fixture(params=["messages", "chat"])
def server(request, upstream):
    if request.param == "messages":
        as_anthropic(upstream)
    return request.param


def client_of(proxy, key="callers-key"):
    base_url = proxy.url.removesuffix("/v1")
    return anthropic.Anthropic(base_url=base_url, api_key=key, max_retries=0).messages


def test_a_system_prompt_and_blocks_reach_the_backend_with_the_shots(start, upstream, server):
    system = [{"type": "text", "text": "You sort tickets.", "cache_control": {"type": "ephemeral"}}]
    blocks = user([IMAGE, {"type": "text", "text": TEXT}])
    proxy = start(task="parameters = { temperature = 0, seed = 1, max_tokens = 5 }")
    raw = client_of(proxy).with_raw_response.create(**ASKED | {"messages": blocks}, system=system)
    reply = Message.model_validate_json(raw.http_response.text)
    assert (reply.content[0].text, reply.stop_reason) == ("billing", "end_turn")
    sent = upstream.received[-1].body
    assert (sent["model"], sent["max_tokens"], sent["temperature"]) == ("their-model", 50, 0)
    if server == "messages":
        assert (sent["system"], len(sent["messages"]), "seed" in sent) == (system, 9, False)
        assert sent["messages"][-1]["content"][0] == IMAGE
    else:
        assert sent["messages"][0] == {"role": "system", "content": "You sort tickets."}
        assert (
            sent["messages"][-1]["content"][0]["image_url"]["url"] == "data:image/png;base64,AAAA"
        )
    assert proxy.ledger()[0]["prompt_tokens"] == 900


@pytest.mark.parametrize("more", [{}, FORCED])
def test_a_stream_is_the_same_message_whether_relayed_or_cached(start, upstream, server, more):
    upstream.says = '{"team": "billing"}' if more else "billing"
    proxy = start()
    for cache in ("miss", "hit"):
        with client_of(proxy).stream(**ASKED, **more) as events:
            final = events.get_final_message()
        [block] = final.content
        assert (block.input == {"team": "billing"}) if more else (block.text == "billing")
        assert (final.id[:3], events.response.headers["x-fairshot-cache"]) == ("fs-", cache)
    sent = events_of(proxy.http.post(f"{proxy.url}/messages", json=ASKED | more | {"stream": True}))
    typed = [event for event in sent if event["type"] != "ping"]
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(typed)
    assert sent[-1]["fairshot"]["label"] == "billing"


def test_a_rule_changes_a_tool_call_and_a_parsed_answer(
    start, upstream, server, tmp_path, monkeypatch
):
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: FakeEmbedder())
    start()
    prompt = Deployment(load_config(tmp_path / "fairshot.toml")).setups["tickets"].prompt_hash
    by_vote = Weights(backend=0, vote=1, probe=0, offsets=(0, 0))
    write_rule(
        tmp_path / "a.rule", Rule(prompt=prompt, labels=("billing", "refund"), for_answers=by_vote)
    )
    upstream.says = '{"team": "billing"}'
    client = client_of(start('rule = "a.rule"'))
    called = client.create(**ASKED, **FORCED)
    assert (called.content[0].input, called.stop_reason) == ({"team": "refund"}, "tool_use")
    assert json.dumps(upstream.received[-1].body).count("shot0000") == 8
    assert client.parse(**ASKED, output_format=Ticket).parsed_output.team == "refund"


def test_each_server_gets_its_key_in_its_own_header(start, upstream, server, monkeypatch):
    header, form = ("x-api-key", "{}") if server == "messages" else ("authorization", "Bearer {}")
    monkeypatch.setenv("THEIR_KEY", "their-key")
    for setting, key in [
        ('api_key_env = "THEIR_KEY"', "their-key"),
        ("forward_key = true", "callers-key"),
    ]:
        client_of(start(backend=setting)).create(**ASKED)
        assert upstream.received[-1].headers[header] == form.format(key)


def test_errors_have_anthropics_shape(start, upstream, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_API_KEYS", "a-key")
    proxy = start()

    def error(kind, key="a-key", **more):
        with pytest.raises(kind) as raised:
            client_of(proxy, key).create(**ASKED | more)
        assert raised.value.body["type"] == "error"
        return raised.value.body["error"]["type"]

    assert error(anthropic.AuthenticationError, "wrong") == "authentication_error"
    assert error(anthropic.BadRequestError, messages=user(" ")) == "invalid_request_error"
    upstream.fails(429)
    assert error(anthropic.RateLimitError) == "rate_limit_error"


def after_a_tool(*blocks, result="Gold member"):
    call = {"type": "tool_use", "id": "call1", "name": "look_up", "input": {}}
    said = [{"type": "tool_result", "tool_use_id": "call1", "content": result}, *blocks]
    return [*user(TEXT), {"role": "assistant", "content": [call]}, *user(said)]


@pytest.mark.parametrize("routes", ["", 'routes = ["chat"]'])
def test_what_chat_cannot_carry_is_refused_by_name(start, upstream, routes):
    async def handler(received):
        is_chat = received.path.endswith("/completions")
        return await upstream.answer(received) if is_chat else web.Response(status=404)

    upstream.handler, client = handler, client_of(start(backend=routes))
    with pytest.raises(anthropic.BadRequestError, match="`tools`"):
        client.create(**ASKED, tools=[{"type": "web_search_20250305", "name": "web_search"}])
    with pytest.raises(anthropic.BadRequestError, match="`messages`"):
        client.create(**ASKED | {"messages": after_a_tool(result=[IMAGE])})


@pytest.mark.parametrize("text", [None, "Charged twice"])
def test_no_shot_comes_between_a_tools_call_and_its_result(start, upstream, text):
    as_anthropic(upstream)
    proxy, blocks = start("store_text = true"), [{"type": "text", "text": text}] * bool(text)
    client_of(proxy).create(**ASKED | {"messages": after_a_tool(*blocks)})
    sent = [json.dumps(message) for message in upstream.received[-1].body["messages"]]
    call, result = (at for at, message in enumerate(sent) if "call1" in message)
    assert (result - call, proxy.ledger()[0]["text"]) == (1, text or TEXT)


def test_a_model_that_refuses_max_tokens_gets_its_own_name_for_it(start, upstream):
    async def handler(received):
        if "max_tokens" not in received.body:
            return await upstream.answer(received)
        error = {"message": "Unsupported parameter: 'max_tokens'.", "param": "max_tokens"}
        return web.json_response({"error": error}, status=400)

    upstream.handler = handler
    assert (
        client_of(start(backend='routes = ["chat"]')).create(**ASKED).content[0].text == "billing"
    )
    assert upstream.received[-1].body["max_completion_tokens"] >= 50


@pytest.mark.parametrize("routes", ["", 'routes = ["messages"]'])
def test_every_other_route_reaches_a_server_that_has_only_messages(start, upstream, routes):
    as_anthropic(upstream)
    proxy = start(backend=routes)
    client = proxy.client()
    system = {"role": "system", "content": "You sort tickets."}
    assert proxy.account(messages=[system, *user(TEXT)])["label"] == "billing"
    assert upstream.received[-1].body["system"] == "You sort tickets."
    assert client.responses.create(model="m", input=TEXT).output_text == "billing"
    upstream.says = '{"team": "refund"}'
    tool = {"type": "function", "function": {"name": "route", "parameters": SCHEMA}}
    reply = client.chat.completions.create(
        model="m", messages=user(TEXT), tools=[tool], tool_choice="required"
    )
    assert reply.choices[0].message.tool_calls[0].function.arguments == upstream.says
    assert reply.usage.prompt_tokens == 900
