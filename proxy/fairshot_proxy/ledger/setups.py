"""The set-ups that have served a task, named by model and date rather than by hash."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import select

from fairshot_core.errors import FairshotError
from fairshot_core.history import TaskHistory, Version
from fairshot_proxy.ledger.schema import setups
from fairshot_proxy.ledger.store import Ledger


@dataclass(frozen=True, slots=True)
class SeenSetup:
    """A set-up as its predictions show it."""

    hash: str
    backend: str
    first: float
    """The time of one of its predictions, the earlier the better."""


def versions_of(state: Path, task: str) -> list[Version]:
    """The task's history, or none of it on a replica that cannot read it."""
    try:
        return TaskHistory(state, task).versions()
    except (FairshotError, OSError):
        return []


def setup_names(
    ledger: Ledger, task: str, seen: Iterable[SeenSetup], versions: Sequence[Version]
) -> dict[str, str]:
    """A name for each hash, such as `gpt-4, 3 Mar 2026 14:05 (version 2)`. No two are the same.

    The date is when it first served, in UTC. For rows from 0.1.0 the model may not be known, and
    the backend's name stands in.
    """
    with ledger.reading() as transaction:
        rows = transaction.run(select(setups).where(setups.c.task == task))
        noted = {row.setup: row for row in rows}

    def name(setup: SeenSetup) -> str:
        own = [version for version in versions if version.setup == setup.hash]
        model, first = own[0].model if own else "", setup.first
        if row := noted.get(setup.hash):
            model, first = row.model, min(first, row.time)
        date = f"{datetime.fromtimestamp(first, UTC):%d %b %Y %H:%M}".lstrip("0")
        numbers = ", ".join(str(version.number) for version in own)
        written = f" (version{'s' * (len(own) > 1)} {numbers})" if own else ""
        return f"{model or setup.backend}, {date}{written}"

    names = {setup.hash: name(setup) for setup in seen}
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} ({key[:6]})" for key, name in names.items()}
