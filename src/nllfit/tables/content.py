"""The bytes of one file, which may be read many times and must not change meanwhile."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from nllfit.errors import InputError
from nllfit.tables.options import File

_GZIP = b"\x1f\x8b"
_ALWAYS_UNPACKED, _MOST_PACKING = 2**28, 100
"""Tables pack to a third or a tenth. Past both of these, a small file would take all the memory or the disk."""


@dataclass(frozen=True)
class Content:
    name: str
    file: File
    """The user's options."""
    place: Path | bytes = field(repr=False)
    """A path that holds in other processes too. A pipe's content is held instead, and so is a converted file's."""
    version: tuple[int, int]
    """Its size and its time of change when it was first opened."""

    @staticmethod
    def of(file: File) -> "Content":
        with _reading(str(file)):
            path = Path(file.path).expanduser().absolute()
            place = path if file.path != "-" and path.is_file() else file.piped
            return Content(str(file), replace(file, client=None), place, _version(place))

    def converted(self, content: bytes) -> "Content":
        return replace(self, place=content, version=_version(content))

    def size(self) -> int:
        """In bytes once unpacked, to judge by its start."""
        with _reading(self.name), self._packed() as packed:
            stream = _unpacking(packed)
            size = self.version[0] if stream is packed else self.version[0] * len(stream.read(2**24)) // packed.tell()
        self.check_unpacked(size)
        return size

    @contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        """As a stream, unpacked."""
        with _reading(self.name), self._packed() as packed:
            try:
                yield _unpacking(packed)
            finally:
                if _version(self.place) != self.version:
                    raise InputError(f"{self.name} changed while it was being read. Try again once it is written.")

    def start(self, count: int) -> bytes:
        with self.opened() as stream:
            return stream.read(min(count, stream.size()) if stream.seekable() else count)

    def read(self) -> bytes:
        parts = []
        with self.opened() as stream:
            while part := stream.read(2**24):
                parts.append(part)
                self.check_unpacked(sum(map(len, parts)))
        return b"".join(parts)

    def check_unpacked(self, size: int) -> None:
        if size > max(_ALWAYS_UNPACKED, _MOST_PACKING * self.version[0]):
            raise InputError(
                f"{self.name} unpacks to over {_MOST_PACKING} times its size. If that is right, save it as plain CSV."
            )

    def _packed(self) -> pa.NativeFile:
        return pa.BufferReader(self.place) if isinstance(self.place, bytes) else pa.OSFile(str(self.place))


def _version(place: Path | bytes) -> tuple[int, int]:
    return (len(place), 0) if isinstance(place, bytes) else ((status := place.stat()).st_size, status.st_mtime_ns)


def _unpacking(packed: pa.NativeFile) -> pa.NativeFile:
    is_packed = packed.read(2) == _GZIP
    packed.seek(0)
    return pa.CompressedInputStream(packed, "gzip") if is_packed else packed


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, pa.ArrowInvalid, UnicodeError):  # These are faults in what was read.
        raise
    except (OSError, ValueError, RuntimeError) as error:
        cause = os.strerror(number) if (number := getattr(error, "errno", None)) else error
        raise InputError(f"Cannot read {name}: {cause}.") from None
