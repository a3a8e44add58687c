"""The ledger and its secret, and what refers to them: reply ids, review sheets and audits.

Each ticket of test.csv was sent once, then one text with no group, and one that was erased. The six
English tickets have feedback, and the German ones' labels wait in review.xlsx.
"""

import hmac
import json
from pathlib import Path

import pytest
from formats.scenario import PERIOD, TICKETS, assert_figures_of_the_answers, fields_of, rows_of
from support.proxy import running

from fairshot_core.tables import read_table

AUDIT = ("audit", "tickets", *PERIOD, "--favourable", "refund")


@pytest.fixture
def ids(stored):
    return json.loads(Path("reply-ids.json").read_bytes())


def signed(version, id):
    """`id` under another version, as a release with the same secret would sign it."""
    payload = bytes([version]) + bytes.fromhex(id.removeprefix("fs-"))[1:-10]
    signature = hmac.digest(Path("state/secret").read_bytes(), b"id\0" + payload, "sha256")
    return "fs-" + (payload + signature[:10]).hex()


def test_the_ledger_exports_every_row(cli, ids):
    assert cli("ledger", "export", "tickets", "--out", "rows.csv").code == 0
    table = read_table(Path("rows.csv"))
    *rows, ungrouped = (dict(zip(table.columns, row, strict=True)) for row in table.rows)
    columns = ("id", "reference", "text", "label", "group.language", "group.plan")
    assert [[row[name] for name in columns] for row in rows] == [
        [ids[id], id, text, label if language == "en" else "", language, plan]
        for id, text, label, language, plan in map(dict.values, TICKETS)
    ]
    assert [row["outcome"] for row in rows] == ["ok"] * 8 + ["unparsed", "ok", "ok", "error"]
    assert (ungrouped["text"], ungrouped["prediction"]) == ("What do I owe?", "refund")


def test_a_text_keeps_its_hash_and_its_set_up(cli, upstream, stored):
    """Or a text that comes before and after an upgrade would count twice."""
    with running(stored / "fairshot.toml") as proxy:
        proxy.account("WHAT  do I owe?")
    assert cli("ledger", "export", "tickets", "--out", "rows.csv").code == 0
    *_, before, after = rows_of("rows.csv")
    expected = hmac.digest(Path("state/secret").read_bytes(), b"text\0what do i owe?", "sha256")
    assert before["text_hash"] == after["text_hash"] == expected[:16].hex()
    assert before["setup"] == after["setup"]


def test_stored_ids_take_feedback(upstream, stored, ids):
    with running(stored / "fairshot.toml") as proxy:

        def status(id):
            return proxy.feedback({"id": id, "label": "refund"}).status_code

        assert [status(ids[name]) for name in ("t10", "t12", "responses")] == [200] * 3
        assert status(ids["erased"]) == 404
        assert [status(signed(version, ids["t10"])) for version in (1, 2)] == [200, 404]
        recall = {
            (it.labels["group"], it.labels["label"]): it.value
            for it in proxy.samples("fairshot_group_recall", attribute="language")
        }
        assert proxy.metric("fairshot_ledger_secret_mismatch") == 0
    english = {("en", "billing"): 1, ("en", "refund"): 2 / 3}
    assert recall == pytest.approx(english | {("de", "refund"): 1 / 2})


def test_a_review_sheet_is_taken_in(stored, printed):
    taken = printed("feedback", "review.xlsx")
    assert (taken["stored"], taken["unmatched"], taken["unlabelled"]) == (6, 0, 7)
    assert_figures_of_the_answers(printed(*AUDIT)["runs"][0])
    [sampled] = printed(*AUDIT, "--sampled", "--attribute", "language")["runs"]
    assert (sampled["n"], list(sampled["recall"]["refund"])) == (6, ["de"])


def test_an_audit_can_be_made_again_with_all_that_it_had(stored, printed):
    earlier = json.loads(Path("audit/audit.json").read_bytes())
    tables = {name: rows_of(Path("audit", name))[0] for name in ("selection.csv", "report.csv")}
    again = printed(*AUDIT, "--out", "audit")
    assert fields_of(earlier) <= fields_of(again)
    for name, row in tables.items():
        assert set(row) <= set(rows_of(Path("audit", name))[0])
    for [run] in (earlier["runs"], again["runs"]):
        assert (run["traffic"]["predictions"], run["coverage"]["with_feedback"]) == (13, 6)
        selection = run["selection"]["language"]
        german, english = (selection["labels"]["refund"][it] for it in ("de", "en"))
        assert (selection["unknown"], german["selected"], english["selected"]) == (1, 1, 2)
        assert german["impact_ratio"] == pytest.approx(1 / 2)


@pytest.mark.parametrize(
    ("record", "message"),
    [('{"schema": 2}', "Upgrade Fairshot"), ('{"advisories": []}', "would replace")],
    ids=["a later release's", "another program's"],
)
def test_only_an_audit_that_it_knows_is_replaced(cli, stored, record, message):
    Path("audit/audit.json").write_text(record, encoding="utf-8")
    ran = cli(*AUDIT, "--out", "audit")
    assert ran.code == 2
    assert message in ran.stderr
    assert Path("audit/audit.json").read_text(encoding="utf-8") == record
