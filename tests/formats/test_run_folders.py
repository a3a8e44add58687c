"""Run folders, and the answers from which `eval` and `classify` carry on."""

import json
from importlib.metadata import version
from pathlib import Path

import pytest
from formats.scenario import SAID, TICKETS, assert_figures_of_the_answers, fields_of, rows_of

from fairshot_evaluator.runs.folder import load

EVALUATE = ("eval", "tickets", "test.csv", "--strategy", "zero-shot", "--strategy", "random")
CLASSIFY = ("classify", "tickets", "test.csv", "--out", "out.csv")
LABELS = [
    *("billing", "billing", "billing", "refund", "refund", "billing"),
    *("billing", "billing", None, "refund", "billing", None),
]
# Another release may read another label from the same words, and so asks again.
SAME_RELEASE = version("fairshot") == "0.1.0"


def manifest(folder):
    return json.loads(Path(folder, "run.json").read_bytes())


def test_a_finished_folder_opens_whole(stored):
    runs = {run.name: run for run in load(Path("finished")).runs}
    assert {name: run.earlier for name, run in runs.items()} == {
        "random": False,
        "zero-shot": False,
        "random (earlier)": True,
        "majority": False,
    }
    for name, k in [("random", 4), ("random (earlier)", 2)]:
        run = runs[name]
        assert_figures_of_the_answers(run.as_json())
        rows = [{"id": it.id, "text": it.text, "label": it.label, **it.groups} for it in run.rows]
        assert rows == TICKETS
        assert [(it.prediction, it.answer) for it in run.rows] == [*zip(LABELS, SAID, strict=True)]
        assert [len(it.shots) for it in run.rows] == [k] * 11 + [0]
        assert (run.settings["k"], run.rows[-1].error) == (k, "HTTP 400: Filtered")
        # 11 answers, each of 900 tokens and 2, at $0.50 and $1.50 a million.
        assert (run.usage.prompt_tokens, run.usage.cost) == (9900, pytest.approx(0.004983))
    pool = {row["id"]: (row["text"], row["label"]) for row in rows_of("pool.csv")}
    assert {id: (it.text, it.label) for id, it in runs["random"].shots.items()} == pool
    for name in ("zero-shot", "majority"):  # One label throughout: F1 is 2/3 for it, and else 0.
        assert runs[name].figures.macro_f1 == pytest.approx(1 / 3)


def test_json_keeps_every_field_that_it_had(stored, printed):
    [run] = printed("score", "finished/random.csv", code=1)["runs"]
    assert fields_of(manifest("finished")["runs"]["random.csv"]["figures"]) <= fields_of(run)


def test_a_scored_file_keeps_its_attribute_and_its_scoring(stored):
    [run] = load(Path("scored")).runs
    assert_figures_of_the_answers(run.as_json())
    scoring = run.figures.scoring
    assert (run.attributes, scoring.seed, scoring.tolerance) == (("language",), 7, 0.25)


def test_a_folder_takes_another_run_on_the_same_rows(cli, upstream):
    before = manifest("finished")["runs"]
    ran = cli("eval", "tickets", "test.csv", "--k", "0", "--out", "finished")
    assert ran.code == 0, ran.stderr
    assert list(manifest("finished")["runs"]) == [*before, "random_k=0.csv"]
    assert before.items() <= manifest("finished")["runs"].items()
    assert "random (earlier)" in Path("finished/report.md").read_text(encoding="utf-8")


def test_an_interrupted_evaluation_carries_on_in_its_folder(upstream, printed):
    """It stopped 5 answers into its second run, and its last line was cut short."""
    [folder] = Path("state/runs").iterdir()
    zero_shot, random = printed(*EVALUATE, code=1)["runs"]
    assert list(Path("state/runs").iterdir()) == [folder]
    assert list(manifest(folder)["runs"]) == ["zero-shot.csv", "random.csv"]
    assert len(upstream.received) == (7 if SAME_RELEASE else 24)
    assert zero_shot["macro_f1"] == pytest.approx(1 / 3)
    assert_figures_of_the_answers(random)


@pytest.mark.parametrize("line_version", [1, 2])
def test_an_interrupted_classification_carries_on(cli, upstream, line_version):
    """It has 5 answers. Those in a later format are asked for again, and stay in the file."""
    progress = Path(".out.csv.progress")
    kept = progress.read_bytes().replace(b'"version":1', b'"version":%d' % line_version)
    progress.write_bytes(kept)
    assert cli(*CLASSIFY).code == 1
    assert len(upstream.received) == (7 if SAME_RELEASE and line_version == 1 else 12)
    assert [row["prediction"] or None for row in rows_of("out.csv")] == LABELS
    assert progress.read_bytes().startswith(kept)


@pytest.mark.parametrize(
    "command",
    [
        (*EVALUATE, "--out", "finished"),
        ("compare", "scored", "finished"),
        ("score", "finished/random.csv"),
        ("baseline", "tickets", "test.csv", "--kind", "random", "--out", "finished"),
    ],
    ids=lambda command: command[0],
)
def test_a_folder_from_a_later_release_is_refused_and_left_alone(cli, upstream, command):
    later = json.dumps(manifest("finished") | {"version": 3})
    Path("finished/run.json").write_text(later, encoding="utf-8")
    ran = cli(*command)
    assert (ran.code, upstream.received) == (2, [])
    assert "Upgrade Fairshot" in ran.stderr
    assert Path("finished/run.json").read_text(encoding="utf-8") == later


def test_a_first_release_run_asked_its_backend_about_every_row(stored):
    shares = {run.name: run.figures.backend_share for run in load(Path("finished")).runs}
    assert (shares["random"], shares["majority"]) == (1, None)


def test_the_decisions_that_classify_wrote_are_read():
    [run] = load(Path(__file__).with_name("added-in-0.2.0") / "classified.csv").runs
    found = run.as_json()
    assert [found[key] for key in ("unsure", "errors", "backend_share")] == [1, 1, 0.75]
    assert found["filled_in"] == {"unparsed": 1}
    assert found["calibration_error"] == pytest.approx((0.1 + 0.2 + 0.4) / 3)
