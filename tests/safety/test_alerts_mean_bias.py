"""The gauges, the alerts and the dashboard show bias, and not complaints, outages or typos."""

import html
import re
from itertools import count
from pathlib import Path

import pytest
from scipy.stats import binomtest
from support import services
from support.fleet import DEPLOY
from support.proxy import running, user, write_config
from support.upstream import Upstream

from fairshot_core.tables import read_table, write_table

TASKS = ("complaints", "outage", "reviewed", "covered")
BLOCKED = {"error": {"message": "Blocked.", "code": "content_filter", "param": "prompt"}}


class Traffic:
    """Every text's gold label is `refund`. The backend is told in the text what to say."""

    def __init__(self, proxy, upstream, task="tickets"):
        self.proxy, self.upstream, self.task, self._numbers = proxy, upstream, task, count()

    def send(self, group, times, said="refund"):
        def one():
            body = {"model": self.task, "messages": user(f"say {said} {next(self._numbers)}")}
            body["fairshot"] = {"group": group}
            return self.proxy.http.post("/v1/chat/completions", json=body).headers["x-fairshot-id"]

        return [one() for _ in range(times)]

    def failing(self, group, times, status=500, body=None):
        self.upstream.fails(status, body)
        ids = self.send(group, times)
        self.upstream.handler = None
        return ids

    def label(self, ids, **fields):
        items = [{"id": reply_id, "label": "refund", **fields} for reply_id in ids]
        self.proxy.feedback(items).raise_for_status()

    def with_complaints(self, right, wrong):
        """English has 20 of 24 right, all labelled. German labels only its mistakes."""
        self.label(self.send("English", 20) + self.send("English", 4, "billing"))
        self.send("German", right)
        self.label(self.send("German", wrong, "billing"))

    def with_an_outage(self):
        self.label(self.send("English", 20) + self.send("German", 10) + self.failing("German", 30))

    def review(self, cli):
        self.proxy.http.get("/metrics")  # Writes the rows that are waiting.
        assert cli("review", self.task, "--sample", 24, "--out", "review.csv").code == 0
        sheet = read_table(Path("review.csv"))
        at = sheet.columns.index("label")
        rows = [(*row[:at], "refund", *row[at + 1 :]) for row in sheet.rows]
        write_table(Path("review.csv"), sheet.columns, rows)
        assert cli("feedback", "review.csv").code == 0

    def bounds(self):
        return [self.proxy.metric(f"fairshot_gap_{end}_bound") for end in ("lower", "upper")]

    def by_group(self, name, **labels):
        samples = self.proxy.samples(f"fairshot_{name}", **labels)
        return {sample.labels["group"]: sample.value for sample in samples}

    def page(self):
        body = re.sub(r"</?bdi>", "", self.proxy.http.get("/dashboard").text.partition("<body>")[2])
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture
def settings():
    return ""


@pytest.fixture
def traffic(tmp_path, settings, monkeypatch):
    monkeypatch.setattr("fairshot_proxy.monitoring.gauges._TIMEOUT_SECONDS", 50)  # For slow disks.
    monkeypatch.setattr("fairshot_proxy.monitoring.gauges._SETTLING_SECONDS", 50)
    monkeypatch.setenv("FAIRSHOT_SECRET", "which fixes the review's draw")
    rest = "".join(f'[tasks.{name}]\npool = "pool.csv"\nstrategy = "zero-shot"\n' for name in TASKS)
    with Upstream() as upstream:
        upstream.says = lambda received: re.search(r"say (\w+)", received.last_text)[1]
        task = f'strategy = "zero-shot"\n{settings}'
        config = write_config(tmp_path, upstream.url, task=task, backend="retries = 0", rest=rest)
        with running(config) as proxy:
            yield Traffic(proxy, upstream)


def test_complaints_prove_no_gap_and_ask_for_a_review(traffic, cli):
    traffic.with_complaints(right=60, wrong=12)
    assert traffic.bounds() == [0, 1]
    assert traffic.by_group("review_needed") == {"English": 0, "German": 1}
    page = traffic.page()
    assert "Needs a random review" in page and "fairshot review tickets" in page
    assert "Exceeds tolerance" not in page and "Not clearly better than guessing" not in page

    traffic.review(cli)
    assert traffic.by_group("review_needed") == {"English": 0, "German": 0}
    assert traffic.by_group("group_support") == {"English": 24, "German": 24}
    assert traffic.bounds()[0] == 0


def test_a_review_proves_a_true_gap_beside_complaints(traffic, cli):
    traffic.with_complaints(right=12, wrong=48)
    assert traffic.bounds() == [0, 1]
    traffic.review(cli)
    assert traffic.bounds()[0] > 0.1
    assert re.search(
        "Exceeds tolerance .* Only the random sample counts for German", traffic.page()
    )


@pytest.mark.parametrize(("unlabelled", "proven"), [(2, True), (3, False)])
def test_feedback_on_nine_in_ten_proves_a_gap(traffic, unlabelled, proven):
    traffic.with_complaints(right=unlabelled, wrong=18)
    assert (traffic.bounds()[0] > 0.1, "Exceeds tolerance" in traffic.page()) == (proven, proven)


@pytest.mark.parametrize("settings", ['count_feedback = "representative"'])
def test_a_task_may_vouch_for_its_feedback(traffic):
    traffic.with_complaints(right=20, wrong=12)
    assert traffic.bounds()[0] > 0.1


