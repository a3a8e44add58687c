"""`fairshot review`, `feedback` and `ledger`, beside a running proxy."""

import json
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from support.ledger import BOTH_DATABASES, use_database
from support.proxy import running, write_config
from support.upstream import Upstream

from fairshot_core.tables import read_table, write_table

TASK = 'store_text = true\ncount_feedback = "sampled"\nretention = 90'


@pytest.fixture(params=BOTH_DATABASES)
def database(request, monkeypatch):
    return use_database(request, monkeypatch)


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    """Its backend always says `billing`."""
    monkeypatch.setattr("fairshot_proxy.monitoring.gauges._TIMEOUT_SECONDS", 50)  # For slow disks.
    with Upstream() as upstream, running(write_config(tmp_path, upstream.url, task=TASK)) as proxy:
        yield proxy


def send(proxy, *requests):
    ids = [proxy.post(text, fairshot=options).json()["id"] for text, options in requests]
    proxy.http.get("/metrics")  # Writes the rows that are waiting.
    return ids


def rows_of(path):
    table = read_table(Path(path))
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def save(path, rows):
    write_table(Path(path), list(rows[0]), [list(row.values()) for row in rows])


def supports(proxy):
    found = proxy.samples("fairshot_group_support")
    return {(it.labels["group"], it.labels["label"]): it.value for it in found}


def test_a_review_goes_out_and_comes_back(database, proxy, cli):
    groups = ["English"] * 8 + ["German"] * 2 + [None]
    ids = send(proxy, *((f"=text {at}", {"group": it}) for at, it in enumerate(groups)))
    proxy.feedback([{"id": it, "label": "refund"} for it in ids])
    assert supports(proxy) == {}

    ran = cli("review", "tickets", "--sample", 3, "--out", "review.xlsx")
    assert (ran.code, ran.stderr) == (0, "")
    assert "Wrote 6 rows to review.xlsx." in ran.stdout
    rows = rows_of("review.xlsx")
    assert Counter(it["group"] for it in rows) == {"English": 3, "German": 2, "": 1}
    assert all(it["text"] == f"=text {ids.index(it['id'])}" and not it["label"] for it in rows)
    assert "has no labels" in cli("feedback", "review.xlsx").stderr
    assert "exists" in cli("review", "tickets", "--sample", 3, "--out", "review.xlsx").stderr

    save("review.xlsx", [it | {"label": " Billing" if it["group"] else ""} for it in rows])
    for _ in range(2):
        ran = cli("feedback", "review.xlsx")
        assert (ran.code, ran.stdout) == (0, "Stored 5 labels.\n")
    assert "Rows of the sample with no label: 1." in ran.stderr
    assert supports(proxy) == {("English", "billing"): 3, ("German", "billing"): 2}
    assert proxy.metric("fairshot_feedback_coverage", group="English") == 3 / 8

    more = json.loads(cli("review", "tickets", "--sample", 9, "--out", "b.csv", "--json").stdout)
    assert {it["group"]: it["rows"] for it in more["groups"]} == {"English": 5, None: 1}


def test_a_file_is_checked_whole_before_any_of_it_is_stored(proxy, cli):
    good, erased = send(proxy, ("a", {}), ("b", {}))
    assert cli("ledger", "erase", erased).code == 0
    assert proxy.account("b")["cache"] == "miss"
    for second, message in [
        (f"{good},biling,", "row 3: Unknown label 'biling'. Did you mean 'billing'?"),
        ("fs-00,billing,", "row 3: No live reply has this id."),
        (f"{erased},billing,", "row 3: This reply has been erased. Nothing was stored. To leave"),
        (",billing,", "row 3: It has a label, but neither an `id` nor a `reference`."),
        (f"{good},billing,maybe", "row 3: `sampled` must be yes, no or empty."),
    ]:
        Path("labels.csv").write_text(f"id,label,sampled\n{good},refund,\n{second}\n")
        ran = cli("feedback", "labels.csv")
        assert (ran.code, message in ran.stderr) == (2, True), ran.stderr
    cli("ledger", "export", "tickets", "--out", "all.csv")
    assert {it["label"] for it in rows_of("all.csv")} == {""}

    Path("labels.csv").write_text(f"id,label\n{good},refund\n{erased},refund\nfs-00,refund\n")
    ran = cli("feedback", "labels.csv", "--skip-unknown", "--json")
    counts = {"stored": 1, "unmatched": 0, "unlabelled": 0, "unknown": 2, "outdated": 0}
    assert json.loads(ran.stdout) == {"schema": 1, **counts}
    assert "Labels that are not marked `sampled`: 1." in ran.stderr


