"""A wrong column, a huge sweep or an empty account is found before it costs anything."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from support.ledger import prediction
from support.project import write_project
from support.proxy import running
from support.upstream import Upstream

import fairshot
from fairshot_core.config import load_config
from fairshot_core.tables import write_table
from fairshot_proxy.ledger import writes
from fairshot_proxy.ledger.store import Ledger

EVAL = ("eval", "tickets", "test.csv")
COLUMNS = ("ticket", "text", "label", "prediction", "group", "x", "y", "z", "zip")
ROWS = [
    (f"T-{n}", f"text {n}", gold, gold, "en", *(str(n % m) for m in (19, 23, 29, 900)))
    for n, gold in enumerate(["billing", "refund"] * 3000)
]


@pytest.fixture
def upstream(cli):
    with Upstream() as server:
        write_project(server)
        yield server


READERS = {
    "eval": ("eval", "tickets", "wide.csv"),
    "tune": ("tune", "tickets", "wide.csv"),
    "baseline": ("baseline", "tickets", "wide.csv", "--kind", "majority"),
    "score": ("score", "wide.csv"),
}


@pytest.mark.parametrize("command", READERS)
def test_a_wrong_column_is_named_before_any_call(cli, upstream, command):
    write_table(Path("wide.csv"), COLUMNS, ROWS)
    crossed = [word for name in "xyz" for word in ("--group-column", name)]
    mistakes = [
        (["--label-column", "ticket"], "'ticket'"),
        (["--group-column", "ticket"], "'ticket'"),
    ]
    mistakes.append((crossed, "'x', 'y', 'z' make 6,000 combinations"))
    if command == "score":
        mistakes.append((["--prediction-column", "ticket"], "prediction column 'ticket'"))
        mistakes.append((["--label-column", "zip"], "label column 'zip'"))
    for flags, named in mistakes:
        ran = cli(*READERS[command], *flags)
        assert (ran.code, ran.stdout, upstream.received) == (2, "", [])
        assert named in ran.stderr


def test_compare_and_the_python_api_refuse_it_too(cli):
    write_table(Path("wide.csv"), ("group", *COLUMNS[1:4]), [row[:4] for row in ROWS])
    ran = cli("compare", "wide.csv", "wide.csv")
    assert (ran.code, "column 'group' has 6,000" in ran.stderr) == (2, True)
    with pytest.raises(fairshot.FairshotError, match="label column 'group'"):
        fairshot.score("wide.csv", label_column="group")


def test_an_audit_refuses_an_attribute_of_ids(cli, upstream):
    with closing(Ledger(load_config(None))) as ledger:
        made = [prediction(groups={"user": f"u{n}", "group": "en"}) for n in range(300)]
        writes.add_predictions(ledger, made)
    ran = cli("audit", "tickets")
    assert (ran.code, "'user' has 300 different values" in ran.stderr) == (2, True)
    assert cli("audit", "tickets", "--attribute", "group").code == 0


def test_a_huge_sweep_is_refused(cli, upstream):
    ran = cli(*EVAL, "--seeds", 1000, "--k", 1, "--k", 2)
    assert (ran.code, "make 2,000 runs" in ran.stderr) == (2, True)
    with pytest.raises(fairshot.FairshotError, match="the limit is 1,000"):
        fairshot.evaluate("tickets", "test.csv", seeds=10**12)
    assert upstream.received == []


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (429, {"code": "credit_balance_exhausted"}),
        (429, {"code": "project_spend_limit_exceeded"}),
        (429, {"type": "insufficient_quota"}),
        (429, {"details": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}),
        (400, {"message": "Your credit balance is too low to access the Anthropic API."}),
    ],
)
def test_an_empty_account_stops_the_run_at_once(cli, upstream, status, error):
    upstream.fails(status, {"error": {"message": "No."} | error})
    ran = cli(*EVAL, "--concurrency", 1)
    assert (ran.code, len(upstream.received)) == (1, 1)
    assert "account has run out" in ran.stderr


SCHEMA = {"properties": {"label": {"enum": ["billing", "refund"]}, "reason": {"type": "string"}}}
STRUCTURED = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}


@pytest.mark.parametrize(
    ("model", "fields", "tokens"),
    [
        ("their-model", {}, 5),
        ("gpt-oss:20b", {}, 1005),
        ("o3", {"max_completion_tokens": 200}, 200),
        ("their-model", {"reasoning_effort": "low"}, 305),
        ("their-model", {"response_format": STRUCTURED}, 100),
    ],
)
def test_a_dry_run_allows_for_reasoning_and_structure(cli, upstream, model, fields, tokens):
    config = Path("fairshot.toml")
    config.write_text(config.read_text().replace("their-model", model))
    request = {"messages": [{"role": "user", "content": "{text}"}], **fields}
    Path("request.json").write_text(json.dumps(request))
    ran = cli(*EVAL, "--limit", 2, "--request", "request.json", "--dry-run", "--json")
    assert json.loads(ran.stdout)["total"]["completion_tokens"] == 2 * tokens


def test_the_admin_key_goes_only_to_a_fairshot_that_asks(cli, upstream, tmp_path, monkeypatch):
    config = tmp_path / "fairshot.toml"
    config.write_text(config.read_text().replace("[tasks", "forward_key = true\n[tasks"))
    with running(config) as keyless:
        monkeypatch.setenv("FAIRSHOT_ADMIN_KEYS", "admin-secret")
        assert cli(*EVAL, "--limit", 2, "--url", keyless.origin).code == 0
    with running(config) as locked:
        assert cli(*EVAL, "--limit", 2, "--url", locked.origin, "--fresh").code == 0
    upstream.fails(401)
    assert cli(*EVAL, "--url", upstream.origin).code == 1  # The backend's address, by mistake.
    assert len(upstream.received) == 5
    assert not any("admin-secret" in str(each.headers) for each in upstream.received)
