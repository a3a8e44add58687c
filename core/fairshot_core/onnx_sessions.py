"""ONNX Runtime, as the default embedder and the embedded model both start it."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"


def offers_cuda() -> bool:
    return _CUDA in _runtime().get_available_providers()


def open_session(path: Path, device: str, *, threads: int, few_shapes: bool = False) -> Any:
    """The model on "cpu" or on "cuda". Where that device cannot be had, it raises."""
    runtime = _runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # It keeps a plan for every shape of input that it has seen, which is a little quicker.
    options.enable_mem_pattern = few_shapes
    if device == "cuda":
        if not offers_cuda():
            raise RuntimeError("it needs onnxruntime-gpu, installed in place of onnxruntime")
        with redirect_stdout(sys.stderr):
            runtime.preload_dlls()  # Finds the CUDA libraries that pip installed.
    # TF32 keeps three digits, and results must hold for the CPU too.
    provider, settings = (_CUDA, {"use_tf32": 0}) if device == "cuda" else (_CPU, {})
    # Its own fallback would hide a failure, but for a note on stdout.
    session = runtime.InferenceSession(
        str(path), options, [(provider, settings)], enable_fallback=0
    )
    # Without CUDA's libraries it raises nothing, and takes the CPU.
    if provider not in session.get_providers():
        raise RuntimeError("ONNX Runtime could not load CUDA's libraries")
    return session


def _runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports its use to its makers.
    import onnxruntime

    return onnxruntime
