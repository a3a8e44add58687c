"""Which unlabelled decisions a person's label would teach the most. It reads no ledger."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

from fairshot_core.api import Scores
from fairshot_core.records import Groups

_UNKNOWN_DOUBT = 0.5
_DISPUTED_DOUBT = 0.5


@dataclass(frozen=True, slots=True, kw_only=True)
class TeachingCandidate:
    """A decision whose text has no gold label."""

    id: str
    time: float
    setup: str
    text: str
    text_hash: str
    groups: Groups
    outcome: str
    label: str | None
    backend_label: str | None
    checked_label: str | None
    confidence: float | None
    scores: Scores | None


def doubt(
    label: str | None, others: Sequence[str | None], confidence: float | None, outcome: str
) -> float:
    """How likely a decision is to be wrong, roughly. `others` are second opinions on it."""
    if label is None:  # An outage says nothing of the text.
        return 1 if outcome in ("unparsed", "filtered") else _UNKNOWN_DOUBT
    own = _UNKNOWN_DOUBT if confidence is None else 1 - confidence
    disputed = any(other not in (None, label) for other in others)
    return own + (1 - own) * _DISPUTED_DOUBT * disputed


def teaching_order(
    candidates: Sequence[TeachingCandidate],
    size: int,
    *,
    error_rates: Mapping[tuple[str, str], float],
    labelled: Mapping[str | None, int],
) -> list[TeachingCandidate]:
    """The best `size` candidates, best first.

    The groups take turns, the worst served first and most often. In its turn a group gives its
    most doubtful text, marked down for being like those already taken, in words or in label.

    Args:
        candidates: Distinct texts, newest first.
        size: How many to return.
        error_rates: By attribute and group. ("", "") is for texts with no group.
        labelled: How many texts people have given each label so far.
    """
    waiting = defaultdict[tuple[str, str], list[TeachingCandidate]](list)
    for candidate in candidates:
        waiting[
            max(candidate.groups.items(), key=error_rates.__getitem__, default=("", ""))
        ].append(candidate)
    words = {each.id: frozenset(re.findall(r"\w+", each.text.casefold())) for each in candidates}
    likeness = dict.fromkeys(words, 0.0)
    turns, labels = Counter[tuple[str, str]](), Counter[str | None]()

    def worth(each: TeachingCandidate) -> float:
        confidence = each.confidence
        if confidence is None and each.scores and each.label:
            confidence = each.scores.get(each.label)
        others = (each.backend_label, each.checked_label)
        known = labels[each.label] + labelled.get(each.label, 0)
        novelty = (1 - likeness[each.id]) / sqrt(1 + known)
        return doubt(each.label, others, confidence, each.outcome) * novelty

    chosen: list[TeachingCandidate] = []
    while waiting and len(chosen) < size:
        group = max(waiting, key=lambda key: error_rates[key] ** 2 / (1 + turns[key]))
        chosen.append(best := max(waiting[group], key=worth))
        turns[group] += 1
        labels[best.label] += 1
        waiting[group] = [each for each in waiting[group] if each is not best]
        if not waiting[group]:
            del waiting[group]
        for other, own in words.items():
            if shared := len(own & words[best.id]):
                overlap = shared / (len(own) + len(words[best.id]) - shared)
                likeness[other] = max(likeness[other], overlap)
    return chosen
