"""Sending replies, whole or streamed, for only as long as the caller stays connected."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fairshot_core.api import Json
from fairshot_proxy.backends.base import Relay
from fairshot_proxy.errors import ApiError
from fairshot_proxy.http.middleware import StreamAbortedError
from fairshot_proxy.protocols.generation import Reply
from fairshot_proxy.wire import WireFormat, sse

_WATCH_AFTER_SECONDS = 0.05  # A reply that is done by then is spared the task that watches.


class ResponseWriter:
    """Writes one HTTP response. `timeout` is how long the caller may leave a stream unread."""

    def __init__(self, send: Send, timeout: float) -> None:
        self._send = send
        self._timeout = timeout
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
        # A caller that has stopped reading would otherwise keep its memory and slot for ever.
        message = {"type": "http.response.body", "body": content, "more_body": not self.finished}
        try:
            async with asyncio.timeout(self._timeout):
                await self._send(message)
        except TimeoutError:
            raise StreamAbortedError from None

    async def finish(self, content: bytes = b"") -> None:
        self.finished = True
        await self.write(content)


class CancellableResponse(Response):
    """Runs `work`, and cancels it, with any upstream call, if the caller hangs up first."""

    def __init__(
        self, work: Callable[[ResponseWriter], Coroutine[Any, Any, None]], timeout: float
    ) -> None:
        super().__init__()
        self._timeout = timeout
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writer = ResponseWriter(send, self._timeout)
        loop = asyncio.get_running_loop()
        watch: asyncio.Task[None] | None = None
        connected = asyncio.timeout(None)

        async def end_on_hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            if not writer.finished:
                connected.reschedule(0)

        def start_watching() -> None:
            nonlocal watch
            watch = loop.create_task(end_on_hang_up())

        later = loop.call_later(_WATCH_AFTER_SECONDS, start_watching)
        try:
            async with connected:
                await self._work(writer)
        except TimeoutError:
            if not connected.expired():
                raise
        finally:
            later.cancel()
            if watch:
                watch.cancel()


async def send_reply(writer: ResponseWriter, wire: WireFormat, asked: Json, reply: Reply) -> None:
    """Send a finished reply, as a stream if the request `asked` for one."""
    if not asked.get("stream"):
        await writer.json(reply.body | reply.closing_fields, reply.headers)
        return
    events = wire.events(reply.body, asked)
    events[-1] = wire.event_with(events[-1], reply.closing_fields)
    await writer.start(200, {**reply.headers, **sse.HEADERS})
    await writer.finish(b"".join(map(wire.encode, events)) + wire.end_of_stream)


async def relay_reply(
    writer: ResponseWriter,
    wire: WireFormat,
    asked: Json,
    work: Callable[[Relay], Coroutine[Any, Any, Reply]],
) -> None:
    """Pass on the events that `work` relays, as they come. If it relays none, send its reply."""
    arrivals: asyncio.Queue[tuple[Json, Mapping[str, str]] | None] = asyncio.Queue()
    task = asyncio.create_task(work(lambda event, headers: arrivals.put_nowait((event, headers))))
    task.add_done_callback(lambda _: arrivals.put_nowait(None))
    try:
        if (arrival := await arrivals.get()) is None:
            return await send_reply(writer, wire, asked, task.result())
        await writer.start(200, {**arrival[1], **sse.HEADERS})
        # An event that may be the last is held until the next, since the last gets more fields.
        held: list[Json] = []
        count = 0
        while arrival:
            event = arrival[0]
            ready, held = (held, [event]) if wire.may_be_last(event) else ([*held, event], [])
            if ready:
                await writer.write(b"".join(map(wire.encode, ready)))
            count += 1
            arrival = await arrivals.get()
        try:
            closing = task.result().closing_fields
        except ApiError as error:
            await writer.finish(wire.encode(wire.error_event(error.detail, count)))
            raise
        # Nothing is held when a chat backend sends one more delta after it has finished.
        last = wire.event_with(held[0] if held else event | {"choices": []}, closing)
        await writer.finish(wire.encode(last) + wire.end_of_stream)
    finally:
        task.cancel()
