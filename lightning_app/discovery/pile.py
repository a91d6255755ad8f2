"""Joining the many small results of a long stream."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Pile(Generic[T]):
    """Collects parts, and keeps them joined into a logarithmic number of pieces.

    Thousands of small arrays in a list would each stop the allocator from reusing the large
    temporary one that it was placed in, which wastes gigabytes.

    Args:
        join: Concatenates parts.
    """

    def __init__(self, join: Callable[[list[T]], T]) -> None:
        self.pieces: list[T] = []
        self._join, self._count = join, 0

    def add(self, part: T) -> None:
        """Add a part at the end."""
        self._count += 1
        self.pieces.append(part)
        # As in a binary counter, each carry joins two pieces of equally many parts.
        if carries := (self._count & -self._count).bit_length() - 1:
            self.pieces[-carries - 1 :] = [self._join(self.pieces[-carries - 1 :])]
