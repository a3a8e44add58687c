"""How selection's time and memory grow with the pool, and how much of the exact top 10 it finds.

    python -m benchmarks.pool_scale
    python -m benchmarks.pool_scale --sizes 10000 100000          # quick
    python -m benchmarks.pool_scale --texts a.csv b.csv --embedder static --sizes 10000

Times are of `ShotSelector.select` with k = 10 and default settings, on texts outside the pool.
Vectors are made beforehand, so embedding is in no figure. They are synthetic, or else those of the
`text` column of `--texts`. The peer is faiss's exact search on the same rows, with nothing around
it. Two workers hold each pool at once, and take turns. Exits 1 on a missed target, or if a cost
grows faster than the pool. Linux only, for its account of shared memory.
"""

import argparse
import csv
import gc
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.harness.usage import machine
from fairshot_core.names import text_key
from fairshot_core.records import Dataset, Example
from fairshot_selectors.embedders import find_embedder
from fairshot_selectors.index.search import single_threaded_faiss
from fairshot_selectors.selection import SelectionOptions
from fairshot_selectors.selector import ShotSelector

K = 10
WIDTH = 384
TIMED, WARMING, JUDGED, PEER_TIMED = 1000, 200, 300, 15
QUERIES = TIMED + WARMING
GROUPS = {"all": 1, "50%": 0.5, "10%": 0.1, "1%": 0.01}
TARGET_ROWS, MOST_MILLISECONDS, LEAST_RECALL = 200_000, 2, 0.95
# Timings wander, and a larger pool is further from the processor's caches.
GROWTH_ALLOWANCE = 1.25
# Sizes that are closer than this are not held against each other.
LEAST_GROWTH = 5
STEP = 20_000


@dataclass(frozen=True)
class Case:
    """A folder with the texts, vectors and groups of the queries and then of the pool's rows."""

    folder: Path
    rows: int

    def array(self, name: str) -> np.ndarray:
        return np.load(self.folder / f"{name}.npy", mmap_mode="r")[: QUERIES + self.rows]

    def texts(self) -> list[str]:
        with (self.folder / "texts.txt").open(encoding="utf-8") as lines:
            return [next(lines).rstrip("\n") for _ in range(QUERIES + self.rows)]

    def pool(self) -> Dataset:
        names = list(GROUPS)
        rows = enumerate(zip(self.texts(), self.array("groups").tolist(), strict=True))
        examples = tuple(
            Example(id=str(at), text=text, label="abc"[at % 3], groups={"group": names[group]})
            for at, (text, group) in rows
            if at >= QUERIES
        )
        return Dataset(source="pool", examples=examples, labels=tuple("abc"), attributes=("group",))


class Lookup:
    """An embedder whose work is done already."""

    instant = True

    def __init__(self, case: Case, texts: list[str], vectors: np.ndarray) -> None:
        # So that no size reuses another's index.
        self.identity = f"lookup {case.rows}"
        self._places = {text: at for at, text in enumerate(texts)}
        self._vectors = vectors

    def load(self) -> None:
        pass

    def unread_share(self, text: str) -> float:
        return 0

    def embed(self, texts: list[str]) -> np.ndarray:
        return self._vectors.take([self._places[text] for text in texts], axis=0)


