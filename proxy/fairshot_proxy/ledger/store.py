"""The configured ledger, whichever database holds it: opening it, migrating it, and its secret."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table
from sqlalchemy.exc import SQLAlchemyError

from fairshot_core.config import Config
from fairshot_core.errors import ConfigError, InputError
from fairshot_proxy.ledger.database import Database, Sqlite, Transaction, TransactionMode
from fairshot_proxy.ledger.records import InUseError, LaterReleaseError, LedgerError
from fairshot_proxy.ledger.schema import REVISION, VERSION_TABLE, properties
from fairshot_proxy.signing import Signer, load_secret

_alembic = threading.Lock()  # It keeps its context in global variables.


_CONNECTIONS = 8  # As many as the proxy's threads can hold at once, so that none is reopened.
_COMMANDS_TIMEOUT_SECONDS = 600


SECRET_MISMATCH = (
    "The ledger was started with another secret than this one, so ids from elsewhere are refused "
    "and repeated texts count twice. Give every replica and command the same FAIRSHOT_SECRET. If "
    "you changed it on purpose, run `fairshot ledger adopt-secret`."
)

_NAME = "secret fingerprint"


class Ledger:
    """The ledger, as a source of transactions.

    Opened at its first use, so one that is down at start-up is picked up when it comes back.

    Every call blocks, and raises LedgerError after `timeout` seconds without an answer.
    """

    def __init__(self, config: Config, *, timeout: float = 10) -> None:
        self._config = config
        self._timeout = timeout
        self._database: Database | None = None
        self._migrated = False
        self._lock = threading.Lock()

    @property
    def database(self) -> Database:
        """The configured database. Raises ConfigError if the address or the driver is of no use."""
        with self._lock:
            self._database = self._database or _database(self._config, self._timeout)
            return self._database

    def reading(self) -> AbstractContextManager[Transaction]:
        return self._transaction(TransactionMode.READ)

    def adding(self) -> AbstractContextManager[Transaction]:
        return self._transaction(TransactionMode.ADD)

    def changing(self) -> AbstractContextManager[Transaction]:
        return self._transaction(TransactionMode.CHANGE)

    @contextmanager
    def turn(self) -> Iterator[bool]:
        with self._opened() as database, database.turn() as mine:
            yield mine

    def scrub(self) -> None:
        """Remove every trace of deleted rows from the ledger's files, or raise InUseError."""
        with self._opened() as database:
            if not database.scrub(thoroughly=True):
                raise InUseError(f"Another program is reading {database.name}.")

    def tidy(self) -> None:
        """The quick part of `scrub`, if it can be done without waiting."""
        with self._opened() as database:
            database.scrub(thoroughly=False)

    def close(self) -> None:
        if self._database:
            self._database.engine.dispose()

    @contextmanager
    def _transaction(self, access: TransactionMode) -> Iterator[Transaction]:
        with self._opened() as database, database.transaction(access) as transaction:
            yield transaction

    @contextmanager
    def _opened(self) -> Iterator[Database]:
        database = self.database
        try:
            if not self._migrated:
                migrate(database)
                self._migrated = True
            yield database
        except (SQLAlchemyError, OSError, ConfigError, database.error) as error:
            self._migrated = False  # What comes back may be another database, or an empty one.
            # PostgreSQL's later lines quote the row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
            raise LedgerError(f"The ledger {database.name} cannot be used: {cause}.") from None


def has_ledger(config: Config) -> bool:
    return bool(config.ledger_url) or _path(config).exists()


@contextmanager
def open_ledger(config: Config) -> Iterator[Ledger]:
    """Open the ledger for a command, which would rather wait than fail, and creates no new file."""
    if not has_ledger(config):
        raise InputError(
            f"There is no ledger at {_path(config)}. `fairshot serve` starts one. If yours is "
            "elsewhere, set FAIRSHOT_STATE or FAIRSHOT_LEDGER_URL as for the proxy."
        )
    with closing(Ledger(config, timeout=_COMMANDS_TIMEOUT_SECONDS)) as ledger:
        yield ledger


def migrate(database: Database) -> None:
    """Bring the schema up to date.

    All or nothing. Of several processes that start together, one does it and the rest wait.
    """
    with database.transaction(TransactionMode.READ) as transaction:
        if _revision(transaction.connection) == REVISION:
            return
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    with database.transaction(TransactionMode.CHANGE) as transaction, _alembic:
        config = Config(attributes={"connection": transaction.connection})
        scripts = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", scripts.replace("%", "%%"))
        try:
            command.upgrade(config, "head")
        except CommandError:
            raise LaterReleaseError(
                f"The ledger {database.name} was written by a later release. Upgrade Fairshot."
            ) from None


def secret_differs(ledger: Ledger, signer: Signer, *, claim: bool = False) -> bool:
    """Whether the ledger was started with another secret. With `claim`, a new one takes this."""
    statement = select(properties.c.value).where(properties.c.name == _NAME)
    with ledger.reading() as transaction:
        known = transaction.run(statement).scalar()
    if known is None and claim:
        with ledger.changing() as transaction:
            transaction.merge(properties, [_row(signer)], lambda _: {"value": properties.c.value})
            known = transaction.run(statement).scalar()
    return known not in (None, signer.fingerprint)


def checked_signer(config: Config, ledger: Ledger) -> Signer:
    """A command's signer. Raises ConfigError if it would take the ledger's ids for forged ones."""
    signer = Signer(load_secret(config.state))
    if secret_differs(ledger, signer):
        raise ConfigError(SECRET_MISMATCH)
    return signer


def adopt_secret(ledger: Ledger, signer: Signer) -> None:
    """Have the ledger expect this signer's secret from now on."""
    with ledger.changing() as transaction:
        transaction.merge(properties, [_row(signer)], lambda new: {"value": new.value})


def _revision(connection: Connection) -> object:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(select(table(VERSION_TABLE, column("version_num"))))


def _path(config: Config) -> Path:
    return config.state / "ledger.sqlite3"


def _database(config: Config, timeout: float) -> Database:
    if not config.ledger_url:
        return Sqlite(_path(config), timeout=timeout, connections=_CONNECTIONS)
    if find_spec("psycopg") is None:
        raise ConfigError(
            "`ledger_url` needs the `postgres` extra. "
            "In Fairshot's folder, run: pip install '.[postgres]'"
        )
    from fairshot_proxy.ledger.postgres import Postgres

    return Postgres(config.ledger_url, timeout=timeout, connections=_CONNECTIONS)


def _row(signer: Signer) -> dict[str, str]:
    return {"name": _NAME, "value": signer.fingerprint}
