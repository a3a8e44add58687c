"""Whether a candidate shot would only repeat one that is in the prompt already."""

from collections.abc import Sequence

from fairshot_core.names import text_key
from fairshot_core.records import Example

_RUN = 4
_ALIKE = 0.8
_CHARACTERS_COMPARED = 2000
# In a pool made from one template every row is a near copy, and the search must end somewhere.
_MOST_DROPPED = 100


class NearCopies:
    """Texts are near copies if they have one label and share most of their runs of characters.

    With different labels they are a contrast, which is worth showing.
    """

    def __init__(self, examples: Sequence[Example], taken: Sequence[int]) -> None:
        """`taken` is the caller's own list, and grows."""
        self._examples = examples
        self._taken = taken
        self._shingles: dict[int, set[str]] = {}
        self.dropped: dict[int, None] = {}
        """In the order in which they came up."""

    def repeats(self, row: int) -> bool:
        if len(self.dropped) < _MOST_DROPPED and any(self._alike(row, it) for it in self._taken):
            self.dropped[row] = None
        return row in self.dropped

    def _alike(self, row: int, other: int) -> bool:
        if self._examples[row].label != self._examples[other].label:
            return False
        first, second = self._runs(row), self._runs(other)
        shared = len(first & second)
        return shared >= _ALIKE * (len(first) + len(second) - shared)

    def _runs(self, row: int) -> set[str]:
        if row not in self._shingles:
            text = f" {text_key(self._examples[row].text[:_CHARACTERS_COMPARED])} ".ljust(_RUN)
            self._shingles[row] = {text[at : at + _RUN] for at in range(len(text) - _RUN + 1)}
        return self._shingles[row]
