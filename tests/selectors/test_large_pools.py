"""Approximate search, held against NumPy's exact answers."""

import json
import subprocess
import sys
from dataclasses import replace
from hashlib import sha256
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from support.embedders import FakeEmbedder

from fairshot_core.records import Dataset, Example
from fairshot_selectors.decision.vote import Vote
from fairshot_selectors.index import pool_index, search, storage
from fairshot_selectors.index.lexical import LexicalIndex
from fairshot_selectors.selector import ShotSelector

ROWS, QUERIES = 9000, 60


class Table(FakeEmbedder):
    """A text's vector is the line of a table that its first word numbers."""

    def __init__(self, vectors):
        super().__init__()
        self.table = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    def embed(self, texts):
        return self.table[[int(text.split()[0]) for text in texts]]


def clustered(width=64, spread=1.0):
    chance = np.random.RandomState(0)
    centres = chance.randn(30, width)[chance.randint(30, size=ROWS + QUERIES)]
    return centres + spread * chance.randn(ROWS + QUERIES, width)


def pool_with(texts):
    """Groups of about 1%, 10% and 50%."""
    names = ["rare"] + ["tenth"] * 10 + ["half"] * 50 + ["rest"] * 39
    examples = tuple(
        Example(id=str(n), text=text, label="ab"[n % 7 < 3], groups={"group": names[n % 100]})
        for n, text in enumerate(texts)
    )
    return Dataset(source="pool.csv", examples=examples, labels=("a", "b"), attributes=("group",))


def text_of(number):
    return f"{number} {number % 13}th of {number % 17}"


POOL = pool_with(map(text_of, range(ROWS)))
ASKED = [text_of(ROWS + n) for n in range(QUERIES)]


@pytest.fixture(scope="module")
def embedder():
    return Table(clustered())


@pytest.fixture(scope="module")
def large(embedder, tmp_path_factory):
    return ShotSelector(POOL, embedder=embedder, folder=tmp_path_factory.mktemp("large"))


@pytest.fixture
def scored(monkeypatch):
    """How many rows each call scored exactly."""
    counts, real = [], pool_index.inner_products

    def counting(target, vectors, among):
        counts.append(len(among))
        return real(target, vectors, among)

    monkeypatch.setattr(pool_index, "inner_products", counting)
    return counts


def recall(found, scores):
    """`found` has a line of rows for each line of `scores`."""
    found = np.array(found)
    bar = np.sort(scores)[:, [-found.shape[1]]]
    return np.mean(np.take_along_axis(scores, found, axis=1) >= bar - 1e-7)


def cosines(embedder):
    return embedder.table[ROWS:].astype(float) @ embedder.table[:ROWS].T


@pytest.mark.parametrize("group", [None, "half", "tenth", "rare"])
def test_the_nearest_are_found_from_few_rows(large, embedder, rows_chosen, scored, group):
    found = [rows_chosen(large, "within-similarity", text, group=group) for text in ASKED]
    inside = [group in (None, it.groups["group"]) for it in POOL.examples]
    assert recall(found, np.where(inside, cosines(embedder), -2)) >= 0.98
    assert sum(scored) / QUERIES < ROWS / 20


def template():
    """Nine rows in ten differ by far less than a sketch can see."""
    vectors = clustered()
    alike = np.arange(len(vectors)) % 10 > 0
    vectors[alike] = vectors[0] + 0.05 * np.random.RandomState(1).randn(alike.sum(), 64)
    return vectors


@pytest.mark.parametrize(
    "vectors",
    [
        lambda: clustered(spread=100),
        lambda: clustered() + 3,
        lambda: clustered() / np.arange(1, 65),
        lambda: clustered(width=3),
        lambda: clustered(width=37),
        template,
    ],
    ids=["no clusters", "a narrow cone", "unequal axes", "3 numbers", "37 numbers", "template"],
)
def test_the_effort_rises_to_what_the_vectors_need(vectors, folder, rows_chosen, monkeypatch):
    monkeypatch.setattr(search, "_MAX_SKETCHED_FINELY", 0)
    embedder = Table(vectors())
    selector = ShotSelector(POOL, embedder=embedder, folder=folder)
    found = [rows_chosen(selector, "similarity", text) for text in ASKED]
    assert recall(found, cosines(embedder)) >= 0.95


def test_a_sketch_of_wide_vectors_finds_each_of_them(monkeypatch):
    monkeypatch.setattr(search, "MAX_SEARCHED_EXACTLY", 0)
    vectors = Table(np.random.RandomState(0).randn(300, 1540)).table
    scanner = search.SketchScanner(search.make_sketch(vectors), np.arange(300))
    assert [scanner.shortlist(it, 30).likely[0] for it in vectors] == list(range(300))


@pytest.mark.parametrize("retrieval", ["dense", "hybrid"])
@pytest.mark.parametrize("group", [(), (("group", "half"),)])
def test_a_ranking_has_every_row_once_and_is_good_at_any_depth(large, embedder, retrieval, group):
    scores = cosines(embedder)[:10]
    if retrieval == "hybrid":
        spelling = LexicalIndex([it.text for it in POOL.examples])
        scores += [spelling.cosines(text) for text in ASKED[:10]]
    rows = large.groups.rows(group)
    scores[:, np.setdiff1d(range(ROWS), rows)] = -2
    rankings = np.array([list(large.retriever.nearest(it, group, retrieval)) for it in ASKED[:10]])
    assert (np.sort(rankings) == rows).all()
    for depth in (10, 50, 300, 2000):
        assert recall(rankings[:, :depth], scores) >= 0.97


