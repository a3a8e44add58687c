"""What every baseline shares: the rows that it learns from, and how a model is chosen.

No text is in more than one of the training, development and test rows.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fairshot_core.datasets import TRAIN, split_examples
from fairshot_core.errors import InputError
from fairshot_core.names import text_key
from fairshot_core.records import Dataset, Example
from fairshot_core.stats import Counts, largest_gap, macro_f1
from fairshot_core.stats.metrics import chance_macro_f1

_DEV_SHARE = 0.15
_MAX_DEV_ROWS = 10_000

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainDevSplit:
    """The rows that a model learns from, and those that it is chosen on."""

    train: Dataset
    """Its `labels` are those that it has rows of, two or more."""
    dev: Dataset


@dataclass(frozen=True, slots=True, kw_only=True)
class FittedBaseline:
    """A baseline that has learnt."""

    predict: Callable[[Sequence[str]], list[str]]
    """Labels texts. It sees nothing else, so no test label or group can leak in."""
    settings: Mapping[str, Any]
    """What was given and what was chosen, to be saved with the run."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DevScore:
    """How a candidate model does on the development rows."""

    macro_f1: float
    chance_macro_f1: float
    one_minus_gap: float | None
    """The lowest over the attributes, without the cells that are too small to steer by."""

    @property
    def fair_score(self) -> float:
        """Macro-F1's lead over chance, times 1-GAP.

        A constant answer is perfectly even but has no lead, so any model with a lead beats it.
        """
        lead = self.macro_f1 - self.chance_macro_f1
        return lead if lead <= 0 or self.one_minus_gap is None else lead * self.one_minus_gap

    def as_settings(self) -> dict[str, float | None]:
        """Return the figures that are saved with the run."""
        return {"dev_macro_f1": self.macro_f1, "dev_one_minus_gap": self.one_minus_gap}


def split_pool(pool: Dataset, dev: Dataset | None, *, seed: int) -> TrainDevSplit:
    """Split off the development rows: `dev`, or a part of the pool, even over label and group."""
    train, dev = _hold_out(pool, seed) if dev is None else (without_texts(pool, dev), dev)
    present = {example.label for example in train.examples}
    if len(present) < 2:
        raise InputError(
            f"The rows of {pool.source} that are left for training all have one label. "
            "Add rows with the other labels."
        )
    labels = tuple(label for label in pool.labels if label in present)
    return TrainDevSplit(train=replace(train, labels=labels), dev=dev)


def without_texts(dataset: Dataset, other: Dataset) -> Dataset:
    """Drop the rows whose text is in `other`, whatever its case, spacing or Unicode form."""
    taken = text_keys(other)
    kept = tuple(example for example in dataset.examples if text_key(example.text) not in taken)
    if not kept:
        raise InputError(
            f"Every text of {dataset.source} is also in {other.source}. A baseline learns, is "
            "chosen and is measured on separate rows: `fairshot split` makes such files."
        )
    if shared := len(dataset.examples) - len(kept):
        log.warning(
            f"Left out {shared:,} of the {len(dataset.examples):,} rows of {dataset.source}, "
            f"whose text is also in {other.source}."
        )
    return replace(dataset, examples=kept)


def score_dev(dev: Dataset, predicted: Sequence[str], *, min_support: int) -> DevScore:
    """Score a model's predictions for the development rows."""

    def counts(attribute: str) -> Counts:
        rows = zip(dev.examples, predicted, strict=True)
        return Counts.from_rows(
            (example.groups.get(attribute), example.label, prediction)
            for example, prediction in rows
        )

    everyone = counts("")
    gaps = [_supported_gap(counts(attribute), min_support) for attribute in dev.attributes]
    return DevScore(
        macro_f1=macro_f1(everyone) or 0.0,
        chance_macro_f1=chance_macro_f1(everyone) or 0.0,
        one_minus_gap=min((1 - gap for gap in gaps if gap is not None), default=None),
    )


def text_keys(dataset: Dataset) -> set[str]:
    """Return the `text_key` of every row."""
    return {text_key(example.text) for example in dataset.examples}


def label_numbers(dataset: Dataset) -> list[int]:
    """Return each row's label as its position in `dataset.labels`."""
    numbers = {label: number for number, label in enumerate(dataset.labels)}
    return [numbers[example.label] for example in dataset.examples]


def texts_of(examples: Sequence[Example]) -> list[str]:
    """Return each example's text."""
    return [example.text for example in examples]


def _hold_out(pool: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    first: dict[str, int] = {}
    copies = [
        first.setdefault(text_key(example.text), row) for row, example in enumerate(pool.examples)
    ]
    share = min(_DEV_SHARE, _MAX_DEV_ROWS / len(pool.examples))
    parts = split_examples(pool.examples, copies, {TRAIN: 1 - share, "dev": share}, seed=seed)
    if len({pool.examples[row].label for row in parts["dev"]}) < 2:
        raise InputError(
            f"{pool.source} has too few rows to hold some of two labels out for choosing the "
            "model. Add rows, or name development rows with --dev FILE."
        )
    return _subset(pool, parts[TRAIN]), _subset(pool, parts["dev"])


def _subset(dataset: Dataset, rows: Iterable[int]) -> Dataset:
    return replace(dataset, examples=tuple(dataset.examples[row] for row in rows))


def _supported_gap(counts: Counts, min_support: int) -> float | None:
    """Find the largest gap among cells of `min_support` rows, or else among all cells.

    In a cell of four rows, one answer moves the gap by 25 points, and would pick the model.
    """
    large = {(cell.group, cell.label) for cell in counts.cells() if cell.support >= min_support}
    steady = Counts.from_tallies(tally for tally in counts.tallies if tally[:2] in large)
    gap = largest_gap(steady) or largest_gap(counts)
    return None if gap is None else gap.size
