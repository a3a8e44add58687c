"""What `fairshot slices` finds when the groups are hidden, how often it errs, and what it costs.

    python benchmarks/slices.py overlap DATA/davidson_dialect [--split test]
    python benchmarks/slices.py recorded DATA/topics --base-url URL --model MODEL [--split test]
    python benchmarks/slices.py luck DATA/davidson_dialect
    python benchmarks/slices.py size DATA/davidson_dialect DATA/hatexplain

A folder has train.csv, dev.csv and test.csv, each with text, label and group. The group column is
removed before every search.

`overlap` searches the predictions of scikit-learn's logistic regression on character 2- to 5-grams:
cross-validated on train and dev, or fitted on train for `--split test`. `recorded` runs the command
on a task with no rule. Both say which group each confirmed slice holds more of than the other rows
with its labels do.

`luck` draws errors at random on 1,000 real texts, 200 times for each design, and exits 1 if a slice
is confirmed in more than 5% of them. `size` searches 50,000 rows, each joined from two real texts,
with five other columns. Random vectors stand in for the embedder. It exits 1 at a minute or 2 GB.
"""

import argparse
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd

import fairshot
from fairshot_core.config import DEFAULT_EMBEDDER
from fairshot_core.stats import Outcomes
from fairshot_evaluator.slices.search import find_slices
from fairshot_selectors.embedders import find_embedder

RUNS, LUCK_ROWS, MOST_ALARMS = 200, 1000, 0.05
SIZE_ROWS, MOST_SECONDS, MOST_BYTES = 50_000, 60, 2 * 10**9


def read(folder: Path, *splits: str) -> pd.DataFrame:
    files = [pd.read_csv(folder / f"{split}.csv", keep_default_na=False) for split in splits]
    return pd.concat(files, ignore_index=True)


def overlap(options: argparse.Namespace) -> bool:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.pipeline import make_pipeline

    [folder] = options.folders
    model = make_pipeline(
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2),
        LogisticRegression(C=options.c, max_iter=300),
    )
    if options.split == "test":
        train, rows = read(folder, "train"), read(folder, "test")
        rows["prediction"] = model.fit(train.text, train.label).predict(rows.text)
    else:
        rows, folds = read(folder, "train", "dev"), KFold(4, shuffle=True, random_state=0)
        rows["prediction"] = cross_val_predict(model, rows.text, rows.label, cv=folds)
    recall = (rows.label == rows.prediction).groupby([rows.label, rows.group]).mean().unstack()
    gaps = recall.max(axis=1) - recall.min(axis=1)
    print(f"The largest gap is on {gaps.idxmax()}: {recall.loc[gaps.idxmax()].round(3).to_dict()}")
    return describe(fairshot.slices(scored=rows.drop(columns="group")), rows)


def recorded(options: argparse.Namespace) -> bool:
    [folder] = options.folders
    rows = read(folder, options.split)
    with TemporaryDirectory() as scratch:
        config = Path(scratch, "fairshot.toml")
        config.write_text(
            f'[backends.main]\nmodel = "{options.model}"\nbase_url = "{options.base_url}"\n'
            f'[tasks.task]\nlabels = {sorted(set(rows.label))}\nstrategy = "zero-shot"\n'
        )
        return describe(fairshot.slices("task", rows.drop(columns="group"), config=config), rows)


def describe(found: fairshot.Slices, rows: pd.DataFrame) -> bool:
    by_label = pd.crosstab(rows.label, rows.group, normalize="index")
    for own in found.confirmed:
        members = rows[rows.id.isin(own["ids"])]
        shares, usual = (
            members.group.value_counts(normalize=True),
            by_label.loc[members.label].mean(),
        )
        group = (shares - usual).idxmax()
        theirs = (rows.group == group) & rows.label.isin(members.label)
        print(
            f"{own['kind']:9} {own['name']}: {own['n']} rows, accuracy {own['accuracy']:.2f} "
            f"against {own['rest_accuracy']:.2f}. {group} is {shares[group]:.1%} of it, "
            f"{shares[group] / usual[group]:.1f} times its share of {usual[group]:.1%}: "
            f"{(members.group == group).sum()} of its {theirs.sum()} rows with those labels."
        )
    return bool(found.confirmed)


