"""Deleting rows: on request, and when a task's `retention` has run out."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import inf
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, func, select, update

from fairshot_proxy.ledger import judging, settling, tallies
from fairshot_proxy.ledger.database import Transaction
from fairshot_proxy.ledger.records import Prediction, subject_of
from fairshot_proxy.ledger.schema import UNMATCHED, erasures, feedback, predictions
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.tallies import Tallies
from fairshot_proxy.signing import Signer, ledger_id

_made = predictions.c


def identified(ledger: Ledger, signer: Signer, given: Sequence[str]) -> list[str | None]:
    """Each id as the ledger has it, or None. One signed with an earlier secret is still erased."""
    ids = list(map(ledger_id, given))
    with ledger.reading() as transaction:
        wanted = set(filter(None, ids))
        written = select(_made.id).where(transaction.among(_made.id, wanted))
        known = {*transaction.run(written).scalars(), *erased_among(transaction, wanted)}
    return [it if it and (it in known or signer.is_live(it)) else None for it in ids]


def erase(ledger: Ledger, ids: Collection[str]) -> int:
    """Delete these replies and their feedback, for good. Returns how many had a row.

    Their answers are still to be deleted from the cache: see `still_cached`.
    """
    with ledger.changing() as transaction:
        rows = _delete_predictions(transaction, transaction.among(_made.id, ids))
        _delete_feedback(transaction, transaction.among(feedback.c.subject, ids))
        _remember(transaction, dict.fromkeys(ids) | {row.id: row.cache_key for row in rows})
    ledger.scrub()
    return len(rows)


def erase_unwritten(ledger: Ledger, rows: Sequence[Prediction]) -> None:
    """Finish erasing replies whose reference and cache key only their worker knew."""
    with ledger.changing() as transaction:
        _delete_orphans(transaction, rows)
        _remember(transaction, {row.id: row.cache_key for row in rows})
    ledger.scrub()


def erased_among(transaction: Transaction, ids: Iterable[str]) -> set[str]:
    statement = select(erasures.c.id).where(transaction.among(erasures.c.id, ids))
    return set(transaction.run(statement).scalars())


def still_cached(ledger: Ledger) -> dict[str, str]:
    """The cache keys of erased replies, by id, until `no_longer_cached` is told of them."""
    statement = select(erasures.c.id, erasures.c.cache_key).where(erasures.c.cache_key.is_not(None))
    with ledger.reading() as transaction:
        return {row.id: row.cache_key for row in transaction.run(statement)}


def no_longer_cached(ledger: Ledger, ids: Iterable[str]) -> None:
    with ledger.changing() as transaction:
        which = transaction.among(erasures.c.id, ids)
        transaction.run(update(erasures).where(which).values(cache_key=None))
    ledger.scrub()


def has_expired(transaction: Transaction, task: str, before: float) -> bool:
    return any(transaction.run(it.limit(1)).first() for it in _expired(task, before))


def expire(ledger: Ledger, task: str, before: float, *, seconds: float = inf) -> bool:
    """Delete older predictions with their feedback, and older feedback that has found none.

    Returns whether it got through them within about `seconds`.
    """

    def step(transaction: Transaction) -> bool:
        ids, subjects = (
            transaction.run(it.limit(settling.STEP)).scalars().all()
            for it in _expired(task, before)
        )
        _delete_predictions(transaction, transaction.among(_made.id, ids))
        _delete_feedback(transaction, transaction.among(feedback.c.subject, subjects))
        return max(len(ids), len(subjects)) < settling.STEP

    return settling.in_steps(ledger, step, seconds)


def _expired(task: str, before: float) -> tuple[Select[Any], Select[Any]]:
    given = feedback.c
    return (
        select(_made.id).where(_made.task == task, _made.time < before).order_by(_made.time),
        select(given.subject).where(UNMATCHED, given.task == task, given.time < before),
    )


def _delete_predictions(transaction: Transaction, which: ColumnElement[bool]) -> Sequence[Any]:
    columns = _made.id, _made.task, _made.time, _made.groups, _made.reference, _made.cache_key
    rows = transaction.run(delete(predictions).where(which).returning(*columns)).all()
    by_task = defaultdict(list)
    for row in rows:
        by_task[row.task].append(row)
    for task, own in by_task.items():
        since = tallies.counted_since(transaction, task)
        counted = [row for row in own if row.time >= since]
        change = judging.replace(transaction, task, [row.id for row in counted])
        change.subtract(tallies.of_predictions(Counter(row.groups for row in counted).items()))
        tallies.add(transaction, task, change)
    _delete_orphans(transaction, rows)
    return rows


def _delete_orphans(transaction: Transaction, gone: Sequence[Any]) -> None:
    """The feedback of predictions that are gone, unless another has the same reference."""
    subjects = {subject_of(row.task, row.reference) for row in gone if row.reference}
    if subjects:
        references = transaction.among(_made.reference, {it.reference for it in gone} - {None})
        remaining = transaction.run(select(_made.task, _made.reference).where(references))
        subjects -= {subject_of(*row) for row in remaining}
        settling.forget_subjects(transaction, subjects)  # They spell out the references.
    subjects.update(row.id for row in gone)
    _delete_feedback(transaction, transaction.among(feedback.c.subject, subjects))


def _delete_feedback(transaction: Transaction, which: ColumnElement[bool]) -> None:
    deleting = delete(feedback).where(which).returning(feedback.c.task, feedback.c.unmatched)
    unmatched = Counter(row.task for row in transaction.run(deleting).all() if row.unmatched)
    for task, n in unmatched.items():
        tallies.add(transaction, task, Tallies({tallies.UNMATCHED: -n}))


def _remember(transaction: Transaction, cache_keys: Mapping[str, str | None]) -> None:
    now = time.time()
    rows = [{"id": it, "time": now, "cache_key": key} for it, key in cache_keys.items()]
    known = erasures.c.cache_key
    transaction.merge(
        erasures, rows, lambda new: {"cache_key": func.coalesce(new.cache_key, known)}
    )
