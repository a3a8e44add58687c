"""Numbers and users' words, as every report writes them.

Each kind of number has one formatter here, so that it has the same digits wherever it appears.
"""

import unicodedata
from datetime import date
from importlib.metadata import version
from math import floor
from typing import TypeAlias

from fairshot_core.label_sets import NONE
from fairshot_core.words import counted as counted
from fairshot_core.words import excerpt as excerpt
from fairshot_core.words import listed as listed
from fairshot_core.words import name as name
from fairshot_core.words import quoted as quoted
from fairshot_core.words import without_controls as without_controls

UNDEFINED = "–"
"""Stands for a percentage, a ratio or a word that is not known."""
NO_FIGURE = "-"
"""The same among plain fractions and amounts, which programs may read from the terminal."""

_Interval: TypeAlias = tuple[float, float]


def figure(value: float | None, digits: int = 3) -> str:
    """Write a fraction such as an F1 or a recall: 0.812."""
    return NO_FIGURE if value is None else f"{value:.{digits}f}"


def percent(value: float | None) -> str:
    """Write a fraction as a percentage, without the sign and with the digits of `figure`: 81.2."""
    return UNDEFINED if value is None else f"{100 * float(figure(value)):.1f}"


def between(interval: _Interval | None) -> str:
    """Write an interval in percent: 78.0 to 84.4."""
    return "" if interval is None else " to ".join(map(percent, interval))


def estimate(value: float | None, interval: _Interval | None) -> str:
    """Write a fraction with its interval: 0.812 (95% interval 0.780 to 0.844)."""
    if interval is None:
        return figure(value)
    return f"{figure(value)} (95% interval {figure(interval[0])} to {figure(interval[1])})"


def difference(value: float) -> str:
    """Write a change in a fraction, with its sign: +0.031."""
    return f"{value:+.3f}"


def points(tolerance: float) -> str:
    """Write a tolerance in percentage points, unrounded: 10 points."""
    return f"{100 * tolerance:.6g} point{'' if tolerance == 0.01 else 's'}"


def ratio(value: float | None) -> str:
    """Write an impact ratio, rounded down so that one under four fifths never reads 0.800."""
    return UNDEFINED if value is None else figure(floor(1000 * value + 1e-9) / 1000)


def p_value(value: float) -> str:
    """Write a p-value: p = 0.032. A significant one is never rounded up to 0.050."""
    if value < 0.001:
        return "p < 0.001"
    return f"p = {figure(min(value, 0.049) if value < 0.05 else value)}"


def dollars(amount: float | None) -> str:
    """Write a cost, with four decimals under a dollar: $0.0125, $3.20."""
    if amount is None:
        return NO_FIGURE
    return f"${amount:,.4f}" if 0 < amount < 1 else f"${amount:,.2f}"


def duration(seconds: float | None) -> str:
    """Write a latency: 0.250 s."""
    return NO_FIGURE if seconds is None else f"{figure(seconds)} s"


def quoted_labels(cell: str) -> str:
    """Put a row's label, or its set of labels, in quotation marks. An empty set is `none`."""
    return quoted(cell) if cell else NONE


def with_detail(text: str, detail: str) -> str:
    """Put smaller print after its text, where there is only one line for both."""
    return f"{text} ({'; '.join(detail.splitlines())})" if detail else text


def printable(text: str) -> str:
    """Spell out control characters, so that nothing in a user's file can steer the terminal."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text
    )


def written_today() -> str:
    """Say when and by which release a page is written, since it outlives both on paper."""
    return f"Written on {f'{date.today():%d %b %Y}'.lstrip('0')} by Fairshot {version('fairshot')}"
