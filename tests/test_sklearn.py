"""The scikit-learn adapters."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import config_context
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import nllfit as nf
from nllfit.sklearn import Classifier, Regressor, crps_scorer, nll_scorer, predict_distribution, predict_interval

UNDETERMINED = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "Without a prior, 9 rows in 30 columns do not determine the other rows, so predicting those is refused.",
)


@pytest.mark.filterwarnings("ignore::nllfit.FitWarning")
@pytest.mark.parametrize(
    ("estimator", "expected_failures"),
    [
        (Regressor(), UNDETERMINED),
        (Regressor("gamma"), UNDETERMINED),
        (Classifier(), UNDETERMINED),
        (Classifier(method="additive(prior_sd=2)"), {}),
        (Classifier("bernoulli"), UNDETERMINED),
        (Classifier("bernoulli", method="additive(prior_sd=2)"), {}),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_scikit_learns_own_checks(estimator, expected_failures):
    check_estimator(estimator, expected_failed_checks=expected_failures, on_skip=None)


def test_a_formula_with_an_offset(table):
    formula, inputs = "x + g + offset(log(z))", table[["x", "g", "z", "y"]]
    expected = nf.fit(f"count ~ {formula}", table, "poisson", weights="k").predict(table).mean()
    for frame in (inputs, pl.from_pandas(inputs)):
        fitted = Regressor("poisson", formula=formula).fit(frame, table["count"], sample_weight=table.k)
        for estimator in (fitted, pickle.loads(pickle.dumps(fitted))):
            assert_allclose(estimator.predict(table[["z", "g", "x"]]), expected, rtol=1e-12)


@pytest.mark.parametrize("formula", [None, "~ .", "X", "x0 + x1"])
def test_arrays(table, formula):
    inputs = table[["x", "z"]].to_numpy()
    expected = LinearRegression().fit(inputs, table.y).predict(inputs)
    assert_allclose(Regressor(formula=formula).fit(inputs, table.y).predict(inputs), expected, atol=1e-10)


def test_an_array_after_a_frame_goes_by_position(table):
    inputs = table[["x", "z"]]
    fitted = Regressor(formula="z").fit(inputs, table.y)
    with pytest.warns(UserWarning, match="valid feature names"):
        assert_array_equal(fitted.predict(inputs.to_numpy()), fitted.predict(inputs))


def test_modifiers_reach_the_fit_and_the_score(table):
    fitted = Regressor("binomial", formula="| trials(k) ~ x").fit(table[["x", "k"]], table.flag)
    assert nll_scorer(fitted, table, table.flag) == pytest.approx(
        nf.fit("flag | trials(k) ~ x", table, "binomial").loglik / 240
    )


@pytest.mark.parametrize("family", ["categorical", "bernoulli"])
@pytest.mark.parametrize(
    "labels", [lambda y: 2 * y - 1, lambda y: y == 1, lambda y: pd.Categorical.from_codes(y, ["on", "off"])]
)
def test_classes(table, family, labels):
    inputs, y = table[["x", "z"]], labels(table.flag)
    fitted, (classes, codes) = Classifier(family).fit(inputs, y), np.unique(np.asarray(y), return_inverse=True)
    chance = sm.Logit(codes, sm.add_constant(inputs)).fit(disp=0).predict()
    assert_allclose(fitted.predict_proba(inputs), np.c_[1 - chance, chance], atol=1e-6)
    assert_array_equal(fitted.predict(inputs), classes[1 * (chance > 0.5)])
    assert nll_scorer(fitted, inputs, y) == pytest.approx(-log_loss(codes, chance))


def test_an_ordinal_response_keeps_its_order(table):
    table["size"] = pd.cut(table.y, [-np.inf, -0.5, 0.5, np.inf], labels=["small", "medium", "large"])
    fitted = Classifier("ordinal").fit(table[["x"]], table["size"])
    assert_allclose(
        fitted.predict_proba(table), nf.fit("size ~ x", table, "ordinal").predict(table).probabilities[:, ::-1]
    )


def test_a_search_in_two_processes_keeps_float64(table):
    inputs = table[["x", "z"]].set_axis(table.index + 1000)
    pipeline = make_pipeline(StandardScaler(), Regressor())
    grid = {"regressor__formula": ["X", "X; sigma ~ X"]}
    search = GridSearchCV(pipeline, grid, scoring=nll_scorer, cv=3, n_jobs=2, error_score="raise").fit(inputs, table.y)
    assert search.best_params_ == {"regressor__formula": "X; sigma ~ X"}
    here = cross_val_score(search.best_estimator_, inputs, table.y, scoring=nll_scorer, cv=3)
    assert search.best_score_ == pytest.approx(here.mean(), rel=1e-12)

    direct = nf.fit("y ~ x + z; sigma ~ x + z", table)
    mu, sigma = (predict_distribution(search, inputs).params[name] for name in ("mu", "sigma"))
    assert_allclose(sigma, direct.predict(table).std(), rtol=1e-6)
    pd.testing.assert_frame_equal(predict_interval(search, inputs, 0.8), direct.interval(inputs, 0.8), atol=1e-5)
    z = (table.y - mu) / sigma
    crps = sigma * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert crps_scorer(search, inputs, table.y, table.k) == pytest.approx(-np.average(crps, weights=table.k))


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_scorers_take_routed_weights(table):
    X, y, weights = table[["x"]], table.y, np.where(table.x > 0, 9, 1)
    half = len(y) // 2
    options = {"cv": [(np.arange(half), np.arange(half, len(y)))], "params": {"sample_weight": weights}}
    losses = -Regressor().fit(X[:half], y[:half]).model_.predict(X[half:]).logpdf(y[half:])
    with config_context(enable_metadata_routing=True):
        estimator = Regressor().set_fit_request(sample_weight=False)
        weighted = cross_val_score(estimator, X, y, scoring=nll_scorer, **options)
        search = GridSearchCV(estimator, {"seed": [0]}, scoring={"nll": nll_scorer}, refit=False, cv=options["cv"])
        searched = search.fit(X, y, sample_weight=weights).cv_results_["mean_test_nll"]
    assert_allclose([weighted[0], searched[0]], -np.average(losses, weights=weights[half:]))


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_groups_and_validation_rows_reach_the_fit(table):
    X, y, groups = table[["x"]], table.y, np.arange(len(table)) // 5
    assert "split by groups" in " ".join(Regressor("auto").fit(X, y, groups=groups).model_.summary().split())
    assert "on 50 validation rows" in Regressor("auto").fit(X, y, X_val=X[:50], y_val=y[:50]).model_.record.fit.notes[0]
    with pytest.raises(nf.InputError, match="holds no rows out"):
        Regressor().fit(X, y, groups=groups)
    with config_context(enable_metadata_routing=True):  # They are for the splitter alone, unless the fit asks.
        assert len(cross_val_score(Regressor(), X, y, cv=GroupKFold(3), params={"groups": groups})) == 3


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_what_is_refused(table):
    inputs = table[["x"]]
    gappy, classifier = inputs.where(inputs.x > 0), Classifier("bernoulli").fit(inputs, table.h)
    for attempt, message in [
        (lambda: Regressor(formula="y ~ x").fit(inputs, table.y), "leave out the left side"),
        (lambda: Classifier("poisson").fit(inputs, table.k), "no classes"),
        (lambda: Regressor(method="boosting").set_params(method__rate=1), "no boosting option 'rate'"),
        (lambda: classifier.predict(gappy), "missing value"),
        (lambda: nll_scorer(classifier, gappy, table.h), "not scored"),
        (lambda: crps_scorer(classifier, inputs, table.h), "no CRPS"),
        (
            lambda: predict_interval(TransformedTargetRegressor(Regressor()).fit(inputs, table.y), inputs),
            "no distribution",
        ),
    ]:
        with pytest.raises(nf.InputError, match=message):
            attempt()


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_a_search_varies_the_options_of_a_method(table):
    estimator = Regressor(method=nf.Boosting(members=2, rounds=20))
    assert estimator.get_params()["method__rounds"] == 20
    search = GridSearchCV(estimator, {"method__learning_rate": [1e-4, 0.3]}, scoring=nll_scorer, cv=2)
    X = table[["x"]].to_numpy(copy=True)
    X[0] = np.nan
    assert search.fit(X, table.x).best_estimator_.method == nf.Boosting(0.3, members=2, rounds=20)
    assert estimator.method.learning_rate is None
    assert Regressor().set_params(method="network", method__members=2).method == nf.Network(members=2)


def test_a_classifier_chooses_its_family(table):
    grades = pd.qcut(table.x + np.random.default_rng(0).logistic(size=len(table)), 4, labels=list("dcba"))
    assert Classifier("auto").fit(table[["x"]], grades).model_.family.name == "ordinal"
    unordered = Classifier("auto").fit(table[["x"]], grades.cat.codes.to_numpy())
    assert unordered.model_.family.name == "categorical" and unordered.predict_proba(table[["x"]]).shape[1] == 4
