"""Bringing the tallies up to date, in short steps that any process may take.

Writers only note in `pending` what they have added. A step takes in some of that, and moves the
window's start. It runs with no writer beside it, so each row is counted exactly once.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from math import inf, nextafter

from sqlalchemy import and_, delete, func, or_, select, update

from fairshot_proxy.ledger import joins, tallies
from fairshot_proxy.ledger.database import Transaction
from fairshot_proxy.ledger.records import reference_in, subject_of
from fairshot_proxy.ledger.schema import (
    feedback,
    judgements,
    pending,
    predictions,
    properties,
    windows,
)
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.tallies import Tallies

STEP = 1000
PAUSE_SECONDS = 0.02
"""Between steps, for writers to get in."""
_CLOCK_SKEW_SECONDS = 60  # A replica whose clock is behind must not keep moving the window back.
_RECOUNT = "recount "

_predictions = predictions.c


def note_subjects(
    transaction: Transaction, subjects: Iterable[tuple[str, str]], *, due: float | None = None
) -> None:
    """Have the predictions that each (task, subject) names judged again, as of `due` or now."""
    due = due or time.time()
    transaction.append(
        pending, ("time", "task", "subject"), [(due, *subject) for subject in subjects]
    )


def forget_subjects(transaction: Transaction, subjects: Collection[str]) -> None:
    """Take these subjects out of the backlog."""
    transaction.run(delete(pending).where(transaction.among(pending.c.subject, subjects)))


def note_predictions(transaction: Transaction, counts: Counter[tuple[str, str]]) -> None:
    """Have new predictions counted, by task and groups."""
    now = time.time()
    rows = [(now, task, groups, n) for (task, groups), n in counts.items()]
    transaction.append(pending, ("time", "task", "groups", "n"), rows)


def lag(transaction: Transaction, task: str, since: float) -> float | None:
    """By how many seconds the tallies are behind for a window from `since`. None if by nothing."""
    lags = []
    oldest = select(pending.c.time).where(pending.c.task == task).order_by(pending.c.number)
    if (noted := transaction.run(oldest.limit(1)).scalar()) is not None:
        lags.append(max(0.0, time.time() - noted))
    counted = tallies.counted_since(transaction, task)
    if not since <= counted <= since + _CLOCK_SKEW_SECONDS:
        start, end = sorted((counted, since))
        first = select(func.min(_predictions.time)).where(
            _predictions.task == task, _predictions.time >= start
        )
        if (made := transaction.run(first).scalar()) is not None and made < end:
            lags.append(since - made if counted < since else inf)
    if is_recounting(transaction, task):
        lags.append(0.0)  # There is work to do, but the figures can be shown meanwhile.
    return max(lags, default=None)


def is_recounting(transaction: Transaction, task: str) -> bool:
    """Whether a migration has asked for the task's window to be counted again."""
    return _recount_before(transaction, task) is not None


def settle(ledger: Ledger, task: str, since: float | None, *, seconds: float = inf) -> bool:
    """Work off the task's backlog for about `seconds`, and return whether it is done.

    The window then starts at `since`. None leaves it as it is.
    """

    def step(transaction: Transaction) -> bool:
        change = Tallies()
        done = _take_pending(transaction, task, change)
        if since is not None:
            done &= _move_window(transaction, task, since, change)
            done = done and _recount(transaction, task)
        tallies.add(transaction, task, change)
        return done

    return in_steps(ledger, step, seconds)


def in_steps(ledger: Ledger, step: Callable[[Transaction], bool], seconds: float) -> bool:
    """Take `step` until it says that it is done, or time is up."""
    deadline = time.monotonic() + seconds
    while True:
        with ledger.changing() as transaction:
            if step(transaction):
                return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(PAUSE_SECONDS)


def _take_pending(transaction: Transaction, task: str, change: Tallies) -> bool:
    noted = pending.c
    oldest = select(pending).where(noted.task == task).order_by(noted.number).limit(STEP)
    rows = transaction.run(oldest).all()
    if not rows:
        return True
    transaction.run(delete(pending).where(noted.task == task, noted.number <= rows[-1].number))
    change.update(tallies.of_predictions((row.groups, row.n) for row in rows if row.groups))
    subjects = {row.subject for row in rows if row.subject}
    if not subjects:
        return len(rows) < STEP

    found = _named_by(transaction, task, subjects)
    matched = {*found, *(subject_of(task, reference) for reference in found.values() if reference)}
    change[tallies.UNMATCHED] += _mark(transaction, subjects - matched, unmatched=True)
    change[tallies.UNMATCHED] -= _mark(transaction, matched, unmatched=False)
    # A reference that now judges another text may have replies that were not found here.
    retied = joins.tie_to_texts(transaction, matched - found.keys()) - subjects
    # One reference may name any number of predictions.
    ids, later = list(found)[: 2 * STEP], list(found)[2 * STEP :]
    note_subjects(transaction, ((task, subject) for subject in (*later, *retied)), due=rows[0].time)
    since = tallies.counted_since(transaction, task)
    current = tallies.current(transaction, transaction.among(_predictions.id, ids))
    change.update(
        tallies.replace(transaction, task, ids, [row for row in current if row.time >= since])
    )
    return len(rows) < STEP and not later and not retied


