"""What a scatter chart shows. Both axes run over fractions, and more is better on both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Span: TypeAlias = tuple[float, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    key: str
    """Stands in for `name` where there is no room. A table beside the chart must explain it."""
    name: str
    x: float
    y: float
    x_span: Span
    y_span: Span
    shape: Literal["circle", "square", "cross"]
    on_front: bool
    named: bool
    """In a crowd, the others are drawn faintly and without a label."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Scatter:
    description: str
    x_title: str
    y_title: str
    points: Sequence[Point]
    x_floor: float
    """Points to its left are worthless. It is drawn if it falls within the axis."""
    y_band: Span
    y_line: float
    legend: Sequence[tuple[str, str]]
    """A shape, or one of front, floor, band and line; and what it means."""
    note: str


def pareto_front(points: Sequence[tuple[float, float]]) -> set[tuple[float, float]]:
    """The points that no other matches on both axes and beats on one."""
    return {point for point in points if not any(_beats(other, point) for other in points)}


def _beats(other: tuple[float, float], point: tuple[float, float]) -> bool:
    leads = [round(theirs - own, 9) for theirs, own in zip(other, point, strict=True)]
    return min(leads) >= 0 and max(leads) > 0
