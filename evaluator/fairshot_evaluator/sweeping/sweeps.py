"""From the options of one `eval` to the set-ups that it runs, each with a name."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, TypeVar

from fairshot_core.errors import ConfigError, unknown
from fairshot_evaluator.replaying.protocol import SetupInfo
from fairshot_evaluator.sweeping.presets import PAPER, PAPER_STRATEGIES, paper_settings
from fairshot_selectors.strategies import OPTIMIZED, ZERO_SHOT

_SWITCHES = {"off": ["off"], "on": ["on"], "both": ["off", "on"]}

_Value = TypeVar("_Value")

log = logging.getLogger(__name__)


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


def variants(sweep: Sweep, task: SetupInfo, *, own_request: bool = False) -> list[Variant]:
    """With `own_request` a preset keeps the task's `match`, which finds the text in it."""
    preset: dict[str, Any] = {}
    if sweep.preset:
        preset = paper_settings(task.labels, has_template=bool(task.settings["template"]))
        preset |= {} if own_request else {"match": None}
    strategies = task.canonical_strategies(sweep.strategies or [task.strategy], _all(sweep, task))
    found = [
        variant
        for strategy in strategies
        for variant in _of_strategy(_plain(strategy, task, sweep.preset, preset), sweep, task)
    ]
    if not task.rule:
        return found
    if not any(map(_is_own, found)):
        log.warning(
            "These runs go without the task's decision rule, which fits its own set-up only."
        )
    return [it for variant in found for it in _by_rule(variant, sweep)]


def _is_own(variant: Variant) -> bool:
    return set(variant.overrides) <= {"seed", "sample"}


def _all(sweep: Sweep, task: SetupInfo) -> list[str]:
    if sweep.preset:
        return list(PAPER_STRATEGIES)
    return [it for it in task.strategies if it != OPTIMIZED or task.settings.get("shots")]


def _by_rule(variant: Variant, sweep: Sweep) -> Iterator[Variant]:
    """Only the task's own set-up has its rule. Among others it runs without too, for free."""
    own = _is_own(variant)
    if own:
        name = variant.name.replace(variant.strategy, f"{variant.strategy} + rule", 1)
        yield replace(variant, name=name)
    if not own or sweep.strategies or sweep.backends or sweep.k:
        setup = {**variant.overrides.get("setup", {}), "rule": False}
        yield replace(variant, overrides={**variant.overrides, "setup": setup})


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
