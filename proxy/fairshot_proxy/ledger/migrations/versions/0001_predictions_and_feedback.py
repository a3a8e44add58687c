"""Create the predictions and feedback tables."""

from alembic import op
from sqlalchemy import JSON, Column, Double, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "predictions",
        Column("id", Text, primary_key=True),
        Column("time", Double, nullable=False),
        Column("task", Text, nullable=False),
        Column("setup", Text, nullable=False),
        Column("strategy", Text, nullable=False),
        Column("backend", Text, nullable=False),
        Column("outcome", Text, nullable=False),
        Column("label", Text),
        Column("groups", JSON, nullable=False),
        Column("shots", JSON, nullable=False),
        Column("cache", Text, nullable=False),
        Column("prompt_tokens", Integer, nullable=False),
        Column("completion_tokens", Integer, nullable=False),
        Column("text_hash", Text, nullable=False),
        Column("text", Text),
    )
    op.create_index("predictions_by_task_and_time", "predictions", ["task", "time"])
    op.create_table(
        "feedback",
        Column("id", Text, primary_key=True),
        Column("time", Double, nullable=False),
        Column("task", Text, nullable=False),
        Column("label", Text, nullable=False),
        Column("groups", JSON),
    )
