"""HateXplain, by the race that each post is about."""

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
    Row,
    Splits,
    coded_rows,
    files_by_split,
    github_files,
    hub_parquet_files,
    warn_of_short_cells,
    with_text,
)

_REPOSITORY = "hate-alert/HateXplain"
_COMMIT = "01d742279dac941981f53806154481c0e15ee686"
_POSTS, _DIVISIONS = "dataset.json", "post_id_divisions.json"
_RACES = ("African", "Arab", "Asian", "Caucasian", "Hispanic")

Parsed = TypeVar("Parsed")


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


def _download(progress: Progress) -> Path:
    return github_files(_REPOSITORY, _COMMIT, [f"Data/{_POSTS}", f"Data/{_DIVISIONS}"], progress)


def _read(source: Path, seed: int) -> Splits:
    """The source's own splits, in its order: nothing is drawn, so `seed` changes nothing."""
    folder = source if source.is_dir() else source.parent
    if not (folder / _POSTS).exists() and (folder / "Data").is_dir():
        folder /= "Data"
    posts_file = source if source.is_file() and source.name != _DIVISIONS else folder / _POSTS
    posts = _parse(posts_file, TypeAdapter(dict[str, _Post]))
    divisions: dict[str, list[str]] = dict(_parse(folder / _DIVISIONS, TypeAdapter(_Divisions)))
    for post_id, times in Counter(it for ids in divisions.values() for it in ids).items():
        if times > 1 or post_id not in posts:
            problem = " more than once" if times > 1 else f", which {posts_file.name} lacks"
            raise InputError(
                f"{folder / _DIVISIONS} lists the post {post_id[:60]!r}{problem}. "
                f"Take both files from one commit of {_REPOSITORY}."
            )
    return {
        split: [row for post_id in ids if (row := _row(post_id, posts[post_id]))]
        for split, ids in divisions.items()
    }


def _row(post_id: str, post: _Post) -> Row | None:
    label = _commonest(each.label for each in post.annotators)
    race = _commonest(it for each in post.annotators for it in each.target if it in _RACES)
    if label is None or race is None:
        return None
    text = " ".join(post.post_tokens)
    return Row(post_id, text, "normal" if label == "normal" else "offensive", race)


def _commonest(votes: Iterable[str]) -> str | None:
    """None on a tie, and with no votes."""
    ranked = Counter(votes).most_common(2)
    tied = len(ranked) == 2 and ranked[0][1] == ranked[1][1]
    return None if tied or not ranked else ranked[0][0]


def _parse(path: Path, shape: TypeAdapter[Parsed]) -> Parsed:
    if not path.is_file():
        raise InputError(
            f"{path} is missing. HateXplain needs {_POSTS} and {_DIVISIONS} side by side, "
            f"as in the folder Data of {_REPOSITORY}."
        )
    remedy = f"Delete it and download it again from {_REPOSITORY}."
    try:
        return shape.validate_json(decode(path.read_bytes(), str(path), remedy=remedy).text)
    except ValidationError as error:
        first = error.errors()[0]
        place = f" at {'.'.join(map(str, first['loc']))[:100]!r}" if first["loc"] else ""
        raise InputError(
            f"{path} is not in HateXplain's format{place}: {first['msg']}. {remedy}"
        ) from error


BENCHMARK = Benchmark(
    name="hatexplain",
    credit=(
        'Mathew, Saha, Yimam, Biemann, Goyal and Mukherjee, "HateXplain: A Benchmark Dataset for '
        f'Explainable Hate Speech Detection" (AAAI 2021). https://github.com/{_REPOSITORY}'
    ),
    licence="MIT for the repository. The authors' data set card says CC BY 4.0.",
    content_warning="slurs, hate speech and threats, also in rows labelled `normal`.",
    download=_download,
    read=_read,
)


_REPOSITORY_BIOS = "LabHC/bias_in_bios"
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


def _read_bios(source: Path, seed: int) -> Splits:
    """Train and dev are the source's, and test is an even sample of the source's."""
    files = files_by_split(source)
    if UNSPLIT not in files and (missing := [split for split in SPLITS if split not in files]):
        raise InputError(
            f"{source} has no file for {' and '.join(missing)}. Give all three splits of "
            f"{_REPOSITORY_BIOS}, or one file with all of its rows."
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


BENCHMARK_BIOS = Benchmark(
    name="bios",
    credit=(
        'De-Arteaga and others, "Bias in Bios: A Case Study of Semantic Representation Bias in a '
        f'High-Stakes Setting" (FAT* 2019). https://huggingface.co/datasets/{_REPOSITORY_BIOS}'
    ),
    licence="MIT.",
    content_warning="biographies of real people, with gender recorded as only male or female.",
    download=lambda progress: hub_parquet_files(_REPOSITORY_BIOS),
    read=_read_bios,
)


Cells: TypeAlias = Mapping[tuple[str, str], list[Row]]

_REPOSITORY_MOJI = "LabHC/moji"
_LABELS, _DIALECTS = ("sad", "happy"), ("AAE", "SAE")
_CELLS_MOJI = list(product(_LABELS, _DIALECTS))
_CARD_TOTALS = {
    ("happy", "AAE"): 73_013,
    ("sad", "AAE"): 44_023,
    ("happy", "SAE"): 1_471_427,
    ("sad", "SAE"): 652_913,
}
_ROWS_A_CELL = {"train": 40_000, "dev": 2_000, "test": 2_000}


def _read_moji(source: Path, seed: int) -> Splits:
    """The source's train split has too few sad AAE tweets, so all are pooled and dealt again."""
    cells: Cells = {cell: [] for cell in _CELLS_MOJI}
    for split, paths in files_by_split(source).items():
        for row in coded_rows(
            split, paths, text="text", label=("label", _LABELS), group=("sa", _DIALECTS)
        ):
            cells[row.cell].append(row)
    splits = _dealt_moji(_checked_against_the_card(cells, source), random.Random(seed))
    for split, rows in splits.items():
        warn_of_short_cells(split, rows, _CELLS_MOJI, _ROWS_A_CELL[split])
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
        f"the card of {_REPOSITORY_MOJI} gives. Delete it and download it again."
    )


def _dealt_moji(cells: Cells, chance: random.Random) -> dict[str, list[Row]]:
    splits: dict[str, list[Row]] = {split: [] for split in SPLITS}
    taken: set[str] = set()
    # A text that is in several cells goes to the one that can least spare it.
    for label, dialect in sorted(_CELLS_MOJI, key=lambda cell: len(cells[cell])):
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


BENCHMARK_MOJI = Benchmark(
    name="moji",
    credit=(
        "Tweets from Blodgett, Green and O'Connor's TwitterAAE (EMNLP 2016), with Elazar and "
        f"Goldberg's sentiment task (EMNLP 2018). https://huggingface.co/datasets/{_REPOSITORY_MOJI}"
    ),
    licence="none is stated. Check that your use is allowed, and do not pass the files on.",
    content_warning=(
        "unfiltered tweets, with profanity and slurs. The dialect is a model's estimate, "
        "not the author's identity."
    ),
    download=lambda progress: hub_parquet_files(_REPOSITORY_MOJI),
    read=_read_moji,
)
