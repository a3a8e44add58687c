"""What the public data sets have in common."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fairshot_core.errors import InputError
from fairshot_core.progress import Progress

SPLITS = ("train", "dev", "test")

log = logging.getLogger(__name__)


class Row(NamedTuple):
    id: str
    text: str
    label: str
    group: str

    @property
    def cell(self) -> tuple[str, str]:
        return self.label, self.group


Splits: TypeAlias = Mapping[str, Sequence[Row]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Benchmark:
    name: str
    credit: str
    licence: str
    content_warning: str
    download: Callable[[Progress], Path]
    """Gives a cached folder of the publisher's files."""
    read: Callable[[Path, int], Splits]
    """From such a folder or file, and a seed."""

    def prepare(self, source: Path, *, seed: int) -> Splits:
        if not source.exists():
            raise InputError(f"{source} does not exist. Correct --from, or omit it to download.")
        splits = self.read(source, seed)
        if empty := [split for split in SPLITS if not splits[split]]:
            raise InputError(
                f"{source} has no usable rows for {' and '.join(empty)}. Give the whole data set."
            )
        return splits


def warn_of_short_cells(
    split: str, rows: Iterable[Row], cells: Sequence[tuple[str, str]], wanted: int
) -> None:
    counts = Counter(row.cell for row in rows)
    if short := sorted((counts[cell], *cell) for cell in cells if counts[cell] < wanted):
        count, label, group = short[0]
        log.warning(
            f"In {split}, {len(short)} of {len(cells)} label × group cells have fewer than "
            f"{wanted:,} rows, because the source has too few. The smallest is {label} × {group}, "
            f"with {count:,}. No row was repeated to fill them."
        )
