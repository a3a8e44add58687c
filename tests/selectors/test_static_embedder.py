import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from fairshot_core.config import DEFAULT_EMBEDDER, load_config
from fairshot_core.errors import ModelError
from fairshot_selectors import embedders
from fairshot_selectors.embedders import find_embedder, minilm, named, static

TOKENS = ["[UNK]", "[CLS]", "[SEP]", "!", "中", "the", "parcel", "refund", "##s", "ответ"]
TABLE = np.random.default_rng(0).normal(size=(len(TOKENS), 16)).astype(np.float32)


@pytest.fixture(autouse=True)
def _on_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_MODELS", str(tmp_path / "models"))
    monkeypatch.setattr(embedders, "_shared", {})
    for heavy in ("torch", "sentence_transformers"):
        monkeypatch.setitem(sys.modules, heavy, None)


def tokenizer():
    made = Tokenizer(models.WordPiece({it: n for n, it in enumerate(TOKENS)}, unk_token="[UNK]"))
    made.normalizer = normalizers.BertNormalizer()
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    made.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    made.add_special_tokens(TOKENS[:3])
    return made


def saved(folder, config=None, **tensors):
    folder.mkdir(parents=True)
    tokenizer().save(str(folder / "tokenizer.json"))
    save_file({"embeddings": TABLE} | tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config or {"model_type": "model2vec"}))
    return str(folder)


def by_hand(tokens, table=TABLE):
    total = sum(table[TOKENS.index(it)] for it in tokens.split())
    return total / np.linalg.norm(total)


@pytest.mark.parametrize("config", [{"model_type": "model2vec"}, {"embedding_dtype": "float32"}])
def test_a_text_is_the_mean_of_its_known_tokens(tmp_path, config):
    embedder = find_embedder(saved(tmp_path / "modèle", config))
    vectors = embedder.embed(["The parcels, the REFUND!", "Ответ 中 😀"])
    expected = [by_hand("the parcel ##s the refund !"), by_hand("ответ 中")]
    np.testing.assert_allclose(vectors, expected, atol=1e-6)
    assert embedder.instant


def test_a_model_may_share_rows_between_tokens(tmp_path):
    mapping, weights = np.arange(len(TOKENS)) % 3, np.arange(len(TOKENS), dtype=np.float64)
    rows = TABLE[:3].astype(np.float16)
    folder = saved(tmp_path / "m", embeddings=rows, mapping=mapping, weights=weights)
    expected = by_hand("parcel refund", rows[mapping] * weights[:, None])
    np.testing.assert_allclose(find_embedder(folder).embed(["parcel refund"])[0], expected, 1e-5)


def test_texts_with_no_known_token_share_one_unit_vector(tmp_path):
    texts = ["", " ", "\0", "\ud800", "😀", "สวัสดี", "a" * 10**6]
    vectors = find_embedder(saved(tmp_path / "m")).embed(texts)
    np.testing.assert_array_equal(vectors, np.full((len(texts), 16), 1 / 4))


@pytest.mark.parametrize(("limit", "read"), [(None, 512), (10**6, 512), (4, 4)])
def test_only_the_start_of_a_long_text_is_read(tmp_path, limit, read):
    folder = saved(tmp_path / "m", {"model_type": "model2vec", "max_length": limit})
    text = " " * 10**4 + "!" * (read - 1) + "中" + " refund" * 10**5
    expected = by_hand("! " * (read - 1) + "中")
    np.testing.assert_allclose(find_embedder(folder).embed([text])[0], expected, atol=1e-5)


def test_a_hub_model_is_recognised_when_it_is_loaded(tmp_path, monkeypatch):
    download = tmp_path / "hub" / "models--someone--potion"
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(download.parent))
    embedder = find_embedder("someone/potion")
    identity = embedder.identity
    saved(download / "snapshots" / "revision")
    (download / "refs").mkdir()
    (download / "refs" / "main").write_text("revision")
    assert not embedder.instant
    embedder.load()
    assert (embedder.instant, embedder.identity) == (True, identity)
    np.testing.assert_allclose(embedder.embed(["refund"])[0], by_hand("refund"), atol=1e-6)


