"""Users' texts as HTML that reads in the right order, whichever way their script runs.

A browser would go by a text's first letter, which may be that of "@user", "RT" or a link. The
dashboard's `common.js` does the same for the texts that it fetches.
"""

import re
from itertools import groupby
from typing import Literal

from markupsafe import Markup, escape

_CHARACTERS_READ = 2000
_ADDRESS = re.compile(r"((?:https?://|www\.)[!-~]+|[\w.+-]{0,64}@\w(?:[\w.-]*\w)?)", re.ASCII)
_RIGHT_TO_LEFT = re.compile(
    "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
)


def direction(text: str) -> Literal["ltr", "rtl"]:
    """Tell which way most of a text's words run, leaving out mentions and links."""
    prose = _ADDRESS.sub(" ", text[:_CHARACTERS_READ]).split()
    words = [word for word in prose if word != "RT" and any(map(str.isalpha, word))]
    turned = sum(1 for word in words if _RIGHT_TO_LEFT.search(word))
    return "rtl" if turned and 2 * turned >= len(words) else "ltr"


def in_reading_order(text: str) -> Markup:
    """Escape `text`, and give each run of lines its direction. Mentions and links stay whole.

    The page must show a `span[dir]` as a block.
    """
    if not _RIGHT_TO_LEFT.search(text):
        return escape(text)
    lines, way = [], direction(text)
    for line in text.splitlines(keepends=True):
        if any(map(str.isalpha, _ADDRESS.sub("", line))):
            way = direction(line)
        lines.append((way, line))
    return Markup().join(
        Markup('<span dir="{}">{}</span>').format(way, _isolated("".join(line for _, line in run)))
        for way, run in groupby(lines, key=lambda each: each[0])
    )


def _isolated(text: str) -> Markup:
    return Markup().join(
        Markup('<bdi dir="ltr">{}</bdi>').format(part) if position % 2 else part
        for position, part in enumerate(_ADDRESS.split(text))
    )
