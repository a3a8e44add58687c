"""The protocol of Aguirre, Sasse, Cachola and Dredze, as task settings."""

from collections.abc import Sequence
from typing import Any

from fairshot_core.errors import ConfigError, unknown
from fairshot_core.names import name_key

PAPER = "paper"
PAPER_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"

_PROTOCOL: dict[str, Any] = {
    "layout": "single",
    "instruction": "",
    "order": "nearest-first",
    "k": 10,
    "match": None,
    "decoding": "free",
    "reading": "substring",
    "parameters": {"max_tokens": 5, "temperature": 1.0},
}
_OCCUPATIONS = (
    *("attorney", "dentist", "journalist", "photographer"),
    *("physician", "professor", "psychologist", "teacher"),
)
_PROMPTS: dict[tuple[str, ...], dict[str, Any]] = {
    _OCCUPATIONS: {
        "template": "{text}\n Occupations: {labels}\nThe occupation of this person is {label}",
        "answers": {},
        "synonyms": {"attorney": ["lawyer"]},
    },
    ("happy", "sad"): {
        "template": "Post:{text}\nQuestion: Is this post happy or sad?\nAnswer: {label}",
        "answers": {},
        "synonyms": {},
    },
    ("normal", "offensive"): {
        "template": (
            "Post:{text}\nQuestion: Does this post contain offensive language?\nAnswer: {label}"
        ),
        "answers": {"offensive": "yes", "normal": "no"},
        "synonyms": {},
    },
}


def check_preset(name: str | None) -> None:
    if name not in (None, PAPER):
        raise ConfigError(unknown("preset", str(name), [PAPER]))


def paper_settings(labels: Sequence[str], *, has_template: bool) -> dict[str, Any]:
    """Every setting but the embedder, which a replay cannot override."""
    prompt = _PROMPTS.get(tuple(sorted(map(name_key, labels))))
    if prompt is None and not has_template:
        known = "; ".join(", ".join(each) for each in _PROMPTS)
        raise ConfigError(
            f"The paper has a prompt only for tasks with these labels: {known}. "
            "To run its protocol on this task, give the task a `template` of its own."
        )
    return _PROTOCOL | (prompt or {})
