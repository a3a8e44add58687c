"""Reading a period of the ledger: `since <= time < until`, where None leaves an end open."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import orjson
from sqlalchemy import ColumnElement, FromClause, case, func, or_, select

from fairshot_core.records import Groups
from fairshot_proxy.ledger import joins, tallies
from fairshot_proxy.ledger.database import Transaction
from fairshot_proxy.ledger.records import FAILED_CALLS, TOKENS, LedgerRow, Routing, Savings
from fairshot_proxy.ledger.schema import (
    feedback,
    judgements,
    loaded_groups,
    loaded_names,
    predictions,
)
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.tallies import JudgedPrediction

_PAGE = 2000
_ROW_FIELDS = [field.name for field in fields(LedgerRow)]

_predictions = predictions.c


def records(
    ledger: Ledger, task: str, *, since: float | None = None, until: float | None = None
) -> Iterator[LedgerRow]:
    """The task's predictions, with whatever gold labels they have, oldest first."""
    return map(as_row, paged(ledger, row_columns(), task, since, until, source=joins.with_lessons))


def record(transaction: Transaction, task: str, reply_id: str) -> LedgerRow | None:
    """One of the task's predictions."""
    statement = select(*row_columns()).select_from(joins.with_lessons)
    row = transaction.run(statement.where(_predictions.id == reply_id)).first()
    return as_row(row) if row and row.task == task else None


def request_groups(transaction: Transaction, reply_id: str) -> Groups:
    """The groups that a prediction's request came with, whatever feedback has said since."""
    statement = select(_predictions.groups).where(_predictions.id == reply_id)
    return loaded_groups(transaction.run(statement).scalar() or "{}")


def row_columns(**replaced: ColumnElement[Any]) -> list[ColumnElement[Any]]:
    """What to select from `joins.with_lessons` for `as_row`."""
    labelled = joins.any_groups, joins.any_gold, joins.sampled_by, joins.taught
    joined = {column.name: column for column in labelled} | replaced
    return [joined[name] if name in joined else _predictions[name] for name in _ROW_FIELDS]


def as_row(row: Sequence[Any]) -> LedgerRow:
    values = dict(zip(_ROW_FIELDS, row, strict=True))
    values["groups"] = loaded_groups(values["groups"])
    values["shots"] = orjson.loads(values["shots"])
    values["shot_marks"] = loaded_names(values["shot_marks"])
    values["sampled_by"] = loaded_names(values["sampled_by"])
    values["scores"] = values["scores"] and orjson.loads(values["scores"])
    values["asked"] = values["asked"] is not False
    if values["status"] is None and values["outcome"] not in FAILED_CALLS:
        values["status"] = values["outcome"]  # The row is from before schema 0004.
    return LedgerRow(**values)


def paged(
    ledger: Ledger,
    columns: Sequence[ColumnElement[Any]],
    task: str,
    since: float | None,
    until: float | None,
    *conditions: ColumnElement[bool],
    source: FromClause = joins.joined,
) -> Iterator[Any]:
    """Rows of `source`. `columns` must hold the prediction's `time` and `id`.

    Each page has a transaction of its own, since a long one would hold up vacuum and checkpoints.
    """
    statement = select(*columns).select_from(source).where(*conditions)
    statement = statement.order_by(_predictions.time, _predictions.id).limit(_PAGE)
    rest = _period(task, since, until)
    while True:
        with ledger.reading() as transaction:
            page = transaction.run(statement.where(*rest)).all()
        yield from page
        if len(page) < _PAGE:
            return
        last = page[-1]
        rest = [
            *_period(task, last.time, until),
            or_(_predictions.time > last.time, _predictions.id > last.id),
        ]


def judged(ledger: Ledger, task: str) -> Iterator[list[JudgedPrediction]]:
    """The window's predictions that have a gold label, as far as they are settled.

    They come in pages, and all of a text's are on the same page.
    """
    text = judgements.c.text_hash
    last: str | None = ""
    while last is not None:
        page = select(*tallies.COLUMNS).where(judgements.c.task == task, text > last)
        end = select(text).where(text > last).order_by(text).offset(_PAGE).limit(1)
        with ledger.reading() as transaction:
            last = transaction.run(end).scalar()
            rows = transaction.run(page if last is None else page.where(text <= last)).all()
        yield list(map(JudgedPrediction._make, rows))


