"""Counters and timings. With several workers, prometheus-client adds them up through files."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import orjson
from filelock import FileLock
from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import Metric
from prometheus_client.multiprocess import MultiProcessCollector

from fairshot_core.api import ClassifyRequest, Decision, Usage
from fairshot_core.config import BackendConfig, Config
from fairshot_core.names import name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE, Groups

OTHER = "__other__"
NO_LABEL_APPLIES = "__none__"
SPOT_CHECKS = "fairshot_spot_checks"

_GROUP = ("task", "attribute", "group")
_NEWEST_CALL = 0.02  # Its weight in the running mean.
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class TrafficMetrics:
    """One worker's counters and histograms."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self.requests = self._counter("requests", "Requests to a task.", "task", "outcome")
        self.passthrough = self._counter(
            "passthrough_requests", "Requests that belong to no task.", "backend"
        )
        self.reloads = self._counter("reloads", "Attempts to reload, in each worker.", "result")
        self.lost_rows = self._counter(
            "ledger_lost_rows", "Predictions dropped while the ledger was failing.", "task"
        )
        self._lookups = self._counter("cache_lookups", "Cache results.", "task", "result")
        self._tokens = self._counter("tokens", "Tokens that backends counted.", "task", "kind")
        self._saved_tokens = self._counter(
            "cache_saved_tokens", "Tokens that cache hits would have cost.", "task", "kind"
        )
        self._saved_dollars = self._counter(
            "cache_saved_dollars", "What cache hits would have cost, at the set prices.", "task"
        )
        self._pool_answers = self._counter(
            "pool_answers", "Requests that the pool model answered without the backend.", "task"
        )
        self._pool_dollars = self._counter(
            "pool_saved_dollars", "What those would have cost, at the mean of recent calls.", "task"
        )
        self._decisions = self._counter(
            "decisions", "Labels given, by whether the backend was asked.", *_GROUP, "asked"
        )
        self._unsure = self._counter("unsure", "Labels that were marked for a person.", *_GROUP)
        self._spot_checks = self._counter(
            "spot_checks", "Answers of the pool model that the backend got too.", *_GROUP, "result"
        )
        self._predictions = self._counter(
            "predictions", "Labels given.", "task", "attribute", "group", "label"
        )
        self._warnings = self._counter(
            "warnings", "Failures that did not cost the answer.", "task", "kind"
        )
        self._backend_errors = self._counter(
            "backend_errors", "Failed calls, even if a fallback answered.", "task", "backend"
        )
        stages = Histogram(
            "fairshot_stage_duration_seconds",
            "Time spent in each stage of a task's request.",
            ["task", "stage"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._stages = cache(stages.labels)
        self._groups = GroupLabelLimiter()
        self._mean_call: dict[str, tuple[float, float]] = {}

    def observe(self, request: ClassifyRequest, decision: Decision, config: Config) -> None:
        """Count a live request's decision."""
        task, warnings = request.task, decision.warnings
        if decision.asked:
            self._lookups(task, decision.cache).inc()
        else:
            self._observe_pool_answer(task, config.backends.get(decision.backend))
        for stage, seconds in decision.seconds.items():
            self._stages(task, stage).observe(seconds)
        if decision.labels is not None:
            for attribute, group in self._series_of(request, config):
                for label in decision.labels or [NO_LABEL_APPLIES]:
                    self._predictions(task, attribute, group, label).inc()
                if decision.confidence is not None or decision.unsure:
                    self._decisions(task, attribute, group, "yes" if decision.asked else "no").inc()
                if decision.unsure:
                    self._unsure(task, attribute, group).inc()
        if decision.response and decision.cache == "hit":
            warnings = warnings.difference(decision.response.warnings)  # They were counted once.
            self._observe_saving(task, decision.saved, config.backends.get(decision.backend))
        for code in warnings:
            self._warnings(task, code).inc()

    def observe_call(
        self, request: ClassifyRequest, backend: str, usage: Usage, failed: bool
    ) -> None:
        """Count one call to a backend, unless it was a replay's."""
        if request.replay:
            return
        if failed:
            self._backend_errors(request.task, backend).inc()
        self._tokens(request.task, "prompt").inc(usage.prompt)
        self._tokens(request.task, "completion").inc(usage.completion)
        if usage.prompt:
            now = usage.prompt, usage.completion
            prompt, completion = self._mean_call.get(request.task, now)
            self._mean_call[request.task] = (
                prompt + _NEWEST_CALL * (now[0] - prompt),
                completion + _NEWEST_CALL * (now[1] - completion),
            )

    def observe_spot_check(self, request: ClassifyRequest, *, agreed: bool, config: Config) -> None:
        for pair in self._series_of(request, config):
            self._spot_checks(request.task, *pair, "agreed").inc(agreed)
            self._spot_checks(request.task, *pair, "disagreed").inc(not agreed)

    def _series_of(self, request: ClassifyRequest, config: Config) -> set[tuple[str, str]]:
        """Derived groups have a limit of their own, so that they never crowd out the callers'."""
        task, given, most = request.task, request.groups, config.limits.groups
        names = config.tasks[task].derive if task in config.tasks else ()
        if not (derived := {name: given[name] for name in names if name in given}):
            return self._groups.of(task, given, most)
        given = {name: group for name, group in given.items() if name not in derived}
        return self._groups.of(task, given, most) | self._groups.of(
            f"{task} derived", derived, most
        )

    def _observe_pool_answer(self, task: str, backend: BackendConfig | None) -> None:
        self._pool_answers(task).inc()
        if (
            backend
            and task in self._mean_call
            and (dollars := backend.dollars(*self._mean_call[task]))
        ):
            self._pool_dollars(task).inc(dollars)

    def _observe_saving(self, task: str, saved: Usage, backend: BackendConfig | None) -> None:
        self._saved_tokens(task, "prompt").inc(saved.prompt)
        self._saved_tokens(task, "completion").inc(saved.completion)
        if backend and (dollars := backend.dollars(saved.prompt, saved.completion)) is not None:
            self._saved_dollars(task).inc(dollars)

    def collect(self) -> Iterable[Metric]:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return self._registry.collect()
        every_worker = CollectorRegistry()
        MultiProcessCollector(every_worker)  # type: ignore[no-untyped-call]
        return every_worker.collect()

    def _counter(self, name: str, help: str, *labels: str) -> Callable[..., Counter]:
        """Gives the series for some labels. The library's own look-up is slow."""
        return cache(Counter(f"fairshot_{name}", help, labels, registry=self._registry).labels)


class GroupLabelLimiter:
    """Bounds the series that callers can create by naming groups.

    Each task's first groups keep their names, and the rest count as OTHER. All of a server's
    workers agree on which.
    """

    def __init__(self) -> None:
        self._shown: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)

    def of(self, task: str, groups: Groups, most: int) -> set[tuple[str, str]]:
        """The (attribute, group) pairs under which to count `groups`."""
        shown, pairs = self._shown[task], set()
        for attribute, group in groups.items():
            key = attribute, name_key(group)
            if key not in shown and len(shown) < most:
                with suppress(OSError):  # A full disk must not cost the answer.
                    self._admit(task, attribute, group, most)
            if key in shown:
                pairs.add((attribute, shown[key]))
            else:
                seen = any(attribute == known for known, _ in shown)
                pairs.add((attribute if seen else OTHER, OTHER))
        return pairs or {(DEFAULT_ATTRIBUTE, "")}

    def _admit(self, task: str, attribute: str, group: str, most: int) -> None:
        """Give the group a series if there is room. It blocks, but at most `most` times in all."""
        shown, key = self._shown[task], (attribute, name_key(group))
        if not (folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
            shown[key] = group
            return
        path = Path(folder) / f"{sha256(task.encode()).hexdigest()[:16]}.groups"
        with FileLock(path.with_suffix(".lock"), timeout=1):
            pairs = orjson.loads(path.read_bytes()) if path.exists() else []
            shown.update({(name, name_key(spelling)): spelling for name, spelling in pairs})
            if key not in shown and len(shown) < most:
                scratch = path.with_suffix(".new")
                scratch.write_bytes(orjson.dumps([*pairs, (attribute, group)]))
                scratch.replace(path)
                shown[key] = group
