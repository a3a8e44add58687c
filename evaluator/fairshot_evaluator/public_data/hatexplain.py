"""HateXplain, by the race that each post is about."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from fairshot_core.errors import InputError
from fairshot_core.progress import Progress
from fairshot_evaluator.public_data.benchmark import Benchmark, Row, Splits
from fairshot_evaluator.public_data.downloads import github_files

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
    try:
        return shape.validate_json(path.read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        place = f" at {'.'.join(map(str, first['loc']))[:100]!r}" if first["loc"] else ""
        raise InputError(
            f"{path} is not in HateXplain's format{place}: {first['msg']}. "
            f"Delete it and download it again from {_REPOSITORY}."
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
