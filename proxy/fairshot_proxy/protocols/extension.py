"""What Fairshot adds to a protocol: a `fairshot` field in requests and replies, and headers."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote

from pydantic import Field

from fairshot_core.api import Choice, ClassifyRequest, Decision, Json, Replay, Usage
from fairshot_core.config import validate
from fairshot_core.config.values import Count, Section
from fairshot_core.errors import ConfigError
from fairshot_core.label_sets import split_set
from fairshot_core.records import Example, Groups
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import RefusedError
from fairshot_proxy.metadata import groups_in_json, reference_in_header, reference_in_json

CACHE_HEADER = "x-fairshot-cache"
ID_HEADER = "x-fairshot-id"


class RequestOptions(Section):
    """A request's `fairshot` field. `group` and `reference` may come as headers instead."""

    group: Any = None
    reference: Any = None
    replay: bool | None = Field(default=None, strict=True)
    explain: bool | None = Field(default=None, strict=True)
    pool_only: bool | None = Field(default=None, strict=True)
    leave_out: bool | None = Field(default=None, strict=True)
    text: str | None = None
    """The bare text, for a replay whose request wraps it in words that no `match` has."""
    strategy: str | None = None
    k: Count | None = None
    seed: Count | None = None
    sample: Count | None = None
    setup: dict[str, Any] | None = None

    @cached_property
    def overrides(self) -> Json:
        """The task's settings that a replay changes."""
        short = {"strategy": self.strategy, "k": self.k, "seed": self.seed}
        given = {key: value for key, value in short.items() if value is not None}
        return (self.setup or {}) | given

    @cached_property
    def is_replay(self) -> bool:
        replays_only = (self.sample, self.leave_out, self.text, self.setup)
        implied = any(value is not None for value in replays_only)
        return bool(self.replay or self.explain or self.pool_only or self.overrides or implied)

    def groups(self, setup: Setup, headers: Mapping[str, str]) -> Groups:
        if self.group is not None:
            return setup.groups.of(groups_in_json(self.group))
        return setup.groups.in_header(headers.get("x-fairshot-group", ""))

    def checked_reference(self, headers: Mapping[str, str]) -> str | None:
        if self.reference is not None:
            return reference_in_json(self.reference)
        return reference_in_header(headers.get("x-fairshot-reference", ""))

    def as_replay(self, setup: Setup, text: str) -> Replay | None:
        """None for live traffic."""
        if not self.is_replay:
            return None
        bare = text if self.text is None else self.text
        in_pool = setup.selector.holds(bare)
        leave_out = bare if in_pool and self.leave_out is not False else None
        return Replay(
            in_pool=in_pool,
            leave_out=leave_out,
            sample=self.sample or 0,
            pool_only=bool(self.pool_only),
        )


_NO_OPTIONS = RequestOptions()


def parse_options(body: Json) -> RequestOptions:
    """The `fairshot` field of a request's body. Raises a 400 if it is not valid."""
    if (given := body.get("fairshot")) is None:
        return _NO_OPTIONS
    try:
        return validate(RequestOptions, given, source="fairshot")
    except ConfigError as error:
        raise RefusedError(400, "invalid_override", str(error), param="fairshot") from None


def cache_permissions(headers: Mapping[str, str]) -> tuple[bool, bool]:
    """Whether `Cache-Control` lets the cache be read, and whether it lets it be written."""
    if not (header := headers.get("cache-control")):
        return True, True
    directives = set(map(str.strip, header.lower().split(",")))
    return directives.isdisjoint(("no-store", "no-cache")), "no-store" not in directives


def decision_field(request: ClassifyRequest, decision: Decision) -> Json:
    """A reply's `fairshot` field."""
    field: Json = {
        "task": request.task,
        "label": decision.label,
        "labels": decision.labels,
        "confidence": decision.confidence,
        "status": decision.status,
        "source": decision.source,
        "asked": decision.asked,
        "scores": decision.backend_scores,
        "strategy": decision.strategy,
        "shots": decision.shots,
        "cache": decision.cache,
        "backend": decision.backend,
        "setup": decision.setup,
    }
    if decision.warnings:
        field["warnings"] = sorted(decision.warnings)
    if request.replay:
        usage = decision.response.usage if decision.response else Usage()
        said = decision.choices[0] if decision.choices else Choice("", False, None)
        field |= {
            "answer": said.text,
            "mentions": said.mentions,
            "refused": said.refused,
            "fillable": said.fillable,
            "in_pool": request.replay.in_pool,
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "seconds": decision.seconds.get("backend"),
        }
    if decision.by_rule or not decision.asked:
        field["rule"] = {
            "changed": decision.asked and decision.prediction != decision.backend_label,
            "backend_label": decision.backend_label,
            "scores": decision.scores,
        }
        if decision.multi_label:
            cell = decision.backend_label
            labels = None if cell is None else split_set(cell)
            field["rule"] |= {"backend_label": None, "backend_labels": labels}
    return field


def decision_headers(decision: Decision) -> dict[str, str]:
    """The headers that repeat the `fairshot` field, for callers that do not read the body."""
    headers: dict[str, str] = {
        CACHE_HEADER: decision.cache,
        "x-fairshot-status": decision.status,
        "x-fairshot-source": decision.source,
    }
    if (label := decision.label) is not None:
        headers["x-fairshot-label"] = quote(label, safe="")
    elif decision.labels is not None:
        headers["x-fairshot-labels"] = ",".join(quote(each, safe="") for each in decision.labels)
    if decision.confidence is not None:
        headers["x-fairshot-confidence"] = repr(decision.confidence)
    if decision.by_rule and decision.prediction != decision.backend_label:
        headers["x-fairshot-rule"] = "changed"
    return headers


def example_as_json(example: Example) -> Json:
    groups = dict(example.groups)
    return {"id": example.id, "text": example.text, "label": example.label, "groups": groups}
