"""Gaussian processes with normal noise."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

import nllfit as nf

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:.* is never negative")

SAVED = Path(__file__).parents[1] / "saved"
NEW = pd.DataFrame({"x": [0.2, 0.21, 0.7, 4.0], "z": [10.0, 11, 30, 20], "g": list("abca")})


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, z, sd = rng.random(120), 50 * rng.random(120), rng.uniform(0.1, 0.4, 120)
    noise, truth = rng.standard_normal(120), np.sin(7 * x) + np.cos(z / 15)
    columns = {"x": x, "z": z, "sd": sd, "g": rng.choice(list("abc"), 120), "noise": noise, "truth": truth}
    return pd.DataFrame(columns | {"y": truth + 0.2 * noise})


@pytest.fixture(scope="module")
def model(rows):
    return nf.fit("y ~ x + z", rows, method="gp")


def fitted_kernel(model):
    values = model.values
    lengthscales = [values["mu.lengthscale[x]"], values["mu.lengthscale[z]"]]
    return ConstantKernel(values["mu.amplitude"] ** 2) * Matern(lengthscales, nu=2.5)


def posterior(model, rows):
    """The function's mean and covariance in the new rows, with a flat prior on the intercept."""
    kernel, x, new = fitted_kernel(model), rows[["x", "z"]].to_numpy(), NEW[["x", "z"]].to_numpy()
    inverse = np.linalg.inv(kernel(x) + model.values["sigma"] ** 2 * np.eye(len(x)))
    weights = kernel(new, x) @ inverse
    left, level = 1 - weights.sum(axis=1), inverse.sum(axis=0) @ rows["y"] / inverse.sum()
    return weights @ rows["y"] + left * level, kernel(new) - weights @ kernel(x, new) + np.outer(
        left, left
    ) / inverse.sum()


def test_the_optimum_is_scikit_learns(rows):
    model = nf.fit("y ~ 0 + x + z", rows, method="gp")
    kernel = ConstantKernel() * Matern([0.5, 30], nu=2.5) + WhiteKernel(0.1)
    peer = GaussianProcessRegressor(kernel).fit(rows[["x", "z"]], rows["y"])
    assert model.log_evidence == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-3)
    assert_allclose(np.r_[fitted_kernel(model).theta, 2 * np.log(model.values["sigma"])], peer.kernel_.theta, atol=0.02)
    predicted, (mean, sd) = model.predict(NEW), peer.predict(NEW[["x", "z"]], return_std=True)
    assert_allclose([predicted.mean(), predicted.std()], [mean, sd], rtol=0.01, atol=1e-3)


def test_predictions_include_doubt_about_the_mean(model, rows):
    mean, covariance = posterior(model, rows)
    predicted, band = model.predict(NEW), model.interval(NEW, 0.9, of="mean")
    assert_allclose(predicted.mean(), mean, atol=1e-8)
    assert_allclose(predicted.variance(), covariance.diagonal() + model.values["sigma"] ** 2)
    assert_allclose(band["upper"], stats.norm.ppf(0.95, mean, covariance.diagonal() ** 0.5))


def test_the_likelihood_and_the_degrees_of_freedom(model, rows):
    sigma, prior = model.values["sigma"], fitted_kernel(model)(rows[["x", "z"]]) + 1e5
    assert model.loglik == pytest.approx(stats.norm.logpdf(rows["y"], model.predict(rows).mean(), sigma).sum())
    assert model.edf == pytest.approx(np.trace(np.linalg.solve(prior + sigma**2 * np.eye(120), prior)) + 1, abs=1e-3)


def test_joint_draws_have_the_posterior_covariance(model, rows):
    mean, covariance = posterior(model, rows)
    draws, sd = model.sample_function(NEW, 40_000, seed=1), covariance.diagonal() ** 0.5
    assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.02)
    assert_allclose((np.cov(draws.T) - covariance) / np.outer(sd, sd), 0, atol=0.03)
    gap, first, again = model.sample_function({"x": [np.nan, 0.5, 0.5], "z": [1, 1, 1]}, 2).T
    assert np.isnan(gap).all()
    assert_allclose(first, again, atol=1e-6)


