"""Finding a task's decisions, newest first, in steps that are short however long the ledger is."""

import re
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import orjson
from pydantic import AfterValidator, Field
from sqlalchemy import ColumnElement, and_, func, or_, select

from fairshot_core.config.values import Section
from fairshot_core.label_sets import SEPARATOR
from fairshot_proxy.ledger import joins, queries
from fairshot_proxy.ledger.database import Transaction
from fairshot_proxy.ledger.records import FAILED_CALLS, LedgerRow, TaskSpec, expires_before
from fairshot_proxy.ledger.schema import predictions
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.signing import ledger_id

PAGE = 30
EXCERPT = 240

_STEP = 50_000
_SECONDS = 0.5
_TERM = re.compile(r'"([^"]+)"|([^\s"]+)')

_predictions = predictions.c

Typed = Annotated[str, Field(max_length=500), AfterValidator(lambda text: text.replace("\0", ""))]
"""What a person typed. PostgreSQL would refuse a NUL."""
_Share = Annotated[float, Field(ge=0, le=1)]


class DecisionFilter(Section):
    """What to look for. A decision must meet all that is given."""

    words: Typed = ""
    """A reply's id, a reference, or else words and quoted phrases that its text must have."""
    label: Typed | None = None
    """On a multi-label task, one that is among the decision's labels, or `[]` for none."""
    attribute: Typed | None = None
    group: Typed | None = None
    """None, with an `attribute`, is for the decisions that have no group under it."""
    confidence_from: _Share | None = None
    confidence_below: _Share | None = None
    source: Literal["backend", "combined", "pool"] | None = None
    status: Literal["ok", "unsure", "unparsed", "filtered", "failed"] | None = None
    gold: Literal["none", "any", "differs"] | None = None
    since: float | None = None
    until: float | None = None
    after: tuple[float, Typed] | None = None
    """The `after` of the page before."""


@dataclass(frozen=True, slots=True)
class SearchPage:
    """Some of the decisions that were found, each with only the start of its text."""

    rows: list[LedgerRow]
    after: tuple[float, str] | None
    """Where to go on, or None at the end. A page may be short, if few decisions fit."""


def search(ledger: Ledger, spec: TaskSpec, wanted: DecisionFilter) -> SearchPage:
    """The next page of the decisions that fit."""
    deadline, after = time.monotonic() + _SECONDS, wanted.after
    since = max(wanted.since or 0, expires_before(spec.settings) or 0)
    rows: list[LedgerRow] = []
    while True:
        with ledger.reading() as transaction:
            period = [_predictions.time >= since, *_before(wanted.until, after)]
            conditions, edge = _conditions(transaction, spec, wanted), None
            if (named := _named(transaction, spec.name, wanted.words)) is not None:
                conditions += [named, *period]
            else:
                period.append(_predictions.task == spec.name)
                edge = _end_of_step(transaction, period)
                conditions += _having_words(transaction, wanted.words)
                # Of two lower bounds, SQLite might take the looser one for its index.
                conditions += period if edge is None else [_predictions.time >= edge, *period[1:]]
            rows += _read(transaction, conditions, PAGE + 1 - len(rows))
        if len(rows) > PAGE:
            return SearchPage(rows[:PAGE], (rows[PAGE - 1].time, rows[PAGE - 1].id))
        after = None if edge is None else (edge, "")
        if after is None or time.monotonic() > deadline:
            return SearchPage(rows, after)


def _before(until: float | None, after: tuple[float, str] | None) -> list[ColumnElement[bool]]:
    if after is None:
        return [] if until is None else [_predictions.time < until]
    moment, reply = after
    return [_predictions.time <= moment, or_(_predictions.time < moment, _predictions.id < reply)]


def _end_of_step(transaction: Transaction, period: list[ColumnElement[bool]]) -> float | None:
    times = select(_predictions.time).where(*period).order_by(_predictions.time.desc())
    edge: float | None = transaction.run(times.offset(_STEP).limit(1)).scalar()
    return edge


def _read(
    transaction: Transaction, conditions: list[ColumnElement[bool]], most: int
) -> list[LedgerRow]:
    excerpt = func.substr(_predictions.text, 1, EXCERPT + 1)
    statement = select(*queries.row_columns(text=excerpt)).select_from(joins.with_lessons)
    statement = statement.where(*conditions).limit(most)
    newest_first = statement.order_by(_predictions.time.desc(), _predictions.id.desc())
    return list(map(queries.as_row, transaction.run(newest_first)))


def _named(transaction: Transaction, task: str, words: str) -> ColumnElement[bool] | None:
    """The condition for the decisions that have `words` as their id or reference, if any has."""
    # The empty string keeps the planner off the index by task, which would read all its rows.
    own = _predictions.task + "" == task
    for column, value in (
        (_predictions.id, ledger_id(words)),
        (_predictions.reference, words.strip()),
    ):
        named = and_(column == value, own)
        if value and transaction.run(select(_predictions.id).where(named).limit(1)).first():
            return named
    return None


def _having_words(transaction: Transaction, words: str) -> list[ColumnElement[bool]]:
    terms = dict.fromkeys(phrase or word for phrase, word in _TERM.findall(words))
    return [transaction.contains(_predictions.text, term) for term in terms]


def _labelled(spec: TaskSpec, label: str) -> ColumnElement[bool]:
    if not spec.settings.multi_label:
        return _predictions.label == label
    if spec.label_space.find(label) == "":
        return _predictions.label == ""
    fenced = SEPARATOR + _predictions.label + SEPARATOR
    return fenced.contains(SEPARATOR + label + SEPARATOR, autoescape=True)


def _conditions(
    transaction: Transaction, spec: TaskSpec, wanted: DecisionFilter
) -> list[ColumnElement[bool]]:
    failed, gold = _predictions.outcome.in_(FAILED_CALLS), joins.any_gold
    # Rows from 0.1.0 have neither a status nor a source.
    status = func.coalesce(_predictions.status, _predictions.outcome)
    source = func.coalesce(_predictions.source, "backend")
    by_gold: dict[str, Any] = {
        "none": gold.is_(None),
        "any": gold.is_not(None),
        "differs": and_(gold.is_not(None), gold.is_distinct_from(_predictions.label)),
    }
    conditions = [by_gold[wanted.gold]] if wanted.gold else []
    if wanted.label is not None:
        conditions.append(_labelled(spec, wanted.label))
    if wanted.attribute is not None:
        pair = orjson.dumps({wanted.attribute: wanted.group or ""}).decode()[1:-1]
        has = transaction.contains(
            joins.groups_with(wanted.attribute), pair if wanted.group else pair[:-1]
        )
        conditions.append(has if wanted.group else ~has)
    if wanted.confidence_from is not None:
        conditions.append(_predictions.confidence >= wanted.confidence_from)
    if wanted.confidence_below is not None:
        conditions.append(_predictions.confidence < wanted.confidence_below)
    if wanted.source:
        conditions += [source == wanted.source, ~failed]
    if wanted.status:
        conditions.append(failed if wanted.status == "failed" else status == wanted.status)
    return conditions
