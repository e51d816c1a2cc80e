"""Log densities and both log tails against textbook formulas in high precision, far out and at extreme parameters."""

import mpmath as mp
import numpy as np
import pytest
from family_cases import typical
from numpy.testing import assert_allclose
from scipy import special

import nllfit as nf
from nllfit.families import FAMILIES

# Each oracle gives the density, P(Y ≤ y) and P(Y > y).


def normal(y, mu=0, sigma=1):
    return mp.npdf(y, mu, sigma), mp.ncdf((y - mu) / sigma), mp.ncdf((mu - y) / sigma)


def student_t(y, mu, sigma, nu):
    z = (y - mu) / sigma
    outer = mp.betainc(nu / 2, 0.5, 0, nu / (nu + z**2), regularized=True) / 2
    density = (1 + z**2 / nu) ** (-(nu + 1) / 2) / (mp.sqrt(nu) * mp.beta(nu / 2, 0.5) * sigma)
    return (density, outer, 1 - outer) if z < 0 else (density, 1 - outer, outer)


def laplace(y, mu, sigma):
    outer = mp.exp(-abs(y - mu) / sigma) / 2
    return (outer / sigma, outer, 1 - outer) if y < mu else (outer / sigma, 1 - outer, outer)


def sinh_arcsinh(y, mu, sigma, nu, tau):
    z = (y - mu) / sigma
    density, *tails = normal(mp.sinh(tau * mp.asinh(z) - nu))
    return density * tau * mp.cosh(tau * mp.asinh(z) - nu) / (sigma * mp.sqrt(1 + z**2)), *tails


def generalized_pareto(y, sigma, xi):
    sf = (1 + xi * y / sigma) ** (-1 / xi) if xi else mp.exp(-y / sigma)
    return sf ** (1 + xi) / sigma, 1 - sf, sf


def gev(y, mu, sigma, xi):
    density, _, rate = generalized_pareto(y - mu, sigma, xi)
    return density * mp.exp(-rate), mp.exp(-rate), -mp.expm1(-rate)


def gamma(y, mu, sigma):
    shape, x = 1 / sigma**2, y / (mu * sigma**2)
    tails = mp.gammainc(shape, 0, x, regularized=True), mp.gammainc(shape, x, regularized=True)
    return x**shape * mp.exp(-x) / (y * mp.gamma(shape)), *tails


def lognormal(y, mu, sigma):
    density, *tails = normal(mp.log(y), mu, sigma)
    return density / y, *tails


def inverse_gaussian(y, mu, sigma):
    density, cdf, sf = normal((y / mu - 1) / (sigma * mp.sqrt(y)))
    mirrored = mp.exp(2 / (mu * sigma**2)) * mp.ncdf(-(y / mu + 1) / (sigma * mp.sqrt(y)))
    return density / (sigma * y**1.5), cdf + mirrored, sf - mirrored


def weibull(y, scale, shape):
    hazard = (y / scale) ** shape
    return shape / y * hazard * mp.exp(-hazard), -mp.expm1(-hazard), mp.exp(-hazard)


def log_logistic(y, scale, shape):
    odds = (y / scale) ** shape
    return shape / y * odds / (1 + odds) ** 2, odds / (1 + odds), 1 / (1 + odds)


def gompertz(y, rate, growth):
    hazard = rate / growth * mp.expm1(growth * y)
    return rate * mp.exp(growth * y - hazard), -mp.expm1(-hazard), mp.exp(-hazard)


def generalized_gamma(y, mu, sigma, shape):
    if not shape:
        return lognormal(y, mu, sigma)
    powered = (y / mp.exp(mu)) ** (shape / sigma)
    density, *tails = gamma(powered, 1, abs(shape))
    return density * powered * abs(shape) / (sigma * y), *(tails if shape > 0 else tails[::-1])


