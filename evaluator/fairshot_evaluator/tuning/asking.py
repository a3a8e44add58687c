"""The backend's answers under each prompt, asked for once and counted against the budget."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fairshot_core.errors import RunStoppedError
from fairshot_core.records import Example
from fairshot_evaluator.replay.client import Answer, SetupInfo
from fairshot_evaluator.replay.replayer import Journal, Replayer
from fairshot_evaluator.replay.retries import Failure
from fairshot_evaluator.tuning.prompts import Prompt

_MOST_FAILED_SHARE, _FAILURES_FORGIVEN = 0.05, 3


class Asker:
    def __init__(self, replayer: Replayer, current: Prompt, folder: Path) -> None:
        self.requests = 0
        self.backend_calls = 0
        self.failures = 0
        self.filtered = 0
        self.warnings = Counter[str]()
        self._replayer = replayer
        self._current = current
        self._folder = folder
        self._setups: dict[Prompt, SetupInfo] = {}
        self._results: dict[Prompt, list[Answer | Failure]] = {}

    @property
    def tried(self) -> dict[Prompt, int]:
        """On how many of the search's rows each prompt was."""
        return {prompt: len(results) for prompt, results in self._results.items()}

    async def setup_of(self, prompt: Prompt) -> SetupInfo:
        if prompt not in self._setups:
            self._setups[prompt] = await self._replayer.client.describe(self._overrides(prompt))
        return self._setups[prompt]

    async def first(self, prompt: Prompt, rows: Sequence[Example]) -> list[Answer | Failure]:
        """For the first so many of the search's rows."""
        results = self._results.setdefault(prompt, [])
        results += await self.ask(prompt, rows[len(results) :])
        return results[: len(rows)]

    async def ask(self, prompt: Prompt, rows: Sequence[Example]) -> list[Answer | Failure]:
        if not rows:
            return []
        setup = await self.setup_of(prompt)
        replayer = self._replayer.under(setup, self._overrides(prompt))
        journal = Journal(self._folder / f"{setup.setup}.jsonl")
        results, resumed = await replayer.replay(rows, journal, description=prompt.name)
        failed = [it for it in results if isinstance(it, Failure)]
        fresh = (it for row, it in enumerate(results) if row not in resumed)
        self.requests += len(rows)
        self.backend_calls += sum(isinstance(it, Failure) or it.cache != "hit" for it in fresh)
        self.failures += len(failed)
        answers = [result for result in results if isinstance(result, Answer)]
        self.filtered += sum(answer.filtered for answer in answers)
        self.warnings.update(warning for answer in answers for warning in answer.warnings)
        if self.failures > max(_FAILURES_FORGIVEN, _MOST_FAILED_SHARE * self.requests):
            raise RunStoppedError(
                f"{self.failures:,} of {self.requests:,} calls failed ({failed[-1]}), which would "
                "decide the search."
            )
        return results

    def _overrides(self, prompt: Prompt) -> dict[str, object]:
        changes = prompt.changes_from(self._current)
        return {"setup": changes} if changes else {}
