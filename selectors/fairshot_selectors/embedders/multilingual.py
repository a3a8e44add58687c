"""paraphrase-multilingual-MiniLM-L12-v2 on ONNX Runtime, which needs no torch.

The graph is written from the publisher's checkpoint on first use. It keeps the float32 weights, so
its vectors are those of sentence-transformers, and either can use an index that the other built.
"""

import json
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fairshot_core.config import MULTILINGUAL_EMBEDDER
from fairshot_core.errors import ModelError
from fairshot_core.pretrained import (
    ensure_converted,
    error_summary,
    model_file,
    offers_cuda,
    on_best_device,
    open_session,
)
from fairshot_selectors.embedders.base import (
    LazyEmbedder,
    RecallingTokenizer,
    Vectors,
    clip_for_tokenizer,
)
from fairshot_selectors.embedders.minilm import OnnxModel, in_batches

_SHORT_NAME = MULTILINGUAL_EMBEDDER.partition("/")[2]
NAMES = (MULTILINGUAL_EMBEDDER, _SHORT_NAME)

# Raise the number whenever the same checkpoint would give another graph.
_CONVERTED = f"{_SHORT_NAME}-onnx-v1"
_MAX_TOKENS = 128

log = logging.getLogger(__name__)


class MultilingualEmbedder(LazyEmbedder[OnnxModel]):
    """The embedder for pools that are not in English. It was trained on some fifty languages."""

    def _load_model(self) -> OnnxModel:
        from tokenizers import Tokenizer

        folder = ensure_converted(_CONVERTED, _convert)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.enable_truncation(_MAX_TOKENS)

        def start(device: str) -> OnnxModel:
            # One thread a text: requests, and the texts of a pool, already run side by side.
            session = open_session(folder / "model.onnx", device, threads=1, few_shapes=True)
            model = OnnxModel(RecallingTokenizer(tokenizer), session)
            _text_vector(model, "A first run shows whether the kernels load.")
            return model

        return on_best_device(start, "The multilingual embedder", has_cuda=offers_cuda)

    def _encode(self, model: OnnxModel, texts: Sequence[str]) -> Vectors:
        return in_batches(lambda few: np.array([_text_vector(model, text) for text in few]), texts)

    def _tokenizer_of(self, model: OnnxModel) -> Any:
        return model.tokenizer


def _text_vector(model: OnnxModel, text: str) -> Vectors:
    ids = model.tokenizer.encode(clip_for_tokenizer(text, _MAX_TOKENS)).ids
    [states] = model.session.run(None, {"tokens": np.array(ids, dtype=np.int64)})
    mean: Vectors = states.mean(axis=0)
    return mean


def _convert(folder: Path) -> None:
    from tokenizers import Tokenizer

    from fairshot_selectors.embedders.bert import write_bert

    log.warning("Preparing the multilingual embedder. That happens once, and downloads 480 MB.")
    config, tokenizer, weights = (
        model_file(MULTILINGUAL_EMBEDDER, name)
        for name in ("config.json", "tokenizer.json", "model.safetensors")
    )
    try:
        Tokenizer.from_file(str(tokenizer))
        write_bert(json.loads(config.read_bytes()), weights, folder / "model.onnx")
    except OSError:
        raise
    # A damaged file can fail in any of three libraries, and tokenizers raises plain Exception.
    except Exception as error:
        raise ModelError(
            f"Cannot load the embedder {MULTILINGUAL_EMBEDDER!r} ({error_summary(error)}). "
            f"Delete {weights.parents[2]}, so that it is downloaded again."
        ) from error
    shutil.copyfile(tokenizer, folder / "tokenizer.json")
