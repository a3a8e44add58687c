"""The choice of device, with stand-ins for the libraries: no test here has a GPU."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fairshot_core.errors import ModelError
from fairshot_selectors.embedders import minilm
from fairshot_selectors.embedders.named import SentenceTransformersEmbedder

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
ON = {"cuda": [1, 0], "cpu": [0, 1]}


def device_of(embedder):
    return next(name for name, vector in ON.items() if embedder.embed(["a"])[0].tolist() == vector)


def run_on(device, gpu):
    if (device, gpu) == ("cuda", "fails to run"):
        raise RuntimeError("no kernel image is available\nat line 1")
    return np.array([ON[device]], dtype=np.float32)


def onnx(monkeypatch, gpu):
    class Session:
        def __init__(self, weights, options, providers, enable_fallback):
            ((self.provider, _),) = providers
            if (self.provider, gpu) == (CUDA, "fails to start"):
                raise RuntimeError("out of memory")
            if gpu == "lacks libraries":
                self.provider = CPU

        def get_providers(self):
            return [self.provider, CPU]

        def run(self, outputs, inputs):
            return [run_on("cuda" if self.provider == CUDA else "cpu", gpu)[None]]

    runtime = SimpleNamespace(
        InferenceSession=Session,
        SessionOptions=lambda: SimpleNamespace(add_session_config_entry=lambda *entry: None),
        get_available_providers=lambda: [CPU] if gpu in ("absent", "shadowed") else [CUDA, CPU],
        preload_dlls=lambda: print("Failed to load libcublas"),
    )
    tokenizer = SimpleNamespace(encode=lambda text: SimpleNamespace(ids=[1]))
    installed = SimpleNamespace(distributions=lambda name: [name] * (gpu != "absent"))
    monkeypatch.setitem(sys.modules, "onnxruntime", runtime)
    monkeypatch.setattr(minilm, "metadata", installed)
    monkeypatch.setattr(minilm, "_tokenizer", lambda: tokenizer)
    monkeypatch.setattr(minilm, "model_file", lambda repository, name: Path(name))
    monkeypatch.setattr(minilm, "ensure_converted", lambda name, write: Path(name))
    return minilm.MiniLMEmbedder()


def torch(monkeypatch, gpu):
    def load(name, device):
        if (device, gpu) == ("cuda", "fails to start"):
            raise RuntimeError("out of memory")
        if (device, gpu) == ("cuda", "absent"):
            raise AssertionError("Torch not compiled with CUDA enabled")
        return SimpleNamespace(max_seq_length=8, encode=lambda *_, **__: run_on(device, gpu))

    cuda = SimpleNamespace(is_available=lambda: gpu != "absent")
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, set_num_threads=int))
    library = SimpleNamespace(SentenceTransformer=load)
    monkeypatch.setitem(sys.modules, "sentence_transformers", library)
    return SentenceTransformersEmbedder("identity", "someone/model")


FAILURES = [
    *((library, gpu) for library in (onnx, torch) for gpu in ("fails to start", "fails to run")),
    (onnx, "lacks libraries"),
]


@pytest.mark.parametrize("library", [onnx, torch])
@pytest.mark.parametrize(
    ("wanted", "gpu", "device"),
    [
        ("auto", "works", "cuda"),
        ("cuda", "works", "cuda"),
        ("cpu", "works", "cpu"),
        ("auto", "absent", "cpu"),
    ],
)
def test_fake_cuda_the_device_is_chosen_in_silence(
    monkeypatch, caplog, capsys, library, wanted, gpu, device
):
    monkeypatch.setenv("FAIRSHOT_DEVICE", wanted)
    assert device_of(library(monkeypatch, gpu)) == device
    assert (caplog.text, capsys.readouterr().out) == ("", "")


@pytest.mark.parametrize(("library", "gpu"), FAILURES)
def test_fake_cuda_a_failing_gpu_gives_way_to_the_cpu_with_a_warning(
    monkeypatch, caplog, library, gpu
):
    assert device_of(library(monkeypatch, gpu)) == "cpu"
    (warning,) = caplog.messages
    assert "cannot run on CUDA" in warning and "\n" not in warning


@pytest.mark.parametrize(("library", "gpu"), [*FAILURES, (onnx, "absent"), (torch, "absent")])
def test_fake_cuda_the_cpu_is_no_substitute_for_cuda_that_was_asked_for(monkeypatch, library, gpu):
    monkeypatch.setenv("FAIRSHOT_DEVICE", "cuda")
    embedder = library(monkeypatch, gpu)
    with pytest.raises(ModelError, match=r"cannot run on CUDA: .* Unset FAIRSHOT_DEVICE"):
        embedder.load()


@pytest.mark.parametrize(
    ("wanted", "gpu", "weights"),
    [
        ("auto", "absent", "model_quantized.onnx"),
        ("auto", "shadowed", "model_quantized.onnx"),  # Both packages, and the CPU's files won.
        ("cpu", "works", "model_quantized.onnx"),
        ("auto", "works", "model.onnx"),
        ("auto", "fails to start", "model.onnx"),
    ],
)
def test_fake_cuda_the_identity_names_the_weights_that_are_fetched(
    monkeypatch, wanted, gpu, weights
):
    monkeypatch.setenv("FAIRSHOT_DEVICE", wanted)
    embedder, fetched = onnx(monkeypatch, gpu), []
    monkeypatch.setattr(minilm, "model_file", lambda _, name: fetched.append(name) or Path(name))
    assert embedder.identity == f"onnxruntime:Xenova/all-MiniLM-L6-v2/onnx/{weights}"
    embedder.load()
    assert fetched == [f"onnx/{weights}"]
