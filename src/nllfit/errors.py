"""What nllfit raises and warns with."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The data, formula, options or file cannot be used. The message names the cause and the remedy."""


class ConvergenceError(RuntimeError):
    """The optimiser stopped short of an optimum."""


class FitWarning(UserWarning):
    """The result stands, but something about it needs the user's attention."""


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """An error for a name that does not exist, pointing to the nearest that does."""
    return InputError(f"There is no {kind} {name!r}. {nearest(name, known)}")


def nearest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the known name most like this one, or else lists the known names."""
    choices = list(known)
    by_text = {str(choice).casefold(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).casefold(), by_text, n=1)
    return f"Did you mean {by_text[close[0]]!r}?" if close else f"The choices are {listed(map(repr, choices), 25)}."


def listed(items: Iterable[str], most: int = 6) -> str:
    """Items joined by commas, cut short where there are many."""
    names = list(items)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
