"""Limited means, tail means and hazards."""

import numpy as np
import pytest
from family_cases import CASES, cells
from numpy.testing import assert_allclose
from scipy import stats

import nllfit as nf
from nllfit.families import get_family
from nllfit.families.distribution import Distribution
from nllfit.families.distribution.averaging import average
from nllfit.families.distribution.ensemble import Ensemble
from nllfit.families.wrappers.mean_of import Total

LEVELS = np.array([0.02, 0.6, 0.99])


@pytest.mark.parametrize(("family", "params"), CASES)
def test_they_match_quadrature_and_add_up_to_the_mean(family, params):
    predicted = nf.distribution(family, **params)
    values, mean = predicted.quantile(LEVELS), predicted.mean()[0]
    limits = np.append(values, values[1] + 0.3 * np.ptp(values))
    _, points, masses = cells(predicted, also=limits)
    limited, slack = predicted.limited_mean(limits), 2e-6 * np.ptp(values) + 1e-12
    if np.isnan(mean):
        assert (limited == -np.inf).all() and (predicted.tail_mean(LEVELS) == np.inf).all()
        return
    expected = [limit - (masses * np.maximum(limit - points, 0)).sum() for limit in limits]
    assert_allclose(limited, expected, atol=slack)
    assert_allclose((predicted.tail_mean(LEVELS) - values) * (1 - LEVELS), mean - limited[:3], atol=slack, rtol=1e-6)


def test_far_and_heavy_tails():
    q = np.array([0, 0.5, 1 - 1e-12])
    for xi in (-0.5, 0, 0.99):
        law = nf.distribution("generalized_pareto", sigma=2, xi=xi)
        assert_allclose(law.tail_mean(q), (law.quantile(q) + 2) / (1 - xi), rtol=1e-6)
    assert_allclose(nf.distribution("generalized_pareto", sigma=1, xi=1).limited_mean(1e30), np.log(1e30), rtol=1e-6)
    assert_allclose(nf.distribution("lognormal", mu=0, sigma=6).limited_mean(np.inf), np.exp(18), rtol=1e-6)
    assert_allclose(
        nf.distribution("normal", mu=0, sigma=1).limited_mean([-np.inf, -50, 1e9]), [-np.inf, -50, 0], atol=1e-7
    )
    assert nf.distribution("binomial", p=0.5, trials=4).tail_mean(1) == 4


def test_an_ensemble_and_an_average_mix_their_parts():
    family = get_family("lognormal")
    ensemble = Ensemble(family, np.array([[[0.0, -3.0], [6.0, -1.0]]]), {})
    assert_allclose(ensemble.limited_mean(300), np.mean([each.limited_mean(300) for each in ensemble.members]), 1e-6)
    averaged = average(family, np.array([[1.0, np.log(0.8)]]), np.diag([0.36, 0])[None], {})
    assert_allclose(averaged.tail_mean(0.95), np.exp(1.5) * stats.norm.cdf(1 - stats.norm.ppf(0.95)) / 0.05, rtol=1e-4)


def test_rates_and_numbered_classes_are_in_their_own_units():
    rate = Distribution(Total(get_family("poisson")), {"mu": np.array([0.5]), "count": np.array([4.0])})
    assert_allclose(rate.limited_mean(0.6), stats.poisson(2).expect(lambda k: np.minimum(k / 4, 0.6)))
    classes = nf.distribution("categorical(levels=[10, 30, 20])", p=[[0.5, 0.2, 0.3]])
    assert_allclose([classes.limited_mean(25), classes.tail_mean(0.6), classes.tail_mean(1)], [[16], [25], [30]])


def test_hazards():
    assert_allclose(nf.distribution("weibull", scale=2, shape=3).hazard([-1, 1, 40]), [0, 0.375, 600])
    assert_allclose(nf.distribution("negative_binomial", mu=3, alpha=1).hazard([0, 1, 1.5, 900]), [0.25, 0.25, 0, 0.25])
    assert_allclose(nf.distribution("hurdle(gamma)", mu=2, sigma=1, pi=0.3).hazard([0, 1]), [0.3, 0.5])


def test_bad_arguments_are_refused():
    law = nf.distribution("normal", mu=[0, 1, np.nan], sigma=1)
    assert np.isnan([law.limited_mean(0)[2], law.tail_mean(0.5)[2], law.hazard(0)[2]]).all()
    with pytest.raises(nf.InputError, match="from 0 to 1"):
        law.tail_mean(99)
    with pytest.raises(nf.InputError, match="each of the 3 rows"):
        law.limited_mean([1, 2])
    with pytest.raises(nf.InputError, match="250,000,000"):
        law.sample(10**12)
