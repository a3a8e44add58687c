import shlex
import tomllib
from pathlib import Path

import pytest
from support.embedders import FakeEmbedder

from fairshot import _start
from fairshot_core.config import EMBEDDED_MODEL, MULTILINGUAL_EMBEDDER, load_config
from fairshot_core.datasets import read_task_file
from fairshot_core.errors import ModelError

ROWS = [
    "Where is my parcel,delivery,f",
    "It never came at all,delivery,",
    "I was charged twice,billing,m",
    "The invoice is wrong,billing,",
]


def pool(header="text,label,group", name="pool.csv", extra=""):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join([header, *(row + extra for row in ROWS)]), encoding="utf-8")
    return name


def written():
    return tomllib.loads(Path("fairshot.toml").read_text(encoding="utf-8"))


def test_standard_columns_need_no_mapping_and_no_backend(cli):
    ran = cli("init", "--pool", pool(), "--task", "tickets")
    assert ran.code == 0
    task = {"pool": "pool.csv", "strategy": "similarity", "k": 10, "reply": "label"}
    assert written() == {"version": 1, "tasks": {"tickets": task}}
    assert load_config().backends["embedded"].model == EMBEDDED_MODEL
    assert "Start: `similarity` shots, since no link shows" in ran.stdout
    assert ran.stdout.index("fairshot tune tickets --write\n") < ran.stdout.index("fairshot eval")
    assert "fairshot eval tickets\n" in ran.stdout
    assert "2 of 4 rows" in ran.stderr
    assert "too thin" in ran.stderr


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("Message,Category,Gender", {"text": "Message", "label": "Category", "group": "Gender"}),
        ("reviewText,Issue type,group", {"text": "reviewText", "label": "Issue type"}),
        ("Anliegen,Kategorie,Country", {"text": "Anliegen", "label": "Kategorie"}),
        ('"Say ""it"" \\ \x1b",Category,x', {"text": 'Say "it" \\ \x1b', "label": "Category"}),
    ],
)
def test_obvious_columns_are_recognised_and_reported(cli, header, columns):
    ran = cli("init", "--pool", pool(header), "--task", "t")
    assert written()["tasks"]["t"]["columns"] == columns
    assert all(repr(name) in ran.stdout for name in columns.values())
    assert read_task_file(load_config().task("t")).labels == ("billing", "delivery")


def test_a_likely_group_is_only_mentioned(cli):
    ran = cli("init", "--pool", pool("text,label,Language"), "--task", "t")
    assert "columns" not in written()["tasks"]["t"]
    assert "--group-column Language --force" in ran.stdout


def test_an_ambiguous_label_stops_with_flags_that_work(cli):
    ran = cli("init", "--pool", pool("Message,Intent,Category"))
    assert ran.code == 2
    assert "'Intent', 'Category'" in ran.stderr
    assert not Path("fairshot.toml").exists()
    flags = shlex.split(ran.stderr.partition("as in: ")[2])
    assert cli("init", "--pool", "pool.csv", *flags).code == 0


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("https://api.openai.com.example.org/v1", None),
        ("http://localhost:11434/v1", None),
    ],
)
def test_only_a_known_host_gets_a_key(cli, url, key):
    cli("init", "--pool", pool(), "--model", "m", "--base-url", url)
    backend = load_config().backends["main"]
    assert (backend.model, backend.base_url, backend.api_key_env) == ("m", url, key)


def test_the_pool_is_relative_to_the_configuration(cli):
    ran = cli("init", "--pool", pool(name="data/My Tickets.csv"), "--config", "etc/my.toml")
    assert 'pool = "../data/My Tickets.csv"' in Path("etc/my.toml").read_text(encoding="utf-8")
    assert f"fairshot eval my-tickets --config {Path('etc/my.toml')}" in ran.stdout


def test_a_file_that_is_no_configuration_is_replaced_only_by_force(cli):
    Path("fairshot.toml").write_text("mine")
    assert cli("init", "--pool", pool()).code == 2
    assert Path("fairshot.toml").read_text() == "mine"
    assert cli("init", "--pool", pool(), "--force").code == 0
    assert written()["version"] == 1


