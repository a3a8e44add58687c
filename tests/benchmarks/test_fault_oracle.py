"""The checks in benchmarks/faults can fail."""

import json
from dataclasses import replace

import pytest

from benchmarks.faults import replies, texts
from benchmarks.faults.books import Answered, Books, Sample, Stored
from benchmarks.faults.findings import Findings
from benchmarks.faults.flatness import Growth
from benchmarks.faults.replies import Reply, Request, judge

# Two texts with the same label: only the rest of the answer tells them apart.
MINE, THEIRS = [it for it in texts.POPULAR if texts.label_for(it) == "billing"][:2]
HEADERS = {"x-fairshot-id": "fs-1"}


def reply_to(text, *, stream=False, label="billing", reply_id="fs-1"):
    choice = {"delta" if stream else "message": {"content": texts.answer_to(text)}}
    account = {"label": label, "cache": "hit", "shots": []}
    body = json.dumps({"id": reply_id, "choices": [choice], "fairshot": account})
    return Reply(200, HEADERS, (f"data: {body}\n\ndata: [DONE]\n\n" if stream else body).encode())


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("passthrough", [False, True])
def test_another_callers_answer_is_caught(stream, passthrough):
    request = Request(MINE, passthrough=passthrough, stream=stream)

    assert not judge(request, reply_to(MINE, stream=stream)).troubles
    assert judge(request, reply_to(THEIRS, stream=stream)).troubles == {replies.WRONG_ANSWER}


def test_a_wrong_label_or_id_is_caught():
    assert judge(Request(MINE), reply_to(MINE, label="refund")).troubles == {replies.WRONG_ANSWER}
    assert judge(Request(MINE), reply_to(MINE, reply_id="fs-2")).troubles == {replies.WRONG_ID}
    books = Books()
    assert [books.is_new("fs-1"), books.is_new("fs-1")] == [True, False]


def test_a_stream_that_just_stops_is_caught():
    whole = reply_to(MINE, stream=True)
    stopped = replace(whole, body=whole.body.removesuffix(b"data: [DONE]\n\n"))

    assert judge(Request(MINE, stream=True), stopped).troubles == {replies.GARBLED}


@pytest.mark.parametrize(
    ("body", "trouble"),
    [
        (b'{"error": {"message": "m", "type": "t", "code": "backend_timeout"}}', "backend_timeout"),
        (b'{"error": {"message": "m", "type": "t", "code": "overloaded"}}', "malformed error"),
        (b'{"detail": "Oops"}', "malformed error"),
        (b"Internal Server Error", "malformed error"),
    ],
    ids=["clean", "no Retry-After", "another shape", "no JSON"],
)
def test_an_error_must_have_openais_shape(body, trouble):
    assert judge(Request(MINE), Reply(503, HEADERS, body)).troubles == {trouble}


def test_only_the_faults_own_troubles_are_excused():
    findings = Findings("Redis restarts", excused=["cache_failed"])
    findings.take(["cache_failed"], (), failed=False)
    findings.take(["backend_timeout"], ["backend_timeout"], failed=True)
    assert not findings.problems

    findings.take([replies.WRONG_ANSWER], (), failed=True)
    findings.take([], ["limit_exceeded"], failed=False)
    assert list(findings.problems) == ["wrong answer", "an answer in place of limit_exceeded"]


def balanced():
    """Two replies said `billing`. The feedback agrees with one."""
    feedback = {"fs-1": "billing", "fs-2": "refund"}
    answered = {"fs-1": Answered(MINE, "north", 0), "fs-2": Answered(THEIRS, "north", 0)}
    stored = Stored({"fs-1": "billing", "fs-2": "billing"}, dict(feedback))
    return Books(answered=answered, acknowledged=feedback), stored


def gauges(*, unmatched=0, **recalls):
    return [
        Sample("fairshot_group_feedback", {}, len(recalls)),
        Sample("fairshot_group_support", {}, len(recalls)),
        Sample("fairshot_unmatched_feedback", {}, unmatched),
        *(
            Sample("fairshot_group_recall", {"group": "north", "label": label}, recall)
            for label, recall in recalls.items()
        ),
    ]


def test_lost_feedback_is_caught_even_after_a_crash():
    books, stored = balanced()
    assert books.discrepancies(stored, gauges(billing=1, refund=0)) == []

    del stored.feedback["fs-2"]
    assert books.discrepancies(stored, gauges(billing=1), at_risk=["fs-2"]) == [
        "acknowledged feedback is not in the ledger (1)"
    ]


def test_feedback_that_is_stored_but_miscounted_is_caught():
    books, stored = balanced()

    assert "fairshot_group_feedback adds up to 1, not 2" in books.discrepancies(
        stored, gauges(billing=1)
    )
    assert books.discrepancies(stored, gauges(billing=1, refund=1)) == [
        "the recall of refund in north is 1, not 0"
    ]


def test_only_a_crash_may_take_a_row_and_its_feedback_must_then_show_as_unmatched():
    books, stored = balanced()
    del stored.predictions["fs-2"]

    assert books.discrepancies(stored, gauges(billing=1, unmatched=1), at_risk=["fs-2"]) == []
    assert books.discrepancies(stored, gauges(billing=1)) == [
        "answered requests have no row (1)",
        "fairshot_unmatched_feedback adds up to 0, not 1",
    ]


def test_a_slow_leak_is_not_flat_but_warming_up_and_spikes_are():
    warming = [min(300 + second, 400) + 90 * (second % 15 == 0) for second in range(600)]
    leaking = [reading + second / 30 for second, reading in enumerate(warming)]

    assert Growth.of(warming).is_within(share=0.02)
    assert not Growth.of(leaking).is_within(share=0.02)
