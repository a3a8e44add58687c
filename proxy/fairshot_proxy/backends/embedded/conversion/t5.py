"""Splits a T5 checkpoint into an encoder for CTranslate2 and a decoder for ONNX Runtime."""

import shutil
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from fairshot_core.errors import ModelError
from fairshot_core.progress import Progress
from fairshot_proxy.backends.embedded.conversion.checkpoint import Checkpoint, Tensors
from fairshot_proxy.backends.embedded.conversion.decoder import write_decoder
from fairshot_proxy.backends.embedded.conversion.encoder import write_encoder

# By `feed_forward_proj`. For historical reasons, the gated GELU alone is the tanh approximation.
_ACTIVATIONS = {
    "relu": "RELU",
    "gelu": "GELU",
    "gelu_new": "GELUTanh",
    "silu": "SWISH",
    "gated-relu": "RELU",
    "gated-gelu": "GELUTanh",
    "gated-gelu_new": "GELUTanh",
    "gated-silu": "SWISH",
}


def write_t5(checkpoint: Checkpoint, folder: Path, progress: Progress) -> None:
    """Write the converted model and its tokenizer into `folder`."""
    config = _read_config(checkpoint)
    tokenizer_file = checkpoint.file("tokenizer.json")
    if Tokenizer.from_file(str(tokenizer_file)).get_vocab_size() > config["vocab_size"]:
        raise ValueError(f"its tokenizer has more than the model's {config['vocab_size']} tokens")
    tensors = Tensors(checkpoint.weight_files())
    layers = config["num_layers"] + config["num_decoder_layers"]
    with progress(f"Converting {checkpoint.name} (first use only)", layers + 1) as advance:
        write_encoder(tensors, config, folder, advance)
        write_decoder(tensors, config, folder, advance)
        shutil.copyfile(tokenizer_file, folder / "tokenizer.json")
        advance(1)


def _read_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """config.json, with transformers' defaults for what older files leave out."""
    given = checkpoint.read_json("config.json")
    kind = given.get("model_type")
    if kind not in ("t5", "mt5") or given.get("feed_forward_proj", "relu") not in _ACTIVATIONS:
        raise ModelError(
            f"The embedded backend runs T5 models, such as google/flan-t5-base, and cannot run "
            f"{checkpoint.name!r} (of type {kind!r}). Serve that model with llama.cpp, Ollama or "
            "vLLM, and set the backend's `base_url`."
        )
    defaults = {
        "num_decoder_layers": given["num_layers"],
        "feed_forward_proj": "relu" if kind == "t5" else "gated-gelu",
        "relative_attention_max_distance": 128,
        "layer_norm_epsilon": 1e-6,
        "decoder_start_token_id": 0,
        "tie_word_embeddings": True,
        # Before transformers 5, which writes this key, tying stood for scaling too.
        "scale_decoder_outputs": kind == "t5" and given.get("tie_word_embeddings", True),
    }
    config = defaults | {key: value for key, value in given.items() if value is not None}
    feed_forward = config["feed_forward_proj"]
    return config | {"activation": _ACTIVATIONS[feed_forward], "gated": "gated" in feed_forward}
