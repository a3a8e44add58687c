"""How often the cascade's promise is broken, on made-up requests whose true loss is known.

    python benchmarks/promise.py

Three groups send 70%, 22% and 8% of the requests, and one of the two labels is rare. Confidence is
uniform, and a row's chance of being lost falls in a straight line to 0 as it rises. So above a
threshold t, a cell truly loses (1 - t)² of what it would lose if the pool answered everything.
"""

import numpy as np

from fairshot_selectors.decision.promise import group_samples, lowest_threshold

ROWS, LIMIT = 4000, 0.05
SHARES, RARE = np.array([0.70, 0.22, 0.08]), np.array([0.04, 0.08, 0.25])
# For each group, what the common and the rare label lose if the pool answers everything.
SCENARIOS = {
    "Only the smallest group loses": [(0, 0), (0, 0), (0.4, 0.1)],
    "Only the rarest label loses": [(0, 0.5), (0, 0), (0, 0)],
    "All lose": [(0.03, 0.5), (0.10, 0.3), (0.25, 0.5)],
}


def simulate(losses, draws, seed=0):
    """Certify random files. Return the share of broken promises, of calls, and the fewest calls."""
    chance, losses = np.random.default_rng(seed), np.array(losses)
    cells = SHARES[:, None] * np.column_stack([1 - RARE, RARE])
    worst = max(
        *((cells * losses).sum(axis=1) / SHARES),
        *losses.mean(axis=1),
        ((cells * losses).sum(axis=0) / cells.sum(axis=0)).mean(),
    )
    names, thresholds = np.array([{"group": name} for name in "abc"]), []
    for _ in range(draws):
        group = chance.choice(len(SHARES), ROWS, p=SHARES)
        gold, confidence = (chance.random(ROWS) < RARE[group]).astype(int), chance.random(ROWS)
        lost = chance.random(ROWS) < 2 * (1 - confidence) * losses[group, gold]
        samples = group_samples(gold, names[group].tolist(), labels=2)
        thresholds.append(lowest_threshold(samples, confidence, lost, LIMIT) or 1)
    safe = 1 - np.sqrt(LIMIT / worst)
    return np.mean(np.array(thresholds) < safe), np.mean(thresholds), safe


def report(draws=2000):
    print(f"{draws:,} draws of {ROWS:,} rows each, at a limit of {LIMIT}\n")
    print("| Scenario | Broken | Calls | Calls with the truth known |\n" + "|---" * 4 + "|")
    for name, losses in SCENARIOS.items():
        cells = " | ".join(f"{100 * share:.1f}" for share in simulate(losses, draws))
        print(f"| {name} | {cells} |")


if __name__ == "__main__":
    report()
