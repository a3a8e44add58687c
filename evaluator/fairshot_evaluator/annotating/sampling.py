"""Drawing items evenly over labels and groups."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from typing import TypeAlias

from fairshot_core.names import text_key
from fairshot_core.records import Item

_Cell: TypeAlias = tuple[str, tuple[tuple[str, str], ...]]


def distinct_rows(items: Sequence[Item]) -> list[int]:
    """The first row with each text. A rater should not meet one text twice."""
    first: dict[str, int] = {}
    for row, item in enumerate(items):
        if item.text:
            first.setdefault(text_key(item.text), row)
    return list(first.values())


def even_sample(
    items: Sequence[Item], labels: Mapping[int, str], *, size: int, seed: int
) -> list[int]:
    """`size` of the rows in `labels`: as many of each label, and within it of each group.

    Where a label or group runs out, the others make up for it. A larger sample begins with the
    smaller one, and the order of the rows makes no difference.
    """
    lots = {row: _lot(items[row].text, seed) for row in labels}
    cells: defaultdict[_Cell, list[int]] = defaultdict(list)
    for row in sorted(lots, key=lots.__getitem__, reverse=True):
        cells[labels[row], tuple(sorted(items[row].groups.items()))].append(row)
    taken: Counter[object] = Counter()

    def need(cell: _Cell) -> tuple[int, int, int, bytes]:
        label, groups = cell
        return taken[label], taken[cell], taken[groups], lots[cells[cell][-1]]

    queue = sorted((need(cell), cell) for cell in cells)
    drawn: list[int] = []
    while queue and len(drawn) < size:
        queued, cell = heappop(queue)
        if queued == need(cell):  # Otherwise its label or group has been drawn from since.
            drawn.append(cells[cell].pop())
            taken.update([*cell, cell])
        if cells[cell]:
            heappush(queue, (need(cell), cell))
    return drawn


def _lot(text: str, seed: int) -> bytes:
    # A running study is drawn again at each start, so this must stay the same in every release.
    return hashlib.sha256(f"{seed}:{text_key(text)}".encode()).digest()
