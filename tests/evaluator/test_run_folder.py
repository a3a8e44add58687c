import csv
import json

import pytest
from support.scripted_proxy import ScriptedProxy, dataset, error

from fairshot_core.config import Columns
from fairshot_core.errors import InputError
from fairshot_core.stats import Scoring, measure
from fairshot_evaluator.predictions import read_predictions
from fairshot_evaluator.run_folder import check_folder, new_folder, save_run, saved_scoring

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


@pytest.mark.parametrize("attributes", [(), ("group",), ("label", "error")])
def test_saved_predictions_give_the_same_figures(tmp_path, attributes):
    run = run_of(attributes, seed=3, tolerance=0.25, min_support=4)
    figures = run.figures
    assert all([figures.errors, figures.unparsed, figures.overlap, figures.first_attribute.repeats])
    save_run(tmp_path, run)

    saved = tmp_path / "similarity.csv"
    assert saved_scoring(saved) == Scoring(seed=3, tolerance=0.25, min_support=4)
    assert measure(read_predictions(saved, columns=Columns()), saved_scoring(saved)) == figures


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


@pytest.mark.parametrize("name", ["run.json", "similarity.csv"])
def test_someone_elses_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}", encoding="utf-8")
    with pytest.raises(InputError, match=name):
        check_folder(tmp_path, ["similarity"], source=tmp_path)


def test_new_folders_are_distinct_and_kept_only_if_used(tmp_path):
    with new_folder(tmp_path, "../t") as used, new_folder(tmp_path, "../t"):
        save_run(used, run_of())
    assert list(tmp_path.iterdir()) == [used]
