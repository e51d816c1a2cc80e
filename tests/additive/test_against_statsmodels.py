"""Least squares and the GLMs, against an independent implementation."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import nllfit as nf

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:.* is never negative")

LINKS = sm.families.links


def assert_same_inference(model, peer):
    ours = model.coefficients.loc["mu"].loc[peer.params.index]
    assert_allclose(ours["estimate"], peer.params, rtol=1e-8)
    assert_allclose(ours["p_value"], peer.pvalues, rtol=1e-5, atol=1e-300)
    assert_allclose(ours[["lower", "upper"]], peer.conf_int(), rtol=1e-7)


@pytest.mark.parametrize("rows", [8, 30, 240])
def test_the_plain_normal_model_is_least_squares_with_t_intervals(table, rows):
    train, new = table.head(rows), table.tail(5).assign(x=[-40, -1, 0, 2, 9])
    model, peer = nf.fit("y ~ x * z", train), smf.ols("y ~ x * z", train).fit()
    assert_same_inference(model, peer)
    assert model.loglik == pytest.approx(peer.llf, abs=1e-8)
    assert model.aic == pytest.approx(peer.aic + 2)  # statsmodels does not count sigma.
    assert_allclose(model.coefficients.loc["mu", "std_error"], peer.bse * np.sqrt(peer.df_resid / rows), rtol=1e-6)
    expected = peer.get_prediction(new).summary_frame(alpha=0.1)
    assert_allclose(model.interval(new), expected[["obs_ci_lower", "obs_ci_upper"]], rtol=1e-6)
    assert_allclose(model.interval(new, of="mean"), expected[["mean_ci_lower", "mean_ci_upper"]], rtol=1e-6)


@pytest.mark.parametrize("formula", ["y | mean_of(z) ~ x + g", "y ~ x + g; sigma ~ 1 + offset(-log(z) / 2)"])
def test_noise_known_up_to_a_factor_is_weighted_least_squares(table, formula):
    model, peer = nf.fit(formula, table), smf.wls("y ~ x + g", table, weights=table.z).fit()
    assert_same_inference(model, peer)
    assert model.loglik == pytest.approx(peer.llf)
    expected = peer.get_prediction(table, weights=table.z).summary_frame(alpha=0.1)
    assert_allclose(model.interval(table), expected[["obs_ci_lower", "obs_ci_upper"]], atol=1e-6)


def test_a_spread_for_each_group_is_welchs_test(table):
    rows = table.head(30).assign(y=lambda t: t.y * np.where(t.index < 6, 5, 1), small=lambda t: t.index < 6)
    found = nf.fit("y ~ small; sigma ~ small", rows).coefficients.loc[("mu", "small")]
    welch = stats.ttest_ind(rows.y[:6], rows.y[6:], equal_var=False)
    assert found["p_value"] == pytest.approx(welch.pvalue, rel=1e-5)
    assert_allclose(found[["lower", "upper"]], welch.confidence_interval(), rtol=1e-5)


@pytest.mark.parametrize(
    ("response", "family", "peer_family"),
    [
        ("count", "poisson", lambda: sm.families.Poisson()),
        ("count", "poisson(link=sqrt)", lambda: sm.families.Poisson(LINKS.Sqrt())),
        ("flag", "bernoulli", lambda: sm.families.Binomial()),
        ("flag", "bernoulli(link=probit)", lambda: sm.families.Binomial(LINKS.Probit())),
        ("flag", "bernoulli(link=cloglog)", lambda: sm.families.Binomial(LINKS.CLogLog())),
        ("amount", "gamma", lambda: sm.families.Gamma(LINKS.Log())),
        ("amount", "gamma(link=inverse)", lambda: sm.families.Gamma(LINKS.InversePower())),
        ("amount", "gamma(link=identity)", lambda: sm.families.Gamma(LINKS.Identity())),
        ("amount", "normal(link=log)", lambda: sm.families.Gaussian(LINKS.Log())),
    ],
)
def test_generalised_linear_models(table, response, family, peer_family):
    model = nf.fit(f"{response} ~ z + g", table, family=family)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It frowns on links that can leave the domain.
        peer = smf.glm(f"{response} ~ z + g", table, family=peer_family()).fit(tol=1e-13, tol_criterion="params")
    assert_allclose(model.coefficients.iloc[:4].droplevel(0).loc[peer.params.index, "estimate"], peer.params, rtol=1e-6)
    assert_allclose(model.predict(table).mean(), peer.fittedvalues, rtol=1e-6)


def test_a_rate_is_a_count_with_an_offset(table):
    rates = table.assign(rate=(table["count"] / table.z).round(6))
    peer = smf.poisson("count ~ x", table, exposure=table.z).fit(disp=0)
    for formula in ("count ~ x + offset(log(z))", "rate | mean_of(z) ~ x"):
        model = nf.fit(formula, rates, family="poisson")
        assert_allclose(model.coefficients[["estimate", "std_error"]].T, [peer.params, peer.bse], rtol=1e-6)
        assert model.loglik == pytest.approx(peer.llf)
    predicted = model.predict(rates)
    assert_allclose(predicted.variance(), predicted.mean() / table.z)
    assert predicted.logpdf(rates.rate).sum() == pytest.approx(peer.llf)
    assert_allclose(model.predict({"x": [0.0]}).variance(), np.exp(peer.params.iloc[0]))


def test_a_proportion_is_a_binomial_over_its_trials(table):
    data = table.assign(wins=np.minimum(table["count"], table.k)).assign(share=lambda t: t.wins / t.k)
    counted = nf.fit("wins | trials(k) ~ x", data, family="binomial")
    averaged = nf.fit("share | mean_of(k) ~ x", data, family="bernoulli")
    peer = sm.GLM(np.c_[data.wins, data.k - data.wins], sm.add_constant(data.x), sm.families.Binomial()).fit()
    assert [counted.loglik, averaged.loglik] == pytest.approx([peer.llf] * 2)
    assert_allclose(counted.predict(data).mean(), averaged.predict(data).mean() * data.k)


def test_softmax_regression(table):
    model = nf.fit("g ~ x + z", table, family="categorical")
    peer = sm.MNLogit(table.g, sm.add_constant(table[["x", "z"]])).fit(disp=0, tol=1e-12)
    assert list(model.coefficients.index.unique("parameter")) == ["p[b]", "p[c]"]
    assert_allclose(model.coefficients["std_error"], peer.bse.T.to_numpy().ravel(), rtol=1e-6)
    predicted = model.predict(table)
    assert list(predicted.classes) == ["a", "b", "c"]
    assert_allclose(predicted.probabilities, peer.predict(), rtol=1e-6)
    assert predicted.logpdf(table.g).sum() == pytest.approx(peer.llf)
    band = model.interval(table, of="p[a]")
    assert ((band["lower"] < peer.predict()[:, 0]) & (peer.predict()[:, 0] < band["upper"])).all()


@pytest.mark.parametrize(
    ("link", "inverse"), [("log", np.exp), ("softplus", lambda raw: np.logaddexp(0, raw)), ("abs", np.abs)]
)
def test_heteroscedastic_regression_reaches_scipys_optimum(table, link, inverse):
    def nll(b):
        return -stats.norm.logpdf(table.y, b[0] + b[1] * table.x, inverse(b[2] + b[3] * table.z)).sum()

    model = nf.fit("y ~ x; sigma ~ z", table, family=f"normal(sigma_link={link})")
    peer = optimize.minimize(nll, [0, 0, 0.5, 0.1])
    assert -model.loglik == pytest.approx(peer.fun, abs=1e-7)
    assert_allclose(model.coefficients["estimate"], peer.x, atol=1e-4)


def test_robust_and_clustered_errors(table):
    data = table.assign(site=np.arange(len(table)) // 8)
    peer, clustered = smf.ols("y ~ x + g", data), {"cov_type": "cluster", "use_t": True}
    order = peer.fit().params.index
    model = nf.fit("y ~ x + g", data, method="additive(errors=robust)")
    assert_allclose(model.coefficients.loc["mu"].loc[order, "std_error"], peer.fit(cov_type="HC0").bse, rtol=1e-6)
    assert_same_inference(model, peer.fit(cov_type="HC1", use_t=True))
    model = nf.fit("y ~ x + g", data, method=nf.Additive(cluster="site"))
    plain = peer.fit(cov_kwds={"groups": data.site, "use_correction": False}, **clustered)
    assert_allclose(model.coefficients.loc["mu"].loc[order, "std_error"], plain.bse, rtol=1e-6)
    assert_same_inference(model, peer.fit(cov_kwds={"groups": data.site}, **clustered))


def test_laplace_is_median_regression(table):
    design = np.c_[np.ones(len(table)), table.x, table.z]
    signs = sparse.eye_array(len(table))
    costs, limits = np.r_[0, 0, 0, np.ones(2 * len(table))], [(None, None)] * 3 + [(0, None)] * 2 * len(table)
    best = optimize.linprog(costs, A_eq=sparse.hstack([design, signs, -signs]), b_eq=table.y, bounds=limits)
    model, scale = nf.fit("y ~ x + z", table, family="laplace"), best.fun / len(table)
    assert_allclose(model.coefficients["estimate"], [*best.x[:3], np.log(scale)], atol=1e-6)
    errors = [*(scale * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))), len(table) ** -0.5]
    assert_allclose(model.coefficients["std_error"], errors, rtol=1e-2)


def test_likelihood_ratio(table):
    small, large = nf.fit("y ~ x", table), nf.fit("y ~ x + g", table)
    expected = smf.ols("y ~ x + g", table).fit().compare_lr_test(smf.ols("y ~ x", table).fit())
    found = nf.likelihood_ratio_test(large, small)
    assert (found.statistic, found.p_value, found.df) == pytest.approx(expected)
    edge = nf.likelihood_ratio_test(*(nf.fit("count ~ x", table, family=f) for f in ("poisson", "negative_binomial")))
    assert edge.p_value == pytest.approx(stats.chi2.sf(edge.statistic, 1) / 2)
    for other, cause in [
        (nf.fit("y ~ x + g", table.head(200)), "different rows"),
        (nf.fit("amount ~ x + g", table), "different responses"),
        (nf.fit("y ~ z", table), "not nested"),
        (nf.fit("y ~ x + g", table, family="laplace"), "families"),
    ]:
        with pytest.raises(nf.InputError, match=cause):
            nf.likelihood_ratio_test(small, other)


def test_the_covariance_is_that_of_least_squares(table):
    model, theirs = nf.fit("y ~ x + z + g", table), smf.ols("y ~ x + z + g", table).fit().cov_params()
    assert_allclose(model.covariance.loc["mu", "mu"].loc[theirs.index, theirs.columns], theirs, rtol=1e-6, atol=1e-12)


def test_a_quantile_has_an_interval(table):
    model, rows = nf.fit("amount ~ x", table, "lognormal"), table[:5]
    theirs = smf.ols("np.log(amount) ~ x", table).fit().get_prediction(rows).conf_int(alpha=0.1)
    assert_allclose(model.interval(rows, of="median"), np.exp(theirs), rtol=1e-6)
    lower, upper = model.interval(rows, of=0.03).to_numpy().T
    assert (lower < model.predict(rows).quantile(0.03)).all() and (upper < np.exp(theirs[:, 0])).all()
    with pytest.raises(nf.InputError, match="move in steps"):
        nf.fit("count ~ x", table, "poisson").interval(rows, of=0.5)
