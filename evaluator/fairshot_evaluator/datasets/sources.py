"""What the public data sets share: their rows, their downloads, and Hugging Face's file layout."""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import httpx
from filelock import FileLock
from platformdirs import user_cache_path

from fairshot_core.columns import require_column
from fairshot_core.errors import InputError
from fairshot_core.names import tidy_name
from fairshot_core.progress import Progress
from fairshot_core.tables import Table, read_stored

SPLITS = ("train", "dev", "test")

GITHUB_FILES = "https://raw.githubusercontent.com"

UNSPLIT = "row"
"""The key of a file that holds all of the splits. It also starts the ids of its rows."""

_KIB = 1024
_TIMEOUT_SECONDS = 60
_REMEDY = "Check the connection, or fetch the files yourself and name them with --from PATH."

# Of a folder with several formats, only the first is read: the others would be copies.
_SUFFIXES = (".parquet", ".jsonl", ".csv", ".tsv", ".json")
_SPLIT_WORDS = {"train": "train", "test": "test"} | dict.fromkeys(
    ("dev", "val", "valid", "validation"), "dev"
)
_SHARD = re.compile(r"-\d{5}-of-(\d{5})")

log = logging.getLogger(__name__)


class BenchmarkRow(NamedTuple):
    """One row of a prepared data set, with the columns that `fairshot data` writes."""

    id: str
    text: str
    label: str
    group: str

    @property
    def cell(self) -> tuple[str, str]:
        """The row's label and group."""
        return self.label, self.group


