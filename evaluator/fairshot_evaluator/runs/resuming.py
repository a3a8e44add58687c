"""The answers inside a run folder, from which the same command carries on."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairshot_core.records import Dataset
from fairshot_evaluator.replaying.journal import Journal
from fairshot_evaluator.runs.manifest import rows_digest
from fairshot_evaluator.runs.run_folder import safe_name
from fairshot_evaluator.sweeping.plans import Plan, digest

_ANSWERS = ".answers"
_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


def default_folder(parent: Path, plans: Sequence[Plan], dataset: Dataset) -> Path:
    """The same for the same rows and set-ups, so that a command finds its own earlier try."""
    command = [rows_digest(dataset.examples), [[plan.name, plan.key] for plan in plans]]
    return parent / f"{safe_name(plans[0].setup.name)}-{digest(command)[:10]}"


def journal_of(folder: Path, plan: Plan) -> Journal:
    return Journal(folder / _ANSWERS / f"{plan.key}.jsonl")


@asynccontextmanager
async def exclusive(journal: Journal, name: str) -> AsyncIterator[None]:
    """Wait for any other command that is filling `journal`, so that no call is paid for twice."""
    lock = FileLock(journal.path.with_suffix(".lock"), blocking=False)
    told = False
    while True:
        with suppress(Timeout):
            lock.acquire()
            break
        if not told:
            told = True
            log.warning(f"Another command is running {name!r} in this folder. Waiting for it.")
        await asyncio.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def has_answers(folder: Path) -> bool:
    return any((folder / _ANSWERS).glob("*.jsonl"))


def remove_if_unused(folder: Path, *, made_here: bool) -> None:
    """A command that got no answer at all leaves nothing behind."""
    if not has_answers(folder):
        with suppress(OSError):
            for lock in (folder / _ANSWERS).glob("*.lock"):
                lock.unlink()
            (folder / _ANSWERS).rmdir()
            if made_here:
                folder.rmdir()
