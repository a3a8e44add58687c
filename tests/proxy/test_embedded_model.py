import json
import shutil
import string
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import Mock

import ctranslate2
import numpy as np
import pytest
import torch
import transformers
from scipy.special import softmax
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from fairshot_core.errors import ModelError
from fairshot_core.hub import model_file
from fairshot_proxy.backends.embedded import checkpoint, conversion, model
from fairshot_proxy.backends.embedded.conversion import converted
from fairshot_proxy.backends.embedded.model import EmbeddedModel, Generation

FLAN = "google/flan-t5-small"
VERBS = ["set", "cancel", "show", "change", "find", "share", "snooze"]
THINGS = ["alarm", "alarms", "reminder", "timer", "weather", "music", "book", "table", "bus", "map"]
INTENTS = [f"{verb} {thing}" for verb in VERBS for thing in THINGS] + VERBS
REVIEW = "Is this review positive or negative? Review: A wonderful, moving film."


def intent_prompt(text):
    return f"Choose one of: {', '.join(INTENTS[:24])}. Text: {text} Label:"


def save_tiny_t5(
    folder, *, kind="t5", gated=True, tied=False, dtype="float32", shard="1GB", seed=0
):
    """A random T5 that reads letter by letter."""
    controls = ["<pad>", "</s>", "<unk>"]
    pieces = [*controls, "▁", *string.ascii_lowercase]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    tokenizer.add_special_tokens(controls)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    ).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        kind,
        **{"vocab_size": 40, "d_model": 32, "d_kv": 16, "d_ff": 48, "num_heads": 3},
        **{"num_layers": 2, "num_decoder_layers": 3, "decoder_start_token_id": 0},
        relative_attention_max_distance=20,
        feed_forward_proj="gated-gelu" if gated else "relu",
        tie_word_embeddings=tied,
    )
    torch.manual_seed(seed)
    network = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if not tied:
        network.lm_head.weight = torch.nn.Parameter(torch.randn(40, 32) / 4)
    for name, weight in network.named_parameters():
        if "layer_norm" in name:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    network.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    return str(folder)


def score_batch(folder, prompt, answers):
    """Every answer's log-likelihood, the plain way."""
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    source, *targets = (
        [tokenizer.id_to_token(id_) for id_ in tokenizer.encode(text).ids]
        for text in [prompt, *answers]
    )
    results = ctranslate2.Translator(str(folder), intra_threads=1).score_batch(
        [source] * len(targets), [target[:-1] for target in targets], max_input_length=0
    )
    return [sum(result.log_probs) for result in results]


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
        return converted(FLAN)


@pytest.fixture(scope="module")
def flan(flan_folder):
    return EmbeddedModel.load(str(flan_folder))


