"""Predictions joined to their feedback, which may name one by its id, its reference or both."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, FromClause, case, func, or_

from fairshot_proxy.ledger.schema import feedback, predictions

_made = predictions.c
_by_id, _by_reference = feedback.alias("by_id"), feedback.alias("by_reference")
_one, _other = _by_id.c, _by_reference.c


def time_of_groups(given: FromClause) -> ColumnElement[Any]:
    """When a feedback row got its groups, if it has any. Schema 0001 wrote only `time`."""
    return case((given.c.groups.is_not(None), func.coalesce(given.c.groups_time, given.c.time)))


def _latest(column: str, time: Callable[[FromClause], ColumnElement[Any]]) -> ColumnElement[Any]:
    reference_is_later = or_(time(_by_id).is_(None), time(_by_reference) > time(_by_id))
    return case((reference_is_later, _other[column]), else_=_one[column])


joined = predictions.outerjoin(_by_id, _one.subject == _made.id).outerjoin(
    _by_reference, _other.subject == _made.task + ":" + _made.reference
)
gold = _latest("label", lambda given: given.c.time).label("gold")
groups = func.coalesce(_latest("groups", time_of_groups), _made.groups).label("groups")
# A complaint about a reply that happens to have been drawn is no part of the sample.
sampled_by = case((_one.sampled, _made.drawn_by)).label("sampled_by")
