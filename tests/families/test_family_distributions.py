"""Every family's density, tails, quantiles, moments, mode, CRPS and samples agree with one another."""

import pickle

import numpy as np
import pytest
from family_cases import CASES, cells
from numpy.testing import assert_allclose, assert_array_equal

import nllfit as nf
from nllfit.families import get_family
from nllfit.families.numerics.crps import integrate_crps

pytestmark = pytest.mark.parametrize(("family", "params"), CASES)

LEVELS = np.array([1e-9, 1e-4, 0.02, 0.3, 0.5, 0.77, 0.99, 1 - 1e-6])


def test_the_density_adds_up_to_both_tails(family, params):
    predicted = nf.distribution(family, **params)
    edges, _, masses = cells(predicted)
    masses = masses.sum(axis=1)
    assert masses.sum() == pytest.approx(1, abs=1e-7)
    assert_allclose(predicted.cdf(edges), masses.cumsum(), atol=1e-7)
    assert_allclose(predicted.cdf(edges) + predicted.sf(edges), 1, rtol=1e-12)


def test_a_quantile_is_the_least_y_that_reaches_its_level(family, params):
    predicted = nf.distribution(family, **params)
    y, support = predicted.quantile(LEVELS), family.support
    if support.discrete:
        assert (predicted.cdf(y) >= LEVELS).all()
        assert (predicted.cdf(y[y > 0] - 1) < LEVELS[y > 0]).all()
        assert_array_equal(predicted.quantile(predicted.cdf(y[1:4])), y[1:4])
        return
    at_mass = np.zeros(len(y), bool)
    if support.closed:
        mass = predicted.cdf(0)
        at_mass = mass >= LEVELS
        assert (y[at_mass] == 0).all() and predicted.quantile(mass) == 0 < predicted.quantile(mass + 1e-3 * (1 - mass))
    if support.upper in support.point_masses:
        at_top = 1 - predicted.pdf(support.upper) < LEVELS
        assert (y[at_top] == support.upper).all()
        at_mass |= at_top
    assert_allclose(predicted.cdf(y)[~at_mass], LEVELS[~at_mass], rtol=1e-6)
    assert_allclose(predicted.sf(y)[~at_mass], 1 - LEVELS[~at_mass], rtol=1e-6)


def test_moments_match_quadrature_or_diverge(family, params):
    predicted = nf.distribution(family, **params)
    _, points, masses = cells(predicted)
    mean = (masses * points).sum()
    scale = (masses * np.abs(points - mean)).sum()
    for ours, terms, slack in [
        (predicted.mean()[0], masses * points, 1e-6 * scale),
        (predicted.variance()[0], masses * (points - mean) ** 2, 0),
    ]:
        # What the last few cells add shows whether the integral has settled.
        unsettled = (
            not (family.support.discrete or len(family.support.point_masses) == 2)
            and np.abs(terms[-40:]).sum() > 1e-6 * np.abs(terms).sum()
        )
        if unsettled:
            assert not ours < terms.sum()
        elif np.isfinite(ours) or not family.name.startswith(
            "bc"
        ):  # Its moments can diverge where no float has any mass.
            assert ours == pytest.approx(terms.sum(), rel=1e-5, abs=slack)


def test_no_value_is_likelier_than_the_mode(family, params):
    predicted = nf.distribution(family, **params)
    mode, support = predicted.mode()[0], family.support
    if support.closed and not support.discrete and predicted.cdf(0) > 1e-11:
        assert mode == max(support.point_masses, key=predicted.pdf)
        return
    points = cells(predicted)[1].ravel()
    points = (
        points[predicted.cdf(points) > 0.003] if family.name.startswith("bc") else points
    )  # It can have a spike at 0.
    heights = predicted.logpdf(points)
    if mode in predicted.quantile([0, 1]) and not support.discrete:
        assert heights.max() <= heights[0 if mode <= points[0] else -1] + 1e-9
    else:
        assert predicted.logpdf(mode) >= heights.max() - 1e-7


def test_crps_matches_quadrature(family, params):
    predicted = nf.distribution(family, **params)
    values = predicted.quantile([0.001, 0.4, 0.95])
    if not family.has_classes:
        values = np.append(values, [values[0] - 3 * np.ptp(values) - 1.5, values[2] + 3.3 * np.ptp(values)])
    _, points, masses = cells(predicted, also=values)
    if family.support.discrete:
        levels = masses.cumsum()[:, None] - masses / 2
    else:
        levels = predicted.cdf(points) - family.support.has_mass_at(points) * predicted.pdf(points) / 2
    # Twice the quantile score, averaged over levels. Above y, 1 - level is taken from the upper tail.
    above = 1 - levels if family.support.closed else predicted.sf(points)
    expected = [2 * (masses * np.where(points > y, above, levels) * np.abs(points - y)).sum() for y in values]
    assert_allclose(predicted.crps(values), expected, rtol=2e-5, atol=1e-12 * np.ptp(values))
    if family.name == "mixture":
        return
    # Mixtures and averaged predictions of this family take the general route.
    rows = {name: np.repeat(value, len(values), axis=0) for name, value in predicted.params.items()}
    with np.errstate(all="ignore"):
        assert_allclose(integrate_crps(family, values * 1.0, rows), expected, rtol=2e-3)


def test_samples_follow_the_cdf(family, params):
    predicted = nf.distribution(family, **params)
    draws, y = predicted.sample(4000, seed=1), predicted.quantile(LEVELS[2:-1])
    chances = predicted.cdf(y)
    assert (np.abs((draws <= y).mean(axis=0) - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / 4000)).all()


def test_nothing_lies_outside_the_support(family, params):
    predicted = nf.distribution(family, **params)
    lower, upper = predicted.quantile([0, 1])
    assert predicted.cdf(upper) == 1
    if not family.has_classes:
        outside = [lower - 1, upper + 1]
        assert_array_equal(predicted.pdf(outside), 0)
        assert_array_equal(predicted.cdf(outside), [0, 1])
        assert_array_equal(predicted.crps([-np.inf, np.inf]), np.inf)


def test_a_family_survives_spelling_and_pickling(family, params):
    assert get_family(repr(family)) == family
    predicted = nf.distribution(family, **params)
    assert pickle.loads(pickle.dumps(predicted)).median() == predicted.median()
