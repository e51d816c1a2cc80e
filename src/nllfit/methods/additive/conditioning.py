"""Finding aliased columns, and whitening those that are nearly so."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from nllfit.families.maths import Array
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import Dense
from nllfit.methods.additive.blocks import Block
from nllfit.methods.additive.sums import Rows
from nllfit.optimize.curvature import Curvature

SOUND_PIVOT = 1e-5
"""While earlier columns leave this share of each column's sum of squares, the columns are used as they are."""
_ALIASED_BY_QR = 1e-12
"""Of a column's norm."""
_ALIASED_BY_GRAM = 1e-11
"""Of its sum of squares: all that the Gram matrix can resolve."""
_MOST_FOR_QR = 400


@dataclass(frozen=True)
class Whitening:
    """The solver sees (X - origin) @ transform in place of some of a parameter's columns."""

    parameter: int
    columns: Array
    origin: Array
    """0 unless the first of the columns is the intercept."""
    transform: Array

    def apply(self, block: Block) -> Block:
        matrix = block.matrices[self.parameter]
        others = [i for i, columns in enumerate(matrix.columns) if columns[0] not in self.columns]
        whitened = Dense((self.transform.T @ (matrix.dense(self.columns) - self.origin).T).T)
        pieces, columns = (
            [whitened, *(matrix.pieces[i] for i in others)],
            [self.columns, *(matrix.columns[i] for i in others)],
        )
        matrices = list(block.matrices)
        matrices[self.parameter] = replace(matrix, pieces=pieces, columns=columns)
        return replace(block, matrices=matrices)

    def to_users(self, coefficients: Array) -> Array:
        """From the solver's coefficients of these columns to those of the user's own."""
        users = self.transform @ coefficients
        users[0] -= self.origin @ users
        return users


def centre(sample: Rows, gram: Curvature, free_intercepts: list[bool]) -> list[Whitening]:
    """Shifts for the dense columns whose origin is so far off that they pass for the intercept."""
    layout, shifts = sample.layout, []
    for parameter, matrix in enumerate(sample.glimpse.matrices):
        if not free_intercepts[parameter]:
            continue
        at, columns = layout.places[layout.parameters.index(parameter)], _columns_of_dense_pieces(matrix)
        sums = sum(block.matrices[parameter].transposed_times(block.observed.weights * 1.0) for block in sample.blocks)
        squares = gram.diagonal()[at]
        if (far := (sums**2 / squares > (1 - SOUND_PIVOT) * squares[0])[columns] & (columns > 0)).any():
            # Taking away a value that the column really holds is exact.
            shifts.append(Whitening(parameter, columns, matrix[:1].dense(columns)[0] * far, np.eye(len(columns))))
    return shifts


def condition(rows: Rows, gram: Curvature, unpenalised: Array, norms: Array) -> tuple[Array, list[Whitening]]:
    """Which coefficients are aliased with earlier ones, and how to whiten the rest. `norms` precede any centring."""
    layout, squares = rows.layout, gram.diagonal()
    aliased, whitenings = unpenalised & (np.sqrt(squares) <= _ALIASED_BY_QR * norms), []
    for parameter, matrix in enumerate(rows.glimpse.matrices):
        places = [at for at, index in zip(layout.places, layout.parameters, strict=True) if index == parameter]
        chosen = np.zeros(layout.size, bool)
        chosen[places[0]] = np.all([unpenalised[at] & ~aliased[at] for at in places], axis=0)
        if gram.inverse(chosen).least_pivot > SOUND_PIVOT:
            continue
        columns = gram.others[chosen[gram.others]] - places[0].start
        pivots = _pivots(gram.eliminated(chosen)[0], squares[places[0]][columns])
        is_dense = np.isin(columns, _columns_of_dense_pieces(matrix))
        # The columns of factors hold no rounding error, so the Gram matrix is enough when only they are in doubt.
        clear = (pivots > SOUND_PIVOT) | (~is_dense & (pivots < _ALIASED_BY_GRAM))
        if clear.all() or chosen[layout.run].any() or (len(columns) > _MOST_FOR_QR and not is_dense.all()):
            dropped = pivots < _ALIASED_BY_GRAM
        else:
            dropped, whitening = _by_qr(rows, parameter, columns, norms[places[0]][columns])
            whitenings += whitening
        for at in places:
            aliased[at.start + columns[dropped]] = True
    return aliased, whitenings


def _columns_of_dense_pieces(matrix: Matrix) -> Array:
    dense = [columns for piece, columns in zip(matrix.pieces, matrix.columns, strict=True) if isinstance(piece, Dense)]
    return np.sort(np.concatenate([np.zeros(0, np.intp), *dense]))


def _pivots(gram: Array, squares: Array) -> Array:
    """The share of each column's sum of squares that earlier columns leave: Cholesky, skipping the aliased."""
    scaled = gram / np.sqrt(np.outer(squares, squares))
    upper, pivots = np.zeros_like(scaled), np.zeros(len(scaled))
    for j in range(len(scaled)):
        row = scaled[j, j:] - upper[:j, j] @ upper[:j, j:]
        pivots[j] = row[0]
        if row[0] >= _ALIASED_BY_GRAM:
            upper[j, j:] = row / np.sqrt(row[0])
    return pivots


def _triangle(matrix: Array) -> Array:
    return np.linalg.qr(matrix, mode="r")


def _by_qr(rows: Rows, parameter: int, columns: Array, uncentred_norms: Array) -> tuple[Array, list[Whitening]]:
    def triangle(block: Block) -> Array:
        return _triangle(block.matrices[parameter].dense(columns) * np.sqrt(block.observed.weights)[:, None])

    factor = rows.blocks.total(triangle, lambda top, bottom: _triangle(np.vstack([top, bottom])))
    dropped, basis = np.zeros(len(columns), bool), np.zeros((len(factor), 0))
    for j, rest in enumerate(factor.T):
        for _ in range(2):  # Gram-Schmidt is exact when done twice.
            rest = rest - basis @ (basis.T @ rest)
        dropped[j] = np.linalg.norm(rest) < _ALIASED_BY_QR * uncentred_norms[j]
        basis = basis if dropped[j] else np.column_stack([basis, rest / np.linalg.norm(rest)])

    first, norms = rows.glimpse.matrices[parameter], np.linalg.norm(factor, axis=0)
    left = np.abs(np.einsum("ij,ij->j", basis, factor[:, ~dropped]))
    if (left / norms[~dropped]).min() ** 2 > SOUND_PIVOT:
        return dropped, []
    # Whitening the dense columns alone usually does it, and keeps factors coded.
    all_pieces = np.sort(np.concatenate([held for held in first.columns if np.isin(held, columns).any()]))
    for replaced in (_columns_of_dense_pieces(first), all_pieces):
        mixed = np.isin(columns, replaced) & ~dropped
        inverse = solve_triangular(_triangle(factor[:, mixed]), np.eye(mixed.sum()))
        whitened = factor / norms
        whitened[:, mixed] = factor[:, mixed] @ inverse
        if np.abs(_triangle(whitened[:, ~dropped]).diagonal()).min() ** 2 > 1e-8:
            break
    within = np.searchsorted(replaced, columns[mixed])
    transform = np.eye(len(replaced))
    transform[np.ix_(within, within)] = inverse
    return dropped, [Whitening(parameter, replaced, np.zeros(len(replaced)), transform)]
