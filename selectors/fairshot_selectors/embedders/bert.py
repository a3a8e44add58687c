"""BERT's encoder as an ONNX graph, from one unpadded text's `tokens` to a vector for each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from fairshot_core.graphs import Graph, Tensors, stored


def write_bert(config: Mapping[str, Any], checkpoint: Path, path: Path) -> None:
    """Write the graph of a `BertModel` to `path`, and its float32 weights beside it."""
    _BertEncoder(config, Tensors([checkpoint]), path.with_suffix(".bin")).graph().save(path)


class _BertEncoder:
    """BERT's layers, as nodes of a `Graph`."""

    def __init__(self, config: Mapping[str, Any], tensors: Tensors, weights: Path) -> None:
        self._config = config
        self._tensors = tensors
        self._weights = weights
        self._graph = Graph()
        self._op = self._graph.apply

    def graph(self) -> Graph:
        x = self._embed(self._graph.input("tokens", ["length"], TensorProto.INT64))
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            attended = self._attend(x, f"{layer}.attention.self")
            x = self._add_and_norm(x, attended, f"{layer}.attention.output")
            widened = self._op("Gelu", self._linear(x, f"{layer}.intermediate.dense"))
            x = self._add_and_norm(x, widened, f"{layer}.output")
        self._graph.output("states", x)
        return self._graph

    def _embed(self, tokens: str) -> str:
        words, positions, segments = (
            self._tensors[f"embeddings.{kind}_embeddings.weight"]
            for kind in ("word", "position", "token_type")
        )
        # Stored apart, the table is mapped, and only the rows that texts use take up memory.
        x = self._op("Gather", stored(words, self._weights), tokens)
        offsets = self._op("Slice", positions + segments[0], _ints(0), self._op("Shape", tokens))
        return self._norm(self._op("Add", x, offsets), "embeddings.LayerNorm")

    def _attend(self, x: str, name: str) -> str:
        heads, width = self._config["num_attention_heads"], self._config["hidden_size"]

        def split(part: str, order: list[int]) -> str:
            by_head = self._op("Reshape", self._linear(x, f"{name}.{part}"), _ints(0, heads, -1))
            return self._op("Transpose", by_head, perm=order)

        scores = self._op("MatMul", split("query", [1, 0, 2]), split("key", [1, 2, 0]))
        shares = self._op("Softmax", self._op("Mul", scores, np.float32((width / heads) ** -0.5)))
        mixed = self._op("MatMul", shares, split("value", [1, 0, 2]))
        return self._op("Reshape", self._op("Transpose", mixed, perm=[1, 0, 2]), _ints(0, width))

    def _add_and_norm(self, x: str, update: str, name: str) -> str:
        summed = self._op("Add", x, self._linear(update, f"{name}.dense"))
        return self._norm(summed, f"{name}.LayerNorm")

    def _linear(self, x: str, name: str) -> str:
        matrix = stored(self._tensors[f"{name}.weight"].T, self._weights)
        return self._op("Gemm", x, matrix, self._tensors[f"{name}.bias"])

    def _norm(self, x: str, name: str) -> str:
        scale, bias = self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"]
        epsilon = self._config["layer_norm_eps"]
        return self._op("LayerNormalization", x, scale, bias, epsilon=epsilon)


def _ints(*numbers: int) -> np.ndarray:
    return np.array(numbers, dtype=np.int64)
