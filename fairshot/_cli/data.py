"""`fairshot split`."""

import logging
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tomlkit
from rich.table import Column
from rich.table import Table as RichTable
from typer import Argument, Option

from fairshot._cli import guidance, options
from fairshot._cli.console import out, progress_bar, say
from fairshot._cli.project import columns_setting
from fairshot_core.columns import listed
from fairshot_core.config import Columns, TaskConfig
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.records import Dataset
from fairshot_evaluator.reports.terminal import printable

if TYPE_CHECKING:
    from fairshot_core.config import Columns, TaskConfig
    from fairshot_core.records import Dataset
    from fairshot_core.tables import Table
    from fairshot_evaluator.datasets import Splits


_UNLABELLED = "unlabelled"
_KEPT_SUFFIXES = (".json", ".jsonl", ".parquet")

log = logging.getLogger(__name__)


def split(
    file: Annotated[Path, Argument(metavar="FILE", help="Your labelled texts.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the new files.")] = Path(),
    dev: Annotated[float, Option(metavar="SHARE", help="The share of rows for dev, or 0.")] = 0.2,
    test: Annotated[float, Option(metavar="SHARE", help="The share of rows for test.")] = 0.2,
    seed: Annotated[int, Option(help="Another seed gives another split.")] = 0,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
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
    from fairshot._cli import guidance
    from fairshot_core.columns import choose_columns, expected_names
    from fairshot_core.config import TaskConfig, find_config
    from fairshot_core.datasets import dataset_from, split_examples, usable_rows
    from fairshot_core.duplicates import duplicate_families
    from fairshot_core.tables import read_table

    shares = _shares(dev, test)
    suffix = file.suffix.lower() if file.suffix.lower() in _KEPT_SUFFIXES else ".csv"
    every_path = {part: out / f"{part}{suffix}" for part in ("train", "dev", "test", _UNLABELLED)}
    paths = {part: every_path[part] for part in (*shares, _UNLABELLED)}
    name, task = _task_with_pool(config, [file, paths["train"]]) or (None, TaskConfig(pool=file))
    named = columns = options.chosen_columns(text_column, label_column, group_column, task.columns)
    table = read_table(file, expected=expected_names(named, task.input))
    is_pool = name is not None and task.pool.resolve() == file.resolve()
    if not (is_pool or (name and _has_columns(table, named, task.input))):
        name, task = None, TaskConfig(pool=file)
        named = options.chosen_columns(text_column, label_column, group_column)
        columns = choose_columns(table, named)
    dataset = dataset_from(
        table, columns=columns, input=task.input, labels=task.labels, groups=task.groups
    )
    usable = usable_rows(table, columns, task.input, task.labels)
    if len(usable) == len(table.rows):
        del paths[_UNLABELLED]
    others = (path for part, path in every_path.items() if part not in paths)
    stale = [path for path in others if path.exists() and not path.samefile(file)]
    _check_paths(list(paths.values()), stale, file, force=force)

    families, templated = duplicate_families([example.text for example in dataset.examples])
    if templated:
        log.warning(
            f"{templated:,} texts resemble each other as if made from a template. They are too "
            "many to keep in one file, so only the closest copies among them stay together, and "
            "test figures may flatter the model."
        )
    parts = split_examples(dataset.examples, families, shares, seed=seed)
    _check_parts(dataset, parts)
    _write(table, {part: [usable[at] for at in parts[part]] for part in parts}, paths)

    say_counts(dataset, parts, paths)
    if copies := sum(size for size in Counter(families).values() if size > 1):
        say(f"{copies:,} rows are copies or near copies, and each stayed with its like.")
    if _UNLABELLED in paths:
        say(f"The rows without a text and one label are in {paths[_UNLABELLED]}.")
    for path in stale:
        log.warning(
            f"{path} is not part of this split, and may share rows with the new files. "
            "If an earlier split left it, delete it."
        )
    if task.input is None:
        guidance.say_columns(table, columns, named)
    warn_of_gaps(dataset, parts["test"], paths["test"], task.min_support)
    if name is None:
        say_how_to_start(file, paths, columns, find_config(config))
    else:
        say_how_to_go_on(name, task, paths, columns, find_config(config))


def _shares(dev: float, test: float) -> dict[str, float]:
    if not (dev >= 0 and test > 0 and dev + test < 1):
        raise ConfigError(
            "--dev and --test are shares such as 0.2. --test must be above 0, and the two must "
            "add up to less than 1, so that rows are left for train."
        )
    shares = {"train": 1 - dev - test, "dev": dev, "test": test}
    return {part: share for part, share in shares.items() if share}


def _task_with_pool(config: Path | None, pools: list[Path]) -> "tuple[str, TaskConfig] | None":
    from fairshot_core.config import find_config, load_config

    if not find_config(config).exists():
        return None
    tasks = load_config(config).tasks.items()
    matches = (it for pool in pools for it in tasks if it[1].pool.resolve() == pool.resolve())
    return next(matches, None)


def _has_columns(table: "Table", columns: "Columns", input: str | None) -> bool:
    from fairshot_core.columns import text_columns

    names = [
        *text_columns(columns, input),
        columns.label or "label",
        columns.id,
        *(columns.group or ()),
    ]
    return all(table.find(it) is not None for it in (*names, *columns.answer_fields.values()) if it)


def _check_paths(paths: list[Path], stale: list[Path], file: Path, *, force: bool) -> None:
    from fairshot_core.tables import check_writable

    for path in paths:
        check_writable(path)
        if path.exists() and path.samefile(file):
            raise InputError(f"The split would replace {file} itself. Name a folder with --out.")
    if not force and (existing := [str(path) for path in paths if path.exists()]):
        raise InputError(
            f"The split would replace {', '.join(existing)}. "
            "Name another folder with --out, or add --force."
        )
    if stale and not force:
        raise InputError(
            f"{', '.join(map(str, stale))} would be taken for part of this split. "
            "Name another folder with --out, or add --force to leave it there."
        )


def _check_parts(dataset: "Dataset", parts: dict[str, list[int]]) -> None:
    if empty := [part for part, positions in parts.items() if not positions]:
        raise InputError(
            f"{dataset.source} has too few distinct texts for each label to fill "
            f"{' and '.join(empty)}. Add rows, or use it whole: `fairshot init --pool FILE`, then "
            "`fairshot eval TASK`, which leaves each row out of its own shots."
        )


def _write(table: "Table", parts: dict[str, list[int]], paths: dict[str, Path]) -> None:
    from fairshot_core.outputs import back_up_if_rows_lost
    from fairshot_core.tables import write_table

    left_over = sorted(set(range(len(table.rows))).difference(*parts.values()))
    for path in paths.values():
        back_up_if_rows_lost(path, table.columns, table.rows)
    for part, path in paths.items():
        write_table(path, table.columns, [table.rows[at] for at in parts.get(part, left_over)])


_MAX_LINES = 40


def say_counts(dataset: Dataset, parts: Mapping[str, list[int]], paths: Mapping[str, Path]) -> None:
    """Print the rows in each part, by label and group, or by label where that is too long."""
    for attributes in (dataset.attributes, ()):
        cells = [
            (it.label, *(it.groups.get(attribute, "") for attribute in attributes))
            for it in dataset.examples
        ]
        lines = sorted(set(cells))
        if len(lines) <= _MAX_LINES:
            break
    counts = [Counter(cells[at] for at in positions) for positions in parts.values()]
    table = RichTable(
        *(Column(printable(name), overflow="fold") for name in ("label", *attributes)),
        *(Column(part, justify="right") for part in parts),
        box=None,
        pad_edge=False,
    )
    for cell in lines[:_MAX_LINES]:
        names = (printable(name) or "(none)" for name in cell)
        table.add_row(*names, *(f"{count[cell]:,}" for count in counts))
    if len(lines) > _MAX_LINES:
        table.add_row(f"({len(lines) - _MAX_LINES:,} more)")
    out.print(table, wrap=True)
    written = (f"{paths[part]} ({len(positions):,} rows)" for part, positions in parts.items())
    say(f"\nWrote {', '.join(written)}.")


def warn_of_gaps(dataset: Dataset, test: Sequence[int], path: Path, min_support: int) -> None:
    examples = [dataset.examples[at] for at in test]
    untested = {it.label for it in dataset.examples} - {it.label for it in examples}
    if untested:
        log.warning(f"Too few rows to reach {path}, so not measured: {listed(sorted(untested))}.")
    on_the_pool = (
        ", or make the whole file the pool and run `fairshot eval` with no file, which measures on "
        "every row"
    )
    guidance.warn_of_thin_groups(examples, dataset.attributes, str(path), min_support, on_the_pool)


def say_how_to_start(file: Path, paths: Mapping[str, Path], columns: Columns, config: Path) -> None:
    task = guidance.task_name(file)
    named = [("text", columns.text), ("label", columns.label)]
    named += [("group", name) for name in columns.group or ()]
    flags = [word for role, name in named if name for word in (f"--{role}-column", name)]
    config = guidance.unused_config(config, task)
    where = guidance.config_flag(config)
    init: list[str | Path] = ["init", "--pool", paths["train"], "--task", task, *flags, *where]
    guidance.say_next([("Set up a task", init), *_last_steps(task, paths, config)])


def say_how_to_go_on(
    name: str, task: TaskConfig, paths: Mapping[str, Path], columns: Columns, config: Path
) -> None:
    changes: dict[str, object] = {}
    if task.pool.resolve() != paths["train"].resolve():
        say(f"\nThe pool of {name!r} still holds the test rows, so point it at the train file.")
        changes["pool"] = guidance.path_from(config, paths["train"])
    if columns != task.columns:
        changes["columns"] = columns_setting(columns)
    if changes:
        say(f"In {config}, under [tasks.{tomlkit.key(name).as_string()}], set:")
        say(textwrap.indent(tomlkit.dumps(changes).rstrip(), "    "))
    guidance.say_next(_last_steps(name, paths, config))


def _last_steps(
    task: str, paths: Mapping[str, Path], config: Path
) -> list[tuple[str, list[str | Path]]]:
    where = guidance.config_flag(config)
    return [
        ("Measure it on the test file", ["eval", task, paths["test"], *where]),
        ("Serve it to your application", ["serve", *where]),
    ]


def data(
    name: Annotated[str, Argument(metavar="NAME", help="hatexplain, bios or moji.")],
    source: Annotated[
        Path | None,
        Option("--from", metavar="PATH", help="The publisher's folder or file. Default: download."),
    ] = None,
    folder: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="The folder for the new files. Default: NAME."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="For the rows that are drawn.")] = 0,
    force: Annotated[
        bool,
        Option("--force", help="Replace earlier files. Those that differ are kept as backups."),
    ] = False,
) -> None:
    """Prepare a public benchmark as train, dev and test files.

    The rows are chosen as in "Selecting Shots for Demographic Fairness in Few-Shot Learning with
    Large Language Models" (Aguirre, Sasse, Cachola and Dredze).

    \b
    Examples:
      fairshot data hatexplain
      fairshot data bios --from downloads/bias_in_bios --out data/bios
    """
    from fairshot_core.outputs import back_up_if_rows_lost
    from fairshot_core.tables import write_table
    from fairshot_evaluator.datasets import SPLITS, BenchmarkRow, find_benchmark

    benchmark = find_benchmark(name)
    paths = {split: (folder or Path(benchmark.name)) / f"{split}.csv" for split in SPLITS}
    _check_paths_data(list(paths.values()), source, force=force)
    splits = benchmark.prepare(source or benchmark.download(progress_bar), seed=seed)
    for split, path in paths.items():
        back_up_if_rows_lost(path, BenchmarkRow._fields, splits[split])
        write_table(path, BenchmarkRow._fields, splits[split])

    _say_counts(splits, paths)
    say(f"\nSource: {benchmark.credit}")
    say(f"Licence: {benchmark.licence}")
    say(f"Content warning: {benchmark.content_warning}")
    _say_next(benchmark.name, paths, len(splits["test"]))


