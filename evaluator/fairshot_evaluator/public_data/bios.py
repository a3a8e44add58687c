"""Bias in Bios: eight professions, by gender."""

import logging
import random
from collections.abc import Sequence
from itertools import product
from pathlib import Path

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
from fairshot_evaluator.public_data.hub_files import UNSPLIT, coded_rows, files_by_split, with_text

_REPOSITORY = "LabHC/bias_in_bios"
_GENDERS = ("male", "female")
_PROFESSIONS = (
    *("accountant", "architect", "attorney", "chiropractor", "comedian", "composer", "dentist"),
    *("dietitian", "dj", "filmmaker", "interior_designer", "journalist", "model", "nurse"),
    *("painter", "paralegal", "pastor", "personal_trainer", "photographer", "physician", "poet"),
    *("professor", "psychologist", "rapper", "software_engineer", "surgeon", "teacher"),
    "yoga_teacher",
)
_CHOSEN = (
    *("attorney", "dentist", "journalist", "photographer"),
    *("physician", "professor", "psychologist", "teacher"),
)
_CELLS = list(product(_CHOSEN, _GENDERS))
_TEST_ROWS = 500
_SOURCE_SHARES = (0.65, 0.10, 0.25)

log = logging.getLogger(__name__)


def _read(source: Path, seed: int) -> Splits:
    """Train and dev are the source's, and test is an even sample of the source's."""
    files = files_by_split(source)
    if UNSPLIT not in files and (missing := [split for split in SPLITS if split not in files]):
        raise InputError(
            f"{source} has no file for {' and '.join(missing)}. Give all three splits of "
            f"{_REPOSITORY}, or one file with all of its rows."
        )
    chance = random.Random(seed)
    splits = {split: _chosen_rows(split, paths) for split, paths in files.items()}
    if UNSPLIT in splits:
        log.warning(f"{source} is one file, so its rows are split at random, not as the source's.")
        splits = _dealt(splits[UNSPLIT], chance)
    test = _even_sample(splits["test"], chance)
    warn_of_short_cells("test", test, _CELLS, _TEST_ROWS)
    return {"train": splits["train"], "dev": splits["dev"], "test": test}


def _chosen_rows(split: str, paths: Sequence[Path]) -> list[Row]:
    rows = coded_rows(
        split,
        paths,
        text="hard_text",
        label=("profession", _PROFESSIONS),
        group=("gender", _GENDERS),
    )
    return with_text([row for row in rows if row.label in _CHOSEN])


def _dealt(rows: Sequence[Row], chance: random.Random) -> dict[str, list[Row]]:
    splits: dict[str, list[Row]] = {split: [] for split in SPLITS}
    homes: dict[str, str] = {}
    for row, drawn in zip(rows, chance.choices(SPLITS, _SOURCE_SHARES, k=len(rows)), strict=True):
        splits[homes.setdefault(text_key(row.text), drawn)].append(row)
    return splits


def _even_sample(rows: Sequence[Row], chance: random.Random) -> list[Row]:
    drawn: set[Row] = set()
    for cell in _CELLS:
        members = [row for row in rows if row.cell == cell]
        drawn.update(chance.sample(members, min(_TEST_ROWS, len(members))))
    return [row for row in rows if row in drawn]


BENCHMARK = Benchmark(
    name="bios",
    credit=(
        'De-Arteaga and others, "Bias in Bios: A Case Study of Semantic Representation Bias in a '
        f'High-Stakes Setting" (FAT* 2019). https://huggingface.co/datasets/{_REPOSITORY}'
    ),
    licence="MIT.",
    content_warning="biographies of real people, with gender recorded as only male or female.",
    download=lambda progress: hub_parquet_files(_REPOSITORY),
    read=_read,
)
