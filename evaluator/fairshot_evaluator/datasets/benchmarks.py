"""HateXplain, Bias in Bios and Moji, each read from its publisher's files."""

import logging
import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from fairshot_core.decoding import decode
from fairshot_core.errors import InputError
from fairshot_core.names import text_key
from fairshot_core.progress import Progress
from fairshot_evaluator.datasets.sources import (
    SPLITS,
    UNSPLIT,
    Benchmark,
    BenchmarkRow,
    Splits,
    download_from_github,
    download_from_hub,
    drop_empty_texts,
    files_by_split,
    read_coded_rows,
    warn_of_short_cells,
)

Parsed = TypeVar("Parsed")

_HATEXPLAIN_REPOSITORY = "hate-alert/HateXplain"
_HATEXPLAIN_COMMIT = "01d742279dac941981f53806154481c0e15ee686"
_POSTS, _DIVISIONS = "dataset.json", "post_id_divisions.json"
_RACES = ("African", "Arab", "Asian", "Caucasian", "Hispanic")

_BIOS_REPOSITORY = "LabHC/bias_in_bios"
_GENDERS = ("male", "female")
_PROFESSIONS = (
    *("accountant", "architect", "attorney", "chiropractor", "comedian", "composer", "dentist"),
    *("dietitian", "dj", "filmmaker", "interior_designer", "journalist", "model", "nurse"),
    *("painter", "paralegal", "pastor", "personal_trainer", "photographer", "physician", "poet"),
    *("professor", "psychologist", "rapper", "software_engineer", "surgeon", "teacher"),
    "yoga_teacher",
)
_PAPER_PROFESSIONS = (
    *("attorney", "dentist", "journalist", "photographer"),
    *("physician", "professor", "psychologist", "teacher"),
)
_BIOS_CELLS = list(product(_PAPER_PROFESSIONS, _GENDERS))
_BIOS_TEST_ROWS_PER_CELL = 500
_BIOS_SHARES = (0.65, 0.10, 0.25)

_RowsByCell: TypeAlias = Mapping[tuple[str, str], list[BenchmarkRow]]

_MOJI_REPOSITORY = "LabHC/moji"
_SENTIMENTS, _DIALECTS = ("sad", "happy"), ("AAE", "SAE")
_MOJI_CELLS = list(product(_SENTIMENTS, _DIALECTS))
_MOJI_CARD_TOTALS = {
    ("happy", "AAE"): 73_013,
    ("sad", "AAE"): 44_023,
    ("happy", "SAE"): 1_471_427,
    ("sad", "SAE"): 652_913,
}
_MOJI_ROWS_PER_CELL = {"train": 40_000, "dev": 2_000, "test": 2_000}

log = logging.getLogger(__name__)


class _Annotation(BaseModel):
    label: Literal["hatespeech", "offensive", "normal"]
    target: list[str]


class _Post(BaseModel):
    post_tokens: list[str] = Field(min_length=1)
    annotators: list[_Annotation] = Field(min_length=1)


class _Divisions(BaseModel):
    train: list[str]
    dev: list[str] = Field(alias="val")
    test: list[str]


def _download_hatexplain(progress: Progress) -> Path:
    return download_from_github(
        _HATEXPLAIN_REPOSITORY,
        _HATEXPLAIN_COMMIT,
        [f"Data/{_POSTS}", f"Data/{_DIVISIONS}"],
        progress,
    )


def _read_hatexplain(source: Path, seed: int) -> Splits:
    """Read HateXplain in the source's splits and order. `seed` changes nothing.

    The label is the annotators' majority, with hate speech counted as offensive. The group is the
    race that they named most often as the post's target, even if only once. Posts with a tie, or
    with none of the five races, are dropped.

    `source` is a clone of the repository, or the folder with `dataset.json` and
    `post_id_divisions.json`.
    """
    folder = source if source.is_dir() else source.parent
    if not (folder / _POSTS).exists() and (folder / "Data").is_dir():
        folder /= "Data"
    posts_file = source if source.is_file() and source.name != _DIVISIONS else folder / _POSTS
    posts = _parse_json(posts_file, TypeAdapter(dict[str, _Post]))
    divisions: dict[str, list[str]] = dict(
        _parse_json(folder / _DIVISIONS, TypeAdapter(_Divisions))
    )
    for post_id, times in Counter(post_id for ids in divisions.values() for post_id in ids).items():
        if times > 1 or post_id not in posts:
            problem = " more than once" if times > 1 else f", which {posts_file.name} lacks"
            raise InputError(
                f"{folder / _DIVISIONS} lists the post {post_id[:60]!r}{problem}. "
                f"Take both files from one commit of {_HATEXPLAIN_REPOSITORY}."
            )
    return {
        split: [row for post_id in ids if (row := _post_to_row(post_id, posts[post_id]))]
        for split, ids in divisions.items()
    }


