"""A Hessian with a large block-diagonal part, and its factorisation.

The blocks are eliminated first, by their Schur complement, so that the work grows only linearly with their number. What
remains, the core, is factored densely.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.arrays import Bools, Floats, Ints

_ROUNDING = 1e-14
"""An eigenvalue of a matrix with unit diagonal that is smaller than this is rounding error."""
_CURVES_DOWN = -1e-8
"""An eigenvalue below this is too large to be rounding error."""


@dataclass(frozen=True, eq=False)
class Partition:
    """Which variables form the diagonal blocks."""

    size: int
    groups: Ints = field(default_factory=lambda: np.zeros((0, 1), np.intp))
    """(count, width). Variables of different groups, such as the levels of one factor, do not touch each other."""

    @cached_property
    def core(self) -> Ints:
        """The other variables."""
        is_core = np.ones(self.size, bool)
        is_core[self.groups] = False
        return np.flatnonzero(is_core)


@dataclass(frozen=True)
class Factorisation:
    """Of a Hessian, among its free variables."""

    inverse: Inverse
    log_determinant: float
    least_pivot: float
    """The smallest share of a diagonal entry that earlier variables left over, or 0 if it is not positive definite."""
    downhill: Floats | None = None
    """A direction of negative curvature, if there is one. The inverse then uses absolute eigenvalues."""

    def solve(self, vectors: Floats) -> Floats:
        return self.inverse.times(vectors)


class Elimination(NamedTuple):
    """Among the free variables, for blocks D and a border C."""

    schur: Floats
    """The core less Cᵀ D⁻¹ C."""
    block_inverses: Floats
    reduced: Floats | sparse.csr_array
    """D⁻¹ C."""
    log_determinant: float
    """Of D."""


@dataclass(frozen=True)
class Hessian:
    partition: Partition
    core: Floats
    blocks: Floats
    """(groups, width, width)."""
    border: Floats | sparse.csr_array
    """(groups × width, core). It is sparse where two large factors cross."""

    @staticmethod
    def of(matrix: Floats) -> "Hessian":
        return Hessian(Partition(len(matrix)), matrix, np.zeros((0, 1, 1)), np.zeros((0, len(matrix))))

    def diagonal(self) -> Floats:
        values = np.empty(self.partition.size)
        values[self.partition.core] = self.core.diagonal()
        values[self.partition.groups] = np.diagonal(self.blocks, axis1=1, axis2=2)
        return values

    def plus(self, diagonal: Floats, outer: Floats | None = None) -> "Hessian":
        """With a diagonal added, and outer outerᵀ, for a vector or columns that are 0 outside the core."""
        partition, core = self.partition, self.core.copy()
        core.flat[:: len(core) + 1] += diagonal[partition.core]
        if outer is not None:
            columns = outer.reshape(partition.size, -1)[partition.core]
            core += columns @ columns.T
        blocks = self.blocks + diagonal[partition.groups][:, :, None] * np.eye(partition.groups.shape[1])
        return Hessian(partition, core, blocks, self.border)

    def times(self, vectors: Floats) -> Floats:
        core, groups = self.partition.core, self.partition.groups
        product = np.empty(vectors.shape)
        product[core] = self.core @ vectors[core] + self.border.T @ vectors[groups.ravel()]
        product[groups.ravel()] = self.border @ vectors[core]
        product[groups] += np.einsum("gst,gt...->gs...", self.blocks, vectors[groups])
        return product

    def columns(self, chosen: Ints) -> Floats:
        units = np.zeros((self.partition.size, len(chosen)))
        units[chosen, np.arange(len(chosen))] = 1
        return self.times(units)

    def dense(self) -> Floats:
        return self.columns(np.arange(self.partition.size)) if len(self.blocks) else self.core.copy()

    def congruent(self, matrix: sparse.csr_array) -> "Hessian":
        """Tᵀ H T, for a T that treats every group alike, and mixes none with other variables."""
        core, groups = self.partition.core, self.partition.groups
        if matrix.nnz == self.partition.size:
            return self._scaled(matrix.diagonal())
        if not len(groups):
            return replace(self, core=matrix.T @ (matrix.T @ self.core).T)
        of_core, of_groups = matrix[core][:, core], matrix[groups.ravel()][:, groups.ravel()]
        within = of_groups[: groups.shape[1], : groups.shape[1]].toarray()
        blocks = np.einsum("sa,gst,tb->gab", within, self.blocks, within, optimize=len(within) > 2)
        border = of_groups.T.tocsr() @ self.border @ of_core
        return Hessian(self.partition, of_core.T @ (of_core.T @ self.core).T, blocks, border)

    def _scaled(self, scales: Floats) -> "Hessian":
        of_core, of_groups, border = scales[self.partition.core], scales[self.partition.groups], self.border
        if isinstance(border, np.ndarray):
            border = border * of_core * of_groups.reshape(-1, 1)
        else:
            values = border.data * of_core[border.indices] * of_groups.ravel().repeat(np.diff(border.indptr))
            border = sparse.csr_array((values, border.indices, border.indptr), border.shape)
        blocks = self.blocks * of_groups[:, :, None] * of_groups[:, None, :]
        return Hessian(self.partition, self.core * of_core * of_core[:, None], blocks, border)

    def decoupled(self, first: Bools, factorisation: Factorisation, share: float) -> "Hessian":
        """The part among the `first` variables and that among the rest, made positive, with nothing between them.

        `factorisation` is of the first part, perhaps after something was added to it. The second is moved this `share`
        of the way to its Schur complement. The groups count among the first.
        """
        rest = ~first[self.partition.core]
        between = self.columns(self.partition.core[rest])
        core = self.core * (rest == rest[:, None])
        core[np.ix_(rest, rest)] -= share * between.T @ factorisation.solve(between)
        scale = np.sqrt(np.abs(self.core.diagonal())) + (self.core.diagonal() == 0)
        scaled = core / scale / scale[:, None]
        if lapack.dpotrf(scaled + 1e-9 * np.eye(len(core)))[1]:
            values, vectors = np.linalg.eigh(scaled)
            core = (vectors * np.abs(values)) @ vectors.T * scale * scale[:, None]
        border = self.border * ~rest
        return replace(self, core=core, border=border.tocsr() if isinstance(border, sparse.sparray) else border)

    def eliminate(self, free: Bools) -> Elimination:
        chosen, (count, width) = free[self.partition.core], self.partition.groups.shape
        core = self.core if chosen.all() else self.core[chosen][:, chosen]
        if not count:
            return Elimination(core, self.blocks, np.zeros((0, len(core))), 0.0)
        inverses, log_determinant = invert_blocks(self.blocks, free[self.partition.groups])
        border = self.border if chosen.all() else self.border[:, chosen]
        if isinstance(border, np.ndarray):
            reduced = np.einsum("gst,gtc->gsc", inverses, border.reshape(count, width, -1)).reshape(border.shape)
            return Elimination(core - border.T @ reduced, inverses, reduced, log_determinant.sum())
        from nllfit.optimize.sparse_loops import transposed_product

        reduced = sparse.bsr_array((inverses, np.arange(count), np.arange(count + 1))).tocsr() @ border
        return Elimination(core - transposed_product(border, reduced), inverses, reduced, log_determinant.sum())

    def factor(self, free: Bools) -> Factorisation:
        schur, block_inverses, reduced, of_blocks = self.eliminate(free)
        groups, is_free = self.partition.groups, free[self.partition.core]
        places = self.partition.core[is_free]
        scale = np.sqrt(np.abs(self.core.diagonal()[is_free]))
        scale[scale == 0] = 1
        unit_root, pivots, is_saddle = _inverse_root(schur / scale / scale[:, None])
        core_root = unit_root / scale[:, None]
        if isinstance(reduced, np.ndarray):
            root = np.zeros((len(free), len(places)))
            root[places], root[groups.ravel()] = core_root, -reduced @ core_root
            inverse = Inverse(root, groups, block_inverses)
        else:
            held = self.partition.core[~is_free]
            stacked = [
                -reduced,
                sparse.eye_array(len(places), format="csr"),
                sparse.csr_array((len(held), len(places))),
            ]
            lift = sparse.vstack(stacked, format="csr")[np.argsort(np.r_[groups.ravel(), places, held])]
            inverse = Inverse(core_root, groups, block_inverses, lift)
        log_determinant = np.log(np.abs(pivots)).sum() + 2 * np.log(scale).sum() + of_blocks
        downhill = replace(inverse, root=inverse.root[:, :1]).root_rows()[:, 0] if is_saddle else None
        return Factorisation(inverse, log_determinant, max(pivots.min(initial=1), 0), downhill)


def invert_blocks(blocks: Floats, free: Bools) -> tuple[Floats, Floats]:
    """The inverses of many small symmetric matrices among their free variables, and the logs of their determinants.

    They are swept one variable at a time (Goodnight, American Statistician 1979). A negative pivot is reflected, so
    that the result is positive definite.
    """
    width = blocks.shape[1]
    pairs_free = free[:, :, None] & free[:, None, :]
    swept, log_determinants = np.where(pairs_free, blocks, np.eye(width)), np.zeros(len(blocks))
    for j in range(width):
        sizes = np.abs(swept[:, j, j])
        pivots = np.maximum(sizes, 1e-30 * sizes.max() + 1e-300)
        column = swept[:, :, j] / pivots[:, None]
        swept -= column[:, :, None] * swept[:, None, j, :]
        swept[:, :, j] = swept[:, j, :] = column
        swept[:, j, j] = -1 / pivots
        log_determinants += np.log(pivots)
    return -swept * pairs_free, log_determinants


def _inverse_root(matrix: Floats) -> tuple[Floats, Floats, bool]:
    """R with R Rᵀ the inverse, numbers whose product is the determinant, and whether R's first column curves down."""
    if not len(matrix):
        return matrix, np.ones(0), False
    upper, failed = lapack.dpotrf(matrix.T)
    if not failed and (pivots := upper.diagonal() ** 2).min() > _ROUNDING:
        return lapack.dtrtri(upper, overwrite_c=True)[0], pivots, False
    values, vectors = np.linalg.eigh(matrix)
    sizes = np.maximum(np.abs(values), _ROUNDING)
    return vectors / np.sqrt(sizes), -sizes, values[0] < _CURVES_DOWN
