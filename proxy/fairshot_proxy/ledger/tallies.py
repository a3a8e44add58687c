"""Running counts over a task's window. The gauges need nothing else, however long the ledger is.

Only what occurs in the window has a tally. So however many sets a task's labels could make, an
attribute has no more tallies of texts than there are labelled texts.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, delete, exists, func, select

from fairshot_core.label_sets import SEPARATOR
from fairshot_core.names import name_key
from fairshot_proxy.ledger import joins
from fairshot_proxy.ledger.database import Transaction
from fairshot_proxy.ledger.records import FAILED_CALLS, UNGROUPED, in_sample_for
from fairshot_proxy.ledger.schema import (
    failures,
    feedback,
    judgements,
    loaded_groups,
    loaded_names,
    predictions,
    queued,
    stored_names,
    tallies,
    windows,
)

Key: TypeAlias = tuple[str, str, str, str, str]
"""Kind, attribute, group, gold label and prediction. What does not apply is ""."""
Tallies: TypeAlias = Counter[Key]

FAILED, FILTERED = "(failed call)", "(filtered)"
NO_LABEL = dict.fromkeys(FAILED_CALLS, FAILED) | {"filtered": FILTERED}
"""What a judgement has in place of a label, by outcome.

A replica on schema 0002 takes it for a wrong label, and so keeps the same tallies.
"""

EMPTY_SET = " "
"""What a tally has for the set with no label, since "" is taken. No label is blank."""

_KEY_COLUMNS = ("kind", "attribute", "group", "gold", "predicted")
_LONGEST_SET_BYTES = 600  # PostgreSQL refuses a key of over 2,704 bytes in all.
_DIGEST = " sha256:"


class TallyKind(StrEnum):
    """What a tally counts."""

    PREDICTIONS = "predictions"
    FEEDBACK = "feedback"
    """Predictions that have a gold label."""
    TEXTS = "texts"
    """The latest of those for each text and group: repeats are not independent evidence."""
    SAMPLED_FEEDBACK = "sampled feedback"
    SAMPLED_TEXTS = "sampled texts"
    REGROUPED = "regrouped"
    """Predictions that are in their group only because feedback said so."""
    SAMPLED_REGROUPED = "sampled regrouped"
    FAILURES = "failures"
    """Predictions that gave no label, with the outcome in place of one."""
    JUDGED_FAILURES = "judged failures"
    """Those of them that have a gold label."""
    UNMATCHED = "unmatched"
    SKIPPED = "skipped"
    """Texts of a random sample that a reviewer put aside. They are counted as they are read."""


PREDICTIONS: Key = (TallyKind.PREDICTIONS, UNGROUPED, "", "", "")
UNMATCHED: Key = (TallyKind.UNMATCHED, UNGROUPED, "", "", "")


class JudgedPrediction(NamedTuple):
    """A row of the table `judgements`. They sort by time."""

    time: float
    id: str
    task: str
    text_hash: str
    request_groups: str
    groups: str
    gold: str
    predicted: str | None
    sampled_by: str | None
    regrouped: str | None


class FailedPrediction(NamedTuple):
    """A row of the table `failures`."""

    id: str
    groups: str
    outcome: str
    has_feedback: bool


def of_predictions(by_groups: Iterable[tuple[str, int]]) -> Tallies:
    """The tallies of predictions, given how many there are with each stored set of groups."""
    counted = Tallies()
    for groups, n in by_groups:
        for attribute, group, _ in _memberships(groups):
            counted[TallyKind.PREDICTIONS, attribute, group, "", ""] += n
    return counted


def of_feedback(rows: Iterable[JudgedPrediction]) -> Tallies:
    """The tallies of feedback. A prediction moves to the groups that its feedback gave."""
    counted = Tallies()
    for (asked, groups, sampled_by, regrouped), n in Counter(
        (row.request_groups, row.groups, row.sampled_by, row.regrouped) for row in rows
    ).items():
        counted.update(of_predictions([(asked, -n), (groups, n)]))
        for sampled, attribute, group, _ in _tally_targets(groups, sampled_by):
            kinds = [TallyKind.SAMPLED_FEEDBACK if sampled else TallyKind.FEEDBACK]
            if attribute in loaded_names(regrouped):
                kinds.append(TallyKind.SAMPLED_REGROUPED if sampled else TallyKind.REGROUPED)
            for kind in kinds:
                counted[kind, attribute, group, "", ""] += n
    return counted


def of_failures(rows: Iterable[FailedPrediction]) -> Tallies:
    """The tallies of predictions that gave no label."""
    counted = Tallies()
    for (groups, outcome, has_feedback), n in Counter(row[1:] for row in rows).items():
        for attribute, group, _ in _memberships(groups):
            counted[TallyKind.FAILURES, attribute, group, "", outcome] += n
            if has_feedback:
                counted[TallyKind.JUDGED_FAILURES, attribute, group, "", outcome] += n
    return counted


def of_texts(rows: Iterable[JudgedPrediction]) -> Tallies:
    """The tallies of distinct texts: only the latest judgement of each counts."""
    latest: dict[object, Key] = {}
    for row in sorted(rows):
        said = "" if row.predicted is None else row.predicted or EMPTY_SET
        for sampled, attribute, group, same in _tally_targets(row.groups, row.sampled_by):
            kind = TallyKind.SAMPLED_TEXTS if sampled else TallyKind.TEXTS
            key = kind, attribute, group, row.gold or EMPTY_SET, said
            latest[sampled, attribute, same, row.text_hash] = key
    return Counter(latest.values())


def cell_in(tallied: str) -> str | None:
    """The cell that a tally of texts has as its gold label or its prediction."""
    return "" if tallied == EMPTY_SET else tallied or None


def read(transaction: Transaction, task: str) -> Tallies:
    """The task's tallies."""
    columns = [tallies.c[name] for name in (*_KEY_COLUMNS, "n")]
    rows = transaction.run(select(*columns).where(tallies.c.task == task)).all()
    digests = {cell for row in rows for cell in row[3:5] if cell.startswith(_DIGEST)}
    whole = _long_sets(transaction, task) if digests else {}
    gone = digests - whole.keys()  # Its text was erased or relabelled between the two queries.
    counted = Tallies(
        {
            (kind, attribute, group, whole.get(gold, gold), whole.get(said, said)): n
            for kind, attribute, group, gold, said, n in rows
            if gone.isdisjoint((gold, said))
        }
    )
    for row in skipped(transaction, task, counted_since(transaction, task)):
        for sampled, attribute, group, _ in _tally_targets(row.groups, row.drawn_by):
            if sampled:
                counted[TallyKind.SKIPPED, attribute, group, "", ""] += 1
    return counted