class TestConversion:
    @pytest.mark.parametrize(
        "variant",
        [
            {"gated": True, "tied": False},
            {"gated": True, "tied": True},
            {"gated": False, "tied": False},
            {"gated": False, "tied": True},
            {"dtype": "float16"},
            {"dtype": "bfloat16"},
            {"shard": "20KB"},
            {"kind": "mt5"},
        ],
        ids=str,
    )
    def test_scores_as_the_official_converter_does(self, tmp_path, store, variant):
        source = save_tiny_t5(tmp_path / "source", **variant)
        official = ctranslate2.converters.TransformersConverter(
            source, copy_files=["tokenizer.json"]
        ).convert(str(tmp_path / "official"), quantization="int8_float32")
        case = ("the quick brown fox jumps over the lazy dog", ["yes", "no", "not at all"])
        expected = score_batch(official, *case)
        assert score_batch(converted(source), *case) == pytest.approx(expected, abs=1e-4)

    def test_needs_neither_torch_nor_transformers(self, tiny):
        ran = run_python(
            "import sys\n"
            "sys.modules.update(torch=None, transformers=None)\n"
            "from fairshot_proxy.backends.embedded.model import EmbeddedModel\n"
            "assert 'ctranslate2' not in sys.modules\n"
            "print(EmbeddedModel.load(sys.argv[1]).probabilities('hello', ['a', 'b']))",
            tiny,
        )
        assert ran.returncode == 0, ran.stderr
        expected = softmax(score_batch(converted(tiny), "hello", ["a", "b"]))
        assert json.loads(ran.stdout) == pytest.approx(expected, abs=0.01)

    def test_running_a_converted_model_does_not_import_torch(self, tiny):
        converted(tiny)
        ran = run_python(
            "import sys\n"
            "from fairshot_proxy.backends.embedded.model import EmbeddedModel\n"
            "EmbeddedModel.load(sys.argv[1]).probabilities('hello', ['a', 'b'])\n"
            "print(sorted({'torch', 'transformers'} & set(sys.modules)))",
            tiny,
        )
        assert ran.stdout.strip() == "[]", ran.stderr

    def test_workers_that_start_together_convert_once(self, tiny):
        progress = RecordedProgress()
        with ThreadPoolExecutor(4) as pool:
            folders = set(pool.map(lambda _: converted(tiny, progress=progress), range(4)))
        assert len(folders) == 1
        assert progress.totals == [progress.steps]

    def test_a_hub_model_is_fetched_only_to_convert_it(self, tmp_path, tiny, monkeypatch):
        monkeypatch.setattr(checkpoint, "model_file", lambda _, name: tmp_path / "tiny" / name)
        folder = converted("someone/tiny")
        shutil.rmtree(tiny)
        assert converted("someone/tiny") == folder

    def test_a_killed_conversion_leaves_no_model(self, tiny, store):
        ran = run_python(
            "import os, shutil, sys\n"
            "from fairshot_proxy.backends.embedded.conversion import converted\n"
            "shutil.copyfile = lambda *_: os._exit(9)\n"
            "converted(sys.argv[1])",
            tiny,
        )
        assert ran.returncode == 9
        assert [path.parent.suffix for path in store.glob("*/model.bin")] == [".tmp"]
        folder = converted(tiny)
        assert list(store.glob("*/model.bin")) == [folder / "model.bin"]

    @pytest.mark.parametrize("filename", ["model.bin", "tokenizer.json", "checksums.json"])
    @pytest.mark.parametrize("damage", ["delete", "overwrite"])
    def test_a_damaged_model_is_converted_again(self, tiny, filename, damage, caplog):
        path = converted(tiny) / filename
        whole = path.read_bytes()
        if damage == "delete":
            path.unlink()
        else:
            path.write_bytes(whole[:-20] + bytes(20))
        assert (converted(tiny) / filename).read_bytes() == whole
        assert "damaged" in caplog.text

    def test_a_folder_that_was_saved_again_is_converted_again(self, tmp_path, tiny):
        before = score_batch(converted(tiny), "hello", ["a"])
        save_tiny_t5(tmp_path / "tiny", seed=1)
        assert score_batch(converted(tiny), "hello", ["a"]) != before

    def test_a_new_converter_leaves_the_old_result_alone(self, tiny, monkeypatch):
        old = converted(tiny)
        monkeypatch.setattr(conversion, "_VERSION", 0)
        assert converted(tiny) != old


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
            ("model.bin", b"", "Cannot load the model"),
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

    def test_a_container_gets_no_more_threads_than_its_quota(self, tmp_path, monkeypatch):
        monkeypatch.setattr(model.os, "sched_getaffinity", lambda _: range(64), raising=False)
        monkeypatch.setattr(model, "_CPU_QUOTA", tmp_path / "cpu.max")
        for quota, threads in [("50000", (1, 1)), ("400000", (2, 2)), ("max", (16, 4))]:
            (tmp_path / "cpu.max").write_text(f"{quota} 100000\n", encoding="ascii")
            assert model._share_out(model._usable_cpus()) == threads


def test_a_long_prompt_is_read_to_its_end(tiny):
    tiny_model, answers = EmbeddedModel.load(tiny), ["a", "b", "c"]
    prompt = "a" * 1030 + "the quick brown fox" * 20
    found = tiny_model.probabilities(prompt, answers)
    expected = softmax(score_batch(converted(tiny), prompt, answers))
    assert found == pytest.approx(expected, abs=0.01)
    assert found != pytest.approx(tiny_model.probabilities(prompt[:1030], answers), abs=0.01)