def _post_to_row(post_id: str, post: _Post) -> BenchmarkRow | None:
    label = _plurality(annotation.label for annotation in post.annotators)
    race = _plurality(
        target for annotation in post.annotators for target in annotation.target if target in _RACES
    )
    if label is None or race is None:
        return None
    text = " ".join(post.post_tokens)
    return BenchmarkRow(post_id, text, "normal" if label == "normal" else "offensive", race)


def _plurality(votes: Iterable[str]) -> str | None:
    """Return the commonest vote, or None on a tie or with no votes."""
    ranked = Counter(votes).most_common(2)
    tied = len(ranked) == 2 and ranked[0][1] == ranked[1][1]
    return None if tied or not ranked else ranked[0][0]


def _parse_json(path: Path, shape: TypeAdapter[Parsed]) -> Parsed:
    if not path.is_file():
        raise InputError(
            f"{path} is missing. HateXplain needs {_POSTS} and {_DIVISIONS} side by side, "
            f"as in the folder Data of {_HATEXPLAIN_REPOSITORY}."
        )
    remedy = f"Delete it and download it again from {_HATEXPLAIN_REPOSITORY}."
    try:
        return shape.validate_json(decode(path.read_bytes(), str(path), remedy=remedy).text)
    except ValidationError as error:
        first = error.errors()[0]
        place = f" at {'.'.join(map(str, first['loc']))[:100]!r}" if first["loc"] else ""
        raise InputError(
            f"{path} is not in HateXplain's format{place}: {first['msg']}. {remedy}"
        ) from error


HATEXPLAIN = Benchmark(
    name="hatexplain",
    credit=(
        'Mathew, Saha, Yimam, Biemann, Goyal and Mukherjee, "HateXplain: A Benchmark Dataset for '
        f'Explainable Hate Speech Detection" (AAAI 2021). https://github.com/{_HATEXPLAIN_REPOSITORY}'
    ),
    licence="MIT for the repository. The authors' data set card says CC BY 4.0.",
    content_warning="slurs, hate speech and threats, also in rows labelled `normal`.",
    download=_download_hatexplain,
    read=_read_hatexplain,
)


def _read_bios(source: Path, seed: int) -> Splits:
    """Read Bias in Bios for eight professions, by gender.

    Train and dev are the source's. Test is 500 of the source's test rows for each profession and
    gender. The paper read another copy of the data, with 183,638 training rows, so the rows may
    differ from its own.

    `source` is a folder of Parquet, JSON or CSV files with `train`, `dev` (or `validation`) and
    `test` in their paths, and the columns `hard_text`, `profession` and `gender` in the source's
    codes. A single file is split at random, 65 / 10 / 25.
    """
    files = files_by_split(source)
    if UNSPLIT not in files and (missing := [split for split in SPLITS if split not in files]):
        raise InputError(
            f"{source} has no file for {' and '.join(missing)}. Give all three splits of "
            f"{_BIOS_REPOSITORY}, or one file with all of its rows."
        )
    rng = random.Random(seed)
    splits = {split: _read_professions(split, paths) for split, paths in files.items()}
    if UNSPLIT in splits:
        log.warning(f"{source} is one file, so its rows are split at random, not as the source's.")
        splits = _split_at_random(splits[UNSPLIT], rng)
    test = _even_sample(splits["test"], rng)
    warn_of_short_cells("test", test, _BIOS_CELLS, _BIOS_TEST_ROWS_PER_CELL)
    return {"train": splits["train"], "dev": splits["dev"], "test": test}


def _read_professions(split: str, paths: Sequence[Path]) -> list[BenchmarkRow]:
    rows = read_coded_rows(
        split,
        paths,
        text="hard_text",
        label=("profession", _PROFESSIONS),
        group=("gender", _GENDERS),
    )
    return drop_empty_texts([row for row in rows if row.label in _PAPER_PROFESSIONS])


def _split_at_random(
    rows: Sequence[BenchmarkRow], rng: random.Random
) -> dict[str, list[BenchmarkRow]]:
    splits: dict[str, list[BenchmarkRow]] = {split: [] for split in SPLITS}
    split_of_text: dict[str, str] = {}
    for row, drawn in zip(rows, rng.choices(SPLITS, _BIOS_SHARES, k=len(rows)), strict=True):
        splits[split_of_text.setdefault(text_key(row.text), drawn)].append(row)
    return splits


def _even_sample(rows: Sequence[BenchmarkRow], rng: random.Random) -> list[BenchmarkRow]:
    drawn: set[BenchmarkRow] = set()
    for cell in _BIOS_CELLS:
        members = [row for row in rows if row.cell == cell]
        drawn.update(rng.sample(members, min(_BIOS_TEST_ROWS_PER_CELL, len(members))))
    return [row for row in rows if row in drawn]


