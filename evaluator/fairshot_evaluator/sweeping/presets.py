"""The protocol of Aguirre, Sasse, Cachola and Dredze, as task settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairshot_core.errors import ConfigError
from fairshot_core.names import name_key
from fairshot_evaluator.replay.client import SetupInfo

PAPER = "paper"
PAPER_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"
PAPER_STRATEGIES = (
    *("zero-shot", "random", "similarity", "diversity", "representative"),
    *("within", "within-similarity", "within-diversity"),
)

_PROTOCOL: dict[str, Any] = {
    "layout": "single",
    "prompt_style": "describe",
    "instruction": "",
    "order": "nearest-first",
    "retrieval": "dense",
    "drop_near_duplicates": False,
    "k": 10,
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


def is_paper_embedder(name: str) -> bool:
    """By its hub name, or as a folder of that name."""
    return Path(name).name == Path(PAPER_EMBEDDER).name


def check_embedder(setup: SetupInfo) -> None:
    if setup.uses_embedder and not is_paper_embedder(setup.embedder):
        raise ConfigError(
            f"The paper's {setup.strategy!r} embeds with {PAPER_EMBEDDER}, but the proxy uses "
            f"{setup.embedder}, which a replay cannot change. Set the task's `embedder` there, or "
            "leave out --url."
        )
