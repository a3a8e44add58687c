"""Requests of an exact size or depth."""

import json
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from benchmarks.faults.replies import Request

_PIECE_BYTES = 3 * 2**16
WORDS = '"🙂'.encode(), b"ab ", b'"'
"""With an emoji, Python keeps four bytes for each character."""
OBJECTS = b"[", b"{},", b"{}]"
"""The JSON that takes most memory to parse."""


def of_size(
    request: Request,
    size: int,
    filler: tuple[bytes, bytes, bytes] = WORDS,
    *,
    declared: bool = True,
) -> tuple[Request, AsyncIterator[bytes]]:
    """The request and its body, which is made as it is sent. If not `declared`, it is chunked."""
    opening, unit, closing = filler
    head = b'{"metadata": ' + opening
    tail = closing + b", " + json.dumps(request.body()).encode().removeprefix(b"{")
    units, spaces = divmod(size - len(head) - len(tail), len(unit))

    async def body() -> AsyncIterator[bytes]:
        yield b" " * spaces + head
        pieces, rest = divmod(units, _PIECE_BYTES // len(unit))
        piece = unit * (_PIECE_BYTES // len(unit))
        for _ in range(pieces):
            yield piece
        yield unit * rest + tail

    return replace(request, headers={"content-length": str(size)} if declared else {}), body()


def of_depth(depth: int, *, passthrough: bool) -> Request:
    nested: list[Any] = []
    for _ in range(depth - 2):  # The body itself and the innermost list are the other two.
        nested = [nested]
    return Request(passthrough=passthrough, fields={"metadata": nested})
