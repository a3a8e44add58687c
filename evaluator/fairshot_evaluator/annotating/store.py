"""One SQLite file for each study: its design, its raters and their answers."""

import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from fairshot_core.errors import InputError
from fairshot_core.storage import private_folder
from fairshot_evaluator.annotating.study import Study

_APPLICATION_ID = int.from_bytes(b"FsAn")
_VERSION = 1
_BUSY_SECONDS = 30
_TABLES = (
    """study (
        id TEXT NOT NULL, invitation TEXT NOT NULL, design TEXT NOT NULL,
        withdrawn INTEGER NOT NULL DEFAULT 0)""",
    "items (key TEXT PRIMARY KEY) WITHOUT ROWID",
    # A round ends at `goal` answers. Those up to `settled` are final: the model's were shown.
    # `showing` is the item on the rater's screen, which counts as rated for a while.
    """raters (
        pseudonym TEXT PRIMARY KEY, code_digest TEXT NOT NULL UNIQUE, demographics TEXT,
        settled INTEGER NOT NULL DEFAULT 0, goal INTEGER NOT NULL,
        showing TEXT REFERENCES items, showing_since INTEGER) WITHOUT ROWID""",
    # A skip has no choice. The key's order keeps the file from telling who rated when.
    """answers (
        rater TEXT NOT NULL REFERENCES raters ON DELETE CASCADE,
        item TEXT NOT NULL REFERENCES items, turn INTEGER NOT NULL, choice INTEGER,
        PRIMARY KEY (rater, item)) WITHOUT ROWID""",
)


class StoreError(InputError):
    """The store cannot be read or written."""


class StudyChangedError(InputError):
    """The new design does not fit the ratings that were given."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Saved:
    id: str
    invitation: str
    """The secret part of the link."""
    study: Study
    withdrawn: int


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._turn = threading.Lock()  # SQLite's own waiting is by sleeping, and so unfair.

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """It is on disk when the block ends, and other threads and processes wait for it."""
        with self._connected() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def compact(self) -> None:
        """Rewrite the file, so that no byte of what was deleted stays in it."""
        with self._connected() as db:
            db.execute("VACUUM")

    def find(self) -> Saved | None:
        if not self.path.exists():
            return None
        with self.transaction() as db:
            return self._saved(db)

    def load(self) -> Saved:
        if saved := self.find():
            return saved
        raise InputError(
            f"There is no study in {self.path}. Run this in the folder where the study was "
            "started, or name its store with --study."
        )

    def save(self, study: Study) -> None:
        """Start the study, or revise it in a way that leaves every rating its meaning."""
        private_folder(self.path.parent)
        self.path.touch(mode=0o600)
        with self.transaction() as db:
            self._check(db, study)
            if self._saved(db) is None:
                _create(db)
            elif not _has_raters(db):
                db.execute("DELETE FROM items")
            db.execute("UPDATE study SET design = ?", [study.model_dump_json()])
            db.executemany("INSERT OR IGNORE INTO items VALUES (?)", zip(study.items))

    def check(self, study: Study) -> None:
        """Raise now what would stop `save` later."""
        if self.path.exists():
            with self.transaction() as db:
                self._check(db, study)

    def _check(self, db: sqlite3.Connection, study: Study) -> None:
        earlier = self._saved(db)
        if earlier and _has_raters(db) and (breaks := list(study.breaks_with(earlier.study))):
            raise StudyChangedError(
                f"People have joined the study in {self.path}, but {', and '.join(breaks)}."
            )

    def _saved(self, db: sqlite3.Connection) -> Saved | None:
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            return None
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise StoreError(f"{self.path} is another kind of database. Change --study.")
        if db.execute("PRAGMA user_version").fetchone()[0] > _VERSION:
            raise StoreError(f"{self.path} was written by a later release. Upgrade Fairshot.")
        id, invitation, design, withdrawn = db.execute("SELECT * FROM study").fetchone()
        try:
            study = Study.model_validate_json(design)
        except ValidationError:
            raise StoreError(f"{self.path} is damaged. Restore it from a backup.") from None
        return Saved(id=id, invitation=invitation, study=study, withdrawn=withdrawn)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        # The default journal is deleted after each commit. A WAL would keep withdrawn answers.
        try:
            self.path.stat()  # Connecting would put an empty file in the place of a lost one.
            with (
                self._turn,
                closing(sqlite3.connect(self.path, _BUSY_SECONDS, isolation_level=None)) as db,
            ):
                for pragma in ("foreign_keys = ON", "secure_delete = ON", "synchronous = EXTRA"):
                    db.execute(f"PRAGMA {pragma}")
                yield db
        except (sqlite3.Error, FileNotFoundError) as error:
            raise StoreError(
                f"Cannot use {self.path} as a study's store: "
                f"{getattr(error, 'strerror', error)}. Check --study, and the disk."
            ) from error


def _has_raters(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM raters").fetchone() is not None


def _create(db: sqlite3.Connection) -> None:
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {_VERSION}")
    for table in _TABLES:
        db.execute(f"CREATE TABLE {table}")
    db.execute("CREATE INDEX answers_by_item ON answers (item, choice)")
    db.execute(
        "INSERT INTO study (id, invitation, design) VALUES (?, ?, '')",
        [secrets.token_hex(8), secrets.token_hex(12)],
    )
