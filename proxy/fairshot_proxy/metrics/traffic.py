"""Counters and timings. With several workers, prometheus-client adds them up through files."""

import os
from collections.abc import Callable, Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import Metric
from prometheus_client.multiprocess import MultiProcessCollector

from fairshot_core.config import BackendConfig
from fairshot_proxy.ledger.records import Prediction
from fairshot_proxy.metrics.bounding import FirstGroups
from fairshot_proxy.query import Query
from fairshot_proxy.results import Trace

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Traffic:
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
        self._groups = FirstGroups()

    def observe(self, query: Query, trace: Trace, most_groups: int) -> None:
        task = query.setup.name
        self._lookups(task, trace.cache).inc()
        for stage, seconds in trace.seconds.items():
            self._stages(task, stage).observe(seconds)
        for mishap in set(trace.mishaps):
            self._warnings(task, mishap).inc()
        if trace.label is not None:
            for attribute, group in self._groups.of(task, query.groups, most_groups):
                self._predictions(task, attribute, group, trace.label).inc()

    def observe_hit(self, row: Prediction, backend: BackendConfig | None) -> None:
        prompt, completion = row.saved_prompt_tokens, row.saved_completion_tokens
        self._saved_tokens(row.task, "prompt").inc(prompt)
        self._saved_tokens(row.task, "completion").inc(completion)
        if backend and (dollars := backend.dollars(prompt, completion)) is not None:
            self._saved_dollars(row.task).inc(dollars)

    def observe_call(self, query: Query, trace: Trace) -> None:
        if query.replay:
            return
        task = query.setup.name
        for backend in trace.failed_backends:
            self._backend_errors(task, backend).inc()
        self._tokens(task, "prompt").inc(trace.usage.prompt)
        self._tokens(task, "completion").inc(trace.usage.completion)

    def collect(self) -> Iterable[Metric]:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return self._registry.collect()
        every_worker = CollectorRegistry()
        MultiProcessCollector(every_worker)  # type: ignore[no-untyped-call]
        return every_worker.collect()

    def _counter(self, name: str, help: str, *labels: str) -> Callable[..., Counter]:
        """Gives the series for some labels. The library's own look-up is slow."""
        return cache(Counter(f"fairshot_{name}", help, labels, registry=self._registry).labels)
