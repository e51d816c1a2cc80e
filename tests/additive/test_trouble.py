"""Data that trip fitters up: odd units, aliasing, missing values, and optima at infinity."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nllfit as nf

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:.* is never negative")


def errors(model, parameter):
    return model.coefficients.loc[parameter, "std_error"]


@pytest.mark.parametrize(("scale", "origin"), [(1e-12, 0), (1e12, 0), (1, 1e8), (86400, 1.7e9)])
@pytest.mark.parametrize("terms", ["x * g", "0 + g + x", "s(x)", "poly(x, 3)"])
def test_an_inputs_units_and_origin_do_not_matter(table, scale, origin, terms):
    moved = table.assign(x=table.x * scale + origin)
    plain, model = (nf.fit(f"y ~ {terms}; sigma ~ x", data) for data in (table, moved))
    assert model.loglik == pytest.approx(plain.loglik, abs=1e-4)
    assert_allclose(model.interval(moved), plain.interval(table), atol=1e-4)


@pytest.mark.parametrize(("scale", "origin"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
@pytest.mark.parametrize("formula", ["y ~ x; sigma ~ z", "y ~ s(x) + re(g)"])
def test_the_responses_units_and_origin_do_not_matter(table, scale, origin, formula):
    plain, model = nf.fit(formula, table), nf.fit(formula, table.assign(y=table.y * scale + origin))
    assert model.status == "converged"
    assert model.loglik == pytest.approx(plain.loglik - len(table) * np.log(scale), abs=1e-3)
    assert_allclose((model.interval(table) - origin) / scale, plain.interval(table), atol=1e-3)


def test_row_order_does_not_matter(table):
    formula = "y ~ s(x) + g; sigma ~ z"
    first, second = nf.fit(formula, table), nf.fit(formula, table.sort_values("y"))
    assert_allclose(first.coefficients, second.coefficients, rtol=1e-5)


@pytest.mark.parametrize("formula", ["y ~ poly(x, 2) + g; sigma ~ z", "y ~ s(x) + re(g)"])
@pytest.mark.filterwarnings("ignore:.*too small")  # Repeated rows do make a pattern in the residuals.
def test_weights_are_repeated_rows(table, formula):
    weights = table.k.to_numpy() - 1
    weighted, repeated = (
        nf.fit(formula, table, weights=weights),
        nf.fit(formula, table.loc[table.index.repeat(weights)]),
    )
    assert weighted.n_rows == (weights > 0).sum()
    assert [weighted.loglik, weighted.bic] == pytest.approx([repeated.loglik, repeated.bic], abs=2e-2)
    assert_allclose(weighted.interval(table), repeated.interval(table), atol=2e-3)
    assert f"totalling {weights.sum()}" in weighted.summary()


def test_fractional_weights_on_a_dispersion_are_queried(table):
    with pytest.warns(nf.FitWarning, match="mean_of"):
        nf.fit("y ~ x", table, weights="z")
    assert nf.fit("count ~ x", table, family="poisson", weights="z").warnings == []


def test_a_badly_conditioned_polynomial_is_solved_exactly():
    x = np.linspace(100, 110, 40)
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 40)
    raw, orthogonal = (nf.fit(f"y ~ poly(x, 5{options})", {"x": x, "y": y}) for options in (", raw=True", ""))
    assert raw.loglik == pytest.approx(orthogonal.loglik, abs=1e-4)


@pytest.mark.parametrize(
    ("extra", "aliased"),
    [
        ("I(2 * x + 1)", "I(2 * x + 1)"),
        ("I(0 * x + 3)", "I(0 * x + 3)"),
        ("I(0 * x)", "I(0 * x)"),
        ("C(g == 'b')", None),
    ],
)
def test_the_later_of_aliased_columns_is_dropped(table, extra, aliased):
    plain = nf.fit("y ~ x + g", table)
    with pytest.warns(nf.FitWarning, match="aliased"):
        model = nf.fit(f"y ~ x + g + {extra}", table)
    assert model.coefficients.loc["mu", "estimate"].isna().tolist() == [False] * 4 + [True]
    assert aliased is None or aliased in model.warnings[0]
    assert model.edf == plain.edf
    assert_allclose(model.interval(table), plain.interval(table), atol=1e-7)


def test_an_exact_fit_is_a_boundary():
    x = np.arange(10.0)
    with pytest.warns(nf.FitWarning, match="sigma goes to its limit of 0"):
        model = nf.fit("y ~ x", {"x": x, "y": 1 + 2 * x})
    assert model.status == "boundary"
    assert_allclose(model.interval({"x": [20.0]}), [[41, 41]], atol=1e-5)


@pytest.mark.parametrize("family", ["normal", "gamma", "student_t", "laplace"])
@pytest.mark.parametrize("y", [[5.0], [5.0, 5.0, 5.0]])
def test_a_constant_response_is_a_boundary(family, y):
    with pytest.warns(nf.FitWarning, match="limit"):
        model = nf.fit("y ~ 1", {"y": y}, family=family)
    assert model.predict({"y": [0]}).median() == pytest.approx([5])


def test_one_groups_scale_can_collapse_alone(table):
    data = table.assign(y=table.y.where(table.g != "c", 2.0))
    with pytest.warns(nf.FitWarning, match=r"sigma goes to its limit of 0 along g\[T.c\]\."):
        model = nf.fit("y ~ g; sigma ~ g", data)
    rest = nf.fit("y ~ g; sigma ~ g", data[data.g != "c"])
    assert_allclose(errors(model, "sigma"), [*errors(rest, "sigma"), np.nan], rtol=1e-4)
    assert_allclose(model.interval(data[data.g != "c"]), rest.interval(data[data.g != "c"]), rtol=1e-4)


@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_without_events_leaves_the_other_estimates_alone(table, level):
    data = table.assign(count=table["count"].where(table.g != level, 0))
    with pytest.warns(nf.FitWarning, match=r"g\[T.c\].*prior_sd"):
        model = nf.fit("count ~ x + g", data, family="poisson")
    rest = nf.fit("count ~ x + g", data[data.g != level], family="poisson")
    assert model.status == "boundary"
    assert model.loglik == pytest.approx(rest.loglik)
    assert_allclose(model.coefficients.loc[("mu", "x")], rest.coefficients.loc[("mu", "x")], rtol=1e-5)
    assert np.isnan(errors(model, "mu")["g[T.c]"])
    assert (model.interval(data[data.g == level]) == 0).all(axis=None)


@pytest.mark.parametrize("family", ["bernoulli", "bernoulli(link=probit)", "bernoulli(link=cloglog)", "categorical"])
def test_complete_separation(table, family):
    data = table.assign(flag=1 * (table.x > 0.2))
    with pytest.warns(nf.FitWarning, match="separation"):
        model = nf.fit("flag ~ x + z", data, family=family)
    assert model.status == "boundary"
    assert_allclose(model.predict(data).probabilities[:, 1], data.flag, atol=1e-6)
    clear = data[(data.x - 0.2).abs() > 0.2]
    assert_allclose(model.predict(clear, uncertainty=True).probabilities[:, 1], clear.flag, atol=0.02)
    assert nf.fit("flag ~ x + z", data, family=family, method="additive(prior_sd=2.5)").status == "converged"


def test_a_far_outlier_is_not_separation(table):
    data = table.assign(x=table.x.where(table.index > 0, 1e6), flag=table.flag.where(table.index > 0, 1))
    model, rest = (nf.fit("flag ~ x", rows, family="bernoulli") for rows in (data, data.tail(-1)))
    assert model.status == "converged"
    assert_allclose(model.coefficients, rest.coefficients, rtol=1e-4)


def test_light_tails_take_a_t_to_the_normal():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=80), "y": rng.uniform(size=80)}
    with pytest.warns(nf.FitWarning, match="nu goes to its limit of infinity"):
        model = nf.fit("y ~ x", data, family="student_t")
    normal = nf.fit("y ~ x", data)
    assert model.loglik == pytest.approx(normal.loglik, abs=1e-6)
    assert_allclose(model.coefficients.iloc[:3], normal.coefficients, rtol=1e-4)
    found, expected = (fit.predict(data).quantiles([0.05, 0.95]) for fit in (model, normal))
    assert_allclose(found, expected, atol=1e-6)
    assert_allclose(model.interval(data), normal.interval(data), atol=0.02)  # The tails may yet be a little heavy.


def test_a_link_that_leaves_its_domain_in_new_rows_is_refused(table):
    model = nf.fit("amount ~ z", table, family="gamma(link=identity)")
    with pytest.raises(nf.InputError, match=r"row 2.*mu.*identity"):
        model.predict({"z": [2, 100]})


def test_missing_values_are_counted_and_keep_their_rows(table):
    data = table.assign(x=table.x.mask(table.index < 2), g=table.g.mask(table.index == 5), z=np.nan)
    with pytest.warns(nf.FitWarning, match=r"3 of 240 rows.*x: 2, g: 1"):
        model = nf.fit("y ~ I(x > 0) + g", data)
    assert model.loglik == pytest.approx(nf.fit("y ~ I(x > 0) + g", data.dropna(subset=["x", "g"])).loglik)
    for uncertainty in (False, True):
        predicted = model.predict(data, uncertainty)
        for values in (predicted.mean(), predicted.quantile(0.3), predicted.crps(0), predicted.sample(1)[0]):
            assert np.flatnonzero(np.isnan(values)).tolist() == [0, 1, 5]
    assert model.interval(data, of="sigma")["lower"].isna().sum() == 3


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ s(x) + g + te(x, z) + re(k)"])
@pytest.mark.parametrize("family", ["normal", "laplace"])
def test_no_rows_give_no_predictions(table, formula, family):
    model = nf.fit(formula, table, family=family)
    assert model.predict(table.head(0)).mean().shape == (0,)
    assert model.interval(table.head(0)).shape == model.interval(table.head(0), of="mean").shape == (0, 2)


@pytest.mark.parametrize(
    ("formula", "family", "change", "message"),
    [
        ("y ~ xx", "normal", {}, r"no column 'xx'. Did you mean 'x'"),
        ("y ~ x; sgima ~ x", "normal", {}, r"'sgima'. Did you mean 'sigma'"),
        ("y ~ x", "gama", {}, r"Did you mean 'gamma'"),
        ("y ~ x", "normal(link=lgo)", {}, r"Did you mean 'log'"),
        ("y ~ x", "normal(3)", {}, r"normal\(3\)"),
        ("y ~ x", "normal", {"x": np.inf}, r"'x' is infinite.*row 4"),
        ("y ~ x", "normal", {"x": "n/a?"}, r"'x'.*row 4.*'n/a\?'.*C\(x\)"),
        ("y ~ x", "normal", {"y": "oops"}, r"'y'.*row 4.*'oops'"),
        ("y ~ log(z)", "normal", {"z": 0}, r"log\(z\) is -inf in row 4.*'z' is 0"),
        ("y ~ sqrt(z)", "normal", {"z": -1}, r"sqrt\(z\) is nan in row 4"),
        ("amount ~ x", "gamma", {"amount": 0}, r"'amount' is 0 in row 4.*above 0"),
        ("count ~ x", "poisson", {"count": 1.5}, r"'count' is 1.5 in row 4.*mean_of"),
        ("flag ~ x", "bernoulli", {"flag": 2}, r"'flag' is 2 in row 4"),
        ("g ~ x", "bernoulli", {}, r"'g'.*categorical"),
        ("flag ~ x", "binomial", {}, r"trials"),
        ("flag | trials(k) ~ x", "binomial", {"flag": 9}, r"row 4.*more successes than trials"),
        ("y | mean_of(k) ~ x", "normal", {"k": 0}, r"'k' is 0 in row 4"),
        ("amount | event(g == 'dead') ~ x", "weibull", {}, r"censored on the same side"),
        ("k | truncated(lower=1) ~ x", "hurdle(poisson)", {}, r"estimate pi"),
        ("y ~ re(g:h)", "normal", {}, r"\(1 \| a/b\)"),
        ("y | mean_of(k) ~ x", "laplace", {}, r"mean_of"),
    ],
)
def test_bad_input_is_named(table, formula, family, change, message):
    for name, value in change.items():
        table[name] = table[name].astype(object if isinstance(value, str) else float).mask(table.index == 3, value)
    with pytest.raises(nf.InputError, match=message):
        nf.fit(formula, table, family=family)


@pytest.mark.parametrize(
    ("data", "weights", "message"),
    [
        ({"x": [], "y": []}, None, "no rows"),
        ({"x": [np.nan, 1], "y": [1, None]}, None, "missing"),
        ({"x": [1, 2], "y": [1, 2, 3]}, None, "'x' has 2 rows"),
        ({"x": [1, 2], "y": [1, 2]}, [1, -1], "row 2.*frequency"),
        ({"x": [1, 2], "y": [1, 2]}, [0, 0], "zero"),
        ({"x": [1, 2], "y": [1, 2]}, [1], "shape"),
        (np.ones((3, 2)), None, "ndarray"),
        (pd.DataFrame([[1, 2, 3]], columns=["x", "x", "y"]), None, "2 columns called 'x'"),
    ],
)
def test_unusable_tables_are_refused(data, weights, message):
    with pytest.raises(nf.InputError, match=message):
        nf.fit("y ~ x", data, weights=weights)


def test_mixture_components_come_in_order_and_do_not_collapse_onto_ties():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(8, 1, 300), rng.normal(0, 0.5, 600), rng.normal(3, 0.3, 100)]
    for seed in (0, 1):
        params = nf.fit("y ~ 1", {"y": y}, family="mixture(normal, 3)", seed=seed).predict({"y": [0]}).params
        assert_allclose([params[name][0] for name in params], [[0, 3, 8], [0.5, 0.3, 1], [0.6, 0.1, 0.3]], atol=0.12)
    with pytest.warns(nf.FitWarning, match=r"limit|vanished"):
        tied = nf.fit("y ~ 1", {"y": np.round(rng.normal(5, 0.8, 1000))}, family="mixture(normal, 3)")
    assert tied.predict({"y": [0]}).params["sigma"].min() > 0.3


def test_an_ordinals_cuts_stand_in_for_the_intercept(table):
    plain = nf.fit("k ~ x + g", table, family="ordinal")
    with pytest.warns(nf.FitWarning, match="one is constant"):
        model = nf.fit("k ~ x + g + one", moved := table.assign(x=table.x + 1e7, one=1), family="ordinal")
    assert model.edf == plain.edf == 6
    assert_allclose(model.coefficients.iloc[:3], plain.coefficients.iloc[:3], rtol=1e-5)
    assert_allclose(model.predict(moved).probabilities, plain.predict(table).probabilities, rtol=1e-6)


def test_a_parameter_may_have_no_columns(table):
    model = nf.fit("y ~ 0; sigma ~ 0 + g", table)
    assert_allclose(np.exp(2 * model.coefficients["estimate"]), (table.y**2).groupby(table.g).mean())


def test_separated_ordered_classes():
    x = np.random.default_rng(0).uniform(-1, 1, 1000)
    with pytest.warns(nf.FitWarning, match=r"separation|limit"):
        model = nf.fit("y ~ x", {"x": x, "y": np.digitize(x, [-0.2, 0.2, 0.5])}, family="ordinal")
    assert_allclose(model.predict({"x": [-0.5, 0, 0.3, 0.9]}).probabilities, np.eye(4), atol=1e-6)


def test_a_shape_stops_short_of_a_pole_of_the_likelihood():
    y = nf.distribution("generalized_pareto", sigma=1, xi=-0.3).sample(15, 0)[:, 0]
    with pytest.warns(nf.FitWarning, match="xi goes to its limit of -1"):
        model = nf.fit("y ~ 1", {"y": y}, family="generalized_pareto")
    assert model.loglik == pytest.approx(-len(y) * np.log(y.max()), abs=0.2)  # The uniform, which it is at -1.


def test_a_class_that_never_occurs_is_a_boundary(table):
    with pytest.warns(nf.FitWarning, match=r"cut\[4\]"):
        model = nf.fit("k ~ x", table, family="ordinal(levels=[1, 2, 3, 4, 5])")
    assert model.status == "boundary"
    assert_allclose(model.coefficients.iloc[:4], nf.fit("k ~ x", table, family="ordinal").coefficients, rtol=1e-4)


def test_a_tweedie_without_zeros_becomes_a_gamma(table):
    with pytest.warns(nf.FitWarning, match="power goes to its limit of 2"):
        model = nf.fit("I(amount**2) ~ x", table.assign(amount=np.exp(table.y / 4)), family="tweedie")
    gamma = nf.fit("I(amount**2) ~ x", table.assign(amount=np.exp(table.y / 4)), family="gamma")
    assert model.loglik == pytest.approx(gamma.loglik, abs=0.01)


def test_ordered_classes_that_are_separated_at_one_cut():
    """The slope and a cut run away together, along a valley that curves."""
    grade = pd.Categorical(["low", "high", "low", "mid", "mid", "high"] * 50, ["low", "mid", "high"], ordered=True)
    with pytest.warns(nf.FitWarning, match="no finite estimate|goes to its limit"):
        model = nf.fit("grade ~ x", {"grade": grade, "x": [0, 1] * 150}, "ordinal")
    assert model.status == "boundary"
    assert_allclose(model.predict({"x": [0, 1]}).probabilities, np.array([[2, 1, 0], [0, 1, 2]]) / 3, atol=1e-4)
