import csv
import json
import os
import tomllib
from pathlib import Path

import pytest
from support import dialects
from support.dialects import COLUMNS, write_project, write_table
from support.upstream import Upstream

from fairshot_core.config import load_config
from fairshot_proxy.engine.deployment import Deployment
from fairshot_selectors.decision import cascade as cascades
from fairshot_selectors.decision.rule import read_rule
from fairshot_selectors.embedders import find_embedder

CONFIG = Path("fairshot.toml")
CASCADE = ("--cascade", "--max-group-loss", 0.2)


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def project(cli, upstream, monkeypatch):
    def write(says=lambda label, *_: label, task='strategy = "zero-shot"', cued=0.85, **sizes):
        write_project(upstream, monkeypatch, says=says, task=task, cued=cued, test=36, **sizes)

    return write


def tune(cli, *flags, budget=100):
    ran = cli("tune", "posts", *flags, "--budget", budget, "--write", "--json")
    assert ran.code == 0, ran.stderr
    return json.loads(ran.stdout)


def task():
    return tomllib.loads(CONFIG.read_text(encoding="utf-8"))["tasks"]["posts"]


def classified(cli, file="test.csv"):
    Path("out.csv").unlink(missing_ok=True)
    assert cli("classify", "posts", file, "--out", "out.csv").code == 0
    return list(csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines()))


def add(cli, rows):
    write_table(Path("more.csv"), COLUMNS, rows)
    [check] = json.loads(cli("pool", "add", "more.csv", "--json").stdout)["cascades"]
    return check


def test_a_cascade_is_served_and_stays_until_it_is_ended(cli, project, upstream):
    project(cued=0.65)
    prices = "input_price = 10\noutput_price = 30\nbase_url"
    CONFIG.write_text(CONFIG.read_text("utf-8").replace("base_url", prices), "utf-8")
    found = tune(cli, "dev.csv", *CASCADE)
    cascade = found["cascade"]
    assert len(upstream.received) <= found["requests"] <= 100
    assert [group["n"] for group in cascade["groups"]] == [240, 120, 120]
    assert max(max(group["bound"], group["balanced_bound"]) for group in cascade["groups"]) <= 0.2
    assert {group["curve"][-1]["accuracy"] for group in cascade["groups"]} == {1}
    overall = cascade["groups"][0]
    assert overall["accuracy"] == pytest.approx(1 - overall["loss"])
    assert (
        0 < overall["dollars"] == pytest.approx(overall["calls"] * overall["curve"][-1]["dollars"])
    )
    page = next(Path(".fairshot/runs").glob("*/report.md")).read_text(encoding="utf-8")
    assert "at most 20% of requests in every group get a wrong answer" in " ".join(page.split())

    # The backend is always right, so no rule was chosen, and none may overrule it.
    assert (found["rule"], task()["ask"]) == (False, "when-unsure")
    rows = classified(cli)
    assert {row["source"] for row in rows} == {"pool", "combined"}
    assert all(row["prediction"] == row["label"] for row in rows if row["source"] != "pool")
    rule = Path(task()["rule"])
    assert b"fjord" not in rule.read_bytes()
    assert os.name == "nt" or rule.with_suffix(".rows").stat().st_mode & 0o077 == 0

    before = task()
    assert tune(cli, "dev.csv")["cascade"]["max_group_loss"] == 0.2
    assert task() == before
    assert "--no-cascade" in cli("tune", "posts", "--no-rule").stderr
    ran = cli("tune", "posts", "dev.csv", "--budget", 100, "--max-group-loss", 0.01, "--write")
    assert "That ends the task's cascade" in ran.stdout
    assert task() == before | {"ask": "always"}


def test_copies_are_no_further_rows_and_too_few_promise_nothing(cli, project, upstream):
    project(dev=48)
    own, pooled = dialects.rows("dev", 48, cued=0.85), dialects.rows("pool", 240, cued=0.85)
    copies = [(f"{row[0]}-{n}", row[1] + "!" * n, *row[2:]) for row in own for n in range(5)]
    near = [(f"near-{row[0]}", f"{row[1]} x", *row[2:]) for row in pooled[:60]]
    write_table(Path("dev.csv"), COLUMNS, copies + near)
    found = tune(cli, "dev.csv", "--cascade", "--refit")["cascade"]
    assert (found["certified"], found["promise"], "ask" in task()) == (False, None, False)
    assert found["n"] - found["copies"] == 48
    needs = {entry["group"]: entry["labels"] for entry in found["missing_rows"]}
    assert needs["south"] == {"kind": 30 - 8, "rude": 30 - 16}
    assert not list(Path().glob("*.rows"))


