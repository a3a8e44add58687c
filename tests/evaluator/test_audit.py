"""An audit's figures and words, from rows made by hand."""

import csv
import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from fairshot_core.errors import ConfigError, InputError
from fairshot_core.stats import Scoring
from fairshot_evaluator.audit.folder import audit_as_json, save_audit
from fairshot_evaluator.audit.measurement import AuditScope, audit
from fairshot_evaluator.audit.report import audit_report
from fairshot_evaluator.audit.traffic import AuditPeriod, AuditTraffic, PredictionKind
from fairshot_evaluator.reports.terminal import as_text

NOW = datetime(2026, 4, 10, 12, tzinfo=UTC)


def row(said, gold=None, *, text=None, setup="aa11", by=(), failed=False, **groups):
    pairs = tuple(sorted(groups.items()))
    return text, PredictionKind(setup, "random", "main", pairs, said, failed, gold, by)


def rows(yes, of, **fields):
    return [row("yes", **fields)] * yes + [row("no", **fields)] * (of - yes)


def audited(made, **options):
    timed = [(1e9 + n, text or str(n), None, kind) for n, (text, kind) in enumerate(made)]
    period = AuditPeriod(NOW - timedelta(days=1), NOW)
    scope = AuditScope(
        task="jobs", period=period, scoring=Scoring(), labels=("yes", "no"), **options
    )
    return audit(AuditTraffic.of(timed), scope)


def first_run(made, **options):
    return audit_as_json(audited(made, **options))["runs"][0]


def words(made, tmp_path, **options):
    """The Markdown report. The other forms must at least be made."""
    result = audited(made, **options)
    assert "Audit of jobs" in as_text(audit_report(result), 80).plain
    return save_audit(result, tmp_path).with_suffix(".md").read_text(encoding="utf-8")


def period(since=None, until=None):
    chosen = AuditPeriod.chosen(since, until, window=timedelta(days=30), now=NOW)
    return str(chosen).removesuffix(" UTC").replace("2026-", "")


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        (None, None, "03-11 12:00 to 04-10 12:00"),
        ("2026-01-01", "2026-03-31", "01-01 00:00 to 04-01 00:00"),
        ("2026-02-02", "2026-02-02", "02-02 00:00 to 02-03 00:00"),
        (None, "2026-03-31T09:30", "03-01 09:30 to 03-31 09:30"),
        ("2026-04-01T00:00-04:00", "2026-04-02T00:00Z", "04-01 04:00 to 04-02 00:00"),
        ("7d", "12h", "04-03 12:00 to 04-10 00:00"),
    ],
)
def test_periods(since, until, expected):
    assert period(since, until) == expected


@pytest.mark.parametrize(
    ("since", "until", "message"),
    [
        ("last week", None, "--since 'last week' is not a time"),
        (None, "03/04/2026", "--until '03/04/2026' is not a time"),
        ("2026", None, "is not a time"),
        ("1.2.3d", None, "is not a time"),
        ("2027-01-01", None, "before it begins"),
        (None, "9999-12-31", "within the years"),
    ],
)
def test_a_period_that_makes_no_sense_is_refused(since, until, message):
    with pytest.raises(ConfigError, match=message):
        period(since, until)


def test_every_attribute_and_intersection_has_its_own_unknowns():
    made = [
        *rows(3, 4, sex="f", race="x", age="old"),
        *rows(1, 4, sex="f", race="y"),
        *rows(1, 1, sex="m"),
        row("yes", sex="M"),
        row("yes"),
    ]
    selection = first_run(made, pool_attributes=("Sex", "race"))["selection"]
    assert {name: each["unknown"] for name, each in selection.items()} == {
        **{"sex": 1, "race": 3, "age": 7},
        **{"sex × race": 3, "sex × age": 7, "race × age": 7, "sex × race × age": 7},
    }
    assert selection["sex"]["labels"]["yes"]["f"]["impact_ratio"] == 0.5
    assert selection["sex × race"]["labels"]["yes"]["f × y"]["impact_ratio"] == 1 / 3
    assert list(first_run(made, attributes=("RACE",))["selection"]) == ["race"]


def test_several_favourable_labels_count_as_one():
    made = [row(said, sex="f") for said in ("yes", "maybe", "no", None)]
    labels = first_run(made, favourable=("YES", "maybe"))["selection"]["sex"]["labels"]
    assert list(labels) == ["yes or maybe"]
    assert labels["yes or maybe"]["f"]["selection_rate"] == 0.5


