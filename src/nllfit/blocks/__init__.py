"""Blocks of rows, wherever they lie: in memory, in files that are read again for each pass, or on Dask's workers.

Code that only maps over blocks and adds up the results runs unchanged on all three.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from nllfit.plumbing.parallel import map_shares, map_threads

Item = TypeVar("Item")
Other = TypeVar("Other")
Merge = Callable[[Other, Other], Other]
"""It may change its first argument, so results that are to be merged must not share memory with their blocks."""


def add(total: Any, more: Any) -> Any:
    """Numbers and arrays are summed, and lists joined. Tuples are added by place, and dicts by key."""
    if isinstance(total, tuple):
        return getattr(total, "_make", tuple)(map(add, total, more))
    if isinstance(total, dict):
        for key, value in more.items():
            total[key] = add(total[key], value) if key in total else value
        return total
    total += more
    return total


class Blocks(Generic[Item]):
    """Functions may be sent to other processes, so they should close over nothing large."""

    def expand(self, function: Callable[[Item], Iterable[Other]]) -> Blocks[Other]:
        """Each block gives way to any number of others. Until `keep`, that work may be done anew in each pass."""
        raise NotImplementedError

    def each(self, function: Callable[[Item], Other]) -> Iterator[Other]:
        """One pass, with the results in order."""
        raise NotImplementedError

    def map(self, function: Callable[[Item], Other]) -> Blocks[Other]:
        return self.expand(partial(_alone, function))

    def total(self, function: Callable[[Item], Other], merge: Merge[Other] = add) -> Other:
        """One pass, with the results merged in order."""
        return reduce(merge, self.each(function))

    def first(self, function: Callable[[Item], Other]) -> Other:
        return next(self.each(function))

    def keep(self) -> Blocks[Item]:
        """The same blocks, for many passes."""
        return self

    def store(self) -> Blocks[Item]:
        """Like `keep`, for blocks that cost too much ever to make twice."""
        return self.keep()


class InMemory(list[Item], Blocks[Item]):
    def expand(self, function: Callable[[Item], Iterable[Other]]) -> InMemory[Other]:
        return InMemory(item for items in map_threads(function, self) for item in items)

    def each(self, function: Callable[[Item], Other]) -> Iterator[Other]:
        return iter(map_threads(function, self))

    def first(self, function: Callable[[Item], Other]) -> Other:
        return function(self[0])

    def total(self, function: Callable[[Item], Other], merge: Merge[Other] = add) -> Other:
        return reduce(merge, map_shares(lambda share: reduce(merge, map(function, share)), self))


def _alone(function: Callable[[Item], Other], item: Item) -> list[Other]:
    return [function(item)]


def after(steps: Iterable[Callable[[Any], Iterable[Any]]], item: Any) -> list[Any]:
    """What one block becomes under several calls of `expand`."""
    items = [item]
    for step in steps:
        items = [new for old in items for new in step(old)]
    return items


def size_in_bytes(value: Any) -> int:
    """Of the arrays within."""
    if hasattr(value, "memory_usage"):
        return int(np.sum(value.memory_usage()))
    if hasattr(value, "nbytes"):
        return value.nbytes
    parts = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
    return sum(map(size_in_bytes, parts.values() if isinstance(parts, dict) else parts))


def lots(first: int, count: int, seed: int = 0) -> NDArray[np.float32]:
    """For each row from the `first` on, a number from 0 to 1. Rows with lots under p are an evenly spread share p.

    They are multiples of the golden ratio, so a row draws the same lot however the rows are cut into blocks.
    """
    golden, start = np.uint32(2_654_435_769), np.uint32((first + seed * 1_000_003) % 2**32)
    return ((np.arange(count, dtype=np.uint32) + start) * golden >> 8).astype(np.float32) * np.float32(2**-24)
