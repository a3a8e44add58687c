"""The examples of docs/clients.md, run as they are written but for the port."""

import re
from pathlib import Path

import pytest
from support.proxy import running, write_config
from support.upstream import Upstream

PAGE = Path(__file__).parents[2] / "docs" / "clients.md"
EXAMPLES = re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text(encoding="utf-8"))


def test_there_is_one_for_each_client_and_none_is_over_five_lines():
    lines = [len(list(filter(None, example.splitlines()))) for example in EXAMPLES]
    assert (len(lines), max(lines)) == (6, 5)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_prints_the_label(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with Upstream() as upstream:
        upstream.says = "refund"
        with running(write_config(tmp_path, upstream.url, task='flag = ["refund"]')) as proxy:
            exec(example.replace("http://127.0.0.1:8000", proxy.origin), {})
    assert capsys.readouterr().out == "refund\n"