@pytest.mark.parametrize(
    ("header", "flags", "message"),
    [
        ("text,label,group", ["--base-url", "http://localhost:1/v1"], "needs --model"),
        ("text,label,group", ["--model", "m", "--base-url", "localhost:1"], "full address"),
        ("text,label,group", ["--model", "m", "--api-key-env", "sk-1"], "not the key itself"),
        ("text,label,group", ["--task", "a b"], "only letters"),
        ("text,label,group", ["--group-column", "sex"], "no column 'sex'"),
        ("text,label,group", ["--text-column", "body"], "no column 'body'"),
        ("text,label,group", ["--text-column", "label"], "both the text and the label"),
        ("text,label,group", ["--config", "pool.csv", "--force"], "would replace the pool"),
        ("My card was refused,billing,f", [], "no row of column names"),
    ],
)
def test_bad_input_writes_nothing(cli, header, flags, message):
    ran = cli("init", "--pool", pool(header), *flags)
    assert (ran.code, message in ran.stderr) == (2, True), ran.stderr
    assert not Path("fairshot.toml").exists()


def test_one_label_is_not_a_task(cli):
    ran = cli("init", "--pool", pool("text,a,b,label", extra=",same"))
    assert (ran.code, "at least two" in ran.stderr) == (2, True)


