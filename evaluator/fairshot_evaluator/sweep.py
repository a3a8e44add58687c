"""From the options of one `eval` to the runs that it makes.

A `Sweep` lists the values to try, `variants` names every combination of them, and `plan` asks the
proxy which set-up each one gets. The preset `paper` is the protocol of Aguirre, Sasse, Cachola and
Dredze, as task settings.
"""

import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from fairshot_core.errors import ConfigError, unknown
from fairshot_core.label_sets import require_single_label
from fairshot_core.names import name_key
from fairshot_evaluator.replay.client import SetupInfo, TaskInfo
from fairshot_evaluator.replay.replayer import Replayer
from fairshot_evaluator.runs.results import PAPER, WITH_CASCADE, WITH_RULE
from fairshot_selectors.strategies import OPTIMIZED, ZERO_SHOT

PAPER_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"
MAX_RUNS = 1000

_PAPER_STRATEGIES = (
    *("zero-shot", "random", "similarity", "diversity", "representative"),
    *("within", "within-similarity", "within-diversity"),
)
_PAPER_PROTOCOL: dict[str, Any] = {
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
_PAPER_PROMPTS: dict[tuple[str, ...], dict[str, Any]] = {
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
_POOL_MODEL = "pool model"
_SWITCHES = {"off": ["off"], "on": ["on"], "both": ["off", "on"]}
_Value = TypeVar("_Value")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sweep:
    """The values to try. Every combination is run, and what is empty stays as the task has it."""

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
        """Refuse a sweep that would make too many runs."""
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
        """Return the seed that was asked for, or else the task's."""
        return task.seed if self.seed is None else self.seed


@dataclass(frozen=True, slots=True, kw_only=True)
class Variant:
    """One combination of a sweep."""

    name: str
    strategy: str
    backend: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The keys for the request's `fairshot` field."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The keys for the request itself."""
    preset: str | None = None
    compared: bool = False
    """Whether the sweep sets it beside others, which have no decision rule."""
    asks_backend: bool = True
    """False for the pool model alone, as a task that never asks its backend serves it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunPlan:
    """One run, ready to be replayed."""

    variant: Variant
    setup: SetupInfo
    replayer: Replayer
    rule_left_out: bool = False
    """Whether the task has a decision rule that this run goes without."""

    @property
    def name(self) -> str:
        return self.variant.name

    @property
    def parameters(self) -> dict[str, Any]:
        """The request's keys as the backend will get them."""
        replayer = self.replayer
        return {
            **self.setup.settings["parameters"],
            **(replayer.template or {}),
            **replayer.parameters,
        }

    @property
    def settings(self) -> dict[str, Any]:
        """What is run, as it is saved with the run."""
        setup, template = self.setup, self.replayer.template
        settings = {
            **setup.model_dump(include={"strategy", "backend", "model", "k", "seed", "setup"}),
            **({"rule": True} if setup.rule else {}),
            **setup.deciding,
            "task": setup.name,
            "temperature": self.parameters.get("temperature"),
            "attribute_prompt": bool(setup.settings["attribute_prompt"]),
            "preset": self.variant.preset,
            "embedder": setup.embedder if setup.uses_embedder else None,
            "request": None if template is None else digest(template),
        }
        unused = ("strategy", "backend", "model", "k", "temperature")
        return settings | dict.fromkeys(unused if setup.ask == "never" else ())

    @property
    def key(self) -> str:
        """A hash that changes with anything that may change an answer."""
        return digest(self.settings)


def variants(sweep: Sweep, task: SetupInfo, *, own_request: bool = False) -> list[Variant]:
    """List every combination. With `own_request` a preset keeps the task's `match`."""
    preset: dict[str, Any] = {}
    if sweep.preset:
        require_single_label(task.multi_label, "The paper's protocol", "Leave out --preset.")
        preset = _paper_settings(task.labels, has_template=bool(task.settings["template"]))
        preset |= {} if own_request else {"match": None}
    strategies = task.canonical_strategies(
        sweep.strategies or [task.strategy], _all_strategies(sweep, task)
    )
    sweep.check_size(len(strategies))
    compared = bool(sweep.strategies or sweep.k or task.backend in sweep.backends)
    found = [
        replace(variant, compared=compared)
        for strategy in strategies
        for variant in _variants_of(
            _plain_variant(strategy, task, sweep.preset, preset), sweep, task
        )
    ]
    if task.ask != "never":
        return found
    own = Variant(
        name=_POOL_MODEL, strategy=task.strategy, backend=task.backend, asks_backend=False
    )
    axes = (sweep.strategies, sweep.backends, sweep.k, sweep.temperatures, sweep.attribute_prompt)
    if not (any(axes) or sweep.preset):
        return [own]  # No seed changes the pool model's answers.
    return [own, *(_backend_alone(variant, task) for variant in found)]


async def plan(replayer: Replayer, variants: Sequence[Variant]) -> list[RunPlan]:
    """Ask the proxy for each variant's set-up, and drop those that cannot differ from another."""
    plans: dict[str, RunPlan] = {}
    task = replayer.client.task
    has_rule = task.rule
    if has_rule and task.ask != "never":
        variants = await _with_and_without_rule(replayer, variants)
    for variant in variants:
        setup = await replayer.client.describe(variant.overrides)
        if variant.preset:
            _check_paper_embedder(setup)
        own = replace(replayer.under(setup, variant.overrides), parameters=variant.parameters)
        planned = RunPlan(
            variant=variant, setup=setup, replayer=own, rule_left_out=has_rule and not setup.rule
        )
        first = plans.setdefault(_effect(planned), planned)
        if first is not planned:
            log.warning(f"{planned.name!r} is left out: it cannot differ from {first.name!r}.")
    return list(plans.values())


def is_paper_embedder(name: str) -> bool:
    """Tell whether this is the paper's embedder, by its hub name or as a folder of that name."""
    return Path(name).name == Path(PAPER_EMBEDDER).name


def digest(value: object) -> str:
    """Return a short hash of a JSON value."""
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _paper_settings(labels: Sequence[str], *, has_template: bool) -> dict[str, Any]:
    """Return every setting of the paper's but the embedder, which a replay cannot override."""
    prompt = _PAPER_PROMPTS.get(tuple(sorted(map(name_key, labels))))
    if prompt is None and not has_template:
        known = "; ".join(", ".join(prompt) for prompt in _PAPER_PROMPTS)
        raise ConfigError(
            f"The paper has a prompt only for tasks with these labels: {known}. "
            "To run its protocol on this task, give the task a `template` of its own."
        )
    return _PAPER_PROTOCOL | (prompt or {})


def _check_paper_embedder(setup: SetupInfo) -> None:
    if setup.uses_embedder and not is_paper_embedder(setup.embedder):
        raise ConfigError(
            f"The paper's {setup.strategy!r} embeds with {PAPER_EMBEDDER}, but the proxy uses "
            f"{setup.embedder}, which a replay cannot change. Set the task's `embedder` there, or "
            "leave out --url."
        )


def _all_strategies(sweep: Sweep, task: SetupInfo) -> list[str]:
    if sweep.preset:
        return list(_PAPER_STRATEGIES)
    return [
        strategy
        for strategy in task.strategies
        if strategy != OPTIMIZED or task.settings.get("shots")
    ]


def _plain_variant(
    strategy: str, task: SetupInfo, preset: str | None, setup: Mapping[str, Any]
) -> Variant:
    overrides: dict[str, Any] = {} if strategy == task.strategy else {"strategy": strategy}
    return Variant(
        name=f"{strategy} ({preset})" if preset else strategy,
        strategy=strategy,
        backend=task.backend,
        overrides=overrides | ({"setup": setup} if setup else {}),
        preset=preset,
    )


def _variants_of(plain: Variant, sweep: Sweep, task: SetupInfo) -> Iterator[Variant]:
    preset, first = plain.overrides.get("setup", {}), sweep.first_seed(task)
    own_k, own_switch = (
        preset.get("k", task.k),
        "on" if task.settings["attribute_prompt"] else "off",
    )
    switches = _SWITCHES.get(sweep.attribute_prompt or "", [])
    axes: dict[str, Sequence[Any]] = {
        "backend": _axis(sweep.backends, task.backend),
        "k": _axis(() if plain.strategy == ZERO_SHOT else sweep.k, own_k),
        "temperature": _axis([float(temperature) for temperature in sweep.temperatures], None),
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
        parts = [
            f"{axis}={_axis_value(value)}"
            for axis, value in zip(axes, values, strict=True)
            if value is not None
        ]
        yield replace(
            plain,
            name=" ".join([plain.name, *parts]),
            backend=backend or task.backend,
            overrides=overrides,
            parameters={} if temperature is None else {"temperature": temperature},
        )


def _axis(asked: Sequence[_Value], own: _Value | None) -> list[_Value | None]:
    """Return the values to run. A lone None stands for `own`, which a name need not mention."""
    values: list[_Value | None] = list(dict.fromkeys(asked))
    return [None] if values in ([], [own]) else values


def _axis_value(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


async def _with_and_without_rule(replayer: Replayer, variants: Sequence[Variant]) -> list[Variant]:
    """Name the variants that keep the task's rule, and add one without it where needed.

    The proxy keeps the rule for the task's own prompt and model, under any backend's name. Beside
    other set-ups, such a one also runs without the rule, so that like stands beside like.
    """
    task = replayer.client.task
    setups = [await replayer.client.describe(variant.overrides) for variant in variants]
    keeps = [setup.rule for setup in setups]
    if not any(keeps):
        log.warning(
            "These runs go without the task's decision rule, which fits its own set-up only."
        )
    found = []
    for variant, setup in zip(variants, setups, strict=True):
        if setup.rule:
            added = WITH_CASCADE if setup.cascades else WITH_RULE
            name = variant.name.replace(variant.strategy, variant.strategy + added, 1)
            found.append(replace(variant, name=name))
        if variant.compared or not all(keeps):
            found.append(_backend_alone(variant, task))
    return found


def _backend_alone(variant: Variant, task: TaskInfo) -> Variant:
    """Leave out the rule, and with it the cascade and the confidence that marks a row unsure."""
    setup = {**variant.overrides.get("setup", {}), "rule": False}
    if task.ask != "always":
        setup["ask"] = "always"
    if task.unsure_below:
        setup["unsure_below"] = None
    return replace(variant, overrides={**variant.overrides, "setup": setup})


def _effect(plan: RunPlan) -> str:
    """Hash the settings that can change an answer, which leaves out those that go unused."""
    settings = plan.settings | {"setup": None}
    if plan.setup.k == 0 or plan.setup.strategy == ZERO_SHOT:
        settings |= {"strategy": None, "k": None, "embedder": None}
    if plan.setup.embedded and plan.setup.settings["decoding"] == "labels":
        settings["temperature"] = None  # It picks the likeliest label, and samples nothing.
    return digest(settings)
