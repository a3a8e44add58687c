"""Predictions joined to their feedback, which may name one by its id, its reference or both."""

from typing import Any

from sqlalchemy import ColumnElement, case, func, or_

from fairshot_proxy.ledger.schema import feedback, predictions

_made = predictions.c
_by_id, _by_reference = feedback.alias("by_id"), feedback.alias("by_reference")
_one, _other = _by_id.c, _by_reference.c


def _latest(column: str, time: str) -> ColumnElement[Any]:
    reference_is_later = or_(_one[time].is_(None), _other[time] > _one[time])
    return case((reference_is_later, _other[column]), else_=_one[column])


joined = predictions.outerjoin(_by_id, _one.subject == _made.id).outerjoin(
    _by_reference, _other.subject == _made.task + ":" + _made.reference
)
gold = _latest("label", "time").label("gold")
groups = func.coalesce(_latest("groups", "groups_time"), _made.groups).label("groups")
# A complaint about a reply that happens to have been drawn is no part of the sample.
sampled_by = case((_one.sampled, _made.drawn_by)).label("sampled_by")
