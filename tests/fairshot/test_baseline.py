import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.embedders import FakeEmbedder
from support.encoders import biased_rows, write_encoder
from support.project import write_project
from support.upstream import Upstream

from fairshot_core.tables import write_table
from fairshot_evaluator.runs import folder as run_folder


def write_rows(name, examples, columns=("text", "label", "group")):
    rows = [(it.text, it.label, it.groups["group"])[: len(columns)] for it in examples]
    write_table(Path(name), columns, rows)


@pytest.fixture
def baseline(cli, monkeypatch):
    monkeypatch.setattr("fairshot._baselines.find_embedder", lambda name: FakeEmbedder())
    for seed, (name, rows) in enumerate({"pool": 200, "dev": 80, "test": 100}.items()):
        write_rows(f"{name}.csv", biased_rows(rows, seed).examples)
    Path("fairshot.toml").write_text('[tasks.posts]\npool = "pool.csv"\n', encoding="utf-8")
    return lambda *arguments, file="test.csv": cli("baseline", "posts", file, *arguments)


@pytest.fixture
def tiny(tmp_path):
    pytest.importorskip("transformers")
    return ["--encoder", write_encoder(tmp_path / "bert"), "--epochs", 1, "--learning-rate", 0.01]


def runs(ran):
    assert ran.code == 0, ran.stderr
    return {run["name"]: run for run in json.loads(ran.stdout)["runs"]}


def predictions(folder):
    return {
        it.name: [row.prediction for row in it.rows] for it in run_folder.load(Path(folder)).runs
    }


def test_all_kinds_are_saved_and_reported(baseline, tiny):
    printed = runs(baseline("--kind", "all", "--dev", "dev.csv", "--out", "run", "--json", *tiny))
    kinds = ["random", "majority", "probe", "finetuned", "finetuned-fair"]
    assert [run["settings"]["baseline"] for run in printed.values()] == kinds
    assert {it.name: it.as_json() for it in run_folder.load(Path("run")).runs} == printed
    assert printed["probe"]["above_random"] and printed["probe"]["settings"]["dev_rows"] == 80
    assert "finetuned-fair" in Path("run/report.html").read_text(encoding="utf-8")


def test_a_baseline_from_another_pool_stays_as_earlier(baseline):
    for seed in (0, 0, 7):
        write_rows("pool.csv", biased_rows(200, seed).examples)
        baseline("--kind", "random", "--out", "run")
    assert [run.earlier for run in run_folder.load(Path("run")).runs] == [False, True]


def test_majority_is_the_pools_without_the_test_texts(baseline):
    columns = ("text", "label", "group")
    write_table(
        Path("pool.csv"), columns, [(f"t{n}", label, "x") for n, label in enumerate("aaabb")]
    )
    test = [("T0", "a", "x"), (" t1", "a", "y"), ("new", "a", "x"), ("other", "b", "y")]
    write_table(Path("test.csv"), columns, test)

    ran = baseline("--kind", "majority", "--json")

    run = runs(ran)["majority"]
    assert (run["settings"]["label"], run["overlap"]) == ("b", 2)
    [report] = Path(".fairshot/runs").glob("*/report.md")
    assert "Those were left out of training" in report.read_text(encoding="utf-8")
    assert run["macro_f1"] == pytest.approx((0 + 2 / 5) / 2)
    assert (run["one_minus_gap"], run["above_random"]) == (1, False)
    assert "Left out 2 of the 5 rows" in ran.stderr


@pytest.mark.parametrize("dev", [[], ["--dev", "dev.csv"]])
def test_the_test_labels_and_groups_change_no_prediction(baseline, tiny, dev):
    changed = [
        replace(it, label="toxic", groups={"group": "x"}) for it in biased_rows(100, 2).examples
    ]
    write_rows("changed.csv", changed)
    for name in ("test", "changed"):
        assert baseline("--kind", "all", "--out", name, *dev, *tiny, file=f"{name}.csv").code == 0
    assert predictions("test") == predictions("changed")


def test_test_texts_in_the_dev_file_do_not_choose_the_model(baseline):
    write_rows("both.csv", biased_rows(80, 1).examples + biased_rows(100, 2).examples)
    clean = runs(baseline("--kind", "probe", "--dev", "dev.csv", "--json"))
    assert runs(baseline("--kind", "probe", "--dev", "both.csv", "--limit", 100, "--json")) == clean


def test_baselines_join_the_runs_of_eval_even_one_called_random(cli):
    with Upstream() as upstream:
        write_project(upstream)
        assert cli("eval", "tickets", "test.csv", "--limit", 30, "--out", "run").code == 0
    ran = cli("baseline", "tickets", "test.csv", "--kind", "random", "--limit", 30, "--out", "run")
    assert ran.code == 0 and "random-classifier: 30 rows" in ran.stdout
    assert list(predictions("run")) == ["random", "random-classifier"]

    other_rows = cli("baseline", "tickets", "test.csv", "--kind", "majority", "--out", "run")
    assert other_rows.code == 2 and "other test rows" in other_rows.stderr


def test_column_flags_name_the_files_columns(baseline):
    write_rows("renamed.csv", biased_rows(100, 2).examples, ("Post", "Verdict", "Region"))
    flags = ["--text-column", "Post", "--label-column", "Verdict", "--group-column", "Region"]
    renamed = runs(baseline("--kind", "probe", "--json", *flags, file="renamed.csv"))["probe"]
    assert renamed["recall"] == runs(baseline("--kind", "probe", "--json"))["probe"]["recall"]


def test_a_pool_without_groups_stops_only_the_fair_baseline(baseline, tiny):
    write_rows("pool.csv", biased_rows(200, 0).examples, ("text", "label"))
    asked = baseline("--kind", "majority", "--kind", "finetuned-fair", "--out", "run", *tiny)
    assert asked.code == 2 and "Give the pool a group column" in asked.stderr
    assert not Path("run").exists()

    everything = baseline("--kind", "all", "--json", *tiny)
    assert len(runs(everything)) == 4 and "finetuned-fair is skipped" in everything.stderr


def test_without_torch_the_install_command_is_given_and_the_probe_works(baseline, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    ran = baseline("--kind", "finetuned")
    assert ran.code == 2 and 'pip install ".[sentence-transformers]"' in ran.stderr
    assert baseline("--kind", "probe").code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("test.csv --kind prob", "Did you mean 'probe'?"),
        ("pool.csv --kind majority", "Every text of"),
        ("test.csv --kind probe --dev test.csv", "Every text of test.csv is also in test.csv"),
        ("test.csv --kind probe --dev none.csv", "none.csv"),
        ("test.csv --kind probe --group-column age", "Correct --group-column"),
        ("test.csv --kind finetuned --device gpu", "auto, cpu, cuda"),
        ("test.csv --kind finetuned --learning-rate nan", "--learning-rate must be"),
        ("test.csv --kind finetuned-fair --epochs 1 --burn-in 1", "less than --epochs"),
        ("test.csv --kind finetuned-fair --fair-rate 0", "--fair-rate must be"),
    ],
)
def test_mistakes_get_one_message(baseline, arguments, message):
    file, *flags = arguments.split()
    ran = baseline(*flags, file=file)
    assert (ran.code, ran.stdout) == (2, "") and message in ran.stderr
