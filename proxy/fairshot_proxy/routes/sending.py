"""Replies that are worked out only for as long as the caller stays on the line."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send


class Sender:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.started = False
        self.finished = False

    async def json(self, document: object, headers: Mapping[str, str]) -> None:
        content = orjson.dumps(document)
        described = {"content-type": "application/json", "content-length": str(len(content))}
        await self.start(200, {**headers, **described})
        await self.finish(content)

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.started = True
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def write(self, content: bytes) -> None:
        await self._send({"type": "http.response.body", "body": content, "more_body": True})

    async def finish(self, content: bytes = b"") -> None:
        self.finished = True
        await self._send({"type": "http.response.body", "body": content})


class Attended(Response):
    """Runs `work`, and cancels it, with any upstream call, if the caller hangs up first."""

    def __init__(self, work: Callable[[Sender], Coroutine[Any, Any, None]]) -> None:
        super().__init__()
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sender = Sender(send)
        work = asyncio.create_task(self._work(sender))

        async def cancel_on_hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            if not sender.finished:
                work.cancel()

        watch = asyncio.create_task(cancel_on_hang_up())
        try:
            await asyncio.wait([work])
        finally:
            watch.cancel()
            work.cancel()
        if not work.cancelled():
            work.result()
