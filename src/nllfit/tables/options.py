"""A file, and what its owner knows about it."""

import os
import sys
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from nllfit.errors import InputError


@dataclass(frozen=True)
class File:
    """A path, with options that settle what the file leaves open. Use it wherever `data` is taken.

    Args:
        path: A CSV, TSV, Parquet, xlsx, Stata, SPSS or SAS file, perhaps gzipped, or "-" for standard input. Or
            several files with the same columns: a folder, or a pattern such as "sales/*.parquet".
        sheet: The name of a workbook's sheet. By default, the one that has the columns.
        decimal: "." or ",". The other mark then separates thousands.
        day_first: Whether 03/04/2024 is in April.
        missing: Words that mean a missing value in every column, such as "NA" or "-999".
        keep_case: Whether levels such as Aa and AA are meant to differ.
        encoding: Such as "cp1251" or "shift_jis", for text that is not in UTF-8, UTF-16 or Windows-1252.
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
    encoding: str | None = None
    stream: bool | None = None
    client: Any = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Give one such as 'cp1251'.") from None

    def __str__(self) -> str:
        return "standard input" if self.path == "-" else os.fspath(self.path)

    @property
    def missing_words(self) -> list[str]:
        return [self.missing] if isinstance(self.missing, str) else [str(word) for word in self.missing]

    @cached_property
    def piped(self) -> bytes:
        """A pipe can be read only once, so its content is kept."""
        return sys.stdin.buffer.read() if self.path == "-" else Path(self.path).expanduser().read_bytes()
