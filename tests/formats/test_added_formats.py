"""Formats that came after the first release, on top of what that release stored."""

import json
import math
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open
from support.proxy import running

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
