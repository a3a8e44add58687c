"""The commands that give a task something to be compared on and with: `data` and `baseline`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fairshot._cli import guidance, options
from fairshot._cli.console import print_blocks, progress_bar, say
from fairshot_evaluator.baselines.options import BaselineKind, FairnessOptions, TrainingOptions

if TYPE_CHECKING:
    from fairshot_evaluator.datasets import Splits

_TRAINING, _FAIRNESS = TrainingOptions(), FairnessOptions()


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
    from fairshot_evaluator.datasets import find_benchmark, output_paths, write_splits

    benchmark = find_benchmark(name)
    paths = output_paths(folder or Path(benchmark.name), source, force=force)
    splits = benchmark.prepare(source or benchmark.download(progress_bar), seed=seed)
    write_splits(splits, paths)

    _say_counts(splits, paths)
    say(f"\nSource: {benchmark.credit}")
    say(f"Licence: {benchmark.licence}")
    say(f"Content warning: {benchmark.content_warning}")
    _say_next(benchmark.name, paths, len(splits["test"]))


def baseline(
    task: options.Task,
    file: Annotated[Path, Argument(metavar="FILE", help="Labelled texts to measure on.")],
    kinds: Annotated[
        list[str],
        Option("--kind", metavar="KIND", help=f"{', '.join(BaselineKind)}. Repeat, or say `all`."),
    ],
    dev: Annotated[
        Path | None,
        Option(metavar="FILE", help="Rows to choose the model on. Default: 15% of the pool."),
    ] = None,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="Measure on a random sample of N rows.")
    ] = None,
    seed: Annotated[
        int | None,
        Option(metavar="N", min=0, help="For all that is random. Default: the task's."),
    ] = None,
    folder: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Where to save. Give `eval` the same for one report."),
    ] = None,
    encoder: Annotated[
        str, Option(metavar="NAME", help="The model to fine-tune: a hub name or a folder.")
    ] = _TRAINING.encoder,
    device: Annotated[
        str, Option(metavar="auto|cpu|cuda", help="Where to fine-tune.")
    ] = _TRAINING.device,
    epochs: Annotated[int, Option(metavar="N", help="Passes over the pool.")] = _TRAINING.epochs,
    learning_rate: Annotated[
        float, Option(metavar="X", help="At its peak.")
    ] = _TRAINING.learning_rate,
    batch_size: Annotated[int, Option(metavar="N", help="Rows a step.")] = _TRAINING.batch_size,
    max_tokens: Annotated[
        int, Option(metavar="N", help="Where the encoder stops reading a text.")
    ] = _TRAINING.max_tokens,
    bf16: Annotated[
        bool, Option("--bf16", help="Faster on hardware with bfloat16, far slower without.")
    ] = False,
    fair_weight: Annotated[
        float, Option(metavar="X", help="λ, the weight of the fairness loss.")
    ] = _FAIRNESS.weight,
    fair_rate: Annotated[
        float, Option(metavar="X", help="ρ, the share of the running counts that a batch replaces.")
    ] = _FAIRNESS.rate,
    fair_target: Annotated[
        float, Option(metavar="X", help="The ε that goes unpenalised.")
    ] = _FAIRNESS.target,
    burn_in: Annotated[
        float, Option(metavar="EPOCHS", help="How long to train before the fairness loss starts.")
    ] = _FAIRNESS.burn_in,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    group_columns: options.GroupColumns = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Measure classifiers that need no LLM, trained on the task's pool.

    FILE is only measured on: no model learns from it or is chosen on it.

    \b
      fairshot baseline tickets test.csv --kind majority --kind probe
      fairshot baseline tickets test.csv --kind all --dev dev.csv --out runs/tickets
    """
    from fairshot._baselines import run_baselines
    from fairshot._cli.evaluate import print_evaluation
    from fairshot_core.config import load_config

    evaluation = run_baselines(
        load_config(config),
        task,
        file,
        kinds=kinds,
        dev=dev,
        columns=options.chosen_columns(text_column, label_column, group_columns),
        limit=limit,
        seed=seed,
        out=folder,
        training=TrainingOptions(
            encoder=encoder,
            device=device,
            epochs=epochs,
            learning_rate=learning_rate,
            batch_size=batch_size,
            max_tokens=max_tokens,
            bf16=bf16,
        ),
        fairness=FairnessOptions(
            weight=fair_weight, rate=fair_rate, target=fair_target, burn_in=burn_in
        ),
        progress=progress_bar,
    )
    print_evaluation(evaluation, as_json=as_json)


def _say_counts(splits: Splits, paths: Mapping[str, Path]) -> None:
    from fairshot_evaluator.reports.document import DataTable

    counts = [Counter(row.cell for row in splits[split]) for split in paths]
    lines = [
        [" × ".join(cell), *(f"{count[cell]:,}" for count in counts)]
        for cell in sorted(set().union(*counts))
    ]
    print_blocks([DataTable.plain(["label × group", *paths], lines)])
    written = (f"{path} ({len(splits[split]):,} rows)" for split, path in paths.items())
    say(f"\nWrote {', '.join(written)}.")


def _say_next(task: str, paths: Mapping[str, Path], test_rows: int) -> None:
    from fairshot_core.config import find_config

    config = guidance.unused_config(find_config(), task)
    where = guidance.config_flag(config)
    test: list[str | Path] = [task, paths["test"], *guidance.limit_flag(test_rows), *where]
    steps: list[guidance.Step] = [
        ("Set up a task", ["init", "--pool", paths["train"], "--task", task, *where]),
        ("Measure it on the test file", ["eval", *test]),
        ("Measure a baseline", ["baseline", *test, "--kind", "probe", "--dev", paths["dev"]]),
    ]
    guidance.say_next(steps[1:] if config.exists() else steps)
