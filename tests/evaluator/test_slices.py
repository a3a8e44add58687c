"""The search for slices, on made-up texts in which the truth is planted."""

import random
from itertools import product

import numpy as np
import pytest
from scipy.stats import fisher_exact, hypergeom
from support.slices import FILLER, LABELS, made_up_rows

import fairshot
from fairshot_core.stats import Outcomes
from fairshot_evaluator.slices.evidence import Evidence
from fairshot_evaluator.slices.search import find_slices
from fairshot_evaluator.slices.words import words_of


def search(rows, **options):
    return fairshot.slices(scored=rows, embedder="none", **options)


def names(rows, **options):
    return [found["name"] for found in search(rows, **options).confirmed]


def evidence_on(texts, gold, predicted):
    return Evidence(texts, gold, predicted, multi_label=False, chance=np.random.default_rng(0))


def test_the_test_is_fishers_within_one_label():
    wrong = [True] * 9 + [False] * 11 + [True] * 7 + [False] * 53
    evidence = evidence_on([""] * 80, ["a"] * 80, ["b" if own else "a" for own in wrong])
    tested = evidence.test(evidence.questions[0], np.arange(80) < 20, np.ones(80, bool))
    expected = fisher_exact([[9, 11], [7, 53]], alternative="greater").pvalue
    assert tested == pytest.approx((20, 9, 20 * 7 / 60, expected))


def test_the_test_sums_over_labels():
    cells = [("a", 1, 6, 4), ("a", 0, 10, 20), ("b", 1, 3, 9), ("b", 0, 2, 38)]
    rows = [
        (label, bool(inside), "x" if at < wrong else label)
        for label, inside, wrong, right in cells
        for at in range(wrong + right)
    ]
    gold, inside, said = zip(*rows, strict=True)
    evidence = evidence_on([""] * len(rows), gold, said)
    tested = evidence.test(evidence.questions[0], np.array(inside), np.ones(len(rows), bool))
    expected = sum(
        hypergeom.pmf(a, 40, 16, 10) * hypergeom.pmf(b, 52, 5, 12)
        for a, b in product(range(11), range(6))
        if a + b >= 9
    )
    assert tested.p_value == pytest.approx(expected)


def test_copies_and_near_copies_share_a_half_and_count_once():
    texts = [row["text"] for row in made_up_rows(100)]
    texts += [text.upper() for text in texts] + [f"RT {text}!" for text in texts]
    evidence = evidence_on(texts, ["a"] * 300, ["b"] * 300)
    halves = evidence.finding.reshape(3, 100)
    assert (halves == halves[0]).all() and halves[0].sum() == 50
    assert evidence.test(evidence.questions[0], evidence.finding, evidence.finding).rows == 50


def test_the_confirming_halfs_errors_have_no_part_in_what_is_found():
    rows = made_up_rows(600, lambda row: 0.6 if row["topic"] in ("parcel", "login") else 0.1)
    texts, gold, said = ([row[key] for row in rows] for key in ("text", "label", "prediction"))
    chance = np.random.default_rng(0)
    chance.permutation(600)  # The search draws its sample first.
    finding = Evidence(texts, gold, said, multi_label=False, chance=chance).finding
    flawless = [own if finding[row] else gold[row] for row, own in enumerate(said)]

    first, second = (
        find_slices(Outcomes(gold=gold, predicted=own, texts=texts)) for own in (said, flawless)
    )
    assert first.confirmed and not second.confirmed
    assert {tuple(own.rows) for own in first.slices} == {tuple(own.rows) for own in second.slices}


@pytest.mark.parametrize("copies", [1, 4])
def test_a_hard_label_and_repeats_seldom_confirm_a_slice(copies):
    alarms = 0
    for seed in range(20):
        rows = made_up_rows(200, lambda row: 0.6 if row["label"] == "spam" else 0.1, seed=seed)
        texts, gold, said = (
            [row[key] for row in rows] * copies for key in ("text", "label", "prediction")
        )
        alarms += bool(find_slices(Outcomes(gold=gold, predicted=said, texts=texts)).confirmed)
    assert alarms <= 1


