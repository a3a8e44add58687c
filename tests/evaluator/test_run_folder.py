import csv
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support.scripted_proxy import ScriptedProxy, dataset, error

from fairshot_core.errors import InputError
from fairshot_core.stats import Scoring
from fairshot_evaluator.runs.folder import check_folder, load, save_run
from fairshot_evaluator.runs.results import run_from_predictions

ROWS = [
    (f"{said} {i % 17}", label, ["NA", "007", "=x", None][i % 4], "ab"[i % 2])
    for i in range(40)
    for said, label in [("billing", "billing"), (["refund", "billing", "=what"][i % 3], "refund")]
]


def script(text):
    return error(400, relayed=True) if text.endswith(" 3") else {"in_pool": text.endswith(" 4")}


def run_of(attributes=("group",), strategy=None, seed=0, **task):
    rows = dataset(*(row[: 2 + len(attributes)] for row in ROWS), attributes=attributes)
    return ScriptedProxy(script, **task).evaluate(rows, strategy, seed)


@pytest.mark.parametrize("attributes", [(), ("group",), ("gender",), ("label", "error")])
def test_saved_predictions_give_the_same_figures(tmp_path, attributes):
    run = run_of(attributes, seed=3, tolerance=0.25, min_support=4)
    figures = run.figures
    assert all([figures.errors, figures.unparsed, figures.overlap, figures.first_attribute.repeats])
    save_run(tmp_path, run)

    assert figures.scoring == Scoring(seed=3, tolerance=0.25, min_support=4)
    for path in (tmp_path, tmp_path / "similarity.csv"):
        (loaded,) = load(path).runs
        assert replace(loaded, rows=tuple(loaded.rows)) == replace(run, replayed=None)
    assert loaded.shots["007"].text == "shot 007"


def test_what_is_saved_for_a_row(tmp_path):
    save_run(tmp_path, run_of())
    with (tmp_path / "similarity.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows[5] == {
        "id": "6",
        "text": "'=what 2",
        "label": "refund",
        "group": "'=x",
        "prediction": "",
        "answer": "'=what",
        "strategy": "similarity",
        "shots": '["3", "007"]',
        "cache": "miss",
        "in_pool": "false",
        "error": "",
        "status": "unparsed",
        **dict.fromkeys(["source", "labels", "confidence"], ""),
        "asked": "true",
    }
    assert (rows[6]["prediction"], rows[6]["error"]) == ("", "HTTP 400: It went wrong")


def test_a_folder_gathers_runs_and_leaves_other_files_alone(tmp_path):
    notes = tmp_path / "notes.csv"
    notes.write_text("mine", encoding="utf-8")
    for strategy in ("zero-shot", "similarity", "zero-shot"):
        check_folder(tmp_path, [strategy], source=notes)
        save_run(tmp_path, run_of(strategy=strategy))
    manifest = json.loads((tmp_path / "run.json").read_bytes())
    assert (manifest["version"], list(manifest["runs"])) == (1, ["zero-shot.csv", "similarity.csv"])
    assert notes.read_text(encoding="utf-8") == "mine"
    with pytest.raises(InputError, match="would replace"):
        check_folder(tmp_path, ["similarity"], source=tmp_path / "similarity.csv")


@pytest.mark.parametrize("name", ["run.json", "similarity.csv", "report.md"])
def test_someone_elses_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}", encoding="utf-8")
    with pytest.raises(InputError, match=name):
        check_folder(tmp_path, ["similarity"], source=tmp_path)


def guessed(name, rows=ROWS, **settings):
    rows = dataset(*(row[:3] for row in rows))
    return run_from_predictions(name, rows, ["refund"] * len(rows.examples), Scoring(), settings)


def test_a_run_that_was_never_replayed_joins_the_others(tmp_path):
    majority = guessed("majority", baseline="majority")
    save_run(tmp_path, run_of())
    save_run(tmp_path, majority)
    first, second = load(tmp_path).runs
    assert (first.name, second.as_json()) == ("similarity", majority.as_json())
    assert second.figures.macro_f1 == pytest.approx((0 + 2 / 3) / 2)


def test_other_rows_are_refused(tmp_path):
    save_run(tmp_path, guessed("a"))
    relabelled = [("billing 0", "refund", "NA"), *ROWS[1:]]
    with pytest.raises(InputError, match="other test rows"):
        save_run(tmp_path, guessed("b", relabelled))


def test_a_run_with_other_settings_is_kept_under_another_name(tmp_path):
    for setup in ("one", "two", "two", "three"):
        save_run(tmp_path, run_of(setup=setup))
    assert {run.name: run.settings["setup"] for run in load(tmp_path).runs} == {
        "similarity": "three",
        "similarity (earlier)": "one",
        "similarity (earlier 2)": "two",
    }


def test_names_that_would_share_a_file_do_not(tmp_path):
    names = ["a b", "A/b", "report", "../up"]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: save_run(tmp_path, guessed(name)), names))
    assert sorted(run.name for run in load(tmp_path).runs) == sorted(names)
    assert len({path.name.lower() for path in tmp_path.glob("*.csv")} - {"report.csv"}) == 4


def test_a_crash_while_saving_blocks_nothing(tmp_path, monkeypatch):
    with monkeypatch.context() as crashing, pytest.raises(ZeroDivisionError):
        crashing.setattr("fairshot_evaluator.runs.folder._write_shots", lambda *_: 1 / 0)
        save_run(tmp_path, guessed("a"))
    assert (tmp_path / "a.csv").exists()
    with pytest.raises(InputError, match="no finished run"):
        load(tmp_path)
    save_run(tmp_path, guessed("a"))
    assert len(load(tmp_path).runs) == 1


@pytest.mark.parametrize(
    ("manifest", "message"),
    [({"version": 3}, "later release"), ({"version": 1, "runs": {"a.csv": 1}}, "damaged")],
)
def test_a_folder_that_cannot_be_understood_is_left_alone(tmp_path, manifest, message):
    text = json.dumps({"format": "fairshot-run", **manifest})
    (tmp_path / "run.json").write_text(text, encoding="utf-8")
    for attempt in (load, lambda folder: save_run(folder, guessed("a"))):
        with pytest.raises(InputError, match=message):
            attempt(tmp_path)
    assert (tmp_path / "run.json").read_text(encoding="utf-8") == text