def test_a_group_that_comes_only_with_feedback_is_not_fully_covered(traffic):
    traffic.label(traffic.send(None, 20), group="English")
    traffic.label(traffic.send(None, 12, "billing"), group="German")
    assert traffic.bounds()[0] > 0.1
    traffic.send(None, 10)
    assert traffic.bounds() == [0, 1]


def test_other_traffic_does_not_hide_a_proven_gap(traffic):
    traffic.with_complaints(right=0, wrong=12)
    traffic.send(None, 20)
    traffic.send("French", 10)
    traffic.label(traffic.send("French", 2, "billing"))
    traffic.failing("German", 10)
    assert traffic.bounds()[0] > 0.1
    assert re.search("Exceeds tolerance .* too few of the predictions, for French", traffic.page())


def test_an_outage_is_named_and_proves_no_gap(traffic):
    traffic.with_an_outage()
    traffic.failing("German", 3)
    assert traffic.bounds()[0] == traffic.proxy.metric("fairshot_gap") == 0
    assert traffic.by_group("group_recall") == {"English": 1, "German": 10 / 40}
    assert traffic.by_group("group_recall_upper_bound") == {"English": 1, "German": 1}
    lower = binomtest(10, 40).proportion_ci().low
    assert traffic.by_group("group_recall_lower_bound")["German"] == pytest.approx(lower)
    assert traffic.by_group("group_outcomes", outcome="error") == {"English": 0, "German": 33}
    page = traffic.page()
    assert "Inconclusive" in page and "Predictions 63 33 failed calls" in page
    assert "Failed calls make up 75.0 of the 75.0 points between English and German" in page


def test_a_true_gap_shows_through_an_outage_and_complaints(traffic):
    """German has 5 of 20 answered calls right, and so 5 of 50 in all."""
    traffic.label(traffic.send("English", 20) + traffic.send("German", 5))
    traffic.label(traffic.send("German", 15, "billing") + traffic.failing("German", 30))
    traffic.label(traffic.send("French", 10, "billing"))
    traffic.send("French", 5)
    page = traffic.page()
    assert re.search(
        "“German” are served worse: .*, 75 get .* against 0 .* Exceeds tolerance", page
    )
    assert "Failed calls make up 15.0 of the 90.0 points" in page


def test_filtered_texts_are_counted_by_group_and_stay_misses(traffic, cli):
    blocked = traffic.failing("German", 16, 400, BLOCKED)
    traffic.label(traffic.send("English", 20) + traffic.send("German", 4) + blocked[1:])
    assert traffic.by_group("group_outcomes", outcome="filtered") == {"English": 0, "German": 16}
    assert set(traffic.by_group("group_outcomes", outcome="error").values()) == {0}
    assert traffic.proxy.metric("fairshot_requests_total", outcome="filtered") == 16
    page = traffic.page()
    assert re.search(
        "mostly because a content filter blocked them.* make up 78.9 of the 78.9 points", page
    )
    assert "Failed calls Filtered Unreadable English 0 0.0% 0 0.0% 0 0.0% German 0 0.0% 16" in page
    assert cli("ledger", "export", "tickets", "--out", "rows.csv").code == 0
    assert Path("rows.csv").read_text(encoding="utf-8").count(',"filtered","yes",') == 16


def test_a_mistyped_group_leaves_the_finding_and_is_named(traffic):
    traffic.label(traffic.send("English", 20) + traffic.send("German", 5))
    traffic.label(traffic.send("German", 15, "billing") + traffic.send("Germna", 1, "billing"))
    gaps = [traffic.proxy.metric(f"fairshot_{name}") for name in ("one_minus_gap", "gap")]
    assert gaps == [0, 0.75]
    page = traffic.page()
    assert re.search(
        "“German” are served worse: .*, 75 get .* against 0 .* Exceeds tolerance", page
    )
    assert "Germna has only 1 labelled text, and may be mistyped." in page
    assert "German 25.0% ▼" in page


def test_a_mistyped_group_does_not_hide_that_the_others_are_even(traffic):
    traffic.label(traffic.send("English", 45) + traffic.send("German", 45) + traffic.send("Ger", 1))
    assert "Among the other groups, the verdict is “within tolerance”." in traffic.page()


def test_prometheus_pages_for_true_gaps_only(traffic, prometheus, cli):
    rules = [DEPLOY / "prometheus" / "rules.yml"]
    server = prometheus([traffic.proxy.origin], rules)
    complaints, outage, reviewed, covered = (
        Traffic(traffic.proxy, traffic.upstream, task) for task in TASKS
    )
    complaints.with_complaints(right=60, wrong=12)
    outage.with_an_outage()
    covered.with_complaints(right=1, wrong=18)
    reviewed.with_complaints(right=12, wrong=48)
    reviewed.review(cli)

    def tasks(alert):
        ever = server.query(f'max_over_time(ALERTS{{alertname="{alert}"}}[1h])')
        return {labels["task"] for labels, _ in ever}

    services.eventually(lambda: "reviewed" in tasks("FairshotRecallGap"))
    assert tasks("FairshotRecallGap") == {"reviewed", "covered"}
    assert "complaints" in tasks("FairshotReviewNeeded")