def total(transaction: Transaction, task: str, kind: TallyKind) -> int:
    """The stored count of one kind, whatever the groups and labels."""
    which = tallies.c.task == task, tallies.c.kind == kind.value, tallies.c.attribute == UNGROUPED
    return int(transaction.run(select(func.sum(tallies.c.n)).where(*which)).scalar() or 0)


def skipped(transaction: Transaction, task: str, since: float) -> list[Any]:
    """The `id`, `groups` and `drawn_by` of each drawn prediction that is skipped to this day."""
    made, entry = predictions.c, queued.c
    labelled = exists().where(feedback.c.subject == entry.id, feedback.c.sampled)
    statement = select(*made["id", "time", "groups"], entry.drawn_by).where(
        made.id == entry.id,
        entry.task == task,
        entry.skipped,
        entry.drawn_by.is_not(None),
        ~labelled,
    )
    return [row for row in transaction.run(statement) if row.time >= since]


def add(transaction: Transaction, task: str, change: Tallies) -> None:
    """Add `change` to the task's stored tallies."""
    rows = [
        {
            "task": task,
            **dict(zip(_KEY_COLUMNS, map(_key_part, _KEY_COLUMNS, key), strict=True)),
            "n": n,
        }
        for key, n in change.items()
        if n
    ]
    transaction.merge(tallies, rows, lambda new: {"n": tallies.c.n + new.n})
    if rows:  # A count may also rise to 0: its row was erased before it was counted.
        transaction.run(delete(tallies).where(tallies.c.task == task, tallies.c.n == 0))


def counted_since(transaction: Transaction, task: str) -> float:
    """The time from which the stored tallies count the task's predictions."""
    since = transaction.run(select(windows.c.since).where(windows.c.task == task)).scalar()
    return float("-inf") if since is None else float(since)


COLUMNS = [judgements.c[name] for name in JudgedPrediction._fields]


def current(transaction: Transaction, which: ColumnElement[bool]) -> Sequence[Any]:
    """The predictions with their feedback as it stands now, for `replace`."""
    made = predictions.c
    statement = select(
        *(*made["time", "id", "task", "text_hash"], made.groups.label("request_groups")),
        *(joins.groups, joins.gold, made.label, joins.sampled_by, made.outcome),
    )
    return transaction.run(statement.select_from(joins.joined).where(which)).all()


