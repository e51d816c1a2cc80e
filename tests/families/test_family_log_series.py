"""A negative binomial without its zeros becomes the log-series as mu goes to 0 and alpha to infinity."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nllfit as nf
from nllfit.families import get_family
from nllfit.families.likelihood import derivatives, pack
from nllfit.families.observed import Observed


def mass(k, log_mu, log_alpha):
    size, odds = mp.exp(-log_alpha), mp.exp(log_mu + log_alpha)
    return mp.rf(size, k) / mp.factorial(k) * odds**k / (1 + odds) ** (k + size)


def truncated_nll(y, least):
    return lambda *raw: -mp.log(mass(y, *raw) / (1 - mp.fsum(mass(k, *raw) for k in range(least))))


@pytest.mark.parametrize("log_alpha", [3, 11.4, 11.6, 24, 40])
@pytest.mark.parametrize("log_odds", [-4, 0.1, 1.7, 9])
@pytest.mark.parametrize(
    ("spelling", "least"), [("negative_binomial", 1), ("negative_binomial", 4), ("hurdle(negative_binomial)", 1)]
)
def test_values_and_derivatives_keep_their_digits(spelling, least, log_odds, log_alpha):
    family, y, raw = get_family(spelling), least + 1, [log_odds - log_alpha, log_alpha]
    with mp.workdps(60):
        orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
        expected = [float(mp.diff(truncated_nll(y, least), raw, order)) for order in orders]
    limits = None if family.adds_zeros else (np.array([least - 1.0]), np.array([np.inf]))
    observed = Observed(np.array([y], float), np.ones(1), truncated=limits)
    ours = derivatives(family, np.array(raw + [-50.0] * family.adds_zeros)[:, None], pack(family, observed))
    hessian = ours.hessian[[0, 1, 2 + family.adds_zeros], 0]
    found = [ours.nll[0] - observed.log_constants(family)[0], *ours.gradient[:2, 0], *hessian]
    assert_allclose(found, expected, rtol=0, atol=1e-8)
    law = nf.distribution("negative_binomial", mu=np.exp(raw[0]), alpha=np.exp(raw[1]))
    assert_allclose(law.logsf(least - 1) - law.logpdf(y), expected[0], rtol=0, atol=1e-10)


def test_a_hurdle_at_the_limit_is_the_log_series():
    law, p = nf.distribution("hurdle(negative_binomial)", mu=4e-12, alpha=1e12, pi=0), 0.8
    counts = np.arange(1, 200)
    masses = p**counts / (counts * -np.log1p(-p))
    assert_allclose(law.cdf(counts), masses.cumsum(), rtol=1e-9)
    assert_allclose(law.mean(), masses @ counts, rtol=1e-9)
    assert_allclose(law.crps(1), ((1 - masses.cumsum()) ** 2).sum(), rtol=1e-5)
