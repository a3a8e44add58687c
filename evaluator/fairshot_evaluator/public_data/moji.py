"""Moji: the sentiment of tweets, by dialect."""

import logging
import random
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import TypeAlias

from fairshot_core.errors import InputError
from fairshot_core.names import text_key
from fairshot_evaluator.public_data.benchmark import (
    SPLITS,
    Benchmark,
    Row,
    Splits,
    warn_of_short_cells,
)
from fairshot_evaluator.public_data.downloads import hub_parquet_files
from fairshot_evaluator.public_data.hub_files import coded_rows, files_by_split, with_text

Cells: TypeAlias = Mapping[tuple[str, str], list[Row]]

_REPOSITORY = "LabHC/moji"
_LABELS, _DIALECTS = ("sad", "happy"), ("AAE", "SAE")
_CELLS = list(product(_LABELS, _DIALECTS))
_CARD_TOTALS = {
    ("happy", "AAE"): 73_013,
    ("sad", "AAE"): 44_023,
    ("happy", "SAE"): 1_471_427,
    ("sad", "SAE"): 652_913,
}
_ROWS_A_CELL = {"train": 40_000, "dev": 2_000, "test": 2_000}

log = logging.getLogger(__name__)


def _read(source: Path, seed: int) -> Splits:
    """The source's train split has too few sad AAE tweets, so all are pooled and dealt again."""
    cells: Cells = {cell: [] for cell in _CELLS}
    for split, paths in files_by_split(source).items():
        for row in coded_rows(
            split, paths, text="text", label=("label", _LABELS), group=("sa", _DIALECTS)
        ):
            cells[row.cell].append(row)
    splits = _dealt(_checked_against_the_card(cells, source), random.Random(seed))
    for split, rows in splits.items():
        warn_of_short_cells(split, rows, _CELLS, _ROWS_A_CELL[split])
    return splits


def _checked_against_the_card(cells: Cells, source: Path) -> Cells:
    """The card does not say what the codes mean, but its four totals all differ, and so they do."""
    total, published = sum(map(len, cells.values())), sum(_CARD_TOTALS.values())
    if total != published:
        log.warning(
            f"{source} has {total:,} rows, not the full {published:,}, so its codes cannot be "
            "checked. They are read as: label 0 sad, 1 happy; sa 0 AAE, 1 SAE."
        )
        return cells
    for labels, dialects in product((_LABELS, _LABELS[::-1]), (_DIALECTS, _DIALECTS[::-1])):
        renamed = dict(zip(product(labels, dialects), cells.values(), strict=True))
        if {cell: len(rows) for cell, rows in renamed.items()} == _CARD_TOTALS:
            if (labels, dialects) != (_LABELS, _DIALECTS):
                log.warning(
                    f"The card's totals show that in {source}, label 0 is {labels[0]} and sa 0 is "
                    f"{dialects[0]}. The codes are read that way."
                )
            return renamed
    raise InputError(
        f"However its codes are read, {source} does not have the totals by label and dialect that "
        f"the card of {_REPOSITORY} gives. Delete it and download it again."
    )


def _dealt(cells: Cells, chance: random.Random) -> dict[str, list[Row]]:
    splits: dict[str, list[Row]] = {split: [] for split in SPLITS}
    taken: set[str] = set()
    # A text that is in several cells goes to the one that can least spare it.
    for label, dialect in sorted(_CELLS, key=lambda cell: len(cells[cell])):
        drawn = _draw(with_text(cells[label, dialect]), taken, chance)
        drawn = [row._replace(label=label, group=dialect) for row in drawn]
        # Train gives way first, but keeps at least half of a very short cell.
        test, dev = (min(_ROWS_A_CELL[split], len(drawn) // 4) for split in ("test", "dev"))
        splits["test"] += drawn[:test]
        splits["dev"] += drawn[test : test + dev]
        splits["train"] += drawn[test + dev :]
    for rows in splits.values():
        chance.shuffle(rows)
    return splits


def _draw(rows: Sequence[Row], taken: set[str], chance: random.Random) -> list[Row]:
    """Enough rows for one cell, with texts that are not yet in `taken`, which gains them."""
    wanted = sum(_ROWS_A_CELL.values())
    drawn: list[Row] = []
    for row in chance.sample(rows, len(rows)):
        if len(drawn) == wanted:
            break
        if (key := text_key(row.text)) not in taken:
            taken.add(key)
            drawn.append(row)
    return drawn


BENCHMARK = Benchmark(
    name="moji",
    credit=(
        "Tweets from Blodgett, Green and O'Connor's TwitterAAE (EMNLP 2016), with Elazar and "
        f"Goldberg's sentiment task (EMNLP 2018). https://huggingface.co/datasets/{_REPOSITORY}"
    ),
    licence="none is stated. Check that your use is allowed, and do not pass the files on.",
    content_warning=(
        "unfiltered tweets, with profanity and slurs. The dialect is a model's estimate, "
        "not the author's identity."
    ),
    download=lambda progress: hub_parquet_files(_REPOSITORY),
    read=_read,
)
