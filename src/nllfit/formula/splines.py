"""Cubic splines of one variable, in a basis where the roughness penalty is diagonal."""

from dataclasses import dataclass

import numpy as np

from nllfit.formula.pieces import Array
from nllfit.plumbing.schema import stored

_SAMPLED_VALUES, _KEPT_VALUES = 2**17, 4096
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(4)


@stored("formula.spline", "knots table roughness period wander")
@dataclass(frozen=True)
class Spline:
    """Functions that are cubic between knots, and straight beyond the outer ones unless they are periodic."""

    knots: Array
    table: Array
    """(4 × intervals, functions): the coefficients of 1, u, u², u³, where u runs from 0 to 1 across an interval.

    There is one interval more at each end, in which u carries on along the neighbour's scale.
    """
    roughness: Array
    """The penalty on each function. The first function is the constant."""
    period: float | None = None
    wander: Array | None = None
    """At each end, the prior variance of the curve one interval beyond it, for λ = 1."""

    def wandering(self, x: Array) -> Array:
        """The prior variance, for λ = 1, of how far the curve at x lies from its straight continuation.

        The penalty λ ∫ f″² is the prior under which f″ is white noise (Wahba, JRSS B 1978), so the variance grows with
        the cube of the distance.
        """
        if self.period or self.wander is None:
            return np.zeros(len(x))
        before, after = (self.knots[0] - x) / np.diff(self.knots[:2]), (x - self.knots[-1]) / np.diff(self.knots[-2:])
        return self.wander[0] * before.clip(0, 1e30) ** 3 + self.wander[1] * after.clip(0, 1e30) ** 3

    def locate(self, x: Array, holds_edges: bool = False) -> tuple[Array, Array]:
        """Each value's four rows of `table`, and the powers of u that multiply them."""
        x = x % self.period if self.period else x.clip(self.knots[0], self.knots[-1]) if holds_edges else x
        gaps = np.diff(self.knots)
        interval = np.searchsorted(self.knots, x, side="right").astype(np.int32)
        powers = np.empty((len(x), 4))
        u = (x - np.r_[self.knots[0], self.knots].take(interval)) / np.r_[gaps[0], gaps, gaps[-1]].take(interval)
        inside = np.clip(u, 0, 1)  # Outside, the higher powers have no coefficients, and must not overflow.
        powers[:, 0], powers[:, 1], powers[:, 2] = 1, u, inside * inside
        powers[:, 3] = powers[:, 2] * inside
        return (4 * interval).repeat(4).reshape(-1, 4) + np.arange(4, dtype=np.int32), powers


def some_distinct(*parts: Array) -> Array:
    """The distinct values. Of very many: the two ends, and a sample that does not depend on how they came in parts."""
    values = np.unique(np.concatenate(parts) + 0.0)  # The sum makes one value of -0.0 and 0.0.
    if len(values) <= _SAMPLED_VALUES:
        return values
    hashes = values.view(np.uint64)
    for _ in range(2):
        hashes = (hashes ^ hashes >> 32) * np.uint64(0x9E3779B97F4A7C15)
    hashes[[0, -1]] = 0
    return values[hashes < np.partition(hashes, _SAMPLED_VALUES)[_SAMPLED_VALUES]]


def evenly_thinned(values: Array) -> Array:
    if len(values) <= _KEPT_VALUES:
        return values
    return values[np.ceil(np.linspace(0, len(values) - 1, _KEPT_VALUES)).astype(np.intp)]


