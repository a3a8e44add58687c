"""A sweep's variants, once the proxy has said which set-up each of them gets."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from fairshot_evaluator.replay.client import SetupInfo
from fairshot_evaluator.replay.replayer import Replayer
from fairshot_evaluator.sweeping.presets import check_embedder
from fairshot_evaluator.sweeping.sweeps import Variant
from fairshot_selectors.strategies import ZERO_SHOT

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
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
        setup, template = self.setup, self.replayer.template
        return {
            **setup.model_dump(include={"strategy", "backend", "model", "k", "seed", "setup"}),
            **({"rule": True} if setup.rule else {}),
            "task": setup.name,
            "temperature": self.parameters.get("temperature"),
            "attribute_prompt": bool(setup.settings["attribute_prompt"]),
            "preset": self.variant.preset,
            "embedder": setup.embedder if setup.uses_embedder else None,
            "request": None if template is None else digest(template),
        }

    @property
    def key(self) -> str:
        """Changes with anything that may change an answer."""
        return digest(self.settings)


async def plan(replayer: Replayer, variants: Sequence[Variant]) -> list[Plan]:
    """Variants that cannot differ from an earlier one are left out."""
    plans: dict[str, Plan] = {}
    has_rule = replayer.client.task.rule
    for variant in await _by_rule(replayer, variants) if has_rule else variants:
        setup = await replayer.client.describe(variant.overrides)
        if variant.preset:
            check_embedder(setup)
        own = replace(replayer.under(setup, variant.overrides), parameters=variant.parameters)
        planned = Plan(
            variant=variant, setup=setup, replayer=own, rule_left_out=has_rule and not setup.rule
        )
        first = plans.setdefault(_effect(planned), planned)
        if first is not planned:
            log.warning(f"{planned.name!r} is left out: it cannot differ from {first.name!r}.")
    return list(plans.values())


async def _by_rule(replayer: Replayer, variants: Sequence[Variant]) -> list[Variant]:
    """The proxy keeps the rule for the task's own prompt and model, under any backend's name.

    Beside other set-ups, such a one also runs without the rule, so that like stands beside like.
    """
    keeps = [(await replayer.client.describe(variant.overrides)).rule for variant in variants]
    if not any(keeps):
        log.warning(
            "These runs go without the task's decision rule, which fits its own set-up only."
        )
    found = []
    for variant, keeps_rule in zip(variants, keeps, strict=True):
        if keeps_rule:
            name = variant.name.replace(variant.strategy, f"{variant.strategy} + rule", 1)
            found.append(replace(variant, name=name))
        if variant.compared or not all(keeps):
            setup = {**variant.overrides.get("setup", {}), "rule": False}
            found.append(replace(variant, overrides={**variant.overrides, "setup": setup}))
    return found


def digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _effect(plan: Plan) -> str:
    settings = plan.settings | {"setup": None}
    if plan.setup.k == 0 or plan.setup.strategy == ZERO_SHOT:
        settings |= {"strategy": None, "k": None, "embedder": None}
    if plan.setup.embedded and plan.setup.settings["decoding"] == "labels":
        settings["temperature"] = None  # It picks the likeliest label, and samples nothing.
    return digest(settings)