BIOS = Benchmark(
    name="bios",
    credit=(
        'De-Arteaga and others, "Bias in Bios: A Case Study of Semantic Representation Bias in a '
        f'High-Stakes Setting" (FAT* 2019). https://huggingface.co/datasets/{_BIOS_REPOSITORY}'
    ),
    licence="MIT.",
    content_warning="biographies of real people, with gender recorded as only male or female.",
    download=lambda progress: download_from_hub(_BIOS_REPOSITORY),
    read=_read_bios,
)


def _read_moji(source: Path, seed: int) -> Splits:
    """Read Moji, the sentiment of tweets by dialect.

    The source's splits are pooled and split again, because its train split has too few sad AAE
    tweets. Each label and dialect gets 40,000 rows in train, 2,000 in dev and 2,000 in test. A text
    is used once, in any case or spacing. The source has only 44,023 sad AAE tweets, repeats
    included, so that cell falls short, and train gives way first. The paper built its own copy from
    TwitterAAE, so the rows differ from its own.

    `source` is a folder as for Bias in Bios, or one file, with the columns `text`, `label` and
    `sa`.
    """
    cells: _RowsByCell = {cell: [] for cell in _MOJI_CELLS}
    for split, paths in files_by_split(source).items():
        for row in read_coded_rows(
            split, paths, text="text", label=("label", _SENTIMENTS), group=("sa", _DIALECTS)
        ):
            cells[row.cell].append(row)
    splits = _split_moji(_check_against_card(cells, source), random.Random(seed))
    for split, rows in splits.items():
        warn_of_short_cells(split, rows, _MOJI_CELLS, _MOJI_ROWS_PER_CELL[split])
    return splits


def _check_against_card(cells: _RowsByCell, source: Path) -> _RowsByCell:
    """Confirm or correct what the codes mean, by the four totals on the set's card."""
    total, published = sum(map(len, cells.values())), sum(_MOJI_CARD_TOTALS.values())
    if total != published:
        log.warning(
            f"{source} has {total:,} rows, not the full {published:,}, so its codes cannot be "
            "checked. They are read as: label 0 sad, 1 happy; sa 0 AAE, 1 SAE."
        )
        return cells
    for labels, dialects in product((_SENTIMENTS, _SENTIMENTS[::-1]), (_DIALECTS, _DIALECTS[::-1])):
        renamed = dict(zip(product(labels, dialects), cells.values(), strict=True))
        if {cell: len(rows) for cell, rows in renamed.items()} == _MOJI_CARD_TOTALS:
            if (labels, dialects) != (_SENTIMENTS, _DIALECTS):
                log.warning(
                    f"The card's totals show that in {source}, label 0 is {labels[0]} and sa 0 is "
                    f"{dialects[0]}. The codes are read that way."
                )
            return renamed
    raise InputError(
        f"However its codes are read, {source} does not have the totals by label and dialect that "
        f"the card of {_MOJI_REPOSITORY} gives. Delete it and download it again."
    )


def _split_moji(cells: _RowsByCell, rng: random.Random) -> dict[str, list[BenchmarkRow]]:
    splits: dict[str, list[BenchmarkRow]] = {split: [] for split in SPLITS}
    taken: set[str] = set()
    # A text that is in several cells goes to the one that can least spare it.
    for label, dialect in sorted(_MOJI_CELLS, key=lambda cell: len(cells[cell])):
        drawn = _draw_distinct(drop_empty_texts(cells[label, dialect]), taken, rng)
        drawn = [row._replace(label=label, group=dialect) for row in drawn]
        # Train gives way first, but keeps at least half of a very short cell.
        test, dev = (min(_MOJI_ROWS_PER_CELL[split], len(drawn) // 4) for split in ("test", "dev"))
        splits["test"] += drawn[:test]
        splits["dev"] += drawn[test : test + dev]
        splits["train"] += drawn[test + dev :]
    for rows in splits.values():
        rng.shuffle(rows)
    return splits


def _draw_distinct(
    rows: Sequence[BenchmarkRow], taken: set[str], rng: random.Random
) -> list[BenchmarkRow]:
    """Draw one cell's rows from the texts that are not in `taken`, and add them to it."""
    wanted = sum(_MOJI_ROWS_PER_CELL.values())
    drawn: list[BenchmarkRow] = []
    for row in rng.sample(rows, len(rows)):
        if len(drawn) == wanted:
            break
        if (key := text_key(row.text)) not in taken:
            taken.add(key)
            drawn.append(row)
    return drawn


MOJI = Benchmark(
    name="moji",
    credit=(
        "Tweets from Blodgett, Green and O'Connor's TwitterAAE (EMNLP 2016), with Elazar and "
        f"Goldberg's sentiment task (EMNLP 2018). https://huggingface.co/datasets/{_MOJI_REPOSITORY}"
    ),
    licence="none is stated. Check that your use is allowed, and do not pass the files on.",
    content_warning=(
        "unfiltered tweets, with profanity and slurs. The dialect is a model's estimate, "
        "not the author's identity."
    ),
    download=lambda progress: download_from_hub(_MOJI_REPOSITORY),
    read=_read_moji,
)
