"""A backend that takes a second over every answer: slow_backend.py PORT REPLY"""

import asyncio
import sys

import uvloop
from aiohttp import web

PORT, REPLY = sys.argv[1:]


async def answer(request: web.Request) -> web.Response:
    if await request.read():
        await asyncio.sleep(1)
    return web.json_response(text=REPLY)


app = web.Application()
app.router.add_route("*", "/{path:.*}", answer)
web.run_app(app, host="127.0.0.1", port=int(PORT), backlog=2048, loop=uvloop.new_event_loop())
