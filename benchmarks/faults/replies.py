"""The oracle's first half: what, if anything, is wrong with one reply."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks.faults import texts

# Troubles, beside the proxy's own error codes and warnings. These two may be excused:
CUT = "connection cut"
RELAYED = "backend's own error"
# This only where passthrough has relayed what the backend sent:
GARBLED = "garbled reply"
# And these never:
SILENT = "no reply in time"
WRONG_ANSWER = "wrong answer"
WRONG_ID = "wrong or repeated id"
MALFORMED_ERROR = "malformed error"


@dataclass(frozen=True)
class Request:
    text: str = field(default_factory=texts.fresh)
    passthrough: bool = False
    stream: bool = False
    fields: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    group: str = ""
    """By default, the text's own."""

    def body(self) -> dict[str, Any]:
        return {
            **self.fields,
            "model": "another-model" if self.passthrough else texts.TASK,
            "messages": [{"role": "user", "content": self.text}],
            "stream": self.stream,
        }


@dataclass(frozen=True)
class Reply:
    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    broken: str | None = None
    """CUT or SILENT, if it never came to its end."""


@dataclass(frozen=True)
class Verdict:
    troubles: frozenset[str] = frozenset()
    answered_id: str | None = None
    """Only if a task gave the right answer, perhaps with warnings."""
    cache: str | None = None
    shots: Sequence[str] = ()
    message: str = ""
    """An error's."""


def judge(request: Request, reply: Reply) -> Verdict:
    if reply.broken or reply.status != 200:
        return judge_failure(reply)
    try:
        return _judge_answer(request, reply)
    except (ValueError, LookupError, TypeError):
        return _trouble(GARBLED)


def judge_failure(reply: Reply) -> Verdict:
    if reply.broken:
        return _trouble(reply.broken)
    if reply.headers.get("x-fairshot-error-source") == "backend":
        return _trouble(RELAYED)
    try:
        verdict = _judge_error(json.loads(reply.body)["error"])
    except (ValueError, LookupError, TypeError):
        return _trouble(MALFORMED_ERROR)
    needed = {"x-fairshot-id", *(["retry-after"] if "overloaded" in verdict.troubles else [])}
    is_whole = reply.status >= 400 and needed <= reply.headers.keys()
    return verdict if is_whole else _trouble(MALFORMED_ERROR)


def _judge_error(error: Any) -> Verdict:
    if not all(isinstance(error[key], str) for key in ("message", "type", "code")):
        return _trouble(MALFORMED_ERROR)
    return Verdict(frozenset([error["code"]]), message=error["message"])


def _judge_answer(request: Request, reply: Reply) -> Verdict:
    if request.stream:
        *lines, last = [it.removeprefix(b"data: ") for it in reply.body.strip().split(b"\n\n")]
        if last != b"[DONE]":
            return _judge_error(json.loads(last)["error"])
        documents, part = list(map(json.loads, lines)), "delta"
    else:
        documents, part = [json.loads(reply.body)], "message"
    said = "".join(it[part].get("content") or "" for one in documents for it in one["choices"])
    if said != texts.answer_to(request.text):
        return _trouble(WRONG_ANSWER)
    if request.passthrough:
        return Verdict()
    account, reply_id = documents[-1]["fairshot"], reply.headers["x-fairshot-id"]
    if account["label"] != texts.label_for(request.text):
        return _trouble(WRONG_ANSWER)
    if {it["id"] for it in documents} != {reply_id}:
        return _trouble(WRONG_ID)
    warnings = frozenset(account.get("warnings", ()))
    return Verdict(warnings, reply_id, account["cache"], account["shots"])


def _trouble(name: str) -> Verdict:
    return Verdict(frozenset([name]))
