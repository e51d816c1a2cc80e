"""From the covariance V of the coefficients to that of each row's linear predictors, X V Xᵀ."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement, product

import numpy as np

from nllfit.engine.layout import Layout
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import Coded
from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.arrays import Floats, Ints

_CACHED_NUMBERS = 200_000


def row_covariances(layout: Layout, matrices: Sequence[Matrix], inverse: Inverse, count: int | None = None) -> Floats:
    """(rows, k, k), or among only the first `count` linear predictors."""
    designs = [matrices[index] for index in layout.designs[:count]]
    places, n_rows = layout.places[:count], matrices[0].n_rows
    if inverse.lift is not None:
        covariances = _from_columns(designs, places, inverse, n_rows)
        return covariances + _between_factors(designs, places, inverse.entries, n_rows)
    covariances = _from_root(designs, places, inverse.root, n_rows)
    if len(inverse.groups):
        covariances += _between_factors(designs, places, inverse.block_entries, n_rows, same_codes_only=True)
    return covariances


def _from_root(designs: list[Matrix], places: list[slice], root: Floats, n_rows: int) -> Floats:
    covariances = np.empty((n_rows, len(designs), len(designs)))
    step = max(_CACHED_NUMBERS // max(root.shape[1], 1), len(root))
    for first in range(0, n_rows, step):
        rows = slice(first, first + step)
        some = [matrix[rows] for matrix in designs] if step < n_rows else designs
        roots = [matrix.times(root[at]) for matrix, at in zip(some, places, strict=True)]
        for a, b in combinations_with_replacement(range(len(roots)), 2):
            covariances[rows, a, b] = covariances[rows, b, a] = np.einsum("ij,ij->i", roots[a], roots[b])
    return covariances


def _from_columns(designs: list[Matrix], places: list[slice], inverse: Inverse, n_rows: int) -> Floats:
    """The terms in which either side is not a factor. Those columns are few, so V's are written out for them."""
    covariances = np.zeros((n_rows, len(designs), len(designs)))
    is_coded = np.zeros(inverse.size, bool)
    for matrix, at in zip(designs, places, strict=True):
        for j in matrix.factors():
            is_coded[at.start + matrix.columns[j]] = True
    for a, (matrix, at) in enumerate(zip(designs, places, strict=True)):
        plain = np.flatnonzero(~is_coded[at])
        units = np.zeros((inverse.size, len(plain)))
        units[at.start + plain, np.arange(len(plain))] = 1
        # Each term is added on both sides of the diagonal, so those that come round twice are halved.
        columns, values = inverse.times(units) * np.where(is_coded, 1, 0.5)[:, None], matrix.dense(plain)
        for b, (other, other_at) in enumerate(zip(designs, places, strict=True)):
            terms = np.einsum("ij,ij->i", values, other.times(columns[other_at]))
            covariances[:, a, b] += terms
            covariances[:, b, a] += terms
    return covariances


def _between_factors(
    designs: list[Matrix],
    places: list[slice],
    entries: Callable[[Ints, Ints], Floats],
    n_rows: int,
    same_codes_only: bool = False,
) -> Floats:
    """The terms in which both sides are factors: one entry of V for each row and pair."""
    factors: list[tuple[int, Coded, Ints]] = [
        (a, piece, at.start + matrix.columns[j])
        for a, (matrix, at) in enumerate(zip(designs, places, strict=True))
        for j, piece in matrix.factors().items()
    ]
    covariances = np.zeros((n_rows, len(designs), len(designs)))
    for (i, (a, left, left_columns)), (j, (b, right, right_columns)) in product(enumerate(factors), repeat=2):
        if j < i or (same_codes_only and not left.has_codes_of(right)):
            continue
        if left.has_codes_of(right) and left.width < n_rows:
            selected = entries(left_columns, right_columns)[left.codes.clip(max=left.width - 1)]
        else:
            selected = entries(
                left_columns[left.codes.clip(max=left.width - 1)], right_columns[right.codes.clip(max=right.width - 1)]
            )
        terms = left.scaled(right.scaled(selected)) * ((left.codes < left.width) & (right.codes < right.width))
        covariances[:, a, b] += terms
        if i != j:
            covariances[:, b, a] += terms
    return covariances
