"""Feedback by reference judges the text that the reference had, and no other."""

import csv
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from support.ledger import BOTH_DATABASES, use_database
from support.proxy import running, write_config
from support.upstream import Upstream

BY_REFERENCE = {"reference": "T-1"}


@pytest.fixture(params=BOTH_DATABASES)
def config(request, monkeypatch, tmp_path):
    use_database(request, monkeypatch)
    monkeypatch.setattr("fairshot_proxy.monitoring.gauges._TIMEOUT_SECONDS", 50)  # For slow disks.
    with Upstream() as upstream:
        yield write_config(tmp_path, upstream.url, task="store_text = true\nretention = 10")


@pytest.fixture
def proxy(config):
    with running(config) as proxy:
        yield proxy


def send(proxy, *texts):
    options = BY_REFERENCE | {"group": "German"}
    return [proxy.post(text, fairshot=options).json()["id"] for text in texts]


def judge(proxy, label, **fields):
    proxy.feedback(BY_REFERENCE | {"label": label, **fields}).raise_for_status()


@pytest.fixture
def labels(cli):
    """The text, gold label and group of each row, once the gauges are seen to agree with them."""

    def read(proxy):
        samples = proxy.samples("fairshot_group_support")
        assert cli("ledger", "export", "tickets", "--out", "rows.csv").code == 0
        with Path("rows.csv").open(encoding="utf-8") as file:
            rows = [(row["text"], row["label"], row["group"]) for row in csv.DictReader(file)]
        judged = [(label, group) for _, label, group in set(rows) if label]
        counted = {(cell.labels["label"], cell.labels["group"]): cell.value for cell in samples}
        assert counted == {cell: judged.count(cell) for cell in judged}
        return [" ".join(filter(None, row)) for row in rows]

    return read


def test_each_text_of_a_reference_keeps_its_own_label(proxy, labels):
    send(proxy, "draft", "first")
    judge(proxy, "refund", group="English")
    send(proxy, "first", "second")
    first = ["draft German", "first refund English", "first refund English"]
    assert labels(proxy) == [*first, "second German"]
    judge(proxy, "refund")
    judge(proxy, "billing")
    assert labels(proxy) == [*first, "second billing German"]


def test_feedback_that_comes_first_judges_the_first_text(proxy, labels):
    judge(proxy, "refund")
    send(proxy, "first", "second")
    assert labels(proxy) == ["first refund German", "second German"]


def test_feedback_judges_a_reply_that_another_worker_has_yet_to_write(
    config, proxy, labels, monkeypatch
):
    send(proxy, "first")
    judge(proxy, "billing")
    monkeypatch.setattr("fairshot_proxy.ledger.background._BATCH_SECONDS", 3600)
    with running(config) as other:
        send(other, "second")
        judge(proxy, "refund")
    assert labels(proxy) == ["first billing German", "second refund German"]


@pytest.mark.parametrize("removal", ["erased", "expired"])
def test_a_label_goes_with_its_text_and_passes_to_no_other(
    proxy, labels, cli, monkeypatch, removal
):
    [first] = send(proxy, "first")
    judge(proxy, "refund")
    monkeypatch.setattr(time, "time", partial(float, time.time() + 6 * 86400))
    send(proxy, "second")
    if removal == "erased":
        proxy.http.post("/v1/erase", json={"id": first}).raise_for_status()
    else:
        monkeypatch.setattr(time, "time", partial(float, time.time() + 6 * 86400))
        assert cli("ledger", "expire").code == 0
    assert labels(proxy) == ["second German"]
    assert proxy.metric("fairshot_unmatched_feedback") == 0


def test_a_file_that_is_read_again_does_not_judge_a_newer_text(proxy, labels, cli):
    Path("outcomes.csv").write_text("reference,label\nT-1,refund\n", encoding="utf-8")
    send(proxy, "first")
    assert labels(proxy) == ["first German"]
    assert cli("feedback", "outcomes.csv").stdout == "Stored 1 label.\n"
    send(proxy, "second")
    assert labels(proxy) == ["first refund German", "second German"]
    again = cli("feedback", "outcomes.csv")
    assert (again.code, "has had another text since" in again.stderr) == (0, True)
    assert labels(proxy) == ["first refund German", "second German"]


def test_an_earlier_releases_ledger_is_judged_afresh(config, labels, request, monkeypatch):
    """The dump is of 0.1.0, which counted the label for both texts and a failed call as a miss."""
    lines = Path(__file__).with_name("reused_reference_0002.sql").read_text(encoding="utf-8")
    if request.node.get_closest_marker("services"):
        request.getfixturevalue("postgres").execute(
            lines.replace("number INTEGER", "number SERIAL")
        )
    else:
        (state := config.parent / ".fairshot").mkdir()
        with closing(sqlite3.connect(state / "ledger.sqlite3")) as database:
            database.executescript(lines)
    monkeypatch.setattr(time, "time", partial(float, 1_780_000_100))
    with running(config) as proxy:
        assert labels(proxy) == ["first refund German", "second German", "down refund English"]
        assert proxy.metric("fairshot_group_outcomes", outcome="error", group="English") == 1