def power_exponential(y, mu, sigma, tau):
    c = mp.sqrt(2 ** (-2 / tau) * mp.gamma(1 / tau) / mp.gamma(3 / tau)) * sigma
    outer = mp.gammainc(1 / tau, abs((y - mu) / c) ** tau / 2, regularized=True) / 2
    density = tau * mp.exp(-(abs((y - mu) / c) ** tau) / 2) / (c * 2 ** (1 + 1 / tau) * mp.gamma(1 / tau))
    return (density, outer, 1 - outer) if y < mu else (density, 1 - outer, outer)


def bccg(y, mu, sigma, nu):
    return box_cox(normal, y, mu, sigma, nu)


def bcpe(y, mu, sigma, nu, tau):
    return box_cox(power_exponential, y, mu, sigma, nu, tau)


def bct(y, mu, sigma, nu, tau):
    return box_cox(student_t, y, mu, sigma, nu, tau)


def box_cox(symmetric, y, mu, sigma, nu, *tail):
    density, cdf, sf = symmetric(((y / mu) ** nu - 1) / nu if nu else mp.log(y / mu), 0, sigma, *tail)
    cut = symmetric(1 / abs(nu), 0, sigma, *tail)[2] if nu else 0
    return [part / (1 - cut) for part in (density * (y / mu) ** nu / y, cdf - cut * (nu > 0), sf - cut * (nu < 0))]


def tweedie(y, mu, phi, power):
    rate, shape = mu ** (2 - power) / (phi * (2 - power)), (2 - power) / (power - 1)
    totals = np.array([mp.exp(-rate) * (y == 0), mp.exp(-rate), -mp.expm1(-rate) * (y == 0)])
    for n in range(1, 130 if y else 0):
        a, x = n * shape, y * rate * shape / mu
        tails = special.gammainc(float(a), float(x)), special.gammaincc(float(a), float(x))
        totals += np.array([x**a * mp.exp(-x) / (y * mp.gamma(a)), *tails]) * poisson(n, rate, tails=False)
    return totals


def beta(y, mu, phi):
    a, b = mu * phi, (1 - mu) * phi
    tails = mp.betainc(a, b, 0, y, regularized=True), mp.betainc(b, a, 0, 1 - y, regularized=True)
    return y ** (a - 1) * (1 - y) ** (b - 1) / mp.beta(a, b), *tails


def zero_one_inflated_beta(y, mu, phi, pi, one):
    if y in (0, 1):
        return (pi * one, 1, 0) if y else (pi * (1 - one), pi * (1 - one), 1 - pi * (1 - one))
    return (1 - pi) * np.array(beta(y, mu, phi)) + pi * np.array([0, 1 - one, one])


def poisson(y, mu, tails=True):
    mass = mu**y * mp.exp(-mu) / mp.factorial(y)
    return (mass, *gamma(mu, y + 1, 1 / mp.sqrt(y + 1))[:0:-1]) if tails else mass


def negative_binomial(y, mu, alpha):
    def mass(k):
        return mp.binomial(k + 1 / alpha - 1, k) * (alpha * mu) ** k / (1 + alpha * mu) ** (k + 1 / alpha)

    more = mp.betainc(y + 1, 1 / alpha, 0, alpha * mu / (1 + alpha * mu), regularized=True)
    return mass(y), mp.fsum(map(mass, range(int(y) + 1))), more


def from_masses(y, masses):
    return masses[int(y)], mp.fsum(masses[: int(y) + 1]), mp.fsum(masses[int(y) + 1 :])


def binomial(y, p, trials):
    return from_masses(y, [mp.binomial(trials, k) * p**k * (1 - p) ** (trials - k) for k in range(int(trials) + 1)])


def beta_binomial(y, mu, phi, trials):
    a, b = mu * phi, (1 - mu) * phi
    masses = [mp.binomial(trials, k) * mp.beta(a + k, b + trials - k) / mp.beta(a, b) for k in range(int(trials) + 1)]
    return from_masses(y, masses)


def bernoulli(y, p):
    return from_masses(y, [1 - p, p])


