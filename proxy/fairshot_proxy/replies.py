"""A backend's answer, made into this caller's reply."""

from dataclasses import dataclass
from urllib.parse import quote

from fairshot_core.records import Example
from fairshot_proxy.documents import Json
from fairshot_proxy.query import Query
from fairshot_proxy.results import Answered, Trace


@dataclass(frozen=True, slots=True)
class Reply:
    body: Json
    """Without `id` and `fairshot`, which a stream puts on different events."""
    account: Json
    """The `fairshot` field."""


def reply_for(query: Query, answered: Answered, trace: Trace) -> Reply:
    """Read the label, and note it in `trace`."""
    wire, setup = query.wire, query.setup
    answers = wire.answers(answered.reply)
    labels = [setup.reader.read(it, query.shape.path if query.shape else ()) for it in answers]
    trace.answered, trace.label = answered, labels[0]

    body = wire.reused(answered.reply, query.body) if trace.cache == "hit" else answered.reply
    if query.gives_bare_label:
        bare = [None if it.tool_call else label for it, label in zip(answers, labels, strict=True)]
        body = wire.with_texts(body, bare)

    scores = answered.scores
    if scores is None and trace.label is not None:
        scores = setup.reader.scores(answers[0], trace.label)
    account: Json = {
        "task": setup.name,
        "label": trace.label,
        "scores": scores,
        "strategy": answered.strategy,
        "shots": answered.shots,
        "cache": trace.cache,
        "backend": answered.backend,
        "setup": setup.hash,
    }
    if warnings := sorted({*answered.mishaps, *trace.mishaps}):
        account["warnings"] = warnings
    if query.replay:
        usage = wire.usage(answered.reply)
        account |= {
            "answer": answers[0].text,
            "in_pool": setup.selector.holds(query.own_text),
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "seconds": trace.seconds.get("backend"),
        }
    return Reply(body, account)


def reply_headers(trace: Trace) -> dict[str, str]:
    headers: dict[str, str] = {"x-fairshot-cache": trace.cache}
    if trace.label is not None:
        headers["x-fairshot-label"] = quote(trace.label, safe="")
    return headers


def example_as_json(example: Example) -> Json:
    groups = dict(example.groups)
    return {"id": example.id, "text": example.text, "label": example.label, "groups": groups}
