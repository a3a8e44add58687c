"""Static embedders, which look a text's tokens up in a table and take their mean (model2vec).

The built-in `static` one is distilled from the default embedder, with no torch and no other
download. Each token gets the default model's vector for that token alone, centred and weighted by
rarity, with no PCA. The weighting was chosen on the development splits of the four data sets in
docs/results.md.
"""

import json
import logging
import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fairshot_core.errors import ModelError
from fairshot_core.pretrained import ensure_converted, error_summary
from fairshot_selectors.embedders import minilm
from fairshot_selectors.embedders.base import LazyEmbedder, Vectors, clip_for_tokenizer

if TYPE_CHECKING:
    from model2vec_rs import StaticModel

# model2vec's default. It holds for a model that has no limit too, so that no text takes long.
MAX_TOKENS = 512

# Raise the number whenever the same teacher would give another table.
DISTILLED = "all-MiniLM-L6-v2-static-v1"

_RESERVED = re.compile(r"\[\w+\]")
# Fixed, because int8 scales are set by the whole batch.
_BATCH_TOKENS = 64
# Under Zipf's law, model2vec's default weighting (SIF at 1e-4) halves the word of about this rank.
_HALF_WEIGHT_RANK = 1000
_SYMBOL_RANK = 30

log = logging.getLogger(__name__)


class StaticEmbedder(LazyEmbedder["StaticModel"]):
    """Runs a model2vec model."""

    instant = True

    def __init__(self, identity: str, fetch: Callable[[], Path]) -> None:
        """`fetch` returns the model's folder, and is called on first use."""
        super().__init__(identity)
        self._fetch = fetch

    def _load_model(self) -> "StaticModel":
        from model2vec_rs import StaticModel

        folder = self._folder
        try:
            return StaticModel.from_pretrained(folder, normalize=False)
        # The library does not say what it raises.
        except Exception as error:
            raise ModelError(
                f"Cannot load the model2vec embedder in {folder} ({error_summary(error)}). "
                "Download or save the model again."
            ) from error

    def _encode(self, model: "StaticModel", texts: Sequence[str]) -> Vectors:
        limit = min(model.max_length or MAX_TOKENS, MAX_TOKENS)
        # One text a call, since a list would start a pool of threads.
        vectors = np.array([model.encode(clip_for_tokenizer(text, limit), limit) for text in texts])
        # Texts with no known token are alike, as they are to a model that reads them as [UNK].
        vectors[~vectors.any(axis=1)] = 1
        return vectors

    def _tokenizer_of(self, model: "StaticModel") -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self._folder / "tokenizer.json"))

    @cached_property
    def _folder(self) -> Path:
        return self._fetch()


def distilled_folder() -> Path:
    """Return the folder of the `static` embedder, which is distilled if it is missing."""
    return ensure_converted(DISTILLED, _distil)


def _distil(folder: Path) -> None:
    from safetensors.numpy import save

    teacher = minilm.load_int8()
    log.warning("Distilling the static embedder. That happens once, and takes up to a minute.")
    tokenizer = teacher.tokenizer
    tokens = [tokenizer.id_to_token(number) for number in range(tokenizer.get_vocab_size())]
    used = np.flatnonzero([not _RESERVED.fullmatch(token) for token in tokens])
    vectors = _token_vectors(teacher, used)
    # model2vec centres by PCA. Without its rotation, which rounding can change, the tables of two
    # machines are near enough to share an index.
    vectors -= vectors.mean(axis=0)
    steps = np.abs(vectors).max(axis=1) / 127
    table = np.zeros((len(tokens), vectors.shape[1]), dtype=np.int8)
    weights = np.zeros(len(tokens), dtype=np.float32)
    table[used] = np.rint(vectors / steps[:, None])
    weights[used] = steps * _sif_weights([tokens[number] for number in used])

    tokenizer.no_truncation()
    config = {"model_type": "model2vec", "normalize": True, "max_length": MAX_TOKENS}
    (folder / "model.safetensors").write_bytes(save({"embeddings": table, "weights": weights}))
    (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")


def _token_vectors(teacher: minilm.OnnxModel, numbers: NDArray[np.intp]) -> Vectors:
    """Embed each token as a text of its own."""
    first, last = teacher.tokenizer.encode("").ids
    ids = np.stack([np.full_like(numbers, first), numbers, np.full_like(numbers, last)], axis=1)
    batches = [ids[at : at + _BATCH_TOKENS] for at in range(0, len(ids), _BATCH_TOKENS)]
    return np.concatenate(minilm.map_in_threads(partial(minilm.mean_vectors, teacher), batches))


def _sif_weights(tokens: Sequence[str]) -> NDArray[np.float64]:
    """Weigh tokens by smooth inverse frequency, with a rank standing in for the frequency.

    BERT's vocabulary lists words by frequency, but its single characters by code point.
    Punctuation, digits and ASCII letters are taken as common, and other letters as rare: in Chinese
    they are the words.
    """
    words = np.array([len(token) > 1 for token in tokens])
    letters = np.array([token.isalpha() and not token.isascii() for token in tokens])
    ranks = np.where(words, np.cumsum(words), np.where(letters, len(tokens), _SYMBOL_RANK))
    weights: NDArray[np.float64] = ranks / (ranks + _HALF_WEIGHT_RANK)
    return weights
