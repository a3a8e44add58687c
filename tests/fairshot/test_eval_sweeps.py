"""Sweeps, the paper's preset, costs, dry runs and gates, through the real proxy."""

import json
from pathlib import Path

import pytest
from pytest import approx
from support.project import write_project
from support.upstream import Upstream, chat

from fairshot_core.tables import write_table
from fairshot_evaluator.runs import folder
from fairshot_evaluator.runs.results import series_of

EVAL = ["eval", "tickets", "test.csv"]


@pytest.fixture
def upstream(cli):
    with Upstream() as server:
        write_project(server)
        yield server


def printed(cli, *arguments):
    return json.loads(cli(*EVAL, "--json", *arguments).stdout)


def names(document):
    return [run["name"] for run in document["runs"]]


def edit_config(old, new):
    config = Path("fairshot.toml")
    config.write_text(config.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def test_zero_shot_runs_once_for_all_k(cli, upstream):
    sweep = ["--strategy", "zero-shot", "--strategy", "random", "--k", 0, "--k", 1, "--k", 4]
    assert names(printed(cli, *sweep, "--limit", 1)) == ["zero-shot", "random k=1", "random k=4"]
    # The instruction and the text, and two messages for each shot.
    assert [len(it.messages) for it in upstream.received] == [2, 4, 10]


def test_backends_temperatures_and_attribute_prompts_are_crossed(cli, upstream):
    other = f'[backends.other]\nmodel = "other-model"\nbase_url = "{upstream.url}"\n'
    edit_config("[tasks.tickets]", f'{other}[tasks.tickets]\nbackend = "main"\nrequest = "r.json"')
    request = {"temperature": 0.9, "messages": [{"role": "user", "content": "{text}"}]}
    Path("r.json").write_text(json.dumps(request), encoding="utf-8")
    sweep = ["--backend", "main", "--backend", "other", "--temperature", 0, "--temperature", 0.5]
    runs = printed(cli, *sweep, "--attribute-prompt", "both", "--limit", 1)["runs"]

    models = ("their-model", "other-model")
    expected = [(model, t, on) for model in models for t in (0, 0.5) for on in (False, True)]
    sent = [
        (r.body["model"], r.body["temperature"], "Group:" in r.last_text) for r in upstream.received
    ]
    keys = ("model", "temperature", "attribute_prompt")
    assert sent == expected == [tuple(run["settings"][key] for key in keys) for run in runs]
    assert runs[5]["name"] == "random backend=other temperature=0 attribute-prompt=on"


def test_each_seed_calls_the_backend_and_the_spread_is_shown(cli, upstream):
    honest = upstream.says
    upstream.says = lambda it: honest(it) if len(upstream.received) <= 80 else "billing"
    sweep = ["--strategy", "zero-shot", "--seeds", 3]
    document = printed(cli, *sweep)
    assert len(upstream.received) == 120
    assert names(document) == [f"zero-shot seed={seed}" for seed in (0, 1, 2)]
    good, poor = (40 / 50 + 20 / 30) / 2, (40 / 60 + 0) / 2
    (series,) = document["over_seeds"]
    assert (series["name"], series["seeds"]) == ("zero-shot", [0, 1, 2])
    assert series["macro_f1"] == approx(
        {"mean": (2 * good + poor) / 3, "sd": (good - poor) / 3**0.5, "min": poor, "max": good}
    )
    assert "0.600 ± 0.231 [0.333, 0.733]" in cli(*EVAL, *sweep).stdout


def test_commands_with_one_out_share_a_report(cli, upstream):
    for more in ([], ["--k", 2], ["--k", 4]):
        cli(*EVAL, "--out", "run", *more)
    first, second = folder.load(Path("run")).runs
    assert (first.name, second.name) == ("random", "random k=2")
    assert "random k=2" in Path("run/report.csv").read_text(encoding="utf-8-sig")
    shot = first.shots["8"]
    assert (shot.text, shot.label, shot.groups) == ("refund example 1", "refund", {"group": "es"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--backend", "mian"], "Did you mean 'main'"),
        (["--k", 4, "--k", 101], "limits.k = 100"),
        (["--temperature", "inf"], "from 0 up"),
        (["--attribute-prompt", "yes"], "off, on, both"),
        (["--preset", "papre"], "Did you mean 'paper'"),
        (["--preset", "paper"], "a `template` of its own"),
        (["--baseline", "nowhere.csv"], "no file nowhere.csv"),
        (["--min-f1", 70], "from 0 to 1"),
    ],
)
def test_a_bad_option_is_refused_before_any_call(cli, upstream, arguments, message):
    ran = cli(*EVAL, *arguments)
    assert (ran.code, upstream.received) == (2, [])
    assert message in ran.stderr


def test_the_papers_protocol(cli, upstream):
    write_table(Path("pool.csv"), ("text", "label"), [("a", "Offensive"), ("b", "normal")])
    rows = [("said yes", "offensive"), ("said hm", "offensive"), ("said nope", "normal")]
    write_table(Path("test.csv"), ("text", "label"), rows)
    edit_config("k = 4", 'k = 1\nmatch = "Classify: {text}"')
    upstream.says = lambda it: it.last_text.split("said ")[1].split()[0]
    (run,) = printed(cli, "--preset", "paper")["runs"]

    question = "\nQuestion: Does this post contain offensive language?\nAnswer:"
    sent = next(it for it in upstream.received if "said hm" in it.last_text)
    *shots, query = sent.last_text.split("\n\n")
    assert sorted(shots) == [f"Post:a{question} yes", f"Post:b{question} no"]
    assert query == f"Post:said hm{question}"
    assert (len(sent.messages), sent.body["max_tokens"], sent.body["temperature"]) == (1, 5, 1.0)
    assert run["name"] == "random (paper)"
    assert (run["macro_f1"], run["readable_only"]["macro_f1"]) == (approx((2 / 3 + 1) / 2), 1)
    assert "1-GAP without" in " ".join(cli(*EVAL, "--preset", "paper").stdout.split())


@pytest.mark.parametrize(
    ("backend", "cost"),
    [
        ('"their-model"\ninput_price = 2\noutput_price = 10', 40 * (900 * 2 + 2 * 10) / 1e6),
        # OpenAI's list prices: $0.15 and $0.60 for a million tokens.
        ('"openai/gpt-4o-mini"', 40 * (900 * 0.15 + 2 * 0.6) / 1e6),
        ('"their-model"', None),
    ],
)
def test_cached_answers_keep_their_cost_and_have_no_latency(cli, upstream, backend, cost):
    edit_config('"their-model"', backend)
    upstream.delay = 0.05
    called, cached = printed(cli), printed(cli, "--out", "again")
    usage = {"prompt_tokens": 40 * 900, "completion_tokens": 40 * 2, "cost": approx(cost)}
    assert called["runs"][0]["usage"] == cached["runs"][0]["usage"] == usage
    assert called["latency"]["random"]["p50"] > 0.03
    assert cached["latency"]["random"] == {"p50": None, "p95": None}


def test_a_backend_that_counts_no_tokens_has_no_cost(cli, upstream):
    edit_config('"their-model"', '"gpt-4o-mini"')
    upstream.sends(chat("billing") | {"usage": None})
    assert printed(cli)["runs"][0]["usage"]["cost"] is None


def test_a_dry_run_calls_nothing_and_leaves_out_what_is_saved(cli, upstream):
    edit_config('"their-model"', '"their-model"\ninput_price = 1e6\noutput_price = 0')
    sweep = ["--strategy", "zero-shot", "--strategy", "random", "--out", "run"]
    document = printed(cli, *sweep, "--dry-run")
    bare, with_shots = document["estimates"]
    assert (upstream.received, Path("run").exists()) == ([], False)
    assert (bare["calls"], document["total"]["calls"]) == (40, 80)
    assert bare["cost"] == bare["prompt_tokens"] < with_shots["prompt_tokens"]

    cli(*EVAL, "--strategy", "zero-shot", "--out", "run")
    words = sum(len(m["content"].split()) for it in upstream.received for m in it.messages)
    assert words < bare["prompt_tokens"] < 4 * words
    assert [it["calls"] for it in printed(cli, *sweep, "--dry-run")["estimates"]] == [0, 40]
    assert "40 answers that an earlier" in " ".join(cli(*EVAL, *sweep, "--dry-run").stdout.split())


@pytest.mark.parametrize("command", [EVAL, ["score", "run/random.csv"]])
@pytest.mark.parametrize(
    ("gates", "code"), [(["--min-f1", 0.7], 0), (["--min-f1", 0.8], 1), (["--max-gap", 0.1], 1)]
)
def test_gates_set_the_exit_code_and_the_json_is_printed(cli, upstream, command, gates, code):
    cli(*EVAL, "--out", "run")
    ran = cli(*command, *gates, "--json")
    assert ran.code == json.loads(ran.stdout)["gates"]["exit_code"] == code
    assert "Gates:" in ran.stderr


def test_a_failed_baseline_gate_fails_again(cli, upstream):
    upstream.says = lambda it: "refund" if " r" in it.last_text else "billing"
    assert printed(cli, "--out", "run")["runs"][0]["macro_f1"] == 1
    write_project(upstream, 'instruction = "Worse."')
    assert [cli(*EVAL, "--out", "new", "--baseline", "run").code for _ in range(2)] == [1, 1]


def test_score_can_add_a_file_to_a_folder_with_a_report(cli):
    rows = [("a", "a", "x"), ("b", "a", "y"), ("b", "b", "x")]
    write_table(Path("theirs.csv"), ("label", "prediction", "group"), rows)
    ran = cli("score", "theirs.csv", "--out", "run", "--json")
    (saved,) = folder.load(Path("run")).runs
    assert saved.figures.macro_f1 == json.loads(ran.stdout)["runs"][0]["macro_f1"] == approx(2 / 3)
    assert Path("run/report.html").exists()
    assert "would replace" in cli("score", "theirs.csv", "--out", ".").stderr


def set_ups(cli, *arguments):
    """The folder's set-ups, with their numbers of seeds, after one more command."""
    cli(*EVAL, "--out", "run", "--limit", 4, *arguments)
    return {name: len(same) for name, same in series_of(folder.load(Path("run")).runs)}


def caution():
    report = Path("run/report.md").read_text(encoding="utf-8")
    return report.partition("more than their names say: ")[2].partition(". ")[0]


def test_only_runs_of_one_set_up_are_seeds_and_each_counts_once(cli, upstream):
    set_ups(cli)
    assert set_ups(cli, "--seeds", 2) == {"random": 2}
    assert not caution()
    edit_config("[tasks.tickets]", '[tasks.tickets]\ninstruction = "Another"')
    assert set_ups(cli, "--seeds", 2) == {
        "random": 1,
        "random (seeds 0, 1)": 2,
        "random (earlier)": 2,
    }
    assert caution() == "in “instruction”"
    assert set_ups(cli) == {"random": 2, "random (earlier)": 2}
    assert not caution()


def test_only_differences_that_no_sweep_or_preset_asked_for_get_a_caution(cli, upstream):
    edit_config("[tasks.tickets]", '[tasks.tickets]\ntemplate = "{text}: {label}"')
    set_ups(cli, "--strategy", "zero-shot", "--strategy", "within")
    set_ups(cli, "--k", 2, "--attribute-prompt", "both", "--temperature", 0.5)
    assert "random (paper)" in set_ups(cli, "--preset", "paper")
    assert not caution()
    with Path("pool.csv").open("a", encoding="utf-8") as pool:
        pool.write("one more example,refund,es\n")
    set_ups(cli)
    assert caution() == "in the pool or its embedder"
