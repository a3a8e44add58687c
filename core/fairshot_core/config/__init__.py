"""`fairshot.toml`: what it may say, and how it is found and read."""

from fairshot_core.config.loading import CONFIG_NAME, find_config, load_config, validate
from fairshot_core.config.schema import (
    DEFAULT_EMBEDDER,
    EMBEDDED_MODEL,
    EXAMPLE_MODEL,
    EXAMPLE_PROVIDER_MODEL,
    MULTILINGUAL_EMBEDDER,
    NO_EMBEDDER,
    STATIC_EMBEDDER,
    BackendConfig,
    Columns,
    Config,
    Limits,
    PromptStyle,
    Retrieval,
    TaskConfig,
)

__all__ = [
    "CONFIG_NAME",
    "DEFAULT_EMBEDDER",
    "EMBEDDED_MODEL",
    "EXAMPLE_MODEL",
    "EXAMPLE_PROVIDER_MODEL",
    "MULTILINGUAL_EMBEDDER",
    "NO_EMBEDDER",
    "STATIC_EMBEDDER",
    "BackendConfig",
    "Columns",
    "Config",
    "Limits",
    "PromptStyle",
    "Retrieval",
    "TaskConfig",
    "find_config",
    "load_config",
    "validate",
]
