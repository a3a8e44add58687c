"""`fairshot init`."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias
from urllib.parse import urlsplit

import tomlkit
from tomlkit.items import InlineTable
from tomlkit.items import Table as TomlTable
from typer import Argument, Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json, progress_bar, say
from fairshot._cli.evaluate import print_evaluation
from fairshot._cli.options import ConfigFile, Json, run_resumable
from fairshot_core.config import EMBEDDED_MODEL, EXAMPLE_MODEL, Columns
from fairshot_core.errors import ConfigError, InputError

if TYPE_CHECKING:
    from fairshot_core.config import Config, TaskConfig
    from fairshot_core.records import Dataset, Example
    from fairshot_core.tables import Table


_Step: TypeAlias = tuple[str, list[str | Path]]

_KEY_VARIABLES = {"api.openai.com": "OPENAI_API_KEY"}

log = logging.getLogger(__name__)


def init(
    pool: Annotated[Path, Option(metavar="FILE", help="Your labelled texts, in any table format.")],
    task: Annotated[
        str | None, Option(metavar="NAME", help="What to call the task. Default: after the file.")
    ] = None,
    model: Annotated[
        str | None, Option(help="The model to ask. Default: a small one that runs on this machine.")
    ] = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="The model's OpenAI-compatible address.")
    ] = None,
    api_key_env: Annotated[
        str | None, Option(metavar="NAME", help="The environment variable with the model's key.")
    ] = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumns = None,
    config: options.ConfigFile = None,
    force: Annotated[
        bool, Option("--force", help="Replace an existing configuration, and keep it as a backup.")
    ] = False,
) -> None:
    """Write fairshot.toml for a file of labelled texts.

    \b
    Examples:
      fairshot init --pool tickets.xlsx
      fairshot init --pool train.csv --model llama3.2 --base-url http://localhost:11434/v1
    """
    from fairshot._cli import guidance

    pass
    from fairshot_core.columns import choose_columns, expected_names
    from fairshot_core.config import Config, find_config, validate
    from fairshot_core.datasets import dataset_from
    from fairshot_core.storage import back_up, replacing
    from fairshot_core.tables import read_table

    path = find_config(config)
    if path.exists() and not force:
        raise ConfigError(
            f"{path} already exists. Add a [tasks.NAME] section to it with `pool = ...`, "
            "write another file with --config, or replace it with --force."
        )
    if path.resolve() == pool.resolve():
        raise ConfigError(f"The configuration would replace the pool, {pool}. Change --config.")
    name = guidance.task_name(pool) if task is None else task
    backend = _backend(model, base_url, api_key_env)
    settings = {"tasks": {name: {"pool": pool}}, "backends": {"main": backend} if backend else {}}
    defaults = validate(Config, settings, source="The options").task(name)

    named = options.chosen_columns(text_column, label_column, group_column)
    table = read_table(pool, expected=expected_names(named))
    columns = choose_columns(table, named)
    dataset = dataset_from(table, columns=columns)
    _check_labels(dataset)
    text = starter_config(
        name, guidance.path_from(path, pool), columns, backend, _instruction(table)
    )
    is_lost = path.is_file() and path.read_bytes().replace(b"\r\n", b"\n") != text.encode()
    backup = back_up(path) if is_lost else None
    with replacing(path, private=False) as scratch:
        scratch.write_text(text, encoding="utf-8")

    say(f"Wrote {path}, with the task {name!r}.")
    if backup:
        say(f"The file that was there is now {backup}.")
    _say_pool(dataset)
    guidance.say_columns(table, columns, named)
    guidance.warn_of_thin_groups(
        dataset.examples, dataset.attributes, dataset.source, defaults.min_support
    )
    if (variable := backend.get("api_key_env")) and not os.environ.get(variable):
        log.warning(f"Set the environment variable {variable} to your key before you go on.")
    elif base_url and not variable:
        say(f"No key is sent to {_host(base_url)}. If it needs one, see [backends.main] in {path}.")
    where = guidance.config_flag(path)
    serve: _Step = ("Serve it to your application", ["serve", *where])
    guidance.say_next([_first_step(name, pool, dataset, where), serve])


def _backend(model: str | None, base_url: str | None, api_key_env: str | None) -> dict[str, str]:
    if model is None and (base_url or api_key_env):
        flag = "--base-url" if base_url else "--api-key-env"
        raise ConfigError(f"{flag} needs --model, the name of the model to ask there.")
    if base_url and not api_key_env:
        api_key_env = _KEY_VARIABLES.get(_host(base_url))
    settings = {"model": model, "base_url": base_url, "api_key_env": api_key_env}
    return {key: value for key, value in settings.items() if value is not None}


def _host(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:  # The configuration's own check words this one.
        return ""


def _instruction(table: "Table") -> str | None:
    """Left to itself, a model would take `accept` for harmless, even under the label "toxic"."""
    from fairshot_core.tables.exports import ACCEPT_MEANS

    position = table.find(ACCEPT_MEANS)
    label = "" if position is None else max(row[position] for row in table.rows)
    if not label:
        return None
    return f"Does the label '{label}' apply to the text? Answer accept if so, and reject if not."


def _check_labels(pool: "Dataset") -> None:
    if len(pool.labels) < 2:
        raise InputError(
            f"Every row of {pool.source} has the label {pool.labels[0][:60]!r}, and a task needs "
            "at least two. Add rows with another, or name another column with --label-column."
        )
    if len(pool.labels) > max(20, len(pool.examples) / 2):
        log.warning(
            f"{pool.source} has {len(pool.labels):,} labels in {len(pool.examples):,} rows. "
            "If that is the wrong column, name the right one with --label-column."
        )


def _say_pool(pool: "Dataset") -> None:
    from fairshot_core.columns import listed

    say(
        f"Pool: {pool.source}, {len(pool.examples):,} rows, "
        f"{len(pool.labels):,} labels ({listed(pool.labels, 10)})."
    )


def _first_step(task: str, pool: Path, dataset: "Dataset", config: list[str | Path]) -> _Step:
    from fairshot._cli import guidance

    test = pool.with_stem("test")
    if pool.stem == "train" and test.is_file():
        return "Measure it on the test file", ["eval", task, test, *config]
    purpose = "Measure it on the pool, each row left out of its own shots"
    return purpose, ["eval", task, *guidance.limit_flag(len(dataset.examples)), *config]


def starter_config(
    task: str, pool: str, columns: Columns, backend: Mapping[str, str], instruction: str | None
) -> str:
    document = tomlkit.document()
    document.add(tomlkit.comment("Fairshot's settings. Paths are relative to this file."))
    document["version"] = 1
    document.add(tomlkit.nl())
    if backend:
        main = tomlkit.table()
        main.update(backend)
        if "base_url" in backend and "api_key_env" not in backend:
            for line in (
                "No key is sent to this address. If it needs one, set one of these:",
                'api_key_env = "NAME"  # the environment variable that holds the key',
                "forward_key = true  # pass on each caller's own key",
            ):
                main.add(tomlkit.comment(line))
        document["backends"] = {"main": main}
    else:
        for line in (
            f"With no backend, {EMBEDDED_MODEL} runs on this machine. To use another model:",
            "[backends.main]",
            f'model = "{EXAMPLE_MODEL}"',
            'base_url = "https://api.openai.com/v1"',
            'api_key_env = "OPENAI_API_KEY"',
        ):
            document.add(tomlkit.comment(line))
    document["tasks"] = {task: _task(pool, columns, instruction)}
    return tomlkit.dumps(document)


def _task(pool: str, columns: Columns, instruction: str | None) -> TomlTable:
    task = tomlkit.table()
    settings = (
        ("pool", pool, "the labelled examples that shots are picked from"),
        ("columns", columns_setting(columns), "the file's own names"),
        ("instruction", instruction, "what the labels mean"),
        ("strategy", "similarity", "compare them with `fairshot eval TASK --strategy all`"),
        ("k", 10, "shots in each prompt"),
        ("reply", "label", 'answer with the bare label; "original" keeps the model\'s words'),
    )
    for key, value, comment in settings:
        if value:
            task[key] = tomlkit.item(value).comment(comment)
    return task


def columns_setting(columns: Columns) -> InlineTable:
    mapping = tomlkit.inline_table()
    for role, name in columns.model_dump(exclude_none=True).items():
        mapping[role] = name[0] if role == "group" and len(name) == 1 else name
    return mapping


def index(
    task: Annotated[
        str | None, Argument(metavar="TASK", help="A task in fairshot.toml. Default: all.")
    ] = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Build or update indexes, and count each pool's rows by label and group.

    Only new and edited texts are embedded, and none where retrieval is lexical.

    \b
    Example:
      fairshot index moderation
    """
    from fairshot._config import config_with_tasks

    settings = config_with_tasks(config)
    names = list(settings.tasks) if task is None else [task]
    # Every mistake is reported before the first slow build.
    pools = {name: _checked_pool(settings, name) for name in names}
    summaries = []
    for name, pool in pools.items():
        summaries.append(_update(settings, name, pool))
        if not as_json:
            _print_summary(summaries[-1])
    if as_json:
        print_json({"tasks": summaries})


