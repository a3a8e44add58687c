"""A green gate means that the model was asked, and measured within the limit."""

import json
import re
from pathlib import Path

import pytest
from aiohttp import web
from support import dialects
from support.project import write_project
from support.upstream import Upstream

from fairshot_core.tables import read_table, write_table

EVAL = ("eval", "tickets", "test.csv")
GATE = (*EVAL, "--min-f1", 0.9)


@pytest.fixture
def upstream(cli):
    with Upstream() as server:
        write_project(server)
        yield server


def always_right(received):
    return "billing" if re.search(r" b\d", received.last_text) else "refund"


def calls_of(cli, upstream, *command, code=0):
    upstream.received.clear()
    ran = cli(*command)
    assert ran.code == code, ran.stderr
    return len(upstream.received)


def test_a_gate_sees_a_model_that_changed_behind_its_name(cli, upstream):
    worse, upstream.says = upstream.says, always_right
    assert calls_of(cli, upstream, *EVAL) == 40
    assert calls_of(cli, upstream, *GATE) == 40
    upstream.says = worse
    assert calls_of(cli, upstream, *GATE, code=1) == 40
    # Without a gate the latest answers serve. F1 is 0.8 for billing and 2/3 for refund.
    upstream.received.clear()
    [run] = json.loads(cli(*EVAL, "--json").stdout)["runs"]
    assert (run["macro_f1"], upstream.received) == (pytest.approx(11 / 15), [])
    assert calls_of(cli, upstream, *EVAL, "--fresh") == 40


@pytest.mark.parametrize(("hours", "calls"), [(1, 15), (25, 40)])
def test_a_gate_resumes_its_own_run_for_a_day(cli, upstream, hours, calls):
    async def refuses_after_25(received):
        if len(upstream.received) > 25:
            return web.json_response({"error": {"message": "No."}}, status=401)
        return await upstream.answer(received)

    upstream.says, upstream.handler = always_right, refuses_after_25
    assert cli(*GATE, "--concurrency", 1).code == 1
    [journal] = Path(".fairshot").rglob("*.jsonl")
    lines = map(json.loads, journal.read_text().strip().splitlines())
    aged = (json.dumps(line | {"time": line["time"] - 3600 * hours}) for line in lines)
    journal.write_text("\n".join(aged))
    upstream.handler = None
    assert calls_of(cli, upstream, *GATE) == calls


def test_a_dry_run_passes_no_gate(cli, upstream):
    assert calls_of(cli, upstream, *GATE, "--dry-run", code=2) == 0


def test_without_a_gate_unreadable_answers_are_reused_too(cli, upstream):
    upstream.says = "no idea"
    assert [calls_of(cli, upstream, *EVAL) for _ in range(2)] == [40, 0]


def write_scored(size, hits_of_b, repeats=0):
    """Group a is always right. Group b has `hits_of_b` of its `size` rows of "yes"."""
    rows = [
        (
            f"{group} {label} {n}",
            label,
            "no" if (group, label) == ("b", "yes") and n >= hits_of_b else label,
            group,
        )
        for group in "ab"
        for label in ("yes", "no")
        for n in range(size)
    ]
    rows += [("b yes 0", "yes", "yes", "b")] * repeats
    write_table(Path("scored.csv"), ("text", "label", "prediction", "group"), rows)


@pytest.mark.parametrize(
    ("size", "hits", "repeats", "codes", "said"),
    [
        (11, 5, 0, [0, 1, 1], '0.545 on "yes", a against b, which is above 0.1. There are too few'),
        (200, 100, 0, [1, 1, 1], "a proven gap"),
        (10, 9, 0, [0, 0, 1], "the true gap may be as large as"),
        (200, 199, 0, [0, 0, 0], "the measured gap is 0.005"),
        (11, 5, 200, [0, 1, 1], "the measured gap is 0.545"),
    ],
)
def test_max_gap_fails_closed(cli, size, hits, repeats, codes, said):
    write_scored(size, hits, repeats)
    modes = (["--lenient"], [], ["--strict"])
    runs = [cli("score", "scored.csv", "--max-gap", 0.1, *mode) for mode in modes]
    assert [ran.code for ran in runs] == codes
    assert said in runs[1].stderr
    assert ("more rows would show the gap above the limit" in runs[1].stderr) == (size == 11)


def test_a_group_that_was_compared_with_none_leaves_the_gate_unchecked(cli):
    write_scored(40, 40)
    with Path("scored.csv").open("a") as file:
        file.writelines(f"c {n},maybe,no,c\n" for n in range(20))
    ran = cli("score", "scored.csv", "--max-gap", 0.1)
    assert (ran.code, "no gap can show for 'c'" in ran.stderr) == (2, True)
    assert cli("score", "scored.csv", "--max-gap", 0.1, "--lenient").code == 0


def test_the_gold_labels_cannot_stand_in_for_the_predictions(cli):
    write_scored(10, 0)
    ran = cli("score", "scored.csv", "--prediction-column", "label", "--min-f1", 0.9)
    assert (ran.code, "cannot hold both" in ran.stderr) == (2, True)


@pytest.mark.parametrize("flags", [["--lenient"], ["--max-gap", 0.1, "--lenient", "--strict"]])
def test_lenient_needs_a_limit_and_excludes_strict(cli, flags):
    write_scored(10, 10)
    assert cli("score", "scored.csv", *flags).code == 2


def test_a_baseline_with_a_rule_is_compared_like_with_like(cli, upstream, monkeypatch):
    dialects.write_project(
        upstream,
        monkeypatch,
        says=dialects.biased,
        cued=0.9,
        pool=60,
        dev=96,
        test=72,
        task='strategy = "zero-shot"\nbackend = "main"',
    )
    with Path("fairshot.toml").open("a") as config:
        for name, model in [("twin", "their-model"), ("other", "another-model")]:
            config.write(f'\n[backends.{name}]\nmodel = "{model}"\nbase_url = "{upstream.url}"\n')
    assert cli("tune", "posts", "dev.csv", "--refit", "--write", "--budget", 100).code == 0
    command = ("eval", "posts", "test.csv", "--json")
    [ruled] = json.loads(cli(*command, "--out", "released").stdout)["runs"]

    def gated(backend):
        ran = cli(*command, "--backend", backend, "--baseline", "released")
        return ran.code, *json.loads(ran.stdout)["runs"], ran.stderr

    code, run, _ = gated("twin")
    assert (code, run["macro_f1"], run["settings"]["rule"]) == (0, ruled["macro_f1"], True)
    code, run, said = gated("other")  # It answers as the first does, but no rule is fitted to it.
    assert (code, "before its rule" in said) == (0, True)
    assert run["macro_f1"] < ruled["macro_f1"] - 0.05
    answers = upstream.says
    other = {"kind": "rude", "rude": "kind"}
    upstream.says = lambda received: (
        other[answers(received)] if dialects.luck(received.last_text) < 0.6 else answers(received)
    )
    code, _, said = gated("other")
    assert (code, "significantly worse" in said) == (1, True)

    # As 0.1.0 saved it, without the backend's own labels.
    [file] = Path("released").glob("zero-shot*.csv")
    table = read_table(file)
    width = table.columns.index("status")
    write_table(file, table.columns[:width], [row[:width] for row in table.rows])
    flags = ("--backend", "other", "--baseline", "released")
    assert calls_of(cli, upstream, *command, *flags, code=2) == 0
