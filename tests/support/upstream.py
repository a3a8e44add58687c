"""A scriptable stand-in for an OpenAI-compatible server, on loopback.

with Upstream() as upstream:
    upstream.says = "refund"                 # or a function of the received request
    upstream.handler = ...                   # or take over: async (received) -> web.Response
    ... base_url = upstream.url ...
    upstream.received[-1].body
"""

import asyncio
import json
import socket
import threading
import time
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    content: bytes
    request: web.Request
    cancelled: bool = False

    @property
    def body(self):
        return json.loads(self.content)

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def last_text(self):
        return self.body["prompt"] if "prompt" in self.body else self.messages[-1]["content"]


class Upstream:
    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.url = f"{self.origin}/v1"
        self.reset()

    def reset(self):
        self.received = []
        self.says = "billing"
        self.delay = 0
        self.handler = None

    def fails(self, status, body=None, headers=None):
        async def handler(received):
            error = body or {"error": {"message": "It failed.", "type": "x", "code": "failed"}}
            return web.json_response(error, status=status, headers=headers)

        self.handler = handler

    def sends(self, document):
        self.fails(200, document)

    def streams(self, events):
        self.handler = lambda received: stream(received, events)

    def __enter__(self):
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *error):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=1024).start()

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        received = Received(
            request.method, request.raw_path, headers, await request.read(), request
        )
        self.received.append(received)
        try:
            await asyncio.sleep(self.delay)
            return await (self.handler or self.answer)(received)
        except asyncio.CancelledError:
            received.cancelled = True
            raise

    async def answer(self, received):
        route = received.request.path
        if route.endswith("/models"):
            model = {"id": "their-model", "object": "model", "created": 1, "owned_by": "them"}
            return web.json_response({"object": "list", "data": [model]})
        if not route.endswith(("/completions", "/responses")):
            return web.json_response({"error": {"message": "No such route."}}, status=404)
        body = received.body
        said = self.says(received) if callable(self.says) else self.says
        if route.endswith("/chat/completions"):
            whole, events = chat(said, body), chat_chunks(said, body)
        elif route.endswith("/completions"):
            whole, events = completion(said), completion_chunks(said)
        else:
            whole, events = response(said, body), response_events(said, body)
        if body.get("stream"):
            return await stream(received, events)
        return web.json_response(whole, headers={"x-request-id": "req-upstream"})


async def stream(received, events):
    """Send each event. A threading.Event among them is waited for instead."""
    reply = web.StreamResponse(
        headers={"content-type": "text/event-stream", "x-request-id": "req-upstream"}
    )
    await reply.prepare(received.request)
    for event in events:
        if isinstance(event, threading.Event):
            await asyncio.to_thread(event.wait, 20)
        else:
            data = event if isinstance(event, str) else json.dumps(event)
            await reply.write(f"data: {data}\n\n".encode())
    return reply


def hold_answers(upstream):
    """Answer only once the returned event is set."""
    release = threading.Event()

    async def handler(received):
        await asyncio.to_thread(release.wait, 20)
        return await upstream.answer(received)

    upstream.handler = handler
    return release


def eventually(condition, seconds=20):
    """Wait for something that another thread or process does, and return it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return result


USAGE = {"prompt_tokens": 900, "completion_tokens": 2, "total_tokens": 902}
_HEAD = {"id": "cmpl-upstream", "created": 1700000000, "model": "their-model"}


def _forced_tool(body):
    tools = body.get("tools")
    if isinstance(tools, list) and tools and body.get("tool_choice") not in (None, "auto", "none"):
        return tools[0].get("function", tools[0])["name"]
    return None


def chat(said, body=None, finish_reason="stop", **message):
    body = body or {}
    message = {"role": "assistant", "content": said, **message}
    if tool := _forced_tool(body):
        call = {"id": "call_1", "type": "function", "function": {"name": tool, "arguments": said}}
        message |= {"content": None, "tool_calls": [call]}
    choices = [
        {"index": index, "message": message, "finish_reason": finish_reason}
        for index in range(body.get("n") or 1)
    ]
    return _HEAD | {"object": "chat.completion", "choices": choices, "usage": USAGE}


def chunk(delta, finish_reason=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
    return _HEAD | {"object": "chat.completion.chunk", "choices": [choice]}


def chat_chunks(said, body):
    halves = [(said or "")[:3], (said or "")[3:]]
    deltas = [{"role": "assistant", "content": ""}, *({"content": half} for half in halves)]
    if tool := _forced_tool(body):
        opening = {"index": 0, "id": "call_1", "type": "function", "function": {"name": tool}}
        deltas = [{"role": "assistant", "tool_calls": [opening]}]
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": it}}]} for it in halves]
    choices = range(body.get("n") or 1)
    chunks = [chunk(delta, index=index) for delta in deltas for index in choices]
    chunks += [chunk({}, "stop", index) for index in choices]
    if (body.get("stream_options") or {}).get("include_usage"):
        chunks.append(chunk({}) | {"choices": [], "usage": USAGE})
    return [*chunks, "[DONE]"]


def completion(said, finish_reason="stop"):
    choice = {"index": 0, "text": said, "finish_reason": finish_reason}
    return _HEAD | {"object": "text_completion", "choices": [choice], "usage": USAGE}


def completion_chunks(said):
    return [completion(said[:3], None) | {"usage": None}, completion(said[3:]), "[DONE]"]


def response(said, body):
    part = {"type": "output_text", "text": said, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}
    if tool := _forced_tool(body):
        item = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": tool}
        item["arguments"] = said
    return {
        "id": "resp_upstream",
        "object": "response",
        "created_at": 1700000000,
        "model": "their-model",
        "status": "completed",
        "output": [item | {"status": "completed"}],
        "tools": body.get("tools") or [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "usage": {
            "input_tokens": 900,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 2,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 902,
        },
    }


def response_events(said, body):
    whole = response(said, {})
    item, place = whole["output"][0], {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", "part": item["content"][0] | {"text": ""}, **place},
        {"type": "response.output_text.delta", "delta": said, "logprobs": [], **place},
        {"type": "response.completed", "response": whole},
    ]
    return [event | {"sequence_number": number} for number, event in enumerate(events)]
