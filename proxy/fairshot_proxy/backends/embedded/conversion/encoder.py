"""Lays T5's encoder out as CTranslate2 wants it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import Activation, TransformerEncoderModelSpec, TransformerEncoderSpec

from fairshot_proxy.backends.embedded.conversion.checkpoint import Tensors


def write_encoder(
    tensors: Tensors, config: dict[str, Any], folder: Path, advance: Callable[[int], None]
) -> None:
    encoder = TransformerEncoderSpec(
        config["num_layers"],
        config["num_heads"],
        activation=Activation[config["activation"]],
        ffn_glu=config["gated"],
        rms_norm=True,
        relative_attention_bias=True,
    )
    encoder.scale_embeddings = False
    _set_int8(encoder.embeddings[0], tensors, "shared.weight")
    for number, layer in enumerate(encoder.layer):
        _fill_attention(layer.self_attention, tensors, config, f"encoder.block.{number}.layer.0")
        _fill_feed_forward(layer.ffn, tensors, config, f"encoder.block.{number}.layer.1")
        advance(1)
    encoder.layer_norm.gamma = tensors["encoder.final_layer_norm.weight"]
    spec = TransformerEncoderModelSpec(encoder)
    spec.config.layer_norm_epsilon = config["layer_norm_epsilon"]
    # The format wants a vocabulary, but the encoder is only ever given ids.
    spec.register_vocabulary([str(id_) for id_ in range(config["vocab_size"])])
    spec.validate()
    spec.optimize()
    spec.save(str(folder))


def _fill_attention(spec: Any, tensors: Tensors, config: dict[str, Any], part: str) -> None:
    spec.layer_norm.gamma = tensors[f"{part}.layer_norm.weight"]
    # T5 does not divide attention scores by the root of the head's size.
    spec.queries_scale = 1.0
    for linear, letters in zip(spec.linear, ["qkv", "o"], strict=True):
        _set_int8(linear, tensors, *(f"{part}.SelfAttention.{one}.weight" for one in letters))
    # Only the first block stores the position bias, which all of them use.
    spec.relative_attention_bias = tensors[
        "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    ]
    spec.relative_attention_max_distance = np.int32(config["relative_attention_max_distance"])


def _fill_feed_forward(spec: Any, tensors: Tensors, config: dict[str, Any], part: str) -> None:
    spec.layer_norm.gamma = tensors[f"{part}.layer_norm.weight"]
    gated = {"linear_0": "wi_0", "linear_0_noact": "wi_1"}
    inputs = gated if config["gated"] else {"linear_0": "wi"}
    for linear, stored in (inputs | {"linear_1": "wo"}).items():
        _set_int8(getattr(spec, linear), tensors, f"{part}.DenseReluDense.{stored}.weight")


def _set_int8(spec: Any, tensors: Tensors, *stacked: str) -> None:
    """The library would first hold the whole model in float32, at four times the memory."""
    weights, scales = zip(*map(tensors.int8, stacked), strict=True)
    spec.weight, spec.weight_scale = np.concatenate(weights), np.concatenate(scales)
