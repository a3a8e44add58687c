"""Writing an ONNX graph from a checkpoint's tensors, without torch."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

RUNTIME_DOMAIN = "com.microsoft"
"""The `domain` of the operators that ONNX Runtime adds to the standard ones."""

_OPSET = helper.make_opsetid("", 20)
_ALIGNMENT = 4096
# numpy has no bfloat16, so that type is read as its bits.
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Tensors:
    """The tensors of safetensors files, each read as float32 when it is asked for.

    The library's own numpy reader cannot read bfloat16. The format is described at
    https://github.com/huggingface/safetensors#format
    """

    def __init__(self, files: list[Path]) -> None:
        self._places: dict[str, tuple[Path, int, dict[str, Any]]] = {}
        for path in files:
            # Opening it with the library checks the header, and that the file is whole.
            with safe_open(path, "numpy") as checked, path.open("rb") as file:
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
                names = checked.keys()
                self._places |= {name: (path, file.tell(), header[name]) for name in names}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._places:
            raise ValueError(f"it has no tensor {name}")
        path, data_start, entry = self._places[name]
        if entry["dtype"] not in _STORED_AS:
            raise ValueError(f"{name} is stored as {entry['dtype']}, not as F32, F16 or BF16")
        stored = np.dtype(_STORED_AS[entry["dtype"]])
        start, end = entry["data_offsets"]
        values = np.fromfile(
            path, stored, (end - start) // stored.itemsize, offset=data_start + start
        )
        if entry["dtype"] == "BF16":
            # A bfloat16 is the upper half of a float32.
            values = (values.astype(np.uint32) << 16).view(np.float32)
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds values that are not finite")
        return values.astype(np.float32, copy=False).reshape(entry["shape"])

    def int8(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A matrix in int8, and what each of its rows was multiplied by.

        See https://opennmt.net/CTranslate2/quantization.html
        """
        matrix = self[name]
        largest = np.abs(matrix).max(axis=1)
        scales = 127 / np.where(largest > 1e-30, largest, np.float32(127))
        matrix *= scales[:, np.newaxis]
        return np.rint(matrix, out=matrix).astype(np.int8), scales


def stored(array: np.ndarray, path: Path) -> TensorProto:
    """Append the array to the file. No ONNX file may be over 2 GB, but it may point to one."""
    with path.open("ab") as file:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        place = {"location": path.name, "offset": file.tell(), "length": array.nbytes}
        file.write(array.tobytes())
    tensor = TensorProto(
        dims=array.shape,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=TensorProto.EXTERNAL,
    )
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


class Graph:
    """An ONNX graph that is built node by node.

    Values are known by their names. For the operators, see https://onnx.ai/onnx/operators
    """

    def __init__(self, prefix: str = "") -> None:
        self._graph = helper.make_graph([], "graph", [], [])
        self._prefix = prefix
        self._opsets = [_OPSET]

    def input(self, name: str, shape: Sequence[int | str], kind: int = TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def sequence_input(self, name: str, kind: int) -> str:
        self._graph.input.append(helper.make_tensor_sequence_value_info(name, kind, None))
        return name

    def sequence_output(self, name: str, value: str) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        described = helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None)
        self._graph.output.append(described)

    def map(
        self, step: Callable[["Graph", str], str], sequence: str, kind: int = TensorProto.FLOAT
    ) -> str:
        """Take each tensor of a sequence through `step`, which builds a graph of its own."""
        body = Graph(f"{self._prefix}step{len(self._graph.node)}.")
        item = f"{body._prefix}item"
        body._graph.input.append(helper.make_tensor_value_info(item, kind, None))
        result = helper.make_tensor_value_info(step(body, item), TensorProto.FLOAT, None)
        body._graph.output.append(result)
        self._opsets = [_OPSET, helper.make_opsetid(RUNTIME_DOMAIN, 1)]
        return self.apply("SequenceMap", sequence, body=body._graph)

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """An operand is a value's name, a numpy constant, or a stored tensor."""
        inputs = [
            operand if isinstance(operand, str) else self._constant(operand) for operand in operands
        ]
        name = f"{self._prefix}{operator}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def save(self, path: Path, metadata: Mapping[str, str] | None = None) -> None:
        version = helper.find_min_ir_version_for([_OPSET])
        model = helper.make_model(self._graph, opset_imports=self._opsets, ir_version=version)
        helper.set_model_props(model, dict(metadata or {}))
        path.write_bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        is_stored = isinstance(value, TensorProto)
        tensor = self._graph.initializer.add()
        tensor.CopyFrom(value if is_stored else numpy_helper.from_array(np.asarray(value)))
        tensor.name = f"{self._prefix}constant{len(self._graph.initializer)}"
        return str(tensor.name)
