"""Scoring a candidate model on the development rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairshot_core.records import Dataset
from fairshot_core.stats import Counts, largest_gap, macro_f1
from fairshot_core.stats.metrics import chance_macro_f1


@dataclass(frozen=True, slots=True, kw_only=True)
class DevScore:
    macro_f1: float
    chance_macro_f1: float
    one_minus_gap: float | None
    """The lowest over the attributes, without the cells that are too small to steer by."""

    @property
    def fair_merit(self) -> float:
        """Macro-F1's lead over chance, times 1-GAP.

        A constant answer is perfectly even but has no lead, so any model with one beats it.
        """
        lead = self.macro_f1 - self.chance_macro_f1
        return lead if lead <= 0 or self.one_minus_gap is None else lead * self.one_minus_gap

    def as_settings(self) -> dict[str, float | None]:
        return {"dev_macro_f1": self.macro_f1, "dev_one_minus_gap": self.one_minus_gap}


def score_dev(dev: Dataset, predicted: Sequence[str], *, min_support: int) -> DevScore:
    def counts(attribute: str) -> Counts:
        rows = zip(dev.examples, predicted, strict=True)
        return Counts.from_rows((it.groups.get(attribute), it.label, said) for it, said in rows)

    everyone = counts("")
    gaps = [_steady_gap(counts(attribute), min_support) for attribute in dev.attributes]
    return DevScore(
        macro_f1=macro_f1(everyone) or 0.0,
        chance_macro_f1=chance_macro_f1(everyone) or 0.0,
        one_minus_gap=min((1 - gap for gap in gaps if gap is not None), default=None),
    )


def _steady_gap(counts: Counts, min_support: int) -> float | None:
    """In a cell of four rows, one answer moves the gap by 25 points, and would pick the model."""
    large = {(cell.group, cell.label) for cell in counts.cells() if cell.support >= min_support}
    steady = Counts.from_tallies(tally for tally in counts.tallies if tally[:2] in large)
    gap = largest_gap(steady) or largest_gap(counts)
    return None if gap is None else gap.size
