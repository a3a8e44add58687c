"""The commands `eval`, `score`, `compare` and `classify`, and the options that make a gate."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json, progress_bar, say
from fairshot_core.errors import ConfigError, RunStoppedError

if TYPE_CHECKING:
    from fairshot_evaluator.costs import CostEstimate
    from fairshot_evaluator.gates import Gates
    from fairshot_evaluator.reports.document import Block, Document
    from fairshot_evaluator.runs.results import EvaluationResult

MinF1 = Annotated[
    float | None, Option("--min-f1", metavar="X", help="Exit 1 if macro-F1 is below X.")
]
MaxGap = Annotated[
    float | None,
    Option("--max-gap", metavar="X", help="Exit 1 if the measured gap in recall is above X."),
]
Strict = Annotated[
    bool, Option("--strict", help="Pass only if the whole interval keeps to those limits.")
]
Lenient = Annotated[
    bool, Option("--lenient", help="Fail --max-gap only if the rows prove a larger gap.")
]
Baseline = Annotated[
    Path | None,
    Option("--baseline", metavar="RUN", help="Exit 1 if significantly worse than this run."),
]


def evaluate(
    task: options.Task,
    file: Annotated[
        Path | None, Argument(metavar="FILE", help="Labelled texts. Default: the task's pool.")
    ] = None,
    strategies: Annotated[
        list[str] | None,
        Option("--strategy", metavar="NAME", help="Repeat, or say `all`. Default: the task's own."),
    ] = None,
    backends: Annotated[
        list[str] | None,
        Option("--backend", metavar="NAME", help="A configured backend. Repeat to sweep."),
    ] = None,
    k: Annotated[
        list[int] | None, Option("--k", metavar="N", min=0, help="Shots. Repeat to sweep.")
    ] = None,
    temperatures: Annotated[
        list[float] | None, Option("--temperature", metavar="T", min=0, help="Repeat to sweep.")
    ] = None,
    attribute_prompt: Annotated[
        str | None, Option(metavar="off|on|both", help="State each text's group in the prompt.")
    ] = None,
    seeds: Annotated[
        int, Option(metavar="N", min=1, max=1000, help="Run N seeds, and show their spread.")
    ] = 1,
    seed: Annotated[
        int | None,
        Option(
            metavar="N", min=0, help="For the sample, shots and intervals. Default: the task's."
        ),
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="paper", help="The paper's prompts, embedder and decoding.")
    ] = None,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="Replay a random sample of N rows.")
    ] = None,
    folder: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="The run folder. Default: one in STATE/runs."),
    ] = None,
    dry_run: options.DryRun = False,
    fresh: Annotated[
        bool, Option("--fresh", help="Ask the backend again, as a gate always does.")
    ] = False,
    min_f1: MinF1 = None,
    max_gap: MaxGap = None,
    strict: Strict = False,
    lenient: Lenient = False,
    baseline: Baseline = None,
    url: options.Url = None,
    api_key_env: options.ApiKeyEnv = None,
    request: options.RequestFile = None,
    concurrency: options.Concurrency = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    group_columns: options.GroupColumns = None,
    derive: options.Derive = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Replay labelled texts through the proxy, and report F1 and recall by group.

    Neither a row nor its near copies are among its shots. Saved answers are reused, but a gate
    asks the backend afresh. After an interruption, the same command carries on. Exits 1 if a row
    or a gate failed.

    \b
      fairshot eval tickets test.csv
      fairshot eval tickets test.csv --strategy all --k 4 --k 10 --seeds 3 --dry-run
      fairshot eval tickets test.csv --url http://127.0.0.1:8000 --max-gap 0.1 --json
    """
    from fairshot import _evaluation
    from fairshot_evaluator.gates import Gates
    from fairshot_evaluator.sweep import Sweep

    target = options.chosen_target(task, config, url, api_key_env, request, concurrency)
    sweep = Sweep(
        strategies=strategies or (),
        backends=backends or (),
        k=k or (),
        temperatures=temperatures or (),
        attribute_prompt=attribute_prompt,
        seed=seed,
        seeds=seeds,
        preset=preset,
    )
    columns = options.chosen_columns(text_column, label_column, group_columns)
    gates = _chosen_gates(min_f1, max_gap, baseline, derive, strict=strict, lenient=lenient)
    job = _evaluation.EvaluationJob(
        file=file,
        columns=columns,
        derive=gates.derived,
        limit=limit,
        sweep=sweep,
        out=folder,
        baseline=gates.baseline,
        fresh=fresh or gates != Gates(),
    )
    if dry_run:
        import asyncio

        print_estimates(
            asyncio.run(_evaluation.estimate(target, job, progress_bar)), as_json=as_json
        )
        if gates != Gates():
            raise ConfigError("--dry-run gets no answers, so no gate is checked. Drop it to gate.")
        return
    try:
        evaluation = options.run_resumable(_evaluation.evaluate(target, job, progress_bar))
    except RunStoppedError as error:
        _print_finished(error, as_json=as_json)
        raise
    print_evaluation(evaluation, as_json=as_json, gates=gates)


