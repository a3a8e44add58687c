"""The oracle's second half: what callers were promised, against what the ledger and gauges hold."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import isclose

from benchmarks.faults import texts


@dataclass(frozen=True)
class Answered:
    text: str
    group: str
    time: float


@dataclass(frozen=True)
class Stored:
    """The ledger's labels, read with plain SQL."""

    predictions: Mapping[str, str | None]
    feedback: Mapping[str, str]


@dataclass(frozen=True)
class Sample:
    name: str
    labels: Mapping[str, str]
    value: float


@dataclass
class Books:
    """Feedback is kept by its subject: a reply's id, or a task and a reference."""

    ids: set[str] = field(default_factory=set)
    answered: dict[str, Answered] = field(default_factory=dict)
    acknowledged: dict[str, str] = field(default_factory=dict)
    unsure: set[str] = field(default_factory=set)
    """Feedback that got a 5xx or no reply, and so may or may not be stored."""
    written_off: set[str] = field(default_factory=set)
    """Replies whose rows an earlier fault took."""

    def is_new(self, reply_id: str) -> bool:
        new = reply_id not in self.ids
        self.ids.add(reply_id)
        return new

    def missing_rows(self, stored: Stored) -> set[str]:
        return self.answered.keys() - stored.predictions.keys() - self.written_off

    def discrepancies(
        self, stored: Stored, gauges: Sequence[Sample], at_risk: Collection[str] = ()
    ) -> list[str]:
        """`at_risk` are the replies whose rows may have been in a killed process's memory."""
        found = {
            "acknowledged feedback is not in the ledger": [
                it for it, label in self.acknowledged.items() if stored.feedback.get(it) != label
            ],
            "feedback that was refused, or never sent, is in the ledger": (
                stored.feedback.keys() - self.acknowledged.keys() - self.unsure
            ),
            "answered requests have no row": self.missing_rows(stored).difference(at_risk),
            "rows have another label than their reply had": [
                it
                for it in self.answered.keys() & stored.predictions.keys()
                if stored.predictions[it] != texts.label_for(self.answered[it].text)
            ],
        }
        listed = [f"{what} ({len(which)})" for what, which in found.items() if which]
        return listed + self._miscounts(stored, gauges)

    def _miscounts(self, stored: Stored, gauges: Sequence[Sample]) -> list[str]:
        matched = stored.feedback.keys() & stored.predictions.keys() & self.answered.keys()
        cells: dict[tuple[str, str], set[str]] = defaultdict(set)
        for reply_id in matched:
            reply = self.answered[reply_id]
            cells[reply.group, stored.feedback[reply_id]].add(reply.text)
        totals = {
            "fairshot_group_feedback": len(matched),
            "fairshot_unmatched_feedback": len(stored.feedback) - len(matched),
            "fairshot_group_support": sum(map(len, cells.values())),
        }
        miscounts = [
            f"{name} adds up to {shown:g}, not {total}"
            for name, total in totals.items()
            if (shown := sum(it.value for it in gauges if it.name == name)) != total
        ]
        recalls = {
            (it.labels["group"], it.labels["label"]): it.value
            for it in gauges
            if it.name == "fairshot_group_recall"
        }
        for (group, gold), cell in cells.items():
            recall = sum(texts.label_for(text) == gold for text in cell) / len(cell)
            if not isclose(shown := recalls.get((group, gold), -1), recall):
                miscounts.append(f"the recall of {gold} in {group} is {shown:g}, not {recall:g}")
        return miscounts
