"""What SQLite and PostgreSQL must both do."""

import random
import sqlite3
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sklearn.metrics import f1_score
from sqlalchemy import func, select, text
from support.ledger import BOTH_DATABASES, label, prediction, use_database
from support.proxy import write_config

from fairshot_core.config import load_config
from fairshot_proxy.dashboard.scan import trend
from fairshot_proxy.dashboard.view import RoutingRow
from fairshot_proxy.ledger import backlog, queries, review, schema, tallies, writes
from fairshot_proxy.ledger.records import (
    ErasedError,
    LaterReleaseError,
    LedgerError,
    Routing,
    Savings,
    TaskSpec,
    in_sample_for,
    subject_of,
)
from fairshot_proxy.ledger.setups import SeenSetup, setup_names
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.writes import add_feedback, add_predictions
from fairshot_proxy.monitoring.figures import live_figures

LABELS = ["billing", "refund"]


@pytest.fixture(params=BOTH_DATABASES)
def config(request, monkeypatch, tmp_path):
    use_database(request, monkeypatch)
    monkeypatch.setattr(backlog, "PAUSE_SECONDS", 0)
    return load_config(write_config(tmp_path, "http://127.0.0.1:1/v1", top='state = "100% new"'))


@pytest.fixture
def ledger(config):
    with closing(Ledger(config, timeout=120)) as ledger:
        yield ledger


@pytest.fixture
def spec(config):
    return TaskSpec.read(config, "tickets")


def figures(ledger, spec, since=0):
    assert backlog.settle(ledger, spec.name, since)
    with ledger.reading() as transaction:
        assert backlog.lag(transaction, spec.name, since) is None
        return live_figures(tallies.read(transaction, spec.name), spec, 100)


def cells(counts):
    return {(it.group.lower(), it.label): (it.hits, it.support) for it in counts.cells()}


def by_reference(row, gold, **fields):
    return label(row, gold, subject=subject_of(row.task, row.reference), **fields)


def rows_in(ledger, table):
    with ledger.reading() as transaction:
        return transaction.run(select(func.count()).select_from(table)).scalar()


def test_a_row_comes_back_as_it_went_in_and_is_written_once(ledger, spec):
    odd = "\\N\t'\"{a,b}%s :x \\ \n 😀"
    row = prediction(text=odd + "\0", reference=odd, groups={odd: odd}, shots=[odd], label=None)
    row.answer = odd + "\0\ud83d"
    for _ in range(2):
        add_predictions(ledger, [row])
    add_feedback(ledger, [by_reference(row, "refund")])
    [record] = queries.records(ledger, "tickets")
    assert (record.id, record.time, record.label, record.gold) == (row.id, row.time, None, "refund")
    assert (record.text, record.reference, record.shots) == (odd, odd, [odd])
    assert (record.groups, record.answer) == ({odd: odd}, odd + "?")
    live = figures(ledger, spec)
    assert (live.traffic.predictions, live.traffic.with_feedback) == (1, 1)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(("one", "other"), [(label, by_reference), (by_reference, label)])
def test_a_correction_without_groups_keeps_the_latest(ledger, spec, one, other, together):
    add_predictions(ledger, [row := prediction(reference="T-1", groups={"group": "a"})])
    items = [
        one(row, "refund", time=1, groups={"group": "b"}),
        other(row, "refund", time=2, groups={"group": "c"}),
        one(row, "billing", time=3),
    ]
    for batch in [items] if together else [[it] for it in items]:
        add_feedback(ledger, batch)
    [record] = queries.records(ledger, "tickets")
    assert (record.gold, record.groups) == ("billing", {"group": "c"})
    assert cells(figures(ledger, spec).attributes["group"].counts) == {("c", "billing"): (1, 1)}


