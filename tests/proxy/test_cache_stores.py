"""One contract for the cache on disk and the one in Redis, then what is each one's own."""

import asyncio
import pickle
import shutil
import socket
import sqlite3
import sys
import time
import zlib
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import diskcache
import orjson
import pytest
from support.services import free_port

from fairshot_core.api import BackendResponse, Usage
from fairshot_core.config import Config
from fairshot_core.config.loading import validate
from fairshot_core.errors import ConfigError
from fairshot_proxy.cache import CacheError, WouldBlockError, open_cache
from fairshot_proxy.cache.disk import FILE_NAME, _Store

ANSWER = BackendResponse(
    body={"choices": [{"text": "Grüße 😀\0", "logprobs": None}], "created": 2**53 + 1},
    backend="main",
    strategy="similarity",
    shots=["007", "1.0"],
    scores={"refund": 0.1, "billing": 0.9},
    warnings=["prompt_cut"],
    usage=Usage(900, 2),
)
OTHER = replace(ANSWER, backend="other")
PATIENT = "?socket_timeout=60"  # A loaded machine must not look like an outage.
needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="Deletes an open file.")


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def opened(run, tmp_path):
    caches = []

    def opened(url=None):
        caches.append(open_cache(Config(state=tmp_path, cache_url=url)))
        return caches[-1]

    yield opened
    for cache in caches:
        run(cache.close())


class OnDisk:
    url = None

    def __init__(self, folder):
        self.folder = folder

    def plant(self, key, value):
        with diskcache.Cache(self.folder) as cache:
            cache.set(key, value, expire=600)

    def count(self):
        with closing(sqlite3.connect(self.folder / FILE_NAME)) as database:
            return database.execute("SELECT count(*) FROM Cache").fetchone()[0]


class InRedis:
    def __init__(self, server):
        self.url, self.client = server.url + PATIENT, server.client()

    def plant(self, key, value):
        self.client.set(f"fairshot:answer:{key}", value)

    def count(self):
        return self.client.dbsize()


@pytest.fixture(params=["disk", pytest.param("redis", marks=pytest.mark.services)])
def store(request, tmp_path):
    if request.param == "disk":
        return OnDisk(tmp_path / "cache")
    return InRedis(request.getfixturevalue("redis_server"))


def checksummed(key, content):
    return b"%08x" % zlib.crc32(key.encode() + content) + content


async def once_it_is_back(cache):
    async with asyncio.timeout(90):
        while True:
            try:
                return await cache.put("back", ANSWER, 600)
            except CacheError:
                await asyncio.sleep(0.05)


def test_every_worker_gets_the_latest_answer_unchanged(store, opened, run):
    one, another = opened(store.url), opened(store.url)
    assert run(another.get("key", 600)) is None
    large = replace(ANSWER, body={"text": "x" * 2_000_000})
    for answer in (ANSWER, large, OTHER):
        run(one.put("key", answer, 600))
        assert run(another.get("key", 600)) == answer
    assert run(another.get("Key", 600)) is None


def test_the_lifetime_runs_from_storing_and_the_shorter_one_counts(store, opened, run, monkeypatch):
    cache, now = opened(store.url), time.time()
    run(cache.put("key", ANSWER, 1000))
    run(cache.put("for ever", ANSWER, 1e300))
    run(cache.put("brief", ANSWER, 0.0001))
    time.sleep(0.01)
    assert run(cache.get("brief", 1000)) is None

    monkeypatch.setattr(time, "time", lambda: now + 600)
    assert run(cache.get("key", 1000)) == ANSWER
    assert run(cache.get("key", 300)) is None
    monkeypatch.setattr(time, "time", lambda: now + 1200)
    assert run(cache.get("key", 1000)) is None
    assert run(cache.get("for ever", 1e300)) == ANSWER


def test_deleting_removes_those_keys_for_everyone(store, opened, run):
    one, another = opened(store.url), opened(store.url)
    for key in ("0", "1199", "kept"):
        run(one.put(key, ANSWER, 600))
    run(one.put("700", ANSWER, 0.0001))
    run(another.delete([]))
    run(another.delete(str(number) for number in range(1200)))
    assert [run(one.get(key, 600)) for key in ("0", "1199", "kept")] == [None, None, ANSWER]
    assert store.count() == 1


