"""Rows for a ledger, without a proxy to make them."""

import itertools
import time

import pytest

from fairshot_proxy.ledger.records import Feedback, Prediction

BOTH_DATABASES = ["sqlite", pytest.param("postgres", marks=pytest.mark.services)]

_numbers = itertools.count()


def use_database(request, monkeypatch):
    """For a fixture with `params=BOTH_DATABASES`: points every configuration at the one in turn."""
    if request.param == "postgres":
        monkeypatch.setenv("FAIRSHOT_LEDGER_URL", request.getfixturevalue("postgres").url)
    return request.param


def prediction(**fields):
    """Made now, for a text of its own."""
    number = next(_numbers)
    defaults = {
        "id": f"fs-{number:060x}",
        "time": time.time(),
        "task": "tickets",
        "setup": "5c1e0b7a9d3f2e41",
        "strategy": "random",
        "backend": "main",
        "outcome": "ok",
        "label": "billing",
        "groups": {},
        "shots": ["b1", "r2"],
        "cache": "miss",
        "cache_key": None,
        "prompt_tokens": 900,
        "completion_tokens": 2,
        "saved_prompt_tokens": 0,
        "saved_completion_tokens": 0,
        "text_hash": f"{number:032x}",
        "text": None,
        "reference": None,
    }
    return Prediction(**defaults | fields)


def label(row, gold, **fields):
    """Feedback for `row`, by its id."""
    defaults = {"subject": row.id, "time": time.time(), "task": row.task, "label": gold}
    return Feedback(**defaults | fields)
