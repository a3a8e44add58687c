"""Drawing replies at random for people to label."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, TypeAlias

from sqlalchemy import bindparam, select, update

from fairshot_core.errors import InputError, unknown
from fairshot_core.names import name_key
from fairshot_core.records import Groups
from fairshot_proxy.ledger import backlog, joins, queries
from fairshot_proxy.ledger.records import UNGROUPED, TaskSpec, in_sample_for
from fairshot_proxy.ledger.schema import loaded_groups, loaded_names, predictions, stored_names
from fairshot_proxy.ledger.store import Ledger

Stratum: TypeAlias = tuple[str, str | None]
"""An attribute and a group. None is for the replies whose request gave none."""

_predictions = predictions.c


@dataclass(frozen=True, slots=True)
class SampledReply:
    """A reply that was drawn for review."""

    id: str
    reference: str | None
    text: str | None
    groups: Groups
    attributes: tuple[str, ...]
    """Those whose draws picked it."""


@dataclass(frozen=True, slots=True)
class ReviewSample:
    """The replies of one draw, and how many each group has among them."""

    rows: list[SampledReply]
    """In random order, so that a review which stops half-way is still a random sample."""
    sizes: dict[Stratum, int]


def draw(
    ledger: Ledger,
    spec: TaskSpec,
    size: int,
    *,
    by: Sequence[str] = (),
    seed: int = 0,
    max_groups: int,
) -> ReviewSample:
    """Up to `size` texts from each group of each attribute in `by` (by default, of every one).

    Texts are drawn, not replies, since the figures count a text once, and each text has a fixed
    random rank. So a later draw, which leaves out what has been reviewed, extends the earlier one.
    The groups are the requests': one that came with feedback may betray a mistake.
    """
    since = spec.since()
    attributes = _attributes(ledger, spec, since, by)
    reviewed = {
        (attribute, key, row.text_hash)
        for row, strata in _rows(ledger, spec, since, attributes, joins.sampled_by.is_not(None))
        for attribute, key, _ in strata
        if in_sample_for(attribute, loaded_names(row.sampled_by))
    }
    spellings: dict[tuple[str, str], Stratum] = {}
    lowest: dict[tuple[str, str], _LowestRanks] = defaultdict(lambda: _LowestRanks(size))
    for row, strata in _rows(ledger, spec, since, attributes):
        rank = _rank(f"{seed} {row.text_hash}")
        for attribute, key, group in strata:
            if (attribute, key, row.text_hash) not in reviewed:
                spellings.setdefault((attribute, key), (attribute, group))
                lowest[attribute, key].offer(rank, row.id)
        if len(lowest) > max_groups + len(attributes):
            raise InputError(
                f"The task's requests have more groups than limits.groups = {max_groups}. "
                "Choose an attribute with --by, or list the task's `groups`."
            )

    picked_by = defaultdict(list)
    for (attribute, _), kept in lowest.items():
        for reply_id in kept.ids():
            picked_by[reply_id].append(attribute)
    sizes = {spellings[key]: len(lowest[key].ids()) for key in sorted(lowest)}
    rows = sorted(_read_replies(ledger, picked_by), key=lambda row: _rank(f"{seed} {row.id}"))
    return ReviewSample(rows, sizes)


def mark(ledger: Ledger, task: str, sample: ReviewSample) -> None:
    """Note which rows were drawn, and for which attributes."""
    drawn = {row.id: row.attributes for row in sample.rows}
    marking = update(predictions).where(_predictions.id == bindparam("drawn_id"))
    with ledger.changing() as transaction:
        earlier = select(_predictions.id, _predictions.drawn_by).where(
            transaction.among(_predictions.id, drawn)
        )
        rows = [
            {
                "drawn_id": reply_id,
                "drawn_by": stored_names(sorted({*loaded_names(by), *drawn[reply_id]})),
            }
            for reply_id, by in transaction.run(earlier).all()
        ]
        if rows:
            transaction.run(marking, rows)
        backlog.note_subjects(transaction, ((task, row["drawn_id"]) for row in rows))


class _LowestRanks:
    """The `size` lowest ranks that it is offered, each with the last id that came with it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._ids: dict[bytes, str] = {}
        self._limit: bytes | None = None

    def offer(self, rank: bytes, reply_id: str) -> None:
        if self._limit is None or rank <= self._limit:
            self._ids[rank] = reply_id
            if len(self._ids) > 2 * self._size:
                self._ids = dict(sorted(self._ids.items())[: self._size])
                self._limit = max(self._ids)

    def ids(self) -> list[str]:
        return [reply_id for _, reply_id in sorted(self._ids.items())[: self._size]]


def _rank(seeded: str) -> bytes:
    return blake2b(seeded.encode(), digest_size=16).digest()


def _attributes(ledger: Ledger, spec: TaskSpec, since: float, wanted: Sequence[str]) -> list[str]:
    stored = (
        select(_predictions.groups)
        .where(_predictions.task == spec.name, _predictions.time >= since)
        .distinct()
    )
    with ledger.reading() as transaction:
        rows = transaction.run(stored).scalars()
        known = sorted({name for groups in rows for name in spec.groups.of(loaded_groups(groups))})
    for name in wanted:
        if name_key(name) not in known:
            raise InputError(f"--by: {unknown('attribute', name, known)}")
    return sorted(set(map(name_key, wanted))) or known or [UNGROUPED]


def _rows(
    ledger: Ledger, spec: TaskSpec, since: float, attributes: Sequence[str], *conditions: Any
) -> Iterator[tuple[Any, list[tuple[str, str, str | None]]]]:
    """Each row, oldest first, with its attribute, group's key and group for each attribute."""
    columns = (
        _predictions.time,
        _predictions.id,
        _predictions.text_hash,
        _predictions.groups,
        joins.sampled_by,
    )
    strata: dict[str, list[tuple[str, str, str | None]]] = {}
    for row in queries.paged(ledger, columns, spec.name, since, None, *conditions):
        if row.groups not in strata:
            groups = spec.groups.of(loaded_groups(row.groups))
            strata[row.groups] = [
                (attribute, name_key(groups.get(attribute, "")), groups.get(attribute))
                for attribute in attributes
            ]
        yield row, strata[row.groups]


def _read_replies(ledger: Ledger, picked_by: dict[str, list[str]]) -> list[SampledReply]:
    statement = select(_predictions.id, _predictions.reference, _predictions.text, joins.groups)
    with ledger.reading() as transaction:
        which = transaction.among(_predictions.id, picked_by)
        return [
            SampledReply(
                row.id, row.reference, row.text, loaded_groups(row.groups), tuple(picked_by[row.id])
            )
            for row in transaction.run(statement.select_from(joins.joined).where(which))
        ]
