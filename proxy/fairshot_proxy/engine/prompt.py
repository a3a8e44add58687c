"""The render stage: a request and its shots, made into the call for one particular backend."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import combinations
from math import comb

from fairshot_core.api import Caller, ClassifyRequest
from fairshot_core.records import Example
from fairshot_proxy.backends.base import Backend, Call, LabelChoices, SetChoices
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, unsupported
from fairshot_proxy.prompts.shapes import SetShape, write_answer
from fairshot_proxy.prompts.writer import PromptContext, TokenBudget
from fairshot_proxy.wire import WIRES

_DEFAULT_BUDGET = 4000
"""The tokens that Fairshot may add when neither the task nor the backend sets a budget."""
_MOST_SETS_SCORED, _LARGEST_SET_SCORED = 64, 3


async def render(
    setup: Setup, request: ClassifyRequest, ranked: Sequence[Example], backend: Backend
) -> tuple[Call, list[Example]]:
    """The call, and those of the `ranked` shots that fitted into its prompt."""
    writer = setup.writer
    # A real tokenizer, or a search for the labels to list, is too slow for the event loop.
    if backend.picks_labels or (
        not writer.has_few_labels
        and writer.needs_shortlist(len(ranked), _budget(setup, request, backend))
    ):
        return await asyncio.to_thread(_render, setup, request, ranked, backend)
    return _render(setup, request, ranked, backend)


def _render(
    setup: Setup, request: ClassifyRequest, ranked: Sequence[Example], backend: Backend
) -> tuple[Call, list[Example]]:
    wire = WIRES[request.route]
    choices: LabelChoices | None = None
    if backend.picks_labels and setup.task.decoding == "labels":
        if setup.task.multi_label:
            choices = _set_choices(setup, request, ranked, backend)
        else:
            choices = _label_choices(setup, request, backend)
        ranked = [shot for shot in ranked if shot.label in choices.replies]
    context = PromptContext(
        groups=request.groups,
        shape=None if choices else request.shape,
        pattern=setup.pattern if request.matched else None,
        has_system_prompt=wire.instructions(request.body) is not None,
        has_turns=wire.has_turns,
    )
    writer, budget = setup.writer, _budget(setup, request, backend)
    if writer.needs_shortlist(len(ranked), budget):
        plausible = setup.plausible_labels(request.text, leave_out=request.leave_out)
        writer = writer.with_shortlist(ranked, plausible, budget)
    prompt, shots = writer.write(ranked, context, budget)
    # The caller's key was meant for one provider, and the query string for one address.
    caller = request.caller
    if backend is not setup.backends[0]:
        caller = Caller(caller.headers, caller.credentials if backend.config.forward_key else {})
    texts = [text for shot in shots for text in (shot.text, *shot.fields.values())]
    seed = f"{setup.task.seed}/{request.replay.sample}" if request.replay else None
    body = wire.with_prompt(request.body, prompt)
    return Call(wire, body, caller, texts, choices, seed, setup.task.parameters), shots


def _budget(setup: Setup, request: ClassifyRequest, backend: Backend) -> TokenBudget:
    limit = setup.task.max_prompt_tokens or backend.prompt_tokens
    if limit is None:
        reserved = _DEFAULT_BUDGET // 2
        return TokenBudget(_DEFAULT_BUDGET, backend.count_fairly, kept_for_shots=reserved)
    taken = sum(map(backend.count_tokens, WIRES[request.route].texts(request.body)))
    return TokenBudget(limit - taken, backend.count_tokens)


def _label_choices(setup: Setup, request: ClassifyRequest, backend: Backend) -> LabelChoices:
    shape, answers = request.shape, setup.vocabulary.answers
    if shape is None:
        return LabelChoices(answers, answers)
    replies = {label: reply for label in answers if (reply := write_answer(shape, label, {}))}
    if not replies:
        raise _only_picks(backend)
    return LabelChoices({label: answers[label] for label in replies}, replies, shape.tool)


def _set_choices(
    setup: Setup, request: ClassifyRequest, shots: Sequence[Example], backend: Backend
) -> SetChoices:
    """There are too many sets to score them all, so it has the small ones and those of shots."""
    shape, vocabulary = request.shape, setup.vocabulary
    words = {
        label: word
        for label, word in vocabulary.answers.items()
        if not isinstance(shape, SetShape) or shape.has_place_for(label)
    }

    def write(labels: Iterable[str]) -> str | None:
        cell = vocabulary.space.join(labels)
        return write_answer(shape, cell, {}) if shape else vocabulary.answer_for(cell)

    sets: list[tuple[str, ...]] = []
    for size in range(_LARGEST_SET_SCORED + 1):
        if size > 1 and len(sets) + comb(len(words), size) > _MOST_SETS_SCORED:
            break
        sets += combinations(words, size)
    sets += sorted(vocabulary.space.split(shot.label) for shot in shots)
    replies = {vocabulary.space.join(each): reply for each in sets if (reply := write(each))}
    if not replies:
        raise _only_picks(backend)
    said = {cell: vocabulary.answer_for(cell) for cell in replies}
    return SetChoices(words, replies, shape.tool if shape else None, sets=said, write=write)


def _only_picks(backend: Backend) -> ApiError:
    return unsupported(
        f"{backend.model} can only pick a label. Ask for a schema, or force a tool, whose one "
        "required field is the label (in JSON mode, set the task's `label_field`), or use "
        "another backend."
    )