def _checked_pool(settings: "Config", name: str) -> "Dataset":
    from fairshot_core.datasets import read_task_file
    from fairshot_selectors.strategies import canonical_strategy

    task = settings.task(name)
    try:
        canonical_strategy(task.strategy)
    except ConfigError as error:
        raise ConfigError(f"tasks.{name}.strategy: {error}") from error
    return read_task_file(task)


def _update(settings: "Config", name: str, pool: "Dataset") -> dict[str, Any]:
    from fairshot_selectors.embedders import find_embedder
    from fairshot_selectors.index import PoolIndex

    task = settings.task(name)
    update = None
    if _needs_vectors(task):
        update = PoolIndex(
            pool,
            embedder=find_embedder(task.embedder),
            folder=settings.state / "indexes",
            progress=lambda description, total: progress_bar(f"{name}: {description}", total),
        ).update()

    return {
        "name": name,
        "embedder": task.embedder,
        "rows": len(pool.examples),
        "embedded": update.embedded if update else 0,
        "reused": update.reused if update else 0,
        "labels": _by_label(pool, pool.examples),
        "attributes": {attribute: _by_group(pool, attribute) for attribute in pool.attributes},
    }


def _needs_vectors(task: "TaskConfig") -> bool:
    """Lexical retrieval needs none, but a strategy that clusters the pool or a rule still does."""
    from fairshot_selectors.strategies import load_strategy, retrieves

    clusters = load_strategy(task.strategy).uses_index and not retrieves(task.strategy)
    return task.retrieval != "lexical" or clusters or task.rule is not None


