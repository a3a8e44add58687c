"""Dealing examples into train, dev and test, evenly over label and group."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from fairshot_core.records import Example

TRAIN = "train"


def split_examples(
    examples: Sequence[Example], families: Sequence[int], shares: Mapping[str, float], *, seed: int
) -> dict[str, list[int]]:
    """The positions of the examples in each part, in their original order.

    Examples of one family stay together, and every label reaches train. Each family goes to the
    part that is furthest behind its share of those labels, and of those labels in those groups.
    This is Sainte-Laguë's rule for seats, so it also rounds small counts without bias.
    """
    members: defaultdict[int, list[int]] = defaultdict(list)
    for at, family in enumerate(families):
        members[family].append(at)
    hands = list(members.values())
    random.Random(seed).shuffle(hands)
    hands.sort(key=len, reverse=True)  # Small families come last, to even out the large ones.

    parts: dict[str, list[int]] = {part: [] for part in shares}
    held: dict[str, Counter[Hashable]] = {part: Counter() for part in shares}
    for hand in hands:
        strata = Counter(stratum for at in hand for stratum in _strata(examples[at]))
        if all(held[TRAIN][examples[at].label] for at in hand):
            fullness = {part: _fullness(held[part], strata) / shares[part] for part in shares}
            part = min(fullness, key=fullness.__getitem__)
        else:
            part = TRAIN
        parts[part] += hand
        held[part].update(strata)
    return {part: sorted(positions) for part, positions in parts.items()}


def _strata(example: Example) -> tuple[Hashable, ...]:
    """The label, and the label in the example's groups. Having no group counts as a group."""
    cell = (example.label, *example.groups.items())
    if len(example.groups) < 2:
        return example.label, cell
    return example.label, cell, *((example.label, group) for group in example.groups.items())


def _fullness(held: Counter[Hashable], adding: Counter[Hashable]) -> float:
    return sum(count * (held[stratum] + count / 2) for stratum, count in adding.items())
