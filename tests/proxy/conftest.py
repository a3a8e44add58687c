from contextlib import ExitStack

import pytest
from support.proxy import running, write_config
from support.upstream import Upstream


@pytest.fixture(autouse=True)
def _patient_scrapes(monkeypatch):
    """On a loaded machine, a slow disk would pass for a ledger that hangs."""
    monkeypatch.setattr("fairshot_proxy.monitoring.gauges._TIMEOUT_SECONDS", 50)


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def start(tmp_path, upstream):
    """Start the proxy with some settings. Calling it again restarts it on the same state."""
    with ExitStack() as stack:

        def start(task="", *, base_url=upstream.url, **settings):
            stack.close()
            config = write_config(tmp_path, base_url, task=task, **settings)
            return stack.enter_context(running(config))

        yield start
