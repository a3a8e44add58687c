"""Changing which predictions count with which gold label, and what that does to the tallies."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, delete, func, select

from fairshot_proxy.ledger import joining, tallies
from fairshot_proxy.ledger.database import Transaction
from fairshot_proxy.ledger.schema import judgements, predictions
from fairshot_proxy.ledger.tallies import Judgement, Tallies

COLUMNS = [judgements.c[name] for name in Judgement._fields]


def judged(transaction: Transaction, which: ColumnElement[bool]) -> list[Judgement]:
    """Those of the predictions that have feedback, as it stands now."""
    made = predictions.c
    statement = select(
        *(made.time, made.id, made.task, made.text_hash, made.groups.label("request_groups")),
        *(joining.groups, joining.gold, made.label, joining.sampled_by),
    )
    rows = transaction.run(statement.select_from(joining.joined).where(which)).all()
    return [it for it in map(Judgement._make, rows) if it.gold is not None]


def replace(
    transaction: Transaction, task: str, ids: Collection[str], new: Sequence[Judgement] = ()
) -> Tallies:
    """Put `new` in place of the judgements of `ids`, and return the change to the tallies."""
    if not ids:
        return Tallies()
    removing = delete(judgements).where(transaction.among(judgements.c.id, ids))
    old = list(map(Judgement._make, transaction.run(removing.returning(*COLUMNS)).all()))
    # One of these stands for its text once a later repeat has gone.
    others = _latest(transaction, task, {row.text_hash for row in (*old, *new)})
    transaction.append(judgements, Judgement._fields, new)

    change = tallies.of_texts([*others, *new])
    change.subtract(tallies.of_texts([*others, *old]))
    change.update(tallies.of_feedback(new))
    change.subtract(tallies.of_feedback(old))
    return change


def _latest(transaction: Transaction, task: str, text_hashes: set[str]) -> list[Judgement]:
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
    statement = select(*(ranked.c[name] for name in Judgement._fields)).where(ranked.c.place == 1)
    return list(map(Judgement._make, transaction.run(statement).all()))
