"""Every family's expected information, against the mean square of JAX's score over fine cells."""

import jax.numpy as jnp
import numpy as np
import pytest
from family_cases import SPELLINGS, cells, typical
from numpy.testing import assert_allclose

import nllfit as nf
from nllfit.families import get_family
from nllfit.families.likelihood import derivatives, pack
from nllfit.families.observed import Observed
from nllfit.families.wrappers.mean_of import Total

LINKED = [
    *(f"bernoulli(link={link})" for link in ("probit", "cloglog", "log")),
    *(f"poisson(link={link})" for link in ("identity", "sqrt", "softplus")),
    "gamma(link=inverse, sigma_link=abs)",
]
AWKWARD = [
    ("student_t", {"mu": 1, "sigma": 2, "nu": 400}),
    ("gev", {"mu": 3e9, "sigma": 1e9, "xi": 0.3}),
    ("gev", {"mu": 0, "sigma": 1e-9, "xi": -0.1}),
    ("negative_binomial", {"mu": 900, "alpha": 0.3}),
    ("zero_inflated(poisson)", {"mu": 400, "pi": 0.001}),
    ("tweedie", {"mu": 100, "phi": 400, "power": 1.5}),
    ("mixture(normal, 2)", {"mu": [0, 30], "sigma": [1, 0.1], "weight": [0.8, 0.2]}),
]


@pytest.mark.parametrize(
    ("family", "params"),
    [pytest.param(*typical(spelling), id=spelling) for spelling in SPELLINGS + LINKED]
    + [pytest.param(get_family(spelling), params, id=f"awkward {spelling}") for spelling, params in AWKWARD],
)
def test_it_is_the_mean_square_of_the_score(family, params):
    _, points, masses = cells(nf.distribution(family, **params))
    y, masses, raw = points[masses > 0], masses[masses > 0], np.array(family.raw(params), dtype=float)
    observed = Observed(y, np.ones(len(y)), {name: np.full(len(y), params[name]) for name in family.given})
    scores = derivatives(family, np.tile(raw[:, None], len(y)), pack(family, observed), second=False).gradient
    given = {name: np.array([params[name]]) for name in family.given}
    assert_allclose(family.information(raw[None], given)[0], scores**2 @ masses, rtol=5e-3)


def test_a_family_of_ones_own_has_it():
    own = nf.CustomFamily(
        "logistic",
        lambda y, mu, s: -2 * jnp.log(2 * jnp.cosh((y - mu) / (2 * s))) - jnp.log(s),
        {"mu": "identity", "s": "log"},
    )
    assert_allclose(own.information(np.array([[5, np.log(2)]])), [[1 / 12, (np.pi**2 + 3) / 9]], rtol=1e-3)


@pytest.mark.parametrize(("name", "raw", "expected"), [("normal", [3, 0], [7, 2]), ("bernoulli", [0], [7 / 4])])
def test_an_average_tells_more_of_its_mean(name, raw, expected):
    assert_allclose(Total(get_family(name)).information(np.array([raw], float), {"count": np.array([7.0])}), [expected])


def test_rough_values_are_near_and_a_gap_stays_one():
    family, raw = get_family("negative_binomial"), np.random.default_rng(0).normal([1, -1], 0.4, (2000, 2))
    raw[5, 0] = np.nan
    rough = family.information(raw, rough=True)
    assert_allclose(rough, family.information(raw), rtol=0.6)
    assert np.nanmean(np.abs(np.log(rough / family.information(raw))[:, 1])) < 0.12 and np.isnan(rough[5]).all()
