import shlex
from pathlib import Path

import pytest


@pytest.mark.models
def test_the_demo_ends_with_commands_that_work(cli):
    # A file that is already there is kept, which also keeps this test short.
    Path("fairshot-demo").mkdir()
    rows = "text,label,group\nWhere is it?,delivery,English\nGeld zurück!,returns,German\n"
    Path("fairshot-demo/test.csv").write_text(rows, encoding="utf-8")
    ran = cli("demo")
    assert ran.code == 0
    for words in ("zero-shot", "similarity", "Macro-F1", "1-GAP", "model-written"):
        assert words in ran.stdout
    assert Path("fairshot-demo/test.csv").read_text(encoding="utf-8") == rows

    [command] = [line for line in ran.stdout.splitlines() if "fairshot explain" in line]
    explained = cli(*shlex.split(command)[1:])
    assert explained.stdout.startswith("Strategy: similarity, 10 shots")