def test_recall_counts_a_text_once_for_each_group_by_its_latest_gold_label():
    made = [
        row("no", "yes", text="same", sex="f", race="x"),
        row("yes", "yes", text="same", sex="f", race="y"),
        row("no", text="same", sex="f", race="y"),
        row(None, "yes", failed=True, sex="m", race="x"),
    ]
    run = first_run(made, pool_attributes=("sex",))
    assert (run["n"], run["errors"], run["repeats"], run["traffic"]["predictions"]) == (3, 1, 1, 4)
    assert run["recall"]["yes"]["f"] == {"recall": 1, "support": 1, "errors": 0, "unparsed": 0}
    assert run["recall"]["yes"]["m"] == {"recall": 0, "support": 1, "errors": 1, "unparsed": 0}
    assert run["attributes"]["race"]["recall"]["yes"]["x"]["support"] == 2
    assert run["selection"]["sex"]["labels"]["yes"]["f"]["predictions"] == 3


def test_a_sample_speaks_only_for_the_attribute_that_it_was_drawn_by(tmp_path):
    sampled = rows(9, 10, gold="yes", by=("sex",), sex="f", race="x")
    made = [*sampled, *rows(0, 10, gold="yes", sex="f", race="x"), *rows(5, 5, sex="f", race="x")]
    assert first_run(made)["recall"]["yes"]["x"]["recall"] == 0.45
    assert "100.0% of that feedback reports a mistake, against 10.0%" in words(made, tmp_path)

    run = first_run(made, sampled_only=True)
    recall = {name: each["recall"].get("yes") for name, each in run["attributes"].items()}
    assert recall["race"] is None
    assert recall["sex"]["f"]["recall"] == recall["race × sex"]["x × f"]["recall"] == 0.9
    assert run["selection"]["sex"]["labels"]["yes"]["f"]["predictions"] == 25
    report = words(made, tmp_path, sampled_only=True)
    assert "feedback for 10 of 25 predictions (40.0%), all from random samples" in report
    assert "No sample was drawn by race" in report


def test_a_sample_takes_the_place_of_complaints():
    sample = rows(9, 10, gold="yes", by=("sex",), sex="f")
    made = [*sample, *rows(0, 10, gold="yes", sex="f"), *rows(80, 80, sex="f")]
    for all_feedback, recall, basis in [(False, 0.9, "sample"), (True, 0.45, "volunteered")]:
        run = first_run(made, all_feedback=all_feedback)
        assert (run["recall"]["yes"]["f"]["recall"], run["basis"]["sex"]["f"]) == (recall, basis)


def test_set_ups_stand_side_by_side_after_the_whole(tmp_path):
    made = [*rows(1, 4, gold="yes", group="a"), *rows(3, 4, gold="yes", group="a", setup="ab22")]
    runs = audit_as_json(audited(made))["runs"]
    recalls = [(run["name"], run["recall"]["yes"]["a"]["recall"]) for run in runs]
    assert recalls == [("jobs", 0.5), ("aa11", 0.25), ("ab22", 0.75)]
    assert "Set-ups saw different texts" in words(made, tmp_path)
    (only,) = audit_as_json(audited(made, setups=("AB",)))["runs"]
    assert (only["traffic"]["setups"], only["recall"]["yes"]["a"]["recall"]) == (["ab22"], 0.75)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setups": ("a",)}, "Several set-ups begin with 'a'. Choose from: aa11, ab22"),
        ({"setups": ("ff",)}, "No set-up in this period begins with 'ff'"),
        ({"favourable": ("yess",)}, "Did you mean 'yes'"),
        ({"attributes": ("sex",)}, "Unknown attribute 'sex'"),
        ({}, "up to 8 attributes, and there are 9"),
    ],
)
def test_a_wrong_choice_names_the_right_ones(options, message):
    with pytest.raises(ConfigError, match=message):
        audited([row("yes"), row("no", setup="ab22", **dict.fromkeys("abcdefghi", "x"))], **options)


@pytest.mark.parametrize(
    ("selected", "of", "expected"),
    [
        ((200, 500), 1000, "is 0.400, for “a” .*; the ratio is clearly below four fifths for “a”"),
        ((2, 5), 10, "is 0.400, for “a” .*; these predictions cannot tell"),
        ((490, 500), 1000, "is 0.980, for “a” .*; every ratio is clearly at or above four fifths"),
        ((1999, 2499), 2500, "is 0.799,"),
        ((0, 0), 10, "There is no impact ratio"),
    ],
)
def test_the_finding_goes_by_the_bounds(tmp_path, selected, of, expected):
    made = [*rows(selected[0], of, group="a"), *rows(selected[1], of, group="b")]
    assert re.search(expected, words(made, tmp_path, favourable=("yes",)))


def test_the_summary_names_the_attribute_and_what_is_unknown(tmp_path):
    made = [
        *rows(100, 500, veteran="no", disabled="yes"),
        *rows(400, 500, disabled="no"),
        *rows(400, 500, veteran="yes", disabled="no"),
        *rows(500, 500, veteran="no", disabled="no"),
    ]
    report = words(made, tmp_path, favourable=("yes",))
    assert "four fifths for “yes” by disabled" in report
    assert "Unknown, among 2,000 predictions: veteran for 500." in report


