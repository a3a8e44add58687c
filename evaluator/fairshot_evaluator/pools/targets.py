"""Choosing the group or label that the next labelled rows should serve, and saying why."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from statistics import fmean

from fairshot_core.columns import listed
from fairshot_core.errors import ConfigError, InputError, unknown
from fairshot_core.names import Names, name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE, Dataset, Item
from fairshot_core.stats import Cell
from fairshot_evaluator.runs.results import Run


@dataclass(frozen=True, slots=True, kw_only=True)
class Recalls:
    """How well each label and group is served, spelt as in the pool."""

    run: str | None
    """The run's name, or None for the pool's vote."""
    labels: Sequence[Cell]
    attributes: Mapping[str, Sequence[Cell]]

    @property
    def source(self) -> str:
        """Where the recalls come from, in words."""
        return f"the run {self.run!r}" if self.run else "the pool's leave-one-out vote"


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelNeed:
    """How much the target needs more rows of one label."""

    label: str
    pool_rows: int
    recall: float | None
    support: int
    """The rows that `recall` is measured on."""
    weight: float
    """From 0 to 1: how much one more row is wanted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LabellingTarget:
    """The group to find texts for, or the label where there are no groups."""

    group: tuple[str, str] | None = None
    """The group's attribute and name."""
    label: str | None = None
    why: str
    needs: tuple[LabelNeed, ...]
    """One for each label, in the pool's order."""


@dataclass(frozen=True, slots=True, order=True)
class _MeanRecall:
    """A group's or label's mean recall, with its standard error. Lower recalls sort first."""

    recall: float
    rows: int
    error: float
    name: str
    attribute: str
    labels: int


def recalls_from_run(run: Run, pool: Dataset) -> Recalls:
    """Take the recalls from an evaluation of the same task that had no failed calls."""
    labels = Names(pool.labels)

    def respell(cells: Iterable[Cell], groups: Names) -> list[Cell]:
        return [
            Cell(label, groups.add(cell.group), cell.hits, cell.support)
            for cell in cells
            if (label := labels.find(cell.label))
        ]

    overall = respell(run.figures.labels, Names())
    if not overall:
        raise InputError(
            f"The run {run.name!r} has none of the pool's labels, but "
            f"{listed([cell.label for cell in run.figures.labels], 5)}. Name a run of this task."
        )
    if run.figures.errors:
        raise InputError(
            f"{run.figures.errors:,} calls of the run {run.name!r} failed, and would count against "
            "their groups. Run the evaluation again to finish it."
        )
    attributes = {}
    for name in run.attributes:
        is_alone = len(run.attributes) == len(pool.attributes) == 1
        unnamed = is_alone and DEFAULT_ATTRIBUTE in (name, *pool.attributes)
        attribute = pool.attributes[0] if unnamed else name
        groups = Names(
            {example.groups[attribute] for example in pool.examples if attribute in example.groups}
        )
        attributes[attribute] = respell(run.figures.attributes[name].cells, groups)
    return Recalls(run=run.name, labels=overall, attributes=attributes)


def resolve_group(asked: str, pool: Dataset, items: Sequence[Item]) -> tuple[str, str]:
    """Find the group that `--group NAME` or `--group ATTRIBUTE=NAME` means."""
    known: dict[str, Names] = {}
    for pair in dict.fromkeys(
        pair for row in (*pool.examples, *items) for pair in row.groups.items()
    ):
        known.setdefault(pair[0], Names()).add(pair[1])
    if not known:
        raise ConfigError("--group: neither the pool nor the file has groups. Leave it out.")
    prefix, equals, name = asked.partition("=")
    if equals and name_key(prefix) in known:
        asked, known = name, {name_key(prefix): known[name_key(prefix)]}
    found = [(key, group) for key, names in known.items() if (group := names.find(asked))]
    if not found:
        choices = (name for names in known.values() for name in names)
        raise ConfigError(f"--group: {unknown('group', asked, choices)}")
    if len(found) > 1:
        raise ConfigError(f"--group: write {' or '.join('='.join(pair) for pair in found)}.")
    return found[0]


def find_target(
    pool: Dataset,
    recalls: Recalls,
    min_support: int,
    named: tuple[str, str] | None = None,
    items: Sequence[Item] = (),
) -> LabellingTarget:
    """Pick the worst-served group, or else the smallest, or with no groups the worst label.

    Args:
        pool: The pool that is to grow.
        recalls: How well each group and label is served.
        min_support: The fewest rows that a group is judged on.
        named: An attribute and a group that the user chose, which settles it.
        items: The unlabelled rows, which may show a group that the pool lacks.
    """
    if named:
        return _group_target(pool, recalls, min_support, named, "It was named with --group.")
    compared = {
        attribute: _rank_groups(attribute, cells, min_support)
        for attribute, cells in recalls.attributes.items()
    }
    ranking = min((ranked for ranked in compared.values() if len(ranked) > 1), default=None)
    # The vote cannot speak for a group that the pool lacks. An evaluation can.
    if not (ranking and recalls.run) and (missing := _find_missing_group(pool, items, min_support)):
        return _group_target(pool, recalls, min_support, *missing)
    if ranking:
        why = _explain_lowest(ranking, "mean recall", recalls.source)
        worst = ranking[0]
        measured = {entry.name for entry in ranking}
        if worst.labels < len(pool.labels):
            why += f" The mean leaves out labels that some group lacks, and is over {worst.labels}."
        groups = {example.groups.get(worst.attribute) for example in pool.examples}
        groups |= {cell.group for cell in recalls.attributes[worst.attribute]}
        if few := sorted(filter(None, groups - measured)):
            why += f" Too few rows to judge by, and perhaps worse off: {listed(few, 5)}."
        return _group_target(pool, recalls, min_support, (worst.attribute, worst.name), why)
    sizes = Counter(pair for example in pool.examples for pair in example.groups.items())
    kinds = Counter(attribute for attribute, _ in sizes)
    if smallest := min(
        ((n, pair) for pair, n in sizes.items() if kinds[pair[0]] > 1), default=None
    ):
        why = (
            f"It has the fewest rows in the pool, {smallest[0]:,}. No two groups have the "
            f"{min_support:,} rows each that it takes to compare them in {recalls.source}."
        )
        return _group_target(pool, recalls, min_support, smallest[1], why)
    return _label_target(pool, recalls)


