"""`fairshot pool suggest`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json, progress_bar, say
from fairshot._cli.pool_arguments import TaskAndFile, TaskOption, task_and_file


def suggest(
    arguments: TaskAndFile,
    task: TaskOption = None,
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
    from fairshot import _curating
    from fairshot._cli.guidance import say_next
    from fairshot._configs import config_with_tasks
    from fairshot_evaluator.terminal.curating import render_suggestions

    settings = config_with_tasks(config)
    name, file = task_and_file(settings, arguments, task)
    columns = options.chosen_columns(text_column, None, group_columns)
    wanted = _curating.Wanted(count=count, group=group, run=run, out=sheet, seed=seed)
    found = _curating.suggest_texts(settings, name, file, columns, wanted, progress_bar)
    written = sheet if found.chosen else None
    if not found.chosen:
        note(f"Warning: {file} has no text to suggest. Try more texts, or another --group.")
    if as_json:
        print_json({"task": name, **found.as_json(), "out": written and str(written)})
        return
    out.print(render_suggestions(found, out.width))
    if written:
        flags: list[str | Path] = ["--text-column", text_column] if text_column else []
        flags += [word for it in group_columns or () for word in ("--group-column", it)]
        flags += ["--config", config] if config else []
        label = settings.task(name).columns.label or "label"
        step = f"Fill in {label!r} in {written}, then take it in"
        say_next([(step, ["pool", "add", name, written, *flags])])
    elif found.chosen:
        say("With --out FILE, they go into a spreadsheet to label.")