def test_an_all_clear_says_who_was_left_out(tmp_path):
    made = [*rows(900, 1000, group="a"), *rows(900, 1000, group="b"), *rows(0, 30, group="c")]
    report = words(made, tmp_path, favourable=("yes",), exclude_small=True)
    assert "at or above four fifths, but small categories were left out" in report


def test_without_a_favourable_label_every_label_is_shown_and_none_is_marked(tmp_path):
    report = words([*rows(1, 20, group="a"), *rows(19, 20, group="b")], tmp_path)
    assert "Given “yes”" in report and "Given “no”" in report
    assert "▼" not in report
    assert "do not show compliance with any law" in report


def test_a_small_category_that_sets_the_standard_is_pointed_out(tmp_path):
    made = [*rows(500, 1000, group="a"), *rows(500, 1000, group="b"), *rows(30, 30, group="c")]
    assert "every ratio rests on it" in words(made, tmp_path, favourable=("yes",))
    report = words(made, tmp_path, favourable=("yes",), exclude_small=True)
    assert "The lowest impact ratio for “yes” is 1.000" in report


def test_without_feedback_the_favourable_label_leads():
    made = rows(60, 100, sex="m") + rows(45, 300, sex="f")
    finding, certainty, step = audit_report(audited(made, favourable=("yes",))).headline
    assert finding.endswith(
        "15 of 100 texts with sex “f” get it, against 60 of 100 texts with sex “m”."
    )
    assert certainty.startswith("That is more than chance (45 of 300 against 60 of 100)")
    assert "`fairshot review jobs`" in step


def test_every_model_is_named_at_the_top():
    names = {"a": "gpt-4, 3 Mar 2026 14:05", "b": "tiny, 4 Mar 2026 09:00 (versions 1, 2)"}
    result = audited([row("yes", setup="a"), row("no", setup="b")], setup_names=names)
    assert audit_report(result).subtitle.endswith("2 set-ups of gpt-4 and tiny")


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ([], "no text was classified in this period"),
        ([row("yes", group="a")], "no person’s label to hold against the 1 decision"),
        ([row("yes", "yes"), row("no", "no", setup="b")], "no text has a group"),
        ([row("yes", "yes"), row("no", group="a", setup="b")], "No feedback has a known group"),
    ],
)
def test_what_is_missing_is_said(tmp_path, made, expected):
    assert expected in words(made, tmp_path, favourable=("yes",))
    run = json.loads((tmp_path / "audit.json").read_text())["runs"][0]
    assert (run["verdict"], run["one_minus_gap"]) == (None, None)


def test_a_group_without_feedback_is_named_beside_the_verdict(tmp_path):
    made = [row("yes", "yes", sex="f"), row("yes", "yes", sex="m"), row("no", sex="x")]
    assert "The verdict by sex says nothing of “x”" in words(made, tmp_path)


def test_failed_calls_are_misses_but_no_evidence_of_bias(tmp_path):
    made = [
        *(it for group in "ab" for it in rows(0, 100, gold="no", group=group)),
        *rows(100, 100, gold="yes", group="a"),
        *rows(50, 50, gold="yes", group="b"),
        *[row(None, "yes", failed=True, group="b")] * 50,
    ]
    report = words(made, tmp_path)
    assert "Failed calls make up 50.0 points of the gap of 50.0 points on “yes”" in report
    assert "**Verdict:** Within tolerance" in report


def test_names_stay_text_and_the_spreadsheet_has_every_category(tmp_path):
    odd = ["<script>alert(1)</script>", "=1+1", "\x1b[2J"]
    made = [row("yes", "yes", group=group) for group in [*odd * 2, *map(str, range(70))]]
    result = audited([*made, row("no")], favourable=("yes",))
    html = save_audit(result, tmp_path).read_text(encoding="utf-8")
    assert "<script>" not in html and "&lt;script&gt;" in html
    assert "Showing the largest 60 of 73" in html
    assert "\x1b" not in as_text(audit_report(result), 80).plain
    with (tmp_path / "selection.csv").open(encoding="utf-8-sig", newline="") as file:
        saved = {each["group"]: each for each in csv.DictReader(file)}
    assert len(saved) == 74
    assert (saved["'=1+1"]["selected"], saved["'=1+1"]["impact_ratio"]) == ("2", "1.0")
    assert (saved[""]["predictions"], saved[""]["selection_rate"]) == ("1", "")


def test_only_an_earlier_audit_is_replaced(tmp_path):
    (tmp_path / "report.html").write_text("an evaluation's")
    with pytest.raises(InputError, match="would replace"):
        save_audit(audited([]), tmp_path)
    assert (tmp_path / "report.html").read_text() == "an evaluation's"
