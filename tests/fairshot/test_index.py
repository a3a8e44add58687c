import json

import pytest
from support.embedders import FakeEmbedder

from fairshot_selectors import embedders

POOL = """text,label,group
one,spam,[red]
two,spam,[red]
three,ham,[red]
four,ham,b
five,spam,
"""


@pytest.fixture
def write(tmp_path):
    def files(pool=POOL, config='[tasks.mail]\npool = "pool.csv"\n'):
        (tmp_path / "pool.csv").write_text(pool, "utf-8")
        (tmp_path / "fairshot.toml").write_text(config, "utf-8")

    return files


@pytest.fixture
def embedder(monkeypatch):
    fake = FakeEmbedder()
    monkeypatch.setattr(embedders, "find_embedder", lambda name: fake)
    return fake


def table(stdout):
    """The cells of each line, by its first."""
    return {cells[0]: cells[1:] for line in stdout.splitlines() if (cells := line.split())}


def test_builds_then_updates(cli, write, embedder, tmp_path):
    write()
    ran = cli("index")
    assert (ran.code, ran.stdout.splitlines()[0]) == (0, "mail: 5 rows, 5 embedded and 0 reused.")
    assert "mail: Embedding the pool" in ran.stderr
    assert len(list((tmp_path / ".fairshot" / "indexes").glob("*.index"))) == 1
    write(POOL.replace("two", "edited").replace("four,ham", "four,spam"))
    assert "1 embedded and 4 reused" in cli("index", "mail").stdout
    assert embedder.embedded[5:] == ["edited"]


def test_the_pool_model_is_built_with_the_index(cli, write, embedder, tmp_path):
    write()
    cli("index")
    [model] = (tmp_path / ".fairshot" / "indexes").glob("*.model")
    saved = model.stat().st_ino
    cli("index")
    assert model.stat().st_ino == saved


def test_prints_labels_by_group(cli, write, embedder):
    write()
    cells = table(cli("index").stdout)
    assert cells["label"] == ["×", "group", "[red]", "b", "(none)", "all"]
    assert cells["spam"] == ["2", "0", "1", "3"]
    assert cells["ham"] == ["1", "1", "0", "2"]
    assert cells["all"] == ["3", "1", "1", "5"]


def test_a_wide_table_loses_nothing(cli, write, embedder):
    rows = [f"{it} {n},{it},a-long-name-{n:02}\n" for n in range(30) for it in ("spam", "ham")]
    write("text,label,group\n" + "".join(rows))
    words = cli("index").stdout.split()
    assert [it for it in words if "long" in it] == [f"a-long-name-{n:02}" for n in range(30)]
    assert words[-1] == "60"


def test_a_label_cannot_steer_the_terminal(cli, write, embedder):
    write(POOL.replace("ham", "\x1b[2Jham"))
    assert table(cli("index").stdout)["\\x1b[2Jham"] == ["1", "1", "0", "2"]


def test_a_pool_without_groups(cli, write, embedder):
    write("text,label\none,spam\ntwo,ham\nthree,ham\n")
    cells = table(cli("index").stdout)
    assert (cells["label"], cells["ham"], cells["all"]) == (["rows"], ["2"], ["3"])


def test_json_for_all_tasks_or_one(cli, write, embedder, tmp_path):
    write(config='[tasks.mail]\npool = "pool.csv"\n[tasks.again]\npool = "pool.csv"\n')
    moved = (tmp_path / "fairshot.toml").rename(tmp_path / "other.toml")
    printed = json.loads(cli("index", "--json", "--config", moved).stdout)
    mail = {
        "name": "mail",
        "embedder": "sentence-transformers/all-MiniLM-L6-v2",
        "rows": 5,
        "embedded": 5,
        "reused": 0,
        "labels": {"spam": 3, "ham": 2},
        "attributes": {
            "group": {
                "groups": {"[red]": {"spam": 2, "ham": 1}, "b": {"spam": 0, "ham": 1}},
                "no_group": {"spam": 1, "ham": 0},
            }
        },
    }
    again = mail | {"name": "again", "embedded": 0, "reused": 5}
    assert printed == {"schema": 1, "tasks": [mail, again]}
    assert json.loads(cli("index", "again", "--json", "--config", moved).stdout)["tasks"] == [again]


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        ("", [], "has no task"),
        ('[tasks.mail]\npool = "pool.csv"', ["mial"], "Did you mean 'mail'?"),
        ('[tasks.a]\npool = "pool.csv"\n[tasks.b]\npool = "gone.csv"', [], "gone.csv"),
        ('[tasks.a]\npool = "pool.csv"\nstrategy = "x"', [], "tasks.a.strategy: Unknown strategy"),
    ],
)
def test_mistakes_are_reported_before_any_work(cli, write, embedder, config, arguments, message):
    write(config=config)
    ran = cli("index", *arguments)
    assert (ran.code, ran.stdout, embedder.embedded) == (2, "", [])
    assert message in ran.stderr


@pytest.mark.models
def test_with_the_default_embedder(cli, write):
    write()
    assert "5 embedded and 0 reused" in cli("index").stdout
    assert "0 embedded and 5 reused" in cli("index").stdout
