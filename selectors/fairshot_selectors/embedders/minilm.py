"""The default embedder: all-MiniLM-L6-v2 in int8 on ONNX Runtime, which needs no torch."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fairshot_core.errors import ModelError
from fairshot_core.hub import model_file
from fairshot_selectors.embedders.base import LazyEmbedder, Vectors, tokenizable

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_WEIGHTS = "onnx/model_quantized.onnx"
_MAX_TOKENS = 256


class _Model(NamedTuple):
    tokenizer: Any
    session: Any


class MiniLMEmbedder(LazyEmbedder[_Model]):
    def __init__(self) -> None:
        super().__init__(f"onnxruntime:{_REPOSITORY}/{_WEIGHTS}")

    def _load_model(self) -> _Model:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports its use to its makers.
        import onnxruntime
        from tokenizers import Tokenizer

        vocabulary = model_file(_REPOSITORY, "tokenizer.json")
        weights = model_file(_REPOSITORY, _WEIGHTS)
        # One thread a text: requests, and the texts of a pool, already run side by side.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            tokenizer = Tokenizer.from_file(str(vocabulary))
            session = onnxruntime.InferenceSession(str(weights), options, ["CPUExecutionProvider"])
        # Both libraries raise errors that derive from Exception alone.
        except Exception as error:
            raise ModelError(
                f"Cannot load the embedder {_REPOSITORY!r} ({type(error).__name__}). "
                f"Delete {vocabulary.parents[2]}, so that it is downloaded again."
            ) from error
        # The file pads and cuts to 128 tokens; sentence-transformers reads 256.
        tokenizer.no_padding()
        tokenizer.enable_truncation(_MAX_TOKENS)
        return _Model(tokenizer, session)

    def _encode(self, model: _Model, texts: Sequence[str]) -> Vectors:
        if len(texts) == 1:
            return np.stack([_mean_token_vector(model, texts[0])])
        with ThreadPoolExecutor(_usable_cores()) as threads:
            return np.stack(list(threads.map(partial(_mean_token_vector, model), texts)))


def _mean_token_vector(model: _Model, text: str) -> Vectors:
    """One unpadded text a call: int8 scales are set by all that is in the batch, padding too."""
    ids = np.array([model.tokenizer.encode(tokenizable(text, _MAX_TOKENS)).ids], dtype=np.int64)
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    mean: Vectors = model.session.run(None, inputs)[0][0].mean(axis=0)
    return mean


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
