"""Tuning a multi-label task, from the search to a cascade that outlives a pool edit."""

import csv
import json
import random
import re
from pathlib import Path

import pytest
from sklearn.metrics import f1_score
from support.embedders import FakeEmbedder
from support.upstream import Upstream

import fairshot
from fairshot_core.tables import write_table
from fairshot_selectors.strategies import BUILT_IN, OPTIMIZED

CUES = {"hate": "snarl", "spam": "bargain", "threat": "beware"}
COLUMNS = ("id", "text", "label", "group")


def rows(part, count):
    chance, made = random.Random(part), []
    for number in range(count):
        labels = [label for label in CUES if chance.random() < 0.35]
        cues = [cue for label, cue in CUES.items() if (label in labels) != (chance.random() < 0.04)]
        serial = "".join(chance.choices("bcdfgklmnpqrstvwxz", k=14))
        made.append(
            (f"{part}{number}", " ".join([*cues, serial]), ";".join(labels), "ab"[number % 2])
        )
    return made


@pytest.fixture
def upstream(cli, monkeypatch):
    """A backend that is always right, but never sees a threat."""
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: FakeEmbedder())
    known = {}
    for part, count in (("pool", 200), ("dev", 300), ("test", 60)):
        write_table(Path(f"{part}.csv"), COLUMNS, made := rows(part, count))
        known |= {text[-14:]: label for _, text, label, _ in made}

    def says(received):
        gold = known[re.findall(r"\b\w{14}\b", received.last_text)[-1]]
        return " and ".join(label for label in ("hate", "spam") if label in gold) or "None."

    with Upstream() as upstream:
        upstream.says = says
        Path("fairshot.toml").write_text(
            f'[backends.main]\nmodel = "their-model"\nbase_url = "{upstream.url}"\n'
            '[tasks.posts]\npool = "pool.csv"\nmulti_label = true\nstrategy = "zero-shot"\n',
            encoding="utf-8",
        )
        yield upstream


def tune(cli, *flags):
    ran = cli("tune", "posts", "dev.csv", *flags, "--budget", 150, "--write", "--json")
    assert ran.code == 0, ran.stderr
    return json.loads(ran.stdout)


def classified(cli):
    """Return the rows, and each label's F1."""
    Path("out.csv").unlink(missing_ok=True)
    assert cli("classify", "posts", "test.csv", "--out", "out.csv").code == 0
    found = list(csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines()))
    gold, given = (
        [[label in row[column] for label in CUES] for row in found]
        for column in ("label", "prediction")
    )
    return found, f1_score(gold, given, average=None)


def test_the_rule_mends_the_backend_and_its_cascade_is_checked_again(cli, upstream):
    assert tune(cli)["rule"]
    hate, spam, threat = classified(cli)[1]
    assert min(hate, spam) > 0.97 and threat > 0.8

    cascade = tune(cli, "--refit", "--cascade", "--max-group-loss", 0.15)["cascade"]
    assert cascade["certified"] and 0 < cascade["backend_share"] < 1
    assert max(group["balanced_bound"] for group in cascade["groups"]) <= 0.15
    assert {row["source"] for row in classified(cli)[0]} == {"pool", "combined"}

    calls = len(upstream.received)
    write_table(Path("more.csv"), COLUMNS, [("new", "snarl beware once more", "hate;threat", "a")])
    [check] = json.loads(cli("pool", "add", "more.csv", "--json").stdout)["cascades"]
    assert check["outcome"] in ("holds", "tightened") and len(upstream.received) == calls


def test_the_pool_is_tuned_and_explained_with_no_backend(cli, upstream):
    with Path("fairshot.toml").open("a", encoding="utf-8") as config:
        config.write('ask = "never"\n')
    assert min(classified(cli)[1]) > 0.8
    assert tune(cli)["rule"]
    assert min(classified(cli)[1]) > 0.8
    assert 'would answer "none"' in cli("explain", "posts", "lovely weather").stdout
    assert 'would answer "hate;spam"' in cli("explain", "posts", "snarl bargain").stdout
    assert not upstream.received


@pytest.mark.parametrize("strategy", sorted(BUILT_IN.keys() - {"zero-shot", OPTIMIZED}))
def test_every_strategy_picks_shots_of_sets(strategy, tmp_path, monkeypatch):
    monkeypatch.setattr("fairshot_selectors.selector.find_embedder", lambda name: FakeEmbedder())
    pool = [dict(zip(COLUMNS, row, strict=True)) for row in rows("pool", 60)]
    selector = fairshot.Selector(pool, strategy=strategy, k=60, multi_label=True, state=tmp_path)
    shots = selector.select("snarl bargain", group="a")
    assert sorted(shot.label for shot in shots) == sorted(row["label"] for row in pool)
