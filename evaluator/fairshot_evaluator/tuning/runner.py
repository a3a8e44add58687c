"""Gets the backend's answers for a search, and counts what they cost."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from fairshot_core.errors import RunStoppedError
from fairshot_core.records import Example
from fairshot_evaluator.replay.client import ReplayAnswer, SetupInfo
from fairshot_evaluator.replay.replayer import Journal, Replayer
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.tuning.candidates import Results
from fairshot_evaluator.tuning.prompts import PromptSettings

Price: TypeAlias = Callable[[ReplayAnswer], float | None]
"""Gives what an answer cost in dollars, if that is known."""

_MOST_FAILED_SHARE, _FAILURES_FORGIVEN = 0.05, 3


def too_many_failed(failures: int, requests: int) -> bool:
    """Tell whether so many calls failed that they could decide which set-up looks best."""
    return failures > max(_FAILURES_FORGIVEN, _MOST_FAILED_SHARE * requests)


class PromptRunner:
    """Gets the backend's answers under each prompt, once, and counts them against the budget."""

    def __init__(
        self, replayer: Replayer, current: PromptSettings, folder: Path, price: Price
    ) -> None:
        self.price = price
        self.requests = 0
        self.backend_calls = 0
        self.failures = 0
        self.filtered = 0
        self.warnings = Counter[str]()
        self._replayer = replayer
        self._current = current
        self._folder = folder
        self._setups: dict[PromptSettings, SetupInfo] = {}
        self._results: dict[PromptSettings, list[ReplayAnswer | ReplayFailure]] = {}

    @property
    def tried(self) -> dict[PromptSettings, int]:
        """For each prompt, on how many of the search's rows it was tried."""
        return {prompt: len(results) for prompt, results in self._results.items()}

    async def setup_of(self, prompt: PromptSettings) -> SetupInfo:
        """Return the proxy's account of the task under `prompt`."""
        if prompt not in self._setups:
            self._setups[prompt] = await self._replayer.client.describe(self._overrides(prompt))
        return self._setups[prompt]

    async def ask_first(self, prompt: PromptSettings, rows: Sequence[Example]) -> Results:
        """Return the answers for a prefix of the search's rows, and ask only for the new ones."""
        results = self._results.setdefault(prompt, [])
        results += await self.ask(prompt, rows[len(results) :])
        return results[: len(rows)]

    async def ask(self, prompt: PromptSettings, rows: Sequence[Example]) -> Results:
        """Ask for every row. Raises RunStoppedError once failed calls could decide the search."""
        if not rows:
            return []
        setup = await self.setup_of(prompt)
        replayer = self._replayer.under(setup, self._overrides(prompt))
        journal = Journal(self._folder / f"{setup.setup}.jsonl")
        results, resumed = await replayer.replay(rows, journal, description=prompt.name)
        failed = [result for result in results if isinstance(result, ReplayFailure)]
        fresh = (result for row, result in enumerate(results) if row not in resumed)
        self.requests += len(rows)
        self.backend_calls += sum(
            isinstance(result, ReplayFailure) or result.cache != "hit" for result in fresh
        )
        self.failures += len(failed)
        answers = [result for result in results if isinstance(result, ReplayAnswer)]
        self.filtered += sum(answer.filtered for answer in answers)
        self.warnings.update(warning for answer in answers for warning in answer.warnings)
        if too_many_failed(self.failures, self.requests):
            raise RunStoppedError(
                f"{self.failures:,} of {self.requests:,} calls failed ({failed[-1]}), which would "
                "decide the search."
            )
        return results

    def _overrides(self, prompt: PromptSettings) -> dict[str, object]:
        changes = prompt.changes_from(self._current)
        return {"setup": changes} if changes else {}
