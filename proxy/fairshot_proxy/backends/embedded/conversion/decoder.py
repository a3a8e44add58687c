"""Writes T5's decoder as ONNX graphs, since CTranslate2's cannot be given an encoder's output.

`prompt` turns the encoder's output into the keys and values that each layer attends to. `step` runs
the decoder on some tokens. Which earlier tokens each one sees is an input, so they can be a tree.
Both come in two kinds, on the same int8 weights: `cpu` multiplies in integers, `cuda` in float32.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from fairshot_proxy.backends.embedded.conversion.checkpoint import Tensors
from fairshot_proxy.backends.embedded.conversion.graph import Graph, stored

_Matrix: TypeAlias = Callable[[str], tuple[TensorProto, TensorProto]]

# Both factors are unsigned: with a signed one, x86 processors without VNNI saturate their sums.
_ZERO = np.uint8(128)
_HIDDEN = -1e30


def write_decoder(
    tensors: Tensors, config: dict[str, Any], folder: Path, advance: Callable[[int], None]
) -> None:
    @cache
    def matrix(name: str) -> tuple[TensorProto, TensorProto]:
        weights, scales = tensors.int8(name)
        path = folder / "decoder.bin"
        return stored(weights.T.view(np.uint8) ^ _ZERO, path), stored(1 / scales, path)

    for device in ("cpu", "cuda"):
        _Network(tensors, config, matrix, device).prompt().save(folder / f"prompt.{device}.onnx")
        _Network(tensors, config, matrix, device).step().save(
            folder / f"step.{device}.onnx", {"start_token": str(config["decoder_start_token_id"])}
        )
    advance(config["num_decoder_layers"])


class _Network:
    def __init__(
        self, tensors: Tensors, config: dict[str, Any], matrix: _Matrix, device: str
    ) -> None:
        self._tensors = tensors
        self._config = config
        self._matrix = matrix
        self._in_integers = device == "cpu"
        self._graph = Graph()
        self._op = self._graph.apply
        self._blocks = [f"decoder.block.{n}.layer" for n in range(config["num_decoder_layers"])]
        self._quantised = cache(self._quantise)

    def prompt(self) -> Graph:
        encoded = self._graph.input("encoded", ["batch", "length", self._config["d_model"]])
        for block in self._blocks:
            for kind in "kv":
                name = f"{block}.1.EncDecAttention.{kind}"
                self._graph.output(name, self._heads(encoded, name))
        return self._graph

    def step(self) -> Graph:
        tokens = self._graph.input("tokens", ["batch", "new"], TensorProto.INT64)
        distances = self._graph.input("distances", ["new", "seen"], TensorProto.INT64)
        padding = self._graph.input("padding", ["batch", 1, 1, "length"])
        positions = self._position_bias(distances)
        x = self._embed(tokens)
        for block in self._blocks:
            x = self._op("Add", x, self._self_attention(x, f"{block}.0", positions))
            x = self._op("Add", x, self._cross_attention(x, f"{block}.1", padding))
            x = self._op("Add", x, self._feed_forward(x, f"{block}.2"))
        x = self._norm(x, "decoder.final_layer_norm")
        if self._config["scale_decoder_outputs"]:
            x = self._op("Mul", x, np.float32(self._config["d_model"] ** -0.5))
        # transformers 5 calls every model tied, even as it saves a separate output layer.
        tied = self._config["tie_word_embeddings"] and "lm_head.weight" not in self._tensors
        logits = self._linear(x, "shared" if tied else "lm_head")
        self._graph.output("log_probabilities", self._op("LogSoftmax", logits))
        return self._graph

    def _embed(self, tokens: str) -> str:
        weights, steps = self._matrix("shared.weight")
        columns = self._floats(self._op("Gather", weights, tokens, axis=1))
        scaled = self._op("Mul", columns, self._op("Gather", steps, tokens))
        return self._op("Transpose", scaled, perm=[1, 2, 0])

    def _position_bias(self, distances: str) -> str:
        """By how far back a token is. Half of the buckets are exact, and the others logarithmic."""
        learnt = self._tensors[f"{self._blocks[0]}.0.SelfAttention.relative_attention_bias.weight"]
        farthest, exact = self._config["relative_attention_max_distance"], len(learnt) // 2
        back = np.arange(farthest + 1)
        share = np.log(np.maximum(back, exact) / exact) / np.log(farthest / exact)
        far = np.minimum(exact + (share * (len(learnt) - exact)).astype(int), len(learnt) - 1)
        # A distance of -1 picks the last column, which hides the token.
        table = np.pad(
            learnt[np.where(back < exact, back, far)].T, [(0, 0), (0, 1)], constant_values=_HIDDEN
        )
        return self._op("Gather", table, self._op("Min", distances, np.int64(farthest)), axis=1)

    def _self_attention(self, x: str, part: str, positions: str) -> str:
        x, name = self._norm(x, f"{part}.layer_norm"), f"{part}.SelfAttention"
        seen = []
        for kind in "kv":
            past = self._heads_input(f"past.{name}.{kind}", "past")
            seen.append(self._op("Concat", past, self._heads(x, f"{name}.{kind}"), axis=2))
            self._graph.output(f"seen.{name}.{kind}", seen[-1])
        return self._attend(x, name, seen, positions)

    def _cross_attention(self, x: str, part: str, padding: str) -> str:
        x, name = self._norm(x, f"{part}.layer_norm"), f"{part}.EncDecAttention"
        seen = [self._heads_input(f"{name}.{kind}", "length") for kind in "kv"]
        return self._attend(x, name, seen, padding)

    def _attend(self, x: str, name: str, seen: list[str], bias: str) -> str:
        keys, values = seen
        keys = self._op("Transpose", keys, perm=[0, 1, 3, 2])
        scores = self._op("Add", self._op("MatMul", self._heads(x, f"{name}.q"), keys), bias)
        heads = self._op("MatMul", self._op("Softmax", scores), values)
        merged = self._op("Reshape", self._op("Transpose", heads, perm=[0, 2, 1, 3]), [0, 0, -1])
        return self._linear(merged, f"{name}.o")

    def _heads(self, x: str, name: str) -> str:
        split = self._op("Reshape", self._linear(x, name), [0, 0, self._config["num_heads"], -1])
        return self._op("Transpose", split, perm=[0, 2, 1, 3])

    def _heads_input(self, name: str, length: str) -> str:
        shape = ["batch", self._config["num_heads"], length, self._config["d_kv"]]
        return self._graph.input(name, shape)

    def _feed_forward(self, x: str, part: str) -> str:
        x, name = self._norm(x, f"{part}.layer_norm"), f"{part}.DenseReluDense"
        if self._config["gated"]:
            gate = self._activate(self._linear(x, f"{name}.wi_0"))
            inner = self._op("Mul", gate, self._linear(x, f"{name}.wi_1"))
        else:
            inner = self._activate(self._linear(x, f"{name}.wi"))
        return self._linear(inner, f"{name}.wo")

    def _activate(self, x: str) -> str:
        match self._config["activation"]:
            case "RELU":
                return self._op("Relu", x)
            case "SWISH":
                return self._op("Mul", x, self._op("Sigmoid", x))
            case gelu:
                return self._op("Gelu", x, approximate="tanh" if gelu == "GELUTanh" else "none")

    def _norm(self, x: str, name: str) -> str:
        gains, epsilon = self._tensors[f"{name}.weight"], self._config["layer_norm_epsilon"]
        return self._op("SimplifiedLayerNormalization", x, gains, epsilon=float(epsilon))

    def _linear(self, x: str, name: str) -> str:
        weights, steps = self._matrix(f"{name}.weight")
        if not self._in_integers:
            return self._op("Mul", self._op("MatMul", x, self._floats(weights)), steps)
        levels, step = self._quantised(x)
        sums = self._op("MatMulInteger", levels, weights, _ZERO, _ZERO)
        product = self._op("Mul", self._op("Cast", sums, to=TensorProto.FLOAT), step)
        return self._op("Mul", product, steps)

    def _quantise(self, x: str) -> tuple[str, str]:
        """Each token has its own scale. One for the whole batch would let its prompts interfere."""
        largest = self._op("ReduceMax", self._op("Abs", x), [-1])
        step = self._op("Div", self._op("Max", largest, np.float32(1e-30)), np.float32(127))
        return self._op("QuantizeLinear", self._op("Div", x, step), np.float32(1), _ZERO), step

    def _floats(self, levels: str | TensorProto) -> str:
        return self._op("Sub", self._op("Cast", levels, to=TensorProto.FLOAT), np.float32(_ZERO))
