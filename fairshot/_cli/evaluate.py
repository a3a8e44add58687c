"""`fairshot eval`, and what the other commands that replay or score share with it."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fairshot._cli import options
from fairshot._cli.console import note, out, progress_bar, say
from fairshot_core.errors import ConfigError

if TYPE_CHECKING:
    from fairshot._runs import Target
    from fairshot_evaluator.results import Evaluation

Url = Annotated[
    str | None,
    Option("--url", metavar="URL", help="A running proxy. Default: run one in this process."),
]
ApiKeyEnv = Annotated[
    str | None,
    Option(
        "--api-key-env",
        metavar="NAME",
        help="The variable that holds the proxy's admin key. Default: FAIRSHOT_ADMIN_KEYS.",
    ),
]
RequestFile = Annotated[
    Path | None,
    Option("--request", metavar="FILE", help="Your application's JSON request, with {text} in it."),
]
Concurrency = Annotated[
    int | None,
    Option("--concurrency", metavar="N", min=1, max=1024, help="Requests at a time. Default: 16."),
]


def evaluate(
    task: options.Task,
    file: Annotated[
        Path | None, Argument(metavar="FILE", help="Labelled texts. Default: the task's pool.")
    ] = None,
    strategies: Annotated[
        list[str] | None,
        Option(
            "--strategy",
            metavar="NAME",
            help="Repeat for several, or say `all`. Default: the task's own.",
        ),
    ] = None,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="Replay a random sample of N rows.")
    ] = None,
    seed: Annotated[
        int | None,
        Option(
            metavar="N", min=0, help="For the sample, shots and intervals. Default: the task's."
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Where to save. Default: a new folder in STATE/runs."),
    ] = None,
    url: Url = None,
    api_key_env: ApiKeyEnv = None,
    request: RequestFile = None,
    concurrency: Concurrency = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    group_columns: options.GroupColumns = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Replay labelled texts through the proxy, and report F1 and recall by group.

    A row is never among its own shots. Exits 1 if any row failed.

    \b
      fairshot eval tickets test.csv
      fairshot eval tickets test.csv --strategy zero-shot --strategy similarity
      fairshot eval tickets test.csv --url http://127.0.0.1:8000 --json
    """
    import asyncio

    from fairshot import _runs

    running = _runs.evaluate(
        chosen_target(task, config, url, api_key_env, request, concurrency),
        file,
        strategies=strategies or (),
        columns=options.chosen_columns(text_column, label_column, group_columns),
        limit=limit,
        seed=seed,
        out=folder,
        progress=progress_bar,
    )
    print_evaluation(asyncio.run(running), as_json=as_json)


def print_evaluation(evaluation: "Evaluation", *, as_json: bool = False) -> None:
    """Print the figures, and then exit with 1 if rows failed."""
    from fairshot_evaluator.terminal import render, render_sources

    if as_json:
        print(json.dumps(evaluation.as_json(), indent=2, allow_nan=False), flush=True)
    else:
        out.print(render(evaluation, out.width), soft_wrap=True)
    if evaluation.folder is not None:
        if as_json:
            note(render_sources(evaluation))
        else:
            say(f"\n{render_sources(evaluation)}")
    if failed := evaluation.errors:
        note(f"Incomplete: {failed:,} of the calls failed. Their errors are with the predictions.")
        raise Exit(1)


def chosen_target(
    task: str,
    config: Path | None,
    url: str | None,
    api_key_env: str | None,
    request: Path | None,
    concurrency: int | None,
) -> "Target":
    from fairshot._runs import Target
    from fairshot_core.config import find_config, load_config
    from fairshot_evaluator.replay import DEFAULT_CONCURRENCY

    wanted = url is None or config is not None or find_config().exists()
    return Target(
        task=task,
        config=load_config(config) if wanted else None,
        url=url,
        api_key=_api_key(api_key_env),
        request=request,
        concurrency=concurrency or DEFAULT_CONCURRENCY,
    )


def _api_key(variable: str | None) -> str | None:
    keys = os.environ.get(variable or "FAIRSHOT_ADMIN_KEYS", "").split(",")
    key = next(filter(None, map(str.strip, keys)), None)
    # Neither message names the variable, in case the key itself was typed in its place.
    if key is None and variable is not None:
        raise ConfigError("The variable that --api-key-env names is not set. Put the key in it.")
    if key is not None and not (key.isascii() and key.isprintable()):
        raise ConfigError("The admin key holds a character that HTTP cannot carry. Copy it again.")
    return key
