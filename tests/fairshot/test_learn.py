"""`fairshot learn`, on the ledger of a real proxy."""

import asyncio
import json
import sqlite3
import tomllib
from contextlib import closing, suppress
from itertools import count
from random import Random

import pytest
from support.proxy import running
from support.upstream import Upstream

from fairshot import _learn
from fairshot._history import versions_of
from fairshot_core import storage
from fairshot_core.config import load_config
from fairshot_core.errors import RunStoppedError
from fairshot_core.learned import read_learned
from fairshot_core.progress import no_progress
from fairshot_core.tables import write_table
from fairshot_evaluator.learning import LearningOptions
from fairshot_proxy.engine.deployment import Deployment
from fairshot_selectors.decision.certification import read_certification

WORDS = {
    "billing": ["invoice", "charged", "statement", "payment", "receipt"],
    "refund": ["return", "reimburse", "moneyback", "cancelled", "faulty"],
}
OTHER = {"billing": "refund", "refund": "billing"}


def tickets(start, stop):
    """Texts with their label and group. No two are near copies."""
    for number in range(start, stop):
        draw, label = Random(number), list(WORDS)[number % 2]
        noise = ["".join(draw.choices("bcdfghklmnpqvwxz", k=7)) for _ in range(2)]
        text = " ".join([*draw.sample(WORDS[label], 2), *noise])
        yield text, label, ("en", "es")[number // 2 % 2]


def truth(text):
    return next(label for label, words in WORDS.items() if set(words) & set(text.split()))


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        upstream.says = lambda received: truth(received.last_text)
        yield upstream


@pytest.fixture
def project(tmp_path, upstream, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(task="", *, pool=0, store_text="true"):
        rows = 'labels = ["billing", "refund"]'
        if pool:
            examples = list(tickets(5000, 5000 + pool))
            write_table(tmp_path / "pool.csv", ("text", "label", "group"), examples)
            rows = 'pool = "pool.csv"'
        (path := tmp_path / "fairshot.toml").write_text(
            f'[backends.main]\nmodel = "their-model"\nbase_url = "{upstream.url}"\n'
            f'[tasks.tickets]\n{rows}\nstore_text = {store_text}\nembedder = "none"\n'
            f'retrieval = "lexical"\nk = 3\nspot_check = 0\n{task}\n',
            encoding="utf-8",
        )
        return path

    return write


def serve(config, rows, gold=str):
    """Send the rows, give them the labels that `gold` returns, and return the replies."""
    with running(config) as proxy:
        replies = [proxy.post(text, fairshot={"group": group}).json() for text, _, group in rows]
        if gold:
            pairs = zip(replies, rows, strict=True)
            labels = [{"id": reply["id"], "label": gold(row[1])} for reply, row in pairs]
            proxy.feedback(labels).raise_for_status()
    return replies


def relabel(config, reply, label):
    with running(config) as proxy:
        proxy.feedback({"id": reply["id"], "label": label}).raise_for_status()


def learn(cli, *flags):
    ran = cli("learn", "tickets", "--json", *flags)
    assert ran.code == 0, ran.stderr
    return json.loads(ran.stdout)


def setup_of(config):
    return Deployment(load_config(config)).setups["tickets"]


def files_with(text, folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


def test_a_few_dozen_reviews_bring_shots_and_a_handful_bring_nothing(cli, project, upstream):
    config = project()
    assert "no ledger" in cli("learn", "tickets").stderr
    before = config.read_text()
    serve(config, list(tickets(0, 5)))
    ran = cli("learn", "tickets", "--write")
    assert (ran.code, "needs 19 more" in " ".join(ran.stdout.split())) == (0, True)
    assert ran.stdout.startswith("Nothing new is known of who is served worse")

    serve(config, list(tickets(5, 30)))
    upstream.received.clear()
    tried = learn(cli)
    assert (tried["adopted"], tried["written"], config.read_text()) == (True, False, before)
    assert tried["backend_calls"] == len(upstream.received) == 30
    # No row is a shot for itself.
    texts = [text.encode() for text, _, _ in tickets(0, 30)]
    assert {max(map(each.content.count, texts)) for each in upstream.received} == {1}

    ran = cli("learn", "tickets", "--write")
    assert "shots in other callers' prompts, and outlive `retention`" in ran.stdout
    assert ran.stdout.split("\n\n")[2].startswith("The new set-up has been adopted")
    assert len(upstream.received) == 30
    assert len(serve(config, list(tickets(30, 31)), None)[0]["fairshot"]["shots"]) == 3
    assert tomllib.loads(config.read_text())["tasks"]["tickets"]["embedder"] == "none"
    assert learn(cli, "--write")["from_people"]["outcome"] == "nothing_new"

    cli("rollback", "tickets")
    again = learn(cli, "--write")
    assert (again["written"], again["from_people"]["left_out"]) == (False, {"rolled_back": 30})
    assert learn(cli, "--write", "--again")["written"]


def test_no_learned_text_goes_into_a_run_folder(cli, project, tmp_path):
    serve(project(), list(tickets(0, 30)))
    assert learn(cli, "--write")["adopted"]
    write_table(tmp_path / "test.csv", ("text", "label", "group"), list(tickets(100, 120)))
    assert cli("eval", "tickets", "test.csv", "--out", "run").code == 0
    assert files_with("a learned text", tmp_path / "run")
    assert not any(files_with(text, tmp_path / "run") for text, _, _ in tickets(0, 30))


def test_a_task_that_stores_no_texts_is_told_what_to_set(cli, project):
    serve(project(store_text="false"), list(tickets(0, 2)))
    ran = cli("learn", "tickets")
    assert (ran.code, "store_text = true" in ran.stderr) == (2, True)


def test_a_rule_puts_right_what_the_backend_gets_wrong(cli, project, upstream):
    config = project()
    upstream.says = lambda got: "billing" if "faulty" in got.last_text else truth(got.last_text)
    rows = list(tickets(0, 80))
    serve(config, rows)
    found = learn(cli, "--write")["from_people"]
    mistakes = sum("faulty" in text for text, _, _ in rows)
    assert (found["refitted"], found["comparison"]["wins"]) == (True, mistakes)
    later = list(tickets(100, 120))
    said = [reply["fairshot"]["label"] for reply in serve(config, later, None)]
    assert said == [label for _, label, _ in later]
    figures = versions_of(config, "tickets")[-1].figures
    assert (figures.rows, figures.macro_f1, len(figures.groups)) == (80, 1, 2)


def test_labels_that_are_flipped_are_refused_and_a_second_try_is_free(cli, project, upstream):
    config = project(pool=40)
    before = config.read_text()
    serve(config, list(tickets(0, 120)), OTHER.get)
    first = learn(cli, "--write")
    assert (first["from_people"]["objection"], config.read_text()) == ("contradicts_pool", before)
    assert learn(cli, "--write") == first | {"backend_calls": 0}
    serve(config, list(tickets(120, 125)))
    waiting = learn(cli, "--write")
    assert (waiting["from_people"]["more_needed"], waiting["backend_calls"]) == (15, 0)


def test_copies_count_once_and_a_changed_label_reaches_its_row(cli, project):
    config = project()
    rows, long = list(tickets(0, 30)), ("invoice " * 600, "billing", "en")
    replies = serve(config, [*rows, rows[0], rows[0], long])
    relabel(config, replies[-2], "refund")  # The latest, but one against two.
    found = learn(cli, "--write")["from_people"]
    assert (found["new_rows"], found["left_out"]) == (30, {"too_long": 1, "repeat": 2})

    relabel(config, replies[1], "billing")
    serve(config, list(tickets(30, 70)))
    assert learn(cli, "--write")["from_people"]["corrected"] == 1
    labels = {row.text: row.label for row in setup_of(config).selector.pool.examples}
    assert (len(labels), labels[rows[0][0]], labels[rows[1][0]]) == (70, "billing", "billing")


def test_a_task_that_never_asks_learns_with_no_backend(cli, project, upstream):
    config = project('ask = "never"', pool=8)
    serve(config, list(tickets(0, 60)))
    assert learn(cli, "--write")["written"]
    assert (len(setup_of(config).selector.pool.examples), upstream.received) == (68, [])
    assert 'ask = "never"' in cli("learn", "tickets", "--from-backend").stderr


def test_the_backends_answers_certify_agreement_and_are_never_shots(cli, project, upstream):
    config = project()
    rows = list(tickets(0, 160))
    replies = serve(config, rows, None)
    short = learn(cli, "--from-backend", "--max-group-loss", "0.01", "--write")["from_backend"]
    # Each group needs 2 × 150 rows, and has 80.
    assert (short["outcome"], short["more_needed"]) == ("too_few_rows", 220)
    found = learn(cli, "--from-backend", "--write")
    assert "than the backend would have given" in found["from_backend"]["cascade"]["promise"]
    assert (found["settings"]["ask"], found["backend_calls"]) == ("when-unsure", 0)
    version = versions_of(config, "tickets")[-1]
    assert (version.pool_rows, version.model_labelled_rows) == (0, 160)
    assert (version.figures.agreement, version.figures.macro_f1) == (1, None)

    later = [reply["fairshot"] for reply in serve(config, list(tickets(200, 400)), None)]
    assert sum(reply["asked"] for reply in later) < 40
    assert not any(reply["shots"] for reply in later)
    upstream.received.clear()
    found = learn(cli, "--from-backend", "--max-group-loss", "0.1", "--write")
    # The sample gains 1% of the cascade's requests, and the pool's own answers teach nothing.
    assert found["from_backend"]["cascade"]["rows"] == 162
    assert found["backend_calls"] == len(upstream.received) <= 2
    task = load_config(config).task("tickets")
    asked = sum(reply["asked"] for reply in later) + found["backend_calls"]
    assert len(read_learned(task.learned).rows) == 160 + asked
    assert read_certification(task.rule.with_suffix(".rows")).labelled_by == "model"

    assert cli("ledger", "erase", replies[0]["id"]).code == 0
    assert not files_with(rows[0][0], config.parent)
    assert setup_of(config).cascade.by_agreement

    serve(config, list(tickets(400, 460)))
    assert learn(cli, "--write")["written"]
    setup = setup_of(config)
    assert (len(setup.selector.pool.examples), setup.cascade.by_agreement) == (60, True)
    assert [len(list(config.parent.glob(f"*.{end}"))) for end in ("learned", "rule", "rows")] == [
        2
    ] * 3


def test_another_models_answers_are_not_learned(cli, project):
    config = project()
    versions_of(config, "tickets")
    serve(config, list(tickets(0, 30)), None)
    config.write_text(config.read_text().replace("their-model", "newer-model"))
    serve(config, list(tickets(30, 35)), None)
    assert learn(cli, "--from-backend")["from_backend"]["new_rows"] == 5


def test_a_cascade_from_tune_is_certified_again(cli, project, tmp_path):
    config = project(pool=20)
    write_table(tmp_path / "dev.csv", ("text", "label", "group"), list(tickets(1000, 1160)))
    tuned = cli(
        "tune", "tickets", "dev.csv", "--refit", "--cascade", "--max-group-loss", "0.1", "--write"
    )
    assert tuned.code == 0, tuned.stderr
    serve(config, list(tickets(0, 60)))
    assert learn(cli, "--write")["written"]
    setup = setup_of(config)
    assert (setup.cascade.max_group_loss, setup.cascade.by_agreement) == (0.1, False)
    assert setup.rule.cascade.pool == setup.selector.fingerprint


def proposed(config):
    return asyncio.run(_learn.learn(config, "tickets", LearningOptions(), no_progress))


def test_what_happens_while_it_computes_is_respected(cli, project, upstream):
    config = project()
    upstream.says = lambda received: f"{truth(received.last_text)}\n{received.last_text.upper()}"
    rows = list(tickets(0, 30))
    replies = serve(config, rows)
    first, second = proposed(config), proposed(config)
    assert cli("ledger", "erase", replies[0]["id"]).code == 0
    _learn.adopt(first, config)
    assert len(setup_of(config).selector.pool.examples) == 29
    assert not files_with(rows[0][0], config.parent) + files_with(rows[0][0].upper(), config.parent)
    with pytest.raises(RunStoppedError, match="changed while"):
        _learn.adopt(second, config)


class Killed(BaseException):
    pass


def test_a_kill_at_any_write_leaves_a_whole_set_up_and_every_review(project, monkeypatch):
    config = project()
    serve(config, list(tickets(0, 60)))
    result, original, real = proposed(config), config.read_text(), storage._locked_scratch
    seen = set()
    for last in count():
        config.write_text(original)
        writes, finished = count(), False

        def dying(*arguments, writes=writes, last=last):
            if next(writes) >= last:  # Whatever would tidy up is dead too.
                raise Killed
            return real(*arguments)

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(storage, "_locked_scratch", dying)
            finished = _learn.adopt(result, config)
        setup = setup_of(config)
        seen.add((len(setup.selector.pool.examples), setup.rule is not None))
        if finished:
            break
    assert seen == {(0, False), (60, True)}
    with closing(sqlite3.connect(config.parent / ".fairshot" / "ledger.sqlite3")) as ledger:
        assert ledger.execute("SELECT count(*) FROM feedback").fetchone() == (60,)


def test_complaints_alone_teach_no_rule_to_distrust_the_backend(cli, project, upstream):
    # The texts say nothing, and the backend is wrong about every fifth.
    texts = {" ".join(text.split()[2:]): (label, group) for text, label, group in tickets(0, 300)}
    wrong = set(list(texts)[::5])
    said = {text: OTHER[label] if text in wrong else label for text, (label, _) in texts.items()}
    upstream.says = lambda received: said[" ".join(received.last_text.split()[-3:-1])]
    config, rows = project(), [(text, *own) for text, own in texts.items()]
    replies = serve(config, rows, gold=None)
    with running(config) as proxy:
        pairs = [(reply, row) for reply, row in zip(replies, rows, strict=True) if row[0] in wrong]
        proxy.feedback([{"id": reply["id"], "label": row[1]} for reply, row in pairs])
    people = learn(cli, "--write")["from_people"]
    assert (people["comparison"]["volunteered"], people["refitted"]) == (60, False)
    assert (setup_of(config).rule, len(setup_of(config).selector.pool.examples)) == (None, 60)
    assert versions_of(config, "tickets")[-1].figures.macro_f1 is None


def test_a_small_batch_with_one_groups_labels_flipped_is_refused(cli, project):
    config = project(pool=200)
    flipped = [
        (text, OTHER[label] if own == "es" else label, own) for text, label, own in tickets(0, 40)
    ]
    serve(config, flipped)
    assert learn(cli, "--write")["from_people"]["objection"] == "below_chance"


def test_derived_attributes_stay_out_of_the_pool(cli, project):
    config = project('derive = ["script", "length"]')
    serve(config, list(tickets(0, 60)))
    assert cli("learn", "tickets", "--write").code == 0
    learned = read_learned(load_config(config).task("tickets").learned)
    assert {name for row in learned.rows for name in row.groups} == {"group"}


def padded(rows):
    """The rows without groups. Those that were in the second are no longer short."""
    return [(text + " ." * 30 * (group == "es"), label, None) for text, label, group in rows]


def test_the_opening_compares_by_the_tasks_derived_attributes(cli, project):
    serve(project('derive = ["length"]'), padded(tickets(0, 60)))
    assert cli("learn", "tickets").stdout.startswith("With the new set-up, by length, no group")


def test_a_promise_for_derived_groups_outlasts_learning_from_the_backend(cli, project, tmp_path):
    config = project(pool=20)
    rows = [row[:2] for row in padded(tickets(1000, 1160))]
    write_table(tmp_path / "dev.csv", ("text", "label"), rows)
    flags = "--cascade", "--max-group-loss", "0.1", "--derive", "length", "--write"
    tuned = cli("tune", "tickets", "dev.csv", "--refit", *flags)
    assert (tuned.code, "no demographic" in " ".join(tuned.stdout.split())) == (0, True)
    serve(config, padded(tickets(0, 160)), None)
    cascade = learn(cli, "--from-backend")["from_backend"]["cascade"]
    assert {each["group"] for each in cascade["groups"]} == {None, "short", "medium"}
