"""Adding predictions and feedback, and deleting them: on request, or past a task's `retention`.

Each of these may be repeated safely after a failure.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

import orjson
from sqlalchemy import (
    ColumnElement,
    Select,
    case,
    delete,
    func,
    literal,
    or_,
    select,
    union_all,
    update,
)

from fairshot_core.api import Usage
from fairshot_proxy.ledger import backlog, joins, tallies
from fairshot_proxy.ledger.database import Transaction, Values
from fairshot_proxy.ledger.joins import ReplyText, time_of_groups
from fairshot_proxy.ledger.records import (
    ErasedError,
    Feedback,
    Prediction,
    reference_in,
    subject_of,
)
from fairshot_proxy.ledger.schema import (
    UNMATCHED,
    edits,
    erasures,
    feedback,
    lessons,
    predictions,
    queued,
    setups,
    stored_groups,
    stored_names,
)
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.tallies import Tallies
from fairshot_proxy.signing import Signer, ledger_id

_WAIT_SECONDS = 2  # For a row that another worker is about to write.
_SETTLING_SECONDS = 2

_predictions = predictions.c


_COLUMNS = [column.name for column in predictions.c if column.name != "drawn_by"]


def add_predictions(ledger: Ledger, rows: Sequence[Prediction]) -> None:
    """Store `rows`. One that was erased while it waited to be written is erased in full instead."""
    stored = {row.id: _prediction_values(row) for row in rows}  # Before the lock is taken.
    subjects = {row.id: subject_of(row.task, row.reference) for row in rows if row.reference}
    with ledger.adding() as transaction:
        written, erased, judged = _known(transaction, list(stored), subjects.values())
        new = [row for row in rows if row.id not in written and row.id not in erased]
        transaction.append(predictions, _COLUMNS, [stored[row.id] for row in new])
        _note_setups(transaction, new)
        since = {
            task: tallies.counted_since(transaction, task) for task in {row.task for row in new}
        }
        at = _COLUMNS.index("groups")
        counts = Counter(
            (row.task, stored[row.id][at]) for row in new if row.time >= since[row.task]
        )
        backlog.note_predictions(transaction, counts)
        awaited = [
            row
            for row in new
            if row.outcome != "ok" or row.id in judged or subjects.get(row.id) in judged
        ]
        backlog.note_subjects(transaction, ((row.task, row.id) for row in awaited))
    if erased:
        erase_unwritten(ledger, [row for row in rows if row.id in erased])


def add_spot_check(ledger: Ledger, reply_id: str, label: str, usage: Usage) -> None:
    """Note the full set-up's label for a reply of the pool model, and what that cost."""
    values = {"prompt_tokens": usage.prompt, "completion_tokens": usage.completion}
    statement = update(predictions).where(_predictions.id == reply_id)
    with ledger.adding() as transaction:
        transaction.run(statement.values(checked_label=label, **values))


def add_feedback(ledger: Ledger, rows: Sequence[Feedback]) -> None:
    """Store all of `rows` durably, or none. Raises ErasedError.

    The same subject again replaces the label. It keeps its groups unless it is given new ones.
    If a reference has had another text since, the earlier text keeps its label and groups.
    """
    if rows:
        with ledger.adding() as transaction:
            store_feedback(transaction, rows)


def store_feedback(transaction: Transaction, rows: Sequence[Feedback]) -> None:
    """`add_feedback`, as part of a larger transaction."""
    merged: dict[str, Values] = {}
    for row in rows:
        merged[row.subject] = _feedback_values(row, merged.get(row.subject, {}))
    # In one order, or two batches could each wait for a row that the other has.
    stored = [merged[subject] for subject in sorted(merged)]
    if erased := erased_among(transaction, merged):
        raise ErasedError(erased)
    if references := set(filter(reference_in, merged)):
        _copy_to_replies(transaction, references)
        texts = joins.texts_of(transaction, references)
        for subject in references:
            if text := joins.judged_text(texts[subject], merged[subject]["time"]):
                merged[subject] |= text._asdict()
    transaction.merge(feedback, stored, _on_repeated_feedback)
    backlog.note_subjects(transaction, ((row["task"], row["subject"]) for row in stored))


