"""A report as a tree of blocks: findings, tables, charts and notes.

Every string is plain text with its numbers already written, so a renderer only lays it out and
escapes it, and no two renderers can disagree on a figure. The HTML and Markdown pages show the
whole document. The terminal shows its headline, the blocks that are marked for it, and its notes.
No report explains its own terms: `terms` does that wherever a renderer first shows one.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, Self, TypeAlias

from fairshot_core.headline import Headline
from fairshot_evaluator.reports.text import name

Span: TypeAlias = tuple[float, float]

_MOST_COLUMNS, _MOST_ROWS = 6, 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Document:
    """A whole report."""

    title: str
    subtitle: str = ""
    headline: Headline | None = None
    """The three sentences that the report opens with."""
    opening: Sequence["Block"] = ()
    """What follows the headline, such as the key figures."""
    notes: Sequence[str] = ()
    """Cautions on the whole report. A page has them after the opening, and the terminal last."""
    sections: Sequence["ReportSection"] = ()
    terminal_title: str = ""
    """If there is one, the terminal opens with it and the subtitle."""


@dataclass(frozen=True, slots=True)
class ReportSection:
    """A titled part of a page, which leaves out one that has no blocks."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True, slots=True)
class InTerminal:
    """Marks blocks that the terminal prints. A page shows them like any others."""

    blocks: Sequence["Block"]


@dataclass(frozen=True, slots=True)
class TerminalOnly:
    """Marks blocks for the terminal that are too long or too private for a shared page."""

    blocks: Sequence["Block"]


@dataclass(frozen=True, slots=True)
class Fold:
    """Blocks that a page hides until the reader opens them. The terminal gives them a heading."""

    summary: str
    blocks: Sequence["Block"]
    _: KW_ONLY
    printed: bool = True
    """False leaves a closed fold closed on paper, where it would run to many pages."""


@dataclass(frozen=True, slots=True)
class Heading:
    """A heading inside a section."""

    text: str


@dataclass(frozen=True, slots=True)
class Paragraph:
    """A paragraph of prose."""

    text: str


@dataclass(frozen=True, slots=True)
class Lines:
    """Short lines that belong together. In the terminal, leading spaces indent a line."""

    items: Sequence[str]
    _: KW_ONLY
    wrap: bool = True
    """False keeps each line whole, so that it can be copied or searched for in a log."""


@dataclass(frozen=True, slots=True)
class Notes:
    """What a reader must know before trusting the figures."""

    items: Sequence[str]


@dataclass(frozen=True, slots=True)
class Definitions:
    """Pairs of a term and what is said of it."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Terms:
    """Terms of statistics with their meanings, in small print."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Fact:
    """One named figure, with a remark in smaller print."""

    name: str
    value: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Facts:
    """A few key figures, which a page sets large."""

    title: str
    items: Sequence[Fact]


@dataclass(frozen=True, slots=True)
class Quote:
    """A text from the user's data. Markdown gets pasted in public, so it keeps only `about`."""

    about: str
    text: str | None


@dataclass(frozen=True, slots=True)
class TableCell:
    """One cell. Its style may only stress what `text` and `detail` say, since only HTML has it."""

    text: str
    detail: str = ""
    """Smaller print, of one line or several."""
    _: KW_ONLY
    bar: float | None = None
    """How full a bar under the text is, from 0 to 1."""
    heat: float | None = None
    """The background, from -1 (orange) through 0 (white) to 1 (blue)."""
    strong: bool = False
    shaded: bool = False
    span: int = 1
    """How many columns the cell takes."""


@dataclass(frozen=True, slots=True)
class DataTable:
    """A table, in which the first cell of each row is that row's heading."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[TableCell]]
    note: str = ""
    _: KW_ONLY
    cards: bool = False
    """On a phone, show each row as a card instead of scrolling the table."""
    even: bool = False
    """Give the columns equal widths, so that those of several tables line up."""

    @classmethod
    def plain(
        cls, columns: Sequence[str], rows: Iterable[Iterable[str]], title: str = "", note: str = ""
    ) -> Self:
        """Make a table whose cells are bare strings."""
        return cls(title, columns, [list(map(TableCell, row)) for row in rows], note)


@dataclass(frozen=True, slots=True, kw_only=True)
class ScatterPoint:
    """One point of a chart, with an interval along each axis."""

    key: str
    """Stands in for `name` where there is no room. A table beside the chart must explain it."""
    name: str
    x: float
    y: float
    x_span: Span
    y_span: Span
    shape: Literal["circle", "square", "cross"]
    on_front: bool
    """Whether the point is on the Pareto front."""
    named: bool
    """False draws the point faintly and without a label, as in a crowded chart."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Scatter:
    """A scatter chart, which only HTML draws. Both axes are fractions, and more is better."""

    description: str
    x_title: str
    y_title: str
    points: Sequence[ScatterPoint]
    x_floor: float
    """The area to its left is shaded as worthless, if it falls within the axis."""
    y_band: Span
    y_line: float
    legend: Sequence[tuple[str, str]]
    """Pairs of a symbol (a shape, or front, floor, band or line) and what it means."""
    note: str


