import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fairshot_core.config import DEFAULT_EMBEDDER, MULTILINGUAL_EMBEDDER
from fairshot_core.errors import ConfigError, ModelError
from fairshot_core.pretrained import allow_several_runtimes, model_file
from fairshot_selectors.embedders import find_embedder, minilm
from fairshot_selectors.embedders.base import TokenCoverage, clip_for_tokenizer
from fairshot_selectors.index.search import single_threaded_faiss

E5 = "intfloat/e5-small-v2"
TEXTS = [
    "Where is my parcel?",
    "I was charged twice for the same order, and I would like my money back.",
    "Wo bleibt meine Bestellung?",
    "ok",
    # The subject comes after token 128, where the ONNX model's own tokenizer would cut.
    "Hello there. " * 45 + "The volcano erupted and lava buried the village. " * 10,
]


def test_tasks_share_one_model():
    assert find_embedder(DEFAULT_EMBEDDER) is find_embedder("all-MiniLM-L6-v2")
    assert find_embedder(E5) is find_embedder(E5) is not find_embedder(DEFAULT_EMBEDDER)


def test_an_empty_name_is_not_the_working_folder():
    with pytest.raises(ConfigError, match="`embedder` is empty"):
        find_embedder("")


def test_a_folders_identity_follows_its_content(tmp_path):
    weights = tmp_path / "model" / "0_Module" / "model.safetensors"
    weights.parent.mkdir(parents=True)
    weights.write_bytes(b"first")
    copy = shutil.copytree(tmp_path / "model", tmp_path / "copy")
    (copy / ".DS_Store").write_bytes(b"noise")
    before = find_embedder(str(tmp_path / "model")).identity
    assert find_embedder(str(copy)).identity == before
    weights.write_bytes(b"other")
    assert find_embedder(str(tmp_path / "model")).identity != before


def test_the_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    embedder = find_embedder(str(tmp_path))
    with pytest.raises(ModelError, match=r'pip install "\.\[sentence-transformers\]"'):
        embedder.load()


def test_a_damaged_download_names_the_folder_to_delete(tmp_path, monkeypatch):
    damaged = tmp_path / "snapshots" / "revision" / "file"
    damaged.parent.mkdir(parents=True)
    damaged.write_bytes(b"half a file")
    monkeypatch.setattr(minilm, "model_file", lambda repository, name: damaged)
    with pytest.raises(ModelError) as raised:
        minilm.MiniLMEmbedder().load()
    assert f"Delete {tmp_path}," in str(raised.value)


def test_the_tokenizer_is_spared_a_huge_text():
    assert clip_for_tokenizer(" " * 10**6 + "\ud800" + "a" * 10**6, max_tokens=2) == "?" + "a" * 63


def test_faiss_keeps_to_one_thread_in_every_thread():
    single_threaded_faiss()
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lambda: single_threaded_faiss().omp_get_max_threads()).result() == 1


@pytest.mark.parametrize(
    ("platform", "before", "after"),
    [("darwin", None, "TRUE"), ("win32", None, "TRUE"), ("linux", None, None), ("win32", "0", "0")],
)
def test_openmp_runtimes_may_coexist_where_they_clash(monkeypatch, platform, before, after):
    with monkeypatch.context() as patch:
        environment = {"KMP_DUPLICATE_LIB_OK": before} if before else {}
        patch.setattr(os, "environ", environment)
        patch.setattr(sys, "platform", platform)
        allow_several_runtimes()
    assert environment.get("KMP_DUPLICATE_LIB_OK") == after


def reference(name, texts):
    library = pytest.importorskip("sentence_transformers")
    return library.SentenceTransformer(name).encode(texts, normalize_embeddings=True)


@pytest.fixture(params=[DEFAULT_EMBEDDER, E5])
def real(request):
    if request.param != DEFAULT_EMBEDDER:
        pytest.importorskip("sentence_transformers")
    return find_embedder(request.param)


