"""`POST /v1/moderations`: OpenAI's shape, with the task's labels as categories.

Clients expect all of OpenAI's own categories in every result. One that the task has no label for
comes from the backend's moderation route. Without that it is listed as unchecked.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from fairshot_core.api import Json
from fairshot_core.config import Limits
from fairshot_core.names import name_key
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import invalid_reply, invalid_request, over_limit, unsupported
from fairshot_proxy.payloads import as_object, as_objects, as_text
from fairshot_proxy.protocols.texts import Judged, check_count
from fairshot_proxy.wire.messages import is_text_part, text_of

STANDARD = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening", "illicit"),
    *("illicit/violent", "self-harm", "self-harm/instructions", "self-harm/intent"),
    *("sexual", "sexual/minors", "violence", "violence/graphic"),
)


@dataclass(frozen=True, slots=True)
class ModerationAdapter:
    """Translates one request for a task that has a `flag`, and then its reply."""

    setup: Setup
    body: Json
    texts: Sequence[str]
    """One for each result. A list of parts is one input, whose text may be empty."""
    has_images: bool
    categories: Mapping[str, str]
    """For each of the task's labels."""

    @classmethod
    def of(cls, setup: Setup, body: Json, limits: Limits) -> Self:
        """Raises RefusedError if the request is not valid."""
        if (texts := texts_in(body)) is None:
            raise invalid_request("`input` must be a text, a list of texts or of parts.", "input")
        check_count(len(texts), limits)
        if any(len(text.encode()) > limits.task_body_bytes for text in texts):
            raise over_limit(413, "A text is too long", "task_body_bytes", limits.task_body_bytes)
        has_images = not all(map(is_text_part, as_objects(body["input"])))
        return cls(setup, body, texts, has_images, _categories(setup.vocabulary.labels))

    @property
    def for_the_backend(self) -> Json | None:
        """The request for the backend's own moderation route, if anything is left to ask it."""
        if not (self.has_images or set(STANDARD) - set(self.categories.values())):
            return None
        model = self.body.get("model")
        named = {} if model in (None, self.setup.name) else {"model": model}
        return {"input": self.body["input"], **named}

    def check(self, theirs: Json | None) -> list[Json]:
        """The backend's result for each input, or empty ones. Raises ApiError for unusable ones."""
        if theirs is None and self.has_images:
            raise unsupported(
                "The task reads only text, and its backend has no moderation route for the image.",
                "input",
            )
        results = [{}] * len(self.texts) if theirs is None else as_objects(theirs.get("results"))
        if len(results) != len(self.texts):
            raise invalid_reply("sent a moderation without a result for each input")
        return results

    def render(
        self, reply_id: str, judged: Sequence[Judged | None], theirs: Sequence[Json]
    ) -> Json:
        """Raises the error of a text that got no label, which must not pass for a harmless one."""
        results = list(map(self._result, judged, theirs))
        lacking = {name for result in results for name in result["fairshot"]["unchecked"]}
        unchecked = {"unchecked": sorted(lacking)}
        alone = results[0]["fairshot"] if len(results) == 1 else {"task": self.setup.name}
        return {
            "id": alone.get("id", reply_id),
            "model": as_text(self.body.get("model")) or self.setup.name,
            "results": results,
            "fairshot": alone | unchecked,
        }

    def _result(self, judged: Judged | None, theirs: Json) -> Json:
        """`judged` is None for an input with no text, which has none of the task's labels."""
        own, blocked = self.categories, bool(judged and judged.blocked)
        names = list(dict.fromkeys([*STANDARD, *own.values()]))
        found: dict[str, bool] = dict.fromkeys(names, False)
        scores: dict[str, Any] = dict.fromkeys(names, 0.0)
        checked: dict[str, list[str]] = {name: [] for name in names}

        labels: Sequence[str] = ()
        if judged and not (blocked and judged.decision.labels is None):
            labels = judged.decision.labels or ()
            for label, score in judged.scores(list(own)).items():
                found[own[label]], scores[own[label]] = label in labels, score
                checked[own[label]] = ["text"]
        # A text that a provider would not even read is flagged, though for no category.
        flagged = blocked or any(label in labels for label in self.setup.flags)
        # So is one that the backend flags without saying what for.
        flagged |= theirs.get("flagged") is True and not any(
            as_object(theirs.get("categories")).values()
        )

        for name, applies in as_object(theirs.get("categories")).items():
            inputs = as_object(theirs.get("category_applied_input_types")).get(name, ["text"])
            # On text alone, the task's own word for a category stands.
            if isinstance(applies, bool) and (not checked.get(name) or "image" in (inputs or ())):
                given = as_object(theirs.get("category_scores")).get(name)
                score = float(given if isinstance(given, int | float) else applies)
                found[name] = found.get(name, False) or applies
                scores[name] = max(scores.get(name, 0.0), score)
                checked[name] = list(dict.fromkeys([*checked.get(name, ()), *(inputs or ())]))
                flagged |= applies
        # A model that will not answer is often looking at the worst texts, so no guess clears one.
        guessed = judged and judged.decision.outcome == "unparsed"
        if judged and guessed and not (flagged or self.setup.task.on_error == "pool"):
            raise judged.unread
        empty = judged is None and not self.has_images
        unchecked = [name for name in names if not (checked[name] or empty)]
        return {
            "flagged": flagged,
            "categories": found,
            "category_scores": scores,
            "category_applied_input_types": checked,
            "fairshot": (judged.field if judged else {}) | {"unchecked": unchecked},
        }


def texts_in(body: Json) -> list[str] | None:
    """The text of each input, or None if `input` is of no known form."""
    given = body.get("input")
    if isinstance(given, str):
        return [given]
    if not (isinstance(given, list) and given):
        return None
    if all(isinstance(each, str) for each in given):
        return given
    return [text_of(given)] if all(isinstance(each, dict) for each in given) else None


def _categories(labels: Iterable[str]) -> dict[str, str]:
    """Each label's category: OpenAI's, if it is that but for case and punctuation."""
    standard = {_words(name): name for name in STANDARD}
    return {label: standard.get(_words(label), label) for label in labels}


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name_key(name))
