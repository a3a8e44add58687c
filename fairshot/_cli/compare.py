"""`fairshot compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json


def compare(
    first: Annotated[
        Path, Argument(metavar="RUN1", help="The earlier run: a run folder or a predictions file.")
    ],
    second: Annotated[Path, Argument(metavar="RUN2", help="The later run, on the same rows.")],
    seed: Annotated[int, Option(metavar="N", min=0, help="For the intervals and tests.")] = 0,
    flips_file: Annotated[
        Path | None, Option("--out", metavar="FILE", help="Save every row that flipped.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Test whether two runs differ in F1 and 1-GAP, and show the rows that flipped.

    Differences are the second run minus the first. Two folders with several runs are compared
    name by name. To choose one run of a folder, name its file.

    \b
      fairshot compare runs/before runs/after
      fairshot compare runs/all/random.csv runs/all/similarity.csv --out flipped.csv
    """
    from fairshot_evaluator.deciding.comparison import compare_runs, comparisons_as_json
    from fairshot_evaluator.deciding.flips_file import check_flips_file, write_flips
    from fairshot_evaluator.deciding.matching import matched_runs
    from fairshot_evaluator.terminal.comparison import render_comparisons

    if flips_file is not None:
        check_flips_file(flips_file)
    pairs = matched_runs(first, second)
    comparisons = [compare_runs(*pair, seed=seed) for pair in pairs]
    if as_json:
        print_json(comparisons_as_json(comparisons))
    else:
        out.print(render_comparisons(comparisons, out.width))
    if flips_file is not None:
        write_flips(flips_file, comparisons)
        note(f"The flipped rows are saved in {flips_file}")
    if any(run.figures.errors for pair in pairs for run in pair):
        note("Incomplete: some calls failed, and count as misses.")
        raise Exit(1)
