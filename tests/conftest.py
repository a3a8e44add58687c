import os
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from support import services

from fairshot._cli.main import main

SLOW_FILES = {
    # They simulate or fuzz.
    "core/test_verdict_simulation.py",
    "proxy/test_fuzzing.py",
    "selectors/test_large_pools.py",
    "selectors/test_promise.py",
    # They build or train miniature models.
    "evaluator/test_finetuning.py",
    "fairshot/test_baseline.py",
    "proxy/test_embedded_batching.py",
    "proxy/test_embedded_on_fake_cuda.py",
    "proxy/test_embedded_model.py",
    "selectors/test_embedders.py",
    "selectors/test_embedders_with_fake_cuda.py",
    "selectors/test_static_embedder.py",
    # They run whole searches, or import litellm.
    "evaluator/test_tuning.py",
    "fairshot/test_demo.py",
    "fairshot/test_eval_sweeps.py",
    "fairshot/test_learn.py",
    "fairshot/test_tune.py",
    "fairshot/test_tune_cascade.py",
    "proxy/test_provider.py",
    "safety/test_providers.py",
    # They start other processes, or wait for time-outs.
    "fairshot/test_annotate_served.py",
    "fairshot/test_eval_resuming.py",
    "fairshot/test_serve.py",
    "proxy/test_ledger_failures.py",
    "proxy/test_process_tuning.py",
    "proxy/test_slow_peers.py",
    "safety/test_half_written_pool.py",
}
"""Their tests get the marker `slow`, which `scripts/test --fast` leaves out."""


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


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes long, so `scripts/test --fast` leaves it out")
    if gone := [name for name in SLOW_FILES if not (config.rootpath / "tests" / name).exists()]:
        raise pytest.UsageError(f"Correct SLOW_FILES in tests/conftest.py: {gone} not found.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "_service" in item.fixturenames:
            item.add_marker("services")
        if f"{item.path.parent.name}/{item.path.name}" in SLOW_FILES:
            item.add_marker("slow")
