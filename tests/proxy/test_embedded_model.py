import json
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from scipy.stats import chisquare
from support.t5 import Reference, in_float32, labels, save_tiny_t5, scores, written

from fairshot_core.config import BackendConfig
from fairshot_core.errors import ModelError
from fairshot_core.pretrained import model_file
from fairshot_proxy.backends.embedded import conversion, export
from fairshot_proxy.backends.embedded.backend import EmbeddedBackend
from fairshot_proxy.backends.embedded.conversion import converted_model
from fairshot_proxy.backends.embedded.decoding import Generation, Sampling
from fairshot_proxy.backends.embedded.model import EmbeddedModel

FLAN = "google/flan-t5-small"
FOX = "the quick brown fox jumps over the lazy dog"
REVIEW = "Is this review positive or negative? Review: A wonderful, moving film."
SCORE_HELLO = (
    "model = EmbeddedModel.load(sys.argv[1])\n"
    "scores = model.probabilities(model.encode('hello'), ['a', 'b']).result()\n"
)


def intent_prompt(text):
    return f"Choose one of: {', '.join(labels(24))}. Text: {text} Label:"


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class RecordedProgress:
    def __init__(self):
        self.totals, self.steps = [], 0

    @contextmanager
    def __call__(self, description, total):
        self.totals.append(total)
        yield self.advance

    def advance(self, steps):
        self.steps += steps


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_MODELS", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
def tiny(tmp_path, store):
    return save_tiny_t5(tmp_path / "tiny")


@pytest.fixture(scope="module")
def flan_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAIRSHOT_MODELS", str(tmp_path_factory.mktemp("store")))
        return converted_model(FLAN)


@pytest.fixture(scope="module")
def flan(flan_folder):
    return EmbeddedModel(flan_folder)


@pytest.fixture(scope="module")
def flan_in_float32(flan_folder):
    return in_float32(flan_folder)


@pytest.fixture(scope="module")
def reference(flan_folder):
    return Reference(model_file(FLAN, "model.safetensors").parent)


