"""Xᵀ W X: its sums over one block by pair of pieces, and the Hessian that their total makes."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from scipy import sparse

from nllfit.engine.layout import Layout
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import cross, for_products
from nllfit.optimize.hessian import Hessian
from nllfit.plumbing.arrays import Floats, Ints

Product: TypeAlias = Floats | sparse.csr_array
"""A vector stands for a diagonal matrix."""
Products: TypeAlias = dict[tuple[int, int, int, int], Product]
"""Under (linear predictor, piece, linear predictor, piece)."""
PairWeights: TypeAlias = Iterable[tuple[tuple[int, int], Floats]]
"""For some pairs of linear predictors, a weight for each row."""


def sum_products(layout: Layout, matrices: Sequence[Matrix], weights: PairWeights) -> Products:
    is_reused = len(layout.places) > 2
    pieces = [[for_products(piece, is_reused) for piece in matrix.pieces] for matrix in matrices]
    return {
        (a, i, b, j): cross(left, row_weights, right)
        for (a, b), row_weights in weights
        for i, left in enumerate(pieces[layout.designs[a]])
        for j, right in enumerate(pieces[layout.designs[b]])
        if a != b or j >= i
    }


def assemble_hessian(layout: Layout, matrices: Sequence[Matrix], products: Products) -> Hessian:
    """`matrices` are those of any block, since all are made of the same pieces."""
    partition = layout.partition
    count, width = partition.groups.shape
    slots = {first: slot for slot, first in enumerate(partition.groups[:1].ravel().tolist())}
    core, blocks = np.zeros((layout.core_size,) * 2), np.zeros((count, width, width))
    borders: list[tuple[int, Ints, Product]] = []

    def place(predictor: int, piece: int) -> int | Ints:
        """A piece's slot in the diagonal blocks, or else its columns in the core."""
        columns = matrices[layout.designs[predictor]].columns[piece] + layout.places[predictor].start
        if columns[0] in slots:
            return slots[columns[0]]
        return np.searchsorted(partition.core, columns) if count else columns

    for key, product in products.items():
        rows, columns, is_mirrored = place(*key[:2]), place(*key[2:]), key[:2] != key[2:]
        if isinstance(rows, int) and isinstance(columns, int):
            blocks[:, rows, columns] = blocks[:, columns, rows] = product
        elif isinstance(rows, int):
            borders.append((rows, np.asarray(columns), product))
        elif isinstance(columns, int):
            borders.append((columns, rows, product.T))
        else:
            values = product if isinstance(product, np.ndarray) else product.toarray()
            across = (rows, columns) if values.ndim == 1 else (rows[:, None], columns)
            core[across] += values
            if is_mirrored:
                core[across[::-1]] += values
    return Hessian(partition, core, blocks, _border(borders, count, width, len(core)))


def _border(parts: list[tuple[int, Ints, Product]], count: int, width: int, core_size: int) -> Product:
    if all(isinstance(product, np.ndarray) for _, _, product in parts):
        border = np.zeros((count, width, core_size))
        for slot, columns, product in parts:
            border[np.arange(count) if product.ndim == 1 else slice(None), slot, columns] = product
        return border.reshape(count * width, core_size)
    cells = [sparse.coo_array(sparse.diags_array(part) if part.ndim == 1 else part) for _, _, part in parts]
    rows = np.concatenate([cell.row * width + slot for cell, (slot, _, _) in zip(cells, parts, strict=True)])
    places = np.concatenate([columns[cell.col] for cell, (_, columns, _) in zip(cells, parts, strict=True)])
    values = np.concatenate([cell.data for cell in cells])
    return sparse.csr_array((values, (rows, places)), (count * width, core_size))