def score(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A table with label, prediction and group columns.")
    ],
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="For the intervals and tests. Default: 0.")
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(metavar="GAP", help="The largest acceptable gap in recall. Default: 0.1."),
    ] = None,
    min_support: Annotated[
        int | None,
        Option(metavar="N", min=1, help="The fewest rows that a cell needs. Default: 10."),
    ] = None,
    prediction_column: Annotated[
        str, Option(metavar="NAME", help="The column with the prediction.")
    ] = "prediction",
    folder: Annotated[
        Path | None, Option("--out", metavar="DIR", help="A run folder to save to, with a report.")
    ] = None,
    min_f1: MinF1 = None,
    max_gap: MaxGap = None,
    strict: Strict = False,
    lenient: Lenient = False,
    baseline: Baseline = None,
    multi_label: options.MultiLabel = None,
    label_column: options.LabelColumns = None,
    group_columns: options.GroupColumns = None,
    derive: options.Derive = None,
    text_column: options.TextColumn = None,
    as_json: options.Json = False,
) -> None:
    """Report F1 and recall by group for predictions that you already have.

    It needs no configuration. For a file in a run folder, the seed, tolerance and minimum
    support default to those of the run.

    \b
      fairshot score predictions.csv
      fairshot score results.xlsx --prediction-column guess --group-column dialect
      fairshot score predictions.csv --out report --min-f1 0.7 --max-gap 0.1
    """
    from fairshot import _evaluation
    from fairshot_evaluator.compare import check_not_superseded, recorded_name

    gates = _chosen_gates(min_f1, max_gap, baseline, derive, strict=strict, lenient=lenient)
    if gates.baseline and folder:
        recorded = recorded_name(file) if prediction_column == "prediction" else None
        check_not_superseded(gates.baseline, folder, [recorded or file.stem])
    evaluation = options.with_kind(
        lambda several: _evaluation.score(
            file,
            columns=options.chosen_columns(text_column, label_column, group_columns),
            prediction_column=prediction_column,
            seed=seed,
            tolerance=tolerance,
            min_support=min_support,
            out=folder,
            multi_label=several,
            derive=gates.derived,
        ),
        multi_label,
    )
    print_evaluation(evaluation, as_json=as_json, gates=gates)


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
    from fairshot_evaluator.compare import (
        check_flips_file,
        compare_runs,
        comparison_report,
        comparisons_as_json,
        match_runs,
        write_flips,
    )

    if flips_file is not None:
        check_flips_file(flips_file)
    pairs = match_runs(first, second)
    comparisons = [compare_runs(*pair, seed=seed) for pair in pairs]
    if as_json:
        print_json(comparisons_as_json(comparisons))
    else:
        _print(comparison_report(comparisons))
    if flips_file is not None:
        write_flips(flips_file, comparisons)
        note(f"The flipped rows are saved in {flips_file}")
    if any(run.figures.errors for pair in pairs for run in pair):
        note("Incomplete: some calls failed, and count as misses.")
        raise Exit(1)


