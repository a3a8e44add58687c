"""How long the pool model takes to train, and how accurate and well calibrated it is.

    python benchmarks/pool_model.py DATA/train.csv --rows 10000
    python benchmarks/pool_model.py DATA/train.csv --dev DATA/dev.csv --state runs/state

The time leaves out embedding, and includes the lexical index, the search for near copies, the
calibration and saving. `--rows` fills a smaller pool up with texts that are spliced from two of the
same label, and gives every text a random vector, on which training takes no less time. The
calibration error is over ten bins of equal size.
"""

import argparse
import random
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fairshot_core.config import DEFAULT_EMBEDDER, TaskConfig
from fairshot_core.datasets import read_task_file
from fairshot_core.stats import Scoring
from fairshot_evaluator.runs.results import run_from_predictions
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.embedders import Embedder
from fairshot_selectors.selector import ShotSelector


class RandomEmbedder(Embedder):
    identity = "random"

    def unread_share(self, text):
        return 0

    def embed(self, texts):
        vectors = np.random.default_rng(random.getrandbits(32)).normal(size=(len(texts), 384))
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def filled_up(pool, rows):
    examples = list(pool.examples[:rows])
    while len(examples) < rows:
        first = random.choice(pool.examples)
        second = random.choice([other for other in pool.examples if other.label == first.label])
        text = first.text[: len(first.text) // 2] + second.text[len(second.text) // 2 :]
        examples.append(replace(first, id=f"spliced-{len(examples)}", text=text))
    return replace(pool, examples=tuple(examples))


def judge(model, dev):
    said = [model.probabilities(model.evidence(row.text, row.text)) for row in dev.examples]
    predictions = [max(odds, key=odds.get) for odds in said]
    sureness = np.array([max(odds.values()) for odds in said])
    right = np.equal(predictions, [row.label for row in dev.examples])
    bins = np.array_split(np.argsort(sureness), 10)
    error = np.mean([abs(sureness[rows].mean() - right[rows].mean()) for rows in bins])
    figures = run_from_predictions("", dev, predictions, Scoring(), {}).figures
    evenness = figures.first_attribute.one_minus_gap
    gap = "" if evenness is None else f", 1-GAP {100 * evenness:.1f}"
    return f"macro-F1 {100 * figures.macro_f1:.1f}{gap}, calibration error {error:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pool", type=Path)
    parser.add_argument("--rows", type=int, help="Time a pool of this size, with random vectors.")
    parser.add_argument("--dev", type=Path, help="Labelled rows to judge the model on.")
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    parser.add_argument("--state", type=Path, help="Keep indexes and models here.")
    options = parser.parse_args()
    random.seed(0)
    pool, embedder = read_task_file(TaskConfig(pool=options.pool)), options.embedder
    if options.rows:
        pool, embedder = filled_up(pool, options.rows), RandomEmbedder()
    print(f"{len(pool.examples):,} rows, {len(pool.labels)} labels")
    with TemporaryDirectory() as scratch:
        folder = Path(options.state or scratch) / "indexes"
        selector = ShotSelector(pool, embedder=embedder, folder=folder)
        selector.retriever.prepare("dense")
        for reweigh in (False, True) if pool.attributes else (False,):
            started, cpu = time.perf_counter(), time.process_time()
            model = PoolModel.load(selector, reweigh=reweigh)
            seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
            print(f"reweigh={reweigh}: {seconds:.1f} s, {cpu:.1f} s of CPU", flush=True)
            if options.dev:
                print(f"  {judge(model, read_task_file(TaskConfig(pool=options.dev)))}")


if __name__ == "__main__":
    main()
