"""Answers kept on disk as they arrive, so that an interrupted command can carry on."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from fairshot_evaluator.client import Answer, TaskInfo
from fairshot_evaluator.requests import Body


class _Line(BaseModel):
    version: Literal[1]
    key: str
    answer: Answer


def request_key(task: TaskInfo, route: str, body: Body) -> str:
    """Changes with the row, the request and the set-up, so that no stale answer is ever found."""
    deciding = [task.name, task.setup, task.backend, task.model, route, body]
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Journal:
    path: Path

    def read(self) -> dict[str, Answer]:
        answers = {}
        with suppress(FileNotFoundError), self.path.open("rb") as lines:
            for text in lines:
                with suppress(ValidationError):  # a line that a crash cut short
                    line = _Line.model_validate_json(text)
                    answers[line.key] = line.answer
        return answers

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
