"""Real servers and a real browser, each on a free loopback port and in a folder of its own."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

# Read now: each test runs with the FAIRSHOT_ variables removed.
_REQUIRED = os.environ.get("FAIRSHOT_REQUIRE_SERVICES") == "1"
_IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def program(*names, also_in=()):
    """The path of the first of `names` that is installed. With none, the test skips or fails."""
    folders = os.pathsep.join([os.environ.get("PATH", ""), *map(str, also_in)])
    for name in names:
        if found := shutil.which(name, path=folders):
            return found
    if _REQUIRED:
        pytest.fail(f"{names[0]} is not installed, and FAIRSHOT_REQUIRE_SERVICES=1.", pytrace=False)
    pytest.skip(f"{names[0]} is not installed.")


def free_port():
    """Below the range of outgoing connections, so that none takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def eventually(check, seconds=90, what="The condition"):
    """What `check` returns once that is true. The limit is wide: only a failure reaches it."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"{what} did not come about in {seconds} s."
        time.sleep(0.1)
    return result


class Server:
    """Runs inside `with`. It keeps its port and its folder when stopped and started again."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.process = None
        self.folder = None
        self.options = {}

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        raise NotImplementedError

    def prepare(self):
        """Fill the folder, before the first start."""

    def __enter__(self):
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="fairshot-test-"))
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def log(self):
        return (self.folder / "server.log").read_text(encoding="utf-8", errors="replace")

    def start(self):
        if self.process:
            return
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=log, stderr=log, **self.options
            )

        def has_started():
            assert self.process.poll() is None, f"{type(self).__name__} exited:\n{self.log}"
            return self.is_ready()

        eventually(has_started, what=f"{type(self).__name__}'s start")

    def stop(self):
        process, self.process = self.process, None
        if process:
            process.send_signal(self.stop_signal if os.name == "posix" else signal.SIGTERM)
            try:
                process.wait(60)
            finally:
                process.kill()

    @contextmanager
    def stopped(self):
        """An outage in which connections are closed, and new ones refused."""
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def hung(self):
        """An outage in which connections stay open, and nothing answers."""
        server = psutil.Process(self.process.pid)
        server.suspend()
        children = server.children(recursive=True)
        try:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
            yield
        finally:
            for process in (*children, server):
                with suppress(psutil.NoSuchProcess):
                    process.resume()


class Redis(Server):
    def __init__(self, password=None):
        super().__init__()
        self.password = password
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"

    def command(self):
        return [
            program("redis-server", "valkey-server"),
            *("--bind", "127.0.0.1", "--port", str(self.port), "--save", ""),
            *(("--requirepass", self.password) if self.password else ()),
        ]

    def client(self):
        import redis

        return redis.Redis.from_url(self.url)

    def is_ready(self):
        import redis

        try:
            with self.client() as client:
                return client.ping()
        except redis.RedisError:
            return False


class Postgres(Server):
    stop_signal = signal.SIGINT  # Its "fast" shutdown, which does not wait for clients to leave.
    password = "ledger-password"
    flags = ()

    def url_of(self, database):
        return f"postgresql://fairshot:{self.password}@127.0.0.1:{self.port}/{database}"

    def prepare(self):
        # Debian keeps the server's programs off the PATH.
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.programs = Path(program("initdb", also_in=debian)).resolve().parent
        (self.folder / "password").write_text(self.password, encoding="ascii")
        if _IS_ROOT:  # PostgreSQL refuses to run as root.
            import pwd

            nobody = pwd.getpwnam("nobody")
            self.options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        flags = "-D data -U fairshot -A password --pwfile password -E UTF8 --no-locale --no-sync"
        command = [self.programs / "initdb", *flags.split()]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE, **self.options)

    def command(self):
        where = ("-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "")
        return [self.programs / "postgres", *where, *self.flags]

    def is_ready(self):
        import psycopg

        try:
            return self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False

    def execute(self, statement, parameters=None, database="postgres"):
        import psycopg

        with psycopg.connect(self.url_of(database), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def database(self):
        name = f"test_{os.urandom(6).hex()}"
        self.execute(f"CREATE DATABASE {name}")
        try:
            yield Database(self, name)
        finally:
            self.start()
            # Dropping would force a checkpoint; the folder goes with the server anyway.
            self.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
            )


class QuickPostgres(Postgres):
    """Without fsync, which takes seconds for each database and guards only against power loss."""

    flags = ("-F",)


class Database:
    """An empty database on a server that the tests share."""

    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, server.url_of(name)
        self.password = server.password
        self.start, self.stop = server.start, server.stop
        self.stopped, self.hung = server.stopped, server.hung

    def execute(self, statement, parameters=None):
        return self.server.execute(statement, parameters, self.name)


class Prometheus(Server):
    def __init__(self, targets, rule_files=(), interval="1s", key=None):
        """`targets` are the replicas, as `host:port` or `http://host:port`."""
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        targets = [target.removeprefix("http://").rstrip("/") for target in targets]
        job = {"job_name": "fairshot", "static_configs": [{"targets": targets}]}
        self.config = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": [str(path) for path in rule_files],
            "scrape_configs": [job | ({"authorization": {"credentials": key}} if key else {})],
        }

    def prepare(self):
        (self.folder / "prometheus.yml").write_text(json.dumps(self.config), encoding="utf-8")

    def command(self):
        return [
            program("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]

    def is_ready(self):
        return answers(f"{self.url}/-/ready")

    def api(self, route, **parameters):
        reply = httpx.get(f"{self.url}/api/v1/{route}", params=parameters, trust_env=False).json()
        assert reply["status"] == "success", (parameters, reply)
        return reply["data"]

    def query(self, promql):
        """A (labels, value) for each series."""
        series = self.api("query", query=promql)["result"]
        return [(one["metric"], float(one["value"][1])) for one in series]


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


@contextmanager
def chromium_page():
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium-browser", "google-chrome")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_CHROMIUM_FLAGS) as browser,
    ):
        page = browser.new_context().new_page()
        page.set_default_timeout(90_000)
        yield page