def test_a_period_is_read_in_order_across_pages(ledger, monkeypatch):
    monkeypatch.setattr(queries, "_PAGE", 2)
    rows = [prediction(time=at, setup="ab"[at % 2]) for at in (1, 2, 2, 2, 2, 3, 4)]
    hit = {"cache": "hit", "prompt_tokens": 0, "completion_tokens": 0, "saved_prompt_tokens": 7}
    rows[1] = replace(rows[1], **hit)
    add_predictions(ledger, [*reversed(rows), prediction(task="other", time=2)])

    def ids(**options):
        return [it.id for it in queries.records(ledger, "tickets", **options)]

    assert ids() == [row.id for row in rows]
    assert ids(since=2, until=4) == [row.id for row in rows[1:6]]
    assert queries.first_time(ledger, "tickets", since=1.5) == 2
    assert list(queries.setups(ledger, "tickets").items()) == [("b", 2), ("a", 5)]
    [saved] = queries.savings(ledger, "tickets", until=3)
    tokens = {"prompt_tokens": 3600, "completion_tokens": 8}
    spared = {"saved_prompt_tokens": 7, "saved_completion_tokens": 0}
    assert saved == Savings(
        backend="main",
        requests=5,
        hits=1,
        pool_answers=0,
        spot_checks=0,
        paid_calls=4,
        **tokens,
        **spared,
    )
    assert type(saved.prompt_tokens) is int


def test_a_cascade_is_judged_only_on_the_requests_that_it_was_offered(ledger):
    pool_answer = {"asked": False, "checked_label": "refund"}
    made = [*[{"setup": "before"}] * 8, {"setup": "cascade"}, {"setup": "cascade", **pool_answer}]
    add_predictions(ledger, [prediction(**fields) for fields in made])
    total = sum((counts for _, counts in queries.routing(ledger, "tickets", since=0)), Routing())
    assert (total.decided, RoutingRow(None, total, None).changed) == (10, 0.5)


class Model:
    """The ledger's rules, kept in dictionaries and worked out afresh each time."""

    def __init__(self):
        self.rows, self.feedback, self.erased = {}, {}, set()

    def give(self, item):
        self.feedback.setdefault(item.subject, []).append(item)

    def subjects(self, row):
        return [row.id, *([f"tickets:{row.reference}"] if row.reference else [])]

    def delete(self, rows):
        for row in rows:
            self.rows.pop(row.id, None)
        used = {it for row in self.rows.values() for it in self.subjects(row)}
        for subject in {it for row in rows for it in self.subjects(row)} - used:
            self.feedback.pop(subject, None)

    def joined(self, since):
        for row in sorted(self.rows.values(), key=lambda it: (it.time, it.id)):
            given = [item for it in self.subjects(row) for item in self.feedback.get(it, ())]
            given.sort(key=lambda it: -it.time)
            groups = next((it.groups for it in given if it.groups), row.groups)
            groups = {name: group.lower() for name, group in groups.items()}
            if row.time >= since:
                yield row, groups, given[0].label if given else None

    def check(self, live, since):
        rows = list(self.joined(since))
        judged = [it for it in rows if it[2]]
        assert (live.traffic.predictions, live.traffic.with_feedback) == (len(rows), len(judged))
        used = {it for row in self.rows.values() for it in self.subjects(row)}
        assert live.unmatched_feedback == len(self.feedback.keys() - used)
        distinct = {(row.text_hash, *sorted(g.items())): (y, row.label) for row, g, y in judged}
        if distinct:
            gold, said = zip(*((y, it or "-") for y, it in distinct.values()), strict=True)
            expected = f1_score(gold, said, labels=sorted(set(gold)), average="macro")
            assert live.macro_f1 == pytest.approx(expected)
        assert set(live.attributes) == {name for _, groups, _ in rows for name in groups}
        for name, shown in live.attributes.items():
            latest = {(g[name], row.text_hash): (y, row.label) for row, g, y in judged if name in g}
            support = Counter((group, y) for (group, _), (y, _) in latest.items())
            hits = Counter((group, y) for (group, _), (y, said) in latest.items() if y == said)
            assert cells(shown.counts) == {key: (hits[key], n) for key, n in support.items()}
            made, given = (Counter(g.get(name) for _, g, _ in it) for it in (rows, judged))
            assert {
                it.group and it.group.lower(): (it.predictions, it.with_feedback)
                for it in shown.traffic
            } == {group: (n, given[group]) for group, n in made.items()}
            outcomes = Counter((g.get(name), row.outcome) for row, g, _ in rows)
            for each in shown.traffic:
                group = each.group and each.group.lower()
                assert [each.failed, each.filtered, each.unparsed] == [
                    outcomes[group, outcome] for outcome in ("error", "filtered", "unparsed")
                ]


