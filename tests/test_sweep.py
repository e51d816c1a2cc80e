"""Sweeps and profiles, against the closed forms of least squares."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from test_function import ROWS, START, X, fit

import nllfit as nf
from nllfit.report.sweeps import plot_sweep

Y, GRID = ROWS["y"], np.linspace(1.5, 2.5, 21)


@pytest.fixture(scope="module", params=["function", "additive"])
def case(request):
    return (fit(), "b") if request.param == "function" else (nf.fit("y ~ x", ROWS), ("mu", "x"))


def test_a_sweep_holds_the_others(case):
    model, slope = case
    b, a = np.polyfit(X, Y, 1)
    residuals = Y - a - GRID[:, None] * X
    curve = model.sweep(ROWS, slope, GRID)
    assert_allclose(curve["sse"], (residuals**2).sum(axis=1))
    assert_allclose(curve["likelihood"], stats.norm.pdf(residuals, 0, np.std(Y - a - b * X)).prod(axis=1))
    expected = [np.inf, -stats.norm.logpdf(Y, a + b * X, 2).sum()]
    assert_allclose(model.sweep(ROWS, "sigma", [0, 2])["nll"], expected)


def test_a_profile_refits_them(case):
    model, slope = case
    variances = (Y - GRID[:, None] * X).var(axis=1)
    curve = model.sweep(ROWS, slope, GRID, profile=True)
    assert_allclose(curve[["nll", "sse"]].T, [30 * np.log(2 * np.pi * np.e * variances), 60 * variances])
    b, a = np.polyfit(X, Y, 1)
    reach = np.sqrt(np.expm1(stats.chi2.ppf(0.9, 1) / 60) * np.var(Y - a - b * X) / X.var())
    assert_allclose(model.profile_interval(ROWS, slope, 0.9), [b - reach, b + reach])
    ratios = (np.std(Y - a - b * X) / np.array(model.profile_interval(ROWS, "sigma"))) ** 2
    assert_allclose(60 * (ratios - 1 - np.log(ratios)), stats.chi2.ppf(0.95, 1), rtol=1e-5)


def test_an_interval_may_reach_a_bound():
    b = np.polyfit(X, Y, 1)[0]
    lower, upper = fit(start=START | {"b": nf.Between(1, 0, b + 0.05)}).profile_interval(ROWS, "b")
    assert (lower, upper) == pytest.approx((fit().profile_interval(ROWS, "b")[0], b + 0.05))


def test_weights_censoring_and_smooths():
    model = nf.fit("y | censored(lower=0) ~ w2 + s(x)", ROWS | {"w2": ROWS["w"] ** 2}, weights="w")
    rows, estimate = ROWS | {"w2": ROWS["w"] ** 2}, model.coefficients.loc[("mu", "w2"), "estimate"]
    assert_allclose(model.sweep(rows, "w2", [estimate])[["nll", "sse"]], [[-model.loglik, np.nan]])
    with pytest.raises(nf.InputError, match="profile=False"):
        model.sweep(rows, "w2", [0], profile=True)


def test_a_likelihood_that_would_underflow_is_relative():
    many = {"x": np.tile(X, 30), "y": np.tile(Y, 30)}
    curve = fit().sweep(many, "b", GRID)
    assert_allclose(curve["likelihood"], np.exp(curve["nll"].min() - curve["nll"]))
    axes = plot_sweep(curve, Figure().subplots(1, 3))
    assert "relative" in axes[0].get_ylabel()
    for panel, column in zip(axes, ["likelihood", "nll", "sse"], strict=True):
        assert_allclose(panel.lines[0].get_ydata(), curve[column])


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [("sigm", [1], "Did you mean"), ("sigma", [-1], "not -1"), ("sigma", [], "list of finite numbers")],
)
def test_bad_sweeps_are_explained(case, name, values, message):
    with pytest.raises(nf.InputError, match=message):
        case[0].sweep(ROWS, name, values)