def classify(
    task: options.Task,
    file: Annotated[Path, Argument(metavar="FILE", help="The texts to label.")],
    labelled: Annotated[
        Path | None,
        Option("--out", metavar="FILE", help="Where to write. Its suffix sets the format."),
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
    """Label a file's texts, and write it out with each row's `prediction` and `confidence`.

    After an interruption, the same command carries on. An output that was edited since is never
    replaced. Exits 1 if any row failed.

    \b
      fairshot classify tickets inbox.csv --out labelled.csv
      fairshot classify tickets inbox.csv --dry-run
    """
    from fairshot import _evaluation
    from fairshot_evaluator.classification import classification_summary

    target = options.chosen_target(task, config, url, api_key_env, request, concurrency)
    columns = options.chosen_columns(text_column, None, group_columns)
    if dry_run:
        import asyncio

        estimating = _evaluation.estimate_classification(
            target, file, labelled, columns=columns, progress=progress_bar
        )
        print_estimates([asyncio.run(estimating)], as_json=as_json, of_runs=False)
        return
    if labelled is None:
        raise ConfigError("Name the file to write with --out, or estimate the cost with --dry-run.")
    running = _evaluation.classify(target, file, labelled, columns=columns, progress=progress_bar)
    classified = options.run_resumable(running)
    if as_json:
        print_json(classified.as_json())
    else:
        _print(classification_summary(classified))
    if failures := classified.failures:
        note(
            f"Incomplete: {len(failures):,} of the rows failed. The first: {failures[0]}. "
            "The same command tries only those again."
        )
        raise Exit(1)


def print_evaluation(
    evaluation: "EvaluationResult", *, as_json: bool = False, gates: "Gates | None" = None
) -> None:
    """Print the figures, and then exit with an error if rows or gates failed."""
    from fairshot._evaluation import with_slices
    from fairshot_evaluator.gates import Gates, check
    from fairshot_evaluator.reports.evaluation import terminal_report
    from fairshot_evaluator.reports.terminal import as_text

    checked = check(gates or Gates(), evaluation)
    if as_json:
        verdict = {"gates": checked.as_json()} if checked.checks else {}
        print_json(evaluation.as_json() | verdict)
    else:
        _print(terminal_report(with_slices(evaluation.runs)))
    if whereabouts := _whereabouts(evaluation):
        if as_json:
            note(whereabouts)
        else:
            say(f"\n{whereabouts}")
    if checked.checks:
        note(as_text(checked.as_document(), out.width).plain)
    if failed := evaluation.errors:
        replayed = any(run.replayed for run in evaluation.runs)
        note(
            f"Incomplete: {failed:,} of the calls failed. Their errors are with the predictions."
            + " The same command tries only those again." * replayed
        )
    if code := max(checked.exit_code, int(failed > 0)):
        raise Exit(code)


def _chosen_gates(
    min_f1: float | None,
    max_gap: float | None,
    baseline: Path | None,
    derive: list[str] | None,
    *,
    strict: bool,
    lenient: bool,
) -> "Gates":
    from fairshot_evaluator.compare import load_baseline
    from fairshot_evaluator.gates import Gates

    earlier = None if baseline is None else load_baseline(baseline)
    return Gates(
        min_f1=min_f1,
        max_gap=max_gap,
        strict=strict,
        lenient=lenient,
        baseline=earlier,
        derived=options.chosen_derived(derive),
    )


def _print(report: "Document | Iterable[Block]") -> None:
    from fairshot_evaluator.reports.terminal import as_text

    out.print(as_text(report, out.width))


def _whereabouts(evaluation: "EvaluationResult") -> str:
    """Say where the answers came from and went. Unlike the figures, that differs between tries."""
    lines = []
    if replays := [run.replayed for run in evaluation.runs if run.replayed]:
        resumed = sum(len(replay.resumed) for replay in replays)
        earlier = f"{resumed:,} saved by an earlier command, " if resumed else ""
        if alone := sum(replay.from_pool for replay in replays):
            earlier += f"{alone:,} from the pool model, "
        lines.append(
            f"Answers: {earlier}{sum(replay.from_cache for replay in replays):,} from the cache, "
            f"{sum(replay.from_backend for replay in replays):,} from the backend."
        )
    if evaluation.folder is not None:
        lines.append(f"Predictions are saved in {evaluation.folder}")
        lines.append(f"The report is {evaluation.report}")
    return "\n".join(lines)


def _print_finished(error: RunStoppedError, *, as_json: bool) -> None:
    """Print the runs that were finished before one was stopped."""
    from fairshot._evaluation import EvaluationStoppedError
    from fairshot_evaluator.reports.evaluation import terminal_report
    from fairshot_evaluator.runs.results import EvaluationResult

    runs = error.finished if isinstance(error, EvaluationStoppedError) else ()
    if as_json:
        print_json(EvaluationResult(runs=runs).as_json() | {"stopped": str(error)})
    elif runs:
        _print(terminal_report(runs))


def print_estimates(
    estimates: "Sequence[CostEstimate]", *, as_json: bool, of_runs: bool = True
) -> None:
    from fairshot_evaluator.costs import estimates_as_json, estimates_summary

    if as_json:
        print_json(estimates_as_json(estimates))
    else:
        _print(estimates_summary(estimates, of_runs=of_runs))