def test_a_topic_is_found_once_and_its_figures_are_those_of_its_rows():
    rows = made_up_rows(1200, lambda row: 0.6 if row["topic"] == "parcel" else 0.08)
    [found] = search([{**row, "topic": ""} for row in rows]).confirmed
    inside = [row for row in rows if row["id"] in found["ids"]]
    outside = [row for row in rows if row["id"] not in found["ids"]]

    def accuracy(part, label=None):
        return np.mean([r["label"] == r["prediction"] for r in part if label in (None, r["label"])])

    assert np.mean([row["topic"] == "parcel" for row in inside]) > 0.9
    assert len(inside) == found["n"] > 0.7 * sum(row["topic"] == "parcel" for row in rows)
    assert found["accuracy"] == pytest.approx(accuracy(inside))
    rest = {label: accuracy(outside, label) for label in LABELS}
    assert found["rest_accuracy"] == pytest.approx(np.mean([rest[row["label"]] for row in inside]))


def test_harmless_posts_in_a_dialect_that_mostly_comes_with_another_label():
    chance, dialect = random.Random(0), [f"{word}ah" for word in FILLER[:150]]
    rows = made_up_rows(2000)
    for row in rows:
        row["speaks"] = chance.random() < (0.7 if row["label"] == "spam" else 0.15)
        row["text"] = " ".join(chance.sample(FILLER, 8) + chance.sample(dialect, 3 * row["speaks"]))
        flagged = row["label"] == "spam" or chance.random() < (0.5 if row["speaks"] else 0.1)
        row["prediction"] = "spam" if flagged else "fine"
    result = search([{**row, "speaks": ""} for row in rows])
    ids = set(result.confirmed[0]["ids"])
    inside = [row for row in rows if row["id"] in ids]
    assert {row["label"] for row in inside} == {"fine"}
    assert np.mean([row["speaks"] for row in inside]) > 0.6
    assert "are taken for “spam”" in " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        (lambda n: "phone" if n > 6 else ["web", "app"][n % 2], "extra = phone"),
        (lambda n: 20 + 5 * n, "extra = 55 to 65"),
        (lambda n: f"2025-{n + 1:02}-01", "extra = 2025-08-01 to 2025-10-01"),
        (lambda n: f"{28 - n}/{n + 1}/2025", "extra = 21/8/2025 to 19/10/2025"),
        (lambda n: int(n > 6), "extra = 1"),
        (lambda n: "" if n > 6 else ["gold", "basic"][n % 2], "extra = (empty)"),
    ],
)
def test_a_column_of_categories_numbers_or_dates(cell, name):
    rows = made_up_rows(800, lambda row: 0.55 if int(row["id"][1:]) % 10 > 6 else 0.08)
    assert names([{**row, "extra": cell(at % 10)} for at, row in enumerate(rows)]) == [name]


def test_a_column_is_found_where_every_text_comes_with_each_value():
    rows = made_up_rows(300, lambda row: 0.1)
    worse = made_up_rows(300, lambda row: 0.5)
    both = [{**row, "site": "north"} for row in rows] + [
        {**row, "site": "south", "id": f"s{row['id']}"} for row in worse
    ]
    assert names(both) == ["site = south"]


def test_a_columns_slice_has_no_typical_words_by_luck():
    rows = made_up_rows(800, lambda row: 0.55 if int(row["id"][1:]) % 4 == 0 else 0.08)
    report = repr(search([{**row, "site": "abcd"[at % 4]} for at, row in enumerate(rows)]))
    assert report.startswith("Texts with site “a”") and "Typical words" not in report


def test_a_value_that_always_fails_is_found_unless_it_could_be_the_outcome_itself():
    rows = made_up_rows(400, lambda row: int(row["id"][1:]) % 4 == 0)
    result = search([{**row, "site": "abcd"[at % 4]} for at, row in enumerate(rows)])
    assert [found["name"] for found in result.confirmed] == ["site = a"]
    result = search([{**row, "site": "abbb"[at % 4]} for at, row in enumerate(rows)])
    assert "the column “site” all but says which are wrong" in " ".join(repr(result).split())


