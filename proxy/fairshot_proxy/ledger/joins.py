"""Predictions joined to their feedback, which may name one by its id, its reference or both.

A reference may have several texts over time. Its feedback judges one: that of the last reply before
the feedback or, if there was none, of the first after it. The choice is stored with the feedback,
so that it outlasts the reply.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Dialect,
    FromClause,
    Label,
    Text,
    TypeDecorator,
    and_,
    case,
    func,
    or_,
    select,
    type_coerce,
)

from fairshot_core.derived import DERIVABLE
from fairshot_proxy.ledger.database import Transaction
from fairshot_proxy.ledger.records import reference_in, subject_of
from fairshot_proxy.ledger.schema import (
    feedback,
    lessons,
    loaded_groups,
    predictions,
    stored_groups,
)

_predictions = predictions.c
_by_id, by_reference = feedback.alias("by_id"), feedback.alias("by_reference")
_id_feedback, _reference_feedback = _by_id.c, by_reference.c


class ReplyText(NamedTuple):
    """A reply's text and time, as the table `feedback` names them."""

    text_hash: str
    text_time: float


def judged_text(texts: Iterable[ReplyText], given: float) -> ReplyText | None:
    """The one of a reference's `texts` that is judged by feedback from the time `given`."""
    return min(
        texts, key=lambda text: (text.text_time > given, abs(text.text_time - given)), default=None
    )


def texts_of(transaction: Transaction, subjects: Collection[str]) -> dict[str, list[ReplyText]]:
    """The text of each reply that has one of these references."""
    texts = defaultdict[str, list[ReplyText]](list)
    if references := set(filter(None, map(reference_in, subjects))):
        statement = select(*_predictions["task", "reference", "text_hash", "time"])
        for row in transaction.run(
            statement.where(transaction.among(_predictions.reference, references))
        ):
            texts[subject_of(row.task, row.reference)].append(ReplyText(row.text_hash, row.time))
    return texts


def tie_to_texts(
    transaction: Transaction,
    subjects: Collection[str],
    deleted: Mapping[str, list[ReplyText]] | None = None,
) -> set[str]:
    """Store which text the feedback on each reference judges. Returns those that have changed.

    `deleted` has the texts of replies that have only just gone, and may still be the judged one.
    """
    if not subjects:
        return set()
    given = transaction.run(select(feedback).where(transaction.among(feedback.c.subject, subjects)))
    rows = {row.subject: row for row in given}
    texts, tied, changed = texts_of(transaction, rows), [], set()
    for subject, row in rows.items():
        stored = [ReplyText(row.text_hash, row.text_time)] if row.text_hash else []
        # Another worker may have written a later reply since the choice was made.
        candidates = [*stored, *texts[subject], *(deleted or {}).get(subject, ())]
        if (text := judged_text(candidates, row.time)) and text not in stored:
            tied.append(row._asdict() | text._asdict())
            if text.text_hash != row.text_hash:
                changed.add(subject)
    transaction.merge(feedback, tied, lambda new: {name: new[name] for name in ReplyText._fields})
    return changed


def time_of_groups(given: FromClause) -> ColumnElement[Any]:
    """When a feedback row got its groups, if it has any. Schema 0001 wrote only `time`."""
    return case((given.c.groups.is_not(None), func.coalesce(given.c.groups_time, given.c.time)))


def _latest(column: str, time: Callable[[FromClause], ColumnElement[Any]]) -> ColumnElement[Any]:
    reference_is_later = or_(time(_by_id).is_(None), time(by_reference) > time(_by_id))
    return case((reference_is_later, _reference_feedback[column]), else_=_id_feedback[column])


def _judged_hash() -> ColumnElement[Any]:
    """`judged_text` in SQL, for feedback whose choice is yet to be stored."""
    reply = predictions.alias("same_reference").c
    hashes = select(reply.text_hash).limit(1).correlate(predictions, by_reference)
    # The empty string keeps the planner off the index by task, which would read all its rows.
    hashes = hashes.where(
        reply.reference == _predictions.reference, reply.task + "" == _predictions.task
    )
    last_before = hashes.where(reply.time <= _reference_feedback.time).order_by(reply.time.desc())
    first = hashes.order_by(reply.time)
    return func.coalesce(
        _reference_feedback.text_hash, last_before.scalar_subquery(), first.scalar_subquery()
    )


class _Regrouped(TypeDecorator[str]):
    """A request's groups, and on a second line any that take their place."""

    impl, cache_ok = Text, True

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        asked, _, given = (value or "").partition("\n")
        return _keeping_derived(asked, given) if given else value


@lru_cache(maxsize=4096)
def _keeping_derived(asked: str, given: str) -> str:
    """Feedback says who wrote a text, which leaves the text's own attributes as they were."""
    own = {name: group for name, group in loaded_groups(asked).items() if name in DERIVABLE}
    return stored_groups({**own, **loaded_groups(given)})


def _regrouped(given: ColumnElement[Any]) -> Label[str]:
    both = func.coalesce(_predictions.groups + "\n" + given, _predictions.groups)
    return type_coerce(both, _Regrouped).label("groups")


joined = predictions.outerjoin(_by_id, _id_feedback.subject == _predictions.id).outerjoin(
    by_reference,
    and_(
        _reference_feedback.subject == _predictions.task + ":" + _predictions.reference,
        _judged_hash() == _predictions.text_hash,
    ),
)
gold = _latest("label", lambda given: given.c.time).label("gold")
groups = _regrouped(_latest("groups", time_of_groups))
# A complaint about a reply that happens to have been drawn is no part of the sample.
sampled_by = case((_id_feedback.sampled, _predictions.drawn_by)).label("sampled_by")

# No figure reads the rest. A lesson stands in for feedback only where there is none.
with_lessons = joined.outerjoin(lessons, lessons.c.id == _predictions.id)
taught = and_(gold.is_(None), lessons.c.id.is_not(None)).label("taught")
any_gold = func.coalesce(gold, lessons.c.label).label("gold")
_any_given = func.coalesce(_latest("groups", time_of_groups), case((taught, lessons.c.groups)))
any_groups = _regrouped(_any_given)


def groups_with(attribute: str) -> ColumnElement[Any]:
    """Where SQL finds a row's group under `attribute`, since `any_groups` is merged in Python."""
    if attribute not in DERIVABLE:
        return func.coalesce(_any_given, _predictions.groups)
    gives_it = _any_given.contains(f'"{attribute}":')
    return case((gives_it, _any_given), else_=_predictions.groups)
