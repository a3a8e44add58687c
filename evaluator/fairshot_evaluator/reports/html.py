"""Renders a document as one HTML file, with no script and no outside asset.

The templates write the blocks. This module works out where each part of a chart goes, in pixels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, cos, floor, hypot, inf, pi, sin
from typing import NamedTuple

from jinja2 import Environment
from rich.cells import cell_len

from fairshot_core import templates
from fairshot_core.headline import around_commands
from fairshot_evaluator.reports.direction import direction, in_reading_order
from fairshot_evaluator.reports.document import Document, LineChart, Scatter, ScatterPoint
from fairshot_evaluator.reports.terms import page_with_terms
from fairshot_evaluator.reports.text import without_controls, written_today

_LEFT, _RIGHT, _TOP, _BOTTOM = 36, 12, 34, 44
_INSET = 10
_DETAIL_MARGIN = 28
_MARK_RADIUS = 7
_LETTER_WIDTH, _LINE_HEIGHT = 7.4, 15
_NEAR, _CLEARANCE = 10, 17
_DISTANCES = (_NEAR, 24, 36, 52, 70, 90, 115, 145)
# Diagonals first, since intervals run along the horizontal and the vertical.
_ANGLES = [
    sixteenth * pi / 8 for sixteenth in (-2, 2, -6, 6, -1, 1, -7, 7, -3, 3, -5, 5, 0, 8, -4, 4)
]
_LONGEST_NAME, _WIDTH_FOR_A_NAME = 26, 70


def as_html(document: Document) -> str:
    """Return the whole document as a page, in which every string stays plain text."""
    template = _environment().get_template("page.html")
    return without_controls(
        template.render(page=page_with_terms(document), written=written_today())
    )


@dataclass(frozen=True, slots=True)
class Axis:
    """One axis of a chart, which runs from the pixel `start` to the pixel `end`."""

    ticks: Sequence[int]
    """Where the ticks are, in percent."""
    start: float
    end: float

    def at(self, value: float) -> float:
        """Return the pixel at which a fraction lies."""
        share = (100 * value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


class Box(NamedTuple):
    """A rectangle, given by its centre."""

    x: float
    y: float
    half_width: float
    half_height: float

    def overlaps(self, other: "Box") -> bool:
        return (
            abs(self.x - other.x) < self.half_width + other.half_width
            and abs(self.y - other.y) < self.half_height + other.half_height
        )

    def holds(self, other: "Box") -> bool:
        return (
            abs(self.x - other.x) <= self.half_width - other.half_width
            and abs(self.y - other.y) <= self.half_height - other.half_height
        )

    def distance(self, mark: "Box") -> float:
        x, y = self.nearest(mark.x, mark.y)
        return hypot(x - mark.x, y - mark.y)

    def nearest(self, x: float, y: float) -> tuple[float, float]:
        """Return the point of the box that is nearest to the given one."""
        return (
            round(min(max(x, self.x - self.half_width), self.x + self.half_width), 1),
            round(min(max(y, self.y - self.half_height), self.y + self.half_height), 1),
        )


@dataclass(frozen=True, slots=True)
class PointLabel:
    """The name of a point, and where it is written."""

    text: str
    box: Box
    leader: tuple[float, float, float, float] | None
    """The two ends of a line to the point, if the label is not right beside it."""


@dataclass(frozen=True, slots=True)
class Drawing:
    """The layout of a chart at one size."""

    width: int
    height: int
    x: Axis
    y: Axis
    labels: Sequence[PointLabel]


def draw(chart: Scatter, width: int, height: int) -> Drawing:
    """Lay out a chart, with labels that keep clear of each other and of the points."""
    points = chart.points
    xs = [value for point in points for value in (point.x, *point.x_span)]
    ys = [value for point in points for value in (point.y, *point.y_span)]
    x = Axis(_ticks(xs, most=width // 60), _LEFT, width - _RIGHT)
    y = Axis(_ticks([*ys, *chart.y_band, chart.y_line, 1], most=8), height - _BOTTOM, _TOP + _INSET)
    names = [cell_len(point.name) for point in points if point.named]
    spelled_out = (
        len(names) <= width // _WIDTH_FOR_A_NAME and max(names, default=0) <= _LONGEST_NAME
    )
    top = _TOP - _INSET
    frame = Box((_LEFT + width) / 2, (top + y.start) / 2, (width - _LEFT) / 2, (y.start - top) / 2)
    return Drawing(width, height, x, y, list(_labels(points, x, y, frame, keys=not spelled_out)))


def draw_lines(chart: LineChart, width: int, height: int) -> Drawing:
    """Lay out a line chart. One with a diagonal has the same range on both axes."""
    xs = [x for series in chart.series for x, _ in series.points]
    ys = [y for series in chart.series for _, y in series.points]
    if chart.marked:
        xs.append(chart.marked[0])
    if chart.diagonal:
        xs = ys = xs + ys
    right, bottom = _RIGHT, _BOTTOM
    if chart.x_detail:
        right, bottom = _DETAIL_MARGIN, _BOTTOM + _LINE_HEIGHT
    x = Axis(_ticks(xs, most=width // 60), _LEFT, width - right)
    return Drawing(width, height, x, Axis(_ticks(ys, most=8), height - bottom, _TOP), ())


def _ticks(values: Sequence[float], *, most: int) -> range:
    low, high = max(0, 100 * min(values) - 0.5), min(100, 100 * max(values) + 0.5)
    step = next(step for step in (1, 2, 5, 10, 20, 25) if high - low <= step * (most - 1))
    return range(floor(low / step) * step, ceil(high / step) * step + 1, step)


def _labels(
    points: Sequence[ScatterPoint], x: Axis, y: Axis, frame: Box, *, keys: bool
) -> Iterator[PointLabel]:
    marks = [Box(x.at(point.x), y.at(point.y), _MARK_RADIUS, _MARK_RADIUS) for point in points]
    taken = list(marks)
    for point, mark in zip(points, marks, strict=True):
        if not point.named:
            continue
        text = point.key if keys else point.name
        others = [other for other in marks if other is not mark]
        for box in _places(mark, text):
            if frame.holds(box) and not any(map(box.overlaps, taken)):
                # A label beside another mark would be read as that mark's.
                clearance = min(map(box.distance, others), default=inf)
                if clearance >= _CLEARANCE:
                    adjacent = box.distance(mark) <= _NEAR + 1 and clearance > 2 * _NEAR
                    leader = None if adjacent else (mark.x, mark.y, *box.nearest(mark.x, mark.y))
                    taken.append(box)
                    yield PointLabel(text, box, leader)
                    break


def _places(mark: Box, text: str) -> Iterator[Box]:
    """Yield the places at which a mark's label could stand, the best first."""
    half_width, half_height = cell_len(text) * _LETTER_WIDTH / 2 + 2, _LINE_HEIGHT / 2
    for distance in _DISTANCES:
        for angle in _ANGLES:
            across, down = round(cos(angle), 3), round(sin(angle), 3)
            yield Box(
                round(mark.x + distance * across + half_width * _sign(across), 1),
                round(mark.y + distance * down + half_height * _sign(down), 1),
                half_width,
                half_height,
            )


def _sign(value: float) -> int:
    return (value > 0) - (value < 0)


@cache
def _environment() -> Environment:
    environment = templates.environment(__package__)
    environment.keep_trailing_newline = True
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "around_commands": around_commands,
        "direction": direction,
        "in_reading_order": in_reading_order,
        "draw": draw,
        "draw_lines": draw_lines,
    }
    return environment
