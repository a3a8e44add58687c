"""`cache_url` and `ledger_url`."""

import pytest

from fairshot_core.config import load_config
from fairshot_core.config.values import redacted_url
from fairshot_core.errors import ConfigError


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "fairshot.toml"
    path.write_text('cache_url = "redis://:hunter2@a/0"\nledger_url = "postgresql://a/b"')
    return path


def test_the_environment_comes_first_and_passwords_are_never_shown(path, monkeypatch):
    url = "postgres://ann:hunter2@db:5432/ledger?password=hunter2"
    monkeypatch.setenv("FAIRSHOT_LEDGER_URL", url)
    monkeypatch.setenv("FAIRSHOT_CACHE_URL", "")
    config = load_config(path)
    assert config.ledger_url.get_secret_value() == url
    assert redacted_url(config.ledger_url) == "postgres://db:5432/ledger"
    assert redacted_url(config.cache_url) == "redis://a/0"
    assert "hunter2" not in repr(config) + config.model_dump_json()


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("mysql://ann:hunter2@db/ledger", "write a full address"),
        ("password=hunter2", "write a full address"),
        ("postgresql://ann:a@hunter2@db/ledger", "percent-encode"),
        ("postgresql://ann:hunter2/a@db/ledger", "percent-encode"),
    ],
)
def test_a_bad_address_is_not_quoted(path, monkeypatch, url, remedy):
    monkeypatch.setenv("FAIRSHOT_LEDGER_URL", url)
    with pytest.raises(ConfigError, match=f"FAIRSHOT_LEDGER_URL: ledger_url: {remedy}") as caught:
        load_config(path)
    assert "hunter2" not in str(caught.value)