def test_the_tallies_equal_a_recount_whatever_happens(ledger, spec, monkeypatch):
    monkeypatch.setattr(backlog, "STEP", 4)
    dice, model, since, largest = random.Random(0), Model(), 0, 0

    def groups():
        choices = {"gender": ["f", "F", "m", None], "age": ["old", "young", None]}
        return {name: it for name, among in choices.items() if (it := dice.choice(among))}

    rows = [
        prediction(
            time=100 * dice.randrange(60),
            label=said,
            outcome="ok" if said else dice.choice(["error", "filtered", "unparsed"]),
            groups=groups(),
            text_hash=text,
            reference=dice.choice([None, None, f"often {text}", f"{dice.randrange(3)} {text}"]),
        )
        for _ in range(120)
        for said, text in [(dice.choice([*LABELS, None]), str(dice.randrange(12)))]
    ]
    unwritten = rows[:]
    add_predictions(ledger, [replace(row, id=f"{row.id}0", task="other") for row in rows])
    for clock in range(150):
        roll = dice.random()
        if roll < 0.25 and unwritten:
            batch, unwritten = unwritten[:5], unwritten[5:]
            add_predictions(ledger, batch)
            model.rows |= {row.id: row for row in batch}
            if dropped := [row for row in batch if row.id in model.erased]:
                model.delete(dropped)
        elif roll < 0.65:
            items = [
                (by_reference if row.reference and dice.random() < 0.4 else label)(
                    row,
                    dice.choice(LABELS),
                    time=10**6 + 10 * clock + at,
                    groups=groups() or None if dice.random() < 0.3 else None,
                )
                for at, row in enumerate(dice.choices(rows, k=5))
                if row.id not in model.erased
            ]
            add_feedback(ledger, items)
            for item in items:
                model.give(item)
        elif roll < 0.73:
            ids = {row.id for row in dice.sample(rows, 2)}
            assert writes.erase(ledger, ids) == len(ids & model.rows.keys())
            model.delete([model.rows[it] for it in ids if it in model.rows])
            model.erased |= ids
            model.feedback = {key: it for key, it in model.feedback.items() if key not in ids}
        elif roll < 0.76:
            before = 100 * dice.randrange(12)
            assert writes.expire(ledger, "tickets", before).done
            model.delete([row for row in model.rows.values() if row.time < before])
        elif roll < 0.88:
            since = 100 * dice.randrange(40)
            backlog.settle(ledger, "tickets", since, seconds=0)  # One step, and no more.
        else:
            model.check(live := figures(ledger, spec, since), since)
            largest = max(largest, live.overall.n)
    model.check(figures(ledger, spec), 0)
    read = [(it.id, it.gold) for it in queries.records(ledger, "tickets")]
    assert read == [(row.id, gold) for row, _, gold in model.joined(0)]
    assert largest > 25


def test_replicas_that_start_and_work_together_count_each_row_once(config, spec):
    rows = [prediction(groups={"group": "ab"[at % 2]}, reference=str(at)) for at in range(240)]
    parts = [rows[at : at + 20] for at in range(0, 240, 20)]
    jobs = [
        lambda it: [add_predictions(it, part) for part in parts[::2]],
        lambda it: [add_predictions(it, part) for part in parts[1::2]],
        lambda it: [add_feedback(it, [label(r, "billing") for r in part]) for part in parts],
        lambda it: [add_feedback(it, [label(r, "billing") for r in p[::-1]]) for p in parts],
        *[lambda it: [backlog.settle(it, "tickets", 0) for _ in parts]] * 2,
    ]

    def as_a_replica(job):
        with closing(Ledger(config, timeout=120)) as own:
            return job(own)

    with ThreadPoolExecutor(len(jobs)) as threads:
        list(threads.map(as_a_replica, jobs))
    live = as_a_replica(lambda it: figures(it, spec))
    assert (live.traffic.predictions, live.traffic.with_feedback, live.unmatched_feedback) == (
        240,
        240,
        0,
    )
    assert set(cells(live.attributes["group"].counts).values()) == {(120, 120)}


