"""The commands that set a project up: `demo`, `init`, `split` and `index`."""

from __future__ import annotations

import csv
import json
import logging
import os
import re
import textwrap
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fairshot._cli import guidance, options
from fairshot._cli.console import note, print_blocks, print_json, progress_bar, say

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from fairshot._demo import DemoResult
    from fairshot._project import LabelledFile
    from fairshot._split import SplitResult
    from fairshot_core.records import Dataset
    from fairshot_evaluator.runs.results import Run

_MAX_TABLE_ROWS = 40

log = logging.getLogger(__name__)


def demo(
    folder: Annotated[
        Path, Option("--out", metavar="DIR", help="Where the demo's files go.")
    ] = Path("fairshot-demo"),
    as_json: options.Json = False,
) -> None:
    """Measure the embedded model on bundled support tickets, tune it, and measure it again.

    The first run downloads two models, about 1.5 GB. No key is needed.

    \b
    Example:
      fairshot demo
    """
    from fairshot._cli.evaluate import print_evaluation
    from fairshot._demo import run_demo

    note(f"Routing support tickets in three languages. The files are in {folder}.")
    result = options.run_resumable(run_demo(folder, progress_bar))
    if as_json or result.evaluation.errors:
        print_evaluation(result.evaluation, as_json=as_json)
    else:
        _say_demo(result)
        _say_demo_next_steps(folder)


def init(
    pool: Annotated[
        Path | None, Option(metavar="FILE", help="Your labelled texts, in any table format.")
    ] = None,
    labels: Annotated[
        list[str] | None,
        Option(metavar="A,B,C", help="The labels. With these alone, a task starts with no pool."),
    ] = None,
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
    multi_label: options.MultiLabel = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumns = None,
    group_column: options.GroupColumns = None,
    config: options.ConfigFile = None,
    force: Annotated[
        bool,
        Option(
            "--force",
            help="Replace the configuration, or only this task among others, and keep a backup.",
        ),
    ] = False,
) -> None:
    """Write fairshot.toml for labelled texts or a list of labels, or add a task to it.

    It chooses the strategy, the embedder and the retrieval that suit the texts, and calls no
    backend. A task without texts keeps those of its requests for 30 days, to learn from them.

    \b
    Examples:
      fairshot init --pool tickets.xlsx
      fairshot init --labels billing,refund,other --task tickets
      fairshot init --labels hate,spam,violence --multi-label --task posts
      fairshot init --pool train.csv --model llama3.2 --base-url http://localhost:11434/v1
    """
    from fairshot._project import RETENTION_DAYS, backend_settings, host_of, init_config
    from fairshot._start import moderation_labels, yes_and_no
    from fairshot_core.columns import listed
    from fairshot_core.config import find_config
    from fairshot_core.errors import ConfigError

    path = find_config(config)
    named = options.chosen_columns(text_column, label_column, group_column)
    if pool is None and (not labels or named.model_dump(exclude_none=True)):
        raise ConfigError(
            "Name your labelled texts with --pool FILE. If you have none, give only --labels A,B,C."
        )
    name = task if task is not None else guidance.task_name(pool or Path())
    backend = backend_settings(model, base_url, api_key_env)
    result = options.with_kind(
        lambda several: init_config(
            path,
            task=name,
            pool=pool,
            labels=_listed_labels(labels) if labels else None,
            named=named,
            backend=backend,
            force=force,
            progress=progress_bar,
            multi_label=several,
        ),
        multi_label,
    )

    beside = f", beside {listed(result.other_tasks, 5)}" if result.other_tasks else ""
    say(f"Wrote {path}, with the task {name!r}{beside}.")
    if result.backend and not backend:
        say(f"It asks the backend {result.backend!r}.")
    if result.backup:
        say(f"The file that was there is now {result.backup}.")
    names = f"{len(result.labels):,} labels ({listed(result.labels, 10)})"
    if file := result.pool:
        say(f"Pool: {file.dataset.source}, {len(file.dataset.examples):,} rows, {names}.")
        _say_columns(file)
        say(f"Start: {'; '.join(result.reasons)}.")
    else:
        say(f"It has {names} and no pool yet, so it serves zero-shot.")
        say(
            f"It keeps the text of every request for {RETENTION_DAYS} days, so that you can review "
            f"it. To change that, edit `store_text` and `retention` in {path}."
        )
    if not (file and file.dataset.attributes):
        say(
            "With no group column, it measures recall by each text's language, script and length "
            "(`derive`). Those are no demographics."
        )
    if result.multi_label:
        _say_label_sets(file.dataset if file else None)
    if flagged := moderation_labels(result.labels):
        say(
            "To answer /v1/moderations too, name the labels that flag a text in the task, as in: "
            f"flag = {json.dumps(flagged, ensure_ascii=False)}"
        )
    if result.instruction:
        say(f"It asks: {result.instruction} To ask better, edit `instruction` in {path}.")
    elif yes_and_no(result.labels):
        log.warning(f"The labels do not say what is asked. Set the task's `instruction` in {path}.")
    if file:
        _warn_of_thin_groups(file.dataset, result.min_support)
    if (variable := backend.get("api_key_env")) and not os.environ.get(variable):
        log.warning(f"Set the environment variable {variable} to your key before you go on.")
    elif base_url and not variable:
        host = host_of(base_url)
        say(
            f"No key is sent to {host}. If it needs one, see [backends.{result.backend}] in {path}."
        )
    if pool and file:
        guidance.say_next(_steps_after_init(name, pool, file.dataset, path))
    else:
        guidance.say_next(_steps_to_learn(name, path))