def robust_bernoulli(y, p, flip):
    return bernoulli(y, p * (1 - flip) + (1 - p) * flip)


def categorical(y, p):
    return from_masses(y, p)


def ordinal(y, mu, cut):
    return from_masses(y, list(np.diff([0, *(1 / (1 + mp.exp(mu - edge)) for edge in cut), 1])))


def zero_inflated(y, mu, pi):
    return (1 - pi) * np.array(poisson(y, mu)) + pi * np.array([y == 0, 1, 0])


def hurdle(y, mu, pi):
    mass, _, sf = np.array(poisson(y, mu)) * (1 - pi) / -mp.expm1(-mu)
    return mass if y else pi, 1 - sf, sf


def mixture(y, mu, sigma, weight):
    return sum(share * np.array(normal(y, *part)) for share, *part in zip(weight, mu, sigma, strict=True))


FAR = [
    ("normal", (0, 1), [-1e4, -40, 9, 40]),
    ("student_t", (0, 1, 3), [-1e150, -1e-6, 0, 2e-5, 1e50]),
    ("student_t", (0, 1, 1e4), [-50, 1, 300]),
    ("student_t", (0, 1, 0.01), [-1e30, 1]),
    ("laplace", (0, 1), [-2000, 2000]),
    ("sinh_arcsinh", (0, 1, 0.5, 0.3), [-1e12, 1e12]),
    ("gev", (0, 1, 0), [-7, 900]),
    ("gev", (0, 1, 1e-12), [-7, 900]),
    ("gev", (0, 1, 0.5), [-1.99, 1e200]),
    ("gev", (0, 1, -0.5), [-500, 1.9999]),
    ("generalized_pareto", (2, 0), [1e-30, 5000]),
    ("generalized_pareto", (2, -1e-10), [1e-30, 5000]),
    ("generalized_pareto", (2, 3), [1e-30, 1e250]),
    ("gamma", (2, 0.7), [1e-300, 1e5]),
    ("gamma", (2, 1 / 64), [0.5, 1.99, 2.01, 6]),
    ("gamma", (2, 1000), [1e-300, 1, 1e10]),
    ("lognormal", (0, 1), [1e-200, 1e200]),
    ("inverse_gaussian", (1, 1), [1e-5, 300, 1e5, 1e9]),
    ("inverse_gaussian", (1, 1e-3), [0.5, 1, 2]),
    ("inverse_gaussian", (1e8, 1), [1e-3, 1e6, 1e12]),
    ("weibull", (2, 3), [1e-200, 1e-5, 1e4]),
    ("log_logistic", (2, 3), [1e-200, 1e200]),
    ("gompertz", (1e-5, 0.1), [1e-200, 80, 300]),
    ("gompertz", (2, 1e-12), [1e-20, 5000]),
    *(("generalized_gamma", (0, 1, shape), [1e-30, 0.1, 1, 3, 1e15]) for shape in (-2, -0.019, 0, 0.01, 0.021, 3)),
    ("bccg", (3, 0.2, 1.5), [1e-30, 1e-4, 0.05, 300]),
    ("bccg", (3, 0.1, -0.5), [1e-5, 3e3, 1e30]),
    ("bcpe", (3, 0.2, 1.5, 1.2), [1e-30, 1e-4, 3, 3 + 1e-7, 1e4]),
    ("bcpe", (3, 0.2, 0, 5), [1e-3, 3, 1e3]),
    ("zero_one_inflated_beta", (0.3, 10, 1e-30, 0.4), [0, 1e-300, 0.5, 1 - 1e-15, 1]),
    ("bct", (3, 0.2, 1.5, 5), [1e-30, 1e-4, 3e-3, 0.05, 1e30]),
    ("bct", (3, 0.2, -1.5, 5), [1e-30, 3e3, 1e30]),
    ("bct", (3, 0.2, 0, 5), [1e-200, 1e200]),
    ("bct", (3, 0.05, 1e-9, 2000), [0.1, 3.1, 90]),
    ("tweedie", (4, 2, 1.5), [0, 1e-200, 0.1, 1000]),
    ("tweedie", (50, 0.5, 1.5), [0, 1e-3, 10, 49, 51, 300]),
    ("tweedie", (2, 1, 1.01), [0.2, 1, 1.5, 40]),
    ("tweedie", (2, 1, 1.95), [1e-40, 1, 1000]),
    ("tweedie", (1e-12, 1, 1.5), [0, 1e-13, 1e-5]),
    ("beta", (0.3, 10), [1e-300, 1 - 1e-15]),
    ("beta", (0.3, 2000), [0.001, 0.3, 0.9]),
    ("beta", (1e-6, 1e-3), [1e-60, 0.5]),
    ("poisson", (3000,), [0, 100, 3000, 9000]),
    ("poisson", (1e-30,), [0, 50]),
    ("negative_binomial", (2, 1e-15), [0, 3, 400]),
    ("negative_binomial", (1e5, 1e-3), [0, 40]),
    ("negative_binomial", (1e-40, 1e6), [0, 1, 30]),
    ("binomial", (1e-9, 200), [0, 100, 199, 200]),
    ("binomial", (1 - 1e-9, 200), [0, 100, 199]),
    ("beta_binomial", (0.01, 1e16, 300), [0, 3, 299, 300]),
    ("beta_binomial", (0.5, 1e-9, 300), [0, 149, 150, 299]),
    ("beta_binomial", (1 - 1e-9, 40, 100), [0, 99, 100]),
    ("bernoulli", (1e-30,), [0, 1]),
    ("robust_bernoulli", (1e-30, 1e-25), [0, 1]),
    ("categorical", ([1e-200, 1, 1e-300],), [0, 1, 2]),
    ("ordinal", (70, [-1, 0, 1e-5]), [0, 1, 2, 3]),
    ("ordinal", (-70, [-1, 0, 1e-5]), [0, 1, 2, 3]),
    ("zero_inflated", (900, 1e-30), [0, 5, 4000]),
    ("zero_inflated", (900, 0), [0, 5]),
    ("zero_inflated", (1e-20, 0.5), [0, 1, 50]),
    ("hurdle", (1e-20, 0.5), [0, 1, 50]),
    ("hurdle", (90, 1e-30), [0, 1, 2000]),
    ("mixture", ([0, 100], [1, 2], [0.5, 0.5]), [-50, 33, 300]),
]