def test_the_longest_texts_are_found_within_one_derived_length():
    chance, rows = random.Random(0), made_up_rows(1000)
    for at, row in enumerate(rows):
        row["text"] = row["text"].ljust(150 + at % 10, ".")
        wrong = chance.random() < (0.6 if at % 10 == 9 else 0.1)
        row["prediction"] = LABELS[LABELS.index(row["label"]) ^ wrong]
    result = search(rows)
    assert result.confirmed[0]["ids"] == [row["id"] for row in rows[9::10]]
    assert repr(result).startswith("Texts of over 158 characters are served worse")


def test_many_near_copies_are_owned_up_to():
    rows = made_up_rows(300, lambda row: 0.1)
    text = "my neighbour parks across the drive every day, and nobody does a thing about it, ref"
    rows += [
        {"id": n, "text": f"{text} {n * 7919}", "label": "fine", "topic": "", "prediction": "spam"}
        for n in range(60)
    ]
    assert "as if from a template" in " ".join(repr(search(rows)).split())


def test_columns_made_from_the_outcome_are_never_findings():
    chance, rows = random.Random(0), made_up_rows(800, lambda row: 0.25)
    for at, row in enumerate(rows):
        right, said = row["label"] == row["prediction"], row["prediction"]
        row |= {
            "richtig": "ja" if right else "nein",
            "klasse": LABELS.index(said) + 7,
            "gpt4": f"I think this is {said.upper()}." if chance.random() < 0.8 else "Unclear",
            "other_model": said if chance.random() < 0.8 else chance.choice(LABELS),
            "sicher": round(chance.betavariate(*(5, 2) if right else (3, 3)), 3),
            "Confidence (%)": chance.randint(50, 100) - 20 * (not right),
            "status": "ok" if right or chance.random() < 0.5 else "unsure",
            "distance": chance.uniform(2, 9) * (1 if right else -1),
            "fixed_to": "" if right or chance.random() < 0.5 else row["label"],
            "overblocked": row["label"] == "fine" and not right,
            "band": chance.choice(["A", "B"] if said == "fine" else ["C", "D"]),
            "note": f"seen by {chance.random()}",
            "number": at,
            "topic": "",
        }
    result = search(rows)
    assert [found for found in result.slices if found["kind"] == "column"] == []
    assert "“richtig”" in repr(result) and "“note” and “number” (ids" in " ".join(
        repr(result).split()
    )
    assert names(rows, columns="richtig")[0] == "richtig = nein"


def test_a_multi_label_task_is_searched_for_each_labels_false_flags():
    chance, rows = random.Random(0), made_up_rows(900)
    for row in rows:
        own = [label for label in ("anger", "joy", "fear") if chance.random() < 0.3]
        slips = {label for label in ("anger", "joy") if chance.random() < 0.2}
        flags = {"fear"} if chance.random() < (0.6 if row["topic"] == "login" else 0.02) else set()
        row |= {"label": own, "prediction": sorted((set(own) ^ slips) | flags)}
    result = search(rows, multi_label=True)
    assert [found["name"] for found in result.confirmed] == ["topic = login (without fear)"]
    assert "are flagged with it" in " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don’t mail ann@example.com or @bob, order A123 😂!", "don't mail or order 😂"),
        ("मुझे हिंदी पसंद है।", "मुझे हिंदी पसंद है"),
        ("أين طلبي؟", "أين طلبي"),
        ("Ọjọ́ àìkú", "ọjọ́ àìkú"),
        ("我要退款。ok", "我要 要退 退款 ok"),
        ("คืนเงิน", "คืนเ นเงิ เงิน"),
    ],
)
def test_words_in_any_script(text, words):
    assert words_of(text) == words.split()


@pytest.mark.parametrize(
    "change",
    [
        {"prediction": ""},
        {"label": "fine"},
        {"text": "the same"},
        {"topic": "N/A", "extra": "1e999"},
    ],
)
def test_degenerate_rows_confirm_nothing(change):
    rows = made_up_rows(200, lambda row: 0.2)
    if "label" in change:
        rows = [{**row, "prediction": "fine" if int(row["id"][1:]) % 5 else ""} for row in rows]
    assert names([row | change for row in rows]) == []
