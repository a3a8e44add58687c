"""Create the ledger's tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, text

revision = "0001"
down_revision = None

_Key = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "predictions",
        Column("id", _Key, primary_key=True),
        *_required(Double, "time"),
        *_required(_Key, "task"),
        *_required(Text, "setup", "strategy", "backend", "outcome"),
        Column("label", Text),
        *_required(Text, "groups", "shots", "cache"),
        Column("cache_key", Text),
        *_required(Integer, "prompt_tokens", "completion_tokens"),
        *_required(Integer, "saved_prompt_tokens", "saved_completion_tokens"),
        *_required(_Key, "text_hash"),
        Column("reference", _Key),
        Column("drawn_by", Text),
        Column("text", Text),
    )
    op.create_index("predictions_by_task_and_time", "predictions", ["task", "time"])
    _partial("predictions_by_reference", "predictions", ["reference"], "reference IS NOT NULL")
    op.create_table(
        "feedback",
        Column("subject", _Key, primary_key=True),
        *_required(Double, "time"),
        *_required(_Key, "task"),
        *_required(Text, "label"),
        Column("groups", Text),
        *_required(Boolean, "sampled", "unmatched"),
    )
    _partial("unmatched_feedback", "feedback", ["task", "time"], "unmatched")
    op.create_table(
        "erasures",
        Column("id", _Key, primary_key=True),
        *_required(Double, "time"),
        Column("cache_key", Text),
    )
    _partial("erasures_still_cached", "erasures", ["cache_key"], "cache_key IS NOT NULL")
    op.create_table("properties", Column("name", _Key, primary_key=True), *_required(Text, "value"))
    op.create_table(
        "pending",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *_required(Double, "time"),
        *_required(_Key, "task"),
        Column("subject", Text),
        Column("groups", Text),
        Column("n", Integer),
    )
    op.create_index("pending_by_task", "pending", ["task", "number"])
    op.create_table("windows", Column("task", _Key, primary_key=True), *_required(Double, "since"))
    op.create_table(
        "judgements",
        Column("id", _Key, primary_key=True),
        *_required(Double, "time"),
        *_required(_Key, "task", "text_hash", "request_groups", "groups"),
        *_required(Text, "gold"),
        Column("predicted", Text),
        Column("sampled_by", _Key),
    )
    op.create_index("judgements_by_text", "judgements", ["text_hash"])
    key = ("task", "kind", "attribute", "group", "gold", "predicted")
    op.create_table(
        "tallies",
        *(Column(name, _Key, primary_key=True) for name in key),
        *_required(BigInteger, "n"),
    )


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _partial(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=text(where), postgresql_where=text(where))
