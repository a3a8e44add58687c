"""`history`, `rollback`, and erasure from what a task has learned."""

import json
import tomllib
from contextlib import suppress
from itertools import count

import pytest
from support.proxy import POOL, running, served, write_config
from support.upstream import Upstream, eventually

from fairshot._config import edit_task
from fairshot._history import recording, rollback, versions_of
from fairshot_core import storage
from fairshot_core.config import load_config
from fairshot_core.history import Change, text_mark
from fairshot_core.learned import Learned, LearnedRow, read_learned, write_learned
from fairshot_proxy.engine.deployment import Deployment

SECRET = "Xylophone Quimby wants a refund"


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def config(tmp_path, upstream, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_config(tmp_path, upstream.url, task="store_text = true  # For reviews.\nk = 20")


def setup_of(config):
    return Deployment(load_config(config)).setups["tickets"]


def change(config, *, rows=None, command="edit", **keys):
    with recording(config, ["tickets"], Change(command=command)):
        if rows:
            with (config.parent / "pool.csv").open("a", encoding="utf-8") as pool:
                pool.write(rows)
        if keys:
            edit_task(config, "tickets", keys, lambda _: None)


def learn(config, reply, other="fs-00"):
    rows = [
        LearnedRow(reply=reply, text=SECRET, label="refund", labelled_by="person"),
        LearnedRow(reply=other, text="Another's text", label="billing", labelled_by="person"),
    ]
    name = write_learned(config.parent, "tickets", Learned(rows=rows))
    change(config, command="learn", learned=name)
    return rows


def files_with(text, folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


def test_a_rollback_restores_settings_and_pool_and_can_be_undone(config, cli):
    pool = config.with_name("pool.csv")
    first = setup_of(config).hash, pool.read_bytes(), config.read_text()
    change(config, rows="n1,A new one,refund,English,\n", k=2, instruction="Sort it.")
    second = setup_of(config).hash, pool.read_bytes()

    assert "back at version 1 (their-model, " in cli("rollback", "tickets").stdout
    assert (setup_of(config).hash, pool.read_bytes(), config.read_text()) == first
    cli("rollback", "tickets", "2")
    assert (setup_of(config).hash, pool.read_bytes()) == second
    assert "already has" in cli("rollback", "tickets", "2").stdout
    listed = json.loads(cli("history", "tickets", "--json").stdout)["versions"]
    assert [(each["command"], each["restores"], each["pool_rows"]) for each in listed] == [
        ("by hand", None, 12),
        ("edit", None, 13),
        ("rollback", 1, 12),
        ("rollback", 2, 13),
    ]
    assert [each["setup"] for each in listed] == [first[0], second[0]] * 2
    assert "rollback to 2" in cli("history", "tickets").stdout
    assert not list(config.parent.glob(".rollback*"))


def test_edits_by_hand_are_kept_and_a_broken_task_can_be_rolled_back(config):
    versions_of(config, "tickets")
    good = setup_of(config).hash
    config.write_text(config.read_text() + "\nno_such_key = 1")
    config.with_name("pool.csv").write_text("ruined")
    assert rollback(config, "tickets", None).left.setup is None
    assert setup_of(config).hash == good
    assert files_with("ruined", config.parent / ".fairshot")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["tickets"], "no other set-up"),
        (["tickets", "7"], "There is no version 7. The last is 1"),
        (["ticket"], "tickets"),
    ],
)
def test_a_rollback_to_nowhere_says_why(config, cli, arguments, says):
    before = config.read_text()
    ran = cli("rollback", *arguments)
    assert (ran.code, says in ran.stderr, config.read_text()) == (2, True, before)


def test_the_model_comes_back_and_other_tasks_keep_their_model_and_pool(config):
    config.write_text(config.read_text() + '\n[tasks.other]\npool = "pool.csv"')
    first = setup_of(config).hash
    change(config, rows="n1,A new one,refund,English,\n")
    config.write_text(config.read_text().replace("their-model", "newer-model"))
    other = Deployment(load_config(config)).setups["other"].hash
    done = rollback(config, "tickets", 1)
    setups = Deployment(load_config(config)).setups
    assert (setups["tickets"].hash, setups["other"].hash) == (first, other)
    assert (done.now.model, list(done.moved)) == ("their-model", ["pool"])
    assert load_config(config).passthrough == "main"


