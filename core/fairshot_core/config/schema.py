"""The top level of `fairshot.toml`. `docs/configuration.md` explains every key."""

import re
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias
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
    CacheUrl,
    Count,
    Duration,
    FilePath,
    Fraction,
    Id,
    Identifier,
    LedgerUrl,
    Name,
    OneOrMore,
    Positive,
    Seconds,
    Section,
    folder_or_hub_name,
)
from fairshot_core.errors import ConfigError, unknown
from fairshot_core.names import Names
from fairshot_core.templates import literals, placeholders

LOCAL_PREFIX = "local/"
EMBEDDED_MODEL = "local/google/flan-t5-base"
EXAMPLE_MODEL = "gpt-6-luna"
EXAMPLE_PROVIDER_MODEL = "anthropic/claude-haiku-5-5"
"""The hosted models that messages, starter files and docs name. Providers retire them in time."""


class BackendConfig(Section):
    model: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_header: str = Field(default="Authorization", pattern=r"^[A-Za-z0-9-]+$")
    forward_key: bool | None = Field(default=None, strict=True)
    """Whether it gets the caller's own key. By default only OpenAI's own address does."""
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

    def dollars(self, prompt_tokens: int, completion_tokens: int) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        return (prompt_tokens * self.input_price + completion_tokens * self.output_price) / 1e6

    @field_validator("model")
    @classmethod
    def _resolve_local_folder(cls, model: str, info: ValidationInfo) -> str:
        if not model.startswith(LOCAL_PREFIX):
            return model
        return LOCAL_PREFIX + folder_or_hub_name(model.removeprefix(LOCAL_PREFIX), info)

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

    @model_validator(mode="after")
    def _check_one_key(self) -> Self:
        if self.forward_key and self.api_key_env:
            raise ValueError("set `api_key_env` or `forward_key`, not both")
        return self


DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
STATIC_EMBEDDER = "static"
TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
"""The names that a request may give the limit on an answer's length."""
SHOW_THE_PROMPT = (
    *("echo", "conversation", "return_prompt_text", "prompt_logprobs", "return_token_ids"),
    *("enable_response_messages", "chat_template", "verbose", "response_fields", "debug"),
    "raw_output",
)
"""Request fields that make a backend give its prompt back, and the pool's texts with it."""

Retrieval: TypeAlias = Literal["dense", "lexical", "hybrid"]
PromptStyle: TypeAlias = Literal["describe", "category", "classify", "question"]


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
    retrieval: Retrieval = "dense"
    drop_near_duplicates: bool = True
    shots: tuple[Id, ...] = ()
    rollout: Fraction = 1.0

    # The prompt
    prompt_style: PromptStyle = "describe"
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
    rule: FilePath | None = None

    # Measuring
    tolerance: Fraction = 0.1
    min_support: Positive = 10
    window: Duration = timedelta(days=30)
    store_text: bool = False
    retention: Duration | None = None
    count_feedback: Literal["all", "sampled", "representative"] = "all"

    # Whose judgement the labels reflect
    label_values: dict[Name, Annotated[float, Field(allow_inf_nan=False)]] = Field(
        default_factory=dict
    )
    design_choices: dict[str, str] = Field(default_factory=dict)

    @field_validator("embedder")
    @classmethod
    def _resolve_embedder_folder(cls, embedder: str, info: ValidationInfo) -> str:
        # Many projects have a folder of this name, for other things.
        return embedder if embedder == STATIC_EMBEDDER else folder_or_hub_name(embedder, info)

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
        for key in ("model", "messages", "input", "prompt", "stream", "fairshot", *SHOW_THE_PROMPT):
            if key in parameters:
                raise ValueError(f"{key!r} is not a sampling parameter: remove it")
        for key in TOKEN_LIMITS:
            if type(parameters.get(key, 1)) is not int:
                raise ValueError(f"{key}: write a whole number")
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


_MIB = 1024 * 1024


class Limits(Section):
    task_body_bytes: Positive = _MIB
    passthrough_body_bytes: Positive = 32 * _MIB
    held_body_bytes: Positive = 256 * _MIB
    json_depth: int = Field(default=64, gt=0, le=200, strict=True)
    k: Positive = 100
    groups: Positive = 100
    feedback_items: Positive = 10_000
    waiting_requests: Count = 1024


class Config(Section):
    version: Literal[1] = 1
    state: FilePath = Field(default=Path(".fairshot"), validate_default=True)
    cache_url: CacheUrl | None = None
    ledger_url: LedgerUrl | None = None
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
