"""A file's column names, matched with those that it should have."""

import unicodedata
from collections.abc import Collection, Sequence

from nllfit.errors import InputError


def tidy(text: str) -> str:
    """Without stray spaces, and with accents and spaces spelled one way."""
    return unicodedata.normalize("NFC", text.strip().replace("\u00a0", " "))


def fold(name: str) -> str:
    return " ".join(tidy(name).casefold().split())


def column_names(header: Sequence[str], wanted: Collection[str], file: object) -> list[str]:
    """The header, with each wanted name in place of one that differs from it only in case or spaces."""
    asked = set(wanted)
    names = [cell if cell in asked else tidy(cell) for cell in header]
    spare: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if name not in asked:
            spare.setdefault(fold(name), []).append(position)
    for name in sorted(asked.difference(names)):
        found = spare.pop(fold(name), [])
        if len({names[position] for position in found}) > 1:
            choices = " or ".join(f"{names[position]!r} (column {position + 1})" for position in found)
            raise InputError(f"In {file}, {name!r} could be {choices}. Spell it exactly, or rename one of them.")
        for position in found:
            names[position] = name
    return names


def distinct_names(header: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for name in header:
        while name in names:
            name += "_"
        names[name] = None
    return list(names)
