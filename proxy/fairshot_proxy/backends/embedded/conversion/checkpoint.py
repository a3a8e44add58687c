"""A model in Hugging Face's layout, on the hub or in a folder, read without torch."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from fairshot_core.errors import ModelError
from fairshot_core.pretrained import model_file

# numpy has no bfloat16, so that type is read as its bits.
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Checkpoint:
    def __init__(self, name: str) -> None:
        self.name = name

    def file(self, filename: str) -> Path:
        folder = Path(self.name)
        if not folder.is_dir():
            return model_file(self.name, filename)
        if not (folder / filename).is_file():
            raise ModelError(
                f"The model folder {folder} has no {filename}. "
                "Save both the model and its tokenizer there with `save_pretrained`."
            )
        return folder / filename

    def read_json(self, filename: str) -> Any:
        return json.loads(self.file(filename).read_text(encoding="utf-8"))

    def weight_files(self) -> list[Path]:
        try:
            return [self.file("model.safetensors")]
        except ModelError as no_single_file:
            try:
                index = self.read_json("model.safetensors.index.json")
            except ModelError:
                raise no_single_file from no_single_file.__cause__
        return [self.file(shard) for shard in sorted(set(index["weight_map"].values()))]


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
