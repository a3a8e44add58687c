"""`fairshot pool`, which inspects unless it is given another of its commands."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from fairshot._cli import guidance, options
from fairshot._cli.console import note, out, print_blocks, print_json, progress_bar, say
from fairshot_core.errors import ConfigError

if TYPE_CHECKING:
    from fairshot._pool import PoolEdit
    from fairshot_core.config import Config

_TaskAndFile = Annotated[
    list[str], Argument(metavar="[TASK] FILE", help="A table of texts. With one task, omit TASK.")
]
_TaskOption = Annotated[
    str | None, Option("--task", metavar="TASK", help="The task, if there are several.")
]


class _SameIdChoice(StrEnum):
    REPLACE = "replace"
    ADD = "add"


class _EmptyChoice(StrEnum):
    NONE = "none"
    SKIP = "skip"


class _InspectByDefault(TyperGroup):
    """A group of commands that runs `inspect` when none is named."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = (
            at
            for at, word in enumerate(args)
            if not word.startswith("-") and not (at and args[at - 1] in ("--config", "--task"))
        )
        first = next(words, None)
        if first is not None and args[first] in self.commands:
            args = [args[first], *args[:first], *args[first + 1 :]]
        elif not set(args) & set(ctx.help_option_names):
            args = ["inspect", *args]
        return super().parse_args(ctx, args)


app = typer.Typer(cls=_InspectByDefault, rich_markup_mode=None)


@app.callback(subcommand_metavar="[TASK | COMMAND [ARGS]...]")
def _root() -> None:
    """Find a pool's weak spots, choose what to label next, and take the labels in.

    With no command, it runs `inspect`. Each takes --json and --config.

    \b
    Example:
      fairshot pool
      fairshot pool suggest unlabelled.csv --out to-label.xlsx
      fairshot pool add to-label.xlsx
    """


