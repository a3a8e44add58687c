"""The ledger's tables as they are now. Every change needs a script in `migrations/versions`."""

from dataclasses import dataclass

from sqlalchemy import JSON, Column, Double, Index, Integer, MetaData, Table, Text

from fairshot_core.records import Groups

REVISION = "0001"

metadata = MetaData()

predictions = Table(
    "predictions",
    metadata,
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
    Index("predictions_by_task_and_time", "task", "time"),
)

# No foreign key: feedback may arrive before another worker has written its prediction.
feedback = Table(
    "feedback",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("task", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("groups", JSON(none_as_null=True)),
)


@dataclass(frozen=True, kw_only=True)
class Prediction:
    id: str
    time: float
    """Seconds since 1970, UTC."""
    task: str
    setup: str
    strategy: str
    backend: str
    """The one that answered, or the task's own if none did."""
    outcome: str
    label: str | None
    groups: Groups
    shots: list[str]
    cache: str
    prompt_tokens: int
    completion_tokens: int
    text_hash: str
    text: str | None


@dataclass(frozen=True, kw_only=True)
class Feedback:
    id: str
    time: float
    task: str
    label: str
    groups: Groups | None
    """None leaves the request's groups in place."""


@dataclass(frozen=True, slots=True)
class Judged:
    """A prediction that has its gold label."""

    text_hash: str
    groups: Groups
    gold: str
    predicted: str | None
