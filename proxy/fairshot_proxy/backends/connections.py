"""One connection pool for all backends. It outlives reloads, so no call is cut off by one."""

import asyncio

import aiohttp


class Connections:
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


async def _close_with_the_loop(session: aiohttp.ClientSession) -> None:
    """A mounted app is never told of shutdown, and a test client may use a loop per request."""
    try:
        await asyncio.Future()
    finally:
        await session.close()
