"""Inserting many rows into SQLite from a thread, without holding up the event loop.

`executemany` gives the interpreter up and takes it back for every row, which costs the event loop
more than the inserting does. A statement of many rows does so once.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

_MOST_ROWS = 256


def inserts(
    opening: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Statements with their parameters. Sizes are powers of two, so that few are ever compiled."""
    names, marks = '", "'.join(columns), f"({', '.join('?' * len(columns))})"
    done = 0
    while left := len(rows) - done:
        size = min(_MOST_ROWS, 1 << (left.bit_length() - 1))
        statement = f'{opening} ("{names}") VALUES {", ".join([marks] * size)}'
        yield statement, tuple(chain.from_iterable(rows[done : done + size]))
        done += size
