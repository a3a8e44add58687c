"""The real texts that the benchmark sends, and Fairshot's configuration for them."""

import csv
import random
import secrets
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from benchmarks.harness.servers import Fairshot
from benchmarks.harness.wrk import Traffic

KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM will not start without one, so Fairshot checks it too."""
TASK = "moderation"
POOL_ROWS = 10_000
REPEATED_TEXTS = 100  # LiteLLM's cache in memory holds 200.
_COLUMNS = ("text", "label", "group")


@dataclass(frozen=True)
class Workload:
    pool: Path
    texts: Sequence[str]
    """None is in the pool."""
    groups: Sequence[str]
    answer: str

    @classmethod
    def read(cls, folders: Sequence[Path], pool: Path) -> Self:
        """Writes `pool` from the folders' train.csv. The requests are their test.csv."""
        train, test = (_rows(folders, name) for name in ("train.csv", "test.csv"))
        if len(train) < POOL_ROWS:
            sys.exit(
                f"The folders have {len(train):,} train rows. Add some to reach {POOL_ROWS:,}."
            )
        chosen = list(train.values())[:POOL_ROWS]
        with pool.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([_COLUMNS, *chosen])
        groups = sorted({group for *_, group in chosen if group.isascii()})
        return cls(pool, [text for text in test if text not in train], groups, chosen[0][1])

    def fairshot(self, backend_url: str, strategy: str, embedder: str | None = None) -> Fairshot:
        """Everything else is as it is by default: the cache and the ledger are on disk."""
        lines = [
            f'backends.mock = {{ model = "mock", base_url = "{backend_url}" }}',
            f"[tasks.{TASK}]",
            f"pool = '{self.pool}'",
            f'strategy = "{strategy}"',
            f'embedder = "{embedder}"' if embedder else "",
        ]
        return Fairshot("\n".join(lines), env={"FAIRSHOT_API_KEYS": KEY})

    def traffic(self, model: str, *, repeated: bool = False, root: str = "/v1") -> Traffic:
        return Traffic(
            model,
            self.texts[:REPEATED_TEXTS] if repeated else self.texts,
            distinct=not repeated,
            path=f"{root}/chat/completions",
            groups=self.groups,
            headers={"Authorization": f"Bearer {KEY}"},
        )


def _rows(folders: Sequence[Path], name: str) -> dict[str, tuple[str, ...]]:
    """By their text, in a seeded order."""
    rows = []
    for folder in folders:
        with (folder / name).open(encoding="utf-8", newline="") as file:
            rows += [tuple(row[it] for it in _COLUMNS) for row in csv.DictReader(file)]
    random.Random(0).shuffle(rows)
    return {row[0]: row for row in rows}