def _named_by(transaction: Transaction, task: str, subjects: set[str]) -> dict[str, str | None]:
    """The id and reference of each prediction. SQLite would pick the wrong index for `task`."""
    references = [reference for reference in map(reference_in, subjects) if reference]
    ids = [subject for subject in subjects if not reference_in(subject)]
    statement = select(_predictions.id, _predictions.reference, _predictions.task)
    return {
        reply_id: reference
        for column, values in ((_predictions.id, ids), (_predictions.reference, references))
        if values
        for reply_id, reference, owner in transaction.run(
            statement.where(transaction.among(column, values))
        ).all()
        if owner == task
    }


def _mark(transaction: Transaction, subjects: Collection[str], *, unmatched: bool) -> int:
    """Mark feedback as unmatched or matched, and return how much of it changed."""
    if not subjects:
        return 0
    which = transaction.among(feedback.c.subject, subjects), feedback.c.unmatched != unmatched
    return transaction.run(update(feedback).where(*which).values(unmatched=unmatched)).rowcount


def _move_window(transaction: Transaction, task: str, since: float, change: Tallies) -> bool:
    counted = tallies.counted_since(transaction, task)
    if since <= counted <= since + _CLOCK_SKEW_SECONDS:
        return True
    leaving = counted < since  # Otherwise `window` has been made longer.
    start, end = sorted((counted, since))
    between = select(_predictions.time).where(
        _predictions.task == task, _predictions.time >= start, _predictions.time < end
    )
    nearest = between.order_by(_predictions.time if leaving else _predictions.time.desc()).limit(
        STEP
    )
    times = transaction.run(nearest).scalars().all()
    if not times:
        return True

    crossing = and_(_predictions.task == task, _predictions.time.between(min(times), max(times)))
    rows = transaction.run(select(_predictions.id, _predictions.groups).where(crossing)).all()
    moved = tallies.of_predictions(Counter(row.groups for row in rows).items())
    (change.subtract if leaving else change.update)(moved)
    entering = () if leaving else tallies.current(transaction, crossing)
    change.update(tallies.replace(transaction, task, [row.id for row in rows], entering))

    edge = {"task": task, "since": nextafter(max(times), inf) if leaving else min(times)}
    transaction.merge(windows, [edge], lambda new: {"since": new.since})
    return len(times) < STEP


def _recount(transaction: Transaction, task: str) -> bool:
    """Have some of the rows that an earlier schema counted judged again, the newest first.

    A migration asks for this, and the property holds the time that it has got back to.
    """
    if (before := _recount_before(transaction, task)) is None:
        return True
    since = tallies.counted_since(transaction, task)
    left = _predictions.task == task, _predictions.time >= since, _predictions.time < before
    newest = select(_predictions.time).where(*left).order_by(_predictions.time.desc()).limit(STEP)
    progress = properties.c.name == _RECOUNT + task
    if not (times := transaction.run(newest).scalars().all()):
        transaction.run(delete(properties).where(progress))
        return True
    judged = judgements.c
    differs = or_(
        _predictions.outcome != "ok",
        and_(judged.id.is_not(None), _predictions.reference.is_not(None)),
        judged.groups != judged.request_groups,
    )
    rows = select(_predictions.id).outerjoin(judgements, judged.id == _predictions.id)
    ids = transaction.run(rows.where(*left, _predictions.time >= times[-1], differs)).scalars()
    note_subjects(transaction, [(task, reply_id) for reply_id in ids])
    transaction.run(update(properties).where(progress).values(value=repr(times[-1])))
    return False


def _recount_before(transaction: Transaction, task: str) -> float | None:
    progress = select(properties.c.value).where(properties.c.name == _RECOUNT + task)
    before = transaction.run(progress).scalar()
    return None if before is None else float(before)
