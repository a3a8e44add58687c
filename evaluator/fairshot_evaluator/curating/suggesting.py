"""The unlabelled texts most worth labelling for a target."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from random import Random
from typing import Any

import numpy as np

from fairshot_core.duplicates import duplicate_families
from fairshot_core.names import name_key, text_key
from fairshot_core.records import Dataset, Item
from fairshot_core.stats.bootstrap import Floats
from fairshot_evaluator.curating.neighbours import Neighbours, Soundings
from fairshot_evaluator.curating.targets import Target

_MOST_CANDIDATES = 20_000
_SHORTLIST_FACTOR, _LONGEST_SHORTLIST = 10, 3000
_LEAST_NOVELTY = 0.01


@dataclass(frozen=True, slots=True, kw_only=True)
class Suggestion:
    row: int
    """Its position among the file's rows."""
    item: Item
    likely_label: str
    uncertainty: float
    """1 less the lead of the likeliest label over the next."""
    group_guess: float | None
    """The target's share of its neighbours, if the file does not give its group."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Suggestions:
    target: Target
    chosen: tuple[Suggestion, ...]
    """The best first."""
    rows: int
    left_out: Mapping[str, int]
    """How many of the file's `rows` were no candidates, by reason."""

    def as_json(self) -> dict[str, Any]:
        attribute, group = self.target.group or (None, None)
        return {
            "target": {
                "attribute": attribute,
                "group": group,
                "label": self.target.label,
                "why": self.target.why,
                "needs": [asdict(it) for it in self.target.needs],
            },
            "rows": self.rows,
            "left_out": self.left_out,
            "suggestions": [
                {
                    "id": it.item.id,
                    "text": it.item.text,
                    "groups": it.item.groups,
                    "group_guess": it.group_guess,
                    "likely_label": it.likely_label,
                    "uncertainty": it.uncertainty,
                }
                for it in self.chosen
            ],
        }


def suggest(
    neighbours: Neighbours, items: Sequence[Item], target: Target, count: int, seed: int = 0
) -> Suggestions:
    """Fewer than `count` if the file has no more candidates."""
    left_out = Counter[str]()
    rows = _candidates(neighbours.pool, items, target, seed, left_out)
    chosen = []
    if rows:
        soundings = neighbours.sound([items[row].text for row in rows], target.group)
        guessed = [bool(target.group and target.group[0] not in items[it].groups) for it in rows]
        membership = np.where(guessed, soundings.membership, 1.0)
        membership[guessed & (membership < _usual_share(neighbours.pool, target) - 1e-9)] = 0
        left_out["guessed_other_group"] = int((membership == 0).sum())
        ranked = np.sort(np.pad(soundings.votes, [(0, 0), (1, 0)]), axis=1)
        uncertainty = 1 - (ranked[:, -1] - ranked[:, -2])
        filling = soundings.votes @ np.array([need.weight for need in target.needs])
        worth = membership * np.maximum(uncertainty, 1e-6) * filling
        chosen = [
            Suggestion(
                row=rows[at],
                item=items[rows[at]],
                likely_label=neighbours.pool.labels[soundings.votes[at].argmax()],
                uncertainty=float(uncertainty[at]),
                group_guess=float(membership[at]) if guessed[at] else None,
            )
            for at in _spread(worth, soundings, count)
        ]
    return Suggestions(target=target, chosen=tuple(chosen), rows=len(items), left_out=+left_out)


def _candidates(
    pool: Dataset, items: Sequence[Item], target: Target, seed: int, left_out: Counter[str]
) -> list[int]:
    held = {text_key(it.text) for it in pool.examples}
    given, unknown = [], []
    for row, item in enumerate(items):
        group = item.groups.get(target.group[0]) if target.group else None
        if not item.text:
            left_out["no_text"] += 1
        elif text_key(item.text) in held:
            left_out["in_pool"] += 1
        elif group is None:
            unknown.append(row)
        elif target.group and name_key(group) == name_key(target.group[1]):
            given.append(row)
        else:
            left_out["other_group"] += 1
    # Rows whose group is given come first, both in a sample and among near copies.
    rows: list[int] = []
    for kind in (given, unknown):
        rows += sorted(Random(seed).sample(kind, min(len(kind), _MOST_CANDIDATES - len(rows))))
    left_out["not_sampled"] = len(given) + len(unknown) - len(rows)
    numbers, _ = duplicate_families([*held, *(items[row].text for row in rows)])
    pooled = set(numbers[: len(held)])
    firsts: dict[int, int] = {}
    for row, family in zip(rows, numbers[len(held) :], strict=True):
        if family not in pooled:
            firsts.setdefault(family, row)
    left_out["near_copy"] = len(rows) - len(firsts)
    return list(firsts.values())


def _usual_share(pool: Dataset, target: Target) -> float:
    """The target's share of the rows with a group: what the neighbours of any text would have."""
    if target.group is None:
        return 0.0
    attribute, name = target.group
    groups = Counter(it.groups[attribute] for it in pool.examples if attribute in it.groups)
    return groups[name] / max(1, groups.total())


def _spread(worth: Floats, soundings: Soundings, count: int) -> Iterator[int]:
    """Greedily, by worth times the distance from the pool and from those taken so far."""
    novelty = np.maximum(1 - soundings.nearest, _LEAST_NOVELTY)
    shortlist = np.argsort(-worth * novelty, kind="stable")
    shortlist = shortlist[worth[shortlist] > 0][
        : min(_SHORTLIST_FACTOR * count, _LONGEST_SHORTLIST)
    ]
    if not len(shortlist):
        return
    distances = np.maximum(1 - soundings.likeness(shortlist), _LEAST_NOVELTY)
    worth, novelty = worth[shortlist], novelty[shortlist]
    for _ in range(min(count, len(shortlist))):
        best = int((worth * novelty).argmax())
        yield int(shortlist[best])
        worth[best] = 0
        novelty = np.minimum(novelty, distances[best])
