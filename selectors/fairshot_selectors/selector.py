"""The way in: one task's pool, and the shots that a strategy picks from it."""

import json
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset, Example, Groups
from fairshot_selectors.embedders import Embedder, find_embedder
from fairshot_selectors.groups import PoolGroups
from fairshot_selectors.index import PoolIndex
from fairshot_selectors.pool import IndexedPool
from fairshot_selectors.rules import Rules
from fairshot_selectors.strategies import BUILT_IN, canonical_strategy, load_strategy


@dataclass(frozen=True)
class Plan:
    """How a request's shots will be chosen, known before any of the work is done."""

    strategy: str
    """The one that will run: never an alias, and the blind twin if the group is not in the pool."""
    group: tuple[tuple[str, str], ...]
    """The (attribute, value) pairs that the choice depends on. Empty if it is group-blind."""
    searches: bool
    """Whether `select` may embed or do other slow work, and so belongs in a thread."""


class Selector:
    """Picks shots from one pool. Thread-safe. No model is loaded until a strategy needs it.

    `folder` holds the saved indexes, and is shared by all tasks.
    """

    def __init__(
        self,
        pool: Dataset,
        *,
        embedder: str | Embedder,
        folder: Path,
        progress: Progress = no_progress,
    ) -> None:
        self._embedder = find_embedder(embedder) if isinstance(embedder, str) else embedder
        self.pool = pool
        self.fingerprint = _fingerprint(pool, self._embedder)
        self._groups = PoolGroups(pool)
        self._index = PoolIndex(pool, embedder=self._embedder, folder=folder, progress=progress)
        self._rules = Rules(IndexedPool(pool, self._groups, self._index))

    def prepare(self, strategy: str) -> None:
        """Load or build now what `select` would otherwise load or build on its first call."""
        chosen = load_strategy(strategy)
        if chosen.uses_index:
            self._index.prepare()
            if not chosen.fixed:
                self._embedder.load()
        if chosen.blind_twin:
            self.prepare(chosen.blind_twin)

    def plan(self, strategy: str, groups: Groups) -> Plan:
        """Settle which strategy runs, and on which group. Instant: it never embeds."""
        name = canonical_strategy(strategy)
        chosen = load_strategy(name)
        group = self._groups.match(groups) if chosen.blind_twin else ()
        if chosen.blind_twin and not group:
            return self.plan(chosen.blind_twin, {})
        # Nothing is known about the speed of another package's code.
        return Plan(name, group, searches=chosen.uses_index or name not in BUILT_IN)

    def holds(self, text: str) -> bool:
        """Whether the pool has this text, whatever its case, spacing or Unicode form."""
        return self._rules.holds(text)

    def select(
        self, text: str, plan: Plan, *, k: int, seed: int, leave_out: str | None = None
    ) -> list[Example]:
        """The shots for `text`, best first. None has the text `leave_out`."""
        self._index.mark_in_use()
        rows = self._rules.choose(
            plan.strategy, plan.group, text, k=k, seed=seed, leave_out=leave_out
        )
        return [self.pool.examples[row] for row in rows]


def _fingerprint(pool: Dataset, embedder: Embedder) -> str:
    """A hash of all that can reach a prompt or a choice. Where the file lies cannot."""
    hashed = sha256(json.dumps([embedder.identity, pool.labels, pool.attributes]).encode())
    for it in pool.examples:
        row = [it.id, it.text, it.label, sorted(it.groups.items()), list(it.fields.items())]
        hashed.update(json.dumps(row).encode())
    return hashed.hexdigest()
