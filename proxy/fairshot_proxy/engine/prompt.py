"""A query and its shots, made into the call for one particular backend."""

from collections.abc import Sequence

from fairshot_core.records import Example
from fairshot_proxy.backends.base import Backend, Call, Caller, LabelChoices
from fairshot_proxy.errors import unsupported
from fairshot_proxy.prompts.writer import PromptContext, TokenBudget
from fairshot_proxy.query import Query

_DEFAULT_ROOM = 4000
"""The tokens that Fairshot may add when neither the task nor the backend sets a budget."""


def build_call(
    query: Query, ranked: Sequence[Example], backend: Backend
) -> tuple[Call, list[Example]]:
    """The call, and the shots that are in its prompt."""
    setup, wire = query.setup, query.wire
    choices = None
    if backend.picks_labels and setup.task.decoding == "labels":
        choices = _choices(query, backend)
        ranked = [shot for shot in ranked if shot.label in choices.words]
    occasion = PromptContext(
        groups=query.groups,
        shape=None if choices else query.shape,
        wording=query.wording,
        has_system_prompt=wire.instructions(query.body) is not None,
        has_turns=wire.has_turns,
    )
    writer, budget = setup.writer, _budget(query, backend)
    if writer.crowds_out(len(ranked), budget):
        plausible = setup.plausible_labels(query.text, leave_out=query.left_out)
        writer = writer.shortlisting(ranked, plausible, budget)
    prompt, shots = writer.write(ranked, occasion, budget)
    # The caller's key was meant for one provider, and the query string for one address.
    caller = query.caller
    if backend is not setup.backends[0]:
        caller = Caller(caller.headers, caller.credentials if backend.config.forward_key else {})
    texts = [text for shot in shots for text in (shot.text, *shot.fields.values())]
    seed = f"{setup.task.seed}/{query.sample}" if query.replay else None
    body = wire.with_prompt(query.body, prompt)
    return Call(wire, body, caller, texts, choices, seed, setup.task.parameters), shots


def may_block(query: Query, ranked: Sequence[Example], backend: Backend) -> bool:
    """Whether `build_call` runs a real tokenizer or a search: too slow for the event loop."""
    if backend.picks_labels:
        return True
    writer = query.setup.writer
    return not writer.has_few_labels and writer.crowds_out(len(ranked), _budget(query, backend))


def _budget(query: Query, backend: Backend) -> TokenBudget:
    limit = query.setup.task.max_prompt_tokens or backend.prompt_tokens
    if limit is None:
        return TokenBudget(_DEFAULT_ROOM, backend.count_tokens, kept_for_shots=_DEFAULT_ROOM // 2)
    taken = sum(map(backend.count_tokens, query.wire.texts(query.body)))
    return TokenBudget(limit - taken, backend.count_tokens)


def _choices(query: Query, backend: Backend) -> LabelChoices:
    shape, answers = query.shape, query.setup.vocabulary.answers
    if shape is None:
        return LabelChoices(answers, answers)
    replies = {label: reply for label in answers if (reply := shape.write(label, {}))}
    if not replies:
        raise unsupported(
            f"{backend.model} can only pick a label. Ask for a schema, or force a tool, whose one "
            "required field is the label (in JSON mode, set the task's `label_field`), or use "
            "another backend."
        )
    return LabelChoices({label: answers[label] for label in replies}, replies, shape.tool)
