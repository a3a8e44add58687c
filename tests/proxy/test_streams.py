import asyncio
import threading

import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from support import upstream as wire
from support.proxy import LABEL_OF, TEXT_OF, events_of, user

from fairshot_proxy.wire import sse


def test_events_are_relayed_as_they_arrive(start, upstream):
    go_on = threading.Event()
    upstream.streams(
        [wire.chunk({"content": "ref"}), go_on, wire.chunk({"content": "und"}, "stop"), "[DONE]"]
    )
    stream = start().client().chat.completions.create(model="m", messages=user("x"), stream=True)
    first = next(stream)
    assert (first.choices[0].delta.content, upstream.received[0].cancelled) == ("ref", False)
    assert "x-fairshot-label" not in stream.response.headers
    go_on.set()
    [last] = stream
    assert first.id == last.id == stream.response.headers["x-fairshot-id"]
    assert last.fairshot["label"] == "refund"


@pytest.mark.parametrize("task", ["", 'reply = "label"'])
def test_a_stream_is_valid_on_a_miss_and_on_a_hit(start, task):
    proxy = start(task)
    for cache in ("miss", "hit"):
        reply = proxy.post(stream=True, n=2, stream_options={"include_usage": True})
        assert reply.headers["content-type"] == "text/event-stream"
        assert reply.text.endswith("data: [DONE]\n\n")
        events = events_of(reply)
        choices = [it for event in events for it in ChatCompletionChunk(**event).choices]
        for index in (0, 1):
            own = [it for it in choices if it.index == index]
            assert [it.delta.role for it in own if it.delta.role] == ["assistant"]
            assert "".join(it.delta.content or "" for it in own) == "billing"
            assert [it.finish_reason for it in own if it.finish_reason] == ["stop"]
        assert ["fairshot" in event for event in events].index(True) == len(events) - 1
        assert events[-1]["usage"] == wire.USAGE
        assert events[-1]["fairshot"]["cache"] == cache


def test_reply_label_buffers_the_stream(start, upstream):
    upstream.says = "I would say Refund."
    reply = start('reply = "label"').post(stream=True)
    said = "".join(it["choices"][0]["delta"].get("content") or "" for it in events_of(reply))
    assert said == reply.headers["x-fairshot-label"] == "refund"


def test_azures_extra_chunks_are_relayed(start, upstream):
    opening = {"id": "", "object": "", "created": 0, "model": "", "choices": []}
    upstream.streams([opening, wire.chunk({"content": "refund"}, "stop"), wire.chunk({})])
    proxy = start()
    assert events_of(proxy.post(stream=True))[-1]["fairshot"]["label"] == "refund"
    assert proxy.post().json()["model"] == "their-model"


def test_a_backend_that_cannot_stream_still_gives_a_stream(start, upstream):
    upstream.sends(wire.chat("refund"))
    assert events_of(start().post(stream=True))[-1]["fairshot"]["label"] == "refund"


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ([], "before the answer was finished"),
        (["{not json"], "something other than JSON"),
        ([{"error": {"message": "The model fell over."}}], "The model fell over."),
    ],
)
def test_a_stream_that_breaks_raises_in_the_client(start, upstream, ending, message):
    upstream.streams([wire.chunk({"content": "refund"}), *ending])
    proxy = start()
    with pytest.raises(openai.APIError, match=message):
        list(proxy.client().chat.completions.create(model="m", messages=user("x"), stream=True))
    assert [(row["outcome"], row["label"]) for row in proxy.ledger()] == [("error", None)]


def test_events_are_found_wherever_the_network_cuts():
    sent = ': ping\r\n\r\nevent: x\r\ndata: {"a":\r\ndata: "é"}\r\n\r\ndata: [DONE]'.encode()

    async def read(size):
        async def chunks():
            for offset in range(0, len(sent), size):
                yield sent[offset : offset + size]

        return [data async for data in sse.data_of(chunks())]

    for size in range(1, len(sent)):
        assert asyncio.run(read(size)) == ['{"a":\n"é"}'.encode(), b"[DONE]"]


def test_a_response_gets_shots_by_the_same_route(start, upstream):
    client = start("k = 1").client()
    response = client.responses.create(model="m", instructions="Be brief.", input="Help")
    [shot] = response.fairshot["shots"]
    [received] = upstream.received
    assert (received.path, received.body["instructions"]) == ("/v1/responses", "Be brief.")
    assert received.messages[-1]["content"].endswith("label only.\n\nText: Help\nAnswer:")
    assert received.messages[:-1] == [
        {"type": "message", "role": "user", "content": f"Text: {TEXT_OF[shot]}\nAnswer:"},
        {"type": "message", "role": "assistant", "content": LABEL_OF[shot]},
    ]
    assert (response.output_text, response.fairshot["label"]) == ("billing", "billing")


