"""The ways of asking the backend that a search tries: other strategies, then near the best."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, filterfalse, islice, zip_longest
from typing import Any, Self, get_args

from fairshot_core.config import PromptStyle, Retrieval
from fairshot_core.errors import ConfigError
from fairshot_evaluator.replay.client import SetupInfo
from fairshot_evaluator.tuning import TuningOptions
from fairshot_selectors.reweighing import Cell, cell_of, strata
from fairshot_selectors.selector import ShotSelector
from fairshot_selectors.strategies import OPTIMIZED, ZERO_SHOT, load_strategy, retrieves

# Without shots the backend is alone, and the choice must not be worse than that.
_OPENING = ("fair", ZERO_SHOT)
_LIKELY_FIRST = (*_OPENING, "similarity", "balanced", OPTIMIZED)
_USUAL_K = 10
_FIXED_SETS = 32
_SHORTEST_PART = 0.9


@dataclass(frozen=True, slots=True, kw_only=True)
class PromptSettings:
    """The task's keys that a search may change, under their own names."""

    strategy: str
    k: int
    retrieval: Retrieval
    order: str
    prompt_style: PromptStyle
    template: str | None
    shots: tuple[str, ...]

    @classmethod
    def of(cls, task: SetupInfo) -> Self:
        keys = {name: task.settings[name] for name in cls.__dataclass_fields__}
        keys |= {"strategy": task.strategy, "shots": tuple(keys["shots"])}
        return cls(**keys)

    def changes_from(self, current: "PromptSettings") -> dict[str, Any]:
        """Return the keys that differ from `current`. A value of None removes its key."""
        old = asdict(current)
        return {name: value for name, value in asdict(self).items() if value != old[name]}

    @property
    def name(self) -> str:
        parts = [self.strategy]
        if self.strategy != ZERO_SHOT:
            parts += [f"k={self.k}"] + [self.retrieval] * retrieves(self.strategy)
            parts += [self.order] * (self.order != "nearest-first")
        if self.strategy == OPTIMIZED:
            parts.append(f"#{random.Random(repr(self.shots)).getrandbits(16):04x}")
        return " ".join([*parts, "own template" if self.template else self.prompt_style])


