"""The answers inside a run folder, from which the same command carries on."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairshot_core.records import Dataset
from fairshot_core.storage import create_folder
from fairshot_evaluator.replay.replayer import Journal
from fairshot_evaluator.runs.folder import rows_digest, safe_name
from fairshot_evaluator.sweeping.plans import Plan, digest

_ANSWERS = ".answers"
_POLL_SECONDS = 0.2
# After this long, the model may no longer be the one that an interrupted gate was asking.
_FRESH_SECONDS = 24 * 3600

log = logging.getLogger(__name__)


def default_folder(parent: Path, plans: Sequence[Plan], dataset: Dataset) -> Path:
    """The same for the same rows and set-ups, so that a command finds its own earlier try."""
    command = [rows_digest(dataset.examples), [[plan.name, plan.key] for plan in plans]]
    return parent / f"{safe_name(plans[0].setup.name)}-{digest(command)[:10]}"


def journal_of(folder: Path, plan: Plan) -> Journal:
    """A run that must ask afresh has one of its own, which lasts until `settle`."""
    if plan.replayer.fresh:
        return Journal(folder / _ANSWERS / f"{plan.key}.fresh.jsonl", _FRESH_SECONDS)
    return Journal(folder / _ANSWERS / f"{plan.key}.jsonl")


async def settle(folder: Path, plan: Plan) -> None:
    """Make a finished run's fresh answers ordinary ones, which no later gate will take."""
    journal = journal_of(folder, plan)
    async with exclusive(journal, plan.name):
        with suppress(FileNotFoundError):  # The same command, run at the same time, was first.
            journal.path.replace(journal.path.with_name(f"{plan.key}.jsonl"))


@asynccontextmanager
async def exclusive(journal: Journal, name: str) -> AsyncIterator[None]:
    """Wait for any other command that is filling `journal`, so that no call is paid for twice."""
    create_folder(journal.path.parent)
    lock = FileLock(journal.path.with_suffix(".lock"), blocking=False, mode=0o600)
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
