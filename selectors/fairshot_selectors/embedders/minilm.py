"""The default embedder: all-MiniLM-L6-v2 on ONNX Runtime, which needs no torch."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fairshot_core.devices import on_best_device, usable_cpus, wanted_device
from fairshot_core.errors import ModelError
from fairshot_core.hub import model_file
from fairshot_selectors.embedders.base import LazyEmbedder, Vectors, tokenizable

Work = TypeVar("Work")

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_INT8 = "onnx/model_quantized.onnx"
# CUDA has no kernels for the int8 model's quantising steps, and would copy to the CPU for each.
_FLOAT32 = "onnx/model.onnx"
_MAX_TOKENS = 256
_CUDA = "CUDAExecutionProvider"


class Model(NamedTuple):
    tokenizer: Any
    session: Any


class MiniLMEmbedder(LazyEmbedder[Model]):
    def __init__(self) -> None:
        # A GPU that fails does not change the weights, so the identity holds whatever happens.
        self._for_cuda = wanted_device() != "cpu" and _offers_cuda()
        self._weights = _FLOAT32 if self._for_cuda else _INT8
        super().__init__(f"onnxruntime:{_REPOSITORY}/{self._weights}")

    def _load_model(self) -> Model:
        tokenizer, weights = _tokenizer(), model_file(_REPOSITORY, self._weights)

        def start(device: str) -> Any:
            return _cuda_session(tokenizer, weights) if device == "cuda" else _cpu_session(weights)

        session = on_best_device(start, "The default embedder", has_cuda=lambda: self._for_cuda)
        return Model(tokenizer, session)

    def _encode(self, model: Model, texts: Sequence[str]) -> Vectors:
        return np.concatenate(on_every_core(partial(_text_vector, model), texts))


def load_int8() -> Model:
    """The model as the CPU runs it, whatever else the machine has."""
    return Model(_tokenizer(), _cpu_session(model_file(_REPOSITORY, _INT8)))


def mean_vectors(model: Model, ids: NDArray[np.integer]) -> Vectors:
    """For each row of token ids, the mean of its tokens' vectors."""
    ids = ids.astype(np.int64, copy=False)
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    means: Vectors = model.session.run(None, inputs)[0].mean(axis=1)
    return means


def on_every_core(run: Callable[[Work], Vectors], work: Sequence[Work]) -> list[Vectors]:
    if len(work) == 1:
        return [run(work[0])]
    with ThreadPoolExecutor(usable_cpus()) as threads:
        return list(threads.map(run, work))


def _text_vector(model: Model, text: str) -> Vectors:
    """One unpadded text a call: int8 scales are set by all that is in the batch, padding too."""
    ids = model.tokenizer.encode(tokenizable(text, _MAX_TOKENS)).ids
    return mean_vectors(model, np.array([ids]))


def _runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports its use to its makers.
    import onnxruntime

    return onnxruntime


def _offers_cuda() -> bool:
    # Asked first, so that a task which never embeds does not import the runtime.
    installed = any(metadata.distributions(name="onnxruntime-gpu"))
    return installed and _CUDA in _runtime().get_available_providers()


def _tokenizer() -> Any:
    from tokenizers import Tokenizer

    path = model_file(_REPOSITORY, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    # It raises plain Exception, and ONNX Runtime errors that derive from that alone.
    except Exception as error:
        raise _damaged(path.parents[2], error) from error
    # The file pads and cuts to 128 tokens; sentence-transformers reads 256.
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)
    return tokenizer


def _session(weights: Path, provider: str, **settings: int) -> Any:
    # One thread a text: requests, and the texts of a pool, already run side by side.
    options = _runtime().SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its own fallback would hide a failure, but for a note on stdout.
    providers = [(provider, settings)]
    return _runtime().InferenceSession(str(weights), options, providers, enable_fallback=0)


def _cpu_session(weights: Path) -> Any:
    try:
        return _session(weights, "CPUExecutionProvider")
    except Exception as error:
        raise _damaged(weights.parents[3], error) from error


def _cuda_session(tokenizer: Any, weights: Path) -> Any:
    if not _offers_cuda():
        raise RuntimeError("it needs onnxruntime-gpu, installed in place of onnxruntime")
    with redirect_stdout(sys.stderr):
        _runtime().preload_dlls()  # Finds the CUDA libraries that pip installed.
    # TF32 keeps three digits, and an index must serve the CPU too.
    session = _session(weights, _CUDA, use_tf32=0)
    # Without CUDA's libraries it raises nothing, and takes the CPU.
    if _CUDA not in session.get_providers():
        raise RuntimeError("ONNX Runtime could not start its CUDA provider")
    _text_vector(Model(tokenizer, session), "A first run shows whether the kernels load.")
    return session


def _damaged(download: Path, error: Exception) -> ModelError:
    return ModelError(
        f"Cannot load the embedder {_REPOSITORY!r} ({type(error).__name__}). "
        f"Delete {download}, so that it is downloaded again."
    )
