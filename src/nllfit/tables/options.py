"""A file, and what its owner knows about it."""

import gzip
import mmap
import os
import sys
import zlib
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

from nllfit.errors import InputError

Content: TypeAlias = bytes | mmap.mmap


@dataclass(frozen=True)
class File:
    """A path, with options that settle what the file leaves open. Use it wherever `data` is taken.

    Args:
        path: A CSV, TSV, Parquet or xlsx file, perhaps gzipped, or "-" for standard input.
        sheet: The name of a workbook's sheet. By default, the one that has the columns.
        decimal: "." or ",". The other mark then separates thousands.
        day_first: Whether 03/04/2024 is in April.
        missing: Words that mean a missing value in every column, such as "NA" or "-999".
        keep_case: Whether levels such as Aa and AA are meant to differ.
    """

    path: str | os.PathLike[str]
    sheet: str | None = None
    _: KW_ONLY
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: str | Collection[str] = ()
    keep_case: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")

    def __str__(self) -> str:
        return "standard input" if self.path == "-" else os.fspath(self.path)

    @property
    def missing_words(self) -> list[str]:
        return [self.missing] if isinstance(self.missing, str) else [str(word) for word in self.missing]

    def read(self) -> Content:
        """The content, unpacked. A large file is mapped, which spares a copy."""
        try:
            path = Path(self.path).expanduser()
            if self.path == "-" or not path.is_file():
                content: Content = self._stream
            elif path.stat().st_size > 2**24:
                with path.open("rb") as file:
                    content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            else:
                content = path.read_bytes()
            return gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
        except (OSError, EOFError, zlib.error, ValueError, RuntimeError) as error:
            raise InputError(f"Cannot read {self}: {getattr(error, 'strerror', None) or error}.") from None

    @cached_property
    def _stream(self) -> bytes:
        """A pipe can be read only once, so its content is kept."""
        return sys.stdin.buffer.read() if self.path == "-" else Path(self.path).expanduser().read_bytes()
