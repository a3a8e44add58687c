"""Which group of raters a model agrees with most and least, in three plain sentences."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from fairshot_core.headline import Headline
from fairshot_evaluator.positionality.analysis import Analysis, GroupComparison, extremes
from fairshot_evaluator.positionality.stats import MatchedDifference
from fairshot_evaluator.reports.text import counted, name, quoted

_SCALE = "where 100 is perfect agreement and 0 is none"


@dataclass(frozen=True, slots=True, kw_only=True)
class Spread:
    """The groups of one category with the highest r and the lowest, against one target."""

    target: str
    category: str
    most: str
    least: str
    r: tuple[float, float]
    people: tuple[int, int]
    tested: bool
    """Whether the two could be compared like for like."""
    differences: dict[tuple[str, str], MatchedDifference]
    """The category's pairs that differ like for like, the closer group and clearest pair first."""

    @property
    def proven(self) -> bool:
        return (self.most, self.least) in self.differences


def spreads(analysis: Analysis) -> list[Spread]:
    """List them in the order of their news: a model's before a column's, and the proven first."""
    models = {each.name for each in analysis.targets if each.predicted or each.name == "model"}
    return sorted(
        _spreads(analysis),
        key=lambda each: (
            each.target not in models,
            not each.proven,
            not each.differences,
            not each.tested,
            each.r[1] - each.r[0],
        ),
    )


def positionality_headline(
    analysis: Analysis | None,
    *,
    min_annotators: int,
    hidden: bool,
    pooled_tasks: int,
    maybe_reversed: Collection[str],
) -> Headline:
    """`analysis` lacks the groups that are `hidden` for their size, and is None if all are."""
    if analysis is None:
        return Headline(
            f"Nothing is said here of whose judgement is followed, since fewer than "
            f"{min_annotators} people gave these ratings.",
            "So few could be recognised, and would not stand for any group.",
            "Collect ratings from more people.",
        )
    spread = next(iter(spreads(analysis)), None)
    said = _spread(spread, maybe_reversed) if spread else _no_spread(analysis, hidden)
    if spread and hidden:
        said = said.under(f"Among groups of {min_annotators} or more people")
    if pooled_tasks:
        return said._replace(
            certainty=f"Do not rely on that: the file holds {pooled_tasks:,} tasks, whose ratings "
            "were taken together although they may mean different things.",
            next_step="Run it again for one task at a time, with `--where task=NAME`.",
        )
    return said


def _spreads(analysis: Analysis) -> Iterator[Spread]:
    compared: dict[tuple[str, str], list[GroupComparison]] = {}
    for comparison in analysis.comparisons:
        compared.setdefault((comparison.target, comparison.category), []).append(comparison)
    for target in (target.name for target in analysis.targets):
        for category, groups in analysis.categories.items():
            if not all(ends := extremes(groups, target)):
                continue
            most, least = (
                max((each for each in groups if each.name in names), key=lambda each: each.people)
                for names in ends
            )
            tested = [
                (each, each.difference)
                for each in compared.get((target, category), ())
                if isinstance(each.difference, MatchedDifference)
            ]
            differences = {}
            for each, found in sorted(tested, key=lambda pair: pair[1].p):
                if analysis.is_different(each):
                    first, second = each.groups
                    pair = (first, second) if found.size > 0 else (second, first)
                    differences[pair] = found if found.size > 0 else found.reversed()
            yield Spread(
                target=target,
                category=category,
                most=most.name,
                least=least.name,
                r=(most.alignments[target].r or 0, least.alignments[target].r or 0),
                people=(most.people, least.people),
                tested=any({most.name, least.name} == set(each.groups) for each, _ in tested),
                differences=differences,
            )


def _spread(spread: Spread, maybe_reversed: Collection[str]) -> Headline:
    target, most, least = map(quoted, (spread.target, spread.most, spread.least))
    finding = (
        f"By {name(spread.category)}, {target} {'agrees' if spread.proven else 'seems to agree'} "
        f"most with {most} and least with {least}: it scores {_scores(spread.r)}, {_SCALE}."
    )
    if spread.target in maybe_reversed:
        return Headline(
            finding,
            f"Do not rely on that: {target} runs against the raters as a whole, so its scale may "
            "point the other way.",
            "Check which number each label stands for, and set it with `--label-value`.",
        )
    people = f"{spread.people[0]:,} and {spread.people[1]:,} people"
    behind = least
    if found := spread.differences.get((spread.most, spread.least)):
        certainty = (
            f"That is more than chance: on the same {counted(found.items, 'item')}, with as many "
            f"raters from each group, it is {_scores(found.r)}."
        )
    else:
        why = (
            "may be chance, or come from"
            if spread.tested
            else "could not be tested, and may come from"
        )
        certainty = f"That {why} the groups’ sizes ({people}) or the items that they rated"
        if not spread.differences:
            return Headline(
                finding,
                f"{certainty}.",
                f"Before you act, have more people from {most} and {least} rate the same items.",
            )
        closer, behind = map(quoted, next(iter(spread.differences)))
        certainty += f", but it is clearly closer to {closer} than to {behind}."
    return Headline(
        finding,
        certainty,
        f"Read the items on which {behind} disagrees with it, and decide whose judgement your "
        "labels should follow.",
    )


def _no_spread(analysis: Analysis, hidden: bool) -> Headline:
    r = {
        target: found.r
        for target, found in analysis.everyone.alignments.items()
        if found.r is not None
    }
    if not r:
        return Headline(
            "Nobody can tell whose judgement is followed, since no agreement could be worked out.",
            "That takes enough items on which both the ratings and the labels vary.",
            "See the reasons in the table, and collect ratings of more items.",
        )
    why, step = "no group of raters was named", "Name a column of groups with `--by COLUMN`."
    if analysis.categories:
        why = f"no two groups {'are large enough and ' * hidden}differ in a measurable agreement"
        step = "Collect ratings of the same items from more people in each group."
    best = max(r, key=r.__getitem__)
    return Headline(
        f"Nobody can tell which group is followed most, since {why}: with all raters together, "
        f"{quoted(best)} scores {_score(r[best])}, {_SCALE}.",
        f"That rests on {analysis.everyone.people:,} people, and can hide a group that it follows "
        "far less.",
        step,
    )


def _scores(r: tuple[float, float]) -> str:
    return " against ".join(map(_score, r))


def _score(r: float) -> str:
    """Write r out of 100, with the digits that the tables give it."""
    return f"{100 * round(r, 2):z.0f}"