@pytest.mark.models
class TestFlan:
    @pytest.mark.parametrize(
        ("prompt", "answers"),
        [
            (REVIEW, ["negative", "positive"]),
            (REVIEW, ["only one"]),
            (REVIEW, ["", "好", "zebra crossing", "positive indeed", "card_arrival"]),
            (intent_prompt("wake me at seven"), INTENTS),
            (intent_prompt("Wie wird das Wetter?"), INTENTS),
        ],
        ids=["two", "one", "unlikely", "many", "many-unsure"],
    )
    def test_probabilities_match_scoring_every_answer(self, flan, flan_folder, prompt, answers):
        found = flan.probabilities(prompt, answers)
        expected = softmax(score_batch(flan_folder, prompt, answers))
        assert found == pytest.approx(expected, abs=0.01)
        assert found.index(max(found)) == expected.argmax()
        assert sum(found) == pytest.approx(1)

    def test_probabilities_match_transformers_in_float32(self, flan, flan_folder, monkeypatch):
        for filename in ("config.json", "model.safetensors"):
            folder = model_file(FLAN, filename).parent
        network = transformers.T5ForConditionalGeneration.from_pretrained(folder)
        tokenizer = Tokenizer.from_file(str(model_file(FLAN, "tokenizer.json")))
        prompt, answers = intent_prompt("wake me at seven"), INTENTS[:13]
        source, *targets = (torch.tensor([tokenizer.encode(t).ids]) for t in [prompt, *answers])
        with torch.no_grad():
            scores = [-network(source, labels=ids).loss.item() * ids.numel() for ids in targets]
        assert np.argmax(flan.probabilities(prompt, answers)) == np.argmax(scores)
        # How far int8 arithmetic strays depends on the processor, so only the weights are int8.
        exact = ctranslate2.Translator(str(flan_folder), compute_type="float32")
        monkeypatch.setattr(flan, "_translator", exact)
        assert flan.probabilities(prompt, answers) == pytest.approx(list(softmax(scores)), abs=0.1)

    def test_many_answers_take_few_passes(self, flan, monkeypatch):
        translator = Mock(wraps=flan._translator)
        monkeypatch.setattr(flan, "_translator", translator)
        flan.probabilities(REVIEW, ["negative", "positive"])
        assert len(translator.method_calls) == 1
        flan.probabilities(intent_prompt("cancel my alarm"), INTENTS)
        assert len(translator.method_calls) < len(INTENTS) / 5

    def test_the_order_of_the_answers_changes_nothing(self, flan):
        prompt = intent_prompt("cancel my alarm")
        assert (
            flan.probabilities(prompt, INTENTS) == flan.probabilities(prompt, INTENTS[::-1])[::-1]
        )

    def test_results_do_not_depend_on_what_else_runs(self, flan):
        def work(number):
            prompt = "Write a story." + " Go on." * number
            seeded = flan.generate(prompt, max_tokens=8, temperature=1, seed=number)
            return flan.probabilities(prompt, ["Once", "The"]), seeded

        alone = [work(number) for number in range(6)]
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(work, range(6))) == alone

    def test_greedy_generation(self, flan):
        assert flan.generate(REVIEW, max_tokens=2, temperature=0) == Generation("positive", 2, True)
        assert flan.generate(REVIEW, max_tokens=1, temperature=0) == Generation(
            "positive", 1, False
        )

    @pytest.mark.parametrize("options", [{"top_p": 0}, {"top_p": 1e-6}, {"temperature": 1e-40}])
    def test_the_narrowest_sampling_is_greedy(self, flan, options):
        greedy = flan.generate("Write a story.", max_tokens=6, temperature=0)
        options = {"temperature": 2} | options
        assert flan.generate("Write a story.", max_tokens=6, **options) == greedy

    def test_samples_differ_unless_their_seeds_are_the_same(self, flan):
        def sample(seed):
            return flan.generate("Write a story.", max_tokens=12, temperature=2, seed=seed)

        seeds = [-1, 0, 2**32 - 2, 2**63]
        assert [sample(seed) for seed in seeds] == [sample(seed) for seed in seeds]
        assert len({sample(seed) for seed in (1, None, 1, None, 2)}) == 4

    @pytest.mark.parametrize("control", ["</s>", "<extra_id_0>", "<pad>", "＜/s＞"])
    def test_control_tokens_in_a_text_stay_text(self, flan, control):
        # The tokenizer knows neither "<" nor "{", so as plain text these two read the same.
        plain = "{" + control[1:]
        texts = [f"a {control} b{control}", f"a {plain} b{plain}"]
        assert flan.indistinguishable(texts) == texts

    def test_count_tokens(self, flan):
        assert flan.count_tokens("") == 1
        assert flan.count_tokens("the good dog\n") == 4
        assert flan.count_tokens("dog " * 5000) == 5001
        assert flan.count_tokens("dog \ud83d") == flan.count_tokens("dog ?")

    def test_indistinguishable_answers(self, flan):
        assert flan.indistinguishable(["好", "good", "坏", "😀"]) == ["好", "坏", "😀"]
        assert flan.indistinguishable(["C", "C++", "C#", "c", "好"]) == []
