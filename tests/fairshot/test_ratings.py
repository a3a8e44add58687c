"""`fairshot ratings`. The expected shares are worked out by hand."""

import json
from pathlib import Path

import pytest
from support.project import write_project
from support.upstream import Upstream

from fairshot_core.tables import read_table, write_table

PEOPLE = [("a", "old")] * 3 + [("a", "young"), ("b", "young"), ("c", "young")]
VOTES = {"1": "rrrrbb", "2": "bbbbbb", "3": "rrrrb-", "4": "rrr---"}
WORDS = {"r": "refund", "b": "billing", "-": ""}


def write_ratings(words=WORDS):
    rows = [
        (item, f"={item} text", "en", f"p{person}", words[vote], *PEOPLE[person])
        for item, votes in VOTES.items()
        for person, vote in enumerate(votes)
    ]
    write_table(Path("r.csv"), ("item", "text", "group", "rater", "rating", "land", "age"), rows)


def built(cli, *flags, columns=("label", "disagreement")):
    ran = cli("ratings", "r.csv", "--out", "out.csv", *flags)
    assert ran.code == 0, ran.stderr
    table = read_table(Path("out.csv"))
    return {row[0]: " ".join(row[table.find(it)] for it in columns) for row in table.rows}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"1": "refund 0.3333", "2": "billing 0", "3": "refund 0.2", "4": "refund 0"}),
        (["--by", "land"], {"1": "billing 0.3333", "2": "billing 0", "3": " 0.5", "4": "refund 0"}),
        (["--view", "land=B"], {"1": "billing 0", "2": "billing 0", "3": "billing 0"}),
        # For item 3, billing has 1/2 by land and 1/4 by age.
        (
            ["--by", "land", "--by", "age", "--min-ratings", "5"],
            {"1": " 0.5", "2": "billing 0", "3": "refund 0.375"},
        ),
        (
            ["--view", "land=a", "--view", "age=young"],
            {"1": "refund 0", "2": "billing 0", "3": "refund 0"},
        ),
    ],
)
def test_each_group_has_the_same_say(cli, flags, expected):
    write_ratings()
    assert built(cli, *flags) == expected


def test_numbers_count_for_the_nearest_label(cli):
    write_ratings({"r": "4", "b": "1", "-": "3"})
    flags = ["--label-value", "fine=1", "--label-value", "toxic=5"]
    rows = built(cli, *flags, columns=("label", "disagreement", "mean_rating", "ratings"))
    assert (rows["2"], rows["4"]) == ("fine 0 1 6", "toxic 0.25 3.5 6")


def test_labels_on_another_scale_are_refused_or_warned_of(cli):
    flags = ["--out", "out.csv", "--label-value", "fine=0", "--label-value", "toxic=1"]
    write_ratings({"r": "5", "b": "1", "-": "3"})
    ran = cli("ratings", "r.csv", *flags)
    assert (ran.code, Path("out.csv").exists()) == (2, False)
    assert "Every item would be 'toxic'" in ran.stderr
    write_ratings({"r": "4", "b": "0", "-": "1"})
    ran = cli("ratings", "r.csv", *flags)
    assert ran.code == 0 and "another scale: fine = 0, toxic = 1" in ran.stderr


def test_the_raters_group_does_not_become_the_items(cli):
    write_ratings()
    built(cli, "--by", "group")
    assert read_table(Path("out.csv")).find("group") is None


def test_init_and_eval_read_the_file_as_it_is(cli):
    write_ratings({"r": "1", "b": "0", "-": ""})
    with Upstream() as upstream:
        write_project(upstream, "label_values = { billing = 0, refund = 1 }")
        assert (
            built(cli, "--by", "land", columns=("text", "label", "group"))["1"]
            == "=1 text billing en"
        )
        ran = cli("eval", "tickets", "out.csv", "--json")
    assert json.loads(ran.stdout)["runs"][0]["n"] == 3
    Path("fairshot.toml").unlink()
    assert cli("init", "--pool", "out.csv").code == 0


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--out", "r.csv"], "already holds something else"),
        (["--out", "pool.csv"], "already holds something else"),
        (["--out", "new.csv", "--view", "land=z"], "Choose from: a, b, c"),
        (["--out", "new.csv", "--keep", "age"], "one value for each item"),
        (["--out", "new.csv", "--label", "toxic"], "has no number"),
        (["--out", "new.csv", "--min-ratings", "9"], "--min-ratings"),
    ],
)
def test_bad_usage_exits_2_and_changes_no_file(cli, flags, remedy):
    write_ratings()
    write_table(Path("pool.csv"), ("text", "label"), [("precious", "refund")])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    ran = cli("ratings", "r.csv", *flags)
    assert ran.code == 2 and remedy in ran.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
