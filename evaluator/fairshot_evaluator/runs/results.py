"""The records of finished runs, and which runs are the same set-up under different seeds."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from fairshot_core.label_sets import split_set
from fairshot_core.records import Dataset, Example, Groups
from fairshot_core.stats import (
    Figures,
    Outcomes,
    Scoring,
    figures_as_json,
    measure,
)
from fairshot_evaluator.replay.client import FILTERED, OK, UNPARSED, UNSURE, ReplayAnswer, TaskInfo
from fairshot_evaluator.replay.replayer import ReplayResults
from fairshot_evaluator.slices.records import OtherColumns, SliceSearch
from fairshot_selectors.strategies import ZERO_SHOT

JSON_SCHEMA = 1
PAPER = "paper"
"""The name of the preset for the protocol of Aguirre et al."""
WITH_RULE, WITH_CASCADE = " + rule", " + cascade"
"""What follows the strategy in the name of a run that has the task's rule."""

_EARLIER = re.compile(r" \(earlier(?: \d+)?\)$")
"""The end of a superseded run's name."""
_OF_ONE_SEED = {"seed", "setup", "predictions"}
_NOT_COMPARED = {
    *("strategy", "seed"),  # A name gives the first, and the second is chance.
    *("columns", "groups"),  # The pool's hash has their effect.
    *("rollout", "tolerance", "min_support", "window", "store_text"),  # They change no answer.
    *("spot_check", "unsure_below"),  # These change no label.
    "ask",  # A name gives it.
}
_AXES = {"backend": "backend", "model": "backend", "k": "k", "attribute_prompt": "attribute-prompt"}
"""The settings that a sweep varies, and what a name calls each."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    """One test row, and what was predicted for it."""

    id: str
    text: str | None
    label: str
    groups: Groups
    prediction: str | None
    """The label, or None if the answer named none, was `filtered`, or ended in an `error`."""
    multi_label: bool = False
    """Whether `label` and the predictions join any number of labels with `;`, and "" is none."""
    backend_prediction: str | None = None
    """Under a decision rule, the label that the backend gave."""
    filtered: bool = False
    filled_in: bool = False
    """Whether the `prediction` is the pool model's, because the backend gave none."""
    confidence: float | None = None
    source: str | None = None
    unsure: bool = False
    asked: bool | None = None
    """Whether it needed the backend, if that is known."""
    answer: str | None = None
    shots: tuple[str, ...] = ()
    error: str | None = None
    strategy: str | None = None
    """The strategy that picked its shots, which may be a fallback."""
    cache: str | None = None
    in_pool: bool | None = None

    @property
    def labels(self) -> list[str] | None:
        """The predicted labels, as a reply lists them."""
        if self.prediction is None:
            return None
        return list(split_set(self.prediction)) if self.multi_label else [self.prediction]

    def has(self, label: str, absences: Mapping[str, str], *, predicted: bool = False) -> bool:
        """Tell whether the gold labels, or the predicted, give an answer such as `not spam`."""
        if (cell := self.prediction if predicted else self.label) is None:
            return False
        labels = split_set(cell) if self.multi_label else (cell,)
        return absences[label] not in labels if label in absences else label in labels

    @property
    def status(self) -> str | None:
        """The status that its reply had, or None for a failed call."""
        if self.unsure:
            return UNSURE
        if self.prediction is not None and not self.filled_in:
            return OK
        return None if self.error is not None else FILTERED if self.filtered else UNPARSED


