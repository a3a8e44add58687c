"""Any other embedder, from the hub or a folder, through sentence-transformers."""

import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from fairshot_core.errors import ModelError
from fairshot_selectors.digests import digest
from fairshot_selectors.embedders.base import LazyEmbedder, Vectors, tokenizable
from fairshot_selectors.openmp import allow_several_runtimes

# For text-to-text similarity, e5 was trained with this prefix on both sides.
_E5 = re.compile(r"(?<![a-z0-9])e5-(small|base|large)(?!.*instruct)", re.IGNORECASE)
_E5_PREFIX = "query: "
# For the models that state no limit, or an endless one.
_MAX_TOKENS = 8192


class SentenceTransformersEmbedder(LazyEmbedder[Any]):
    def __init__(self, name: str) -> None:
        self._name = name
        self._prefix = _E5_PREFIX if _E5.search(Path(name).name) else None
        # Its tokenizer is not thread-safe. And faiss lowers OpenMP's thread count in any thread
        # that calls it, which changes the order of torch's sums, and so their last digits.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="embedder")
        model = _content_hash(Path(name)) if Path(name).is_dir() else name
        super().__init__(f"sentence-transformers:{model}:{self._prefix or ''}")

    def _load_model(self) -> Any:
        allow_several_runtimes()
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            raise ModelError(
                f"The embedder {self._name!r} needs sentence-transformers. Run "
                '`pip install ".[sentence-transformers]"` in the Fairshot checkout, '
                "or remove the task's `embedder` to use the default."
            ) from error
        try:
            _limit_torch_on_macos()
            return SentenceTransformer(self._name)
        # The hub client, transformers and torch each raise errors of their own.
        except Exception as error:
            raise ModelError(
                f"Cannot load the embedder {self._name!r} ({type(error).__name__}). Set `embedder` "
                "to a sentence-transformers model's name on huggingface.co, or to its folder, "
                "and check the connection."
            ) from error

    def _encode(self, model: Any, texts: Sequence[str]) -> Vectors:
        return self._thread.submit(self._encode_here, model, texts).result()

    def _encode_here(self, model: Any, texts: Sequence[str]) -> Vectors:
        max_tokens = min(model.max_seq_length or _MAX_TOKENS, _MAX_TOKENS)
        _limit_torch_on_macos()
        vectors: Vectors = model.encode(
            [tokenizable(text, max_tokens) for text in texts],
            prompt=self._prefix,
            # Padding to a batch's length changes the last digits, and so the order of ties.
            batch_size=1,
            show_progress_bar=False,
        )
        return vectors


def _limit_torch_on_macos() -> None:
    """Its OpenMP workers crash there beside faiss's runtime: see `fairshot_selectors.openmp`."""
    if sys.platform == "darwin":
        import torch

        torch.set_num_threads(1)


def _content_hash(folder: Path) -> str:
    """The same for a copy of the folder, and different once the model in it is retrained."""
    hashed = sha256()
    for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*")):
        hidden = "/." in f"/{name}"
        if not hidden and (folder / name).is_file():
            try:
                with (folder / name).open("rb") as file:
                    hashed.update(digest(name) + file_digest(file, "sha256").digest())
            except OSError as error:
                raise ModelError(
                    f"Cannot read the embedder's file {folder / name}: {error.strerror}."
                ) from error
    return hashed.hexdigest()
