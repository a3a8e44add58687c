"""The least that a forwarder on FastAPI and aiohttp can do: floor.py PORT BACKEND_URL"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import uvicorn
from fastapi import FastAPI, Request, Response

PORT, BACKEND = sys.argv[1:]


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as app.state.session:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/v1/chat/completions")
async def forward(request: Request) -> Response:
    url, body = f"{BACKEND}/chat/completions", await request.json()
    async with app.state.session.post(url, json=body) as reply:
        return Response(await reply.read(), reply.status, media_type="application/json")


@app.get("/")
async def ready() -> None:
    return None


uvicorn.run(app, port=int(PORT), access_log=False)
