"""Whether a task can have a decision rule, and whether the one that it has still fits."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairshot_core.errors import ConfigError
from fairshot_core.names import text_key
from fairshot_core.records import Example
from fairshot_evaluator.replay.replayer import Replayer
from fairshot_evaluator.tuning.options import Options
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.wire import WIRES
from fairshot_selectors.decision.rule import Rule, read_rule

_REQUESTS_CHECKED = 20

log = logging.getLogger(__name__)


def sees_bare_texts(setup: Setup, replayer: Replayer, examples: Sequence[Example]) -> bool:
    """Whether the proxy finds each row's own text in its request, with no other words."""
    for example in examples[:_REQUESTS_CHECKED]:
        route, body = replayer.request(example)
        wire = next(it for it in WIRES.values() if route == f"/{it.path}")
        message = wire.user_text(body) or ""
        if text_key(setup.text_in(message) or message) != text_key(example.text):
            return False
    return True


def without_rule(options: Options) -> Options:
    problem = (
        "The request puts words around the text, which a decision rule would take for part of it. "
        "Give the task a `match` with those words."
    )
    if options.rule:
        raise ConfigError(problem)
    if options.rule is None:
        log.warning(f"No rule is tried. {problem}")
    return replace(options, rule=False)


def valid_rule(path: Path | None, answers_hash: str) -> Rule | None:
    if path is None:
        return None
    try:
        if (rule := read_rule(path)).setup == answers_hash:
            return rule
    except ConfigError:
        pass
    log.warning(f"The rule {path} no longer fits the task, so the search starts without it.")
    return None