Splits: TypeAlias = Mapping[str, Sequence[BenchmarkRow]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Benchmark:
    """A public data set: whom to credit, and how to fetch and read it."""

    name: str
    credit: str
    licence: str
    content_warning: str
    download: Callable[[Progress], Path]
    """Downloads the publisher's files once, and returns their folder."""
    read: Callable[[Path, int], Splits]
    """Reads such a folder or file, given the seed for the rows that are drawn."""

    def prepare(self, source: Path, *, seed: int) -> Splits:
        """Read the publisher's files into train, dev and test, none of them empty."""
        if not source.exists():
            raise InputError(f"{source} does not exist. Correct --from, or omit it to download.")
        splits = self.read(source, seed)
        if empty := [split for split in SPLITS if not splits[split]]:
            raise InputError(
                f"{source} has no usable rows for {' and '.join(empty)}. Give the whole data set."
            )
        return splits


def download_from_github(
    repository: str, commit: str, names: Sequence[str], progress: Progress
) -> Path:
    """Download files of one commit into the user's cache folder, once."""

    def fill(folder: Path) -> None:
        for name in names:
            _fetch(
                f"{GITHUB_FILES}/{repository}/{commit}/{name}", folder / Path(name).name, progress
            )

    return _cached_folder(f"{repository}/{commit}", fill)


def download_from_hub(repository: str) -> Path:
    """Download every Parquet file of a Hugging Face data set, once."""

    def fill(folder: Path) -> None:
        from huggingface_hub import HfApi

        hub = HfApi()
        try:
            listing = hub.list_repo_files(repository, repo_type="dataset")
            names = [name for name in listing if name.endswith(".parquet")]
            for name in names:
                hub.hf_hub_download(repository, name, repo_type="dataset", local_dir=folder)
        # The hub client lets errors of several HTTP libraries through, with no common base.
        except Exception as error:
            raise InputError(
                f"Cannot download the data set {repository} from {hub.endpoint} "
                f"({type(error).__name__}). {_REMEDY}"
            ) from error
        if not names:
            raise InputError(
                f"The data set {repository} has no Parquet files. Export it to Parquet, CSV or "
                "JSON Lines yourself, and name the folder with --from PATH."
            )

    return _cached_folder(repository, fill)


def files_by_split(source: Path) -> dict[str, list[Path]]:
    """Sort a folder's files into splits by their paths. A lone file counts as `UNSPLIT`."""
    if source.is_file():
        return {UNSPLIT: [source]}
    for suffix in _SUFFIXES:
        found: dict[str, list[Path]] = {}
        for path in sorted(source.rglob(f"*{suffix}"), key=Path.as_posix):
            if split := _split_of(path.relative_to(source)):
                found.setdefault(split, []).append(path)
        if found:
            for paths in found.values():
                _check_shards(paths)
            return found
    raise InputError(
        f"{source} has no Parquet, JSON or CSV file with train, dev or test in its name. "
        "Give --from the data set's own folder, or one file with all of its rows."
    )


def read_coded_rows(
    split: str,
    paths: Sequence[Path],
    *,
    text: str,
    label: tuple[str, Sequence[str]],
    group: tuple[str, Sequence[str]],
) -> Iterator[BenchmarkRow]:
    """Read one split's files.

    `label` and `group` each give a column, and the names that its codes 0, 1, ... stand for.
    """
    number = 0
    for path in paths:
        table = read_stored(path, expected=[text, label[0], group[0]])
        texts = _column(table, text)
        for cells in zip(
            texts, _decode_column(table, *label), _decode_column(table, *group), strict=True
        ):
            number += 1
            yield BenchmarkRow(f"{split}-{number}", *cells)


def drop_empty_texts(rows: Sequence[BenchmarkRow]) -> list[BenchmarkRow]:
    """Leave out the rows with no text, with a warning."""
    kept = [row for row in rows if row.text.strip()]
    if empty := len(rows) - len(kept):
        log.warning(f"Skipped {empty:,} of {len(rows):,} rows with no text.")
    return kept


def warn_of_short_cells(
    split: str, rows: Iterable[BenchmarkRow], cells: Sequence[tuple[str, str]], wanted: int
) -> None:
    """Warn if any of the label × group `cells` has fewer rows than `wanted`."""
    counts = Counter(row.cell for row in rows)
    if short := sorted((counts[cell], *cell) for cell in cells if counts[cell] < wanted):
        count, label, group = short[0]
        log.warning(
            f"In {split}, {len(short)} of {len(cells)} label × group cells have fewer than "
            f"{wanted:,} rows, because the source has too few. The smallest is {label} × {group}, "
            f"with {count:,}. No row was repeated to fill them."
        )


def _cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """Return a download's folder, which gets its name only once `fill` has completed."""
    folder = user_cache_path("fairshot") / "data" / name.replace("/", "--")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            partial = Path(f"{folder}.partial")
            partial.mkdir(exist_ok=True)
            fill(partial)
            partial.rename(folder)
    return folder


def _fetch(url: str, path: Path, progress: Progress) -> None:
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as reply:
            if not reply.is_success:
                raise InputError(f"Cannot download {url} (HTTP {reply.status_code}). {_REMEDY}")
            size = math.ceil(int(reply.headers.get("content-length", 0)) / _KIB)
            with progress(f"{path.name} (KiB)", size) as advance, path.open("wb") as file:
                shown = 0
                for chunk in reply.iter_bytes():
                    file.write(chunk)
                    received = math.ceil(reply.num_bytes_downloaded / _KIB)
                    advance(received - shown)
                    shown = received
    except httpx.HTTPError as error:
        raise InputError(f"Cannot download {url} ({type(error).__name__}). {_REMEDY}") from error


def _split_of(path: Path) -> str | None:
    if any(part.startswith(".") for part in path.parts):
        return None
    words = (word for part in reversed(path.parts) for word in re.findall("[a-z]+", part.lower()))
    return next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), None)


def _check_shards(paths: Sequence[Path]) -> None:
    if (shard := _SHARD.search(paths[0].name)) and int(shard[1]) != len(paths):
        raise InputError(
            f"{paths[0]} is one of {int(shard[1])} parts of its split, but {len(paths)} files are "
            "there. Give a folder with each part once."
        )


def _column(table: Table, name: str) -> list[str]:
    at = require_column(table, name, remedy="Give the publisher's own files, unchanged.")
    return [row[at] for row in table.rows]


def _decode_column(table: Table, column: str, names: Sequence[str]) -> list[str]:
    cells = _column(table, column)
    codes = {str(code): name for code, name in enumerate(names)}
    meanings = {}
    for cell in dict.fromkeys(cells):
        if tidy_name(cell) not in codes:
            raise InputError(
                f"{table.place(cells.index(cell))}: {column!r} is {cell[:60]!r}, not a code from 0 "
                f"to {len(names) - 1}. Give the publisher's own files, unchanged."
            )
        meanings[cell] = codes[tidy_name(cell)]
    return [meanings[cell] for cell in cells]
