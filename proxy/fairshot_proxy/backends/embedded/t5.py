"""Lays a T5 checkpoint's weights out as CTranslate2 wants them, in int8."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from fairshot_core.errors import ModelError
from fairshot_core.progress import Progress
from fairshot_proxy.backends.embedded.checkpoint import Checkpoint, Tensors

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
    tensors = Tensors(checkpoint.weight_files())
    layers = config["num_layers"] + config["num_decoder_layers"]
    with progress(f"Converting {checkpoint.name} (first use only)", layers + 1) as advance:
        spec = _empty_spec(config)
        for side in ("encoder", "decoder"):
            for number, layer in enumerate(getattr(spec, side).layer):
                _fill_layer(layer, tensors, config, side, number)
                advance(1)
        _fill_ends(spec, tensors, config)
        _fill_vocabulary(spec, tokenizer_file, config)
        spec.validate()
        spec.optimize()
        spec.save(str(folder))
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
    return defaults | {key: value for key, value in given.items() if value is not None}


def _empty_spec(config: dict[str, Any]) -> Any:
    from ctranslate2.specs import Activation, TransformerSpec

    spec = TransformerSpec.from_config(
        (config["num_layers"], config["num_decoder_layers"]),
        config["num_heads"],
        activation=Activation[_ACTIVATIONS[config["feed_forward_proj"]]],
        ffn_glu=_is_gated(config),
        pre_norm=True,
        rms_norm=True,
        relative_attention_bias=True,
    )
    spec.config.layer_norm_epsilon = config["layer_norm_epsilon"]
    return spec


def _is_gated(config: dict[str, Any]) -> bool:
    return str(config["feed_forward_proj"]).startswith("gated-")


def _fill_layer(
    layer: Any, tensors: Tensors, config: dict[str, Any], side: str, number: int
) -> None:
    # A block's parts are numbered: self-attention, the decoder's cross-attention, feed-forward.
    parts = (f"{side}.block.{number}.layer.{part}" for part in range(3))
    _fill_attention(layer.self_attention, tensors, next(parts), "SelfAttention", ["qkv", "o"])
    if side == "decoder":
        _fill_attention(layer.attention, tensors, next(parts), "EncDecAttention", ["q", "kv", "o"])
    _fill_feed_forward(layer.ffn, tensors, next(parts), gated=_is_gated(config))
    # Only the first block stores the position bias, which all of them use.
    layer.self_attention.relative_attention_bias = tensors[
        f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    ]
    layer.self_attention.relative_attention_max_distance = np.int32(
        config["relative_attention_max_distance"]
    )


def _fill_attention(spec: Any, tensors: Tensors, part: str, kind: str, fused: list[str]) -> None:
    """`fused` names, by their letters, the projections that are stacked into each matrix."""
    spec.layer_norm.gamma = tensors[f"{part}.layer_norm.weight"]
    # T5 does not divide attention scores by the root of the head's size.
    spec.queries_scale = 1.0
    for linear, letters in zip(spec.linear, fused, strict=True):
        _set_int8(linear, np.vstack([tensors[f"{part}.{kind}.{one}.weight"] for one in letters]))


def _fill_feed_forward(spec: Any, tensors: Tensors, part: str, *, gated: bool) -> None:
    spec.layer_norm.gamma = tensors[f"{part}.layer_norm.weight"]
    inputs = {"linear_0": "wi_0", "linear_0_noact": "wi_1"} if gated else {"linear_0": "wi"}
    for linear, stored in (inputs | {"linear_1": "wo"}).items():
        _set_int8(getattr(spec, linear), tensors[f"{part}.DenseReluDense.{stored}.weight"])


def _fill_ends(spec: Any, tensors: Tensors, config: dict[str, Any]) -> None:
    """What comes before and after the layers: embeddings, last norms and the output layer."""
    for side, stack, embeddings in (
        ("encoder", spec.encoder, spec.encoder.embeddings[0]),
        ("decoder", spec.decoder, spec.decoder.embeddings),
    ):
        stack.scale_embeddings = False
        stack.layer_norm.gamma = tensors[f"{side}.final_layer_norm.weight"]
        _set_int8(embeddings, tensors["shared.weight"])
    # transformers 5 calls every model tied, even as it saves a separate output layer.
    tied = config["tie_word_embeddings"] and "lm_head.weight" not in tensors
    _set_int8(spec.decoder.projection, tensors["shared.weight" if tied else "lm_head.weight"])
    if config["scale_decoder_outputs"]:
        spec.decoder.scale_outputs = config["d_model"] ** -0.5


def _fill_vocabulary(spec: Any, tokenizer_file: Path, config: dict[str, Any]) -> None:
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    size = spec.get_target_vocabulary_size()
    if tokenizer.get_vocab_size() > size:
        raise ValueError(f"its tokenizer has more than the model's {size} tokens")
    tokens = [tokenizer.id_to_token(id_) or f"<unused {id_}>" for id_ in range(size)]
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    spec.config.bos_token = tokens[config["decoder_start_token_id"]]
    spec.config.decoder_start_token = spec.config.bos_token


def _set_int8(spec: Any, matrix: np.ndarray) -> None:
    """Quantise each row, as in https://opennmt.net/CTranslate2/quantization.html

    The library would do it only once it held the whole model in float32, at four times the memory.
    """
    largest = np.abs(matrix).max(axis=1)
    spec.weight_scale = 127 / np.where(largest > 1e-30, largest, np.float32(127))
    matrix *= spec.weight_scale[:, np.newaxis]
    spec.weight = np.rint(matrix, out=matrix).astype(np.int8)
