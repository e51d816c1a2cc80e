"""½ log det H, the term that Laplace's method adds when it integrates coefficients out, and its gradient.

With H = Xᵀ W X + S and V = H⁻¹, its derivative in a row's linear predictor j is ½ Σ (X V Xᵀ)ₐᵦ ∂Wₐᵦ / ∂ηⱼ (Wood, Pya
and Säfken, JASA 2016). The derivatives of W are central differences, which spares a larger kernel its compilation.
"""

from collections.abc import Callable, Iterator

import numpy as np

from nllfit.engine.blocks import Block
from nllfit.engine.layout import Layout
from nllfit.families.base import Family
from nllfit.families.likelihood import UNEASED, Derivatives, Easing, derivatives, pairs
from nllfit.plumbing.arrays import Floats

DIFFERENCE = 3e-5
"""The step, in a linear predictor's units, that balances rounding against truncation."""
_WIDE_DIFFERENCE = 0.1
"""For the expected information, which may be an integral that is good to only a few digits."""
_MOST_ELASTIC = 4.0
"""Twice that for a log scale. The information of a family whose support moves can be infinite."""

RowWeights = Callable[[Family, Derivatives], Floats]
"""W for each row, (pairs, rows)."""


def second_derivatives(family: Family, found: Derivatives) -> Floats:
    return found.hessian


def positive_weights(family: Family, found: Derivatives) -> Floats:
    """Second derivatives in a form that never curves down.

    An outlier's negative curvature can take a determinant to 0, and the evidence with it to infinity. So parameters
    count as independent, and each row's diagonal is raised until it outweighs the rest of its line.
    """
    owners, weights = family.owners, found.hessian.copy()
    places = pairs(len(owners))
    off_diagonal = np.zeros_like(found.gradient)
    for line, (a, b) in zip(weights, places, strict=True):
        if owners[a] != owners[b]:
            line[:] = 0
        elif a != b:
            off_diagonal[[a, b]] += np.abs(line)
    weights[[a == b for a, b in places]] = np.maximum(found.diagonal, off_diagonal)
    return weights


def weight_slopes(
    block: Block, eta: Floats, steps: Floats, weights: RowWeights = second_derivatives, easing: Easing = UNEASED
) -> Iterator[tuple[int, Floats]]:
    """∂W / ∂ηⱼ, (pairs, rows), for each j whose step is not 0."""
    for j in np.flatnonzero(steps):
        shift = (steps * (np.arange(len(steps)) == j))[:, None]
        above, below = (
            weights(block.family, derivatives(block.family, eta + side, block.terms, easing))
            for side in (shift, -shift)
        )
        slopes = (above - below) / (2 * steps[j])
        slopes[~np.isfinite(slopes)] = 0  # A step may cross the edge of a moving support.
        yield int(j), slopes


def row_slopes(covariances: Floats, slopes: Iterator[tuple[int, Floats]], k: int) -> Floats:
    """The gradient in each row's linear predictors, (k, rows). The covariances may be of only the first few."""
    lines = np.zeros((k, len(covariances)))
    within = [(place, a, b) for place, (a, b) in enumerate(pairs(k)) if b < covariances.shape[1]]
    for j, slope in slopes:
        lines[j] = sum(covariances[:, a, b] * slope[place] / (1 + (a == b)) for place, a, b in within)
    return lines


def moved_by_location(layout: Layout) -> int:
    """How many of the linear predictors the location's coefficients can move."""
    return len(layout.places) if layout.is_shared else layout.locations


def information_elasticities(block: Block, eta: Floats, steps: Floats) -> Floats:
    """∂ log Iₐ / ∂ηⱼ, (a, j), for the expected information I of a typical row. It is 0 where the step is."""
    elasticities, typical = np.zeros((len(steps), len(steps))), np.median(eta, axis=1)
    given = {name: np.full(2, np.ceil(np.median(values))) for name, values in block.observed.given.items()}
    for j in np.flatnonzero(steps):
        shift = _WIDE_DIFFERENCE * steps[j] / DIFFERENCE * (np.arange(len(steps)) == j)
        above, below = np.log(block.family.information(np.array([typical + shift, typical - shift]), given))
        elasticities[:, j] = np.nan_to_num((above - below) / (2 * shift[j]), posinf=0, neginf=0)
    return elasticities.clip(-_MOST_ELASTIC, _MOST_ELASTIC)


def expected_row_slopes(covariances: Floats, found: Derivatives, elasticities: Floats) -> Floats:
    """Like `row_slopes`, with each row's W taken to change as the expected information does.

    Where the density is not log-concave, the observed W's own slopes are wild, and can draw a spread anywhere.
    """
    count = covariances.shape[1]
    leverages = np.clip(np.diagonal(covariances, axis1=1, axis2=2).T * found.diagonal[:count], 0, 1)
    return elasticities[:count].T @ leverages / 2
