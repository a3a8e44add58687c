"""A ledger that is down, hung, badly set up or cut off by `kill -9`."""

import logging
from functools import partial

import pytest
from sqlalchemy import text
from sqlalchemy.exc import OperationalError
from support.proxy import served, write_config
from support.services import eventually

from fairshot_core.config import load_config
from fairshot_core.errors import ConfigError
from fairshot_proxy import logs, service
from fairshot_proxy.ledger import postgres as driver
from fairshot_proxy.ledger import store
from fairshot_proxy.ledger.database import TransactionMode
from fairshot_proxy.monitoring import gauges
from fairshot_proxy.monitoring.traffic import OTHER, GroupLabelLimiter


@pytest.fixture(autouse=True)
def every_warning(monkeypatch):
    monkeypatch.setattr(logs, "_last_warned", {})


def support(proxy):
    return proxy.metric("fairshot_group_support")


def label_of(proxy, words):
    reply = proxy.post(words, fairshot={"group": "German"}).json()
    assert reply["fairshot"]["label"] == "billing"
    return {"id": reply["id"], "label": "billing"}


def check_outage(proxy, item):
    refused = proxy.feedback(item)
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "ledger_unavailable")
    assert (proxy.metric("fairshot_ledger_up"), support(proxy)) == (0, None)
    assert proxy.metric("fairshot_tolerance") == 0.1


def check_recovery(proxy, item, labelled):
    eventually(lambda: proxy.feedback(item).status_code == 200)
    eventually(lambda: support(proxy) == labelled and proxy.metric("fairshot_ledger_up") == 1)


def test_postgres_may_be_down_at_the_start_and_later(start, postgres, monkeypatch, caplog):
    monkeypatch.setenv("FAIRSHOT_LEDGER_URL", postgres.url)
    with postgres.stopped():
        proxy = start()
        check_outage(proxy, item := label_of(proxy, "first"))
    check_recovery(proxy, item, 1)
    with postgres.stopped():
        check_outage(proxy, item := label_of(proxy, "second"))
    check_recovery(proxy, item, 2)
    assert "Starting without the ledger. The ledger postgresql://127.0.0.1:" in caplog.text
    assert postgres.password not in caplog.text


def test_postgres_may_hang(start, postgres, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_LEDGER_URL", postgres.url)
    monkeypatch.setitem(driver._DEFAULTS, "connect_timeout", 2)
    monkeypatch.setattr(service, "Ledger", partial(store.Ledger, timeout=2))
    proxy = start()
    check_recovery(proxy, label_of(proxy, "first"), 1)
    with postgres.hung(), monkeypatch.context() as sooner:
        sooner.setattr(gauges, "_TIMEOUT_SECONDS", 0.2)
        check_outage(proxy, item := label_of(proxy, "second"))
        # The writer's own call has ended too, although the server is still silent.
        eventually(lambda: "ledger_failed" in proxy.account().get("warnings", ()))
    check_recovery(proxy, item, 2)


def test_postgres_stops_a_read_that_was_given_up(postgres, monkeypatch, tmp_path):
    monkeypatch.setenv("FAIRSHOT_LEDGER_URL", postgres.url)
    config = load_config(write_config(tmp_path, "http://127.0.0.1:1/v1"))
    database = store.Ledger(config, timeout=2).database
    with (
        pytest.raises(OperationalError),
        database.transaction(TransactionMode.READ) as transaction,
    ):
        transaction.run(text("SELECT pg_sleep(600)"))
    database.engine.dispose()
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    eventually(lambda: not postgres.execute(sleeping))


def test_another_secret_is_noticed(start, cli, monkeypatch, caplog):
    monkeypatch.setenv("FAIRSHOT_SECRET", "first")
    proxy = start()
    item = label_of(proxy, "text")
    assert proxy.metric("fairshot_ledger_secret_mismatch") == 0
    monkeypatch.setenv("FAIRSHOT_SECRET", "second")
    with caplog.at_level(logging.WARNING):
        proxy = start()
    assert "the same FAIRSHOT_SECRET" in caplog.text
    assert proxy.metric("fairshot_ledger_secret_mismatch") == 1
    assert "FAIRSHOT_SECRET" in proxy.feedback(item).text
    refused = cli("ledger", "erase", item["id"])
    assert (refused.code, "fairshot ledger adopt-secret" in refused.stderr) == (2, True)

    assert cli("ledger", "adopt-secret").stdout == "The ledger now expects this secret.\n"
    eventually(lambda: proxy.metric("fairshot_ledger_secret_mismatch") == 0)
    assert "1 had a row" in cli("ledger", "erase", item["id"]).stdout


def test_a_missing_driver_or_an_unreadable_address_stops_the_start(start, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_LEDGER_URL", "postgresql://ann:hunter2%@127.0.0.1:1/ledger")
    with pytest.raises(ConfigError, match="cannot read `ledger_url`") as caught:
        start()
    assert "hunter2" not in str(caught.value)
    monkeypatch.setattr(store, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"pip install '.\[postgres\]'"):
        start()


def test_acknowledged_feedback_survives_a_kill(start, tmp_path, upstream):
    with served(write_config(tmp_path, upstream.url)) as proxy:
        item = label_of(proxy, "text")
        assert len(proxy.ledger()) == 1
        assert proxy.feedback(item).status_code == 200
        proxy.process.kill()
    assert support(start()) == 1


def test_workers_agree_on_which_groups_keep_their_names(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    one, other = GroupLabelLimiter(), GroupLabelLimiter()
    arrivals = [(one, "Ab"), (other, "c"), (other, "d"), (one, "e"), (other, "aB"), (one, "C")]
    named = [worker.of("tickets", {"group": group}, 2) for worker, group in arrivals]
    assert named == [{("group", it)} for it in ("Ab", "c", OTHER, OTHER, "Ab", "c")]
    assert one.of("tickets", {"age": "30"}, 2) == {(OTHER, OTHER)}
    assert other.of("reviews", {"group": "d"}, 2) == {("group", "d")}
