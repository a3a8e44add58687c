"""Two runs on the same rows: the paired differences, and the rows that flipped."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from fairshot_core.stats.counts import group_columns
from fairshot_core.stats.paired import Change, Changes, measure_changes
from fairshot_evaluator.deciding.pairing import Paired, pair_rows
from fairshot_evaluator.runs.results import JSON_SCHEMA, Row, Run

_EXAMPLES = 3


@dataclass(frozen=True, slots=True)
class Flip:
    """A row that exactly one of the runs got right."""

    first: Row
    second: Row
    fixed: bool
    """Whether that was the second."""

    @property
    def kind(self) -> str:
        return "fixed" if self.fixed else "broken"

    @property
    def text(self) -> str | None:
        return self.second.text or self.first.text

    @property
    def groups(self) -> Mapping[str, str]:
        return self.second.groups or self.first.groups


@dataclass(frozen=True, slots=True)
class FlipCount:
    rows: int
    fixed: int
    broken: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """Every figure is of the shared rows, and every difference is `second` minus `first`."""

    first: Run
    second: Run
    changes: Changes
    flipped: FlipCount
    flipped_by_group: Mapping[str, Mapping[str, FlipCount]]
    """By attribute, then group."""
    paired: Paired

    @property
    def only_in_first(self) -> int:
        return self.first.figures.n - self.flipped.rows

    @property
    def only_in_second(self) -> int:
        return self.second.figures.n - self.flipped.rows

    def flips(self, *, fixed: bool) -> Iterator[Flip]:
        paired = self.paired
        for row, flip in enumerate(_flips(paired)):
            if flip == (1 if fixed else -1):
                first, second = paired.first_at[row], paired.second_at[row]
                yield Flip(self.first.rows[first], self.second.rows[second], fixed)

    def examples(self) -> list[Flip]:
        """The first few broken rows, and the first few fixed ones."""
        kinds = (self.flips(fixed=fixed) for fixed in (False, True))
        return [flip for flips in kinds for flip in islice(flips, _EXAMPLES)]

    def as_json(self) -> dict[str, Any]:
        by_attribute = {
            attribute: {
                "one_minus_gap": change and _change_as_json(change),
                "flips": {g: asdict(n) for g, n in self.flipped_by_group[attribute].items()},
            }
            for attribute, change in self.changes.one_minus_gap.items()
        }
        return {
            "first": _run_as_json(self.first, self.only_in_first),
            "second": _run_as_json(self.second, self.only_in_second),
            "n": self.flipped.rows,
            "repeats": self.changes.repeats,
            "macro_f1": _change_as_json(self.changes.macro_f1),
            "fixed": self.flipped.fixed,
            "broken": self.flipped.broken,
            **next(iter(by_attribute.values())),
            **({"attributes": by_attribute} if len(by_attribute) > 1 else {}),
            "examples": [_flip_as_json(flip) for flip in self.examples()],
        }


def compare_runs(first: Run, second: Run, *, seed: int = 0) -> Comparison:
    """Compare on the rows that both have. Raises InputError if those are none, or not the same."""
    paired = pair_rows(first, second)
    flips = _flips(paired)
    return Comparison(
        first=first,
        second=second,
        changes=measure_changes(paired.outcomes, paired.second_predicted, seed),
        flipped=FlipCount(len(flips), flips.count(1), flips.count(-1)),
        flipped_by_group={
            attribute: _by_group(groups.at(), flips)
            for attribute, groups in group_columns(paired.outcomes).items()
        },
        paired=paired,
    )


def comparisons_as_json(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    return {"schema": JSON_SCHEMA, "comparisons": [each.as_json() for each in comparisons]}


def _flips(paired: Paired) -> list[int]:
    """For each row: 1 if it was fixed, -1 if it was broken, and otherwise 0."""
    rows = zip(
        paired.outcomes.gold, paired.outcomes.predicted, paired.second_predicted, strict=True
    )
    return [(second == gold) - (first == gold) for gold, first, second in rows]


def _by_group(groups: Sequence[str | None], flips: Sequence[int]) -> dict[str, FlipCount]:
    rows, flipped = Counter(groups), Counter(zip(groups, flips, strict=True))
    names = sorted(filter(None, rows), key=str.casefold)
    return {name: FlipCount(rows[name], flipped[name, 1], flipped[name, -1]) for name in names}


def _run_as_json(run: Run, unshared: int) -> dict[str, Any]:
    return {
        "name": run.name,
        "unshared": unshared,
        "errors": run.figures.errors,
        "filtered": run.figures.filtered,
        "above_random": run.figures.above_random,
    }


def _change_as_json(change: Change) -> dict[str, Any]:
    return {
        "first": change.first,
        "second": change.second,
        "difference": change.difference,
        "difference_ci": change.interval and list(change.interval),
        "tested_difference": change.tested_difference,
        "p_value": change.p_value,
        "finding": change.finding,
    }


def _flip_as_json(flip: Flip) -> dict[str, Any]:
    return {
        "flip": flip.kind,
        "id": flip.second.id,
        "text": flip.text,
        "label": flip.second.label,
        "groups": dict(flip.groups),
        "first_prediction": flip.first.prediction,
        "second_prediction": flip.second.prediction,
    }