def test_a_rollback_neither_stores_texts_again_nor_deletes_rows(config):
    change(config, retention=1)
    change(config, k=3, store_text=False, retention=365)
    rollback(config, "tickets", 2)
    task = tomllib.loads(config.read_text())["tasks"]["tickets"]
    assert (task["k"], task["store_text"], task["retention"]) == (20, False, 365)


class Killed(BaseException):
    pass


def test_a_rollback_that_is_killed_at_any_write_leaves_one_whole_set_up(config, monkeypatch):
    old = setup_of(config).hash
    change(config, rows="n1,A new one,refund,English,\n", k=2)
    new, seen = setup_of(config).hash, set()
    real = storage._locked_scratch

    for last in count():
        writes = count()

        def dying(*arguments, writes=writes, last=last):
            if next(writes) >= last:  # Whatever would tidy up is dead too.
                raise Killed
            return real(*arguments)

        finished = False
        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(storage, "_locked_scratch", dying)
            finished = rollback(config, "tickets", None)
        if finished:
            break
        seen.add(setup_of(config).hash)
        rollback(config, "tickets", None)
        assert (setup_of(config).hash, load_config(config).tasks["tickets"].pool.name) == (
            old,
            "pool.csv",
        )
        rollback(config, "tickets", 2)
    assert (seen, last > 5) == ({old, new}, True)


def test_a_running_proxy_takes_up_a_rollback_unasked(config):
    change(config, k=2)
    with served(config) as proxy:
        assert len(proxy.account()["shots"]) == 2
        rollback(config, "tickets", None)
        eventually(lambda: len(proxy.account()["shots"]) == len(POOL))


def test_learned_rows_are_shots_under_an_id_that_hides_the_reply(config, upstream):
    learn(config, "fs-01ab")
    with running(config) as proxy:
        shots = proxy.account()["shots"]
    assert SECRET in json.dumps(upstream.received[-1].body)
    assert (len(shots), "01ab" in str(shots)) == (len(POOL) + 2, False)


@pytest.mark.parametrize("way", ["learn", "pool add"])
def test_an_erased_text_leaves_the_pool_and_the_history_for_good(config, upstream, cli, way):
    with running(config) as proxy:
        reply = proxy.post(SECRET).json()["id"]
        proxy.ledger()
    if way == "learn":
        learn(config, reply)
        learn(config, reply, "fs-02")
    else:
        sheet = config.with_name("review.csv")
        sheet.write_text(
            "id,reference,text,label,sampled\n"
            f"{reply},,{SECRET},refund,yes\nfs-00,,Another's text,billing,yes\n"
        )
        assert cli("pool", "add", sheet).code == 0
        sheet.unlink()
        storage.back_up(config.with_name("pool.csv"))
        rows = {"version": 1, "rows": [{"text": SECRET.upper().title(), "label": "refund"}]}
        config.with_name("tuned.rows").write_text(json.dumps(rows))
        change(config, rows="n3,A third,refund,English,\n")

    def is_shown(proxy):
        proxy.post(headers={"cache-control": "no-store"})
        prompt = json.dumps(upstream.received[-1].body)
        assert "Another's text" in prompt
        return SECRET in prompt

    with running(config) as proxy, running(config) as other:
        assert is_shown(proxy) and is_shown(other)
        assert proxy.http.post("/v1/erase", json={"id": reply}).status_code == 200
        assert not is_shown(proxy)
        eventually(lambda: not is_shown(other))
    assert files_with("Quimby", config.parent) == []
    rollback(config, "tickets", 2)
    assert files_with("Quimby", config.parent) == []
    with running(config) as proxy:
        assert not is_shown(proxy)


def test_an_erased_text_is_not_served_from_a_file_that_a_backup_brought_back(config, upstream, cli):
    with running(config) as proxy:
        reply = proxy.post(SECRET).json()["id"]
        proxy.ledger()
    assert cli("ledger", "erase", reply).code == 0
    learn(config, reply)
    with running(config) as proxy:
        assert len(proxy.account()["shots"]) == len(POOL) + 1


