"""What the file commands write is private, replaces nobody's work, and leaves nothing behind."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from starlette.testclient import TestClient
from support.raters import ScriptedRater, write_posts

from fairshot_evaluator.annotation.server import StudyServer, build_app
from fairshot_evaluator.annotation.store import StudyStore

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions and signals")
STORE = StudyStore(Path(".fairshot", "studies", "posts.csv.sqlite3"))
WORDS = ["parcel", "invoice", "lamp", "voucher", "kettle", "blanket", "ticket", "cable", "sofa"]


@pytest.fixture(autouse=True)
def _project(cli):
    umask = os.umask(0o022)
    rows = (f"{label} {word * 3},{label}\n" for word in WORDS for label in ("yes", "no"))
    Path("pool.csv").write_text("text,label\n" + "".join(rows))
    Path("new.csv").write_text("text,label\nquite new,yes\n")
    Path("fairshot.toml").write_text('[tasks.t]\npool = "pool.csv"\nretrieval = "lexical"\n')
    ratings = (
        f"{n},text {n},p{p},{(n + p // 3) % 2},{n % 2},a\n" for n in range(4) for p in range(6)
    )
    Path("r.csv").write_text("item,text,rater,rating,label,land\n" + "".join(ratings))
    yield
    os.umask(umask)


@pytest.fixture
def study(cli, monkeypatch):
    monkeypatch.setattr(StudyServer, "run", lambda server: None)
    write_posts(rows=3)
    assert cli("annotate", "posts.csv", "--port", "0").code == 0
    rater = ScriptedRater.of(STORE).join()
    rater.rate_all()
    return rater


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def assert_private(folder):
    paths = [Path(folder), *Path(folder).rglob("*")]
    filled = [path for path in paths if path.is_dir() or path.stat().st_size]
    assert any(path.is_file() for path in filled)
    assert {path: mode(path) for path in filled if mode(path) & 0o077} == {}


def append(name, line):
    with Path(name).open("a", encoding="utf-8") as file:
        file.write(line)
    return Path(name).read_bytes()


@posix_only
@pytest.mark.parametrize(
    "command",
    [
        ["split", "pool.csv", "--out", "out/deep"],
        ["pool", "suggest", "new.csv", "--out", "out/sheet.xlsx"],
        ["ratings", "r.csv", "--out", "out/pool.parquet"],
        ["positionality", "r.csv", "--by", "land", "--out", "out"],
    ],
)
def test_new_folders_and_files_are_private(cli, command):
    assert cli(*command).code == 0
    assert_private("out")


@posix_only
def test_a_study_and_its_export_are_private(cli, study):
    assert cli("annotate", "posts.csv", "--export", "out/ratings.csv").code == 0
    assert_private("out")
    assert_private(".fairshot")


@posix_only
def test_what_the_user_had_keeps_its_mode(cli):
    Path("out").mkdir(0o755)
    Path("out/test.csv").touch(0o640)
    Path("pool.csv").chmod(0o664)
    assert cli("split", "pool.csv", "--out", "out", "--force").code == 0
    assert cli("pool", "add", "new.csv").code == 0
    assert cli("init", "--pool", "pool.csv", "--config", "other.toml").code == 0
    modes = {"out": 0o755, "out/test.csv": 0o640, "out/train.csv": 0o600}
    modes |= {"pool.csv": 0o664, "other.toml": 0o644}
    assert {name: mode(name) for name in modes} == modes


def test_the_study_is_read_only_through_its_link_and_its_own_address(study):
    http = TestClient(build_app(STORE, local=True), base_url="http://127.0.0.1")
    assert http.get("/").status_code == 404
    assert http.get(study.link).status_code == 200
    assert http.get(study.link, headers={"host": "rebound.example"}).status_code == 403
    form = study.open("data").form("withdraw", sure="yes")
    assert study.send(form, headers={"sec-fetch-site": "cross-site"}).response.status_code == 403
    assert study.send(form | {"token": ""}).response.status_code == 403


@pytest.mark.parametrize(
    ("command", "name", "typed"),
    [
        (
            ["init", "--pool", "pool.csv", "--config", "new.toml", "--force"],
            "new.toml",
            "seed = 3\n",
        ),
        (["split", "pool.csv", "--force"], "train.csv", "typed by hand,yes\n"),
        (["ratings", "r.csv", "--out", "out.csv"], "out.csv", "9,typed by hand,1,,,,\n"),
        (["positionality", "r.csv", "--by", "land", "--out", "."], "positionality.md", "A note\n"),
        (["positionality", "r.csv", "--by", "land", "--out", "a.html"], "a.html", "<p>A note"),
    ],
)
def test_only_a_file_that_was_edited_is_kept_as_a_backup(cli, command, name, typed):
    assert (cli(*command).code, cli(*command).code) == (0, 0)
    assert not list(Path().glob("*backup*"))
    edited = append(name, typed)
    ran = cli(*command)
    (backup,) = Path().glob("*backup*")
    assert backup.read_bytes() == edited
    assert backup.name in ran.stdout + ran.stderr


def test_pool_add_keeps_the_labels_that_it_corrects(cli):
    for label, backups in [("yes", 0), ("yes", 0), ("no", 1)]:
        before = Path("pool.csv").read_bytes()
        Path("sheet.csv").write_text(f"text,label\nquite new,{label}\n")
        ran = cli("pool", "add", "sheet.csv")
        assert (ran.code, len(list(Path().glob("*backup*")))) == (0, backups)
    assert Path("pool.backup-1.csv").read_bytes() == before
    assert "pool.backup-1.csv" in ran.stdout


def test_a_sheet_to_label_is_never_replaced(cli):
    Path("sheet.csv").write_text("mine")
    assert cli("pool", "suggest", "new.csv", "--out", "sheet.csv").code == 2
    assert Path("sheet.csv").read_text() == "mine"


@pytest.mark.parametrize("has_checksum", [True, False], ids=["current", "0.1.0"])
def test_an_edited_export_is_not_replaced(cli, study, has_checksum):
    def export():
        ran = cli("annotate", "posts.csv", "--export", "ratings.csv")
        statement = Path("ratings.csv.study.json")
        if not has_checksum:
            statement.write_text(json.dumps(json.loads(statement.read_text()) | {"sha256": None}))
        return ran

    export()
    ScriptedRater.of(STORE).join(own__country="UK").rate_all()
    export()
    study.open("data").press("withdraw", sure="yes")
    assert export().code == 0
    edited = Path("ratings.csv").read_text().replace("UK", "Britain")
    Path("ratings.csv").write_text(edited)
    ran = export()
    assert (ran.code, "was edited" in ran.stderr) == (2, True)
    assert Path("ratings.csv").read_text() == edited


STOPS_BEFORE_THE_RENAME = """
import glob, os, sys
from fairshot._cli.main import main
os.fsync = lambda descriptor: glob.glob(".pool*.tmp") and (print(flush=True), sys.stdin.read())
main(sys.argv[1:])
"""


@posix_only
def test_the_next_run_removes_a_killed_commands_copy_but_not_a_living_ones(cli):
    def copies():
        return [path for path in Path().glob(".*") if path.is_file() and path.stat().st_size]

    command = [sys.executable, "-c", STOPS_BEFORE_THE_RENAME, "pool", "add", "new.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as adding:
        try:
            adding.stdout.readline()
            assert cli("split", "pool.csv").code == 0
            (copy,) = copies()
            assert mode(copy) == 0o600
        finally:
            adding.kill()
    Path(".mine.0123abcd.tmp").write_text("another program's")
    assert cli("pool", "add", "test.csv").code == 0  # It has nothing new.
    assert copies() == [Path(".mine.0123abcd.tmp")]


@pytest.mark.parametrize(
    ("url", "has_key"), [("https://api.openai.com/v1", True), ("http://localhost:1/v1", False)]
)
def test_init_says_where_no_key_is_sent(cli, url, has_key):
    ran = cli("init", "--pool", "pool.csv", "--model", "m", "--base-url", url, "--config", "a.toml")
    assert ("No key is sent" in ran.stdout) != has_key
    assert ("# forward_key = true" in Path("a.toml").read_text()) != has_key
