"""An index that is the file's own pages, and what others may do to that file."""

import errno
import gc
import os
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file
from support.embedders import FakeEmbedder

from fairshot_selectors.index import PoolIndex, pool_index, storage

TEXTS = [f"text {n}" for n in range(100)]
ROWS = np.arange(100)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads the process's mappings")
not_on_windows = pytest.mark.skipif(os.name == "nt", reason="it protects a mapped file")


@pytest.fixture
def opened(pool_of, folder, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES_COPIED", 0)

    def open_index(texts=TEXTS):
        index = PoolIndex(pool_of(texts), embedder=FakeEmbedder(), folder=folder)
        index.update()
        return index

    return open_index


def each_finds_itself(index):
    return [next(index.nearest(text, ROWS, ())) for text in TEXTS] == ROWS.tolist()


def mappings(folder):
    return [line for line in Path("/proc/self/maps").read_text().split("\n") if str(folder) in line]


def overwrite(folder):
    [path] = folder.glob("*.index")
    before = path.stat()
    with path.open("r+b") as damaged:
        damaged.seek(1000)
        damaged.write(bytes(20_000))
    # The test is quicker than a file system's clock.
    os.utime(path, (before.st_atime, before.st_mtime + 2))


def truncate(folder):
    os.truncate(*folder.glob("*.index"), 100)


@on_linux
def test_the_builder_and_the_readers_map_one_file_and_let_it_go(opened, folder):
    gc.collect()
    descriptors = psutil.Process().num_fds()
    indexes = [opened(), opened()]
    assert [line.split()[1] for line in mappings(folder)] == ["r--s", "r--s"]
    del indexes
    assert (mappings(folder), psutil.Process().num_fds()) == ([], descriptors)


@not_on_windows
@pytest.mark.parametrize("damage", [overwrite, truncate])
def test_damage_while_in_use_is_noticed_and_one_reader_mends_it(opened, folder, caplog, damage):
    first, second = opened(), opened()
    damage(folder)
    assert each_finds_itself(first) and each_finds_itself(second)
    assert (first.update().embedded, second.update().embedded) == (100, 0)
    assert caplog.text.count("is damaged") == 1


def test_damage_during_a_search_discards_its_result(opened, folder, monkeypatch):
    index, real = opened(), pool_index.inner_products
    expected = list(index.nearest("text", ROWS, ()))

    def damaging(*arguments):
        monkeypatch.setattr(pool_index, "inner_products", real)
        overwrite(folder)
        return real(*arguments)

    monkeypatch.setattr(pool_index, "inner_products", damaging)
    assert list(index.nearest("text", ROWS, ())) == expected


@pytest.mark.parametrize("damage", [overwrite, truncate])
def test_a_small_file_is_copied_and_so_cannot_be_harmed(pool_of, folder, caplog, damage):
    index = PoolIndex(pool_of(TEXTS), embedder=FakeEmbedder(), folder=folder)
    index.update()
    damage(folder)
    assert (each_finds_itself(index), caplog.text) == (True, "")


@not_on_windows
def test_another_reader_or_deleting_the_file_causes_no_reload(opened, folder):
    index = opened()
    opened()
    for path in folder.iterdir():
        path.unlink()
    assert each_finds_itself(index)
    assert (index.update().embedded, list(folder.iterdir())) == (100, [])


@on_linux
def test_a_damaged_file_is_unmapped_before_it_is_replaced(opened, folder, monkeypatch, caplog):
    def as_on_windows(scratch, path, replace=Path.replace):
        if mappings(path):
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(scratch, path)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    index = opened()
    overwrite(folder)
    assert each_finds_itself(index)
    assert "kept in memory" not in caplog.text
    # While another reader holds it, the mended index cannot be saved.
    overwrite(folder)
    assert each_finds_itself(opened())
    assert "(Access is denied), so it is kept in memory" in caplog.text
    assert list(folder.glob(".*.tmp")) == []


def test_vectors_are_reused_from_a_mapped_file(opened):
    opened(TEXTS[:60])
    index = opened()
    assert (index.update().embedded, each_finds_itself(index)) == (40, True)


def test_the_file_is_one_that_safetensors_reads(opened, folder):
    opened(["only"])
    arrays = load_file(*folder.glob("*.index"))
    np.testing.assert_array_equal(arrays["vectors"], FakeEmbedder().embed(["only"]))
