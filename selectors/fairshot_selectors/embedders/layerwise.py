"""The default embedder's int8 graph, rewritten to take many texts at once.

Its quantising steps find one scale for all of their input, so in a padded batch each text's vector
would depend on the others. Here every text goes through a layer alone, but all go through it
before any goes on, while its weights are in the processor's cache. The arithmetic is the
publisher's, and so are the vectors.
"""

from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from fairshot_core.graphs import RUNTIME_DOMAIN, Graph, stored

_LAYERS, _HEADS, _WIDTH = 6, 12, 384
_EPSILON = 1e-12


def write_layerwise(published: Path, path: Path) -> None:
    """Write a graph from a sequence of texts' `tokens` to the sequence of their `states`."""
    _LayerwiseEncoder(onnx.load(published).graph, path.with_suffix(".bin")).graph().save(path)


class _LayerwiseEncoder:
    """The steps of one text through the model. Each adds its nodes to the given graph."""

    def __init__(self, published: onnx.GraphProto, weights: Path) -> None:
        self._weights = weights
        self._tensors = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in published.initializer
        }
        # The exporter numbered the matrices, and only the nodes that use them tell which is which.
        self._matrices = {
            node.name.removesuffix("/MatMul_quant")[1:].replace("/", "."): node.input[1]
            for node in published.node
            if node.op_type == "MatMulInteger"
        }

    def graph(self) -> Graph:
        graph = Graph()
        texts = graph.sequence_input("tokens", TensorProto.INT64)
        texts = graph.map(self._embed, texts, TensorProto.INT64)
        for number in range(_LAYERS):
            texts = graph.map(partial(self._layer, name=f"encoder.layer.{number}"), texts)
        graph.sequence_output("states", texts)
        return graph

    def _embed(self, graph: Graph, tokens: str) -> str:
        def table(kind: str) -> list[np.ndarray]:
            parts = ("quantized", "scale", "zero_point")
            return [self._tensors[f"embeddings.{kind}_embeddings.weight_{part}"] for part in parts]

        def floats(kind: str) -> np.ndarray:
            steps, scale, zero = table(kind)
            return np.asarray((steps.astype(np.float32) - zero) * scale)

        op, (words, *scaling) = graph.apply, table("word")
        x = op("DequantizeLinear", op("Gather", stored(words, self._weights), tokens), *scaling)
        positions = op("Slice", floats("position"), _ints(0), op("Shape", tokens))
        x = op("Add", op("Add", x, floats("token_type")[0]), positions)
        return self._norm(graph, x, "embeddings")

    def _layer(self, graph: Graph, x: str, name: str) -> str:
        attended = self._attend(graph, x, f"{name}.attention.self")
        x = self._add_and_norm(graph, x, attended, f"{name}.attention.output")
        widened = self._linear(graph, x, f"{name}.intermediate.dense")
        widened = graph.apply("Gelu", widened, domain=RUNTIME_DOMAIN)
        return self._add_and_norm(graph, x, widened, f"{name}.output")

    def _attend(self, graph: Graph, x: str, name: str) -> str:
        op = graph.apply
        parts = self._linear(graph, x, f"{name}.query", f"{name}.key", f"{name}.value")
        parts = op("Transpose", op("Reshape", parts, _ints(0, 3, _HEADS, -1)), perm=[1, 2, 0, 3])
        query, key, value = (op("Gather", parts, np.int64(part)) for part in range(3))
        scale = float(1 / np.sqrt(np.float32(_WIDTH / _HEADS)))
        scores = op("FusedMatMul", query, key, transB=1, alpha=scale, domain=RUNTIME_DOMAIN)
        mixed = op("MatMul", op("Softmax", scores), value)
        return op("Reshape", op("Transpose", mixed, perm=[1, 0, 2]), _ints(0, _WIDTH))

    def _add_and_norm(self, graph: Graph, x: str, update: str, name: str) -> str:
        summed = graph.apply("Add", self._linear(graph, update, f"{name}.dense"), x)
        return self._norm(graph, summed, name)

    def _linear(self, graph: Graph, x: str, *names: str) -> str:
        """Apply some matrices side by side. Their zero points are all 0, and so are left out."""
        matrices = [self._matrices[name].removesuffix("_quantized") for name in names]
        matrix, scales = (
            np.hstack([self._tensors[f"{matrix}_{part}"] for matrix in matrices])
            for part in ("quantized", "scale")
        )
        bias = np.hstack([self._tensors[f"{name}.bias"] for name in names])
        operands = x, stored(matrix, self._weights), scales, "", bias
        return graph.apply("DynamicQuantizeMatMul", *operands, domain=RUNTIME_DOMAIN)

    def _norm(self, graph: Graph, x: str, name: str) -> str:
        scale, bias = (self._tensors[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return graph.apply("LayerNormalization", x, scale, bias, epsilon=_EPSILON)


def _ints(*numbers: int) -> np.ndarray:
    return np.array(numbers, dtype=np.int64)
