"""The three sentences that open every report, for a reader who is no statistician."""

from typing import NamedTuple


class Headline(NamedTuple):
    """Three plain sentences that a manager can repeat. None of them needs a glossary."""

    finding: str
    """Who is served worse and on what, in numbers out of 100."""
    certainty: str
    """How sure that is."""
    next_step: str
    """What to do now. A command stands in `backticks`."""


def of_100(share: float) -> str:
    """Write a share as a number out of 100, which is 0 or 100 only if the share is exactly so."""
    rounded = int(100 * share + 0.5 + 1e-9)
    if 0 < share < 1 and rounded in (0, 100):
        return "over 99" if rounded else "under 1"
    return str(rounded)
