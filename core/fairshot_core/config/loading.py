"""Finding and reading `fairshot.toml`."""

import os
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fairshot_core.config.schema import Config
from fairshot_core.config.values import expand_home
from fairshot_core.decoding import decode
from fairshot_core.errors import ConfigError, InputError

CONFIG_NAME = "fairshot.toml"
_HOW_TO_START = (
    "Write one with `fairshot init --pool FILE` or `--labels A,B,C`, or name yours with --config."
)

Settings = TypeVar("Settings", bound=BaseModel)


def find_config(path: Path | None = None) -> Path:
    """Return `path`, or else FAIRSHOT_CONFIG, or else the file in the working directory."""
    chosen = path or Path(os.environ.get("FAIRSHOT_CONFIG") or CONFIG_NAME)
    return chosen / CONFIG_NAME if chosen.is_dir() else chosen


def load_config(path: Path | None = None) -> Config:
    """Read and check the configuration. The paths in the result are absolute."""
    path = find_config(path)
    settings = read_toml(path, remedy=_HOW_TO_START)
    if state := os.environ.get("FAIRSHOT_STATE"):
        settings["state"] = expand_home(Path(state)).absolute()
    for key in ("cache_url", "ledger_url"):
        variable = f"FAIRSHOT_{key.upper()}"
        if url := os.environ.get(variable):
            validate(Config, {key: url}, source=variable)  # So that an error names the variable.
            settings[key] = url
    return validate(Config, settings, source=str(path), folder=path.absolute().parent)


def state_of(path: Path) -> Path:
    """Return a configuration's `state`, even if the rest of it is wrong or is yet to be written."""
    try:
        named = read_toml(path, remedy="").get("state")
    except ConfigError:
        named = None
    if state := os.environ.get("FAIRSHOT_STATE"):
        named = expand_home(Path(state)).absolute()
    settings = {"state": named} if named else {}
    return validate(Config, settings, source=str(path), folder=path.absolute().parent).state


def validate(
    kind: type[Settings], settings: object, *, source: str, folder: Path | None = None
) -> Settings:
    """Check `settings`, and word the first problem for a person. Values are never quoted."""
    try:
        return kind.model_validate(settings, context={"folder": folder or Path.cwd()})
    except ValidationError as error:
        problem = error.errors()[0]
        # Pydantic adds the branch of a union to the location, as in `tuple[str, ...]`.
        key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "missing":
            message = "this key is required"
        raise ConfigError(": ".join(filter(None, [source, key, message])) + ".") from None


def toml_text(path: Path) -> str:
    """Read a settings file as text, in whichever encoding it was saved."""
    try:
        return decode(path.read_bytes(), str(path), remedy="Save it again as UTF-8.").text
    except InputError as error:
        raise ConfigError(str(error)) from None


def read_toml(path: Path, *, remedy: str) -> dict[str, Any]:
    """Read a settings file of version 1, unchecked. `remedy` ends the error if it is missing."""
    try:
        settings = tomllib.loads(toml_text(path))
    except FileNotFoundError:
        raise ConfigError(f"There is no {path}. {remedy}") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}. Text needs quotes, and a Windows path needs "
            "single quotes or forward slashes."
        ) from None
    if settings.get("version", 1) != 1:
        raise ConfigError(
            f"{path} says version = {settings['version']!r}, and this release reads version 1. "
            "Upgrade Fairshot."
        )
    return settings
