"""Pretrained models: fetched once, and kept in the user's cache folder."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from fairshot_core.errors import ModelError


def converted_models_folder() -> Path:
    """Where models go once they are converted. Downloads stay in Hugging Face's own cache."""
    chosen = os.environ.get("FAIRSHOT_MODELS")
    return Path(chosen) if chosen else user_cache_path("fairshot") / "models"


def model_file(repository: str, filename: str) -> Path:
    """One file of a hub model. Only its first use needs the network, and shows a progress bar."""
    if cached := _cached_file(repository, filename):
        return cached
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename))
    # The hub client lets errors of several HTTP libraries through, with no common base.
    except Exception as error:
        raise ModelError(
            f"Cannot download {filename} of the model {repository!r} ({type(error).__name__}). "
            "Check the name and the connection to huggingface.co, or name a local folder."
        ) from error


def reason(error: Exception) -> str:
    """What a library said while it loaded a model, without the stack that may follow."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__


def _cached_file(repository: str, filename: str) -> Path | None:
    """By the cache's documented layout, since the client's own look-up takes 0.2 s to import."""
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    try:
        revision = (folder / "refs" / "main").read_text(encoding="utf-8")
        path = folder / "snapshots" / revision / filename
        return path if path.is_file() else None
    except (OSError, ValueError):
        return None
