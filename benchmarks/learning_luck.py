"""How often `learn` adopts a worse set-up, when cron tries again and again as reviews come in.

    python benchmarks/learning_luck.py [--runs 400]

A row is one that only the new set-up gets right, or only the old one, or neither. Each run looks
after every 12 new rows, which is more often than `learn` itself would after a refusal.
"""

import argparse

import numpy as np

from fairshot_core.records import Example
from fairshot_evaluator.learning import FEWEST_ROWS
from fairshot_evaluator.learning.verdict import Comparison, judge

MOST_ROWS, STEP = 600, 12
WINS_AND_LOSSES = ((0.02, 0.12), (0.03, 0.08), (0.05, 0.07), (0.07, 0.05), (0.08, 0.03))
ROWS = [Example(id=str(at), text="", label="ab"[at % 2]) for at in range(MOST_ROWS)]


def first_passes(changes):
    """Return the rows at which a plain comparison of F1 first passes, and at which `learn` does."""
    before, after = (
        ["ab"[(at + (change == wrong)) % 2] for at, change in enumerate(changes)]
        for wrong in (1, -1)
    )
    plainly = None
    for size in range(FEWEST_ROWS, MOST_ROWS + 1, STEP):
        look = Comparison(ROWS[:size], before[:size], after[:size])
        objection = judge(look, tolerance=0.1, min_support=10).objection
        plainly = plainly or (size if objection != "f1_lower" else None)
        if objection is None:
            return plainly, size
    return plainly, None


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=400)
    runs, random = parser.parse_args().runs, np.random.default_rng(0)
    print("| Accuracy changes by | F1 no lower, once | F1 no lower, ever | `learn`, ever |")
    print("|---" * 4 + "|")
    for win, loss in WINS_AND_LOSSES:
        drawn = random.choice([1, -1, 0], (runs, MOST_ROWS), p=[win, loss, 1 - win - loss])
        plainly, carefully = zip(*map(first_passes, drawn.tolist()), strict=True)
        passed = [size == FEWEST_ROWS for size in plainly], plainly, carefully
        cells = " | ".join(f"{np.mean(list(map(bool, each))):.0%}" for each in passed)
        print(f"| {100 * (win - loss):+.0f} points | {cells} |")


if __name__ == "__main__":
    main()