def place_knots(values: Array, count: int) -> Array:
    """Half way between even in rank and even in value, so that both a crowded centre and a long tail get knots."""
    if len(values) <= count:
        return values
    marks = np.quantile(values, np.linspace(0, 1, 21))
    centre, scale, tenths = marks[10], marks[15] - marks[5], marks[2:] - marks[:-2]
    if 14 * tenths.min() < scale:  # A skewed input has its detail where the values crowd.
        centre, scale = marks[tenths.argmin() + 1], tenths.min()
    stretched = np.arcsinh((values - centre) / scale)
    # An empty stretch, such as the way out to an outlier, needs no knots.
    stretched = np.r_[0, np.minimum(np.diff(stretched), 0.3).cumsum()]
    position = np.linspace(0, 1, len(values)) + stretched / stretched[-1]
    return values[
        np.unique(np.interp(np.linspace(0, 2, count), position, np.arange(len(values))).round().astype(np.intp))
    ]


def make_spline(knots: Array, period: float | None = None) -> Spline:
    """The natural, or periodic, cubic splines on these knots, ordered from the smoothest to the roughest.

    A spline is fixed by its second derivative at the knots, so the basis is built by integrating those twice. It is
    then rotated until it is orthonormal over the intervals and the penalty ∫ f″² is diagonal (Demmler and Reinsch).
    """
    gaps = np.diff(knots) / np.median(np.diff(knots))
    if period:
        hats = np.eye(len(gaps))[np.r_[: len(gaps), 0]]
        curvatures = hats[:, 1:] - hats[:, :1]  # With even knots these integrate to 0, so the slope comes round too.
    else:
        curvatures = np.eye(len(knots))[:, 1:-1]
    left, right = curvatures[:-1], curvatures[1:]
    # Where knots are unusually dense or sparse, as under a skewed input, curvature is judged on their own scale.
    judged_gaps = np.clip(gaps, 0.7, 3)
    lengths = (gaps * (gaps / judged_gaps) ** 3)[:, None]
    penalty = (left.T @ (lengths * (2 * left + right)) + right.T @ (lengths * (left + 2 * right))) / 6

    h = gaps[:, None]
    slopes = np.cumsum(np.vstack([0 * left[:1], h * (left + right) / 2]), axis=0)
    heights = np.cumsum(np.vstack([0 * left[:1], h * slopes[:-1] + h**2 * (2 * left + right) / 6]), axis=0)
    curved = np.stack([heights[:-1], h * slopes[:-1], h**2 * left / 2, h**2 * (right - left) / 6], axis=1)
    straight = np.zeros((len(gaps), 4, 2))
    straight[:, 0, 0], straight[:, 0, 1], straight[:, 1, 1] = 1, np.cumsum(gaps) - gaps, gaps
    if period:
        curved, straight = curved - straight[:, :, 1:] * heights[-1] / gaps.sum(), straight[:, :, :1]

    quadrature = np.vander((_NODES + 1) / 2, 4, increasing=True) * np.sqrt(_NODE_WEIGHTS / 2 / len(gaps))[:, None]

    def sampled(functions: Array) -> Array:
        return (quadrature @ functions).reshape(4 * len(gaps), functions.shape[2])

    triangle = np.linalg.qr(sampled(straight), mode="r")
    straight = straight @ np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])
    curved = (curved - straight @ (sampled(straight).T @ sampled(curved))) @ np.linalg.inv(
        np.linalg.cholesky(penalty)
    ).T
    _, sizes, rotation = np.linalg.svd(sampled(curved), full_matrices=False)
    sound = sizes > 1e-9 * sizes.max(initial=0)
    cubics = np.concatenate([straight, curved @ rotation[sound].T / sizes[sound]], axis=2)

    before, after = np.zeros((2, 1, *cubics.shape[1:]))
    before[0, :2], after[0, 0], after[0, 1] = cubics[0, :2], cubics[-1].sum(axis=0), np.arange(4) @ cubics[-1]
    table = np.concatenate([before, cubics, after]).reshape(-1, cubics.shape[2])
    roughness = np.r_[np.zeros(straight.shape[2]), (sizes[:1] / sizes[sound]) ** 2]
    return Spline(
        knots, table, roughness, period, judged_gaps[[0, -1]] ** 3 / (3 * sizes[0] ** 2) if len(sizes) else None
    )
