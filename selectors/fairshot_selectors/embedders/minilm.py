"""The default embedder: all-MiniLM-L6-v2 on ONNX Runtime, which needs no torch."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import metadata
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fairshot_core.errors import ModelError
from fairshot_core.pretrained import (
    ensure_converted,
    model_file,
    offers_cuda,
    on_best_device,
    open_session,
    requested_device,
    usable_cpus,
)
from fairshot_selectors.embedders.base import (
    BATCH_TEXTS,
    LazyEmbedder,
    RecallingTokenizer,
    Vectors,
    clip_for_tokenizer,
)

Work = TypeVar("Work")

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_INT8 = "onnx/model_quantized.onnx"
# CUDA has no kernels for the int8 model's quantising steps, and would copy to the CPU for each.
_FLOAT32 = "onnx/model.onnx"
# Raise the number whenever the same weights would give another graph.
_LAYERWISE = "all-MiniLM-L6-v2-layerwise-v1"
_MAX_TOKENS = 256
_CHARACTERS_JUDGED = 1000
_PUNCTUATION = ".,:;!?¡¿()'\"‘’“”«»…"


class OnnxModel(NamedTuple):
    """A tokenizer, and the ONNX Runtime session that its tokens go to."""

    tokenizer: Any
    session: Any
    layerwise: bool = False
    """Whether the session takes a sequence of texts, as `layerwise.py` describes."""


class MiniLMEmbedder(LazyEmbedder[OnnxModel]):
    """The default embedder, with int8 weights on a CPU and float32 ones on CUDA."""

    def __init__(self) -> None:
        # A GPU that fails does not change the weights, so the identity holds whatever happens.
        self._for_cuda = requested_device() != "cpu" and _offers_cuda()
        self._weights = _FLOAT32 if self._for_cuda else _INT8
        super().__init__(f"onnxruntime:{_REPOSITORY}/{self._weights}")

    def _load_model(self) -> OnnxModel:
        tokenizer = RecallingTokenizer(_tokenizer())
        weights = model_file(_REPOSITORY, self._weights)

        def start(device: str) -> OnnxModel:
            if device == "cuda":
                return OnnxModel(tokenizer, _cuda_session(tokenizer, weights))
            # Where it cannot be saved, the published graph gives the same vectors, more slowly.
            if not self._for_cuda:
                with suppress(ModelError):
                    folder = ensure_converted(_LAYERWISE, partial(_convert, weights))
                    session = open_session(folder / "model.onnx", "cpu", threads=1)
                    return OnnxModel(tokenizer, session, layerwise=True)
            return OnnxModel(tokenizer, _cpu_session(weights))

        return on_best_device(start, "The default embedder", has_cuda=lambda: self._for_cuda)

    def _encode(self, model: OnnxModel, texts: Sequence[str]) -> Vectors:
        return in_batches(partial(_text_vectors, model), texts)

    def _tokenizer_of(self, model: OnnxModel) -> Any:
        return model.tokenizer


def load_int8() -> OnnxModel:
    """Load the model as the CPU runs it, whatever else the machine has."""
    return OnnxModel(_tokenizer(), _cpu_session(model_file(_REPOSITORY, _INT8)))


def foreign_shares(texts: Sequence[str]) -> list[float]:
    """For each text, return the share of its letters in words that the model does not have whole.

    Its vocabulary is English, so this tells other languages. It loads only the tokenizer.
    """
    tokenizer = _tokenizer()

    def is_foreign(word: str) -> bool:
        # The vocabulary does have single letters of other scripts, which are words in Chinese.
        plain = tokenizer.normalizer.normalize_str(word)
        return not plain.isascii() or tokenizer.token_to_id(plain) is None

    shares = []
    for text in texts:
        # Handles, addresses and numbers are in no language.
        stripped = (word.strip(_PUNCTUATION) for word in text[:_CHARACTERS_JUDGED].split())
        words = [
            word
            for word in stripped
            if word.isalpha() or any(sign.isalpha() and not sign.isascii() for sign in word)
        ]
        foreign = (word for word in words if is_foreign(clip_for_tokenizer(word, _MAX_TOKENS)))
        shares.append(sum(map(len, foreign)) / max(sum(map(len, words)), 1))
    return shares


def mean_vectors(model: OnnxModel, ids: NDArray[np.integer]) -> Vectors:
    """For each row of token ids, return the mean of its tokens' vectors."""
    ids = ids.astype(np.int64, copy=False)
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    means: Vectors = model.session.run(None, inputs)[0].mean(axis=1)
    return means


def map_in_threads(run: Callable[[Work], Vectors], work: Sequence[Work]) -> list[Vectors]:
    """Run a function over the work on every usable core, and keep the order."""
    if len(work) == 1:
        return [run(work[0])]
    with ThreadPoolExecutor(usable_cpus()) as threads:
        return list(threads.map(run, work))


def in_batches(embed: Callable[[Sequence[str]], Vectors], texts: Sequence[str]) -> Vectors:
    """Embed one batch in this thread, and more texts than that on every usable core."""
    if len(texts) <= BATCH_TEXTS:
        return embed(texts)
    size = min(BATCH_TEXTS, ceil(len(texts) / usable_cpus()))
    batches = [texts[start : start + size] for start in range(0, len(texts), size)]
    return np.concatenate(map_in_threads(embed, batches))


def _text_vectors(model: OnnxModel, texts: Sequence[str]) -> Vectors:
    """Embed each text unpadded, since int8 scales depend on all of an input, padding too."""
    encodings = (model.tokenizer.encode(clip_for_tokenizer(text, _MAX_TOKENS)) for text in texts)
    tokens = [np.array(encoding.ids, dtype=np.int64) for encoding in encodings]
    if not model.layerwise:
        return np.concatenate([mean_vectors(model, ids[None]) for ids in tokens])
    [states] = model.session.run(None, {"tokens": tokens})
    return np.array([each.mean(axis=0) for each in states])


def _convert(weights: Path, folder: Path) -> None:
    from fairshot_selectors.embedders.layerwise import write_layerwise

    try:
        write_layerwise(weights, folder / "model.onnx")
    except OSError:
        raise
    except Exception as error:  # protobuf and onnx raise errors of their own.
        raise _damaged_error(weights.parents[3], error) from error


def _offers_cuda() -> bool:
    # Asked first, so that a task which never embeds does not import the runtime.
    installed = any(metadata.distributions(name="onnxruntime-gpu"))
    return installed and offers_cuda()


def _tokenizer() -> Any:
    from tokenizers import Tokenizer

    path = model_file(_REPOSITORY, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    # It raises plain Exception, and ONNX Runtime errors that derive from that alone.
    except Exception as error:
        raise _damaged_error(path.parents[2], error) from error
    # The file pads and cuts to 128 tokens; sentence-transformers reads 256.
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)
    return tokenizer


def _session(weights: Path, device: str) -> Any:
    # One thread a text: requests, and the texts of a pool, already run side by side.
    return open_session(weights, device, threads=1, few_shapes=True)


def _cpu_session(weights: Path) -> Any:
    try:
        return _session(weights, "cpu")
    except Exception as error:
        raise _damaged_error(weights.parents[3], error) from error


def _cuda_session(tokenizer: Any, weights: Path) -> Any:
    session = _session(weights, "cuda")
    _text_vectors(OnnxModel(tokenizer, session), ["A first run shows whether the kernels load."])
    return session


def _damaged_error(download: Path, error: Exception) -> ModelError:
    return ModelError(
        f"Cannot load the embedder {_REPOSITORY!r} ({type(error).__name__}). "
        f"Delete {download}, so that it is downloaded again."
    )
