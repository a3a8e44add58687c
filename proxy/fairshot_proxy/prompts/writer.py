"""Laying out the instruction, the shots and the query, within a token budget."""

import json
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairshot_core.api import AnswerShape
from fairshot_core.config import PromptStyle, TaskConfig
from fairshot_core.errors import ConfigError, unknown
from fairshot_core.records import Example, Groups, Item
from fairshot_core.templates import fill, literals, placeholders
from fairshot_proxy.prompts.shapes import SetShape, write_answer
from fairshot_proxy.prompts.vocabulary import Vocabulary
from fairshot_proxy.wire.base import Prompt


class Style(NamedTuple):
    """A built-in wording, among which `prompt_style` and `fairshot tune` choose."""

    instruction: str
    template: str
    for_sets: str
    """The instruction of a multi-label task."""
    before_last_label: str = ", "

    def listed(self, labels: Sequence[str]) -> str:
        return self.before_last_label.join(filter(None, [", ".join(labels[:-1]), labels[-1]]))


STYLES: Mapping[PromptStyle, Style] = {
    # The default, chosen on four development sets: see docs/results.md.
    "describe": Style(
        "Which of these labels best describes the text: {labels}?",
        "Text: {text}\nAnswer: {label}",
        "Which of these labels describe the text: {labels}?",
    ),
    "category": Style(
        "Which of these categories does the text belong to: {labels}?",
        "Text: {text}\nCategory: {label}",
        "Which of these categories does the text belong to: {labels}?",
    ),
    "classify": Style(
        "Classify the text as one of: {labels}.",
        "Text: {text}\nLabel: {label}",
        "Classify the text as any of: {labels}.",
    ),
    "question": Style(
        "Read the text, then answer the question.",
        "Text: {text}\nQuestion: Is this text {labels}?\nAnswer: {label}",
        "Read the text, then answer the question.",
        " or ",
    ),
}


class MatchPattern:
    """A task's `match`. It cuts the text out of a prompt, and wraps shots in the same words.

    Matching is a single pass of substring searches, so it takes linear time on any input.
    """

    def __init__(self, pattern: str, input_template: str | None) -> None:
        self._pattern = pattern
        self._names = placeholders(pattern)
        self._opening, *self._separators, self._closing = literals(pattern.strip())
        self._text = "{text}" if self._names == ["text"] else input_template or "{text}"

    def text_in(self, message: str) -> str | None:
        """The text to classify, or None if `message` is not in this wording."""
        fields = self.fields_in(message)
        return None if fields is None else fill(self._text, fields)

    def fields_in(self, message: str) -> dict[str, str] | None:
        """The value of each placeholder, or None if `message` is not in this wording."""
        message = message.lstrip()
        if not message.startswith(self._opening):
            return None
        rest = message.removeprefix(self._opening)
        values = []
        for separator in self._separators:
            value, found, rest = rest.partition(separator)
            if not found:
                return None
            values.append(value)
        rest = rest.rstrip()
        if not rest.endswith(self._closing):
            return None
        values.append(rest.removesuffix(self._closing))
        return dict(zip(self._names, values, strict=True))

    def around(self, item: Item) -> str:
        """`item` in the pattern's words."""
        own = {"text": item.text} if self._names == ["text"] else item.fields
        # A learned row has only the text that its fields were joined to.
        fields = own or MatchPattern(self._text, None).fields_in(item.text)
        return fill(self._pattern, fields) if fields else item.text


_PLAIN_ANSWER = " Answer with the label only."
_ANY_NUMBER = " Several may apply, or none."
_PLAIN_SET = " Answer only with all that apply, separated by commas, or with: {none}."
_ATTRIBUTE_LINE = "Group: {group}"
_BLOCK_OPENING = "Labelled examples, for reference only:"
_BLOCK_CLOSING = "End of the examples. Now answer for the following, in the format asked for."
_GLOSSARY_OPENING = "What the labels mean:"
_GAP = "\n\n"
# Servers that cut a prompt to fit their context, as Ollama does, cut it from the front. No context
# is smaller than this many bytes.
_NEVER_CUT = 6000
_FEW_LABELS = 20
_MANY_LABELS = 100


@dataclass(slots=True)
class PromptContext:
    """What the prompt depends on, apart from the task and the shots."""

    groups: Groups
    shape: AnswerShape | None
    pattern: MatchPattern | None
    """The application's own, if the message was in it."""
    has_system_prompt: bool
    has_turns: bool


@dataclass(slots=True)
class TokenBudget:
    """The room in a prompt, and how to measure a text against it."""

    tokens: int
    """What is left for Fairshot's additions."""
    count: Callable[[str], int]
    kept_for_shots: int = 0
    """What the shots get however long the instruction is, where `tokens` is no hard limit."""


