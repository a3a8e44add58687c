"""The queues, the edits and the search, in SQLite and in PostgreSQL."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from hashlib import md5

import pytest
from sqlalchemy import select
from support.ledger import BOTH_DATABASES, label, prediction, use_database
from support.proxy import write_config

from fairshot_core.config import load_config
from fairshot_proxy.ledger import (
    backlog,
    edits,
    queries,
    queues,
    review,
    schema,
    search,
    tallies,
    writes,
)
from fairshot_proxy.ledger.edits import EditConflictError
from fairshot_proxy.ledger.queues import ReviewQueue
from fairshot_proxy.ledger.records import TaskSpec
from fairshot_proxy.ledger.search import DecisionFilter
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.monitoring.figures import live_figures

MEASURE, TEACH = ReviewQueue


@pytest.fixture(params=BOTH_DATABASES)
def config(request, monkeypatch, tmp_path):
    use_database(request, monkeypatch)
    return load_config(write_config(tmp_path, "http://127.0.0.1:1/v1"))


@pytest.fixture
def ledger(config):
    with closing(Ledger(config, timeout=120)) as ledger:
        yield ledger


@pytest.fixture
def spec(config):
    return TaskSpec.read(config, "tickets")


def add(ledger, texts, **fields):
    rows = [
        prediction(text=text, text_hash=md5(text.encode()).hexdigest(), **fields) for text in texts
    ]
    writes.add_predictions(ledger, rows)
    return rows


def take(ledger, spec, queue, reviewer="ann", **options):
    item = queues.take(ledger, spec, queue, reviewer, max_groups=100, **options)
    return item and item.row


def counted(ledger):
    backlog.settle(ledger, "tickets", 0)
    with ledger.reading() as transaction:
        return tallies.read(transaction, "tickets")


def contents(ledger, *tables):
    with ledger.reading() as transaction:
        return [sorted(transaction.run(select(table)).all(), key=repr) for table in tables]


def test_replicas_never_hand_out_one_text_twice(config, ledger, spec):
    texts = [f"Ticket {n}" for n in range(6)]
    add(ledger, texts * 2)

    def as_a_replica(number):
        with closing(Ledger(config, timeout=120)) as own:
            return take(own, spec, (MEASURE, TEACH)[number % 2], f"r{number}")

    with ThreadPoolExecutor(6) as threads:
        held = list(threads.map(as_a_replica, range(6)))
    assert sorted(row.text for row in held) == texts
    assert take(ledger, spec, MEASURE, "late") is None
    assert take(ledger, spec, MEASURE, "r0") == held[0]


def test_an_abandoned_item_comes_first_whatever_has_arrived_since(ledger, spec, monkeypatch):
    add(ledger, "abc")
    first = take(ledger, spec, MEASURE, "ann")
    add(ledger, map(str, range(200)))
    queues.release(ledger, "ann")
    assert take(ledger, spec, MEASURE, "bob") == first
    assert take(ledger, spec, MEASURE, "cy").text != first.text
    later = time.time() + queues.LEASE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert take(ledger, spec, MEASURE, "dee") == first


@pytest.mark.parametrize("queue", [MEASURE, TEACH, None])
def test_undo_restores_the_feedback_and_the_figures(ledger, spec, queue):
    rows = add(ledger, "ab", reference="T-1")
    writes.add_feedback(ledger, [label(rows[0], "refund", groups={"age": "old"})])
    tables = schema.predictions, schema.feedback, schema.lessons, schema.judgements, schema.edits
    before, keys = (counted(ledger), contents(ledger, *tables)), []
    for row in rows[queue is TEACH :]:
        row = take(ledger, spec, queue) if queue else row
        keys.append(row.id)
        for gold in ("refund", "billing"):  # The first try's answer never reached the page.
            edits.label(ledger, row.id, label(row, gold, groups={"sex": "f"}), queue)
    records = list(queries.records(ledger, "tickets"))
    assert [(row.gold, row.taught, row.sampled) for row in records][1] == (
        "billing",
        queue is TEACH,
        queue is MEASURE,
    )
    assert records[1].groups == {"sex": "f"}
    assert (counted(ledger) == before[0]) == (queue is TEACH)

    for key in [*reversed(keys), keys[0]]:
        edits.undo(ledger, key, "ann")
    assert (counted(ledger), contents(ledger, *tables)) == before
    if queue:
        assert take(ledger, spec, queue).id == keys[0]


def test_no_edit_overwrites_someone_elses_work(ledger, spec):
    [row] = add(ledger, "a")
    with pytest.raises(EditConflictError):  # It was never drawn.
        edits.label(ledger, "early", label(row, "refund"), MEASURE)
    take(ledger, spec, MEASURE)
    edits.label(ledger, "anns", label(row, "refund"), MEASURE)
    with pytest.raises(EditConflictError):
        edits.label(ledger, "bobs", label(row, "billing"), MEASURE)
    writes.add_feedback(ledger, [label(row, "billing")])
    with pytest.raises(EditConflictError):
        edits.undo(ledger, "anns", "ann")
    assert next(queries.records(ledger, "tickets")).gold == "billing"


def test_a_sample_with_many_skips_proves_nothing_until_they_are_labelled(ledger, spec):
    add(ledger, map(str, range(30)), groups={"group": "German"})

    def basis():
        [german] = live_figures(counted(ledger), spec, 100).attributes["group"].traffic
        return german.sampled, german.skipped, german.basis

    for number in range(10):
        row = take(ledger, spec, MEASURE)
        if number < 2:
            edits.skip(ledger, f"skip {number}", "tickets", row.id, MEASURE)
        else:
            edits.label(ledger, row.id, label(row, "billing"), MEASURE)
    assert basis() == (8, 2, "volunteered")
    row = take(ledger, spec, MEASURE, skipped=True)
    edits.label(ledger, row.id, label(row, "refund"), MEASURE)
    assert basis() == (9, 1, "sample")
    edits.undo(ledger, "skip 1", "ann")
    assert basis() == (9, 0, "sample")


def test_a_text_on_both_the_sheet_and_the_page_counts_once(ledger, spec):
    rows = {row.id: row for row in add(ledger, "abcd")}
    sheet = review.draw(ledger, spec, 3, max_groups=100)
    review.mark(ledger, "tickets", sheet)
    row = take(ledger, spec, MEASURE)
    edits.label(ledger, row.id, label(row, "billing"), MEASURE)
    writes.add_feedback(
        ledger, [label(rows[each.id], "billing", sampled=True) for each in sheet.rows]
    )
    left = rows.keys() - {row.id, *(each.id for each in sheet.rows)}
    while row := take(ledger, spec, MEASURE):
        left.remove(row.id)
        edits.label(ledger, row.id, label(row, "billing"), MEASURE)
    live = live_figures(counted(ledger), spec, 100)
    assert (live.overall.n, live.traffic.sampled, left) == (4, 4, set())


def test_thinning_a_large_group_leaves_every_group_its_share(ledger, spec):
    common = add(ledger, map(str, range(600)), groups={"group": "common"})
    repeated = add(ledger, ["x", "y", "z"] * 200, groups={"group": "repeated"})
    rare = add(ledger, ["only"], groups={"group": "rare"})
    writes.add_predictions(ledger, [prediction(groups={"group": "unstored"})])
    drawn = review.draw_stored(ledger, spec, 3, (), max_groups=100)
    groups = Counter(row.groups["group"] for row in [*common, *repeated, *rare] if row.id in drawn)
    assert (groups, len(drawn)) == ({"common": 3, "repeated": 3, "rare": 1}, 7)


def test_teaching_starts_with_the_worst_served_group_and_leaves_out_what_is_labelled(ledger, spec):
    for group, said in (("English", "billing"), ("German", "refund")):
        measured = add(
            ledger, [f"{group} {n}" for n in range(20)], groups={"group": group}, label=said
        )
        with ledger.changing() as transaction:
            review.note_drawn(transaction, "tickets", {row.id: ["group"] for row in measured})
        writes.add_feedback(ledger, [label(row, "billing", sampled=True) for row in measured])
    german = {"groups": {"group": "German"}, "confidence": 0.9}
    add(ledger, ["German 0", "agreed"], **german)
    add(ledger, ["disputed"], backend_label="refund", **german)
    add(ledger, ["unsure"], groups={"group": "English"}, confidence=0.4)
    counted(ledger)
    order = [each.text for each in queues.teaching_queue(ledger, spec, 10)]
    assert (order[0], sorted(order)) == ("disputed", ["agreed", "disputed", "unsure"])


@pytest.mark.parametrize("way", ["erase", "expire"])
def test_a_deleted_reply_leaves_nothing_of_its_review(ledger, spec, way):
    [row] = add(ledger, "a", answer="Billing.")
    take(ledger, spec, TEACH)
    edits.label(ledger, "key", label(row, "refund"), TEACH)
    take(ledger, spec, MEASURE)
    tables = schema.predictions, schema.lessons, schema.queued, schema.edits
    assert all(contents(ledger, *tables))
    writes.erase(ledger, [row.id]) if way == "erase" else writes.expire(ledger, "tickets", 2e10)
    assert not any(contents(ledger, *tables))


def test_each_filter_finds_its_decisions(ledger, spec):
    now = time.time()
    rows = {
        "a": prediction(
            text="ÄRGER mit 100% [x]?", groups={"sex": "F"}, reference="T_1", time=now - 9
        ),
        "b": prediction(text="Привет, T-1 und 1000 x", groups={"sex": "fm"}, label="refund"),
        "c": prediction(text="mit ärger", source="pool", status="unsure", confidence=0.5),
        "d": prediction(outcome="error", label=None),
        "e": prediction(text="mit", task="other", reference="T_1"),
    }
    writes.add_predictions(ledger, list(rows.values()))
    writes.add_feedback(ledger, [label(rows[name], "refund") for name in "ab"])
    names = {row.id: name for name, row in rows.items()}
    for wanted, expected in [
        ({}, "dcba"),
        ({"words": "MIT Ärger"}, "ca"),
        ({"words": '"mit ärger"'}, "c"),
        ({"words": "пРИВЕТ\0"}, "b"),
        ({"words": "100%"}, "a"),
        ({"words": '"ärger mit 100% [x]?"'}, "a"),
        ({"words": "ä*"}, ""),
        ({"words": "T_1"}, "a"),
        ({"words": f"resp_{rows['d'].id}"}, "d"),
        ({"words": rows["e"].id}, ""),
        ({"label": "refund"}, "b"),
        ({"attribute": "sex", "group": "f"}, "a"),
        ({"attribute": "sex"}, "dc"),
        ({"confidence_from": 0.5}, "c"),
        ({"confidence_below": 0.5}, ""),
        ({"source": "backend"}, "ba"),
        ({"status": "ok"}, "ba"),
        ({"status": "failed"}, "d"),
        ({"gold": "none"}, "dc"),
        ({"gold": "differs"}, "a"),
        ({"since": now - 5}, "dcb"),
        ({"until": now - 5}, "a"),
    ]:
        page = search.search(ledger, spec, DecisionFilter(**wanted))
        assert "".join(names[row.id] for row in page.rows) == expected, wanted


def test_paging_gives_each_decision_once_however_short_its_steps(ledger, spec, monkeypatch):
    for name, value in {"PAGE": 3, "_STEP": 4, "_SECONDS": 0}.items():
        monkeypatch.setattr(search, name, value)
    rows = [prediction(time=1 + n // 6, label="ab"[n % 7 < 2]) for n in range(40)]
    writes.add_predictions(ledger, rows)
    expired = replace(
        spec, settings=spec.settings.model_copy(update={"retention": spec.settings.window})
    )
    assert search.search(ledger, expired, DecisionFilter()).rows == []
    for wanted in "ab":
        found, after = [], None
        while not found or after:
            page = search.search(ledger, spec, DecisionFilter(label=wanted, after=after))
            found, after = found + [row.id for row in page.rows], page.after
        assert found == [row.id for row in reversed(rows) if row.label == wanted]
