"""Fetching a publisher's files into the user's cache folder, once."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import httpx
from filelock import FileLock
from platformdirs import user_cache_path

from fairshot_core.errors import InputError
from fairshot_core.progress import Progress

GITHUB_FILES = "https://raw.githubusercontent.com"

_KIB = 1024
_TIMEOUT_SECONDS = 60
_REMEDY = "Check the connection, or fetch the files yourself and name them with --from PATH."


def github_files(repository: str, commit: str, names: Sequence[str], progress: Progress) -> Path:
    def fill(folder: Path) -> None:
        for name in names:
            _fetch(
                f"{GITHUB_FILES}/{repository}/{commit}/{name}", folder / Path(name).name, progress
            )

    return _cached(f"{repository}/{commit}", fill)


def hub_parquet_files(repository: str) -> Path:
    """Every Parquet file of a Hugging Face data set. Its client draws the progress bars."""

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

    return _cached(repository, fill)


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The folder gets its name only when it is complete, so a broken download is never read."""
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
