"""Keep the backend's words, the set-ups' models, and what reviewing in the dashboard needs."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Integer, Text

revision = "0006"
down_revision = "0005"

_Key = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("answer", "shot_marks"):
        op.add_column("predictions", Column(name, Text))
    op.create_table(
        "setups",
        Column("task", _Key, primary_key=True),
        Column("setup", _Key, primary_key=True),
        Column("time", Double, nullable=False),
        Column("model", Text, nullable=False),
    )
    op.create_table(
        "lessons",
        Column("id", _Key, primary_key=True),
        Column("time", Double, nullable=False),
        Column("task", _Key, nullable=False),
        Column("text_hash", _Key, nullable=False),
        Column("label", Text, nullable=False),
        Column("groups", Text),
    )
    op.create_index("lessons_by_text", "lessons", ["text_hash"])
    op.create_table(
        "queued",
        Column("id", _Key, primary_key=True),
        Column("queue", _Key, primary_key=True),
        Column("time", Double, nullable=False),
        Column("task", _Key, nullable=False),
        Column("text_hash", _Key, nullable=False),
        Column("place", Integer, nullable=False),
        Column("drawn_by", Text),
        Column("skipped", Boolean, nullable=False),
        Column("reviewer", Text),
        Column("held_until", Double, nullable=False),
    )
    op.create_table(
        "edits",
        Column("key", _Key, primary_key=True),
        Column("time", Double, nullable=False),
        Column("id", _Key, nullable=False),
        Column("earlier", Text, nullable=False),
    )
