"""The sets of values that a response or a parameter may take."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nllfit.families.maths import Array


@dataclass(frozen=True)
class Support:
    description: str
    lower: float = -np.inf
    upper: float = np.inf
    closed: bool = False
    """Whether the finite ends belong. A continuous response closed at its lower end has a point mass there."""
    discrete: bool = False
    open_above: bool = False
    """Whether the upper end is left out of a closed support."""

    def contains(self, x: Array) -> Array:
        if not self.closed:
            return (x > self.lower) & (x < self.upper)
        inside = (x >= self.lower) & (x < self.upper if self.open_above else x <= self.upper) & (np.abs(x) < np.inf)
        return inside & (x == np.floor(x)) if self.discrete else inside

    @property
    def point_masses(self) -> tuple[float, ...]:
        """The ends at which a continuous response has a probability of its own."""
        if self.discrete or not self.closed:
            return ()
        return (self.lower,) if self.open_above or self.upper == np.inf else (self.lower, self.upper)

    def has_mass_at(self, y: Array) -> Array:
        """Whether a response with this value has a probability, and not a density."""
        return self.discrete | np.isin(y, self.point_masses)

    @property
    def stretched_range(self) -> tuple[float, float]:
        """The values of `to_real` beyond which floats overflow, or cannot be told from an end."""
        if self.lower == -np.inf:
            return -np.inf, np.inf
        return -700.0, 700.0 if self.upper == np.inf else 36.0

    def covers(self, other: "Support") -> bool:
        return self.lower <= other.lower and other.upper <= self.upper

    def to_real(self, x: Array) -> Array:
        """Stretch the support over the real line, where root finding and quadrature meet no edges."""
        if self.lower == -np.inf:
            return x
        if self.upper == np.inf:
            return np.log(x - self.lower)
        return special.logit((x - self.lower) / (self.upper - self.lower))

    def from_real(self, t: Array) -> tuple[Array, Array]:
        """Undo `to_real`, giving x and dx/dt."""
        if self.lower == -np.inf:
            return t, np.ones_like(t)
        if self.upper == np.inf:
            grown = np.exp(t)
            return self.lower + grown, grown
        length, share = self.upper - self.lower, special.expit(t)
        return self.lower + length * share, length * share * special.expit(-t)


REAL = Support("any number")
POSITIVE = Support("above 0", 0)
NON_NEGATIVE = Support("0 or above", 0, closed=True)
PROPORTION = Support("between 0 and 1, excluding both", 0, 1)
PROBABILITY = Support("from 0 to 1", 0, 1, closed=True)
COUNT = Support("0, 1, 2, ...", 0, closed=True, discrete=True)
BINARY = Support("0 or 1, or two classes", 0, 1, closed=True, discrete=True)
