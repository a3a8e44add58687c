"""The ledger's tables as they are now. Every change needs a script in `migrations/versions`."""

from collections.abc import Iterable
from functools import lru_cache

import orjson
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

from fairshot_core.records import Groups

REVISION = "0006"
VERSION_TABLE = "ledger_version"  # Not Alembic's default, which another application may be using.

metadata = MetaData()

_Key = Text().with_variant(Text(collation="C"), "postgresql")  # Quick, and sorts as SQLite does.
_HAS_REFERENCE = text("reference IS NOT NULL")
_HAS_CACHE_KEY = text("cache_key IS NOT NULL")
UNMATCHED = text("unmatched")  # SQLite uses a partial index only for the very same words.

predictions = Table(
    "predictions",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("time", Double, nullable=False),
    Column("task", _Key, nullable=False),
    Column("setup", Text, nullable=False),
    Column("strategy", Text, nullable=False),
    Column("backend", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("label", Text),
    Column("groups", Text, nullable=False),
    Column("shots", Text, nullable=False),
    Column("cache", Text, nullable=False),
    Column("cache_key", Text),
    Column("prompt_tokens", Integer, nullable=False),
    Column("completion_tokens", Integer, nullable=False),
    Column("saved_prompt_tokens", Integer, nullable=False),
    Column("saved_completion_tokens", Integer, nullable=False),
    Column("text_hash", _Key, nullable=False),
    Column("reference", _Key),
    Column("drawn_by", Text),
    Column("text", Text),
    Column("status", Text),
    Column("source", Text),
    Column("scores", Text),
    Column("confidence", Double),
    Column("asked", Boolean),  # Null, for true, in rows from before schema 0005.
    Column("backend_label", Text),
    Column("checked_label", Text),
    Column("answer", Text),
    Column("shot_marks", Text),
    Index("predictions_by_task_and_time", "task", "time"),
    Index(
        "predictions_by_reference",
        "reference",
        sqlite_where=_HAS_REFERENCE,
        postgresql_where=_HAS_REFERENCE,
    ),
)

# No foreign key: feedback may arrive before another worker has written its prediction.
feedback = Table(
    "feedback",
    metadata,
    Column("subject", _Key, primary_key=True),
    Column("time", Double, nullable=False),
    Column("task", _Key, nullable=False),
    Column("label", Text, nullable=False),
    Column("groups", Text),
    Column("sampled", Boolean, nullable=False),
    Column("unmatched", Boolean, nullable=False),
    Column("groups_time", Double),  # Before `time`, if a correction came without groups.
    Column("text_hash", _Key),  # What feedback by reference judges: see `joins`.
    Column("text_time", Double),
    Index("unmatched_feedback", "task", "time", sqlite_where=UNMATCHED, postgresql_where=UNMATCHED),
)

# Keeps an erased reply from coming back. `cache_key` stays only until its entry is deleted.
erasures = Table(
    "erasures",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("time", Double, nullable=False),
    Column("cache_key", Text),
    Index(
        "erasures_still_cached",
        "cache_key",
        sqlite_where=_HAS_CACHE_KEY,
        postgresql_where=_HAS_CACHE_KEY,
    ),
)

properties = Table(
    "properties",
    metadata,
    Column("name", _Key, primary_key=True),
    Column("value", Text, nullable=False),
)

# The model behind each set-up's hash, and when it first served.
setups = Table(
    "setups",
    metadata,
    Column("task", _Key, primary_key=True),
    Column("setup", _Key, primary_key=True),
    Column("time", Double, nullable=False),
    Column("model", Text, nullable=False),
)

# Labels from the teaching queue. They are kept out of `feedback`, and so out of every figure.
lessons = Table(
    "lessons",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("time", Double, nullable=False),
    Column("task", _Key, nullable=False),
    Column("text_hash", _Key, nullable=False),
    Column("label", Text, nullable=False),
    Column("groups", Text),
    Index("lessons_by_text", "text_hash"),
)

# The predictions that wait for a reviewer. See `queues`.
queued = Table(
    "queued",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("queue", _Key, primary_key=True),
    Column("time", Double, nullable=False),  # When its batch was chosen.
    Column("task", _Key, nullable=False),
    Column("text_hash", _Key, nullable=False),
    Column("place", Integer, nullable=False),
    Column("drawn_by", Text),
    Column("skipped", Boolean, nullable=False),
    Column("reviewer", Text),  # Null until it is shown, and empty once it is given back.
    Column("held_until", Double, nullable=False),
)

# What reviewers' recent edits replaced, so that they can be undone. See `edits`.
edits = Table(
    "edits",
    metadata,
    Column("key", _Key, primary_key=True),
    Column("time", Double, nullable=False),
    Column("id", _Key, nullable=False),
    Column("earlier", Text, nullable=False),
)

# The rest is derived from the tables above. See `backlog`.

# What the tallies have yet to take in: a feedback's `subject`, or `n` predictions with `groups`.
pending = Table(
    "pending",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("time", Double, nullable=False),
    Column("task", _Key, nullable=False),
    Column("subject", Text),
    Column("groups", Text),
    Column("n", Integer),
    Index("pending_by_task", "task", "number"),
)

# The tallies cover a task's predictions from `since` on. With no row here, all of them.
windows = Table(
    "windows",
    metadata,
    Column("task", _Key, primary_key=True),
    Column("since", Double, nullable=False),
)

# The predictions in the window that have a gold label, as the tallies know them.
judgements = Table(
    "judgements",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("time", Double, nullable=False),
    Column("task", _Key, nullable=False),
    Column("text_hash", _Key, nullable=False),
    Column("request_groups", _Key, nullable=False),
    Column("groups", _Key, nullable=False),
    Column("gold", Text, nullable=False),
    Column("predicted", Text),  # A label, or why there is none: see `tallies.NO_LABEL`.
    Column("sampled_by", _Key),
    Column("regrouped", _Key),  # The attributes that only the feedback gave.
    Index("judgements_by_text", "text_hash"),
)

# The predictions in the window that gave no label, as the tallies know them.
failures = Table(
    "failures",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("groups", _Key, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("has_feedback", Boolean, nullable=False),
)

tallies = Table(
    "tallies",
    metadata,
    Column("task", _Key, primary_key=True),
    Column("kind", _Key, primary_key=True),
    Column("attribute", _Key, primary_key=True),
    Column("group", _Key, primary_key=True),
    Column("gold", _Key, primary_key=True),
    Column("predicted", _Key, primary_key=True),
    Column("n", BigInteger, nullable=False),
)


def stored_groups(groups: Groups) -> str:
    """JSON that is equal for equal groups, so that SQL can count by it."""
    return orjson.dumps(dict(groups), option=orjson.OPT_SORT_KEYS).decode()


@lru_cache(maxsize=4096)
def loaded_groups(stored: str) -> Groups:
    groups: Groups = orjson.loads(stored)
    return groups


def stored_names(names: Iterable[str]) -> str:
    return orjson.dumps(list(names)).decode()


def loaded_names(stored: str | None) -> tuple[str, ...]:
    return tuple(orjson.loads(stored)) if stored else ()
