"""Saving, updating and sharing the index."""

import errno
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.embedders import FakeEmbedder

from fairshot_core.errors import ModelError
from fairshot_selectors.index import IndexUpdate, PoolIndex, storage

TEXTS = [f"text {n}" for n in range(100)]
DAY = 24 * 3600


@pytest.fixture
def update(pool_of, folder):
    """Bring an index up to date, check its vectors, and return how many texts were embedded."""

    def run(texts=TEXTS, source="pool.csv", identity="fake"):
        embedder = FakeEmbedder(identity)
        index = PoolIndex(pool_of(texts, source), embedder=embedder, folder=folder)
        np.testing.assert_array_equal(index.vectors(range(len(texts))), FakeEmbedder().embed(texts))
        return len(embedder.embedded)

    return run


def saved(folder):
    return sorted(folder.glob("*.index"))


def let_days_pass(folder, days):
    for path in folder.iterdir():
        then = path.stat().st_mtime - days * DAY
        os.utime(path, (then, then))


def test_only_new_texts_are_embedded(update, caplog):
    assert update() == 100
    assert update() == 0
    assert update(TEXTS[::-1] + TEXTS[:5]) == 0
    assert update(["new", "Text 1", *TEXTS[10:]]) == 2
    assert update(source="moved.csv") == 0
    assert update(identity="another model") == 100
    assert caplog.text == ""


def test_a_label_edit_keeps_the_index(update, pool_of, folder):
    update()
    before, pool = saved(folder), pool_of(TEXTS)
    pool = replace(pool, examples=tuple(replace(it, label="no") for it in pool.examples))
    index = PoolIndex(pool, embedder=FakeEmbedder(), folder=folder)
    assert index.update() == IndexUpdate(embedded=0, reused=100)
    assert saved(folder) == before