def split(
    file: Annotated[Path, Argument(metavar="FILE", help="Your labelled texts.")],
    folder: Annotated[
        Path, Option("--out", metavar="DIR", help="The folder for the new files.")
    ] = Path(),
    dev: Annotated[float, Option(metavar="SHARE", help="The share of rows for dev, or 0.")] = 0.2,
    test: Annotated[float, Option(metavar="SHARE", help="The share of rows for test.")] = 0.2,
    seed: Annotated[int, Option(help="Another seed gives another split.")] = 0,
    multi_label: options.MultiLabel = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumns = None,
    group_column: options.GroupColumns = None,
    config: options.ConfigFile = None,
    force: Annotated[
        bool, Option("--force", help="Replace an earlier split. Edited files are kept as backups.")
    ] = False,
) -> None:
    """Split a labelled file into train, dev and test files.

    Each gets its share of every label in every group, and near-duplicates stay together.

    \b
    Example:
      fairshot split tickets.xlsx --out data
    """
    from fairshot._split import UNLABELLED, split_file
    from fairshot_core.config import find_config

    path = find_config(config)
    named = options.chosen_columns(text_column, label_column, group_column)
    result = options.with_kind(
        lambda several: split_file(
            file,
            folder,
            dev=dev,
            test=test,
            seed=seed,
            named=named,
            config=path,
            force=force,
            multi_label=several,
        ),
        multi_label,
    )

    _say_split_counts(result.file.dataset, result.parts, result.paths)
    if result.copies:
        say(f"{result.copies:,} rows are copies or near copies, and each stayed with its like.")
    if UNLABELLED in result.paths:
        lacking = (
            "that have no text or were not labelled"
            if result.task.multi_label
            else "without a text and one label"
        )
        say(f"The rows {lacking} are in {result.paths[UNLABELLED]}.")
    if result.task.input is None:
        _say_columns(result.file)
    _warn_of_thin_test_file(result)
    if result.task_name is None:
        guidance.say_next(_steps_to_new_task(file, result, path))
    else:
        _say_task_changes(result.task_name, result, path)
        guidance.say_next(_measure_and_serve_steps(result.task_name, result.paths["test"], path))


