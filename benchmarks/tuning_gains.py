"""What `init` and `tune --write` give on a test split, and whether the shots or the rule did it.

    python benchmarks/tuning_gains.py DATA --out runs/gains
    python benchmarks/tuning_gains.py DATA --out runs/gains --base-url URL --model NAME --seeds 5

DATA holds train.csv, dev.csv and test.csv. The test rows are read only after every choice is made.
Indexes and answers are kept under --out, so an interrupted run carries on, and seeds that choose
the same prompt share its answers. The prompt without the rule costs no call: its labels are the
backend's own in the tuned task's run. Nor does the pool alone, which is weighed on all of dev.csv.

`--rows` and `--cap` draw a sample of the test rows, and macro-F1 is weighted back to the whole
split. Brackets hold 95% bootstrap intervals. The tuned rule's own part for `ask = "never"` needs no
call, so it is also measured on every test row.
"""

import argparse
import json
import random
import shutil
import sys
from collections import Counter
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np

from fairshot._cli.main import main
from fairshot_core.config import load_config
from fairshot_core.datasets import read_task_file
from fairshot_core.stats import Scoring
from fairshot_core.tables import write_table
from fairshot_evaluator.runs import folder as run_folder
from fairshot_evaluator.runs.results import run_from_predictions
from fairshot_evaluator.tuning.candidates import POOL_ALONE, RuleMaker, under_rule
from fairshot_evaluator.tuning.sample import PoolEvidence, sample_of
from fairshot_selectors.decision.cascade import pool_answers
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import read_rule
from fairshot_selectors.reweighing import cell_of
from fairshot_selectors.selector import ShotSelector

TASK = "task"
UNTUNED, DRAWN = Path("untuned.toml"), Path("drawn.csv")


def parse():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--out", type=Path, required=True, help="The folder for all its state.")
    parser.add_argument("--model", help="Default: the embedded one.")
    parser.add_argument("--base-url")
    parser.add_argument("--multi-label", action="store_true", help="For `init`.")
    for option, name in (("--pool", "train.csv"), ("--dev", "dev.csv"), ("--test", "test.csv")):
        parser.add_argument(option, default=name, help=f"A file in DATA. Default: {name}.")
    parser.add_argument("--seeds", type=int, default=1, help="Tune this many times.")
    parser.add_argument("--budget", help="Default: that of `tune`.")
    parser.add_argument("--rows", type=int, help="Draw this many test rows.")
    parser.add_argument("--cap", type=int, help="Draw at most this many of each label and group.")
    parser.add_argument("--sample-seed", type=int, default=0)
    parser.add_argument("--no-zero-shot", action="store_true", help="Spare its calls.")
    return parser.parse_args()


def fairshot(*arguments):
    """Run a command, and return what it printed."""
    with redirect_stdout(StringIO()) as printed:
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stopped:
            if stopped.code:
                print(printed.getvalue(), file=sys.stderr)
                raise
    return printed.getvalue()


def flags(options, *names):
    given = {name: getattr(options, name.replace("-", "_")) for name in names}
    return [word for name, value in given.items() if value for word in (f"--{name}", value)]


def tuned(options, seed):
    config = Path(shutil.copy(UNTUNED, f"seed-{seed}.toml"))
    command = ["tune", TASK, options.data / options.dev, "--config", config, "--write", "--json"]
    found = json.loads(fairshot(*command, "--seed", seed, *flags(options, "budget")))
    print(
        f'Seed {seed} chose "{found["chosen"]}"{", reweighed" * found["reweigh"]}, after '
        f"{found['requests']:,} requests and {found['backend_calls']:,} new calls.",
        flush=True,
    )
    return config


def drawn(test, options):
    order, seen, kept = list(range(len(test.examples))), Counter(), []
    random.Random(options.sample_seed).shuffle(order)
    for row in order:
        seen[cell := cell_of(test.examples[row])] += 1
        if options.cap is None or seen[cell] <= options.cap:
            kept.append(row)
    return replace(test, examples=tuple(test.examples[row] for row in sorted(kept[: options.rows])))


def replayed(config, *overrides):
    """Return the rows of `eval`. Its folder is new each time, and the proxy's cache is not."""
    folder = Path(f"eval-{config.stem}")
    shutil.rmtree(folder, ignore_errors=True)
    fairshot("eval", TASK, DRAWN, "--config", config, "--out", folder, *overrides)
    [run] = run_folder.load(folder).runs
    return run.rows


def pool_alone(config, pool, dev, sample):
    folder, embedder = config.state / "indexes", config.task(TASK).embedder
    plain = PoolEvidence(PoolModel.load(ShotSelector(pool, embedder=embedder, folder=folder)))
    fitted_on = sample_of(dev.examples, pool.label_space, Counter(map(cell_of, dev.examples)))
    maker = RuleMaker.reweighing_if_it_helps(plain, fitted_on)
    rule = maker.pool_alone(len(dev.examples)).rule
    return under_rule(POOL_ALONE, None, rule, maker.pool, sample, None).rows


