"""`fairshot learn` on a multi-label task, where most texts have no label or two."""

import json
from random import Random

import pytest
from sklearn.metrics import f1_score
from support.proxy import running
from support.upstream import Upstream

from fairshot_core.config import load_config
from fairshot_core.label_sets import LabelSpace
from fairshot_core.learned import read_learned
from fairshot_core.records import Example
from fairshot_evaluator.learning.verdict import Comparison, judge, judge_against_chance

WORDS = {"hate": ["vile", "vermin", "scum"], "spam": ["pills", "casino", "discount"]}
SPACE = LabelSpace(tuple(WORDS), multi_label=True)


def posts(start, stop):
    for number in range(start, stop):
        draw = Random(number)
        own = [label for bit, label in enumerate(WORDS) if number >> bit & 1]
        noise = ["".join(draw.choices("bcdfghklmnpqvwxz", k=7)) for _ in range(3)]
        yield " ".join([*(word for label in own for word in draw.sample(WORDS[label], 2)), *noise])


def truth(text):
    return [label for label, words in WORDS.items() if set(words) & set(text.split())]


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        upstream.says = lambda received: ", ".join(truth(received.last_text)) or "none"
        yield upstream


@pytest.fixture
def config(tmp_path, upstream):
    (path := tmp_path / "fairshot.toml").write_text(
        f'[backends.main]\nmodel = "their-model"\nbase_url = "{upstream.url}"\n'
        '[tasks.tickets]\nlabels = ["hate", "spam"]\nmulti_label = true\nstore_text = true\n'
        'embedder = "none"\nretrieval = "lexical"\nk = 3\nspot_check = 1\n'
    )
    return path


def learn(cli, *flags):
    ran = cli("learn", "tickets", "--json", "--write", *flags)
    assert ran.code == 0, ran.stderr
    return json.loads(ran.stdout)


def test_a_rule_learns_the_label_that_the_backend_misses(cli, config, upstream):
    upstream.says = lambda received: "hate" if "hate" in truth(received.last_text) else "none"
    with running(config) as proxy:
        given = [
            {"id": proxy.post(text).json()["id"], "labels": truth(text)} for text in posts(0, 80)
        ]
        proxy.feedback(given).raise_for_status()
    found = learn(cli)["from_people"]
    assert (found["outcome"], found["refitted"], found["new_rows"]) == ("adopted", True, 80)
    assert (found["comparison"]["macro_f1_before"], found["comparison"]["wins"]) == (0.5, 40)
    rows = read_learned(load_config(config).task("tickets").learned).rows
    assert sum(row.label == "" for row in rows) == 20
    with running(config) as proxy:
        assert all(proxy.account(text)["labels"] == truth(text) for text in posts(100, 108))


def test_a_cascade_answers_none_by_itself_and_is_spot_checked(cli, config, upstream):
    with running(config) as proxy:
        proxy.http.post("/v1/classify", json={"input": list(posts(0, 200))}).raise_for_status()
    found = learn(cli, "--from-backend", "--max-group-loss", 0.1)["from_backend"]
    assert (found["outcome"], found["new_rows"]) == ("adopted", 200)

    upstream.says = lambda _: "none"
    with running(config) as proxy:
        replies = [proxy.account(text) for text in posts(1000, 1008)]
    alone = sorted(";".join(reply["labels"]) for reply in replies if reply["source"] == "pool")
    assert {"", "hate;spam"} <= set(alone)
    with running(config) as proxy:
        checked = [row["label"] for row in proxy.ledger() if row["checked_label"] == ""]
    assert sorted(checked) == alone


def comparison(*kinds):
    """Each kind has a number of rows, their group and gold cell, and the cells before and after."""
    flat = [kind for rows, *kind in kinds for _ in range(rows)]
    rows = [
        Example(id=str(at), text="", label=gold, groups={"group": group})
        for at, (group, gold, _, _) in enumerate(flat)
    ]
    return Comparison(rows, [kind[2] for kind in flat], [kind[3] for kind in flat], SPACE)


def test_fewer_misses_do_not_pay_for_a_groups_false_flags():
    compared = comparison(
        (40, "a", "hate;spam", "", "hate;spam"),
        (20, "b", "hate;spam", None, "hate;spam"),
        (10, "b", "", "", "spam"),
        (10, "b", "", "", ""),
    )
    gold, after = (
        [[label in cell for label in WORDS] for cell in cells]
        for cells in ([row.label for row in compared.rows], compared.after)
    )
    assert compared.macro_f1 == (0, pytest.approx(f1_score(gold, after, average="macro")))
    # In b, "not spam" falls from 1 to 0.5 and "not hate" stays, so their mean falls by 0.25.
    verdict = judge(compared, tolerance=0.24, min_support=10)
    assert (verdict.objection, verdict.groups) == ("group_fell", [("group", "b")])
    assert judge(compared, tolerance=0.25, min_support=10).objection is None


def test_one_label_the_wrong_way_round_is_below_chance():
    swapped = comparison((20, "a", "hate;spam", "", "hate"), (20, "a", "", "", "spam"))
    assert judge_against_chance(swapped).objection == "below_chance"
    each_half_right = comparison((20, "a", "hate", "", ""), (20, "a", "spam", "", ""))
    assert judge_against_chance(each_half_right).objection is None
