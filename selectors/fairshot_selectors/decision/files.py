"""The file of a rule or a pool model: safetensors, with settings as JSON and a checksum of both."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fairshot_core.storage import atomic_write


class DamagedFileError(Exception):
    """The file is not what was written, or is of another kind."""


class OtherVersionError(Exception):
    """The file is in a version of its format that this release does not read."""


@dataclass(frozen=True, slots=True)
class ModelFile:
    """What a file holds."""

    version: str
    settings: str
    tensors: Mapping[str, NDArray[Any]]

    @property
    def checksum(self) -> str:
        hashed = sha256(self.settings.encode())
        for name in sorted(self.tensors):
            hashed.update(self.tensors[name].tobytes())
        return hashed.hexdigest()

    def write(self, path: Path, kind: str, *, private: bool) -> None:
        """Write the file, whole or not at all."""
        metadata = {"version": self.version, kind: self.settings, "checksum": self.checksum}
        tensors = {name: np.ascontiguousarray(tensor) for name, tensor in self.tensors.items()}
        with atomic_write(path, private=private) as scratch:
            scratch.write_bytes(save(tensors, metadata))

    @classmethod
    def read(cls, path: Path, kind: str, *versions: str) -> "ModelFile":
        """Read and verify a file of this `kind`, in one of these `versions`."""
        try:
            with safe_open(path, framework="numpy") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except SafetensorError:
            raise DamagedFileError from None
        if kind not in metadata:
            raise DamagedFileError
        found = cls(metadata.get("version", ""), metadata[kind], tensors)
        if found.version not in versions:
            raise OtherVersionError
        if metadata.get("checksum") != found.checksum:
            raise DamagedFileError
        return found
