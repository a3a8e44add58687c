"""The two queues that reviewers work through: a random sample, and the decisions that teach most.

Each is filled a batch at a time into the table `queued`, which every replica shares. A reviewer
holds one item for a short lease. An item that was shown stays until it is labelled, so closing
the tab takes no hard text out of the sample.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, islice, zip_longest
from math import prod
from typing import Any

import orjson
from sqlalchemy import ColumnElement, delete, exists, func, or_, select, update

from fairshot_core.label_sets import split_set
from fairshot_core.names import name_key
from fairshot_core.records import Groups
from fairshot_core.stats.feedback import NEARLY_ALL, Basis
from fairshot_proxy.ledger import joins, queries, review, tallies
from fairshot_proxy.ledger.database import Transaction
from fairshot_proxy.ledger.records import UNGROUPED, LedgerRow, TaskSpec, expires_before
from fairshot_proxy.ledger.schema import (
    feedback,
    judgements,
    lessons,
    loaded_groups,
    loaded_names,
    predictions,
    queued,
    stored_names,
)
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.tallies import Tallies, TallyKind
from fairshot_proxy.ledger.teaching import TeachingCandidate, doubt, teaching_order

LEASE_SECONDS = 120

_BATCH = 50  # For each group, in the random sample.
_STALE_SECONDS = 3600
_STALE_GROWTH = 0.05
_REFILLS = 3
_RECENT_DECISIONS = 20_000
_CANDIDATES = 2000
_COMPARED_CHARACTERS = 1000
_PRIOR_TEXTS = 10
_NO_GROUP = (UNGROUPED, "")

_predictions, _queued = predictions.c, queued.c


class ReviewQueue(StrEnum):
    """What a label is asked for."""

    MEASURE = "measure"
    TEACH = "teach"


@dataclass(frozen=True, slots=True)
class QueueItem:
    """A decision that a reviewer holds."""

    row: LedgerRow
    request_groups: Groups


@dataclass(frozen=True, slots=True)
class QueueProgress:
    """How far a queue has been worked through."""

    labelled: int
    skipped: int


def take(
    ledger: Ledger,
    spec: TaskSpec,
    queue: ReviewQueue,
    reviewer: str,
    *,
    skipped: bool = False,
    max_groups: int,
) -> QueueItem | None:
    """Lease the next item to `reviewer`, or renew the one that they hold.

    With `skipped`, it is one of those that were skipped earlier.
    """
    for refills in range(_REFILLS + 1):
        with ledger.changing() as transaction:
            entry = _first_free(transaction, spec, queue, reviewer, skipped=skipped)
            if entry and (refills or entry.reviewer is not None or _is_fresh(transaction, entry)):
                hold(transaction, entry._asdict(), reviewer)
                groups = queries.request_groups(transaction, entry.id)
                row = queries.record(transaction, spec.name, entry.id)
                return QueueItem(row, groups) if row else None
        if skipped or refills == _REFILLS or not _refill(ledger, spec, queue, max_groups):
            break
    return None


def hold(transaction: Transaction, entry: dict[str, Any], reviewer: str) -> None:
    """Store `entry` as the one item that `reviewer` holds."""
    _give_back(transaction, reviewer)
    held = entry | {"reviewer": reviewer, "held_until": time.time() + LEASE_SECONDS}
    changing = ("skipped", "reviewer", "held_until")
    transaction.merge(queued, [held], lambda new: {name: new[name] for name in changing})


def release(ledger: Ledger, reviewer: str) -> None:
    """End a reviewer's lease, so that the item is the next that anyone gets."""
    with ledger.changing() as transaction:
        _give_back(transaction, reviewer)


def progress(ledger: Ledger, spec: TaskSpec, queue: ReviewQueue) -> QueueProgress:
    """The sample in the task's window, or all of the lessons that the ledger still has."""
    with ledger.reading() as transaction:
        if queue is ReviewQueue.MEASURE:
            skipped = len(tallies.skipped(transaction, spec.name, spec.since()))
            sampled = tallies.total(transaction, spec.name, TallyKind.SAMPLED_TEXTS)
            return QueueProgress(sampled, skipped)
        taught = select(func.count()).where(lessons.c.task == spec.name)
        put_off = select(func.count()).where(*_of(spec, queue), _queued.skipped)
        return QueueProgress(*(transaction.run(each).scalar_one() for each in (taught, put_off)))


def teaching_queue(
    ledger: Ledger, spec: TaskSpec, size: int, *, leave_out: Collection[str] = ()
) -> list[TeachingCandidate]:
    """Recent decisions with a stored text and no gold label, those that teach the most first.

    `leave_out` holds the hashes of texts that are not wanted.
    """
    with ledger.reading() as transaction:
        rows = _unlabelled(transaction, spec, leave_out)
        shortlist = _most_doubtful(rows)
        start = func.substr(_predictions.text, 1, _COMPARED_CHARACTERS)
        candidates = _candidates(transaction, spec, shortlist, start)
        counted = tallies.read(transaction, spec.name)
        labelled = _labelled_texts(transaction, spec, counted)
    rates = _error_rates(counted, spec, rows)
    chosen = teaching_order(candidates, size, error_rates=rates, labelled=labelled)
    with ledger.reading() as transaction:
        return _candidates(transaction, spec, [each.id for each in chosen], _predictions.text)