def _find_missing_group(
    pool: Dataset, items: Sequence[Item], min_support: int
) -> tuple[tuple[str, str], str] | None:
    """Return the file's largest group that the pool has next to no rows of, and why."""
    names = {attribute: Names() for attribute in pool.attributes}
    in_pool, in_file = (
        Counter(
            (key, names[key].add(row.groups[key]))
            for row in rows
            for key in names
            if key in row.groups
        )
        for rows in (pool.examples, items)
    )
    for group, rows in in_file.most_common():
        if in_pool and in_pool[group] < min_support <= rows:
            return group, (
                f"The file has {rows:,} of its rows and the pool has {in_pool[group]:,}, too few "
                "to serve it or to measure how well it is served."
            )
    return None


def _rank_groups(attribute: str, cells: Sequence[Cell], min_support: int) -> list[_MeanRecall]:
    """Rank groups, worst first, by mean recall over the labels that every group has."""
    groups: dict[str, dict[str, Cell]] = {}
    for cell in cells:
        groups.setdefault(cell.group, {})[cell.label] = cell
    large = {
        name: own
        for name, own in groups.items()
        if sum(cell.support for cell in own.values()) >= min_support
    }
    holders = Counter(label for own in large.values() for label in own)
    shared = [label for label, count in holders.items() if count == len(large)]
    return sorted(
        _mean_recall(name, attribute, [own[label] for label in shared or own])
        for name, own in large.items()
    )


def _mean_recall(name: str, attribute: str, cells: Sequence[Cell]) -> _MeanRecall:
    # Agresti and Caffo's added hit and miss, so that 3 of 3 is not taken for certain.
    variances = (
        _smoothed_recall(cell) * (1 - _smoothed_recall(cell)) / (cell.support + 2) for cell in cells
    )
    error = sqrt(sum(variances)) / len(cells)
    rows = sum(cell.support for cell in cells)
    return _MeanRecall(
        fmean(cell.recall for cell in cells), rows, error, name, attribute, len(cells)
    )


def _explain_lowest(ranking: Sequence[_MeanRecall], measure: str, source: str) -> str:
    worst, *others = ranking
    why = f"It has the lowest {measure} in {source}: {worst.recall:.2f} on {worst.rows:,} rows"
    if not others:
        return f"{why}."
    second = others[0]
    why += f", against {second.recall:.2f} for the next, {second.name!r}."
    is_close = second.recall - worst.recall < 1.96 * hypot(worst.error, second.error)
    return f"{why} That difference could be chance." if is_close else why


def _group_target(
    pool: Dataset, recalls: Recalls, min_support: int, group: tuple[str, str], why: str
) -> LabellingTarget:
    attribute, name = group
    rows = Counter(
        example.label for example in pool.examples if example.groups.get(attribute) == name
    )
    cells = {
        cell.label: cell for cell in recalls.attributes.get(attribute, ()) if cell.group == name
    }
    weights = {
        label: max(
            1 - _smoothed_recall(cells.get(label, Cell(label, name, 0, 0))),
            1 - rows[label] / min_support,
        )
        for label in pool.labels
    }
    return LabellingTarget(group=group, why=why, needs=_label_needs(rows, cells, weights))


def _label_target(pool: Dataset, recalls: Recalls) -> LabellingTarget:
    rows = Counter(example.label for example in pool.examples)
    ranking = sorted(_mean_recall(cell.label, "", [cell]) for cell in recalls.labels)
    if absent := [label for label in pool.labels if not rows[label]]:
        worst, why = absent[0], "The pool has no row with it."
    else:
        worst, why = ranking[0].name, _explain_lowest(ranking, "recall", recalls.source)
    cells = {cell.label: cell for cell in recalls.labels}
    return LabellingTarget(
        label=worst,
        why=f"{why} There are no groups to compare.",
        needs=_label_needs(rows, cells, {label: float(label == worst) for label in pool.labels}),
    )


def _label_needs(
    rows: Counter[str], cells: Mapping[str, Cell], weights: Mapping[str, float]
) -> tuple[LabelNeed, ...]:
    return tuple(
        LabelNeed(
            label=label,
            pool_rows=rows[label],
            recall=cells[label].recall if label in cells else None,
            support=cells[label].support if label in cells else 0,
            weight=weight,
        )
        for label, weight in weights.items()
    )


def _smoothed_recall(cell: Cell) -> float:
    return (cell.hits + 1) / (cell.support + 2)