@dataclass(frozen=True, slots=True)
class LineSeries:
    """One named line of a chart."""

    name: str
    points: Sequence[tuple[float, float]]
    """Pairs of x and y, in the order in which the line joins them."""
    _: KW_ONLY
    strong: bool = False
    """Draws the line black and thick, as for all rows beside their groups."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LineChart:
    """Lines over two axes of fractions, which are written in percent. HTML alone draws the lines.

    Eight series can be told apart, besides a strong one.
    """

    title: str
    x_title: str
    y_title: str
    series: Sequence[LineSeries]
    table: DataTable
    """The chart's figures. It follows the picture, and stands in for it where there is none."""
    diagonal: str = ""
    """What the line on which y equals x means, if it is to be drawn."""
    marked: tuple[float, str] | None = None
    """An x at which an upright line is drawn, and what that means."""
    x_detail: Callable[[float], str] | None = None
    """Writes a few characters under each tick of x, such as what a share of the calls costs."""
    note: str = ""
    """How to read the picture."""


Block: TypeAlias = (
    InTerminal
    | TerminalOnly
    | Fold
    | Heading
    | Paragraph
    | Lines
    | Notes
    | Definitions
    | Terms
    | Facts
    | Quote
    | DataTable
    | Scatter
    | LineChart
)


def grid(
    title: str,
    *,
    labels: Sequence[str],
    groups: Sequence[str],
    cell: Callable[[str | None, str | None], TableCell],
    kept: str,
    note: str = "",
    all_labels: bool = False,
) -> DataTable:
    """Make a table of labels against groups that stays readable however many there are of either.

    The shorter side runs across. Of too many names the first ones stay, and `kept` tells the reader
    which those are. `cell` takes a label and a group. It gets None for the total over groups, and
    with `all_labels` for the total over labels.
    """
    labels_across = len(labels) < len(groups)
    shown_labels = labels[: _MOST_COLUMNS if labels_across else _MOST_ROWS]
    shown_groups = groups[: _MOST_ROWS if labels_across else _MOST_COLUMNS]
    sides = [(shown_labels, labels, "labels"), (shown_groups, groups, "groups")]
    cuts = [
        f"{len(shown)} of {len(names):,} {noun}"
        for shown, names, noun in sides
        if len(shown) < len(names)
    ]
    if cuts:
        note = f"Showing {' and '.join(cuts)}: {kept}. {note}".strip()

    by_label = _headings(shown_labels, "All labels" if all_labels else None)
    by_group = _headings(shown_groups, "All groups" if all_labels else "All rows")
    down, across = (by_group, by_label) if labels_across else (by_label, by_group)
    rows = [
        [
            TableCell(heading),
            *(cell(column, row) if labels_across else cell(row, column) for column in across),
        ]
        for row, heading in down.items()
    ]
    return DataTable(title, ["Group" if labels_across else "Label", *across.values()], rows, note)


def pareto_front(points: Sequence[tuple[float, float]]) -> set[tuple[float, float]]:
    """Return the points that no other matches on both axes and beats on one."""
    return {point for point in points if not any(_beats(other, point) for other in points)}


def _headings(names: Sequence[str], total: str | None) -> dict[str | None, str]:
    headings: dict[str | None, str] = {key: name(key) for key in sorted(names, key=str.casefold)}
    return headings | {None: total} if total else headings


def _beats(other: tuple[float, float], point: tuple[float, float]) -> bool:
    leads = [round(theirs - own, 9) for theirs, own in zip(other, point, strict=True)]
    return min(leads) >= 0 and max(leads) > 0
