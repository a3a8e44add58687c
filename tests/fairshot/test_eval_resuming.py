"""Runs that are killed, interrupted, throttled or repeated, through the real proxy."""

import asyncio
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from aiohttp import web
from support.project import write_project
from support.upstream import Upstream, eventually

from fairshot_core.tables import read_table, write_table

EVAL = ["eval", "tickets", "test.csv", "--json"]


@pytest.fixture
def upstream(cli, monkeypatch):
    monkeypatch.setattr("fairshot_evaluator.replay.client._BACKOFF_SECONDS", (0,))
    with Upstream() as server:
        write_project(server)
        yield server


@contextmanager
def started(*arguments):
    # A test run that a shell put in the background ignores SIGINT, and so would its children.
    listening = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    code = f"{listening}; from fairshot._cli.main import main; main()"
    command = [sys.executable, "-c", code, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, encoding="utf-8") as process:
        try:
            yield process
        finally:
            process.kill()


def stall_after(upstream, answers):
    """Later calls wait for the event that is returned."""
    release = threading.Event()

    async def handler(received):
        if len(upstream.received) > answers:
            await asyncio.to_thread(release.wait, 60)
        return await upstream.answer(received)

    upstream.handler = handler
    return release


def stop_after(upstream, answers):
    async def handler(received):
        if len(upstream.received) > answers:
            return web.json_response({"error": {"code": "insufficient_quota"}}, status=429)
        return await upstream.answer(received)

    upstream.handler = handler


def heal_and_lose_the_cache(upstream):
    upstream.handler, upstream.received = None, []
    shutil.rmtree(".fairshot/cache")


@pytest.mark.parametrize("out", [[], ["--out", "run"]])
def test_after_a_kill_the_same_command_sends_only_what_is_missing(cli, upstream, out):
    command = [*EVAL, "--strategy", "zero-shot", "--strategy", "random", "--concurrency", "1", *out]
    release = stall_after(upstream, 55)
    with started(*command):
        eventually(lambda: len(upstream.received) == 56, 120)
    release.set()
    heal_and_lose_the_cache(upstream)

    resumed = cli(*command)
    assert (resumed.code, len(upstream.received)) == (0, 25)
    assert "55 saved by an earlier command" in resumed.stderr
    heal_and_lose_the_cache(upstream)
    assert (cli(*command).stdout, upstream.received) == (resumed.stdout, [])
    unbroken = cli(*command, "--out", "unbroken")
    assert json.loads(unbroken.stdout)["runs"] == json.loads(resumed.stdout)["runs"]


@pytest.mark.skipif(sys.platform == "win32", reason="A test cannot send Ctrl-C to one process.")
def test_ctrl_c_gives_one_line_and_keeps_the_answers(cli, upstream):
    release = stall_after(upstream, 10)
    with started(*EVAL, "--concurrency", "1") as process:
        eventually(lambda: len(upstream.received) == 11, 120)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=120)
    release.set()
    said = stderr.strip().splitlines()[-1]
    assert (process.returncode, stdout, said.split(".")[0]) == (130, "", "Interrupted")
    heal_and_lose_the_cache(upstream)
    assert (cli(*EVAL).code, len(upstream.received)) == (0, 30)


def test_two_identical_commands_at_once_share_the_work(upstream):
    release = stall_after(upstream, 5)
    with started(*EVAL) as first:
        eventually(lambda: len(upstream.received) > 5, 120)
        with started(*EVAL) as second:
            assert "Another command is running 'random'" in second.stderr.readline()
            release.set()
            printed = [process.communicate()[0] for process in (first, second)]
    assert (first.returncode, second.returncode, len(upstream.received)) == (0, 0, 40)
    assert printed[0] == printed[1]


def test_an_exhausted_quota_stops_the_run_and_keeps_what_was_done(cli, upstream):
    command = [*EVAL, "--strategy", "zero-shot", "--strategy", "random", "--out", "run"]
    stop_after(upstream, 50)
    ran = cli(*command, "--concurrency", 1)
    assert (ran.code, len(upstream.received)) == (1, 51)
    printed = json.loads(ran.stdout)
    assert [run["name"] for run in printed["runs"]] == ["zero-shot"]
    assert "run out" in printed["stopped"]
    plain = cli(*(word for word in command if word != "--json"))
    assert (plain.code, "zero-shot" in plain.stdout, plain.stderr.count("Error")) == (1, True, 1)
    assert "run out" in ran.stderr
    assert "kept in run" in ran.stderr
    assert "zero-shot" in Path("run/report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "calls"), [("instruction", 40), ("pool", 40), ("temperature", 40), ("rows", 31)]
)
def test_answers_are_never_reused_for_something_else(cli, upstream, change, calls):
    command = [*EVAL, "--out", "run", "--concurrency", 1]
    stop_after(upstream, 10)
    cli(*command)
    answered = upstream.received[0].last_text
    if change == "instruction":
        write_project(upstream, 'instruction = "Be brief."')
    elif change == "temperature":
        command += ["--temperature", 0.5]
    else:
        path = Path("pool.csv" if change == "pool" else "test.csv")
        table = read_table(path)
        rows = [
            (f"{text}!" if f"{text}\n" in answered or "example 0" in text else text, *rest)
            for text, *rest in table.rows
        ]
        write_table(path, table.columns, rows)
    heal_and_lose_the_cache(upstream)
    assert (cli(*command).code, len(upstream.received)) == (0, calls)


