"""`fairshot pool`, which inspects unless it is given another of its commands."""

from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from fairshot._cli import options
from fairshot._cli.console import out, print_json, say
from fairshot._cli.pool_add import add
from fairshot._cli.pool_arguments import one_name
from fairshot._cli.pool_suggest import suggest


class _InspectByDefault(TyperGroup):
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
def _pool() -> None:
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
    from fairshot._configs import config_with_tasks
    from fairshot_core.datasets import read_task_file
    from fairshot_evaluator.curating.inspection import inspect_pool
    from fairshot_evaluator.terminal.curating import render_inspection

    settings = config_with_tasks(config)
    asked = one_name(task, named)
    tasks = settings.tasks if asked is None else {asked: settings.task(asked)}
    found = {name: inspect_pool(read_task_file(it), it) for name, it in tasks.items()}
    if as_json:
        print_json({"tasks": [{"name": name, **it.as_json()} for name, it in found.items()]})
        return
    for number, (name, inspection) in enumerate(found.items()):
        if number:
            say()
        out.print(render_inspection(name, inspection, out.width))


app.command()(suggest)
app.command()(add)
