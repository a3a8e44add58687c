import json
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

from fairshot_core.tables import read_table, write_table
from fairshot_evaluator.runs.folder import load, save_run

COLUMNS = ["id", "text", "label", "group", "prediction"]


def rows(wrong=()):
    """Forty rows: ten for each label in each group. Those numbered in `wrong` are misses."""
    labels = ["yes", "no"]
    return [
        [f"r{i}", f"text {i}", labels[i % 2], "ab"[i // 20], labels[(i + (i in wrong)) % 2]]
        for i in range(40)
    ]


def saved(name, table, columns=COLUMNS):
    write_table(Path(name), columns, table)
    return name


def folder(name, **runs):
    for run, wrong in runs.items():
        (loaded,) = load(Path(saved("scratch.csv", rows(wrong)))).runs
        save_run(Path(name), replace(loaded, name=run))
    return name


def compared(cli, *arguments):
    ran = cli("compare", *arguments, "--json")
    assert ran.code == 0, ran.stderr
    return json.loads(ran.stdout)["comparisons"]


def test_differences_and_flips(cli):
    before, after = saved("a.csv", rows([0])), saved("b.csv", rows(range(20, 40, 2))[::-1])
    (found,) = compared(cli, before, after, "--out", "flips.csv")
    assert (found["n"], found["fixed"], found["broken"]) == (40, 1, 10)
    assert found["flips"] == {
        "a": {"rows": 20, "fixed": 1, "broken": 0},
        "b": {"rows": 20, "fixed": 0, "broken": 10},
    }
    assert found["macro_f1"]["difference"] == approx((2 / 3 + 4 / 5 - 38 / 39 - 40 / 41) / 2)
    assert found["one_minus_gap"]["difference"] == approx(-0.9)
    assert found["macro_f1"]["finding"] == found["one_minus_gap"]["finding"] == "worse"
    flips = read_table(Path("flips.csv")).rows
    assert len(flips) == 11
    assert flips[-1] == ("a", "b", "fixed", "r0", "text 0", "yes", "no", "yes", "a")

    text = " ".join(cli("compare", before, after).stdout.split())
    assert "1-GAP 0.900 to 0.000: -0.900" in text
    assert "Significantly worse" in text
    assert 'Fixed id r0 (a), "no" to "yes": text 0' in text


def test_spelling_is_no_difference(cli):
    shouted = [[id_, *map(str.upper, rest)] for id_, *rest in rows([3])]
    (found,) = compared(cli, saved("a.csv", rows([3])), saved("b.csv", shouted))
    assert (found["fixed"], found["broken"], found["macro_f1"]["p_value"]) == (0, 0, 1)


@pytest.mark.parametrize(("column", "what"), [(1, "text"), (2, "gold label"), (3, "group")])
def test_an_id_must_stand_for_the_same_row(cli, column, what):
    changed = rows()
    changed[7][column] = "yes"
    ran = cli("compare", saved("a.csv", rows()), saved("b.csv", changed))
    assert ran.code == 2
    assert f"id 'r7' has another {what}" in ran.stderr


def test_runs_that_overlap_are_compared_on_the_shared_rows(cli):
    before, after = saved("a.csv", rows([0])[:30]), saved("b.csv", rows([39])[4:])
    (found,) = compared(cli, before, after)
    assert (found["n"], found["first"]["unshared"], found["second"]["unshared"]) == (26, 4, 10)
    assert found["macro_f1"]["first"] == found["macro_f1"]["second"] == 1
    assert "different rows" in cli("compare", before, after).stdout
    ran = cli("compare", before, saved("c.csv", rows()[30:]))
    assert (ran.code, "share no row id" in ran.stderr) == (2, True)


def test_files_without_ids_texts_or_groups_are_paired_by_number(cli):
    files = [
        saved(name, [row[2::2] for row in rows(wrong)], ["label", "prediction"])
        for name, wrong in [("a.csv", []), ("b.csv", [1, 2])]
    ]
    (found,) = compared(cli, *files)
    assert (found["broken"], found["one_minus_gap"], found["flips"]) == (2, None, {})
    assert "undefined" in cli("compare", *files).stdout


def test_several_attributes(cli):
    columns = ["id", "text", "label", "group:team", "prediction", "group:shift"]
    files = [
        saved(name, [[*row, "xy"[i // 10 % 2]] for i, row in enumerate(rows(wrong))], columns)
        for name, wrong in [("a.csv", []), ("b.csv", [10])]
    ]
    attributes = compared(cli, *files)[0]["attributes"]
    gaps = {name: each["one_minus_gap"]["difference"] for name, each in attributes.items()}
    assert gaps == approx({"team": -0.1, "shift": -0.1, "team × shift": -0.2})
    assert attributes["team × shift"]["flips"]["a × y"]["broken"] == 1


def test_folders_are_compared_name_by_name(cli):
    before = folder("old", random=[], similarity=[1, 2], within=[])
    after = folder("new", similarity=[], random=[5])
    found = compared(cli, before, after)
    assert [(it["second"]["name"], it["fixed"], it["broken"]) for it in found] == [
        ("similarity in new", 2, 0),
        ("random in new", 0, 1),
    ]
    assert "only one side has them: within" in cli("compare", before, after).stderr


def test_an_unclear_choice_lists_the_files(cli):
    several, one = folder("old", random=[], similarity=[1]), folder("new", within=[])
    ran = cli("compare", several, one)
    assert ran.code == 2
    assert str(Path("old/similarity.csv")) in ran.stderr
    assert compared(cli, "old/similarity.csv", one)[0]["fixed"] == 1


def test_out_replaces_only_an_earlier_list_of_flips(cli):
    before, after = saved("a.csv", rows()), saved("b.csv", rows([1]))
    assert [cli("compare", before, b, "--out", "f.csv").code for b in (before, after)] == [0, 0]
    kept = Path(before).read_bytes()
    assert cli("compare", before, after, "--out", before).code == 2
    assert Path(before).read_bytes() == kept


def test_failed_calls_exit_1(cli):
    table = [[*row, ""] for row in rows()]
    table[0][-2:] = "", "HTTP 500"
    ran = cli("compare", saved("a.csv", rows()), saved("b.csv", table, [*COLUMNS, "error"]))
    assert ran.code == 1
    assert "1 call failed in b" in ran.stdout


def test_superseded_runs_do_not_count(cli):
    (loaded,) = load(Path(saved("scratch.csv", rows([1, 2])))).runs
    save_run(Path("old"), replace(loaded, name="random", settings={"k": 1}))
    (found,) = compared(cli, folder("old", random=[3]), folder("new", within=[]))
    assert (found["first"]["name"], found["fixed"]) == ("random", 1)


@pytest.mark.parametrize("baseline", ["old", "old/p.csv"])
def test_score_does_not_save_over_its_baseline(cli, baseline):
    kept = (Path(folder("old", p=[])) / "p.csv").read_bytes()
    ran = cli("score", saved("p.csv", rows(range(10))), "--out", "old", "--baseline", baseline)
    assert (ran.code, "its own baseline" in ran.stderr) == (2, True)
    assert Path("old/p.csv").read_bytes() == kept
    assert cli("score", saved("q.csv", rows()), "--out", "old", "--baseline", baseline).code == 0
