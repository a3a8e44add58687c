"""An embedder that the user names, on the hub or by its folder."""

import json
from collections.abc import Sequence
from hashlib import file_digest, sha256
from pathlib import Path
from threading import Lock

from fairshot_core.errors import ModelError
from fairshot_core.pretrained import model_file
from fairshot_selectors.digests import digest
from fairshot_selectors.embedders.base import Embedder, Vectors
from fairshot_selectors.embedders.sentence import SentenceTransformersEmbedder, prefix_for
from fairshot_selectors.embedders.static import StaticEmbedder


class NamedEmbedder:
    """Runs on model2vec or on sentence-transformers, as the model's files say.

    They are read on first use, so a task that never embeds needs no download.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._is_folder = Path(name).is_dir()
        model = _content_hash(Path(name)) if self._is_folder else name
        self.identity = f"model:{model}:{prefix_for(name) or ''}"
        self._runner: Embedder | None = None
        self._choosing = Lock()

    @property
    def instant(self) -> bool:
        return self._runner is not None and self._runner.instant

    def load(self) -> None:
        self._loaded()

    def embed(self, texts: Sequence[str]) -> Vectors:
        return self._loaded().embed(texts)

    def _loaded(self) -> Embedder:
        with self._choosing:
            if self._runner is None:
                runner = self._choose()
                runner.load()
                self._runner = runner
            return self._runner

    def _choose(self) -> Embedder:
        unreachable = None
        try:
            config = json.loads(self._file("config.json").read_bytes())
            # The library writes the first when it distils, and the second whenever it saves.
            if config.get("model_type") == "model2vec" or "embedding_dtype" in config:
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
        files = [self._file(it) for it in ("tokenizer.json", "model.safetensors", "config.json")]
        return files[-1].parent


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
