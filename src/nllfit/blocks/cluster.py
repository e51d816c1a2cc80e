"""Blocks on the workers of a Dask cluster. Functions go to them, and only results come back.

Dask does the scheduling. It knows how each partition was made, so it makes again those that a lost worker held.
"""

from __future__ import annotations

import copy
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import islice
from typing import Any

import numpy as np

from nllfit.blocks import Blocks, Item, Merge, Other, add, after, size_in_bytes
from nllfit.errors import InputError
from nllfit.plumbing.parallel import alone, one_blas_thread

_FAN_IN = 32
"""More results than this are merged on the workers."""


@dataclass(frozen=True)
class OnCluster(Blocks[Item]):
    client: Any
    partitions: Sequence[Any]
    """Futures, or readers that a worker is to call."""
    steps: tuple[Callable[[Any], Iterable[Any]], ...] = ()

    def expand(self, function: Callable[[Item], Iterable[Other]]) -> OnCluster[Other]:
        return OnCluster(self.client, self.partitions, (*self.steps, function))

    def keep(self) -> OnCluster[Item]:
        with _connected():
            return OnCluster(self.client, self._submit("keep", self._work(list), self.partitions))

    def each(self, function: Callable[[Item], Other]) -> Iterator[Other]:
        work, waiting = self._work(partial(_each, function)), deque[Any]()
        with _connected():
            ahead = 2 * sum(self.client.nthreads().values())
            for number, partition in enumerate(self.partitions, 1):
                waiting += self._submit("each", work, [partition])
                while len(waiting) > ahead * (number < len(self.partitions)):
                    yield from waiting.popleft().result()

    def first(self, function: Callable[[Item], Other]) -> Other:
        with _connected():
            work = self._work(partial(_first, function))
            return next(found for part in self.partitions for found in self._submit("first", work, [part])[0].result())

    def total(self, function: Callable[[Item], Other], merge: Merge[Other] = add) -> Other:
        # Results are copied before they are merged, since Dask may hand them to another task.
        merged = partial(_total, copy.deepcopy, merge)
        with _connected():
            futures = self._submit("total", self._work(partial(_total, function, merge)), self.partitions)
            while len(futures) > _FAN_IN:
                groups = [futures[first : first + _FAN_IN] for first in range(0, len(futures), _FAN_IN)]
                futures = [self.client.submit(_run, [_packed(merged)], *group, pure=False) for group in groups]
            return merged(result for held in self.client.gather(futures) for result in held)[0]

    def _work(self, finish: Callable[[Iterable[Any]], list[Any]]) -> list[bytes]:
        return [*map(_packed, self.steps), _packed(finish)]

    def _submit(self, name: str, work: list[bytes], partitions: Sequence[Any]) -> list[Any]:
        return self.client.map(partial(_run, work), partitions, key=f"nllfit-{name}", pure=False)


@contextmanager
def _connected() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker as error:
        raise ConnectionAbortedError(
            "Several Dask workers died on the same partition. Give them more memory, or use smaller partitions."
        ) from error
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise ConnectionAbortedError("The Dask cluster went away before the work was done.") from error


@dataclass
class _Held:
    """What a task leaves on its worker. Bad input is held too, so that the first bad row is the one reported."""

    items: list[Any]
    error: InputError | None = None

    def __iter__(self) -> Iterator[Any]:
        if self.error:
            raise self.error
        return iter(self.items)

    def __sizeof__(self) -> int:
        return size_in_bytes(self.items)


def _run(work: list[bytes], *partitions: Any) -> _Held:
    *steps, finish = map(_unpacked, work)
    items = (item for partition in partitions for item in _opened(partition))
    try:
        with one_blas_thread(), _room_on_the_heap():
            return _Held(alone(finish, (block for item in items for block in after(steps, item))))
    except InputError as error:
        return _Held([], error.with_traceback(None))


@contextmanager
def _room_on_the_heap() -> Iterator[None]:
    """Dask sets up glibc to fetch new pages from the system for each array of 128 kB, which doubles the time of a pass.

    A gap in the heap is used first, though. Small arrays make one as they are freed, while the last holds it open.
    """
    last = [np.empty(100_000, np.uint8) for _ in range(160)].pop()
    yield
    del last


def _opened(partition: Any) -> Iterable[Any]:
    return partition() if callable(partition) else partition if isinstance(partition, _Held) else [partition]


def _each(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return list(map(function, items))


def _first(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return _each(function, islice(items, 1))


def _total(function: Callable[[Any], Any], merge: Merge[Any], items: Iterable[Any]) -> list[Any]:
    """One result, or none from an empty partition."""
    results = map(function, items)
    return [reduce(merge, results, first) for first in results]


def _packed(function: Callable[..., Any]) -> bytes:
    """As bytes, which the scheduler passes on without importing JAX."""
    import cloudpickle

    return cloudpickle.dumps(function)


@lru_cache(maxsize=8)
def _unpacked(content: bytes) -> Callable[..., Any]:
    """Once on each worker, so that all its partitions share a family of the user's own, and its compiled code."""
    return pickle.loads(content)