def test_one_process_at_a_time_has_the_turn(config, ledger):
    with closing(Ledger(config)) as other:
        with ledger.turn() as first, other.turn() as second:
            assert (first, second) == (True, False)
        with other.turn() as later:
            assert later


def test_erasure_leaves_only_the_id_even_if_the_row_comes_later(ledger, spec):
    early, late = (prediction(reference=it, cache_key=f"key {it}", text=it) for it in "ab")
    add_predictions(ledger, [early])
    add_feedback(ledger, [it(r, "refund") for r in (early, late) for it in (label, by_reference)])
    assert figures(ledger, spec).unmatched_feedback == 2
    assert writes.erase(ledger, [early.id, late.id]) == 1
    add_predictions(ledger, [early, late])
    assert writes.erased_cache_keys(ledger) == {early.id: "key a", late.id: "key b"}
    writes.forget_cache_keys(ledger, [early.id])
    assert writes.erased_cache_keys(ledger) == {late.id: "key b"}

    with pytest.raises(ErasedError):
        add_feedback(ledger, [label(prediction(), "refund"), label(late, "refund")])
    figures(ledger, spec)
    for table in (schema.predictions, schema.feedback, schema.judgements, schema.tallies):
        assert rows_in(ledger, table) == 0


def test_erasure_leaves_nothing_of_a_row_that_was_not_yet_counted(ledger, spec):
    row = prediction(reference="Ann Example", groups={"faith": "Klingon"})
    add_predictions(ledger, [row])
    add_feedback(ledger, [by_reference(row, "refund")])
    writes.erase(ledger, [row.id])
    with ledger.reading() as transaction:
        left = [transaction.run(select(it)).all() for it in schema.metadata.tables.values()]
    assert "Ann Example" not in str(left)
    assert figures(ledger, spec).attributes == {}
    assert rows_in(ledger, schema.tallies) == 0


def test_an_erasure_does_not_wait_for_a_long_read(config, ledger):
    """SQLite's checkpoint would shut every writer out for as long as it waited."""
    add_predictions(ledger, [row := prediction()])
    with (
        closing(Ledger(config, timeout=3600)) as command,
        ThreadPoolExecutor(1) as thread,
        ledger.reading() as backup,
    ):
        backup.run(select(schema.predictions)).all()
        assert thread.submit(writes.erase, command, [row.id]).result(120) == 1


def test_feedback_that_found_no_prediction_expires_too(ledger, spec):
    add_feedback(ledger, [label(prediction(), "refund", time=it) for it in (10, 30)])
    assert figures(ledger, spec).unmatched_feedback == 2
    writes.expire(ledger, "tickets", 20)
    assert figures(ledger, spec).unmatched_feedback == rows_in(ledger, schema.feedback) == 1


def test_the_lag_is_the_age_of_the_oldest_thing_not_counted(ledger, spec, monkeypatch):
    def lag(since):
        with ledger.reading() as transaction:
            return backlog.lag(transaction, "tickets", since)

    add_predictions(ledger, [prediction(time=1000), prediction(time=2000)])
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 500)
    assert 500 <= lag(0) < 600
    figures(ledger, spec)
    assert (lag(1000), lag(1007)) == (None, 7)
    assert figures(ledger, spec, 1007).traffic.predictions == 1
    assert lag(995) is None  # Another replica's clock.
    assert lag(0) == float("inf")


def test_work_that_takes_several_steps_keeps_its_age(ledger, monkeypatch):
    monkeypatch.setattr(backlog, "STEP", 2)
    rows = [prediction(reference="many") for _ in range(9)]
    add_predictions(ledger, rows)
    add_feedback(ledger, [by_reference(rows[0], "refund")])
    monkeypatch.setattr(time, "time", partial(float, time.time() + 500))
    assert not backlog.settle(ledger, "tickets", 0, seconds=0)
    with ledger.reading() as transaction:
        assert backlog.lag(transaction, "tickets", 0) >= 500


