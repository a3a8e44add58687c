"""Opening the ledger's SQLite file, and bringing its schema up to date."""

import sqlite3
from pathlib import Path

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text

from fairshot_core.errors import ConfigError
from fairshot_core.storage import private_folder
from fairshot_proxy.ledger.schema import REVISION

_PATIENCE_SECONDS = 10


def open_database(path: Path) -> Engine:
    private_folder(path.parent)
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        # The driver's own transactions leave schema changes out, so SQLAlchemy's take over.
        connect_args={"timeout": _PATIENCE_SECONDS, "isolation_level": None},
        hide_parameters=True,  # They would put texts into error messages.
    )
    event.listen(engine, "connect", _make_durable)
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    try:
        with FileLock(path.with_suffix(".lock")), engine.begin() as connection:
            if _revision(connection) != REVISION:
                _migrate(connection, path)
    except BaseException:
        engine.dispose()
        raise
    return engine


def _make_durable(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")


def _revision(connection: Connection) -> object:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))


def _migrate(connection: Connection, path: Path) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", scripts.replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError:
        raise ConfigError(
            f"The ledger {path} was written by a later release. Upgrade Fairshot."
        ) from None
