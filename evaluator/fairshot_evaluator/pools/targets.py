"""Whom the next labels are for, why, and which of their labels are weak."""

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
    """Labels, attributes and groups are spelt as in the pool."""

    run: str | None
    """The run's name, or None for the pool's vote."""
    labels: Sequence[Cell]
    attributes: Mapping[str, Sequence[Cell]]

    @property
    def source(self) -> str:
        return f"the run {self.run!r}" if self.run else "the pool's leave-one-out vote"


def from_run(run: Run, pool: Dataset) -> Recalls:
    labels = Names(pool.labels)

    def respelt(cells: Iterable[Cell], groups: Names) -> list[Cell]:
        return [
            Cell(label, groups.add(cell.group), cell.hits, cell.support)
            for cell in cells
            if (label := labels.find(cell.label))
        ]

    overall = respelt(run.figures.labels, Names())
    if not overall:
        raise InputError(
            f"The run {run.name!r} has none of the pool's labels, but "
            f"{listed([it.label for it in run.figures.labels], 5)}. Name a run of this task."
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
        groups = Names({it.groups[attribute] for it in pool.examples if attribute in it.groups})
        attributes[attribute] = respelt(run.figures.attributes[name].cells, groups)
    return Recalls(run=run.name, labels=overall, attributes=attributes)


@dataclass(frozen=True, slots=True, kw_only=True)
class Need:
    """One label of the target."""

    label: str
    pool_rows: int
    recall: float | None
    support: int
    """The rows that `recall` is measured on."""
    weight: float
    """From 0 to 1: how much one more row is wanted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """A group, or where there are none, a label."""

    group: tuple[str, str] | None = None
    """Its attribute and its name."""
    label: str | None = None
    why: str
    needs: tuple[Need, ...]
    """In the pool's order of labels."""


@dataclass(frozen=True, slots=True, order=True)
class _Standing:
    recall: float
    rows: int
    error: float
    name: str
    attribute: str
    labels: int


def named_group(asked: str, pool: Dataset, items: Sequence[Item]) -> tuple[str, str]:
    """What `--group NAME` or `--group ATTRIBUTE=NAME` means, in the pool or the file."""
    known: dict[str, Names] = {}
    for pair in dict.fromkeys(
        pair for it in (*pool.examples, *items) for pair in it.groups.items()
    ):
        known.setdefault(pair[0], Names()).add(pair[1])
    if not known:
        raise ConfigError("--group: neither the pool nor the file has groups. Leave it out.")
    prefix, equals, name = asked.partition("=")
    if equals and name_key(prefix) in known:
        asked, known = name, {name_key(prefix): known[name_key(prefix)]}
    found = [(attribute, it) for attribute, names in known.items() if (it := names.find(asked))]
    if not found:
        choices = (name for names in known.values() for name in names)
        raise ConfigError(f"--group: {unknown('group', asked, choices)}")
    if len(found) > 1:
        raise ConfigError(f"--group: write {' or '.join('='.join(it) for it in found)}.")
    return found[0]


def find_target(
    pool: Dataset,
    recalls: Recalls,
    min_support: int,
    named: tuple[str, str] | None = None,
    items: Sequence[Item] = (),
) -> Target:
    """`items` are the unlabelled rows."""
    if named:
        return _group_target(pool, recalls, min_support, named, "It was named with --group.")
    compared = {
        attribute: _group_standings(attribute, cells, min_support)
        for attribute, cells in recalls.attributes.items()
    }
    standings = min((it for it in compared.values() if len(it) > 1), default=None)
    # The vote cannot speak for a group that the pool lacks. An evaluation can.
    if not (standings and recalls.run) and (lacking := _lacking(pool, items, min_support)):
        return _group_target(pool, recalls, min_support, *lacking)
    if standings:
        why = _why(standings, "mean recall", recalls.source)
        worst = standings[0]
        measured = {it.name for it in standings}
        if worst.labels < len(pool.labels):
            why += f" The mean leaves out labels that some group lacks, and is over {worst.labels}."
        groups = {it.groups.get(worst.attribute) for it in pool.examples}
        groups |= {cell.group for cell in recalls.attributes[worst.attribute]}
        if few := sorted(filter(None, groups - measured)):
            why += f" Too few rows to judge by, and perhaps worse off: {listed(few, 5)}."
        return _group_target(pool, recalls, min_support, (worst.attribute, worst.name), why)
    sizes = Counter(pair for it in pool.examples for pair in it.groups.items())
    kinds = Counter(attribute for attribute, _ in sizes)
    if smallest := min(((n, it) for it, n in sizes.items() if kinds[it[0]] > 1), default=None):
        why = (
            f"It has the fewest rows in the pool, {smallest[0]:,}. No two groups have the "
            f"{min_support:,} rows each that it takes to compare them in {recalls.source}."
        )
        return _group_target(pool, recalls, min_support, smallest[1], why)
    return _label_target(pool, recalls)


def _lacking(
    pool: Dataset, items: Sequence[Item], min_support: int
) -> tuple[tuple[str, str], str] | None:
    """The file's largest group among those that the pool has next to no rows of, and why."""
    names = {attribute: Names() for attribute in pool.attributes}
    held, offered = (
        Counter(
            (key, names[key].add(it.groups[key]))
            for it in rows
            for key in names
            if key in it.groups
        )
        for rows in (pool.examples, items)
    )
    for group, rows in offered.most_common():
        if held and held[group] < min_support <= rows:
            return group, (
                f"The file has {rows:,} of its rows and the pool has {held[group]:,}, too few to "
                "serve it or to measure how well it is served."
            )
    return None


def _group_standings(attribute: str, cells: Sequence[Cell], min_support: int) -> list[_Standing]:
    """Worst first. As in an evaluation, the mean is over the labels that every group has."""
    groups: dict[str, dict[str, Cell]] = {}
    for cell in cells:
        groups.setdefault(cell.group, {})[cell.label] = cell
    large = {
        name: own
        for name, own in groups.items()
        if sum(it.support for it in own.values()) >= min_support
    }
    holders = Counter(label for own in large.values() for label in own)
    shared = [label for label, count in holders.items() if count == len(large)]
    return sorted(
        _standing(name, attribute, [own[it] for it in shared or own]) for name, own in large.items()
    )


def _standing(name: str, attribute: str, cells: Sequence[Cell]) -> _Standing:
    # Agresti and Caffo's added hit and miss, so that 3 of 3 is not taken for certain.
    variances = (_steadied(it) * (1 - _steadied(it)) / (it.support + 2) for it in cells)
    error = sqrt(sum(variances)) / len(cells)
    rows = sum(it.support for it in cells)
    return _Standing(fmean(it.recall for it in cells), rows, error, name, attribute, len(cells))


def _why(standings: Sequence[_Standing], measure: str, source: str) -> str:
    worst, *others = standings
    why = f"It has the lowest {measure} in {source}: {worst.recall:.2f} on {worst.rows:,} rows"
    if not others:
        return f"{why}."
    second = others[0]
    why += f", against {second.recall:.2f} for the next, {second.name!r}."
    is_close = second.recall - worst.recall < 1.96 * hypot(worst.error, second.error)
    return f"{why} That difference could be chance." if is_close else why


def _group_target(
    pool: Dataset, recalls: Recalls, min_support: int, group: tuple[str, str], why: str
) -> Target:
    attribute, name = group
    rows = Counter(it.label for it in pool.examples if it.groups.get(attribute) == name)
    cells = {it.label: it for it in recalls.attributes.get(attribute, ()) if it.group == name}
    weights = {
        label: max(
            1 - _steadied(cells.get(label, Cell(label, name, 0, 0))), 1 - rows[label] / min_support
        )
        for label in pool.labels
    }
    return Target(group=group, why=why, needs=_needs(rows, cells, weights))


def _label_target(pool: Dataset, recalls: Recalls) -> Target:
    rows = Counter(it.label for it in pool.examples)
    standings = sorted(_standing(it.label, "", [it]) for it in recalls.labels)
    if absent := [label for label in pool.labels if not rows[label]]:
        worst, why = absent[0], "The pool has no row with it."
    else:
        worst, why = standings[0].name, _why(standings, "recall", recalls.source)
    cells = {it.label: it for it in recalls.labels}
    return Target(
        label=worst,
        why=f"{why} There are no groups to compare.",
        needs=_needs(rows, cells, {label: float(label == worst) for label in pool.labels}),
    )


def _needs(
    rows: Counter[str], cells: Mapping[str, Cell], weights: Mapping[str, float]
) -> tuple[Need, ...]:
    return tuple(
        Need(
            label=label,
            pool_rows=rows[label],
            recall=cells[label].recall if label in cells else None,
            support=cells[label].support if label in cells else 0,
            weight=weight,
        )
        for label, weight in weights.items()
    )


def _steadied(cell: Cell) -> float:
    return (cell.hits + 1) / (cell.support + 2)
