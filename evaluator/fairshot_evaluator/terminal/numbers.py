"""Figures, intervals and p-values, as every command shows them."""

from fairshot_core.stats.resampling import Interval

UNDEFINED = "-"


def figure(value: float | None, digits: int = 3) -> str:
    return UNDEFINED if value is None else f"{value:.{digits}f}"


def estimate(value: float | None, interval: Interval | None) -> str:
    if interval is None:
        return figure(value)
    return f"{figure(value)} (95% interval {figure(interval[0])} to {figure(interval[1])})"


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
