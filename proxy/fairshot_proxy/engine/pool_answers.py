"""Decisions of the pool model alone: in place of a call, or after one that gave nothing."""

from dataclasses import replace

from fairshot_core.api import Choice, ClassifyRequest, Decision
from fairshot_proxy.engine.decision import filled_in, is_unsure, likeliest, undecided
from fairshot_proxy.engine.results import Meter
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, FilteredError, GatewayError, unsupported
from fairshot_proxy.payloads import as_count
from fairshot_selectors.decision.cascade import Cascade, PoolAnswer
from fairshot_selectors.index.lexical import CHARACTERS_READ

_MAX_CHOICES = 128  # As at OpenAI.
_NO_ANSWER = Choice("", False, None)


def may_answer_alone(setup: Setup, request: ClassifyRequest) -> bool:
    """Whether the pool model is heard before the backend. It never depends on a group."""
    if setup.task.ask == "never":
        return True
    sees_all = not request.has_attachments and len(request.text) <= CHARACTERS_READ
    return sees_all and not request.wants_more and isinstance(setup.cascade, Cascade)


def decide_alone(
    setup: Setup, request: ClassifyRequest, answer: PoolAnswer | None, meter: Meter
) -> Decision | None:
    """The decision without a backend, or None if one is to be asked."""
    cascade = setup.cascade

    def instead(error: ApiError) -> Decision:
        return undecided(setup, request, error, meter, "bypass")

    if answer is None:
        message = "The pool model gave no answer. The proxy's log says why."
        # A replay that went on to the backend would pass for the cascade's own choice.
        goes_on = cascade and not request.replay
        return None if goes_on else instead(GatewayError(503, "selection_failed", message))
    if isinstance(cascade, Cascade):
        # The promise is about the pool model's first choice, so no other is ever given.
        if not (
            cascade.answers(answer) and likeliest(setup, request, answer.scores) == answer.label
        ):
            return None
    elif request.has_attachments:
        return instead(_never_asks(setup, "cannot look at an attachment. Send text alone"))

    if (written := _written(setup, request, _NO_ANSWER, answer)) is None:
        remedy = "can only give a label. Ask for plain text, or for a schema that needs no more"
        return None if cascade else instead(_never_asks(setup, remedy))
    choice, confidence = written
    return Decision(
        outcome="ok",
        multi_label=setup.task.multi_label,
        labels=setup.labels_in(choice.label),
        scores=answer.scores,
        confidence=confidence,
        unsure=is_unsure(setup, choice.label, confidence),
        source="pool",
        asked=False,
        setup=setup.hash,
        backend=setup.backends[0].name,
        strategy=setup.strategy,
        warnings=setup.warnings,
        cache="bypass",
        cache_key=None,
        usage=meter.usage,
        seconds=meter.seconds(),
        choices=[choice] * _choices_wanted(request),
    )


def falls_to_pool(setup: Setup, request: ClassifyRequest, decision: Decision) -> bool:
    """Whether the task's `on_error` has the pool model answer in the backend's place.

    An error that the caller or the operator must put right, such as a bad key, is not hidden. Nor
    is a replay's failed call, since a measurement must not mix in an outage.
    """
    if setup.task.on_error != "pool" or decision.labels is not None or request.has_attachments:
        return False
    if isinstance(error := decision.error, ApiError):
        return isinstance(error, FilteredError) or (error.transient and not request.replay)
    return decision.choices[0].filtered or decision.choices[0].refused


def fill_in_failure(
    setup: Setup, request: ClassifyRequest, decision: Decision, answer: PoolAnswer | None
) -> Decision:
    """`decision` with the pool model's label, if an answer with it can be written."""
    first, *others = decision.choices or [_NO_ANSWER]
    if answer is None or (written := _written(setup, request, first, answer)) is None:
        return decision
    (choice, confidence), failed = written, decision.failed
    if decision.response is None:
        others = [choice] * (_choices_wanted(request) - 1)
    return replace(
        decision,
        outcome="ok" if failed else decision.outcome,
        labels=setup.labels_in(choice.label),
        scores=answer.scores,
        confidence=confidence,
        unsure=is_unsure(setup, choice.label, confidence),
        source="pool",
        warnings=decision.warnings | {"backend_failed"} if failed else decision.warnings,
        choices=[choice, *others],
        error=None,
    )


def _written(
    setup: Setup, request: ClassifyRequest, choice: Choice, answer: PoolAnswer
) -> tuple[Choice, float] | None:
    """`choice` with the likeliest label that the request allows, and the confidence in that."""
    if (label := likeliest(setup, request, answer.scores)) is None:
        return None
    confidence = answer.confidence
    # On a multi-label task, an answer with only some of the labels is no less likely to be right.
    if label != answer.label and not setup.task.multi_label:
        confidence = min(answer.scores[label], 1 - confidence)
    filled = filled_in(setup, request, choice, label, confidence)
    return (filled, confidence) if filled else None


def _choices_wanted(request: ClassifyRequest) -> int:
    return min(as_count(request.body.get("n")) or 1, _MAX_CHOICES)


def _never_asks(setup: Setup, problem: str) -> ApiError:
    return unsupported(f'The task {setup.name!r} has ask = "never", and its pool model {problem}.')