class TestConversion:
    @pytest.mark.parametrize(
        "variant",
        [
            {"tied": False},
            {"tied": True},
            {"activation": "relu", "tied": False},
            {"activation": "relu", "tied": True},
            {"activation": "gelu"},
            {"activation": "gated-silu"},
            {"dtype": "float16"},
            {"dtype": "bfloat16"},
            {"shard": "20KB"},
            {"kind": "mt5"},
        ],
        ids=str,
    )
    def test_scores_as_transformers_does(self, tmp_path, store, variant):
        source = save_tiny_t5(tmp_path / "source", **variant)
        # The last is longer than the farthest distance that the model tells apart.
        case = FOX, ["yes", "no", "not", "not at all", "not in this world or the next"]
        expected, folder = Reference(source).log_shares(*case), converted_model(source)
        assert np.log(scores(in_float32(folder), *case)) == pytest.approx(expected, abs=1e-3)
        in_int8 = np.log(scores(EmbeddedModel(folder), *case))
        assert in_int8 == pytest.approx(expected, abs=0.5, rel=0.05)

    def test_needs_neither_torch_nor_transformers(self, tiny):
        ran = run_python(
            "import sys\n"
            "sys.modules.update(torch=None, transformers=None)\n"
            "from fairshot_proxy.backends.embedded.model import EmbeddedModel\n"
            "assert not {'ctranslate2', 'onnx', 'onnxruntime'} & set(sys.modules)\n"
            f"{SCORE_HELLO}print(scores)",
            tiny,
        )
        assert ran.returncode == 0, ran.stderr
        assert json.loads(ran.stdout) == scores(EmbeddedModel.load(tiny), "hello", ["a", "b"])

    def test_running_a_converted_model_does_not_import_torch(self, tiny):
        converted_model(tiny)
        ran = run_python(
            "import sys\n"
            "from fairshot_proxy.backends.embedded.model import EmbeddedModel\n"
            f"{SCORE_HELLO}"
            "print(sorted({'onnx', 'torch', 'transformers'} & set(sys.modules)))",
            tiny,
        )
        assert ran.stdout.strip() == "[]", ran.stderr

    def test_the_runtime_is_told_to_report_nothing_to_its_makers(self, tiny, monkeypatch):
        converted_model(tiny)
        monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
        # It reads the variable as it is imported, which this stops short of.
        ran = run_python(
            "import os, sys\n"
            "def watch(event, arguments):\n"
            "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
            "        sys.exit(print(os.environ.get('ORT_DISABLE_TELEMETRY')))\n"
            "sys.addaudithook(watch)\n"
            "from fairshot_proxy.backends.embedded.model import EmbeddedModel\n"
            "EmbeddedModel.load(sys.argv[1])",
            tiny,
        )
        assert ran.stdout.strip() == "1", ran.stderr

    def test_workers_that_start_together_convert_once(self, tiny):
        progress = RecordedProgress()
        with ThreadPoolExecutor(4) as pool:
            folders = set(pool.map(lambda _: converted_model(tiny, progress=progress), range(4)))
        assert len(folders) == 1
        assert progress.totals == [progress.steps]

    def test_a_hub_model_is_fetched_only_to_convert_it(self, tmp_path, tiny, monkeypatch):
        monkeypatch.setattr(export, "model_file", lambda _, name: tmp_path / "tiny" / name)
        folder = converted_model("someone/tiny")
        shutil.rmtree(tiny)
        assert converted_model("someone/tiny") == folder

    def test_a_killed_conversion_leaves_no_model(self, tiny, store):
        ran = run_python(
            "import os, shutil, sys\n"
            "from fairshot_proxy.backends.embedded.conversion import converted_model\n"
            "shutil.copyfile = lambda *_: os._exit(9)\n"
            "converted_model(sys.argv[1])",
            tiny,
        )
        assert ran.returncode == 9
        assert [path.parent.suffix for path in store.glob("*/model.bin")] == [".tmp"]
        folder = converted_model(tiny)
        assert list(store.glob("*/model.bin")) == [folder / "model.bin"]

    @pytest.mark.parametrize(
        "filename", ["model.bin", "decoder.bin", "tokenizer.json", "checksums.json"]
    )
    @pytest.mark.parametrize("damage", ["delete", "overwrite"])
    def test_a_damaged_model_is_converted_again(self, tiny, filename, damage, caplog):
        path = converted_model(tiny) / filename
        whole = path.read_bytes()
        if damage == "delete":
            path.unlink()
        else:
            path.write_bytes(whole[:-20] + bytes(20))
        assert (converted_model(tiny) / filename).read_bytes() == whole
        assert "damaged" in caplog.text

    def test_a_folder_that_was_saved_again_is_converted_again(self, tmp_path, tiny):
        before = scores(EmbeddedModel(converted_model(tiny)), "hello", ["a", "b"])
        save_tiny_t5(tmp_path / "tiny", seed=1)
        assert scores(EmbeddedModel(converted_model(tiny)), "hello", ["a", "b"]) != before

    def test_a_folder_is_known_by_its_content(self, tmp_path, tiny, monkeypatch):
        def identity(folder):
            return EmbeddedBackend("main", BackendConfig(model=f"local/{folder}"), 1).identity

        before = identity(tiny)
        copy = shutil.copytree(tiny, tmp_path / "copy", copy_function=shutil.copyfile)
        save_tiny_t5(tmp_path / "tiny", seed=1)
        assert identity(copy) == before != identity(tiny)

        # Not beside the configuration, but it is what gets loaded.
        monkeypatch.chdir(tmp_path)
        found_later = BackendConfig.model_construct(model="local/copy")
        assert EmbeddedBackend("main", found_later, 1).identity == before

    def test_a_new_converter_leaves_the_old_result_alone(self, tiny, monkeypatch):
        old = converted_model(tiny)
        monkeypatch.setattr(conversion, "_VERSION", 0)
        assert converted_model(tiny) != old


