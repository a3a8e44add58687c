"""An analysis, with what a reader must know of the data behind it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fairshot_evaluator.positionality.analysis import Analysis
from fairshot_evaluator.positionality.reading.ratings import Ratings
from fairshot_evaluator.positionality.reading.scale import Numbering


@dataclass(frozen=True, slots=True, kw_only=True)
class Provenance:
    """What the ratings cannot say of themselves."""

    collection: Mapping[str, str]
    """How the ratings were collected, by topic."""
    task: str | None
    design_choices: Mapping[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    ratings: Ratings
    numbering: Numbering
    """That of the ratings."""
    where: Mapping[str, Sequence[str]]
    analysis: Analysis
    provenance: Provenance
    failed_calls: int = 0

    def mappings(self) -> Iterator[tuple[str, str]]:
        """The columns that were turned into numbers in the same way, and how."""
        columns: dict[str, list[str]] = {str(self.numbering): ["ratings"]}
        for target in self.analysis.targets:
            columns.setdefault(str(target.numbering), []).append(target.name)
        for mapping, names in columns.items():
            yield ", ".join(names), mapping

    def _numberings(self) -> list[Numbering]:
        return [self.numbering, *(target.numbering for target in self.analysis.targets)]

    def cautions(self) -> Iterator[str]:
        if any(it.basis == "wording" for it in self._numberings()):
            yield (
                "The order of some words was guessed, as stated with the figures. "
                "If it is wrong, set it with --label-value LABEL=NUMBER."
            )
        items = len(self.ratings.item.values)
        for target in self.analysis.targets:
            if target.missing == items:
                yield f"“{target.name}” has no value for any item, so its r is undefined."
            elif target.missing:
                yield (
                    f"“{target.name}” has no value for {target.missing:,} of {items:,} items, "
                    "which its figures leave out."
                )
            if (self.analysis.everyone.alignments[target.name].r or 0) < 0:
                yield (
                    f"“{target.name}” runs against the ratings as a whole. If its scale points "
                    "the other way, the lowest r is the closest agreement."
                )
