"""Passes over the blocks. The solver sees nothing of the data but these sums."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nllfit.blocks import InMemory
from nllfit.families.likelihood import BLOCK_ROWS, derivatives, pairs
from nllfit.families.maths import Array
from nllfit.formula.pieces import cross, for_products
from nllfit.methods.additive.blocks import Block
from nllfit.methods.additive.layout import Layout
from nllfit.optimize.curvature import Curvature, Inverse
from nllfit.plumbing.progress import report

Products: TypeAlias = dict[tuple[int, int, int, int], Array]
"""Sums of Xᵀ W X by pair of pieces, under (predictor, piece, predictor, piece)."""
PairWeights: TypeAlias = Iterable[tuple[tuple[int, int], Array]]
"""For some pairs of predictors, a weight for each row."""


class Sums(NamedTuple):
    nll: float
    """Without the terms that hold no parameter."""
    gradient: Array
    curvature: Curvature | None
    wall: float


@dataclass
class Rows:
    """The functions that it maps close over no `Rows`, since they may be sent to where the blocks are."""

    blocks: Any
    """`Blocks` of `Block`. Those of a subsample are always `InMemory`, which is a list."""
    layout: Layout
    count: int
    glimpse: Block
    """The first rows, in memory. They show the family, and the pieces that every block is made of."""
    walls: Array = None
    is_kinked: bool = False
    rounding: float = 0.0
    passes: int = 0

    @staticmethod
    def of(blocks: Sequence[Block], layout: Layout) -> "Rows":
        return Rows(InMemory(blocks), layout, sum(map(len, blocks)), blocks[0])

    def __len__(self) -> int:
        return self.count

    def transform(self, function: Callable[[Block], Block]) -> None:
        self.blocks, self.glimpse = self.blocks.map(function).keep(), function(self.glimpse)

    def sums(self, coefficients: Array, with_curvature: bool, *, walls: bool = True) -> Sums:
        layout, limits, rounding = self.layout, self.walls if walls else None, self.rounding
        second = with_curvature or len(layout.places) <= 3 or len(self) < 3 * BLOCK_ROWS

        def in_block(block: Block) -> tuple[Array, Products]:
            raw = layout.raw(block.matrices, coefficients)
            nll, gradient, hessian, wall = derivatives(block.family, raw, block.terms, limits, rounding, second)
            totals = np.concatenate([[nll.sum(), wall], layout.transposed_times(block.matrices, gradient)])
            if not (with_curvature and np.isfinite(totals[0])):
                return totals, {}
            return totals, _products(layout, block, zip(pairs(len(raw)), hessian, strict=True))

        self.passes += 1
        report(f"pass {self.passes} over {len(self):,} rows")
        totals, products = self.blocks.total(in_block)
        curvature = self._assemble(products) if with_curvature else None
        finite = np.isfinite(totals).all() and (curvature is None or np.isfinite(curvature.core).all())
        return Sums(totals[0] if finite else np.inf, totals[2:], curvature, totals[1])

    def weighted_products(self, weights: Callable[[Block], PairWeights]) -> Curvature:
        """Xᵀ W X over all the predictors."""
        layout = self.layout
        return self._assemble(self.blocks.total(lambda block: _products(layout, block, weights(block))))

    def gram(self) -> Curvature:
        """Each predictor's own Xᵀ X, with frequency weights."""
        predictors = range(len(self.layout.places))
        return self.weighted_products(lambda block: [((a, a), block.observed.weights) for a in predictors])

    def largest_changes(self, steps: Array) -> Array:
        """The most that each predictor changes in any row, under a step or under each column of several."""
        layout = self.layout
        return self.blocks.total(lambda block: np.abs(layout.changes(block.matrices, steps)).max(axis=1), np.maximum)

    def log_determinant_slope(self, coefficients: Array, location: Inverse, steps: Array) -> tuple[Array, Array]:
        """The gradient of ½ log det H, where `location` inverts H, the Hessian in the location's coefficients.

        Gives it for the coefficients, and for a common shift of each predictor. `steps` are as in `third_derivatives`.
        """
        layout = self.layout
        within = [(place, a, b) for place, (a, b) in enumerate(pairs(len(steps))) if b < layout.locations]

        def slope(block: Block) -> Array:
            lines = np.zeros((len(steps), len(block)))
            leverage = layout.covariances(block.matrices, location.root, location.diagonal, layout.locations)
            for j, third in third_derivatives(layout, block, coefficients, steps):
                lines[j] = sum(leverage[:, a, b] * third[place] / (1 + (a == b)) for place, a, b in within)
            return np.r_[layout.transposed_times(block.matrices, lines), lines.sum(axis=1)]

        slopes = self.blocks.total(slope)
        return slopes[: layout.size], slopes[layout.size :]

    def _assemble(self, products: Products) -> Curvature:
        layout, run = self.layout, self.layout.run
        length = run.stop - run.start
        core, border, diagonal = (
            np.zeros((layout.core_size,) * 2),
            np.zeros((length, layout.core_size)),
            np.zeros(length),
        )

        def place(predictor: int, piece: int) -> Array | None:
            """A piece's columns in the core, or None if they are the run."""
            columns = (
                self.glimpse.matrices[layout.parameters[predictor]].columns[piece] + layout.places[predictor].start
            )
            return None if length and columns[0] == run.start else columns - length * (columns >= run.stop)

        for key, product in products.items():
            rows, columns = place(*key[:2]), place(*key[2:])
            if rows is None and columns is None:
                diagonal = product
            elif product.ndim == 1 and rows is None:
                border[np.arange(length), columns] = product
            elif rows is None or columns is None:
                border[:, columns if rows is None else rows] = product if rows is None else product.T
            elif product.ndim == 1:
                core[rows, columns] = core[columns, rows] = product
            else:
                core[columns[:, None], rows], core[rows[:, None], columns] = product.T, product
        return Curvature(core, run, diagonal, border)


def third_derivatives(layout: Layout, block: Block, coefficients: Array, steps: Array) -> Iterator[tuple[int, Array]]:
    """How the rows' second derivatives change along each predictor whose step is not 0.

    They are central differences over those steps, which spares a second, larger kernel its compilation.
    """
    raw = layout.raw(block.matrices, coefficients)
    for j in np.flatnonzero(steps):
        shift = (steps * (np.arange(len(steps)) == j))[:, None]
        above, below = (derivatives(block.family, raw + s, block.terms).hessian for s in (shift, -shift))
        third = (above - below) / (2 * steps[j])
        third[~np.isfinite(third)] = 0  # A step may cross the edge of a moving support.
        yield int(j), third


def _products(layout: Layout, block: Block, weights: PairWeights) -> Products:
    often = len(layout.places) > 2
    pieces = [[for_products(piece, often) for piece in matrix.pieces] for matrix in block.matrices]
    return {
        (a, i, b, j): cross(left, row_weights, right)
        for (a, b), row_weights in weights
        for i, left in enumerate(pieces[layout.parameters[a]])
        for j, right in enumerate(pieces[layout.parameters[b]])
        if a != b or j >= i
    }