def test_only_failed_rows_are_tried_again(cli, upstream):
    async def fail_some(received):
        if " es r" in received.last_text:
            return web.json_response({"error": {"message": "No."}}, status=400)
        return await upstream.answer(received)

    def complete():
        return json.loads(Path("run/run.json").read_bytes())["runs"]["random.csv"]["complete"]

    upstream.handler = fail_some
    assert (cli(*EVAL, "--out", "run").code, complete()) == (1, False)
    assert Path("run/report.html").exists()
    heal_and_lose_the_cache(upstream)
    assert (cli(*EVAL, "--out", "run").code, complete(), len(upstream.received)) == (0, True, 10)


def test_a_rate_limit_costs_no_row(cli, upstream, monkeypatch):
    monkeypatch.setattr("fairshot_evaluator.replay.retries._SHORTEST_PAUSE_SECONDS", 0)
    calls = count(1)

    async def throttle(received):
        if next(calls) <= 100:
            return web.json_response({}, status=429, headers={"retry-after-ms": "10"})
        return await upstream.answer(received)

    upstream.handler = throttle
    ran = cli(*EVAL)
    assert (ran.code, len(upstream.received)) == (0, 140)
    assert ran.stderr.count("Rate limit") == 1


def test_a_silent_backend_stops_the_run(cli, upstream):
    config = Path("fairshot.toml")
    text = config.read_text(encoding="utf-8").replace("[tasks", "timeout = 0.2\n[tasks")
    config.write_text(text, encoding="utf-8")
    upstream.delay = 60
    ran = cli(*EVAL)
    assert ran.code == 1
    assert "The backend has stopped answering" in ran.stderr


def test_a_hung_proxy_stops_the_run(cli, upstream, monkeypatch):
    monkeypatch.setattr("fairshot_evaluator.replay.client._PULSE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        ran = cli(*EVAL, "--url", f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert ran.code == 1
    assert "has stopped answering, even its health check" in ran.stderr


def test_a_slow_backend_is_not_taken_for_a_hung_proxy(cli, upstream, monkeypatch):
    monkeypatch.setattr("fairshot_evaluator.replay.client._PULSE_SECONDS", 0.05)
    monkeypatch.setattr("fairshot_evaluator.replay.replayer._LONG_SILENCE_SECONDS", 0)
    upstream.delay = 0.5
    ran = cli(*EVAL, "--limit", 4)
    assert ran.code == 0
    assert "has given no answer" in ran.stderr


def test_bad_rows_are_refused_before_any_model_is_loaded(cli, upstream):
    write_project(upstream, 'embedder = "./no-such-model"')
    write_table(Path("test.csv"), ("text", "label"), [("a", "shipping")])
    assert "Unknown label 'shipping'" in cli(*EVAL, "--strategy", "similarity").stderr


def test_a_folder_takes_no_other_rows_and_keeps_no_secret(cli, upstream, monkeypatch):
    monkeypatch.setenv("THEIR_KEY", "sk-secret")
    write_project(upstream, base_url=f'{upstream.url}?token=secret"\napi_key_env = "THEIR_KEY')
    assert cli(*EVAL, "--out", "run").code == 0
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert not [path for path in files if b"secret" in path.read_bytes()]
    refused = cli(*EVAL, "--out", "run", "--strategy", "zero-shot", "--limit", 30)
    assert (refused.code, len(upstream.received)) == (2, 40)
    assert "other test rows" in refused.stderr


def test_a_stop_before_any_run_is_finished_still_prints_json(cli, upstream):
    stop_after(upstream, 0)
    printed = json.loads(cli(*EVAL).stdout)
    assert (printed["runs"], "run out" in printed["stopped"]) == ([], True)


def test_empty_answers_are_asked_for_again(cli, upstream):
    says = upstream.says
    upstream.says = lambda received: "" if " es " in received.last_text else says(received)
    assert json.loads(cli(*EVAL).stdout)["runs"][0]["unparsed"] == 20
    upstream.says, upstream.received = says, []
    assert (json.loads(cli(*EVAL).stdout)["runs"][0]["unparsed"], len(upstream.received)) == (0, 20)


def test_answers_of_another_release_of_the_proxy_are_not_reused(cli, upstream, monkeypatch):
    cli(*EVAL)
    monkeypatch.setattr("fairshot_proxy.http.routes.tasks.version", lambda name: "99")
    heal_and_lose_the_cache(upstream)
    assert (cli(*EVAL).code, len(upstream.received)) == (0, 40)
