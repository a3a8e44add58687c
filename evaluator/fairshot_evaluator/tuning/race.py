"""Successive halving: the worse half of the prompts goes, and the others get twice the rows."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

from fairshot_evaluator.tuning.sample import FEWEST_ROWS

Prompt = TypeVar("Prompt")

# More prompts on fewer rows would mostly race their luck.
_ROWS_OF_ALLOWANCE, _ENOUGH_ROWS = 1 / 6, 60


async def race(
    prompts: Sequence[Prompt],
    merit: Callable[[Prompt, int], Awaitable[float]],
    *,
    allowance: int,
    final_rows: range,
) -> tuple[Prompt, int] | None:
    """Return the best prompt, and on how many rows it can then be set against another.

    As many of `prompts` start, in order, as `allowance` pays for, those last rows included. Their
    number is within `final_rows`. None means that it pays for none.
    """

    def rounds(starters: int, size: int) -> Iterator[tuple[int, int]]:
        while starters > 1:
            yield starters, size
            starters, size = starters // 2, min(2 * size, final_rows[-1])
        yield 1, max(size, final_rows[0])

    def affordable(starters: int, first: int) -> bool:
        cost, asked = 0, 0
        for count, size in rounds(starters, first):
            cost, asked = cost + count * (size - asked), size
        return cost <= allowance

    fewest = max(FEWEST_ROWS, min(int(_ROWS_OF_ALLOWANCE * allowance), _ENOUGH_ROWS))
    sizes = range(final_rows[-1], min(fewest, final_rows[-1]) - 1, -1)
    starters = next((n for n in range(len(prompts), 0, -1) if affordable(n, sizes[-1])), 0)
    if not starters:
        return None
    *heats, (_, final) = rounds(starters, next(n for n in sizes if affordable(starters, n)))
    left = list(prompts[:starters])
    for count, size in heats:
        merits = {prompt: await merit(prompt, size) for prompt in left}
        left = sorted(left, key=lambda starter: -merits[starter])[: count // 2]
    return left[0], final
