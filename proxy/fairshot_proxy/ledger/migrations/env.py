"""Run by Alembic, inside the transaction that `store.migrate` is given."""

from alembic import context

from fairshot_proxy.ledger.schema import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
context.run_migrations()
