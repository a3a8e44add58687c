"""Bringing a ledger's schema up to date."""

import threading
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from fairshot_proxy.ledger.database import Access, Database
from fairshot_proxy.ledger.errors import LaterReleaseError
from fairshot_proxy.ledger.schema import REVISION, VERSION_TABLE

_alembic = threading.Lock()  # It keeps its context in global variables.


def migrate(database: Database) -> None:
    """All or nothing. Of several processes that start together, one does it and the rest wait."""
    with database.transaction(Access.READ) as transaction:
        if _revision(transaction.connection) == REVISION:
            return
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    with database.transaction(Access.CHANGE) as transaction, _alembic:
        config = Config(attributes={"connection": transaction.connection})
        scripts = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", scripts.replace("%", "%%"))
        try:
            command.upgrade(config, "head")
        except CommandError:
            raise LaterReleaseError(
                f"The ledger {database.name} was written by a later release. Upgrade Fairshot."
            ) from None


def _revision(connection: Connection) -> object:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(select(table(VERSION_TABLE, column("version_num"))))
