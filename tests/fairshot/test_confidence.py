"""Confidence and the cascade in `eval`, `classify`, `explain` and `score`, on the real proxy."""

import asyncio
import json
from pathlib import Path

import pytest
from support.embedders import FakeEmbedder
from support.project import LABELS, write_project
from support.upstream import Upstream

import fairshot
from fairshot_core.config import load_config
from fairshot_core.tables import read_table, write_table
from fairshot_proxy.engine.deployment import Deployment
from fairshot_selectors.decision.cascade import Cascade
from fairshot_selectors.decision.rule import Rule, Weights, write_rule

# The pool model is sure of the first 30, and knows no word of the last 10.
SURE = [(f"{LABELS[i % 2]} example again {i}", LABELS[i % 2], "en") for i in range(30)]
OBSCURE = [(f"zzz{'z' * i}", LABELS[i < 2], "es") for i in range(10)]
CASCADE = 'ask = "when-unsure"\n'
EVAL = ("eval", "tickets", "rows.csv")
CLASSIFY = ("classify", "tickets", "rows.csv", "--out")


@pytest.fixture
def upstream(cli, monkeypatch):
    embedder = FakeEmbedder()
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: embedder)
    with Upstream() as server:
        yield server


def configure(upstream, task=CASCADE, threshold=0.9):
    """The rule follows the backend at odds of e to 1, a confidence of 0.731."""

    def write(task):
        write_project(upstream, task)
        path = Path("fairshot.toml")
        priced = "input_price = 100\noutput_price = 1000\n[tasks"
        path.write_text(path.read_text("utf-8").replace("[tasks", priced), encoding="utf-8")

    write("")
    setup = Deployment(load_config(None)).setups["tickets"]
    rule = Rule(
        prompt=setup.prompt_hash,
        labels=LABELS,
        for_answers=Weights(backend=1, vote=0, probe=0, offsets=(0, 0)),
        for_silence=Weights(backend=0, vote=0, probe=0, offsets=(0.2, 0)),
        pool_alone=Weights(backend=0, vote=0, probe=2, offsets=(0, 0)),
        cascade=Cascade(threshold, 0.05, setup.selector.fingerprint, 0.04, ()),
    )
    write_rule(Path("a.rule"), rule)
    write(f'rule = "a.rule"\n{task}')
    write_table(Path("rows.csv"), ("text", "label", "group"), SURE + OBSCURE)
    upstream.says = lambda received: "refund" if "refund ex" in received.last_text else "billing"


def printed(cli, *arguments):
    ran = cli(*arguments, "--json")
    assert ran.code == 0, ran.stderr
    return json.loads(ran.stdout)


def records(path):
    table = read_table(Path(path))
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def test_eval_counts_the_calls_that_were_made_and_those_that_were_saved(cli, upstream):
    configure(upstream, f"{CASCADE}unsure_below = 0.8")
    [run] = printed(cli, *EVAL, "--out", "run")["runs"]
    assert (run["name"], run["backend_share"], run["unsure"]) == ("random + cascade", 0.25, 10)
    assert len(upstream.received) == 10
    groups = run["decisions"]["attributes"]["group"]["groups"]
    assert {name: own["backend_share"] for name, own in groups.items()} == {"en": 0, "es": 1}
    assert groups["es"]["calibration"]["error"] == pytest.approx(0.8 - 0.7311, abs=1e-4)
    usage, saved = run["usage"], run["savings"]
    assert usage["cost"] > 0
    assert saved == pytest.approx({"calls": 30} | {key: 3 * n for key, n in usage.items()})
    assert "filled_in" not in run

    assert printed(cli, "score", "run/random_cascade.csv")["runs"] == [run]
    page = Path("run/report.md").read_text(encoding="utf-8")
    assert "The backend was asked about 10 of 40 rows (25.0%)" in page
    assert "from 0.0% for “en” to 100.0% for “es”, a difference beyond chance" in page
    assert "fell back" not in page


def test_an_unsure_label_that_was_filled_in_is_not_taken_for_a_saved_call(cli, upstream):
    configure(upstream, f"{CASCADE}unsure_below = 0.8")
    upstream.says = "No idea."
    [run] = printed(cli, *EVAL, "--out", "run")["runs"]
    printed(cli, *CLASSIFY, "out.csv")
    for file in ("run/random_cascade.csv", "out.csv"):
        for found in (run, *printed(cli, "score", file)["runs"]):
            assert (found["filled_in"], found["backend_share"]) == ({"unparsed": 10}, 0.25)


