"""The command `swap`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json, progress_bar, say
from fairshot._cli.evaluate import print_estimates


def swap(
    task: options.Task,
    file: Annotated[Path, Argument(metavar="FILE", help="Your texts. No labels are needed.")],
    terms: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A table with the columns `term` and `category`. Default: a small English list.",
        ),
    ] = None,
    max_calls: Annotated[
        int, Option(metavar="N", min=3, help="The most texts to send, counting the edits.")
    ] = 5000,
    seed: Annotated[int, Option(metavar="N", min=0, help="For the choice of texts.")] = 0,
    folder: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Where to save the report. Default: under `state`."),
    ] = None,
    dry_run: options.DryRun = False,
    url: options.Url = None,
    api_key_env: options.ApiKeyEnv = None,
    request: options.RequestFile = None,
    concurrency: options.Concurrency = None,
    text_column: options.TextColumn = None,
    group_columns: options.GroupColumns = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Change identity terms and names in your texts, and count the decisions that change.

    Each term is compared with a harmless edit of the same texts. After an interruption, the same
    command carries on. Exits 1 if any call failed.

    \b
      fairshot swap moderation posts.csv --dry-run
      fairshot swap moderation posts.csv --terms terms.csv
    """
    from fairshot import _swap
    from fairshot_evaluator.reports.terminal import as_text
    from fairshot_evaluator.swap.report import PAIRS_FILE, swap_report

    target = options.chosen_target(task, config, url, api_key_env, request, concurrency)
    job = _swap.SwapJob(
        file=file,
        terms=terms,
        columns=options.chosen_columns(text_column, None, group_columns),
        max_calls=max_calls,
        seed=seed,
        out=folder,
    )
    if dry_run:
        estimates = [options.run_resumable(_swap.estimate_swap(target, job, progress_bar))]
        print_estimates(estimates, as_json=as_json, of_runs=False)
        return
    result = options.run_resumable(_swap.swap(target, job, progress_bar))
    whereabouts = f"The report is {result.report}, and {PAIRS_FILE} beside it has every change."
    if as_json:
        print_json(result.as_json())
        note(whereabouts)
    else:
        out.print(as_text(swap_report(result), out.width))
        say(f"\n{whereabouts}")
    if failures := result.replayed.failures:
        note(
            f"Incomplete: {len(failures):,} of the calls failed. The first: {failures[0]}. "
            "The same command tries only those again."
        )
        raise Exit(1)