# Leases


def _of(spec: TaskSpec, queue: ReviewQueue) -> tuple[ColumnElement[bool], ...]:
    return _queued.task == spec.name, _queued.queue == queue.value


def _give_back(transaction: Transaction, reviewer: str) -> None:
    own = update(queued).where(_queued.reviewer == reviewer)
    transaction.run(own.values(reviewer="", held_until=0))


def _first_free(
    transaction: Transaction, spec: TaskSpec, queue: ReviewQueue, reviewer: str, *, skipped: bool
) -> Any:
    """The first entry whose text nobody else holds. Those that need no label any more leave."""
    other = queued.alias("other").c
    held = select(other.text_hash).where(
        other.task == spec.name, other.held_until > time.time(), other.reviewer != reviewer
    )
    since = spec.since() if queue is ReviewQueue.MEASURE else expires_before(spec.settings) or 0
    made = select(_predictions.time).where(_predictions.id == _queued.id).scalar_subquery()
    first = (
        select(queued)
        .where(*_of(spec, queue), _queued.skipped == skipped, made >= since)
        .where(_queued.text_hash.not_in(held))
        .order_by(func.coalesce(_queued.reviewer, "") != reviewer, _queued.reviewer.is_(None))
        .order_by(_queued.held_until, _queued.place)
    )
    while (entry := transaction.run(first.limit(1)).first()) and _is_labelled(transaction, entry):
        if queue is ReviewQueue.MEASURE:  # Its label was for another draw, and serves this one too.
            review.note_drawn(transaction, spec.name, {entry.id: loaded_names(entry.drawn_by)})
        transaction.run(delete(queued).where(*_of(spec, queue), _queued.id == entry.id))
    return entry


def _is_labelled(transaction: Transaction, entry: Any) -> bool:
    given = exists().where(feedback.c.subject == entry.id)
    if entry.queue == ReviewQueue.MEASURE:
        return bool(transaction.run(select(given.where(feedback.c.sampled))).scalar())
    known = [
        exists().where(table.c.text_hash == entry.text_hash, table.c.task == entry.task)
        for table in (lessons, judgements)
    ]
    return bool(transaction.run(select(or_(given, *known))).scalar())


def _is_fresh(transaction: Transaction, entry: Any) -> bool:
    """Whether little traffic has come since the entry's batch was chosen."""
    if time.time() - entry.time > _STALE_SECONDS:
        return False
    own = _predictions.task == entry.task
    newer = select(func.count()).where(own, _predictions.time > entry.time)
    enough = round(transaction.run(newer).scalar_one() / _STALE_GROWTH)
    older = select(_predictions.time).where(own).offset(enough).limit(1)
    return transaction.run(older).first() is not None


def _refill(ledger: Ledger, spec: TaskSpec, queue: ReviewQueue, max_groups: int) -> bool:
    """Replace the entries that nobody has seen by a new batch. False if there is none."""
    started, shown = time.time(), _queued.reviewer.is_not(None)
    with ledger.reading() as transaction:
        kept = select(_queued.text_hash).where(*_of(spec, queue), shown)
        leave_out = set(transaction.run(kept).scalars())
    batch: dict[str, str | None]
    if queue is ReviewQueue.MEASURE:
        drawn = review.draw_stored(ledger, spec, _BATCH, leave_out, max_groups=max_groups)
        batch = {reply: stored_names(attributes) for reply, attributes in drawn.items()}
    else:
        batch = {
            each.id: None for each in teaching_queue(ledger, spec, _BATCH, leave_out=leave_out)
        }

    with ledger.changing() as transaction:
        transaction.run(delete(queued).where(*_of(spec, queue), ~shown))
        # Some may have been erased meanwhile.
        found = select(_predictions.id, _predictions.text_hash)
        found = found.where(transaction.among(_predictions.id, batch))
        hashes = {row.id: row.text_hash for row in transaction.run(found)}
        common = {"queue": queue.value, "time": started, "task": spec.name}
        unseen = {"skipped": False, "reviewer": None, "held_until": 0}
        entries = [
            {"id": reply, "text_hash": hashes[reply], "place": place, "drawn_by": drawn_by}
            | common
            | unseen
            for place, (reply, drawn_by) in enumerate(batch.items())
            if reply in hashes
        ]
        transaction.merge(queued, entries, lambda _: {"place": _queued.place})
    return bool(entries)


# What there is to teach