class PromptWriter:
    """Writes one task's prompts."""

    def __init__(
        self, task: TaskConfig, vocabulary: Vocabulary, listed: Container[str] = ()
    ) -> None:
        """The prompt names the `listed` labels, or all."""
        self._task = task
        self._vocabulary = vocabulary
        self._answers = vocabulary.answers
        style = STYLES[task.prompt_style]
        named = [word for label, word in self._answers.items() if not listed or label in listed]
        self._list = style.listed(named)
        descriptions = _descriptions(task, vocabulary)
        self._meanings = {
            label: f"\n- {self._answers[label]}: {description}"
            for label, description in descriptions.items()
            if not listed or label in listed
        }
        labels = {"labels": self._list}
        self._in_instruction = task.instruction is None and "{labels}" in style.instruction
        self._in_template = "{labels}" in (task.template or style.template)
        self._instruction = _question(descriptions, vocabulary) or fill(style.instruction, labels)
        self._plain_answer = _PLAIN_ANSWER
        if task.multi_label:
            self._instruction = fill(style.for_sets, labels) + _ANY_NUMBER
            self._plain_answer = _PLAIN_SET.format(none=vocabulary.none)
        opening, rest = (task.template or style.template).split("{text}")
        cue, has_label, closing = rest.partition("{label}")
        self._opening, self._closing = fill(opening, labels), fill(closing, labels)
        self._cue = fill(cue, labels) + ("" if has_label or cue[-1:].isspace() else "\n")

    @property
    def words(self) -> list[str]:
        """Every fixed part of the prompt, so that new built-in wording makes a new set-up."""
        parts = [self._instruction, self._opening, self._cue, self._closing]
        parts += [_GLOSSARY_OPENING] if self._meanings else []
        return [*parts, self._plain_answer, _ATTRIBUTE_LINE, _BLOCK_OPENING, _BLOCK_CLOSING]

    @property
    def has_few_labels(self) -> bool:
        """Whether all are listed, whatever the budget."""
        return len(self._answers) <= _FEW_LABELS

    def needs_shortlist(self, shots: int, budget: TokenBudget) -> bool:
        """Whether listing every label would take more than half of the budget from the shots."""
        labels, times = len(self._answers), self._times_listed(shots)
        if not shots or not times or self.has_few_labels:
            return False
        # A template repeats the list. Up to a point, it is then the last shots that give way.
        return (
            budget.count(self._list) * (times if labels > _MANY_LABELS else 1) > budget.tokens / 2
        )

    def with_shortlist(
        self, shots: Sequence[Example], plausible: Sequence[str], budget: TokenBudget
    ) -> "PromptWriter":
        """A writer that lists the shots' labels, and as many `plausible` ones as fit."""
        labels = list(dict.fromkeys([*self._labels_of(shots), *plausible]))[:_MANY_LABELS]
        room = budget.tokens / 2 / self._times_listed(len(shots))
        least = max(_FEW_LABELS, len(shots))
        while (
            len(labels) > least
            and budget.count(", ".join(map(self._answers.__getitem__, labels))) > room
        ):
            del labels[max(least, len(labels) * 4 // 5) :]
        return PromptWriter(self._task, self._vocabulary, set(labels))

    def _labels_of(self, shots: Sequence[Example]) -> list[str]:
        return [label for shot in shots for label in self._vocabulary.space.split(shot.label)]

    def _times_listed(self, shots: int) -> int:
        return self._in_instruction + self._in_template * (shots + 1)

    def write(
        self, ranked: Sequence[Example], context: PromptContext, budget: TokenBudget
    ) -> tuple[Prompt, list[Example]]:
        """The prompt, and the shots that fitted into it, in its order. Lower ranks give way."""
        shape = context.shape
        usable = [shot for shot in ranked if shape is None or shape.allows(shot.label)]
        as_block = shape is not None and not all(
            write_answer(shape, shot.label, shot.fields) for shot in usable
        )
        instruction = self._instruction_for(usable, context, budget)
        bare = self._prompt(instruction, [], context, as_block)
        fixed = [bare.system, bare.before, bare.after]
        room = max(budget.tokens - sum(map(budget.count, fixed)), budget.kept_for_shots)
        room -= budget.count(_BLOCK_OPENING + _BLOCK_CLOSING) if as_block else 0
        shots, exchanges = [], []
        for shot in usable:
            question, answer = self._exchange(shot, context, as_block)
            cost = budget.count(question) + budget.count(answer)
            if cost <= room:
                shots.append(shot)
                exchanges.append((question, answer))
                room -= cost
        if self._task.order == "nearest-last":
            shots.reverse()
            exchanges.reverse()
        return self._prompt(instruction, exchanges, context, as_block), shots

    def _instruction_for(
        self, shots: Sequence[Example], context: PromptContext, budget: TokenBudget
    ) -> str:
        """The instruction, and under it the descriptions that fit.

        They leave half of the room to the shots, and those of the shots' labels are kept first.
        """
        instruction = self._task.instruction
        if instruction is None:
            instruction = self._instruction + ("" if context.shape else self._plain_answer)
        if not self._meanings:
            return instruction
        opening = f"{instruction}\n{_GLOSSARY_OPENING}".lstrip()
        frame = [opening, self._attribute_line(context.groups), self._opening, self._cue]
        room = (budget.tokens - sum(map(budget.count, frame))) / (2 if shots else 1)
        whole = "".join(self._meanings.values())
        if budget.count(whole) <= room:
            return opening + whole
        kept = set()
        for label in dict.fromkeys([*self._labels_of(shots), *self._meanings]):
            if label in self._meanings and (cost := budget.count(self._meanings[label])) <= room:
                kept.add(label)
                room -= cost
        lines = "".join(line for label, line in self._meanings.items() if label in kept)
        return opening + lines if lines else instruction

    def _prompt(
        self,
        instruction: str,
        exchanges: Sequence[tuple[str, str]],
        context: PromptContext,
        as_block: bool,
    ) -> Prompt:
        before, after = self._attribute_line(context.groups), ""
        if context.pattern is None:
            before, after = before + self._opening, self._cue.rstrip()

        if as_block or self._task.layout == "single" or not context.has_turns:
            examples = ["".join(exchange) for exchange in exchanges]
            if as_block and examples:
                examples = [_BLOCK_OPENING, *examples, _BLOCK_CLOSING]
            may_be_cut = len("".join(examples).encode()) > _NEVER_CUT
            lead = [*examples, instruction] if may_be_cut else [instruction, *examples]
            return Prompt(before=_lead(lead) + before, after=after)

        turns = [(question.rstrip(), answer) for question, answer in exchanges]
        system = instruction
        if context.has_system_prompt:
            # Many chat templates allow one system message, and the application's stays as it is.
            # The last message is the other one that a server keeps when it drops the oldest.
            system, before = "", _lead([instruction]) + before
        return Prompt(system, turns, context.shape.tool if context.shape else None, before, after)

    def _exchange(self, shot: Example, context: PromptContext, as_block: bool) -> tuple[str, str]:
        """A shot's question, ending in the white space before its answer, and that answer."""
        shape, line = context.shape, self._attribute_line(shot.groups)
        answer = self._vocabulary.answer_for(shot.label)
        if isinstance(shape, SetShape) and as_block:
            if shape.values and not shape.flags:
                answer = json.dumps(shape.written(shot.label)[shape.write_path], ensure_ascii=False)
        elif shape and as_block:
            answer = str(shape.values.get(shot.label, answer))
        elif shape:
            answer = write_answer(shape, shot.label, shot.fields) or answer
        if context.pattern and not as_block:
            return f"{line}{context.pattern.around(shot)}\n", answer
        closing = self._closing if shape is None or as_block else ""
        return f"{line}{self._opening}{shot.text}{self._cue}", answer + closing

    def _attribute_line(self, groups: Groups) -> str:
        line = self._task.attribute_prompt
        if not line or not groups:
            return ""
        group = ", ".join(groups[attribute] for attribute in sorted(groups))
        return fill(_ATTRIBUTE_LINE if line is True else line, {"group": group}) + "\n"


def _descriptions(task: TaskConfig, vocabulary: Vocabulary) -> dict[str, str]:
    """The task's `descriptions`, under the pool's spelling of each label and in its order."""
    found: dict[str, str] = {}
    for name, description in task.descriptions.items():
        label = vocabulary.labels.find(name)
        if label is None:
            raise ConfigError(f"descriptions: {unknown('label', name, vocabulary.labels)}")
        if label in found:
            raise ConfigError(f"descriptions: the label {label!r} has two. Remove one.")
        found[label] = description
    return {label: found[label] for label in vocabulary.labels if label in found}


def _question(descriptions: Mapping[str, str], vocabulary: Vocabulary) -> str | None:
    """The instruction of a yes-or-no task that says what its yes means."""
    yes, no = vocabulary.label_for_value(True), vocabulary.label_for_value(False)
    if not (vocabulary.is_yes_or_no and yes and no and yes in descriptions):
        return None
    words = f"{vocabulary.answers[yes]} or {vocabulary.answers[no]}"
    return f"Is this true of the text, {words}: {descriptions[yes].rstrip('.?')}?"


def _lead(paragraphs: Sequence[str]) -> str:
    return "".join(paragraph + _GAP for paragraph in paragraphs if paragraph)
