"""How a dataclass declares its place in a model file: a stable tag, and a stable key for each field."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Kind = TypeVar("Kind", bound=type)


class Entry(NamedTuple):
    tag: str
    kind: type
    keys: dict[str, str]
    """Each field's key in the file."""


BY_TAG: dict[str, Entry] = {}
BY_KIND: dict[type, Entry] = {}


def stored(tag: str, *keys: str, **renamed: str) -> Callable[[Kind], Kind]:
    """Let a dataclass be saved. The tag and the keys are the format, so the class and its fields may be renamed.

    Args:
        tag: What the file calls the class.
        keys: The fields that go by their own names in the file, separated by spaces.
        renamed: The others, as field="key".

    A new field with a default opens from older files as it is. Any other change of tags, keys or meaning needs a
    migration in `storage/migrations/`.
    """

    def declare(kind: Kind) -> Kind:
        declared = {key: key for key in " ".join(keys).split()} | renamed
        if differing := declared.keys() ^ {field.name for field in dataclasses.fields(kind)}:
            raise TypeError(
                f"The fields of {kind.__name__} and its stored keys differ in {', '.join(sorted(differing))}. "
                'A field that is renamed keeps its key: write field="key".'
            )
        holder = BY_TAG[tag].kind if tag in BY_TAG else kind
        if (holder.__module__, holder.__qualname__) != (kind.__module__, kind.__qualname__):
            raise TypeError(f"The tag {tag!r} of {kind.__name__} already belongs to {holder.__name__}.")
        BY_TAG[tag] = BY_KIND[kind] = Entry(tag, kind, declared)
        return kind

    return declare
