"""The kinds of value that settings take, each with its checks."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)

from fairshot_core.errors import unknown
from fairshot_core.names import tidy_name

_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def expand_home(path: Path) -> Path:
    """Expand a leading `~`. `Path.expanduser` would raise for a name such as `~$tickets.xlsx`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` against the folder of the file being read."""
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / expand_home(path)


def _as_name(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return tidy_name(str(value)) if isinstance(value, str | int | float) else value


def _tidy_description(description: str) -> str:
    if not description.strip():
        raise ValueError("say what the label means, or remove it")
    return " ".join(description.split())


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _parse_duration(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd]?)", str(value))
    if not found:
        raise ValueError('write a number of days, or a number with a unit such as "12h"')
    return timedelta(**{_DURATION_UNITS[found[2] or "d"]: float(found[1])})


def _check_identifier(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError("a name may hold only letters, digits, `_`, `-` and `.`")
    return name


def _url_validator(example: str, *schemes: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        scheme, separator, rest = text.partition("://")
        if not separator or scheme not in schemes:
            raise ValueError(f'write a full address, such as "{example}"')
        # A driver would take part of such a password for the host, and quote it in its errors.
        if any(mark in rest.rpartition("@")[0] for mark in "@/?#"):
            raise ValueError("percent-encode @ / ? and # in the user and password, as in %40")
        return SecretStr(text)

    return AfterValidator(check)


FilePath = Annotated[Path, AfterValidator(_resolve_path)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(_as_name)]
"""A label or group. TOML's `1` and `true` are read as the names `1` and `true`."""
Description = Annotated[str, AfterValidator(_tidy_description)]
"""What a label means, on one line."""
Id = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
"""A row's id, which may be its number."""
Identifier = Annotated[str, AfterValidator(_check_identifier)]
"""The name of a task or backend, which goes into URLs and file names."""
OneOrMore = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Duration = Annotated[
    timedelta, Field(gt=timedelta(0), le=timedelta(days=36500)), BeforeValidator(_parse_duration)
]
Count = Annotated[int, Field(ge=0, lt=2**63, strict=True)]
Positive = Annotated[int, Field(gt=0, lt=2**63, strict=True)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]
CacheUrl = Annotated[SecretStr, _url_validator("redis://HOST:6379/0", "redis", "rediss", "unix")]
LedgerUrl = Annotated[
    SecretStr, _url_validator("postgresql://USER@HOST:5432/DATABASE", "postgresql", "postgres")
]
"""The addresses of the shared cache and ledger are secrets, since they may hold passwords."""


class Section(BaseModel):
    """A table of settings, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", str(key), cls.model_fields))
        return data


def folder_or_hub_name(name: str, info: ValidationInfo) -> str:
    """Return the path of the folder `name` beside the configuration, or else `name` as it is."""
    folder = _resolve_path(Path(name), info)
    return str(folder) if name and folder.is_dir() else name


def redacted_url(url: SecretStr) -> str:
    """Return `url` for a message, without the user and the query, where a password may be."""
    scheme, _, rest = url.get_secret_value().partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"
