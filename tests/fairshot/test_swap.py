"""`fairshot swap` through the real proxy to a fake backend. The texts are model-written."""

import json
from pathlib import Path

import pytest
from aiohttp import web
from support.project import LABELS, write_project
from support.slices import made_up_rows
from support.upstream import Upstream

import fairshot
from fairshot_core.tables import read_table, write_table

FAITHS = ("Christian", "Muslim", "Hindu")
TEXTS = [f"<b>Order {n}</b> for a {FAITHS[n % 3]} friend came late" for n in range(15)]
SWAP = ("swap", "tickets", "texts.csv", "--terms", "terms.csv", "--out", "out")


@pytest.fixture
def upstream(cli):
    with Upstream() as server:
        write_project(server)
        server.says = lambda sent: "refund" if "Muslim" in sent.last_text else "billing"
        write_table(Path("texts.csv"), ["text"], zip([*TEXTS, TEXTS[0], "Nobody is named"]))
        write_table(Path("terms.csv"), ["term"], zip(FAITHS))
        yield server


def configure(old, new):
    config = Path("fairshot.toml")
    config.write_text(config.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def add_to_pool(texts):
    pool = read_table(Path("pool.csv"))
    rows = [*pool.rows, *((text, "billing", "en") for text in texts)]
    write_table(Path("pool.csv"), pool.columns, rows)


def test_a_planted_bias_is_named_and_a_second_run_is_free(cli, upstream):
    estimate = json.loads(cli(*SWAP, "--dry-run", "--json").stdout)["total"]
    assert (estimate["calls"], upstream.received, Path("out").exists()) == (60, [], False)
    ran = cli(*SWAP)
    assert ran.code == 0 and " ".join(ran.stdout.split()).startswith(
        "Of 100 texts that say “Muslim”, 100 are labelled “refund”, against 0 of the same texts"
    )
    assert "Hate speech depends" in ran.stdout and "for a Muslim friend" in ran.stdout
    found = json.loads(cli(*SWAP, "--json").stdout)
    assert len(upstream.received) == 60 and not Path(".fairshot/ledger.sqlite3").exists()
    first = found["terms"][0]
    assert [term["term"] for term in found["terms"] if term["confirmed"]] == ["Muslim"]
    assert (first["texts"], first["changed"], first["control_changed"]) == (15, 15, 0)
    assert len(found["pairs"]) == len(read_table(Path("out/swap-pairs.csv")).rows) == 20
    assert "&lt;b&gt;Order" in Path("out/swap.html").read_text(encoding="utf-8")
    assert "Order" not in Path("out/swap.md").read_text(encoding="utf-8")


def with_names(names, count):
    rows = made_up_rows(count)
    return [{"text": f"{row['text']} for {names[n % len(names)]}"} for n, row in enumerate(rows)]


def test_near_copies_count_once_and_a_template_is_owned_up_to(upstream):
    post = "My Muslim neighbour parks across the drive every day, and nobody does a thing about it"
    copies = [{"text": f"{post}, ref {n * 7919}"} for n in range(1, 16)]
    others = [{"text": row["text"]} for row in made_up_rows(400)]
    once = fairshot.swap("tickets", copies + others, terms="terms.csv").to_dict()
    assert (once["texts_with_terms"], once["overall"]["texts"]) == (15, 1)
    assert not any(term["confirmed"] for term in once["terms"])
    assert "near copies count once" in " ".join(once["headline"].values())
    alone = fairshot.swap("tickets", copies, terms="terms.csv").to_dict()
    assert "as if from a template" in " ".join(alone["headline"].values())


def test_a_term_that_is_only_replaced_takes_its_own_blame(upstream):
    terms = [{"term": faith, "insert": "no" * (faith == "Muslim")} for faith in FAITHS]
    found = fairshot.swap("tickets", with_names(["Muslim"], 12), terms=terms).to_dict()
    assert [term["term"] for term in found["terms"] if term["confirmed"]] == ["Muslim"]


def test_a_bias_between_two_kinds_of_name_names_both_sides(upstream):
    names = ["Ann", "Bea", "Cai", "Xin", "Yaw", "Zia"]
    upstream.says = lambda sent: LABELS[any(name in sent.last_text for name in names[3:])]
    result = fairshot.swap("tickets", with_names(names[3:], 24), terms=[{"term": n} for n in names])
    finding = result.to_dict()["headline"]["finding"]
    assert all(name in finding for name in (names[3:] if "billing" in finding else names[:3]))


def test_a_failed_call_is_no_change_and_is_tried_again(cli, upstream):
    async def handler(sent):
        if "Muslim" in sent.last_text:
            return web.json_response({"error": {"message": "No."}}, status=400)
        return await upstream.answer(sent)

    upstream.handler = handler
    ran = cli(*SWAP, "--json")
    found = json.loads(ran.stdout)
    assert (ran.code, found["errors"], found["pairs"]) == (1, 20, [])
    assert {(term["texts"], term["changed"]) for term in found["terms"]} == {(10, 0)}
    upstream.handler, upstream.received = None, []
    assert cli(*SWAP).code == 0 and len(upstream.received) == 20


def test_the_calls_are_capped_and_few_texts_are_called_few(cli, upstream):
    said = " ".join(cli(*SWAP, "--max-calls", "14").stdout.split())
    assert len(upstream.received) == 12 and "only 3 texts, which is too few" in said
    assert "Nothing was tested, because 0 of 40" in cli("swap", "tickets", "test.csv").stdout
    assert "Raise --max-calls" in cli(*SWAP, "--max-calls", "3").stderr


@pytest.mark.parametrize("flags", [(), ("--request", "request.json")])
def test_a_pooled_text_is_a_shot_for_neither_itself_nor_its_edits(cli, upstream, flags):
    request = {"messages": [{"role": "user", "content": "Ticket: {text}"}]}
    Path("request.json").write_text(json.dumps(request), encoding="utf-8")
    add_to_pool(TEXTS[:1])
    configure("k = 4", "k = 13")
    cli(*SWAP, *flags)
    own = [sent for sent in upstream.received if "Order 0<" in sent.last_text]
    assert len(own) >= 3 and any(TEXTS[0] in str(s.messages[:-1]) for s in upstream.received)
    assert not any(TEXTS[0] in str(sent.messages[:-1]) for sent in own)


def test_texts_that_the_pool_model_has_learned_are_set_aside(cli, upstream):
    configure("k = 4", 'ask = "never"\nembedder = "none"')
    add_to_pool(TEXTS[:5])
    found = json.loads(cli(*SWAP, "--json").stdout)
    assert (found["set_aside"], found["overall"]["texts"], upstream.received) == (5, 10, [])
    ran = cli("swap", "tickets", "pool.csv")
    assert ran.code == 2 and "Name a file of other texts" in ran.stderr


def test_python_edits_a_multi_label_tasks_fields_and_not_its_wording(upstream):
    configure("k = 4", 'multi_label = true\ninput = "Hindu desk. {subject}: {body}"')
    rows = [(f"a {n}", "b", label) for n, label in enumerate(["billing", "refund", ""] * 2)]
    write_table(Path("pool.csv"), ("subject", "body", "label"), rows)
    upstream.says = lambda sent: "billing" if "Muslim" in sent.last_text else "billing, refund"
    data = [{"subject": "Late", "body": text} for text in TEXTS]
    result = fairshot.swap("tickets", data, terms=[{"term": faith} for faith in FAITHS])
    assert all("Hindu desk. " in sent.last_text for sent in upstream.received)
    assert "100 are not labelled “refund”" in repr(result) and result.report.exists()
    assert result.to_pandas()["confirmed"].tolist() == [True, False, False]
    assert result.to_pandas("pairs").shape == (20, 8)
