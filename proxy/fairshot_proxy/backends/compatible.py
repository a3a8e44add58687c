"""Any server that speaks OpenAI's or Anthropic's protocol, reached over aiohttp."""

import asyncio
import logging
import random
import re
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson
from yarl import URL

from fairshot_core.api import Caller, Json
from fairshot_core.config import BackendConfig
from fairshot_core.config.schema import Route
from fairshot_proxy.backends.base import (
    Backend,
    Call,
    Completion,
    Relay,
    downstream_headers,
    select_headers,
)
from fairshot_proxy.backends.failures import (
    Redactor,
    backend_error,
    error_in_reply,
    with_key_advice,
)
from fairshot_proxy.errors import (
    BackendError,
    RefusedError,
    UnreachableError,
    invalid_reply,
    timed_out,
)
from fairshot_proxy.payloads import as_object, as_objects, parse_object
from fairshot_proxy.wire import CHAT, MESSAGES, sse
from fairshot_proxy.wire.anthropic_translation import chat_as_request, reply_as_chat

_AZURE_DEPLOYMENT = re.compile(r"/deployments/[^/]+$")


log = logging.getLogger(__name__)

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5)
_MAX_REPLY_LENGTH = 64 * 1024 * 1024
_OPENAI = re.compile(r"https://(?:[a-z]{2}\.)?api\.openai\.com")
_ANTHROPIC = "https://api.anthropic.com"
_ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}
_NO_SUCH_ROUTE = (404, 405, 501)
_MISSING_SECONDS = 10


