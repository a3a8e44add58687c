"""Words that the terminal and the report share."""

from collections.abc import Callable, Sequence

from fairshot_core.stats.bootstrap import Interval
from fairshot_evaluator.positionality.analysis import Analysis, Comparison
from fairshot_evaluator.positionality.stats.matched import Difference
from fairshot_evaluator.wording import counted

UNDEFINED = "undefined"


def two_places(value: float, *, signed: bool = False) -> str:
    return f"{value:+z.2f}" if signed else f"{value:z.2f}"


def between(interval: Interval | None) -> str:
    return "" if interval is None else f"{two_places(interval[0])} to {two_places(interval[1])}"


def p_text(p: float) -> str:
    return f"{p:.2g}" if p > 1e-99 else "<1e-99"


def higher_first(comparison: Comparison, found: Difference) -> tuple[str, str, Difference]:
    first, second = comparison.groups
    return (first, second, found) if found.size >= 0 else (second, first, found.reversed())


def differences(
    analysis: Analysis, comparisons: Sequence[Comparison], shown: Callable[[str], str] = str
) -> list[str]:
    """A sentence for each pair of groups that differs, the clearest first."""
    found = [
        (it, it.difference)
        for it in comparisons
        if isinstance(it.difference, Difference) and analysis.is_different(it)
    ]
    sentences = []
    for comparison, difference in sorted(found, key=lambda it: it[1].p):
        higher, lower, gap = higher_first(comparison, difference)
        sentences.append(
            f"“{shown(comparison.target)}” is closer to “{shown(higher)}” than to "
            f"“{shown(lower)}” ({shown(comparison.category)}): r is {two_places(gap.r[0])} against "
            f"{two_places(gap.r[1])} on {gap.items:,} shared items, a difference of "
            f"{two_places(gap.size)} (95% interval {between(gap.interval)})."
        )
    return sentences


def no_difference(comparisons: Sequence[Comparison]) -> str:
    tested = sum(isinstance(it.difference, Difference) for it in comparisons)
    if not tested:
        return "No two groups have enough annotators and shared items to be compared."
    return (
        "On shared items with equal numbers of raters, no two groups differ by more than chance "
        f"explains ({counted(tested, 'comparison')}). That does not show that they agree."
    )
