"""The set-ups that a task has had, each with a copy of its files, in `state/history`.

A version is one JSON file, written last and whole, so a crash leaves none that lacks its copies.
Versions share the copies of files that did not change.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict

from fairshot_core.errors import ConfigError, RunStoppedError
from fairshot_core.names import text_key
from fairshot_core.storage import atomic_write, private_folder

_FORMAT = 1
_LOCK_TIMEOUT_SECONDS = 120


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class GroupChange(_Stored):
    """One group's mean recall over its labels, before and after a change, on the same rows."""

    attribute: str
    group: str
    rows: int
    before: float | None
    after: float


class VersionFigures(_Stored):
    """How a set-up did when it was written, on rows that it was not fitted on."""

    rows: int
    macro_f1: float | None = None
    macro_f1_before: float | None = None
    one_minus_gap: float | None = None
    agreement: float | None = None
    """With the backend, where there were no gold labels to measure on."""
    backend_share: float | None = None
    groups: tuple[GroupChange, ...] = ()


class Change(_Stored):
    """What a command says of its change to a task."""

    command: str
    figures: VersionFigures | None = None
    restores: int | None = None
    """For a rollback, the number of the version that it brings back."""
    replies: dict[str, str] = {}
    """The `text_mark` of each reply whose text it put into the pool's own file."""


class Version(Change):
    """One whole set-up of a task."""

    format: Literal[1] = 1
    number: int
    time: datetime
    model: str
    setup: str | None
    """Its hash, as in replies and the ledger. None if it could not have been served."""
    pool_rows: int = 0
    model_labelled_rows: int = 0
    settings: dict[str, Any]
    """The task's table, as the configuration had it."""
    backend: str
    backend_settings: dict[str, Any]
    files: dict[str, str]
    """The name of each file's copy, under its key in `settings`. A cascade's rows are `rows`."""


class TaskHistory:
    """One task's versions. Whoever writes holds `locked`."""

    def __init__(self, state: Path, task: str) -> None:
        self.state = state
        self.task = task
        # A dot is escaped too, so that no task's name is a way out of the folder.
        self.folder = state / "history" / quote(task, safe="").replace(".", "%2E")
        self.copies = self.folder / "files"
        self._pending = self.folder / "pending.json"

    @classmethod
    def of_every_task(cls, state: Path) -> list["TaskHistory"]:
        """Also of those that have left the configuration."""
        return [cls(state, unquote(path.name)) for path in sorted(state.glob("history/*/"))]

    def versions(self) -> list[Version]:
        """Oldest first. Raises ConfigError for one that is damaged or of a later release."""
        paths = self.folder.glob("[0-9]*.json")
        return sorted(map(_read_version, paths), key=lambda version: version.number)

    def save(self, version: Version) -> None:
        _write(self.folder / f"{version.number:04}.json", version)

    def keep(self, content: bytes, suffix: str) -> str:
        """Store a copy of a file, and return its name."""
        path = self.copies / f"{sha256(content).hexdigest()[:24]}{suffix}"
        if not path.exists():
            with atomic_write(path) as scratch:
                scratch.write_bytes(content)
        return path.name

    def content(self, name: str) -> bytes:
        return (self.copies / Path(name).name).read_bytes()

    @property
    def pending(self) -> Change | None:
        """The change that a command has begun, and has not yet recorded."""
        if not self._pending.exists():
            return None
        try:
            return Change.model_validate_json(self._pending.read_bytes())
        except ValueError:
            raise _damaged(self._pending) from None

    @pending.setter
    def pending(self, change: Change | None) -> None:
        if change is None:
            self._pending.unlink(missing_ok=True)
        else:
            _write(self._pending, change)

    def replies_in_pool_file(self) -> dict[str, str]:
        """The `text_mark` of every reply that any change put into the pool's own file."""
        changes = filter(None, [*self.versions(), self.pending])
        return {reply: mark for change in changes for reply, mark in change.replies.items()}


@contextmanager
def locked(state: Path) -> Iterator[None]:
    """Wait until no other command is changing a task of this project."""
    try:
        lock = FileLock(private_folder(state / "history") / ".lock", timeout=_LOCK_TIMEOUT_SECONDS)
        lock.acquire()
    except Timeout:
        raise RunStoppedError("Another command is changing a task. Try again later.") from None
    try:
        yield
    finally:
        lock.release()


def reload_signal(state: Path) -> Path:
    """The file that running proxies watch. When it is written, they reload."""
    return state / "history" / ".reload"


def text_mark(text: str) -> str:
    """A digest by which a text is found again in any copy of a pool."""
    return sha256(text_key(text).encode(errors="replace")).hexdigest()[:32]


def _read_version(path: Path) -> Version:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > _FORMAT:
            raise ConfigError(f"{path} is from a later release. Upgrade Fairshot.")
        return Version.model_validate(content)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise _damaged(path) from None


def _damaged(path: Path) -> ConfigError:
    return ConfigError(f"{path} is damaged. Delete it, and the rest will be read.")


def _write(path: Path, stored: _Stored) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(stored.model_dump_json(indent=2) + "\n", encoding="utf-8")
