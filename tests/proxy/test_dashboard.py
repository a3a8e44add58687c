"""What `/dashboard` says, and to whom."""

import html
import re
import threading
import time
from contextlib import closing

import pytest
from fastapi import FastAPI
from support.ledger import label, prediction
from support.proxy import in_thread, running, write_config
from support.upstream import eventually

import fairshot
from fairshot_core.config import load_config
from fairshot_core.history import GroupChange, TaskHistory, VersionFigures
from fairshot_proxy.dashboard import scan
from fairshot_proxy.ledger import backlog, writes
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.monitoring import gauges

BROWSER = {"accept": "text/html,*/*;q=0.8"}
DAY = 24 * 3600


@pytest.fixture(autouse=True)
def _patient_on_a_loaded_machine(monkeypatch):
    monkeypatch.setattr(scan, "_PAGE_TIMEOUT_SECONDS", 60)


def words(proxy, status=200, **query):
    """The page's text, on one line."""
    reply = proxy.http.get("/dashboard", params=query)
    assert reply.status_code == status, reply.text
    body = re.sub(r"</?bdi>", "", reply.text.partition("<body>")[2])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def record(proxy, gold, hits, of, *, days_ago=0, setup="5c1e0b7a9d3f2e41", **groups):
    """`of` texts with a gold label (or with None, without feedback), `hits` of them right."""
    wrong, when = "billing" if gold == "refund" else "refund", time.time() - 1 - days_ago * DAY
    rows = [
        prediction(label=gold if n < hits else wrong, groups=groups, time=when, setup=setup)
        for n in range(of)
    ]
    with closing(Ledger(load_config(proxy.folder / "fairshot.toml"))) as ledger:
        writes.add_predictions(ledger, rows)
        writes.add_feedback(ledger, [label(row, gold) for row in rows if gold])
        backlog.settle(ledger, "tickets", time.time() - 30 * DAY)


@pytest.mark.parametrize(
    ("english", "german", "expected"),
    [
        (
            (95, 100),
            (50, 100),
            "“German” are served worse.* 50 get “billing” instead, against 5 .* Exceeds",
        ),
        (
            (300, 300),
            (299, 300),
            "No group is served worse by more than is tolerated.* Within tolerance",
        ),
        (
            (90, 100),
            (74, 100),
            "\\(26 of 100 texts against 10 of 100\\), but the size .* Gap detected",
        ),
        ((9, 10), (8, 10), "That could be chance.* Inconclusive"),
        ((9, 10), (0, 0), "only ones with a group are texts in the group “English”.* No verdict"),
    ],
)
def test_the_verdict_is_in_plain_words_with_the_gauges_bounds(start, english, german, expected):
    proxy = start()
    record(proxy, "refund", *english, group="English")
    record(proxy, "refund", *german, group="German")
    page = words(proxy)
    assert re.search(expected, page)
    if german[1]:
        low, high = (proxy.metric(f"fairshot_gap_{end}_bound") for end in ("lower", "upper"))
        assert f"gap in recall is {100 * low:.1f} to {100 * high:.1f} points" in page


def test_recall_over_time_and_coverage(start):
    proxy = start()
    record(proxy, "refund", 0, 10, group="German", days_ago=31)
    record(proxy, "refund", 9, 10, group="German", days_ago=20)
    record(proxy, "refund", 2, 10, group="German")
    record(proxy, "refund", 7, 10, group="English")
    record(proxy, None, 0, 60, group="German")
    record(proxy, None, 0, 5, group="French")
    record(proxy, None, 0, 5)
    page = words(proxy)
    assert "Predictions 100 With feedback 30.0% 30 predictions" in page
    assert "German 55.0% ▼ 11 of 20 31.5 to 76.9" in page
    early, late = "– 90.0% 9 of 10; 55.5 to 99.7", "70.0% 7 of 10; 34.8 to 93.3 20.0% 2 of 10;"
    assert re.search(rf"From English German \d+ \w+ [\d:]+ {early} \d+ \w+ [\d:]+ {late}", page)
    assert "German 80 20 25.0% English 10 10 100.0% French 5 0 0.0% (unknown) 5 0 0.0%" in page
    assert "people chose which decisions to check for “German”" in page
    assert "Feedback that comes mostly for mistakes" in page


