"""Every key of `fairshot.toml`. `docs/configuration.md` explains them."""

import re
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fairshot_core.config.values import (
    Count,
    Duration,
    FilePath,
    Fraction,
    Identifier,
    Name,
    OneOrMore,
    Positive,
    Seconds,
    beside_config,
)
from fairshot_core.errors import ConfigError, unknown
from fairshot_core.names import Names
from fairshot_core.placeholders import literals, placeholders

LOCAL_PREFIX = "local/"
EMBEDDED_MODEL = "local/google/flan-t5-base"
DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_MIB = 1024 * 1024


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


class Columns(BaseModel):
    """Which columns of a data file hold what. One that is not set is looked for by its own name.

    Any other key maps a field of a structured answer, such as `reason`, to its column.
    """

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[str, str] = Field(init=False)

    text: str | None = None
    label: str | None = None
    group: OneOrMore | None = None
    id: str | None = None

    @model_validator(mode="after")
    def _refuse_misspelt_roles(self) -> Self:
        for key in self.answer_fields:
            stem = re.sub(r"[_-]col(umn)?s?$", "", key.casefold())
            if nearest := get_close_matches(stem, list(Columns.model_fields), n=1, cutoff=0.8):
                raise ValueError(f"Unknown key {key!r}. Write {nearest[0]!r}")
        return self

    @property
    def answer_fields(self) -> dict[str, str]:
        return self.__pydantic_extra__


class Limits(Section):
    task_body_bytes: Positive = _MIB
    passthrough_body_bytes: Positive = 32 * _MIB
    json_depth: int = Field(default=64, gt=0, le=200, strict=True)
    k: Positive = 100
    groups: Positive = 100
    feedback_items: Positive = 10_000
    waiting_requests: Count = 1024


