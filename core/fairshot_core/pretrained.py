"""Pretrained models: downloading and converting them once, and choosing where they run."""

import json
import logging
import math
import os
import shutil
import sys
import zlib
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from filelock import FileLock
from platformdirs import user_cache_path

from fairshot_core.errors import ConfigError, ModelError, unknown

Device: TypeAlias = Literal["auto", "cpu", "cuda"]
Model = TypeVar("Model")

# A publisher can change a model under its name, and with it every answer and every vector.
_PINNED_REVISIONS = {
    "Xenova/all-MiniLM-L6-v2": "751bff37182d3f1213fa05d7196b954e230abad9",
    "google/flan-t5-base": "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
    ),
}

_CHECKSUMS = "checksums.json"

_DEVICES: dict[str, Device] = {device: device for device in get_args(Device)}
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"

log = logging.getLogger(__name__)


def model_file(repository: str, filename: str) -> Path:
    """Return one file of a hub model. Only its first use needs the network."""
    revision = model_revision(repository)
    if (
        revision
        and (path := _hub_cache_folder(repository) / "snapshots" / revision / filename).is_file()
    ):
        return path
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename, revision=revision))
    # The hub client lets errors of several HTTP libraries through, with no common base.
    except Exception as error:
        raise ModelError(
            f"Cannot download {filename} of the model {repository!r} ({type(error).__name__}). "
            "Check the name and the connection to huggingface.co, or name a local folder."
        ) from error


def model_revision(repository: str) -> str | None:
    """Return the commit to load: a default model's pin, or the one downloaded before."""
    if repository in _PINNED_REVISIONS:
        return _PINNED_REVISIONS[repository]
    try:
        return (_hub_cache_folder(repository) / "refs" / "main").read_text(encoding="utf-8").strip()
    except (OSError, ValueError):
        return None


def converted_models_folder() -> Path:
    """Return the folder for converted models. Downloads stay in the hub's cache."""
    chosen = os.environ.get("FAIRSHOT_MODELS")
    return Path(chosen) if chosen else user_cache_path("fairshot") / "models"


def ensure_converted(name: str, write: Callable[[Path], None]) -> Path:
    """Return the converted model's folder `name`, which `write` fills if missing or damaged.

    This is safe when several processes call it at once, or one is killed. A model that has been
    made needs neither the network nor a folder that can be written to.
    """
    folder = converted_models_folder() / name
    try:
        if not _is_intact(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name(f"{name}.lock")):
                if not _is_intact(folder):
                    _write_model(folder, write)
    except OSError as error:
        raise ModelError(
            f"Cannot convert the model {name!r}: {error}. Converted models are kept in "
            f"{folder.parent}; set FAIRSHOT_MODELS to use another folder."
        ) from error
    return folder


def requested_device() -> Device:
    """Read FAIRSHOT_DEVICE. `auto` takes CUDA where it works, and `cuda` insists on it."""
    name = os.environ.get("FAIRSHOT_DEVICE", "").strip().lower() or "auto"
    if name not in _DEVICES:
        raise ConfigError(f"FAIRSHOT_DEVICE: {unknown('device', name, _DEVICES)}")
    return _DEVICES[name]


def on_best_device(
    start: Callable[[str], Model], subject: str, *, has_cuda: Callable[[], object]
) -> Model:
    """Start a model on CUDA if that is wanted and works, and otherwise on the CPU.

    Args:
        start: Loads the model on "cuda" or "cpu". It must also run the model once, since CUDA's
            libraries are loaded only when first needed.
        subject: What to call the model at the start of a message.
        has_cuda: Tells whether the model's library finds a GPU.
    """
    wanted = requested_device()
    if wanted == "cuda" or (wanted == "auto" and has_cuda()):
        try:
            return start("cuda")
        # Drivers and libraries fail in many ways, with no common base.
        except Exception as error:
            problem = f"{subject} cannot run on CUDA: {error_summary(error)}."
            if wanted == "cuda":
                raise ModelError(f"{problem} Unset FAIRSHOT_DEVICE to allow the CPU.") from error
            log.warning("%s It runs on the CPU instead.", problem)
    return start("cpu")


def usable_cpus() -> int:
    """Count the CPUs that this process may run on, or fewer if its container has a quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # The file is missing outside Linux, and says "max" where there is no quota.
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text(encoding="ascii").split())
        cpus = min(cpus, math.ceil(quota / period))
    return cpus


def offers_cuda() -> bool:
    """Tell whether the installed ONNX Runtime is built for CUDA."""
    return _CUDA in _import_onnxruntime().get_available_providers()


def open_session(path: Path, device: str, *, threads: int, few_shapes: bool = False) -> Any:
    """Open an ONNX model on "cpu" or "cuda", and raise if that device cannot be had.

    `few_shapes` is for a model whose inputs come in few enough shapes to keep a plan for each.
    """
    runtime = _import_onnxruntime()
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


def allow_several_runtimes() -> None:
    """Let OpenMP runtimes coexist. Call it before importing a library with one.

    The wheels of faiss, torch and CTranslate2 each bundle a runtime. On macOS and Windows the
    second to start aborts the process with "OMP: Error #15" unless duplicates are allowed, and on
    macOS the worker threads of two copies of libomp then crash in each other's code. A runtime that
    is held to one thread starts no workers. See github.com/faiss-wheels/faiss-wheels/issues/73 and
    github.com/pytorch/pytorch/issues/149201.
    """
    # On a busy machine, a worker that spins takes the core from the one that it waits for.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if sys.platform in ("darwin", "win32"):
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")


def error_summary(error: Exception) -> str:
    """Return the first line of what a library said while it loaded a model."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__


def _hub_cache_folder(repository: str) -> Path:
    """Follow the cache's documented layout. The hub's look-up takes 0.2 s to import."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))


def _write_model(folder: Path, write: Callable[[Path], None]) -> None:
    # Only the lock's holder writes here, so whatever is found was left by a killed process.
    scratch = folder.with_name(f"{folder.name}.tmp")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        if folder.exists():
            log.warning("The converted model in %s is damaged. Converting it again.", folder)
            shutil.rmtree(folder)
        write(scratch)
        checksums = {path.name: _crc32(path) for path in scratch.iterdir()}
        (scratch / _CHECKSUMS).write_text(json.dumps(checksums), encoding="utf-8")
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_intact(folder: Path) -> bool:
    """Check every file, because a model with damaged weights still loads, and answers wrongly."""
    try:
        recorded = json.loads((folder / _CHECKSUMS).read_text(encoding="utf-8"))
        return bool(recorded) and all(_crc32(folder / name) == recorded[name] for name in recorded)
    except (OSError, ValueError, TypeError):
        return False


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports its use to its makers.
    import onnxruntime

    return onnxruntime
