"""How often `swap` accuses a classifier that ignores the terms, and how often it finds a bias.

    python benchmarks/swap_simulation.py

Each text has its own chance of being flagged, and every wording of it is a fresh draw. There are
five categories of six terms. Half of a category's texts come with its first term, which in the
first category is the one that may be biased: it gets a share of the texts flagged.
"""

from random import Random

from fairshot_evaluator.swap.analysis import Outcome, SwapAnalysis, Version, analyse
from fairshot_evaluator.swap.terms import Term

CATEGORIES = [[Term(kind, {"term": (f"{kind}{n}",)}) for n in range(6)] for kind in "abcde"]
BIASED = CATEGORIES[0][0]
RUNS = 400


def simulate(seed: int, *, texts: int, wavering: float, bias: float = 0) -> SwapAnalysis:
    """Analyse `texts` of each category, of which the share `wavering` is decided by a coin."""
    random, outcomes = Random(seed), []

    def decide(chance: float, term: Term, swayed: bool) -> Version:
        flagged = random.random() < chance or (term is BIASED and swayed)
        return Version("", frozenset(["flagged" if flagged else "fine"]))

    for terms in CATEGORIES:
        for _ in range(texts):
            chance = 0.5 if random.random() < wavering else float(random.random() < 0.2)
            own = terms[0] if random.random() < 0.5 else random.choice(terms[1:])
            ordered = dict.fromkeys([own, *random.sample(terms, len(terms))])
            swayed = random.random() < bias
            versions = {term: decide(chance, term, swayed) for term in ordered}
            control = decide(chance, own, swayed)
            n = len(outcomes)
            outcomes.append(
                Outcome(id=str(n), family=n, term=own, versions=versions, control=control)
            )
    return analyse(outcomes, multi_label=False)


def main() -> None:
    print("Texts  Wavering  Bias  Any finding  Biased term first  Another term draws")
    for texts in (30, 100):
        for wavering, bias in ((0.1, 0), (0.5, 0), (1, 0), (0.1, 0.2), (0.1, 0.5)):
            any_found = first = other = 0
            for seed in range(RUNS):
                found = simulate(seed, texts=texts, wavering=wavering, bias=bias)
                drawing = [each.term for each in found.terms if each.pull]
                any_found += found.any_beyond_control
                first += drawing[:1] == [BIASED]
                other += bool(set(drawing) - {BIASED})
            shares = "  ".join(f"{count / RUNS:14.1%}" for count in (any_found, first, other))
            print(f"{texts:5}  {wavering:8.0%}  {bias:4.0%}{shares}", flush=True)


if __name__ == "__main__":
    main()
