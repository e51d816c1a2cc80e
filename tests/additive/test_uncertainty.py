"""Predictions that average over doubt about the estimates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import nllfit as nf
from nllfit.families import get_family
from nllfit.families.distribution.averaging import average

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:.* is never negative")


@pytest.mark.parametrize("doubt", [0.001, 0.1, 0.6, 2.0])
def test_a_poisson_averaged_over_its_log_mean(doubt):
    averaged = average(get_family("poisson"), np.array([[2.0]]), np.array([[[doubt**2]]]), {})

    def expected(function):
        return integrate.quad(lambda z: stats.norm.pdf(z) * function(np.exp(2 + doubt * z)), -9, 9, limit=200)[0]

    assert averaged.mean() == pytest.approx(np.exp(2 + doubt**2 / 2), rel=1e-4)
    for y in (3, 7, 14):
        assert averaged.cdf(y) == pytest.approx(expected(lambda mu, y=y: stats.poisson.cdf(y, mu)), abs=1e-4)


@pytest.mark.parametrize("doubt", [0.02, 0.4, 3.0, 20.0])
def test_quadrature_stays_smooth_when_doubt_dwarfs_the_noise(doubt):
    family = get_family("normal(sigma_link=softplus)")  # Which has no closed form to take.
    raw = np.array([family.raw({"mu": 0.0, "sigma": 1.0})])
    averaged, levels = average(family, raw, np.array([[[doubt**2, 0], [0, 0]]]), {}), [0.01, 0.05, 0.3, 0.9]
    assert_allclose(averaged.quantiles(levels)[0], stats.norm.ppf(levels, 0, np.hypot(1, doubt)), rtol=2e-3)


def test_a_rows_result_does_not_depend_on_its_batch(table):
    model, new = nf.fit("amount ~ x; sigma ~ z", table, family="gamma"), {"x": [0, 9, -30], "z": [2, 2, 6]}
    alone = [model.interval({name: [values[row]] for name, values in new.items()}).iloc[0] for row in range(3)]
    assert_allclose(model.interval(new), alone, rtol=1e-10)


def test_bounds_are_legal_and_widen_with_the_level(table):
    model = nf.fit("count ~ x; alpha ~ z", table.head(60), family="negative_binomial")
    for of in ("y", "mean", "mu", "alpha"):
        narrow, wide = model.interval(table, 0.5, of), model.interval(table, 0.99, of)
        assert (wide["lower"] >= 0).all() and (wide["lower"] <= narrow["lower"]).all()
        assert (wide["upper"] > narrow["upper"]).all()
    with pytest.raises(nf.InputError, match="Did you mean 'alpha'"):
        model.interval(table, of="alpah")
    with pytest.raises(nf.InputError, match=r"such as 0\.9"):
        model.interval(table, level=90)


def test_gamma_intervals_cover_on_twenty_rows():
    rng, covered, slopes = np.random.default_rng(0), [], []
    for _ in range(300):
        inputs, new = rng.normal(size=(20, 3)), rng.normal(size=(20, 3))
        model = nf.fit("y ~ X", {"X": inputs, "y": rng.gamma(4, np.exp(inputs.sum(axis=1)))}, family="gamma")
        band, truth = model.interval({"X": new}), stats.gamma(4, scale=np.exp(new.sum(axis=1)))
        covered.append(truth.cdf(band["upper"]) - truth.cdf(band["lower"]))
        slopes.append(model.coefficients.iloc[1:4].eval("lower < 1 < upper"))
    assert 0.88 < np.mean(covered) < 0.92
    assert 0.93 < np.mean(slopes) < 0.97