def index(
    task: Annotated[
        str | None, Argument(metavar="TASK", help="A task in fairshot.toml. Default: all.")
    ] = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Build or update indexes and pool models, and count each pool's rows by label and group.

    Only new and edited texts are embedded, and none where retrieval is lexical.

    \b
    Example:
      fairshot index moderation
    """
    from fairshot._config import config_with_tasks
    from fairshot._project import read_checked_pool, update_index

    settings = config_with_tasks(config)
    names = list(settings.tasks) if task is None else [task]
    # Every mistake is reported before the first slow build.
    pools = {name: read_checked_pool(settings, name) for name in names}
    summaries = []
    for name, pool in pools.items():
        summaries.append(update_index(settings, name, pool, progress_bar))
        if not as_json:
            _say_index_summary(summaries[-1])
    if as_json:
        print_json({"tasks": summaries})


def _listed_labels(values: Sequence[str]) -> list[str]:
    """Read `--labels`. It may be repeated, and a label with a comma goes in double quotes."""
    from fairshot_core.errors import ConfigError

    lines = [
        re.sub(r"[\uff0c\u3001\u060c]", ",", line) for each in values for line in each.splitlines()
    ]
    cells = (cell.strip() for row in csv.reader(lines, skipinitialspace=True) for cell in row)
    if len(labels := list(filter(None, cells))) < 2:
        raise ConfigError("--labels needs two labels or more, with commas between them.")
    return labels


def _steps_to_learn(task: str, path: Path) -> list[guidance.Step]:
    config = guidance.config_flag(path)
    served = f"Serve it at http://127.0.0.1:8000/tasks/{task}/v1, and review texts at /dashboard"
    return [
        (served, ["serve", *config]),
        ("Learn from the reviews", ["learn", task, "--write", *config]),
    ]


def _say_demo(result: DemoResult) -> None:
    from fairshot_evaluator.reports.document import DataTable
    from fairshot_evaluator.reports.text import between, percent

    def row(stage: str, run: Run) -> list[str]:
        figures, groups = run.figures, run.figures.first_attribute
        f1 = f"{percent(figures.macro_f1)} ({between(figures.macro_f1_ci)})"
        return [stage, f1, percent(groups.worst_group_recall), percent(groups.one_minus_gap)]

    report = result.evaluation.report
    *before, after = result.evaluation.runs
    stages = ["Before: the model alone", "Before: with shots"]
    rows = [*map(row, stages, before), row("After tuning", after)]
    say(f"\nTuning, on the pool alone, chose: {result.choice}. On {after.figures.n} other tickets:")
    print_blocks([DataTable.plain(["In percent", "Macro-F1 (95%)", "Worst recall", "1-GAP"], rows)])
    say(f"Worst recall is that of the worst-served language. The report is {report}")
    say("The tickets are model-written and model-labelled, and show only the workflow.")


def _say_demo_next_steps(folder: Path) -> None:
    from fairshot._demo import TASK

    config: list[str | Path] = ["--config", folder]
    guidance.say_next(
        [
            ("See the prompt behind an answer", ["explain", TASK, "I was charged twice", *config]),
            (f"Serve it, at http://127.0.0.1:8000/tasks/{TASK}/v1", ["serve", *config]),
            ("Start on your own labelled texts", ["init", "--pool", "YOUR_FILE.csv"]),
        ]
    )


def _say_columns(file: LabelledFile) -> None:
    """Print which columns were taken, and the alternatives to those that were not named."""
    from fairshot_core.columns import listed, possible_groups, possible_labels

    table, columns, named = file.table, file.columns, file.named
    groups = columns.group or (["group"] if table.find("group") is not None else [])
    label = listed(columns.yes_no_columns or [columns.label_column or "label"])
    say(
        f"Columns: text {columns.text or 'text'!r}, label {label}, "
        f"group {listed(groups) or 'none'}."
    )
    if columns.label != named.label and (others := possible_labels(table, columns)):
        flag = guidance.shell_words(["--label-column", others[0]])
        say(
            f"The label could also be in {listed(others, 5)}. "
            f"For that, run this again with: {flag} --force"
        )
    if likely := possible_groups(table, columns):
        words = [word for name in (*groups, likely[0]) for word in ("--group-column", name)]
        flags = guidance.shell_words(words)
        say(
            f"Groups could also come from {listed(likely, 5)}. "
            f"For that, run this again with: {flags} --force"
        )


def _say_label_sets(pool: Dataset | None) -> None:
    counts = ""
    if pool:
        sizes = Counter(min(2, len(pool.label_space.split(row.label))) for row in pool.examples)
        counts = f": {sizes[2]:,} rows have several, and {sizes[0]:,} have none"
    say(f"A text can have any number of labels{counts}.")


def _warn_of_thin_groups(rows: Dataset, min_support: int, alternative: str = "") -> None:
    examples = rows.examples
    for attribute in rows.attributes:
        cells = Counter[tuple[str, str]]()
        for question in rows.answers_by_group(attribute):
            cells.update(question)
        grouped = sum(attribute in example.groups for example in examples)
        thin = sorted((count, *cell) for cell, count in cells.items() if count < min_support)
        coverage = f"{grouped:,} of {len(examples):,} rows in {rows.source} have a {attribute!r}"
        if len({group for _, group in cells}) < 2:
            log.warning(f"{coverage}, in fewer than two groups. You will get F1, but no 1-GAP.")
        elif thin:
            count, label, group = thin[0]
            remedy = "give more rows a group" if grouped < len(examples) else "add rows"
            log.warning(
                f"{coverage}, and {len(thin)} of {len(cells)} label × group cells are under "
                f"{min_support} rows ({label!r} × {group!r} has {count}). F1 is unaffected, but "
                f"these are too thin to measure a gap: {remedy}{alternative}."
            )


def _warn_of_thin_test_file(split: SplitResult) -> None:
    from fairshot_core.columns import listed

    dataset, path = split.file.dataset, split.paths["test"]
    tested = tuple(dataset.examples[at] for at in split.parts["test"])
    in_file, in_test = (
        {label for row in rows for label in dataset.label_space.split(row.label)}
        for rows in (dataset.examples, tested)
    )
    untested = in_file - in_test
    if untested:
        log.warning(f"Too few rows to reach {path}, so not measured: {listed(sorted(untested))}.")
    on_the_pool = (
        ", or make the whole file the pool and run `fairshot eval` with no file, which measures on "
        "every row"
    )
    test = replace(dataset, source=str(path), examples=tested)
    _warn_of_thin_groups(test, split.task.min_support, on_the_pool)


def _say_split_counts(
    dataset: Dataset, parts: Mapping[str, list[int]], paths: Mapping[str, Path]
) -> None:
    """Print the rows in each part, by label and group, or by label where that is too long."""
    from fairshot_evaluator.reports.document import DataTable

    space = dataset.label_space
    for attributes in (dataset.attributes, ()):
        cells = [
            [
                (label, *(example.groups.get(attribute, "") for attribute in attributes))
                for label in space.split(example.label) or [""]
            ]
            for example in dataset.examples
        ]
        lines = sorted({cell for own in cells for cell in own})
        if len(lines) <= _MAX_TABLE_ROWS:
            break
    counts = [
        Counter(cell for at in positions for cell in cells[at]) for positions in parts.values()
    ]
    rows = (
        [*(name or "(none)" for name in cell), *(f"{count[cell]:,}" for count in counts)]
        for cell in lines[:_MAX_TABLE_ROWS]
    )
    more = f"({len(lines) - _MAX_TABLE_ROWS:,} more)" if len(lines) > _MAX_TABLE_ROWS else ""
    print_blocks([DataTable.plain(["label", *attributes, *parts], rows, note=more)])
    written = (f"{paths[part]} ({len(positions):,} rows)" for part, positions in parts.items())
    say(f"\nWrote {', '.join(written)}.")


def _say_task_changes(name: str, split: SplitResult, config: Path) -> None:
    """Print the keys that an existing task needs in order to use the new files."""
    import tomlkit

    from fairshot._project import columns_setting, path_from

    changes: dict[str, object] = {}
    if not split.task.pool or split.task.pool.resolve() != split.paths["train"].resolve():
        say(f"\nThe pool of {name!r} still holds the test rows, so point it at the train file.")
        changes["pool"] = path_from(config, split.paths["train"])
    if split.file.columns != split.task.columns:
        changes["columns"] = columns_setting(split.file.columns)
    if changes:
        say(f"In {config}, under [tasks.{tomlkit.key(name).as_string()}], set:")
        say(textwrap.indent(tomlkit.dumps(changes).rstrip(), "    "))


def _steps_after_init(task: str, pool: Path, dataset: Dataset, config: Path) -> list[guidance.Step]:
    dev, test = (
        path if pool.stem == "train" and path.is_file() else None
        for path in map(pool.with_stem, ("dev", "test"))
    )
    tune = _tune_step(task, dev, config)
    if test:
        return [tune, *_measure_and_serve_steps(task, test, config)]
    limit, where = guidance.limit_flag(len(dataset.examples)), guidance.config_flag(config)
    purpose = "Measure it on the pool, each row left out of its own shots"
    return [tune, (purpose, ["eval", task, *limit, *where]), _serve_step(config)]


def _steps_to_new_task(file: Path, split: SplitResult, config: Path) -> list[guidance.Step]:
    task, columns = guidance.task_name(file), split.file.columns
    named = [("text", columns.text)]
    named += [("label", name) for name in columns.yes_no_columns or [columns.label_column]]
    named += [("group", name) for name in columns.group or ()]
    flags = [word for role, name in named if name for word in (f"--{role}-column", name)]
    flags += ["--multi-label"] * split.task.multi_label
    config = guidance.unused_config(config, task)
    where = guidance.config_flag(config)
    return [
        ("Set up a task", ["init", "--pool", split.paths["train"], "--task", task, *flags, *where]),
        _tune_step(task, split.paths.get("dev"), config),
        *_measure_and_serve_steps(task, split.paths["test"], config),
    ]


def _tune_step(task: str, dev: Path | None, config: Path) -> guidance.Step:
    arguments = ["tune", task, *filter(None, [dev]), "--write", *guidance.config_flag(config)]
    return "Tune it, for accuracy and evenness", arguments


def _measure_and_serve_steps(task: str, test: Path, config: Path) -> list[guidance.Step]:
    where = guidance.config_flag(config)
    return [("Measure it on the test file", ["eval", task, test, *where]), _serve_step(config)]


def _serve_step(config: Path) -> guidance.Step:
    return "Serve it to your application", ["serve", *guidance.config_flag(config)]


def _say_index_summary(summary: dict[str, Any]) -> None:
    work = f"{summary['embedded']:,} embedded and {summary['reused']:,} reused"
    if not summary["embedded"] + summary["reused"]:
        work = "and lexical retrieval needs no saved index"
    say(f"{summary['name']}: {summary['rows']:,} rows, {work}.")
    total = "multi_label" not in summary  # A sum would count a row once for each of its labels.
    if not summary["attributes"]:
        _say_label_counts("label", [("rows", summary["labels"])], total=total)
    for attribute, counts in summary["attributes"].items():
        columns = list(counts["groups"].items())
        if any(counts["no_group"].values()):
            columns.append(("(none)", counts["no_group"]))
        _say_label_counts(
            f"label × {attribute}", [*columns, ("all", summary["labels"])], total=total
        )


def _say_label_counts(
    corner: str, columns: list[tuple[str, dict[str, int]]], *, total: bool
) -> None:
    from fairshot_evaluator.reports.document import DataTable

    names, counts = zip(*columns, strict=True)
    rows = [
        *([label, *(f"{column[label]:,}" for column in counts)] for label in counts[0]),
        *[["all", *(f"{sum(column.values()):,}" for column in counts)]] * total,
    ]
    say()
    print_blocks([DataTable.plain([corner, *names], rows)])
    say()
