"""An analysis, with what a reader must know of the data behind it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from fairshot_core.columns import listed
from fairshot_evaluator.positionality.analysis import Analysis
from fairshot_evaluator.positionality.reading.ratings import Ratings
from fairshot_evaluator.positionality.reading.scale import Numbering, Scale

_FEW_ITEMS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Provenance:
    """What the ratings cannot say of themselves."""

    collection: Mapping[str, str]
    """How the ratings were collected, by topic."""
    label_points: Collection[float]
    """Where labels lie on the ratings' own scale, if an export says so."""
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
    asked: Scale
    """What the flags said of labels."""
    failed_calls: int = 0
    ungrouped: Sequence[str] = ()
    """Strategies that choose shots by an item's group, where no item had one."""

    @property
    def columns_used(self) -> str:
        """They may have been found by their names alone."""
        columns, at = self.ratings.table.columns, self.ratings.positions
        return (
            f"Items are in “{columns[at.item]}”, annotators in “{columns[at.annotator]}” and "
            f"ratings in “{columns[at.rating]}”."
        )

    def mappings(self) -> Iterator[tuple[str, str]]:
        """The columns that were turned into numbers in the same way, and how."""
        columns: dict[str, list[str]] = {str(self.numbering): ["ratings"]}
        for target in self.analysis.targets:
            columns.setdefault(str(target.numbering), []).append(target.name)
        for mapping, names in columns.items():
            yield ", ".join(names), mapping

    def _numberings(self) -> list[Numbering]:
        return [self.numbering, *(target.numbering for target in self.analysis.targets)]

    def _is_significant_on_few_items(self) -> bool:
        analysis = self.analysis
        return any(
            it.items < _FEW_ITEMS and analysis.is_significant(it)
            for group in chain([analysis.everyone], *analysis.categories.values())
            for it in group.alignments.values()
        )

    def cautions(self) -> Iterator[str]:
        if any(it.basis == "wording" for it in self._numberings()):
            yield (
                "The order of some words was guessed, as stated with the figures. "
                "If it is wrong, set it with --label-value LABEL=NUMBER."
            )
        if unused := self.asked.unused(self._numberings()):
            yield (
                f"--label-value had no effect for {listed(unused, 5)}. Check the spelling. Numbers "
                "are recoded only in a column whose values are all named."
            )
        for strategy in self.ungrouped:
            yield (
                f"“{strategy}” chooses shots by an item’s group, and no item had one. Its figures "
                "are those of a strategy that ignores groups."
            )
        if self._is_significant_on_few_items():
            yield (
                f"Some significant r rests on fewer than {_FEW_ITEMS} items. So few often match "
                "by chance on a scale with few points, and p is then too small."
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
