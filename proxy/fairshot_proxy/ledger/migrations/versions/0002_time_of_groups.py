"""Give feedback's groups a time of their own, since a correction may leave them as they were."""

from alembic import op
from sqlalchemy import Column, Double

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("feedback", Column("groups_time", Double))
    op.execute('UPDATE feedback SET groups_time = time WHERE "groups" IS NOT NULL')
