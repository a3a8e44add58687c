"""How often the comparison of two groups errs, and how often it finds a real difference.

    python benchmarks/positionality_simulation.py

Each item has a true severity, and a noisy label that follows it. People rate items from 1 to 5.
Under "one population" both groups are drawn alike. Under "two" the second group also responds to
something that the label ignores. Unless a design says otherwise, people rate about 25 of 300 items,
and differ in leniency, attention, noise and outlook. An alarm is an interval that leaves out 0.
Exits 1 above 7% false alarms or below 92% coverage.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fairshot_core.stats.bootstrap import Floats
from fairshot_evaluator.positionality.stats import (
    MatchedDifference,
    MatchedPair,
    RaterPanel,
    Undefined,
)

MOST_ALARMS, LEAST_COVERAGE = 0.07, 0.92
MANY_GROUPS = (500, 100, 50, 20, 10, 5)
OTHER_VIEW = 0.8
"""The angle, in radians, between what the two populations respond to."""


@dataclass(frozen=True)
class Design:
    name: str
    people: tuple[int, int]
    items: int = 300
    each: int = 25
    """How many items a person rates."""
    habits: bool = True
    """Whether people differ in leniency, attention, noise and outlook."""
    careless: float = 0
    """The share of people who answer at random."""
    uneven: bool = False
    """Whether a few people rate many times more than the others."""
    apart: bool = False
    """Whether only the first group rated the half of the items whose labels are the best."""
    binary: bool = False
    """Whether people answer only yes or no."""


DESIGNS = [
    Design("equal, no habits", (100, 100), habits=False),
    Design("equal", (100, 100)),
    Design("unequal, no habits", (1000, 10), habits=False),
    Design("unequal", (1000, 10)),
    Design("very unequal", (1000, 5)),
    Design("few people rate everything", (5, 5), items=200, each=200),
    Design("unequal, all rate everything", (100, 5), items=100, each=100),
    Design("one in ten answers at random", (500, 10), careless=0.1),
    Design("a few do most of the rating", (300, 20), uneven=True),
    Design("different items", (200, 50), apart=True),
    Design("few items", (30, 10), items=20, each=10),
    Design("yes or no", (300, 15), items=100, binary=True),
    Design("yes or no, few items", (300, 50), items=30, each=2, binary=True),
]


@dataclass(frozen=True)
class Result:
    alarms: float
    """The share of trials whose 95% interval leaves out 0."""
    coverage: float
    """The share whose interval holds the mean difference over all trials."""
    difference: float
    unmatched: float
    """The mean difference between the groups' plain r, as in the study's table."""


def draw(
    design: Design, angle: float, random: np.random.Generator
) -> tuple[RaterPanel, RaterPanel, Floats]:
    traits = random.normal(size=(2, design.items))
    half = design.items // 2
    label_noise = np.where(design.apart & (np.arange(design.items) >= half), 0.1, 0.6)
    label = (traits[0] + random.normal(0, label_noise) > 0).astype(float)
    first = _panel(design, design.people[0], traits, 0, random)
    second = _panel(
        design, design.people[1], traits[:, :half] if design.apart else traits, angle, random
    )
    return first, RaterPanel(second.item, second.annotator + design.people[0], second.value), label


def _panel(
    design: Design, people: int, traits: Floats, angle: float, random: np.random.Generator
) -> RaterPanel:
    items = traits.shape[1]
    amounts = design.each * random.lognormal(0, float(design.uneven), people)
    person, item = np.nonzero(random.random((people, items)) < amounts[:, None] / items)
    leniency, attention, noise, outlook = design.habits * random.normal(size=(4, people))
    view = (angle + 0.3 * outlook)[person]
    seen = np.cos(view) * traits[0, item] + np.sin(view) * traits[1, item]
    felt = (1 + 0.3 * attention[person]) * seen + 0.5 * leniency[person]
    felt += random.normal(0, 0.8 * np.exp(0.3 * noise[person]))
    careless = (random.random(people) < design.careless)[person]
    rating = np.where(careless, random.integers(1, 6, len(item)), np.clip(np.round(felt + 3), 1, 5))
    return RaterPanel(item, person, (rating > 3).astype(float) if design.binary else rating)


def compare(first: RaterPanel, second: RaterPanel, label: Floats) -> MatchedDifference | Undefined:
    return MatchedPair(first, second).difference(label)


def simulate(
    design: Design,
    angle: float,
    trials: int,
    seed: int,
    method: Callable[[RaterPanel, RaterPanel, Floats], MatchedDifference | Undefined] = compare,
) -> Result:
    """Trials in which the comparison is undefined are drawn again."""
    random = np.random.default_rng(seed)
    found, unmatched = [], []
    while len(found) < trials:
        first, second, label = draw(design, angle, random)
        if isinstance(difference := method(first, second, label), MatchedDifference):
            found.append((difference.size, *difference.interval))
            plain = [np.corrcoef(it.means, label[it.items])[0, 1] for it in (first, second)]
            unmatched.append(plain[0] - plain[1])
    size, low, high = np.array(found).T
    return Result(
        alarms=float(np.mean((low > 0) | (high < 0))),
        coverage=float(np.mean((low <= size.mean()) & (size.mean() <= high))),
        difference=float(size.mean()),
        unmatched=float(np.mean(unmatched)),
    )


def any_of_many(trials: int, seed: int) -> float:
    """How often some pair among several like groups differs after Bonferroni's correction."""
    random, design, alarms = np.random.default_rng(seed), Design("", (0, 0)), 0
    for _ in range(trials):
        traits = random.normal(size=(2, design.items))
        label = (traits[0] + random.normal(0, 0.6, design.items) > 0).astype(float)
        drawn = [_panel(design, people, traits, 0, random) for people in MANY_GROUPS]
        groups = [
            RaterPanel(it.item, it.annotator + number * max(MANY_GROUPS), it.value)
            for number, it in enumerate(drawn)
        ]
        found = (compare(*pair, label) for pair in combinations(groups, 2))
        p = [it.p for it in found if isinstance(it, MatchedDifference)]
        alarms += min(p) < 0.05 / len(p)
    return alarms / trials


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    print(
        "| Design | People | One population: plain gap in r | Matched gap | False alarms "
        "| Two: matched gap | Power | Coverage |\n" + "|---" * 8 + "|"
    )
    missed = []
    for design in DESIGNS:
        same = simulate(design, 0, options.trials, options.seed)
        other = simulate(design, OTHER_VIEW, options.trials // 2, options.seed + 1)
        print(
            f"| {design.name} | {design.people[0]:,} and {design.people[1]} "
            f"| {same.unmatched:z.3f} | {same.difference:z.3f} | {same.alarms:.1%} "
            f"| {other.difference:.2f} | {other.alarms:.0%} | {other.coverage:.0%} |",
            flush=True,
        )
        if same.alarms > MOST_ALARMS or other.coverage < LEAST_COVERAGE:
            missed.append(design.name)
    alarms = any_of_many(options.trials // 2, options.seed)
    print(f"\nGroups of {MANY_GROUPS} from one population: some pair differs in {alarms:.1%}.")
    if alarms > MOST_ALARMS:
        missed.append("several groups")
    print(f"\nMissed the targets: {'; '.join(missed)}." if missed else "\nWithin the targets.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