def test_an_export_has_the_feedback_and_can_be_scored(database, proxy, cli):
    text = '=1+1, "zwölf"\nlines'
    ids = send(proxy, (text, {"reference": "007", "group": {"age": 30}}), ("b", {}))
    Path("own.csv").write_text("Reference;Outcome;Sex;Age\n007;refund;f;#N/A\n7;billing;m;1\n")
    groups = ("--group-column", "sex", "--group-column", "age")
    ran = cli("feedback", "own.csv", "--label-column", "outcome", *groups)
    assert "found no prediction: 1." in ran.stderr

    for name in ("out.csv", "out.parquet"):
        assert cli("ledger", "export", "tickets", "--out", name).stdout.startswith("Wrote 2 rows")
        first, second = rows_of(name)
        expected = {"text": text, "reference": "007", "prediction": "billing", "label": "refund"}
        assert first.items() >= (expected | {"id": ids[0], "group.sex": "f"}).items()
        assert "group.age" not in first
        assert (second["id"], second["label"], second["group.sex"]) == (ids[1], "", "")
    assert Path("out.csv").read_text(encoding="utf-8").count("\"'=1+1") == 1
    frame = pd.read_parquet("out.parquet")
    assert (frame.prompt_tokens.sum(), len(frame.shots[0])) == (1800, 4)
    assert abs(frame.time[0].timestamp() - time.time()) < 600
    scored = cli("score", "out.csv", "--group-column", "group.sex", "--json")
    assert json.loads(scored.stdout)["runs"][0]["recall"]["refund"]["f"]["recall"] == 0
    ran = cli("ledger", "export", "tickets", "--out", "none.parquet", "--until", "2020-01-01")
    assert (ran.code, len(pd.read_parquet("none.parquet"))) == (0, 0)
    # The same period as an audit's, whose last day counts in full.
    period = ("--since", "1d", "--until", frame.time[1].date().isoformat())
    assert "Wrote 2 rows" in cli("ledger", "export", "tickets", "--out", "day.csv", *period).stdout


def test_expire_needs_no_proxy(tmp_path, cli, monkeypatch):
    with Upstream() as upstream, running(write_config(tmp_path, upstream.url, task=TASK)) as proxy:
        proxy.post()
    for days, left in [(89, "1 row"), (91, "0 rows")]:
        with monkeypatch.context() as later:
            later.setattr(time, "time", partial(float, time.time() + days * 86400))
            assert cli("ledger", "expire").code == 0
        assert left in cli("ledger", "export", "tickets", "--out", "out.csv").stdout


def test_mistakes_are_named(proxy, cli, monkeypatch):
    review = ("review", "tickets", "--sample", 1, "--out", "a.csv")
    assert "no reply in its `window`" in cli(*review).stderr
    send(proxy, ("a", {"group": {"gender": "f"}}))
    Path("bare.csv").write_text("text,label\na,billing\n")
    for arguments, message in [
        ((*review, "--by", "gendre"), "Did you mean 'gender'?"),
        (("feedback", "bare.csv"), "needs a column `id`"),
        (("ledger", "export", "ticket", "--out", "a.csv"), "Did you mean 'tickets'?"),
        (("ledger", "export", "tickets", "--out", "a.txt"), ".csv or .parquet"),
        (
            ("ledger", "export", "tickets", "--out", "a.csv", "--since", "May"),
            "--since 'May' is not a time",
        ),
        (("ledger", "erase", "chatcmpl-1"), "Nothing was erased."),
    ]:
        ran = cli(*arguments)
        assert (ran.code, message in ran.stderr) == (2, True), ran.stderr
    monkeypatch.setenv("FAIRSHOT_STATE", "elsewhere")
    assert "There is no ledger at" in cli(*review).stderr
