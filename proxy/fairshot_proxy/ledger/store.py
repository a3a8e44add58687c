"""Reading and writing the ledger. Every call blocks."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, exists, func, select
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import SQLAlchemyError

from fairshot_proxy.ledger.database import open_database
from fairshot_proxy.ledger.schema import Feedback, Judged, Prediction, feedback, predictions


class LedgerError(Exception):
    """The ledger cannot be read or written just now."""


class Ledger:
    """Opened at its first use, so one that is down at start-up is picked up when it comes back."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._engine: Engine | None = None
        self._opening = threading.Lock()

    def check(self) -> None:
        """Open it now. Raises ConfigError if it is from a later release."""
        with self._transaction():
            pass

    def add_predictions(self, rows: Sequence[Prediction]) -> None:
        with self._transaction() as connection:
            statement = insert(predictions).on_conflict_do_nothing()
            connection.execute(statement, [vars(row) for row in rows])

    def add_feedback(self, rows: Sequence[Feedback]) -> None:
        """Store all of `rows` durably, or none. The same id again replaces."""
        statement = insert(feedback)
        newer = {name: statement.excluded[name] for name in ("time", "label", "groups")}
        with self._transaction() as connection:
            replacing = statement.on_conflict_do_update(index_elements=["id"], set_=newer)
            connection.execute(replacing, [vars(row) for row in rows])

    def judged(self, task: str, since: float) -> list[Judged]:
        """The task's predictions that have feedback, oldest first."""
        made, given = predictions.c, feedback.c
        statement = (
            select(made.text_hash, made.groups, given.groups, given.label, made.label)
            .join_from(feedback, predictions, given.id == made.id)
            .where(made.task == task, made.time >= since)
            .order_by(made.time, made.id)
        )
        with self._transaction() as connection:
            return [
                Judged(text_hash, asked if told is None else told, gold, label)
                for text_hash, asked, told, gold, label in connection.execute(statement)
            ]

    def unmatched_feedback(self, task: str) -> int:
        no_row = ~exists().where(predictions.c.id == feedback.c.id)
        statement = select(func.count()).where(feedback.c.task == task, no_row)
        with self._transaction() as connection:
            return connection.scalar(statement) or 0

    def close(self) -> None:
        with self._opening:
            if self._engine:
                self._engine.dispose()
            self._engine = None

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            with self._opening:
                engine = self._engine = self._engine or open_database(self._path)
            with engine.begin() as connection:
                yield connection
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            raise LedgerError(f"{self._path}: {getattr(error, 'orig', error)}") from error
