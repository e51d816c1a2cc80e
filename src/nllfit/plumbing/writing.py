"""Writing a file so that it is either whole or untouched."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import BinaryIO

from nllfit.errors import InputError


def check_output(out: Path | None, *inputs: str | os.PathLike[str] | None) -> None:
    """Refuse before the work is done, not after. An input is a file, a folder, a pattern, or - for standard input."""
    if out is None:
        return
    target = _resolved(out)
    for path in filter(None, inputs):
        if _would_change(Path("/dev/stdin") if path == "-" else _resolved(path), target):
            raise InputError(
                f"This work already uses the contents of {os.fspath(path)}, and {out} would replace or join them. "
                "Choose another name for the output."
            )
    if os.path.isdir(target):
        raise InputError(f"Cannot write {out}: it is a folder.")
    if os.path.exists(out) and not os.access(out, os.W_OK):
        raise InputError(f"Cannot write {out}: it is read-only.")
    if os.path.isfile(out) or not os.path.exists(out):  # A device or a pipe needs no room beside it.
        try:
            # On Windows, tempfile would try name after name in a folder that is denied.
            (draft := _draft_of(target)).touch(exist_ok=False)
            draft.unlink()
        except OSError as error:
            cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
            raise InputError(f"Cannot write {out}: {cause}.") from None


def _would_change(source: Path, target: Path) -> bool:
    if os.path.isdir(source):  # A later read would take a table there for more data.
        return source in target.parents and bool(re.search(r"(?i)\.(csv|tsv|parquet)\b", target.name))
    if os.path.exists(source):
        return os.path.isfile(target) and target.samefile(source)
    pattern = str(source).replace("[", "[[]")
    return fnmatch(str(target), pattern.replace("**" + os.sep, "*")) if "**" in pattern else target.match(pattern)


def _resolved(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block finishes."""
    target = _resolved(path)
    draft = _draft_of(target)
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