def check(name, params, values):
    with mp.workdps(90):
        exact = {key: np.vectorize(mp.mpf, otypes=[object])(value)[()] for key, value in params.items()}
        expected = [[float(mp.log(part)) for part in globals()[name](mp.mpf(y), **exact)] for y in values]
    predicted = nf.distribution(name, **params)
    ours = np.transpose([predicted.logpdf(values), predicted.logcdf(values), predicted.logsf(values)])
    assert_allclose(ours, expected, rtol=1e-8, atol=1e-13)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_matches_its_textbook_formulas(name):
    params = {key: np.asarray(value, float) for key, value in typical(name)[1].items()}
    check(name, params, nf.distribution(name, **params).quantile([0.01, 0.5, 0.99]))
    assert any(case[0] == name for case in FAR)


@pytest.mark.parametrize(("name", "params", "values"), FAR, ids=[f"{name}{params}" for name, params, _ in FAR])
def test_far_tails_and_extreme_parameters(name, params, values):
    check(name, dict(zip(typical(name)[1], params, strict=True)), values)


def test_a_z_score_is_exact_in_the_tails_and_central_on_a_step():
    assert nf.distribution("normal", mu=1, sigma=2).zscore([-199, 1, 81]) == pytest.approx([-100, 0, 40])
    assert nf.distribution("lognormal", mu=0, sigma=0.1).zscore(np.exp([-5, 6])) == pytest.approx([-50, 60])
    assert nf.distribution("binomial", p=0.5, trials=2).zscore([0, 1, 2]) == pytest.approx([-1.150349, 0, 1.150349])
