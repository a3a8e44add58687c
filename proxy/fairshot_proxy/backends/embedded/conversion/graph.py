"""Building an ONNX graph node by node, with its weights in a file that graphs can share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_OPSET = helper.make_opsetid("", 20)
_ALIGNMENT = 4096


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
    """Values are known by their names. For the operators, see https://onnx.ai/onnx/operators"""

    def __init__(self) -> None:
        self._graph = helper.make_graph([], "graph", [], [])

    def input(self, name: str, shape: Sequence[int | str], kind: int = TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """An operand is a value's name, a numpy constant, or a stored tensor."""
        inputs = [it if isinstance(it, str) else self._constant(it) for it in operands]
        name = f"{operator}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def save(self, path: Path, metadata: Mapping[str, str] | None = None) -> None:
        version = helper.find_min_ir_version_for([_OPSET])
        model = helper.make_model(self._graph, opset_imports=[_OPSET], ir_version=version)
        helper.set_model_props(model, dict(metadata or {}))
        path.write_bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        is_stored = isinstance(value, TensorProto)
        tensor = self._graph.initializer.add()
        tensor.CopyFrom(value if is_stored else numpy_helper.from_array(np.asarray(value)))
        tensor.name = f"constant{len(self._graph.initializer)}"
        return str(tensor.name)
