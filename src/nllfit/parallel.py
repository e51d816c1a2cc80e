"""Sharing blocks of rows between threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS, which joblib and job schedulers set."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdigit() and int(requested) > 0:
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order. Overflow and NaN are the caller's to check, so NumPy stays quiet."""

    def quietly(item: Item) -> Result:
        with np.errstate(all="ignore"):
            return function(item)

    threads = min(len(items), thread_count()) if len(items) > 1 else 1
    if threads == 1:
        return [quietly(item) for item in items]
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(quietly, items))


def map_shares(function: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each thread's share of the items. The shares are fixed, so sums repeat to the last digit."""
    threads = min(len(items), thread_count())
    return map_threads(function, [items[first::threads] for first in range(threads)])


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
