"""Blocks that pass through this process a few at a time, and are read again for each pass."""

from __future__ import annotations

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, TypeAlias

from nllfit.blocks import Blocks, Item, Other, after, size_in_bytes
from nllfit.plumbing.parallel import map_ahead
from nllfit.plumbing.progress import report
from nllfit.plumbing.writing import needing_temporary_room

Reader: TypeAlias = Callable[[], Iterable[Any]]
"""Gives some of the blocks, each time that it is called."""

MOST_KEPT = 2**28
"""Blocks stay in memory if together they take fewer bytes than this."""


@dataclass(frozen=True)
class Streamed(Blocks[Item]):
    readers: Sequence[Reader]
    count: int | None = None
    """About how many blocks they give."""
    steps: tuple[Callable[[Any], Iterable[Any]], ...] = ()

    def expand(self, function: Callable[[Item], Iterable[Other]]) -> Streamed[Other]:
        return Streamed(self.readers, self.count, (*self.steps, function))

    def each(self, function: Callable[[Item], Other]) -> Iterator[Other]:
        def results(item: Any) -> list[Other]:
            return [function(block) for block in after(self.steps, item)]

        for done, some in enumerate(map_ahead(results, (item for read in self.readers for item in read()))):
            report(None, done, self.count)
            yield from some

    def keep(self) -> Streamed[Item]:
        """In memory if they all fit, to judge by those so far. Otherwise none is kept."""
        kept, size = list[Item](), 0
        for done, some in enumerate(replace(self, steps=()).each(partial(after, self.steps)), 1):
            kept += some
            size += size_in_bytes(some)
            if size * max((self.count or 0) / done, 1) > MOST_KEPT:
                return self
        return Streamed([kept.__iter__], len(kept))

    def store(self) -> Streamed[Item]:
        store = Store()
        return store.blocks(list(self.each(store.put)))


class Store:
    """Blocks in a temporary file that has no name, so that nothing outlasts the process."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, _close, self._file)

    def put(self, block: Any) -> tuple[int, int]:
        """Gives where the block lies, and its length."""
        content = pickle.dumps(block, protocol=5)
        with self._lock, needing_temporary_room():
            span = self._file.seek(0, os.SEEK_END), self._file.write(content)
            self._file.flush()
        return span

    def blocks(self, spans: Sequence[tuple[int, int]]) -> Streamed[Any]:
        return Streamed[tuple[int, int]]([spans.__iter__], len(spans)).map(self._get)  # type: ignore[return-value]

    def _get(self, span: tuple[int, int]) -> Any:
        with self._lock:
            self._file.seek(span[0])
            content = self._file.read(span[1])
        return pickle.loads(content)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # A disk that was full refuses the last of the buffer too.
        file.close()


def block_rows(cells: int) -> int:
    """How many rows of so many 8-byte cells to read at a time: enough to make Python's share small, in 16 MB or so."""
    return 2 ** min(max(21 - (cells - 1).bit_length(), 8), 17)
