"""Counts, lists and users' own words, as they stand in a sentence of a report or a page."""

import re
from collections.abc import Sequence

_LONGEST_NAME = 60
# Control characters, halves of emoji, and the marks that would reorder the words around a text.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e]")
_ISOLATES = re.compile("[\u2066-\u2069]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff]")


def counted(number: int, noun: str) -> str:
    """Write a count with its noun: 1 row, 1,200 rows."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str], most: int = 3, word: str = "and") -> str:
    """Join `items` as in a sentence, and give only a count of those that would exceed `most`."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} others"]
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def name(text: str) -> str:
    """Put a label, group or run on one line. A long one keeps its ends, which tell it apart."""
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 2]}…{text[1 - _LONGEST_NAME // 2 :]}"
    text = _users_text(" ".join(text.split()))
    return f"\u2068{text}\u2069" if _RIGHT_TO_LEFT.search(text) else text


def quoted(text: str) -> str:
    """Put a name in quotation marks."""
    return f"“{name(text)}”"


def excerpt(text: str, limit: int) -> str:
    """Cut a text to `limit` characters, and say so if any were lost."""
    kept = _users_text(text[:limit])
    return kept if len(text) <= limit else f"{kept}… [{len(text):,} characters in all]"


def without_controls(text: str) -> str:
    """Replace the characters that a page cannot hold, or that would reorder its words."""
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def _users_text(text: str) -> str:
    # An isolate of the user's own could end the one that `name` puts around a right-to-left text.
    return _ISOLATES.sub("\ufffd", without_controls(text))
