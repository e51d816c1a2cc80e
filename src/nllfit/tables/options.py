"""A file, and what its owner knows about it."""

import gzip
import mmap
import os
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from nllfit.errors import InputError

Content: TypeAlias = bytes | mmap.mmap

_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class File:
    """A path, with options that settle what the file leaves open. Use it wherever `data` is taken.

    Args:
        path: A CSV, TSV, Parquet or xlsx file, perhaps gzipped, or "-" for standard input. Or several files with the
            same columns: a folder, or a pattern such as "sales/*.parquet".
        sheet: The name of a workbook's sheet. By default, the one that has the columns.
        decimal: "." or ",". The other mark then separates thousands.
        day_first: Whether 03/04/2024 is in April.
        missing: Words that mean a missing value in every column, such as "NA" or "-999".
        keep_case: Whether levels such as Aa and AA are meant to differ.
        stream: Whether to read a few rows at a time, in bounded memory. By default, only large files are.
        client: A `dask.distributed` client, whose workers then read the files themselves.
    """

    path: str | os.PathLike[str]
    sheet: str | None = None
    _: KW_ONLY
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: str | Collection[str] = ()
    keep_case: bool = False
    stream: bool | None = None
    client: Any = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")

    def __str__(self) -> str:
        return "standard input" if self.path == "-" else os.fspath(self.path)

    @property
    def missing_words(self) -> list[str]:
        return [self.missing] if isinstance(self.missing, str) else [str(word) for word in self.missing]

    @cached_property
    def location(self) -> Path | None:
        """Where it lies on disk, in a form that holds in other processes too. A pipe has none."""
        with self._reading():
            path = Path(self.path).expanduser()
            return path.absolute() if self.path != "-" and path.is_file() else None

    @property
    def size(self) -> int:
        """In bytes, or a guess at that once unpacked."""
        with self._reading(), self._packed() as file:
            return file.size() * (4 if file.read(2) == _GZIP else 1)

    @contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        """The content as a stream, unpacked."""
        with self._reading(), self._packed() as file:
            is_packed = file.read(2) == _GZIP
            file.seek(0)
            yield pa.CompressedInputStream(file, "gzip") if is_packed else file

    def start(self, count: int) -> bytes:
        with self.opened() as stream:
            return stream.read(min(count, stream.size()) if stream.seekable() else count)

    def read(self) -> Content:
        """The content, unpacked. A large file is mapped, which spares a copy."""
        with self._reading():
            if self.location is None:
                content: Content = self._piped
            elif self.location.stat().st_size > 2**24:
                with self.location.open("rb") as file:
                    content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            else:
                content = self.location.read_bytes()
            return gzip.decompress(content) if content[:2] == _GZIP else content

    def _packed(self) -> pa.NativeFile:
        return pa.BufferReader(self._piped) if self.location is None else pa.OSFile(str(self.location))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (InputError, pa.ArrowInvalid, UnicodeError):  # These are faults in what was read.
            raise
        except (OSError, EOFError, zlib.error, ValueError, RuntimeError) as error:
            cause = os.strerror(number) if (number := getattr(error, "errno", None)) else error
            raise InputError(f"Cannot read {self}: {cause}.") from None

    @cached_property
    def _piped(self) -> bytes:
        """A pipe can be read only once, so its content is kept."""
        return sys.stdin.buffer.read() if self.path == "-" else Path(self.path).expanduser().read_bytes()
