from contextlib import nullcontext

import pytest
from support.scripted_proxy import ScriptedProxy, error

from fairshot_core.datasets import items_from
from fairshot_core.errors import InputError, RunStoppedError
from fairshot_core.tables import Table, read_table, write_table
from fairshot_evaluator.classification import check_output, classify_table

DECISION = ("labels", "confidence", "source", "status")
TEXTS = [f"{['billing', 'refund'][i % 2]} {i}" for i in range(60)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.csv"


def classify(proxy, out, texts=TEXTS):
    table = Table("in.csv", ("text",), [(text,) for text in texts])
    return proxy.run(lambda it: classify_table(it, table, items_from(table), out), concurrency=1)


def interrupt_after_25(out):
    proxy = ScriptedProxy(lambda text: error(401) if len(proxy.bodies) > 25 else None)
    with pytest.raises(RunStoppedError):
        classify(proxy, out)
    assert not out.exists()
    return proxy.texts[:25]


def test_every_column_and_row_is_kept(out):
    columns = ("Prediction", "text", "error")
    rows = [("x", "refund me", "007"), ("y", "", ""), ("", "=hm", "e"), ("z", "billing", "")]
    table = Table("in.csv", columns, rows)
    proxy = ScriptedProxy(lambda text: error(400) if text == "billing" else None)
    proxy.run(lambda replayer: classify_table(replayer, table, items_from(table), out))

    written = read_table(out)
    added = [("refund", ""), ("", ""), ("", ""), ("", "HTTP 400: It went wrong")]
    assert written.columns == (*columns, "prediction_2", *DECISION, "error_2")
    kept = [(*row[:4], row[-1]) for row in written.rows]
    assert kept == [a + b for a, b in zip(rows, added, strict=True)]
    assert [body["fairshot"] for body in proxy.bodies] == [{"replay": True, "leave_out": False}] * 3


def test_an_interrupted_command_resumes_even_from_a_torn_journal(out):
    answered = interrupt_after_25(out)
    (journal,) = out.parent.iterdir()
    journal.write_bytes(journal.read_bytes()[:-9])

    proxy = ScriptedProxy()
    assert classify(proxy, out).resumed == 24
    assert set(proxy.texts) == set(TEXTS) - set(answered[:24])
    assert [row[1] for row in read_table(out).rows] == ["billing", "refund"] * 30
    assert not journal.exists()


@pytest.mark.parametrize("change", [{"setup": "two"}, {"model": "large"}, {"match": "{text}?"}])
def test_another_set_up_reuses_nothing(out, change):
    interrupt_after_25(out)
    assert classify(ScriptedProxy(**change), out).resumed == 0


def test_answers_follow_their_texts_when_rows_change(out):
    answered = interrupt_after_25(out)
    edited = ["unclear now" if text == answered[0] else text for text in reversed(TEXTS)]
    done = classify(ScriptedProxy(), out, edited)
    assert done.resumed == 24
    assert [answer.answer for answer in done.results] == [text.split()[0] for text in edited]


def test_only_failed_rows_are_tried_again(out):
    for calls in (60, 1):
        proxy = ScriptedProxy(lambda text: error(400) if text == "refund 7" else None)
        assert len(classify(proxy, out).failures) == 1
        assert len(proxy.bodies) == calls
    classify(ScriptedProxy(), out)
    assert read_table(out).columns == ("text", "prediction", *DECISION)


def test_only_an_earlier_output_may_be_replaced(tmp_path, out):
    source, pool = tmp_path / "in.csv", tmp_path / "pool.csv"
    write_table(source, ["text"], [[text] for text in TEXTS])
    write_table(pool, ["text", "label"], [["refund me", "refund"]])
    classify(ScriptedProxy(), out)
    check_output(out, read_table(source), source=source)
    for taken, message in [(source, "the file to be labelled"), (pool, "something else")]:
        with pytest.raises(InputError, match=message):
            check_output(taken, read_table(source), source=source)


@pytest.mark.parametrize(
    ("texts", "same"),
    [
        ([*TEXTS, *(f"new {i}" for i in range(200))], True),
        (["edited", *TEXTS[:5:-1]], True),
        (TEXTS[7:], False),
        ([f"{text} on Tuesday" for text in TEXTS], False),
    ],
)
def test_an_output_is_replaced_only_for_the_same_input(out, texts, same):
    classify(ScriptedProxy(), out)
    table = Table("in.csv", ("text",), [(text,) for text in texts])
    with nullcontext() if same else pytest.raises(InputError, match="labels of other rows"):
        check_output(out, table, source=table)


def test_an_upgrade_reuses_nothing(out):
    interrupt_after_25(out)
    upgraded = ScriptedProxy()
    upgraded.task = upgraded.task | {"release": "99"}
    assert classify(upgraded, out).resumed == 0