@dataclass(frozen=True, slots=True, kw_only=True)
class RunUsage:
    """A run's tokens, cost and latency. A cached answer counts in all but the latency."""

    prompt_tokens: int
    completion_tokens: int
    cost: float | None = None
    """The cost in dollars, if the prices are known."""
    latency_p50: float | None = None
    latency_p95: float | None = None
    """Both latencies are in seconds, and of the backend's calls alone."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunSavings:
    """The calls that the pool model spared, and what they would have taken at the others' mean."""

    calls: int
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Replayed(ReplayResults):
    """What came back for each row of a run that this command replayed."""

    task: TaskInfo
    """The task, with the run's overrides."""
    resumed: frozenset[int] = frozenset()
    """The rows whose answers an earlier command had saved."""

    @property
    def from_cache(self) -> int:
        return sum(answer.cache == "hit" for answer in self._new_answers)

    @property
    def from_pool(self) -> int:
        return sum(not answer.asked for answer in self._new_answers)

    @property
    def from_backend(self) -> int:
        return len(self._new_answers) - self.from_cache - self.from_pool

    @property
    def _new_answers(self) -> list[ReplayAnswer]:
        new = (result for row, result in enumerate(self.results) if row not in self.resumed)
        return [result for result in new if isinstance(result, ReplayAnswer)]

    @property
    def fell_back(self) -> list[ReplayAnswer]:
        """The answers for which another strategy ran, other than because of a content filter."""
        others = (answer for answer in self.answers if answer.strategy != self.task.strategy)
        return [
            answer
            for answer in others
            if answer.asked and not (answer.filtered or "shots_filtered" in answer.warnings)
        ]


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """One set-up's predictions on some labelled rows, and their figures."""

    name: str
    figures: Figures
    rows: Sequence[Row] = ()
    """The rows in the file's order. Those of a scored file are made when they are asked for."""
    filled_in: Sequence[Row] = ()
    """The rows that are scored by the pool model's label, because the backend gave none."""
    shots: Mapping[str, Example] = field(default_factory=dict)
    """The pool's examples that were used, by id. Empty when they are not known."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What was run, as JSON values. A baseline has `{"baseline": KIND}`."""
    task: Mapping[str, Any] = field(default_factory=dict)
    """The proxy's account of the set-up, as JSON values. Empty if no proxy made the run."""
    usage: RunUsage | None = None
    savings: RunSavings | None = None
    readable_only: Figures | None = None
    """Under the `paper` preset: the figures without the answers that named no label."""
    warnings: Mapping[str, int] = field(default_factory=dict)
    """How many answers came with each of the proxy's warnings."""
    rule_left_out: bool = False
    """Whether the task has a decision rule that this run went without."""
    source: str = ""
    """What to call the test file."""
    replayed: Replayed | None = None
    """What came back for each row, if this very command replayed the run."""
    earlier: bool = False
    """Whether a later run of the same name has superseded it in its folder."""
    other_columns: OtherColumns | None = field(default=None, compare=False)
    """The rest of the test file, if this very command read it."""
    slices: SliceSearch | None = None
    """What a search for rows that are served worse found, if one was made."""

    @property
    def attributes(self) -> tuple[str, ...]:
        """The keys of the rows' `groups`, without their intersection."""
        names = tuple(self.figures.attributes)
        if len(names) - len(self.derived) > 1:
            return names[:-1]
        return names if self.derived or self.figures.first_attribute.cells else ()

    @property
    def derived(self) -> tuple[str, ...]:
        """Those of the `attributes` that were worked out from the texts."""
        return self.figures.derived

    def as_json(self) -> dict[str, Any]:
        """Return the figures, without what depends on timing or the cache, so that they repeat."""
        run = {"name": self.name, **figures_as_json(self.figures)}
        if self.filled_in:
            run["filled_in"] = dict(
                Counter(FILTERED if row.filtered else UNPARSED for row in self.filled_in)
            )
        if self.settings:
            run["settings"] = dict(self.settings)
        if self.usage:
            counted = ("prompt_tokens", "completion_tokens", "cost")
            run["usage"] = {name: getattr(self.usage, name) for name in counted}
        if self.savings:
            run["savings"] = asdict(self.savings)
        if self.warnings:
            run["warnings"] = dict(sorted(self.warnings.items()))
        if self.readable_only:
            run["readable_only"] = figures_as_json(self.readable_only)
        return run


@dataclass(frozen=True, slots=True, kw_only=True)
class EvaluationResult:
    """The runs of one command or one folder, all on the same test file."""

    runs: tuple[Run, ...]
    folder: Path | None = None
    """Where the predictions were saved."""
    source: str = ""
    """What to call the test file."""

    @property
    def report(self) -> Path | None:
        return self.folder and self.folder / "report.html"

    @property
    def errors(self) -> int:
        """How many calls failed. With any, the evaluation is incomplete."""
        return sum(run.figures.errors for run in self.runs)

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        document = {"schema": JSON_SCHEMA, "runs": [run.as_json() for run in self.runs]}
        if series := over_seeds(self.runs):
            document["over_seeds"] = [asdict(seeds) for seeds in series]
        if latency := {
            run.name: {"p50": run.usage.latency_p50, "p95": run.usage.latency_p95}
            for run in self.runs
            if run.usage
        }:
            document["latency"] = latency
        return document


def run_from_predictions(
    name: str,
    dataset: Dataset,
    predictions: Sequence[str | None],
    scoring: Scoring,
    settings: Mapping[str, Any],
) -> Run:
    """Make a run that was never replayed, such as a baseline's, from a label for each row."""
    rows = tuple(
        Row(
            id=example.id,
            text=example.text,
            label=example.label,
            groups=example.groups,
            prediction=prediction,
            multi_label=dataset.multi_label,
        )
        for example, prediction in zip(dataset.examples, predictions, strict=True)
    )
    figures = measure(outcomes_of(rows, dataset.attributes, dataset.derived), scoring)
    return Run(name=name, figures=figures, rows=rows, settings=settings, source=dataset.source)


