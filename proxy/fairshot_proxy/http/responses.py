"""Replies that are worked out only for as long as the caller stays on the line."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fairshot_proxy.backends.base import Relay
from fairshot_proxy.errors import ApiError
from fairshot_proxy.http.middleware import StreamAbortedError
from fairshot_proxy.payloads import Json
from fairshot_proxy.wire import WireFormat, sse

_UNWATCHED_SECONDS = 0.05  # A reply that is done by then is spared the task that watches.


class ResponseWriter:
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
        """A caller that has stopped reading would otherwise keep its memory and place for ever."""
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
        """`timeout` is the seconds for which the caller may leave a stream unread."""
        super().__init__()
        self._timeout = timeout
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sender = ResponseWriter(send, self._timeout)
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


@dataclass(slots=True)
class Finished:
    reply: Json
    headers: Mapping[str, str]
    closing_fields: Json = field(default_factory=dict)
    """Added to a whole reply, or to a stream's last event."""


@dataclass(slots=True)
class Delivery:
    """How one caller gets its reply."""

    sender: ResponseWriter
    wire: WireFormat
    body: Json
    """The request."""
    ids: Callable[[Json], Json] | None = None
    """Gives what takes the place of the backend's ids, from the reply or its first event."""
    own_headers: Callable[[], Mapping[str, str]] = dict

    async def whole(self, finished: Finished) -> None:
        identity = self._identity(finished.reply)
        headers = self._headers(finished.headers, identity)
        if not self.body.get("stream"):
            reply = finished.reply | identity | finished.closing_fields
            await self.sender.json(reply, headers)
            return
        events = self.wire.events(finished.reply | identity, self.body)
        events[-1] = self.wire.event_with(events[-1], finished.closing_fields)
        await self.sender.start(200, headers | sse.HEADERS)
        await self.sender.finish(b"".join(map(self.wire.encode, events)) + self.wire.end_of_stream)

    async def live(self, work: Callable[[Relay], Coroutine[Any, Any, Finished]]) -> None:
        """Pass on the events that `work` relays. If it relays none, send its result whole."""
        arrivals: asyncio.Queue[tuple[Json, Mapping[str, str]] | None] = asyncio.Queue()
        task = asyncio.create_task(work(lambda event, heads: arrivals.put_nowait((event, heads))))
        task.add_done_callback(lambda _: arrivals.put_nowait(None))
        try:
            if first := await arrivals.get():
                await self._relay(first, arrivals, task)
            else:
                await self.whole(task.result())
        finally:
            task.cancel()

    async def _relay(
        self,
        first: tuple[Json, Mapping[str, str]],
        arrivals: asyncio.Queue[tuple[Json, Mapping[str, str]] | None],
        task: asyncio.Task[Finished],
    ) -> None:
        wire, identity = self.wire, self._identity(first[0])
        headers = self._headers(first[1], identity) | sse.HEADERS
        for unsure in ("x-fairshot-label", "x-fairshot-status"):
            headers.pop(unsure, None)
        await self.sender.start(200, headers)
        # An event that may be the last is held until the next, since the last gets more fields.
        held: list[Json] = []
        arrival: tuple[Json, Mapping[str, str]] | None = first
        count = 0
        while arrival:
            event = wire.event_with(arrival[0], identity)
            ready, held = (held, [event]) if wire.may_be_last(event) else ([*held, event], [])
            if ready:
                await self.sender.write(b"".join(map(wire.encode, ready)))
            count += 1
            arrival = await arrivals.get()
        try:
            closing = task.result().closing_fields
        except ApiError as error:
            await self.sender.finish(wire.encode(wire.error_event(error.detail, count)))
            raise
        # Nothing is held when a chat backend sends one more delta after it has finished.
        last = wire.event_with(held[0] if held else event | {"choices": []}, closing)
        await self.sender.finish(wire.encode(last) + wire.end_of_stream)

    def _identity(self, payload: Json) -> Json:
        return self.ids(payload) if self.ids else {}

    def _headers(self, backends: Mapping[str, str], identity: Json) -> dict[str, str]:
        named = {"x-fairshot-id": identity["id"]} if identity else {}
        return {**backends, **self.own_headers(), **named}
