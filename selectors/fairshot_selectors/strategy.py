"""The contract between Fairshot and a strategy. Plug-ins build on these three types."""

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
    """The labelled examples, as a strategy sees them. A row is a position in `examples`."""

    @property
    def examples(self) -> Sequence[Example]:
        """The pool's examples, in the order of its file."""

    @property
    def intersections(self) -> Mapping[Group, Sequence[int]]:
        """The rows by their whole set of groups. Those with no group are under `()`."""

    @property
    def weights(self) -> Sequence[float]:
        """For each row, a weight under which every group has every label equally often."""

    def rows(self, group: Group = ()) -> Sequence[int]:
        """List the rows of a group.

        Args:
            group: (attribute, value) pairs, such as `query.group`. The default is the whole pool.

        Returns:
            The rows that have all of the pairs, in pool order.
        """

    def nearest(self, target: str | Vectors, group: Group = ()) -> Iterator[int]:
        """Search a group for the rows that are nearest to a text or a vector.

        In a large pool a row can come later than it should, but each comes once, and reading
        further costs more. A text that the embedder cannot read is compared by its characters, and
        rows that it cannot read come last for any other text.

        Args:
            target: A text, for which the task's `retrieval` says what is near, or an embedding.
            group: The (attribute, value) pairs to search within. The default is the whole pool.

        Returns:
            Every row of the group, nearest first. Ties are in pool order.
        """

    def vectors(self, rows: Sequence[int]) -> Vectors:
        """Look up the embeddings of some rows.

        Args:
            rows: Positions in `examples`.

        Returns:
            A float32 array with a unit-length vector for each row.
        """


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """One request for shots.

    Attributes:
        text: The text to classify. It is empty for a `fixed` strategy.
        k: How many shots are wanted: at least 1, and no more than the pool has distinct texts.
        group: The request's group for a strategy with a `blind_twin`, and otherwise `()`.
        random: A generator seeded by the task's seed and `text`. A strategy must use no other
            source of randomness.
        admits: Tells whether a row can be the next shot: it is neither left out nor a repeat.
        listed: The rows of the task's `shots`.
    """

    text: str
    k: int
    group: Group
    random: Random
    admits: Callable[[int], bool]
    listed: Sequence[int] = ()


class Strategy(ABC):
    """A way to order the pool. Subclass it, and register it under `fairshot.strategies`.

    One instance serves every task and thread, so it must keep no state.

    Attributes:
        fixed: True if the choice ignores the text. It is then made once for each k, seed and group.
        uses_index: True if `rank` calls `nearest` or `vectors`. The index is then made ready before
            the first request.
        blind_twin: For a strategy that needs the request's group, the name of the one to run when
            the group is unknown.
    """

    fixed: ClassVar[bool] = False
    uses_index: ClassVar[bool] = False
    blind_twin: ClassVar[str | None] = None

    @abstractmethod
    def rank(self, pool: Pool, query: Query) -> Iterable[int]:
        """Order the pool for one request.

        Fairshot skips the rows that the query does not admit, stops reading once it has k, and tops
        a shorter answer up from the blind twin, or else at random.

        Args:
            pool: The examples to choose from.
            query: The text, the group and the number of shots.

        Returns:
            Rows of the pool, best first. A generator is read only as far as is needed.
        """
