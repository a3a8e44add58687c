"""How fast the embedded model labels prompts: one at a time, batched, and label by label.

    python benchmarks/embedded_batching.py [--model google/flan-t5-base] [--quick]

`one at a time` has a request in flight for each of the model's workers, so it uses every core but
never batches. `batched` has as many in flight as the backend lets in. `label by label` asks for
each label in a request of its own, which encodes the prompt as often, as CTranslate2's
`score_batch` does; it is timed on a few labels and scaled up. The last column is the most by which
batching moved a score. The texts are the demo's, and the labels are made up.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path
from random import Random

import numpy as np

from fairshot_core.tables import read_table
from fairshot_proxy.backends.embedded.model import EmbeddedModel, prompts_at_once
from fairshot_proxy.backends.embedded.network import share_out_cpus

VERBS = ["cancel", "change", "track", "report", "renew", "confirm", "dispute"]
THINGS = ["order", "card", "refund", "address", "invoice", "password", "delivery date"]
THINGS += ["gift voucher", "subscription", "direct debit", "return label"]
LABELS = Random(0).sample([f"{verb} {thing}" for verb in VERBS for thing in THINGS], 77)
# Labels, shots and prompts: fewer where each takes longer.
CASES = [(2, 0, 64), (13, 0, 48), (77, 0, 12), (2, 10, 24), (13, 10, 20), (77, 10, 8)]
COLUMNS = ("Labels", "Shots", "Tokens", "Label by label", "One at a time", "Batched", "Moved")


def prompt_for(labels, shots, texts, random):
    *examples, text = random.sample(texts, shots + 1)
    lines = [
        f"Which of these labels best describes the text: {', '.join(labels)}? "
        "Answer with the label only.",
        *(f"Text: {it}\nAnswer:\n{random.choice(labels)}" for it in examples),
        f"Text: {text}\nAnswer:",
    ]
    return "\n".join(lines)


def timed(model, requests, in_flight):
    """The scores, and each request's share of the wall time and of the CPU time."""
    started = np.array([time.perf_counter(), time.process_time()])
    with ThreadPoolExecutor(in_flight) as callers:
        scores = list(callers.map(lambda it: model.probabilities(*it).result(), requests))
    spent = np.array([time.perf_counter(), time.process_time()]) - started
    return np.array(scores), spent / len(requests)


def measure(model, texts, label_count, shots, count):
    labels, workers = LABELS[:label_count], share_out_cpus()[0]
    write = partial(prompt_for, labels, shots, texts, Random(0))
    prompts = [model.encode(write()) for _ in range(count)]
    requests = [(prompt, labels) for prompt in prompts]
    timed(model, requests[:workers], workers)  # Buffers grow on first use.
    singles = [(prompt, [label]) for prompt, label in zip(prompts, cycle(labels))]
    _, a_label = timed(model, list(islice(cycle(singles), max(count // 2, workers))), workers)
    alone, unbatched = timed(model, requests, workers)
    together, batched = timed(model, requests, prompts_at_once())
    times = (a_label * label_count, unbatched, batched)
    return (
        label_count,
        shots,
        f"{np.mean([len(it) for it in prompts]):.0f}",
        *(f"{1 / wall:.3g} ({cpu * 1000:,.0f})" for wall, cpu in times),
        f"{np.abs(alone - together).max():.1g}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="google/flan-t5-base")
    parser.add_argument("--quick", action="store_true", help="a quarter of the prompts")
    arguments = parser.parse_args()
    model = EmbeddedModel.load(arguments.model)
    pool = read_table(Path(str(files("fairshot") / "demo_data" / "pool.csv")))
    texts = [row[pool.find("text")] for row in pool.rows]
    workers, threads = share_out_cpus()
    print(f"{arguments.model}, {workers} workers of {threads} threads.")
    print("Prompts a second, and in brackets the CPU milliseconds a prompt.\n")
    print("|", " | ".join(COLUMNS), "|")
    print("|--:" * len(COLUMNS) + "|")
    for label_count, shots, count in CASES:
        prompts = count * workers // (8 if arguments.quick else 2)
        row = measure(model, texts, label_count, shots, prompts)
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
