"""What a page is made of. Every string is plain text, which each format escapes for itself."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from fairshot_evaluator.report.page.scatter import Scatter


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: str


@dataclass(frozen=True, slots=True)
class Heading:
    text: str


@dataclass(frozen=True, slots=True)
class Cautions:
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
class Cell:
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
class Table:
    """The first cell of each row is its heading."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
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
    Paragraph | Heading | Cautions | Facts | Definitions | Table | Quote | Fold | Scatter
)


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    title: str
    subtitle: str
    finding: Sequence[str]
    opening: Sequence[Block]
    sections: Sequence[Section]
    """Those without blocks are left out."""
