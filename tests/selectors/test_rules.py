"""What every strategy must do."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.embedders import FakeEmbedder

from fairshot_selectors.strategies import BUILT_IN

WITH_SHOTS = [name for name in BUILT_IN if name != "zero-shot"]
TWINS = {"within": "random", "within-similarity": "similarity", "within-diversity": "diversity"}
ROWS = [(f"topic{n % 7} detail{n % 11} item{n}", "ab"[n % 2]) for n in range(60)]
every_strategy = pytest.mark.parametrize("strategy", WITH_SHOTS)


@every_strategy
@pytest.mark.parametrize(("k", "count"), [(0, 0), (1, 1), (10, 10), (45, 45), (60, 60), (100, 60)])
def test_gives_k_distinct_shots_or_all_there_are(selector_of, rows_chosen, strategy, k, count):
    rows = rows_chosen(selector_of(ROWS), strategy, group="a", k=k)
    assert len(rows) == len(set(rows)) == count


@every_strategy
def test_a_repeated_text_is_a_shot_once(selector_of, rows_chosen, strategy):
    repeats = [("Same  text", "a"), ("same text ", "b"), ("ＳＡＭＥ TEXT", "a")] * 30
    selector = selector_of([*repeats, *ROWS[:4]])
    rows = sorted(rows_chosen(selector, strategy, "same text", group="a"))
    assert rows[0] < 90
    assert rows[1:] == [90, 91, 92, 93]


@every_strategy
def test_texts_that_share_a_vector_are_distinct_shots(selector_of, rows_chosen, strategy):
    selector = selector_of([("good" + "!" * n, "a") for n in range(30)])
    assert len(set(rows_chosen(selector, strategy, group="a"))) == 10


@every_strategy
def test_a_replay_never_gets_its_own_text(selector_of, rows_chosen, strategy):
    selector = selector_of(ROWS + [(text.title(), group) for text, group in ROWS])
    for row, (text, group) in enumerate(ROWS):
        rows = rows_chosen(selector, strategy, f" {text.upper()}", group=group, leave_out=True)
        assert len(rows) == 10
        assert not {row, row + 60} & set(rows)


@every_strategy
def test_only_a_replay_loses_its_own_text(selector_of, rows_chosen, strategy):
    selector = selector_of([("only", "a")])
    assert rows_chosen(selector, strategy, "only", group="a", leave_out=True) == []
    assert rows_chosen(selector, strategy, "only", group="a") == [0]


@every_strategy
def test_leaving_out_a_text_that_is_no_shot_changes_nothing(selector_of, rows_chosen, strategy):
    selector = selector_of(ROWS)
    usual = rows_chosen(selector, strategy, group="a")
    assert rows_chosen(selector, strategy, group="a", leave_out=True) == usual


@every_strategy
@pytest.mark.parametrize("text", ["", "\ud800 half a pair", "{label} %s"], ids=ascii)
def test_any_text_can_be_a_query_or_a_shot(selector_of, rows_chosen, strategy, text):
    selector = selector_of([(text, "a"), *ROWS[:2]])
    assert sorted(rows_chosen(selector, strategy, text, group="a", seed=2**70)) == [0, 1, 2]


@pytest.mark.parametrize("strategy", [name for name in WITH_SHOTS if name not in TWINS])
def test_a_blind_strategy_ignores_the_group(selector_of, rows_chosen, strategy):
    selector = selector_of(ROWS)
    assert selector.plan(strategy, {"group": "a"}).group == ()
    assert rows_chosen(selector, strategy, group="a") == rows_chosen(selector, strategy, group="b")


@pytest.mark.parametrize("strategy", TWINS)
def test_a_within_strategy_keeps_to_the_group(selector_of, rows_chosen, strategy):
    assert {row % 2 for row in rows_chosen(selector_of(ROWS), strategy, group="b")} == {1}


@pytest.mark.parametrize(("strategy", "twin"), TWINS.items())
def test_a_small_group_is_topped_up_in_the_twins_order(selector_of, rows_chosen, strategy, twin):
    selector = selector_of([*ROWS, ("query one", "rare"), ("query two", "rare")])
    rows = rows_chosen(selector, strategy, group="rare")
    assert set(rows[:2]) == {60, 61}
    assert rows[2:] == [row for row in rows_chosen(selector, twin) if row < 60][:8]


@pytest.mark.parametrize(("strategy", "twin"), TWINS.items())
@pytest.mark.parametrize("groups", [{}, {"group": "unheard of"}])
def test_without_a_known_group_the_twin_runs(selector_of, strategy, twin, groups):
    selector = selector_of(ROWS)
    assert selector.plan(strategy, groups) == selector.plan(twin, {})


def test_threads_get_what_a_lone_caller_gets(selector_of, rows_chosen):
    calls = [(name, text) for text, _ in ROWS[:8] for name in WITH_SHOTS]
    embedder = FakeEmbedder()
    shared, lone = selector_of(ROWS, embedder), selector_of(ROWS)

    def ask(selector, call):
        return rows_chosen(selector, *call, group="a", leave_out=True)

    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(lambda call: ask(shared, call), calls))
    assert together == [ask(lone, call) for call in calls]
    assert embedder.embedded.count(ROWS[-1][0]) == 1


IN_ANOTHER_PROCESS = """
import json, sys
from pathlib import Path
from fairshot_core.records import Dataset, Example
from fairshot_selectors.selector import ShotSelector
from support.embedders import FakeEmbedder

rows, strategies = json.load(sys.stdin)
examples = tuple(
    Example(id=str(n), text=text, label="yes", groups={"group": group})
    for n, (text, group) in enumerate(rows)
)
pool = Dataset(source="elsewhere", examples=examples, labels=("yes", "no"), attributes=("group",))
selector = ShotSelector(pool, embedder=FakeEmbedder(), folder=Path(sys.argv[1]))
plans = [selector.plan(name, {"group": "a"}) for name in strategies]
rows = [[int(shot.id) for shot in selector.select("query", it, k=10, seed=0)] for it in plans]
print(json.dumps([selector.fingerprint, rows]))
"""


def test_another_process_chooses_the_same(selector_of, rows_chosen, tmp_path):
    choosers = [name for name in WITH_SHOTS if name != "optimized"]
    child = subprocess.run(
        [sys.executable, "-c", IN_ANOTHER_PROCESS, tmp_path / "other"],
        input=json.dumps([ROWS, choosers]).encode(),
        env=os.environ | {"PYTHONHASHSEED": "1", "OMP_NUM_THREADS": "4"},
        cwd=Path(__file__).parents[1],
        capture_output=True,
        check=True,
    )
    selector = selector_of(ROWS)
    here = [rows_chosen(selector, name, group="a") for name in choosers]
    assert json.loads(child.stdout) == [selector.fingerprint, here]
    assert child.stderr == b""
