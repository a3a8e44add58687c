"""What the gates found, as an exit code, as lines and as JSON."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from fairshot_evaluator.reports.terminal import printable


class Status(StrEnum):
    """In the order of their exit codes."""

    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    """One gate, on one run and perhaps one attribute."""

    gate: str
    status: Status
    reason: str
    run: str = ""
    attribute: str | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    reach: str | None = None
    """What the gate could have caught."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class GateReport:
    checks: tuple[Check, ...]

    @property
    def exit_code(self) -> int:
        """0 if all passed or there are none, 2 if any could not be checked, and otherwise 1."""
        return max((list(Status).index(each.status) for each in self.checks), default=0)

    @property
    def warnings(self) -> list[str]:
        return [
            printable(f"{self._subject(each)}: {warning}")
            for each in self.checks
            for warning in each.warnings
        ]

    def lines(self) -> list[str]:
        """Unwrapped, and safe for a terminal. Empty without gates."""
        if not self.checks:
            return []
        lines = [f"Gates: {list(Status)[self.exit_code]}"]
        for each in self.checks:
            lines.append(f"{each.status.upper()} {self._subject(each)}: {each.reason}")
            lines += [f"  {each.reach}"] if each.reach else []
        return list(map(printable, lines))

    def as_json(self) -> dict[str, Any]:
        checks = [
            {"run": each.run, "gate": each.gate, "attribute": each.attribute}
            | {"status": each.status.value, "reason": each.reason, **each.evidence}
            for each in self.checks
        ]
        code = self.exit_code
        return {"passed": not code, "exit_code": code, "checks": checks, "warnings": self.warnings}

    def _subject(self, check: Check) -> str:
        several = len({each.attribute for each in self.checks} - {None}) > 1
        by = f" by {check.attribute}" if several and check.attribute else ""
        return f"{check.run}, {check.gate}{by}"