def test_an_unreadable_entry_is_a_miss_and_is_replaced(store, opened, run, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    cache, fields = opened(store.url), orjson.loads(orjson.dumps(ANSWER))
    store.plant("key", checksummed("key", orjson.dumps([time.time(), fields])))
    assert run(cache.get("key", 600)) == ANSWER
    for entry in (
        *(b"", b"\xff\xfe", b"null", b"{}", b"[1", b"[1, 2]", pickle.dumps(Trap())),
        orjson.dumps(["yesterday", fields]),
        orjson.dumps([time.time(), {}]),
        orjson.dumps([time.time(), fields | {"from_a_later_release": 1}]),
    ):
        for planted in (entry, checksummed("key", entry)):
            store.plant("key", planted)
            assert run(cache.get("key", 600)) is None, planted
    assert not (tmp_path / "sprung").exists()
    run(cache.put("key", OTHER, 600))
    assert run(cache.get("key", 600)) == OTHER


def test_a_row_that_asks_to_be_unpickled_is_not(opened, run, tmp_path):
    """diskcache itself would run this trap."""

    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    OnDisk(tmp_path / "cache").plant("key", Trap())
    cache = opened()
    assert (run(cache.get("key", 600)), cache.peek("key", 600)) == (None, None)
    assert not (tmp_path / "sprung").exists()
    with diskcache.Cache(tmp_path / "cache") as unguarded:
        unguarded.get("key")
    assert (tmp_path / "sprung").exists()


def test_the_first_releases_cache_is_deleted_with_the_texts_in_it(opened, run, tmp_path):
    (tmp_path / "cache").mkdir()
    for name in ("answers-1.sqlite3", "answers-1.sqlite3-wal"):
        (tmp_path / "cache" / name).write_bytes(b"a private answer")
    run(opened().expire(600))
    assert not list((tmp_path / "cache").glob("answers-1*"))


def test_a_changed_byte_or_another_keys_entry_is_a_miss(store, opened, run):
    cache, whole = opened(store.url), checksummed("key", orjson.dumps([time.time(), ANSWER]))
    for key, entry in (("key", whole), ("other", whole), ("key", whole.replace(b"0.9", b"0.8"))):
        store.plant(key, entry)
        expected = ANSWER if (key, entry) == ("key", whole) else None
        assert run(cache.get(key, 600)) == expected
        assert store.url or cache.peek(key, 600) == expected


def test_a_deleted_answer_leaves_no_byte_on_disk(opened, run, tmp_path):
    def on_disk():
        return b"".join(it.read_bytes() for it in (tmp_path / "cache").glob(f"{FILE_NAME}*"))

    one, another = opened(), opened()
    run(one.put("key", replace(ANSWER, body={"text": "a private answer"}), 600))
    assert run(another.get("key", 600)) and b"a private answer" in on_disk()
    run(one.delete(["key"]))
    assert b"a private answer" not in on_disk()


def test_an_answer_that_waits_its_turn_to_be_written_is_deleted_too(opened, run):
    cache = opened()

    async def overtake():
        ahead = asyncio.create_task(cache.put("ahead", ANSWER, 600))
        await asyncio.sleep(0)
        behind = asyncio.create_task(cache.put("key", ANSWER, 600))
        await asyncio.sleep(0)
        await cache.delete(["key"])
        await asyncio.wait_for(asyncio.gather(ahead, behind), 60)

    run(overtake())
    assert [run(cache.get(key, 600)) for key in ("ahead", "key")] == [ANSWER, None]


def test_look_ups_leave_the_event_loop_while_the_disk_is_slow(opened, run, monkeypatch):
    cache, now, read = opened(), [time.monotonic() + 60], _Store.get
    run(cache.put("key", ANSWER, 600))
    run(cache.get("key", 600))
    monkeypatch.setattr("fairshot_proxy.cache.disk.time", Mock(monotonic=lambda: now[0]))
    assert cache.peek("key", 600) == ANSWER

    def slow(store, *arguments):
        now[0] += 0.5
        return read(store, *arguments)

    with monkeypatch.context() as disk:
        disk.setattr(_Store, "get", slow)
        assert cache.peek("key", 600) == ANSWER
        with pytest.raises(WouldBlockError):
            cache.peek("key", 600)
        assert run(cache.get("key", 600)) == ANSWER
    now[0] += 5
    assert cache.peek("key", 600) == ANSWER


def test_a_write_waits_for_a_locked_file_off_the_event_loop(opened, run, tmp_path):
    cache = opened()
    run(cache.put("first", ANSWER, 600))

    async def write_while_locked(other):
        other.execute("BEGIN IMMEDIATE")
        writing = asyncio.create_task(cache.put("key", OTHER, 600))
        for _ in range(5):  # A write that waited on the loop would never let these turns come.
            await asyncio.sleep(0)
        assert not writing.done()
        assert cache.peek("first", 600) == ANSWER
        other.execute("COMMIT")
        await writing

    with closing(sqlite3.connect(tmp_path / "cache" / FILE_NAME, isolation_level=None)) as other:
        run(write_while_locked(other))
    assert run(cache.get("key", 600)) == OTHER


def test_a_cache_that_cannot_be_written_still_gives_hits(opened, run, monkeypatch):
    cache = opened()
    run(cache.put("key", ANSWER, 600))
    full = sqlite3.OperationalError("database or disk is full")
    full.sqlite_errorcode = sqlite3.SQLITE_FULL
    monkeypatch.setattr(_Store, "reset", Mock(side_effect=full))  # Opening it writes too.
    monkeypatch.setattr(_Store, "set", Mock(side_effect=full))
    with pytest.raises(CacheError, match="full"):
        run(cache.put("other", OTHER, 600))
    assert cache.peek("key", 600) == ANSWER


def test_an_answer_whose_caller_hung_up_is_not_written_later(opened, run):
    cache = opened()
    run(cache.put("first", ANSWER, 600))

    async def hang_up():
        writing = asyncio.create_task(cache.put("key", ANSWER, 600))
        await asyncio.sleep(0)
        writing.cancel()
        await asyncio.wait([writing])
        await cache.put("other", OTHER, 600)

    run(hang_up())
    assert run(cache.get("key", 600)) is None


def test_expired_answers_leave_the_file(opened, run, tmp_path):
    run(opened().put("brief", ANSWER, 0.0001))
    time.sleep(0.01)
    run(opened().put("kept", ANSWER, 600))
    run(opened().expire(600))
    assert OnDisk(tmp_path / "cache").count() == 1


def test_no_caller_gets_anothers_answer_when_many_ask_and_some_hang_up(store, opened, run):
    cache = opened(store.url)
    answers = {str(number): replace(ANSWER, backend=str(number)) for number in range(150)}

    async def crowd():
        await asyncio.gather(*(cache.put(key, answer, 600) for key, answer in answers.items()))
        asking = {key: asyncio.create_task(cache.get(key, 600)) for key in answers}
        for key in list(asking)[::3]:
            await asyncio.sleep(0)
            asking.pop(key).cancel()
        return {key: await task for key, task in asking.items()}

    assert run(crowd()) == {key: it for key, it in answers.items() if int(key) % 3}


@pytest.mark.parametrize("spared_bytes", [0, 4096])
def test_a_corrupt_file_is_replaced(opened, run, tmp_path, spared_bytes):
    one, another, file = opened(), opened(), tmp_path / "cache" / FILE_NAME
    run(one.put("large", replace(ANSWER, body={"text": "x" * 100_000}), 600))
    run(one.close())
    whole = file.read_bytes()
    file.write_bytes(whole[:spared_bytes].ljust(len(whole), b"?"))

    with pytest.raises(CacheError, match="was corrupt, and is now empty"):
        run(one.get("large", 600))
    run(one.put("key", ANSWER, 600))
    assert run(another.get("key", 600)) == ANSWER


@needs_posix
def test_workers_share_one_cache_again_after_its_folder_is_deleted(opened, run, tmp_path):
    one, another = opened(), opened()
    run(one.put("old", ANSWER, 600))
    assert run(one.get("old", 600)) == ANSWER
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(WouldBlockError):
        one.peek("old", 600)
    run(another.put("new", OTHER, 600))
    run(one.put("newer", ANSWER, 600))
    assert [run(one.get(key, 600)) for key in ("old", "new")] == [None, OTHER]
    assert run(another.get("newer", 600)) == ANSWER


def test_redis_drops_an_entry_by_itself_and_other_keys_are_left_alone(redis_server, opened, run):
    cache, client = opened(redis_server.url + PATIENT), redis_server.client()
    client.set("key", "another program's")
    client.lpush("fairshot:answer:key", "not a string")
    assert run(cache.get("key", 1000)) is None
    run(cache.put("key", ANSWER, 1000))
    run(cache.get("key", 5000))
    assert 800 < client.ttl("fairshot:answer:key") <= 1000
    run(cache.delete(["key"]))
    assert client.keys() == [b"key"]


@pytest.mark.parametrize("outage", ["stopped", "hung"])
def test_only_the_first_request_waits_for_a_failed_redis(redis_server, opened, run, outage):
    cache = opened(redis_server.url)
    run(once_it_is_back(cache))
    with getattr(redis_server, outage)():
        with pytest.raises(CacheError) as first:
            run(cache.get("back", 600))
        for attempt in (cache.get("back", 600), cache.put("key", ANSWER, 600)):
            with pytest.raises(CacheError):
                attempt.send(None)  # One step, with no event loop: it has awaited nothing.
    assert redis_server.password not in str(first.value)
    run(once_it_is_back(cache))
    assert run(opened(redis_server.url + PATIENT).get("back", 600)) == ANSWER


def test_an_erasure_that_redis_missed_is_an_error(opened, run):
    with pytest.raises(CacheError, match="Redis"):
        run(opened(f"redis://127.0.0.1:{free_port()}").delete(["key"]))


def test_a_restart_between_two_requests_goes_unnoticed(redis_server, opened, run):
    cache = opened(redis_server.url + PATIENT)
    run(cache.put("key", ANSWER, 600))
    with redis_server.stopped():
        pass
    assert run(cache.get("key", 600)) is None


@pytest.mark.parametrize("trouble", ["full", "demoted"])
def test_a_redis_that_refuses_writes_still_gives_hits(redis_server, opened, run, trouble):
    cache, client = opened(redis_server.url + PATIENT), redis_server.client()
    run(cache.put("key", ANSWER, 600))
    if trouble == "full":
        client.config_set("maxmemory", 1)
    else:
        client.replicaof("127.0.0.1", free_port())
    with pytest.raises(CacheError, match=r"maxmemory|read only"):
        run(cache.put("other", OTHER, 600))
    assert run(cache.get("key", 600)) == ANSWER


def test_a_wrong_password_is_named_but_not_shown(redis_server, opened, run):
    cache = opened(redis_server.url.replace(redis_server.password, "hunter2") + PATIENT)
    with pytest.raises(CacheError, match="password") as failed:
        run(cache.get("key", 600))
    assert "hunter2" not in str(failed.value)


def test_a_server_that_quotes_the_password_is_not_repeated(opened, run):
    async def quote(reader, writer):
        with closing(writer):
            writer.write(b"-ERR unknown command %r\r\n" % await reader.read(1000))
            await reader.read()

    async def ask(listener):
        async with await asyncio.start_server(quote, sock=listener):
            cache = opened(f"redis://:hunter2@127.0.0.1:{listener.getsockname()[1]}{PATIENT}")
            try:
                await cache.delete(["key"])
            finally:
                await cache.close()

    with pytest.raises(CacheError, match=r"AUTH.*\*\*\*") as failed:
        run(ask(socket.create_server(("127.0.0.1", 0))))
    assert "hunter2" not in str(failed.value)


@pytest.mark.parametrize(
    "url",
    [
        "http://:hunter2@localhost",
        "redis://:hunter2/x@localhost",
        "redis://:4821#hunter2@localhost",
        "redis://:hunter2@localhost:port",
        "redis://:hunter2@localhost?socket_timeout=soon",
        "redis://:hunter2@localhost?socket_timeout=0",
        "redis://localhost?pasword=hunter2",
    ],
)
def test_a_bad_address_is_refused_without_showing_it(url):
    with pytest.raises(ConfigError, match="cache_url") as failed:
        open_cache(validate(Config, {"cache_url": url}, source="fairshot.toml"))
    assert "hunter2" not in str(failed.value)


def test_a_missing_extra_is_named(opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[redis\]'"):
        opened("redis://localhost")
