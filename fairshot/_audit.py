"""Reads a task's rows from the ledger for the audit, which cannot import the proxy."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import numpy as np
from sqlalchemy import null

from fairshot._config import only_task
from fairshot_core.config import Config
from fairshot_core.derived import derivable, derive
from fairshot_core.errors import InputError
from fairshot_core.names import name_key
from fairshot_core.stats import Scoring
from fairshot_evaluator.audit.measurement import AuditScope
from fairshot_evaluator.audit.traffic import AuditPeriod, AuditTraffic, PredictionKind
from fairshot_proxy.ledger import joins, queries, tallies
from fairshot_proxy.ledger.records import TaskSpec, window_of
from fairshot_proxy.ledger.schema import loaded_groups, loaded_names, predictions
from fairshot_proxy.ledger.setups import SeenSetup, setup_names, versions_of
from fairshot_proxy.ledger.store import open_ledger

_REMEMBERED_KINDS = 2**16
_COLUMNS = [
    *predictions.c["id", "time", "text_hash", "confidence"],
    *predictions.c["setup", "strategy", "backend", "outcome", "label", "status", "source", "asked"],
    predictions.c.groups.label("request_groups"),
    *(joins.groups, joins.gold, joins.sampled_by),
]


class LiveTask:
    """A task as the ledger knows it. Its pool is read for the labels, but no model is loaded."""

    def __init__(self, config: Config, task: str, derive: Sequence[str] = ()) -> None:
        """`derive` is worked out from the stored texts, wherever the ledger lacks it."""
        both = derivable([*config.task(task).derive, *derive])
        self._config, self._derive = config, derive
        self._spec = TaskSpec.read(only_task(config, task, derive=both), task)

    def scope(
        self, since: str | None, until: str | None, *, now: datetime, sampled_only: bool | None
    ) -> AuditScope:
        """Settle what to audit. Whatever is not given is as for the proxy's gauges."""
        spec, task = self._spec, self._spec.settings
        return AuditScope(
            task=spec.name,
            period=AuditPeriod.chosen(since, until, window=window_of(task), now=now),
            kept_since=now - task.retention if task.retention else None,
            scoring=Scoring(tolerance=task.tolerance, min_support=task.min_support),
            labels=tuple(spec.labels),
            multi_label=task.multi_label,
            pool_attributes=task.columns.group or (),
            derived=spec.groups.derived,
            sampled_only=spec.samples_only if sampled_only is None else sampled_only,
            all_feedback=sampled_only is False,
            representative=task.count_feedback == "representative",
        )

    def default_folder(self, now: datetime) -> Path:
        return self._config.state / "audits" / f"{self._spec.name}-{now:%Y%m%d-%H%M%S}"

    def traffic(self, scope: AuditScope) -> AuditTraffic:
        """Read the period's predictions, and keep no text. Each kind is decoded only once."""
        since = max(scope.period.since, scope.kept_since or scope.period.since).timestamp()
        kind = lru_cache(_REMEMBERED_KINDS)(self._kind)
        with open_ledger(self._config) as ledger:
            with ledger.reading() as transaction:
                skipped = {
                    row.id: row.drawn_by for row in tallies.skipped(transaction, scope.task, since)
                }
            texts = predictions.c.text if self._derive else null()
            rows = queries.paged(
                ledger, [texts, *_COLUMNS], scope.task, since, scope.period.until.timestamp()
            )
            traffic = AuditTraffic.of(
                (time, hashed, confidence, kind(*rest, skipped.get(reply), self._derived(text)))
                for text, reply, time, hashed, confidence, *rest in rows
            )
        self._check_derived(traffic)
        return traffic

    def _derived(self, text: str | None) -> tuple[tuple[str, str], ...]:
        return tuple(derive(text, self._derive).items()) if text else ()

    def _check_derived(self, traffic: AuditTraffic) -> None:
        seen = {name for kind in traffic.kinds.values for name, _ in kind.groups}
        if len(traffic) and (lacking := [name for name in self._derive if name not in seen]):
            raise InputError(
                f"No prediction of this period has a stored text to tell its {lacking[0]} from. To "
                f"record it from now on, give the task `derive = {json.dumps(list(self._derive))}`."
            )

    def with_names(self, scope: AuditScope, traffic: AuditTraffic) -> AuditScope:
        """Add the task's history, and a name for each set-up in `traffic`."""
        seen: dict[str, SeenSetup] = {}
        for first in np.sort(np.unique(traffic.kinds.codes, return_index=True)[1]):
            kind = traffic.kinds.values[traffic.kinds.codes[first]]
            seen.setdefault(kind.setup, SeenSetup(kind.setup, kind.backend, traffic.times[first]))
        versions = versions_of(self._config.state, scope.task)
        with open_ledger(self._config) as ledger:
            names = setup_names(ledger, scope.task, seen.values(), versions)
        return replace(scope, setup_names=names, versions=versions)

    def _kind(
        self,
        setup: str,
        strategy: str,
        backend: str,
        outcome: str,
        label: str | None,
        status: str | None,
        source: str | None,
        asked: bool | None,
        request_groups: str,
        groups: str,
        gold: str | None,
        sampled_by: str | None,
        skipped_by: str | None,
        derived: tuple[tuple[str, str], ...],
    ) -> PredictionKind:
        spec, given = self._spec, loaded_groups(groups)
        known = dict(derived) | dict(spec.groups.of(given))
        return PredictionKind(
            setup=setup,
            strategy=strategy,
            backend=backend,
            groups=tuple(sorted(known.items())),
            predicted=spec.cell(label),
            failed=outcome in ("error", "refused"),
            filtered=outcome == "filtered",
            unsure=status == "unsure",
            asked=asked is not False,
            filled_in=source == "pool" and asked is not False,
            regrouped=tuple(sorted(given.keys() - loaded_groups(request_groups).keys())),
            gold=spec.cell(gold),
            sampled_by=loaded_names(sampled_by),
            skipped_by=loaded_names(skipped_by),
            unlisted=tuple(
                (name, name_key(given[name])) for name in sorted(given.keys() - known.keys())
            ),
        )
