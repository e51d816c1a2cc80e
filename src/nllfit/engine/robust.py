"""Sandwich covariances, V (Σ s sᵀ) V over scores s, for when the family is wrong or a cluster's rows are alike."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from nllfit.engine.blocks import Block
from nllfit.engine.objective import Optimum
from nllfit.engine.products import PairWeights
from nllfit.engine.rows import Rows
from nllfit.errors import InputError
from nllfit.families.likelihood import UNEASED, pairs
from nllfit.formula.pieces import Coded
from nllfit.optimize.hessian import Factorisation
from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.arrays import Floats, Ints


class Sandwich(NamedTuple):
    covariance: Inverse
    """HC0, or its clustered form."""
    inflation: float
    """The small-sample factor on that covariance, as Stata has it (Cameron and Miller, J. Human Resources 2015)."""
    degrees: float


class Sampling(NamedTuple):
    """What the sandwich takes as independent: rows, or else so many clusters."""

    total_weight: float
    cluster_count: int | None


def sandwich(optimum: Optimum, sampling: Sampling) -> Sandwich:
    meat = score_squares(optimum.objective.rows, optimum.point.x, sampling)
    return sandwich_of(meat, optimum.precision, optimum.factorisation, optimum.location_edf, sampling)


def score_squares(rows: Rows, x: Floats, sampling: Sampling) -> Floats:
    return _row_meat(rows, x) if sampling.cluster_count is None else _cluster_meat(rows, x, sampling.cluster_count)


def sandwich_of(
    meat: Floats, precision: Floats, bread: Factorisation, location_edf: float, sampling: Sampling
) -> Sandwich:
    total_weight, cluster_count = sampling
    meat = meat + np.diag(precision)  # A prior's uncertainty is no less real for the likelihood's being wrong.
    scale = np.sqrt(np.where(meat.diagonal() > 0, meat.diagonal(), 1))
    lower, order, rank, _ = lapack.dpstrf(meat / scale / scale[:, None], lower=True)
    root = np.zeros((len(meat), rank))
    root[order - 1] = np.tril(lower)[:, :rank]
    covariance = Inverse(bread.solve(root * scale[:, None]))
    residual_df = max(total_weight - location_edf, 1)
    if cluster_count is None:
        return Sandwich(covariance, max(total_weight / residual_df, 1), residual_df)
    inflation = cluster_count / (cluster_count - 1) * max((total_weight - 1) / residual_df, 1)
    return Sandwich(covariance, inflation, cluster_count - 1)


def _row_meat(rows: Rows, x: Floats) -> Floats:
    layout = rows.layout

    def score_products(block: Block) -> PairWeights:
        scores = block.derivatives(layout, x, UNEASED).gradient
        return [((a, b), scores[a] * scores[b] / block.observed.weights) for a, b in pairs(len(scores))]

    return rows.weighted_products(x, score_products).dense()


def _cluster_meat(rows: Rows, x: Floats, count: int) -> Floats:
    if count < 2:
        raise InputError("Cluster-robust errors need at least two clusters.")
    layout = rows.layout

    def cluster_scores(block: Block) -> tuple[Ints, Floats]:
        """The clusters in a block, and the sum of the scores in each."""
        assert block.clusters is not None
        present, codes = np.unique(block.clusters, return_inverse=True)
        sums, jacobian = np.zeros((len(present), layout.size)), block.jacobian(x)
        scores = block.derivatives(layout, x, UNEASED).gradient
        for line, index, at in zip(scores, layout.designs, layout.places, strict=True):
            sums[:, at] += jacobian[index].cross(line, Coded(codes, len(present))).T
        return present, sums

    def merge(total: tuple[Ints, Floats], more: tuple[Ints, Floats]) -> tuple[Ints, Floats]:
        present, sums = total
        if len(present) < count:
            sums = np.zeros((count, layout.size))
            sums[present] = total[1]
        sums[more[0]] += more[1]
        return np.arange(count), sums

    _, sums = rows.blocks.total(cluster_scores, merge)
    return sums.T @ sums
