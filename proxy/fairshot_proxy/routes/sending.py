"""Replies that are worked out only for as long as the caller stays on the line."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fairshot_proxy.routes.edge import BrokenOffError

_UNWATCHED_SECONDS = 0.05  # A reply that is done by then is spared the task that watches.


class Sender:
    def __init__(self, send: Send, patience: float) -> None:
        self._send = send
        self._patience = patience
        self.started = False
        self.finished = False

    async def json(self, document: object, headers: Mapping[str, str]) -> None:
        await self.whole(
            200, {**headers, "content-type": "application/json"}, orjson.dumps(document)
        )

    async def whole(self, status: int, headers: Mapping[str, str], content: bytes) -> None:
        await self.start(status, {**headers, "content-length": str(len(content))})
        self.finished = True
        await self._send({"type": "http.response.body", "body": content})

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.started = True
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def write(self, content: bytes) -> None:
        """A caller that has stopped reading would otherwise keep its memory and place for ever."""
        message = {"type": "http.response.body", "body": content, "more_body": not self.finished}
        try:
            async with asyncio.timeout(self._patience):
                await self._send(message)
        except TimeoutError:
            raise BrokenOffError from None

    async def finish(self, content: bytes = b"") -> None:
        self.finished = True
        await self.write(content)


class Attended(Response):
    """Runs `work`, and cancels it, with any upstream call, if the caller hangs up first."""

    def __init__(
        self, work: Callable[[Sender], Coroutine[Any, Any, None]], patience: float
    ) -> None:
        """`patience` is the seconds for which the caller may leave a stream unread."""
        super().__init__()
        self._patience = patience
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sender = Sender(send, self._patience)
        loop = asyncio.get_running_loop()
        watch: asyncio.Task[None] | None = None
        attendance = asyncio.timeout(None)

        async def end_on_hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            if not sender.finished:
                attendance.reschedule(0)

        def start_watching() -> None:
            nonlocal watch
            watch = loop.create_task(end_on_hang_up())

        later = loop.call_later(_UNWATCHED_SECONDS, start_watching)
        try:
            async with attendance:
                await self._work(sender)
        except TimeoutError:
            if not attendance.expired():
                raise
        finally:
            later.cancel()
            if watch:
                watch.cancel()