@app.command()
def inspect(
    task: Annotated[
        str | None, Argument(metavar="TASK", help="A task in fairshot.toml. Default: all.")
    ] = None,
    named: Annotated[str | None, Option("--task", hidden=True)] = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Show thin cells, label-group correlation, copies and conflicts.

    No model is loaded.

    \b
    Example:
      fairshot pool tickets
    """
    from fairshot._config import config_with_tasks
    from fairshot_core.datasets import read_task_file
    from fairshot_evaluator.pools.inspection import inspect_pool
    from fairshot_evaluator.pools.report import inspection_report

    settings = config_with_tasks(config)
    asked = _one_task_name(task, named)
    tasks = settings.tasks if asked is None else {asked: settings.task(asked)}
    found = {name: inspect_pool(read_task_file(each), each) for name, each in tasks.items()}
    if as_json:
        summaries = [{"name": name, **pool.as_json()} for name, pool in found.items()]
        print_json({"tasks": summaries})
        return
    for number, (name, inspection) in enumerate(found.items()):
        if number:
            say()
        if inspection.rows:
            print_blocks(inspection_report(name, inspection))
        else:
            say(f"{name} has no pool yet. Review its traffic, and run `fairshot learn {name}`.")


@app.command()
def suggest(
    arguments: _TaskAndFile,
    task: _TaskOption = None,
    count: Annotated[
        int, Option("--count", "-n", metavar="N", min=1, max=1000, help="How many texts to name.")
    ] = 20,
    group: Annotated[
        str | None, Option(metavar="NAME", help="The group to serve, or ATTRIBUTE=NAME.")
    ] = None,
    run: Annotated[
        Path | None, Option(metavar="DIR", help="Go by this evaluation's recalls.")
    ] = None,
    sheet: Annotated[
        Path | None, Option("--out", metavar="FILE", help="A new .xlsx or .csv file, to label.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="For samples of large files.")] = 0,
    text_column: options.TextColumn = None,
    group_columns: options.GroupColumns = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Name the texts most worth labelling for the worst-served group.

    That is the group with the lowest recall in --run, or else in the pool's own leave-one-out
    vote. Without groups it is the worst label. No backend is called.

    \b
    Example:
      fairshot pool suggest unlabelled.csv --out to-label.xlsx
      fairshot pool suggest tickets unlabelled.csv --group es --count 50
    """
    from fairshot._config import config_with_tasks
    from fairshot._pool import SuggestOptions, suggest_texts
    from fairshot_evaluator.pools.report import suggestions_report

    settings = config_with_tasks(config)
    name, file = _task_and_file(settings, arguments, task)
    columns = options.chosen_columns(text_column, None, group_columns)
    asked = SuggestOptions(count=count, group=group, run=run, out=sheet, seed=seed)
    found = suggest_texts(settings, name, file, columns, asked, progress_bar)
    written = sheet if found.chosen else None
    if not found.chosen:
        note(f"Warning: {file} has no text to suggest. Try more texts, or another --group.")
    if as_json:
        print_json({"task": name, **found.as_json(), "out": written and str(written)})
        return
    print_blocks(suggestions_report(found, out.width))
    if written:
        flags: list[str | Path] = ["--text-column", text_column] if text_column else []
        flags += [word for column in group_columns or () for word in ("--group-column", column)]
        flags += ["--config", config] if config else []
        label = settings.task(name).columns.label_column or "label"
        step = f"Fill in {label!r} in {written}, then take it in"
        guidance.say_next([(step, ["pool", "add", name, written, *flags])])
    elif found.chosen:
        say("With --out FILE, they go into a spreadsheet to label.")


@app.command()
def add(
    arguments: _TaskAndFile,
    task: _TaskOption = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would change, and change nothing.")
    ] = False,
    allow_new_labels: Annotated[
        bool, Option("--allow-new-labels", help="Accept labels that the pool does not have.")
    ] = False,
    same_id: Annotated[
        _SameIdChoice | None, Option(help="For a row with one of the pool's ids, but another text.")
    ] = None,
    empty: Annotated[
        _EmptyChoice | None,
        Option(help="On a multi-label task: empty labels mean none, or the row is skipped."),
    ] = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    group_columns: options.GroupColumns = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Take new and corrected examples into the pool's file.

    A row with an id or a text that the pool has corrects its label and groups. Rows with no label
    are skipped. Every row is checked before any is saved, and a file may safely be added again.
    Before anything is corrected, the pool is copied to a backup. A cascade's promise is then
    checked again, with no backend call.

    \b
    Example:
      fairshot pool add to-label.xlsx --dry-run
      fairshot pool add tickets corrections.csv
    """
    from fairshot._config import config_with_tasks
    from fairshot._pool import add_examples
    from fairshot_core.config import find_config
    from fairshot_evaluator.pools.report import merge_report

    settings = config_with_tasks(config)
    name, file = _task_and_file(settings, arguments, task)
    added = add_examples(
        find_config(config),
        name,
        file,
        options.chosen_columns(text_column, label_column, group_columns),
        new_labels=allow_new_labels,
        same_id=same_id.value if same_id else None,
        empty=empty.value if empty else None,
        dry_run=dry_run,
        progress=progress_bar,
    )
    if as_json:
        print_json({"task": name, **added.as_json()})
    else:
        print_blocks(merge_report(added.merge, added.source, dry_run=dry_run))
        if added.backup and not added.loss:
            say(f"The pool as it was before these corrections is {added.backup}.")
        if added.merge.edits and not dry_run:
            _say_after_edit(added)
    _warn_after_edit(added)


@app.command()
def remove(
    task: options.Task,
    ids: Annotated[list[str], Argument(metavar="ID...", help="As in a reply's `shots`.")],
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Take rows out of the pool, whether from its own file or learned from traffic.

    A learned text is not learned again. `fairshot rollback` brings the rows back, so to delete a
    reply for good, use `fairshot ledger erase`.

    \b
    Example:
      fairshot pool remove tickets 17 learned-5d41402abc4b2a76
    """
    from fairshot._pool import remove_examples
    from fairshot_core.config import find_config
    from fairshot_evaluator.reports.text import counted

    removed = list(dict.fromkeys(map(str.strip, ids)))
    edit = remove_examples(find_config(config), task, removed, progress_bar)
    if as_json:
        print_json({"task": task, "removed": removed, **edit.as_json()})
    else:
        moved = " Ids that are row numbers have moved up." * any(map(str.isdecimal, removed))
        say(f"Removed {counted(len(removed), 'row')}.{moved}")
        _say_after_edit(edit)
    _warn_after_edit(edit)


def _say_after_edit(edit: PoolEdit) -> None:
    for check in edit.cascades:
        if check.threshold is not None:
            say(check.message)
    say("A running proxy takes it up on SIGHUP, or by itself if it has --reload.")


def _task_and_file(settings: Config, arguments: list[str], task: str | None) -> tuple[str, Path]:
    *names, file = arguments
    if len(names) > 1 or (not names and file in settings.tasks and not Path(file).is_file()):
        raise ConfigError("Name one file, after the task if there are several: [TASK] FILE.")
    name = _one_task_name(names[0] if names else None, task)
    if name is None and len(settings.tasks) > 1:
        raise ConfigError(f"Say which task, with --task {' or --task '.join(settings.tasks)}.")
    return next(iter(settings.tasks)) if name is None else name, Path(file)


def _one_task_name(first: str | None, option: str | None) -> str | None:
    if first is not None and option not in (None, first):
        raise ConfigError(f"Name one task, not both {first!r} and {option!r}.")
    return option if first is None else first


def _warn_after_edit(edit: PoolEdit) -> None:
    if edit.loss:
        kept = f"The old file is {edit.backup}." if edit.backup else "A backup would be kept."
        note(f"Warning: {edit.source} cannot stay quite as it was: {edit.loss}. {kept}")
    for check in edit.cascades:
        if check.threshold is None:
            note(f"Warning: {check.message}")
    for name in edit.refit:
        note(
            f"Warning: this changes the labels of the task {name!r}, so its `rule` is set aside. "
            f"The backend's labels stand until you run: fairshot tune {name} FILE --refit --write"
        )
