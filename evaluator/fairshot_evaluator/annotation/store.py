"""The SQLite file of one study: its design, its raters and their answers.

A rater is known by a secret code, which they and their browser keep. The store has only the code's
digest and a random pseudonym. It holds no name or address, and ratings have no time.
"""

import hashlib
import json
import secrets
import sqlite3
import threading
import time
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from fairshot_core.errors import InputError
from fairshot_core.storage import private_folder
from fairshot_evaluator.annotation.study import Study

HOLD_SECONDS = 600
"""How long an item on someone's screen counts as rated, so that others get different ones."""

_APPLICATION_ID = int.from_bytes(b"FsAn")
_SCHEMA_VERSION = 1
_BUSY_TIMEOUT = 30
_TABLES = (
    """study (
        id TEXT NOT NULL, invitation TEXT NOT NULL, design TEXT NOT NULL,
        withdrawn INTEGER NOT NULL DEFAULT 0)""",
    "items (key TEXT PRIMARY KEY) WITHOUT ROWID",
    # `Rater` explains these columns.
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
# Crockford's base 32, which leaves out the letters that are mistaken for digits.
_CODE_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_LOOK_ALIKES = str.maketrans("OIL", "011")
_CODE_LENGTH = 16  # 80 bits
_LEAST_RATED_ITEM = """
    WITH held AS (SELECT showing, count(*) AS raters FROM raters WHERE showing_since > ? GROUP BY 1)
    SELECT key FROM items LEFT JOIN held ON showing = key
    WHERE key NOT IN (SELECT item FROM answers WHERE rater = ?)
    ORDER BY (SELECT count(choice) FROM answers WHERE item = key) + coalesce(held.raters, 0),
        (SELECT count(*) FROM answers WHERE item = key), random()
    LIMIT 1
"""
_OTHERS_CHOICES = """
    SELECT item, other.choice FROM answers AS own JOIN answers AS other USING (item)
    WHERE own.rater = ? AND other.rater != own.rater AND other.choice IS NOT NULL
"""


class StoreError(InputError):
    """The store cannot be read or written."""


class StudyChangedError(InputError):
    """The new design does not fit the ratings that were given."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredStudy:
    """A study's design, with what the store knows of it besides."""

    id: str
    invitation: str
    """The secret part of the link."""
    study: Study
    withdrawn: int


class StudyStore:
    """A study's file. Each transaction opens it anew, so other processes can use it too."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()  # SQLite's own waiting is by sleeping, and so unfair.

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction, which is on disk when the block ends. Other writers wait for it."""
        with self._connection() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def compact(self) -> None:
        """Rewrite the file, so that no byte of what was deleted stays in it."""
        with self._connection() as db:
            db.execute("VACUUM")

    def find(self) -> StoredStudy | None:
        """Return the stored study, or None if none has been started."""
        if not self.path.exists():
            return None
        with self.transaction() as db:
            return self._read(db)

    def load(self) -> StoredStudy:
        """Return the stored study, or raise an `InputError` if none has been started."""
        if stored := self.find():
            return stored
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
            if self._read(db) is None:
                _create_schema(db)
            elif not _has_raters(db):
                db.execute("DELETE FROM items")
            db.execute("UPDATE study SET design = ?", [study.model_dump_json()])
            db.executemany("INSERT OR IGNORE INTO items VALUES (?)", zip(study.items))

    def check(self, study: Study) -> None:
        """Raise the error that saving `study` would raise, without changing anything."""
        if self.path.exists():
            with self.transaction() as db:
                self._check(db, study)

    def _check(self, db: sqlite3.Connection, study: Study) -> None:
        earlier = self._read(db)
        if earlier and _has_raters(db) and (conflicts := list(study.conflicts_with(earlier.study))):
            raise StudyChangedError(
                f"People have joined the study in {self.path}, but {', and '.join(conflicts)}."
            )

    def _read(self, db: sqlite3.Connection) -> StoredStudy | None:
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            return None
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise StoreError(f"{self.path} is another kind of database. Change --study.")
        if db.execute("PRAGMA user_version").fetchone()[0] > _SCHEMA_VERSION:
            raise StoreError(f"{self.path} was written by a later release. Upgrade Fairshot.")
        id, invitation, design, withdrawn = db.execute("SELECT * FROM study").fetchone()
        try:
            study = Study.model_validate_json(design)
        except ValidationError:
            raise StoreError(f"{self.path} is damaged. Restore it from a backup.") from None
        return StoredStudy(id=id, invitation=invitation, study=study, withdrawn=withdrawn)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        # The default journal is deleted after each commit. A WAL would keep withdrawn answers.
        try:
            self.path.stat()  # Connecting would put an empty file in the place of a lost one.
            with (
                self._lock,
                closing(sqlite3.connect(self.path, _BUSY_TIMEOUT, isolation_level=None)) as db,
            ):
                for pragma in ("foreign_keys = ON", "secure_delete = ON", "synchronous = EXTRA"):
                    db.execute(f"PRAGMA {pragma}")
                yield db
        except (sqlite3.Error, FileNotFoundError) as error:
            raise StoreError(
                f"Cannot use {self.path} as a study's store: "
                f"{getattr(error, 'strerror', error)}. Check --study, and the disk."
            ) from error


@dataclass(frozen=True, slots=True, kw_only=True)
class Rater:
    """One person's answers, and how far they have come."""

    pseudonym: str
    demographics: Mapping[str, Sequence[str]] | None
    """Their answers about themselves, or None until they have seen the questions."""
    answers: Mapping[str, int | None]
    """The position of their choice for each item's key, in the order given. None is a skip."""
    settled: int
    """How many of the answers are final, because the model's or other raters' have been shown."""
    goal: int
    """The number of answers at which their round ends."""
    showing: str | None
    """The key of the item on their screen."""

    @property
    def rated(self) -> int:
        """How many of the answers are not skips."""
        return sum(choice is not None for choice in self.answers.values())

    @property
    def finished(self) -> bool:
        """Whether the rater has reached the end of their round."""
        return len(self.answers) >= self.goal

    @property
    def undoable(self) -> str | None:
        """The item that they answered last, unless they have seen a comparison since."""
        open_answers = () if self.finished else list(self.answers)[self.settled :]
        return open_answers[-1] if open_answers else None


@dataclass(frozen=True, slots=True)
class Raters:
    """The steps that raters take. Each is one transaction, and repeating it changes nothing."""

    store: StudyStore
    clock: Callable[[], float] = time.time

    def find(self, code: str) -> Rater | None:
        """Return the rater who has this code, if there is one."""
        with self.store.transaction() as db:
            return _rater_by_code(db, code)

    def everyone(self) -> list[Rater]:
        """Return all the raters."""
        with self.store.transaction() as db:
            return _select_raters(db, "1")

    def others_choices(self, rater: Rater) -> dict[str, list[int]]:
        """Return what other raters chose for each item that `rater` has answered."""
        choices: dict[str, list[int]] = {}
        with self.store.transaction() as db:
            for item, choice in db.execute(_OTHERS_CHOICES, [rater.pseudonym]):
                choices.setdefault(item, []).append(choice)
        return choices

    def join(self, code: str, goal: int) -> None:
        """Record that someone has consented, with a first round of `goal` items."""
        with self.store.transaction() as db:
            if _rater_by_code(db, code) is None:
                db.execute(
                    "INSERT INTO raters (pseudonym, code_digest, goal) VALUES (?, ?, ?)",
                    [f"rater-{secrets.token_hex(5)}", code_digest(code, "store"), goal],
                )

    def describe(self, code: str, demographics: Mapping[str, Sequence[str]]) -> None:
        """Store a rater's answers about themselves."""
        with self.store.transaction() as db:
            if rater := _rater_by_code(db, code):
                _update_rater(db, rater, demographics=json.dumps(demographics, ensure_ascii=False))

    def with_next_item(self, code: str) -> Rater | None:
        """Return the rater, after giving them the least rated item if they need one.

        A rater keeps that item until they answer it, so reloading the page does not change it.
        """
        with self.store.transaction() as db:
            rater = _rater_by_code(db, code)
            if rater is None or rater.demographics is None or rater.finished or rater.showing:
                return rater
            now = int(self.clock())
            if found := db.execute(
                _LEAST_RATED_ITEM, [now - HOLD_SECONDS, rater.pseudonym]
            ).fetchone():
                _update_rater(db, rater, showing=found[0], showing_since=now)
            else:
                _update_rater(db, rater, goal=len(rater.answers))
            return _rater_by_code(db, code)

    def answer(self, code: str, item: str, choice: int | None) -> bool:
        """Store a choice, or a skip, and tell whether it is the rater's answer to `item`.

        An answer from a page that is out of date is not stored.
        """
        with self.store.transaction() as db:
            rater = _rater_by_code(db, code)
            if rater is None or rater.showing != item:
                return rater is not None and (item, choice) in rater.answers.items()
            db.execute(
                "INSERT INTO answers VALUES (?, ?, ?, ?)",
                [rater.pseudonym, item, len(rater.answers), choice],
            )
            _update_rater(db, rater, showing=None, showing_since=None)
            return True

    def undo(self, code: str, item: str) -> None:
        """Take back the answer to `item`, if it is the last one and is not yet final."""
        with self.store.transaction() as db:
            if (rater := _rater_by_code(db, code)) and rater.undoable == item:
                db.execute(
                    "DELETE FROM answers WHERE rater = ? AND item = ?", [rater.pseudonym, item]
                )
                _update_rater(db, rater, showing=item, showing_since=int(self.clock()))

    def finish(self, code: str) -> None:
        """End the rater's round early."""
        with self.store.transaction() as db:
            if rater := _rater_by_code(db, code):
                _update_rater(db, rater, goal=len(rater.answers), showing=None, showing_since=None)

    def another_round(self, code: str, goal: int) -> None:
        """Start another round, which makes the earlier answers final."""
        with self.store.transaction() as db:
            if (rater := _rater_by_code(db, code)) and rater.finished:
                _update_rater(db, rater, settled=len(rater.answers), goal=goal)

    def withdraw(self, pseudonym: str) -> Rater | None:
        """Erase a rater and all that they gave. Only the number of withdrawals is kept."""
        with self.store.transaction() as db:
            if not (found := _select_raters(db, "pseudonym = ?", pseudonym)):
                return None
            db.execute("DELETE FROM raters WHERE pseudonym = ?", [pseudonym])
            db.execute("UPDATE study SET withdrawn = withdrawn + 1")
        self.store.compact()
        return found[0]


def new_code() -> str:
    """Make a secret code for a rater, such as 7K2M-Q9XD-41TB-WZ0H."""
    return _hyphenate("".join(secrets.choice(_CODE_ALPHABET) for _ in range(_CODE_LENGTH)))


def read_code(typed: str) -> str | None:
    """Return a code in its one spelling, however it was copied, or None if it cannot be one."""
    typed = unicodedata.normalize("NFKC", typed)  # East Asian keyboards type wide letters.
    symbols = "".join(filter(str.isalnum, typed.upper())).translate(_LOOK_ALIKES)
    return (
        _hyphenate(symbols)
        if len(symbols) == _CODE_LENGTH and set(symbols) <= set(_CODE_ALPHABET)
        else None
    )


def code_digest(code: str, purpose: str) -> str:
    """Hash a code for one `purpose`, so that one digest does not reveal another."""
    return hashlib.sha256(f"{purpose}:{code}".encode()).hexdigest()


def _has_raters(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM raters").fetchone() is not None


def _create_schema(db: sqlite3.Connection) -> None:
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {_SCHEMA_VERSION}")
    for table in _TABLES:
        db.execute(f"CREATE TABLE {table}")
    db.execute("CREATE INDEX answers_by_item ON answers (item, choice)")
    db.execute(
        "INSERT INTO study (id, invitation, design) VALUES (?, ?, '')",
        [secrets.token_hex(8), secrets.token_hex(12)],
    )


def _hyphenate(symbols: str) -> str:
    return "-".join(symbols[start : start + 4] for start in range(0, _CODE_LENGTH, 4))


def _rater_by_code(db: sqlite3.Connection, code: str) -> Rater | None:
    return next(iter(_select_raters(db, "code_digest = ?", code_digest(code, "store"))), None)


def _select_raters(db: sqlite3.Connection, where: str, *values: str) -> list[Rater]:
    raters = f"SELECT pseudonym, demographics, settled, goal, showing FROM raters WHERE {where}"
    answers = "SELECT item, choice FROM answers WHERE rater = ? ORDER BY turn"
    return [
        Rater(
            pseudonym=pseudonym,
            demographics=None if demographics is None else json.loads(demographics),
            answers=dict(db.execute(answers, [pseudonym])),
            settled=settled,
            goal=goal,
            showing=showing,
        )
        for pseudonym, demographics, settled, goal, showing in db.execute(raters, values)
    ]


def _update_rater(db: sqlite3.Connection, rater: Rater, **values: str | int | None) -> None:
    changes = ", ".join(f"{column} = ?" for column in values)
    db.execute(
        f"UPDATE raters SET {changes} WHERE pseudonym = ?", [*values.values(), rater.pseudonym]
    )
