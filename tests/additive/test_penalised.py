"""Smooths, random intercepts and priors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import nllfit as nf

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:.* is never negative")


def error_of(model, data, truth):
    return np.sqrt(np.mean((model.predict(data).mean() - truth) ** 2))


@pytest.mark.parametrize(
    ("draw", "curve"),
    [
        (lambda rng: rng.uniform(size=600), lambda x: np.sin(20 * x)),
        (lambda rng: rng.normal(size=600), lambda x: np.sin(3 * x)),
        (lambda rng: rng.lognormal(0, 1, 600), np.log),
        (lambda rng: np.r_[rng.uniform(size=599), 1e6], lambda x: np.sin(6 * np.minimum(x, 1))),
        (lambda rng: rng.exponential(size=600) * (rng.random(600) < 0.3), np.sqrt),
        (lambda rng: rng.integers(0, 3, 600), lambda x: (x - 1) ** 2),
        (lambda rng: rng.integers(0, 2, 600), lambda x: x),
    ],
    ids=["wiggly", "normal", "skewed", "outlier", "mostly tied", "three values", "two values"],
)
def test_a_smooth_finds_its_curve(draw, curve):
    rng = np.random.default_rng(0)
    x = draw(rng)
    data = {"x": x, "y": rng.normal(curve(x), 0.3)}
    assert error_of(nf.fit("y ~ s(x)", data), data, curve(x)) < 0.09


def test_a_straight_line_costs_about_one_degree_of_freedom(table):
    model = nf.fit("y ~ s(x) + z + g", table)
    assert 1 <= model.smooths.loc[("mu", "s(x)"), "edf"] < 2.5
    assert model.edf == pytest.approx(model.smooths["edf"].sum() + 5)
    assert "s(x)" in model.summary()
    assert nf.fit("y ~ x + s(x) + z + g", table).loglik == pytest.approx(model.loglik, abs=0.02)


def test_a_curve_is_straight_past_its_data_and_doubt_grows(table):
    model, far = nf.fit("amount ~ s(x)", table), {"x": [10.0, 20.0, 30.0]}
    assert np.diff(model.predict(far).mean(), 2) == pytest.approx(0, abs=1e-9)
    assert (np.diff(np.diff(model.interval(far, of="mean"))[:, 0]) > 0).all()


def test_a_basis_that_is_too_small_is_reported():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=1500)
    data = {"x": x, "y": rng.normal(np.sin(70 * x), 0.5)}
    with pytest.warns(nf.FitWarning, match=r"s\(x\) seems too small.*k=40"):
        nf.fit("y ~ s(x)", data)
    assert error_of(nf.fit("y ~ s(x, k=60)", data), data, np.sin(70 * x)) < 0.12


def test_a_periodic_smooth_comes_round():
    rng = np.random.default_rng(0)
    hour = rng.uniform(0, 24, 500)
    data = {"hour": hour, "y": rng.normal(np.sin(hour * np.pi / 12), 0.3)}
    model = nf.fit("y ~ s(hour, period=24)", data)
    assert error_of(model, data, np.sin(hour * np.pi / 12)) < 0.06
    before, at, after, next_day = model.predict({"hour": [-1e-4, 0, 1e-4, 24]}).mean()
    assert at == pytest.approx(next_day)
    assert at - before == pytest.approx(after - at, rel=1e-3)


def test_curves_by_group_and_by_number_and_surfaces():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=1500), "z": rng.uniform(size=1500), "g": rng.choice(["a", "b"], 1500)})
    truths = {
        "s(x, by=g)": np.where(data.g == "a", np.sin(7 * data.x), 5 + data.x),
        "0 + s(x, by=g)": np.where(data.g == "a", np.sin(7 * data.x), 5 + data.x),
        "s(x) + s(x, by=g) + g": np.where(data.g == "a", np.sin(7 * data.x), 5 + data.x),
        "s(x, by=z)": data.z * (2 + np.sin(7 * data.x)),
        "te(x, z)": np.sin(5 * data.x * data.z),
        "s(x) + s(z) + te(x, z)": np.sin(5 * data.x * data.z),
    }
    for terms, truth in truths.items():
        assert error_of(nf.fit(f"y ~ {terms}", data.assign(y=rng.normal(truth, 0.3))), data, truth) < 0.06, terms


def test_a_smooth_in_each_parameter():
    rng = np.random.default_rng(0)
    x, grid = rng.uniform(size=3000), np.linspace(0.05, 0.95, 10)
    mu, sigma = (lambda x: np.exp(np.sin(6 * x))), (lambda x: 0.2 + 0.4 * np.sin(3 * x) ** 2)
    y = rng.gamma(sigma(x) ** -2, mu(x) * sigma(x) ** 2)
    params = nf.fit("y ~ s(x); sigma ~ s(x)", {"x": x, "y": y}, family="gamma").predict({"x": grid}).params
    assert_allclose([params["mu"], params["sigma"]], [mu(grid), sigma(grid)], rtol=0.12)


@pytest.mark.parametrize(("groups", "size"), [(6, 4), (150, 2)])
def test_a_random_intercept_is_reml(groups, size):
    """With equal groups, REML is the analysis of variance."""
    rng = np.random.default_rng(0)
    y = 3 + rng.normal(0, 2, (groups, 1)) + rng.normal(size=(groups, size))
    model = nf.fit("y ~ re(g)", {"g": np.arange(groups).repeat(size), "y": y.ravel()})
    within, of_means = y.var(axis=1, ddof=1).mean(), y.mean(axis=1).var(ddof=1)
    between = of_means - within / size
    assert model.smooths.loc[("mu", "re(g)"), "sd"] == pytest.approx(between**0.5, rel=5e-3)
    assert model.predict({"g": [0]}).std() == pytest.approx(within**0.5, rel=5e-3)
    expected = stats.t.interval(0.95, groups - 1, y.mean(), np.sqrt(of_means / groups))
    assert_allclose(model.coefficients.loc[("mu", "Intercept"), ["lower", "upper"]], expected, atol=0.03)
    assert_allclose(model.group_effects["estimate"], (y.mean(axis=1) - y.mean()) * between / of_means, atol=0.01)
    assert model.predict({"g": [-1]}).variance() == pytest.approx(within + between, rel=1e-2)


def test_groups_that_do_not_differ_have_no_spread():
    model = nf.fit("y ~ re(g)", {"g": np.repeat(list("abcd"), 3), "y": np.tile([1.0, 2, 4], 4)})
    assert model.smooths["sd"].item() < 0.02
    assert model.predict({"g": ["a"]}).mean() == pytest.approx(7 / 3)


def test_a_prior_is_l2_regularisation(table):
    model = nf.fit("flag ~ x + z", table, family="bernoulli", method=nf.Additive(prior_sd=0.2))

    def loss(b):
        eta = b[0] + b[1] * table.x + b[2] * table.z
        return (np.logaddexp(0, eta) - table.flag * eta).sum() + (b[1] ** 2 + b[2] ** 2) / (2 * 0.2**2)

    assert_allclose(model.coefficients["estimate"], optimize.minimize(loss, np.zeros(3)).x, atol=1e-5)
    same = nf.fit("flag ~ x + z", table, family="bernoulli", method="additive(prior_sd={('p', 'x'): 0.2, p: 0.2})")
    assert same.loglik == pytest.approx(model.loglik)
    with pytest.raises(nf.InputError, match="Did you mean 'x'"):
        nf.fit("y ~ x", table, method=nf.Additive(prior_sd={("mu", "xx"): 1}))


def test_known_noise_and_a_prior_are_bayesian_linear_regression():
    rng = np.random.default_rng(0)
    inputs, y = rng.normal(size=(12, 30)), rng.normal(size=12)
    data = {"X": inputs, "y": y}
    model = nf.fit("y ~ 0 + X; sigma ~ 0 + offset(log(0.5))", data, method=nf.Additive(prior_sd=2))
    covariance = np.linalg.inv(4 * inputs.T @ inputs + np.eye(30) / 4)
    assert_allclose(model.coefficients["estimate"], 4 * covariance @ inputs.T @ y, atol=1e-8)
    assert_allclose(model.coefficients["std_error"], np.sqrt(np.diag(covariance)))
    assert model.log_evidence == pytest.approx(
        stats.multivariate_normal(cov=4 * inputs @ inputs.T + np.eye(12) / 4).logpdf(y)
    )


def test_auto_maximises_the_evidence_with_more_columns_than_rows():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 90)) + 0.3 * rng.normal(size=(60, 90))
    y = inputs @ rng.normal(0, 0.1, 90) + rng.normal(size=60)
    standard = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    contrasts = np.linalg.svd(np.ones((1, 60)))[2][1:]

    def minus_evidence(logs):
        covariance = np.exp(2 * logs[0]) * standard @ standard.T + np.exp(2 * logs[1]) * np.eye(60)
        return -stats.multivariate_normal(cov=contrasts @ covariance @ contrasts.T).logpdf(contrasts @ y)

    best = np.exp(optimize.minimize(minus_evidence, [-2, 0]).x)
    data = {"X": inputs * rng.lognormal(0, 3, 90), "y": y}
    model = nf.fit("y ~ X", data, method="additive(prior_sd=auto)")
    assert_allclose([model.smooths["sd"].item(), model.predict(data).std()[0]], best, rtol=0.03)
    assert nf.fit("y ~ X", {"X": standard, "y": y}, method=nf.Additive(prior_sd=best[0])).status == "converged"


def test_a_prior_on_an_intercept_holds_a_scale_back():
    data = {"x": np.arange(5.0), "y": 1 + 2 * np.arange(5.0)}
    model = nf.fit("y ~ x", data, method=nf.Additive(prior_sd={("sigma", "Intercept"): 1}))
    assert model.status == "converged"
    assert model.coefficients.loc[("sigma", "Intercept"), "estimate"] == pytest.approx(-5)


def test_a_level_for_every_row_is_queried(table):
    with pytest.warns(nf.FitWarning, match=r"re\(row\) has one row for each level"):
        nf.fit("y ~ x + re(row)", table.assign(row=table.index))


def test_a_group_with_one_row_gets_a_height_and_no_curve(table):
    data = table.assign(k=table.k.mask(table.index == 0, 9))
    model = nf.fit("y ~ s(x, by=C(k))", data)
    assert len(model.smooths) == 4
    assert_allclose(model.predict({"x": [-1, 1], "k": [9, 9]}).mean(), data.y[0])


def test_a_new_group_is_averaged_over_in_any_parameter():
    rng, group = np.random.default_rng(0), np.arange(40).repeat(20)
    model = nf.fit("y ~ 0; sigma ~ re(g)", {"g": group, "y": rng.normal(0, np.exp(rng.normal(0, 1.5, 40))[group])})
    centre, spread = model.coefficients["estimate"].item(), model.smooths["sd"].item()
    sigmas = np.exp(stats.norm.ppf((np.arange(4000) + 0.5) / 4000, centre, spread))
    predicted = model.predict({"g": [-1]})
    assert_allclose(predicted.cdf([0.3, 2, 20]), stats.norm.cdf([0.3, 2, 20], 0, sigmas[:, None]).mean(0), atol=1e-3)
    assert predicted.variance() == pytest.approx(np.exp(2 * centre + 2 * spread**2), rel=1e-3)


def test_with_more_columns_than_rows_intervals_match_the_errors():
    rng = np.random.default_rng(1)
    inputs = rng.normal(size=(330, 100))
    y = rng.normal(inputs @ rng.normal(0, 0.3, 100))
    model = nf.fit("y ~ X", {"X": inputs[:30], "y": y[:30]}, method=nf.Additive(prior_sd=0.3))
    band = model.interval({"X": inputs[30:]})
    assert 0.85 < np.mean((band["lower"] < y[30:]) & (y[30:] < band["upper"])) < 0.98


def test_the_likelihood_ratio_keeps_its_level_for_a_random_intercept():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(150):
        data = {"g": np.arange(100) // 5, "y": rng.normal(size=100)}
        p_values.append(nf.likelihood_ratio_test(nf.fit("y ~ 1", data), nf.fit("y ~ re(g)", data)).p_value)
    assert np.mean(np.array(p_values) < 0.05) < 0.08
