"""The sections and keys of `fairshot.toml`, with their defaults and checks.

`Config`, at the end, is the whole file. `scripts/reference.py` writes `docs/configuration.md` from
the fields' docstrings, so word those for users.
"""

import re
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fairshot_core.config.values import (
    CacheUrl,
    Count,
    Description,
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
from fairshot_core.derived import derivable
from fairshot_core.errors import ConfigError, InputError, unknown
from fairshot_core.label_sets import check_set_labels
from fairshot_core.names import Names
from fairshot_core.templates import literals, placeholders

LOCAL_PREFIX = "local/"
EMBEDDED_MODEL = "local/google/flan-t5-base"
EXAMPLE_MODEL = "gpt-6-luna"
EXAMPLE_PROVIDER_MODEL = "anthropic/claude-haiku-5-5"
"""The hosted models that messages, starter files and docs name. Providers retire them in time."""
DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
STATIC_EMBEDDER = "static"
NO_EMBEDDER = "none"
TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
"""The names that a request may give the limit on an answer's length."""
PROMPT_REVEALING_FIELDS = (
    *("echo", "conversation", "return_prompt_text", "prompt_logprobs", "return_token_ids"),
    *("enable_response_messages", "chat_template", "verbose", "response_fields", "debug"),
    "raw_output",
)
"""Request fields that make a backend give its prompt back, and the pool's texts with it."""

Retrieval: TypeAlias = Literal["dense", "lexical", "hybrid"]
Route: TypeAlias = Literal[
    "chat", "responses", "completions", "messages", "moderations", "decisions"
]
PromptStyle: TypeAlias = Literal["describe", "category", "classify", "question"]

_MIB = 1024 * 1024


class BackendConfig(Section):
    """A `[backends.NAME]` section: one model, and how to reach it."""

    model: str = Field(min_length=1)
    """With `base_url`, the server's name for the model. Without it, a litellm name, or `local/`
    followed by a hub name or a folder."""
    base_url: str | None = None
    """The address of an OpenAI-compatible server."""
    api_key_env: str | None = None
    """The environment variable that holds the backend's key."""
    api_key_header: str = Field(default="Authorization", pattern=r"^[A-Za-z0-9-]+$")
    """The header that carries the key. Any other than the default gets it without `Bearer`."""
    forward_key: bool | None = Field(default=None, strict=True)
    """Whether the backend gets each caller's own key while Fairshot's keys are off. By default only
    OpenAI's and Anthropic's own addresses do, each for its own client's key."""
    forward_headers: OneOrMore = ()
    """More of the caller's headers to send on. Each value has its own cache entries."""
    routes: tuple[Route, ...] | None = None
    """Which of `chat`, `responses`, `completions`, `messages`, `moderations` and `decisions` the
    server has. By default Fairshot finds out. With `decisions` listed, tasks ask by that route."""
    timeout: Seconds = 600
    """How many seconds to wait for a whole reply, or between two pieces of a stream."""
    retries: int = Field(default=2, ge=0, le=10, strict=True)
    """How many more times to try a `base_url` after a failed connection."""
    max_concurrency: Positive = 1024
    """The most calls in flight in each worker."""
    fallbacks: OneOrMore = ()
    """The backends to try, in order, when this one fails."""
    input_price: float | None = Field(default=None, ge=0, allow_inf_nan=False, strict=True)
    """Dollars for a million prompt tokens. Without prices, `eval` takes litellm's list price, and
    the dashboard shows no savings in dollars."""
    output_price: float | None = Field(default=None, ge=0, allow_inf_nan=False, strict=True)
    """Dollars for a million tokens of answers."""

    @property
    def local_model(self) -> str | None:
        """The hub name or folder, if this is an embedded backend."""
        embedded = self.base_url is None and self.model.startswith(LOCAL_PREFIX)
        return self.model.removeprefix(LOCAL_PREFIX) if embedded else None

    def dollars(self, prompt_tokens: float, completion_tokens: float) -> float | None:
        """Return the cost of these tokens, or None if the backend has no prices."""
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
        reserved = (
            "authorization|api-key|host|content-.*|transfer-encoding|connection|x-fairshot-.*"
        )
        for name in names:
            if re.fullmatch(reserved, name, re.IGNORECASE):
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


class Columns(BaseModel):
    """Which columns of a data file hold what. One that is not set is looked for by its own name.

    Any other key maps a field of a structured answer, such as `reason`, to its column.
    """

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[str, str] = Field(init=False)

    text: str | None = None
    label: str | tuple[str, ...] | None = None
    group: OneOrMore | None = None
    id: str | None = None

    @model_validator(mode="after")
    def _refuse_misspelt_roles(self) -> Self:
        for key in self.answer_fields:
            stem = re.sub(r"[_-]col(umn)?s?$", "", key.casefold())
            if nearest := get_close_matches(stem, list(Columns.model_fields), n=1, cutoff=0.8):
                raise ValueError(f"Unknown key {key!r}. Write {nearest[0]!r}")
        return self

    @field_validator("label")
    @classmethod
    def _check_label_columns(cls, label: object) -> object:
        if isinstance(label, tuple) and not 2 <= len(Names(label)) == len(label):
            raise ValueError("name one column, or list two or more different yes-or-no columns")
        return label

    @property
    def label_column(self) -> str | None:
        """The name of the label's column, unless each label has its own."""
        return self.label if isinstance(self.label, str) else None

    @property
    def yes_no_columns(self) -> tuple[str, ...]:
        """The columns that each say whether the label of their name applies."""
        return self.label if isinstance(self.label, tuple) else ()

    @property
    def answer_fields(self) -> dict[str, str]:
        """The column for each field of a structured answer."""
        return self.__pydantic_extra__


class TaskConfig(Section):
    """A `[tasks.NAME]` section: one classification job."""

    # The data
    pool: FilePath | None = None
    """The file of labelled examples. A task that lists its `labels` can start without one."""
    learned: FilePath | None = None
    """The file of live texts that have joined the pool. `learn` writes it."""
    columns: Columns = Columns()
    """The file's names for the `text`, `label`, `group` and `id` columns. Any other key maps a
    field of a structured answer to its column. `label` may also list one yes-or-no column for
    each label."""
    input: str | None = None
    """A pattern that builds the text from several columns, such as `"{subject}: {body}"`."""
    labels: tuple[Name, ...] | None = Field(default=None, min_length=2)
    """The labels, in the order that prompts list them. By default they are the pool's."""
    multi_label: bool = Field(default=False, strict=True)
    """Whether a text has any number of labels, or none, instead of exactly one."""
    descriptions: dict[Name, Description] = Field(default_factory=dict)
    """What labels mean, for the prompt, such as `{refund = "wants money back"}`."""
    groups: tuple[Name, ...] | dict[str, tuple[Name, ...]] | None = None
    """The groups that count, as one list or as a list for each attribute. Any other counts as no
    group."""
    derive: tuple[str, ...] = ()
    """The attributes to work out from each text, among `"language"`, `"script"` and `"length"`.
    They are measured, and never change an answer."""

    # Choosing shots
    strategy: str = "similarity"
    """How shots are picked."""
    k: Count = 10
    """How many shots a prompt gets."""
    seed: Count = 0
    """With the text, it seeds every random choice."""
    embedder: str = DEFAULT_EMBEDDER
    """The model that measures similarity: a hub name, a folder or `"static"`. The default reads
    English, and `"paraphrase-multilingual-MiniLM-L12-v2"` some fifty languages. `"none"` compares
    characters only."""
    retrieval: Retrieval = "dense"
    """Whether texts are compared by meaning (`"dense"`), by spelling (`"lexical"`) or by both
    (`"hybrid"`)."""
    drop_near_duplicates: bool = True
    """Whether to skip a shot that nearly repeats an earlier one."""
    shots: tuple[Id, ...] = ()
    """The pool's ids for the `optimized` strategy. `tune` writes them."""
    rollout: Fraction = 1.0
    """The share of live texts that get shots. The rest run `zero-shot` with no rule, under a set-up
    hash of their own."""

    # The prompt
    prompt_style: PromptStyle = "describe"
    """The built-in wording: `"describe"`, `"category"`, `"classify"` or `"question"`."""
    instruction: str | None = None
    """Your own instruction, in place of the built-in one. `""` leaves it out."""
    template: str | None = None
    """Your own wording of one shot, with `{text}`, `{label}` and optionally `{labels}`."""
    layout: Literal["turns", "single"] = "turns"
    """Whether each shot is a pair of messages (`"turns"`), or all are in one (`"single"`)."""
    order: Literal["nearest-first", "nearest-last"] = "nearest-first"
    """Where the most similar shot goes: `"nearest-first"` or `"nearest-last"`."""
    attribute_prompt: bool | str = False
    """Whether the prompt states the group of each text. It may be a line of your own, such as
    `"Dialect: {group}"`."""
    max_prompt_tokens: Positive | None = None
    """The budget for the whole prompt, to which shots give way. Without it, the embedded model gets
    1,024 tokens. For any other, Fairshot adds up to 4,000 tokens of English, or as much text in
    another script, which may take 16,000."""
    match: str | None = None
    """The words that your application puts around `{text}`."""
    request: FilePath | None = None
    """A JSON file with your application's request body, which replays and `explain` use."""

    # The call and its answer
    backend: str | None = None
    """The backend that answers. It is needed only with several backends."""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    """Request fields to add where the caller sets none, such as `{temperature = 0}`."""
    decoding: Literal["labels", "free"] = "labels"
    """Whether the embedded model picks the likeliest label (`"labels"`) or generates text
    (`"free"`)."""
    reading: Literal["careful", "substring"] = "careful"
    """How the label is read. `"careful"` gives none when in doubt. `"substring"` is the paper's
    rule, which reads "I do not know" as `no`."""
    answers: dict[Name, Name] = Field(default_factory=dict)
    """What the model should say for each label, such as `{offensive = "yes", normal = "no"}`."""
    synonyms: dict[Name, OneOrMore] = Field(default_factory=dict)
    """More words to accept for a label, such as `{attorney = ["lawyer"]}`."""
    label_field: str | None = None
    """The label's field in a structured answer, such as `"result.team"`."""
    reply: Literal["original", "label"] = "original"
    """Whether a plain reply has the model's own words (`"original"`) or the bare label
    (`"label"`)."""

    # The decision
    rule: FilePath | None = None
    """The file of a decision rule. `tune` writes it."""
    ask: Literal["always", "when-unsure", "never"] = "always"
    """When the backend is called: `"always"`, `"when-unsure"` or `"never"`. The pool model answers
    the rest. `tune --cascade` sets `"when-unsure"`."""
    spot_check: Fraction = 0.02
    """Under `ask = "when-unsure"`, the share of the pool model's answers that also go to the
    backend, to watch for drift."""
    unsure_below: Fraction | None = None
    """The confidence under which a decision gets the status `unsure`. So does one that has no
    confidence."""
    flag: OneOrMore = ()
    """The labels that flag a text on `/v1/moderations`. Without any, that route passes through."""
    on_error: Literal["fail", "pool"] = "fail"
    """What a request gets when the backend and its fallbacks have failed, filtered or refused: that
    outcome (`"fail"`), or the pool model's label (`"pool"`)."""

    # Measuring
    tolerance: Fraction = 0.1
    """The largest gap in recall that you accept."""
    min_support: Positive = 10
    """The fewest texts that a cell needs in order not to be small."""
    window: Duration = timedelta(days=30)
    """How many days of live predictions the gauges cover. It may have a unit, as in `"12h"`."""
    store_text: bool = False
    """Whether the ledger keeps each request's text."""
    retention: Duration | None = None
    """After how many days the ledger deletes a prediction and its feedback. It may have a unit. By
    default nothing is deleted."""
    count_feedback: Literal["all", "sampled", "representative"] = "all"
    """Which feedback the live verdicts rest on. `"all"` takes a group's feedback if it covers 90%
    of its predictions, and otherwise its random sample. `"sampled"` takes only random samples, and
    `"representative"` takes everything."""

    # Whose judgement the labels reflect
    label_values: dict[Name, Annotated[float, Field(allow_inf_nan=False)]] = Field(
        default_factory=dict
    )
    """Each label's number on the raters' scale, for `positionality`."""
    design_choices: dict[str, str] = Field(default_factory=dict)
    """Notes on how the data was made, which the positionality report quotes."""

    @property
    def uses_pool_model(self) -> bool:
        """Whether the pool model may have a say in a decision."""
        return self.rule is not None or self.ask == "never" or self.on_error == "pool"

    @field_validator("embedder")
    @classmethod
    def _resolve_embedder_folder(cls, embedder: str, info: ValidationInfo) -> str:
        # Many projects have a folder of this name, for other things.
        return (
            embedder
            if embedder in (STATIC_EMBEDDER, NO_EMBEDDER)
            else folder_or_hub_name(embedder, info)
        )

    @field_validator("derive", mode="before")
    @classmethod
    def _read_derivable(cls, names: object) -> object:
        try:
            return derivable(map(str, names if isinstance(names, list | tuple) else [names]))
        except ConfigError as error:
            raise ValueError(str(error).removesuffix(".")) from None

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
        for key in (
            "model",
            "messages",
            "input",
            "prompt",
            "stream",
            "fairshot",
            *PROMPT_REVEALING_FIELDS,
        ):
            if key in parameters:
                raise ValueError(f"{key!r} is not a sampling parameter: remove it")
        for key in TOKEN_LIMITS:
            if type(parameters.get(key, 1)) is not int:
                raise ValueError(f"{key}: write a whole number")
        return parameters

    @model_validator(mode="after")
    def _check_pool_or_labels(self) -> Self:
        if self.pool is None and self.labels is None:
            raise ValueError("name a `pool` of labelled examples, or list the task's `labels`")
        return self

    @model_validator(mode="after")
    def _check_multi_label(self) -> Self:
        try:
            check_set_labels((self.labels or self.columns.yes_no_columns) * self.multi_label)
        except InputError as error:
            raise ValueError(str(error).removesuffix(".")) from None
        return self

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


class Limits(Section):
    """The `[limits]` section: bounds on what requests may ask of the proxy."""

    task_body_bytes: Positive = _MIB
    """The largest body of a request to a task. A larger one gets a 413."""
    passthrough_body_bytes: Positive = 32 * _MIB
    """The largest body of any other request, feedback included. A larger one gets a 413."""
    held_body_bytes: Positive = 256 * _MIB
    """The memory that each worker may spend on large bodies at once. Further ones get a 503."""
    json_depth: int = Field(default=64, gt=0, le=200, strict=True)
    """The deepest nesting of JSON in a request. A deeper one gets a 400."""
    k: Positive = 100
    """The most shots that a task or a replay may ask for."""
    groups: Positive = 100
    """The most groups that a task has in the metrics. The rest count as `__other__`."""
    classify_items: Positive = 1000
    """The most texts in one call of `/v1/classify` or `/v1/moderations`. More get a 400."""
    feedback_items: Positive = 10_000
    """The most items in one feedback call. More get a 400."""
    waiting_requests: Count = 1024
    """How many requests may wait in each worker, for each backend and for the selection of shots.
    Further ones get a 503."""


class Config(Section):
    """The whole of `fairshot.toml`."""

    version: Literal[1] = 1
    """The version of this file's format."""
    state: FilePath = Field(default=Path(".fairshot"), validate_default=True)
    """The folder for indexes, the cache, the ledger and runs."""
    cache_url: CacheUrl | None = None
    """A Redis that replicas share as their cache. `rediss://` gives TLS, and `?max_connections=`
    and `?socket_timeout=` replace the defaults of 16 and 0.5 seconds."""
    ledger_url: LedgerUrl | None = None
    """A PostgreSQL that replicas share as their ledger, in libpq's form. If it lists several hosts,
    the one that takes writes is used."""
    cache_ttl: Seconds = 7 * 24 * 3600
    """How many seconds an answer stays in the cache, unless its task's `retention` is shorter."""
    cache_size_bytes: Positive = 1024 * _MIB
    """The size of the local cache, above which the oldest answers make room."""
    passthrough: str | None = None
    """The backend for requests that belong to no task. It is needed only with several backends."""
    limits: Limits = Limits()
    """The bounds on what a request may ask of the proxy."""
    backends: dict[Identifier, BackendConfig] = Field(default_factory=dict, validate_default=True)
    """The models that can answer, by name. Without any, the embedded model is used."""
    tasks: dict[Identifier, TaskConfig] = Field(default_factory=dict)
    """The classification tasks, by name."""
    _folder: Path = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._folder = (context or {}).get("folder", Path.cwd())

    @property
    def folder(self) -> Path:
        """Where the file is, and so where commands put a task's rule and its learned rows."""
        return self._folder

    def task(self, name: str) -> TaskConfig:
        """Return the named task, or raise a `ConfigError` that suggests the nearest name."""
        if name not in self.tasks:
            raise ConfigError(unknown("task", name, self.tasks))
        return self.tasks[name]

    def backend_of(self, task: TaskConfig) -> str:
        """Return the name of the backend that answers for `task`."""
        return task.backend or next(iter(self.backends))

    @property
    def passthrough_backend(self) -> str | None:
        """The name of the backend for requests that belong to no task, if there is one."""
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
