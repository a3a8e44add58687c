"""What a backend may do in place of answering."""

import asyncio
import random

from benchmarks.faults.backend import Behaviour, Call, event

_NOISE = random.Random(0).randbytes(2000)
_MEBIBYTE = 2**20


async def hang(call: Call) -> None:
    await asyncio.Future()


async def hang_midway(call: Call) -> None:
    await stop_midway(call)
    await hang(call)


async def reset(call: Call) -> None:
    call.reset()


async def reset_midway(call: Call) -> None:
    await stop_midway(call)
    await asyncio.sleep(0.2)
    call.reset()


async def stop_midway(call: Call) -> None:
    """Half of the reply: in a stream, that is the label and nothing more."""
    await call.send(call.right_reply[: len(call.right_reply) * 2 // 5])


async def speak_no_http(call: Call) -> None:
    call.send_raw(_NOISE + b"\r\n\r\n")
    await hang(call)


async def send_noise(call: Call) -> None:
    await call.send(b"data: " + _NOISE + b"\n\n")


async def never_end(call: Call) -> None:
    while True:
        await call.send(b" " * _MEBIBYTE)


async def fail(call: Call) -> None:
    call.response.set_status(500)
    call.response.content_type = "text/html"
    await call.send(b"<h1>Internal Server Error</h1>")


async def say_much(call: Call) -> None:
    """A stream that is longer than all the buffers between the backend and the caller."""
    for _ in range(32):
        await call.send(event(" " * 2**16) * 16)
    await call.send(call.right_reply)


def drip(seconds: float) -> Behaviour:
    """The right reply, seven bytes at a time."""

    async def behaviour(call: Call) -> None:
        starts = range(0, len(call.right_reply), 7)
        for start in starts:
            await call.send(call.right_reply[start : start + 7])
            await asyncio.sleep(seconds / len(starts))

    return behaviour


def wait_for(gate: asyncio.Event) -> Behaviour:
    async def behaviour(call: Call) -> None:
        await gate.wait()
        await call.send(call.right_reply)

    return behaviour
