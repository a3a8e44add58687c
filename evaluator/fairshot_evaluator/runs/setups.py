"""Which runs share a set-up, and where they differ in ways that their names do not tell."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fairshot_selectors.strategies import ZERO_SHOT

if TYPE_CHECKING:
    from fairshot_evaluator.runs.results import Run

_EARLIER = re.compile(r" \(earlier(?: \d+)?\)$")
"""The end of a superseded run's name."""

_OF_ONE_SEED = {"seed", "setup", "predictions"}
_NOT_COMPARED = {
    *("strategy", "seed"),  # A name gives the first, and the second is chance.
    *("columns", "groups"),  # The pool's hash has their effect.
    *("rollout", "tolerance", "min_support", "window", "store_text"),  # They change no answer.
}
_AXES = {"backend": "backend", "model": "backend", "k": "k", "attribute_prompt": "attribute-prompt"}
"""The settings that a sweep varies, and what a name calls each."""


def series_of(runs: Sequence["Run"]) -> list[tuple[str, list["Run"]]]:
    """The runs that differ only in their seed, one for each seed, with a name for them all."""
    by_setup: dict[str, dict[object, Run]] = defaultdict(dict)
    for run in runs:
        by_seed, seed = by_setup[_without_seed(run)], run.settings.get("seed")
        twin = by_seed.setdefault(seed, run)
        if twin.settings.get("setup") != run.settings.get("setup"):
            # Only the proxy's hash tells them apart, as when the backend has moved.
            by_setup[twin.name], by_seed[seed] = {seed: twin}, run
        elif run.figures.errors <= twin.figures.errors:
            by_seed[seed] = run
    series = [list(by_seed.values()) for by_seed in by_setup.values()]
    names = [_stem(same[0]) if len(same) > 1 else same[0].name for same in series]
    uses = Counter(names)
    return [
        (f"{name} ({_seeds(same)})" if uses[name] > 1 and len(same) > 1 else name, same)
        for name, same in zip(names, series, strict=True)
    ]


def unnamed_differences(runs: Sequence["Run"]) -> list[str]:
    """The settings in which current runs differ, although no sweep or preset asked for it."""
    values = defaultdict(set)
    for run in runs:
        # A baseline's hash of the pool is not the proxy's, and a preset sets nearly everything.
        kind = "baseline" in run.settings, run.settings.get("preset")
        for key, value in _conditions(run).items():
            if not run.earlier and not _goes_by_name(run, key):
                values[key, kind].add(json.dumps(value, sort_keys=True))
    return sorted({key for (key, _), seen in values.items() if len(seen) > 1})


def _without_seed(run: "Run") -> str:
    if run.settings.get("seed") is None or "baseline" in run.settings:
        return run.name
    settings = {key: it for key, it in run.settings.items() if key not in _OF_ONE_SEED}
    scoring = run.figures.scoring
    name = _EARLIER.sub("", _stem(run))
    measured = [scoring.tolerance, scoring.min_support, run.attributes]
    return json.dumps([name, run.earlier, settings, _conditions(run), measured], sort_keys=True)


def _conditions(run: "Run") -> dict[str, Any]:
    """As far as they were recorded."""
    task = {key: it for key, it in run.task.get("settings", {}).items() if key not in _NOT_COMPARED}
    recorded = {**run.task, **run.settings}
    return task | {
        key: recorded[key] for key in ("pool", "request", "backend", "model") if key in recorded
    }


def _goes_by_name(run: "Run", key: str) -> bool:
    if key == "k" and run.settings.get("strategy") == ZERO_SHOT:
        return True
    return key in _AXES and f" {_AXES[key]}=" in run.name


def _stem(run: "Run") -> str:
    return re.sub(rf" seed={run.settings['seed']}\b", "", run.name)


def _seeds(runs: Sequence["Run"]) -> str:
    return "seeds " + ", ".join(str(run.settings["seed"]) for run in runs)
