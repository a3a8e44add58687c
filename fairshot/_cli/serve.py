"""`fairshot serve`, and `fairshot explain`, which shows what the proxy would send."""

import json
from typing import Annotated, Any, Literal

from typer import Argument, Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json, progress_bar, say
from fairshot_core.label_sets import NONE


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[int, Option(min=1, help="How many processes serve requests.")] = 1,
    reload: Annotated[
        bool, Option("--reload", help="Pick up edits to the configuration and the pools.")
    ] = False,
    no_auth: Annotated[
        bool,
        Option(
            "--no-auth",
            help="Answer other machines and host names without keys. Every caller is then an "
            "admin, so something else must guard the port.",
        ),
    ] = False,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Option(help="`info` logs every request.")
    ] = "info",
    config: options.ConfigFile = None,
) -> None:
    """Run the proxy. It builds missing indexes first, and reloads on SIGHUP.

    \b
    Example:
      fairshot serve --port 8000
    """
    from fairshot_core.config import find_config
    from fairshot_proxy.server import Server

    server = Server(
        config_path=find_config(config).absolute(),
        host=host,
        port=port,
        workers=workers,
        reload=reload,
        no_auth=no_auth,
        log_level=log_level,
    )
    server.run(progress_bar, _announce)


def _announce(address: str, tasks: list[str]) -> None:
    note(f"Fairshot is listening on {address}")
    for task in tasks:
        note(f'  {task}: base_url = "{address}/tasks/{task}/v1"')


def explain(
    task: options.Task,
    text: Annotated[str, Argument(metavar="TEXT", help="The text to classify.")],
    group: Annotated[
        str | None, Option(metavar="G", help="Its group: `female`, or `gender=f,race=x`.")
    ] = None,
    strategy: Annotated[str | None, Option(metavar="NAME", help="Default: the task's own.")] = None,
    request: options.RequestFile = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Show the shots and the exact prompt for one text. No backend is called.

    It also says when the pool model would answer in the backend's place.

    \b
    Example:
      fairshot explain tickets "I was charged twice" --strategy within --group German
    """
    import asyncio

    from fairshot import _explain
    from fairshot_core.config import load_config

    settings = load_config(config)
    asking = _explain.explain(
        settings,
        task,
        text,
        group=group,
        strategy=strategy,
        request=request,
        progress=progress_bar,
    )
    explanation = asyncio.run(asking)
    if as_json:
        print_json(explanation)
        return
    own = settings.task(task)
    is_own_setup = strategy in (None, own.strategy)
    if alone := explanation["pool_answer"]:
        _print_pool_answer(alone, own.unsure_below)
        if explanation["request"] is None:
            return
        say("A spot check would ask it as follows.\n")
    elif own.ask == "when-unsure" and is_own_setup:
        say("The pool model would not answer this alone, so the backend would be asked.\n")
    _print_shots(explanation, strategy or own.strategy)
    _print_prompt(explanation)
    if own.rule and is_own_setup and not alone:
        say("\nThe task's decision rule may then change the backend's label.")


def _print_pool_answer(answer: dict[str, Any], unsure_below: float | None) -> None:
    from fairshot_evaluator.reports.text import figure, printable

    label, confidence = printable(answer["label"] or NONE), answer["confidence"]
    marked = ", and mark it unsure" * (confidence < (unsure_below or 0))
    say(f'The pool model would answer "{label}" with a confidence of {figure(confidence)}{marked}.')
    say("The reply would need no backend.")


def _print_shots(explanation: dict[str, Any], asked: str) -> None:
    from fairshot_evaluator.reports.document import DataTable
    from fairshot_evaluator.reports.terminal import as_text
    from fairshot_evaluator.reports.text import counted
    from fairshot_selectors.strategies import canonical_strategy, needs_group

    shots, ran = explanation["shots"], explanation["strategy"]
    say(f"Strategy: {ran}, {counted(len(shots), 'shot')}")
    if needs_group(asked) and canonical_strategy(asked) != ran:
        say(f"{asked} needs a group that the pool has. Name one with --group.")
    if shots:
        rows = [
            [shot["id"], shot["label"] or NONE, ", ".join(shot["groups"].values()) or "-"]
            for shot in shots
        ]
        out.print(as_text([DataTable.plain(["Shot", "Label", "Group"], rows)], out.width))


def _print_prompt(explanation: dict[str, Any]) -> None:
    from fairshot_evaluator.reports.text import printable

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
