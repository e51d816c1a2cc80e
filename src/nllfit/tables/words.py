"""Arrays of text."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

Words: TypeAlias = Any
"""An Arrow array of text."""
Mask: TypeAlias = NDArray[np.bool_]
Quote: TypeAlias = Callable[[Mask], str]
"""Shows the first of some words, and where it stands, for a message."""


def matches(words: Words, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(words, f"^(?:{pattern})$").fill_null(False))


def unprotected(words: Words) -> Words:
    """Without the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return pc.replace_substring_regex(words, r"^'(\s*[-+=@])", r"\1")
