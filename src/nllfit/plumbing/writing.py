"""Writing a file so that it is either whole or untouched."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nllfit.errors import InputError


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block finishes."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        if Path(path).exists() and not Path(path).is_file():  # A device or a pipe must not be replaced.
            with open(path, "wb") as file:
                yield file
            return
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except ConnectionAbortedError:  # It is the work that failed, not the file.
        raise
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()


@contextmanager
def needing_temporary_room() -> Iterator[None]:
    try:
        yield
    except ConnectionAbortedError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror or error}. "
            "Set TMPDIR to a folder with more room."
        ) from None
