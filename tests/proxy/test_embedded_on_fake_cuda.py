"""CUDA is a stand-in here: what is asked of it is recorded, and then done on the CPU."""

from pathlib import Path
from unittest.mock import Mock

import ctranslate2
import onnxruntime
import pytest
from support.t5 import save_tiny_t5, scores

from fairshot_core import pretrained
from fairshot_core.errors import ConfigError, ModelError
from fairshot_proxy.backends.embedded import network
from fairshot_proxy.backends.embedded.conversion import converted_model
from fairshot_proxy.backends.embedded.model import EmbeddedModel

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
ENCODER_ON_CPU, ENCODER_ON_CUDA = ("cpu", "int8_float32"), ("cuda", "int8_float32")
DECODER_ON_CPU, DECODER_ON_CUDA = ("step.cpu.onnx", CPU), ("step.cuda.onnx", CUDA)


class Machine:
    gpus = 1
    types = ("float16", "int8_float16", "int8_float32", "float32")
    has_cublas = has_cudnn = True
    preloaded = False
    """Until then, the CUDA libraries that pip installed are not found."""
    providers = (CUDA, CPU)

    def __init__(self, folder, patch):
        self.folder = folder
        self._encoder, self._session = ctranslate2.Encoder, onnxruntime.InferenceSession
        patch.setattr(ctranslate2, "get_cuda_device_count", lambda: self.gpus)
        patch.setattr(ctranslate2, "get_supported_compute_types", lambda _: self.types)
        patch.setattr(ctranslate2, "Encoder", self.encoder)
        patch.setattr(onnxruntime, "get_available_providers", lambda: self.providers)
        patch.setattr(onnxruntime, "preload_dlls", lambda: vars(self).update(preloaded=True))
        patch.setattr(onnxruntime, "InferenceSession", self.session)

    def encoder(self, folder, *, device, compute_type, **threads):
        if device == "cuda" and not self.gpus:
            raise RuntimeError("no CUDA-capable device is detected")
        self.last_encoder = device, compute_type
        encoder = Mock(wraps=self._encoder(folder, compute_type=compute_type, **threads))
        if device == "cuda" and not self.has_cublas:
            encoder.forward_batch.side_effect = RuntimeError("Library libcublas.so.12 is not found")
        return encoder

    def session(self, path, options, providers, enable_fallback):
        [(asked, _)] = providers
        provider = asked if self.has_cudnn and self.preloaded else CPU
        self.last_session = Path(path).name, provider
        session = Mock(wraps=self._session(path, options, [CPU]))
        session.get_providers.return_value = [provider]
        return session

    def chosen(self):
        assert sum(scores(EmbeddedModel(self.folder), "hello", ["a", "b"])) == pytest.approx(1)
        return self.last_encoder, self.last_session


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAIRSHOT_MODELS", str(tmp_path_factory.mktemp("store")))
        return converted_model(save_tiny_t5(tmp_path_factory.mktemp("tiny")))


@pytest.fixture
def machine(folder, monkeypatch):
    return Machine(folder, monkeypatch)


@pytest.mark.parametrize(
    ("wanted", "has", "chosen", "warning"),
    [
        ("auto", {}, (ENCODER_ON_CUDA, DECODER_ON_CUDA), ""),
        ("cuda", {}, (ENCODER_ON_CUDA, DECODER_ON_CUDA), ""),
        ("cpu", {}, (ENCODER_ON_CPU, DECODER_ON_CPU), ""),
        ("auto", {"gpus": 0}, (ENCODER_ON_CPU, DECODER_ON_CPU), ""),
        ("auto", {"types": ["float16", "float32"]}, (("cuda", "float32"), DECODER_ON_CUDA), ""),
        ("auto", {"has_cublas": False}, (ENCODER_ON_CPU, DECODER_ON_CUDA), "libcublas"),
        ("auto", {"providers": [CPU]}, (ENCODER_ON_CUDA, DECODER_ON_CPU), "onnxruntime-gpu"),
        ("auto", {"has_cudnn": False}, (ENCODER_ON_CUDA, DECODER_ON_CPU), "CUDA's libraries"),
    ],
)
def test_each_half_takes_cuda_where_it_works(
    machine, monkeypatch, caplog, wanted, has, chosen, warning
):
    monkeypatch.setenv("FAIRSHOT_DEVICE", wanted)
    vars(machine).update(has)
    assert machine.chosen() == chosen
    assert [warning in it and "on the CPU" in it for it in caplog.messages] == [True] * bool(
        warning
    )


@pytest.mark.parametrize(
    "has", [{"gpus": 0}, {"has_cublas": False}, {"providers": [CPU]}, {"has_cudnn": False}], ids=str
)
def test_the_cpu_is_no_substitute_when_cuda_is_asked_for(machine, monkeypatch, has):
    monkeypatch.setenv("FAIRSHOT_DEVICE", "cuda")
    vars(machine).update(has)
    with pytest.raises(ModelError, match=r"embedded model.* CUDA.*FAIRSHOT_DEVICE"):
        machine.chosen()


def test_an_unknown_device(machine, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_DEVICE", "gpu")
    with pytest.raises(ConfigError, match="FAIRSHOT_DEVICE"):
        machine.chosen()


def test_a_container_gets_no_more_threads_than_its_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(pretrained, "_CPU_QUOTA", tmp_path / "cpu.max")
    for quota, threads in [("50000", (1, 1)), ("400000", (2, 2)), ("max", (16, 4))]:
        (tmp_path / "cpu.max").write_text(f"{quota} 100000\n", encoding="ascii")
        assert network.share_out_cpus() == threads
