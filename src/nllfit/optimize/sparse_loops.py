"""Two products of sparse matrices with dense results, for which SciPy would do many times the work."""

import numpy as np
from scipy import sparse

from nllfit.plumbing.arrays import Floats, Ints
from nllfit.plumbing.compiling import compiled


def transposed_product(left: sparse.csr_array, right: sparse.csr_array) -> Floats:
    """leftᵀ right."""
    product = np.zeros((left.shape[1], right.shape[1]))
    _add_outer_products(*_arrays(left), *_arrays(right), product)
    return product


def sandwich_entries(outer: sparse.csr_array, inner: Floats, rows: Ints, columns: Ints) -> Floats:
    """Some entries of outer inner outerᵀ."""
    return _sandwich_entries(*_arrays(outer), np.ascontiguousarray(inner), rows, columns)


def _arrays(matrix: sparse.csr_array) -> tuple[Ints, Ints, Floats]:
    """Indices are unsigned, which spares each look-up a test for counting from the end."""
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data


@compiled
def _add_outer_products(
    starts: Ints,
    places: Ints,
    values: Floats,
    other_starts: Ints,
    other_places: Ints,
    other_values: Floats,
    total: Floats,
) -> None:
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            line, value = total[places[i]], values[i]
            for j in range(other_starts[row], other_starts[row + 1]):
                line[other_places[j]] += value * other_values[j]


@compiled
def _sandwich_entries(starts: Ints, places: Ints, values: Floats, inner: Floats, rows: Ints, columns: Ints) -> Floats:
    entries = np.zeros(len(rows))
    for entry in range(len(rows)):
        row, column = rows[entry], columns[entry]
        for j in range(starts[column], starts[column + 1]):
            line, total = inner[places[j]], 0.0
            for i in range(starts[row], starts[row + 1]):
                total += values[i] * line[places[i]]
            entries[entry] += values[j] * total
    return entries