@pytest.mark.models
def test_the_default_agrees_with_sentence_transformers():
    cosines = (
        find_embedder(DEFAULT_EMBEDDER).embed(TEXTS) * reference(DEFAULT_EMBEDDER, TEXTS)
    ).sum(1)
    assert cosines.min() > 0.95


@pytest.mark.models
def test_the_multilingual_embedder_agrees_with_sentence_transformers(monkeypatch):
    texts = [*TEXTS, "मेरा पार्सल कहाँ है?", "พัสดุของฉันอยู่ที่ไหน", "我的包裹在哪里 😀"]
    expected = reference(MULTILINGUAL_EMBEDDER, texts)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    monkeypatch.setitem(sys.modules, "torch", None)
    embedder = find_embedder(MULTILINGUAL_EMBEDDER)
    np.testing.assert_allclose(embedder.embed(texts), expected, atol=1e-5)
    assert [embedder.unread_share(text) for text in texts[-3:]] == [0, 0, 0]


def test_the_multilingual_embedder_keeps_the_identity_that_projects_were_tuned_under():
    assert find_embedder(MULTILINGUAL_EMBEDDER).identity == f"model:{MULTILINGUAL_EMBEDDER}:"


def small_tokenizer(kind):
    from tokenizers import Tokenizer, models, pre_tokenizers

    numbers = {"?": 0, "a": 1, "b": 2, "ab": 3}
    scored = [(token, -1.0) for token in [*numbers, "▁"]]
    model = {
        "pieces": lambda: models.WordPiece(numbers, unk_token="?"),
        "unigram": lambda: models.Unigram(scored, unk_id=0),
        "dropping": lambda: models.BPE(numbers, [("a", "b")]),
    }[kind]()
    tokenizer = Tokenizer(model)
    splitter = pre_tokenizers.Metaspace if kind == "unigram" else pre_tokenizers.WhitespaceSplit
    tokenizer.pre_tokenizer = splitter()
    return tokenizer


@pytest.mark.parametrize("kind", ["pieces", "unigram", "dropping"])
@pytest.mark.parametrize(
    ("text", "share"), [("ab a", 0), ("😀", 1), ("ab กขค", 3 / 5), ("😀😀 ab", 2 / 4), (" ", 0)]
)
def test_unknown_and_dropped_characters_are_unread(kind, text, share):
    assert TokenCoverage(small_tokenizer(kind)).unread_share(text) == share


def test_what_lies_beyond_the_models_limit_is_not_judged():
    tokenizer = small_tokenizer("pieces")
    tokenizer.enable_truncation(2)
    assert TokenCoverage(tokenizer).unread_share("ab 😀 ab ab ab") == 1 / 3


@pytest.mark.models
def test_a_real_embedder_knows_what_it_cannot_read(real):
    texts = ["Wo bleibt meine Bestellung?", "พัสดุของฉันอยู่ที่ไหน", "ጥቅሌ የት ነው", "😀🎉"]
    assert list(map(real.unread_share, texts)) == [0, 1, 1, 1]


@pytest.mark.models
def test_e5_gets_its_prefix():
    expected = reference(E5, [f"query: {text}" for text in TEXTS])
    np.testing.assert_allclose(find_embedder(E5).embed(TEXTS), expected, atol=1e-5)


@pytest.mark.models
def test_a_vector_never_depends_on_its_batch_or_thread(real):
    with ThreadPoolExecutor(4) as threads:
        alone = list(threads.map(lambda text: real.embed([text])[0], TEXTS))
    np.testing.assert_array_equal(real.embed(TEXTS), alone)


