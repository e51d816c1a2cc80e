"""Blocks that pass through this process a few at a time, and are read again for each pass."""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

from nllfit.blocks import Blocks, InMemory, Item, Other, after, size_in_bytes
from nllfit.errors import InputError
from nllfit.parallel import map_ahead
from nllfit.progress import report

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

    def keep(self) -> Blocks[Item]:
        """In memory if they all fit, to judge by those so far. Otherwise none is kept."""
        kept, size = InMemory[Item](), 0
        for done, some in enumerate(replace(self, steps=()).each(partial(after, self.steps)), 1):
            kept += some
            size += size_in_bytes(some)
            if size * max((self.count or 0) / done, 1) > MOST_KEPT:
                return self
        return kept

    def store(self) -> Streamed[Item]:
        """In a temporary file that has no name, so that nothing outlasts the process."""
        file, edges = tempfile.TemporaryFile(), [0]  # noqa: SIM115

        def read() -> Iterator[bytes]:
            for start, stop in pairwise(edges):
                file.seek(start)
                yield file.read(stop - start)

        weakref.finalize(read, file.close)
        for content in self.each(partial(pickle.dumps, protocol=5)):
            try:
                edges.append(edges[-1] + file.write(content))
            except OSError as error:
                raise InputError(
                    f"Cannot keep the columns in {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a folder with more room."
                ) from None
        return Streamed[bytes]([read], len(edges) - 1).map(pickle.loads)  # type: ignore[return-value]


def block_rows(columns: int) -> int:
    """How many rows to read at a time: enough that Python's share of the work is small, in at most 16 MB or so."""
    return 2 ** min(max(21 - (columns - 1).bit_length(), 12), 17)
