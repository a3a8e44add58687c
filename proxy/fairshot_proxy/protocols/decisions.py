"""`POST /v1/decisions`: a task answers the questions about its labels, and its backend others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from fairshot_core.api import Json, Usage
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import invalid_reply, unsupported
from fairshot_proxy.payloads import as_objects, as_text, without
from fairshot_proxy.protocols.texts import Judged
from fairshot_proxy.wire import RESPONSES
from fairshot_proxy.wire.messages import is_text_part
from fairshot_proxy.wire.responses import input_items, usage_of


@dataclass(frozen=True, slots=True)
class DecisionsAdapter:
    """Translates one request, and then its reply. One decision answers all the task's questions."""

    setup: Setup
    body: Json
    questions: Sequence[Json]
    own: Mapping[int, Mapping[str, Any]]
    """For the place of each question that the task answers, its labels and their values there."""

    @classmethod
    def of(cls, setup: Setup, body: Json) -> Self | None:
        """None if the task can answer no question, or could not see all of the input."""
        questions = as_objects(body.get("questions"))
        own = {at: labels for at, each in enumerate(questions) if (labels := _labels(setup, each))}
        if not own or questions != body["questions"] or not _is_one_text(body):
            return None
        return cls(setup, body, questions, own)

    @property
    def for_the_backend(self) -> Json | None:
        """The request with the other questions, if there are any."""
        others = [each for at, each in enumerate(self.questions) if at not in self.own]
        if (model := self.body.get("model")) in (None, self.setup.name):
            model = self.setup.backends[0].model
        return (
            without(self.body, "fairshot") | {"model": model, "questions": others}
            if others
            else None
        )

    def check(self, theirs: Json | None) -> Json:
        """The backend's reply, or an empty one. Raises ApiError if it will not do."""
        if not (left := len(self.questions) - len(self.own)):
            return {}
        if theirs is None:
            first = next(at for at in range(len(self.questions)) if at not in self.own)
            raise unsupported(
                f"The task {self.setup.name!r} does not answer questions[{first}], and has no "
                "backend with a decisions route. Ask for a choice among all of its labels, or for "
                "a predicate that is named after one.",
                "questions",
            )
        if len(as_objects(theirs.get("answers"))) != left:
            raise invalid_reply("sent a decision without an answer for each question")
        return theirs

    def render(self, judged: Judged, theirs: Json) -> Json:
        """Raises the error of a text that got no label, unless the backend declined it."""
        others = iter(as_objects(theirs.get("answers")))
        answers = [
            self._answer(judged, question, self.own[at]) if at in self.own else next(others)
            for at, question in enumerate(self.questions)
        ]
        response = judged.decision.response
        usage = (response.usage if response else Usage()) + RESPONSES.usage(theirs)
        return {
            "id": judged.request.id,
            "model": as_text(self.body.get("model")) or self.setup.name,
            "answers": answers,
            "usage": usage_of(usage),
            "fairshot": judged.field,
        }

    def _answer(self, judged: Judged, question: Json, values: Mapping[str, Any]) -> Json:
        named = {"name": question.get("name")}
        if judged.blocked and judged.decision.labels is None:
            return {"type": "refusal", **named}
        scores, decision = judged.scores(list(values)), judged.decision
        if question["type"] == "predicate":
            [probability] = scores.values()
            return {"type": "predicate", **named, "probability": probability}
        [label] = decision.labels or ()
        return {
            "type": "choice",
            **named,
            "choice": values[label],
            "confidence": scores[label] if decision.confidence is None else decision.confidence,
            "probabilities": [
                {"value": values[each], "probability": scores[each]} for each in values
            ],
        }


def text_in(body: Json) -> str:
    return RESPONSES.user_text(body) or ""


def _is_one_text(body: Json) -> bool:
    """A question is about the whole input, and a task judges one text."""
    items = as_objects(input_items(body))
    return len(items) == 1 and bool(text_in(body).strip()) and not RESPONSES.has_attachments(body)


def _labels(setup: Setup, question: Json) -> dict[str, Any]:
    """The labels that a question is about, with their values there. Empty for other questions."""
    vocabulary = setup.vocabulary
    if not all(map(is_text_part, as_objects(question.get("instructions")))):
        return {}
    if question.get("type") == "predicate":
        label = vocabulary.labels.find(as_text(question.get("name")))
        return {label: True} if label else {}
    values = [choice.get("value") for choice in as_objects(question.get("choices"))]
    one_of_all = question.get("type") == "choice" and not setup.task.multi_label
    if not one_of_all or len(values) != len(vocabulary.labels):
        return {}
    named = {label: value for value in values if (label := vocabulary.label_for_value(value))}
    return named if len(named) == len(values) else {}
