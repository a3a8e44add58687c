import csv
import json
import tomllib
from pathlib import Path

import pytest
from support import dialects
from support.dialects import biased, luck, write_project
from support.upstream import Upstream

from fairshot._config import edit_task
from fairshot_core.errors import ConfigError

CONFIG = Path("fairshot.toml")


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def project(cli, upstream, monkeypatch):
    return lambda **options: write_project(upstream, monkeypatch, **options)


def tune(cli, *flags, budget=400, code=0):
    ran = cli("tune", "posts", *flags, "--budget", budget, "--json")
    assert ran.code == code, ran.stderr
    return json.loads(ran.stdout)


def task():
    return tomllib.loads(CONFIG.read_text(encoding="utf-8"))["tasks"]["posts"]


def honest(label, group, text, received):
    return label


def test_it_closes_a_gap_and_the_proxy_then_runs_what_was_measured(cli, project, upstream):
    project(says=biased, cued=0.9)
    before = CONFIG.read_text(encoding="utf-8")
    found = tune(cli, "dev.csv")
    assert (found["changed"], found["rule"], found["pool_does_as_well"]) == (True, True, True)
    assert len(upstream.received) == found["backend_calls"] <= found["requests"] <= 400
    tried = [name.split()[0] for name in found["search"]["tried"]]
    assert {"fair", "zero-shot", "similarity"} == set(tried)
    assert CONFIG.read_text(encoding="utf-8") == before
    [report] = Path(".fairshot/runs").glob("*/report.md")
    proposed = report.read_text(encoding="utf-8")
    assert "not yet applied" in proposed and "## What would change" in proposed

    again = tune(cli, "dev.csv", "--write")
    assert (again["backend_calls"], again["runs"]) == (0, found["runs"])
    assert CONFIG.read_text(encoding="utf-8").startswith(before.rstrip())
    [folder] = Path(".fairshot/runs").iterdir()
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "Pareto front" in page
    assert "with no LLM, does as well" in page
    applied = report.read_text(encoding="utf-8")
    assert "it has been applied" in applied and "## What was changed" in applied
    assert f'| rule | (not set) | "{task()["rule"]}" |' in applied
    chosen, current = (
        next(run["macro_f1_ci"] for run in found["runs"] if run["name"] == found[key])
        for key in ("chosen", "current")
    )
    assert ("which is clearly more accurate" in applied) == (chosen[0] > current[1])

    manifest = json.loads((folder / "held-out/run.json").read_text(encoding="utf-8"))
    held_out = folder / "held-out" / next(iter(manifest["runs"]))
    [served] = json.loads(cli("eval", "posts", held_out, "--json").stdout)["runs"]
    assert served["name"].endswith("+ rule")
    assert served["recall"] == found["runs"][0]["recall"]

    strategy = task().get("strategy", "similarity")
    ran = cli("eval", "posts", "test.csv", "--strategy", strategy, "--json")
    ruled, plain = json.loads(ran.stdout)["runs"]
    assert plain["one_minus_gap"] < 0.5 < 0.8 < ruled["one_minus_gap"]

    assert tune(cli, "dev.csv", "--write")["reason"] == "nothing-better"
    assert Path(task()["rule"]).is_file()


def test_it_keeps_a_set_up_that_nothing_beats(cli, project):
    project(says=honest, cued=0.3)
    before = CONFIG.read_bytes()
    ran = cli("tune", "posts", "dev.csv", "--budget", 200, "--write")
    assert (ran.code, CONFIG.read_bytes()) == (0, before)
    assert "Keep the current set-up" in ran.stdout
    assert "no LLM, does as well" not in " ".join(ran.stdout.split())