def _unlabelled(transaction: Transaction, spec: TaskSpec, leave_out: Collection[str]) -> list[Any]:
    """The last decision on each recent text that has no gold label, newest first."""
    own = _predictions.task == spec.name
    newest_first = select(_predictions.time).where(own).order_by(_predictions.time.desc())
    horizon = transaction.run(newest_first.offset(_RECENT_DECISIONS).limit(1)).scalar()
    since = max(horizon or 0, expires_before(spec.settings) or 0)
    labels = _predictions["label", "backend_label", "checked_label", "confidence", "outcome"]
    statement = (
        select(*_predictions["id", "text_hash", "groups"], *labels, joins.gold)
        .select_from(joins.joined)
        .where(own, _predictions.time >= since, _predictions.text.is_not(None))
    )
    rows = transaction.run(statement.order_by(_predictions.time.desc(), _predictions.id)).all()
    seen = {*leave_out, *(row.text_hash for row in rows if row.gold is not None)}
    hashes = {row.text_hash for row in rows} - seen
    for table in (lessons, judgements):
        known = transaction.among(table.c.text_hash, hashes), table.c.task == spec.name
        seen.update(transaction.run(select(table.c.text_hash).where(*known)).scalars())
    latest: dict[str, Any] = {}
    for row in rows:
        if row.text_hash not in seen:
            latest.setdefault(row.text_hash, row)
    return list(latest.values())


def _doubt_of(row: Any) -> float:
    return doubt(row.label, (row.backend_label, row.checked_label), row.confidence, row.outcome)


def _most_doubtful(rows: Sequence[Any]) -> list[str]:
    """The ids of a shortlist, newest first, on which no group crowds out another."""
    by_groups = defaultdict(list)
    for row in sorted(rows, key=_doubt_of, reverse=True):
        by_groups[row.groups].append(row.id)
    in_turns = filter(None, chain.from_iterable(zip_longest(*by_groups.values())))
    kept = set(islice(in_turns, _CANDIDATES))
    return [row.id for row in rows if row.id in kept]


def _candidates(
    transaction: Transaction, spec: TaskSpec, ids: Sequence[str], text: ColumnElement[Any]
) -> list[TeachingCandidate]:
    columns = (
        *_predictions["id", "time", "setup", "text_hash", "groups", "outcome", "label"],
        *_predictions["backend_label", "checked_label", "confidence", "scores"],
    )
    statement = select(*columns, text.label("text")).where(transaction.among(_predictions.id, ids))
    found = {}
    for row in transaction.run(statement):
        values = row._asdict()
        values["groups"] = _group_keys(spec, row.groups)
        values["scores"] = row.scores and orjson.loads(row.scores)
        if spec.settings.multi_label and row.confidence is None and row.scores:
            own = split_set(row.label or "")
            chances = values["scores"].items()
            values["confidence"] = prod(p if label in own else 1 - p for label, p in chances)
        found[row.id] = TeachingCandidate(**values)
    return [found[reply] for reply in ids if reply in found]


def _group_keys(spec: TaskSpec, stored: str) -> Groups:
    return {name: name_key(group) for name, group in spec.groups.of(loaded_groups(stored)).items()}


def _labelled_texts(
    transaction: Transaction, spec: TaskSpec, counted: Tallies
) -> Counter[str | None]:
    taught = select(lessons.c.label, func.count()).where(lessons.c.task == spec.name)
    labelled = Counter[str | None]()
    for label, n in transaction.run(taught.group_by(lessons.c.label)):
        labelled[spec.cell(label)] += n
    for (kind, attribute, _, gold, _), n in counted.items():
        if (kind, attribute) == (TallyKind.TEXTS, UNGROUPED):
            labelled[spec.cell(tallies.cell_in(gold))] += n
    del labelled[None]
    return labelled


def _error_rates(
    counted: Tallies, spec: TaskSpec, rows: Sequence[Any]
) -> dict[tuple[str, str], float]:
    """How badly each group is served: by its random sample, and until it has one, by its doubts.

    Complaints have no say, or the group that complains most would come first.
    """
    doubts = defaultdict[tuple[str, str], list[float]](list)
    keys = {stored: _group_keys(spec, stored) for stored in {row.groups for row in rows}}
    for row in rows:
        for key in keys[row.groups].items() or [_NO_GROUP]:
            doubts[key].append(_doubt_of(row))
    totals = defaultdict[tuple[str, str], Counter[str]](Counter)
    wrong = defaultdict[tuple[str, str], Counter[str]](Counter)
    for (kind, attribute, group, gold, said), n in counted.items():
        if said != tallies.FAILED:
            totals[attribute, name_key(group)][kind] += n
            wrong[attribute, name_key(group)][kind] += n * (gold != said)

    def rate(key: tuple[str, str]) -> float:
        own = totals[key]
        covered = own[TallyKind.FEEDBACK] >= NEARLY_ALL * own[TallyKind.PREDICTIONS]
        typical = spec.basis is Basis.ALL or (covered and not spec.samples_only)
        kind = TallyKind.TEXTS if typical else TallyKind.SAMPLED_TEXTS
        expected = _PRIOR_TEXTS * sum(doubts[key]) / len(doubts[key])
        return (wrong[key][kind] + expected) / (own[kind] + _PRIOR_TEXTS)

    return {key: rate(key) for key in doubts}
