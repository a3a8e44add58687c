import os
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from support import services

from fairshot._cli.main import main


@pytest.fixture(autouse=True)
def _no_settings_from_the_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("FAIRSHOT_") and name != "FAIRSHOT_MODELS":
            monkeypatch.delenv(name)


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run `fairshot ...` in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Ran(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def _postgres_server():
    with services.QuickPostgres() as server:
        yield server


@pytest.fixture
def postgres(_service, _postgres_server):
    with _postgres_server.database() as database:
        yield database


@pytest.fixture
def redis_server(_service):
    with services.Redis(password="cache-password") as server:
        yield server


@pytest.fixture
def prometheus(_service):
    """Call it with the targets, and any rule files, to start one."""
    services.program("prometheus")
    with ExitStack() as running:
        yield lambda *args, **options: running.enter_context(services.Prometheus(*args, **options))


@pytest.fixture
def promtool(_service):
    path = services.program("promtool")

    def run(*arguments, stdin=""):
        command = [path, *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")
        return Ran(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def page(_service):
    # Not shared between tests: while Playwright runs, `asyncio.run` cannot, in this thread.
    with services.chromium_page() as opened:
        yield opened


@pytest.fixture
def _service(request):
    """Every service's fixture depends on this, which is how its tests get their marker."""
    # Asked for by `getfixturevalue`, it is not seen in time, and CI would skip the test unnoticed.
    assert request.node.get_closest_marker("services"), "Mark this case `pytest.mark.services`."


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "_service" in item.fixturenames:
            item.add_marker("services")
