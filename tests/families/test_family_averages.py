"""Distributions averaged over normal linear predictors: many rows at once, and very uncertain ones."""

import numpy as np
import pytest
from family_cases import typical
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import nllfit as nf
from nllfit.families import get_family
from nllfit.families.distribution.averaging import average
from nllfit.families.distribution.tabulated import FEWEST_ROWS, tabulated_quantiles

LEVELS = np.array([0.05, 0.5, 0.95])


@pytest.mark.parametrize(
    ("name", "varying"),
    [("gamma", 0), ("gamma", 2), ("student_t", 1), ("beta", 1), ("gev", 1), ("poisson", 1), ("negative_binomial", 1)],
)
def test_a_table_gives_what_each_row_would(name, varying):
    (family, params), rng, rows = typical(name), np.random.default_rng(0), 3 * FEWEST_ROWS
    k = len(family.labels)
    raw = np.array(family.raw(params)) + rng.normal(size=(rows, k)) * [0.6, 0.2, 0][:k] * (np.arange(k) < varying)
    roots = rng.normal(size=(rows, k, k)) * 0.004
    raw[0], raw[1, 0], roots[2] = np.nan, raw[1, 0] - 5, 30 * roots[2]
    covariance = roots @ roots.swapaxes(1, 2)
    is_served = np.isfinite(tabulated_quantiles(family, raw, covariance, LEVELS)).mean(axis=1) > 0.9
    assert is_served[: 2 if name == "gev" else 3].all()  # The gev's upper level bends too much, and is done row by row.
    together = average(family, raw, covariance, {}).quantiles(LEVELS)[:1500]
    alone = average(family, raw[:1500], covariance[:1500], {}).quantiles(LEVELS)
    assert_allclose(together, alone, rtol=2e-7, atol=2e-7)


@pytest.mark.parametrize("error", [4, 50, 400])
@pytest.mark.parametrize("name", ["gamma", "weibull", "poisson", "negative_binomial", "hurdle(gamma)"])
def test_quantiles_stay_finite_and_ordered_however_uncertain_the_location(name, error):
    family, params = typical(name)
    raw, levels = np.array([family.raw(params)], float), np.array([0.01, 0.3, 0.6, 0.8, 0.95, 0.99])
    predicted = average(family, raw, np.diag([error**2, 0.01, 0.01][: raw.shape[1]])[None], {})
    quantiles = predicted.quantiles(levels)[0]
    assert np.isfinite(quantiles).all() and (np.diff(quantiles) >= 0).all()
    assert (predicted.cdf(quantiles * (1 + 1e-9)) > levels - 1e-6).all()
    if error == 50:  # The noise is then next to nothing.
        assert np.log(quantiles[-1]) == pytest.approx(50 * stats.norm.ppf(0.99), rel=0.06)


@pytest.mark.parametrize("error", [1, 4, 50])
def test_a_wide_average_of_lognormals_is_a_lognormal(error):
    predicted = average(get_family("lognormal"), np.array([[0.0, -1.0]]), np.diag([error**2, 0.0])[None], {})
    spread = np.hypot(error, np.exp(-1))
    assert_allclose(
        np.log(predicted.quantile(LEVELS)) / spread, stats.norm.ppf(LEVELS), atol=1e-3 if error < 50 else 0.02
    )


@pytest.mark.parametrize(("mu", "phi"), [(0.3, 20), (0.5, 0.1), (0.999, 30), (0.2, 1e14), (0.02, 3), (0.6, 3000)])
def test_many_trials_are_summed_in_pieces(mu, phi):
    law, counts = nf.distribution("beta_binomial", mu=mu, phi=phi, trials=100_000), np.arange(100_001)
    logs, some = law.logpdf(counts), np.r_[counts[500::997], 99_990, 99_999]
    assert_allclose(law.logcdf(some), np.logaddexp.accumulate(logs)[some], rtol=1e-7, atol=1e-7)
    assert_allclose(law.logsf(some), np.logaddexp.accumulate(logs[::-1])[::-1][some + 1], rtol=1e-7, atol=1e-7)
    cdf = np.exp(logs).cumsum()
    assert_array_equal(law.quantile(LEVELS + 1e-3), np.searchsorted(cdf, LEVELS + 1e-3))
    assert_allclose(law.crps(30_000), ((cdf - (counts >= 30_000)) ** 2).sum(), rtol=1e-5)