@pytest.mark.parametrize("backend", ["", 'routes = ["chat"]'])
def test_response_streams_are_valid_on_a_miss_and_on_a_hit(start, upstream, backend):
    upstream.says = "Refund, I think."
    proxy = start('reply = "label"', backend=backend)
    for cache in ("miss", "hit"):
        reply = proxy.http.post(f"{proxy.url}/responses", json={"input": "x", "stream": True})
        events = TypeAdapter(list[ResponseStreamEvent]).validate_python(events_of(reply))
        assert [it.sequence_number for it in events] == list(range(len(events)))
        final = events[-1].response
        assert (final.output_text, final.fairshot["cache"]) == ("refund", cache)
        assert events[0].response.id == final.id == reply.headers["x-fairshot-id"]
    Response.model_validate(proxy.http.post(f"{proxy.url}/responses", json={"input": "x"}).json())


def test_a_response_stream_that_breaks_raises_in_the_client(start, upstream):
    upstream.streams(wire.response_events("refund", {})[:-1])
    with pytest.raises(openai.APIError, match="before the answer was finished"):
        list(start().client().responses.create(model="m", input="x", stream=True))


def test_a_responses_id_takes_feedback_and_still_works_upstream(start, upstream):
    proxy = start()
    first = proxy.client().responses.create(model="m", input="x")
    assert proxy.feedback({"id": first.id, "label": "refund"}).status_code == 200
    for root in (proxy.url, f"{proxy.origin}/v1"):
        client = proxy.client(base_url=root)
        client.responses.create(model="m", input="y", previous_response_id=first.id)
        assert upstream.received[-1].body["previous_response_id"] == "resp_upstream"
    proxy.http.get(f"/v1/responses/{first.id}")
    assert upstream.received[-1].path == "/v1/responses/resp_upstream"


@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize("backend", ["", 'routes = ["chat"]'])
def test_legacy_completions(start, upstream, backend):
    client = start('k = 1\ninstruction = "Sort."', backend=backend).client()
    chunks = list(client.completions.create(model="m", prompt=["Help"], stream=True))
    assert "".join(it.choices[0].text for it in chunks) == "billing"
    [shot] = chunks[-1].fairshot["shots"]
    expected = f"Sort.\n\nText: {TEXT_OF[shot]}\nAnswer: {LABEL_OF[shot]}\n\nText: Help\nAnswer:"
    assert upstream.received[0].last_text == expected
    whole = Completion.model_validate(
        client.completions.create(model="m", prompt=["Help"]).to_dict()
    )
    assert (whole.choices[0].text, whole.fairshot["cache"]) == ("billing", "hit")


@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize("fields", [{"prompt": "x", "echo": True}, {"prompt": ["x", "y"]}])
def test_echo_and_batches_are_refused_on_a_task(start, upstream, fields):
    with pytest.raises(openai.BadRequestError, match=r"echo|one text a request"):
        start().client().completions.create(model="m", **fields)
    assert upstream.received == []


def test_a_missing_route_is_noticed_and_chat_takes_its_place(start, upstream):
    async def only_chat(received):
        if received.path.endswith("/responses"):
            return wire.web.Response(status=404, text="404 page not found")
        return await upstream.answer(received)

    upstream.handler = only_chat
    client = start("k = 0").client()
    for text in ("one", "two"):
        response = client.responses.create(model="m", input=text, max_output_tokens=16)
        assert (response.output_text, response.usage.input_tokens) == ("billing", 900)
    assert [it.path.split("/")[2] for it in upstream.received] == ["responses", "chat", "chat"]
    assert upstream.received[-1].body["max_tokens"] == 16
    with pytest.raises(openai.NotFoundError):
        client.responses.create(model="m", input="x", previous_response_id="resp_1")


def test_one_404_does_not_take_the_route_away(start, upstream):
    async def handler(received):
        if b"gone" in received.content and received.path.endswith("/responses"):
            return wire.web.json_response({"error": {"message": "No such item."}}, status=404)
        return await upstream.answer(received)

    upstream.handler = handler
    responses = start().client().responses
    responses.create(model="m", input="gone")
    assert responses.create(model="m", input="x", previous_response_id="resp_1").output_text


def test_a_stream_ends_at_its_mark_and_is_stored_only_if_it_said_so(start, upstream):
    never = threading.Event()
    upstream.streams([wire.chunk({"content": "refund"}), "[DONE]", never])
    proxy = start(backend="timeout = 10")
    for _ in range(2):
        account = events_of(proxy.post(stream=True))[-1]["fairshot"]
        assert (account["label"], account["cache"]) == ("refund", "miss")
    never.set()


def test_a_response_from_the_cache_repeats_its_own_request(start, upstream, tmp_path):
    async def echoing(received):
        repeated = {name: received.body.get(name) for name in ("user", "metadata", "instructions")}
        return wire.web.json_response(wire.response("refund", {}) | repeated)

    upstream.handler = echoing
    create = start().client().responses.create
    request = {"model": "m", "input": "x", "instructions": "Private words."}
    create(**request, user="alice", metadata={"name": "alice"})
    hit = create(**request, user="bob")
    assert (hit.user, hit.metadata, hit.instructions) == ("bob", None, "Private words.")
    stored = b"".join(it.read_bytes() for it in tmp_path.glob(".fairshot/cache/cache.db*"))
    assert b"refund" in stored
    assert b"alice" not in stored
    assert b"Private words" not in stored


def test_a_background_response_is_refused(start):
    with pytest.raises(openai.BadRequestError, match="background"):
        start().client().responses.create(model="m", input="x", background=True)
