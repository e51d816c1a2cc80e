"""From an estimate and its standard error to its interval: on which scale, and with how many degrees of freedom."""

from typing import NamedTuple

import numpy as np
from scipy import special

from nllfit.families.links import IDENTITY, LOG, LOGIT, Link
from nllfit.families.maths.special import t_quantile
from nllfit.fits import applying
from nllfit.fits.abilities import HasTerms, has_gradients
from nllfit.fits.quantities import Of, is_parameter
from nllfit.fits.record import Record
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.questions.sums import quantity_at
from nllfit.tables.table import Table

_FAR = 8.0
"""A move of a unitless linear predictor that takes any quantity near the ends of its range."""


class Glimpse(NamedTuple):
    """What a few rows show of a quantity."""

    scale: Link
    """On which its interval is symmetric: the logit for a chance, and the log for what is always positive."""
    degrees: float
    """Of the location's standard errors."""

    @staticmethod
    def of(record: Record, table: Table, of: Of) -> "Glimpse":
        predictor = record.fit.predictor
        family, frame, given = applying.read_inputs(record, table.take(np.arange(min(table.n_rows, 4))))
        degrees = float(np.min(predictor.uncertainty(frame).degrees)) if has_gradients(predictor) else np.inf
        if is_parameter(of):
            domain = next(parameter.domain for parameter in family.parameters if of in parameter.value_labels)
            return Glimpse(_scale_within(domain.lower, domain.upper), degrees)
        located = predictor.locate(family, frame, uncertainty=False)
        location, eta = family.parameters[0], located.centre
        if eta.shape[-1] != len(family.labels) or not location.domain.covers(location.link.range):
            return Glimpse(IDENTITY, degrees)
        move = np.zeros(eta.shape)
        move[..., 0] = _FAR if location.link.unitless else 100 * np.abs(eta[..., 0]).max() + 1
        with np.errstate(all="ignore"):
            low, high = (quantity_at(record, family, given, of, located, eta + side * move) for side in (-1, 1))
        reached = np.r_[low, high]
        if not (reached >= 0).all() or np.allclose(low, high, rtol=1e-6, atol=0):  # If it is unmoved, nothing is shown.
            return Glimpse(IDENTITY, degrees)
        return Glimpse(LOGIT if (reached <= 1).all() else LOG, degrees)


def _scale_within(lower: float, upper: float) -> Link:
    return IDENTITY if lower != 0 else LOGIT if upper == 1 else LOG


def ends(estimates: Floats, errors: Floats, multiples: Floats | float, scale: Link) -> tuple[Floats, Floats]:
    """So many standard errors to each side, on a scale. An estimate that lies at an end of that scale has none."""
    with np.errstate(all="ignore"):
        centre = scale.forward(estimates)
        margin = multiples * errors / scale.slope(centre)
        is_inside = np.isfinite(centre) & np.isfinite(margin)
        lower, upper = (
            np.where(is_inside, scale.inverse(centre + side * margin), estimates + side * multiples * errors)
            for side in (-1, 1)
        )
    return lower, upper


def multiple(level: float, degrees: Floats | float) -> Floats:
    return t_quantile((1 + level) / 2, degrees)


def two_sided(statistics: Floats, degrees: Floats) -> Floats:
    return 2 * special.stdtr(degrees, -np.abs(statistics))


def coefficient_places(record: Record, predictor: HasTerms) -> Ints:
    """Where each row of the coefficient table lies among all the coefficients."""
    table, places = record.fit.tables["coefficients"], {n: j for j, n in enumerate(predictor.names(record.family))}
    return np.array([places[name] for name in zip(table.parameters, table.terms, strict=True)], np.intp)


def degrees_of(record: Record, gradients: Floats, otherwise: float, places: Ints | slice = slice(None)) -> Floats:
    """For each gradient, the harmonic mean of its coefficients' degrees of freedom, weighted by their variances.

    A contrast between groups thus has as few as there are groups, and one within them as many as there are rows.
    The gradients are in the coefficients at `places`.
    """
    predictor, degrees = record.fit.predictor, record.fit.basis.degrees
    if not isinstance(predictor, HasTerms) or degrees is None:
        return np.full(len(gradients), otherwise)
    listed, (variances, ratios) = coefficient_places(record, predictor), np.zeros((2, len(predictor.estimates)))
    variances[listed] = predictor.coefficient_covariance.diagonal[listed]
    with np.errstate(all="ignore"):
        ratios[listed] = np.nan_to_num(variances[listed] / degrees)
        found = (gradients**2 @ variances[places]) / (gradients**2 @ ratios[places])
    return np.where(np.isnan(found), otherwise, found)
