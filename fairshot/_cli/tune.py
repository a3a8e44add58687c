"""The command `tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json, progress_bar, say
from fairshot_core.errors import ConfigError
from fairshot_evaluator.tuning import (
    DEFAULT_BUDGET,
    DEFAULT_MAX_F1_LOSS,
    DEFAULT_MAX_GROUP_LOSS,
    SMALLEST_BUDGET,
    TuningOptions,
)

if TYPE_CHECKING:
    from fairshot._tune import Proposal


def tune(
    task: options.Task,
    file: Annotated[
        Path | None,
        Argument(metavar="FILE", help="Labelled development texts. Default: the task's pool."),
    ] = None,
    budget: Annotated[
        int, Option(metavar="N", min=SMALLEST_BUDGET, help="The most calls to make, retries aside.")
    ] = DEFAULT_BUDGET,
    max_f1_loss: Annotated[
        float, Option(metavar="X", min=0, max=1, help="The macro-F1 that evenness may cost.")
    ] = DEFAULT_MAX_F1_LOSS,
    strategies: Annotated[
        list[str] | None,
        Option("--strategy", metavar="NAME", help="Choose only among these. Repeat for several."),
    ] = None,
    allow_group: Annotated[
        bool, Option("--allow-group", help="Also try strategies that need the request's group.")
    ] = False,
    rule: Annotated[
        bool | None,
        Option("--rule/--no-rule", help="Require a decision rule, or bar one. Default: either."),
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="Keep the prompt, and only fit a decision rule for it.")
    ] = False,
    cascade: Annotated[
        bool | None,
        Option(
            "--cascade/--no-cascade",
            help="Certify when the pool may answer alone. Default: if the task does so now.",
        ),
    ] = None,
    max_group_loss: Annotated[
        float | None,
        Option(
            metavar="X",
            help="The share of a group's requests that the cascade may lose. Default: its present "
            f"limit, or {DEFAULT_MAX_GROUP_LOSS}.",
        ),
    ] = None,
    write: Annotated[bool, Option("--write", help="Put the choice into fairshot.toml.")] = False,
    seed: Annotated[int, Option(metavar="N", min=0, help="For the rows and the search.")] = 0,
    request: options.RequestFile = None,
    concurrency: options.Concurrency = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    group_columns: options.GroupColumns = None,
    derive: options.Derive = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Find the fairest set-up that is nearly the most accurate, within a budget of calls.

    It fits a decision rule first, then tries `fair` and no shots, and then other wordings. A tuned
    task keeps its set-up unless another is clearly better. Running it again costs no calls. Never
    give it the test file.

    \b
      fairshot tune tickets dev.csv
      fairshot tune tickets dev.csv --write
      fairshot tune tickets dev.csv --cascade --max-group-loss 0.02 --write
      fairshot tune tickets dev.csv --strategy optimized --no-rule --budget 10000
    """
    from fairshot import _tune
    from fairshot_core.config import find_config
    from fairshot_evaluator.reports.terminal import as_text

    if refit and (strategies or rule is False):
        raise ConfigError("--refit keeps the prompt and fits a rule: drop --strategy or --no-rule.")
    if not max_f1_loss >= 0:
        raise ConfigError("--max-f1-loss must be a number from 0 to 1.")
    options.check_max_group_loss(max_group_loss)
    asked = TuningOptions(
        budget=budget,
        max_f1_loss=max_f1_loss,
        strategies=tuple(strategies or ()),
        allow_group=allow_group,
        rule=True if refit else rule,
        keep_prompt=refit,
        cascade=cascade,
        max_group_loss=max_group_loss,
        derive=options.chosen_derived(derive),
        seed=seed,
    )
    target = options.chosen_target(task, config, None, None, request, concurrency)
    columns = options.chosen_columns(text_column, label_column, group_columns)
    alone = target.settings is not None and target.settings.ask == "never"
    if alone and not cascade and max_group_loss is None:
        tuned = _tune.tune_pool_alone(target, file, columns, asked, progress_bar)
    else:
        tuned = options.run_resumable(_tune.tune(target, file, columns, asked, progress_bar))
    recommends, written = tuned.recommends, None
    try:
        if write and tuned.changes and recommends:
            _tune.write_choice(tuned, path := find_config(config))
            written = path
    finally:  # The search was paid for, so its result is shown even if it cannot be written.
        if as_json:
            print_json(tuned.as_json())
        else:
            out.print(as_text(tuned.report(applied=written is not None), out.width))
    for line in _next_steps(tuned, written) if recommends else []:
        (note if as_json else say)(line)
    (note if as_json else say)(f"\nThe report is {tuned.folder / 'report.html'}")
    if not recommends:
        raise Exit(1)


def _next_steps(tuned: "Proposal", written: Path | None) -> list[str]:
    from fairshot._config import as_toml
    from fairshot_selectors.decision.certification import certification_path

    if not tuned.changes:
        return []
    lead = f"Wrote to {written}" if written else "The same command with --write, for free, sets"
    lines = [f"\n{lead}:", *(f"  {line}" for line in as_toml(tuned.changes))]
    if tuned.before.ask == "when-unsure" and tuned.changes.get("ask") == "always":
        lines.append("That ends the task's cascade, so every request goes to the backend.")
    if written and tuned.certification:
        rows = certification_path(Path(tuned.changes["rule"]))
        lines.append(
            f"Keep the rule's file and {rows} with the configuration. The second holds the texts "
            "that the promise is checked on after a pool edit, so guard it as you do the pool."
        )
    elif written and tuned.new_rule:
        lines.append("Keep the rule's file with the configuration.")
    return lines
