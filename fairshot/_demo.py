"""The demo: measure a task on the bundled tickets, tune it, and measure it again.

Nothing here prints.
"""

from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from fairshot._config import only_task
from fairshot._evaluation import EvaluationJob, evaluate
from fairshot._target import Target
from fairshot._tune import tune, write_choice
from fairshot_core.config import find_config, load_config
from fairshot_core.progress import Progress
from fairshot_core.storage import atomic_write
from fairshot_evaluator.runs.results import EvaluationResult
from fairshot_evaluator.sweep import Sweep
from fairshot_evaluator.tuning import TuningOptions

TASK = "tickets"

_FILES = ("fairshot.toml", "pool.csv", "test.csv", "README.md")
# Enough for a rule, and short enough to watch. `tune` itself would spend up to 1,000 calls.
_BUDGET = 150


@dataclass(frozen=True, slots=True, kw_only=True)
class DemoResult:
    """What the demo measured, and what tuning chose."""

    evaluation: EvaluationResult
    """The runs of the model alone, of the model with shots, and of the tuned task."""
    choice: str


async def run_demo(folder: Path, progress: Progress) -> DemoResult:
    """Run the demo in `folder`. Tuning sees only the pool, and a second run makes no calls."""
    _unpack(folder)
    path, job = find_config(folder), EvaluationJob(file=folder / "test.csv")
    config = load_config(path)

    untuned = Target(task=TASK, config=only_task(config, TASK, rule=None))
    sweep = Sweep(strategies=["zero-shot", config.task(TASK).strategy])
    before = await evaluate(untuned, replace(job, sweep=sweep), progress)

    options = TuningOptions(budget=_BUDGET)
    tuned = await tune(Target(task=TASK, config=config), None, None, options, progress)
    if tuned.changes and tuned.recommends:
        write_choice(tuned, path)

    # A rule leaves the prompt alone, so these answers come from the cache.
    after = await evaluate(Target(task=TASK, config=load_config(path)), job)
    evaluation = replace(after, runs=(*before.runs, *after.runs))
    return DemoResult(evaluation=evaluation, choice=tuned.summary["chosen"])


def _unpack(folder: Path) -> None:
    """Write the demo's missing files. One that is there may have been edited, and is kept."""
    for name in _FILES:
        if not (folder / name).exists():
            with atomic_write(folder / name) as scratch:
                scratch.write_bytes((files("fairshot") / "demo_data" / name).read_bytes())
