"""What a page is made of. Every string is plain text, which each format escapes for itself."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from fairshot_evaluator.reports.text import name

Span: TypeAlias = tuple[float, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class ScatterPoint:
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
    points: Sequence[ScatterPoint]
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


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: str


@dataclass(frozen=True, slots=True)
class Heading:
    text: str


@dataclass(frozen=True, slots=True)
class Notes:
    items: Sequence[str]


@dataclass(frozen=True, slots=True)
class Fact:
    name: str
    value: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Facts:
    """A few figures, set large."""

    title: str
    items: Sequence[Fact]


@dataclass(frozen=True, slots=True)
class Definitions:
    items: Sequence[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class TableCell:
    """Styles only stress what `text` and `detail` say: Markdown and screen readers have none."""

    text: str
    detail: str = ""
    _: KW_ONLY
    bar: float | None = None
    heat: float | None = None
    """From -1 (orange) through 0 (white) to 1 (blue)."""
    strong: bool = False
    shaded: bool = False
    span: int = 1


@dataclass(frozen=True, slots=True)
class DataTable:
    """The first cell of each row is its heading."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[TableCell]]
    note: str = ""
    _: KW_ONLY
    cards: bool = False
    """On a phone, show each row as a card instead of scrolling the table."""
    even: bool = False
    """Give the columns equal widths, so that those of several tables line up."""


@dataclass(frozen=True, slots=True)
class Quote:
    """Somebody's text. Markdown, which gets pasted into public places, keeps only `about`."""

    about: str
    text: str | None


@dataclass(frozen=True, slots=True)
class Fold:
    """Closed until the reader opens it."""

    summary: str
    blocks: Sequence["Block"]


Block: TypeAlias = (
    Paragraph | Heading | Notes | Facts | Definitions | DataTable | Quote | Fold | Scatter
)


@dataclass(frozen=True, slots=True)
class ReportSection:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, slots=True, kw_only=True)
class Document:
    title: str
    subtitle: str
    finding: Sequence[str]
    opening: Sequence[Block]
    sections: Sequence[ReportSection]
    """Those without blocks are left out."""


_MOST_COLUMNS, _MOST_ROWS = 6, 20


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
    """The shorter side runs across. Of too many names, the first stay, and `kept` says which.

    `cell` takes a label and a group. It gets None for the total over groups, and with
    `all_labels` for the total over labels.
    """
    labels_across = len(labels) < len(groups)
    shown_labels = labels[: _MOST_COLUMNS if labels_across else _MOST_ROWS]
    shown_groups = groups[: _MOST_ROWS if labels_across else _MOST_COLUMNS]
    cuts = [
        f"{len(shown)} of {len(names):,} {noun}"
        for shown, names, noun in [
            (shown_labels, labels, "labels"),
            (shown_groups, groups, "groups"),
        ]
        if len(shown) < len(names)
    ]
    if cuts:
        note = f"Showing {' and '.join(cuts)}: {kept}. {note}".strip()

    by_label = _headed(shown_labels, "All labels" if all_labels else None)
    by_group = _headed(shown_groups, "All rows" if not all_labels else "All groups")
    down, across = (by_group, by_label) if labels_across else (by_label, by_group)
    rows = [
        [TableCell(heading), *(cell(b, a) if labels_across else cell(a, b) for b, _ in across)]
        for a, heading in down
    ]
    corner = "Group" if labels_across else "Label"
    return DataTable(title, [corner, *(heading for _, heading in across)], rows, note)


def _headed(names: Sequence[str], total: str | None) -> list[tuple[str | None, str]]:
    headed: list[tuple[str | None, str]] = [
        (each, name(each)) for each in sorted(names, key=str.casefold)
    ]
    return [*headed, (None, total)] if total else headed
