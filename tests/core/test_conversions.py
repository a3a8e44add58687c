import errno

import pytest

from fairshot_core.errors import ModelError
from fairshot_core.pretrained import ensure_converted


@pytest.fixture(autouse=True)
def _models_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_MODELS", str(tmp_path))


def write(folder):
    (folder / "weights").write_bytes(b"whole")


def test_a_full_disk_leaves_no_half_made_model(tmp_path):
    def half(folder):
        (folder / "weights").write_bytes(b"wh")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ModelError, match=r"No space left.*set FAIRSHOT_MODELS"):
        ensure_converted("model", half)
    assert not [it for it in tmp_path.iterdir() if it.is_dir()]
    assert (ensure_converted("model", write) / "weights").read_bytes() == b"whole"


def test_what_a_killed_process_left_is_dropped(tmp_path):
    (tmp_path / "model.tmp").mkdir()
    (tmp_path / "model.tmp" / "stray").touch()
    assert {it.name for it in ensure_converted("model", write).iterdir()} == {
        "weights",
        "checksums.json",
    }
    assert not (tmp_path / "model.tmp").exists()