def test_without_groups_or_a_file_it_finds_the_wording_that_works(cli, project):
    def picky(label, group, text, received):
        works = "Category:" in received.last_text
        return label if works or luck(text) < 0.3 else "rude"

    project(says=picky, cued=0, groups=False, task="template = '''{text}\n\"=> {label}'''")
    found = tune(cli, "--no-rule", "--write")
    assert (found["reason"], found["runs"][0]["macro_f1"]) == ("best-expected", 1)
    assert (task()["prompt_style"], "template" in task()) == ("category", False)
    assert '# template = "{text}\\n\\"=> {label}"' in CONFIG.read_text(encoding="utf-8")


def test_optimized_finds_one_set_that_every_request_then_starts_with(cli, project, upstream):
    def swayed(label, group, text, received):
        shots = [it["content"] for it in received.messages[:-1]]
        return label if luck(text) < 0.4 + 0.6 * luck(*sorted(shots)) else "rude"

    project(says=swayed, task='strategy = "optimized"\nk = 4')
    assert "--strategy optimized --write" in cli("explain", "posts", "hello").stderr
    found = tune(cli, "dev.csv", "--no-rule", "--write", budget=600)
    assert len(found["search"]["tried"]) > 4
    assert (task()["strategy"], len(task()["shots"])) == ("optimized", 4)
    upstream.received.clear()
    assert cli("eval", "posts", "test.csv", "--limit", 5).code == 0
    assert len({json.dumps(it.messages[:-1]) for it in upstream.received}) == 1


def test_silence_is_filled_in_and_counted_as_such(cli, project):
    def shy(label, group, text, received):
        return "I would rather not say." if group == "south" else label

    project(says=shy, task='strategy = "zero-shot"', test=24)
    assert tune(cli, "dev.csv", "--write", budget=100)["reason"] == "best-expected"
    ran = cli("eval", "posts", "test.csv", "--out", "run")
    assert "12 rows got no label from the backend (south: 12)" in ran.stdout
    saved = next(Path("run").glob("zero-shot*.csv"))
    [run] = json.loads(cli("score", saved, "--json").stdout)["runs"]
    assert (run["macro_f1"], run["unparsed"], run["filled_in"]) == (1, 0, {"unparsed": 12})
    for _ in range(2):
        assert "filled in" in " ".join(
            cli("classify", "posts", "test.csv", "--out", "out.csv").stdout.split()
        )
    for path in (saved, Path("out.csv")):
        rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
        kinds = {(row["group"], row["status"], row["source"]) for row in rows}
        assert kinds == {("north", "ok", "combined"), ("south", "unparsed", "pool")}


def test_a_rule_outlives_a_pool_edit_and_a_refit_costs_a_few_calls(cli, project, upstream):
    project(says=biased, cued=0.9, task="k = 3")
    assert tune(cli, "dev.csv", "--write", budget=300)["backend_calls"] > 200
    old = task()
    Path("fix.csv").write_text("id,text,label\npool0,,kind\n", encoding="utf-8")
    assert "refit" not in cli("pool", "add", "fix.csv").stderr
    assert "+ rule" in cli("eval", "posts", "test.csv", "--limit", 5).stdout
    upstream.received.clear()
    refit = tune(cli, "dev.csv", "--refit", "--write", budget=300)
    assert len(upstream.received) == refit["backend_calls"] <= 10 < refit["requests"]
    assert task() | {"rule": old["rule"]} == old != task()
    ran = cli("eval", "posts", "test.csv", "--limit", 5, "--seed", 1, "--json")
    assert json.loads(ran.stdout)["runs"][0]["settings"]["rule"]
    ran = cli("eval", "posts", "test.csv", "--limit", 5, "--strategy", "diversity")
    assert "without the task's decision rule" in ran.stderr


def test_a_request_with_words_around_the_text_needs_a_match_for_a_rule(cli, project):
    project(says=biased, task='request = "request.json"')
    message = {"role": "user", "content": "Would this make you scowl? {text}"}
    Path("request.json").write_text(json.dumps({"messages": [message]}), encoding="utf-8")
    assert "Give the task a `match`" in cli("tune", "posts", "dev.csv", "--refit").stderr
    with CONFIG.open("a", encoding="utf-8") as config:
        config.write(f'match = "{message["content"]}"')
    assert tune(cli, "dev.csv", "--refit", budget=100)["rule"]


