"""Averages, contrasts, tests of terms, rating tables and explanations, against statsmodels and closed forms."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import nllfit as nf

ENDS = ["lower", "upper"]


def test_an_interval_is_of_any_function(table):
    model = nf.fit("amount ~ x", table, "gamma")
    assert_allclose(model.interval(table, of=lambda d: 2 * d.mean()), 2 * model.interval(table, of="mean"))
    with pytest.raises(nf.InputError, match="one number for each row"):
        model.interval(table, of=lambda d: d.mean().sum())


def test_a_linear_models_contrasts_are_its_coefficients(table):
    model, exact = nf.fit("y ~ x + C(g, reference='b')", table), smf.ols("y ~ x + C(g, Treatment('b'))", table).fit()
    found = pd.concat([model.contrast(table, "g"), model.contrast(table, "x")])
    assert list(found.index) == ["a", "c", "x"]
    expected = np.column_stack([exact.params, exact.bse, exact.conf_int(), exact.pvalues])[1:]
    assert_allclose(found, expected, rtol=1e-4)


def test_an_average_of_nothing_but_a_mean_has_the_t_interval(table):
    found = nf.fit("y ~ 1", table).average(table).iloc[0]
    assert_allclose(found[ENDS], stats.ttest_1samp(table.y, 0).confidence_interval(), rtol=1e-5)


@pytest.mark.parametrize("errors", ["model", "robust"])
def test_average_slopes_match_statsmodels(table, errors):
    method = nf.Additive(errors="robust") if errors == "robust" else "additive"
    model = nf.fit("flag ~ x + z", table, "bernoulli", method=method)
    exact = smf.logit("flag ~ x + z", table).fit(disp=0, cov_type="HC0" if errors == "robust" else "nonrobust")
    margins = exact.get_margeff()
    found = model.contrast(table, "z").iloc[0]
    assert_allclose(found[["estimate", "std_error"]], [margins.margeff[1], margins.margeff_se[1]], rtol=0.01)


def test_ratios_under_a_log_link_are_exponentials_of_coefficients(table):
    model = nf.fit("count ~ x + g + offset(log(z))", table, "poisson")
    expected = np.exp(model.coefficients.loc["mu"].loc[["g[T.b]", "g[T.c]", "x"], ["estimate", *ENDS]])
    found = pd.concat([model.contrast(table, name, ratio=True) for name in "gx"])
    assert_allclose(found[["estimate", *ENDS]], expected, rtol=1e-4)


def test_pairs_are_tukeys(table):
    found, exact = (
        nf.fit("y ~ g", table).contrast(table, "g", pairs=True),
        stats.tukey_hsd(*dict(list(table.y.groupby(table.g))).values()),
    )
    assert list(found.index) == [("b", "a"), ("c", "a"), ("c", "b")]
    places = [1, 2, 2], [0, 0, 1]
    assert_allclose(found["p_value"], exact.pvalue[places], rtol=1e-3)
    assert_allclose(found["lower"], exact.confidence_interval().low[places], rtol=1e-3)


def test_at_sets_columns_and_by_splits_rows(table):
    model = nf.fit("amount ~ x*g + z", table, "gamma")
    found = model.average(table.drop(columns="g"), lambda d: d.sf(2), at={"x": [-1, 1], "g": None}, by="h")
    assert found.index.names == ["h", "x", "g"] and len(found) == 12
    rows = table[table.h == "yes"].assign(x=1, g="c")
    assert found.loc[("yes", 1, "c"), "estimate"] == pytest.approx(model.predict(rows).sf(2).mean())
    assert (found["lower"] > 0).all() and (found["upper"] < 1).all()
    grid = model.average(table, at="z").index
    assert (grid[0], grid[-1], len(grid)) == (table.z.min(), table.z.max(), 21)


def test_weights_are_repeated_rows_and_blocks_add_up(table, tmp_path):
    model = nf.fit("count ~ s(x) + g", table, "poisson", weights="k")
    expected = model.contrast(table.loc[table.index.repeat(table.k)].drop(columns="k"), "g", by="h")
    assert_allclose(model.contrast(table, "g", by="h"), expected, rtol=1e-6)
    for number, part in enumerate((table[:7], table[7:])):
        part.to_parquet(tmp_path / f"{number}.parquet")
    assert_allclose(model.contrast(nf.File(tmp_path, stream=True), "g", by="h"), expected, rtol=1e-6)
    assert_allclose(model.average(dd.from_pandas(table, 3), at="x"), model.average(table, at="x"), rtol=1e-6)


def test_a_contrast_between_groups_has_their_degrees_of_freedom():
    rng, group = np.random.default_rng(0), np.arange(80) // 10
    data = {"group": group, "arm": np.where(group < 4, "p", "q"), "y": rng.normal(rng.normal(size=8)[group])}
    model, means = nf.fit("y ~ arm + (1 | group)", data), data["y"].reshape(8, 10).mean(axis=1)
    expected = stats.ttest_ind(means[4:], means[:4]).pvalue
    assert model.contrast(data, "arm")["p_value"].item() == pytest.approx(expected, rel=0.01)
    assert model.term_tests["p_value"].item() == pytest.approx(expected, rel=0.01)


def test_an_average_slope_allows_for_slopes_that_differ_by_group():
    rng, group, x = np.random.default_rng(0), np.arange(100) // 10, np.arange(100.0) % 10
    data = {"group": group, "x": x, "y": rng.normal(rng.normal(size=10)[group] * (x - 3) + rng.normal(size=10)[group])}
    model = nf.fit("y ~ x + (1 + x | group)", data)
    expected = model.coefficients.loc[("mu", "x"), ["estimate", "std_error", "p_value"]]
    assert_allclose(model.contrast(data, "x").loc["x", expected.index], expected, rtol=1e-3)
    assert (model.contrast(data, "x", by="group")["std_error"] < expected["std_error"] / 2).all()


def test_a_step_is_not_taken_for_a_steep_slope(table):
    data = table.assign(y=table.y + table.k)
    slope = nf.fit("y ~ I(k >= 3)", data).contrast(data, "k")["estimate"].item()
    assert 0.3 < slope < 1.2


def test_a_function_is_asked_as_its_additive_twin_is(table):
    def line(values, columns):
        return {"mu": values["a"] + values["b"] * columns["x"] + values["c"] * columns["z"], "sigma": values["s"]}

    own = nf.fit("y ~ x + z", table, method=nf.Function(line, {"a": 0, "b": 0, "c": 0, "s": nf.Positive(1)}))
    twin = nf.fit("y ~ x + z", table)
    for ask in (lambda m: m.contrast(table, "z"), lambda m: m.average(table, 0.9, by="g")):
        assert_allclose(ask(own), ask(twin), rtol=0.02, atol=1e-4)
    assert_allclose(own.explain(table[:50]), twin.explain(table[:50]), atol=1e-5)


def test_a_gaussian_process_has_errors_from_joint_draws(table):
    rows = table[:80]
    model = nf.fit("y ~ x + h", rows, method="gp")
    found = model.average(rows).iloc[0]
    assert found["estimate"] == pytest.approx(model.predict(rows).mean().mean())
    assert found["std_error"] == pytest.approx(model.sample_function(rows, 4000).mean(axis=1).std(), rel=0.1)
    linear = nf.fit("y ~ x + h", rows).contrast(rows, "x").iloc[0]
    assert_allclose(model.contrast(rows, "x").iloc[0, :2], linear[:2], rtol=0.4)


def test_a_networks_errors_and_shares_come_from_its_members(table):
    model = nf.fit("y ~ x + z + g", table, method=nf.Network(members=3, steps=30))
    members = model.predict(table.assign(g="b")).params["mu"].mean(axis=1)
    assert_allclose(model.average(table, at="g").loc["b"][:2], [members.mean(), members.std()], rtol=1e-6)
    with_gap = table.assign(x=table.x.mask(table.index == 0))
    with pytest.warns(nf.FitWarning, match="x: 1"):
        assert_allclose(model.contrast(with_gap, "x"), model.contrast(table[1:], "x"))
    shares = model.explain(table[:40])
    assert_allclose(shares.sum(axis=1), model.predict(table[:40]).mean(), atol=1e-6)


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_a_blend_is_no_surer_than_its_parts(table):
    parts = [nf.fit("amount ~ x + h", table[:120], family) for family in ("gamma", "lognormal")]
    model, errors = nf.blend(parts, table[120:]), [part.contrast(table, "h")["std_error"].item() for part in parts]
    assert 0.9 * min(errors) < model.contrast(table, "h")["std_error"].item() < 1.1 * max(errors)
    with_gap = table.assign(x=table.x.mask(table.index == 0))
    assert_allclose(model.importance(with_gap), model.importance(table[1:]))
    calibrated = parts[0].calibrate(table[120:])
    assert_allclose(calibrated.explain(table), parts[0].explain(table))
    shuffled = table.assign(x=np.random.default_rng(0).permutation(table.x))
    losses = [-calibrated.predict(rows).logpdf(table.amount).mean() for rows in (table, shuffled)]
    assert calibrated.importance(table, repeats=1).loc["x", "increase"] == pytest.approx(losses[1] - losses[0])


def test_trees_give_their_own_shares_and_a_partial_dependence(table):
    model = nf.fit("y ~ x + z + g", table, method="boosting")
    assert_allclose(model.explain(table).sum(axis=1), model.predict(table).params["mu"], atol=1e-6)
    found = model.average(table, at={"x": [-1, 1]})["estimate"]
    assert_allclose(found, [model.predict(table.assign(x=x)).mean().mean() for x in (-1, 1)])
    increases = model.importance(table)["increase"]
    assert min(increases["x"], increases["z"]) > 2 * increases["g"] > 0


@pytest.mark.parametrize("formula", ["y ~ x*g + z + h", "y ~ g*h*x", "y ~ x + g:h"])
def test_term_tests_are_type_two(table, formula):
    found, exact = nf.fit(formula, table).term_tests.loc["mu"], sm.stats.anova_lm(smf.ols(formula, table).fit(), typ=2)
    if "g:h" in formula:  # statsmodels counts the columns of such a term otherwise.
        exact = sm.stats.anova_lm(smf.ols("y ~ x + cell", table.assign(cell=table.g + table.h)).fit(), typ=2)
        exact = exact.rename({"cell": "g:h"})
    assert set(found.index) == set(exact.index[:-1])
    assert_allclose(found[["df", "statistic", "p_value"]], exact.loc[found.index].iloc[:, 1:], rtol=1e-4)


def test_a_term_of_one_coefficient_is_tested_as_that_is(table):
    model = nf.fit("y ~ x + poly(z, 2); sigma ~ z", table)
    assert list(model.term_tests.index) == [("mu", "x"), ("mu", "poly(z, 2)"), ("sigma", "z")]
    for key in (("mu", "x"), ("sigma", "z")):
        assert model.term_tests.loc[key, "p_value"] == pytest.approx(model.coefficients.loc[key, "p_value"], rel=1e-6)


def test_a_smooth_is_tested_whole(table):
    data = table.assign(y=table.y + np.sin(3 * table.z) * (table.h == "yes"), line=table.x)
    found = nf.fit("y ~ s(x) + s(z, by=h)", data).term_tests.loc["mu"]
    assert list(found.index) == ["h", "s(x)", "s(z, by=h)"]
    assert found.loc["s(z, by=h)", "p_value"] < 1e-6 and found.loc["s(z, by=h)", "df"] > 5
    straight = table.assign(
        y=np.linalg.qr(np.vander(table.x, 9, True), "complete")[0][:, 9:] @ table.y[9:] + table.x / 9
    )
    smooth, line = (nf.fit(formula, straight).term_tests.iloc[0] for formula in ("y ~ s(x, k=6)", "y ~ x"))
    assert_allclose(smooth, line, rtol=0.05)


def test_a_rating_table_multiplies_out_to_the_predictions(table):
    model = nf.fit("count ~ g*h + s(k) + log(z) + offset(log(z))", table, "poisson")
    found = model.relativities(table)
    z = found.loc["log(z)"].index[3]
    keys = [("base", ""), ("g", "c"), ("h", "yes"), ("g:h", "c, yes"), ("s(k)", 4), ("log(z)", z)]
    expected = model.predict({"g": ["c"], "h": "yes", "k": 4, "z": z}).mean() / z
    assert found.loc[keys, "estimate"].prod() == pytest.approx(expected.item())
    assert_allclose(found.loc["g", "exposure"], table.groupby("g").z.sum())
    assert_allclose(found.loc[("g", "b"), ENDS], np.exp(model.coefficients.loc[("mu", "g[T.b]"), ENDS]))
    assert_allclose(found.groupby("term")["exposure"].sum(), table.z.sum())


def test_a_rating_table_has_random_effects_and_other_links(table):
    model = nf.fit("flag ~ h + (1 | g)", table, "bernoulli")
    found = model.relativities(table)
    assert_allclose(found["estimate"].iloc[[0, 2]], model.coefficients["estimate"])
    assert_allclose(found["estimate"].iloc[3:], model.group_effects["estimate"])


def test_shares_are_shapley_values(table):
    rows = table[:60]
    model = nf.fit("y ~ x*z + g", table)
    b, shares = model.coefficients.loc["mu", "estimate"], model.explain(rows.assign(g=rows.g.mask(rows.index == 59)))
    x, z = rows.x[:59], rows.z[:59]
    of_product = ((x - x.mean()) * z.mean() - (x * z).mean() + x.mean() * z.mean() + (x - x.mean()) * z) / 2
    assert_allclose(shares["x"][:59], b["x"] * (x - x.mean()) + b["x:z"] * of_product, atol=1e-12)
    assert_allclose(shares[:59].sum(axis=1), model.predict(rows[:59]).mean())
    assert shares.loc[59].isna().all()
    assert_allclose(model.explain(rows[:1], background=rows[:59]), shares[:1])
    with pytest.warns(nf.FitWarning, match="background"):
        model.explain(rows[:1])


def test_bad_questions_name_their_cause(table):
    model = nf.fit("y ~ x + g", table)
    for ask, message in (
        (lambda: model.average(table, at="xx"), "Did you mean 'x'"),
        (lambda: model.average(table, at={"g": ["d"]}), "without that level"),
        (lambda: model.average(table, of="sigm"), "Did you mean 'sigma'"),
        (lambda: model.average(table[:0]), "nothing to average"),
        (lambda: model.average(table, at={"x": range(20_000)}), "limit is 10,000"),
        (lambda: model.contrast(table, "x", pairs=True), "is a number"),
        (lambda: model.contrast(table, "g", ratio=True), "above 0"),
        (lambda: nf.fit("count ~ x", table, "poisson").average(table, lambda d: d.median()), "moves in steps"),
        (lambda: model.explain(table, "mean"), "no parameter 'mean'"),
    ):
        with pytest.raises(nf.InputError, match=message):
            ask()
