"""Right answers under the defaults where rows are sparse, few, or far from those fitted."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import nllfit as nf

pytestmark = pytest.mark.filterwarnings("ignore::nllfit.FitWarning")
CHI_SQUARED = stats.chi2(1).ppf(0.95)


def covered(model, table):
    band = model.interval(table)
    return ((band["lower"] <= table["y"]) & (table["y"] <= band["upper"])).mean()


def test_a_smooths_doubt_grows_with_the_cube_of_the_distance_and_its_spread_stays_put():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 400)
    model = nf.fit("y ~ s(x); sigma ~ s(x)", {"x": x, "y": rng.normal(np.sin(x), np.exp(-0.2 * x))})
    far = {"x": x.max() + np.array([0, 100, 400.0])}
    widths = np.diff(model.interval(far, of="mu"))[:, 0]
    assert widths[2] / widths[1] == pytest.approx(4**1.5, rel=0.02)
    assert_allclose(model.predict(far).std(), model.predict(far).std()[0])


@pytest.mark.parametrize("formula", ["y ~ a * b", "y ~ 0 + a:b", "y ~ b * a", "y ~ a + b + a:b + s(x)"])
def test_a_cell_without_data_is_refused(formula):
    table = pd.DataFrame({"a": list("ppqqqq") * 5, "b": list("vvuuvv") * 5, "y": [1, 3, 4, 6, 9, 11] * 5})
    model = nf.fit(formula, table.assign(x=np.arange(30) // 6))
    assert_allclose(model.predict({"a": ["p", "q"], "b": ["v", "u"], "x": [1, 1]}).mean(), [2, 5], atol=1e-6)
    with pytest.raises(nf.InputError, match="could not estimate row"):
        model.interval({"a": ["q", "p"], "b": ["u", "u"], "x": [1, 1]})


def test_only_rows_that_break_an_alias_are_refused(table):
    model = nf.fit("y ~ x + z + w", table.assign(w=2 * table.x - table.z + 1e6))
    new = pd.DataFrame({"x": [50.0], "z": [-70.0]})
    assert_allclose(model.predict(new.assign(w=1e6 + 170)).mean(), nf.fit("y ~ x + z", table).predict(new).mean())
    with pytest.raises(nf.InputError, match="w has no estimate"):
        model.predict(new.assign(w=1e6 + 171))


@pytest.mark.parametrize("levels", [1, 150])
@pytest.mark.parametrize("rows", [3, 40])
def test_levels_without_events_get_the_profile_likelihoods_bound(levels, rows):
    names = [f"z{number}" for number in range(levels)]
    y = np.r_[np.random.default_rng(0).poisson(0.3, 200), np.zeros(levels * rows)]
    model = nf.fit("y ~ g", {"g": ["a"] * 200 + names * rows, "y": y}, "poisson")
    band = model.interval({"g": names}, level=0.95, of="mean")
    assert_allclose(band["upper"], CHI_SQUARED / 2 / rows, rtol=0.06)
    assert band["lower"].max() < 1e-6 and model.coefficients["lower"].iloc[1] == -np.inf
    events = y.sum()
    reference = model.interval({"g": ["a"]}, level=0.95, of="mean").iloc[0]
    assert_allclose(reference[["lower", "upper"]], events / 200 * np.exp([-1.96, 1.96] / np.sqrt(events)), rtol=0.02)


def test_a_dispersion_at_its_limit_gets_the_profile_likelihoods_bound():
    y = np.array([4, 5, 6, 3, 7, 5, 2, 8, 4, 6])

    def deviance(alpha):
        return 2 * (stats.poisson.logpmf(y, 5) - stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + 5 * alpha))).sum()

    bound = optimize.brentq(lambda alpha: deviance(alpha) - CHI_SQUARED, 1e-3, 5)
    additive = nf.fit("y ~ 1", {"y": y}, "negative_binomial")
    function = nf.Function(lambda values, _: dict(values), {"mu": nf.Positive(1), "alpha": nf.Positive(1)})
    assert additive.interval({"y": [0]}, level=0.95, of="alpha")["upper"].item() == pytest.approx(bound, rel=0.05)
    ours = nf.fit("y ~ 1", {"y": y}, "negative_binomial", method=function)
    assert ours.coefficients.loc[("alpha", "alpha"), "upper"] == pytest.approx(bound, rel=0.05)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_ordinal_groups_that_share_no_class(link):
    group = np.repeat([0, 1], 40)
    model = nf.fit("y ~ g", {"g": group, "y": 2 * group + np.tile([0, 1], 40)}, f"ordinal(link={link})")
    assert model.status == "boundary"
    assert_allclose(model.predict({"g": [0, 1]}, True).probabilities, np.kron(np.eye(2), [0.5, 0.5]), atol=0.06)
    lower, upper = model.interval({"g": [1]}, of="mean").iloc[0]
    assert 2.3 < lower < 2.5 < upper < 2.7


def test_an_optimum_on_the_edge_of_a_link():
    model = nf.fit("y ~ x", {"x": np.arange(5), "y": [0, 1, 5, 6, 8]}, "poisson(link=identity)")
    assert model.status == "boundary" and "end of its range" in model.warnings[0]
    assert_allclose(model.coefficients["estimate"], [0, 2], atol=1e-6)
    assert model.interval({"x": [0]}, of="mean")["lower"].item() >= 0


@pytest.mark.parametrize("seed", range(5))
def test_a_relative_risk_near_one(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=150)
    y = 1 * (rng.random(150) < np.exp(-1.2 + 1.19 * x))
    design = np.c_[np.ones(150), x]
    best = optimize.minimize(
        lambda b: -stats.bernoulli.logpmf(y, np.exp(np.minimum(design @ b, -1e-12))).sum(),
        [-1, 0.5],
        constraints=optimize.LinearConstraint(design[[x.argmin(), x.argmax()]], ub=0),
    )
    assert nf.fit("y ~ x", {"x": x, "y": y}, "bernoulli(link=log)").loglik == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_a_mixture_does_as_well_as_em_from_the_truth(seed):
    rng = np.random.default_rng(seed)
    mu, sigma, shares = np.cumsum(rng.uniform(2, 6, 4)), rng.uniform(0.3, 1.2, 4), rng.dirichlet(np.full(4, 2))
    picks = rng.choice(4, 600, p=shares)
    y = rng.normal(mu[picks], sigma[picks])
    for _ in range(200):
        logs = np.log(shares) + stats.norm.logpdf(y[:, None], mu, sigma)
        weights = special.softmax(logs, axis=1)
        shares, mu = weights.mean(axis=0), y @ weights / weights.sum(axis=0)
        sigma = np.sqrt(((y[:, None] - mu) ** 2 * weights).sum(axis=0) / weights.sum(axis=0))
    assert nf.fit("y ~ 1", {"y": y}, "mixture(normal, 4)").loglik > special.logsumexp(logs, axis=1).sum() - 0.5


@pytest.mark.parametrize(
    ("family", "shapes"), [("sinh_arcsinh", {"nu": 0.3, "tau": 0.9}), ("gev", {"xi": -0.1}), ("normal", {})]
)
def test_smooths_on_both_parameters_of_thirty_rows(family, shapes):
    shares = []
    for seed in range(12):
        x = np.random.default_rng(seed).uniform(size=330)
        y = nf.distribution(family, mu=np.sin(5 * x), sigma=np.exp(0.4 * x - 1), **shapes).sample(1, seed + 100)[0]
        model = nf.fit("y ~ s(x); sigma ~ s(x)", {"x": x[:30], "y": y[:30]}, family)
        shares.append(covered(model, {"x": x[30:], "y": y[30:]}))
    assert 0.85 < np.mean(shares) < 0.95 and np.sum(np.less(shares, 0.75)) <= 1


def test_a_gaussian_process_with_nearly_as_many_lengthscales_as_rows(tmp_path):
    shares = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        inputs = rng.normal(size=(330, 8))
        y = inputs[:, 0] + rng.normal(size=330)
        nf.fit("y ~ X", {"X": inputs[:30], "y": y[:30]}, method="gp").save(tmp_path / "model")
        shares.append(covered(nf.load(tmp_path / "model"), {"X": inputs[30:], "y": y[30:]}))
    assert 0.84 < np.mean(shares) < 0.95


LINE = nf.Function(
    lambda v, c: {"mu": v["a"] + v["b"] * c["x"], "sigma": v["s"]}, {"a": 0, "b": 0, "s": nf.Positive(1)}
)


@pytest.mark.parametrize("method", ["additive", LINE], ids=["additive", "function"])
def test_rows_share_each_draw_of_the_estimates(table, method):
    few, new = table.head(25), pd.DataFrame({"x": np.linspace(0, 2, 50)})
    peer, columns = smf.ols("y ~ x", few).fit(), np.array([50, new.x.sum()])
    variance = (50 * peer.scale + columns @ peer.cov_params() @ columns) * 23 / 21  # That of a t on 23 degrees.
    predicted = nf.fit("y ~ x", few, method=method).predict(new, uncertainty=True)
    draws = predicted.sample(20_000)
    assert draws.sum(axis=1).var() == pytest.approx(variance, rel=0.05)
    assert stats.kstest(predicted.cdf(draws)[:, -1], "uniform").pvalue > 0.01


def test_a_gaussian_processs_rows_share_their_draws():
    x = np.linspace(0, 1, 100)
    model = nf.fit("y ~ x", {"x": x, "y": np.sin(9 * x) + np.random.default_rng(0).normal(0, 0.1, 100)}, method="gp")
    assert np.corrcoef(model.predict({"x": [3.0, 3.001]}).sample(500).T)[0, 1] > 0.95


def test_the_mean_of_a_t_has_both_ends():
    for seed in range(10):
        model = nf.fit("y ~ 1", {"y": np.random.default_rng(seed).standard_t(5, 25)}, "student_t")
        assert_allclose(model.interval({"y": [0]}, of="mean"), model.interval({"y": [0]}, of="mu"))


def test_a_return_levels_interval_follows_the_profile_likelihood():
    y = stats.genextreme(0.0).rvs(80, random_state=np.random.default_rng(3))
    model = nf.fit("y ~ 1", {"y": y}, "gev")
    estimate = model.predict({"y": [0]}).quantile(0.99).item()

    def deviance(level):
        def nll(values):
            shape, scale = values[0], np.exp(values[1])
            return -stats.genextreme.logpdf(y, shape, level - scale * stats.genextreme.ppf(0.99, shape), scale).sum()

        return 2 * (optimize.minimize(nll, [-0.05, 0.1], method="Nelder-Mead").fun + model.loglik) - CHI_SQUARED

    profile = [optimize.brentq(deviance, estimate, estimate + reach, xtol=0.01) for reach in (-1.8, 6)]
    band = model.interval({"y": [0]}, level=0.95, of=0.99).iloc[0]
    assert_allclose(band - estimate, np.subtract(profile, estimate), rtol=0.15)


@pytest.mark.parametrize("options", [{"errors": "robust"}, {"cluster": "g"}], ids=str)
def test_a_functions_robust_errors_are_the_additive_methods(table, options):
    ours = nf.fit("y ~ x", table, method=nf.Function(LINE.f, LINE.start, **options))
    assert_allclose(
        ours.coefficients.iloc[:2],
        nf.fit("y ~ x", table, method=nf.Additive(**options)).coefficients.iloc[:2],
        rtol=1e-5,
    )


def test_a_function_of_a_mixture_is_restarted():
    def parts(values, _):
        return {"mu": values["mu"], "sigma": jnp.ones(2), "weight": jnp.full(2, 0.5)}

    y = np.random.default_rng(0).normal(np.tile([-3, 3], 100))
    model = nf.fit("y ~ 1", {"y": y}, "mixture(normal, 2)", method=nf.Function(parts, {"mu": [1.0, 1.0]}))
    assert "9 starts" in model.summary()
    assert_allclose(np.sort(model.values["mu"]), [-3, 3], atol=0.3)
