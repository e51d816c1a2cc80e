"""A Hessian in which one large block may be diagonal, and its inverse."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import lapack

Array: TypeAlias = Any

_FLAT = 1e-14
"""An eigenvalue of a matrix with unit diagonal that is smaller than this is rounding error."""


@dataclass(frozen=True)
class Inverse:
    """diag(diagonal) + root rootᵀ, which is never written out. Variables that were held have zeros."""

    root: Array
    diagonal: Array
    log_determinant: float = 0.0
    """Of the matrix that was inverted."""
    least_pivot: float = 0.0
    """The smallest share of a diagonal entry that earlier variables left over, or 0 if it was not positive definite."""
    downhill: Array | None = None
    """A direction of negative curvature, if there is one. The inverse then uses absolute eigenvalues."""

    def times(self, vectors: Array) -> Array:
        return (vectors.T * self.diagonal).T + self.root @ (self.root.T @ vectors)

    def variances(self) -> Array:
        return self.diagonal + np.einsum("ij,ij->i", self.root, self.root)


@dataclass(frozen=True)
class Curvature:
    """A symmetric matrix whose variables in `run` do not touch each other, such as the levels of one factor.

    They are eliminated by their Schur complement, so that the work grows only linearly with their number.
    """

    core: Array
    """Among the other variables."""
    run: slice = field(default_factory=lambda: slice(0, 0))
    run_diagonal: Array = field(default_factory=lambda: np.zeros(0))
    border: Array = None
    """(run, others)."""

    @property
    def others(self) -> Array:
        places = np.arange(len(self.core))
        places[self.run.start :] += len(self.run_diagonal)
        return places

    def diagonal(self) -> Array:
        values = np.empty(len(self.core) + len(self.run_diagonal))
        values[self.others], values[self.run] = self.core.diagonal(), self.run_diagonal
        return values

    def plus(self, diagonal: Array, outer: Array = None) -> "Curvature":
        """With a diagonal added, and the outer product of a vector that is 0 along the run."""
        core = self.core + np.diag(diagonal[self.others])
        if outer is not None:
            core += np.outer(outer[self.others], outer[self.others])
        return replace(self, core=core, run_diagonal=self.run_diagonal + diagonal[self.run])

    def dense(self) -> Array:
        matrix, others = np.diag(self.diagonal()), self.others
        matrix[np.ix_(others, others)] = self.core
        if len(self.run_diagonal):
            matrix[self.run, others], matrix[others, self.run] = self.border, self.border.T
        return matrix

    def decoupled(self, first: Array, inverse: Inverse, share: float) -> "Curvature":
        """The block among the `first` variables and that among the rest, made positive, with nothing between them.

        `inverse` inverts the first block, perhaps after something was added to it. The second is moved this `share` of
        the way to its Schur complement. The run is among the first.
        """
        rest = ~first[self.others]
        between = np.zeros((len(first), rest.sum()))
        between[self.others], between[self.run] = self.core[:, rest], self.border[:, rest]
        core = self.core * (rest == rest[:, None])
        core[np.ix_(rest, rest)] -= share * between.T @ inverse.times(between)
        scale = np.sqrt(np.abs(self.core.diagonal())) + (self.core.diagonal() == 0)
        if lapack.dpotrf(core / scale / scale[:, None] + 1e-9 * np.eye(len(core)))[1]:
            values, vectors = np.linalg.eigh(core / scale / scale[:, None])
            core = (vectors * np.abs(values)) @ vectors.T * scale * scale[:, None]
        return replace(self, core=core, border=self.border * ~rest)

    def eliminated(self, free: Array) -> tuple[Array, Array, Array]:
        """Among the free variables: the Schur complement, the run's inverse diagonal, and that times the border."""
        chosen = free[self.others]
        core = self.core if chosen.all() else self.core[np.ix_(chosen, chosen)]
        if not len(self.run_diagonal):
            return core, self.run_diagonal, np.zeros((0, len(core)))
        sizes = np.abs(self.run_diagonal)
        reciprocal = free[self.run] / np.maximum(sizes, 1e-30 * sizes.max() + 1e-300)
        border = self.border[:, chosen]
        reduced = reciprocal[:, None] * border
        return core - border.T @ reduced, reciprocal, reduced

    def inverse(self, free: Array) -> Inverse:
        """The inverse among the free variables."""
        schur, reciprocal, reduced = self.eliminated(free)
        places = self.others[free[self.others]]
        scale = np.sqrt(np.abs(self.core.diagonal()[free[self.others]]))
        scale[scale == 0] = 1
        small_root, pivots, is_saddle = _inverse_root(schur / scale / scale[:, None])
        root, diagonal = np.zeros((len(free), len(places))), np.zeros(len(free))
        root[places] = small_root / scale[:, None]
        root[self.run], diagonal[self.run] = -reduced @ root[places], reciprocal
        log_determinant = (
            np.log(np.abs(pivots)).sum() + 2 * np.log(scale).sum() - np.log(reciprocal[reciprocal > 0]).sum()
        )
        downhill = root[:, 0] if is_saddle else None
        return Inverse(root, diagonal, log_determinant, max(pivots.min(initial=1), 0), downhill)


def _inverse_root(matrix: Array) -> tuple[Array, Array, bool]:
    """R with R Rᵀ the inverse, numbers whose product is the determinant, and whether R's first column curves down."""
    if not len(matrix):
        return matrix, np.ones(0), False
    upper, failed = lapack.dpotrf(matrix)
    if not failed and (pivots := upper.diagonal() ** 2).min() > _FLAT:
        return lapack.dtrtri(upper)[0], pivots, False
    values, vectors = np.linalg.eigh(matrix)
    sizes = np.maximum(np.abs(values), _FLAT)
    return vectors / np.sqrt(sizes), -sizes, values[0] < -1e-8
