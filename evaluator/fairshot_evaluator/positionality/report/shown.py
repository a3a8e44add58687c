"""The part of an analysis that rests on enough people to be shown. Sections see no other."""

from collections.abc import Iterator
from dataclasses import replace

from fairshot_evaluator.positionality.analysis import Alignment, Analysis, Comparison, Group
from fairshot_evaluator.positionality.stats.matched import Difference
from fairshot_evaluator.positionality.stats.panel import Undefined
from fairshot_evaluator.wording import counted


class Shown:
    def __init__(self, analysis: Analysis, fewest: int) -> None:
        self.fewest = fewest
        self._too_few = Undefined(f"fewer than {fewest} annotators on these items")
        self.everyone = self._kept([analysis.everyone])
        categories = {name: self._kept(groups) for name, groups in analysis.categories.items()}
        self.hidden = {
            name: len(groups) - len(categories[name])
            for name, groups in analysis.categories.items()
        }
        names = {(name, it.name) for name, groups in categories.items() for it in groups}
        self.analysis = replace(
            analysis,
            categories=categories,
            comparisons=[
                self._comparison(it)
                for it in analysis.comparisons
                if all((it.category, group) in names for group in it.groups)
            ],
        )

    def omissions(self) -> Iterator[str]:
        if hidden := sum(self.hidden.values()):
            yield (
                f"This report leaves out {counted(hidden, 'group')} of fewer than {self.fewest} "
                "people, who might be recognised."
            )

    def _kept(self, groups: list[Group]) -> list[Group]:
        return [
            replace(it, alignments={at: self._alignment(a) for at, a in it.alignments.items()})
            for it in groups
            if it.people >= self.fewest
        ]

    def _alignment(self, alignment: Alignment) -> Alignment:
        if 0 < alignment.annotators < self.fewest:
            shift = alignment.shift and self._too_few
            return replace(alignment, correlation=self._too_few, shift=shift)
        return alignment

    def _comparison(self, comparison: Comparison) -> Comparison:
        found = comparison.difference
        if isinstance(found, Difference) and min(found.annotators) < self.fewest:
            return replace(comparison, difference=self._too_few)
        return comparison
