"""The configuration, as commands need it: optional, with tasks, or cut down to one task."""

from pathlib import Path

from fairshot_core.config import Config, find_config, load_config
from fairshot_core.errors import ConfigError


def optional_config(path: Path | None, *, needed: bool = False) -> Config | None:
    """None if it is not `needed`, none is named, and none is found."""
    return load_config(path) if needed or path or find_config().exists() else None


def config_with_tasks(path: Path | None) -> Config:
    config = load_config(path)
    if not config.tasks:
        raise ConfigError(
            f"{find_config(path)} has no task. Add a [tasks.NAME] table that names its `pool`."
        )
    return config


def only_task(config: Config, name: str, **changes: object) -> Config:
    """`config` without its other tasks, whose pools then go unread."""
    return config.model_copy(update={"tasks": {name: config.task(name).model_copy(update=changes)}})
