"""An embedder that the user names, on the hub or by its folder."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import file_digest, sha256
from pathlib import Path
from threading import Lock
from typing import Any

from fairshot_core.errors import ModelError
from fairshot_core.pretrained import (
    allow_several_runtimes,
    model_file,
    model_revision,
    on_best_device,
)
from fairshot_selectors.digests import digest
from fairshot_selectors.embedders import multilingual
from fairshot_selectors.embedders.base import Embedder, LazyEmbedder, Vectors, clip_for_tokenizer
from fairshot_selectors.embedders.static import StaticEmbedder

_E5 = re.compile(r"(?<![a-z0-9])m?e5[-_ ]?(small|base|large|mistral)", re.IGNORECASE)
# For text-to-text similarity, e5 was trained with one of these on both sides.
_E5_PREFIX = "query: "
_E5_INSTRUCTION = "Instruct: Retrieve semantically similar text.\nQuery: "
_CARD_NAME = re.compile(
    r"^(?:#+ (?:SentenceTransformer based on )?|base_model:\s*(?:- )?)(\S+)$", re.M
)
# For the models that state no limit, or an endless one.
_MAX_TOKENS = 8192


class NamedEmbedder:
    """Runs on ONNX Runtime, model2vec or sentence-transformers, as its name and files say.

    The files are read on first use, so a task that never embeds needs no download.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._is_folder = Path(name).is_dir()
        model = _content_hash(Path(name)) if self._is_folder else name
        self.identity = f"model:{model}:{_e5_prefix(name) or ''}"
        self._runner: Embedder | None = None
        self._lock = Lock()

    @property
    def instant(self) -> bool:
        return self._runner is not None and self._runner.instant

    def load(self) -> None:
        self._get_runner()

    def embed(self, texts: Sequence[str]) -> Vectors:
        return self._get_runner().embed(texts)

    def unread_share(self, text: str) -> float:
        return self._get_runner().unread_share(text)

    def _get_runner(self) -> Embedder:
        with self._lock:
            if self._runner is None:
                runner = self._choose_runner()
                runner.load()
                self._runner = runner
            return self._runner

    def _choose_runner(self) -> Embedder:
        if self._name in multilingual.NAMES and not self._is_folder:
            return multilingual.MultilingualEmbedder(self.identity)
        unreachable = None
        try:
            config = json.loads(self._file("config.json").read_bytes())
            if _is_model2vec(config):
                return StaticEmbedder(self.identity, self._static_folder)
        # sentence-transformers knows other layouts, and short names.
        except ModelError as error:
            unreachable = error
        except (OSError, ValueError, AttributeError):
            pass
        return SentenceTransformersEmbedder(self.identity, self._name, unreachable)

    def _file(self, filename: str) -> Path:
        return Path(self._name, filename) if self._is_folder else model_file(self._name, filename)

    def _static_folder(self) -> Path:
        files = [
            self._file(name) for name in ("tokenizer.json", "model.safetensors", "config.json")
        ]
        return files[-1].parent


class SentenceTransformersEmbedder(LazyEmbedder[Any]):
    """Runs any other transformer, which needs torch."""

    def __init__(self, identity: str, name: str, unreachable: ModelError | None = None) -> None:
        """`unreachable` is the error that left the model's kind in doubt."""
        super().__init__(identity)
        self._name = name
        self._prefix = _e5_prefix(name)
        self._unreachable = unreachable
        # Its tokenizer is not thread-safe. And faiss lowers OpenMP's thread count in any thread
        # that calls it, which changes the order of torch's sums, and so their last digits.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="embedder")

    def _load_model(self) -> Any:
        allow_several_runtimes()
        try:
            import torch
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            remedy = (
                f"The embedder {self._name!r} needs sentence-transformers, unless it is a "
                'model2vec model. Run `pip install ".[sentence-transformers]"` in the Fairshot '
                "checkout, or remove the task's `embedder` to use the default."
            )
            raise ModelError(f"{self._unreachable or ''} {remedy}".lstrip()) from error
        # Left to itself, it fetches the newest weights, whose vectors the saved index lacks.
        pinned = {"revision": commit} if (commit := model_revision(self._name)) else {}
        try:
            _limit_torch_on_macos()
            model = SentenceTransformer(self._name, device="cpu", **pinned)
        # The hub client, transformers and torch each raise errors of their own.
        except Exception as error:
            raise ModelError(
                f"Cannot load the embedder {self._name!r} ({type(error).__name__}). Set `embedder` "
                'to "static", or to a sentence-transformers or model2vec model: its name on '
                "huggingface.co, or its folder. And check the connection."
            ) from error

        def start(device: str) -> Any:
            if device == "cpu":
                return model
            # Loaded anew, since a model that a failing GPU holds in part cannot be moved back.
            on_gpu = SentenceTransformer(self._name, device=device, **pinned)
            self._encode(on_gpu, ["A first run shows whether the kernels load."])
            return on_gpu

        subject = f"The embedder {self._name!r}"
        return on_best_device(start, subject, has_cuda=torch.cuda.is_available)

    def _encode(self, model: Any, texts: Sequence[str]) -> Vectors:
        return self._thread.submit(self._encode_here, model, texts).result()

    def _tokenizer_of(self, model: Any) -> Any:
        from tokenizers import Tokenizer

        wrapped = getattr(model, "tokenizer", None)
        tokenizer = getattr(wrapped, "backend_tokenizer", wrapped)
        if not isinstance(tokenizer, Tokenizer):
            return None
        # A copy, since transformers changes its settings at every call.
        return Tokenizer.from_str(self._thread.submit(tokenizer.to_str).result())

    def _encode_here(self, model: Any, texts: Sequence[str]) -> Vectors:
        max_tokens = min(model.max_seq_length or _MAX_TOKENS, _MAX_TOKENS)
        _limit_torch_on_macos()
        vectors: Vectors = model.encode(
            [clip_for_tokenizer(text, max_tokens) for text in texts],
            prompt=self._prefix,
            # Padding to a batch's length changes the last digits, and so the order of ties.
            batch_size=1,
            show_progress_bar=False,
        )
        return vectors


def _is_model2vec(config: dict[str, Any]) -> bool:
    # The library writes the first when it distils, and the second whenever it saves.
    return config.get("model_type") == "model2vec" or "embedding_dtype" in config


def _e5_prefix(name: str) -> str | None:
    """Return what an e5 model needs before each text. A folder is known by its files too."""
    e5 = next(filter(_E5.search, _model_names(Path(name))), None)
    if e5 is None:
        return None
    return _E5_INSTRUCTION if re.search("instruct|mistral", e5, re.IGNORECASE) else _E5_PREFIX


def _model_names(model: Path) -> Iterator[str]:
    yield model.name
    if model.parent.name == "snapshots":  # In Hugging Face's cache, the folder is a commit.
        yield model.parent.parent.name
    with suppress(OSError, ValueError, AttributeError):
        config = json.loads((model / "config.json").read_bytes())
        if not _is_model2vec(config):
            yield Path(str(config.get("_name_or_path"))).name
            yield from _CARD_NAME.findall((model / "README.md").read_text(encoding="utf-8"))


def _limit_torch_on_macos() -> None:
    """Keep torch to one thread there, as `allow_several_runtimes` explains."""
    if sys.platform == "darwin":
        import torch

        torch.set_num_threads(1)


def _content_hash(folder: Path) -> str:
    """Hash a model's folder. A copy has the same hash, and a retrained model another."""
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
