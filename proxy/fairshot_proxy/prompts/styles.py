"""The built-in wordings, among which `prompt_style` and `fairshot tune` choose."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fairshot_core.config import PromptStyle


class Style(NamedTuple):
    instruction: str
    template: str
    before_last_label: str = ", "

    def listed(self, labels: Sequence[str]) -> str:
        return self.before_last_label.join(filter(None, [", ".join(labels[:-1]), labels[-1]]))


STYLES: Mapping[PromptStyle, Style] = {
    # The default, chosen on four development sets: see docs/results.md.
    "describe": Style(
        "Which of these labels best describes the text: {labels}?",
        "Text: {text}\nAnswer: {label}",
    ),
    "category": Style(
        "Which of these categories does the text belong to: {labels}?",
        "Text: {text}\nCategory: {label}",
    ),
    "classify": Style(
        "Classify the text as one of: {labels}.",
        "Text: {text}\nLabel: {label}",
    ),
    "question": Style(
        "Read the text, then answer the question.",
        "Text: {text}\nQuestion: Is this text {labels}?\nAnswer: {label}",
        " or ",
    ),
}
