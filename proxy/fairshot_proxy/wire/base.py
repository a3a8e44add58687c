"""What the request path needs to know about a wire format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from fairshot_core.api import Json, Usage


@dataclass(slots=True)
class OutputFormat:
    """A request's demand for something other than plain text."""

    schema: Json | None = None
    """None in JSON mode, and when the model may choose among tools."""
    tool: str | None = None
    """The tool whose arguments `schema` describes."""
    required: bool = True
    """False when the model is free to answer in some other way."""


@dataclass(slots=True)
class Prompt:
    """What Fairshot adds to a request."""

    system: str = ""
    turns: Sequence[tuple[str, str]] = ()
    """Each shot as a user message and the answer to it."""
    tool: str | None = None
    """The tool that the shots' answers call, if they are not text."""
    before: str = ""
    after: str = ""
    """`before` and `after` go around the last user message, which stays as it was typed."""


class Token(NamedTuple):
    """One token of an answer."""

    text: str
    alternatives: Sequence[tuple[str, float]]
    """The likeliest tokens in its place, itself included, with their log-probabilities."""


@dataclass(slots=True)
class Answer:
    """What the model said in one choice."""

    text: str = ""
    """The content, or the arguments or input of a tool call."""
    tool_call: bool = False
    cut_off: bool = False
    refused: bool = False
    """Whether the model declined to answer."""
    filtered: bool = False
    """Whether the provider's content filter stopped the answer."""
    repeats: Sequence[str] = ()
    """The arguments of any further calls of the same tool."""
    tokens: Sequence[Token] = ()
    """The first few that are not white space, if the caller asked for log-probabilities."""


class WireFormat(ABC):
    """One generation route. No method changes its arguments: replies are shared by callers."""

    name: ClassVar[str]
    path: ClassVar[str]
    has_turns: ClassVar[bool] = True
    end_of_stream: ClassVar[bytes] = b""

    # Requests

    @abstractmethod
    def user_text(self, body: Json) -> str | None:
        """The text of the last user message, or None if there is none."""

    @abstractmethod
    def instructions(self, body: Json) -> str | None:
        """The application's system prompt, or None if it has none."""

    @abstractmethod
    def texts(self, body: Json) -> list[str]:
        """Every message's text."""

    @abstractmethod
    def output_format(self, body: Json) -> OutputFormat | None:
        """What the request demands other than plain text, if anything."""

    def earlier_turns(self, body: Json) -> list[tuple[str, str]]:
        """The role and the text of each message before the last user's, but for system prompts."""
        return []

    def has_attachments(self, body: Json) -> bool:
        """Whether any message holds more than text, such as an image or a file."""
        return False

    @abstractmethod
    def wants_more(self, body: Json) -> bool:
        """Whether it asks for what only a model can give, such as log-probabilities or speech."""

    @abstractmethod
    def with_prompt(self, body: Json, prompt: Prompt) -> Json:
        """`body` with Fairshot's instruction and shots."""

    # Replies

    @abstractmethod
    def check_reply(self, reply: Json, model: str) -> Json:
        """`reply` with the fields that clients require. Raises ApiError if it is no reply."""

    @abstractmethod
    def answers(self, reply: Json) -> list[Answer]:
        """The answer in each choice of `reply`. There is at least one."""

    @abstractmethod
    def with_texts(self, reply: Json, texts: Sequence[str | None]) -> Json:
        """`reply` with each choice's content replaced, where its text is not None."""

    @abstractmethod
    def with_answers(self, reply: Json, texts: Sequence[str | None]) -> Json:
        """As `with_texts`, for a new answer: a tool call gets it too, and logprobs go."""

    @abstractmethod
    def with_new_answers(self, reply: Json, texts: Sequence[str | None], tool: str | None) -> Json:
        """`reply` with a finished answer, or a call of `tool`, for each text that is not None."""

    @abstractmethod
    def empty_reply(self, model: str, choices: int) -> Json:
        """A reply with empty choices, that took no tokens."""

    @abstractmethod
    def usage(self, reply: Json) -> Usage:
        """The tokens that `reply` says it took."""

    @abstractmethod
    def as_reply_to(self, reply: Json, body: Json) -> Json:
        """Another request's `reply`, as one to `body`. Usage is zero if a stream gave none."""

    def without_reasoning(self, reply: Json) -> Json:
        """`reply` without the readable reasoning that comes beside its answer."""
        return reply

    def without_echo(self, reply: Json) -> Json:
        """`reply` without what it repeats of its request, which must not be stored."""
        return reply

    # Streams

    @abstractmethod
    def events(self, reply: Json, body: Json) -> list[Json]:
        """A whole reply as the stream that `body` asked for."""

    @abstractmethod
    def assemble(self, events: Sequence[Json]) -> Json:
        """A stream as a whole reply."""

    @abstractmethod
    def piece(self, event: Json) -> str | None:
        """What `event` adds to the answer. None if it adds something else, such as reasoning."""

    @abstractmethod
    def is_finished(self, events: Sequence[Json]) -> bool:
        """Whether the stream itself says that every answer in it is complete."""

    @abstractmethod
    def may_be_last(self, event: Json) -> bool:
        """Whether the stream could end with `event`."""

    @abstractmethod
    def event_with(self, event: Json, fields: Json) -> Json:
        """`event` with `fields` set on the reply that it describes."""

    @abstractmethod
    def error_event(self, detail: Json, position: int) -> Json:
        """The event that tells of an error, after `position` others."""

    @abstractmethod
    def encode(self, event: Json) -> bytes:
        """`event` as it is sent."""
