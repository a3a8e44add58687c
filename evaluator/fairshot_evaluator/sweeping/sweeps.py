"""From the options of one `eval` to the set-ups that it runs, each with a name."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, TypeVar

from fairshot_core.errors import ConfigError, unknown
from fairshot_evaluator.replay.client import SetupInfo
from fairshot_evaluator.sweeping.presets import PAPER, PAPER_STRATEGIES, paper_settings
from fairshot_selectors.strategies import OPTIMIZED, ZERO_SHOT

MAX_RUNS = 1000
_SWITCHES = {"off": ["off"], "on": ["on"], "both": ["off", "on"]}

_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True, kw_only=True)
class Sweep:
    """Every combination is run. What is left empty stays as the task has it."""

    strategies: Sequence[str] = ()
    backends: Sequence[str] = ()
    k: Sequence[int] = ()
    temperatures: Sequence[float] = ()
    attribute_prompt: str | None = None
    seed: int | None = None
    """The first seed. It also draws the sample of rows and seeds the statistics."""
    seeds: int = 1
    preset: str | None = None

    def __post_init__(self) -> None:
        if self.preset not in (None, PAPER):
            raise ConfigError(unknown("preset", str(self.preset), [PAPER]))
        if self.attribute_prompt not in (None, *_SWITCHES):
            raise ConfigError(unknown("attribute prompt", str(self.attribute_prompt), _SWITCHES))
        if self.seeds < 1:
            raise ConfigError(f"`seeds` must be at least 1, not {self.seeds}.")
        for name, values in [("k", self.k), ("temperature", self.temperatures)]:
            for value in values:
                if not 0 <= value < math.inf:
                    raise ConfigError(f"`{name}` must be a number from 0 up, not {value}.")

    def check_size(self, strategies: int) -> None:
        axes = {
            "strategies": strategies,
            "backends": len(set(self.backends)),
            "values of k": len(set(self.k)),
            "temperatures": len(set(self.temperatures)),
            "attribute prompts": len(_SWITCHES.get(self.attribute_prompt or "", ())),
            "seeds": self.seeds,
        }
        swept = {name: size for name, size in axes.items() if size > 1}
        if (runs := math.prod(swept.values())) > MAX_RUNS:
            factors = " × ".join(f"{size:,} {name}" for name, size in swept.items())
            raise ConfigError(
                f"{factors} make {runs:,} runs, and the limit is {MAX_RUNS:,}. "
                "Sweep fewer options at a time."
            )

    def first_seed(self, task: SetupInfo) -> int:
        return task.seed if self.seed is None else self.seed


@dataclass(frozen=True, slots=True, kw_only=True)
class Variant:
    """One combination of a sweep."""

    name: str
    strategy: str
    backend: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """For the request's `fairshot` field."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """For the request itself."""
    preset: str | None = None
    compared: bool = False
    """Whether the sweep sets it beside others, which have no decision rule."""


def variants(sweep: Sweep, task: SetupInfo, *, own_request: bool = False) -> list[Variant]:
    """With `own_request` a preset keeps the task's `match`, which finds the text in it."""
    preset: dict[str, Any] = {}
    if sweep.preset:
        preset = paper_settings(task.labels, has_template=bool(task.settings["template"]))
        preset |= {} if own_request else {"match": None}
    strategies = task.canonical_strategies(sweep.strategies or [task.strategy], _all(sweep, task))
    sweep.check_size(len(strategies))
    compared = bool(sweep.strategies or sweep.k or task.backend in sweep.backends)
    return [
        replace(variant, compared=compared)
        for strategy in strategies
        for variant in _of_strategy(_plain(strategy, task, sweep.preset, preset), sweep, task)
    ]


def _all(sweep: Sweep, task: SetupInfo) -> list[str]:
    if sweep.preset:
        return list(PAPER_STRATEGIES)
    return [it for it in task.strategies if it != OPTIMIZED or task.settings.get("shots")]


def _plain(strategy: str, task: SetupInfo, preset: str | None, setup: Mapping[str, Any]) -> Variant:
    overrides: dict[str, Any] = {} if strategy == task.strategy else {"strategy": strategy}
    return Variant(
        name=f"{strategy} ({preset})" if preset else strategy,
        strategy=strategy,
        backend=task.backend,
        overrides=overrides | ({"setup": setup} if setup else {}),
        preset=preset,
    )


def _of_strategy(plain: Variant, sweep: Sweep, task: SetupInfo) -> Iterator[Variant]:
    preset, first = plain.overrides.get("setup", {}), sweep.first_seed(task)
    own_k, own_switch = (
        preset.get("k", task.k),
        "on" if task.settings["attribute_prompt"] else "off",
    )
    switches = _SWITCHES.get(sweep.attribute_prompt or "", [])
    axes: dict[str, Sequence[Any]] = {
        "backend": _axis(sweep.backends, task.backend),
        "k": _axis(() if plain.strategy == ZERO_SHOT else sweep.k, own_k),
        "temperature": _axis([float(it) for it in sweep.temperatures], None),
        "attribute-prompt": _axis(switches, own_switch),
        "seed": _axis(range(first, first + sweep.seeds), first),
    }
    for values in product(*axes.values()):
        backend, k, temperature, switch, seed = values
        setup = dict(preset)
        if backend not in (None, task.backend):
            setup["backend"] = backend
        if switch not in (None, own_switch):
            setup["attribute_prompt"] = switch == "on"
        overrides = {**plain.overrides, **({"setup": setup} if setup else {})}
        if k not in (None, own_k):
            overrides["k"] = k
        if (seed := first if seed is None else seed) != task.seed:
            overrides |= {"seed": seed, "sample": seed}
        said = [
            f"{axis}={_shown(it)}" for axis, it in zip(axes, values, strict=True) if it is not None
        ]
        yield replace(
            plain,
            name=" ".join([plain.name, *said]),
            backend=backend or task.backend,
            overrides=overrides,
            parameters={} if temperature is None else {"temperature": temperature},
        )


def _axis(asked: Sequence[_Value], own: _Value | None) -> list[_Value | None]:
    """The values to run. A lone None stands for `own`, which goes without saying in a name."""
    values: list[_Value | None] = list(dict.fromkeys(asked))
    return [None] if values in ([], [own]) else values


def _shown(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