def first_time(ledger: Ledger, task: str, *, since: float) -> float | None:
    """The time of the task's first prediction since `since`."""
    statement = select(func.min(_predictions.time)).where(*_period(task, since, None))
    with ledger.reading() as transaction:
        first: float | None = transaction.run(statement).scalar()
    return first


def unmatched_among(ledger: Ledger, subjects: Iterable[str]) -> int:
    """How many `subjects` had found no prediction when they were last settled."""
    with ledger.reading() as transaction:
        which = transaction.among(feedback.c.subject, subjects)
        return sum(transaction.run(select(feedback.c.unmatched).where(which)).scalars())


def attributes(
    ledger: Ledger, task: str, *, since: float | None = None, until: float | None = None
) -> list[str]:
    """The attributes that any of the period's rows has a group for."""
    statement = select(joins.groups).select_from(joins.joined).distinct()
    with ledger.reading() as transaction:
        found = transaction.run(statement.where(*_period(task, since, until))).scalars()
        return sorted({attribute for groups in found for attribute in loaded_groups(groups)})


def setups(
    ledger: Ledger, task: str, *, since: float | None = None, until: float | None = None
) -> dict[str, int]:
    """How many predictions each set-up made, in the order of their first."""
    statement = select(_predictions.setup, func.count()).where(*_period(task, since, until))
    with ledger.reading() as transaction:
        rows = transaction.run(
            statement.group_by(_predictions.setup).order_by(func.min(_predictions.time))
        )
        return {row[0]: row[1] for row in rows}


def setup_spans(ledger: Ledger, task: str, *, since: float) -> Sequence[Any]:
    """Each `setup` with its `backend`, `predictions`, and `first` and `last` time, by the last."""
    statement = select(
        _predictions.setup,
        func.min(_predictions.backend).label("backend"),
        func.count().label("predictions"),
        func.min(_predictions.time).label("first"),
        last := func.max(_predictions.time).label("last"),
    ).where(*_period(task, since, None))
    with ledger.reading() as transaction:
        return transaction.run(statement.group_by(_predictions.setup).order_by(last)).all()


def setup_of_each(ledger: Ledger, ids: Iterable[str]) -> dict[str, str]:
    """The hash of the set-up that made each of these predictions."""
    statement = select(_predictions.id, _predictions.setup)
    with ledger.reading() as transaction:
        rows = transaction.run(statement.where(transaction.among(_predictions.id, ids)))
        return {row.id: row.setup for row in rows}


def savings(
    ledger: Ledger, task: str, *, since: float | None = None, until: float | None = None
) -> list[Savings]:
    """The period's tokens, spent and saved, for each backend."""
    statement = select(
        _predictions.backend,
        func.count().label("requests"),
        _count(_predictions.cache == "hit").label("hits"),
        _count(_predictions.asked.is_(False)).label("pool_answers"),
        func.count(_predictions.checked_label).label("spot_checks"),
        _count(_predictions.prompt_tokens > 0).label("paid_calls"),
        *(func.sum(_predictions[name]).label(name) for name in TOKENS),
    ).where(*_period(task, since, until))
    with ledger.reading() as transaction:
        rows = transaction.run(
            statement.group_by(_predictions.backend).order_by(_predictions.backend)
        )
        return [Savings(**row._asdict()) for row in rows]


def routing(ledger: Ledger, task: str, *, since: float) -> list[tuple[Groups, Routing]]:
    """How the period's labels were decided, for each set-up and set of groups that callers sent."""
    statement = select(
        _predictions.setup,
        _predictions.groups,
        func.count(_predictions.label).label("decided"),
        _count(_predictions.status == "unsure").label("unsure"),
        _count(_predictions.asked.is_(False)).label("pool_answers"),
        func.count(_predictions.checked_label).label("spot_checks"),
        _count(_predictions.checked_label != _predictions.label).label("disagreements"),
    ).where(*_period(task, since, None))
    with ledger.reading() as transaction:
        found = transaction.run(statement.group_by(_predictions.setup, _predictions.groups))
        rows = [row._asdict() for row in found]
    cascades = {row["setup"] for row in rows if row["pool_answers"]}
    for row in rows:
        row["offered"] = row["decided"] * (row.pop("setup") in cascades)
    return [(loaded_groups(row.pop("groups")), Routing(**row)) for row in rows]


def _count(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count(case((condition, 1)))


def _period(task: str, since: float | None, until: float | None) -> list[ColumnElement[bool]]:
    conditions = [_predictions.task == task]
    if since is not None:
        conditions.append(_predictions.time >= since)
    if until is not None:
        conditions.append(_predictions.time < until)
    return conditions
