"""Random effects against closed forms, statsmodels, and integrals on a grid."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import nllfit as nf
from nllfit.engine import layout
from nllfit.formula import pieces

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")


@pytest.fixture(scope="module")
def visits():
    rng, count = np.random.default_rng(0), 30
    group, x = np.arange(count).repeat(6), rng.normal(size=6 * count)
    effects = rng.multivariate_normal([0, 0], [[0.8, 0.2], [0.2, 0.3]], count)[group]
    table = pd.DataFrame({"g": group, "h": rng.integers(8, size=len(x)), "x": x, "arm": group % 2, "site": group // 5})
    eta = 0.3 + 0.5 * x + effects[:, 0] + effects[:, 1] * x
    noise = rng.normal(size=8)[table.h] + rng.normal(size=len(x))
    return table.assign(y=eta + noise, n=rng.poisson(np.exp(eta)), flag=1 * (rng.logistic(size=len(x)) < eta))


def test_correlated_slopes_are_those_of_statsmodels(visits):
    model, peer = nf.fit("y ~ x + (1 + x | g)", visits), smf.mixedlm("y ~ x", visits, groups="g", re_formula="~x")
    restricted = peer.fit()
    covariance = restricted.cov_re.to_numpy()
    sds = np.sqrt(covariance.diagonal())
    assert_allclose(model.coefficients["estimate"]["mu"], restricted.fe_params, atol=1e-4)
    assert_allclose(model.variance_components["estimate"], [*sds, covariance[0, 1] / sds.prod()], atol=3e-3)
    assert model.marginal_loglik == pytest.approx(peer.fit(reml=False).llf, abs=1e-3)
    assert model.aic == pytest.approx(12 - 2 * model.marginal_loglik)
    theirs = pd.DataFrame(restricted.random_effects).to_numpy().ravel()
    assert_allclose(model.group_effects["estimate"], theirs, atol=3e-3)


def test_a_between_group_term_gets_the_t_test_of_the_group_means(visits):
    means = visits.groupby("g")[["y", "arm"]].mean()
    exact = stats.ttest_ind(means.y[means.arm == 1], means.y[means.arm == 0])
    larger, smaller = nf.fit("y ~ arm + (1 | g)", visits), nf.fit("y ~ (1 | g)", visits)
    assert larger.coefficients.loc[("mu", "arm"), "p_value"] == pytest.approx(exact.pvalue, rel=2e-3)
    assert nf.likelihood_ratio_test(smaller, larger).p_value == pytest.approx(exact.pvalue, rel=2e-3)


def test_a_variance_is_tested_on_its_edge(visits):
    test = nf.likelihood_ratio_test(nf.fit("y ~ x", visits), nf.fit("y ~ x + (1 | g)", visits))
    assert test.df == 1 and test.p_value == pytest.approx(stats.chi2(1).sf(test.statistic) / 2)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_crossed_effects_maximise_the_restricted_likelihood(visits, is_sparse, monkeypatch):
    if is_sparse:
        monkeypatch.setattr(layout, "_WORTH_ELIMINATING", 0)
        monkeypatch.setattr(pieces, "_MOST_DENSE_CELLS", 0)
        monkeypatch.setattr(pieces, "_FEW_LEVELS", 0)
    fixed, y = np.c_[np.ones(len(visits)), visits.x], visits.y.to_numpy()
    same = [np.equal.outer(*[visits[name].to_numpy()] * 2) for name in "gh"]

    def restricted(logs):
        scales = np.exp(logs[2] + logs[3] * visits.arm.to_numpy())
        covariance = np.exp(2 * logs[0]) * same[0] + np.exp(2 * logs[1]) * same[1] + np.diag(scales**2)
        information = fixed.T @ np.linalg.solve(covariance, fixed)
        residuals = y - fixed @ np.linalg.solve(information, fixed.T @ np.linalg.solve(covariance, y))
        determinants = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
        return (determinants + residuals @ np.linalg.solve(covariance, residuals)) / 2, information

    best = optimize.minimize(lambda logs: restricted(logs)[0], np.zeros(4)).x
    model = nf.fit("y ~ x + (1 | g) + (1 | h); sigma ~ arm", visits)
    assert_allclose(model.variance_components["estimate"], np.exp(best[:2]), rtol=1e-3)
    assert_allclose(model.coefficients["estimate"]["sigma"], best[2:], atol=1e-3)
    assert_allclose(model.covariance.iloc[:2, :2], np.linalg.inv(restricted(best)[1]), atol=1e-4)


def integrated(table, log_density, sds, correlation=0.0):
    """The log-likelihood with one or two normal effects for each group, on a fine grid."""
    line = np.linspace(-6, 6, 61)
    z = np.stack(np.meshgrid(*[line] * len(sds)), -1).reshape(-1, len(sds))
    log_shares = -(z**2).sum(axis=1) / 2 - special.logsumexp(-(z**2).sum(axis=1) / 2)
    if len(sds) == 2:
        z[:, 1] = correlation * z[:, 0] + np.sqrt(1 - correlation**2) * z[:, 1]
    by_group = pd.DataFrame(log_density(*(z * sds).T)).groupby(table["g"].to_numpy()).sum().to_numpy()
    return special.logsumexp(by_group + log_shares, axis=1).sum()


def test_quadrature_maximises_the_integral(visits):
    x, flag = visits[["x"]].to_numpy(), visits[["flag"]].to_numpy()

    def nll(values):
        return -integrated(
            visits, lambda b: special.log_expit((2 * flag - 1) * (values[0] + values[1] * x + b)), values[2:]
        )

    best, model = optimize.minimize(nll, [0, 0, 1]), nf.fit("flag ~ x + (1 | g)", visits, "bernoulli")
    assert model.marginal_loglik == pytest.approx(-best.fun, abs=2e-3)
    assert_allclose([*model.coefficients["estimate"], *model.variance_components["estimate"]], best.x, atol=3e-3)
    steps = 1e-3 * np.eye(3)
    hessian = [[nll(best.x + a + b) - nll(best.x + a) - nll(best.x + b) + best.fun for b in steps] for a in steps]
    assert_allclose(
        model.coefficients["std_error"], np.linalg.inv(np.divide(hessian, 1e-6)).diagonal()[:2] ** 0.5, rtol=0.01
    )


def test_the_integral_over_correlated_slopes(visits):
    model = nf.fit("n ~ x + (1 + x | g)", visits, "poisson")
    (a, b), (*sds, correlation) = model.coefficients["estimate"], model.variance_components["estimate"]
    x, n = visits[["x"]].to_numpy(), visits[["n"]].to_numpy()
    exact = integrated(visits, lambda u, v: stats.poisson.logpmf(n, np.exp(a + u + (b + v) * x)), sds, correlation)
    assert model.marginal_loglik == pytest.approx(exact, abs=0.02)
    variance = sds[0] ** 2 + 4 * sds[0] * sds[1] * correlation + 4 * sds[1] ** 2
    for new in ({"x": [2.0], "g": [99]}, {"x": [2.0]}):
        assert model.predict(new).mean() == pytest.approx(np.exp(a + 2 * b + variance / 2), rel=1e-4)


def test_effects_in_two_parameters_with_censoring(visits):
    rng = np.random.default_rng(1)
    y = rng.normal(rng.normal(size=30)[visits.g], np.exp(rng.normal(0, 0.5, 30))[visits.g]).clip(-1)[:, None]
    model = nf.fit("y | censored(lower=-1) ~ (1 | g); sigma ~ (1 | g)", visits.assign(y=y[:, 0]))
    mu, log_sigma = model.coefficients["estimate"]

    def log_density(u, v):
        law = stats.norm(mu + u, np.exp(log_sigma + v))
        return np.where(y > -1, law.logpdf(y), law.logcdf(y))

    exact = integrated(visits, log_density, model.variance_components["estimate"].to_numpy())
    assert model.marginal_loglik == pytest.approx(exact, abs=0.05)


def test_laplaces_method_for_crossed_counts(visits):
    design, n = np.c_[np.eye(30)[visits.g], np.eye(8)[visits.h]], visits.n.to_numpy()

    def nll(values):
        columns, u = design * np.repeat(values[1:], [30, 8]), np.zeros(38)
        for _ in range(25):
            rates = np.exp(values[0] + columns @ u)
            hessian = columns.T * rates @ columns + np.eye(38)
            step = np.linalg.solve(hessian, columns.T @ (n - rates) - u)
            u += step / max(np.abs(step).max(), 1)
        return u @ u / 2 + np.linalg.slogdet(hessian)[1] / 2 - stats.poisson.logpmf(n, rates).sum()

    best, model = optimize.minimize(nll, [0, 1, 0.3]), nf.fit("n ~ (1 | g) + (1 | h)", visits, "poisson")
    assert model.marginal_loglik == pytest.approx(-best.fun, abs=1e-4)
    assert_allclose(model.variance_components["estimate"], np.abs(best.x[1:]), atol=1e-3)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("re(g)", "(1 | g)"),
        ("(1 | site/g)", "(1 | g) + (1 | site)"),
        ("(1 | site:arm)", "(1 | arm:site)"),
        ("(x || g)", "(0 + x | g) + (1 | g)"),
        ("(x | g)", "(1 + I(1000 * x + 2e6) | g)"),
    ],
)
def test_two_spellings_of_one_model(visits, first, second):
    one, other = (nf.fit(f"y ~ x + {terms}", visits) for terms in (first, second))
    assert one.marginal_loglik == pytest.approx(other.marginal_loglik, abs=1e-3)
    assert_allclose(one.coefficients.iloc[:2], other.coefficients.iloc[:2], rtol=5e-3)


@pytest.mark.parametrize(("response", "family"), [("y", "normal"), ("n", "poisson")])
def test_a_weight_is_the_row_again(visits, response, family):
    weights, formula = 1 + np.arange(len(visits)) % 2, f"{response} ~ x + (1 | g)"
    weighted = nf.fit(formula, visits, family, weights=weights)
    repeated = nf.fit(formula, visits.loc[visits.index.repeat(weights)], family)
    assert weighted.marginal_loglik == pytest.approx(repeated.marginal_loglik, abs=1e-3)
    assert_allclose(weighted.coefficients, repeated.coefficients, rtol=2e-3)


def test_a_variance_of_zero_is_a_result():
    table = {"g": np.arange(10).repeat(4), "y": np.tile([1.0, 2, 4, 7], 10)}
    model = nf.fit("y ~ (1 | g)", table)
    estimate, lower, upper = model.variance_components.iloc[0]
    assert model.status == "converged" and estimate == lower == 0 < upper
    assert "no more than chance" in " ".join(model.summary().split())
    assert_allclose(model.coefficients.iloc[0], nf.fit("y ~ 1", table).coefficients.iloc[0], rtol=0.02, atol=1e-9)


def test_the_new_rows_of_one_group_share_its_effect(visits):
    model = nf.fit("y ~ (1 | g)", visits)
    variance, noise = model.variance_components["estimate"].item() ** 2, model.predict({"g": [0]}).variance().item()
    covariance = np.cov(model.predict({"g": [100, 100, 101, 0]}).sample(20_000).T)
    expected = noise * np.eye(4) + variance * np.array([[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]])
    assert_allclose(covariance, expected, atol=0.1)


def test_many_curves_are_the_same_built_together(monkeypatch):
    rng = np.random.default_rng(0)
    g, x = rng.integers(14, size=1500), rng.uniform(size=1500)
    table = {"g": g, "x": x, "y": rng.normal(np.sin(5 * x + g), 0.5)}
    together = nf.fit("y ~ s(x, by=C(g), k=10)", table)
    monkeypatch.setattr("nllfit.formula.design._MANY_CURVES", 100)
    apart = nf.fit("y ~ s(x, by=C(g), k=10)", table)
    assert_allclose(together.interval(table, of="mean"), apart.interval(table, of="mean"), atol=2e-3)


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ s(x) + (x | g) + (1 | h)", "normal"), ("n ~ x + (x | g)", "poisson")]
)
def test_a_mixed_model_is_saved_and_streamed(visits, tmp_path, formula, family):
    model = nf.fit(formula, visits, family)
    model.save(tmp_path / "model")
    opened, new = nf.load(tmp_path / "model"), visits.assign(g=visits.g + 15)
    assert opened.summary() == model.summary()
    assert_allclose(opened.interval(new), model.interval(new), rtol=0)
    (tmp_path / "parts").mkdir()
    for number in range(3):
        visits[number::3].to_parquet(tmp_path / "parts" / f"{number}.parquet")
    streamed = nf.fit(formula, nf.File(tmp_path / "parts", stream=True), family)
    assert_allclose(streamed.variance_components, model.variance_components, atol=2e-3)


def test_a_repeated_effect_is_refused(visits):
    with pytest.raises(nf.InputError, match="repeats the random Intercept"):
        nf.fit("y ~ (1 | g) + (1 + x | g)", visits)


def test_a_larger_sigma_widens_errors_with_or_without_groups(visits):
    plain, mixed = (nf.fit(formula, visits).record.fit.predictor for formula in ("y ~ x", "y ~ x + (1 | g)"))
    assert_allclose([plain.sensitivity, mixed.sensitivity], [[0, -1], [0, -1]], atol=0.01)
