"""The ledger in PostgreSQL, for many machines."""

import re
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict
from pydantic import SecretStr
from sqlalchemy import (
    ColumnElement,
    Table,
    any_,
    create_engine,
    event,
    func,
    literal,
    literal_column,
    select,
)
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import InvalidatePoolError
from sqlalchemy.types import NullType

from fairshot_core.config.values import redacted_url
from fairshot_core.errors import ConfigError
from fairshot_proxy.ledger.database import (
    Database,
    Transaction,
    TransactionMode,
    Values,
    in_any_case,
)

_WRITE_LOCK = int.from_bytes(b"fairshot")
_UPKEEP_LOCK = _WRITE_LOCK + 1
_LOCKS = {
    TransactionMode.ADD: "pg_advisory_xact_lock_shared",
    TransactionMode.CHANGE: "pg_advisory_xact_lock",
}
_DEFAULTS = {"connect_timeout": 5, "application_name": "fairshot", "client_encoding": "utf8"}
_ANY_KEYS = orjson.OPT_NON_STR_KEYS  # SQLAlchemy's names for columns are a subclass of str.
_DURABLE = (
    "CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)

T = TypeVar("T")


class Postgres(Database):
    """The ledger in a PostgreSQL database.

    Nothing outlasts a transaction, neither settings nor locks, as a connection pooler needs.
    """

    error = psycopg.Error

    def __init__(self, url: SecretStr, *, timeout: float, connections: int) -> None:
        self.name = redacted_url(url)
        self._timeout = timeout
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url.get_secret_value())
        except (psycopg.Error, ValueError):  # The message would quote the address.
            raise ConfigError(
                "PostgreSQL cannot read `ledger_url`. Check its parameters, and percent-encode "
                "any %, space or bracket in its password."
            ) from None
        if "," in str(self._options.get("host")):
            # libpq would take the first host that is up, which after a failover is the standby.
            self._options.setdefault("target_session_attrs", "read-write")
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="READ COMMITTED",  # To see what was written while waiting for a lock.
            pool_size=connections,
            use_native_hstore=False,
            hide_parameters=True,  # They would put texts into error messages.
        )
        event.listen(self.engine, "checkout", _check_before_reuse)
        # The server must give up too, or a replica that froze would keep its lock for ever, and
        # a query that nobody waits for would run on.
        self._limits = ", ".join(
            f"set_config('{name}', '{timeout * 1000:.0f}', true)"
            for name in ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout")
        )

    @contextmanager
    def transaction(self, access: TransactionMode) -> Iterator[Transaction]:
        with self.engine.begin() as connection:
            terms = [self._limits]
            if access is not TransactionMode.READ:
                terms += _DURABLE, f"{_LOCKS[access]}({_WRITE_LOCK})"
            connection.exec_driver_sql(f"SELECT {', '.join(terms)}")
            yield _PostgresTransaction(connection)

    @contextmanager
    def turn(self) -> Iterator[bool]:
        with self.engine.connect() as connection:
            lock = f"pg_try_advisory_xact_lock({_UPKEEP_LOCK})"
            yield connection.exec_driver_sql(f"SELECT {lock}, {self._limits}").one()[0]

    def scrub(self, *, thoroughly: bool) -> bool:
        """Do nothing: the server's own vacuum removes deleted rows."""
        return True

    def _connect(self) -> "_TimedConnection":
        connection = _TimedConnection.connect(prepare_threshold=None, **self._options)
        connection.timeout = self._timeout
        return connection


class _TimedConnection(psycopg.Connection[Any]):
    """Hangs up on a silent server. libpq has no such limit once it is connected."""

    timeout = 10.0
    used = False

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        return super().wait(self._until_deadline(gen), *arguments, **options)

    def _until_deadline(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Run psycopg's `steps`, but only until the time-out.

        psycopg resumes `steps` ten times a second, whether or not the server has spoken.
        """
        deadline = time.monotonic() + self.timeout
        with closing(steps):
            try:
                wanted = next(steps)
                while time.monotonic() < deadline:
                    wanted = steps.send((yield wanted))
            except StopIteration as finished:
                result: T = finished.value
                return result
        self.pgconn.finish()
        raise psycopg.OperationalError(f"no answer in {self.timeout:g} s")


class _PostgresTransaction(Transaction):
    def among(self, column: ColumnElement[str], values: Iterable[str]) -> ColumnElement[bool]:
        # psycopg takes several times as long to write out a list, one element at a time.
        quoted = (value.replace("\\", "\\\\").replace('"', '\\"') for value in values)
        array = "{" + ",".join(f'"{value}"' for value in quoted) + "}"
        # With no type, it is read once as an array. Cast from text, it would be for every row.
        return column == any_(literal(array, NullType()))

    def contains(self, column: ColumnElement[str], words: str) -> ColumnElement[bool]:
        # ILIKE would depend on the database's locale.
        return column.regexp_match(in_any_case(words, re.escape))

    def append(self, table: Table, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            names = '", "'.join(columns)
            driver: Any = self.connection.connection.driver_connection
            statement = f'COPY {table.name} ("{names}") FROM STDIN'
            with driver.cursor() as cursor, cursor.copy(statement) as copy:
                for row in rows:
                    copy.write_row(row)

    def merge(self, table: Table, rows: Sequence[Values], instead: Callable[[Any], Values]) -> None:
        if rows:
            # As one document, since a statement for each row takes several times as long.
            document = literal(orjson.dumps(rows, option=_ANY_KEYS).decode(), NullType())
            kind, names = literal_column(f"NULL::{table.name}", NullType()), table.c.keys()
            given = func.json_populate_recordset(kind, document).table_valued(*names)
            new, key = insert(table).from_select(names, select(given)), list(table.primary_key)
            self.run(new.on_conflict_do_update(index_elements=key, set_=instead(new.excluded)))


def _check_before_reuse(connection: _TimedConnection, *_: object) -> None:
    """Start afresh if the server is gone or read-only: its address may lead to a new primary."""
    if not connection.used:
        connection.used = True
        return
    try:
        connection.autocommit = True
        read_only = connection.execute("SHOW transaction_read_only").fetchone() == ("on",)
        connection.autocommit = False
    except psycopg.Error as error:
        raise InvalidatePoolError from error
    if read_only:
        raise InvalidatePoolError
