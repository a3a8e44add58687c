"""Store each decision's status, source and scores."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # Earlier rows are left as they are. Their status is read from their outcome.
    for name in ("status", "source", "scores"):
        op.add_column("predictions", Column(name, Text))