def test_a_failed_download_is_not_blamed_on_the_missing_extra_alone(monkeypatch):
    def offline(repository, filename):
        raise ModelError(f"Cannot download {filename}.")

    monkeypatch.setattr(named, "model_file", offline)
    with pytest.raises(ModelError, match=r"Cannot download config\.json.*unless it is a model2vec"):
        find_embedder("someone/potion").load()


@pytest.mark.parametrize("filename", ["model.safetensors", "tokenizer.json"])
def test_a_damaged_model_is_named_in_one_line(tmp_path, filename):
    folder = saved(tmp_path / "m")
    (tmp_path / "m" / filename).write_bytes(b"{")
    with pytest.raises(ModelError, match=r"\ACannot load the model2vec embedder .* again\.\Z"):
        find_embedder(folder).load()


def test_a_folder_called_static_is_taken_only_as_a_path(tmp_path):
    (tmp_path / "static").mkdir()
    (tmp_path / "fairshot.toml").write_text(
        '[tasks.word]\npool = "pool.csv"\nembedder = "static"\n'
        '[tasks.path]\npool = "pool.csv"\nembedder = "./static"\n'
    )
    config = load_config(tmp_path / "fairshot.toml")
    assert config.task("word").embedder == "static"
    assert config.task("path").embedder == str(tmp_path / "static")


@pytest.fixture
def teachers(monkeypatch):
    """Each teacher that was loaded. To it, a token's vector is its row of TABLE."""
    loaded = []

    def load():
        session = SimpleNamespace(run=lambda _, inputs: [TABLE[inputs["input_ids"]]])
        loaded.append(minilm.OnnxModel(tokenizer(), session))
        return loaded[-1]

    monkeypatch.setattr(minilm, "load_int8", load)
    return loaded


def test_distilled_tokens_are_centred_and_weighted_by_rarity(teachers):
    ranks = np.array([0, 0, 0, 30, len(TOKENS) - 3, 1, 2, 3, 4, 5])
    table = (TABLE - TABLE[3:].mean(axis=0)) * (ranks / (ranks + 1000))[:, None]
    vectors = find_embedder("static").embed(["the parcels [CLS]", "中 ответ!"])
    expected = [by_hand("the parcel ##s", table), by_hand("中 ответ !", table)]
    np.testing.assert_allclose(vectors, expected, atol=0.005)


def test_nothing_is_distilled_before_it_is_needed_or_twice(teachers):
    embedder = find_embedder("static")
    assert embedder.instant and not teachers
    assert embedder.identity != find_embedder(DEFAULT_EMBEDDER).identity
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(lambda _: static.distilled_folder(), range(4)))) == 1
    assert len(teachers) == 1


def test_a_damaged_table_is_distilled_again_to_the_same_bytes(teachers):
    table = static.distilled_folder() / "model.safetensors"
    before = table.read_bytes()
    table.write_bytes(before[:-1] + bytes([before[-1] ^ 1]))
    static.distilled_folder()
    assert (table.read_bytes(), len(teachers)) == (before, 2)


@pytest.mark.models
def test_the_distilled_model_finds_meaning(monkeypatch, selector_of, rows_chosen):
    # The first 1,500 words of the vocabulary take two seconds, and all of it half a minute.
    teacher = minilm.load_int8()
    described = json.loads(teacher.tokenizer.to_str())
    vocabulary = described["model"]["vocab"]
    described["model"]["vocab"] = {it: n for it, n in vocabulary.items() if n < 3500}
    smaller = teacher._replace(tokenizer=Tokenizer.from_str(json.dumps(described)))
    monkeypatch.setattr(minilm, "load_int8", lambda: smaller)
    selector = selector_of(["the army won the war", "my mother and son", "a rock album"], "static")
    for row, text in enumerate(["military battle", "father, daughter", "songs and music"]):
        assert rows_chosen(selector, "similarity", text, k=1) == [row]
