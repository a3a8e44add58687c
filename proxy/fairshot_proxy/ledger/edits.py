"""What a reviewer does in the dashboard: labelling, skipping, and undoing either.

An edit is one transaction, under a key that the page chose, and keeps what it replaced. Sent again
under the same key, it takes the place of its first try.
"""

import time
from dataclasses import asdict, dataclass, replace
from typing import Any

import orjson
from sqlalchemy import Column, ColumnElement, delete, select, update

from fairshot_core.errors import FairshotError
from fairshot_proxy.ledger import backlog, joins, queues, review, writes
from fairshot_proxy.ledger.database import Transaction, Values
from fairshot_proxy.ledger.queues import ReviewQueue
from fairshot_proxy.ledger.records import Feedback
from fairshot_proxy.ledger.schema import (
    edits,
    feedback,
    lessons,
    loaded_groups,
    loaded_names,
    predictions,
    queued,
    stored_groups,
)
from fairshot_proxy.ledger.store import Ledger

_UNDO_SECONDS = 24 * 3600
_RESTORED = ("time", "label", "groups", "groups_time", "sampled")

_predictions = predictions.c


class EditConflictError(FairshotError):
    """The decision is no longer as the reviewer saw it."""


@dataclass(slots=True, kw_only=True)
class _Earlier:
    """What an edit replaced."""

    task: str
    queue: str | None
    entry: Values | None
    """The decision's row in `queued`."""
    skip: bool = False
    feedback: Values | None = None
    drawn_by: tuple[str | None, str | None] | None = None
    """Before and after."""


def label(ledger: Ledger, key: str, given: Feedback, queue: ReviewQueue | None) -> None:
    """Store a label from one of the queues, or with None, a correction that was volunteered.

    The groups that are `given` add to those that the request had. Raises EditConflictError.
    """
    reply = given.subject
    with ledger.changing() as transaction:
        _revert(transaction, key)
        row = _decision(transaction, reply)
        entry = _entry(transaction, reply, queue) if queue else None
        earlier = _Earlier(task=given.task, queue=queue, entry=entry)
        sent = loaded_groups(row.request_groups)
        added = {name: group for name, group in (given.groups or {}).items() if name not in sent}
        groups = {**loaded_groups(row.groups), **added} if added else None
        if queue is ReviewQueue.TEACH:
            lesson = {"id": reply, "time": given.time, "task": given.task, "label": given.label}
            lesson |= {"text_hash": row.text_hash, "groups": groups and stored_groups(groups)}
            transaction.merge(lessons, [lesson], lambda new: {name: new[name] for name in lesson})
        else:
            earlier.feedback = _one(transaction, feedback.c.subject, reply)
            sampled = queue is ReviewQueue.MEASURE
            writes.store_feedback(transaction, [replace(given, groups=groups, sampled=sampled)])
            if entry:
                review.note_drawn(transaction, given.task, {reply: loaded_names(entry["drawn_by"])})
                earlier.drawn_by = row.drawn_by, _decision(transaction, reply).drawn_by
        if queue:
            transaction.run(delete(queued).where(*_is_entry(reply, queue)))
        _keep(transaction, key, reply, given.time, earlier)


def skip(ledger: Ledger, key: str, task: str, reply: str, queue: ReviewQueue) -> None:
    """Put an item aside. It is counted as skipped until it has a label."""
    with ledger.changing() as transaction:
        _revert(transaction, key)
        entry, now = _entry(transaction, reply, queue), time.time()
        aside = {"skipped": True, "reviewer": "", "held_until": now - queues.LEASE_SECONDS}
        transaction.run(update(queued).where(*_is_entry(reply, queue)).values(aside))
        _keep(
            transaction, key, reply, now, _Earlier(task=task, queue=queue, entry=entry, skip=True)
        )


def undo(ledger: Ledger, key: str, reviewer: str) -> None:
    """Restore what the edit replaced, and have `reviewer` hold its item again.

    Doing so twice does no harm. Raises EditConflictError.
    """
    with ledger.changing() as transaction:
        if entry := _revert(transaction, key):
            queues.hold(transaction, entry, reviewer)


def _revert(transaction: Transaction, key: str) -> Values | None:
    """Take back the edit with this key, if there is one, and return its entry in a queue."""
    if (edit := _one(transaction, edits.c.key, key)) is None:
        return None
    reply, earlier = edit["id"], _Earlier(**orjson.loads(edit["earlier"]))
    taught = earlier.queue == ReviewQueue.TEACH
    if earlier.skip:
        now = _entry(transaction, reply, ReviewQueue(earlier.queue or ""))
        unchanged = now["held_until"] < time.time()
    else:
        stored = _one(transaction, lessons.c.id if taught else feedback.c.subject, reply)
        unchanged = stored is not None and stored["time"] == edit["time"]
    if not unchanged:
        raise EditConflictError("Someone else has taken up this text since, so their work stands.")

    if not earlier.skip:
        if taught:
            transaction.run(delete(lessons).where(lessons.c.id == reply))
        else:
            _restore_feedback(transaction, reply, earlier)
    if earlier.entry:
        transaction.merge(queued, [earlier.entry], lambda new: {"skipped": new.skipped})
    transaction.run(delete(edits).where(edits.c.key == key))
    return earlier.entry


def _restore_feedback(transaction: Transaction, reply: str, earlier: _Earlier) -> None:
    own = feedback.c.subject == reply
    if earlier.feedback is None:
        writes.delete_feedback(transaction, own)
    else:
        values = {name: earlier.feedback[name] for name in _RESTORED}
        transaction.run(update(feedback).where(own).values(values))
    if earlier.drawn_by:  # Unless a sheet has drawn it meanwhile.
        before, after = earlier.drawn_by
        same = _predictions.id == reply, _predictions.drawn_by == after
        transaction.run(update(predictions).where(*same).values(drawn_by=before))
    backlog.note_subjects(transaction, [(earlier.task, reply)])


def _keep(transaction: Transaction, key: str, reply: str, now: float, earlier: _Earlier) -> None:
    transaction.run(delete(edits).where(edits.c.time < now - _UNDO_SECONDS))
    stored = orjson.dumps(asdict(earlier)).decode()
    transaction.append(edits, ("key", "time", "id", "earlier"), [(key, now, reply, stored)])


def _decision(transaction: Transaction, reply: str) -> Any:
    sent = _predictions.groups.label("request_groups")
    statement = select(_predictions.text_hash, _predictions.drawn_by, sent, joins.groups)
    found = transaction.run(statement.select_from(joins.joined).where(_predictions.id == reply))
    if (row := found.first()) is None:
        raise EditConflictError("This decision has been erased, or has expired.")
    return row


def _is_entry(reply: str, queue: ReviewQueue) -> tuple[ColumnElement[bool], ...]:
    return queued.c.id == reply, queued.c.queue == queue.value


def _entry(transaction: Transaction, reply: str, queue: ReviewQueue) -> Values:
    shown = queued.c.reviewer.is_not(None)  # No one picks for themselves what the sample holds.
    entry = _one(transaction, queued.c.id, reply, *_is_entry(reply, queue), shown)
    if entry is None:
        raise EditConflictError(
            "This text is not waiting in the queue: it may have a label by now."
        )
    return entry


def _one(
    transaction: Transaction, column: Column[Any], value: str, *more: ColumnElement[bool]
) -> Values | None:
    row = transaction.run(select(column.table).where(column == value, *more)).first()
    return {str(name): cell for name, cell in row._asdict().items()} if row else None
