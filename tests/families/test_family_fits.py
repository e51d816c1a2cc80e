"""Every family's derivatives, and its fits."""

import warnings
from functools import cache

import numpy as np
import pytest
from family_cases import SPELLINGS, formula_for, simulate, typical
from numpy.testing import assert_allclose, assert_array_equal

import nllfit as nf
from nllfit.families import FAMILIES
from nllfit.families.likelihood import UNEASED, Easing, derivatives, pack, pairs
from nllfit.families.observed import Observed, log_probability

ROWS = 1000


def check_derivatives(family, raw, observed):
    """JAX's values against NumPy's, and each order of derivative against differences of the one before."""

    def nll(raw):
        total = np.zeros(len(observed))
        for kind, rows, bounds, sign in observed.events():
            params = family.linked(raw.T[rows]) | {name: value[rows] for name, value in observed.given.items()}
            with np.errstate(all="ignore"):
                total[rows] -= sign * log_probability(family, kind, bounds, params)
        return total

    terms, k = pack(family, observed), len(raw)
    ours = derivatives(family, raw, terms, UNEASED)
    assert np.isfinite(ours.nll).all()
    assert_allclose(ours.nll, nll(raw), rtol=1e-9, atol=1e-11)
    for j, step in enumerate(1e-6 * np.eye(k)[:, :, None]):
        assert_allclose(ours.gradient[j], (nll(raw + step) - nll(raw - step)) / 2e-6, rtol=1e-5, atol=1e-6)
        # A kink is rounded off, as in a fit, so that it has a second derivative.
        below, middle, above = (
            derivatives(family, raw + side * step, terms, Easing(rounding=0.1)) for side in (-1, 0, 1)
        )
        column = middle.hessian[[pairs(k).index((min(i, j), max(i, j))) for i in range(k)]]
        assert_allclose(column, (above.gradient - below.gradient) / 2e-6, rtol=1e-5, atol=1e-6)


def scattered(spelling, rows=40):
    """Raw values around a family's typical ones, their distribution, and the arguments that come from data."""
    family, params = typical(spelling)
    raw = np.array(family.raw(params), dtype=float)[:, None]
    raw = raw + np.random.default_rng(0).normal(0, 0.2, (len(raw), rows)) * (np.arange(rows) > 0)
    given = {name: np.full(rows, params[name]) for name in family.given}
    return family, raw, nf.distribution(family, **{k: v.value for k, v in family.linked(raw.T).items()}, **given), given


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_derivatives_of_the_density(spelling):
    family, raw, truth, given = scattered(spelling)
    check_derivatives(family, raw, Observed(truth.sample()[0], np.ones(len(truth)), given))


@pytest.mark.parametrize(
    "spelling", [name for name in (*FAMILIES, "hurdle(gamma)") if not typical(name)[0].has_classes]
)
def test_derivatives_of_censored_and_truncated_terms(spelling):
    family, raw, truth, given = scattered(spelling)
    limit = truth.quantile(np.geomspace(0.999, 1e-4, len(truth)))
    lowest, endless = truth.quantile(1e-5), np.full(len(truth), np.inf)
    observed = Observed(limit, np.ones(len(truth)), given, (limit, endless), (lowest, endless))
    rows = limit < truth.quantile(1)
    check_derivatives(family, raw[:, rows], observed[rows])


@cache
def fitted(spelling):
    family, table, truth = simulate(spelling, ROWS)
    return nf.fit(formula_for(family), table, family), table, truth


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_parameters_are_recovered(spelling):
    model, table, truth = fitted(spelling)
    assert model.status == "converged"
    assert model.loglik == pytest.approx(model.predict(table).logpdf(table["y"]).sum(), abs=1e-6)
    # Twice the gain over the truth is chi-squared, with as many degrees of freedom as coefficients.
    gain = model.loglik - truth.logpdf(table["y"]).sum()
    assert 0 <= 2 * gain <= model.edf + 6 * np.sqrt(2 * model.edf)
    slopes = model.coefficients.xs("x", level="term")
    assert (abs(slopes["estimate"] - (8 if spelling == "robust_bernoulli" else 0.4)) < 4 * slopes["std_error"]).all()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_weights_equal_repeated_rows(spelling):
    family, table, _ = simulate(spelling, 450)
    counts = np.random.default_rng(0).integers(0, 4, 450)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nf.FitWarning)
        weighted = nf.fit(formula_for(family), table, family, weights=counts)
        repeated = nf.fit(formula_for(family), {name: column.repeat(counts) for name, column in table.items()}, family)
    assert (weighted.status, weighted.loglik) == (repeated.status, pytest.approx(repeated.loglik, abs=1e-5))
    if weighted.status == "converged":
        columns = ["estimate", "std_error"]
        assert_allclose(weighted.coefficients[columns], repeated.coefficients[columns], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_saved_model_predicts_the_same(spelling, tmp_path):
    model, table, _ = fitted(spelling)
    model.save(tmp_path / "model.nllfit")
    few = {name: column[:5] for name, column in table.items()}
    loaded = nf.load(tmp_path / "model.nllfit")
    assert_array_equal(loaded.predict(few).logpdf(few["y"]), model.predict(few).logpdf(few["y"]))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_doubt_about_parameters_barely_moves_a_large_fit(spelling):
    model, table, _ = fitted(spelling)
    few = {name: column[:3] for name, column in table.items()}
    plain, averaged = model.predict(few), model.predict(few, uncertainty=True)
    slack = 0.2 * np.ptp(plain.quantiles([0.05, 0.95])) + plain.family.support.discrete
    assert_allclose(averaged.crps(few["y"]), plain.crps(few["y"]), rtol=0.1, atol=0.005)
    assert_allclose(averaged.quantile(0.8), plain.quantile(0.8), atol=slack)
    ours, theirs = averaged.mode(), plain.mode()  # Two peaks of nearly one height may change places.
    assert ((abs(ours - theirs) <= slack) | np.isclose(plain.pdf(ours), plain.pdf(theirs), rtol=0.1)).all()


def has_units(spelling):
    support = typical(spelling)[0].support
    return not support.discrete and support.upper == np.inf and support.lower in (0, -np.inf)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("spelling", list(filter(has_units, SPELLINGS)))
def test_the_units_of_y_do_not_matter(spelling, scale):
    model, table, _ = fitted(spelling)
    scaled = nf.fit("y ~ x", table | {"y": table["y"] * scale}, spelling)
    assert scaled.loglik == pytest.approx(model.loglik - np.log(scale) * (table["y"] != 0).sum(), abs=1e-4)
