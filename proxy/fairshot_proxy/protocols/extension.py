"""A backend's answer, made into this caller's reply."""

from dataclasses import dataclass
from urllib.parse import quote

import orjson

from fairshot_core.records import Example
from fairshot_proxy.engine.rewrite import ruling_on
from fairshot_proxy.errors import FilteredError
from fairshot_proxy.payloads import Json, parse_object
from fairshot_proxy.query import Query
from fairshot_proxy.results import BackendResponse, Status, Trace
from fairshot_selectors.strategies import ZERO_SHOT


@dataclass(slots=True)
class Reply:
    body: Json
    """Without `id` and `fairshot`, which a stream puts on different events."""
    account: Json
    """The `fairshot` field."""


def reply_for(query: Query, answered: BackendResponse, trace: Trace) -> Reply:
    """Read the label, and note it in `trace`."""
    wire, setup = query.wire, query.setup
    answers = wire.answers(answered.reply)
    labels = list(map(query.label_in, answers))
    scores = [
        answered.scores or (None if label is None else setup.reader.scores(it, label))
        for it, label in zip(answers, labels, strict=True)
    ]
    body = wire.reused(answered.reply, query.body) if trace.cache == "hit" else answered.reply

    ruled: Json = {}
    if setup.rule and (evidence := answered.evidence.get(setup.hash)):
        rulings = [
            None if label is None else ruling_on(query, setup.rule, it, label, own, evidence)
            for it, label, own in zip(answers, labels, scores, strict=True)
        ]
        if any(label and not it for label, it in zip(labels, rulings, strict=True)):
            trace.mishaps.append("rule_skipped")
        if first := rulings[0]:
            trace.overruled = first.text is not None
            said = {"changed": trace.overruled, "backend_label": labels[0], "scores": first.scores}
            ruled = {"rule": said}
        body = wire.rewritten(body, [it.text if it else None for it in rulings])
        labels = [it.label if it else label for it, label in zip(rulings, labels, strict=True)]
        if any(ruling and ruling.text for ruling in rulings):
            body = wire.without_reasoning(body)  # It argued for another label.
    trace.answered, trace.label = answered, labels[0]
    unlabelled: Status = "filtered" if answers[0].filtered else "unparsed"
    trace.status = unlabelled if trace.label is None else "ok"

    if query.gives_bare_label:
        bare = [None if it.tool_call else label for it, label in zip(answers, labels, strict=True)]
        body = wire.with_texts(body, bare)
    return Reply(
        body, _account(query, answered, trace, answers[0].text) | {"scores": scores[0]} | ruled
    )


def blocked(query: Query, error: FilteredError, trace: Trace) -> FilteredError:
    """A content filter's error as the backend sent it, with Fairshot's field and headers."""
    backend = query.setup.backends[0].name
    # Shots would have been left out at the second attempt.
    trace.answered = BackendResponse(reply={}, backend=backend, strategy=ZERO_SHOT, shots=[])
    trace.status = "filtered"
    document = (parse_object(error.content) or {}) | {
        "fairshot": _account(query, trace.answered, trace, "")
    }
    return FilteredError(error.status, orjson.dumps(document), error.headers | reply_headers(trace))


def _account(query: Query, answered: BackendResponse, trace: Trace, said: str) -> Json:
    setup = query.setup
    account: Json = {
        "task": setup.name,
        "label": trace.label,
        "status": trace.status,
        "scores": None,
        "strategy": answered.strategy,
        "shots": answered.shots,
        "cache": trace.cache,
        "backend": answered.backend,
        "setup": setup.hash_with(answered.backend),
    }
    if warnings := sorted({*answered.mishaps, *trace.mishaps}):
        account["warnings"] = warnings
    if query.replay:
        usage = query.wire.usage(answered.reply)
        account |= {
            "answer": said,
            "in_pool": setup.selector.holds(query.own_text),
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "seconds": trace.seconds.get("backend"),
        }
    return account


def reply_headers(trace: Trace) -> dict[str, str]:
    headers: dict[str, str] = {"x-fairshot-cache": trace.cache}
    if trace.label is not None:
        headers["x-fairshot-label"] = quote(trace.label, safe="")
    if trace.status:
        headers["x-fairshot-status"] = trace.status
    if trace.overruled:
        headers["x-fairshot-rule"] = "changed"
    return headers


def example_as_json(example: Example) -> Json:
    groups = dict(example.groups)
    return {"id": example.id, "text": example.text, "label": example.label, "groups": groups}