def known_ids(ledger: Ledger, signer: Signer, given: Sequence[str]) -> list[str | None]:
    """Each id as the ledger has it, or None. One signed with an earlier secret is still erased."""
    ids = list(map(ledger_id, given))
    known = _written_or_erased(ledger, set(filter(None, ids)))
    return [id_ if id_ and (id_ in known or signer.is_live(id_)) else None for id_ in ids]


def wait_for_rows(ledger: Ledger, ids: set[str]) -> None:
    """Give the workers a moment to write these rows, which name their answers in the cache."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while (ids := ids - _written_or_erased(ledger, ids)) and time.monotonic() < deadline:
        time.sleep(0.05)


def erase(ledger: Ledger, ids: Collection[str]) -> int:
    """Delete these replies and their feedback, for good. Returns how many had a row.

    Their answers are still to be deleted from the cache, and their traces from the files.
    """
    with ledger.changing() as transaction:
        rows = _delete_predictions(transaction, transaction.among(_predictions.id, ids))
        delete_feedback(transaction, transaction.among(feedback.c.subject, ids))
        _record_erasures(transaction, dict.fromkeys(ids) | {row.id: row.cache_key for row in rows})
    for task in {row.task for row in rows}:  # What is yet to be counted spells out their groups.
        backlog.settle(ledger, task, since=None, seconds=_SETTLING_SECONDS)
    return len(rows)


def erase_unwritten(ledger: Ledger, rows: Sequence[Prediction]) -> None:
    """Finish erasing replies whose reference and cache key only their worker knew."""
    with ledger.changing() as transaction:
        _delete_orphans(transaction, rows)
        _record_erasures(transaction, {row.id: row.cache_key for row in rows})


def erased_among(transaction: Transaction, ids: Iterable[str]) -> set[str]:
    """Those of `ids` that have been erased."""
    statement = select(erasures.c.id).where(transaction.among(erasures.c.id, ids))
    return set(transaction.run(statement).scalars())


def erased(ledger: Ledger, ids: Iterable[str]) -> set[str]:
    """`erased_among`, in a transaction of its own."""
    with ledger.reading() as transaction:
        return erased_among(transaction, ids)


def count_erasures(ledger: Ledger) -> int:
    with ledger.reading() as transaction:
        return int(transaction.run(select(func.count()).select_from(erasures)).scalar_one())


def erased_cache_keys(ledger: Ledger) -> dict[str, str]:
    """The cache keys of erased replies, by id, until `forget_cache_keys` is told of them."""
    statement = select(erasures.c.id, erasures.c.cache_key).where(erasures.c.cache_key.is_not(None))
    with ledger.reading() as transaction:
        return {row.id: row.cache_key for row in transaction.run(statement)}


def forget_cache_keys(ledger: Ledger, ids: Iterable[str]) -> None:
    """Note that these erased replies' answers have left the cache."""
    with ledger.changing() as transaction:
        which = transaction.among(erasures.c.id, ids)
        transaction.run(update(erasures).where(which).values(cache_key=None))


class ExpiryResult(NamedTuple):
    """Whether all that had expired is gone, and which cached answers should follow."""

    done: bool
    cache_keys: list[str]
    """Of the answers that the deleted rows may have left in the cache."""


def has_expired(transaction: Transaction, task: str, before: float) -> bool:
    """Whether `expire` would delete anything."""
    return any(transaction.run(query.limit(1)).first() for query in _expired(task, before))


def expire(
    ledger: Ledger, task: str, before: float, *, cache_ttl: float = inf, seconds: float = inf
) -> ExpiryResult:
    """Delete older predictions with their feedback, and older feedback that has found none.

    It stops after about `seconds`, done or not.
    """
    cached_since, cache_keys = time.time() - cache_ttl, list[str]()

    def step(transaction: Transaction) -> bool:
        ids, subjects = (
            transaction.run(query.limit(backlog.STEP)).scalars().all()
            for query in _expired(task, before)
        )
        rows = _delete_predictions(transaction, transaction.among(_predictions.id, ids))
        delete_feedback(transaction, transaction.among(feedback.c.subject, subjects))
        # An answer that was stored before `retention` was lowered would outlive its row.
        stored = (row for row in rows if row.cache != "hit" and row.time > cached_since)
        cache_keys.extend(row.cache_key for row in stored if row.cache_key)
        return max(len(ids), len(subjects)) < backlog.STEP

    return ExpiryResult(backlog.in_steps(ledger, step, seconds), cache_keys)


