"""The command `slices`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json, progress_bar, say


def slices(
    task: Annotated[
        str | None, Argument(metavar="TASK", help="A task named in fairshot.toml.")
    ] = None,
    file: Annotated[
        Path | None, Argument(metavar="FILE", help="Labelled texts. Default: the task's pool.")
    ] = None,
    scored: Annotated[
        Path | None,
        Option(metavar="FILE", help="A table with text, label and prediction, in place of a task."),
    ] = None,
    embedder: Annotated[
        str | None,
        Option(metavar="NAME", help="For the clusters, or `none`. Default: the task's."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="For halving the rows.")] = 0,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="Replay a random sample of N rows.")
    ] = None,
    folder: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Where to save the report. Default: the run folder."),
    ] = None,
    url: options.Url = None,
    api_key_env: options.ApiKeyEnv = None,
    request: options.RequestFile = None,
    concurrency: options.Concurrency = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumns = None,
    prediction_column: Annotated[
        str | None, Option(metavar="NAME", help="With --scored, the column with the prediction.")
    ] = None,
    group_columns: options.GroupColumns = None,
    trusted: Annotated[
        list[str] | None,
        Option("--column", metavar="NAME", help="Search a column that was set aside. Repeatable."),
    ] = None,
    multi_label: options.MultiLabel = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Find the texts that are served worse, when nobody recorded a group.

    It searches the texts and the file's other columns on half of the rows, and confirms what it
    finds on the other half. With a task it replays FILE as `eval` does, and reuses that command's
    answers. With --scored it needs no configuration. Exits 1 if a call failed.

    \b
      fairshot slices tickets test.csv
      fairshot slices --scored predictions.csv --out report
    """
    from fairshot import _slices
    from fairshot_evaluator.reports.slices import slices_as_json, slices_report
    from fairshot_evaluator.reports.terminal import as_text

    _slices.check_form(
        task,
        scored,
        of_task={"FILE": file, "--limit": limit, "--url": url, "--request": request},
        of_scored={"--prediction-column": prediction_column, "--multi-label": multi_label},
    )
    job = _slices.SlicesJob(
        columns=options.chosen_columns(text_column, label_column, group_columns),
        trusted=trusted or (),
        embedder=embedder,
        seed=seed,
        out=folder,
    )
    if task is not None:
        target = options.chosen_target(task, config, url, api_key_env, request, concurrency)
        found = options.run_resumable(_slices.of_task(target, file, limit, job, progress_bar))
    else:
        assert scored is not None
        found = options.with_kind(
            lambda several: _slices.of_scored(
                scored, prediction_column, several, job, progress_bar
            ),
            multi_label,
        )
    if as_json:
        print_json(slices_as_json(found.run))
    else:
        out.print(as_text(slices_report(found.run), out.width))
    if found.report is not None:
        (note if as_json else say)("\n" * (not as_json) + f"The report is {found.report}")
    if failed := found.run.figures.errors:
        again = " The same command tries only those again." * (task is not None)
        note(f"Incomplete: {failed:,} of the calls failed, and were left out.{again}")
        raise Exit(1)
