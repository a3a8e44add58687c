"""`fairshot audit`, on what the real proxy recorded."""

import json
import random
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate
from support.ledger import BOTH_DATABASES, label, prediction, use_database
from support.proxy import running, unused_url, write_config
from support.upstream import Upstream

from fairshot_core.config import load_config
from fairshot_proxy.ledger import writes
from fairshot_proxy.ledger.store import Ledger

LISTED = 'groups = {sex = ["f", "m"], race = ["x", "y"]}\n'


def audit(cli, *arguments):
    ran = cli("audit", "tickets", "--json", *arguments)
    assert ran.code == 0, ran.stderr
    return json.loads(ran.stdout)


def send_traffic(proxy, count, draw):
    """With repeats, unlisted, unknown and late groups, and unreadable answers."""
    sent, feedback = [], []
    for _ in range(count):
        said = draw.choice(["billing", "refund", "refund", "unreadable"])
        sex, race = draw.choice(["f", "F", "m", None]), draw.choice(["x", "y", "z", "w"])
        groups = {"sex": sex, "race": race, "town": draw.choice(["Ulm", "ulm", "Bonn"])}
        late = draw.random() < 0.2
        reply = proxy.post(
            f"{said} {draw.randrange(6)}", fairshot={"group": None if late else groups}
        )
        if late or draw.random() < 0.7:
            gold = draw.choice(["billing", "refund"])
            feedback.append({"id": reply.json()["id"], "label": gold, "group": groups})
        sent.append((sex and sex.lower(), race if race in "xy" else None, said == "refund"))
    proxy.feedback(feedback).raise_for_status()
    return sent


def test_an_audit_agrees_with_the_gauges_and_with_fairlearn(cli, tmp_path):
    sent, draw = [], random.Random(0)
    with Upstream() as upstream:
        upstream.says = lambda received: received.last_text.split()[1]
        for k in (1, 2):
            with running(write_config(tmp_path, upstream.url, task=f"{LISTED}k = {k}")) as proxy:
                sent += send_traffic(proxy, 60, draw)
                names = ("group_recall", "group_support", "macro_f1", "one_minus_gap")
                names += ("gap_lower_bound", "gap_upper_bound", "group_feedback")
                gauges = {name: proxy.samples(f"fairshot_{name}") for name in names}

    def gauge(name, **labels):
        (found,) = (it.value for it in gauges[name] if labels.items() <= it.labels.items())
        return pytest.approx(found, abs=1e-12)

    whole, *setups = audit(cli, "--favourable", "Refund")["runs"]
    assert whole["macro_f1"] == gauge("macro_f1")
    assert whole["repeats"] > 0
    assert [it["traffic"]["predictions"] for it in setups] == [60, 60]
    for attribute in ("sex", "race", "town"):
        figures = whole["attributes"][attribute]
        assert figures["one_minus_gap"] == gauge("one_minus_gap", attribute=attribute)
        bounds = [gauge(f"gap_{end}_bound", attribute=attribute) for end in ("lower", "upper")]
        assert figures["gap_bounds"] == bounds
    assert len(gauges["group_recall"]) == 12
    for sample in gauges["group_recall"]:
        at = sample.labels
        cell = whole["attributes"][at["attribute"]]["recall"][at["label"]][at["group"]]
        assert (cell["recall"], cell["support"]) == (sample.value, gauge("group_support", **at))
    for it in whole["coverage"]["by_group"]:
        at = {"attribute": it["attribute"], "group": it["group"] or ""}
        assert it["with_feedback"] == gauge("group_feedback", **at)

    known = pd.DataFrame(sent, columns=["sex", "race", "given"]).dropna()
    frame = MetricFrame(
        metrics=selection_rate,
        y_true=known.given,
        y_pred=known.given,
        sensitive_features=known[["race", "sex"]],
    )
    selection = whole["selection"]["race × sex"]
    assert selection["unknown"] == 120 - len(known)
    for (race, sex), rate in frame.by_group.items():
        found = selection["labels"]["refund"][f"{race} × {sex}"]
        expected = rate, rate / frame.group_max()
        assert (found["selection_rate"], found["impact_ratio"]) == pytest.approx(expected)

    (alone,) = audit(cli, "--favourable", "refund", "--setup", setups[1]["name"][:8])["runs"]
    assert alone == setups[1] | {"name": "tickets"}


def test_a_reviews_sample_can_stand_alone_as_in_the_gauges(cli, tmp_path):
    with Upstream() as upstream:
        upstream.says = lambda received: "refund"
        with running(
            write_config(tmp_path, upstream.url, task='count_feedback = "sampled"')
        ) as proxy:
            groups = [{"sex": sex, "race": race} for sex in "fm" for race in "xy"] * 4
            ids = [
                proxy.post(str(n), fairshot={"group": it}).json()["id"]
                for n, it in enumerate(groups)
            ]
            proxy.metric("fairshot_macro_f1")  # A scrape writes the rows that are waiting.
            cli("review", "tickets", "--sample", 3, "--by", "sex", "--out", "review.csv")
            sheet = pd.read_csv("review.csv").assign(label="refund")
            sheet.to_csv("review.csv", index=False)
            assert cli("feedback", "review.csv").code == 0
            proxy.feedback([{"id": it, "label": "billing"} for it in set(ids) - set(sheet.id)])
            gauges = proxy.samples("fairshot_group_support")

    assert {(it.labels["group"], it.labels["label"], it.value) for it in gauges} == {
        ("f", "refund", 3),
        ("m", "refund", 3),
    }
    (run,) = audit(cli)["runs"]
    cell = {"recall": 1, "support": 3, "errors": 0, "unparsed": 0}
    assert run["attributes"]["sex"]["recall"] == {"refund": {"f": cell, "m": cell}}
    assert run["attributes"]["race"]["recall"] == {}
    assert audit(cli, "--all-feedback")["runs"][0]["n"] == 16


