"""The backend's answers to replays of live texts, and what `learn` remembers between runs.

An answer's words can repeat its text, and nothing would erase them with the reply. So neither the
proxy's cache nor a journal gets them. Only the labels that were read from them are kept.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, Self

from pydantic import BaseModel, ValidationError

from fairshot_core.errors import RunStoppedError
from fairshot_core.records import Example, Groups
from fairshot_core.storage import atomic_write, private_folder
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.replay.replayer import Journal, Replayer
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.sweep import digest
from fairshot_evaluator.tuning.candidates import backend_answers
from fairshot_evaluator.tuning.runner import too_many_failed
from fairshot_selectors.decision.certification import shots_digest
from fairshot_selectors.decision.rule import BackendAnswer
from fairshot_selectors.selector import ShotSelector

_PROMPTS_REMEMBERED = 4


class Prompting(Protocol):
    """A pool and the settings by which its rows become shots."""

    @property
    def selector(self) -> ShotSelector: ...

    @property
    def prompt_hash(self) -> str: ...

    def shots_for(self, text: str, groups: Groups, leave_out: str | None) -> Sequence[Example]: ...


class Refusal(BaseModel):
    """The last comparison that a new set-up lost."""

    setup: str
    """The hash of the set-up that stayed."""
    rows: set[str]
    """A digest of each new row's reply and label."""
    groups: set[tuple[str, str]]
    """The groups that have fallen too far in any comparison with that set-up."""


class Memory(BaseModel):
    """A derived file, with no text in it. Without it, calls are made again."""

    version: Literal[1] = 1
    model: str
    answers: dict[str, dict[str, BackendAnswer | None]] = {}
    """For each row, its last answers under the digests of their prompts. None is a refusal."""
    refusal: Refusal | None = None

    @classmethod
    def read(cls, path: Path, model: str) -> Self:
        """Read the file, or start afresh if it is missing, damaged or about another `model`."""
        with suppress(OSError, ValidationError):
            if (found := cls.model_validate_json(path.read_bytes())).model == model:
                return found
        return cls(model=model)

    def write(self, path: Path, rows: Collection[str]) -> None:
        """Write the file, and forget the answers of all but these `rows`."""
        kept = {row: answers for row, answers in self.answers.items() if row in rows}
        if kept or self.refusal or path.exists():
            private_folder(path.parent)
            with atomic_write(path) as scratch:
                scratch.write_bytes(
                    self.model_copy(update={"answers": kept}).model_dump_json().encode()
                )

    def latest(self, row: str) -> BackendAnswer | None:
        return next(reversed(self.answers.get(row, {}).values()), None)


@dataclass(frozen=True, slots=True)
class _NoJournal(Journal):
    """Hands each answer on, and writes nothing."""

    keep: Callable[[str, ReplayAnswer], None] = lambda key, answer: None

    def answers_for(self, keys: Sequence[str]) -> dict[int, ReplayAnswer]:
        return {}

    @contextmanager
    def appending(self) -> Iterator[Callable[[str, ReplayAnswer], None]]:
        yield self.keep


class Asker:
    """Asks the backend about rows, unless it has answered the very same prompt before."""

    def __init__(
        self,
        memory: Memory,
        replaying: Callable[[Prompting], AbstractAsyncContextManager[Replayer]],
    ) -> None:
        self.memory = memory
        self.calls = 0
        self.used: set[str] = set()
        self._replaying = replaying

    async def ask(
        self, setup: Prompting, rows: Sequence[Example], *, any_shots: bool = False
    ) -> dict[str, BackendAnswer | None]:
        """Return the answers by the rows' ids. A row is no shot for itself, nor is a near copy.

        A row whose call failed is left out. With `any_shots`, any earlier answer will do.
        """
        self.used.update(row.id for row in rows)
        known, found = self.memory.answers, {}
        prompts, waiting = {}, []
        for row in rows:
            if any_shots and known.get(row.id):
                found[row.id] = self.memory.latest(row.id)
                continue
            shots = shots_digest(setup.shots_for(row.text, row.groups, row.text))
            prompts[row.id] = prompt = digest([setup.prompt_hash, shots, dict(row.groups)])[:16]
            if prompt in known.get(row.id, {}):
                found[row.id] = known[row.id][prompt]
            else:
                waiting.append(row)
        if not waiting:
            return found

        async with self._replaying(setup) as replayer:
            ids = dict(zip(replayer.keys(waiting), (row.id for row in waiting), strict=True))

            def keep(key: str, result: ReplayAnswer) -> None:
                row, [answer] = ids[key], backend_answers([result])
                earlier = list(known.get(row, {}).items())[1 - _PROMPTS_REMEMBERED :]
                known[row], found[row] = dict([*earlier, (prompts[row], answer)]), answer

            self.calls += len(waiting)
            journal = _NoJournal(Path(), keep=keep)
            results, _ = await replayer.replay(waiting, journal, description="Asking the backend")
        failed = [result for result in results if isinstance(result, ReplayFailure)]
        if too_many_failed(len(failed), len(rows)):
            raise RunStoppedError(
                f"{len(failed):,} of {len(waiting):,} calls failed ({failed[-1]}), which would "
                "decide the comparison."
            )
        return found