def test_draws_are_refused_clearly(model, rows):
    with pytest.raises(nf.InputError, match="Only a Gaussian process"):
        nf.fit("y ~ x", rows).sample_function(NEW)
    with pytest.raises(nf.InputError, match="Did you mean 'sigma'"):
        model.sample_function(NEW, of="sigm")
    with pytest.raises(nf.InputError, match="number of draws"):
        model.sample_function(NEW, 0)


def test_known_noise_for_each_row(rows):
    rows = rows.assign(y=rows["truth"] + rows["sd"] * rows["noise"], n=rows["sd"] ** -2)
    model = nf.fit("y ~ x + z; sigma ~ 0 + offset(log(sd))", rows, method="gp")
    covariance = fitted_kernel(model)(rows[["x", "z"]]) + np.diag(rows["sd"] ** 2)
    evidence = stats.multivariate_normal.logpdf(rows["y"] - model.values["mu.Intercept"], cov=covariance)
    assert model.log_evidence == pytest.approx(evidence)
    averages = nf.fit("y | mean_of(n) ~ x + z; sigma ~ 0", rows, method="gp")
    assert (averages.log_evidence, averages.loglik) == pytest.approx((evidence, model.loglik), abs=1e-3)


def test_sums_and_products_reach_their_optimum(rows):
    model = nf.fit("y ~ 0 + x + z", rows, method="gp(kernel=rbf(x) * matern32(z) + rbf(z))")
    dx, dz = (np.abs(np.subtract.outer(*[rows[name].to_numpy()] * 2)) for name in "xz")

    def loss(logs):
        first, lx, lz, second, lz2, sigma = np.exp(logs)
        covariance = first**2 * np.exp(-((dx / lx) ** 2) / 2 - 3**0.5 * dz / lz) * (1 + 3**0.5 * dz / lz)
        covariance += second**2 * np.exp(-((dz / lz2) ** 2) / 2) + sigma**2 * np.eye(120)
        return -stats.multivariate_normal.logpdf(rows["y"], cov=covariance)

    logs = np.log(list(model.values.values()))
    assert model.log_evidence == pytest.approx(-loss(logs))
    assert_allclose(optimize.approx_fprime(logs, loss, 1e-6), 0, atol=0.05)


def test_units_origins_and_order_do_not_matter(model, rows):
    moved = rows.assign(x=1e6 * rows["x"] + 1e9, y=1e-7 * rows["y"] + 1e-3)[::-1]
    other = nf.fit("y ~ x + z", moved, method="gp")
    assert other.log_evidence == pytest.approx(model.log_evidence - 120 * np.log(1e-7), abs=1e-3)
    assert other.values["mu.lengthscale[x]"] == pytest.approx(1e6 * model.values["mu.lengthscale[x]"], rel=1e-3)
    assert other.values["sigma"] == pytest.approx(1e-7 * model.values["sigma"], rel=1e-3)


def test_weights_are_repeated_rows_and_offsets_shift(rows):
    rows = rows.assign(x=rows["x"].round(1), w=1 + np.arange(120) % 3)
    weighted = nf.fit("y ~ x + offset(z)", rows.assign(y=rows["y"] + rows["z"]), method="gp", weights="w")
    repeated = nf.fit("y ~ x", rows.loc[rows.index.repeat(rows["w"])], method="gp")
    for name in ("log_evidence", "loglik", "edf"):
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name), abs=1e-3)
    assert_allclose(weighted.predict(NEW).mean() - NEW["z"], repeated.predict(NEW).mean(), atol=1e-3)


def test_copied_rows_do_not_pass_for_a_lack_of_noise(model, rows):
    with pytest.warns(nf.FitWarning, match="counted once"):
        doubled = nf.fit("y ~ x + z", pd.concat([rows, rows]), method="gp")
    assert doubled.values == pytest.approx(model.values, rel=1e-3)
    assert doubled.loglik == pytest.approx(2 * model.loglik, abs=1e-2)