def _written_or_erased(ledger: Ledger, ids: set[str]) -> set[str]:
    with ledger.reading() as transaction:
        written = select(_predictions.id).where(transaction.among(_predictions.id, ids))
        return {*transaction.run(written).scalars(), *erased_among(transaction, ids)}


def _expired(task: str, before: float) -> tuple[Select[Any], Select[Any]]:
    given = feedback.c
    return (
        select(_predictions.id)
        .where(_predictions.task == task, _predictions.time < before)
        .order_by(_predictions.time),
        select(given.subject).where(UNMATCHED, given.task == task, given.time < before),
    )


def _delete_predictions(transaction: Transaction, which: ColumnElement[bool]) -> Sequence[Any]:
    columns = _predictions[
        "id", "task", "time", "groups", "reference", "text_hash", "cache", "cache_key"
    ]
    rows = transaction.run(delete(predictions).where(which).returning(*columns)).all()
    for table in (lessons, queued, edits) if rows else ():
        gone = transaction.among(table.c.id, [row.id for row in rows])
        transaction.run(delete(table).where(gone))
    by_task = defaultdict(list)
    for row in rows:
        by_task[row.task].append(row)
    for task, own in by_task.items():
        since = tallies.counted_since(transaction, task)
        counted = [row for row in own if row.time >= since]
        change = tallies.replace(transaction, task, [row.id for row in counted])
        change.subtract(tallies.of_predictions(Counter(row.groups for row in counted).items()))
        tallies.add(transaction, task, change)
    _delete_orphans(transaction, rows)
    return rows


def _delete_orphans(transaction: Transaction, gone: Sequence[Any]) -> None:
    """Delete the feedback of predictions that are gone, unless it judges another by reference."""
    texts_gone = defaultdict[str, list[ReplyText]](list)
    for row in gone:
        if row.reference:
            texts_gone[subject_of(row.task, row.reference)].append(
                ReplyText(row.text_hash, row.time)
            )
    orphans = {row.id for row in gone}
    if texts_gone:
        changed = joins.tie_to_texts(transaction, texts_gone, deleted=texts_gone)
        remaining = joins.texts_of(transaction, texts_gone)
        given = select(feedback).where(transaction.among(feedback.c.subject, texts_gone))
        for row in transaction.run(given).all():
            if all(text.text_hash != row.text_hash for text in remaining[row.subject]):
                orphans.add(row.subject)
            if row.subject in changed and remaining[row.subject]:
                backlog.note_subjects(transaction, [(row.task, row.subject)])
        # They spell out the references.
        backlog.forget_subjects(transaction, {name for name in texts_gone if not remaining[name]})
    delete_feedback(transaction, transaction.among(feedback.c.subject, orphans))


def delete_feedback(transaction: Transaction, which: ColumnElement[bool]) -> None:
    """Delete feedback. The caller has the predictions that it judged counted again."""
    deleting = delete(feedback).where(which).returning(feedback.c.task, feedback.c.unmatched)
    unmatched = Counter(row.task for row in transaction.run(deleting).all() if row.unmatched)
    for task, n in unmatched.items():
        tallies.add(transaction, task, Tallies({tallies.UNMATCHED: -n}))


def _note_setups(transaction: Transaction, rows: Sequence[Prediction]) -> None:
    """Store the model of each set-up that serves for the first time."""
    first = {(row.task, row.setup): row for row in reversed(rows) if row.model}
    if not first:
        return
    # Looking first spares the replicas from queueing for one row's lock with every batch.
    hashes = transaction.among(setups.c.setup, {setup for _, setup in first})
    known = set(map(tuple, transaction.run(select(setups.c.task, setups.c.setup).where(hashes))))
    new = [
        {"task": task, "setup": setup, "time": row.time, "model": row.model}
        for (task, setup), row in sorted(first.items())
        if (task, setup) not in known
    ]
    transaction.merge(setups, new, lambda _: {"time": setups.c.time})


