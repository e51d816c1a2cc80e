"""Censoring and truncation, alone and together, against likelihoods written with SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import nllfit as nf

# Each takes raw values, and comes with those that the data are drawn at.
SCIPY = {
    "normal": (lambda mu, s: stats.norm(mu, np.exp(s)), (5, 1)),
    "gamma": (lambda m, s: stats.gamma(np.exp(-2 * s), scale=np.exp(m + 2 * s)), (1.7, -0.6)),
    "weibull": (lambda s, k: stats.weibull_min(np.exp(k), scale=np.exp(s)), (1.8, 0.5)),
    "negative_binomial": (lambda m, a: stats.nbinom(np.exp(-a), 1 / (1 + np.exp(m + a))), (1.7, -1.2)),
}
RESPONSES = [
    "time | event(seen)",
    "y | censored(lower=3)",
    "y | censored(lower=3, upper=cap)",
    "between(low, high)",
    "y | truncated(lower=2)",
    "y | truncated(lower=2, upper=12)",
    "time | event(seen) + truncated(lower=2)",
    "y | censored(upper=cap) + truncated(lower=2, upper=12)",
    "between(low, high) | truncated(lower=2, upper=12)",
]


@pytest.mark.parametrize("response", RESPONSES)
@pytest.mark.parametrize("family", SCIPY)
def test_the_fit_maximises_the_right_likelihood(family, response):
    (frozen, truth), rng = SCIPY[family], np.random.default_rng(0)
    step = 1 if family == "negative_binomial" else 0
    first, last = 2 if "lower=2" in response else -np.inf, 12 if "upper=12" in response else np.inf
    y = frozen(*truth).rvs(400, random_state=rng) * 1.0
    y = y[(y >= first) & (y <= last)]
    cap, kind = rng.integers(5, 11, len(y)) * 1.0, rng.integers(0, 4, len(y))
    table = {"y": y, "cap": cap, "time": np.minimum(y, cap), "seen": y <= cap}
    table["low"] = np.choose(kind, [y, np.floor(y) - 1, -np.inf, np.floor(y) - 1])
    table["high"] = np.choose(kind, [y, np.ceil(y) + 1, np.ceil(y) + 1, np.inf])

    # What each row says is low ≤ Y ≤ high.
    low, high = (table["low"], table["high"]) if "between" in response else (y, y)
    if "event" in response:
        low, high = np.where(y > cap, cap + step, y), np.where(y > cap, np.inf, y)
    if "censored(lower=3" in response:
        low, high = np.where(y <= 3, -np.inf, low), np.where(y <= 3, 3, high)
    if "upper=cap" in response:
        low, high = np.where(y >= cap, cap, low), np.where(y >= cap, np.inf, high)
    exact, low, high = low == high, np.maximum(low, first), np.minimum(high, last)

    def loglik(raw):
        law = frozen(*raw)
        seen = (law.logpmf if step else law.logpdf)(low[exact]).sum()
        hidden = np.log(law.cdf(high[~exact]) - law.cdf(low[~exact] - step)).sum()
        return seen + hidden - len(y) * np.log(law.cdf(last) - law.cdf(first - step))

    model = nf.fit(f"{response} ~ 1", table, family)
    estimate = model.coefficients["estimate"].to_numpy()
    assert model.loglik == pytest.approx(loglik(estimate), abs=1e-6)
    assert_allclose(optimize.approx_fprime(estimate, loglik, 1e-7), 0, atol=1e-3)
    steps = 1e-3 * np.eye(2)
    information = [
        [-sum(s * t * loglik(estimate + s * a + t * b) for s in (-1, 1) for t in (-1, 1)) / 4e-6 for a in steps]
        for b in steps
    ]
    assert_allclose(model.coefficients["std_error"], np.sqrt(np.diag(np.linalg.inv(information))), rtol=1e-3)


def test_a_limit_that_excludes_nothing_is_refused_with_its_likely_meaning():
    with pytest.raises(nf.InputError, match=r"truncated\(lower=1\)"):
        nf.fit("y | truncated(lower=0) ~ 1", {"y": [1, 2, 3]}, "poisson")
