"""A study, its export, and the sheet from `pool suggest`.

Of four scripted raters, Support's two gave each ticket its label. Finance's two did so for the
English tickets, and said "Perhaps" to the German ones.
"""

import asyncio
import json
import tomllib
from math import sqrt
from pathlib import Path

import pytest
from formats.scenario import TICKETS, rows_of

from fairshot import _annotation
from fairshot_evaluator.annotation.store import StudyStore


def test_a_study_exports_what_it_did(cli, stored):
    assert cli("annotate", "test.csv", "--export", "again.csv").code == 0
    assert rows_of("again.csv") == rows_of("ratings.csv")
    gold = {row["id"]: "3" if row["label"] == "refund" else "1" for row in TICKETS}
    doubts = gold | {row["id"]: "2" for row in TICKETS if row["language"] == "de"}
    expected = [("Support", *it) for it in gold.items()] + [
        ("Finance", *it) for it in doubts.items()
    ]
    given = [(row["team"], row["item"], row["rating"]) for row in rows_of("again.csv")]
    assert sorted(given) == sorted(2 * expected)
    earlier, again = (Path(f"{it}.csv.study.json").read_bytes() for it in ("ratings", "again"))
    assert json.loads(earlier).items() <= json.loads(again).items()


def test_a_study_carries_on_from_its_settings_file(stored):
    """With raters in it, this is refused unless the file still gives the same design."""
    store, file = StudyStore(Path("state/studies/test.csv.sqlite3")), Path("study.toml")
    options = _annotation.StudyOptions(
        file=Path("test.csv"), settings_file=file, flags={}, columns={}, model=None
    )
    asyncio.run(_annotation.prepare_study(store, options))
    settings = store.load().study.settings.model_dump(mode="json")
    written = tomllib.loads(file.read_text(encoding="utf-8"))
    assert settings["columns"]["group"] == [written.pop("columns")["group"]]
    assert written["demographics"][0].items() <= settings["demographics"][0].items()
    assert all(settings[key] == it for key, it in written.items() if key != "demographics")


def test_an_export_brings_its_questions_and_its_scale(stored, printed):
    found = printed("positionality", "ratings.csv", "--min-annotators", "1", "--out", "seen")
    # Finance: half of the ratings equal the label, and half lie at its mean.
    expected = {("team", "Support"): 1, ("team", "Finance"): sqrt(1 / 2)}
    assert {(it["category"], it["group"]): it["r"] for it in found["rows"]} == pytest.approx(
        expected
    )
    report = Path("seen/positionality.html").read_text(encoding="utf-8")
    assert "Does this customer want money back?" in report


def test_an_export_becomes_a_pool_in_the_labels_own_words(cli, stored):
    assert cli("ratings", "ratings.csv", "--view", "team=Support", "--out", "new.csv").code == 0
    expected = {row["id"]: row["label"] for row in TICKETS}
    assert {row["id"]: row["label"] for row in rows_of("new.csv")} == expected


@pytest.mark.parametrize(
    "command",
    [("positionality", "ratings.csv"), ("annotate", "test.csv", "--export", "ratings.csv")],
)
def test_an_export_from_a_later_release_is_refused(cli, stored, command):
    Path("ratings.csv.study.json").write_text('{"schema": 2}', encoding="utf-8")
    ran = cli(*command)
    assert ran.code == 2
    assert "Upgrade Fairshot" in ran.stderr


def test_a_sheet_of_suggestions_is_taken_in(cli, stored):
    before = rows_of("pool.csv")
    ran = cli("pool", "add", "to-label.csv")
    assert ran.code == 0, ran.stderr
    *kept, first, second = rows_of("pool.csv")
    assert kept == before
    for added, text, label in zip(
        [first, second], rows_of("inbox.csv"), ["billing", "refund"], strict=True
    ):
        assert (text | {"label": label}).items() <= added.items()
