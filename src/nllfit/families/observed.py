"""What was seen of the response in some rows, and the terms that it adds to a log-likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from nllfit.families.base import Family, Params
from nllfit.families.maths import Array
from nllfit.families.maths.special import log_between
from nllfit.families.numerics import take
from nllfit.families.wrappers.mean_of import log_jacobian

Kind: TypeAlias = Literal["exact", "above", "below", "between"]
Range: TypeAlias = tuple[Array, Array]
"""For each row, the event lower < Y ≤ upper. An open end is infinite."""


class Event(NamedTuple):
    """Rows whose likelihood has a term of the same kind."""

    kind: Kind
    rows: Array
    """An index, or a slice for all the rows."""
    bounds: tuple[Array, ...]
    sign: float
    """1 for what was seen, and -1 for the chance of being seen at all."""


@dataclass(frozen=True)
class Observed:
    y: Array
    """As the family counts it: the code of a class, the sum behind an average. If censored, a value to start from."""
    weights: Array
    given: Params = field(default_factory=dict)
    censored: Range | None = None
    """NaN in the rows that were seen exactly."""
    truncated: Range | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array) -> "Observed":
        censored, truncated = (pair and (pair[0][rows], pair[1][rows]) for pair in (self.censored, self.truncated))
        return Observed(self.y[rows], self.weights[rows], take(self.given, rows), censored, truncated)

    @staticmethod
    def joined(parts: list["Observed"]) -> "Observed":
        def join(ranges: list[Range | None]) -> Range | None:
            return ranges[0] and (
                np.concatenate([r[0] for r in ranges if r]),
                np.concatenate([r[1] for r in ranges if r]),
            )

        return Observed(
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.weights for part in parts]),
            {name: np.concatenate([part.given[name] for part in parts]) for name in parts[0].given},
            join([part.censored for part in parts]),
            join([part.truncated for part in parts]),
        )

    @property
    def exact_rows(self) -> Array:
        return np.flatnonzero(np.isnan(self.censored[0])) if self.censored else slice(None)

    def starting_raw(self, family: Family) -> Array:
        """The family's starting values for these rows, on their link scales."""
        return np.array(family.raw(family.start(self.y, self.weights, **self.given)), dtype=float)

    def events(self) -> Iterator[Event]:
        """The terms of the log-likelihood, sorted by kind so that no row pays for a tail that it does not need."""
        exact = self.exact_rows
        if len(self.y[exact]):
            yield Event("exact", exact, (self.y[exact],), 1.0)
        for limits, sign in ((self.censored, 1.0), (self.truncated, -1.0)):
            if limits is None:
                continue
            lower, upper = limits
            has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
            kinds: list[tuple[Kind, Array, tuple[Array, ...]]] = [
                ("above", has_lower & ~has_upper, (lower,)),
                ("below", has_upper & ~has_lower, (upper,)),
                ("between", has_lower & has_upper, (lower, upper)),
            ]
            for kind, chosen, bounds in kinds:
                if len(rows := np.flatnonzero(chosen)):
                    yield Event(kind, rows, tuple(bound[rows] for bound in bounds), sign)

    def log_constants(self, family: Family) -> Array:
        """Each row's terms that hold no parameter, and that `log_probability` leaves out."""
        exact, constants = self.exact_rows, np.zeros(len(self))
        constants[exact] = family.log_constant(self.y[exact], **take(self.given, exact))
        if "count" in self.given:
            constants[exact] += log_jacobian(family, self.y[exact], self.given["count"][exact])
        return constants


def log_probability(family: Family, kind: Kind, bounds: tuple[Array, ...], params: Params) -> Array:
    """The log chance of one kind of event, in NumPy or JAX."""
    if kind == "exact":
        return family.log_kernel(bounds[0], **params)
    tails = [family.log_tails(bound, **params) for bound in bounds]
    return log_between(*tails) if kind == "between" else tails[0][kind == "above"]