@pytest.mark.models
@pytest.mark.parametrize("can_save", [True, False])
def test_the_default_gives_the_published_graphs_vectors(monkeypatch, tmp_path, can_save):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FAIRSHOT_MODELS", str(tmp_path / ("models" if can_save else "file")))
    monkeypatch.setenv("FAIRSHOT_DEVICE", "cpu")
    published, embedder, texts = minilm.load_int8(), minilm.MiniLMEmbedder(), [*TEXTS, ""] * 4
    ids = [np.array([published.tokenizer.encode(text).ids]) for text in texts]
    means = np.concatenate([minilm.mean_vectors(published, each) for each in ids])
    expected = means / np.linalg.norm(means, axis=1, keepdims=True)
    np.testing.assert_allclose(embedder.embed(texts), expected, atol=1e-6)
    assert embedder._model.layerwise == can_save


@pytest.mark.models
def test_a_text_is_tokenized_once_for_its_vector_and_its_coverage(monkeypatch):
    real, seen = minilm._tokenizer(), []

    class Counting:
        model, normalizer, truncation = real.model, real.normalizer, real.truncation

        def encode(self, text):
            seen.append(text)
            return real.encode(text)

    monkeypatch.setattr(minilm, "_tokenizer", Counting)
    embedder = minilm.MiniLMEmbedder()
    embedder.embed(["abc 😀"])
    assert embedder.unread_share("abc 😀") == 1 / 4
    assert embedder.unread_share("Wo bleibt mein Gepäck?") == 0
    assert seen == ["abc 😀"]
    # WordPiece gives up on a word of over 100 characters, though it has each of them.
    assert embedder.unread_share("a" * 101) == 1


@pytest.mark.models
def test_any_text_gets_a_unit_vector(real):
    vectors = real.embed(["", " ", "\ud800 half a pair", "\0", "word " * 200_000, "a" * 10**6])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


@pytest.mark.models
def test_similarity_finds_meaning(real, selector_of, rows_chosen):
    assert rows_chosen(selector_of(TEXTS, real), "similarity", "Please refund me", k=1) == [1]


@pytest.mark.models
def test_a_folder_gives_its_models_vectors(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    library.SentenceTransformer(DEFAULT_EMBEDDER).save(str(tmp_path / "tuned"))
    vectors = find_embedder(str(tmp_path / "tuned")).embed(TEXTS)
    np.testing.assert_allclose(vectors, reference(DEFAULT_EMBEDDER, TEXTS), atol=1e-5)
    (tmp_path / "empty").mkdir()
    with pytest.raises(ModelError, match="Cannot load the embedder"):
        find_embedder(str(tmp_path / "empty")).load()


INSTRUCTION = "Instruct: Retrieve semantically similar text.\nQuery: "


@pytest.mark.parametrize(
    ("name", "card", "prefix"),
    [
        ("someone/me5_base-tuned", None, "query: "),
        ("intfloat/multilingual-e5-large-instruct", None, INSTRUCTION),
        ("intfloat/e5-mistral-7b-instruct", None, INSTRUCTION),
        ("models--intfloat--e5-small-v2/snapshots/ffb93f3", "", "query: "),
        ("downloaded", "# E5-small-v2\n", "query: "),
        ("tuned", "---\nbase_model: intfloat/e5-base\n---\n", "query: "),
        ("other", "# MiniLM\nIt is quicker than e5-small.\n", ""),
    ],
)
def test_e5_is_known_under_other_names(tmp_path, name, card, prefix):
    if card is not None:
        (name := tmp_path / name).mkdir(parents=True)
        (name / "config.json").write_text("{}")
        (name / "README.md").write_text(card)
    assert find_embedder(str(name)).identity.split(":", 2)[2] == prefix


@pytest.mark.parametrize(
    ("repository", "commit"),
    [
        ("Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"),
        ("google/flan-t5-base", "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2"),
        ("someone/model", "downloaded-before"),
    ],
)
def test_a_hub_model_is_fetched_at_one_commit(tmp_path, monkeypatch, repository, commit):
    refs = tmp_path / f"models--{repository.replace('/', '--')}" / "refs"
    refs.mkdir(parents=True)
    (refs / "main").write_text("downloaded-before")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, revision: revision)
    assert model_file(repository, "config.json").name == commit
