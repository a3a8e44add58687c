"""Printing an evaluation, for `eval`, `score`, `baseline` and `demo`."""

from typing import TYPE_CHECKING

from typer import Exit

from fairshot._cli.console import note, out, print_json, say

if TYPE_CHECKING:
    from fairshot_evaluator.deciding.gates import Gates
    from fairshot_evaluator.runs.results import Evaluation


def print_evaluation(
    evaluation: "Evaluation", *, as_json: bool = False, gates: "Gates | None" = None
) -> None:
    """Print the figures, and then exit with an error if rows or gates failed."""
    from fairshot_evaluator.deciding.gates import Gates, check
    from fairshot_evaluator.terminal.replays import render_whereabouts

    checked = check(gates or Gates(), evaluation)
    if as_json:
        verdict = {"gates": checked.as_json()} if checked.checks else {}
        print_json(evaluation.as_json() | verdict)
    else:
        print_figures(evaluation)
    if whereabouts := render_whereabouts(evaluation):
        if as_json:
            note(whereabouts)
        else:
            say(f"\n{whereabouts}")
    for line in [*checked.lines(), *(f"Warning: {it}" for it in checked.warnings)]:
        note(line)
    if failed := evaluation.errors:
        replayed = any(run.replayed for run in evaluation.runs)
        note(
            f"Incomplete: {failed:,} of the calls failed. Their errors are with the predictions."
            + " The same command tries only those again." * replayed
        )
    if code := max(checked.exit_code, int(failed > 0)):
        raise Exit(code)


def print_figures(evaluation: "Evaluation") -> None:
    from fairshot_evaluator.terminal import render
    from fairshot_evaluator.terminal.replays import render_replays

    out.print(render(evaluation, out.width) + render_replays(evaluation, out.width))
