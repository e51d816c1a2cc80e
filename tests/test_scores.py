"""Scores and residuals against scoringrules, SciPy and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import nllfit as nf
from nllfit.families.observed import Observed
from nllfit.scores import rules
from nllfit.scores.likelihood import nll, quantile_residuals
from nllfit.scores.means import mean_of_rows


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=600), rng.uniform(0.5, 3, 600)
    columns = {"x": x, "exposure": exposure, "w": rng.integers(0, 4, 600)}
    columns["normal"] = rng.normal(1 + x, np.exp(0.4 * x))
    columns["gamma"] = rng.gamma(3, np.exp(x / 2) / 3)
    columns["claims"] = rng.poisson(exposure * np.exp(x / 2))
    columns["kind"] = np.array(["a", "b", "c"])[np.digitize(x + rng.logistic(size=600), [-1, 1])]
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def normal(table):
    return nf.fit("normal ~ x; sigma ~ x", table)


def mean_and_error(values):
    return [np.mean(values), stats.sem(values)]


@pytest.mark.parametrize(
    ("formula", "family"),
    [("normal ~ x; sigma ~ x", "normal"), ("gamma ~ x", "gamma"), ("claims ~ x + offset(log(exposure))", "poisson")],
)
@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_scores_match_independent_ones(table, formula, family):
    import scoringrules as sr

    model, held = nf.fit(formula, table[:60], family), table[60:]
    y, p, bounds = held[formula.split()[0]].to_numpy(), model.predict(held).params, model.interval(held, 0.8)
    if family == "normal":
        oracle, crps = stats.norm(p["mu"], p["sigma"]), sr.crps_normal(y, p["mu"], p["sigma"])
    elif family == "gamma":
        shape, scale = p["sigma"] ** -2, p["mu"] * p["sigma"] ** 2
        oracle, crps = stats.gamma(shape, scale=scale), sr.crps_gamma(y, shape, scale=scale)
    else:
        oracle, crps = stats.poisson(p["mu"]), sr.crps_poisson(y, p["mu"])
    squared = mean_and_error((y - oracle.mean()) ** 2)
    expected = {
        "nll": mean_and_error(-(oracle.logpmf(y) if family == "poisson" else oracle.logpdf(y))),
        "crps": mean_and_error(crps),
        "rmse": [squared[0] ** 0.5, squared[1] / (2 * squared[0] ** 0.5)],
        "coverage": mean_and_error((bounds.lower <= y) & (y <= bounds.upper)),
        "width": mean_and_error(bounds.upper - bounds.lower),
    }
    scores = model.score(held, level=0.8)
    assert list(scores.index) == list(expected)
    assert_allclose(scores[["mean", "std_error"]], list(expected.values()), rtol=1e-7)


def test_class_scores_match_scikit_learn(table):
    from sklearn import metrics

    for response, family in (("kind", "categorical"), ("is_a", "bernoulli")):
        data = table.assign(is_a=table.kind == "a")
        model = nf.fit(f"{response} ~ x", data, family)
        predicted, y = model.predict(data), data[response]
        chances = predicted.probabilities
        expected = {
            "log_loss": metrics.log_loss(y, chances),
            "brier": metrics.brier_score_loss(y, chances),
            "accuracy": np.mean(predicted.mode() == y),
        }
        assert model.score(data)["mean"].to_dict() == pytest.approx(expected)


def test_weights_are_repeated_rows(table, normal):
    repeated = normal.score(table.loc[table.index.repeat(table.w)])
    for weights in ("w", table.w.to_numpy()):
        assert_allclose(normal.score(table, weights=weights).iloc[:, :2], repeated.iloc[:, :2], rtol=1e-9)


def test_an_average_is_scored_on_its_own_scale(table):
    data = table.assign(rate=table.claims / table.exposure)
    rate = nf.fit("rate | mean_of(exposure) ~ x", data, "poisson")
    counts = nf.fit("claims ~ x + offset(log(exposure))", data, "poisson")
    assert_allclose(rate.score(data).loc[["nll", "coverage"]], counts.score(data).loc[["nll", "coverage"]], rtol=1e-6)
    assert_allclose(rate.residuals(data), counts.residuals(data), atol=1e-5)
    error = np.sqrt(np.mean((data.rate - rate.predict(data).mean()) ** 2))
    assert rate.score(data).loc["rmse", "mean"] == pytest.approx(error)


def test_missing_rows_are_counted_and_left_out(table, normal):
    holed = table.assign(x=table.x.mask(table.index < 3))
    with pytest.warns(nf.FitWarning, match=r"3 of 600 rows were not scored.*x: 3"):
        assert_allclose(normal.score(holed), normal.score(table[3:]))
    assert np.flatnonzero(np.isnan(normal.residuals(holed))).tolist() == [0, 1, 2]
    with pytest.raises(nf.InputError, match="No row can be scored"):
        normal.score(holed[:3])
    with pytest.raises(nf.InputError, match="level is a probability"):
        normal.score(table, level=90)


def test_censored_and_truncated_rows_have_only_their_likelihood(table):
    data = table[table.normal > -1].assign(y=table.normal.clip(upper=2))
    model = nf.fit("y | censored(upper=2) + truncated(lower=-1) ~ x; sigma ~ x", data)
    scores = model.score(data)
    assert list(scores.index) == ["nll"]
    assert scores.loc["nll", "mean"] * len(data) == pytest.approx(-model.loglik)
    pit, predicted = special.ndtr(model.residuals(data)), model.predict(data)
    assert stats.kstest(pit, "uniform").pvalue > 0.01
    at_limit = (predicted.cdf(2) - predicted.cdf(-1)) / predicted.sf(-1)
    assert ((pit > at_limit) == (data.y == 2)).all()


@pytest.mark.parametrize(
    ("family", "params"),
    [
        ("normal", {"mu": 0, "sigma": 2}),
        ("poisson", {"mu": 0.4}),
        ("binomial", {"p": 0.9, "trials": 3}),
        ("tweedie(power=1.5)", {"mu": 1, "phi": 2}),
        ("zero_inflated(negative_binomial)", {"mu": 3, "alpha": 0.5, "pi": 0.3}),
    ],
)
def test_the_true_distribution_has_uniform_pit(family, params):
    distribution = nf.distribution(family, **{name: np.full(3000, value) for name, value in params.items()})
    observed = Observed(distribution.sample(seed=1)[0], np.ones(3000))
    assert stats.kstest(special.ndtr(quantile_residuals(distribution, observed)), "uniform").pvalue > 0.01


def test_residuals_do_not_reuse_the_draws_that_made_the_data():
    x, distribution = np.random.default_rng(0).uniform(size=1000), nf.distribution("poisson", mu=np.full(1000, 0.01))
    residuals = quantile_residuals(distribution, Observed(np.zeros(1000), np.ones(1000)), seed=0)
    assert abs(np.corrcoef(x, residuals)[0, 1]) < 0.1


def test_far_tails_stay_finite():
    standard, ones = nf.distribution("normal", mu=[0, 0], sigma=1), np.ones(2)
    assert_allclose(quantile_residuals(standard, Observed(np.array([-300.0, 60.0]), ones)), [-300, 60], rtol=1e-9)
    between = Observed(ones, ones, censored=(np.array([-51.0, 50.0]), np.array([-50.0, 51.0])))
    assert_allclose(nll(standard, between), -stats.norm.logsf(50))
    assert_allclose(quantile_residuals(standard, between), [-50.1, 50.1], atol=0.1)
    counts = nf.distribution("poisson", mu=[1, 5000])
    high, low = quantile_residuals(counts, Observed(np.array([900.0, 0.0]), ones))
    assert (high, low) == pytest.approx((102, -100), abs=1)


def test_a_constant_variance_fails_where_the_spread_changes(table):
    data = table.assign(y=table.normal * np.exp(table.x / 2) - (1 + table.x) * np.exp(table.x / 2))
    p_values = [stats.kstest(nf.fit(f, data).residuals(data), "norm").pvalue for f in ("y ~ x", "y ~ x; sigma ~ x")]
    assert p_values[0] < 1e-6 < 0.05 < p_values[1]


def test_a_sampled_width_says_how_many_rows_it_used(table, normal, monkeypatch):
    exact = normal.score(table)
    monkeypatch.setattr(rules, "MOST_WIDTHS", 200)
    scores = normal.score(table)
    assert scores["rows"].tolist() == [600, 600, 600, 600, 200]
    assert abs(scores.loc["width", "mean"] - exact.loc["width", "mean"]) < 3 * scores.loc["width", "std_error"]


def test_grouped_errors_are_those_of_the_group_means():
    values = np.random.default_rng(0).normal(size=(20, 5))
    found = mean_of_rows(values.ravel(), np.ones(100), np.arange(20).repeat(5) * 2)
    assert found[:2] == pytest.approx(mean_and_error(values.mean(axis=1)))
