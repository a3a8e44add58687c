import re

import pytest
from rich.cells import cell_len
from support.scripted_proxy import ScriptedProxy, dataset, error

from fairshot_core.stats import Outcomes, Scoring, measure
from fairshot_evaluator.reports.summary import summary
from fairshot_evaluator.reports.terminal import as_text
from fairshot_evaluator.runs.results import EvaluationResult, Run


def shown(*runs):
    text = as_text(summary(runs), 80).plain
    assert max(map(cell_len, text.splitlines())) <= 80
    return text


def prose(*runs):
    return " ".join(shown(*runs).split())


def scored(rows, name="run"):
    groups, gold, predicted = zip(*rows, strict=True)
    outcomes = Outcomes(gold=gold, predicted=predicted, groups={"group": groups})
    return Run(name=name, figures=measure(outcomes, Scoring()))


@pytest.mark.parametrize("count", [4, 12])
def test_a_large_table_loses_nothing_at_80_columns(count):
    labels = ["x" * 70, *(f"search for screening event {i}" for i in range(12))]
    groups = [
        f"{name} {i}" for i in range(count // 2) for name in ("South Tyrolean", "日本語の話者")
    ]
    cells = [(group, label) for label in labels for group in groups]
    text = shown(scored([(g, y, y) for size, (g, y) in enumerate(cells, 1) for _ in range(size)]))
    for size in range(1, len(cells) + 1):
        assert f"1.00 ({size})" in text
    assert all(name in text for name in [*labels[1:], "Tyrolean", "日本語の話者"])
    assert labels[0] in "".join(text.split())


def test_the_gap_is_named_and_each_recall_stands_under_its_group():
    rows = [("a", "yes", "yes")] * 95 + [("a", "yes", "no")] * 5 + [("b", "no", "no")] * 8
    run = scored(rows + [("b", "yes", "yes"), ("b", "yes", "no")] * 50)
    assert '0.450, on "yes": a 0.950 against b 0.500' in prose(run)
    assert "exceeds-tolerance: recall differs between groups by more than" in prose(run)
    assert [re.split(r"  +", line) for line in shown(run).splitlines() if "(100)" in line] == [
        ["yes", "0.72 (200)", "0.95 (100)", "0.50 (100)"]
    ]
    assert re.search(r"^no +1.00 \(8\) +- +1.00 \(8\)\*$", shown(run), re.MULTILINE)


def test_an_open_verdict_says_what_would_settle_it():
    rows = [("a", "y", "y")] * 18 + [("a", "y", None)] * 2 + [("b", "y", "y")] * 1600
    text = prose(scored(rows + [("b", "y", None)] * 400))
    assert re.search(r'truly even, about (\d+) more rows .* tolerance: \1 of "y" for a\.', text)
    assert "no practical number of rows will settle it" in text


def test_rates_stand_under_their_label():
    rows = [("a", "yes", "yes")] * 3 + [("a", "no", "yes"), ("b", "no", "no")]
    text = prose(scored(rows))
    assert "yes 0.75 0.50 0.80 a 0.75 1.00 1.00 b - 0.00 0.00" in text
    assert 'Most confused "no" as "yes" (1)' in text
    assert 'No gap can show in 1 cell without rows, such as "yes" for b.' in text


def test_without_groups_there_is_still_recall_by_label():
    text = prose(scored([(None, "yes", "yes"), (None, "yes", "no"), (None, "no", "no")]))
    assert "Gap between groups not measured: no row has a group" in text
    assert "yes 0.50 (2)" in text


def test_notes_say_what_weakens_the_figures():
    rows = dataset(
        *[("billing twice", "billing", "a")] * 2,
        ("billing pooled", "billing", "b"),
        ("billing alone", "refund", None),
        ("mumble", "refund", "a"),
        ("broken", "refund", "b"),
    )
    script = {
        "billing pooled": {"in_pool": True},
        "billing alone": {"strategy": "similarity"},
        "broken": error(400, "content_filter", relayed=True),
    }
    text = prose(ScriptedProxy(script.get).evaluate(rows, "within-similarity"))
    for note in [
        "1 call failed (b: 1)",
        "HTTP 400 content_filter",
        "1 answer named no label (a: 1)",
        "Not above random",
        "The pool holds the text of 1 row",
        "1 row fell back to similarity",
        "1 row with no group",
        "1 repeat of a text",
        "4 cells with fewer than 10",
    ]:
        assert note in text


def test_runs_are_set_side_by_side():
    rows = [(group, label) for group in "ab" for label in ("yes", "no")] * 100
    perfect = scored([(g, y, y) for g, y in rows], "within-similarity")
    constant = scored([(g, y, "yes") for g, y in rows], "zero-shot")
    comparison = prose(perfect, constant).partition("Side by side")[2]
    assert "similarity 1.000 [1.000, 1.000] 1.000 [0.957, 1.000] within-tolerance" in comparison
    assert "Not above random: zero-shot." in comparison


def test_names_stay_text():
    text = shown(scored([("\x1b[2J", "[red]", "[red]"), ("b", "[red]", None)]))
    assert "\x1b" not in text
    assert "\\x1b[2J" in text
    assert "[red]" in text


def test_runs_and_seeds_are_compared_on_the_gravest_attribute():
    rows = [(g, r, y, i) for g in "fm" for r in "pq" for y in "ab" for i in range(100)]
    sexes, races, gold, _ = zip(*rows, strict=True)
    predicted = [None if r == "q" and i < 50 else y for _, r, y, i in rows]
    outcomes = Outcomes(gold=gold, predicted=predicted, groups={"sex": sexes, "race": races})
    figures = measure(outcomes, Scoring())
    runs = [Run(name=f"x seed={n}", figures=figures, settings={"seed": n}) for n in (0, 1)]
    comparison = shown(*runs).partition("Side by side")[2]
    assert len(re.findall(r"0\.500 \[.*\] +exceeds-tolerance", comparison)) == 2
    assert "By race, the gravest attribute: x seed=0, x seed=1." in comparison
    (series,) = EvaluationResult(runs=runs).as_json()["over_seeds"]
    assert (series["attribute"], series["one_minus_gap"]["mean"]) == ("race", 0.5)
