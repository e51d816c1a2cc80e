"""Passes over the blocks. The engine sees nothing of the data but these sums."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from nllfit.blocks import Blocks, InMemory
from nllfit.engine.blocks import Block
from nllfit.engine.layout import Layout
from nllfit.engine.products import PairWeights, Products, assemble_hessian, sum_products
from nllfit.families.base import Family
from nllfit.families.likelihood import BLOCK_ROWS, UNEASED, Derivatives, Easing, pairs
from nllfit.families.observed import Observed
from nllfit.optimize.hessian import Hessian
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.progress import report

Information = Callable[[Derivatives], PairWeights]
"""The W of Xᵀ W X."""


def observed_information(found: Derivatives) -> PairWeights:
    return zip(pairs(len(found.gradient)), found.hessian, strict=True)


class Sums(NamedTuple):
    nll: float
    """With the barriers, and without the terms that hold no parameter. It is infinite where x is illegal."""
    gradient: Floats
    hessian: Hessian | None
    barrier: float
    carried: Any = None
    """What the likelihood would like to start from, when it is next summed nearby."""


class Likelihood(Protocol):
    """That of some rows, or one from which random effects have been integrated out."""

    @property
    def layout(self) -> Layout: ...

    @property
    def easing(self) -> Easing: ...

    def eased(self, easing: Easing) -> Self: ...

    def sums(self, x: Floats, with_hessian: bool, near: Sums | None = None) -> Sums: ...


@dataclass(frozen=True, eq=False)
class Rows:
    """The functions that it maps close over no `Rows`, since they may be sent to where the blocks are."""

    blocks: Blocks[Block]
    layout: Layout
    n_rows: int
    glimpse: Block
    """The first rows, in memory. They show the family, and the pieces that every block is made of."""
    easing: Easing = UNEASED
    information: Information = observed_information
    passes: Iterator[int] = field(default_factory=lambda: count(1))
    """For the progress bar."""

    @staticmethod
    def of(blocks: Sequence[Block], layout: Layout, easing: Easing = UNEASED) -> "Rows":
        return Rows(InMemory(blocks), layout, sum(map(len, blocks)), blocks[0], easing)

    def __len__(self) -> int:
        return self.n_rows

    @property
    def family(self) -> Family:
        return self.glimpse.family

    @property
    def held(self) -> list[Block]:
        """The blocks of rows that are in memory, as a subsample's always are."""
        assert isinstance(self.blocks, InMemory)
        return self.blocks

    @property
    def observed(self) -> Observed:
        return Observed.joined([block.observed for block in self.held])

    def eased(self, easing: Easing) -> Self:
        return replace(self, easing=easing)

    def transformed(self, function: Callable[[Block], Block]) -> "Rows":
        return replace(self, blocks=self.blocks.map(function).keep(), glimpse=function(self.glimpse))

    def log_constant(self) -> float:
        """The terms of the log-likelihood that hold no parameter."""
        return float(self.blocks.total(lambda b: b.observed.weights @ b.observed.log_constants(b.family)))

    def sums(self, x: Floats, with_hessian: bool, near: Sums | None = None) -> Sums:
        layout, easing, information = self.layout, self.easing, self.information
        # A kernel without second derivatives repays its compilation only for many rows of a large family.
        second = with_hessian or len(layout.places) <= 3 or len(self) < 3 * BLOCK_ROWS

        def in_block(block: Block) -> tuple[Floats, Products]:
            jacobian = block.jacobian(x) if with_hessian else []
            found = block.derivatives(layout, x, easing, second)
            totals = np.concatenate([[found.nll.sum(), found.barrier], block.pull_back(layout, x, found.gradient)])
            if not (with_hessian and np.isfinite(totals[0])):
                return totals, {}
            return totals, sum_products(layout, jacobian, information(found))

        report(f"pass {next(self.passes)} over {len(self):,} rows")
        totals, products = self.blocks.total(in_block)
        hessian = assemble_hessian(layout, self.glimpse.jacobian(x), products) if with_hessian else None
        is_finite = np.isfinite(totals).all() and (hessian is None or np.isfinite(hessian.core).all())
        return Sums(totals[0] if is_finite else np.inf, totals[2:], hessian, totals[1])

    def hessian(self, x: Floats) -> Hessian:
        hessian = self.sums(x, True).hessian
        assert hessian is not None
        return hessian

    def weighted_products(self, x: Floats, weights: Callable[[Block], PairWeights]) -> Hessian:
        """Xᵀ W X."""
        layout = self.layout
        products = self.blocks.total(lambda block: sum_products(layout, block.jacobian(x), weights(block)))
        return assemble_hessian(layout, self.glimpse.jacobian(x), products)

    def gram(self) -> Hessian:
        """Of a linear model: each linear predictor's own Xᵀ X, with frequency weights."""
        predictors, anywhere = range(len(self.layout.places)), np.zeros(self.layout.size)
        return self.weighted_products(anywhere, lambda block: [((a, a), block.observed.weights) for a in predictors])

    def largest_changes(self, step: Floats, x: Floats) -> Floats:
        """The most that a step from x changes each linear predictor in any row."""
        layout = self.layout
        return self.blocks.total(lambda b: np.abs(layout.changes(b.jacobian(x), step)).max(axis=1), np.maximum)