def _check_paths_data(paths: list[Path], source: Path | None, *, force: bool) -> None:
    from fairshot_core.tables import check_writable

    for path in paths:
        check_writable(path)
        if source and path.exists() and path.resolve().is_relative_to(source.resolve()):
            raise InputError(
                f"{path} may be part of the source, so it is never replaced. "
                f"Give --out a folder outside {source}."
            )
    if not force and (existing := [str(path) for path in paths if path.exists()]):
        raise InputError(
            f"This would replace {', '.join(existing)}. "
            "Name another folder with --out, or add --force."
        )


def _say_counts(splits: "Splits", paths: Mapping[str, Path]) -> None:
    from fairshot_evaluator.reports.terminal import table

    counts = [Counter(row.cell for row in splits[split]) for split in paths]
    lines = [
        [" × ".join(cell), *(f"{count[cell]:,}" for count in counts)]
        for cell in sorted(set().union(*counts))
    ]
    say("\n".join(table([["label × group", *paths], *lines], out.width)).strip("\n"))
    written = (f"{path} ({len(splits[split]):,} rows)" for split, path in paths.items())
    say(f"\nWrote {', '.join(written)}.")


def _say_next(task: str, paths: Mapping[str, Path], test_rows: int) -> None:
    from fairshot._cli import guidance
    from fairshot_core.config import find_config

    config = guidance.unused_config(find_config(), task)
    where = guidance.config_flag(config)
    test: list[str | Path] = [task, paths["test"], *guidance.limit_flag(test_rows), *where]
    steps: list[tuple[str, list[str | Path]]] = [
        ("Set up a task", ["init", "--pool", paths["train"], "--task", task, *where]),
        ("Measure it on the test file", ["eval", *test]),
        ("Measure a baseline", ["baseline", *test, "--kind", "probe", "--dev", paths["dev"]]),
    ]
    guidance.say_next(steps[1:] if config.exists() else steps)
