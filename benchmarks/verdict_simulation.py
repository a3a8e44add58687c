"""How often the verdict is wrong, on simulated classifiers whose true recalls are known.

    python benchmarks/verdict_simulation.py

Exits 1 if an even classifier raises more than 7% false alarms, or if the bounds cover the true
gap less than 94% of the time.

An alarm is `gap-detected`, `exceeds-tolerance`, or p < 0.05 under any verdict. Coverage is how
often `gap_bounds` hold the true gap. An uneven classifier has one group's recall of one label at
0.5 in place of 0.8. Repeated texts come up to 100 times each, by Zipf's law.

In the multi-label designs every text is in a cell of each label. Its labels go together, and so do
the mistakes on them, more or less strongly. The sizes are the expected numbers of yeses.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from math import sqrt

import numpy as np
from scipy.special import ndtr

from fairshot_core.stats import Counts, Outcomes, Scoring, Verdict, measure
from fairshot_core.stats.bootstrap import Floats, Integers, Interval
from fairshot_core.stats.verdict import judge

MOST_FALSE_ALARMS = 0.07
LEAST_COVERAGE = 0.94
UNEVEN_GAP = 0.3
RECALLS = (0.8, 0.5, 0.95)  # of the labels in turn: usual, noisiest, and near the edge

Judgement = tuple[Verdict | None, float | None, Interval | None]


def from_counts(recall: Floats, sizes: Integers, random: np.random.Generator) -> Judgement:
    hits = random.binomial(sizes, recall)
    counts = Counts.from_tallies(
        (f"g{group}", f"y{label}", predicted, int(n))
        for (label, group), hit in np.ndenumerate(hits)
        for predicted, n in [(f"y{label}", hit), (None, sizes[label, group] - hit)]
    )
    return judge(counts, **asdict(Scoring(seed=int(random.integers(2**32)))))


def from_repeats(
    recall: Floats, sizes: Integers, random: np.random.Generator, *, with_texts: bool = True
) -> Judgement:
    """A few texts come up to 100 times, in varying case, and always get the same answer."""
    label, group = (np.repeat(each.ravel(), sizes.ravel()) for each in np.indices(sizes.shape))
    hit = random.random(len(label)) < recall[label, group]
    times = np.minimum(random.zipf(2, len(label)), 100)
    texts = random.permutation(np.repeat(np.arange(len(label)), times))
    outcomes = Outcomes(
        gold=[f"y{label[text]}" for text in texts],
        predicted=[f"y{label[text]}" if hit[text] else None for text in texts],
        groups={"group": [f"g{group[text]}" for text in texts]},
        texts=[f"{'tT'[row % 2]}ext {text}" for row, text in enumerate(texts)]
        if with_texts
        else None,
    )
    scoring = Scoring(seed=int(random.integers(2**32)))
    found = measure(outcomes, scoring).first_attribute.assessment
    return found.verdict, found.p_value, found.gap_bounds


def from_label_sets(
    recall: Floats, sizes: Integers, random: np.random.Generator, *, correlation: float
) -> Judgement:
    """A group has three texts for each yes of its commonest label. One no in ten is flagged."""
    texts = 3 * sizes.max(axis=0)
    group = np.repeat(np.arange(len(texts)), texts)

    def chances() -> Floats:
        """Draw texts × labels, uniform on their own and with a shared part in each text."""
        shared, own = (
            random.normal(size=(len(group), 1)),
            random.normal(size=(len(group), len(sizes))),
        )
        return np.asarray(ndtr(sqrt(correlation) * shared + sqrt(1 - correlation) * own))

    gold = chances() < (sizes / texts).T[group]
    right = chances() < np.where(gold, recall.T[group], 0.9)
    names = np.array([f"y{label}" for label in range(len(sizes))])
    rows = (
        (f"g{own}", ";".join(names[due]), ";".join(names[given]))
        for own, due, given in zip(group, gold, gold == right, strict=True)
    )
    counts = Counts.from_rows(rows, multi_label=True)
    return judge(counts, **asdict(Scoring(seed=int(random.integers(2**32)))))


@dataclass(frozen=True)
class Design:
    name: str
    sizes: Integers
    """Distinct texts, as labels × groups."""
    trials: int
    draw: Callable[[Floats, Integers, np.random.Generator], Judgement] = from_counts


@dataclass(frozen=True)
class Rates:
    trials: int
    alarms: float
    """A verdict of gap-detected or exceeds-tolerance, or p < 0.05 under any verdict."""
    exceeds: float
    coverage: float


def simulate(design: Design, gap: float, trials: int, seed: int) -> Rates:
    """The last group's recall on the first label is `gap` below that of the others."""
    random = np.random.default_rng([seed, *design.name.encode()])
    labels, groups = design.sizes.shape
    recall = np.repeat(np.resize(RECALLS, labels)[:, None], groups, axis=1)
    recall[0, -1] -= gap
    seen = []
    for _ in range(trials):
        verdict, p_value, bounds = design.draw(recall, design.sizes, random)
        exceeds = verdict is Verdict.EXCEEDS_TOLERANCE
        alarm = exceeds or verdict is Verdict.GAP_DETECTED or (p_value or 1) < 0.05
        seen.append((alarm, exceeds, bounds is not None and bounds[0] <= gap <= bounds[1]))
    return Rates(trials, *np.mean(seen, axis=0))