def test_the_trend_counts_a_text_once_in_each_period(ledger, spec, monkeypatch):
    monkeypatch.setattr(queries, "_PAGE", 2)
    made = [(25, "refund"), (24, "billing"), (5, "refund"), (40, "billing")]
    rows = [
        prediction(time=time.time() - days * 86400, label=said, groups=german, text_hash=text)
        for german in [{"group": "german"}]
        for days, said in made
        for text in "abc"
    ]
    rows.append(replace(rows[0], id="fs-other", task="other", text_hash="d"))
    add_predictions(ledger, rows)
    add_feedback(ledger, [label(row, "billing") for row in rows])
    figures(ledger, spec)
    backlog.settle(ledger, "other", 0)
    assert max(map(len, queries.judged(ledger, "tickets"))) == len(made)
    periods = trend(ledger, spec, since=spec.since(), periods=3, max_groups=100)
    assert [it.attributes and it.attributes["group"].tallies for it in periods] == [
        (("German", "billing", "billing", 3),),
        {},
        (("German", "billing", "refund", 3),),
    ]


def test_a_sample_counts_only_where_it_is_random(ledger, spec):
    """Every mistake draws a complaint. Only the reviewed half of the sample may count."""
    spec = replace(spec, settings=spec.settings.model_copy(update={"count_feedback": "sampled"}))
    rows = {
        row.id: row
        for at in range(60)
        for groups in [{"gender": "fmm"[at % 3], "age": ("old", "young")[at % 2]}]
        for row in [prediction(groups=groups, label=LABELS[at % 5 == 0])]
    }
    add_predictions(ledger, list(rows.values()))
    add_feedback(ledger, [label(it, "billing") for it in rows.values() if it.label == "refund"])
    sample = review.draw(ledger, spec, 10, by=["Gender"], max_groups=100)
    assert sample.sizes == {("gender", "f"): 10, ("gender", "m"): 10}
    review.mark(ledger, "tickets", sample)
    assert figures(ledger, spec).macro_f1 is None

    reviewed = [rows[it.id] for it in sample.rows[:10]]
    undrawn = rows[min(rows.keys() - {it.id for it in sample.rows})]
    add_feedback(ledger, [label(it, "billing", sampled=True) for it in [*reviewed, undrawn]])
    live = figures(ledger, spec)
    expected = Counter((it.groups["gender"], "billing", it.label) for it in reviewed)
    assert {it[:3]: it[3] for it in live.attributes["gender"].counts.tallies} == expected
    assert live.attributes["age"].counts.n == 0
    assert live.overall.n == live.traffic.with_feedback == 10
    records = list(queries.records(ledger, "tickets"))
    assert {it.id for it in records if in_sample_for("gender", it.sampled_by)} == {
        it.id for it in reviewed
    }
    assert not any(in_sample_for("age", it.sampled_by) for it in records)

    again = review.draw(ledger, spec, 100, by=["gender"], max_groups=100)
    assert {it.id for it in again.rows} == rows.keys() - {it.id for it in reviewed}


def test_every_text_is_as_likely_to_be_drawn_however_often_it_came(ledger, spec):
    popular = [prediction(text_hash="0", text="0") for _ in range(20)]
    others = [prediction(text_hash=str(it), text=str(it)) for it in range(1, 10)]
    add_predictions(ledger, [*popular, *others])
    samples = [review.draw(ledger, spec, 2, seed=it, max_groups=1) for it in range(100)]
    drawn = Counter(row.text for sample in samples for row in sample.rows)
    assert drawn.total() == 200
    assert len(drawn) == 10
    assert all(8 <= n <= 32 for n in drawn.values())  # 20, within three standard deviations.
    assert {it.id for sample in samples for it in sample.rows if it.text == "0"} == {popular[-1].id}


def test_the_migrations_give_the_schema_in_use(ledger):
    with ledger.reading() as transaction:
        options = {"version_table": schema.VERSION_TABLE}
        context = MigrationContext.configure(transaction.connection, opts=options)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_a_migration_keeps_the_groups_that_feedback_gave(config, ledger):
    add_predictions(ledger, [row := prediction(reference="T-1")])
    add_feedback(ledger, [label(row, "refund", time=2, groups={"group": "later"})])
    add_feedback(ledger, [by_reference(row, "refund", time=1, groups={"group": "earlier"})])
    with ledger.changing() as transaction:
        for column in ("groups_time", "text_hash", "text_time"):
            transaction.run(text(f"ALTER TABLE feedback DROP COLUMN {column}"))
        transaction.run(text("ALTER TABLE judgements DROP COLUMN regrouped"))
        names = schema.predictions.c.keys()
        for column in names[names.index("status") :]:
            transaction.run(text(f"ALTER TABLE predictions DROP COLUMN {column}"))
        for table in ("failures", "setups", "lessons", "queued", "edits"):
            transaction.run(text(f"DROP TABLE {table}"))
        transaction.run(text("UPDATE ledger_version SET version_num = '0001'"))
    with closing(Ledger(config)) as migrated:
        assert [it.groups for it in queries.records(migrated, "tickets")] == [{"group": "later"}]


