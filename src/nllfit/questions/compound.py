"""The cost of each row's claims: a number of them from one model, and the size of each from another."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import fft

from nllfit.errors import InputError
from nllfit.families.distribution import CHUNK, Distribution, chunks
from nllfit.families.support import NON_NEGATIVE
from nllfit.fits import applying
from nllfit.fits.record import Record
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.questions.columns import AskedRows
from nllfit.questions.tabulated import Tabulated, TabulatedCdf
from nllfit.tables.table import Table

MOST_CLAIMS = 1000
"""In one row. With more, a step of the lattice is too long for one claim."""
_STEPS, _LATTICES, _ZOOM = 2048, 3, 24
"""Each lattice covers this fraction of the one before, so that both a long tail and the body have many steps."""
_NEGLECTED = 1e-8
"""The chance, in each model, that lies beyond the largest lattice."""
_TILT = 20.0
"""Damping by e^-20 over a period keeps the transform's tail from wrapping round (Grübel and Hermesmeier, 1999)."""
_AT_ONCE = 32


def of_one_claim(frequency: Record, severity: Record) -> Record:
    """The severity model, for a single claim whatever it was fitted to averages of."""
    support = frequency.family.support
    if not support.discrete or support.lower < 0 or (frequency.family.has_classes and not frequency.family.is_binary):
        raise InputError(f"The frequency model must be of counts, and this one is {frequency.family}.")
    if "mean_of" in frequency.response.parts:
        raise InputError("The frequency model must be of counts, not rates. Fit claims ~ ... + offset(log(exposure)).")
    if severity.family.support.lower < 0 or severity.family.has_classes or severity.response.is_transformed:
        raise InputError(
            "The severity model must be of amounts that are never negative, in their own units, as with gamma or "
            f"lognormal. This one is {severity.family}, of {severity.response.name}."
        )
    parts = {role: code for role, code in severity.response.parts.items() if role != "mean_of"}
    return replace(severity, response=replace(severity.response, parts=parts))


def compound(frequency: Record, severity: Record, data: Any) -> tuple[Distribution, applying.Counts]:
    severity = of_one_claim(frequency, severity)
    table = AskedRows.open([frequency, severity], data, None).held("The distribution of each row's cost")
    (counts, unfamiliar), (sizes, more) = (applying.predict_and_count(each, table) for each in (frequency, severity))
    with np.errstate(invalid="ignore"):
        means = counts.mean() * sizes.mean()
        variances = counts.mean() * sizes.variance() + counts.variance() * sizes.mean() ** 2
    family = Tabulated("compound", NON_NEGATIVE, partial(_curves, frequency, severity, table), means, variances)
    is_known = ~np.isnan(counts.cdf(0) + sizes.cdf(1))
    return _Compound(family, np.where(is_known, np.arange(table.n_rows), np.nan), counts, sizes), unfamiliar | more


class _Compound(Distribution):
    _width = CHUNK // 512  # So that the curves of one chunk of rows stay cached.

    def __init__(self, family: Tabulated, rows: Floats, counts: Distribution, sizes: Distribution) -> None:
        super().__init__(family, {"row": rows})
        self._counts, self._sizes = counts, sizes

    def sample(self, n: int = 1, seed: int | np.random.Generator = 0) -> Floats:
        rng = np.random.default_rng(seed)
        counts = self._counts.sample(n, rng)
        costs = np.where(self._known, 0.0, np.nan) + np.zeros(counts.shape)
        for claim in range(int(np.nanmax(counts, initial=0))):
            is_made = counts > claim
            costs[is_made] += self._sizes.quantile(np.where(is_made, rng.random(counts.shape), np.nan))[is_made]
        return costs


def _curves(frequency: Record, severity: Record, table: Table, rows: Ints) -> list[TabulatedCdf]:
    return [curve for some in chunks(rows, _AT_ONCE) for curve in _of_rows(frequency, severity, table.take(some))]


def _of_rows(frequency: Record, severity: Record, table: Table) -> list[TabulatedCdf]:
    """The sum's transform is the count's generating function at the size's transform, with sizes rounded to steps."""
    counts, sizes = applying.predict(frequency, table), applying.predict(severity, table)
    most = counts.quantile(1 - _NEGLECTED)
    if most.max() > MOST_CLAIMS:
        raise InputError(
            f"In {table.place(int(most.argmax()))} there may be over {MOST_CLAIMS:,} claims. For the distribution of "
            "such a row's cost, use total(row, severity=...)."
        )
    chances = counts.pdf(np.arange(most.max() + 1)[:, None])
    typical, extreme = sizes.quantiles([0.9, 1 - _NEGLECTED]).T
    tops = extreme + most * np.fmin(np.fmax(sizes.mean(), typical), extreme)
    tilt, knots, below = np.exp(-_TILT * np.arange(_STEPS) / (2 * _STEPS))[:, None], [], []
    for lattice in reversed(range(_LATTICES)):
        edges = (np.arange(_STEPS)[:, None] + 0.5) * tops / _ZOOM**lattice / _STEPS
        transform = fft.rfft(np.diff(sizes.cdf(edges), axis=0, prepend=0) * tilt, 2 * _STEPS, axis=0)
        masses = fft.irfft(np.polynomial.polynomial.polyval(transform, chances, tensor=False), axis=0)[:_STEPS] / tilt
        unseen = slice(0 if lattice == _LATTICES - 1 else _STEPS // _ZOOM + 1, None)
        knots.append(edges[unseen])
        below.append(masses.cumsum(axis=0)[unseen])
    nothing = np.polynomial.polynomial.polyval(sizes.cdf(0), chances, tensor=False)
    y = np.vstack([0 * tops, *knots, tops])
    cdf = np.maximum.accumulate(np.vstack([nothing, *below, np.ones(len(tops))]).clip(0, 1))
    return [TabulatedCdf(*pair) for pair in zip(y.T.copy(), cdf.T.copy(), strict=True)]
