"""Answers kept on disk as they arrive, so that an interrupted command can carry on."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from fairshot_evaluator.replaying.protocol import Answer, TaskInfo
from fairshot_evaluator.replaying.requests import Body


class _Line(BaseModel):
    version: Literal[1]
    key: str
    answer: Answer


def request_keys(task: TaskInfo, requests: Iterable[tuple[str, Body]]) -> list[str]:
    """Each changes with its row, the request and the set-up, so no stale answer is ever found."""
    keys, seen = [], Counter[str]()
    for route, body in requests:
        # Another release may read another label from the same words.
        deciding = [task.release, task.name, task.setup, task.backend, task.model, route, body]
        key = hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()
        seen[key] += 1  # Rows that are alike may still have got different answers.
        keys.append(f"{key}/{seen[key]}")
    return keys


@dataclass(frozen=True, slots=True)
class Journal:
    path: Path

    def answers_for(self, keys: Sequence[str]) -> dict[int, Answer]:
        """The answers that are kept, by the position of their key.

        An empty one is left out, as in the proxy's cache: the backend may have recovered since.
        """
        answers = {}
        with suppress(FileNotFoundError), self.path.open("rb") as lines:
            for text in lines:
                with suppress(ValidationError):  # a line that a crash cut short
                    line = _Line.model_validate_json(text)
                    if line.answer.label or (line.answer.answer or "").strip():
                        answers[line.key] = line.answer
        return {row: answers[key] for row, key in enumerate(keys) if key in answers}

    @contextmanager
    def appending(self) -> Iterator[Callable[[str, Answer], None]]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self.path.open("ab", buffering=0) as file:

                def append(key: str, answer: Answer) -> None:
                    # The line break comes first, to end a line that was cut short.
                    line = _Line(version=1, key=key, answer=answer)
                    file.write(b"\n" + line.model_dump_json().encode())

                yield append
        finally:
            if self.path.exists() and not self.path.stat().st_size:
                self.remove()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
