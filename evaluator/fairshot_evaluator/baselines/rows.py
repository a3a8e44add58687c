"""Which rows a baseline learns from and is chosen on. No text is in two roles."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from fairshot_core.datasets import TRAIN, split_examples
from fairshot_core.errors import InputError
from fairshot_core.names import text_key
from fairshot_core.records import Dataset, Example

_DEV_SHARE = 0.15
_MOST_DEV_ROWS = 10_000

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Split:
    train: Dataset
    """Its `labels` are those that it has rows of, two or more."""
    dev: Dataset


def text_keys(dataset: Dataset) -> set[str]:
    return {text_key(example.text) for example in dataset.examples}


def without_texts(dataset: Dataset, other: Dataset) -> Dataset:
    """The rows whose text is not in `other`, whatever its case, spacing or Unicode form."""
    taken = text_keys(other)
    kept = tuple(it for it in dataset.examples if text_key(it.text) not in taken)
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


def split_pool(pool: Dataset, dev: Dataset | None, *, seed: int) -> Split:
    """Without `dev`, a part of the pool is held out, even over label and group."""
    train, dev = _hold_out(pool, seed) if dev is None else (without_texts(pool, dev), dev)
    present = {example.label for example in train.examples}
    if len(present) < 2:
        raise InputError(
            f"The rows of {pool.source} that are left for training all have one label. "
            "Add rows with the other labels."
        )
    labels = tuple(label for label in pool.labels if label in present)
    return Split(train=replace(train, labels=labels), dev=dev)


def _hold_out(pool: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    first: dict[str, int] = {}
    copies = [first.setdefault(text_key(it.text), row) for row, it in enumerate(pool.examples)]
    share = min(_DEV_SHARE, _MOST_DEV_ROWS / len(pool.examples))
    parts = split_examples(pool.examples, copies, {TRAIN: 1 - share, "dev": share}, seed=seed)
    if len({pool.examples[row].label for row in parts["dev"]}) < 2:
        raise InputError(
            f"{pool.source} has too few rows to hold some of two labels out for choosing the "
            "model. Add rows, or name development rows with --dev FILE."
        )
    return _rows(pool, parts[TRAIN]), _rows(pool, parts["dev"])


def _rows(dataset: Dataset, rows: Iterable[int]) -> Dataset:
    return replace(dataset, examples=tuple(dataset.examples[row] for row in rows))


def label_numbers(dataset: Dataset) -> list[int]:
    numbers = {label: number for number, label in enumerate(dataset.labels)}
    return [numbers[example.label] for example in dataset.examples]


def texts_of(examples: Sequence[Example]) -> list[str]:
    return [example.text for example in examples]