@pytest.mark.parametrize(("one", "other"), [(label, by_reference), (by_reference, label)])
def test_groups_count_from_a_replica_that_is_yet_to_be_upgraded(ledger, one, other):
    add_predictions(ledger, [row := prediction(reference="T-1", groups={"group": "a"})])
    add_feedback(ledger, [one(row, "refund", time=1, groups={"group": "b"})])
    with ledger.changing() as transaction:
        transaction.run(text("UPDATE feedback SET groups_time = NULL"))
    assert [it.groups for it in queries.records(ledger, "tickets")] == [{"group": "b"}]
    add_feedback(ledger, [other(row, "refund", time=2, groups={"group": "c"})])
    add_feedback(ledger, [one(row, "billing", time=3)])
    assert [it.groups for it in queries.records(ledger, "tickets")] == [{"group": "c"}]


def test_a_ledger_from_a_later_release_is_left_alone(config, ledger):
    with ledger.changing() as transaction:
        transaction.run(text("UPDATE ledger_version SET version_num = '9999'"))
    with closing(Ledger(config)) as later, pytest.raises(LaterReleaseError, match="Upgrade"):
        add_predictions(later, [prediction()])
    assert rows_in(ledger, schema.predictions) == 0


def test_an_error_quotes_no_row(ledger):
    with pytest.raises(LedgerError) as caught:
        add_predictions(ledger, [prediction(text="private words", setup=None)])
    assert "private words" not in str(caught.value)


@pytest.mark.parametrize("revision", [f"{n + 1:04}" for n in range(int(schema.REVISION))])
def test_every_stored_format_still_opens(tmp_path, revision):
    config = load_config(write_config(tmp_path, "http://127.0.0.1:1/v1"))
    config.state.mkdir()
    with closing(sqlite3.connect(config.state / "ledger.sqlite3")) as database:
        dump = Path(__file__).with_name(f"ledger_{revision}.sql")
        database.executescript(dump.read_text("utf-8"))
    with closing(Ledger(config)) as ledger:
        records = list(queries.records(ledger, "tickets"))
        taught = next(queries.records(ledger, "other"), None)
        names = setup_names(ledger, "tickets", [SeenSetup(records[0].setup, "main", 2e9)], [])
        live = figures(ledger, TaskSpec.read(config, "tickets"))
        with pytest.raises(ErasedError):
            add_feedback(ledger, [label(prediction(id="fs-04"), "refund")])
    assert [row.status for row in records] == ["ok", "ok", None]
    decided = [("combined", {"billing": 0.75, "refund": 0.25}), ("backend", None), (None, None)]
    expected = decided if revision >= "0004" else [(None, None)] * 3
    assert [(row.source, row.scores) for row in records] == expected
    first = (0.7, True, "refund") if revision >= "0005" else (None, True, None)
    assert (records[0].confidence, records[0].asked, records[0].backend_label) == first
    assert [(it.label, it.gold, it.groups, it.sampled) for it in records] == [
        ("billing", "billing", {"group": "English"}, True),
        ("billing", "refund", {"group": "German"}, False),
        (None, "billing", {"group": "English"}, False),
    ]
    recalls = {("english", "billing"): (1, 2), ("german", "refund"): (0, 1)}
    assert cells(live.attributes["group"].counts) == recalls
    assert live.unmatched_feedback == 1
    if revision >= "0006":
        assert (records[0].answer, records[0].shot_marks) == ("Refund.", ("0a1b2c3d4e5f",) * 2)
        assert (taught.gold, taught.taught) == ("refund", True)
        assert names == {"5c1e0b7a9d3f2e41": "gpt-4, 28 May 2026 20:26"}
