"""The series and continued fractions have enough terms wherever they are used."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special as scipy_special

from nllfit.families.maths import special

RNG = np.random.default_rng(0)
A, B = 10 ** RNG.uniform(-2, 5, (2, 20_000))
LEVELS = scipy_special.ndtr(RNG.normal(0, 3, 20_000))


def test_the_beta_fraction_matches_scipy():
    with np.errstate(all="ignore"):
        logit = scipy_special.logit(scipy_special.betaincinv(A, B, LEVELS))
        arguments = [values[np.abs(logit) < 600] for values in (A, B, logit)]
        assert_allclose(special._beta_tails_by_fraction(*arguments), special.beta_tails(*arguments), rtol=1e-8)


def test_the_gamma_fraction_matches_scipy():
    with np.errstate(all="ignore"):
        log_x = np.log(scipy_special.gammaincinv(A, LEVELS))
        arguments = [values[np.abs(log_x) < 600] for values in (A, log_x)]
        assert_allclose(special._gamma_tails_by_fraction(*arguments), special.gamma_tails(*arguments), rtol=1e-8)


def test_the_series_for_t_quantiles_matches_scipy():
    degrees = np.append(30 * A[1:], np.inf)
    assert_allclose(special.t_quantile(LEVELS, degrees), scipy_special.stdtrit(degrees, LEVELS), rtol=1e-12, atol=1e-15)
