"""Formats that came after the first release, on top of what that release stored."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from support.proxy import running

from fairshot_core.learned import read_learned
from fairshot_selectors.decision.certification import read_certification
from fairshot_selectors.decision.rule import BackendAnswer, fingerprint, read_rule

ADDED = Path(__file__).with_name("added-in-0.2.0")


def test_a_sealed_id_still_leads_to_the_backends_response(stored, upstream, monkeypatch):
    sealed = json.loads((ADDED / "sealed-id.json").read_bytes())
    monkeypatch.setenv("FAIRSHOT_API_KEYS", sealed["key"])
    with running(stored / "fairshot.toml") as proxy:
        headers = {"authorization": f"Bearer {sealed['key']}"}
        body = {"input": "And then?", "previous_response_id": sealed["id"]}
        proxy.http.post(f"{proxy.url}/responses", json=body, headers=headers)
    assert upstream.received[0].body["previous_response_id"] == sealed["backend_id"]


@pytest.mark.parametrize(("added", "code"), [("", 0), ("typed\n", 2)])
def test_a_checksum_tells_an_untouched_output_from_an_edited_one(cli, stored, added, code):
    shutil.copy(ADDED / ".out.csv.sha256", stored)
    Path("out.csv").write_text(f"id,text\n1,Hello\n{added}", encoding="utf-8")
    assert cli("ledger", "export", "tickets", "--out", "out.csv").code == code


@pytest.mark.parametrize(
    ("answer", "lead"),
    [
        (BackendAnswer("billing"), 2 - math.log(1 + 3)),
        (BackendAnswer("billing", {"billing": 0.799, "refund": 0.199}), 0.5 * math.log(4)),
        (BackendAnswer(None, mentions=("refund", "billing")), -1),
    ],
)
def test_a_rule_of_format_2_decides_as_it_did(answer, lead):
    rule = read_rule(ADDED / "format-2.rule")
    assert (rule.prompt, rule.reweigh) == ("0123456789abcdef", False)
    assert fingerprint(rule) == safe_open(ADDED / "format-2.rule", "numpy").metadata()["checksum"]
    # The vote, the two probes and the offsets put billing ahead by -0.5 + 2 - 1 + 0.5.
    found = rule.probabilities(answer, [[-2, -1], [1, -1], [-2, 2]])
    assert math.log(found["billing"] / found["refund"]) == pytest.approx(lead + 1)


def test_a_rule_with_a_cascade_opens_whole_and_so_do_its_rows():
    rule, kept = read_rule(ADDED / "cascade.rule"), read_certification(ADDED / "cascade.rows")
    assert (rule.embedder, kept.rule) == ("fake", fingerprint(rule))
    assert (rule.cascade.threshold, rule.cascade.max_group_loss) == (0.9, 0.05)
    assert (rule.cascade.disagreement("group", "es"), rule.cascade.disagreement()) == (0.2, 0.1)
    # A slope of 2 turns odds of 3 into 9, and the offsets halve those.
    shares = {"billing": 0.75, "refund": 0.25}
    assert rule.confidence(BackendAnswer("billing"), shares, "billing") == pytest.approx(4.5 / 5.5)
    assert rule.pool_alone.probe_scores(np.array([[[1, -1], [2, -2]]])).tolist() == [[2, -2]]
    asked, unasked = kept.rows
    assert (asked.text, asked.groups, asked.answer.label) == (
        "¿Y mi dinero?",
        {"group": "es"},
        "refund",
    )
    assert (asked.judge, asked.shots, unasked.judge, unasked.answer) == (1, "ab12", 0, None)
    assert kept.judges[asked.judge].as_rule().pool_alone == rule.pool_alone


def test_a_multi_label_rule_decides_as_it_did_and_is_of_a_format_of_its_own():
    rule, kept = read_rule(ADDED / "multi-label.rule"), ADDED / "multi-label.rows"
    assert safe_open(ADDED / "multi-label.rule", "numpy").metadata()["version"] == "3"
    assert json.loads(kept.read_bytes())["version"] == 2
    # A yes from the backend adds 2 to the probes' sum, and each offset takes 1 from it.
    said = BackendAnswer("spam")
    found = rule.probabilities(said, [[0, 0], [0.5, -0.25], [1.5, -0.75]])
    assert found == pytest.approx({"hate": 1 / (1 + math.exp(-1)), "spam": 0.5})
    assert rule.label_for(found) == "hate;spam"
    # The calibration makes the two labels 1/2 and 1/(1 + e) likely.
    assert rule.confidence(said, found, "hate;spam") == pytest.approx(0.5 / (1 + math.e))
    [row] = read_certification(kept).rows
    assert (row.label, row.answer.label, row.missed) == ("", "spam", ("spam",))
    assert read_certification(kept).rule == fingerprint(rule)


def test_what_was_learned_still_tells_people_from_models():
    learned = read_learned(ADDED / "tickets.learned")
    assert [(row.text, row.labelled_by, row.model, row.groups) for row in learned.rows] == [
        ("¿Y mi dinero?", "person", "", {"group": "es"}),
        ("Charged twice", "model", "a-model", {}),
    ]
    assert learned.removed == ("0" * 32,)
    rule, kept = read_rule(ADDED / "agreement.rule"), read_certification(ADDED / "agreement.rows")
    assert (rule.cascade.by_agreement, kept.rule) == (True, fingerprint(rule))
    assert (kept.labelled_by, kept.rows[0].reply) == ("model", "fs-02")


def test_a_history_still_lists_and_restores(cli, tmp_path):
    shutil.copytree(ADDED / "history", tmp_path / ".fairshot" / "history")
    Path("fairshot.toml").write_text("", encoding="utf-8")
    listed = json.loads(cli("history", "tickets", "--json").stdout)["versions"]
    assert [(each["command"], each["pool_rows"]) for each in listed] == [
        ("init", 0),
        ("pool add", 2),
    ]
    assert cli("rollback", "tickets", "2").code == 0
    assert "Money back,refund" in Path("tickets-pool.csv").read_text(encoding="utf-8")
    assert (
        json.loads(cli("history", "tickets", "--json").stdout)["versions"][-1]["model"] == "a-model"
    )


def test_a_multi_label_run_opens_whole(cli):
    folder = ADDED / "multi-label-run"
    manifest = json.loads((folder / "run.json").read_bytes())
    assert manifest["version"] == 2  # 0.1.0 refuses it, where it would take each set for a label.
    (run,) = json.loads(cli("score", folder / "posts.csv", "--json").stdout)["runs"]
    assert (run["n"], run["unparsed"], run["errors"], run["exact_match"]) == (5, 1, 1, 0.2)
    assert run["macro_f1"] == pytest.approx((0 + 2 / 3) / 2)
    assert run["recall"] == manifest["runs"]["posts.csv"]["figures"]["recall"]


def test_a_run_with_a_derived_attribute_opens_whole(cli):
    (run,) = json.loads(cli("score", ADDED / "derived-run" / "posts.csv", "--json").stdout)["runs"]
    assert (list(run["attributes"]), run["derived"]) == (["group", "language"], ["language"])
    assert run["attributes"]["language"]["recall"]["refund"]["German"]["recall"] == 0.5
