"""The paths that only many rows take: blocks, threads, coded factors, the subsample and the Schur complement."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import nllfit as nf
from nllfit.engine import layout, subsample
from nllfit.families import likelihood
from nllfit.formula import matrix

ROWS = 60_000


@pytest.fixture(scope="module")
def large():
    """Sorted, with a level that has three rows."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.sort(rng.normal(size=ROWS)), "u": rng.uniform(size=ROWS)})
    data["g"], data["site"] = rng.choice(list("abcdef"), ROWS), rng.integers(0, 150, ROWS)
    data.loc[ROWS - 3 :, "g"] = "rare"
    data["shift"] = rng.choice(["early", "late", "night"], ROWS)
    eta = 0.3 * data.x + np.sin(5 * data.u) / 2 + rng.normal(0, 0.3, 150)[data.site]
    return data.assign(y=rng.normal(eta, np.exp(data.u)), count=rng.poisson(np.exp(eta)), w=rng.integers(1, 3, ROWS))


def assert_same_fit(first, second, rows):
    is_penalised = first.log_evidence is not None  # Penalties are chosen less exactly than coefficients are.
    slack = 0.02 if is_penalised else 1e-3
    assert first.loglik == pytest.approx(second.loglik, abs=0.05 if is_penalised else 1e-4)
    ours, theirs = first.coefficients, second.coefficients
    assert_allclose((ours["estimate"] - theirs["estimate"]) / theirs["std_error"], 0 * theirs["estimate"], atol=slack)
    assert_allclose(ours["std_error"], theirs["std_error"], rtol=5e-3)
    assert_allclose(first.interval(rows, of="mean"), second.interval(rows, of="mean"), rtol=2e-3, atol=2e-3)


def newton_poisson(design, y):
    beta = np.linalg.lstsq(design, np.log(y + 0.5))[0]
    for _ in range(12):
        mean = np.exp(design @ beta)
        information = design.T * mean @ design
        beta += np.linalg.solve(information, design.T @ (y - mean))
    return beta, np.sqrt(np.diag(np.linalg.inv(information)))


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_matrix, np.float32])
def test_a_matrix_in_any_form_reaches_the_exact_optimum(form):
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(ROWS, 32)) * (rng.random((ROWS, 32)) < 0.2)).astype(np.float32).astype(float)
    inputs[:, -1] = np.arange(ROWS) % 20_000 == 7  # Almost surely missing from the subsample.
    y = rng.poisson(np.exp(1 + inputs @ rng.normal(0, 0.2, 32)))
    model = nf.fit("y ~ X", {"X": form(inputs), "y": y}, family="poisson")
    estimate, error = newton_poisson(np.c_[np.ones(ROWS), inputs], y)
    assert_allclose((model.coefficients["estimate"] - estimate) / error, 0, atol=1e-4)
    assert_allclose(model.coefficients["std_error"], error, rtol=2e-3)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x * g + C(site)", {"family": "poisson", "weights": "w"}),
        ("y ~ x + g + s(u) + re(site); sigma ~ g + s(u)", {}),
        ("y ~ te(x, u, k=4) + s(u, k=6, by=w) + s(x, k=4, by=shift) + g", {"method": "additive(cluster=site)"}),
        ("y ~ x + C(site); sigma ~ C(w)", {"method": "additive(errors=robust)"}),
    ],
)
def test_the_fast_paths_agree_with_one_dense_matrix(large, monkeypatch, formula, options):
    if "x * g" in formula:
        large = large.assign(x=large.x.mask(large.g == "rare", large.u))
    fast = nf.fit(formula, large, **options)
    monkeypatch.setattr(matrix, "_SMALL", np.inf)
    monkeypatch.setattr(layout, "_WORTH_ELIMINATING", np.inf)
    monkeypatch.setattr(subsample, "sample_size", lambda layout: np.inf)
    assert_same_fit(fast, nf.fit(formula, large, **options), large.iloc[::997])


def test_aliased_factors_and_a_far_origin(large):
    data = large.assign(region=large.site // 50, stamp=1e9 + large.x)
    plain = nf.fit("y ~ x + g + C(region)", data)
    with pytest.warns(nf.FitWarning, match=r"I\(region == 1\)"):
        model = nf.fit("y ~ stamp + g + C(region) + I(region == 1)", data)
    assert model.loglik == pytest.approx(plain.loglik, abs=1e-3)
    with pytest.warns(nf.FitWarning, match="aliased"):
        nested = nf.fit("y ~ stamp + C(region) + C(site)", data)
    assert nested.coefficients["estimate"].isna().sum() == 2
    assert nested.loglik == pytest.approx(nf.fit("y ~ x + C(site)", data).loglik, abs=1e-3)


@pytest.mark.parametrize("site", [0, 77])
def test_one_level_of_many_without_events(large, site):
    data = large.assign(count=large["count"].where(large.site != site, 0))
    with pytest.warns(nf.FitWarning, match="separation"):
        model = nf.fit("count ~ x + C(site)", data, family="poisson")
    rest = nf.fit("count ~ x + C(site)", data[data.site != site], family="poisson")
    assert model.loglik == pytest.approx(rest.loglik, abs=1e-4)
    assert_allclose(model.coefficients.loc[("mu", "x")], rest.coefficients.loc[("mu", "x")], rtol=1e-3)
    assert site == 0 or model.coefficients["std_error"].isna().sum() == 1


def test_least_squares_intervals_stay_exact(large):
    model = nf.fit("y ~ x + u", large)
    design = np.c_[np.ones(ROWS), large.x, large.u]
    _, squares, *_ = np.linalg.lstsq(design, large.y)
    expected = np.sqrt(squares[0] / (ROWS - 3) * np.diag(np.linalg.inv(design.T @ design))) * 1.9600035
    assert_allclose((model.coefficients["upper"] - model.coefficients["estimate"]).iloc[:3], expected, rtol=1e-6)


def test_a_matrix_is_not_copied():
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(400_000, 40)), "y": rng.integers(0, 2, 400_000)}
    nf.fit("y ~ X", {name: values[:5000] for name, values in data.items()}, family="bernoulli")
    tracemalloc.start()
    nf.fit("y ~ X", data, family="bernoulli")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data["X"].nbytes / 3


def test_new_row_counts_compile_nothing(large):
    for rows in (50, 5000):
        model = nf.fit("count ~ x", large.head(rows), family="poisson")
    kernel = likelihood._kernel(model.family, "exact", True)
    compiled = kernel._cache_size()
    for rows in (51, 1500, 4000, 17_000, ROWS):
        nf.fit("count ~ x + u", large.head(rows), family="poisson")
    assert kernel._cache_size() == compiled
