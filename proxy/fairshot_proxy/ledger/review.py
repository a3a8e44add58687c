"""Drawing replies at random for people to label."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, and_, bindparam, func, or_, select, update

from fairshot_core.errors import InputError, unknown
from fairshot_core.names import name_key
from fairshot_core.records import Groups
from fairshot_proxy.ledger import backlog, joins, queries
from fairshot_proxy.ledger.database import Transaction
from fairshot_proxy.ledger.records import UNGROUPED, TaskSpec, in_sample_for
from fairshot_proxy.ledger.schema import (
    feedback,
    loaded_groups,
    loaded_names,
    predictions,
    stored_names,
)
from fairshot_proxy.ledger.store import Ledger

Stratum: TypeAlias = tuple[str, str | None]
"""An attribute and a group. None is for the replies whose request gave none."""
_Key: TypeAlias = tuple[str, str]
"""The same, in a form that is equal for every spelling."""

_THINNED_TO = 8  # Times the size of the draw.
_THINNING_STEP = 4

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
    strata = _Strata(spec, _sizes(ledger, spec, since), by, max_groups)
    reviewed = _reviewed(ledger, spec, since, strata)
    lowest: dict[_Key, _LowestRanks] = defaultdict(lambda: _LowestRanks(size))
    columns = list(_predictions["time", "id", "text_hash", "groups"])
    for row in queries.paged(ledger, columns, spec.name, since, None, source=predictions):
        rank = _rank(f"{seed} {row.text_hash}")
        for key in strata.of(row.groups):
            if (key, row.text_hash) not in reviewed:
                lowest[key].offer(rank, row.id)
    sizes = {strata.spellings[key]: len(lowest[key].ids()) for key in sorted(lowest)}
    return ReviewSample(_read_replies(ledger, _picked(lowest, seed)), sizes)


def draw_stored(
    ledger: Ledger, spec: TaskSpec, size: int, leave_out: Collection[str], *, max_groups: int
) -> dict[str, list[str]]:
    """Draw as `draw` does, from the stored texts, quickly enough for a page to wait.

    A text's keyed hash is itself random, so the database can thin a large group out by it.
    Returns the attributes that picked each reply, with the replies in random order.
    """
    since, stored = spec.since(), _predictions.text.is_not(None)
    sizes = _sizes(ledger, spec, since, stored)
    strata = _Strata(spec, sizes, (), max_groups)
    reviewed = _reviewed(ledger, spec, since, strata)
    totals = Counter[_Key]()
    for groups, n in sizes.items():
        totals.update(dict.fromkeys(strata.of(groups), n))
    halvings = {key: (n // (2 * _THINNED_TO * size)).bit_length() for key, n in totals.items()}
    lowest: dict[_Key, _LowestRanks] = {}
    while halvings:
        lowest |= {key: _LowestRanks(size) for key in halvings}
        limits = {key: _hash_limit(times) for key, times in halvings.items()}
        for row in _thinned(ledger, spec, since, sizes, strata, limits):
            for key in strata.of(row.groups):
                wanted = row.text_hash not in leave_out and (key, row.text_hash) not in reviewed
                if wanted and row.text_hash < limits.get(key, ""):
                    lowest[key].offer(_rank(f"0 {row.text_hash}"), row.id)
        # Repeats, or earlier reviews, may have left too few.
        halvings = {
            key: max(times - _THINNING_STEP, 0)
            for key, times in halvings.items()
            if times and len(lowest[key].ids()) < size
        }
    return _picked(lowest, seed=0)


def mark(ledger: Ledger, task: str, sample: ReviewSample) -> None:
    """Note which rows were drawn, and for which attributes."""
    with ledger.changing() as transaction:
        note_drawn(transaction, task, {row.id: row.attributes for row in sample.rows})


def note_drawn(transaction: Transaction, task: str, drawn: Mapping[str, Sequence[str]]) -> None:
    """Add to the attributes whose draws picked each of these replies."""
    marking = update(predictions).where(_predictions.id == bindparam("drawn_id"))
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


class _Strata:
    """The groups that a draw takes the same number of texts from."""

    def __init__(
        self, spec: TaskSpec, stored: Collection[str], wanted: Sequence[str], max_groups: int
    ) -> None:
        """`stored` has the sets of groups that requests came with, and `wanted` the attributes."""
        known = sorted(
            {name for groups in stored for name in spec.groups.of(loaded_groups(groups))}
        )
        for name in wanted:
            if name_key(name) not in known:
                raise InputError(f"--by: {unknown('attribute', name, known)}")
        self._spec = spec
        # A draw from all requests is random within every derived group, and keeps their shares.
        # Beside other draws it adds few texts or none, since the first of all lead their groups.
        usual = {UNGROUPED if name in spec.groups.derived else name for name in known}
        self._attributes = sorted(set(map(name_key, wanted)) or usual) or [UNGROUPED]
        self._max_groups = max_groups
        self._keys: dict[str, list[_Key]] = {}
        self.spellings: dict[_Key, Stratum] = {}

    def of(self, stored: str) -> list[_Key]:
        """Those that a request with these groups is in, one for each attribute."""
        if stored not in self._keys:
            groups = self._spec.groups.of(loaded_groups(stored))
            self._keys[stored] = [
                (name, name_key(groups.get(name, ""))) for name in self._attributes
            ]
            for key in self._keys[stored]:
                self.spellings.setdefault(key, (key[0], groups.get(key[0])))
            if len(self.spellings) > self._max_groups + len(self._attributes):
                raise InputError(
                    f"The requests have more groups than limits.groups = {self._max_groups}. "
                    "List the task's `groups`, or choose an attribute with `fairshot review --by`."
                )
        return self._keys[stored]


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


def _picked(lowest: Mapping[_Key, _LowestRanks], seed: int) -> dict[str, list[str]]:
    picked_by = defaultdict(list)
    for (attribute, _), kept in lowest.items():
        for reply_id in kept.ids():
            picked_by[reply_id].append(attribute)
    return dict(sorted(picked_by.items(), key=lambda item: _rank(f"{seed} {item[0]}")))


def _sizes(
    ledger: Ledger, spec: TaskSpec, since: float, *conditions: ColumnElement[bool]
) -> dict[str, int]:
    """How many requests came with each set of groups."""
    statement = select(_predictions.groups, func.count()).group_by(_predictions.groups)
    period = _predictions.task == spec.name, _predictions.time >= since
    with ledger.reading() as transaction:
        return {row[0]: row[1] for row in transaction.run(statement.where(*period, *conditions))}


def _reviewed(
    ledger: Ledger, spec: TaskSpec, since: float, strata: _Strata
) -> set[tuple[_Key, str]]:
    """The hash of each text that is in a group's sample already."""
    sampled = select(feedback.c.subject).where(feedback.c.task == spec.name, feedback.c.sampled)
    statement = select(*_predictions["time", "text_hash", "groups", "drawn_by"])
    with ledger.reading() as transaction:
        rows = transaction.run(statement.where(_predictions.id.in_(sampled))).all()
    return {
        (key, row.text_hash)
        for row in rows
        if row.time >= since
        for key in strata.of(row.groups)
        if in_sample_for(key[0], loaded_names(row.drawn_by))
    }


