"""How much of the exact ranking a search finds in the benchmark's pools, and in what time.

    python -m benchmarks.overhead.recall FOLDER...

Takes the same folders as `benchmarks.overhead`, and shares its indexes. Times are of CPU, without
embedding. Shots come from about the nearest 10, and a rule's vote from the nearest 50.
"""

import argparse
import time
from itertools import islice, product
from pathlib import Path

import numpy as np

from benchmarks.harness.usage import machine
from benchmarks.overhead.workload import KEPT, LARGE_POOL_ROWS, POOL_ROWS, Workload, pool_path
from fairshot_core.config import DEFAULT_EMBEDDER, TaskConfig, validate
from fairshot_core.datasets import read_task_file
from fairshot_selectors.selector import ShotSelector

QUERIES = 300


def report(rows: int, embedder: str, texts: list[str]) -> None:
    task = validate(TaskConfig, {"pool": str(pool_path(rows))}, source="the pool", folder=KEPT)
    selector = ShotSelector(read_task_file(task), embedder=embedder, folder=KEPT / "indexes")
    retriever = selector.retriever
    retriever.prepare("hybrid")
    texts = list(filter(retriever.reads, texts))
    meaning = np.array(retriever.dense.embed_all(texts)) @ retriever.dense.vectors(range(rows)).T
    started = time.thread_time()
    spelling = np.array([retriever.lexical.cosines(text) for text in texts])
    scan = 1000 * (time.thread_time() - started) / len(texts)
    print(f"| {rows:,} | a scan of every row's spelling | | {scan:.1f} ms | |")
    exact = {"dense": meaning, "lexical": spelling, "hybrid": meaning + spelling}
    for (retrieval, scores), depth in product(exact.items(), (10, 50)):
        started = time.thread_time()
        found = [list(islice(retriever.nearest(text, (), retrieval), depth)) for text in texts]
        spent = 1000 * (time.thread_time() - started) / len(texts)
        lowest = np.partition(scores, -depth)[:, [-depth]] - 1e-6
        recall = np.mean(np.take_along_axis(scores, np.array(found), axis=1) >= lowest)
        print(f"| {rows:,} | {retrieval} | {depth} | {spent:.1f} ms | {recall:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    options = parser.parse_args()
    texts = list(Workload.read(options.folders).texts[:QUERIES])
    print(f"{machine()}.\n\n| Rows | Retrieval | Nearest | Mean time | Of the exact ones |")
    print("|--:|---|--:|--:|--:|")
    for rows in POOL_ROWS, LARGE_POOL_ROWS:
        report(rows, options.embedder, texts)


if __name__ == "__main__":
    main()