def synthetic(count: int) -> tuple[list[str], np.ndarray]:
    """Topics of very unequal sizes, subtopics, and noise that outweighs both, as in real texts."""
    chance = np.random.default_rng(0)
    spectrum = (np.arange(WIDTH) + 10.0) ** -0.5
    axes = np.linalg.qr(chance.normal(size=(WIDTH, WIDTH)))[0] * spectrum[:, None]
    axes = (axes / np.linalg.norm(spectrum)).astype(np.float32)
    common, topics, subtopics = (
        chance.standard_normal((number, WIDTH), dtype=np.float32) for number in (1, 200, 20_000)
    )
    popularity = np.outer(1 / np.arange(1, 201), 1 / np.arange(1, 101)).ravel()
    vectors = np.empty((count, WIDTH), dtype=np.float32)
    for part in np.array_split(vectors, count // STEP + 1):
        drawn = chance.choice(len(subtopics), len(part), p=popularity / popularity.sum())
        noise = chance.standard_normal(part.shape, dtype=np.float32)
        part[:] = (
            0.6 * common + 0.55 * topics[drawn // 100] + 0.5 * subtopics[drawn] + noise
        ) @ axes
        part /= np.linalg.norm(part, axis=1, keepdims=True)
    letters = list("etaoinshrdlcumwfgypb")
    words = ["".join(chance.choice(letters, size)) for size in chance.integers(2, 9, 5000)]
    lines = chance.integers(len(words), size=(count, 18))
    return [" ".join([words[at] for at in line.tolist()]) for line in lines], vectors


def real(files: list[Path], embedder: str, count: int) -> tuple[list[str], np.ndarray]:
    distinct = {}
    for path in files:
        with path.open(encoding="utf-8-sig", newline="") as file:
            distinct |= {text_key(row["text"]): row["text"] for row in csv.DictReader(file)}
    if len(distinct) < count:
        sys.exit(f"There are {len(distinct):,} distinct texts, and --sizes needs {count:,}.")
    texts = [" ".join(text.split()) for text in distinct.values()]
    texts = [texts[at] for at in np.random.default_rng(0).permutation(len(texts))[:count]]
    embed = find_embedder(embedder).embed
    return texts, np.concatenate([embed(texts[at : at + 64]) for at in range(0, count, 64)])


def write_inputs(folder: Path, options: argparse.Namespace) -> None:
    count = QUERIES + max(options.sizes)
    given = options.texts
    texts, vectors = real(given, options.embedder, count) if given else synthetic(count)
    (folder / "texts.txt").write_text("\n".join(texts), encoding="utf-8")
    np.save(folder / "vectors.npy", vectors)
    # Groups lean towards a region, as dialects do. Most queries are from outside the small ones.
    leaning = vectors @ vectors[0]
    leaning += np.random.default_rng(0).normal(0, leaning.std(), count)
    shares = (np.argsort(np.argsort(-leaning)) + 0.5) / count
    # Those in no named group are under "all", which is never asked for by name.
    ends = np.cumsum(list(GROUPS.values())[:0:-1])
    np.save(folder / "groups.npy", len(ends) - np.searchsorted(ends, shares))


def timed(work, *arguments) -> tuple[float, float]:
    """Wall and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu


def build(case: Case) -> tuple[float, float]:
    embedder = Lookup(case, case.texts(), np.array(case.array("vectors")))
    selector = ShotSelector(case.pool(), embedder=embedder, folder=case.folder / "indexes")
    return timed(selector.prepare, "similarity")


def members(case: Case, name: str) -> np.ndarray:
    """For each of the case's lines, whether it is in the group."""
    return (case.array("groups") == list(GROUPS).index(name)) | (name == "all")


def share_found(
    shots: list[list[int]], vectors: np.ndarray, is_member: np.ndarray, tenth: np.ndarray
) -> float:
    """Of the exact top 10. A shot that is missing, repeated or from another group is a miss."""
    found = sum(
        bool(is_member[shot] and vectors[shot] @ vectors[query] >= tenth[query] - 1e-6)
        for query, each in enumerate(shots)
        for shot in set(each[:K])
    )
    return found / (K * len(shots))


def search_exactly(case: Case) -> dict[str, tuple[float, np.ndarray]]:
    """For each group: the peer's median seconds, and each query's tenth highest cosine."""
    faiss, found = single_threaded_faiss(), {}
    queries, vectors = np.split(case.array("vectors"), [QUERIES])
    for name in GROUPS:
        index = faiss.IndexFlatIP(vectors.shape[1])
        index.add(vectors if name == "all" else vectors[members(case, name)[QUERIES:]])
        seconds = [timed(index.search, query[None], K)[0] for query in queries[:PEER_TIMED]]
        found[name] = float(np.median(seconds)), index.search(queries[:JUDGED], K)[0][:, -1]
    return found


class Worker:
    """What one process holds. Its methods are called from the parent."""

    selector: ShotSelector
    queries: list[str]

    @classmethod
    def start(cls, case: Case) -> tuple:
        """Wall and CPU seconds to be ready; the rows' private bytes; memory before the selector."""
        empty = memory().uss
        pool, cls.queries = case.pool(), Case(case.folder, 0).texts()
        embedder = Lookup(case, cls.queries, np.array(case.array("vectors")[:QUERIES]))
        before = memory()

        def load() -> None:
            cls.selector = ShotSelector(pool, embedder=embedder, folder=case.folder / "indexes")
            cls.selector.prepare("within-similarity")

        return *timed(load), before.uss - empty, before

    @classmethod
    def select(cls, name: str) -> tuple[np.ndarray, list[list[int]]]:
        """Each query's wall and CPU seconds, and the shots of some with no near copy dropped."""
        plan = cls.selector.plan("within-similarity", {} if name == "all" else {"group": name})
        plain = SelectionOptions(drop_near_duplicates=False)

        def shots(text: str, **options: SelectionOptions) -> list[Example]:
            return cls.selector.select(text, plan, k=K, seed=0, **options)

        seconds = np.array([timed(shots, text) for text in cls.queries])[WARMING:]
        judged = [shots(text, options=plain) for text in cls.queries[:JUDGED]]
        return seconds, [[int(shot.id) for shot in each] for each in judged]


def memory():
    gc.collect()
    return psutil.Process().memory_full_info()


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, mp_context=get_context("spawn"))


def apart(work, *arguments):
    with process() as child:
        return child.submit(work, *arguments).result()


def measure(case: Case, problems: list[str]) -> tuple[str, list[str], dict[str, float]]:
    """A line of the first table, lines of the second, and the costs whose growth is judged."""
    built, exact = apart(build, case), apart(search_exactly, case)
    vectors, lines, costs = case.array("vectors"), [], {}
    with process() as first, process() as second:
        wall, cpu, of_rows, before = first.submit(Worker.start, case).result()
        second.submit(Worker.start, case).result()
        for name in GROUPS:
            seconds, shots = first.submit(Worker.select, name).result()
            if name == "all" and second.submit(Worker.select, name).result()[1] != shots:
                problems.append(f"Two workers chose different shots from {case.rows:,} rows.")
            peer, tenth = exact[name]
            recall = share_found(shots, vectors, members(case, name), tenth)
            p50, p99 = np.percentile(seconds[:, 0], [50, 99]) * 1000
            costs[f"Selection in {name}"] = working = np.median(seconds[:, 1]) * 1000
            lines.append(
                f"| {case.rows:,} | {name} | {p50:.2f} ms | {p99:.2f} ms | {working:.2f} ms "
                f"| {recall:.1%} | {peer * 1000:.2f} ms |"
            )
            if recall < LEAST_RECALL:
                problems.append(f"Recall is {recall:.1%} in {name} of {case.rows:,} rows.")
            if case.rows <= TARGET_ROWS and p50 >= MOST_MILLISECONDS:
                problems.append(f"The p50 is {p50:.2f} ms in {name} of {case.rows:,} rows.")
        used = first.submit(memory).result()
    sizes = [of_rows, used.uss - before.uss, used.rss - used.uss, used.pss]
    line = (
        f"| {case.rows:,} | {built[0]:.1f} s ({built[1]:.1f} s) | {wall:.2f} s ({cpu:.2f} s) | "
        + "".join(f"{size / 1e6:,.0f} MB | " for size in sizes)
    )
    # Without the interpreter and the rows, whose size would hide the selector's growth.
    costs |= {"Building": built[1], "Loading": cpu, "Memory": used.rss - before.rss}
    return line.rstrip(), lines, costs


def outgrown(costs: dict[int, dict[str, float]]) -> list[str]:
    return [
        f"{name} grows {cost / costs[small][name]:.1f} times from {small:,} to {large:,} rows."
        for large in costs
        for small in costs
        for name, cost in costs[large].items()
        if small * LEAST_GROWTH <= large
        and cost / costs[small][name] > GROWTH_ALLOWANCE * large / small
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**4, 10**5, 200_000, 10**6])
    parser.add_argument("--texts", type=Path, nargs="+", help="CSV files with a `text` column")
    parser.add_argument("--embedder", default="static", help="for --texts")
    options = parser.parse_args()
    if min(options.sizes) < 5000:
        parser.error("Below 5,000 rows, the smallest group is too small.")
    problems, holding, selecting, costs = [], [], [], {}
    with TemporaryDirectory() as folder:
        apart(write_inputs, Path(folder), options)
        for rows in options.sizes:
            print(f"Measuring {rows:,} rows.", file=sys.stderr)
            line, lines, costs[rows] = measure(Case(Path(folder), rows), problems)
            holding.append(line)
            selecting += lines
    print(machine(), end="\n\n")
    print("| Rows | Among | p50 | p99 | CPU, p50 | Of the exact top 10 | Exact search, p50 |")
    print("|---" * 7 + "|", *selecting, sep="\n", end="\n\n")
    print("| Rows | Build (CPU) | Load (CPU) | Private: rows | Private: selector | Shared | PSS |")
    print("|---" * 7 + "|", *holding, sep="\n", end="\n\n")
    problems += outgrown(costs)
    growth = "nothing grows faster than the pool"
    if min(costs) * LEAST_GROWTH > max(costs):
        growth = "the sizes are too close to judge growth"
    print("\n".join(problems) or f"Within the targets, and {growth}.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
