"""The real texts that the benchmark sends, and Fairshot's configuration for them."""

import csv
import random
import secrets
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from platformdirs import user_cache_path

from benchmarks.harness.servers import Fairshot
from benchmarks.harness.wrk import Traffic

KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM will not start without one, so Fairshot checks it too."""
TASK = "moderation"
POOL_ROWS, LARGE_POOL_ROWS = 10_000, 100_000
REPEATED_TEXTS = 100  # LiteLLM's cache in memory holds 200.
KEPT = user_cache_path("fairshot") / "benchmarks" / "pools"
"""The pools and their indexes, which take minutes to build."""
_LEAST_TEXTS = 1000
_COLUMNS = ("text", "label", "group")

Row = tuple[str, ...]


class _IndexedFairshot(Fairshot):
    """Its indexes outlast it. Its cache and ledger start empty."""

    def prepare(self) -> None:
        super().prepare()
        (self.folder / ".fairshot").mkdir()
        (self.folder / ".fairshot" / "indexes").symlink_to(KEPT / "indexes")


@dataclass(frozen=True)
class Workload:
    texts: Sequence[str]
    """No part of any is in a pool."""
    groups: Sequence[str]
    answer: str

    @classmethod
    def read(cls, folders: Sequence[Path]) -> Self:
        """Writes the pools from the folders' train.csv and dev.csv. The rest are the requests."""
        rows = _rows(folders)
        if len(rows) < (needed := POOL_ROWS + _LEAST_TEXTS):
            sys.exit(f"The folders have {len(rows):,} rows. Add some to reach {needed:,}.")
        chosen = rows[:POOL_ROWS]
        (KEPT / "indexes").mkdir(parents=True, exist_ok=True)
        for pool in chosen, spliced(chosen, LARGE_POOL_ROWS):
            with pool_path(len(pool)).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([_COLUMNS, *pool])
        groups = sorted({group for *_, group in chosen if group.isascii()})
        return cls([text for text, *_ in rows[POOL_ROWS:]], groups, chosen[0][1])

    def fairshot(self, backend_url: str, rows: int = POOL_ROWS, **settings: str) -> Fairshot:
        """Everything else is as it is by default: the cache and the ledger are on disk."""
        lines = [
            f'backends.mock = {{ model = "mock", base_url = "{backend_url}" }}',
            f"[tasks.{TASK}]",
            f"pool = '{pool_path(rows)}'",
            *(f'{key} = "{value}"' for key, value in settings.items()),
        ]
        return _IndexedFairshot("\n".join(lines), env={"FAIRSHOT_API_KEYS": KEY})

    def traffic(self, model: str, *, repeated: bool = False, root: str = "/v1") -> Traffic:
        return Traffic(
            model,
            self.texts[:REPEATED_TEXTS] if repeated else self.texts,
            distinct=not repeated,
            path=f"{root}/chat/completions",
            groups=self.groups,
            headers={"Authorization": f"Bearer {KEY}"},
        )


def pool_path(rows: int) -> Path:
    return KEPT / f"pool-{rows}.csv"


def spliced(rows: Sequence[Row], count: int) -> list[Row]:
    """The rows, made up to `count` with texts that join one's first half to another's second."""
    chance, made = random.Random(0), {row[0]: row for row in rows}
    while len(made) < count:
        first, second = chance.sample(rows, 2)
        start, end = first[0].split(), second[0].split()
        if text := " ".join(start[: len(start) // 2] + end[len(end) // 2 :]):
            made.setdefault(text, (text, *first[1:]))
    return list(made.values())


def _rows(folders: Sequence[Path]) -> list[Row]:
    """One for each text, in a seeded order."""
    rows = []
    for path in (folder / name for folder in folders for name in ("train.csv", "dev.csv")):
        with path.open(encoding="utf-8", newline="") as file:
            rows += [tuple(row[column] for column in _COLUMNS) for row in csv.DictReader(file)]
    random.Random(0).shuffle(rows)
    return list({row[0]: row for row in rows}.values())
