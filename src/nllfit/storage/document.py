"""A record as a document: a tree of plain values, arrays and tagged nodes, which names no class."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nllfit.errors import InputError
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.plumbing.schema import BY_KIND, BY_TAG


class Node(NamedTuple):
    tag: str
    content: Any
    """A stored dataclass's values by key, or what identifies a family."""


def to_document(value: Any) -> Any:
    match value:
        case None | str() | int() | float() | np.ndarray():
            return value
        case np.generic():
            return value.item()
        case sparse.csr_array():
            return Node("sparse", [value.data, value.indices, value.indptr, list(value.shape)])
        case list():
            return [to_document(item) for item in value]
        case tuple():
            return tuple(to_document(item) for item in value)
        case dict():
            return {key: to_document(item) for key, item in value.items()}
        case Family() if value.is_own:
            return Node("own_family", [repr(value), _probe(value)])
        case Family():
            return Node("family", repr(value))
    if type(value) not in BY_KIND:
        raise TypeError(f"A {type(value).__name__} cannot be saved. Make it a dataclass, and declare it with @stored.")
    entry = BY_KIND[type(value)]
    return Node(entry.tag, {key: to_document(getattr(value, field)) for field, key in entry.keys.items()})


def from_document(part: Any, own_family: Family | None) -> Any:
    match part:
        case Node("family", spelling):
            return get_family(spelling)
        case Node("sparse", [values, places, starts, shape]):
            matrix = sparse.csr_array((values, places, starts), shape)
            matrix.check_format(full_check=True)  # Compiled loops trust the indices.
            return matrix
        case Node("own_family", [spelling, probe]):
            return _recognised(own_family, spelling, probe)
        case Node(tag, content):
            if tag not in BY_TAG:
                raise InputError(f"This model holds a {tag!r}. Import the code that defines that, then open it again.")
            fields = {key: field for field, key in BY_TAG[tag].keys.items()}
            return BY_TAG[tag].kind(**{fields[key]: from_document(item, own_family) for key, item in content.items()})
        case list() | tuple():
            return type(part)(from_document(item, own_family) for item in part)
        case dict():
            return {key: from_document(item, own_family) for key, item in part.items()}
    return part


def _recognised(family: Family | None, spelling: str, probe: np.ndarray) -> Family:
    if not isinstance(family, Family):
        raise InputError(
            f"This model has a family of your own, {spelling}, and a model file holds no code. "
            "Open it in Python with nllfit.load(path, family=your_family)."
        )
    if repr(family) != spelling or not np.allclose(_probe(family), probe, rtol=1e-6, equal_nan=True):
        raise InputError(f"This model was fitted with {spelling}, and the {family} given is not the same family.")
    return family


def _probe(family: Family) -> np.ndarray:
    """A few log densities, by which to recognise a family of the user's own."""
    steps, raw = np.array([0.0, 1.0, 2.0]), np.linspace(0.3, 0.9, len(family.labels))
    y = steps if family.support.discrete else family.support.from_real(steps - 0.7)[0]
    with np.errstate(all="ignore"):
        return np.asarray(family.logpdf(y, **family.linked(np.tile(raw, (3, 1)))))
