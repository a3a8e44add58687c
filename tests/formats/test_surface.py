"""What programs were written against. Adding passes, and taking away fails."""

from hashlib import sha256
from pathlib import Path

import pytest
from formats.surface import broken, current, recorded
from prometheus_client.parser import text_string_to_metric_families
from support.proxy import running, user, write_config
from support.upstream import Upstream, chat

HERE = Path(__file__).parent
RELEASES = [path.stem.removeprefix("surface-") for path in sorted(HERE.glob("surface-*.txt"))]
DIGESTS = {"release-0.1.0": "af092193f7695219"}
# Each is in the changelog, with its upgrade step.
CHANGED_ON_PURPOSE = ["fairshot tune no longer defaults --budget to 3000"]

BODIES = {
    "chat/completions": {"messages": user("Where is my invoice?")},
    "responses": {"input": "Where is my invoice?"},
    "completions": {"prompt": "Where is my invoice?"},
}
ROOTS = [
    task + root
    for task in ("", "/tasks/tickets")
    for root in ("/v1", "/openai", "/openai/v1", "/openai/deployments/any", "/v1/deployments/any")
]
ACCOUNT = {"task", "label", "scores", "strategy", "shots", "cache", "backend", "setup"}
OF_A_REPLAY = {"answer", "in_pool", "prompt_tokens", "completion_tokens", "seconds"}

CELL, GROUP, ATTRIBUTE = "task attribute group label", "task attribute group", "task attribute"
METRICS = {
    "counter": {
        "requests": "task outcome",
        "predictions": CELL,
        "cache_lookups": "task result",
        "tokens": "task kind",
        "cache_saved_tokens": "task kind",
        "cache_saved_dollars": "task",
        "warnings": "task kind",
        "backend_errors": "task backend",
        "passthrough_requests": "backend",
        # These have a sample only after a reload, and after a long outage.
        "reloads": "",
        "ledger_lost_rows": "",
    },
    "histogram": {"stage_duration_seconds": "task stage"},
    "gauge": {
        **dict.fromkeys(["group_recall", "group_support"], CELL),
        **dict.fromkeys(["group_recall_lower_bound", "group_recall_upper_bound"], CELL),
        **dict.fromkeys(["one_minus_gap", "gap_lower_bound", "gap_upper_bound"], ATTRIBUTE),
        **dict.fromkeys(["group_predictions", "group_feedback", "feedback_coverage"], GROUP),
        **dict.fromkeys(["macro_f1", "unmatched_feedback", "ledger_lag_seconds"], "task"),
        **dict.fromkeys(["tolerance", "min_support"], "task"),
        **dict.fromkeys(["ledger_up", "ledger_secret_mismatch"], ""),
    },
}


@pytest.fixture
def upstream():
    with Upstream() as mock:
        yield mock


@pytest.fixture
def proxy(upstream, tmp_path):
    prices = "input_price = 1\noutput_price = 2"
    config = write_config(tmp_path, upstream.url, backend=prices, task="min_support = 1")
    with running(config) as started:
        yield started


@pytest.mark.parametrize("name", DIGESTS)
def test_no_fixture_has_been_edited(name):
    files = {it.relative_to(HERE).as_posix(): it for it in (HERE / name).rglob("*") if it.is_file()}
    listed = [(place, sha256(files[place].read_bytes()).hexdigest()) for place in sorted(files)]
    assert sha256(repr(listed).encode()).hexdigest()[:16] == DIGESTS[name]


def test_functions_commands_and_keys_are_all_still_there():
    now = current()
    assert "0.1.0" in RELEASES
    changed = {fact for release in RELEASES for fact in broken(recorded(release), now)}
    assert sorted(changed) == CHANGED_ON_PURPOSE


@pytest.mark.parametrize(
    ("now", "complaints"),
    [
        ({"f": {"takes a", "takes b", "requires a"}, "g": {"requires c"}}, []),
        ({"f": {"takes a"}}, []),
        ({"f": {"takes a", "takes b", "requires a", "requires b"}}, ["f now requires b"]),
        ({}, ["f no longer takes a"]),
    ],
)
def test_only_what_would_break_a_program_counts(now, complaints):
    assert list(broken({"f": {"takes a", "requires a"}}, now)) == complaints


def test_every_root_classifies_and_takes_feedback(proxy):
    for root in ROOTS:
        for route, body in BODIES.items():
            reply = proxy.http.post(f"{root}/{route}", json={"model": "tickets", **body})
            assert set(reply.json()["fairshot"]) >= ACCOUNT, (root, route)
            assert {"x-fairshot-id", "x-fairshot-cache", "x-fairshot-label"} <= set(reply.headers)
        item = {"id": reply.json()["id"]}
        labelled = item | {
            "label": "refund",
            "group": "German",
            "task": "tickets",
            "sampled": False,
        }
        assert proxy.http.post(f"{root}/feedback", json=labelled).status_code == 200, root
        assert {"erased", "found"} <= set(proxy.http.post(f"{root}/erase", json=item).json()), root


def test_the_other_routes_answer(proxy):
    for path in ("/healthz", "/readyz", "/metrics", "/dashboard", "/openapi.json"):
        assert proxy.http.get(path).status_code == 200, path
    for root in ("/v1", "/tasks/tickets/v1"):
        assert "tickets" in [it["id"] for it in proxy.http.get(f"{root}/models").json()["data"]]
        assert proxy.http.get(f"{root}/models/tickets").json()["id"] == "tickets"
    assert {"name", "labels", "strategy", "setup"} <= set(proxy.http.get("/tasks/tickets").json())
    assert proxy.http.post("/tasks/tickets/setup", json={"k": 2}).json()["k"] == 2
    [example] = proxy.http.post("/tasks/tickets/examples", json={"ids": ["b1"]}).json()["examples"]
    assert {"id", "text", "label", "groups"} <= set(example)


def test_a_request_takes_every_key_that_it_took(proxy):
    overrides = {
        "strategy": "random",
        "k": 2,
        "seed": 1,
        "sample": 1,
        "setup": {"layout": "single"},
    }
    replay = {"replay": True, "leave_out": False, "text": "Help", "explain": False, **overrides}
    account = proxy.account(fairshot={"group": {"age": "young"}, "reference": "T-1", **replay})
    assert set(account) >= ACCOUNT | OF_A_REPLAY
    headers = {
        "X-Fairshot-Task": "tickets",
        "X-Fairshot-Group": "de",
        "X-Fairshot-Reference": "T-2",
    }
    proxy.http.post("/v1/chat/completions", json=BODIES["chat/completions"], headers=headers)
    proxy.feedback({"reference": "T-2", "label": "billing"})
    assert proxy.metric("fairshot_group_recall", group="de") == 1


def test_every_metric_keeps_its_type_and_labels(proxy, upstream):
    for group in ("English", "German"):  # The second is a hit.
        reply = proxy.post(fairshot={"group": group}).json()
        proxy.feedback({"id": reply["id"], "label": "billing"})
    proxy.http.get("/v1/files")
    upstream.sends(chat("billing") | {"usage": {"prompt_tokens": 1, "completion_tokens": 1}})
    proxy.post("A prompt that the backend cuts")
    upstream.fails(500)
    proxy.post("A call that fails")

    families = text_string_to_metric_families(proxy.http.get("/metrics").text)
    found = {(it.type, it.name): {name for s in it.samples for name in s.labels} for it in families}
    for kind, metrics in METRICS.items():
        for name, labels in metrics.items():
            assert found[kind, f"fairshot_{name}"] >= set(labels.split()), name