class SearchSpace:
    """Proposes the prompts that the options allow for a task."""

    def __init__(
        self, task: SetupInfo, selector: ShotSelector, options: TuningOptions, *, most_shots: int
    ) -> None:
        self.current = PromptSettings.of(task)
        pool, self._has_embedder = selector.pool.examples, selector.retriever.dense.has_embedder
        self.strategies = [] if options.keep_prompt else _strategies(task, options)
        if not (self._has_embedder or options.strategies):
            self.strategies = list(filterfalse(_clusters, self.strategies))
        self.opening_strategies = [
            name for name in self.strategies if options.strategies or name in _OPENING
        ]
        self._most_shots = min(most_shots, len(pool))
        self._random = random.Random(options.seed)
        # A fixed set is paid for in every request, so the longest texts stay out of it.
        brief = sorted(pool, key=lambda example: len(example.text))[
            : int(len(pool) * _SHORTEST_PART) + 1
        ]
        cells: dict[Cell, list[str]] = defaultdict(list)
        stratum = strata(Counter(map(cell_of, brief)), selector.pool.label_space)
        for example in brief:
            cells[stratum(cell_of(example))].append(example.id)
        self._cells: Mapping[Cell, Sequence[str]] = cells

    def openings(self) -> list[PromptSettings]:
        """Propose the strategies that the user asked for, or else `fair` and `zero-shot`."""
        strategies = self.opening_strategies * (_FIXED_SETS if self.only_fixed_sets else 1)
        return _distinct(self._with_strategy(self.current, strategy) for strategy in strategies)

    def around(self, leader: PromptSettings) -> list[PromptSettings]:
        """Propose the prompts that differ from `leader` in one respect, its wording first."""
        if leader.strategy not in self.strategies:
            return []
        wordings = (
            replace(leader, prompt_style=style, template=None) for style in get_args(PromptStyle)
        )
        orders = (replace(leader, order=order) for order in ("nearest-first", "nearest-last"))
        if self.only_fixed_sets:
            swaps = (self._with_swapped_shots(leader) for _ in range(_FIXED_SETS))
            return _distinct(_interleave(swaps, chain(wordings, orders)))
        later = [name for name in self.strategies if name not in self.opening_strategies]
        varied: list[Iterator[PromptSettings]] = [
            (self._with_strategy(leader, strategy) for strategy in later)
        ]
        if leader.strategy not in (ZERO_SHOT, OPTIMIZED):
            sizes = (leader.k * 2 // 5, leader.k * 8 // 5)
            varied += [(replace(leader, k=k) for k in sizes if 0 < k <= self._most_shots), orders]
        if retrieves(leader.strategy) and self._has_embedder:
            varied.append(replace(leader, retrieval=other) for other in get_args(Retrieval))
        return _distinct(chain(wordings, _interleave(*varied)))

    @property
    def only_fixed_sets(self) -> bool:
        """Whether the search is for one good set of shots."""
        return self.strategies == [OPTIMIZED]

    def _with_strategy(self, worded: PromptSettings, strategy: str) -> PromptSettings:
        """Change the strategy. What it ignores stays as the task has it, and so is not written."""
        style, template = worded.prompt_style, worded.template
        prompt = replace(self.current, strategy=strategy, prompt_style=style, template=template)
        if strategy == ZERO_SHOT:
            return prompt
        k = min(self.current.k or _USUAL_K, self._most_shots)
        if strategy == OPTIMIZED:
            shots = self._even_set(k)
            return replace(prompt, k=len(shots), shots=shots)
        if strategy == self.current.strategy and self.current.k:
            return prompt
        return replace(prompt, k=k, retrieval="hybrid" if retrieves(strategy) else prompt.retrieval)

    def _even_set(self, k: int) -> tuple[str, ...]:
        """Draw `k` shots, for which the labels take turns, and within a label its groups do."""
        by_label: dict[str, list[Iterator[str]]] = defaultdict(list)
        for (label, _), ids in self._random.sample(list(self._cells.items()), len(self._cells)):
            by_label[label].append(iter(self._random.sample(ids, min(k, len(ids)))))
        drawn = list(
            islice(_interleave(*(_interleave(*groups) for groups in by_label.values())), k)
        )
        return tuple(self._random.sample(drawn, len(drawn)))

    def _with_swapped_shots(self, prompt: PromptSettings) -> PromptSettings:
        """Swap a third of the shots for rows of any cell, so that the mix can drift too."""
        shots, cells = list(prompt.shots), list(self._cells.values())
        for at in self._random.sample(range(len(shots)), -(-len(shots) // 3)):
            if (other := self._random.choice(self._random.choice(cells))) not in shots:
                shots[at] = other
        return replace(prompt, shots=tuple(shots))


def _strategies(task: SetupInfo, options: TuningOptions) -> list[str]:
    """Return the strategies to try, the likeliest first."""
    barred = () if options.allow_group else task.group_strategies
    known = [
        name for name in dict.fromkeys([*_LIKELY_FIRST, *task.strategies]) if name not in barred
    ]
    asked = task.canonical_strategies(options.strategies, known) or known
    for strategy in asked:
        if strategy in barred:
            raise ConfigError(
                f"{strategy!r} needs each request's group, which may be unlawful to use. "
                "If it is not, add --allow-group."
            )
    return [name for name in known if name in asked]


def _clusters(strategy: str) -> bool:
    """Tell whether a strategy needs the pool's vectors, where a search can do with characters."""
    return load_strategy(strategy).uses_index and not retrieves(strategy)


def _interleave(*sources: Iterator[Any]) -> Iterator[Any]:
    return (item for turn in zip_longest(*sources) for item in turn if item is not None)


def _distinct(prompts: Iterator[PromptSettings]) -> list[PromptSettings]:
    return list(dict.fromkeys(prompts))
