"""Failures that a user can put right. Each message names the cause and the remedy.

FairshotError
├── ConfigError      fairshot.toml, the environment or a command's options
├── InputError       a data file or a value in it
├── ModelError       a model cannot be fetched or loaded
└── RunStoppedError  a replay could not go on
"""

from collections.abc import Iterable
from difflib import get_close_matches


class FairshotError(Exception):
    """The base of every error that Fairshot raises on purpose."""


class ConfigError(FairshotError):
    """A setting is missing, unknown or out of range."""


class InputError(FairshotError):
    """A data file cannot be read, or holds a value that cannot be used."""


class ModelError(FairshotError):
    """A model cannot be downloaded, converted or loaded."""


class RunStoppedError(FairshotError):
    """A replay ended early because the proxy or its backend stopped answering."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, suggest the nearest one, and list the choices."""
    choices = list(known)
    nearest = get_close_matches(name[:100], choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {kind} {name[:100]!r}.{hint} Choose from: {', '.join(choices) or '(none)'}."