class TestLoading:
    def test_one_instance_for_each_name(self, tiny):
        assert EmbeddedModel.load(tiny) is EmbeddedModel.load(tiny)

    @pytest.mark.parametrize(
        ("filename", "content", "message"),
        [
            ("config.json", b'{"model_type": "llama"}', "llama.cpp, Ollama or vLLM.*`base_url`"),
            ("config.json", b"{", "damaged"),
            ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "damaged"),
            ("model.safetensors", None, "has no model.safetensors\\. "),
            ("tokenizer.json", None, "has no tokenizer.json"),
            ("tokenizer.json", b"{}", "damaged"),
        ],
    )
    def test_an_unusable_folder(self, tmp_path, tiny, store, filename, content, message):
        path = tmp_path / "tiny" / filename
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content)
        with pytest.raises(ModelError, match=message):
            EmbeddedModel.load(tiny)
        assert not list(store.glob("*/*"))

    def test_a_store_that_cannot_be_written(self, tiny, store):
        store.touch()
        with pytest.raises(ModelError, match="FAIRSHOT_MODELS"):
            EmbeddedModel.load(tiny)

    def test_a_converted_model_that_does_not_load(self, tiny):
        folder = converted_model(tiny)
        (folder / "step.cpu.onnx").write_bytes(b"")
        with pytest.raises(ModelError, match="Cannot load the converted model"):
            EmbeddedModel(folder)


def test_a_long_prompt_is_read_to_its_end(tiny):
    exact, answers = in_float32(converted_model(tiny)), ["a", "b", "c"]
    prompt = "a" * 1030 + "the quick brown fox" * 20
    found = np.log(scores(exact, prompt, answers))
    assert found == pytest.approx(Reference(tiny).log_shares(prompt, answers), abs=1e-3)
    assert found != pytest.approx(np.log(scores(exact, prompt[:1030], answers)), abs=0.01)


def test_answers_that_need_several_trees(tiny):
    answers = [*labels(150), "z" * 300]
    found = scores(in_float32(converted_model(tiny)), FOX, answers)
    expected = Reference(tiny).log_shares(FOX, answers)
    assert np.log(found[:-1]) == pytest.approx(expected[:-1], abs=1e-3)
    assert found == pytest.approx(np.exp(expected), abs=1e-4)


@pytest.mark.parametrize("count", [2, 13, 77, 150])
def test_the_encoder_runs_once_however_many_labels_there_are(tiny, monkeypatch, count):
    embedded = EmbeddedModel.load(tiny)
    library = Mock(wraps=embedded._encoder._encoder)
    monkeypatch.setattr(embedded._encoder, "_encoder", library)
    assert len(set(scores(embedded, FOX, labels(count)))) == count
    [(method, (ids, _), _)] = library.method_calls
    assert (method, ids.shape[0]) == ("forward_batch", 1)


def test_a_value_that_is_not_finite_is_never_a_score(tiny, monkeypatch):
    embedded = EmbeddedModel.load(tiny)
    encode = embedded._encoder.encode
    monkeypatch.setattr(embedded._encoder, "encode", lambda prompts: encode(prompts) * np.nan)
    with pytest.raises(ArithmeticError, match="not finite"):
        scores(embedded, FOX, ["a", "b"])


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (2.0, 0.8), (0.7, 0.9)])
def test_samples_follow_the_distribution_that_transformers_gives(tiny, temperature, top_p):
    exact, reference = in_float32(converted_model(tiny)), Reference(tiny)
    logits = reference.network(reference.ids(FOX), decoder_input_ids=torch.tensor([[0]])).logits
    kept = transformers.TopPLogitsWarper(top_p)(None, logits[0] / temperature)
    expected = Counter()
    for id_, share in enumerate(kept[0].double().softmax(0).tolist()):
        expected[reference.tokenizer.decode([id_]).strip()] += 1000 * share
    expected = +expected
    sampling = Sampling(1, temperature, top_p, seeds=range(1000))
    drawn = Counter(it.text for it in exact.generate(exact.encode(FOX), sampling).result())
    assert set(drawn) <= set(expected)
    assert chisquare([drawn[it] for it in expected], list(expected.values())).pvalue > 0.001