def test_each_attribute_has_a_verdict_and_the_gravest_is_shown_first(start):
    proxy = start()
    for age in ("old", "young"):
        record(proxy, "refund", 40, 40, age=age, sex="m")
        record(proxy, "refund", 10, 40, age=age, sex="f")
    assert re.search(
        "Exceeds tolerance by sex .* Inconclusive by age .* Recall by sex", words(proxy)
    )
    assert "old 62.5% 50 of 80" in words(proxy, attribute="age")


def test_a_crowded_label_keeps_the_ends_of_its_gap(start):
    proxy = start(top="limits = {groups = 16}")
    for number in range(14):
        record(proxy, "refund", 10, 20, group=f"g{number}")
    for group, hits, of in [("top", 12, 12), ("bottom", 0, 12), ("tiny", 1, 1)]:
        record(proxy, "refund", hits, of, group=group)
    page = words(proxy)
    assert "refund (12 of 17 groups)" in page
    assert "top 100.0% ▲" in page and "bottom 0.0% ▼" in page
    assert "(smaller groups) 1 1" in page and "tiny" not in page
    assert "beyond limits.groups are not compared" in page


def test_evenness_by_always_giving_one_label_is_called_out(start):
    proxy = start()
    for group in ("English", "German"):
        record(proxy, "refund", 50, 50, group=group)
        record(proxy, "billing", 0, 50, group=group)
    assert re.search(
        "not clearly better than guessing: of 100 texts, 50 .* Within tolerance", words(proxy)
    )


def test_cache_savings(start):
    proxy = start(backend="input_price = 100.0\noutput_price = 1000.0")
    for _ in range(4):
        proxy.post()
    # Each of the three hits spared 900 tokens in and 2 out.
    assert "Calls saved 75.0% saved 3 calls, 2,706 tokens, $0.28" in words(proxy)


def test_what_is_missing_is_said_with_its_remedy(start):
    proxy = start()
    assert "No traffic yet" in words(proxy)
    record(proxy, None, 0, 1)
    assert re.search("fairshot review tickets.* No feedback yet .* No groups yet", words(proxy))
    record(proxy, "refund", 1, 1)
    page = words(proxy)
    assert "No groups yet" in page and "Macro-F1 100.0%" in page
    assert "There is no such task" in words(proxy, 404, task="<b>")


def test_the_period_is_cut_to_the_retention(start):
    assert "The last 7 days" in words(start("retention = 7"))


def test_a_mounted_app_catches_up_for_the_page_alone(upstream, tmp_path, monkeypatch):
    monkeypatch.setattr(gauges, "_QUIET_PREDICTIONS", -1)
    config, outer = write_config(tmp_path, upstream.url), FastAPI()
    with closing(Ledger(load_config(config))) as ledger:
        writes.add_predictions(ledger, [prediction()])
    outer.mount("/llm", fairshot.create_app(config))
    with in_thread(outer, tmp_path, prefix="/llm") as proxy:
        eventually(lambda: "Predictions 1 " in words(proxy), 90)


def test_volunteered_feedback_is_left_out_when_only_samples_count(start):
    proxy = start('count_feedback = "sampled"')
    record(proxy, "refund", 0, 5, group="German")
    assert "Label a random sample here: only such labels count" in words(proxy)


def test_texts_can_be_tried_while_the_ledger_is_down(start, tmp_path):
    (tmp_path / ".fairshot" / "ledger.sqlite3").mkdir(parents=True)
    page = words(start())
    assert "The ledger cannot be read" in page and "Show its shots" in page
    assert "sqlite3" not in page