class ConnectionPool:
    """The HTTP connections of all backends. It outlives reloads, so none cuts a call off."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._closer: asyncio.Task[None] | None = None

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._session is None or self._session.closed:
            self._session = aiohttp.ClientSession(
                # Each backend has its own limit; a shared one would let one starve the rest.
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=["Content-Type"],
            )
            self._closer = asyncio.create_task(_close_with_the_loop(self._session))
        return self._session

    async def close(self) -> None:
        if self._session and self._closer:
            await self._session.close()
            self._closer.cancel()


class CompatibleBackend(Backend):
    """A backend with a `base_url`. Only this kind can take any request as a passthrough."""

    def __init__(
        self, name: str, config: BackendConfig, waiting_limit: int, connections: ConnectionPool
    ) -> None:
        super().__init__(name, config, waiting_limit)
        self._connections = connections
        self._forwarded = frozenset(map(str.lower, config.forward_headers))
        self._base = URL(config.base_url or "")
        self._address = urlsplit(config.base_url or "").netloc
        # Looked up once: aiohttp's own `trust_env` does it in a thread on every request.
        direct = is_loopback(self._base.host or "") or proxy_bypass(self._address)
        self._proxy = None if direct else getproxies().get(self._base.scheme)
        self._is_openai = bool(_OPENAI.fullmatch(str(self._base.origin())))
        self._is_anthropic = str(self._base.origin()) == _ANTHROPIC
        self._missing_until: dict[str, float] = {}

    @property
    def takes_callers_key(self) -> bool:
        """Whether it gets the caller's key. By default only the provider does whose key it is."""
        if self.config.forward_key is None and not self.config.api_key_env:
            return self._is_openai or self._is_anthropic
        return super().takes_callers_key

    def credentials(self, caller: Caller) -> Mapping[str, str]:
        listed = select_headers(caller.all_headers, self._forwarded) if self._forwarded else {}
        if not self.takes_callers_key:
            return listed
        given = caller.credentials.items()
        if not self.config.forward_key:
            return listed | {
                name: key for name, key in given if (name == "x-api-key") == self._is_anthropic
            }
        return listed | dict(given)

    async def post(self, route: Route, body: Json, caller: Caller) -> Json | None:
        listed = self.config.routes
        if (listed and route not in listed) or self._is_missing(route):
            return None
        async with self.slot():
            try:
                return await self._post(route, body, caller, ())
            except BackendError as error:
                if (
                    listed
                    or error.status not in _NO_SUCH_ROUTE
                    or "model" in str(error.detail.get("code"))
                ):
                    raise
        self._note_missing(route)
        return None

    async def _post(
        self, route: Route, body: Json, caller: Caller, shot_texts: Sequence[str]
    ) -> Json:
        content, caller = orjson.dumps(body), _sending_json(caller)
        async with self.request("POST", route, content, caller, may_stream=False) as response:
            if response.status >= 400:
                raise await self.error_from(response, shot_texts)
            headers = downstream_headers(response.headers)
            return self._document(await self.read(response), shot_texts, headers)

    @asynccontextmanager
    async def request(
        self, method: str, path: str, content: bytes, caller: Caller, *, may_stream: bool = True
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send `content` to the percent-encoded `path`. Network failures become ApiErrors."""
        try:
            async with (
                asyncio.timeout(self.config.timeout) as deadline,
                await self._connect(method, path, content, caller) as response,
            ):
                # A stream may last while it goes on arriving. A whole reply must not drip for ever.
                if may_stream and _is_stream(response) and response.ok:
                    deadline.reschedule(None)
                yield response
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            log.info("Cannot reach %s at %s: %s", self.name, self._address, type(error).__name__)
            raise UnreachableError(self.name) from None
        except TimeoutError:
            raise timed_out(self.name, self.config.timeout) from None
        except aiohttp.ClientError:
            raise invalid_reply(f"{self.name!r} broke off the connection") from None

    async def chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        """The body as it arrives, with the time-out on each wait."""
        while True:
            async with asyncio.timeout(self.config.timeout):
                chunk = await response.content.readany()
            if not chunk:
                return
            yield chunk

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        """The whole body, up to a limit on its size."""
        if response.content.is_eof():
            return response.content.read_nowait()
        return b"".join([chunk async for chunk in _bounded(self.chunks(response))])

    async def error_from(
        self, response: aiohttp.ClientResponse, shot_texts: Sequence[str] = ()
    ) -> BackendError:
        """The backend's error as the caller gets it, without keys, addresses or `shot_texts`."""
        content, redactor = await self.read(response), self._redactor(shot_texts)
        headers = downstream_headers(response.headers, with_content=True)
        error = backend_error(response.status, content, headers, redactor)
        sent_none = not (self.config.api_key_env or self.takes_callers_key)
        return with_key_advice(error, self.name) if error.status == 401 and sent_none else error

    async def _by_some_route(self, call: Call, relay: Relay | None) -> Completion:
        route, listed = call.wire.name, self.config.routes
        if call.wire is CHAT:
            return await self._chat(call, relay)
        if listed and route in listed:
            return await self._by_own_route(call, relay)
        if listed:
            return await self._by_chat(call)
        # A 404 may have had another cause, so it is believed only briefly, and never refuses.
        if self._is_missing(route):
            with suppress(RefusedError):
                return await self._by_chat(call)
        try:
            return await self._by_own_route(call, relay)
        except BackendError as error:
            if error.status not in _NO_SUCH_ROUTE:
                raise
            try:
                completion = await self._by_chat(call)
            except RefusedError:
                # Only a server that has Anthropic's route words its 404 as Anthropic does.
                if call.wire is MESSAGES and error.detail.get("type") != "not_found_error":
                    raise
                raise error from None
        self._note_missing(route)
        return completion

    async def _chat(self, call: Call, relay: Relay | None) -> Completion:
        """By the chat route, unless this is a server that has only Anthropic's."""
        listed = self.config.routes or ()
        known = "messages" in listed and "chat" not in listed
        if not (known or self._is_missing(CHAT.name)):
            try:
                return await self._by_own_route(call, relay)
            except BackendError as error:
                if listed or self._is_anthropic or error.detail.get("type") != "not_found_error":
                    raise
        as_messages = replace(call, wire=MESSAGES, body=chat_as_request(call.body))
        completion = await self._by_own_route(as_messages, None)
        self._note_missing(CHAT.name)
        return replace(completion, reply=reply_as_chat(completion.reply))

    def _is_missing(self, route: str) -> bool:
        return time.monotonic() < self._missing_until.get(route, 0)

    def _note_missing(self, route: str) -> None:
        self._missing_until[route] = time.monotonic() + _MISSING_SECONDS

    async def _send(self, call: Call, relay: Relay | None) -> Completion:
        content = orjson.dumps(call.body | {"model": self.model})
        path, caller = call.wire.path, _sending_json(call.caller)
        stream = bool(call.body.get("stream"))
        async with self.request("POST", path, content, caller, may_stream=stream) as response:
            if response.status >= 400:
                raise await self.error_from(response, call.shot_texts)
            headers = downstream_headers(response.headers)
            if _is_stream(response):
                return await self._collect(call.wire, self._events(response, call), headers, relay)
            reply = self._document(await self.read(response), call.shot_texts, headers)
            return Completion(call.wire.check_reply(reply, self.model), headers)

    async def _events(
        self, response: aiohttp.ClientResponse, call: Call
    ) -> AsyncIterator[Json | None]:
        headers = downstream_headers(response.headers)
        async for data in sse.data_of(_bounded(self.chunks(response))):
            event = None if data == sse.DONE else self._document(data, call.shot_texts, headers)
            yield event
            if event is None or (not call.wire.end_of_stream and call.wire.may_be_last(event)):
                break
        # A connection is reused only if it was read to its end, which some backends never send.
        with suppress(TimeoutError, aiohttp.ClientError):
            await asyncio.wait_for(response.content.wait_eof(), 0.05)

    def _document(self, raw: bytes, shot_texts: Sequence[str], headers: Mapping[str, str]) -> Json:
        document = parse_object(raw)
        if document is None:
            raise invalid_reply(f"{self.name!r} sent something other than JSON. Check `base_url`")
        error = document.get("error") or as_object(document.get("response")).get("error")
        choices = as_objects(document.get("choices"))
        error = error or next((each["error"] for each in choices if each.get("error")), None)
        if error or "error" in (document.get("type"), document.get("object")):
            raise error_in_reply(error or document, headers, self._redactor(shot_texts))
        return document

    async def _connect(
        self, method: str, path: str, content: bytes, caller: Caller
    ) -> aiohttp.ClientResponse:
        """Retries only a failed connection, and only on the caller's first attempt.

        Clients retry what a backend answers, and retries at both ends would multiply.
        """
        retries = 0 if caller.retrying else self.config.retries
        for attempt in range(retries):
            try:
                return await self._attempt(method, path, content, caller)
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(0.1 * 2**attempt * random.uniform(0.5, 1))
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                # Usually an idle connection that the backend had just closed. But the request
                # may have arrived, so it is sent again only if that can do no harm.
                if not path.endswith(
                    ("completions", "embeddings", "messages", "moderations", "decisions")
                ):
                    raise
        return await self._attempt(method, path, content, caller)

    async def _attempt(
        self, method: str, path: str, content: bytes, caller: Caller
    ) -> aiohttp.ClientResponse:
        return await self._connections.session.request(
            method,
            url_for(self._base, path, caller.query, caller.deployment),
            data=content or None,
            headers=self._headers(path, caller),
            proxy=self._proxy,
            # A redirect would carry an `api-key` header to another host.
            allow_redirects=False,
            timeout=_TIMEOUT,
        )

    def _headers(self, path: str, caller: Caller) -> dict[str, str]:
        """Each API has its own header for the key, and a request may have come by the other."""
        headers = {**caller.headers, **self.credentials(caller), **self._own_credentials()}
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        if not path.startswith(MESSAGES.path):
            key = None if scheme else headers.get("x-api-key")
            return headers | {"authorization": f"Bearer {key}"} if key else headers
        if scheme.lower() == "bearer" and "x-api-key" not in headers:
            headers["x-api-key"] = bearer
            if self._is_anthropic and self.config.api_key_env:  # Others may read either one.
                del headers["authorization"]
        return _ANTHROPIC_VERSION | headers

    def _own_credentials(self) -> dict[str, str]:
        key, header = self.key(), self.config.api_key_header.lower()
        if key is None:
            return {}
        return {header: f"Bearer {key}" if header == "authorization" else key}

    def _redactor(self, shot_texts: Sequence[str]) -> Redactor:
        host = self._base.host or ""
        return Redactor([self.key(), self._address, host if "." in host else None], shot_texts)


@lru_cache(256)
def url_for(base: URL, path: str, callers_query: str, deployment: str | None) -> URL:
    """The backend's `base_url` with the caller's query string and a percent-encoded `path`."""
    root = base.raw_path.rstrip("/")
    if deployment is not None:
        # On Azure's older API the path names the model, and passthrough keeps the caller's.
        own = f"/deployments/{quote(deployment, safe='')}" if deployment else ""
        root = _AZURE_DEPLOYMENT.sub(lambda _: own, root)
    asked = callers_query.split("&")
    if "api-version" in base.query or root.endswith("/openai/v1"):
        asked = [pair for pair in asked if not pair.startswith("api-version=")]
    query = "&".join(filter(None, [base.raw_query_string, *asked]))
    url = f"{base.origin()}{root}/{path}" + (f"?{query}" if query else "")
    return URL(quote(url, safe="%/:?&=@+,;$!*'()[]"), encoded=True)


@lru_cache(256)
def is_loopback(host: str) -> bool:
    """Whether `host`, a name or an address, is this machine."""
    try:
        return ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.rpartition(".")[2] == "localhost"


async def _close_with_the_loop(session: aiohttp.ClientSession) -> None:
    """Close `session` when the event loop ends.

    A mounted app is never told of shutdown, and a test client may use a loop per request.
    """
    try:
        await asyncio.Future()
    finally:
        await session.close()


def _sending_json(caller: Caller) -> Caller:
    if caller.headers.get("content-type") == "application/json":
        return caller
    return replace(caller, headers={**caller.headers, "content-type": "application/json"})


def _is_stream(response: aiohttp.ClientResponse) -> bool:
    """Whether the reply is an event stream. aiohttp's own `content_type` is slow."""
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


async def _bounded(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in chunks:
        size += len(chunk)
        if size > _MAX_REPLY_LENGTH:
            raise invalid_reply("sent a reply far too long to be an answer")
        yield chunk