def _hash_limit(halvings: int) -> str:
    """What one hash in `2 ** halvings` is below. Hashes are in hex, so all are below "g"."""
    return f"{2**32 >> halvings:08x}" if halvings else "g"


def _thinned(
    ledger: Ledger,
    spec: TaskSpec,
    since: float,
    stored: Iterable[str],
    strata: _Strata,
    limits: Mapping[_Key, str],
) -> Sequence[Any]:
    """The last reply to each stored text whose hash is below the limit of one of its groups."""
    by_limit = defaultdict(list)
    for groups in stored:
        by_limit[max(limits.get(key, "") for key in strata.of(groups))].append(groups)
    last = func.max(_predictions.id).label("id")  # Ids begin with their time.
    with ledger.reading() as transaction:
        below = [
            and_(_predictions.text_hash < limit, transaction.among(_predictions.groups, groups))
            for limit, groups in by_limit.items()
        ]
        statement = (
            select(last, _predictions.text_hash, _predictions.groups)
            .where(_predictions.task == spec.name, _predictions.time >= since)
            .where(or_(*below), _predictions.text.is_not(None))
            .group_by(_predictions.text_hash, _predictions.groups)
        )
        return transaction.run(statement.order_by(last)).all()


def _read_replies(ledger: Ledger, picked_by: dict[str, list[str]]) -> list[SampledReply]:
    statement = select(_predictions.id, _predictions.reference, _predictions.text, joins.groups)
    with ledger.reading() as transaction:
        which = transaction.among(_predictions.id, picked_by)
        rows = transaction.run(statement.select_from(joins.joined).where(which))
        found = {row.id: row for row in rows}
    return [
        SampledReply(row.id, row.reference, row.text, loaded_groups(row.groups), tuple(attributes))
        for reply_id, attributes in picked_by.items()
        if (row := found.get(reply_id))
    ]
