"""Sharing blocks of rows between threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_AHEAD = 8
_is_alone = ContextVar("is_alone", default=False)


def thread_count() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS, which joblib and job schedulers set."""
    return 1 if _is_alone.get() else _cores()


def _cores() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdigit() and int(requested) > 0:
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def alone(function: Callable[[Item], Result], item: Item) -> Result:
    """A call that is one of several at once, and so starts no threads of its own."""
    token = _is_alone.set(True)
    try:
        with np.errstate(all="ignore"):
            return function(item)
    finally:
        _is_alone.reset(token)


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order. Overflow and NaN are the caller's to check, so NumPy stays quiet."""
    threads = min(len(items), thread_count()) if len(items) > 1 else 1
    if threads == 1:
        with np.errstate(all="ignore"):
            return [function(item) for item in items]
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(partial(alone, function), items))


def map_shares(function: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each thread's share of the items. The shares are fixed, so sums repeat to the last digit."""
    threads = min(len(items), thread_count()) if len(items) > 1 else 1
    edges = [len(items) * share // threads for share in range(threads + 1)]
    return map_threads(function, [items[first:stop] for first, stop in pairwise(edges)])


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map_threads`, with only a few items and results in memory at once."""
    threads, waiting = min(_cores(), _MOST_AHEAD), deque[Future[Result]]()
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(alone, function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


_libraries = cache(ThreadpoolController)
_lock = threading.Lock()
_holders: list[Any] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    # The limit is process-wide, so where calls overlap the last one out restores what the first one found.
    with _lock:
        _holders.append(_holders[0] if _holders else _libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
