"""Do the rows that `fairshot pool suggest` names help the worst group more than random rows?

    python benchmarks/pool_suggestions.py FOLDER [--seeds 20] [--start 150] [--added 40]

FOLDER holds train.csv and dev.csv. Each seed cuts train.csv into a starting pool, a third that
joins dev.csv as the rows to judge by, and the rest, whose labels are hidden until they are chosen.
No LLM is asked. The judges are the neighbours' vote, which also makes the suggestions, and a
logistic regression on the embeddings, which does not. ± is a 95% interval over the seeds, which
share their data. Without groups, all rows count as one.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, recall_score

from fairshot_core.config import DEFAULT_EMBEDDER
from fairshot_core.datasets import dataset_from
from fairshot_core.records import Dataset, Item
from fairshot_core.tables import read_table
from fairshot_evaluator.pools.suggestions import NeighbourVoter, recalls_from_vote, suggest
from fairshot_evaluator.pools.targets import find_target
from fairshot_selectors.selector import ShotSelector

MIN_SUPPORT = 10


class Embedded:
    """Every text is embedded once, for all the seeds."""

    identity = "embedded-once"

    def __init__(self, rows, embedder, folder):
        pool = Dataset(source="all", examples=tuple(rows), labels=(), attributes=())
        index = ShotSelector(pool, embedder=embedder, folder=folder).retriever.dense
        texts, self.unread_share = [row.text for row in rows], index.unread_share
        self._vectors = dict(zip(texts, index.vectors(range(len(rows))), strict=True))

    def load(self):
        pass

    def embed(self, texts):
        return np.array([self._vectors[text] for text in texts])


def neighbours_of(train, examples, embedder, folder):
    pool = replace(train, examples=tuple(examples))
    return NeighbourVoter(ShotSelector(pool, embedder=embedder, folder=folder), embedder)


def choices(neighbours, rest, count, seed):
    """The target group, and the rows that each way of choosing would have labelled."""
    target = find_target(neighbours.pool, recalls_from_vote(neighbours, seed), MIN_SUPPORT)
    attribute, group = target.group or ("", None)
    members = [row for row in rest if row.groups.get(attribute) == group]
    rows = {"nothing": [], "random": rest[:count], "random, from the group": members[:count]}
    for name, given in [("suggested, groups given", True), ("suggested, groups guessed", False)]:
        items = [Item(id=row.id, text=row.text, groups=row.groups if given else {}) for row in rest]
        rows[name] = [rest[row.row] for row in suggest(neighbours, items, target, count).chosen]
    return (attribute, group), rows


def predictions(neighbours, embedder, texts):
    pool = neighbours.pool
    probe = LogisticRegression(C=10, class_weight="balanced", max_iter=500).fit(
        embedder.embed([example.text for example in pool.examples]),
        [example.label for example in pool.examples],
    )
    vote = np.array(pool.labels)[neighbours.neighbour_stats(texts).votes.argmax(axis=1)]
    return {"vote": vote, "probe": probe.predict(embedder.embed(texts))}


def figures(judged, predicted, attribute, target):
    gold = np.array([row.label for row in judged])
    groups = np.array([row.groups.get(attribute, "") for row in judged])
    recalls = {
        name: recall_score(
            gold[rows], predicted[rows], labels=np.unique(gold[rows]), average="macro"
        )
        for name in set(groups) - {""}
        if (rows := groups == name).any()
    }
    recalls = recalls or {None: recall_score(gold, predicted, average="macro")}
    return recalls[target], min(recalls.values()), f1_score(gold, predicted, average="macro")


def shown(differences):
    margin = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return f"{differences.mean():+.1f} ± {margin:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--start", type=int, default=150)
    parser.add_argument("--added", type=int, default=40)
    parser.add_argument("--rows", type=int, help="Use only so many rows of train.csv.")
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    parser.add_argument("--indexes", type=Path, default=Path(".fairshot/indexes"))
    asked = parser.parse_args()
    began = time.monotonic()
    train, dev = (
        dataset_from(read_table(asked.folder / name)) for name in ("train.csv", "dev.csv")
    )
    train = replace(train, examples=train.examples[: asked.rows])
    embedder = Embedded([*train.examples, *dev.examples], asked.embedder, asked.indexes)
    results, in_group = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    for seed in range(asked.seeds):
        rows = Random(seed).sample(train.examples, len(train.examples))
        cut = len(rows) * 2 // 3
        start, rest, judged = rows[: asked.start], rows[asked.start : cut], rows[cut:]
        judged += dev.examples
        with tempfile.TemporaryDirectory() as folder:
            before = neighbours_of(train, start, embedder, Path(folder))
            (attribute, group), ways = choices(before, rest, asked.added, seed)
            for way, added in ways.items():
                in_group[way].append(sum(row.groups.get(attribute) == group for row in added))
                after = neighbours_of(train, start + added, embedder, Path(folder))
                for judge, said in predictions(
                    after, embedder, [row.text for row in judged]
                ).items():
                    results[judge][way].append(figures(judged, said, attribute, group))
    for judge, ways in results.items():
        points = {way: 100 * np.array(values) for way, values in ways.items()}
        print(f"\nJudge: {judge}. Means in points, ± a 95% interval over {asked.seeds} seeds.")
        print(
            "added | in the group | its recall | over random | over random from the group", end=""
        )
        print(" | worst group's recall | over random | macro-F1")
        for way, values in points.items():
            gain, within = values - points["random"], values - points["random, from the group"]
            target, worst, f1 = values.mean(axis=0)
            print(
                f"{way} | {np.mean(in_group[way]):.0f} | {target:.1f} | {shown(gain[:, 0])} | "
                f"{shown(within[:, 0])} | {worst:.1f} | {shown(gain[:, 1])} | {f1:.1f}"
            )
    print(f"\n{time.monotonic() - began:.0f} s, of which {time.process_time():.0f} s of CPU.")


if __name__ == "__main__":
    main()