@pytest.mark.parametrize("method", ["gp", "gp(kernel=rbf)", "gp(inducing=100)"])
@pytest.mark.parametrize("function", [lambda x: np.sin(7 * x), lambda x: 2 * x, lambda x: 0 * x + 3])
def test_no_noise_is_a_named_boundary(rows, method, function):
    with pytest.warns(nf.FitWarning, match="sigma heads for 0"):
        model = nf.fit("y ~ x", rows.assign(y=function(rows["x"])), method=method)
    assert model.status == "boundary"
    assert_allclose(model.predict(NEW[:3]).quantile(0.9), function(NEW["x"][:3]), atol=1e-3)
    assert np.isfinite(model.sample_function(rows, 2)).all()


def test_noise_alone_gives_a_constant(rows):
    model = nf.fit("noise ~ x", rows, method="gp")
    assert model.edf < 6
    assert_allclose(model.predict(NEW).std(), rows["noise"].std(), rtol=0.05)


def test_constant_columns_are_named_and_change_nothing(model, rows):
    with pytest.warns(nf.FitWarning, match="constant, and were left out: 'c', 'h'"):
        padded = nf.fit("y ~ x + c + h + z", rows.assign(c=0.1, h="one"), method="gp")
    assert padded.values == pytest.approx(model.values)
    assert nf.fit("y ~ 1", rows, method="gp").values["sigma"] == pytest.approx(rows["y"].std(ddof=0), rel=1e-3)


def test_a_factor_has_one_lengthscale_and_no_special_level(rows):
    rows = rows.assign(y=rows["y"] + 2 * (rows["g"] == "b"))
    model, other = (nf.fit(f"y ~ x + z + {term}", rows, method="gp") for term in ("g", "C(g, reference='c')"))
    assert sum("lengthscale" in name for name in model.values) == 3
    assert other.log_evidence == pytest.approx(model.log_evidence)
    assert np.diff(model.predict({"x": [0.5] * 2, "z": [25] * 2, "g": ["a", "b"]}).mean()) == pytest.approx(2, abs=0.3)


def test_a_quick_function_is_not_taken_for_noise(rows):
    model = nf.fit("y ~ x", rows.assign(y=np.sin(80 * rows["x"]) + 3 * rows["x"] + 0.1 * rows["noise"]), method="gp")
    assert model.values["sigma"] == pytest.approx(0.1, rel=0.3)


def test_a_period_is_found_behind_a_stronger_harmonic(rows):
    def function(z):
        return np.sin(2 * np.pi * z / 7) + 2 * np.cos(4 * np.pi * z / 7) + z / 10

    rows = rows.assign(y=function(rows["z"]) + 0.1 * rows["noise"])
    for kernel in ("periodic + linear", "periodic(period=7) + linear"):
        model = nf.fit("y ~ z", rows, method=nf.GaussianProcess(kernel))
        assert model.values["mu.periodic.period[z]"] == pytest.approx(7, abs=0.02)
        assert model.predict({"z": [80.0]}).mean() == pytest.approx(function(80), abs=0.3)


@pytest.mark.parametrize(
    ("formula", "kernel", "message"),
    [
        ("y ~ s(x)", "rbf", r"takes no s\(x\). Write x"),
        ("y ~ x", "rbf(xx)", "Did you mean 'x'"),
        ("y ~ x + z", "rbf(x)", "No part of the kernel .* uses 'z'"),
    ],
)
def test_formulas_that_do_not_suit_are_named(rows, formula, kernel, message):
    with pytest.raises(nf.InputError, match=message):
        nf.fit(formula, rows, method=nf.GaussianProcess(kernel))


def test_a_saved_model_is_the_same_model(model, tmp_path):
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 20_000  # It holds no matrix of rows by rows.
    for copy in (nf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == model.summary()
        assert_allclose(copy.interval(NEW), model.interval(NEW), rtol=1e-12)


def test_a_file_of_format_1_opens():
    predicted = nf.load(SAVED / "gp.nllfit").predict(NEW)
    assert_allclose(predicted.mean(), [0.047697197, 0.47054239, -0.55680587, 8.1733723], rtol=1e-6)
    assert_allclose(predicted.std(), [0.18429967, 0.17736682, 0.24921106, 24.423277], rtol=1e-6)
