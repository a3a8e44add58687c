"""What live traffic has to teach: reviewed texts, the backend's answers, and a random sample.

The ledger's rows pass through once. Only those with a gold label are all kept.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from fairshot_core.history import text_mark
from fairshot_core.label_sets import LabelSpace
from fairshot_core.learned import Learned, LearnedRow
from fairshot_core.names import text_key
from fairshot_core.records import Dataset, Example, Groups
from fairshot_core.stats.feedback import NEARLY_ALL

MOST_CHARACTERS = 4000
"""A longer text would crowd the other shots out of a prompt, or make every prompt dear."""
MOST_MODEL_LABELLED = 20_000

_MOST_SAMPLED = 5000
_STRETCH = 20
_SHARE_SAMPLED_UNDER_A_CASCADE = 0.01


class ServedRow(Protocol):
    """What learning reads of a row of the ledger."""

    id: str
    setup: str
    text: str | None
    groups: Groups
    asked: bool
    backend_label: str | None
    gold: str | None
    taught: bool

    @property
    def sampled(self) -> bool: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class LiveText:
    """A stored text, and what is known of it."""

    reply: str
    text: str
    groups: Groups
    setup: str
    asked: bool
    said: str | None
    """The label that the task's present model gave, if it was asked and named one."""
    gold: str | None
    taught: bool
    """Whether the teaching queue chose it, so that it is no random draw."""

    def unlabelled(self) -> Example:
        """Return it as a row to ask the backend about."""
        return Example(id=self.reply, text=self.text, label="", groups=self.groups)

    def learned(self, label: str, model: str | None = None) -> LearnedRow:
        by: Literal["person", "model"] = "person" if model is None else "model"
        return LearnedRow(
            reply=self.reply,
            text=self.text,
            label=label,
            labelled_by=by,
            model=model or "",
            groups=dict(self.groups),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Past:
    """What the task's history says of its traffic."""

    model: str
    asked_always: Mapping[str, bool]
    """For each set-up with today's model and wording, whether it asked about every request."""
    rolled_back: Collection[tuple[str, str, str]] = ()
    """The `lesson` of each row that a rollback took out."""
    since_rule: Collection[str] = ()
    """The replies that were learned after today's rule had been fitted."""


def lesson(row: LearnedRow) -> tuple[str, str, str]:
    """Return what a row teaches, whichever reply it came from."""
    return text_mark(row.text), row.label, row.labelled_by


@dataclass(frozen=True, slots=True, kw_only=True)
class Reviews:
    """The person-labelled rows that a task would have, if it took in all its feedback."""

    rows: tuple[LearnedRow, ...]
    new: tuple[LearnedRow, ...]
    """Those that it lacks today, or has with another label."""
    corrected: int
    withdrawn: int
    """How many of today's rows would go, because their label has been taken back."""
    outdated: tuple[str, ...]
    """The pool's ids of today's rows that would be corrected or go."""
    left_out: Mapping[str, int]


@dataclass(slots=True)
class _Counts:
    replies: int = 0
    with_text: int = 0
    with_gold: int = 0
    left_out: Counter[str] = field(default_factory=Counter)


class Traffic:
    """A task's ledger, as far as it can be learned from.

    Args:
        rows: The ledger's rows, oldest first.
        own: The pool of the task's own file, whose labels stand.
        learned: What the task has learned so far.
        past: What its history says.
        representative: Whether the task says that all its feedback stands for its traffic.
    """

    def __init__(
        self,
        rows: Iterable[ServedRow],
        own: Dataset,
        learned: Learned,
        past: Past,
        *,
        representative: bool = False,
    ) -> None:
        self.volunteered: set[str] = set()
        """The replies whose labels were neither asked for, nor given to nearly all around them."""
        self._unreviewed = deque[LiveText](maxlen=_MOST_SAMPLED)
        stretch = deque[str | None](maxlen=_STRETCH)
        self.counts = _Counts()
        self.reviewed: dict[str, LiveText] = {}
        """By reply, the texts that have a gold label."""
        self._learned, self._past = learned, past
        self._own = {text_mark(example.text) for example in own.examples}
        self._removed = set(learned.removed)
        self._unlabelled: set[str] = set()
        self._answered = deque[LiveText](maxlen=MOST_MODEL_LABELLED)
        self._all_asked = deque[LiveText](maxlen=_MOST_SAMPLED)
        self._partly_asked = deque[LiveText](maxlen=MOST_MODEL_LABELLED)

        labels = own.label_space
        by_people = {row.reply for row in learned.rows if row.labelled_by == "person"}
        for row in rows:
            self.counts.replies += 1
            self.counts.with_gold += row.gold is not None
            if row.gold is None and row.id in by_people:
                self._unlabelled.add(row.id)
            if row.text and row.text.strip():
                self.counts.with_text += 1
                self._add(row, row.text, labels)
                if row.gold is not None and not (row.taught or row.sampled or representative):
                    self.volunteered.add(row.id)
                stretch.append(None if row.gold is None else row.id)
                if len(stretch) - stretch.count(None) >= NEARLY_ALL * _STRETCH:
                    self.volunteered.difference_update(stretch)
            elif row.gold is not None:
                self.counts.left_out["no_text"] += 1

    def reviews(self) -> Reviews:
        """Give each reviewed text one label: the commonest, and among equals the latest reply's."""
        had = [row for row in self._learned.rows if row.labelled_by == "person"]
        rows = {text_key(row.text): row for row in had if row.reply not in self._unlabelled}
        withdrawn, left_out = len(had) - len(rows), self.counts.left_out.copy()
        copies = defaultdict(list)
        for live in self.reviewed.values():
            copies[text_key(live.text)].append(live)
        new, corrected = [], 0
        for key, same in copies.items():
            votes = Counter(live.gold for live in same)
            live = max(reversed(same), key=lambda live: votes[live.gold])
            assert live.gold is not None
            if key in rows and rows[key].label == live.gold:
                continue
            chosen = {"volunteered": live.reply in self.volunteered}
            row = live.learned(live.gold).model_copy(update=chosen)
            if reason := self._objection(row):
                left_out[reason] += 1
                continue
            left_out["repeat"] += len(same) - 1
            corrected += key in rows
            rows[key] = row
            new.append(row)
        return Reviews(
            rows=tuple(rows.values()),
            new=tuple(new),
            corrected=corrected,
            withdrawn=withdrawn,
            outdated=tuple(row.id for row in had if rows.get(text_key(row.text)) is not row),
            left_out=+left_out,
        )

    def unreviewed(self, most: int) -> tuple[list[LiveText], float]:
        """Draw recent texts that have no gold label, and say how many there are to one that has."""
        drawn = sorted(self._unreviewed, key=lambda live: text_mark(live.reply))[:most]
        return drawn, (self.counts.with_text - len(self.reviewed)) / max(len(self.reviewed), 1)

    def random_sample(self, wanted: int, most_unasked: int) -> list[LiveText]:
        """Return texts that are in the sample whatever the pool model thought of them.

        While the backend was asked about everything, all count. Under a cascade it was asked about
        the hard ones only, so a small share is drawn from all requests, or enough to have `wanted`
        in all. The backend has yet to be asked about at most `most_unasked` of those.
        """
        sample = [live for live in self._all_asked if live.said is not None]
        drawn = sorted(self._partly_asked, key=lambda live: text_mark(live.reply))
        size = max(math.ceil(_SHARE_SAMPLED_UNDER_A_CASCADE * len(drawn)), wanted - len(sample))
        for live in drawn[:size]:
            if (most_unasked := most_unasked - (not live.asked)) < 0:
                break
            if live.said is not None or not live.asked:
                sample.append(live)
        return [live for live in sample if text_mark(live.text) not in self._removed]

    def model_labelled(
        self, sample: Iterable[LearnedRow], by_people: Iterable[LearnedRow]
    ) -> tuple[LearnedRow, ...]:
        """Return the model-labelled rows that the task would have: the latest, and the sample's."""
        model, taken = self._past.model, {text_key(row.text) for row in by_people}
        had = [row for row in self._learned.rows if row.model == model]
        fresh = [live.learned(live.said, model) for live in self._answered if live.said is not None]
        rows = {text_key(row.text): row for row in had}
        for key, row in {text_key(row.text): row for row in (*fresh, *sample)}.items():
            known = key in rows and rows[key].label == row.label
            if not (known or self._objection(row)):
                rows.pop(key, None)
                rows[key] = row
        return tuple(row for key, row in rows.items() if key not in taken)[-MOST_MODEL_LABELLED:]

    def _add(self, row: ServedRow, text: str, labels: LabelSpace) -> None:
        asked_always = self._past.asked_always.get(row.setup)
        said = None if asked_always is None else row.backend_label
        live = LiveText(
            reply=row.id,
            text=text,
            groups=row.groups,
            setup=row.setup,
            asked=row.asked,
            said=None if said is None else labels.find(said),
            gold=None if row.gold is None else labels.find(row.gold),
            taught=row.taught,
        )
        if live.gold is not None and len(text) <= MOST_CHARACTERS:
            self.reviewed[row.id] = live
        elif row.gold is not None:
            self.counts.left_out["unknown_label" if live.gold is None else "too_long"] += 1
        elif len(text) <= MOST_CHARACTERS:
            self._unreviewed.append(live)
        if asked_always is not None:
            (self._all_asked if asked_always else self._partly_asked).append(live)
        if live.said is not None and len(text) <= MOST_CHARACTERS:
            self._answered.append(live)

    def _objection(self, row: LearnedRow) -> str | None:
        """Say why a row may not be learned, if it may not."""
        if len(row.text) > MOST_CHARACTERS:
            return "too_long"
        taught = lesson(row)
        if taught[0] in self._own:
            return "in_pool"
        if taught[0] in self._removed:
            return "removed"
        return "rolled_back" if taught in self._past.rolled_back else None
