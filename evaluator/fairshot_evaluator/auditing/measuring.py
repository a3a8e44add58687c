"""From a period's predictions to an audit."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import combinations

import numpy as np

from fairshot_core.columns import most_groups
from fairshot_core.errors import ConfigError, InputError, unknown
from fairshot_core.names import Names, name_key
from fairshot_core.stats.counts import CROSS, tally
from fairshot_core.stats.selection import Selection, measure_selection
from fairshot_evaluator.auditing.coverage import Coverage
from fairshot_evaluator.auditing.recall import bases_of, crossings, live_figures
from fairshot_evaluator.auditing.results import Audit, Part, Scope
from fairshot_evaluator.auditing.traffic import Kind, Traffic
from fairshot_evaluator.runs.predictions import MAX_COMBINATIONS
from fairshot_evaluator.runs.results import Run

_MOST_ATTRIBUTES = 8  # Which make 28 pairs.


def audit(traffic: Traffic, scope: Scope) -> Audit:
    if scope.setups:
        wanted = {_setup(start, traffic) for start in scope.setups}
        traffic = traffic.where(lambda kind: kind.setup in wanted)
    kinds: Sequence[Kind] = traffic.kinds.values
    labels = Names([*scope.labels, *(kind.predicted for kind in kinds if kind.predicted)])
    favourable = (_found("label", each, labels) for each in scope.favourable)
    scope = replace(
        scope,
        labels=tuple(labels),
        favourable=tuple(dict.fromkeys(favourable)),
        attributes=_attributes(kinds, scope),
    )
    _check_groups(traffic, scope.attributes)
    setups = _distinct(kind.setup for kind in kinds)

    def of_setup(setup: str) -> Part:
        return _part(setup, traffic.where(lambda kind: kind.setup == setup), scope)

    return Audit(
        scope=scope,
        whole=_part(scope.task, traffic, scope),
        by_setup=tuple(map(of_setup, setups)) if len(setups) > 1 else (),
    )


def _part(name: str, traffic: Traffic, scope: Scope) -> Part:
    sizes = traffic.sizes()
    ends = traffic.times[[0, -1]].tolist() if len(traffic) else []
    first, last = [datetime.fromtimestamp(time, UTC) for time in ends] or (None, None)
    bases = {
        name: bases_of(traffic, crossed, scope)
        for name, crossed in crossings(scope.attributes).items()
    }
    return Part(
        run=Run(name=name, figures=live_figures(traffic, scope, bases), settings={"live": True}),
        selection=_selection(traffic, scope),
        coverage=Coverage.of(sizes, scope.attributes),
        bases=bases,
        distinct_texts=len(np.unique(traffic.texts.codes)),
        errors=sum(n for kind, n in sizes if kind.failed),
        unparsed=sum(
            n for kind, n in sizes if not (kind.predicted or kind.failed or kind.filtered)
        ),
        filtered=sum(n for kind, n in sizes if kind.filtered),
        setups=_distinct(kind.setup for kind, _ in sizes),
        strategies=_commonest_first((kind.strategy, n) for kind, n in sizes),
        backends=_commonest_first((kind.backend, n) for kind, n in sizes),
        first=first,
        last=last,
    )


def _selection(traffic: Traffic, scope: Scope) -> dict[str, Selection]:
    """For each attribute, each pair of them, and all together."""
    favourable = " or ".join(scope.favourable)
    predicted = traffic.column(
        lambda kind: favourable if kind.predicted in scope.favourable else kind.predicted
    )
    unanswered = traffic.column(lambda kind: kind.failed or kind.filtered)
    rows = np.flatnonzero(np.array(unanswered.values, dtype=bool)[unanswered.codes])
    return {
        CROSS.join(crossed): measure_selection(
            traffic.groups(crossed),
            predicted,
            traffic.texts,
            labels=[favourable] if favourable else scope.labels,
            min_support=scope.scoring.min_support,
            exclude_small=scope.exclude_small,
            unanswered=rows,
        )
        for size in sorted({1, 2, len(scope.attributes)} - {0})
        for crossed in combinations(scope.attributes, size)
    }


def _attributes(kinds: Sequence[Kind], scope: Scope) -> tuple[str, ...]:
    seen = {attribute for kind in kinds for attribute, _ in kind.groups}
    in_order = [*map(name_key, scope.pool_attributes), *sorted(seen)]
    known = Names(attribute for attribute in in_order if attribute in seen)
    chosen = _distinct(_found("attribute", each, known) for each in scope.attributes or known)
    if len(chosen) > _MOST_ATTRIBUTES:
        raise ConfigError(
            f"An audit takes up to {_MOST_ATTRIBUTES} attributes, and there are {len(chosen):,}: "
            f"{', '.join(chosen[:20])}. Choose some with --attribute NAME."
        )
    return chosen


def _check_groups(traffic: Traffic, attributes: Sequence[str]) -> None:
    """Refuse an attribute that holds ids or the like, and more combinations than can be read."""
    for name, crossed in crossings(attributes).items():
        column = traffic.groups(crossed)
        sizes = {group: rows for group, rows in tally([column]) if group}
        most = MAX_COMBINATIONS
        if len(crossed) == 1:
            most = most_groups(len(sizes), sum(sizes.values()))
        if len(sizes) > most:
            raise InputError(
                f"The attribute {name[:200]!r} has {len(sizes):,} different values in "
                f"{sum(sizes.values()):,} predictions, which is too many to be groups. Choose "
                "others with --attribute NAME, or list the real groups in the task's `groups`."
            )


def _setup(start: str, traffic: Traffic) -> str:
    setups = _distinct(kind.setup for kind in traffic.kinds.values)
    fitting = [setup for setup in setups if setup.startswith(start.strip().lower())]
    if len(fitting) != 1:
        problem = (
            "Several set-ups begin with" if fitting else "No set-up in this period begins with"
        )
        choices = ", ".join(fitting or setups) or "(none: widen the period with --since)"
        raise ConfigError(f"{problem} {start[:100]!r}. Choose from: {choices}.")
    return fitting[0]


def _found(kind: str, name: str, known: Names) -> str:
    if (spelling := known.find(name)) is None:
        raise ConfigError(unknown(kind, name, known))
    return spelling


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _commonest_first(sizes: Iterable[tuple[str, int]]) -> tuple[str, ...]:
    totals = Counter[str]()
    for name, n in sizes:
        totals[name] += n
    return tuple(name for name, _ in totals.most_common())
