"""Strategies from other packages, installed as pip would leave them."""

import re
import sys
from pathlib import Path

import pytest

from fairshot_core.errors import ConfigError
from fairshot_selectors.selector import SelectionPlan
from fairshot_selectors.strategies import (
    BUILT_IN,
    canonical_strategy,
    load_strategy,
    needs_group,
    plugins,
    strategy_names,
)

ROWS = [("a long text", "a"), ("short", "a"), ("SHORT", "b"), ("x", "b"), ("the longest text", "a")]
MODULE = """
from itertools import repeat
from fairshot_selectors.strategy import Strategy

class Shortest(Strategy):
    def rank(self, pool, query):
        return sorted(pool.rows(query.group), key=lambda row: len(pool.examples[row].text))

class WithinShortest(Shortest):
    blind_twin = "shortest"

class Endless(Strategy):
    def rank(self, pool, query):
        return repeat(4)

class Padded(Strategy):
    def rank(self, pool, query):
        return [0, -1]

class Raising(Strategy):
    def rank(self, pool, query):
        raise KeyError(query.text)

class Abstract(Strategy):
    pass

class Orphan(Shortest):
    blind_twin = "nothing"

class Circular(Shortest):
    blind_twin = "broken"
"""


def forget_plugins():
    plugins.installed_plugins.cache_clear()
    load_strategy.cache_clear()
    sys.modules.pop("acme_shots", None)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def add(package="acme", module=MODULE, **entries):
        site = tmp_path / package
        info = site / f"{package}-1.0.dist-info"
        info.mkdir(parents=True)
        lines = [f"{name} = {target}\n" for name, target in entries.items()]
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n", "utf-8")
        (info / "entry_points.txt").write_text("[fairshot.strategies]\n" + "".join(lines), "utf-8")
        (site / "acme_shots.py").write_text(module, "utf-8")
        monkeypatch.syspath_prepend(site)
        forget_plugins()

    yield add
    forget_plugins()


def test_a_plugin_is_listed_and_held_to_the_rules(install, selector_of, rows_chosen):
    install(shortest="acme_shots:Shortest", own="acme_shots:WithinShortest")
    selector = selector_of(ROWS)
    assert strategy_names() == [*BUILT_IN, "own", "shortest"]
    assert (needs_group("own"), needs_group("shortest")) == (True, False)
    assert selector.plan("own", {}) == SelectionPlan("shortest", (), searches=True)
    assert rows_chosen(selector, "shortest", k=3) == [3, 1, 0]
    assert rows_chosen(selector, "shortest", "Short", k=3, leave_out=True) == [3, 0, 4]
    assert rows_chosen(selector, "own", group="b", k=3) == [3, 2, 0]


def test_a_plugin_that_finds_too_few_is_topped_up(install, selector_of, rows_chosen):
    install(endless="acme_shots:Endless")
    rows = rows_chosen(selector_of(ROWS), "endless", k=3)
    assert (rows[0], len(set(rows))) == (4, 3)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("acme_missing:Thing", "from the package acme, cannot be loaded .ModuleNotFoundError"),
        ("acme_shots:repeat", "is not a subclass of fairshot.Strategy"),
        ("acme_shots:Abstract", "abstract method '?rank"),
        ("acme_shots:Orphan", "blind_twin = 'nothing'"),
        ("acme_shots:Circular", "blind_twin = 'broken'"),
    ],
)
def test_a_broken_plugin_harms_no_other(install, caplog, target, message):
    install(broken=target, shortest="acme_shots:Shortest")
    with pytest.raises(ConfigError, match=message):
        canonical_strategy("broken")
    assert strategy_names() == [*BUILT_IN, "shortest"]
    assert "'broken'" in caplog.text


@pytest.mark.parametrize(
    ("kind", "message"), [("Padded", "chose row -1"), ("Raising", "failed with KeyError")]
)
def test_a_failure_names_the_package_and_not_the_text(
    install, selector_of, rows_chosen, kind, message
):
    install(faulty=f"acme_shots:{kind}")
    with pytest.raises(ConfigError, match=f"'faulty', from the package acme, {message}") as raised:
        rows_chosen(selector_of(ROWS), "faulty", "private words")
    assert "private" not in str(raised.value)


def test_a_plugin_cannot_replace_a_built_in(install, caplog):
    install(random="acme_shots:Shortest")
    assert strategy_names() == list(BUILT_IN)
    assert load_strategy("random") is BUILT_IN["random"]
    assert "'random' is ignored" in caplog.text


def test_two_plugins_cannot_share_a_name(install):
    install("acme", shortest="acme_shots:Shortest")
    install("rival", shortest="acme_shots:Endless")
    with pytest.raises(ConfigError, match="acme and rival each add"):
        canonical_strategy("shortest")


def test_the_documented_example_works(install, selector_of, rows_chosen):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text("utf-8")
    example = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1]
    install(module=example, brief="acme_shots:NearestBrief")
    selector = selector_of(["unrelated", "refund " * 100, "refund please"])
    assert rows_chosen(selector, "brief", "refund", k=2) == [2, 0]
