"""The two values at the centre of Fairshot: a `ClassifyRequest` goes in, a `Decision` comes out.

A protocol makes the request and renders the decision. The ledger and the metrics read the same two
values. None of them knows how the engine gets from one to the other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from fairshot_core.label_sets import SEPARATOR
from fairshot_core.records import Groups

Json: TypeAlias = dict[str, Any]
Scores: TypeAlias = Mapping[str, float]
"""A probability for each label."""
FieldPath: TypeAlias = tuple[str, ...]
"""The keys that lead to a field of a JSON object."""

Source: TypeAlias = Literal["backend", "combined", "pool"]
"""Who decided: the backend alone, a rule that weighed its answer against the pool, or the pool,
because the backend was not asked or gave nothing usable.
"""
Outcome: TypeAlias = Literal["ok", "unparsed", "filtered", "error", "refused"]
"""How a request ended.

It got a label (`ok`), an answer with no label in it (`unparsed`), or a content filter's block
(`filtered`). Or there was no answer: the call failed (`error`), or Fairshot would not make it
(`refused`). An `unparsed` or `filtered` request may still have a label from the pool.
"""
Status: TypeAlias = Outcome | Literal["unsure"]
"""What the caller is told: the outcome, or that a person should look at the label."""
CacheResult: TypeAlias = Literal["hit", "miss", "bypass"]
WarningCode: TypeAlias = Literal[
    "cache_failed",
    "selection_failed",
    "ledger_failed",
    "prompt_cut",
    "rule_skipped",
    "rule_stale",
    "cascade_paused",
    "backend_failed",
    "shots_filtered",
    "no_room_for_shots",
    "parameter_dropped",
    "quote_withheld",
]
"""Something that went wrong without costing the answer."""


# The request


@dataclass(frozen=True, slots=True)
class SchemaField:
    """One field of a structured answer."""

    path: FieldPath
    kind: str
    """Its JSON type, or "" if that is not stated."""
    options: list[Any]
    """The values that it, or each item of it, is limited to."""
    required: bool
    """Whether its parent object must have it."""
    in_array: bool
    """Whether it is an array, or lies inside one."""


@dataclass(frozen=True, slots=True)
class AnswerShape:
    """The structured answer that a request asks for. A plain-text answer has no shape."""

    read_path: FieldPath = ()
    """The field that the label is read from. Empty when that is not known for sure."""
    write_path: FieldPath = ()
    """The field that shots write their label to."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """How the field spells each label. A label that it does not allow is absent."""
    fields: Sequence[SchemaField] = ()
    """All that an answer must hold, the label included. Empty when that is not known."""
    tool: str | None = None
    """The tool whose arguments are the answer, if there is one."""

    def allows(self, label: str) -> bool:
        return not self.values or label in self.values


@dataclass(slots=True)
class Caller:
    """The parts of the caller's HTTP request that may go on to a backend."""

    headers: Mapping[str, str] = field(default_factory=dict)
    """Those that every backend gets."""
    credentials: Mapping[str, str] = field(default_factory=dict)
    """The caller's own key and account, as headers. Empty when Fairshot's keys are on."""
    all_headers: Mapping[str, str] = field(default_factory=dict)
    """For a backend's `forward_headers` to choose from."""
    query: str = ""
    """The query string."""
    deployment: str | None = None
    """The Azure deployment in a passthrough's path, or "" if the path has none."""
    retrying: bool = False
    """Whether the caller says that this is a repeat of a failed attempt."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay:
    """What an evaluator adds to a request. A replay is not recorded, and has no fallbacks."""

    in_pool: bool
    """Whether the pool holds the text."""
    leave_out: str | None
    """The pool's text that must not be a shot, since it is the one to classify."""
    sample: int
    """Tells apart repeats of one request that should each get an answer of their own."""
    pool_only: bool = False
    """Whether to refuse the request rather than have the backend asked."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassifyRequest:
    """One text for one task to classify."""

    id: str
    """The id of its reply, which takes feedback."""
    task: str
    text: str
    groups: Groups
    """Those that the caller reported, spelled as the task spells them."""
    reference: str | None = None
    """The caller's own name for what is classified, such as a ticket's number."""
    shape: AnswerShape | None = None
    matched: bool = False
    """Whether `text` was cut out of the application's own wording by the task's `match`."""
    has_attachments: bool = False
    """Whether there is more to judge than `text`, such as an image, which no pool model sees."""
    wants_more: bool = False
    """Whether a label would not be all of the reply, as when a reason or a tool is expected."""
    label_only: bool = False
    """Whether the caller gets the decision and none of the answer, so none need be written."""
    route: str
    """The wire format of `body`, by its path, such as `chat/completions`."""
    body: Json
    """What the backend is asked once the shots are added. Only its wire format looks inside."""
    caller: Caller
    replay: Replay | None = None
    read_cache: bool = True
    write_cache: bool = True

    @property
    def leave_out(self) -> str | None:
        return self.replay.leave_out if self.replay else None


# The decision


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens, as a backend counted them."""

    prompt: int = 0
    completion: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.prompt + other.prompt, self.completion + other.completion)


