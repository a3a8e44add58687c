"""An id for every row, and no two alike."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from fairshot_core.tables import Table

log = logging.getLogger(__name__)


def distinct_ids(table: Table, given: list[str]) -> list[str]:
    """The file's ids, or row numbers if it has none.

    Where only some are missing, the third row becomes `row-3`. A second `7` becomes `7#2`.
    """
    if not any(given):
        return [str(number) for number in range(1, len(table.rows) + 1)]
    taken = set(given)
    if len(taken) == len(given) and "" not in taken:
        return given
    suffixes: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(2))
    unused = taken - {""}
    ids, changed = [], []
    for at, name in enumerate(given):
        if name in unused:
            unused.remove(name)
        else:
            name = stem = name or f"row-{at + 1}"
            while name in taken:
                name = f"{stem}#{next(suffixes[stem])}"
            taken.add(name)
            changed.append(at)
        ids.append(name)
    log.warning(
        f"{len(changed):,} of {len(ids):,} rows have a missing or repeated id, and were given one "
        f"of their own. The first is {table.place(changed[0])}, now {ids[changed[0]]!r}."
    )
    return ids
