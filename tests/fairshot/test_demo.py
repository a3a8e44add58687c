import json
import shlex
from importlib.resources import files
from pathlib import Path

from support.embedders import FakeEmbedder
from support.upstream import Upstream


def test_the_demo_shows_before_and_after_and_ends_with_commands_that_work(cli, monkeypatch):
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: FakeEmbedder())
    with Upstream() as upstream:
        # A file that is already there is kept, so a quick backend can stand in for the real one.
        bundled = (files("fairshot") / "demo_data" / "fairshot.toml").read_text(encoding="utf-8")
        backend = f'[backends.main]\nmodel = "m"\nbase_url = "{upstream.url}"\n'
        Path("fairshot-demo").mkdir()
        Path("fairshot-demo/fairshot.toml").write_text(bundled + backend, encoding="utf-8")
        ran = cli("demo")
        calls = len(upstream.received)
        runs = json.loads(cli("demo", "--json").stdout)["runs"]
        assert len(upstream.received) == calls

    assert ran.code == 0
    assert len((ran.stdout + ran.stderr).splitlines()) < 30
    assert "model-written" in ran.stdout
    assert [run["name"] for run in runs] == ["zero-shot", "similarity", "similarity + rule"]
    rows = [line for line in ran.stdout.splitlines() if line.startswith(("Before", "After"))]
    for row, run in zip(rows, runs, strict=True):
        assert f" {100 * run['macro_f1']:.1f} (" in row

    [command] = [line for line in ran.stdout.splitlines() if "fairshot explain" in line]
    explained = cli(*shlex.split(command)[1:])
    assert explained.stdout.startswith("Strategy: similarity, 10 shots")
