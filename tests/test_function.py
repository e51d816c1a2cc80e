"""The user's own function, against closed forms, SciPy, NIST's certified values and the additive method."""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_hess

import nllfit as nf

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:.* is never negative")

RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
ROWS = {
    "x": X,
    "y": 1 + 2 * X + RNG.normal(size=60),
    "w": RNG.integers(1, 4, 60),
    "hit": RNG.random(60) < 1 / (1 + np.exp(-X)),
    "group": RNG.choice(["b", "a", "c"], 60),
}
START = {"a": 0.0, "b": 0.0, "sigma": nf.Positive(1.0)}


def line(values, columns):
    return {"mu": values["a"] + values["b"] * columns["x"], "sigma": values["sigma"]}


def logistic(values, columns):
    return {"p": nf.Linked(values["a"] + values["b"] * columns["x"])}


def hill(values, columns):
    rise = 1 - 1 / (1 + (columns["x"] / values["half"]) ** values["power"])
    return {"mu": values["top"] * rise, "sigma": values["sigma"]}


def network(values, columns):
    hidden = jnp.maximum(values["biases"] + values["slopes"] * columns["x"][:, None], 0)
    return {"mu": values["offset"] + hidden @ values["weights"], "sigma": values["sigma"]}


def fit(f=line, start=START, rows=ROWS, formula="y ~ x", family="normal", weights=None, **options):
    return nf.fit(formula, rows, family, method=nf.Function(f, start, **options), weights=weights)


@pytest.mark.parametrize("sigma", [nf.Positive(1.0), 30.0])
def test_a_line_is_the_linear_model(sigma):
    ours, linear = fit(start=START | {"sigma": sigma}, weights="w"), nf.fit("y ~ x", ROWS, weights="w")
    assert (ours.status, ours.edf) == ("converged", 3)
    assert ours.loglik == pytest.approx(linear.loglik, abs=1e-9)
    assert ours.history[-1] == pytest.approx(-ours.loglik)
    assert (np.diff(ours.history) <= 1e-9).all()
    assert_allclose(ours.coefficients.loc["mu"], linear.coefficients.loc["mu"], rtol=1e-5, atol=1e-12)
    for of in ("y", "mean", "sigma"):
        assert_allclose(ours.interval(ROWS, of=of), linear.interval(ROWS, of=of), atol=1e-5)
    assert "global" in ours.summary()


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y | censored(lower=0) ~ x", "normal"), ("y | mean_of(w) ~ x", "normal"), ("y ~ x", "laplace")],
)
def test_other_likelihoods_agree_with_the_additive_method(formula, family):
    ours, linear = fit(formula=formula, family=family), nf.fit(formula, ROWS, family)
    assert ours.loglik == pytest.approx(linear.loglik, abs=1e-6)
    assert_allclose(ours.coefficients.iloc[:2, :2], linear.coefficients.iloc[:2, :2], rtol=1e-4)


def test_a_logit_stays_in_log_space():
    options = {"formula": "hit ~ x", "family": "bernoulli"}
    confident = fit(logistic, {"a": 0, "b": 500}, free=[], **options)
    assert confident.status == "evaluated"
    assert confident.loglik == pytest.approx(-np.logaddexp(0, np.where(ROWS["hit"], -500, 500) * X).sum())
    model = fit(logistic, {"a": 0, "b": 500}, **options)
    assert model.loglik == pytest.approx(nf.fit("hit ~ x", ROWS, "bernoulli").loglik, abs=1e-9)
    assert "The loss is convex" in model.summary()
    with pytest.raises(nf.InputError, match="Linked"):
        fit(lambda v, c: {"p": 1 / (1 + jnp.exp(-v["b"] * c["x"]))}, {"b": 100}, **options)


@pytest.fixture(scope="module")
def doses():
    x = np.repeat([0, 0.1, 0.3, 1, 3, 10], 5)
    rows = {"x": x, "y": 4 * x**0.8 / (1 + x**0.8) + np.random.default_rng(1).normal(0, 0.3, 30)}
    start = {"top": 1.0, "half": nf.Between(5.0, 0, 50), "power": nf.Positive(1.0), "sigma": nf.Positive(1.0)}
    return rows, fit(hill, start, rows)


