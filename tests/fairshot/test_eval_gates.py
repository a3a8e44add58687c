"""What `eval` makes of its gates before it pays for any call."""

from pathlib import Path

import pytest
from support.project import write_project
from support.upstream import Upstream

from fairshot_core.tables import read_table, write_table

EVAL = ["eval", "tickets", "test.csv"]


@pytest.fixture
def upstream(cli):
    with Upstream() as server:
        write_project(server)
        yield server


def refusal(cli, upstream, *options):
    write_project(upstream, 'instruction = "Be brief."')
    ran = cli(*EVAL, *options)
    assert (ran.code, upstream.received) == (2, [])
    return " ".join(ran.stderr.split())


@pytest.mark.parametrize("baseline", ["run", "run/../run/random.csv"])
def test_a_baseline_is_never_saved_over(cli, upstream, baseline):
    cli(*EVAL, "--out", "run")
    assert "its own baseline" in refusal(cli, upstream, "--out", "run", "--baseline", baseline)


def test_a_baseline_without_the_run_or_its_rows_costs_no_call(cli, upstream):
    cli(*EVAL, "--out", "run", "--k", 1, "--k", 2)
    assert "no run named 'random'" in refusal(cli, upstream, "--baseline", "run")
    table = read_table(Path("run/random_k=1.csv"))
    write_table(Path("few.csv"), table.columns, table.rows[:3])
    assert "only 3 of this run's 40 rows" in refusal(cli, upstream, "--baseline", "few.csv")
    write_table(Path("other.csv"), ["text", "label", "prediction"], [["hm", "billing", "billing"]])
    assert "another text" in refusal(cli, upstream, "--baseline", "other.csv")


def test_a_dry_run_says_that_it_checks_no_gate(cli, upstream):
    assert "no gate is checked" in cli(*EVAL, "--dry-run", "--min-f1", 0.99).stderr
    assert "gate" not in cli(*EVAL, "--dry-run").stderr