def test_a_promise_is_not_traded_for_one_on_worse_rows(cli, project, upstream):
    project()
    assert tune(cli, "dev.csv", *CASCADE)["cascade"]["certified"]
    rows = list(csv.DictReader(Path("dev.csv").read_text(encoding="utf-8-sig").splitlines()))
    write_table(Path("bare.csv"), ["text", "label"], [(row["text"], row["label"]) for row in rows])
    before, calls = task(), len(upstream.received)
    for file, says in [([], "other rows than the pool's"), (["bare.csv"], "each group of")]:
        ran = cli("tune", "posts", *file, "--refit", "--write")
        assert (ran.code, says in ran.stderr) == (2, True)
    assert (task(), len(upstream.received)) == (before, calls)


def test_a_row_with_no_answer_counts_as_lost(cli, project):
    """The backend is always wrong here, so only the rows that it is not asked about are lost."""
    project(says=lambda label, *_: {"rude": "kind", "kind": "rude"}[label], dev=1200, groups=False)
    found = tune(cli, "dev.csv", "--refit", "--cascade", "--max-group-loss", 0.02)
    [overall] = found["cascade"]["groups"]
    assert found["requests"] == 100
    assert overall["lost"] >= found["cascade"]["unanswered"] - 1 > 0


def test_a_pool_edit_is_checked_once_with_no_call(cli, project, upstream, monkeypatch):
    project()
    tune(cli, "--refit", *CASCADE)
    certified = read_rule(Path(task()["rule"])).cascade.threshold
    upstream.received.clear()
    assert add(cli, dialects.rows("good", 4))["outcome"] in ("holds", "tightened")

    def flipped(rows):
        return [(*row[:2], {"rude": "kind", "kind": "rude"}[row[2]], row[3]) for row in rows]

    check = add(cli, flipped(row for row in dialects.rows("bad", 600) if " hug " in row[1]))
    assert (check["outcome"], check["threshold"] > certified) == ("tightened", True)
    with monkeypatch.context() as patched:
        patched.setattr(cascades, "threshold_today", None)
        served = Deployment(load_config(CONFIG)).setups["posts"].cascade
    assert served.threshold == check["threshold"]

    newcomers = [(*row[:3], "west") for row in dialects.rows("west", 12)]
    assert "no longer certify" in add(cli, newcomers)["message"]
    rows = Path(task()["rule"]).with_suffix(".rows")
    for content, problem in [("{", "is damaged"), ('{"version": 3}', "from a later release")]:
        rows.write_text(content, encoding="ascii")
        assert problem in Deployment(load_config(CONFIG)).setups["posts"].cascade.reason
    rows.unlink()
    check = add(cli, dialects.rows("more", 1))
    assert (check["outcome"], "is missing" in check["message"]) == ("paused", True)
    assert not upstream.received


def test_with_no_backend_the_pool_is_served_as_a_search_reports_it(cli, project, upstream):
    project(cued=0.7)
    [reported] = [run for run in tune(cli, "dev.csv")["runs"] if run["name"].startswith("pool")]
    with CONFIG.open("a", encoding="utf-8") as config:
        config.write('ask = "never"\n')
    upstream.received.clear()
    assert tune(cli, "dev.csv")["runs"] == [reported]
    rows = classified(cli, "dev.csv")
    sure = sum(float(row["confidence"]) for row in rows) / len(rows)
    right = sum(row["prediction"] == row["label"] for row in rows) / len(rows)
    assert (sure, upstream.received) == (pytest.approx(right, abs=0.06), [])
    assert read_rule(Path(task()["rule"])).pool_alone.vote == 0


@pytest.mark.parametrize(
    "flags",
    [*(("--cascade", "--max-group-loss", x) for x in (0, 1, 5, "nan")), ("--max-group-loss", 0.1)],
)
def test_a_bad_limit_costs_no_call(cli, project, upstream, flags):
    project(pool=24, dev=12)
    ran = cli("tune", "posts", *flags)
    assert (ran.code, "--max-group-loss" in ran.stderr, upstream.received) == (2, True, [])


def test_characters_alone_carry_a_cascade_for_a_rule_from_another_search(cli, project, monkeypatch):
    project(says=dialects.biased, task='embedder = "none"')
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", find_embedder)
    tune(cli, "dev.csv", "--seed", 1)
    before = read_rule(Path(task()["rule"]))
    assert tune(cli, "dev.csv", *CASCADE)["reason"] == "nothing-better"
    after = read_rule(Path(task()["rule"]))
    assert (after.for_answers, after.cascade.max_group_loss) == (before.for_answers, 0.2)


def test_a_promise_covers_derived_groups_on_request(cli, project):
    project()
    rows = dialects.rows("dev", 240, cued=0.85)
    padded = [(row[0], row[1] + " ." * 60 * (row[3] == "south"), row[2]) for row in rows]
    write_table(Path("dev.csv"), COLUMNS[:3], padded)
    found = tune(cli, "dev.csv", *CASCADE, "--derive", "length")["cascade"]
    assert [group["n"] for group in found["groups"]] == [240, 120, 120]
    assert "in every group of 'length'" in found["promise"]
    assert task()["derive"] == ["length"]
    assert "--derive length" in cli("tune", "posts", "dev.csv").stderr
