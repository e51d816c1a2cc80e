"""Gaussian processes on inducing points: many rows, other families, and noise that changes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

import nllfit as nf
from nllfit.methods.gp import inducing

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:.* is never negative")

NEW = pd.DataFrame({"x": [0.2, 0.5, 0.8, 6.0]})
RNG = np.random.default_rng(0)
X, NOISE = RNG.random(200), RNG.standard_normal(200)
TRUTH = np.sin(7 * X)
ROWS = pd.DataFrame(
    {
        "x": X,
        "y": TRUTH + 0.2 * NOISE,
        "fanned": TRUTH + (0.05 + 0.5 * X) * NOISE,
        "heavy": TRUTH + 0.1 * RNG.standard_t(2, 200),
        "flag": 1.0 * (RNG.random(200) < special.expit(3 * TRUTH)),
        "count": RNG.poisson(np.exp(1 + TRUTH)),
        "grade": np.digitize(TRUTH + 0.4 * NOISE, [-0.5, 0.5]),
    }
)


@pytest.fixture(scope="module")
def fanned():
    return nf.fit("fanned ~ x; sigma ~ x", ROWS, method="gp")


def test_enough_points_give_the_exact_answer():
    exact, sparse = (nf.fit("y ~ x", ROWS, method=method) for method in ("gp", "gp(inducing=150)"))
    assert "exact" in exact.summary() and "inducing points" in sparse.summary()
    for name in ("log_evidence", "loglik", "edf"):
        assert getattr(sparse, name) == pytest.approx(getattr(exact, name), abs=0.05)
    assert_allclose(sparse.interval(NEW), exact.interval(NEW), rtol=0.03, atol=1e-3)


def test_few_points_give_titsias_bound():
    model = nf.fit("y ~ 0 + x", ROWS, method="gp(inducing=6)")
    values, process = model.values, model.record.fit.predictor.processes[0]
    x, points = X[:, None], process.points * X.std() + X.mean()
    kernel = ConstantKernel(values["mu.amplitude"] ** 2) * Matern(values["mu.lengthscale[x]"], nu=2.5)
    seen = kernel(x, points) @ np.linalg.solve(kernel(points), kernel(points, x))
    bound = stats.multivariate_normal.logpdf(ROWS["y"], cov=seen + values["sigma"] ** 2 * np.eye(200))
    assert len(points) == 6
    assert model.log_evidence == pytest.approx(bound - np.trace(kernel(x) - seen) / (2 * values["sigma"] ** 2))
    assert model.predict({"x": [100.0]}).variance() == pytest.approx(values["mu.amplitude"] ** 2 + values["sigma"] ** 2)


def test_a_classifier_has_scikit_learns_evidence():
    model = nf.fit("flag ~ 0 + x", ROWS, "bernoulli", method="gp")
    peer = GaussianProcessClassifier(ConstantKernel() * Matern(0.3, nu=2.5)).fit(ROWS[["x"]], ROWS["flag"])
    assert model.log_evidence == pytest.approx(peer.log_marginal_likelihood_value_, abs=0.01)
    assert_allclose(model.predict(NEW).mean(), peer.predict_proba(NEW)[:, 1], atol=0.01)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ x", "poisson"),
        ("heavy ~ x", "student_t"),
        ("grade ~ x", "categorical"),
        ("fanned ~ x; sigma ~ x", "normal"),
    ],
)
def test_the_gradient_of_the_evidence(formula, family, monkeypatch):
    class Checked(Exception):
        pass

    def check(evidence, ranges, rivals):
        evidence.tolerance, start = 1e-9, np.array([r.start for r in ranges])
        differences = sum(optimize.approx_fprime(start, lambda x: evidence(x)[0], step) for step in (1e-4, -1e-4)) / 2
        assert_allclose(evidence(start)[1], differences, rtol=2e-3, atol=2e-3)
        raise Checked

    monkeypatch.setattr(inducing.search, "explore", check)
    with pytest.raises(Checked):
        nf.fit(formula, ROWS, family, method="gp(inducing=8)")


def test_noise_that_changes(fanned):
    x = NEW["x"][:3]
    predicted, band = fanned.predict(NEW[:3]), fanned.interval(NEW[:3], 0.99, of="sigma")
    assert_allclose(predicted.mean(), np.sin(7 * x), atol=0.2)
    assert_allclose(predicted.std(), 0.05 + 0.5 * x, rtol=0.25)
    assert ((band["lower"] < 0.05 + 0.5 * x) & (band["upper"] > 0.05 + 0.5 * x)).all()
    assert fanned.log_evidence > nf.fit("fanned ~ x", ROWS, method="gp").log_evidence + 10


def test_the_predicted_variance_is_that_of_the_draws(fanned):
    near = {"x": [0.5, 1.3]}
    mu, sigma = (fanned.sample_function(near, 100_000, seed, of) for seed, of in enumerate(("mu", "sigma")))
    assert_allclose(fanned.predict(near).variance(), mu.var(axis=0) + (sigma**2).mean(axis=0), rtol=0.02)


def test_doubt_grows_away_from_the_data(fanned):
    assert 3 * fanned.predict(NEW).std()[1] < fanned.predict(NEW).std()[3] < np.inf
    band = np.log(nf.fit("count ~ x", ROWS, "poisson", method="gp").interval(NEW, of="mean"))
    widths = band["upper"] - band["lower"]
    assert widths[3] > 4 * widths[1]


def test_outliers_and_censoring():
    robust = nf.fit("heavy ~ x", ROWS, "student_t", method="gp")
    assert_allclose(robust.predict(NEW[:3]).median(), np.sin(7 * NEW["x"][:3]), atol=0.08)
    assert 1.2 < robust.values["nu"] < 4
    censored = nf.fit("y | censored(lower=-0.7) ~ x", ROWS.assign(y=ROWS["y"].clip(-0.7)), method="gp")
    assert censored.predict({"x": [0.673]}).mean() == pytest.approx(-1, abs=0.15)


@pytest.mark.parametrize("family", ["categorical", "ordinal"])
def test_classes(family):
    predicted = nf.fit("grade ~ x", ROWS, family, method="gp").predict(NEW[:3])
    below = stats.norm.cdf([-np.inf, -0.5, 0.5, np.inf], np.sin(7 * NEW[["x"]][:3].to_numpy()), 0.4)
    assert_allclose(predicted.probabilities, np.diff(below), atol=0.2)


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        (1.0 * (X > 0.5), "bernoulli", "p has no finite optimum"),
        (0 * X, "poisson", "mu has no finite optimum"),
        (np.round(np.exp(2 + TRUTH)), "negative_binomial", "alpha heads for 0"),
    ],
)
def test_boundaries_are_named(y, family, message):
    with pytest.warns(nf.FitWarning, match=message):
        model = nf.fit("y ~ x", {"x": X, "y": y}, family, method="gp")
    assert model.status == "boundary"
    assert np.isfinite(model.predict(NEW).mean()).all()


def test_a_weak_input_survives_the_small_first_stage(monkeypatch):
    monkeypatch.setattr(inducing, "_SCOUTING_ROWS", 60)
    rng = np.random.default_rng(1)
    x = rng.random((4000, 2))
    y = np.sin(5 * x[:, 0]) + 0.1 * np.sin(4 * x[:, 1]) + rng.normal(0, 0.5, 4000)
    model = nf.fit("y ~ X", {"X": x, "y": y}, method="gp(kernel=rbf)")
    assert "inducing points" in model.summary()
    assert -np.diff(model.predict({"X": np.array([[0.5, 0.4], [0.5, 0.95]])}).mean()) == pytest.approx(0.16, abs=0.07)


def test_a_saved_model_is_the_same_model(fanned, tmp_path):
    fanned.save(tmp_path / "model")
    assert_allclose(nf.load(tmp_path / "model").interval(NEW), fanned.interval(NEW), rtol=1e-12)
