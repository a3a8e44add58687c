import json
import shutil

import pytest
from formats.scenario import FIRST, backend


@pytest.fixture
def stored(cli, tmp_path):
    """A copy of what release 0.1.0 left in a project's folder, as the working directory."""
    shutil.copytree(FIRST, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def upstream(stored):
    with backend() as mock:
        yield mock


@pytest.fixture
def printed(cli):
    """Run a command with --json, and give what it printed."""

    def run(*arguments, code=0):
        ran = cli(*arguments, "--json")
        assert ran.code == code, ran.stderr
        return json.loads(ran.stdout)

    return run
