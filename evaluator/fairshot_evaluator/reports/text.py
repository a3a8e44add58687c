"""Numbers and users' words, as every report writes them."""

import re
from collections.abc import Sequence

from fairshot_core.stats.bootstrap import Interval

UNDEFINED = "–"

_LONGEST_NAME = 60
# Control characters, halves of emoji, and the marks that would reorder the words around a text.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff]")


def percent(value: float | None) -> str:
    return UNDEFINED if value is None else f"{100 * value:.1f}"


def between(interval: tuple[float, float] | None) -> str:
    return "" if interval is None else f"{percent(interval[0])} to {percent(interval[1])}"


def excerpt(text: str, limit: int) -> str:
    kept = _printable(text[:limit])
    return kept if len(text) <= limit else f"{kept}… [{len(text):,} characters in all]"


def name(text: str) -> str:
    """A label, group or run on one line. Long ones lose their middle, as ends tell them apart."""
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 2]}…{text[1 - _LONGEST_NAME // 2 :]}"
    text = _printable(" ".join(text.split()))
    return f"\u2068{text}\u2069" if _RIGHT_TO_LEFT.search(text) else text


def quoted(text: str) -> str:
    return f"“{name(text)}”"


def listed(items: Sequence[str], most: int = 3, word: str = "and") -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} others"]
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


UNDEFINED_NUMBERS = "-"


def figure(value: float | None, digits: int = 3) -> str:
    return UNDEFINED_NUMBERS if value is None else f"{value:.{digits}f}"


def estimate(value: float | None, interval: Interval | None) -> str:
    if interval is None:
        return figure(value)
    return f"{figure(value)} (95% interval {figure(interval[0])} to {figure(interval[1])})"


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
