import pytest

from fairshot_core.errors import ConfigError
from fairshot_core.pretrained import requested_device


@pytest.mark.parametrize(
    ("value", "device"), [("", "auto"), ("auto", "auto"), ("cpu", "cpu"), (" CUDA ", "cuda")]
)
def test_the_variable_names_the_device(monkeypatch, value, device):
    monkeypatch.setenv("FAIRSHOT_DEVICE", value)
    assert requested_device() == device


def test_the_default_is_auto(monkeypatch):
    monkeypatch.delenv("FAIRSHOT_DEVICE", raising=False)
    assert requested_device() == "auto"


def test_another_value_lists_the_choices(monkeypatch):
    monkeypatch.setenv("FAIRSHOT_DEVICE", "gpu")
    with pytest.raises(ConfigError, match=r"FAIRSHOT_DEVICE: .*'gpu'.*auto, cpu, cuda"):
        requested_device()
