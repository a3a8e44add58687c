"""`fairshot eval`, through the real proxy to a fake backend."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from pytest import approx
from starlette.testclient import TestClient
from support.project import write_project
from support.upstream import Upstream

from fairshot import create_app
from fairshot_core.tables import read_table, write_table


@pytest.fixture
def upstream(cli, monkeypatch):
    monkeypatch.setattr("fairshot_evaluator.replay.client._BACKOFF_SECONDS", (0,))
    with Upstream() as server:
        write_project(server)
        yield server


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


def runs(ran):
    return json.loads(ran.stdout)["runs"]


def saved(path):
    table = read_table(Path(path))
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def only_error(ran):
    (line,) = [line for line in ran.stderr.splitlines() if line.startswith("Error:")]
    assert ran.stdout == ""
    return line


def test_a_second_run_is_identical_and_calls_nothing(cli, upstream):
    command = ["eval", "tickets", "test.csv", "--json", "--strategy", "zero-shot"]
    first = cli(*command, "--strategy", "stratified")
    assert (first.code, len(upstream.received)) == (0, 80)
    assert [run["name"] for run in runs(first)] == ["zero-shot", "representative"]
    run = runs(first)[0]
    assert run["macro_f1"] == approx((40 / 50 + 20 / 30) / 2)
    assert list(run["largest_gap"].values()) == [1.0, "refund", "en", "es"]
    assert run["verdict"] == "exceeds-tolerance"

    second = cli(*command, "--strategy", "stratified")
    assert (second.stdout, len(upstream.received)) == (first.stdout, 80)
    assert "80 saved by an earlier command, 0 from the cache" in second.stderr
    (report,) = Path(".fairshot/runs").glob("*/report.html")
    assert str(report) in second.stderr

    third = cli(*command, "--strategy", "stratified", "--out", "elsewhere")
    assert (runs(third), len(upstream.received)) == (runs(first), 80)
    assert "80 from the cache, 0 from the backend" in third.stderr


def test_score_repeats_the_figures_of_a_sample(cli, upstream):
    write_project(upstream, "tolerance = 0.3\nmin_support = 2")
    ran = cli("eval", "tickets", "test.csv", "--limit", 25, "--seed", 7, "--out", "run", "--json")
    assert runs(ran)[0]["n"] == len(upstream.received) == 25
    assert cli("score", "run/random.csv", "--json").stdout == ran.stdout


def test_without_a_file_the_pool_is_replayed_and_no_row_is_its_own_shot(cli, upstream):
    write_project(upstream, 'match = "Classify: {text}"')
    ran = cli("eval", "tickets", "--out", "run")
    rows = saved("run/random.csv")
    assert (ran.code, len(rows)) == (0, 12)
    for row in rows:
        assert len(set(json.loads(row["shots"])) - {row["id"]}) == 4
    assert "The pool holds the text of 12 rows" in ran.stdout
    assert "Warning" not in ran.stderr


def test_a_row_is_left_out_of_its_shots_whatever_the_requests_wording(cli, upstream):
    request = {"messages": [{"role": "user", "content": "Classify: {text}"}]}
    Path("r.json").write_text(json.dumps(request), encoding="utf-8")
    ran = cli("eval", "tickets", "--request", "r.json", "--k", "20", "--json")
    assert json.loads(ran.stdout)["runs"][0]["overlap"] == len(upstream.received) == 12
    for received in upstream.received:
        own = received.last_text.removeprefix("Text: Classify: ").removesuffix("\nAnswer:")
        assert received.content.decode().count(own) == 1


@pytest.mark.parametrize(
    ("body", "route"),
    [
        ({"messages": [{"role": "user", "content": "{text}"}]}, "/v1/chat/completions"),
        ({"input": "{text}"}, "/v1/responses"),
    ],
)
def test_the_tasks_own_request_reaches_the_backend(cli, upstream, body, route):
    write_project(upstream, 'request = "r.json"')
    request = {**body, "temperature": 0.3, "stream": True}
    Path("r.json").write_text(json.dumps(request), encoding="utf-8")
    assert runs(cli("eval", "tickets", "test.csv", "--json"))[0]["unparsed"] == 0
    sent = {(r.path, r.body["temperature"], r.body.get("stream")) for r in upstream.received}
    assert sent == {(route, 0.3, None)}


def test_column_flags_and_rows_that_fall_back(cli, upstream):
    rows = [("refund a", "REFUND", "es"), ("refund b", "refund", "fr"), ("billing", "billing", "")]
    write_table(Path("other.csv"), ("body", "gold", "language"), rows)
    flags = ["--text-column", "body", "--label-column", "gold", "--group-column", "language"]
    ran = cli("eval", "tickets", "other.csv", "--strategy", "within", "--out", "run", *flags)
    assert [row["strategy"] for row in saved("run/within.csv")] == ["within", "random", "random"]
    assert "2 rows fell back to random" in ran.stdout


def test_failed_rows_are_misses_of_their_group_and_exit_1(cli, upstream):
    async def fail_spanish(received):
        if " es " in received.last_text:
            return web.json_response({"error": {"message": "No."}}, status=500)
        return await upstream.answer(received)

    upstream.handler = fail_spanish
    ran = cli("eval", "tickets", "test.csv", "--json")
    (run,) = runs(ran)
    assert (ran.code, run["n"], run["errors"]) == (1, 40, 20)
    assert list(run["recall"]["billing"]["es"].values()) == [0.0, 10, 10, 0]


@pytest.mark.parametrize(("status", "message"), [(401, "refused its key"), (404, "no such model")])
def test_a_backend_that_refuses_everything_stops_the_run(cli, upstream, status, message):
    upstream.fails(status)
    ran = cli("eval", "tickets", "test.csv")
    assert ran.code == 1
    assert message in only_error(ran)
    assert not list(Path(".fairshot/runs").iterdir())


def test_a_dead_backend_is_named_with_its_address(cli, upstream, closed_port):
    write_project(upstream, base_url=f"{closed_port}/v1")
    ran = cli("eval", "tickets", "test.csv")
    assert ran.code == 1
    assert f"{closed_port}/v1" in only_error(ran)


def test_a_dead_proxy_is_named_with_its_address(cli, upstream, closed_port):
    ran = cli("eval", "tickets", "test.csv", "--url", f"{closed_port}/v1/")
    assert ran.code == 1
    assert f"proxy at {closed_port} cannot be reached" in only_error(ran)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tikets"], "Did you mean 'tickets'"),
        (["tickets", "--strategy", "random", "--strategy", "randum"], "Did you mean 'random'"),
        (["tickets", "missing.csv"], "no file missing.csv"),
        (["tickets", "stranger.csv"], "stranger.csv, row 3: Unknown label 'shipping'"),
        (["tickets", "test.csv", "--group-column", "grop"], "no column 'grop'"),
        (["tickets", "test.csv", "--out", "pool.csv"], "is a file"),
        (["tickets", "test.csv", "--url", "localhost:8000"], "full address"),
        (["tickets", "test.csv", "--api-key-env", "FAIRSHOT_UNSET"], "not set"),
    ],
)
def test_bad_input_gives_one_message_before_any_call(cli, upstream, arguments, message):
    write_table(Path("stranger.csv"), ("text", "label"), [("a", "refund"), ("b", "shipping")])
    ran = cli("eval", *arguments)
    assert (ran.code, upstream.received) == (2, [])
    assert message in only_error(ran)


@pytest.fixture
def served(upstream, monkeypatch):
    """The address of a real `fairshot serve` with keys, whose configuration is then taken away."""
    monkeypatch.setenv("FAIRSHOT_API_KEYS", "user-key")
    monkeypatch.setenv("FAIRSHOT_ADMIN_KEYS", "admin-key, other-key")
    wording = 'input = "{subject} / {body}"\nmatch = "Re {subject}: {body}"'
    write_project(upstream, f'{wording}\ntemplate = "{{text}} is {{label}}"')
    rows = [(f"s{i}", f"{label} {i}", label) for i in range(3) for label in ("billing", "refund")]
    write_table(Path("pool.csv"), ("subject", "body", "label"), rows)
    command = [sys.executable, "-m", "fairshot", "serve", "--port", "0", "--log-level", "error"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            address = next(line for line in server.stderr if "listening on" in line).split()[-1]
            Path("fairshot.toml").unlink()
            yield address
        finally:
            server.kill()


def test_a_running_proxy_needs_only_its_address_and_an_admin_key(cli, served):
    for url in (served, f"{served}/v1", f"{served}/tasks/tickets/v1/"):
        ran = cli("eval", "tickets", "pool.csv", "--url", url, "--json")
        assert (ran.code, runs(ran)[0]["macro_f1"], runs(ran)[0]["overlap"]) == (0, 1, 6)
    assert len(list(Path(".fairshot/runs").glob("*/random.csv"))) == 1

    remote = ["pool.csv", "--url", served]
    assert "serves no task 'other'" in only_error(cli("eval", "other", *remote))
    assert "Name a labelled FILE" in only_error(cli("eval", "tickets", "--url", served))
    as_user = cli("eval", "tickets", *remote, "--api-key-env", "FAIRSHOT_API_KEYS")
    assert "Replays need an admin key" in only_error(as_user)


def test_the_preset_stops_at_a_proxy_with_another_embedder(cli, served):
    ran = cli(
        "eval", "tickets", "pool.csv", "--url", served, "--preset", "paper", "--strategy", "all"
    )
    assert ran.code == 2
    assert "which a replay cannot change" in only_error(ran)


@pytest.mark.parametrize(
    ("key", "route", "body", "status"),
    [
        ("user-key", "setup", {}, 403),
        ("user-key", "examples", {"ids": ["1"]}, 403),
        ("admin-key", "examples", {"ids": ["1"]}, 200),
        ("admin-key", "examples", {"ids": ["99"]}, 400),
        ("admin-key", "examples", {"ids": ["1"], "pool": "another"}, 409),
        ("admin-key", "setup", {"setup": {"embedder": "other"}}, 400),
        ("admin-key", "setup", [], 400),
    ],
)
def test_only_an_admin_is_told_of_the_pool(upstream, monkeypatch, key, route, body, status):
    monkeypatch.setenv("FAIRSHOT_API_KEYS", "user-key")
    monkeypatch.setenv("FAIRSHOT_ADMIN_KEYS", "admin-key")
    with TestClient(create_app(), headers={"authorization": f"Bearer {key}"}) as client:
        reply = client.post(f"/tasks/tickets/{route}", json=body)
    assert (reply.status_code, "billing example" in reply.text) == (status, status == 200)