def test_a_task_starts_from_its_labels_alone(tmp_path, upstream, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fairshot_selectors.index.PoolIndex.prepare", None)
    backend = ["--model", "m", "--base-url", upstream.url]
    ran = cli("init", "--labels", 'billing\uff0c "refund, full",', "--task", "tickets", *backend)
    assert "keeps the text of every request for 30 days" in ran.stdout
    task = load_config().tasks["tickets"]
    assert (task.pool, task.labels, task.retention.days) == (None, ("billing", "refund, full"), 30)
    with running(tmp_path / "fairshot.toml") as proxy:
        told = proxy.account(SECRET)
        assert (told["label"], told["strategy"], told["shots"]) == ("billing", "zero-shot", [])
        assert proxy.ledger()[0]["text"] == SECRET
        assert proxy.http.get("/dashboard").status_code == 200
    [version] = versions_of(tmp_path / "fairshot.toml", "tickets")
    assert (version.command, version.model, version.setup) == ("init", "m", told["setup"])


@pytest.mark.parametrize(
    ("arguments", "says"),
    [([], "--pool FILE"), (["--labels", "a b"], "two labels"), (["--labels", "a,A"], "twice")],
)
def test_init_says_what_is_wrong_with_the_labels(tmp_path, cli, monkeypatch, arguments, says):
    monkeypatch.chdir(tmp_path)
    ran = cli("init", *arguments)
    assert (ran.code, says in ran.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_pool_remove_takes_out_rows_of_either_kind_and_can_be_rolled_back(config, cli):
    secret, _ = learn(config, "fs-01")
    whole = setup_of(config).hash
    refused = cli("pool", "remove", "tickets", "b1", "b77")
    assert (refused.code, "'b77'" in refused.stderr, setup_of(config).hash) == (2, True, whole)
    everything = cli("pool", "remove", "tickets", *(f"r{number}" for number in range(6)), secret.id)
    assert (everything.code, setup_of(config).hash) == (2, whole)

    assert "Removed 2 rows" in cli("pool", "remove", "tickets", "b1", secret.id).stdout
    left = [row.text for row in setup_of(config).selector.pool.examples]
    assert left == [*(row[1] for row in POOL if row[0] != "b1"), "Another's text"]
    assert read_learned(load_config(config).tasks["tickets"].learned).removed == (
        text_mark(SECRET),
    )
    cli("rollback", "tickets")
    assert setup_of(config).hash == whole


def test_pool_remove_does_not_renumber_fixed_shots(config, cli):
    config.with_name("pool.csv").write_text("text,label\na,x\nb,x\nc,y\nd,y\ne,y\n")
    change(config, strategy="optimized", shots=["2", "3"])
    assert "id column" in cli("pool", "remove", "tickets", "1").stderr
    assert cli("pool", "remove", "tickets", "4").code == 0


def test_a_task_without_a_pool_gets_one_from_pool_add(tmp_path, cli):
    cli("init", "--labels", "billing,refund", "--task", "tickets")
    for command in (["pool"], ["index"], ["history", "tickets"]):
        assert cli(*command).code == 0
    for command in (["tune", "tickets"], ["eval", "tickets"]):
        assert "no `pool` file" in cli(*command).stderr
    (tmp_path / "new.csv").write_text("text,label,group\nMoney back,Refund,en\nLater,,en\n")
    assert "no examples yet" in cli("tune", "tickets", "new.csv").stderr
    assert cli("pool", "add", "new.csv").code == 0
    [row] = setup_of(tmp_path / "fairshot.toml").selector.pool.examples
    assert (row.text, row.label, row.groups) == ("Money back", "refund", {"group": "en"})
    cli("rollback", "tickets")
    assert load_config().tasks["tickets"].pool is None


@pytest.mark.parametrize("name", ["pending.json", "0002.json"])
@pytest.mark.parametrize("content", ["{", "[" * 100_000], ids=["cut", "deep"])
def test_a_damaged_file_of_the_history_is_named(cli, config, name, content):
    assert cli("history", "tickets").code == 0
    (config.parent / ".fairshot" / "history" / "tickets" / name).write_text(content)
    ran = cli("history", "tickets")
    assert (ran.code, f"{name} is damaged" in " ".join(ran.stderr.split())) == (2, True)