def coded(header, texts=None):
    texts = texts or [f"{word} please" for word in ["go", "stop", "wait", "look", "turn", "run"]]
    rows = (f"{text},{'ab'[at % 2]},{'xy'[at // 2 % 2]}" for at, text in enumerate(texts))
    Path("f.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return "f.csv"


@pytest.mark.parametrize(
    ("header", "said"),
    [
        ("Comment,Human verdict,Predicted label", "label 'Human verdict'"),
        ("Text,Hate,Target", "any of 'Hate', 'Target'"),
        ("Message,Team,Ticket type", "any of 'Team', 'Ticket type'"),
        ("Message,Category,Team", "--label-column Team --force"),
        ("text,label,gender_code", "--group-column gender_code"),
        ("Message,Category,Gender identity", "Groups could also come from 'Gender identity'"),
    ],
)
def test_no_doubtful_column_is_chosen_in_silence(cli, header, said):
    ran = cli("init", "--pool", coded(header))
    assert said in ran.stdout + ran.stderr


def test_a_pool_with_near_copies_can_be_measured_as_it_is(cli):
    words = ["parcel", "invoice", "refund", "login", "delay", "damage"]
    ran = cli("init", "--pool", coded("text,label,group", [*words, *(f"{it}!" for it in words)]))
    assert "to measure a gap: add rows." in ran.stderr
    assert "fairshot eval f\n" in ran.stdout


THEIRS = '[backends.theirs]\nmodel = "m"\nbase_url = "http://localhost:1/v1"  # ours\n'
FILES = {
    "embedded": '# Mine\n[tasks.old]\npool = "pool.csv"  # kept\nk = 3\n',
    "backend": f'# Mine\n{THEIRS}[tasks.old]\npool = "pool.csv"\n[limits]\nk = 50\n',
    "backend last": f'# Mine\r\n[tasks.old]\r\npool = "pool.csv"\r\n{THEIRS}',
    "inline": '# Mine\ntasks = {old = {pool = "pool.csv"}}\n',
    "dotted": '# Mine\ntasks.old.pool = "pool.csv"\nbackends.theirs.model = "m"\nversion = 1\n',
    "subtable": '# Mine\n[tasks.old]\npool = "pool.csv"\n[tasks.old.answers]\nbilling = "b"\n',
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
@pytest.mark.parametrize("flags", [[], ["--model", "other"]])
def test_a_task_is_added_and_the_others_keep_their_settings_and_backend(cli, text, flags):
    Path("fairshot.toml").write_bytes(text.encode())
    before = load_config()
    ran = cli("init", "--pool", pool(), "--task", "new", *flags)
    assert (ran.code, "beside 'old'" in ran.stdout) == (0, True), ran.stderr

    after = load_config()
    [(name, backend)] = before.backends.items()
    assert after.task("old").model_copy(update={"backend": None}) == before.task("old")
    assert after.backend_of(after.task("old")) == after.passthrough_backend == name
    assert (after.backends[name], after.limits) == (backend, before.limits)
    model = after.backends[after.backend_of(after.task("new"))].model
    assert model == ("other" if flags else backend.model)
    assert Path("fairshot.toml").read_text(encoding="utf-8").count("#") >= text.count("#")


def test_a_backend_that_the_file_has_is_used_again(cli):
    Path("fairshot.toml").write_text(FILES["backend"])
    cli("init", "--pool", pool(), "--model", "m", "--base-url", "http://localhost:1/v1")
    assert list(load_config().backends) == ["theirs"]


def test_a_task_is_replaced_only_by_force_and_alone(cli):
    Path("fairshot.toml").write_text(FILES["embedded"])
    command = ("init", "--pool", pool("text,label,Language"), "--task", "new")
    assert cli(*command).code == 0
    assert "has the task 'new'" in cli(*command).stderr
    assert cli(*command, "--group-column", "Language", "--force").code == 0
    assert written()["tasks"]["new"]["columns"] == {"group": "Language"}
    assert written()["tasks"]["old"] == {"pool": "pool.csv", "k": 3}
    assert Path("fairshot.backup-1.toml").is_file()


def started(cli, rows, header="text,label,group", task="t"):
    Path("f.csv").write_text("\n".join([header, *map(",".join, rows)]), encoding="utf-8")
    ran = cli("init", "--pool", "f.csv", "--task", task)
    assert ran.code == 0, ran.stderr
    return written()["tasks"][task], ran


@pytest.mark.parametrize(
    ("column", "task", "labels", "question"),
    [
        ("is_urgent", "t", "yes no", "Is this text urgent? Answer yes if so, and no if not."),
        ("hasPII", "t", "TRUE FALSE", "Does this text contain pii? Answer TRUE if so, and FALSE"),
        ("toxic", "t", "1 0", "Does the label 'toxic' apply to the text? Answer 1 if so, and 0"),
        ("label", "hate-speech", "no yes", "For the task 'hate speech', is the answer for this"),
    ],
)
def test_a_yes_or_no_task_names_its_subject(cli, column, task, labels, question):
    rows = [(f"text number {n}", labels.split()[n % 2]) for n in range(6)]
    Path("f.csv").write_text("\n".join([f"text,{column}", *map(",".join, rows)]))
    ran = cli("init", "--pool", "f.csv", "--task", task, "--label-column", column)
    assert written()["tasks"][task]["instruction"].startswith(question)
    assert question in ran.stdout


def test_a_yes_or_no_task_without_a_subject_is_asked_for_one(cli):
    task, ran = started(cli, [("one", "yes"), ("two", "no")], "text,label", "default")
    assert ("instruction" in task, "Set the task's `instruction`" in ran.stderr) == (False, True)


@pytest.fixture
def english(monkeypatch):
    monkeypatch.setattr(_start, "foreign_shares", lambda texts: [0] * len(texts))
    monkeypatch.setattr(_start, "find_embedder", lambda name: FakeEmbedder())


# Fisher's exact test gives p = 0.0004 for the first, and 0.49 for the second. The third has
# p = 0.0003, but a Cramér's V of 0.04.
@pytest.mark.parametrize(
    ("usual", "rare", "strategy"),
    [(16, 4, "fair"), (3, 1, "similarity"), (2080, 1920, "similarity")],
)
def test_shots_are_fair_where_labels_are_linked_to_groups(cli, english, usual, rare, strategy):
    cells = [("a", "x"), ("b", "y")] * usual + [("a", "y"), ("b", "x")] * rare
    task, _ = started(cli, [(f"w{n}", *cell) for n, cell in enumerate(cells)])
    assert task["strategy"] == strategy


@pytest.mark.parametrize(("space", "retrieval"), [(" ", None), ("", "hybrid")])
def test_spelling_counts_where_it_finds_better_neighbours(cli, english, space, retrieval):
    """The fake embedder sees only whole words."""
    words = ["go", "up"] * 30
    rows = [(space.join([word, f"{n * 7919:x}"]), word) for n, word in enumerate(words)]
    task, _ = started(cli, rows, "text,label")
    assert (task.get("retrieval"), task.get("embedder")) == (retrieval, None)


@pytest.mark.models
@pytest.mark.parametrize(
    ("texts", "embedder"),
    [
        (["พัสดุอยู่ที่ไหน", "ขอเงินคืน"], MULTILINGUAL_EMBEDDER),
        (["¿Dónde está mi paquete?", "Where is my parcel?"], MULTILINGUAL_EMBEDDER),
        (["I didn’t get my café order 😡", "@shop “Refund” me please!"], None),
    ],
)
def test_a_pool_in_other_languages_gets_the_multilingual_embedder(cli, texts, embedder):
    task, _ = started(cli, zip(texts, "ab", strict=True), "text,label")
    assert task.get("embedder") == embedder


def test_without_the_models_a_task_still_starts(cli, monkeypatch):
    def unreachable(texts):
        raise ModelError("Cannot download it.")

    monkeypatch.setattr(_start, "foreign_shares", unreachable)
    task, ran = started(cli, [("größer", "a"), ("kleiner", "b")], "text,label")
    assert ("embedder" in task, "Cannot download it." in ran.stderr) == (False, True)
