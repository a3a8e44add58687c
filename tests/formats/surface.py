"""Facts about the public interface, one a line. Run as a module, it lists them.

A program may rely on each, so none may go. Those that start with `requires` are the other way
round: none may come, for anything that existed.
"""

import dataclasses
import inspect
from collections import defaultdict
from datetime import timedelta
from enum import EnumType
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import typer

import fairshot
from fairshot._cli.main import COMMANDS, build_app
from fairshot_core.config import BackendConfig, Columns, Config, Limits, TaskConfig
from fairshot_evaluator.annotation.study import DemographicQuestion, StudySettings
from fairshot_selectors.strategies import ALIASES, BUILT_IN

_SECTIONS = {
    "fairshot.toml": Config,
    "[limits]": Limits,
    "[backends]": BackendConfig,
    "[tasks]": TaskConfig,
    "[tasks.columns]": Columns,
    "study.toml": StudySettings,
    "[[demographics]]": DemographicQuestion,
}
_MADE_BY_FAIRSHOT = ("Classification", "Evaluation", "FairshotError", "Pool", "Strategy")
_KINDS = {bool: "a switch", int: "a whole number", float: "a number"}
_PLAIN = str | int | float | tuple | None


def current():
    facts = {"strategy": {f"may be {name}" for name in (*BUILT_IN, *ALIASES)}}
    for name in fairshot.__all__:
        facts |= _of_export(name, getattr(fairshot, name))
    facts |= _of_command("fairshot", typer.main.get_command(build_app(COMMANDS)))
    return facts | {name: set(_of_section(model)) for name, model in _SECTIONS.items()}


def recorded(release):
    facts = defaultdict(set)
    for line in Path(__file__).with_name(f"surface-{release}.txt").read_text("utf-8").splitlines():
        owner, _, fact = line.partition(": ")
        facts[owner].add(fact)
    return dict(facts)


def broken(before, now):
    """What a program that was written against `before` would miss, or fail to give."""
    for owner, facts in before.items():
        present = now.get(owner, set())
        yield from (f"{owner} no longer {it}" for it in facts - present if not _is_demand(it))
        yield from (f"{owner} now {it}" for it in present - facts if _is_demand(it))


def _is_demand(fact):
    return fact.startswith("requires ")


def _of_export(name, thing):
    owner = f"fairshot.{name}"
    facts = {owner: {"exists"}}
    if name not in _MADE_BY_FAIRSHOT:
        facts[owner] |= set(_of_signature(thing))
    if inspect.isclass(thing):
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        members = {it for it in vars(thing) if not it.startswith("_")} | {it.name for it in fields}
        facts[owner] |= {f"has {it}" for it in members}
        facts[owner] |= {f"requires {it}" for it in getattr(thing, "__abstractmethods__", ())}
        for member in sorted(members):
            if inspect.isfunction(method := getattr(thing, member, None)):
                facts[f"{owner}.{member}"] = {"exists", *_of_signature(method)}
    return facts


def _of_signature(function):
    parameters = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    for position, it in enumerate(parameters, 1):
        yield f"takes {it.name}"
        if it.kind is not it.KEYWORD_ONLY:
            yield f"takes {it.name} in place {position}"
        if it.default is it.empty:
            yield f"requires {it.name}"
        elif isinstance(it.default, _PLAIN):
            yield f"defaults {it.name} to {it.default!r}"
        yield from (f"lets {it.name} be {choice!r}" for choice in _choices(it.annotation))


def _of_command(name, command):
    facts = {name: {"exists"}}
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    hints = get_type_hints(inspect.unwrap(command.callback))
    for it in command.params:
        if it in arguments:
            flags = [f"argument {arguments.index(it) + 1}"]
        else:
            flags = [*it.opts, *it.secondary_opts]
        hint = hints[it.name]
        kind = " or ".join(word for kind, word in _KINDS.items() if kind in _parts(hint)) or "text"
        facts[name] |= {f"takes {flag} as {kind}" for flag in flags}
        facts[name] |= {f"lets {flags[0]} be {one!r}" for one in _choices(hint)}
        if it.multiple or it.nargs == -1:
            facts[name].add(f"repeats {flags[0]}")
        if it.required:
            facts[name].add(f"requires {flags[0]}")
        elif it.default is not None and it.default is not False:
            facts[name].add(f"defaults {flags[0]} to {it.default}")
    if hasattr(command, "list_commands"):
        for word in command.list_commands(None):
            facts |= _of_command(f"{name} {word}", command.get_command(None, word))
    return facts


def _of_section(model):
    """A set-up's hash leaves defaults out, so a new default would change prompts unnoticed."""
    for key, field in model.model_fields.items():
        yield f"takes {key}"
        if field.is_required():
            yield f"requires {key}"
        elif isinstance(field.default, _PLAIN | Path | timedelta) and key != "demographics":
            yield f"defaults {key} to {field.default}"
        yield from (f"lets {key} be {choice!r}" for choice in _choices(field.annotation))


def _choices(annotation):
    for part in _parts(annotation):
        if get_origin(part) is Literal:
            yield from get_args(part)
        elif isinstance(part, EnumType):
            yield from (it.value for it in part)


def _parts(annotation):
    return [annotation, *(part for inner in get_args(annotation) for part in _parts(inner))]


if __name__ == "__main__":
    for owner, facts in current().items():
        print(*(f"{owner}: {fact}" for fact in sorted(facts)), sep="\n")
