"""Rule files, ledger rows and saved answers name a set-up by its hash, which must never move."""

import asyncio
import tomllib
from datetime import timedelta
from pathlib import Path

import pytest
from formats.scenario import FIRST
from formats.surface import recorded

from fairshot._target import connect
from fairshot_core.config import load_config

HASHES = {
    "everything": "8e8aebfe23ba789d",
    "defaults": "3e872ada6b229ae3",
    "category": "c0e2f58fb255965e",
    "classify": "7edcae0041601f48",
    "question": "d3931744e387531a",
}


def written(name):
    return tomllib.loads((FIRST / name).read_text(encoding="utf-8"))


def test_the_fixture_has_every_key_of_its_release():
    top = written("every-key.toml")
    tables = {
        "fairshot.toml": top,
        "[limits]": top["limits"],
        "[backends]": top["backends"]["main"],
        "[tasks]": top["tasks"]["everything"],
    }
    facts = recorded("0.1.0")
    for owner, table in tables.items():
        keys = {it.removeprefix("takes ") for it in facts[owner] if it.startswith("takes ")}
        assert keys == set(table)


def test_every_key_is_read_as_it_was_written(stored):
    config, top = load_config(Path("every-key.toml")), written("every-key.toml")
    task = config.task("everything")
    assert (config.state, config.passthrough) == (stored / "elsewhere", "provider")
    assert (config.cache_ttl, config.cache_size_bytes) == (3600, 1_000_000)
    assert config.cache_url.get_secret_value() == top["cache_url"]
    assert config.ledger_url.get_secret_value() == top["ledger_url"]
    assert (task.window, task.retention) == (timedelta(hours=12), timedelta(days=90))
    paths = {"pool": "pool.csv", "request": "request.json", "rule": "everything.rule"}
    for key, name in paths.items():
        assert getattr(task, key) == stored / name
    converted = {*paths, "window", "retention"}
    for section, table in [
        (config.limits, top["limits"]),
        (config.backends["main"], top["backends"]["main"]),
        (task, top["tasks"]["everything"]),
    ]:
        plain = {key: value for key, value in table.items() if key not in converted}
        assert section.model_dump(mode="json", include=set(plain)) == plain


@pytest.mark.parametrize("task", HASHES)
def test_a_set_up_keeps_its_hash_and_so_its_rule(stored, monkeypatch, task):
    monkeypatch.setenv("FAIRSHOT_DEVICE", "cpu")  # On CUDA the default embedder is another file.

    async def described():
        alone = {"cache_url": None, "ledger_url": None}  # Neither is in the hash.
        config = load_config(Path("every-key.toml")).model_copy(update=alone)
        async with connect(config, task=task) as connection:
            return (await connection.http.get(f"/tasks/{task}")).json()

    setup = asyncio.run(described())
    assert (setup["setup"], setup["rule"]) == (HASHES[task], task == "everything")


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("fairshot.toml", ["pool"]),
        ("study.toml", ["annotate", "test.csv", "--settings", "study.toml", "--port", "0"]),
    ],
)
def test_settings_from_a_later_release_are_refused(cli, stored, file, command):
    Path(file).write_text("version = 2\nnew_key = 1\n", encoding="utf-8")
    ran = cli(*command)
    assert ran.code == 2
    assert f"{file} says version = 2" in ran.stderr
    assert "Upgrade Fairshot" in ran.stderr