def never_asking(path, pool, rows):
    """Return what a tuned task would answer with `ask = "never"`."""
    config = load_config(path)
    task, texts = config.task(TASK), [row.text for row in rows.examples]
    rule = read_rule(task.rule)
    selector = ShotSelector(pool, embedder=task.embedder, folder=config.state / "indexes")
    model = rule.pool_model(selector, same_pool=True)
    return [answer.label for answer in pool_answers(model, rule, texts, texts)]


def worst_group_interval(sample, predicted):
    """Bootstrap the lowest of the groups' macro recalls, over the labels that every group has."""
    groups = np.array([next(iter(row.groups.values()), "") for row in sample.examples])
    names = set(groups) - {""}
    gold, said = map(sample.questions.table, (sample.gold, predicted))
    if sample.space.multi_label:  # To lack a label has a recall too.
        gold, said = np.hstack([gold, ~gold]), np.hstack([said, ~said & (predicted >= 0)[:, None]])
    shared = np.all([gold[groups == name].any(axis=0) for name in names], axis=0)
    gold, hits = gold[:, shared], (gold & said)[:, shared]
    weights = [sample.resamples * (groups == name) for name in names]
    recalls = [(times @ hits / (times @ gold)).T for times in weights]
    return np.quantile(np.mean(recalls, axis=1).min(axis=0), [0.025, 0.975])


def line(name, predictions, test, sample):
    def shown(figure, interval):
        return f"{100 * figure:.1f} ({100 * interval[0]:.1f}–{100 * interval[1]:.1f})"

    predicted = sample.questions.numbers(predictions)
    f1s = sample.macro_f1(predicted, sample.resamples)
    f1, worst, gap = shown(sample.macro_f1(predicted), np.quantile(f1s, [0.025, 0.975])), "-", "-"
    groups = run_from_predictions(name, test, predictions, Scoring(), {}).figures.first_attribute
    if groups.one_minus_gap is not None:
        gap = shown(groups.one_minus_gap, groups.one_minus_gap_ci)
    if groups.worst_group_recall is not None:
        worst = shown(groups.worst_group_recall, worst_group_interval(sample, predicted))
    return f"| {name} | {f1} | {worst} | {gap} | {predictions.count(None):,} |"


def measure(options):
    if not UNTUNED.exists():
        command = ["init", "--pool", options.data / options.pool, "--task", TASK]
        command += ["--multi-label"] * options.multi_label
        print(fairshot(*command, "--config", UNTUNED, *flags(options, "model", "base-url")))
    configs = [tuned(options, seed) for seed in range(options.seeds)]

    config = load_config(UNTUNED)
    pool, dev, whole = (
        read_task_file(config.task(TASK).model_copy(update={"pool": options.data / name}))
        for name in (options.pool, options.dev, options.test)
    )
    test = drawn(whole, options)
    cells = [
        (row.id, row.text, row.label, *(row.groups.get(name, "") for name in test.attributes))
        for row in test.examples
    ]
    write_table(DRAWN, ("id", "text", "label", *test.attributes), cells)
    everything = sample_of(whole.examples, pool.label_space, Counter(map(cell_of, whole.examples)))
    sample = everything.of(test.examples)

    found = {"The pool alone": [row.prediction for row in pool_alone(config, pool, dev, sample)]}
    on_every_row = {}
    if not options.no_zero_shot:
        rows = replayed(UNTUNED, "--strategy", "zero-shot")
        found["The backend alone"] = [row.prediction for row in rows]
    for seed, path in enumerate(configs):
        rows, ruled = replayed(path), load_config(path).task(TASK).rule
        suffix = f", seed {seed}" * (options.seeds > 1)
        own = [row.backend_prediction if ruled else row.prediction for row in rows]
        found[f"The chosen prompt, no rule{suffix}"] = own
        found[f"Tuned{suffix}"] = [row.prediction for row in rows]
        if ruled:
            found[f"Tuned, never asking{suffix}"] = never_asking(path, pool, test)
        if ruled and test.examples != whole.examples:
            on_every_row[f"Tuned, never asking{suffix}, every row"] = never_asking(
                path, pool, whole
            )

    size = f"{len(test.examples):,} of the {len(whole.examples):,} rows of {options.test}"
    print(f"\n{options.data.name}, {size}\n")
    print("| Set-up | Macro-F1 | Worst group's recall | 1-GAP | No label |\n" + "|---" * 5 + "|")
    for name, predictions in found.items():
        print(line(name, predictions, test, sample))
    for name, predictions in on_every_row.items():
        print(line(name, predictions, whole, everything))


if __name__ == "__main__":
    asked = parse()
    asked.out.mkdir(parents=True, exist_ok=True)
    with chdir(asked.out):
        measure(asked)