def test_no_saved_answer_outlives_a_change_in_who_decides(cli, upstream):
    found = []
    changes = [(CASCADE, 0.9), (f"{CASCADE}unsure_below = 0.8", 0.9), (CASCADE, 0.5), ("", 0.5)]
    for task, threshold in changes:
        configure(upstream, task, threshold)
        [run] = printed(cli, *EVAL, "--out", "run")["runs"]
        found.append((run["backend_share"], run["unsure"]))
    assert found == [(0.25, 0), (0.25, 10), (0, 0), (1, 0)]


def test_a_sweep_sets_backend_beside_backend_and_a_gate_does_too(cli, upstream):
    configure(upstream, f"{CASCADE}unsure_below = 0.8")
    runs = printed(cli, *EVAL, "--k", "4", "--k", "2", "--out", "sweep")["runs"]
    assert [(run["name"], run["backend_share"], run["unsure"]) for run in runs] == [
        ("random + cascade k=4", 0.25, 10),
        ("random k=4", 1, 0),
        ("random k=2", 1, 0),
    ]
    assert "differ in more than their names" not in Path("sweep/report.md").read_text("utf-8")
    upstream.received.clear()
    ran = cli(*EVAL, "--k", "2", "--baseline", "sweep/random_cascade_k=4.csv")
    assert (ran.code, upstream.received) == (2, [])
    assert "did not ask its backend about every row" in ran.stderr