def _by_label(pool: "Dataset", examples: "Iterable[Example]") -> dict[str, int]:
    counts = Counter(example.label for example in examples)
    return {label: counts[label] for label in pool.labels}


def _by_group(pool: "Dataset", attribute: str) -> dict[str, Any]:
    members: dict[str | None, list[Example]] = defaultdict(list)
    for example in pool.examples:
        members[example.groups.get(attribute)].append(example)
    return {
        "groups": {it: _by_label(pool, members[it]) for it in sorted(filter(None, members))},
        "no_group": _by_label(pool, members[None]),
    }


def _print_summary(summary: dict[str, Any]) -> None:
    work = f"{summary['embedded']:,} embedded and {summary['reused']:,} reused"
    if not summary["embedded"] + summary["reused"]:
        work = "and lexical retrieval needs no saved index"
    say(f"{summary['name']}: {summary['rows']:,} rows, {work}.")
    if not summary["attributes"]:
        _print_table("label", [("rows", summary["labels"])])
    for attribute, counts in summary["attributes"].items():
        columns = list(counts["groups"].items())
        if any(counts["no_group"].values()):
            columns.append(("(none)", counts["no_group"]))
        _print_table(f"label × {attribute}", [*columns, ("all", summary["labels"])])


def _print_table(corner: str, columns: list[tuple[str, dict[str, int]]]) -> None:
    from fairshot_evaluator.reports.terminal import table

    names, counts = zip(*columns, strict=True)
    rows = [
        [corner, *names],
        *([label, *(f"{column[label]:,}" for column in counts)] for label in counts[0]),
        ["all", *(f"{sum(column.values()):,}" for column in counts)],
    ]
    say("\n".join([*table(rows, out.width), ""]))


_TASK = "tickets"
_FILES = ("fairshot.toml", "pool.csv", "test.csv", "README.md")


def demo(
    folder: Annotated[
        Path, Option("--out", metavar="DIR", help="Where the demo's files go.")
    ] = Path("fairshot-demo"),
    as_json: options.Json = False,
) -> None:
    """Classify bundled support tickets with the embedded model, without and with shots.

    The first run downloads two models, about 1 GB. No key is needed.

    \b
    Example:
      fairshot demo
    """
    from fairshot import _evaluating
    from fairshot._target import Target
    from fairshot_core.config import load_config
    from fairshot_evaluator.sweeping.sweeps import Sweep

    _unpack(folder)
    note(
        f"Replaying the support tickets in {folder / 'test.csv'} through the proxy: first with no "
        "examples in the prompt, then with the 10 most similar ones from pool.csv."
    )
    running = _evaluating.evaluate(
        Target(task=_TASK, config=load_config(folder)),
        _evaluating.Job(
            file=folder / "test.csv", sweep=Sweep(strategies=["zero-shot", "similarity"])
        ),
        progress_bar,
    )
    print_evaluation(run_resumable(running), as_json=as_json)
    if not as_json:
        _say_what_next(folder)


def _unpack(folder: Path) -> None:
    """Write the files that are missing. One that is there may have been edited, and is kept."""
    from fairshot_core.storage import replacing

    for name in _FILES:
        if not (folder / name).exists():
            with replacing(folder / name) as scratch:
                scratch.write_bytes((files("fairshot") / "demo_data" / name).read_bytes())


def _say_what_next(folder: Path) -> None:
    from fairshot._cli.guidance import say_next

    say(
        "\nThe tickets are model-written and model-labelled. These figures show the workflow, "
        "and say nothing about quality or fairness."
    )
    config: list[str | Path] = ["--config", folder]
    say_next(
        [
            ("See the prompt behind an answer", ["explain", _TASK, "I was charged twice", *config]),
            ("Start on your own labelled texts", ["init", "--pool", "YOUR_FILE.csv"]),
            ("Serve the demo's task", ["serve", *config]),
        ]
    )
    say(
        "  Then call it from any OpenAI client:\n"
        f'    client = OpenAI(base_url="http://127.0.0.1:8000/tasks/{_TASK}/v1", api_key="unused")'
    )
