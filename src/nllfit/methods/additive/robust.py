"""Sandwich covariances, which hold when the family is wrong or rows in a cluster are alike."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from nllfit.errors import InputError
from nllfit.families.likelihood import derivatives, pairs
from nllfit.families.maths import Array
from nllfit.formula.pieces import Coded
from nllfit.methods.additive.blocks import Block
from nllfit.methods.additive.solver import Optimum
from nllfit.optimize.curvature import Inverse


class Sandwich(NamedTuple):
    covariance: Inverse
    """HC0, or its clustered form."""
    inflation: float
    """The usual small-sample factor on that covariance."""
    degrees: float


def sandwich(optimum: Optimum, total_weight: float, cluster_count: int | None) -> Sandwich:
    objective, layout, x = optimum.objective, optimum.objective.rows.layout, optimum.evaluated

    def scores(block: Block) -> Array:
        return derivatives(block.family, layout.raw(block.matrices, x), block.terms).gradient

    def row_products(block: Block) -> list[tuple[tuple[int, int], Array]]:
        lines = scores(block)
        return [((a, b), lines[a] * lines[b] / block.observed.weights) for a, b in pairs(len(lines))]

    def cluster_sums(block: Block) -> tuple[Array, Array]:
        """The clusters in a block, and the sum of the gradient in each."""
        present, codes = np.unique(block.clusters, return_inverse=True)
        lines = zip(scores(block), layout.parameters, strict=True)
        return present, np.vstack([block.matrices[i].cross(line, Coded(codes, len(present))) for line, i in lines]).T

    def merge(total: tuple[Array, Array], more: tuple[Array, Array]) -> tuple[Array, Array]:
        present, sums = total
        if len(present) < (count := cluster_count or 0):
            sums = np.zeros((count, layout.size))
            sums[present] = total[1]
        sums[more[0]] += more[1]
        return np.arange(count), sums

    if cluster_count is None:
        meat = objective.rows.weighted_products(row_products).dense()
    elif cluster_count < 2:
        raise InputError("Cluster-robust errors need at least two clusters.")
    else:
        _, sums = objective.rows.blocks.total(cluster_sums, merge)
        meat = sums.T @ sums
    meat += np.diag(objective.precision)  # A prior's doubt is no less real for the likelihood's being wrong.
    scale = np.sqrt(np.where(meat.diagonal() > 0, meat.diagonal(), 1))
    lower, order, rank, _ = lapack.dpstrf(meat / scale / scale[:, None], lower=True)
    root = np.zeros((layout.size, rank))
    root[order - 1] = np.tril(lower)[:, :rank]
    covariance = Inverse(optimum.inverse.times(root * scale[:, None]), np.zeros(layout.size))

    used = (objective.free - objective.precision * optimum.inverse.variances())[layout.is_location].sum()
    residual = max(total_weight - used, 1)
    if cluster_count is None:
        return Sandwich(covariance, max(total_weight / residual, 1), residual)
    return Sandwich(
        covariance, cluster_count / (cluster_count - 1) * max((total_weight - 1) / residual, 1), cluster_count - 1
    )