@dataclass(frozen=True, slots=True, kw_only=True)
class BackendResponse:
    """A backend's reply to a prompt. This is what the cache keeps and concurrent callers share."""

    body: Json
    """In the request's wire format."""
    backend: str
    strategy: str
    shots: Sequence[str]
    """The ids of those in the prompt."""
    setup: str = ""
    """The `answers_hash` of the set-up that chose them, which a pool edit changes."""
    prompt: str = ""
    """A digest of what the backend was asked. After a pool edit it shows if the answer holds."""
    stored_at: float | None = field(default=None, compare=False)
    """When it was first cached."""
    usage: Usage = field(default_factory=Usage)
    scores: Scores | None = None
    """From a backend that scores the labels itself."""
    warnings: Sequence[WarningCode] = ()
    evidence: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict)
    """What the pool says of the text, by the hash of the set-up whose rule asked."""
    replays_only: bool = False
    """Whether live traffic asks again, since the answer is unreadable, cut off or filtered."""


@dataclass(frozen=True, slots=True)
class Choice:
    """One of a response's answers. There are several only if the request asked for them."""

    text: str
    """What the backend said."""
    is_tool_call: bool
    label: str | None
    """The label that was decided for it, or on a multi-label task the cell of its labels."""
    source: Source = "backend"
    replacement: str | None = None
    """What the caller gets in place of `text`, if the label is not the backend's."""
    mentions: Sequence[str] = ()
    """The labels that `text` names, in order. Read only for a rule or a replay."""
    refused: bool = False
    """Whether the model declined to answer, in the field that its API has for that."""
    filtered: bool = False
    fillable: bool = True
    """For a replay: False if it has no label, and no answer could be written in its place."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """What came of a request. It is the first choice's, if the response has several."""

    outcome: Outcome
    labels: tuple[str, ...] | None = None
    """In the task's order. Empty when none applies, and None when nothing was decided."""
    multi_label: bool = False
    """Whether the task gives a text any number of labels."""
    scores: Scores | None = None
    """Those of the `source`, if any. On a multi-label task, each label's chance of applying."""
    confidence: float | None = None
    """The calibrated probability that all of it is right. None if the pool model had no say."""
    unsure: bool = False
    """Whether its label is not known to reach the task's `unsure_below`."""
    source: Source = "backend"
    asked: bool = True
    """False if the pool model answered without the backend or its cached answer."""
    by_rule: bool = False
    """Whether the task's rule gave the label and the scores."""
    backend_label: str | None = None
    """The backend's own `prediction` and scores, before any rule."""
    backend_scores: Scores | None = None

    setup: str
    """The hash of the set-up that answered."""
    backend: str
    """The one that answered, or the task's own if none did."""
    strategy: str
    shots: Sequence[str] = ()
    warnings: frozenset[WarningCode] = frozenset()
    cache: CacheResult
    cache_key: str | None
    usage: Usage
    """The tokens that this request spent. A cache hit spends none."""
    seconds: Mapping[str, float]
    """The time that each stage took."""

    response: BackendResponse | None = None
    choices: Sequence[Choice] = ()
    backend_headers: Mapping[str, str] = field(default_factory=dict)
    error: BaseException | None = None
    """Why the caller gets no reply."""

    @property
    def label(self) -> str | None:
        """The one label. A multi-label task has none."""
        return None if self.multi_label else self.prediction

    @property
    def prediction(self) -> str | None:
        """The labels as one cell, as they are stored and scored."""
        return None if self.labels is None else SEPARATOR.join(self.labels)

    @property
    def status(self) -> Status:
        return "unsure" if self.unsure and self.outcome != "filtered" else self.outcome

    @property
    def failed(self) -> bool:
        """Whether there was no answer to judge. A content filter's block is an answer."""
        return self.outcome in ("error", "refused")

    @property
    def saved(self) -> Usage:
        """The tokens that a cache hit would have cost."""
        return self.response.usage if self.response and self.cache == "hit" else Usage()
