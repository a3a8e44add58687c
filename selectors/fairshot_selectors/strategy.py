"""What a strategy is, and what it is given. Other packages build on these three types."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, ClassVar, Protocol, TypeAlias

from fairshot_core.records import Example

if TYPE_CHECKING:
    from fairshot_selectors.embedders.base import Vectors

Group: TypeAlias = tuple[tuple[str, str], ...]
"""(attribute, value) pairs in the pool's own order and spelling. `()` restricts nothing."""


class Pool(Protocol):
    """The labelled examples. A row is a position in `examples`."""

    @property
    def examples(self) -> Sequence[Example]: ...

    @property
    def intersections(self) -> Mapping[Group, Sequence[int]]:
        """The rows by their whole set of groups. Those with no group are under `()`."""

    @property
    def weights(self) -> Sequence[float]:
        """For each row, a weight under which every group has every label equally often."""

    def rows(self, group: Group = ()) -> Sequence[int]:
        """The rows of `group`, in pool order."""

    def nearest(self, target: str | Vectors, group: Group = ()) -> Iterator[int]:
        """The rows of `group`, nearest to a text or a vector first. Ties are in pool order.

        For a text, the task's `retrieval` says what is near. In a large pool a row can come later
        than it should, but each comes once, and reading further costs more.
        """

    def vectors(self, rows: Sequence[int]) -> Vectors:
        """The unit-length embedding of each row."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """One request for shots."""

    text: str
    """The text to classify. Empty for a `fixed` strategy."""
    k: int
    """How many shots are wanted: at least 1, and no more than the pool has distinct texts."""
    group: Group
    """The request's group for a strategy with a `blind_twin`, and otherwise `()`."""
    random: Random
    """Seeded by the task's seed and `text`. A strategy uses no other source of randomness."""
    admits: Callable[[int], bool]
    """Whether a row can be the next shot: it is neither left out nor a repeat of a shot."""
    listed: Sequence[int] = ()
    """The rows of the task's `shots`."""


class Strategy(ABC):
    """A way to order the pool. One instance serves every task and thread, so it keeps no state."""

    fixed: ClassVar[bool] = False
    """The choice ignores the text, and is made once for each k, seed and group."""
    uses_index: ClassVar[bool] = False
    """`rank` calls `nearest` or `vectors`, so the index is made ready before the first request."""
    blind_twin: ClassVar[str | None] = None
    """Set by a strategy that needs the request's group: the one to run when that is unknown."""

    @abstractmethod
    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        """Yield rows, best first.

        Fairshot skips the rows that the query does not admit, stops reading once it has k, and
        tops a shorter answer up from the blind twin, or else at random.
        """
