import json

import pytest
from support.proxy import TEXT_OF, running, user, write_config
from support.upstream import Upstream


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


def test_it_shows_exactly_what_the_backend_would_get(cli, tmp_path, upstream):
    body = {"messages": [{"role": "system", "content": "Sort."}, *user("{text}")], "seed": 1}
    (tmp_path / "request.json").write_text(json.dumps(body), encoding="utf-8")
    config = write_config(tmp_path, upstream.url, task='request = "request.json"')
    explained = json.loads(cli("explain", "tickets", TEXT_OF["b0"], "--json").stdout)
    assert upstream.received == []
    with running(config) as proxy:
        messages = [body["messages"][0], *user(TEXT_OF["b0"])]
        account = proxy.account(messages=messages, seed=1)
    assert explained["request"] == upstream.received[0].body
    assert [shot["id"] for shot in explained["shots"]] == account["shots"]


def test_it_prints_the_shots_and_needs_no_key(cli, tmp_path, upstream):
    write_config(tmp_path, upstream.url, backend='api_key_env = "UNSET_KEY"')
    ran = cli("explain", "tickets", "[red]Help", "--strategy", "within", "--group", "german")
    assert ran.stdout.startswith("Strategy: within, 4 shots")
    assert (ran.stdout.count("German"), ran.stdout.count("English")) == (4, 0)
    assert ran.stdout.endswith("[user]\nText: [red]Help\nAnswer:\n")
    assert "needs a group" in cli("explain", "tickets", "Help", "--strategy", "within").stdout


def test_a_configured_strategy_that_falls_back_says_so(cli, tmp_path, upstream):
    write_config(tmp_path, upstream.url, task='strategy = "within"')
    assert "within needs a group" in cli("explain", "tickets", "Help").stdout
