"""The inverse of a Hessian, held as factors. It is never written out, but gives products and selected entries."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from nllfit.plumbing.arrays import Floats, Ints
from nllfit.plumbing.schema import stored


@stored("inverse", "root groups blocks lift")
@dataclass(frozen=True)
class Inverse:
    """B + (lift root)(lift root)ᵀ, where B is block diagonal. Variables that were held have zeros."""

    root: Floats
    groups: Ints = field(default_factory=lambda: np.zeros((0, 1), np.intp))
    """(count, width): the variables in each of B's blocks."""
    blocks: Floats = field(default_factory=lambda: np.zeros((0, 1, 1)))
    lift: sparse.csr_array | None = None
    """None stands for the identity. It is kept apart where its product with the root would be large."""

    @property
    def size(self) -> int:
        return len(self.root) if self.lift is None else self.lift.shape[0]

    @property
    def rank(self) -> int:
        """Of the part outside the blocks."""
        return self.root.shape[1]

    def root_rows(self, chosen: Ints | slice = slice(None)) -> Floats:
        """Some rows of lift root."""
        return self.root[chosen] if self.lift is None else self.lift[chosen] @ self.root

    def times(self, vectors: Floats) -> Floats:
        """The product with a vector, or with a matrix."""
        product = self._lifted(self.root @ (self.root.T @ (vectors if self.lift is None else self.lift.T @ vectors)))
        if len(self.groups):
            product[self.groups] += np.einsum("gst,gt...->gs...", self.blocks, vectors[self.groups])
        return product

    def square_root_times(self, normals: Floats, group_normals: Floats) -> Floats:
        """Turn standard normals, (rank, draws) and (groups, width, draws), into draws that have this covariance."""
        draws = self._lifted(self.root @ normals)
        if len(self.groups):
            sizes, axes = np.linalg.eigh(self.blocks)
            draws[self.groups] += (axes * np.sqrt(np.maximum(sizes, 0))[:, None, :]) @ group_normals
        return draws

    @cached_property
    def diagonal(self) -> Floats:
        if self.lift is not None:
            return self.entries(np.arange(self.size), np.arange(self.size))
        diagonal = np.einsum("ij,ij->i", self.root, self.root)
        diagonal[self.groups] += np.diagonal(self.blocks, axis1=1, axis2=2)
        return diagonal

    def entries(self, rows: Ints, columns: Ints) -> Floats:
        """The selected inverse: the entry at each (row, column)."""
        if self.lift is None:
            entries = np.einsum("ij,ij->i", self.root[rows], self.root[columns])
        else:
            from nllfit.optimize.sparse_loops import sandwich_entries

            entries = sandwich_entries(self.lift, self._unlifted, rows, columns)
        return entries + self.block_entries(rows, columns) if len(self.groups) else entries

    def block_entries(self, rows: Ints, columns: Ints) -> Floats:
        """Those of B alone."""
        group, slot = self._places
        is_within = (group[rows] == group[columns]) & (group[rows] >= 0)
        return np.where(is_within, self.blocks[group[rows], slot[rows], slot[columns]], 0.0)

    def among(self, chosen: Ints) -> Floats:
        """The square part for some variables."""
        root = self.root_rows(chosen)
        return root @ root.T + (self.block_entries(chosen[:, None], chosen[None, :]) if len(self.groups) else 0)

    def trace_products(self, diagonals: Floats) -> Floats:
        """tr(V Sₘ V Sₙ) for this matrix V and each pair of diagonal matrices, which are the lines of `diagonals`."""
        used = np.flatnonzero(diagonals.any(axis=0))
        sizes = np.abs(diagonals).max(axis=0)  # V is put in these units first, lest its squares overflow.
        diagonals = diagonals / np.where(sizes > 0, sizes, 1)
        root, weights = self.root_rows(used) * np.sqrt(sizes[used])[:, None], diagonals[:, used]
        if len(root) <= 2 * self.rank:
            traces = weights @ (root @ root.T) ** 2 @ weights.T
        else:
            squeezed = np.array([((root[w != 0].T * w[w != 0]) @ root[w != 0]).ravel() for w in weights])
            traces = squeezed @ squeezed.T
        if len(self.groups):
            # Within a block, the squares of V's entries exceed those of the root's part by B (2 V - B).
            within = diagonals[:, self.groups]
            units = np.sqrt(sizes[self.groups])[:, :, None] * np.sqrt(sizes[self.groups])[:, None, :]
            excess = (self.blocks * units) * ((2 * self.within_groups - self.blocks) * units)
            weighted = np.einsum("mgs,gst->mgt", within, excess)
            traces += weighted.reshape(len(within), -1) @ within.reshape(len(within), -1).T
        return traces

    @cached_property
    def within_groups(self) -> Floats:
        """The whole matrix's entries where B has its blocks."""
        rows, columns = np.broadcast_arrays(self.groups[:, :, None], self.groups[:, None, :])
        return self.entries(rows.ravel(), columns.ravel()).reshape(self.blocks.shape)

    def scaled(self, factor: float) -> "Inverse":
        return replace(self, root=self.root * np.sqrt(factor), blocks=self.blocks * factor)

    def transformed(self, matrix: sparse.csr_array) -> "Inverse":
        """T V Tᵀ, for a T that treats every group alike, and mixes none with other variables."""
        blocks = self.blocks
        if len(self.groups):
            within = matrix[self.groups[0]][:, self.groups[0]].toarray()
            blocks = np.einsum("as,gst,bt->gab", within, blocks, within, optimize=len(within) > 2)
        if self.lift is None:
            return Inverse(matrix @ self.root, self.groups, blocks)
        moved = Inverse(self.root, self.groups, blocks, matrix @ self.lift)
        vars(moved)["_unlifted"] = self._unlifted  # It is the same for both, and costly.
        return moved

    def plus(self, other: "Inverse") -> "Inverse":
        """The sum with one that has the same groups, or none."""
        blocks = self.blocks + other.blocks if len(other.groups) else self.blocks
        if self.lift is None:
            return Inverse(np.hstack([self.root, other.root_rows()]), self.groups, blocks)
        lift = sparse.csr_array(other.root) if other.lift is None else other.lift
        root = np.eye(other.rank) if other.lift is None else other.root
        roots = sparse.block_diag([self.root, root]).toarray()
        return Inverse(roots, self.groups, blocks, sparse.hstack([self.lift, lift], format="csr"))

    def _lifted(self, values: Floats) -> Floats:
        return values if self.lift is None else self.lift @ values

    @cached_property
    def _unlifted(self) -> Floats:
        if not (self.root.shape[0] == self.rank and linalg.bandwidth(self.root)[0] == 0):
            return self.root @ self.root.T
        upper = linalg.lapack.dlauum(self.root)[0]  # A triangle's square takes a third of the work.
        square = upper + upper.T
        np.fill_diagonal(square, upper.diagonal())
        return square

    @cached_property
    def _places(self) -> tuple[Ints, Ints]:
        """Each variable's group, or -1, and its slot there."""
        group, slot = np.full(self.size, -1), np.zeros(self.size, np.intp)
        group[self.groups], slot[self.groups] = np.indices(self.groups.shape)
        return group, slot