@pytest.mark.parametrize("reader", ["balanced", "fair", "vote"])
def test_those_who_read_further_need_no_full_scan(large, rows_chosen, scored, reader):
    for text in ASKED:
        if reader == "vote":
            Vote(large, reweigh=True).on(large.retriever.nearest(text, (), "hybrid"), None)
        else:
            rows_chosen(large, reader, text)
    assert scored.count(ROWS) <= QUERIES / 10


@pytest.mark.parametrize("copies", [5, 70, 3000])
def test_ties_go_to_the_earlier_row(embedder, folder, rows_chosen, copies):
    texts = [it.text for it in POOL.examples]
    tied = sorted(np.random.RandomState(0).choice(ROWS, copies, replace=False).tolist())
    for row in tied:
        # The same vector, in words so unlike that no row is a near copy of the one left out.
        texts[row] = f"{ROWS} {sha256(str(row).encode()).hexdigest()}"
    selector = ShotSelector(pool_with(texts), embedder=embedder, folder=folder)
    assert list(islice(selector.retriever.nearest(ASKED[0], (), "dense"), copies)) == tied
    shots = rows_chosen(selector, "similarity", texts[tied[0]], k=4, leave_out=True)
    assert shots == tied[1:5]


@pytest.mark.parametrize(
    ("repeated", "asked"),
    # 9_0_0_0 is the same number, and so the same vector, in another spelling.
    [("9000 zzzz", "9_0_0_0 of lazy dogs"), ("7 quick brown fox", "9000 quick brown fox")],
    ids=["in meaning", "in spelling"],
)
def test_hybrid_finds_an_often_repeated_text_that_is_near_in_one_way(folder, repeated, asked):
    embedder = Table(clustered(spread=2))
    rivals = [f"{number} lazy dogs" for number in range(30)]
    texts = [it.text for it in POOL.examples] + [repeated] * 300 + rivals
    scores = embedder.embed(texts) @ embedder.embed([asked])[0] + LexicalIndex(texts).cosines(asked)
    exact = np.argsort(-scores.round(5), kind="stable")[:10].tolist()
    assert texts[exact[-1]] == repeated
    selector = ShotSelector(pool_with(texts), embedder=embedder, folder=folder)
    assert list(islice(selector.retriever.nearest(asked, (), "hybrid"), 10)) == exact


def test_a_vector_of_zeros_is_no_nearer_to_one_row_than_another(large):
    assert list(large.retriever.nearest(np.zeros(64), (), "dense")) == list(range(ROWS))


def test_a_rebuilt_or_mapped_index_ranks_the_same(large, embedder, folder, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES_COPIED", 0)
    # From another index's vectors, in another order.
    other = replace(POOL, examples=POOL.examples[5000::-1])
    ShotSelector(other, embedder=embedder, folder=folder).prepare("similarity")
    again = ShotSelector(POOL, embedder=embedder, folder=folder)
    for text in ASKED[:10]:
        first, second = (it.retriever.nearest(text, (), "dense") for it in (large, again))
        assert list(first) == list(second)


@pytest.mark.parametrize("name", ["codes", "codebook"])
def test_a_damaged_sketch_is_rebuilt(embedder, folder, caplog, name):
    ShotSelector(POOL, embedder=embedder, folder=folder).retriever.dense.update()
    [path] = folder.glob("*.index")
    intact = path.read_bytes()
    start = 8 + int.from_bytes(intact[:8], "little")
    damaged = bytearray(intact)
    damaged[start + json.loads(intact[8:start])[name]["data_offsets"][0]] ^= 1
    path.write_bytes(damaged)
    ShotSelector(POOL, embedder=embedder, folder=folder).prepare("similarity")
    assert "is damaged" in caplog.text
    assert path.read_bytes() == intact


def test_only_a_large_pools_fingerprint_names_the_search(selector_of):
    def of_contents(pool):
        described = [["fake", pool.labels, pool.attributes]] + [
            [it.id, it.text, it.label, sorted(it.groups.items()), list(it.fields.items())]
            for it in pool.examples
        ]
        return sha256("".join(map(json.dumps, described)).encode()).hexdigest()

    odd = 'é "\\ \n\x7f 😀 \ud800'
    first = Example(
        id=odd, text=odd, label=odd, groups={"z": odd, "a": "1"}, fields={odd: odd, "a": ""}
    )
    small, big = (replace(POOL, examples=(first, *POOL.examples[:it])) for it in (8191, 8192))
    assert selector_of(small).fingerprint == of_contents(small)
    assert selector_of(big).fingerprint != of_contents(big)


SMALL_POOL = """
import sys
from pathlib import Path
from fairshot_core.records import Dataset, Example
from fairshot_selectors.selector import ShotSelector
from support.embedders import FakeEmbedder

examples = tuple(Example(id=text, text=text, label="yes") for text in "abc")
pool = Dataset(source="pool.csv", examples=examples, labels=("yes",), attributes=())
selector = ShotSelector(pool, embedder=FakeEmbedder(), folder=Path(sys.argv[1]))
selector.prepare("similarity")
[shot] = selector.select("b", selector.plan("similarity", {}), k=1, seed=0)
print(shot.text, *{"faiss", "scipy"} & set(sys.modules))
"""


def test_a_small_pool_needs_neither_faiss_nor_scipy(folder):
    command = [sys.executable, "-c", SMALL_POOL, folder]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True) == "b\n"