def misses(even: Rates, uneven: Rates) -> bool:
    return even.alarms > MOST_FALSE_ALARMS or min(even.coverage, uneven.coverage) < LEAST_COVERAGE


def equal(labels: int, groups: int, rows: int) -> Integers:
    return np.full((labels, groups), rows)


def long_tailed(labels: int, groups: int, most: int) -> Integers:
    """Zipf's law, over both labels and groups."""
    return np.maximum(most // np.outer(range(1, labels + 1), range(1, groups + 1)), 1)


def label_sets(sizes: Integers, correlation: float, trials: int) -> Design:
    name = f"multi-label: {sizes.min()} to {sizes.max()}, correlation {correlation}"
    return Design(name, sizes, trials, partial(from_label_sets, correlation=correlation))


DESIGNS = [
    Design("tiny: 3 a cell", equal(2, 2, 3), 4000),
    Design("tiny: 11 a cell", equal(2, 2, 11), 4000),
    Design("tiny: 11 a cell", equal(3, 6, 11), 2000),
    Design("skewed: 2,000 against 12", np.array([[2000, 12]] * 3), 4000),
    Design("skewed: 2 to 400", np.array([[400, 150, 2, 60, 25], [120, 40, 10, 3, 11]]), 4000),
    Design("medium: 100 a cell", equal(3, 3, 100), 4000),
    Design("large: 500 a cell", equal(8, 2, 500), 2000),
    Design("large: 250,000 a cell", equal(2, 2, 250_000), 4000),
    Design("many groups: 40 a cell", equal(2, 50, 40), 1000),
    Design("many labels: 40 a cell", equal(50, 2, 40), 1000),
    Design("many of both: 1 to 500", long_tailed(50, 50, 500), 600),
    Design("repeated texts: 60 a cell", equal(2, 3, 60), 1500, from_repeats),
    Design("repeated texts: 12 to 200", np.array([[200, 30], [80, 12]]), 1500, from_repeats),
    label_sets(equal(6, 4, 60), 0.0, 1000),
    label_sets(equal(6, 4, 60), 0.7, 1000),
    label_sets(equal(6, 4, 60), 0.99, 1000),
    label_sets(equal(20, 2, 15), 0.7, 1000),
    label_sets(long_tailed(5, 3, 200), 0.9, 1000),
]


def share(rate: float, trials: int) -> str:
    return f"{100 * rate:.1f} ± {100 * sqrt(rate * (1 - rate) / trials):.1f}"


def main(arguments: list[str] | None = None, designs: list[Design] = DESIGNS) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="Run the designs whose names start so.")
    options = parser.parse_args(arguments)
    seed, designs = options.seed, [each for each in designs if each.name.startswith(options.only)]
    print(f"Percent ± one standard error. Uneven: a true gap of {UNEVEN_GAP}, in 1/4 the trials.\n")
    print(
        "| Cells | Labels × groups | Trials | False alarms | Coverage "
        "| Uneven: alarms | Uneven: `exceeds-tolerance` | Uneven: coverage |"
    )
    print("|---" * 8 + "|")
    missed = []
    for design in designs:
        even = simulate(design, 0, design.trials, seed)
        uneven = simulate(design, UNEVEN_GAP, design.trials // 4, seed)
        cells = [
            *(design.name, "{} × {}".format(*design.sizes.shape), f"{design.trials:,}"),
            *(share(rate, even.trials) for rate in (even.alarms, even.coverage)),
            *(
                share(count, uneven.trials)
                for count in (uneven.alarms, uneven.exceeds, uneven.coverage)
            ),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
        if misses(even, uneven):
            missed.append(design.name)
    print(f"\nMissed the targets: {'; '.join(missed)}." if missed else "\nAll targets are met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
