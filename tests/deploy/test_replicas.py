"""Two replicas, with real Redis, PostgreSQL and Prometheus, and the rules as they are shipped."""

import re

import pytest
from support.fleet import CELLS, DEPLOY, METRICS_KEY, ask, classify_and_label, fleet_on
from support.services import eventually

RULES = DEPLOY / "prometheus" / "rules.yml"


def test_the_gap_alert_fires_for_an_uneven_backend_only(fleet, prometheus):
    asked, told = fleet.start("asked"), fleet.start("told")
    server = prometheus([asked.origin, told.origin], [RULES], key=METRICS_KEY)
    for task, texts in (("even", 40), ("young", 5), ("tickets", 40)):
        classify_and_label(asked, told, task, texts)

    # A repeat is a hit on the other replica, and is no further evidence.
    repeat = ask(told, "tickets", "refund", "German", 1)
    assert repeat.headers["x-fairshot-cache"] == "hit"
    assert (len(fleet.even.received), len(fleet.uneven.received)) == (160, 180)
    asked.feedback({"id": repeat.json()["id"], "label": "refund"}).raise_for_status()

    def values(query, *keys):
        return {tuple(map(labels.get, keys)): value for labels, value in server.query(query)}

    feedback = "sum by (instance) (fairshot_group_feedback)"
    eventually(lambda: list(values(feedback, "instance").values()) == [341, 341])
    for task, german_refunds in (("even", 36 / 40), ("tickets", 8 / 40)):
        expected = dict.fromkeys(CELLS, 36 / 40) | {("refund", "German"): german_refunds}
        for combined in ("max", "min"):
            recall = f'{combined} by (label, group) (fairshot_group_recall{{task="{task}"}})'
            assert values(recall, "label", "group") == pytest.approx(expected)
    assert values('sum(fairshot_requests_total{outcome="ok"})') == {(): 341}
    # 5 of 5 against 1 of 5 looks like a wide gap, and proves none.
    assert values('max(fairshot_one_minus_gap{task="young"})') == {(): pytest.approx(1 / 5)}

    def evaluated():
        groups = server.api("rules")["groups"]
        return next(it["lastEvaluation"] for it in groups if it["name"] == "fairshot-fairness")

    for _ in range(2):  # Silence counts only once the rule has seen all the figures.
        before = evaluated()
        eventually(lambda before=before: evaluated() != before)
    ever_fired = 'max_over_time(ALERTS{alertname="FairshotRecallGap"}[1h])'
    assert values(ever_fired, "task", "attribute", "alertstate") == {
        ("tickets", "group", "firing"): 1
    }
    assert set(values('ALERTS{alertname="FairshotTooFewLabels"}', "task")) == {("young",)}

    exported = set(re.findall(r"# TYPE (\w+)", asked.http.get("/metrics").text))
    # These come with a cascade, and tests/proxy/test_cascade.py reads them.
    of_a_cascade = ("decisions_total", "spot_checks_total", "certified_disagreement")
    exported |= {f"fairshot_{name}" for name in of_a_cascade}
    assert set(re.findall(r"(?<!:)\bfairshot_\w+", RULES.read_text(encoding="utf-8"))) <= exported


@pytest.fixture
def impatient_fleet(tmp_path, redis_server, postgres):
    with fleet_on(tmp_path, redis_server.url, postgres.url) as fleet:
        yield fleet


def share_the_cache(one, another, numbers):
    number = next(numbers)
    replies = [ask(replica, "even", "refund", "English", number) for replica in (one, another)]
    return [reply.headers["x-fairshot-cache"] for reply in replies] == ["miss", "hit"]


@pytest.mark.parametrize("outage", ["stopped", "hung"])
def test_classification_outlasts_both_stores_and_all_recovers(
    impatient_fleet, redis_server, postgres, outage
):
    asked, told = impatient_fleet.start("asked"), impatient_fleet.start("told")
    numbers = iter(range(100_000))
    eventually(lambda: share_the_cache(asked, told, numbers))

    with getattr(redis_server, outage)():
        without_cache = ask(asked, "tickets", "refund", "German", 0).json()
        account = without_cache["fairshot"]
        assert (account["label"], account["cache"]) == ("refund", "bypass")
        assert "cache_failed" in account["warnings"]
        assert told.feedback({"id": without_cache["id"], "label": "refund"}).status_code == 200
    eventually(lambda: share_the_cache(asked, told, numbers))
    eventually(lambda: told.metric("fairshot_group_recall", task="tickets") == 1)

    with getattr(postgres, outage)():
        without_ledger = ask(asked, "tickets", "refund", "German", 1).json()
        assert without_ledger["fairshot"]["label"] == "billing"
        label = {"id": without_ledger["id"], "label": "refund"}
        refusal = told.feedback(label)
        assert refusal.status_code == 503
        assert postgres.password not in refusal.text
        eventually(lambda: told.metric("fairshot_ledger_up") == 0)
        eventually(lambda: told.metric("fairshot_group_recall") is None)
        assert [it.http.get("/readyz").status_code for it in (asked, told)] == [200, 200]

    # The prediction that was made meanwhile has waited, and counts.
    eventually(lambda: told.feedback(label).status_code == 200)
    for replica in (asked, told):
        eventually(lambda it=replica: it.metric("fairshot_group_recall", task="tickets") == 0.5)
        eventually(lambda it=replica: it.metric("fairshot_ledger_up") == 1)
        assert redis_server.password not in replica.log()
        assert postgres.password not in replica.log()
    assert "Redis" in asked.log()


def test_a_replica_may_start_before_its_stores(impatient_fleet, redis_server, postgres):
    with redis_server.stopped(), postgres.stopped():
        replica = impatient_fleet.start("early")
        reply = ask(replica, "tickets", "refund", "German", 0).raise_for_status().json()

    eventually(lambda: replica.feedback({"id": reply["id"], "label": "refund"}).is_success)
    eventually(lambda: replica.metric("fairshot_group_recall") == 1)
    numbers = iter(range(100_000))
    eventually(lambda: share_the_cache(replica, replica, numbers))
