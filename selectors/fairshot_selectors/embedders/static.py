"""model2vec models, which look a text's tokens up in a table and take their mean."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fairshot_core.errors import ModelError
from fairshot_core.pretrained import reason
from fairshot_selectors.embedders.base import LazyEmbedder, Vectors, tokenizable

if TYPE_CHECKING:
    from model2vec_rs import StaticModel

# model2vec's default. It holds for a model that has no limit too, so that no text takes long.
MAX_TOKENS = 512


class StaticEmbedder(LazyEmbedder["StaticModel"]):
    instant = True

    def __init__(self, identity: str, fetch: Callable[[], Path]) -> None:
        """`fetch` gives the model's folder."""
        super().__init__(identity)
        self._fetch = fetch

    def _load_model(self) -> "StaticModel":
        from model2vec_rs import StaticModel

        folder = self._fetch()
        try:
            return StaticModel.from_pretrained(folder, normalize=False)
        # The library does not say what it raises.
        except Exception as error:
            raise ModelError(
                f"Cannot load the model2vec embedder in {folder} ({reason(error)}). "
                "Download or save the model again."
            ) from error

    def _encode(self, model: "StaticModel", texts: Sequence[str]) -> Vectors:
        limit = min(model.max_length or MAX_TOKENS, MAX_TOKENS)
        # One text a call, since a list would start a pool of threads.
        vectors = np.array([model.encode(tokenizable(text, limit), limit) for text in texts])
        # Texts with no known token are alike, as they are to a model that reads them as [UNK].
        vectors[~vectors.any(axis=1)] = 1
        return vectors
