"""Random effects in spherical form: a level's effects are b = Λ u, for standard normal u (Bates et al., JSS 2015).

Their covariance is Λ Λᵀ. Λ is lower triangular and otherwise free, so a variance of 0 and a correlation of ±1 are
ordinary points, not edges. Its entries are unit × sinh(φ), which is linear in φ near 0 and exponential far from it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from nllfit.engine.penalties import Expansion
from nllfit.plumbing.arrays import Bools, Floats, Ints

_LEAST_DIAGONAL = 1e-5
"""Of φ. This is as good as 0, and lets Λ be inverted."""
_CEILING_STEEPNESS = 20.0


@dataclass(frozen=True, eq=False)
class EffectTerm:
    """One term of random effects, in one linear predictor."""

    predictor: int
    grouping: str
    places: Ints
    """(levels, effects): where its coefficients lie."""
    unit: float = 1.0
    """About the standard error of one level's effect, and so the sd at which half of it is shrunk away."""

    @property
    def width(self) -> int:
        return self.places.shape[1]

    @cached_property
    def triangle(self) -> tuple[Ints, Ints]:
        rows, columns = np.tril_indices(self.width)
        return rows, columns

    def factor(self, phi: Floats) -> Floats:
        """Λ."""
        rows, columns = self.triangle
        factor = np.zeros((self.width, self.width))
        is_tiny = (rows == columns) & (np.abs(phi) < _LEAST_DIAGONAL)
        factor[rows, columns] = self.unit * np.sinh(np.where(is_tiny, np.copysign(_LEAST_DIAGONAL, phi), phi))
        return factor

    def slopes(self, phi: Floats) -> Floats:
        """Of Λ's entries, in φ."""
        return self.unit * np.cosh(phi)


@dataclass(frozen=True, eq=False)
class Effects:
    terms: list[EffectTerm]
    size: int
    """Of the vector of all coefficients."""

    @cached_property
    def is_effect(self) -> Bools:
        marks = np.zeros(self.size, bool)
        for term in self.terms:
            marks[term.places] = True
        return marks

    @cached_property
    def spans(self) -> list[slice]:
        """Where each term's φ lies among them all."""
        return [slice(*pair) for pair in pairwise(accumulate((len(t.triangle[0]) for t in self.terms), initial=0))]

    @property
    def count(self) -> int:
        """Of φ."""
        return self.spans[-1].stop

    def each(self, phi: Floats) -> Iterator[tuple[EffectTerm, Floats]]:
        return ((term, phi[span]) for term, span in zip(self.terms, self.spans, strict=True))

    def factors(self, phi: Floats) -> list[Floats]:
        return [term.factor(own) for term, own in self.each(phi)]

    def transform(self, factors: list[Floats]) -> sparse.csr_array:
        """T, which takes the coefficients with spherical effects to those with natural ones."""
        others = np.flatnonzero(~self.is_effect)
        rows, columns, values = [others], [others], [np.ones(len(others))]
        for term, factor in zip(self.terms, factors, strict=True):
            for row, column in zip(*term.triangle, strict=True):
                rows.append(term.places[:, row])
                columns.append(term.places[:, column])
                values.append(np.full(len(term.places), factor[row, column]))
        return sparse.csr_array((np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))))

    def to_phi(self, phi: Floats, gradients: list[Floats]) -> Floats:
        """From the gradient in each Λ to that in φ."""
        parts = zip(self.each(phi), gradients, strict=True)
        return np.concatenate([gradient[term.triangle] * term.slopes(own) for (term, own), gradient in parts])

    def rescaled(self, spherical: Floats, old: list[Floats], new: list[Floats]) -> Floats:
        """A guess at the modes under other factors, as if every level's information were 1 / unit²."""
        moved = spherical.copy()
        for term, before, after in zip(self.terms, old, new, strict=True):
            before, after = before / term.unit, after / term.unit
            unshrunk = before + np.linalg.inv(before).T
            change = np.linalg.solve(after.T @ after + np.eye(term.width), after.T @ unshrunk)
            moved[term.places] = spherical[term.places] @ change.T
        return moved


@dataclass(frozen=True, eq=False)
class Ceiling:
    """A soft limit on the size of φ, for where the groups are separated and the likelihood rises without end."""

    limits: Floats
    """Infinite for the other coefficients."""

    def at(self, x: Floats) -> Expansion:
        pushes = np.exp(_CEILING_STEEPNESS * (np.abs(x) - self.limits))
        return Expansion(pushes.sum() / _CEILING_STEEPNESS, pushes * np.sign(x), _CEILING_STEEPNESS * pushes)