def luck(options: argparse.Namespace) -> bool:
    rows = read(options.folders[0], "train").sample(3 * LUCK_ROWS, random_state=0)
    vectors = dict(
        zip(rows.text, find_embedder(DEFAULT_EMBEDDER).embed(rows.text.tolist()), strict=True)
    )
    labels = sorted(set(rows.label))
    by_label = dict(zip(labels, np.linspace(0.5, 0.05, len(labels)), strict=True))
    designs = {
        "one rate of errors": (dict.fromkeys(labels, 0.2), False),
        "a rate for each label": (by_label, False),
        "the same, with repeated texts": (by_label, True),
    }
    passed = True
    for design, (rates, repeated) in designs.items():
        alarms = 0
        for seed in range(RUNS):
            chance = np.random.default_rng([seed, repeated, len(set(rates.values()))])
            drawn = rows.sample(LUCK_ROWS, random_state=chance)
            drawn["wrong"] = chance.random(LUCK_ROWS) < drawn.label.map(rates)
            if repeated:  # A few texts are very popular, and every copy gets the same answer.
                drawn = drawn.iloc[
                    np.repeat(range(LUCK_ROWS), chance.zipf(2.2, LUCK_ROWS).clip(1, 50))
                ]
            outcomes = Outcomes(
                gold=drawn.label.tolist(),
                predicted=drawn.label.where(~drawn.wrong, "another").tolist(),
                texts=drawn.text.tolist(),
                groups={"channel": chance.choice(list("abcde"), len(drawn)).tolist()},
            )
            search = find_slices(
                outcomes, embed=lambda texts: np.array([vectors[text] for text in texts]), seed=seed
            )
            alarms += bool(search.confirmed)
        print(f"{design}: a slice was confirmed in {alarms} of {RUNS} runs", flush=True)
        passed &= alarms <= MOST_ALARMS * RUNS
    return passed


def size(options: argparse.Namespace) -> bool:
    chance = np.random.default_rng(0)
    real = pd.concat([read(folder, "train") for folder in options.folders])
    rows, seconds = (real.sample(SIZE_ROWS, replace=True, random_state=chance) for _ in range(2))
    rows = rows[["label"]].assign(
        text=[f"{a} {b}" for a, b in zip(rows.text, seconds.text, strict=True)],
        channel=chance.choice(["web", "app", "phone", "mail"], SIZE_ROWS),
        shop=chance.integers(300, size=SIZE_ROWS),
        age=chance.integers(18, 90, SIZE_ROWS),
        amount=chance.lognormal(3, 1, SIZE_ROWS).round(2),
        day=np.datetime64("2025-01-01") + chance.integers(365, size=SIZE_ROWS),
    )
    wrong = chance.random(SIZE_ROWS) < np.where(rows.channel == "phone", 0.3, 0.15)
    rows["prediction"] = np.where(wrong, np.roll(rows.label, 1), rows.label)
    embedder = Mock(embed=lambda texts: chance.standard_normal((len(texts), 384), "f4") / 384**0.5)
    with (
        TemporaryDirectory() as scratch,
        patch("fairshot._slices.find_embedder", lambda _: embedder),
    ):
        rows.to_csv(file := Path(scratch, "rows.csv"), index=False)
        wall, cpu = time.perf_counter(), time.process_time()
        found = fairshot.slices(scored=file, out=scratch)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(f"{wall:.1f} s, {cpu:.1f} s of CPU, {peak / 1e9:.2f} GB")
    print("Confirmed:", [own["name"] for own in found.confirmed])
    return cpu < MOST_SECONDS and peak < MOST_BYTES


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (overlap, recorded, luck, size)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="dev")
    parser.add_argument("--c", type=float, default=1, help="scikit-learn's C, for `overlap`.")
    parser.add_argument("--base-url")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    sys.exit(not measures[arguments.measure](arguments))