def test_a_rule_leaves_a_label_that_the_development_file_lacks(cli, project, upstream):
    project(says=biased, task='strategy = "zero-shot"')
    with Path("pool.csv").open("a", encoding="utf-8") as pool:
        pool.write("new,win a prize,spam,south\n")
    ran = cli("tune", "posts", "dev.csv", "--refit", "--write", "--budget", 100)
    assert 'no row of "spam"' in ran.stdout
    upstream.says = "spam"
    assert cli("classify", "posts", "test.csv", "--out", "out.csv").code == 0
    assert Path("out.csv").read_text(encoding="utf-8").count(",spam") == 120


def test_a_backend_at_random_gets_no_recommendation(cli, project):
    project(says=lambda *_: "rude", cued=0)
    before = CONFIG.read_bytes()
    found = tune(cli, "dev.csv", "--no-rule", "--write", budget=150, code=1)
    assert (found["reason"], CONFIG.read_bytes()) == ("nothing-above-random", before)


def test_groups_on_a_few_rows_are_used(cli, project):
    project(says=biased)
    rows = [(*row[:3], row[3] * (at < 60)) for at, row in enumerate(dialects.rows("dev", 240))]
    dialects.write_table(Path("dev.csv"), dialects.COLUMNS, rows)
    plain = tune(cli, "dev.csv", "--refit", budget=150)["search"]["finalists"][0]
    assert plain["unevenness"] > 0.3


def test_bad_input_costs_no_call(cli, project, upstream):
    project(says=honest, dev=12)
    assert "--allow-group" in cli("tune", "posts", "--strategy", "within").stderr
    assert "too few distinct rows" in cli("tune", "posts", "dev.csv").stderr
    assert cli("tune", "posts", "--refit", "--no-rule").code == 2
    assert not upstream.received
    found = tune(cli, "--strategy", "within", "--allow-group", "--no-rule", budget=100)
    assert found["chosen"].startswith("within k=")


@pytest.mark.parametrize(
    "text",
    [
        '# a\r\n[tasks.t]\r\npool = "p"\r\nk = 3  # b\r\n\r\n# c\r\n[tasks.u]\r\npool = "q"\r\n',
        '# a\ntasks.t.pool = "p"\ntasks.t.k = 3  # b\n# c\ntasks.u.pool = "q"\n',
        '# a\n[tasks]\nt = { pool = "p", k = 3 }  # b\n# c\nu = { pool = "q" }\n',
        '# a\n[tasks.t]\npool = "p"\nk = 3 # b\n# c\n[tasks.u]\npool = "q"\n[tasks.t.answers]\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_editing_keeps_comments_and_other_tasks(tmp_path, text, encoding):
    path = tmp_path / "fairshot.toml"
    path.write_bytes(text.encode(encoding))
    edit_task(path, "t", {"k": 4, "shots": ("1", "2"), "rule": None}, lambda config: None)
    edited = path.read_bytes().decode()
    tasks = tomllib.loads(edited)["tasks"]
    assert (tasks["t"]["k"], tasks["t"]["shots"], tasks["u"]) == (4, ["1", "2"], {"pool": "q"})
    assert all(comment in edited for comment in ("# a", "# b", "# c"))
    assert edited.count("\r\n") in (0, edited.count("\n"))


def test_an_edit_that_fails_its_check_leaves_the_file(tmp_path):
    path = tmp_path / "fairshot.toml"
    path.write_text('[tasks.t]\npool = "p"\n', encoding="utf-8")
    with pytest.raises(ConfigError):
        edit_task(path, "t", {"k": -1}, lambda config: None)
    assert (list(tmp_path.iterdir()), "k =" in path.read_text(encoding="utf-8")) == ([path], False)
