"""Successive halving: poor prompts are dropped after a few rows, and good ones get more."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from fairshot_evaluator.tuning.prompts import Prompt

WINNERS = 2
_SMALLEST_GROWTH = 4
"""However large the budget, the first cut comes after about a quarter of the rows."""


async def race(
    prompts: Sequence[Prompt],
    merit: Callable[[Prompt, int], Awaitable[float]],
    *,
    allowance: int,
    rows: range,
    tried: Mapping[Prompt, int],
) -> list[Prompt]:
    """The best two. As many of `prompts` start, in order, as `allowance` requests pay for.

    `rows` runs from the fewest to judge a prompt on to all that there are. `tried` has the rows
    that are paid for already.
    """

    def affordable(starters: int, first: int) -> bool:
        paid = sum(min(first, tried.get(it, 0)) for it in prompts[:starters])
        return _cost(starters, first, rows[-1]) - paid <= allowance

    starters = next((it for it in range(len(prompts), 0, -1) if affordable(it, rows[0])), 0)
    if starters <= WINNERS:
        return list(prompts[:WINNERS])
    openers = rows[: len(rows) // _SMALLEST_GROWTH + 1]
    size = next(it for it in reversed(openers) if affordable(starters, it))
    left = list(prompts[:starters])
    while len(left) > WINNERS:
        merits = {prompt: await merit(prompt, size) for prompt in left}
        left = sorted(left, key=lambda it: -merits[it])[: _halved(len(left))]
        size = min(2 * size, rows[-1])
    return left


def _halved(prompts: int) -> int:
    return max(WINNERS, prompts // 2)


def _cost(prompts: int, first: int, most: int) -> int:
    total, asked, size = 0, 0, first
    while prompts > WINNERS:
        total += prompts * (size - asked)
        prompts, asked, size = _halved(prompts), size, min(2 * size, most)
    return total
