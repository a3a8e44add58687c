import re
import tomllib
from datetime import timedelta
from pathlib import Path

import pytest

from fairshot_core.config import load_config
from fairshot_core.errors import ConfigError

DOCS = Path(__file__).parents[2] / "docs"
TASK = '[tasks.t]\npool = "p.csv"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "fairshot.toml").write_text(text, encoding=encoding)
        return load_config(tmp_path / "fairshot.toml")

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_pool_is_enough_and_paths_are_relative_to_the_file(load, tmp_path, encoding):
    config = load(TASK, encoding)
    task = config.task("t")
    assert (task.pool, config.state) == (tmp_path / "p.csv", tmp_path / ".fairshot")
    assert (task.strategy, task.k, task.window) == ("similarity", 10, timedelta(days=30))
    assert config.backends[config.backend_of(task)].model == "local/google/flan-t5-base"


def test_the_environment_names_the_file_and_the_state(load, tmp_path, monkeypatch):
    load(TASK)
    monkeypatch.setenv("FAIRSHOT_CONFIG", str(tmp_path / "fairshot.toml"))
    monkeypatch.setenv("FAIRSHOT_STATE", str(tmp_path / "elsewhere"))
    assert load_config().state == tmp_path / "elsewhere"


def test_numbers_and_booleans_are_names(load):
    assert load(TASK + "labels = [0, 1.0, true]").task("t").labels == ("0", "1", "true")


@pytest.mark.parametrize(("window", "hours"), [("2", 48), ("0.5", 12), ('"90m"', 1.5)])
def test_a_window_is_in_days_unless_it_has_a_unit(load, window, hours):
    assert load(f"{TASK}window = {window}").task("t").window == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cache_tll = 1", "Did you mean 'cache_ttl'?"),
        ("[tasks.t]", "tasks.t: name a `pool` of labelled examples, or list"),
        ('[tasks."a/b"]\npool = "p"', "a name may hold only"),
        (TASK + 'k = "ten"', "tasks.t.k: Input should be a valid integer"),
        (TASK + "k = 101", "above limits.k = 100"),
        (TASK + 'backend = "mian"', "tasks.t.backend: Unknown backend 'mian'"),
        (TASK + '[backends.a]\nmodel = "m"\n[backends.b]\nmodel = "m"', "set `backend` to a or b"),
        (TASK + 'labels = ["a", "A"]', "listed twice"),
        (TASK + 'template = "{txt} {label}"', "Did you mean 'text'?"),
        (TASK + 'template = "{label} {text}"', "{label} at most once, after it"),
        (TASK + 'match = "Classify this"', "`match` must hold {text}"),
        (TASK + 'input = "{a} {b}"\nmatch = "{a}{b}"', "some wording between"),
        (TASK + "parameters = {stream = true}", "not a sampling parameter"),
        ('[backends.a]\nmodel = "m"\nbase_url = "localhost:1"', "write a full address"),
        ('[backends.a]\nmodel = "m"\nforward_headers = ["Authorization"]', "decides on the header"),
        ('pool = "C:\\Users\\a"', "a Windows path needs single quotes"),
        ("version = 2\nnew_key = 1", "Upgrade Fairshot"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(load, text, message):
    with pytest.raises(ConfigError, match=rf"fairshot\.toml.*{re.escape(message)}"):
        load(text)


def test_a_key_pasted_in_place_of_its_variable_is_not_repeated(load):
    with pytest.raises(ConfigError, match="not the key itself") as raised:
        load('[backends.a]\nmodel = "m"\napi_key_env = "sk-secret"')
    assert "secret" not in str(raised.value)


def test_every_example_in_the_docs_loads(load):
    pages = "".join(page.read_text(encoding="utf-8") for page in sorted(DOCS.glob("*.md")))
    blocks = re.findall(r"```toml\n(.*?)```", pages, re.DOTALL)
    whole = [block for block in blocks if {"tasks", "backends"} & set(tomllib.loads(block))]
    assert len(whole) >= 8
    for block in whole:
        assert load(block).backends