@pytest.mark.models
class TestFlan:
    @pytest.mark.parametrize(
        ("prompt", "answers"),
        [
            (REVIEW, ["negative", "positive"]),
            (REVIEW, ["only one"]),
            (REVIEW, ["", "好", "zebra crossing", "positive", "positive indeed", "card_arrival"]),
            (intent_prompt("wake me at seven"), labels(15)),
        ],
        ids=["two", "one", "unlikely", "many"],
    )
    def test_likelihoods_match_transformers(self, flan_in_float32, reference, prompt, answers):
        found = np.log(scores(flan_in_float32, prompt, answers))
        assert found == pytest.approx(reference.log_shares(prompt, answers), abs=2e-3)

    def test_int8_arithmetic_stays_near_transformers(self, flan, reference):
        case = REVIEW, ["negative", "positive", "neutral", "very positive"]
        # How far it strays depends on the processor.
        expected = reference.log_shares(*case)
        assert np.log(scores(flan, *case)) == pytest.approx(expected, abs=0.1, rel=0.4)

    def test_generation_matches_transformers(self, flan_in_float32, reference):
        prompt = "Translate to German: The house is small, but the garden behind it is large."
        [ids] = reference.network.generate(reference.ids(prompt), max_new_tokens=30).tolist()
        expected = Generation(reference.tokenizer.decode(ids), len(ids) - 1, True)
        assert written(flan_in_float32, prompt, 30) == expected

    def test_the_order_of_the_answers_changes_nothing(self, flan):
        prompt, answers = intent_prompt("cancel my alarm"), labels(77)
        assert scores(flan, prompt, answers) == scores(flan, prompt, answers[::-1])[::-1]

    def test_results_do_not_depend_on_what_else_runs(self, flan):
        def ask(number):
            prompt = flan.encode("Write a story." + " Go on." * number)
            seeded = Sampling(4, temperature=1, seeds=[number])
            return flan.probabilities(prompt, ["Once", "The end"]), flan.generate(prompt, seeded)

        alone = [[it.result() for it in ask(number)] for number in range(12)]
        together = [ask(number) for number in range(12)]
        assert [[it.result() for it in pair] for pair in together] == alone

    def test_greedy_generation(self, flan):
        assert written(flan, REVIEW, 2) == Generation("positive", 2, True)
        assert written(flan, REVIEW, 1) == Generation("positive", 1, False)

    @pytest.mark.parametrize("options", [{"top_p": 0}, {"top_p": 1e-6}, {"temperature": 1e-40}])
    def test_the_narrowest_sampling_is_greedy(self, flan, options):
        greedy = written(flan, "Write a story.", 6)
        options = {"temperature": 2} | options
        assert written(flan, "Write a story.", 6, **options) == greedy

    def test_samples_differ_unless_their_seeds_are_the_same(self, flan):
        def sample(seed):
            return written(flan, "Write a story.", 12, temperature=2, seed=seed)

        seeds = [0, 2**32 - 1]
        assert [sample(seed) for seed in seeds] == [sample(seed) for seed in seeds]
        assert len({sample(seed) for seed in (1, None, 1, None, 2)}) == 4

    @pytest.mark.parametrize("control", ["</s>", "<extra_id_0>", "<pad>", "＜/s＞"])
    def test_control_tokens_in_a_text_stay_text(self, flan, control):
        # The tokenizer knows neither "<" nor "{", so as plain text these two read the same.
        plain = "{" + control[1:]
        texts = [f"a {control} b{control}", f"a {plain} b{plain}"]
        assert flan.indistinguishable(texts) == texts

    def test_encode(self, flan):
        assert flan.encode("") == (1,)
        assert len(flan.encode("the good dog\n")) == 4
        assert len(flan.encode("dog " * 5000)) == 5001
        assert flan.encode("dog \ud83d") == flan.encode("dog ?")

    def test_indistinguishable_answers(self, flan):
        assert flan.indistinguishable(["好", "good", "坏", "😀"]) == ["好", "坏", "😀"]
        assert flan.indistinguishable(["C", "C++", "C#", "c", "好"]) == []