def test_the_figures_return_with_postgres(start, postgres, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_LEDGER_URL", postgres.url)
    proxy = start(backend="input_price = 1.0\noutput_price = 1.0")
    record(proxy, "refund", 1, 2, group="German")
    proxy.post(), proxy.post()
    with postgres.stopped():
        page = words(proxy)
        assert "The ledger cannot be read" in page and postgres.password not in page
    eventually(lambda: re.search("saved 1 call, 902 tokens.* 50.0%.* As a table", words(proxy)), 90)


def test_a_slow_pass_over_the_ledger_is_neither_waited_for_nor_repeated(start, monkeypatch):
    passes, may_go_on, read = [], threading.Event(), scan._read
    monkeypatch.setattr(scan, "_PAGE_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(scan, "_REST_PER_SECOND", 10**9)
    monkeypatch.setattr(
        scan, "_read", lambda *given: (passes.append(1), may_go_on.wait(), read(*given))[-1]
    )
    proxy = start()
    record(proxy, "refund", 1, 2, group="German")
    try:
        for _ in range(2):
            assert re.search("German 50.0%.* The ledger is being read", words(proxy))
    finally:
        may_go_on.set()
    eventually(lambda: "As a table" in words(proxy), 60)
    assert passes == [1]


def test_the_keys_guard_it_and_only_an_admins_bearer_key_opens_it(start, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_ADMIN_KEYS", "app")
    monkeypatch.setenv("FAIRSHOT_API_KEYS", "caller")
    monkeypatch.setenv("FAIRSHOT_METRICS_KEYS", "scraper")
    proxy = start()
    for key in ("caller", "scraper"):
        refused = proxy.http.get("/dashboard", headers=BROWSER | {"authorization": f"Bearer {key}"})
        assert (refused.status_code, "tickets" in refused.text) == (403, False)
    assert proxy.http.get("/dashboard").json()["error"]["code"] == "invalid_api_key"
    for options in ({}, {"params": {"key": "app"}}, {"auth": ("app", "app")}):
        reply = proxy.http.get("/dashboard", headers=BROWSER, **options)
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
        assert "Sign in" in reply.text and "tickets" not in reply.text
    assert "error" in proxy.http.get("/metrics", headers=BROWSER).json()

    reply = proxy.http.get("/dashboard", headers={"authorization": "Bearer app"})
    assert (reply.status_code, reply.headers["cache-control"]) == (200, "no-store")
    assert not {"set-cookie", "access-control-allow-origin"} & set(reply.headers)
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_set_ups_are_named_and_compared_for_each_group(start, cli):
    proxy = start()
    old, new = "a" * 16, "b" * 16
    figures = VersionFigures(
        rows=40,
        macro_f1=0.8,
        macro_f1_before=0.7,
        groups=(GroupChange(attribute="group", group="German", rows=20, before=0.6, after=0.55),),
    )
    cli("history", "tickets")
    history = TaskHistory(proxy.folder / ".fairshot", "tickets")
    changed = {"number": 2, "setup": new, "figures": figures, "command": "learn"}
    history.save(history.versions()[0].model_copy(update=changed))
    record(proxy, "refund", 5, 10, group="German", setup=old, days_ago=1)
    record(proxy, "refund", 9, 10, group="German", setup=new)

    page, audit = words(proxy), " ".join(cli("audit", "tickets").stdout.split())
    date = r"\d+ \w+ \d{4} [\d:]+"
    for report in (page, audit):
        assert re.search(rf"main, {date} .*their-model, {date} \(version 2\)", report)
        assert old not in report
    assert "German 50.0% 5 of 10; 18.7 to 81.3 90.0% 9 of 10; 55.5 to 99.7" in page
    assert "Macro-F1 40 70.0% 80.0% +10.0 German 20 60.0% 55.0% -5.0" in page
    assert "German 50.0 90.0 18.7 to 81.3 55.5 to 99.7" in audit
    assert "Macro-F1 40 70.0 80.0 +10.0 German 20 60.0 55.0 -5.0" in audit


def test_a_task_with_no_examples_leads_the_way(upstream, tmp_path):
    config = write_config(tmp_path, upstream.url, task='labels = ["billing", "refund"]')
    config.write_text(config.read_text("utf-8").replace('pool = "pool.csv"', ""), "utf-8")
    with running(config) as proxy:
        steps = "Serve .* 0 requests so far Review First set store_text .* fairshot learn tickets"
        assert re.search(steps, words(proxy))
        assert "set store_text = true under [tasks.tickets]" in words(proxy, view="teach")