@pytest.fixture
def old_ledger(tmp_path):
    """Four predictions from 2020, under a strategy that would need a model."""
    config = write_config(
        tmp_path, unused_url(), task='strategy = "similarity"\nembedder = "no/such"'
    )
    moments = ["02-29T23:59:59", "03-01T00:00:00", "03-31T23:59:59", "04-01T00:00:00"]
    times = [datetime.fromisoformat(f"2020-{it}").replace(tzinfo=UTC).timestamp() for it in moments]
    rows = [prediction(time=time, label="refund", groups={"group": "German"}) for time in times]
    with closing(Ledger(load_config(config))) as ledger:
        writes.add_predictions(ledger, rows)
        writes.add_feedback(ledger, [label(rows[1], "refund")])
    return config


@pytest.fixture(params=BOTH_DATABASES)
def either_database(request, monkeypatch):
    use_database(request, monkeypatch)


def test_a_period_takes_whole_days_and_saves_every_form(cli, either_database, old_ledger):
    assert audit(cli)["runs"][0]["traffic"]["predictions"] == 0
    march = "--since", "2020-03-01", "--until", "2020-03-31"
    ran = cli("audit", "tickets", *march, "--out", "march")
    assert (ran.code, ran.stderr) == (0, "")
    assert "2020-03-01 00:00 to 2020-04-01 00:00 UTC · 2 predictions" in ran.stdout
    assert {it.name for it in Path("march").iterdir()} == {
        *("report.html", "report.md", "report.csv", "selection.csv", "audit.json")
    }
    assert json.loads(Path("march/audit.json").read_bytes()) == audit(cli, *march)
    assert [audit(cli, *march, it)["runs"][0]["n"] for it in ("--all-feedback", "--sampled")] == [
        1,
        0,
    ]


def test_what_has_expired_is_left_out_before_it_is_deleted(cli, old_ledger):
    old_ledger.write_text(old_ledger.read_text() + "retention = 90\n")
    ran = cli("audit", "tickets", "--since", "2020-01-01")
    assert "0 predictions" in ran.stdout and "By the task’s retention" in ran.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ticket"], "Did you mean 'tickets'"),
        (["tickets", "--since", "March"], "--since 'March' is not a time"),
        (["tickets", "--favourable", "hired"], "Choose from: billing, refund"),
        (["tickets", "--setup", "ffff"], "No set-up in this period"),
        (["tickets", "--out", "pool.csv"], "is a file"),
    ],
)
def test_bad_usage_is_explained(cli, old_ledger, arguments, message):
    ran = cli("audit", *arguments)
    assert (ran.code, ran.stdout) == (2, "")
    assert message in ran.stderr


def test_a_missing_ledger_is_explained_and_not_created(cli, tmp_path):
    write_config(tmp_path, unused_url())
    ran = cli("audit", "tickets")
    assert ran.code == 2 and "There is no ledger" in ran.stderr
    assert not Path(".fairshot").exists()


def test_an_audit_says_which_labels_are_the_pools_and_judges_their_confidence(cli, tmp_path):
    def made(count, group, **fields):
        return [prediction(groups={"group": group}, **fields) for _ in range(count)]

    rows = [
        *made(6, "en", source="pool", asked=False, status="ok", confidence=0.9),
        *made(2, "de", source="pool", status="unsure", outcome="unparsed", confidence=0.4),
        *made(2, "de", source="combined", status="ok", confidence=0.9),
    ]
    with closing(Ledger(load_config(write_config(tmp_path, unused_url())))) as ledger:
        writes.add_predictions(ledger, rows)
        writes.add_feedback(ledger, [label(rows[0], "refund")])
        (run,) = audit(cli, "--out", "early")["runs"]
        assert run["calibration_error"] is None  # A complaint stands for no other prediction.
        assert "can be believed was not measured" in Path("early/report.md").read_text("utf-8")
        writes.add_feedback(ledger, [label(row, "billing") for row in rows[1:]])
    (run,) = audit(cli)["runs"]
    counts = ("predictions", "from_pool", "filled_in", "unsure")
    assert [run["traffic"][key] for key in counts] == [10, 6, 2, 2]
    assert [run["origins"]["group"]["de"][key] for key in counts] == [4, 0, 2, 2]
    assert run["backend_share"] == pytest.approx(0.4)
    assert run["calibration_error"] == pytest.approx((8 * (0.9 - 7 / 8) + 2 * 0.6) / 10)
    assert "The pool model gave 6 labels (60.0%)" in cli("audit", "tickets").stdout
