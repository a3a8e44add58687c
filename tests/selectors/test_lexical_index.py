"""The lexical index of a large pool, held against scikit-learn, and its shared file."""

import os
from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from support.embedders import FakeEmbedder

from fairshot_core.errors import ConfigError
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.index import lexical, search
from fairshot_selectors.index.lexical import LexicalIndex, TfIdf


def sentences(count):
    chance = Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 8))) for _ in range(3000)]
    often = 1 / np.arange(1, len(words) + 1)
    return [" ".join(chance.choices(words, cum_weights=often.cumsum(), k=8)) for _ in range(count)]


TEXTS, ASKED = np.split(np.array(sentences(3020), dtype=object), [3000])
ROWS = [(text, "rare" if row % 50 == 0 else "usual") for row, text in enumerate(TEXTS)]


class Scattering(FakeEmbedder):
    def vector(self, text):
        return np.array([Random(text[:4] + str(axis)).gauss() for axis in range(8)])


@pytest.fixture(scope="module")
def cosines():
    reference = TfidfVectorizer(analyzer="char", ngram_range=(2, 5), sublinear_tf=True)
    pool = reference.fit_transform([f" {text} " for text in TEXTS])
    return (reference.transform([f" {text} " for text in ASKED]) @ pool.T).toarray()


@pytest.fixture
def _large(monkeypatch):
    monkeypatch.setattr(lexical, "MAX_SCANNED_WHOLE", 1000)
    monkeypatch.setattr(lexical, "_ENTRIES_PER_PLACE", 30)
    monkeypatch.setattr(search, "MAX_SEARCHED_EXACTLY", 1000)


@pytest.mark.usefixtures("_large")
@pytest.mark.parametrize("retrieval", ["lexical", "hybrid"])
def test_a_large_pool_is_ranked_whole_and_well(selector_of, cosines, retrieval):
    embedder = Scattering()
    selector, scores = selector_of(ROWS, embedder), cosines.copy()
    if retrieval == "hybrid":
        scores += embedder.embed(list(ASKED)) @ embedder.embed(list(TEXTS)).T
    for group in (), (("group", "usual"),), (("group", "rare"),):
        rows = selector.groups.rows(group)
        found = np.array(
            [list(selector.retriever.nearest(text, group, retrieval)) for text in ASKED]
        )
        assert (np.sort(found) == rows).all()
        for depth in 10, 50:
            bar = np.sort(scores[:, rows])[:, [-depth]] - 1e-5
            assert np.mean(np.take_along_axis(scores, found[:, :depth], axis=1) >= bar) >= 0.95


@pytest.mark.usefixtures("_large")
def test_a_shortlist_is_scored_exactly_from_part_of_the_index(cosines):
    index = LexicalIndex(TEXTS)
    for text, expected in zip(ASKED, cosines, strict=True):
        scorer = index.scorer(text, np.arange(len(TEXTS)))
        listed = np.concatenate(scorer.shortlist(100))
        assert scorer.scores(listed) == pytest.approx(expected[listed], abs=1e-5)
        assert scorer._read < len(index.vector(text)[0])
        assert scorer.scores(slice(None)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.usefixtures("_large")
@pytest.mark.parametrize("text", ["", "😀", "e"])
def test_a_text_with_no_rare_n_gram_still_gets_every_row(selector_of, text):
    found = selector_of(ROWS).retriever.nearest(text, (), "lexical")
    assert sorted(found) == list(range(len(ROWS)))


@pytest.mark.parametrize("count", [1, 2, 5000])
def test_a_hash_is_found_where_a_binary_search_finds_it(count):
    hashes = np.random.default_rng(0).integers(2**64, size=2 * count, dtype=np.uint64)
    known = np.sort(hashes[:count])
    asked = np.append(hashes, np.array([0, 2**64 - 1], dtype=np.uint64))
    assert (TfIdf(known, np.ones(count)).columns(asked) == known.searchsorted(asked)).all()


def test_a_second_process_maps_the_index_and_builds_nothing(folder, cosines, monkeypatch):
    LexicalIndex(TEXTS, folder)
    monkeypatch.setattr(lexical, "_build", None)
    again = LexicalIndex(TEXTS, folder)
    assert again.cosines(ASKED[0]) == pytest.approx(cosines[0], abs=1e-5)
    assert not (again.matrix.data.flags.writeable or again.matrix.indices.flags.writeable)


def test_a_file_that_is_cut_off_while_in_use_is_built_again(selector_of, folder, caplog):
    retriever = selector_of(ROWS).retriever
    before = list(islice(retriever.nearest(ASKED[0], (), "lexical"), 10))
    os.truncate(*folder.glob("*.index"), 5000)
    assert list(islice(retriever.nearest(ASKED[0], (), "lexical"), 10)) == before
    assert "is damaged" in caplog.text


def test_edits_leave_few_files_behind(folder, monkeypatch):
    monkeypatch.setattr(lexical, "MAX_ROWS_UNSAVED", 0)
    for rows in range(1, 7):
        LexicalIndex(TEXTS[:rows], folder, "pool.csv")
    assert len(list(folder.glob("*.index"))) == 3


def test_the_first_unreadable_text_builds_nothing(selector_of, monkeypatch):
    embedder = Scattering()
    embedder.unread_share = lambda text: float(not text.isascii())
    selector = selector_of(ROWS, embedder)
    selector.prepare("similarity")
    monkeypatch.setattr(lexical, "_build", None)
    assert next(selector.retriever.nearest(f"{TEXTS[7]} 😀", (), "dense")) == 7


def test_with_no_embedder_everything_goes_by_characters(selector_of, cosines):
    selector = selector_of(ROWS, "none")
    for retrieval in "dense", "hybrid":
        selector.prepare("similarity", retrieval)
        assert next(selector.retriever.nearest(ASKED[0], (), retrieval)) == cosines[0].argmax()
    with pytest.raises(ConfigError, match="needs vectors"):
        selector.prepare("diversity")
    with pytest.raises(ConfigError, match="needs embeddings"):
        selector.retriever.dense.vectors([0])


def test_with_no_embedder_the_pool_model_reads_n_grams_alone(selector_of):
    pool = selector_of([f"{word} {count}" for word in ("red", "blue") for count in range(8)]).pool
    labelled = [replace(row, label="yes" if "red" in row.text else "no") for row in pool.examples]
    model = PoolModel.load(selector_of(replace(pool, examples=tuple(labelled)), "none"))
    by_grams, by_embedding = model.logits(["a red one", "a blue one"], [None] * 2).swapaxes(0, 1)
    assert by_grams.argmax(axis=1).tolist() == [0, 1]
    assert (by_embedding[0] == by_embedding[1]).all()


def test_a_saved_pool_model_answers_without_the_pools_vectors(selector_of, folder):
    expected = PoolModel.load(selector_of(ROWS[:50])).logits(ASKED, [None] * len(ASKED))
    os.remove(*folder.glob("*.index"))
    embedder = FakeEmbedder()
    model = PoolModel.load(selector_of(ROWS[:50], embedder))
    assert (np.concatenate([model.logits([text], [None]) for text in ASKED]) == expected).all()
    assert embedder.embedded == list(ASKED)