def test_a_cascade_is_compared_with_the_same_rule_without_it(cli, upstream):
    for task, folder in [("", "before"), (CASCADE, "after")]:
        configure(upstream, task)
        printed(cli, *EVAL, "--strategy", "random", "--out", folder)
    ruled, _ = printed(cli, "compare", "before", "after")["comparisons"]
    assert [(ruled[run]["name"], ruled[run]["backend_share"]) for run in ("first", "second")] == [
        ("random + rule", 1),
        ("random + cascade", 0.25),
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_score_reads_what_classify_wrote_beside_columns_of_the_same_names(cli, upstream, suffix):
    configure(upstream, f"{CASCADE}unsure_below = 0.8")
    [replayed] = printed(cli, *EVAL)["runs"]
    columns = ("text", "label", "group", "status", "confidence", "source")
    write_table(Path("rows.csv"), columns, [(*row, "open", "1", "pool") for row in SURE + OBSCURE])
    told = printed(cli, *CLASSIFY, f"out.{suffix}")
    assert (told["from_pool"], told["unsure"]) == (30, 10)
    first, *_, last = records(f"out.{suffix}")
    assert (first["labels"], first["source_2"], first["status_2"]) == ('["billing"]', "pool", "ok")
    assert (last["source_2"], last["status_2"], last["status"]) == ("combined", "unsure", "open")
    assert float(last["confidence_2"]) == pytest.approx(0.7311, abs=1e-4)
    [scored] = printed(cli, "score", f"out.{suffix}")["runs"]
    for key in ("calibration_error", "unsure", "backend_share"):
        assert scored[key] == pytest.approx(replayed[key], abs=1e-6)


def test_the_backend_never_has_more_calls_in_flight_than_were_allowed(cli, upstream):
    configure(upstream)
    in_flight, counts = set(), []

    async def slowly(received):
        in_flight.add(received.last_text)
        counts.append(len(in_flight))
        await asyncio.sleep(0.01)
        in_flight.remove(received.last_text)
        return await upstream.answer(received)

    upstream.handler = slowly
    printed(cli, *CLASSIFY, "out.csv", "--concurrency", "2")
    assert (len(counts), max(counts) <= 2) == (10, True)


def test_a_stopped_classification_keeps_the_pools_answers(cli, upstream):
    configure(upstream)
    upstream.fails(401)
    assert cli(*CLASSIFY, "out.csv").code != 0
    upstream.handler = None
    [estimate] = printed(cli, *CLASSIFY, "out.csv", "--dry-run")["estimates"]
    assert (estimate["saved"], estimate["calls"]) == (30, 10)
    assert "Resumed with 30 answers" in cli(*CLASSIFY, "out.csv").stdout
    assert all(float(row["confidence"]) > 0.9 for row in records("out.csv")[:30])


@pytest.mark.parametrize("command", [EVAL, CLASSIFY[:-1], (*CLASSIFY, "out.csv")])
def test_a_dry_run_prices_only_the_rows_that_need_the_backend(cli, upstream, command):
    configure(upstream)
    total = printed(cli, *command, "--dry-run")["total"]
    assert (total["rows"], total["from_pool"], total["calls"]) == (40, 30, 10)
    assert total["cost"] == pytest.approx(total["prompt_tokens"] / 1e4 + 10 * 5 / 1e3)
    assert (upstream.received, list(Path().glob("*out*"))) == ([], [])


def test_explain_says_who_would_answer(cli, upstream):
    configure(upstream)
    sure, obscure = (cli("explain", "tickets", text).stdout for text in (SURE[1][0], "zzz"))
    assert sure.startswith('The pool model would answer "refund"')
    assert obscure.startswith("The pool model would not answer")


def test_a_task_that_never_asks_needs_no_backend_or_key(cli, upstream, monkeypatch):
    configure(upstream)
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    Path("fairshot.toml").write_text(
        f'[backends.main]\nmodel = "m"\nbase_url = "{upstream.url}"\napi_key_env = "NO_SUCH_KEY"\n'
        '[tasks.tickets]\npool = "pool.csv"\nask = "never"\n',
        encoding="utf-8",
    )
    assert "Prompt" not in cli("explain", "tickets", "a refund").stdout
    result = fairshot.evaluate("tickets")
    [run] = result.runs
    assert (run["name"], run["backend_share"], run["usage"]["cost"]) == ("pool model", 0, 0)
    assert set(result.to_pandas("predictions")["source"]) == {"pool"}
    labelled = fairshot.classify("tickets", [{"text": "refund example", "label": "refund"}])
    [decision] = labelled.decisions
    assert (decision["labels"], decision["asked"]) == (["refund"], False)
    [scored] = fairshot.score(labelled.to_pandas()).runs
    assert scored["calibration_error"] == pytest.approx(1 - decision["confidence"])
    assert upstream.received == []

    monkeypatch.setenv("NO_SUCH_KEY", "now there is one")
    runs = printed(cli, *EVAL, "--strategy", "zero-shot", "--out", "both")["runs"]
    assert [(run["name"], run["backend_share"]) for run in runs] == [
        *(("pool model", 0), ("zero-shot", 1))
    ]
    assert "differ in more than their names" not in Path("both/report.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("cells", "error", "warned"),
    [
        (("0.9", "0,7"), 0.4, False),
        (("0.9", "NaN"), 0.1, False),
        (("high", "low"), None, True),
        (("1", "85"), None, True),
    ],
)
def test_another_programs_confidence_is_used_only_if_it_fits(cli, cells, error, warned):
    rows = [("a", "a", cells[0], "closed"), ("b", "a", cells[1], "unsure")]
    write_table(Path("own.csv"), ("label", "prediction", "confidence", "status"), rows)
    ran = cli("score", "own.csv", "--json")
    [run] = json.loads(ran.stdout)["runs"]
    assert (ran.code, run["unsure"], run["backend_share"]) == (0, 0, None)
    assert run["calibration_error"] == pytest.approx(error)
    assert ("that column is not used" in ran.stderr) == warned


@pytest.mark.parametrize(
    ("confidence", "status", "message"),
    [("97", "ok", "'confidence' holds '97', and not a number"), ("1", "done", "one of ok, unsure")],
)
def test_a_bad_value_in_fairshots_own_columns_is_refused(cli, confidence, status, message):
    columns = ("label", "guess", "prediction", "labels", "confidence", "source", "status")
    rows = [
        ("a", "b", "a", "", "0.5", "pool", "ok"),
        ("b", "b", "b", "", confidence, "pool", status),
    ]
    write_table(Path("out.csv"), columns, rows)
    ran = cli("score", "out.csv")
    assert (ran.code, "out.csv, row 3" in ran.stderr, message in ran.stderr) == (2, True, True)
    [other] = printed(cli, "score", "out.csv", "--prediction-column", "guess")["runs"]
    assert other["calibration_error"] is None


def test_a_paused_cascade_is_not_reported_as_one(cli, upstream):
    configure(upstream)
    with Path("pool.csv").open("a", encoding="utf-8") as pool:
        pool.write("another refund,refund,en\n")
    ran = cli(*EVAL)
    assert (ran.code, len(upstream.received)) == (0, 40)
    assert "\nrandom + rule: 40 rows" in ran.stdout
    assert "40 rows went to the backend, because the cascade is paused" in ran.stdout