def replace(
    transaction: Transaction, task: str, ids: Collection[str], rows: Sequence[Any] = ()
) -> Tallies:
    """Count `rows` in place of the predictions `ids`, and return the change to the tallies."""
    if not ids:
        return Tallies()
    new = [_judgement(*row) for row in rows if row.gold is not None]
    removing = delete(judgements).where(transaction.among(judgements.c.id, ids))
    old = list(map(JudgedPrediction._make, transaction.run(removing.returning(*COLUMNS)).all()))
    # One of these stands for its text once a later repeat has gone.
    others = _latest(transaction, task, {row.text_hash for row in (*old, *new)})
    transaction.append(judgements, JudgedPrediction._fields, new)

    change = _replace_failures(transaction, ids, rows)
    change.update(of_texts([*others, *new]))
    change.subtract(of_texts([*others, *old]))
    change.update(of_feedback(new))
    change.subtract(of_feedback(old))
    return change


def _key_part(column: str, value: str) -> str:
    """A set of very many labels is stored as its digest."""
    is_set = column in ("gold", "predicted") and SEPARATOR in value
    if is_set and len(encoded := value.encode()) > _LONGEST_SET_BYTES:
        return _DIGEST + sha256(encoded).hexdigest()
    return str(value)


def _long_sets(transaction: Transaction, task: str) -> dict[str, str]:
    """The set behind each digest. Whatever has a tally is in a judgement too."""
    found = {}
    for column in (judgements.c.gold, judgements.c.predicted):
        # A character takes up to four bytes.
        which = judgements.c.task == task, func.length(column) > _LONGEST_SET_BYTES // 4
        for cell in transaction.run(select(column).where(*which).distinct()).scalars():
            found[_key_part(column.name, cell)] = cell
    return found


@lru_cache(maxsize=4096)
def _tally_targets(groups: str, sampled_by: str | None) -> list[tuple[bool, str, str, object]]:
    """Where a judgement counts: among all feedback, and again in each sample that it is in."""
    drawn = loaded_names(sampled_by)
    return [
        (sampled, *membership)
        for membership in _memberships(groups)
        for sampled in (False, True)
        if not sampled or in_sample_for(membership[0], drawn)
    ]


def _memberships(stored: str) -> Iterator[tuple[str, str, object]]:
    """Attribute, group, and what is equal for every spelling of the group."""
    groups = loaded_groups(stored)
    yield UNGROUPED, "", frozenset((name, name_key(group)) for name, group in groups.items())
    for attribute, group in groups.items():
        yield attribute, group, name_key(group)


def _judgement(
    time: float,
    reply_id: str,
    task: str,
    text_hash: str,
    asked: str,
    groups: str,
    gold: str,
    label: str | None,
    sampled_by: str | None,
    outcome: str,
) -> JudgedPrediction:
    predicted = NO_LABEL.get(outcome) if label is None else label
    regrouped = None if outcome in FAILED_CALLS else _regrouped(asked, groups)
    return JudgedPrediction(
        time, reply_id, task, text_hash, asked, groups, gold, predicted, sampled_by, regrouped
    )


@lru_cache(maxsize=4096)
def _regrouped(asked: str, groups: str) -> str | None:
    attributes = sorted(loaded_groups(groups).keys() - loaded_groups(asked).keys())
    return stored_names(attributes) if attributes else None


def _replace_failures(
    transaction: Transaction, ids: Collection[str], rows: Sequence[Any]
) -> Tallies:
    new = [
        FailedPrediction(row.id, row.groups, row.outcome, row.gold is not None)
        for row in rows
        if row.outcome != "ok"
    ]
    removing = delete(failures).where(transaction.among(failures.c.id, ids))
    old = transaction.run(removing.returning(*failures.c)).all()
    transaction.append(failures, FailedPrediction._fields, new)
    change = of_failures(new)
    change.subtract(of_failures(map(FailedPrediction._make, old)))
    return change


def _latest(transaction: Transaction, task: str, text_hashes: set[str]) -> list[JudgedPrediction]:
    """All that could count of these texts' judgements, of which a popular text has thousands."""
    if not text_hashes:
        return []
    row = judgements.c
    place = func.row_number().over(
        partition_by=(row.text_hash, row.groups, row.sampled_by),
        order_by=(row.time.desc(), row.id.desc()),
    )
    ranked = (
        select(*COLUMNS, place.label("place"))
        .where(transaction.among(row.text_hash, text_hashes), row.task == task)
        .subquery()
    )
    statement = select(*(ranked.c[name] for name in JudgedPrediction._fields)).where(
        ranked.c.place == 1
    )
    return list(map(JudgedPrediction._make, transaction.run(statement).all()))
