"""Store each decision's confidence, whether the backend was asked, and what it said."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("predictions", Column("confidence", Double))
    op.add_column("predictions", Column("asked", Boolean))
    for name in ("backend_label", "checked_label"):
        op.add_column("predictions", Column(name, Text))