def outcomes_of(
    rows: Sequence[Row], attributes: Sequence[str], derived: tuple[str, ...] = ()
) -> Outcomes:
    """Turn rows into the columns that `measure` takes."""
    in_pool, asked = [row.in_pool for row in rows], [row.asked for row in rows]
    return Outcomes(
        gold=[row.label for row in rows],
        predicted=[row.prediction for row in rows],
        multi_label=any(row.multi_label for row in rows),
        groups={name: [row.groups.get(name) for row in rows] for name in attributes},
        derived=derived,
        failed=[row.error is not None for row in rows],
        filtered=[row.filtered for row in rows],
        texts=[row.text or "" for row in rows],
        in_pool=None if set(in_pool) == {None} else list(map(bool, in_pool)),
        confidence=[row.confidence for row in rows],
        unsure=[row.unsure for row in rows],
        asked=None if None in asked else list(map(bool, asked)),
    )


def readable_figures(run: Run) -> Figures | None:
    """Measure as the paper does, without unreadable answers. A failed call stays a miss."""
    rows = [row for row in run.rows if row.status != UNPARSED]
    outcomes = outcomes_of(rows, run.attributes, run.derived)
    return measure(outcomes, run.figures.scoring) if rows else None


def worst_attribute(*seeds: Figures) -> str:
    """Return the attribute with the gravest verdict in any of the seeds."""
    attributes = [(figures, name) for figures in seeds for name in figures.attributes]
    return max(attributes, key=lambda item: item[0].severity(item[1]))[1]


def series_of(runs: Sequence[Run]) -> list[tuple[str, list[Run]]]:
    """Gather the runs that differ only in their seed, one for each seed, under a shared name."""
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


def unnamed_differences(runs: Sequence[Run]) -> list[str]:
    """List the settings in which current runs differ, although no sweep or preset asked."""
    values = defaultdict(set)
    for run in runs:
        # A baseline's hash of the pool is not the proxy's, and a preset sets nearly everything.
        kind = "baseline" in run.settings, run.settings.get("preset")
        for key, value in _conditions(run).items():
            if not run.earlier and not _goes_by_name(run, key):
                values[key, kind].add(json.dumps(value, sort_keys=True))
    return sorted({key for (key, _), seen in values.items() if len(seen) > 1})


@dataclass(frozen=True, slots=True, kw_only=True)
class Spread:
    """How far a figure moves from one seed to the next."""

    mean: float
    sd: float
    """The sample standard deviation."""
    min: float
    max: float


@dataclass(frozen=True, slots=True, kw_only=True)
class SeedSeries:
    """The spread of the figures of runs that differ only in their seed."""

    name: str
    seeds: list[int]
    macro_f1: Spread | None
    attribute: str
    """The attribute with the gravest verdict in any seed, which `one_minus_gap` is of."""
    one_minus_gap: Spread | None


def over_seeds(runs: Sequence[Run]) -> list[SeedSeries]:
    """Return the spread of each set-up that was run with several seeds."""
    return [_series(name, same) for name, same in series_of(runs) if len(same) > 1]


def _without_seed(run: Run) -> str:
    """Return a key that is equal for runs which differ only in their seed."""
    if run.settings.get("seed") is None or "baseline" in run.settings:
        return run.name
    settings = {key: value for key, value in run.settings.items() if key not in _OF_ONE_SEED}
    scoring = run.figures.scoring
    name = _EARLIER.sub("", _stem(run))
    measured = [scoring.tolerance, scoring.min_support, run.attributes]
    return json.dumps([name, run.earlier, settings, _conditions(run), measured], sort_keys=True)


def _conditions(run: Run) -> dict[str, Any]:
    """Return what may have changed a run's answers, as far as it was recorded."""
    task = {
        key: value
        for key, value in run.task.get("settings", {}).items()
        if key not in _NOT_COMPARED
    }
    recorded = {**run.task, **run.settings}
    keys = ["pool", "request", "backend", "model"]
    if recorded.get("ask") == "never":  # No backend or prompt had a part in it.
        task, keys = {}, keys[:2]
    return task | {key: recorded[key] for key in keys if key in recorded}


def _goes_by_name(run: Run, key: str) -> bool:
    if key == "k" and run.settings.get("strategy") == ZERO_SHOT:
        return True
    return key in _AXES and f" {_AXES[key]}=" in run.name


def _stem(run: Run) -> str:
    return re.sub(rf" seed={run.settings['seed']}\b", "", run.name)


def _seeds(runs: Sequence[Run]) -> str:
    return "seeds " + ", ".join(str(run.settings["seed"]) for run in runs)


def _series(name: str, runs: Sequence[Run]) -> SeedSeries:
    attribute = worst_attribute(*(run.figures for run in runs))
    groups = [run.figures.attributes.get(attribute) for run in runs]  # One may not derive it.
    return SeedSeries(
        name=name,
        seeds=[run.settings["seed"] for run in runs],
        macro_f1=_spread([run.figures.macro_f1 for run in runs]),
        attribute=attribute,
        one_minus_gap=_spread([own.one_minus_gap if own else None for own in groups]),
    )


def _spread(figures: Sequence[float | None]) -> Spread | None:
    values = [figure for figure in figures if figure is not None]
    if len(values) < len(figures):
        return None
    return Spread(mean=fmean(values), sd=stdev(values), min=min(values), max=max(values))
