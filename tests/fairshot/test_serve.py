import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest
from support.proxy import POOL, Proxy, served, write_config
from support.upstream import Upstream, eventually, hold_answers

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


def assert_one_message(ran, *words):
    assert ran.code == 2
    assert len(ran.stderr.splitlines()) == 1
    for word in words:
        assert word in ran.stderr


def test_a_port_in_use(cli, tmp_path, upstream):
    write_config(tmp_path, upstream.url)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_one_message(cli("serve", "--port", port), f"Port {port}", "in use", "--port")


def test_an_open_address_needs_keys(cli, tmp_path, upstream):
    write_config(tmp_path, upstream.url)
    assert_one_message(cli("serve", "--host", "0.0.0.0"), "FAIRSHOT_API_KEYS", "--no-auth")


@pytest.mark.parametrize("command", [("serve", "--port", "0"), ("eval", "tickets")])
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"backend": 'api_key_env = "UNSET_KEY"'}, ["needs a key", "UNSET_KEY"]),
        ({"task": 'strategy = "similar"'}, ["tasks.tickets", "Did you mean 'similarity'?"]),
        ({"task": 'columns = {text = "body"}'}, ["pool.csv", "'body'"]),
        ({"task": 'stratgy = "random"'}, ["tasks.tickets", "Did you mean 'strategy'?"]),
        ({"pool": [("", "", "")]}, ["pool.csv"]),
    ],
)
def test_a_mistake_gives_one_clear_message(cli, tmp_path, upstream, command, settings, words):
    write_config(tmp_path, upstream.url, **settings)
    assert_one_message(cli(*command), *words)


def test_logs_are_json_with_the_request_id_and_no_key_or_text(tmp_path, upstream):
    config = write_config(tmp_path, upstream.url, backend='api_key_env = "BACKEND_KEY"')
    env = {"BACKEND_KEY": "backend-secret", "FAIRSHOT_API_KEYS": "own-secret"}
    with served(config, "--log-level", "debug", env=env) as proxy:
        headers = {"authorization": "Bearer own-secret"}
        reply_id = proxy.post("private words", headers=headers).json()["id"]
        upstream.fails(500, {"error": {"message": "private words"}})
        proxy.post("private words again", headers=headers)
        proxy.post("private words", headers={"authorization": "Bearer bad-secret"})
        proxy.http.get("/v1/private?key=own-secret", headers={"authorization": "Bearer bad-secret"})
    [entry] = [it for it in proxy.log_entries() if it.get("request_id") == reply_id]
    assert entry.items() >= {"status": 200, "task": "tickets", "outcome": "ok"}.items()
    assert entry["route"] == "/tasks/{task}/v1/chat/completions"
    assert [it["status"] for it in proxy.log_entries()[-3:]] == [500, 401, 401]
    assert "secret" not in proxy.log()
    assert "private" not in proxy.log()


@needs_signals
def test_sigterm_lets_requests_finish_and_saves_their_rows(tmp_path, upstream):
    def refuses_connections():
        try:
            return not httpx.get(f"{proxy.origin}/readyz")
        except httpx.TransportError:
            return True

    release, config = hold_answers(upstream), write_config(tmp_path, upstream.url)
    with served(config) as proxy, ThreadPoolExecutor() as threads:
        call = threads.submit(proxy.account)
        eventually(lambda: upstream.received)
        proxy.process.terminate()
        eventually(refuses_connections)
        release.set()
        assert call.result()["label"] == "billing"
        proxy.process.wait(30)
    with served(config) as proxy:
        assert [row["label"] for row in proxy.ledger()] == ["billing"]


def shots_on_fresh_connections(proxy):
    """Which worker takes a connection is chance, so ask several times."""
    fresh = [Proxy(proxy.origin, proxy.folder) for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        counts = set(threads.map(lambda it: len(it.account()["shots"]), fresh))
    for it in fresh:
        it.http.close()
    return counts


@needs_signals
@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_reloads_and_a_bad_edit_leaves_the_old_setup(tmp_path, upstream, workers):
    def reloads(result):
        return proxy.metric("fairshot_reloads_total", result=result)

    def warmed_up():
        # A worker that is still starting reads the files anyway, and ignores the signal.
        return len({it["worker"] for it in proxy.log_entries() if "worker" in it}) == workers

    with served(write_config(tmp_path, upstream.url), "--workers", str(workers)) as proxy:
        eventually(warmed_up, 120)
        write_config(tmp_path, upstream.url, task="k = 2")
        proxy.process.send_signal(signal.SIGHUP)
        eventually(lambda: reloads("ok") == workers)
        assert shots_on_fresh_connections(proxy) == {2}

        write_config(tmp_path, upstream.url, task='k = 3\nstrategy = "nope"')
        proxy.process.send_signal(signal.SIGHUP)
        eventually(lambda: reloads("failed") == workers)
        assert shots_on_fresh_connections(proxy) == {2}
        assert "Unknown strategy 'nope'" in proxy.log()
        assert proxy.metric("fairshot_requests_total", outcome="ok") == 16


def test_reload_follows_the_pool_without_dropping_a_request(tmp_path, upstream):
    config = write_config(tmp_path, upstream.url, task="k = 20")
    with served(config, "--reload") as proxy, ThreadPoolExecutor() as threads:
        release = hold_answers(upstream)
        under_way = threads.submit(proxy.account)
        eventually(lambda: upstream.received)
        write_config(tmp_path, upstream.url, task="k = 20", pool=POOL[3:])
        eventually(lambda: proxy.metric("fairshot_reloads_total", result="ok"))
        release.set()
        assert len(under_way.result()["shots"]) == 12
        assert len(proxy.account()["shots"]) == 9


def workers_of(proxy, count):
    def serving():
        return [it["worker"] for it in proxy.log_entries() if "worker" in it]

    eventually(lambda: len(serving()) >= count, 120)
    return [psutil.Process(pid) for pid in serving()[-2:]]


@needs_signals
def test_workers_outlive_a_sibling_and_a_bad_edit_but_not_their_supervisor(tmp_path, upstream):
    with served(write_config(tmp_path, upstream.url), "--workers", "2") as proxy:
        first, _ = workers_of(proxy, 2)
        write_config(tmp_path, upstream.url, task='strategy = "nope"')
        first.kill()
        eventually(lambda: "A worker could not start" in proxy.log(), 120)
        write_config(tmp_path, upstream.url)
        both = workers_of(proxy, 3)
        assert shots_on_fresh_connections(proxy) == {4}

        proxy.process.kill()

        def has_ended(worker):
            with suppress(psutil.NoSuchProcess):
                return worker.status() == psutil.STATUS_ZOMBIE
            return True

        eventually(lambda: all(map(has_ended, both)), 120)


@pytest.mark.skipif(sys.platform != "linux", reason="Reads another process's limits")
def test_the_limit_on_open_files_is_raised(tmp_path, upstream):
    own, files = psutil.Process(), psutil.RLIMIT_NOFILE
    soft, hard = own.rlimit(files)
    own.rlimit(files, (hard - 1, hard))
    try:
        with served(write_config(tmp_path, upstream.url)) as proxy:
            assert psutil.Process(proxy.process.pid).rlimit(files) == (hard, hard)
    finally:
        own.rlimit(files, (soft, hard))
