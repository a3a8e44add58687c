"""A finding survives a slip in the data, and no figure says more than the rows do."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest
from support import dialects
from support.ledger import label, prediction
from support.project import write_project
from support.proxy import unused_url, write_config
from support.upstream import Upstream

from fairshot_core.config import load_config
from fairshot_core.tables import read_table, write_table
from fairshot_proxy.ledger import writes
from fairshot_proxy.ledger.store import Ledger

OTHER = {"billing": "refund", "refund": "billing"}
TYPO = ("refund", "billing", "femal")


def rows_with(hits, size=100):
    """`hits` gives each group's right answers on "refund". On "billing" all have nine in ten."""
    return [
        (gold, gold if n < (right if gold == "refund" else 0.9 * size) else OTHER[gold], group)
        for group, right in hits.items()
        for gold in OTHER
        for n in range(size)
    ]


def scored(name, rows):
    write_table(Path(name), ("label", "prediction", "group"), rows)
    return name


def prose(text):
    return " ".join(text.split())


def test_one_mistyped_group_leaves_the_finding_standing(cli):
    file = scored("run.csv", [*rows_with({"male": 98, "female": 58}), TYPO])
    ran = cli("score", file, "--out", "run", "--max-gap", 0.1)
    assert '0.400, on "refund": male 0.980 against female 0.580' in prose(ran.stdout)
    assert '"femal" (1 row) is too small to judge, and may be mistyped' in prose(ran.stdout)
    assert 'It is 0.400 on "refund", male against female. The group "femal"' in ran.stderr
    report = Path("run/report.md").read_text(encoding="utf-8")
    assert "“female” are served worse: of 100 that should get “refund”, 42 get" in report
    assert "“femal” (1 row)" in report
    [run] = json.loads(cli("score", file, "--json").stdout)["runs"]
    assert run["one_minus_gap"] == pytest.approx(0.02)
    assert run["without_strays"]["one_minus_gap"] == pytest.approx(0.6)
    assert (run["stray_groups"], run["verdict"]) == ({"femal": 1}, "exceeds-tolerance")


def test_a_small_group_that_proves_a_gap_is_no_stray(cli):
    rows = [*rows_with({"male": 98, "female": 98}), *[("refund", "billing", "other")] * 9]
    [run] = json.loads(cli("score", scored("run.csv", rows), "--json").stdout)["runs"]
    assert (run["stray_groups"], run["leading_gap"]["lowest"]) == ({}, "other")


def test_one_mistyped_group_hides_no_worsening_from_a_baseline(cli):
    before = scored("before.csv", [*rows_with({"male": 80, "female": 80}), TYPO])
    after = scored("after.csv", [*rows_with({"male": 82, "female": 62}), TYPO])
    checks = json.loads(cli("score", after, "--baseline", before, "--json").stdout)["gates"][
        "checks"
    ]
    assert {check["gate"]: check["status"] for check in checks}["baseline-gap"] == "failed"


def test_one_mistyped_group_has_no_say_in_tuning(cli, monkeypatch):
    with Upstream() as upstream:
        dialects.write_project(
            upstream,
            monkeypatch,
            says=lambda gold, *_: gold,
            task='strategy = "zero-shot"',
            pool=36,
            dev=60,
        )
        rows = [list(row) for row in read_table(Path("dev.csv")).rows]
        for row in rows[:3]:  # So that one is left for the search, whichever are held out.
            row[2:] = [{"kind": "rude", "rude": "kind"}[row[2]], "suoth"]
        write_table(Path("dev.csv"), dialects.COLUMNS, rows)
        command = ("tune", "posts", "dev.csv", "--refit", "--budget", 100)
        assert "too few rows of 'suoth'" in prose(cli(*command).stdout)
    [record] = Path(".fairshot").rglob("tuning.json")
    plain = json.loads(record.read_bytes())["search"]["finalists"][0]
    assert plain["unevenness"] == pytest.approx(0, abs=1e-6)


def test_no_estimate_lies_outside_its_interval(cli):
    """Sixteen groups with equal recalls, which every resample and few repeats pull apart."""
    even = rows_with(dict.fromkeys("abcdefghijklmnop", 8), size=10)
    worse = rows_with(dict.fromkeys("abcdefghijklmnop", 8) | {"a": 2}, size=10)
    first, second = scored("even.csv", even), scored("worse.csv", worse)
    printed = prose(
        cli("score", first, "--out", "run").stdout + cli("compare", first, second).stdout
    )
    shown = re.findall(r"([-+]?[\d.]+) \(95% interval (\S+) to ([-+\d.]+)\)", printed)
    assert len(shown) == 4
    assert all(float(low) <= float(value) <= float(high) for value, low, high in shown)
    table = read_table(Path("run/report.csv"))
    summary = dict(zip(table.columns, table.rows[0], strict=True))
    assert float(summary["one_minus_gap"]) == float(summary["one_minus_gap_high"]) == 1
    assert float(summary["one_minus_gap_bootstrap_high"]) < 0.8
    assert "Paper's bootstrap" in printed


