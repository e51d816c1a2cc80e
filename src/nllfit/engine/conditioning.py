"""Finding aliased columns, and whitening those that are nearly so."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from nllfit.engine.blocks import Block
from nllfit.engine.layout import Layout
from nllfit.engine.penalties import Priors
from nllfit.engine.rows import Rows
from nllfit.engine.subsample import with_missed_rows
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import Dense
from nllfit.optimize.hessian import Hessian
from nllfit.plumbing.arrays import Bools, Floats, Ints

SOUND_PIVOT = 1e-5
"""While earlier columns leave this share of each column's sum of squares, the columns are used as they are."""
_ALIASED_BY_QR = 1e-12
"""Of a column's norm."""
_ALIASED_BY_GRAM = 1e-11
"""Of its sum of squares: all that the Gram matrix can resolve."""
_MISSED_BY_SAMPLE = 1e-10
_SOUND_AFTER_WHITENING = 1e-8
_MOST_FOR_QR = 400
"""Columns, where writing out a factor's would be the price."""


@dataclass(frozen=True)
class Whitening:
    """The solver sees (X - origin) @ transform in place of some of a parameter's columns."""

    parameter: int
    columns: Ints
    origin: Floats
    """0 unless the first of the columns is the intercept."""
    transform: Floats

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

    def maps(self, layout: Layout) -> list[sparse.csr_array]:
        """From the solver's coefficients to those of the user's own columns: the transform, and then the shift."""
        shift, maps = np.eye(len(self.columns)), []
        shift[0] -= self.origin
        starts = [at.start for index, at in zip(layout.designs, layout.places, strict=True) if index == self.parameter]
        places = np.add.outer(starts, self.columns).ravel()
        others = np.setdiff1d(np.arange(layout.size), places)
        for matrix in (self.transform, shift):
            cells = sparse.block_diag([sparse.coo_array(matrix)] * len(starts), format="coo")
            rows, columns = np.r_[places[cells.row], others], np.r_[places[cells.col], others]
            maps.append(sparse.csr_array((np.r_[cells.data, np.ones(len(others))], (rows, columns))))
        return maps


@dataclass(frozen=True, eq=False)
class Conditioned:
    """Rows whose columns the solver can safely multiply."""

    rows: Rows
    sample: Rows
    gram: Hessian
    """The sample's."""
    aliased: Bools
    whitenings: list[Whitening]

    @property
    def maps(self) -> list[sparse.csr_array]:
        """Applied in turn, they take the solver's coefficients to the user's."""
        return [matrix for whitening in reversed(self.whitenings) for matrix in whitening.maps(self.rows.layout)]

    @property
    def log_jacobian(self) -> float:
        """The log determinant of those maps."""
        copies = self.rows.layout.designs.count
        return float(sum(np.log(np.abs(w.transform.diagonal())).sum() * copies(w.parameter) for w in self.whitenings))


def condition(rows: Rows, sample: Rows, priors: Priors) -> Conditioned:
    """The Gram matrix is looked at first. Only if that is unsound are columns centred, dropped or whitened."""
    gram, unpenalised, layout = sample.gram(), priors.unpenalised, rows.layout
    # A column with a prior cannot be aliased, but its origin may still be far off.
    if not priors.has_linear and gram.factor(unpenalised).least_pivot > SOUND_PIVOT:
        return Conditioned(rows, sample, gram, np.zeros(layout.size, bool), [])  # Full rank in some rows is enough.
    whole = gram if sample is rows else rows.gram()
    norms = np.sqrt(whole.diagonal())
    shifts = _centre(sample, gram, priors.intercepts & unpenalised)
    rows, sample = _whitened(rows, sample, shifts)
    aliased, rotations = _find_aliased(rows, rows.gram() if shifts else whole, unpenalised, norms)
    rows, sample = _whitened(rows, sample, rotations)
    whitenings, estimable = shifts + rotations, unpenalised & ~aliased
    gram = sample.gram() if whitenings else gram
    # The subsample may have missed the few rows that some column rests on.
    while sample is not rows and gram.factor(estimable).least_pivot < _MISSED_BY_SAMPLE:
        squares = (rows.gram() if whitenings else whole).diagonal()
        eased = gram.plus(_MISSED_BY_SAMPLE * squares).factor(estimable)
        if not (larger := with_missed_rows(sample, rows, eased.inverse)):
            break
        sample, gram = larger, larger.gram()
    return Conditioned(rows, sample, gram, aliased, whitenings)