def test_errors_are_the_observed_information_even_with_a_dose_of_zero(doses):
    rows, model = doses

    def nll(v):
        return -stats.norm.logpdf(rows["y"], v[0] * rows["x"] ** v[2] / (v[1] ** v[2] + rows["x"] ** v[2]), v[3]).sum()

    table = model.coefficients
    best = optimize.minimize(nll, [4, 1, 0.8, 0.3], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13})
    assert_allclose(table["estimate"], best.x, rtol=1e-6)
    assert_allclose(table["std_error"], np.sqrt(np.linalg.inv(approx_hess(best.x, nll)).diagonal()), rtol=1e-4)
    half = table.loc[("mu", "half")]
    assert 0 < half["estimate"] - half["lower"] < half["upper"] - half["estimate"]
    assert "may be local" in model.summary()


@pytest.mark.parametrize(
    ("curve", "x", "y", "start", "certified"),
    [
        (
            lambda b, x: b[0] * (1 - jnp.exp(-b[1] * x)),
            [1, 2, 3, 5, 7, 10],
            [109, 149, 149, 191, 213, 224],
            [1, 1],
            [213.80940889, 0.54723748542],
        ),
        (
            lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
            [4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625],
            [0.1957, 0.1947, 0.1735, 0.16, 0.0844, 0.0627, 0.0456, 0.0342, 0.0323, 0.0235, 0.0246],
            [25, 39, 41.5, 39],
            [0.19280693458, 0.19128232873, 0.12305650693, 0.13606233068],
        ),
    ],
    ids=["BoxBOD", "MGH09"],
)
def test_nist_problems_from_their_far_starts(curve, x, y, start, certified):
    start = {"b": start, "sigma": nf.Positive(1.0)}
    model = fit(lambda v, c: {"mu": curve(v["b"], c["x"]), "sigma": v["sigma"]}, start, {"x": x, "y": y})
    assert_allclose(model.values["b"], certified, rtol=1e-7)


@pytest.mark.parametrize("optimizer", ["newton", "lbfgs", "coordinate", "adam", "sgd"])
def test_every_optimizer_in_awkward_units(optimizer):
    rows = {"x": 1e4 * X, "y": 1e-6 * ROWS["y"]}
    slope, intercept = np.polyfit(rows["x"], rows["y"], 1)
    is_stochastic = optimizer in ("adam", "sgd")
    options = {"steps": 600, "batch_size": 50} if is_stochastic else {}
    model = fit(start=START | {"sigma": nf.Positive(1e-6)}, rows=rows, optimizer=optimizer, **options)
    assert model.status == ("stopped" if is_stochastic else "converged")
    assert "went the rest" not in model.summary()
    # Minibatches leave noise, which should be less than the estimates' own.
    misses = (model.coefficients["estimate"][:2] - [intercept, slope]) / model.coefficients["std_error"][:2]
    assert_allclose(misses, 0, atol=1 if is_stochastic else 1e-6)


def test_a_spent_budget_is_said_to_be_one():
    with pytest.warns(nf.FitWarning, match="stopped after 2 steps"):
        model = fit(optimizer="sgd", steps=2)
    assert model.status == "stopped"
    assert model.coefficients["std_error"].isna().all()


def test_an_optimum_on_a_kink():
    x = np.linspace(0, 10, 100)
    y = np.maximum(x - 5, 0) + np.random.default_rng(2).normal(0, 0.5, 100)
    start = {"biases": [-3.0], "slopes": [1.0], "weights": [0.5], "offset": 0.0, "sigma": nf.Positive(1.0)}
    with pytest.warns(nf.FitWarning, match=r"cannot identify biases\[0\], slopes\[0\], weights\[0\]:"):
        model = fit(network, start, {"x": x, "y": y})

    def squares(knot):
        return np.polyfit(np.maximum(x - knot, 0), y, 1, full=True)[1][0]

    knot = min(np.r_[x[40:60], np.linspace(4, 6, 500)], key=squares)
    assert knot in x
    assert model.loglik == pytest.approx(-50 * np.log(2 * np.pi * np.e * squares(knot) / 100), abs=1e-4)
    assert (model.status, model.edf) == ("converged", 4)
    assert model.coefficients["std_error"].isna().tolist() == [True, True, True, False, False]


def test_restarts_count_the_optima():
    x = np.linspace(0, 6, 80)
    rows = {"x": x, "y": np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.1, 80)}
    start = {"pace": nf.Positive(1.5), "sigma": nf.Positive(1.0)}

    def wave(values, columns):
        return {"mu": jnp.sin(values["pace"] * columns["x"]), "sigma": values["sigma"]}

    assert abs(fit(wave, start, rows).values["pace"] - 3) > 0.5
    model = fit(wave, start, rows, restarts=15)
    assert model.values["pace"] == pytest.approx(3, abs=0.02)
    assert "16 starts found" in model.summary()
    assert "distinct optima" in model.summary()


