"""Give feedback's groups a time of their own, since a correction may leave them as they were."""

from alembic import op
from sqlalchemy import Column, Double

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Left empty: filling a large table would outlast the proxy's limit on a statement.
    op.add_column("feedback", Column("groups_time", Double))
