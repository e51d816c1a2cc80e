"""Quantiles and CRPS of mixed distributions, against sums and integrals of SciPy's CDFs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import nllfit as nf
from nllfit.families import get_family
from nllfit.families.distribution.ensemble import Ensemble

SCIPY = {
    "normal": lambda mu, sigma: stats.norm(mu, sigma),
    "laplace": lambda mu, sigma: stats.laplace(mu, sigma),
    "student_t": lambda mu, sigma, nu: stats.t(nu, mu, sigma),
    "gamma": lambda mu, sigma: stats.gamma(sigma**-2, scale=mu * sigma**2),
    "beta": lambda mu, phi: stats.beta(mu * phi, (1 - mu) * phi),
    "poisson": lambda mu: stats.poisson(mu),
    "negative_binomial": lambda mu, alpha: stats.nbinom(1 / alpha, 1 / (1 + alpha * mu)),
    "beta_binomial": lambda mu, phi, trials: stats.betabinom(trials, mu * phi, (1 - mu) * phi),
    "binomial": lambda p, trials: stats.binom(trials, p),
}
LEVELS = np.array([1e-6, 0.05, 0.4, 0.9, 0.999])


def ensemble(name, centre, disagreement):
    """Three members, and the CDF of their mixture."""
    family = get_family(name)
    given = dict.fromkeys(family.given, np.array([900.0]))
    raw = np.random.default_rng(0).normal(centre, [disagreement] + [0.1] * (len(centre) - 1), (1, 3, len(centre)))
    predicted = Ensemble(family, raw, given)
    members = SCIPY[name](**predicted.params)
    return predicted, lambda y: (members.pmf(y).cumsum(axis=1) if family.given else members.cdf(y)).mean(axis=0)


@pytest.mark.parametrize("disagreement", [0.02, 1.5])
@pytest.mark.parametrize(
    ("name", "centre"),
    [
        *(("poisson", [log_mu]) for log_mu in (-7, 1, 4, 9)),
        *(("negative_binomial", raw) for raw in ([1, -1], [5, -3], [4, 1.5])),
        *(("binomial", [logit]) for logit in (0, 5)),
        ("beta_binomial", [0.5, -1]),
    ],
)
def test_an_ensemble_of_counts(name, centre, disagreement):
    predicted, cdf = ensemble(name, centre, disagreement)
    below = cdf(counts := np.arange(predicted.quantile(1 - 1e-9)[0] + 60))
    assert_array_equal(quantiles := predicted.quantile(LEVELS), np.searchsorted(below, LEVELS))
    for y in (0, *quantiles, quantiles[2] + 0.25, quantiles[-1] + 50):
        reached = np.clip(counts + 1 - y, 0, 1)
        assert_allclose(predicted.crps(y), (below**2 + reached * (1 - 2 * below)).sum(), rtol=1e-5)


@pytest.mark.parametrize("disagreement", [0.02, 3])
@pytest.mark.parametrize(
    ("name", "centre"),
    [("normal", [5, -1]), ("laplace", [0, 0]), ("student_t", [0, 0, 0.5]), ("gamma", [3, -2]), ("gamma", [0, 0.7])],
)
def test_an_ensemble_of_amounts(name, centre, disagreement):
    predicted, cdf = ensemble(name, centre, disagreement)
    assert_allclose(cdf(quantiles := predicted.quantile(LEVELS)), LEVELS, rtol=1e-8)
    for y in quantiles[1:]:
        edges = np.union1d(predicted.quantile(stats.norm.cdf(np.linspace(-6, 6, 80))), quantiles)
        x = np.linspace(edges[:-1], edges[1:], 401)
        squares = (cdf(x.ravel()).reshape(x.shape) - (edges[:-1] >= y)) ** 2
        expected = integrate.simpson(squares, x=x, axis=0).sum()
        assert_allclose(predicted.crps(y), expected, rtol=1e-5)


def test_proportions_whose_mass_is_closer_to_1_than_any_float():
    (predicted, cdf), x = ensemble("beta", [5, 1], 0.5), np.linspace(0.5, 99_999.5, 100_000) / 100_000
    assert_allclose(predicted.crps(0.9), ((cdf(x) - (x > 0.9)) ** 2).mean(), rtol=1e-5)


def test_a_quantile_just_above_a_point_mass():
    raw = np.array([[[3.0, 2.4, -0.9], [1.5, 2.6, -1.4], [1.0, 2.4, -1.1]]])
    predicted = Ensemble(get_family("zero_inflated(beta)"), raw, {})
    excess = np.array([1e-12, 1e-9, 1e-6])
    assert_allclose(predicted.cdf(predicted.quantile(predicted.cdf(0) + excess)) - predicted.cdf(0), excess, rtol=0.05)


@pytest.mark.parametrize("log_phi", [0, 3])
def test_point_masses_at_both_ends(log_phi):
    raw = np.array([[[1.0, log_phi, -1.0, 0.5], [-0.5, log_phi, 0.3, 1.0]]])
    predicted, x = (
        Ensemble(get_family("zero_one_inflated_beta"), raw, {}),
        np.linspace(0.5, 99_999.5, 100_000) / 100_000,
    )
    mu, phi, pi, one = predicted.params.values()
    cdf = (pi * (1 - one) + (1 - pi) * stats.beta(mu * phi, (1 - mu) * phi).cdf(x)).mean(axis=0)
    assert_allclose(predicted.quantile([0.01, cdf[40_000], 0.99]), [0, x[40_000], 1])
    assert_allclose(predicted.crps([0, 0.4, 1]), [((cdf - (x > y)) ** 2).mean() for y in (0, 0.4, 1)], rtol=1e-4)
    assert predicted.mode() == 1 and stats.norm.cdf(predicted.zscore(1)) == pytest.approx(1 - (pi * one).mean() / 2)


def test_a_tail_too_heavy_for_a_score_is_not_lost_to_rounding():
    heavy = nf.distribution("bct", mu=1, sigma=np.linspace(0.5, 2, 50), nu=-0.2, tau=3)
    assert_array_equal(heavy.crps(1), np.inf)


@pytest.mark.parametrize("log_mu", [28, 45])
def test_huge_counts_follow_their_gamma_limit(log_mu):
    raw = np.array([[[log_mu - 0.05, 0], [log_mu + 0.05, 0]]])
    counts, amounts = (Ensemble(get_family(name), raw, {}) for name in ("negative_binomial", "gamma"))
    assert_allclose(counts.quantiles(LEVELS[1:]), amounts.quantiles(LEVELS[1:]), rtol=1e-6)
    assert_allclose(counts.crps(np.exp(log_mu)), amounts.crps(np.exp(log_mu)), rtol=1e-5)


def test_narrow_components_far_apart():
    mixed = nf.distribution("mixture(poisson, 2)", mu=[3, 1e9], weight=[0.6, 0.4])
    assert_allclose(mixed.crps([3, 1e9]), [0.4**2 * 1e9, 0.6**2 * 1e9], rtol=1e-4)


def test_a_quantile_of_0_has_no_sign():
    assert not np.signbit(nf.distribution("poisson", mu=np.linspace(0, 1, 50)).quantile(0.05)).any()
