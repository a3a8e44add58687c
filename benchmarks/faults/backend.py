"""The mock backend. It answers rightly, unless it is told to misbehave for a text."""

import asyncio
import json
import re
import socket
import struct
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from aiohttp import web

from benchmarks.faults import texts
from benchmarks.harness import services

DEAF_PATH = "/v1/files"
"""A request to it is never read."""

_TAIL_BYTES = 4096
_MESSAGE = re.compile(rb'"content": ?"(?:Text: )?([^"\\]*)')
_STREAM = re.compile(rb'"stream": ?true')


class Call:
    """One request, and the means to answer it well or badly."""

    def __init__(self, request: web.BaseRequest, text: str, *, stream: bool) -> None:
        kind = "text/event-stream" if stream else "application/json"
        self.response = web.StreamResponse(headers={"content-type": kind})
        self.right_reply = (_stream if stream else _completion)(texts.answer_to(text))
        self._request = request

    async def send(self, content: bytes) -> None:
        await self.response.prepare(self._request)
        await self.response.write(content)

    def send_raw(self, content: bytes) -> None:
        if transport := self._request.transport:
            transport.write(content)

    def reset(self) -> None:
        if transport := self._request.transport:
            at_once = struct.pack("ii", 1, 0)  # An RST in place of a FIN.
            line = transport.get_extra_info("socket")
            line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
            transport.abort()


Behaviour: TypeAlias = Callable[[Call], Awaitable[None]]


class Backend:
    def __init__(self) -> None:
        self.port: int = services.free_port()
        self.behaviours: dict[str, Behaviour] = {}
        self.misbehaving = 0
        """How many calls are under way with one of `behaviours`."""
        self._runner: web.ServerRunner | None = None

    async def start(self) -> None:
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()

    async def stop(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == DEAF_PATH:
            await asyncio.Future()
        tail = b""  # The text comes last, and to keep the rest would take gigabytes.
        async for piece in request.content.iter_any():
            tail = (tail + piece[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        text = _MESSAGE.findall(tail)[-1].decode()
        call = Call(request, text, stream=bool(_STREAM.search(tail)))
        behaviour = self.behaviours.get(text)
        self.misbehaving += bool(behaviour)
        try:
            await (behaviour(call) if behaviour else call.send(call.right_reply))
        except ConnectionError:
            pass
        finally:
            self.misbehaving -= bool(behaviour)
        return call.response


def event(words: str, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": {"content": words}, "finish_reason": finish_reason}
    chunk = {"id": "mock", "object": "chat.completion.chunk", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def _stream(answer: str) -> bytes:
    pieces = map(event, answer.splitlines(keepends=True))
    return b"".join([*pieces, event("", "stop"), b"data: [DONE]\n\n"])


def _completion(answer: str) -> bytes:
    message = {"role": "assistant", "content": answer}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return json.dumps({"id": "mock", "object": "chat.completion", "choices": [choice]}).encode()
