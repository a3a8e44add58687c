import json
from pathlib import Path

import pytest
from pytest import approx

from fairshot_evaluator.runs.folder import load

CSV = """label,prediction,group
Spam,spam ,Female
spam,SPAM,female
spam,,male
spam,spam,male
1,1.0,female
1.0,spam,
"""


def write(content):
    Path("p.csv").write_text(content, encoding="utf-8")


def only_run(ran):
    document = json.loads(ran.stdout)
    assert document["schema"] == 1
    (run,) = document["runs"]
    return run


def test_score_needs_no_configuration_and_matches_names_loosely(cli):
    write(CSV)
    ran = cli("score", "p.csv", "--json")
    run = only_run(ran)
    assert (ran.code, ran.stderr) == (0, "")
    assert (run["name"], run["n"], run["unparsed"], run["no_group"]) == ("p", 6, 1, 1)
    assert run["macro_f1"] == approx((6 / 8 + 2 / 3) / 2)
    assert list(run["largest_gap"].values()) == [0.5, "Spam", "Female", "male"]
    assert "0.708 (95% interval" in cli("score", "p.csv").stdout


def test_columns_and_settings_come_from_flags(cli):
    rows = [f"t{i},y,{'y' if i > 1 else ''},{'ab'[i % 2]},{'cd'[i < 9]}" for i in range(16)]
    write("\n".join(["body,gold,guess,sex,age", *rows, rows[-1]]))
    flags = ["score", "p.csv", "--json", "--label-column", "gold", "--prediction-column", "guess"]
    flags += ["--text-column", "body", "--group-column", "sex", "--group-column", "age"]
    run = only_run(cli(*flags, "--tolerance", "0.9"))
    assert list(run["attributes"]) == ["sex", "age", "sex × age"]
    assert (run["repeats"], len(run["small_cells"]), run["verdict"]) == (1, 2, "inconclusive")

    lenient = only_run(cli(*flags, "--tolerance", "0.9", "--min-support", "8", "--seed", "1"))
    assert lenient["verdict"] == "within-tolerance"
    assert lenient["noise_floor"] != run["noise_floor"]


def test_odd_rows_are_reported(cli):
    write("label,prediction,error\nspam,yes,1\n,spam,\nham,,timed out\nham,ham,0\n")
    ran = cli("score", "p.csv", "--json")
    assert (ran.code, only_run(ran)["n"], only_run(ran)["errors"]) == (1, 3, 1)
    assert "p.csv, row 3" in ran.stderr
    assert "not among the gold labels, and count as misses: 'yes'" in ran.stderr


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("label,guess\na,a\n", [], "--prediction-column"),
        ("label,prediction\n", [], "no row with a gold label"),
        (CSV, ["--group-column", "gender"], "no column 'gender'"),
        (CSV, ["--tolerance", "10"], "from 0 to 1"),
        (CSV, ["--tolerance", "nan"], "from 0 to 1"),
    ],
)
def test_bad_input_gives_one_message(cli, content, flags, message):
    write(content)
    ran = cli("score", "p.csv", *flags)
    assert (ran.code, ran.stdout, ran.stderr.count("\n")) == (2, "", 1)
    assert message in ran.stderr


def test_a_false_error_is_no_failed_call(cli):
    write("label,prediction,error\na,,False\na,,0\nb,, none\nb,,timeout\nb,,True\nb,b,\n")
    run = only_run(cli("score", "p.csv", "--json"))
    assert (run["errors"], run["unparsed"]) == (2, 3)


def test_changed_predictions_keep_the_saved_run_as_earlier(cli):
    for content in (CSV, CSV, CSV.replace("spam,,male", "spam,spam,male")):
        write(content)
        cli("score", "p.csv", "--out", "run")
    manifest = json.loads(Path("run/run.json").read_bytes())
    saved = [
        (it["name"], it["earlier"], it["figures"]["unparsed"]) for it in manifest["runs"].values()
    ]
    assert saved == [("p", False, 0), ("p (earlier)", True, 1)]
    assert [run.earlier for run in load(Path("run")).runs] == [False, True]
