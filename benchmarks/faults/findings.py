"""What was seen during one fault: a row of the table."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

_HEADER = (
    *("Fault", "Requests", "Failed cleanly", "Feedback", "Rows lost", "Unmatched"),
    *("Slowest, s", "Back in, s", "Peak MiB", "Result"),
)


@dataclass
class Findings:
    fault: str
    excused: Collection[str] = ()
    """The troubles that this fault may cause to anyone."""
    requests: int = 0
    failed: int = 0
    acknowledged: int = 0
    rows_lost: int = 0
    unmatched: int = 0
    """Acknowledged feedback whose prediction's row was lost."""
    slowest_seconds: float = 0
    """Of the steady load's classifications."""
    recovery_seconds: float | None = None
    peak_bytes: int = 0
    seen: set[str] = field(default_factory=set)
    troubled_at: float = 0
    problems: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None

    def expect(self, holds: object, otherwise: str) -> None:
        if not holds:
            self.problems[otherwise] += 1

    def take(self, troubles: Collection[str], expected: Collection[str], *, failed: bool) -> None:
        """Count a request. If any troubles are `expected` of it, it must have one of them."""
        self.requests += 1
        self.seen.update(troubles)
        unexpected = [it for it in troubles if it not in expected]
        if unexpected:
            self.troubled_at = time.monotonic()
        unexcused = [it for it in unexpected if it not in self.excused]
        self.problems.update(unexcused)
        self.failed += failed and not unexcused
        self.expect(troubles or not expected, f"an answer in place of {' or '.join(expected)}")

    def cells(self) -> list[str]:
        if self.skipped:
            return [self.fault, *[""] * (len(_HEADER) - 2), "skipped"]
        counts = self.requests, self.failed, self.acknowledged, self.rows_lost, self.unmatched
        slowest = f"{self.slowest_seconds:.1f}"
        back = "" if self.recovery_seconds is None else f"{self.recovery_seconds:.1f}"
        peak, result = f"{self.peak_bytes / 2**20:,.0f}", "FAILED" if self.problems else "ok"
        return [self.fault, *(f"{it:,}" for it in counts), slowest, back, peak, result]

    def remarks(self) -> list[str]:
        problems = [f"FAILED: {it}" + f" (× {n})" * (n > 1) for it, n in self.problems.items()]
        skipped = [f"skipped, because {self.skipped}"] if self.skipped else []
        return [f"{self.fault}: {it}" for it in (*skipped, *problems, *self.notes)]


def table(found: Sequence[Findings]) -> str:
    """In Markdown, lined up for a terminal."""
    rows = [_HEADER, *(it.cells() for it in found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = [
        [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        for name, *figures in (rows[0], rule, *rows[1:])
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
