"""Which predictions have a gold label. Recall is only as representative as they are."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from fairshot_evaluator.auditing.traffic import Kind

_Sizes = Sequence[tuple[Kind, int]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Covered:
    """Repeats count here."""

    predictions: int
    with_feedback: int
    sampled: int
    """Those whose feedback came from a random sample."""
    wrong: int
    sampled_wrong: int

    @classmethod
    def of(cls, sizes: _Sizes) -> Self:
        judged = [(kind, n) for kind, n in sizes if kind.gold is not None]
        wrong = [(kind, n) for kind, n in judged if kind.gold != kind.predicted]
        return cls(
            predictions=sum(n for _, n in sizes),
            with_feedback=sum(n for _, n in judged),
            sampled=sum(n for kind, n in judged if kind.sampled),
            wrong=sum(n for _, n in wrong),
            sampled_wrong=sum(n for kind, n in wrong if kind.sampled),
        )

    @property
    def share(self) -> float | None:
        return self.with_feedback / self.predictions if self.predictions else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Coverage:
    total: Covered
    by_group: dict[str, dict[str | None, Covered]]
    """For each attribute. None, which comes last, is no group."""
    by_prediction: dict[str | None, Covered]
    """Feedback that favours one answer shows here. None, which comes last, is no label."""

    @classmethod
    def of(cls, sizes: _Sizes, attributes: Iterable[str]) -> Self:
        def by_group(attribute: str) -> dict[str | None, Covered]:
            return _by(sizes, lambda kind: dict(kind.groups).get(attribute))

        return cls(
            total=Covered.of(sizes),
            by_group={attribute: by_group(attribute) for attribute in attributes},
            by_prediction=_by(sizes, lambda kind: kind.predicted),
        )


def _by(sizes: _Sizes, key: Callable[[Kind], str | None]) -> dict[str | None, Covered]:
    split = defaultdict(list)
    for kind, n in sizes:
        split[key(kind)].append((kind, n))
    names = sorted(split, key=lambda name: (name is None, (name or "").casefold()))
    return {name: Covered.of(split[name]) for name in names}
