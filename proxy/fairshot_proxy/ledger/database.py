"""The little that the ledger must say differently to each database, and how SQLite says it."""

import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from enum import Enum
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock, Timeout
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    CursorResult,
    Engine,
    Executable,
    Table,
    create_engine,
    func,
    select,
)
from sqlalchemy.dialects.sqlite import insert

from fairshot_core.storage import create_file, private_folder
from fairshot_proxy import sqlite
from fairshot_proxy.ledger.schema import stored_names

Values: TypeAlias = dict[str, Any]
"""One row, by column."""

_ROWS_PER_INSERT = 256


class TransactionMode(Enum):
    """What a transaction may do, and so which others may run beside it."""

    READ = "read"
    ADD = "add"
    """Adds predictions or feedback, perhaps beside others that do. Never beside a CHANGE."""
    CHANGE = "change"
    """The only writer for as long as it lasts."""


class Transaction(ABC):
    """An open transaction, with the statements whose SQL differs between databases."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def run(
        self, statement: Executable, rows: Sequence[Values] | None = None
    ) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, rows)

    @abstractmethod
    def among(self, column: ColumnElement[str], values: Iterable[str]) -> ColumnElement[bool]:
        """SQL's IN, with one parameter for any number of values."""

    @abstractmethod
    def contains(self, column: ColumnElement[str], words: str) -> ColumnElement[bool]:
        """Whether `column` has `words` in it, in upper or lower case, in any script."""

    @abstractmethod
    def append(self, table: Table, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """Insert new rows by the quickest way there is."""

    @abstractmethod
    def merge(self, table: Table, rows: Sequence[Values], instead: Callable[[Any], Values]) -> None:
        """Insert whole rows, in order. Where the key is taken, set `instead(new_row)`."""


class Database(ABC):
    """A database that can hold the ledger."""

    name: str
    """For messages: it holds no password."""
    engine: Engine
    error: type[Exception]
    """The driver's, which SQLAlchemy does not always wrap."""

    @abstractmethod
    def transaction(self, access: TransactionMode) -> AbstractContextManager[Transaction]: ...

    @abstractmethod
    def turn(self) -> AbstractContextManager[bool]:
        """Whether this process is the one to do the upkeep just now. Does not wait."""

    @abstractmethod
    def scrub(self, *, thoroughly: bool) -> bool:
        """Remove the traces of deleted rows. False if another connection still needs them.

        `thoroughly` waits a little for that connection, and leaves no stray copy either.
        """


class Sqlite(Database):
    """The ledger in a file, for one machine."""

    error = sqlite3.Error

    def __init__(self, path: Path, *, timeout: float, connections: int) -> None:
        self.name = str(path)
        self._path = path
        self._timeout = timeout
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)),
            creator=self._connect,
            pool_size=connections,
            hide_parameters=True,  # They would put texts into error messages.
        )

    @contextmanager
    def transaction(self, access: TransactionMode) -> Iterator[Transaction]:
        with self.engine.begin() as connection:
            # A transaction that reads first cannot wait for the write lock later.
            connection.exec_driver_sql(
                "BEGIN" if access is TransactionMode.READ else "BEGIN IMMEDIATE"
            )
            yield _SqliteTransaction(connection)

    @contextmanager
    def turn(self) -> Iterator[bool]:
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(self._path.with_suffix(".upkeep.lock"), timeout=0))
            except Timeout:
                yield False
            else:
                yield True

    def scrub(self, *, thoroughly: bool) -> bool:
        with closing(self.engine.raw_connection()) as pooled:
            connection: Any = pooled.driver_connection
            if not thoroughly:
                return sqlite.empty_log(connection)
            if not _empty_log_with_retries(connection):
                return False  # Or each failed try would add the whole file to the log.
            sqlite.rewrite(connection)
            return _empty_log_with_retries(connection)

    def _connect(self) -> sqlite3.Connection:
        private_folder(self._path.parent)
        create_file(self._path)
        # The driver's own transactions leave schema changes out, so `transaction` begins them.
        connection = sqlite3.connect(
            self._path, timeout=self._timeout, isolation_level=None, check_same_thread=False
        )
        try:
            # Changing the journal's mode does not wait for another process that is doing so.
            with FileLock(self._path.with_suffix(".lock"), timeout=self._timeout):
                connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
        except BaseException:
            connection.close()
            raise
        return connection


class _SqliteTransaction(Transaction):
    def among(self, column: ColumnElement[str], values: Iterable[str]) -> ColumnElement[bool]:
        return column.in_(select(func.json_each(stored_names(values)).table_valued("value")))

    def contains(self, column: ColumnElement[str], words: str) -> ColumnElement[bool]:
        if words.isascii():  # LIKE is the quicker, but knows the case of no other letters.
            return column.contains(words, autoescape=True)
        pattern = in_any_case(words, lambda sign: f"[{sign}]" if sign in "*?[" else sign)
        return column.bool_op("GLOB")(f"*{pattern}*")

    def append(self, table: Table, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        for statement in _inserts(f"INSERT INTO {table.name}", columns, rows):
            self.connection.exec_driver_sql(*statement)

    def merge(self, table: Table, rows: Sequence[Values], instead: Callable[[Any], Values]) -> None:
        if rows:
            new, key = insert(table), list(table.primary_key)
            self.run(new.on_conflict_do_update(key, set_=instead(new.excluded)), rows)


def in_any_case(words: str, escape: Callable[[str], str]) -> str:
    """A pattern for `words`, with a class such as `[äÄ]` for each letter that has cases."""

    def cases(sign: str) -> str:
        forms = {form for form in (sign, sign.upper(), sign.upper().lower()) if len(form) == 1}
        return f"[{''.join(sorted(forms))}]" if len(forms) > 1 else escape(sign)

    return "".join(map(cases, words))


def _empty_log_with_retries(connection: sqlite3.Connection) -> bool:
    """Try a few times to empty the log, so that others may write in between."""
    for _ in range(sqlite.SCRUB_TRIES):
        if sqlite.empty_log(connection):
            return True
        time.sleep(sqlite.SCRUB_PAUSE_SECONDS)
    return False


def _inserts(
    opening: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """INSERTs with their parameters. Sizes are powers of two, so that few are ever compiled.

    `executemany` gives the interpreter up and takes it back for every row, which costs the event
    loop more than the inserting does. A statement of many rows does so once.
    """
    names, marks = '", "'.join(columns), f"({', '.join('?' * len(columns))})"
    done = 0
    while left := len(rows) - done:
        size = min(_ROWS_PER_INSERT, 1 << (left.bit_length() - 1))
        statement = f'{opening} ("{names}") VALUES {", ".join([marks] * size)}'
        yield statement, tuple(chain.from_iterable(rows[done : done + size]))
        done += size