def test_boundaries():
    with pytest.warns(nf.FitWarning, match="limit of b,"):
        model = fit(start=START | {"b": nf.Between(0.5, 0, 1)})
    assert model.status == "boundary"
    assert_allclose([model.values["a"], model.values["b"]], [np.mean(ROWS["y"] - X), 1])
    assert model.coefficients["std_error"].isna().tolist() == [False, True, False]
    with pytest.warns(nf.FitWarning, match="limit of sigma"):
        exact = fit(rows={"x": X, "y": 1 + 2 * X})
    assert_allclose([exact.values["a"], exact.values["b"]], [1, 2])


def test_priors_are_conjugate():
    model = fit(free=["a", "b"], priors={"a": (0, 2), "b": (1, 0.1)})
    design, variances = np.column_stack([np.ones(60), X]), np.array([4, 0.01])
    covariance = np.linalg.inv(design.T @ design + np.diag(1 / variances))
    assert_allclose(model.coefficients["estimate"], covariance @ (design.T @ ROWS["y"] + [0, 100]))
    assert_allclose(model.coefficients["std_error"], np.sqrt(covariance.diagonal()))
    marginal = stats.multivariate_normal(X, np.eye(60) + design * variances @ design.T)
    assert model.log_evidence == pytest.approx(marginal.logpdf(ROWS["y"]))


def test_factors_matrices_and_many_values():
    rng = np.random.default_rng(0)
    rows = ROWS | {"M": rng.normal(size=(60, 20))}
    start = {"levels": np.zeros(3), "slopes": np.zeros(20), "sigma": nf.Positive(1.0)}

    def f(values, columns):
        return {"mu": values["levels"][columns["group"]] + columns["M"] @ values["slopes"], "sigma": values["sigma"]}

    model, linear = fit(f, start, rows, "y ~ group + M"), nf.fit("y ~ 0 + group + M", rows)
    assert_allclose(model.coefficients.loc["mu"], linear.coefficients.loc["mu"], atol=1e-6)
    with pytest.raises(nf.InputError, match="fitted without that level"):
        model.predict({"group": ["d"], "M": np.zeros((1, 20))})


def test_many_sorted_rows_agree_with_curve_fit():
    x = np.linspace(0, 5, 200_000)
    y = 3 * np.exp(-0.7 * x) + np.random.default_rng(0).normal(0, 0.2, len(x))
    model = fit(lambda v, c: {"mu": v["a"] * jnp.exp(-v["b"] * c["x"]), "sigma": v["sigma"]}, rows={"x": x, "y": y})
    expected, covariance = optimize.curve_fit(lambda x, a, b: a * np.exp(-b * x), x, y)
    table, residuals = model.coefficients.loc["mu"], y - expected[0] * np.exp(-expected[1] * x)
    assert_allclose((table["estimate"] - expected) / table["std_error"], 0, atol=0.01)
    assert_allclose(table["std_error"], np.sqrt(covariance.diagonal()), rtol=3e-3)
    assert model.loglik == pytest.approx(stats.norm.logpdf(residuals, 0, residuals.std()).sum(), abs=0.5)
    assert model.loglik == pytest.approx(model.predict({"x": x}).logpdf(y).sum(), abs=2e-3)


def test_a_changed_global_is_not_served_from_a_cache():
    scale = [1.0]

    def scaled(values, columns):
        return {"mu": values["a"] + scale[0] * values["b"] * columns["x"], "sigma": values["sigma"]}

    first = fit(scaled)
    scale[0] = 2.0
    second = fit(scaled)
    assert second.values["b"] == pytest.approx(first.values["b"] / 2)
    assert_allclose(first.predict(ROWS).mean(), second.predict(ROWS).mean())


def test_a_loop_of_fits_compiles_once(caplog):
    def fit_some(count):
        def f(values, columns):  # A new object each time, as a lambda in a loop is.
            return {"mu": values["means"][columns["group"]], "sigma": values["sigma"]}

        start = {"means": np.zeros(3), "sigma": nf.Positive(1.0)}
        fit(f, start, {name: column[:count] for name, column in ROWS.items()}, "y ~ group").interval(ROWS)
        return caplog.text.count("Finished XLA compilation")

    with jax.log_compiles():
        assert 0 < fit_some(60) == fit_some(45) == fit_some(30)