def _whitened(rows: Rows, sample: Rows, whitenings: list[Whitening]) -> tuple[Rows, Rows]:
    for whitening in whitenings:
        whole = rows.transformed(whitening.apply)
        rows, sample = whole, whole if sample is rows else sample.transformed(whitening.apply)
    return rows, sample


def _centre(sample: Rows, gram: Hessian, free_intercepts: Bools) -> list[Whitening]:
    """Shifts for the dense columns whose origin is so far off that they pass for the intercept."""
    layout, shifts = sample.layout, []
    for parameter, matrix in enumerate(sample.glimpse.matrices):
        at, columns = layout.places[layout.designs.index(parameter)], _columns_of_dense_pieces(matrix)
        if not free_intercepts[at].any():
            continue
        sums = sum(block.matrices[parameter].transposed_times(block.observed.weights * 1.0) for block in sample.held)
        squares = gram.diagonal()[at]
        if (far := (sums**2 / squares > (1 - SOUND_PIVOT) * squares[0])[columns] & (columns > 0)).any():
            # Taking away a value that the column really holds is exact.
            shifts.append(Whitening(parameter, columns, matrix[:1].dense(columns)[0] * far, np.eye(len(columns))))
    return shifts


def _find_aliased(rows: Rows, gram: Hessian, unpenalised: Bools, norms: Floats) -> tuple[Bools, list[Whitening]]:
    """Which coefficients are aliased with earlier ones, and how to whiten the rest. `norms` precede any centring."""
    layout, squares = rows.layout, gram.diagonal()
    aliased, whitenings = unpenalised & (np.sqrt(squares) <= _ALIASED_BY_QR * norms), []
    for parameter, matrix in enumerate(rows.glimpse.matrices):
        places = [at for at, index in zip(layout.places, layout.designs, strict=True) if index == parameter]
        chosen = np.zeros(layout.size, bool)
        chosen[places[0]] = np.all([unpenalised[at] & ~aliased[at] for at in places], axis=0)
        if gram.factor(chosen).least_pivot > SOUND_PIVOT:
            continue
        columns = layout.partition.core[chosen[layout.partition.core]] - places[0].start
        pivots = _pivots(gram.eliminate(chosen).schur, squares[places[0]][columns])
        is_dense = np.isin(columns, _columns_of_dense_pieces(matrix))
        # The columns of factors hold no rounding error, so the Gram matrix is enough when only they are in uncertainty.
        clear = (pivots > SOUND_PIVOT) | (~is_dense & (pivots < _ALIASED_BY_GRAM))
        if clear.all() or chosen[layout.partition.groups].any() or (len(columns) > _MOST_FOR_QR and not is_dense.all()):
            dropped = pivots < _ALIASED_BY_GRAM
        else:
            dropped, whitening = _by_qr(rows, parameter, columns, norms[places[0]][columns])
            whitenings += whitening
        for at in places:
            aliased[at.start + columns[dropped]] = True
    return aliased, whitenings


def _columns_of_dense_pieces(matrix: Matrix) -> Ints:
    dense = [columns for piece, columns in zip(matrix.pieces, matrix.columns, strict=True) if isinstance(piece, Dense)]
    return np.sort(np.concatenate([np.zeros(0, np.intp), *dense]))


def _pivots(gram: Floats, squares: Floats) -> Floats:
    """The share of each column's sum of squares that earlier columns leave: Cholesky, skipping the aliased."""
    scaled = gram / np.sqrt(np.outer(squares, squares))
    upper, pivots = np.zeros_like(scaled), np.zeros(len(scaled))
    for j in range(len(scaled)):
        row = scaled[j, j:] - upper[:j, j] @ upper[:j, j:]
        pivots[j] = row[0]
        if row[0] >= _ALIASED_BY_GRAM:
            upper[j, j:] = row / np.sqrt(row[0])
    return pivots


def _triangle(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _by_qr(rows: Rows, parameter: int, columns: Ints, uncentred_norms: Floats) -> tuple[Bools, list[Whitening]]:
    def triangle(block: Block) -> Floats:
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
        if np.abs(_triangle(whitened[:, ~dropped]).diagonal()).min() ** 2 > _SOUND_AFTER_WHITENING:
            break
    within = np.searchsorted(replaced, columns[mixed])
    transform = np.eye(len(replaced))
    transform[np.ix_(within, within)] = inverse
    return dropped, [Whitening(parameter, replaced, np.zeros(len(replaced)), transform)]
