"""The backend that the fixtures were recorded with, and what follows from its answers."""

import csv
import os
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from aiohttp import web
from support.upstream import Upstream

FIRST = Path(__file__).with_name("release-0.1.0")
PERIOD = ("--since", "2025-06-01", "--until", "2025-06-30")
# Its answer to each row of test.csv, given shots. It refuses the last. Without shots: `billing`.
SAID = (
    *("billing", "Billing.", "billing", "refund", "refund", "billing"),
    *("billing", "billing", "Keine Ahnung", "refund", "billing", None),
)


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


TICKETS = rows_of(FIRST / "test.csv")


@contextmanager
def backend():
    """A set-up's hash has the backend's address, so a mock on any port stands in as HTTP proxy.

    After `answers_left` more answers it refuses its key, which stops a run.
    """

    async def handle(received):
        if not upstream.answers_left:
            return web.json_response({"error": {"message": "Wrong key."}}, status=401)
        upstream.answers_left -= 1
        if _answer(received) is None:
            return web.json_response({"error": {"message": "Filtered."}}, status=400)
        return await upstream.answer(received)

    with Upstream() as upstream:
        upstream.says, upstream.handler, upstream.answers_left = _answer, handle, float("inf")
        with patch.dict(os.environ, http_proxy=upstream.origin, no_proxy="127.0.0.1"):
            yield upstream


def _answer(received):
    if not any(message["role"] == "assistant" for message in received.messages):
        return "billing"
    answers = zip(TICKETS, SAID, strict=True)
    return next((said for row, said in answers if row["text"] in received.last_text), "refund")


def assert_figures_of_the_answers(run):
    """By hand, from SAID. The unreadable answer and the failed call are misses."""
    assert (run["n"], run["unparsed"], run["errors"]) == (12, 1, 1)
    # Billing: 5 right, 2 wrongly given, 1 missed. Refund: 3 right, 3 missed.
    assert run["macro_f1"] == pytest.approx((10 / 13 + 6 / 9) / 2)
    assert run["one_minus_gap"] == pytest.approx(2 / 3)
    recalls = {(y, g): it["recall"] for y, row in run["recall"].items() for g, it in row.items()}
    english = {("billing", "en"): 1, ("refund", "en"): 2 / 3}
    assert recalls == pytest.approx(english | {("billing", "de"): 2 / 3, ("refund", "de"): 1 / 3})


def fields_of(document, place=""):
    """The place of every key in a JSON document, as in `.runs[].recall`."""
    if isinstance(document, list):
        return {field for it in document for field in fields_of(it, f"{place}[]")}
    if not isinstance(document, dict):
        return set()
    inner = (fields_of(it, f"{place}.{key}") | {f"{place}.{key}"} for key, it in document.items())
    return set().union(*inner)
