"""Recall over time. Unlike the gauges, it takes a pass over the labelled rows."""

import time
from collections import defaultdict
from dataclasses import dataclass

from fairshot_core.stats import Counts
from fairshot_proxy.ledger import reading, tallies
from fairshot_proxy.ledger.records import UNGROUPED
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.tallies import Tallies
from fairshot_proxy.ledger.terms import Terms
from fairshot_proxy.metrics.figures import shown_groups, text_counts


@dataclass(frozen=True, slots=True)
class Period:
    start: float
    end: float
    attributes: dict[str, Counts]


def trend(
    ledger: Ledger, terms: Terms, *, since: float, periods: int, most_groups: int
) -> list[Period]:
    """From `since` until now, in equal periods. In each, a repeated text counts once.

    Only counts outlast a page of rows, so a long ledger takes no more of the worker's memory.
    """
    length = (time.time() - since) / periods
    counted = [Tallies() for _ in range(periods)]
    for page in reading.judged(ledger, terms.name):
        by_period = defaultdict(list)
        for row in page:
            if row.time >= since:
                by_period[min(int((row.time - since) / length), periods - 1)].append(row)
        for at, rows in by_period.items():
            counted[at].update(tallies.of_texts(rows))
    with ledger.reading() as transaction:
        shown = shown_groups(tallies.read(transaction, terms.name), terms, most_groups)
    del shown[UNGROUPED, ""]
    return [
        Period(since + at * length, since + (at + 1) * length, text_counts(each, terms, shown))
        for at, each in enumerate(counted)
    ]
