"""A quick version of the simulation in benchmarks/, and proof that it can fail."""

import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from fairshot_core.stats import gaps

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "verdict_simulation.py"
simulation = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def design(name):
    return next(each for each in simulation.DESIGNS if each.name == name)


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        ("tiny: 11 a cell", 300),
        ("skewed: 2 to 400", 600),
        ("repeated texts: 12 to 200", 200),
        ("multi-label: 13 to 200, correlation 0.9", 100),
    ],
)
def test_an_even_classifier_rarely_raises_an_alarm(name, trials):
    even = simulation.simulate(design(name), 0, trials, seed=0)
    assert even.alarms <= 0.07
    assert even.coverage >= 0.94


def test_a_real_gap_is_found_and_covered():
    uneven = simulation.simulate(design("large: 500 a cell"), 0.3, 50, seed=0)
    assert min(uneven.alarms, uneven.exceeds, uneven.coverage) >= 0.94


def test_counting_repeats_fails_the_simulation(capsys):
    blind = partial(simulation.from_repeats, with_texts=False)
    careless = replace(design("repeated texts: 60 a cell"), draw=blind, trials=40)
    assert simulation.main([], [careless]) == 1
    assert "Missed the targets: repeated texts" in capsys.readouterr().out
    assert simulation.simulate(careless, 0, 40, seed=0).alarms > 0.5


def test_bounds_without_bonferroni_fail_the_simulation(monkeypatch):
    monkeypatch.setattr(gaps, "bonferroni_tail", lambda labels: 0.025)
    assert simulation.simulate(design("many groups: 40 a cell"), 0, 20, seed=0).coverage < 0.5