def test_counts_are_of_rows_and_progress_of_texts(update, pool_of, folder):
    steps = []

    @contextmanager
    def progress(description, total):
        yield steps.append
        steps.append(-total)

    update(TEXTS[:10])
    pool = pool_of([*TEXTS, TEXTS[0], TEXTS[99]])
    index = PoolIndex(pool, embedder=FakeEmbedder(), folder=folder, progress=progress)
    assert index.update() == IndexUpdate(embedded=91, reused=11)
    assert (sum(steps[:-1]), steps[-1]) == (90, -90)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"not an index" * 100,
        lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b'"F32"', b'"I32"'),
        lambda data: data.replace(b'"keys"', b'"kexs"'),
        lambda data: data.replace(b"[0, ", b"[4, "),
        lambda data: b"\xff" * 8 + data[8:],
        lambda data: (2).to_bytes(8, "little") + b"[]",
    ],
    ids=[
        "empty",
        "cut",
        "garbage",
        "vector bit",
        "key bit",
        "type",
        "name",
        "offset",
        "size",
        "list",
    ],
)
def test_a_damaged_file_is_rebuilt_and_never_reused(update, folder, caplog, damage):
    update()
    [path] = saved(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert update(TEXTS[:30], source="other.csv") == 30
    assert update() == 70
    assert caplog.text.count("is damaged. Building it again") == 1
    assert update() == 0


def test_another_versions_file_is_rebuilt(update, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", "99")
        update()
    assert update() == 100
    assert "another version of Fairshot" in caplog.text


def test_a_folder_that_cannot_be_made_gives_an_index_in_memory(update, folder, caplog):
    folder.parent.write_bytes(b"a file is in the way")
    assert update() == 100
    assert caplog.text.count("kept in memory") == 1


def test_a_lock_that_cannot_be_made_gives_an_index_in_memory(update, folder, caplog):
    update()
    (folder / "build.lock").unlink(missing_ok=True)
    (folder / "build.lock").mkdir()
    assert (update(), caplog.text) == (0, "")
    assert update([*TEXTS, "new"]) == 1
    assert "kept in memory" in caplog.text


def test_a_full_disk_leaves_the_old_index_and_no_litter(update, folder, monkeypatch, caplog):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    update()
    before = set(folder.iterdir())
    monkeypatch.setattr(os, "fsync", fail)
    assert update([*TEXTS, "new"]) == 1
    assert "(No space left on device), so it is kept in memory" in caplog.text
    assert set(folder.iterdir()) == before


def test_edits_do_not_pile_up_or_evict_another_pool(update, folder):
    other_column = [f"subject {n}" for n in range(20)]
    update(source="copy.csv")
    update(other_column)
    update(identity="another model")
    others = saved(folder)
    for edit in range(8):
        let_days_pass(folder, 1)
        update([*TEXTS, f"edit {edit}"])
        update([*TEXTS, f"edit {edit}"])
    assert set(others) < set(saved(folder))
    assert len(saved(folder)) == len(others) + 3
    assert len(list(folder.glob("*.used"))) == 3
    assert update([*TEXTS, "edit 5"]) == 0


def test_an_abandoned_index_goes_but_a_long_break_evicts_none(update, folder):
    update(["abandoned"], source="old.csv")
    [abandoned] = saved(folder)
    update()
    for month in range(3):
        assert abandoned.exists() or month == 2
        let_days_pass(folder, 40)
        update([f"month {month}"], source="busy.csv")
        assert update() == 0
    assert not abandoned.exists()


def test_a_running_selector_keeps_its_file_fresh(selector_of, rows_chosen, folder, monkeypatch):
    selector = selector_of(TEXTS)
    selector.prepare("diversity")
    let_days_pass(folder, 2)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 2 * DAY)
    rows_chosen(selector, "diversity")
    assert saved(folder)[0].with_suffix(".used").stat().st_mtime > now - DAY


def test_a_model_that_changed_its_width_is_refused(selector_of, rows_chosen):
    selector_of(TEXTS).prepare("similarity")
    for texts in (TEXTS, [*TEXTS, "new"]):
        with pytest.raises(ModelError, match=r"gives 8 numbers a text.* delete the folder"):
            rows_chosen(selector_of(texts, FakeEmbedder(width=8)), "similarity")


def test_vectors_that_are_not_numbers_are_refused(selector_of, folder):
    embedder = FakeEmbedder()
    embedder.vector = lambda text: [np.nan, 1]
    with pytest.raises(ModelError, match="not finite"):
        selector_of(TEXTS, embedder).prepare("similarity")
    assert saved(folder) == []


BUILDER = """
import os, sys
from pathlib import Path
from fairshot_core.records import Dataset, Example
from fairshot_selectors.index import PoolIndex
from support.embedders import FakeEmbedder

def pause(descriptor, fsync=os.fsync):
    print("saving", flush=True)
    sys.stdin.read()
    fsync(descriptor)

os.fsync = pause
examples = tuple(Example(id=str(n), text=f"text {n}", label="yes") for n in range(100))
pool = Dataset(source="pool.csv", examples=examples, labels=("yes",), attributes=())
print(PoolIndex(pool, embedder=FakeEmbedder(), folder=Path(sys.argv[1])).update().embedded)
"""


@pytest.fixture
def start_builder(folder):
    """Start a process that builds the index, and stops half-way through saving it."""
    started = []

    def start(prelude=""):
        child = subprocess.Popen(
            [sys.executable, "-c", prelude + BUILDER, folder],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        started.append(child)
        return child

    yield start
    for child in started:
        with child:
            child.kill()


def test_one_process_builds_while_the_others_wait(start_builder):
    first = start_builder()
    assert first.stdout.readline() == "saving\n"
    impatient = "from fairshot_selectors.index import storage; storage._QUIET_WAIT_SECONDS = 0"
    others = [start_builder(impatient) for _ in range(2)]
    for other in others:
        assert other.stderr.readline().startswith("Waiting for another process")
    assert [child.communicate()[0] for child in (first, *others)] == ["100\n", "0\n", "0\n"]


def test_a_killed_build_leaves_nothing_harmful(start_builder, update, folder, caplog):
    child = start_builder()
    assert child.stdout.readline() == "saving\n"
    child.kill()
    child.wait()
    assert (saved(folder), len(list(folder.glob(".*.tmp")))) == ([], 1)
    assert update() == 100
    assert list(folder.glob(".*.tmp")) == []
    assert "Building it again" not in caplog.text