@pytest.mark.parametrize("strategy", ["random", "similarity", "representative"])
def test_a_row_of_the_pool_is_replayed_without_its_near_copies(cli, strategy):
    things = ("garden lamp", "winter coat", "phone bill", "gym membership", "hotel deposit")
    wishes = ("Kindly look into the {} for me", "{}: what happened there, exactly?")
    pool = [
        (f"{number}-{copy}", f"{thing} {wishes[number % 2].format(thing[::-1])}{ending}", gold)
        for number, (thing, gold) in enumerate(zip(things, [*OTHER] * 3, strict=False))
        for copy, ending in enumerate(["", "!!", " thx"])
    ]
    with Upstream() as upstream:
        write_project(upstream, 'retrieval = "lexical"')
        write_table(Path("pool.csv"), ("id", "text", "label"), pool)
        assert cli("eval", "tickets", "--strategy", strategy, "--out", "run").code == 0
    table = read_table(Path(f"run/{strategy}.csv"))
    for row in table.rows:
        shots = json.loads(row[table.find("shots")])
        assert len(shots) == 4
        assert row[0][0] not in {shot[0] for shot in shots}


def audited(cli, tmp_path, rows, *flags):
    """`rows` have a prediction's fields, and perhaps its `gold` label."""
    config = write_config(tmp_path, unused_url())
    made = [prediction(**{k: v for k, v in row.items() if k != "gold"}) for row in rows]
    judged = [
        label(each, row["gold"]) for each, row in zip(made, rows, strict=True) if "gold" in row
    ]
    with closing(Ledger(load_config(config))) as ledger:
        writes.add_predictions(ledger, made)
        writes.add_feedback(ledger, judged)
    ran = cli("audit", "tickets", "--out", "audit", *flags)
    assert ran.code == 0, ran.stderr
    return json.loads(Path("audit/audit.json").read_bytes())["runs"][0], prose(ran.stdout)


def live(rows):
    return [{"gold": gold, "label": said, "groups": {"group": group}} for gold, said, group in rows]


@pytest.mark.parametrize("said", ["refund", "billing"])
def test_a_mistyped_group_is_not_the_reference_of_an_audit(cli, tmp_path, said):
    rows = live([*rows_with({"male": 90, "female": 50}), (OTHER[said], said, "femal")])
    run, printed = audited(cli, tmp_path, rows, "--favourable", "refund")
    ratios = run["selection"]["group"]["labels"]["refund"]
    # 90 + 10 of 200 were given the label, and 50 + 10.
    assert (ratios["male"]["impact_ratio"], ratios["female"]["impact_ratio"]) == (1, 0.6)
    assert "The lowest impact ratio for “refund” is 0.600, for “female”" in printed
    assert "50 get “billing” instead, against 10 of 100 texts in the group “male”" in printed
    assert "“femal” (1 row) is too small to judge" in printed


def test_complaints_are_no_finding_in_an_audit(cli, tmp_path):
    rows = live(rows_with({"calm": 80, "loud": 80}))
    for row in rows:
        if row["groups"]["group"] == "loud" and row["gold"] == row["label"]:
            del row["gold"]
    run, printed = audited(cli, tmp_path, rows)
    assert (run["verdict"], run["gap_bounds"]) == ("inconclusive", [0, 1])
    assert run["basis"] == {"group": {"calm": "all", "loud": "volunteered"}}
    assert (
        "people chose which decisions to check for “loud”" in printed
        and "fairshot review" in printed
    )


@pytest.mark.parametrize(
    ("outcome", "kind", "verdict"),
    [("error", "Failed", "inconclusive"), ("filtered", "Filtered", "exceeds-tolerance")],
)
def test_an_audit_says_how_much_of_a_gap_got_no_answer(cli, tmp_path, outcome, kind, verdict):
    lost = {"gold": "refund", "label": None, "outcome": outcome, "groups": {"group": "b"}}
    rows = [*live(rows_with({"a": 80, "b": 80})), *[lost] * 100]
    run, printed = audited(cli, tmp_path, rows, "--favourable", "refund")
    assert f"{kind} calls make up 40.0 points of the gap of 40.0 points on “refund”" in printed
    assert "Without failed and filtered calls that ratio is 1.000" in printed
    assert (run["verdict"], run["unparsed"], run["traffic"]["unparsed"]) == (verdict, 0, 0)
    assert run["filtered"] == run["traffic"]["filtered"] == 100 * (outcome == "filtered")
