"""The checks in benchmarks/overhead can fail."""

import logging

import pytest
from support.proxy import running, write_config
from support.upstream import Upstream

from benchmarks.harness.wrk import Load, LoadError
from benchmarks.overhead.measuring import check_no_warning, check_none_starved, sound_rows
from fairshot_proxy import logs
from fairshot_selectors.selector import ShotSelector


def test_only_rows_of_the_work_that_is_claimed_count(tmp_path, monkeypatch):
    with Upstream() as upstream, running(write_config(tmp_path, upstream.url)) as proxy:
        for text in ("one", "two", "two"):
            proxy.account(text)
        assert proxy.account(headers={"cache-control": "no-store"})["cache"] == "bypass"
        monkeypatch.setattr(ShotSelector, "select", None)
        assert proxy.account("three")["shots"] == []
    assert [sound_rows(tmp_path, hits=hits) for hits in (False, True)] == [2, 1]


def test_a_warning_about_a_request_gives_no_figure(capsys):
    def line(level, request_id):
        outer = logs.request_id.set(lambda: request_id)
        logs._json_lines.write(0, level, "An answer was not cached.", {})
        logs.request_id.reset(outer)
        return capsys.readouterr().err

    check_no_warning(line(logging.WARNING, None) + line(logging.INFO, "fs-1"))
    with pytest.raises(LoadError, match="not cached"):
        check_no_warning(line(logging.WARNING, "fs-1"))


def test_connections_that_are_never_answered_give_no_figure():
    # In 16 s, a connection whose requests take 1.05 s has 15 replies.
    check_none_starved(Load(replies=15 * 1000, seconds=16, p50=1.05, p99=1.1), 1000)
    with pytest.raises(LoadError, match="got none"):
        check_none_starved(Load(replies=15 * 800, seconds=16, p50=1.05, p99=1.1), 1000)