def test_a_file_asks_for_its_function(doses, tmp_path):
    rows, model = doses
    model.save(tmp_path / "model")
    for copy in (nf.load(tmp_path / "model", hill), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.interval(rows), model.interval(rows), rtol=1e-14)
    with pytest.raises(nf.InputError, match="function=your_function"):
        nf.load(tmp_path / "model")
    for other in (line, lambda v, c: hill(v | {"top": 1.001 * v["top"]}, c)):
        with pytest.raises(nf.InputError, match="not the function"):
            nf.load(tmp_path / "model", other)


def test_an_old_file_opens():
    model = nf.load(Path(__file__).parent / "saved" / "function.nllfit", line)
    assert_allclose(model.interval({"x": [0.5]}), nf.fit("y ~ x", ROWS).interval({"x": [0.5]}), atol=1e-6)


def test_new_rows_may_be_missing_but_not_illegal(doses):
    assert np.isnan(doses[1].predict({"x": [1, np.nan]}).mean()).tolist() == [False, True]
    assert len(doses[1].interval({"x": np.zeros(0)})) == 0
    with pytest.raises(nf.InputError, match="illegal value for mu in row"):
        doses[1].predict({"x": [1, -1]})


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda v, c: v["a"], r"return a dict: \{'mu': \.\.\., 'sigma'"),
        (lambda v, c: {"mu": v["a"], "sigm": 1}, "Did you mean 'sigma'"),
        (lambda v, c: {"mu": v["a"]}, "does not return sigma"),
        (lambda v, c: {"mu": c["x"][:, None], "sigma": 1}, r"mu the shape \(rows, 1\)"),
        (lambda v, c: {"mu": c["z"], "sigma": 1}, "'z', which is not on the right side"),
        (lambda v, c: {"mu": v["c"], "sigma": 1}, "'c', which is not in start"),
        (lambda v, c: {"mu": np.exp(v["a"]), "sigma": 1}, "jax.numpy"),
        (lambda v, c: {"mu": max(v["a"], 0), "sigma": 1}, "jnp.maximum"),
        (lambda v, c: {"mu": jnp.log(c["x"]), "sigma": 1}, "NaN or an illegal value for mu in row"),
        (lambda v, c: {"mu": v["a"], "sigma": v["b"]}, "sigma in row .*must be above 0.*Positive"),
        (lambda v, c: {"mu": jnp.arange(len(c["x"])), "sigma": 1}, "depends on other rows"),
        (lambda v, c: {"mu": v["b"] * c["x"] / c["x"].max(), "sigma": 1}, "depends on other rows"),
        (lambda v, c: {"mu": c["x"] * X, "sigma": 1}, "take all its data from them"),
        (lambda v, c: {"mu": jnp.sqrt(v["a"]), "sigma": 1}, "no derivative"),
    ],
)
def test_faulty_functions_are_explained(f, message):
    with pytest.raises(nf.InputError, match=message):
        fit(f)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": START | {"sigma": nf.Positive(0)}}, "sigma starts at 0"),
        ({"start": START | {"a": [1, np.nan]}}, r"a\[1\] starts at nan"),
        ({"start": START | {"a": [nf.Positive(1)]}}, r"Positive\(\[1, 2\]\)"),
        ({"free": ["sigm"]}, "Did you mean 'sigma'"),
        ({"optimizer": "bfgs"}, "Did you mean 'lbfgs'"),
        ({"priors": {"a": 1}}, r"pair \(mean, sd\)"),
        ({"formula": "y ~ s(x)"}, r"Move s\(x\) into the function"),
    ],
)
def test_faulty_options_are_explained(options, message):
    with pytest.raises(nf.InputError, match=message):
        fit(**options)


def test_a_factors_codes_are_checked_and_stay_put_in_a_fold():
    rng = np.random.default_rng(0)
    data = {"g": ["a", *["b", "c"] * 20], "y": np.r_[0, np.tile([0, 5], 20)] + rng.normal(0, 0.2, 41)}

    def method(means):
        start = {"means": means, "sigma": nf.Positive(1.0)}
        return nf.Function(lambda v, c: {"mu": v["means"][c["g"]], "sigma": v["sigma"]}, start, free=["sigma"])

    with pytest.raises(nf.InputError, match="g has 3"):
        nf.fit("y ~ g", data, method=method([0, 0]))
    assert nf.cross_validate("y ~ g", data, method=method([0, 0, 5]), folds=2).loc["rmse", "mean"] < 0.3
