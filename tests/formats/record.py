"""Record a new fixture with the installed Fairshot. README.md says when and how."""

import asyncio
import json
import shutil
import sys
import time
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from formats.scenario import FIRST, PERIOD, TICKETS, backend
from support.proxy import running
from support.raters import ScriptedRater

from fairshot import _annotation
from fairshot._cli.main import main
from fairshot_core.config import load_config
from fairshot_core.tables import read_table, write_table
from fairshot_evaluator.annotation.store import StudyStore
from fairshot_proxy.engine.deployment import Deployment
from fairshot_selectors.decision.rule import Rule, Weights, write_rule

INPUTS = ("*.toml", "request.json", "pool.csv", "test.csv", "inbox.csv")
DERIVED = ("report.html", "report.md", "*.lock", "*-wal", "*-shm")
_JUNE_2025 = 1_749_000_000


def fairshot(*arguments, code=0):
    try:
        main(list(arguments))
    except SystemExit as stopped:
        assert stopped.code == code, arguments
    for derived in ("cache", "indexes"):
        shutil.rmtree(Path("state", derived), ignore_errors=True)


def record_runs(upstream):
    evaluate = ("eval", "tickets", "test.csv", "--concurrency", "1")
    both = ("--strategy", "zero-shot", "--strategy", "random")
    earlier = Path("earlier.toml")
    earlier.write_text(Path("fairshot.toml").read_text("utf-8").replace("k = 4", "k = 2"), "utf-8")
    fairshot(*evaluate, "--config", str(earlier), "--out", "finished", code=1)
    earlier.unlink()
    fairshot(*evaluate, *both, "--out", "finished", code=1)
    fairshot("baseline", "tickets", "test.csv", "--kind", "majority", "--out", "finished")
    scoring = ("--group-column", "language", "--tolerance", "0.25", "--seed", "7")
    fairshot("score", "finished/random.csv", *scoring, "--out", "scored", code=1)

    upstream.answers_left = len(TICKETS) + 5
    fairshot(*evaluate, *both, code=1)
    journal = min(Path("state").glob("runs/*/.answers/*.jsonl"), key=lambda it: it.stat().st_size)
    journal.write_bytes(journal.read_bytes() + b'\n{"version":1,"key":"')  # As after a kill.
    upstream.answers_left = 5
    fairshot("classify", "tickets", "test.csv", "--concurrency", "1", "--out", "out.csv", code=1)
    upstream.answers_left = float("inf")


def record_traffic():
    """The English tickets get feedback, and the German ones wait in a review."""
    ids = {}
    with running(Path("fairshot.toml").absolute()) as proxy:
        for row in TICKETS:
            group = {"language": row["language"], "plan": row["plan"]}
            reply = proxy.post(row["text"], fairshot={"group": group, "reference": row["id"]})
            ids[row["id"]] = reply.headers["x-fairshot-id"]
        body = {"input": "What do I owe?"}
        ids["responses"] = proxy.http.post(f"{proxy.url}/responses", json=body).json()["id"]
        ids["erased"] = proxy.post("Forget me.").json()["id"]
        proxy.http.get("/metrics")  # A scrape first writes the rows that are waiting.
        proxy.http.post("/v1/erase", json={"id": ids["erased"]}).raise_for_status()
        by_id = [{"id": ids[row["id"]], "label": row["label"]} for row in TICKETS[:5]]
        proxy.feedback([*by_id, {"reference": "t6", "label": "refund"}]).raise_for_status()
        proxy.http.get("/metrics")
    Path("reply-ids.json").write_text(json.dumps(ids, indent=1) + "\n", "utf-8")
    fairshot("audit", "tickets", *PERIOD, "--favourable", "refund", "--out", "audit")
    fairshot("review", "tickets", "--sample", "20", "--by", "language", "--out", "review.xlsx")
    gold = {row["id"]: row["label"] for row in TICKETS if row["language"] == "de"}
    _fill_in("review.xlsx", lambda row: gold.get(row["reference"], ""))


def record_study():
    """Scripted raters: Support's give the labels, and Finance's doubt every German ticket."""
    store = StudyStore(Path("state/studies/test.csv.sqlite3"))
    options = _annotation.StudyOptions(
        file=Path("test.csv"), settings_file=Path("study.toml"), flags={}, columns={}, model=None
    )
    asyncio.run(_annotation.prepare_study(store, options))
    gold = {row["text"]: 2 * (row["label"] == "refund") for row in TICKETS}
    doubts = gold | {row["text"]: 1 for row in TICKETS if row["language"] == "de"}
    for team, choices in [("Support", gold), ("Finance", doubts)] * 2:
        ScriptedRater.of(store).join(own__team=team).rate_all(choices.__getitem__)
    fairshot("annotate", "test.csv", "--export", "ratings.csv")


def record_suggestions():
    fairshot("pool", "suggest", "inbox.csv", "--group", "language=de", "--out", "to-label.csv")
    _fill_in("to-label.csv", lambda row: "refund" if "Geld" in row["text"] else "billing")


def record_rule():
    config = load_config(Path("every-key.toml"))
    task = config.task("everything")
    unruled = {"everything": task.model_copy(update={"rule": None})}
    setup = Deployment(config.model_copy(update={"tasks": unruled})).setups["everything"]
    weights = Weights(backend=1, vote=0.5, probe=0, offsets=(0.25, -0.25))
    described = {"setup": setup.hash, "labels": task.labels, "for_answers": weights}
    write_rule(task.rule, Rule(**described, for_probabilities=None, probe=None))


def _fill_in(name, label_of):
    table = read_table(Path(name))
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    write_table(
        Path(name), table.columns, [[*(it | {"label": label_of(it)}).values()] for it in rows]
    )


def record(folder):
    folder.mkdir()
    for path in (it for pattern in INPUTS for it in FIRST.glob(pattern)):
        shutil.copy(path, folder)
    # The ledger's rows lie in the past, whatever the clock of the machine that tests them.
    now_ns, earlier_ns = time.time_ns, time.time_ns() - _JUNE_2025 * 10**9
    with chdir(folder), backend() as upstream:
        record_runs(upstream)
        with (
            patch("time.time_ns", lambda: now_ns() - earlier_ns),
            patch("time.time", lambda: time.time_ns() / 1e9),
        ):
            record_traffic()
        record_study()
        record_suggestions()
        record_rule()
    for path in [it for pattern in DERIVED for it in folder.rglob(pattern)]:
        assert not (path.name.endswith("-wal") and path.stat().st_size), "The ledger is still open."
        path.unlink()


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
