"""How well each group and label is served: by an evaluation, or by the pool's own vote."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from fairshot_core.columns import listed
from fairshot_core.duplicates import duplicate_families
from fairshot_core.errors import InputError
from fairshot_core.names import Names
from fairshot_core.records import DEFAULT_ATTRIBUTE, Dataset
from fairshot_core.stats import Cell, Counts
from fairshot_evaluator.curating.neighbours import Neighbours
from fairshot_evaluator.runs.results import Run

_MOST_VOTED_ON = 4000
_LEAST_IN_A_CELL = 30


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


def from_vote(neighbours: Neighbours, seed: int) -> Recalls:
    """Each row is judged without its near copies, which would give its label away."""
    pool = neighbours.pool
    rows = _sample(pool, seed)
    votes = neighbours.left_out(rows, duplicate_families([it.text for it in pool.examples]).numbers)
    judged = [(pool.examples[row], vote) for row, vote in zip(rows, votes, strict=True)]
    return Recalls(
        run=None,
        labels=Counts.from_rows(("all", it.label, vote) for it, vote in judged).cells(),
        attributes={
            name: Counts.from_rows((it.groups.get(name), it.label, y) for it, y in judged).cells()
            for name in pool.attributes
        },
    )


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


def _sample(pool: Dataset, seed: int) -> list[int]:
    """Every row, or in a large pool one share of each cell, topped up in the small ones."""
    share = _MOST_VOTED_ON / len(pool.examples)
    cells = defaultdict(list)
    for row, example in enumerate(pool.examples):
        cells[example.label, frozenset(example.groups.items())].append(row)
    draw = Random(seed).sample
    sizes = (max(_LEAST_IN_A_CELL, round(share * len(rows))) for rows in cells.values())
    drawn = (draw(it, min(len(it), size)) for it, size in zip(cells.values(), sizes, strict=True))
    return sorted(row for rows in drawn for row in rows)
