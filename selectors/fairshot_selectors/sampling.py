"""Random orders that cost only as much as is read of them."""

from collections.abc import Iterator, Sequence
from random import Random


def shuffled(rows: Sequence[int], random: Random) -> Iterator[int]:
    """Yield `rows` in uniformly random order: Fisher-Yates, recording only the swaps."""
    moved: dict[int, int] = {}
    for start in range(len(rows)):
        # Of Random's methods, only random() is promised to repeat across Python versions.
        drawn = start + int(random.random() * (len(rows) - start))
        yield rows[moved.get(drawn, drawn)]
        moved[drawn] = moved.pop(start, start)


def draw_seed(random: Random) -> int:
    """A seed for another generator, small enough for a C int."""
    return int(random.random() * 2**31)
