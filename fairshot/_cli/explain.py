"""`fairshot explain`."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from fairshot._cli import options
from fairshot._cli.console import out, print_json, progress_bar, say
from fairshot._cli.replaying import RequestFile


def explain(
    task: options.Task,
    text: Annotated[str, Argument(metavar="TEXT", help="The text to classify.")],
    group: Annotated[
        str | None, Option(metavar="G", help="Its group: `female`, or `gender=f,race=x`.")
    ] = None,
    strategy: Annotated[str | None, Option(metavar="NAME", help="Default: the task's own.")] = None,
    request: RequestFile = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Show the shots and the exact prompt for one text. No backend is called.

    \b
    Example:
      fairshot explain tickets "I was charged twice" --strategy within --group German
    """
    import asyncio

    from fairshot import _explaining
    from fairshot_core.config import load_config

    settings = load_config(config)
    explaining = _explaining.explain(
        settings,
        task,
        text,
        group=group,
        strategy=strategy,
        request=request,
        progress=progress_bar,
    )
    explanation = asyncio.run(explaining)
    if as_json:
        print_json(explanation)
    else:
        _print_shots(explanation, strategy or settings.task(task).strategy)
        _print_prompt(explanation)
        if settings.task(task).rule and strategy in (None, settings.task(task).strategy):
            say("\nThe task's decision rule may then change the backend's label.")


def _print_shots(explanation: dict[str, Any], asked: str) -> None:
    from fairshot_evaluator.terminal.layout import table
    from fairshot_evaluator.wording import counted
    from fairshot_selectors.strategies import canonical_strategy, needs_group

    shots, ran = explanation["shots"], explanation["strategy"]
    say(f"Strategy: {ran}, {counted(len(shots), 'shot')}")
    if needs_group(asked) and canonical_strategy(asked) != ran:
        say(f"{asked} needs a group that the pool has. Name one with --group.")
    if shots:
        rows = [[it["id"], it["label"], ", ".join(it["groups"].values()) or "-"] for it in shots]
        say("\n".join(table([["Shot", "Label", "Group"], *rows], out.width)))


def _print_prompt(explanation: dict[str, Any]) -> None:
    from fairshot_evaluator.terminal.layout import printable

    body = explanation["request"]
    say(f"\nPrompt for {body['model']}, about {explanation['prompt_tokens']:,} tokens:")
    turns = body.get("messages") or body.get("input") or [{"content": body.get("prompt")}]
    if body.get("instructions"):
        turns = [{"role": "instructions", "content": body["instructions"]}, *turns]
    for turn in turns:
        content = turn.get("content")
        if not isinstance(content, str):
            rest = {key: value for key, value in turn.items() if key != "role"}
            content = json.dumps(rest, ensure_ascii=False)
        say(f"\n[{turn.get('role') or turn.get('type') or 'prompt'}]")
        say("\n".join(map(printable, content.split("\n"))))
