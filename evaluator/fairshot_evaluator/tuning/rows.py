"""Which rows drive the search, in which order, and which are held out to report on."""

import heapq
import logging
import math
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairshot_core.datasets import TRAIN, split_examples
from fairshot_core.duplicates import duplicate_families
from fairshot_core.errors import InputError
from fairshot_core.names import text_key
from fairshot_core.records import Dataset, Example
from fairshot_evaluator.tuning.evidence import Evidence
from fairshot_selectors.reweighing import Cell, cell_of

FEWEST_ROWS = 24
# How much of the sample is spread evenly over the cells, for the gap. The rest follows the file,
# for F1.
_EVEN_PART = 2 / 3
_ROWS_TO_COMPARE = 300
_STANDARD_ERRORS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Dealt:
    search: Sequence[Example]
    """Wherever this is cut, it is a fair sample of each cell, with more of the thin ones."""
    borrowed: frozenset[int]
    """The positions in `search` of the rows that came from the pool."""
    held_out: Sequence[Example]
    sizes: Mapping[Cell, int]
    """In the whole development file, whose shares F1 is weighted back to."""


def deal(dev: Dataset, evidence: Evidence, *, most_held_out: int, most: int, seed: int) -> Dealt:
    """Near copies stay on one side. A cell that runs out goes on with rows of the pool."""
    examples = dev.examples
    if len({it.label for it in examples}) < 2:
        raise InputError(f"{dev.source} has one label only. Give it rows of every label.")
    share = min(1 / 3, most_held_out / len(examples))
    families = duplicate_families([it.text for it in examples]).numbers
    parts = split_examples(examples, families, {TRAIN: 1 - share, "held out": share}, seed=seed)
    shuffler = random.Random(seed)
    own, held_out = ([examples[at] for at in part] for part in parts.values())
    shuffler.shuffle(own)
    # A repeat is no further evidence.
    own = list({(text_key(it.text), cell_of(it)): it for it in own}.values())
    spare = _spare_rows(dev, own, evidence)
    shuffler.shuffle(spare)
    sizes = Counter(map(cell_of, examples))
    search = _in_turns([*own, *spare], sizes, most)
    if len(search) < FEWEST_ROWS or len(examples) < FEWEST_ROWS or not held_out:
        raise InputError(
            f"{dev.source} has too few distinct rows to compare set-ups on. Label at least "
            f"{3 * FEWEST_ROWS // 2}, and better some hundreds."
        )
    lent = set(map(id, spare))
    return Dealt(
        search=search,
        borrowed=frozenset(at for at, it in enumerate(search) if id(it) in lent),
        held_out=held_out[:most_held_out],
        sizes=sizes,
    )


def _in_turns(examples: Sequence[Example], sizes: Mapping[Cell, int], most: int) -> list[Example]:
    total, places = sum(sizes.values()), Counter[Cell]()
    turns = []
    for at, example in enumerate(examples):
        if (cell := cell_of(example)) in sizes:
            share = _EVEN_PART / len(sizes) + (1 - _EVEN_PART) * sizes[cell] / total
            turns.append(((places[cell] + 0.5) / share, at))
            places[cell] += 1
    return [examples[at] for _, at in heapq.nsmallest(most, turns)]


def _spare_rows(dev: Dataset, own: Sequence[Example], evidence: Evidence) -> list[Example]:
    """The pool's rows that can stand in for new texts: none, if they prove easier than those."""
    pool = evidence.selector.pool.examples
    in_dev = {text_key(it.text) for it in dev.examples}
    relatives = Counter(evidence.families)
    rows = [
        row
        for row, family in enumerate(evidence.families)
        if relatives[family] == 1 and text_key(pool[row].text) not in in_dev
    ]
    if rows and _are_easier(rows, own[:_ROWS_TO_COMPARE], evidence):
        log.warning(
            f"The pool predicts its own rows better than those of {dev.source}, perhaps because "
            "it holds paraphrases. So none of its rows is borrowed for the search."
        )
        return []
    return [pool[row] for row in rows]


def _are_easier(rows: Sequence[int], own: Sequence[Example], evidence: Evidence) -> bool:
    """By the probe's logit for the right label, compared within each cell."""
    pool = evidence.selector.pool
    numbers = {label: number for number, label in enumerate(pool.labels)}
    usual: dict[Cell, list[float]] = defaultdict(list)
    for row in rows:
        example, logits = pool.examples[row], evidence.probe.unseen_logits[row]
        usual[cell_of(example)].append(float(logits[numbers[example.label]] - logits.mean()))
    means = {cell: sum(values) / len(values) for cell, values in usual.items()}
    shortfalls = [
        means[cell_of(it)] - logits[numbers[it.label]]
        for it, logits in zip(own, evidence.of(own)[1], strict=True)
        if cell_of(it) in means
    ]
    if len(shortfalls) < 2:
        return True
    error = np.std(shortfalls, ddof=1) * math.sqrt(1 / len(shortfalls) + 1 / len(rows))
    return bool(np.mean(shortfalls) > _STANDARD_ERRORS * error)