class BackendConfig(Section):
    model: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_header: str = Field(default="Authorization", pattern=r"^[A-Za-z0-9-]+$")
    forward_headers: OneOrMore = ()
    routes: tuple[Literal["chat", "responses", "completions"], ...] | None = None
    timeout: Seconds = 600
    retries: int = Field(default=2, ge=0, le=10, strict=True)
    max_concurrency: Positive = 1024
    fallbacks: OneOrMore = ()
    input_price: float | None = Field(default=None, ge=0, allow_inf_nan=False, strict=True)
    output_price: float | None = Field(default=None, ge=0, allow_inf_nan=False, strict=True)
    """In dollars for a million tokens."""

    @property
    def local_model(self) -> str | None:
        """The hub name or folder, if this is an embedded backend."""
        embedded = self.base_url is None and self.model.startswith(LOCAL_PREFIX)
        return self.model.removeprefix(LOCAL_PREFIX) if embedded else None

    @field_validator("model")
    @classmethod
    def _resolve_local_folder(cls, model: str, info: ValidationInfo) -> str:
        if not model.startswith(LOCAL_PREFIX):
            return model
        return LOCAL_PREFIX + _folder_or_hub_name(model.removeprefix(LOCAL_PREFIX), info)

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError('write a full address, such as "http://localhost:11434/v1"')
            if parts.username:
                raise ValueError("keep credentials out of the address, and set `api_key_env`")
        return url

    @field_validator("forward_headers")
    @classmethod
    def _check_forwarded(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        ours = "authorization|api-key|host|content-.*|transfer-encoding|connection|x-fairshot-.*"
        for name in names:
            if re.fullmatch(ours, name, re.IGNORECASE):
                raise ValueError(f"Fairshot decides on the header {name!r} itself: remove it")
        return names

    @field_validator("api_key_env")
    @classmethod
    def _check_variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError("write the name of an environment variable, not the key itself")
        return name

    @model_validator(mode="after")
    def _check_prices(self) -> Self:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("set both `input_price` and `output_price`, or neither")
        return self


class TaskConfig(Section):
    # The data
    pool: FilePath
    columns: Columns = Columns()
    input: str | None = None
    labels: tuple[Name, ...] | None = Field(default=None, min_length=2)
    groups: tuple[Name, ...] | dict[str, tuple[Name, ...]] | None = None

    # Choosing shots
    strategy: str = "similarity"
    k: Count = 10
    seed: Count = 0
    embedder: str = DEFAULT_EMBEDDER
    rollout: Fraction = 1.0

    # The prompt
    instruction: str | None = None
    template: str | None = None
    layout: Literal["turns", "single"] = "turns"
    order: Literal["nearest-first", "nearest-last"] = "nearest-first"
    attribute_prompt: bool | str = False
    max_prompt_tokens: Positive | None = None
    match: str | None = None
    request: FilePath | None = None

    # The call and its answer
    backend: str | None = None
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    decoding: Literal["labels", "free"] = "labels"
    reading: Literal["careful", "substring"] = "careful"
    answers: dict[Name, Name] = Field(default_factory=dict)
    synonyms: dict[Name, OneOrMore] = Field(default_factory=dict)
    label_field: str | None = None
    reply: Literal["original", "label"] = "original"

    # Measuring
    tolerance: Fraction = 0.1
    min_support: Positive = 10
    window: Duration = timedelta(days=30)
    store_text: bool = False

    @field_validator("embedder")
    @classmethod
    def _resolve_embedder_folder(cls, embedder: str, info: ValidationInfo) -> str:
        return _folder_or_hub_name(embedder, info)

    @field_validator("labels")
    @classmethod
    def _check_distinct(cls, labels: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if labels is not None and len(Names(labels)) < len(labels):
            raise ValueError("a label is listed twice (case does not tell labels apart)")
        return labels

    @field_validator("template")
    @classmethod
    def _check_template(cls, template: str | None) -> str | None:
        if template is not None:
            names = placeholders(template)
            for name in names:
                if name not in ("text", "label", "labels"):
                    raise ValueError(unknown("placeholder", name, ["text", "label", "labels"]))
            if [name for name in names if name != "labels"] not in (["text"], ["text", "label"]):
                raise ValueError("write {text} once, and {label} at most once, after it")
        return template

    @field_validator("attribute_prompt")
    @classmethod
    def _check_attribute_line(cls, line: bool | str) -> bool | str:
        if isinstance(line, str) and "group" not in placeholders(line):
            raise ValueError('write true, or a line with {group}, such as "Dialect: {group}"')
        return line

    @field_validator("parameters")
    @classmethod
    def _check_parameters(cls, parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in ("model", "messages", "input", "prompt", "stream", "echo", "fairshot"):
            if key in parameters:
                raise ValueError(f"{key!r} is not a sampling parameter: remove it")
        return parameters

    @model_validator(mode="after")
    def _check_input_and_match(self) -> Self:
        fields = set(placeholders(self.input)) if self.input is not None else {"text"}
        if not fields:
            raise ValueError('`input` must name a column, as in "Subject: {subject}"')
        if self.match is not None:
            names = sorted(placeholders(self.match))
            if names not in (["text"], sorted(fields)):
                wanted = " and ".join(f"{{{name}}}" for name in sorted(fields))
                raise ValueError(f"`match` must hold {wanted} once, and no other placeholder")
            if not all(literals(self.match)[1:-1]):
                raise ValueError("`match` needs some wording between its placeholders")
        return self


class Config(Section):
    version: Literal[1] = 1
    state: FilePath = Field(default=Path(".fairshot"), validate_default=True)
    cache_ttl: Seconds = 7 * 24 * 3600
    cache_size_bytes: Positive = 1024 * _MIB
    passthrough: str | None = None
    limits: Limits = Limits()
    backends: dict[Identifier, BackendConfig] = Field(default_factory=dict, validate_default=True)
    tasks: dict[Identifier, TaskConfig] = Field(default_factory=dict)

    def task(self, name: str) -> TaskConfig:
        if name not in self.tasks:
            raise ConfigError(unknown("task", name, self.tasks))
        return self.tasks[name]

    def backend_of(self, task: TaskConfig) -> str:
        return task.backend or next(iter(self.backends))

    @property
    def passthrough_backend(self) -> str | None:
        return self.passthrough or (next(iter(self.backends)) if len(self.backends) == 1 else None)

    @field_validator("backends")
    @classmethod
    def _default_to_embedded(cls, backends: dict[str, BackendConfig]) -> dict[str, BackendConfig]:
        return backends or {"embedded": BackendConfig(model=EMBEDDED_MODEL)}

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        references = [("passthrough", self.passthrough)]
        for name, backend in self.backends.items():
            references += [(f"backends.{name}.fallbacks", other) for other in backend.fallbacks]
        for name, task in self.tasks.items():
            references.append((f"tasks.{name}.backend", task.backend))
            if task.backend is None and len(self.backends) > 1:
                raise ValueError(f"tasks.{name}: set `backend` to {' or '.join(self.backends)}")
            if task.k > self.limits.k:
                raise ValueError(f"tasks.{name}.k: {task.k} is above limits.k = {self.limits.k}")
        for key, referred in references:
            if referred is not None and referred not in self.backends:
                raise ValueError(f"{key}: {unknown('backend', referred, self.backends)}")
        return self


def _folder_or_hub_name(name: str, info: ValidationInfo) -> str:
    folder = beside_config(Path(name), info)
    return str(folder) if name and folder.is_dir() else name
