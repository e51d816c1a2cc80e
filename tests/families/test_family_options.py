"""What is particular to some families: their options, limits and refusals. And the list of them all."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from family_cases import simulate
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import nllfit as nf
from nllfit.families import FAMILIES, get_family
from nllfit.families.likelihood import derivatives, pack
from nllfit.families.observed import Observed
from nllfit.report.catalogue import as_markdown, as_text

GRADES = ["poor", "fair", "good", "best"]


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=500), "g": rng.choice(list("abc"), 500)})
    codes = np.digitize(table["x"] + (table["g"] == "b") + rng.logistic(size=500), [-1, 0, 2])
    return table.assign(code=codes, grade=np.array(GRADES)[codes])


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_ordinal_matches_statsmodels(survey, link):
    model = nf.fit("code ~ x + g", survey, f"ordinal(link={link})")
    design = pd.get_dummies(survey[["x", "g"]], drop_first=True, dtype=float)
    theirs = OrderedModel(survey["code"], design, distr=link).fit(method="newton", disp=False)
    assert model.loglik == pytest.approx(theirs.llf, abs=1e-6)
    assert_allclose(model.coefficients["estimate"], theirs.params, atol=1e-5)
    assert_allclose(model.coefficients["std_error"], theirs.bse, rtol=1e-3)
    assert_allclose(model.predict(survey).probabilities, theirs.predict(design), atol=1e-5)


def test_the_order_of_classes_never_comes_from_the_alphabet(survey):
    expected = nf.fit("code ~ x", survey, "ordinal").loglik
    typed = survey.assign(grade=pd.Categorical(survey["grade"], GRADES, ordered=True))
    for table, family in [(typed, "ordinal"), (survey, f"ordinal(levels={GRADES})")]:
        model = nf.fit("grade ~ x", table, family)
        assert model.loglik == pytest.approx(expected)
        assert list(model.predict(table).classes) == GRADES
    assert nf.fit("code ~ x", survey.assign(code=survey["code"] * 4), "ordinal").loglik == pytest.approx(expected)
    for table in (survey, survey.astype({"grade": "category"})):
        with pytest.raises(nf.InputError, match="have no order"):
            nf.fit("grade ~ x", table, "ordinal")


def test_ordinal_cuts_alone_give_the_shares_of_the_classes(survey):
    predicted = nf.fit("code ~ 1", survey, "ordinal").predict(survey.head(1))
    assert_allclose(predicted.probabilities[0], np.bincount(survey["code"]) / len(survey), rtol=1e-6)


def test_wrong_labels_do_not_flatten_a_robust_slope():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 2, 3000)
    y = (rng.random(3000) < special.expit(3 * x)) != (rng.random(3000) < 0.1)
    table = {"x": x, "y": np.where(y, "yes", "no")}
    robust = nf.fit("y ~ x", table, "robust_bernoulli")
    assert robust.coefficients.loc[("p", "x"), "estimate"] == pytest.approx(3, abs=0.6)
    assert robust.predict(table).params["flip"][0] == pytest.approx(0.1, abs=0.02)
    assert nf.fit("y ~ x", table, "bernoulli").coefficients.loc[("p", "x"), "estimate"] < 1.5


@pytest.mark.parametrize(
    ("wider", "narrower", "parameter"),
    [("beta_binomial", "binomial", "phi"), ("zero_inflated(binomial)", "binomial", "pi")],
)
def test_a_family_ends_at_its_limit_by_name(wider, narrower, parameter):
    table = {"y": np.tile([1, 2, 2, 3], 20), "n": np.full(80, 5)}
    with pytest.warns(nf.FitWarning, match=f"{parameter} goes to its limit"):
        model = nf.fit("y | trials(n) ~ 1", table, wider)
    assert model.status == "boundary"
    assert model.loglik == pytest.approx(nf.fit("y | trials(n) ~ 1", table, narrower).loglik, abs=1e-5)


@pytest.mark.parametrize("spelling", ["tweedie", "tweedie(power=1.5)", "inverse_gaussian"])
def test_a_total_has_the_distribution_of_a_sum(spelling):
    family = get_family(spelling)
    params = {p.name: {"mu": 2.0, "power": 1.3}.get(p.name, 1.2) for p in family.parameters}
    sums = nf.distribution(family, **params).sample(60_000).reshape(-1, 3).sum(axis=1)
    total = nf.distribution(family, **family.total_of(3.0, **params))
    y = np.quantile(sums, [0.1, 0.5, 0.9])
    assert_allclose(total.cdf(y), [0.1, 0.5, 0.9], atol=0.012)


def test_tweedie_rates_over_exposures_recover_one_unit():
    rng = np.random.default_rng(0)
    years = rng.uniform(0.1, 3, 3000)
    cost = rng.gamma(rng.poisson(0.5 * years), 200)  # Amounts of shape 1 make the power 1.5.
    model = nf.fit("rate | mean_of(years) ~ 1", {"rate": cost / years, "years": years}, "tweedie")
    errors = (model.coefficients["estimate"] - [np.log(100), np.log(40), 0]) / model.coefficients["std_error"]
    assert errors.abs().max() < 3


def test_rows_that_are_sorted_by_the_length_of_their_series_come_back_in_order():
    family, table, truth = simulate("tweedie(power=1.5)", 5000)
    observed, raw = Observed(table["y"], np.ones(5000)), np.array(family.raw(truth.params))
    assert_allclose(derivatives(family, raw, pack(family, observed)).nll, -truth.logpdf(table["y"]), atol=1e-12)


@pytest.mark.parametrize("spelling", ["gev", "generalized_pareto"])
def test_a_value_past_a_moving_end_rejects_the_step(spelling):
    family = get_family(spelling)
    raw = np.array([[-0.5 * (label == "xi")] * 2 for label in family.labels])
    result = derivatives(family, raw, pack(family, Observed(np.array([1.9, 2.1]), np.ones(2))))
    assert np.isfinite(result.nll[0]) and result.nll[1] == np.inf


def test_a_likelihood_with_no_maximum_stops_at_the_uniform():
    y = nf.distribution("generalized_pareto", sigma=1, xi=-0.3).sample(15, seed=0)[:, 0]
    with pytest.warns(nf.FitWarning, match="xi goes to its limit of -1"):
        model = nf.fit("y ~ 1", {"y": y}, "generalized_pareto")
    # The barrier holds xi a little inside its limit, so the fit falls just short of the uniform's likelihood.
    assert -1 <= model.predict({"y": [1.0]}).params["xi"][0] < -0.9
    assert 0 <= -len(y) * np.log(y.max()) - model.loglik < 0.2


def test_a_hurdle_returns_zero_at_exactly_its_chance():
    chances = np.linspace(0.01, 0.99, 99)
    assert (nf.distribution("hurdle(gamma)", mu=1, sigma=1, pi=chances).quantile(chances) == 0).all()


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("zero_inflated(normal)", "counts or of positive values"),
        ("hurdle(bernoulli)", "counts or of positive values"),
        ("hurdle(generalized_pareto(threshold=5))", "counts or of positive values"),
        ("hurdle(zero_inflated(poisson))", "already has a parameter pi"),
        ("mixture(zero_inflated(poisson))", r"zero_inflated\(mixture"),
        ("tweedie(power=2)", "between 1 and 2"),
        ("tweedie(power=high)", "between 1 and 2"),
        ("tweedie(power_link=log)", "always"),
        ("generalized_pareto(threshold=high)", "must be a number"),
        ("ordinal(link=log)", "no ordinal link"),
    ],
)
def test_a_family_that_makes_no_sense_is_refused(spelling, message):
    with pytest.raises(nf.InputError, match=message):
        get_family(spelling)


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [("hurdle(beta)", [0, 0.5, 1], "excluding both"), ("hurdle(gamma)", [0, 0, 0], "Every value")],
)
def test_a_response_that_a_wrapper_cannot_take_is_refused(family, y, message):
    with pytest.raises(nf.InputError, match=message):
        nf.fit("y ~ 1", {"y": y}, family)


def test_pareto_has_two_spellings():
    assert get_family("generalised_pareto(threshold=2)") == get_family("generalized_pareto(threshold=2.0)")


def test_a_notebook_shows_the_first_rows_and_escapes_labels():
    page = nf.distribution("categorical(levels=['<b>', 'c'])", p=[[0.25, 0.75]] * 9)._repr_html_()
    assert "<b>" not in page and "p[&lt;b&gt;]" in page and "9 rows" in page and page.count("0.75") == 5


def test_the_manual_and_the_command_list_every_family():
    assert as_markdown() in (Path(__file__).parents[2] / "docs" / "families.md").read_text("utf-8")
    assert re.findall(r"^\w+", as_text(), re.MULTILINE) == list(FAMILIES)