def _record_erasures(transaction: Transaction, cache_keys: Mapping[str, str | None]) -> None:
    now = time.time()
    rows = [{"id": reply_id, "time": now, "cache_key": key} for reply_id, key in cache_keys.items()]
    known = erasures.c.cache_key
    transaction.merge(
        erasures, rows, lambda new: {"cache_key": func.coalesce(new.cache_key, known)}
    )


def _on_repeated_feedback(new: Any) -> Values:
    def kept(earlier: Any) -> Any:
        return case((new.text_hash != feedback.c.text_hash, None), else_=earlier)

    return {
        **{name: new[name] for name in ("time", "label", *ReplyText._fields)},
        "groups": func.coalesce(new.groups, kept(feedback.c.groups)),
        "groups_time": func.coalesce(new.groups_time, kept(time_of_groups(feedback))),
        "sampled": or_(new.sampled, feedback.c.sampled),
    }


def _copy_to_replies(transaction: Transaction, subjects: set[str]) -> None:
    """Copy the feedback that these references have to the ids of the replies that it judges.

    It keeps its time, so whatever replaces it wins wherever that judges the same text.
    """
    made, given = predictions.c, joins.by_reference.c
    statement = select(
        made.id.label("subject"),
        *given["time", "task", "label", "groups"],
        time_of_groups(joins.by_reference).label("groups_time"),
    ).where(
        transaction.among(made.reference, filter(None, map(reference_in, subjects))),
        transaction.among(given.subject, subjects),
    )
    unset = {"sampled": False, "unmatched": False, **dict.fromkeys(ReplyText._fields)}
    rows = [row._asdict() | unset for row in transaction.run(statement.select_from(joins.joined))]
    transaction.merge(feedback, sorted(rows, key=itemgetter("subject")), _keep_the_later)


def _keep_the_later(new: Any) -> Values:
    old, old_groups_time = feedback.c, time_of_groups(feedback)
    later = new.time > old.time
    later_groups = or_(old_groups_time.is_(None), new.groups_time > old_groups_time)
    return {
        "time": case((later, new.time), else_=old.time),
        "label": case((later, new.label), else_=old.label),
        "groups": case((later_groups, new.groups), else_=old.groups),
        "groups_time": case((later_groups, new.groups_time), else_=old_groups_time),
    }


def _known(transaction: Transaction, ids: list[str], subjects: Iterable[str]) -> list[set[str]]:
    """In one round trip: those that are written, those that are erased, those with feedback."""
    sought = (predictions.c.id, ids), (erasures.c.id, ids), (feedback.c.subject, [*ids, *subjects])
    selects = [
        select(literal(place), column).where(transaction.among(column, values))
        for place, (column, values) in enumerate(sought)
    ]
    found: list[set[str]] = [set() for _ in sought]
    for place, key in transaction.run(union_all(*selects)):
        found[place].add(key)
    return found


def _prediction_values(row: Prediction) -> tuple[Any, ...]:
    """The row's values, in the order of `_COLUMNS`."""
    return (
        *(row.id, row.time, row.task, row.setup, row.strategy, row.backend, row.outcome, row.label),
        *(stored_groups(row.groups), stored_names(row.shots), row.cache, row.cache_key),
        *(row.prompt_tokens, row.completion_tokens),
        *(row.saved_prompt_tokens, row.saved_completion_tokens),
        *(row.text_hash, row.reference),
        row.text and row.text.replace("\0", ""),  # PostgreSQL would refuse the whole batch.
        *(row.status, row.source, row.scores and orjson.dumps(row.scores).decode()),
        *(row.confidence, row.asked, row.backend_label, row.checked_label),
        row.answer and row.answer.replace("\0", "").encode(errors="replace").decode(),
        stored_names(row.shot_marks) if row.shot_marks else None,
    )


def _feedback_values(row: Feedback, earlier: Values) -> Values:
    """The row's values. They replace those of `earlier` in the batch as they would stored ones."""
    return {
        "subject": row.subject,
        "time": row.time,
        "task": row.task,
        "label": row.label,
        "groups": stored_groups(row.groups) if row.groups else earlier.get("groups"),
        "groups_time": row.time if row.groups else earlier.get("groups_time"),
        "sampled": row.sampled or earlier.get("sampled", False),
        "unmatched": False,  # Until the backlog has been settled.
        **dict.fromkeys(ReplyText._fields),
    }
