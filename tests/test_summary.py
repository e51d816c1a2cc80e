"""The summary, and the figures and tables of particular fields, hold the numbers that other software gives."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import nllfit as nf
from nllfit.cli import app
from nllfit.report import sandwich
from nllfit.report.cases import Cases


@pytest.fixture
def axes():
    return Figure().add_subplot()


def numbers_after(words, text):
    return [float(cell) for cell in re.findall(rf"{words} +(.*)", text)[-1].split()]


def test_the_summary_names_references_and_shows_constants_and_ratios(table):
    model = nf.fit("amount ~ C(g, reference='b') + h", table, "gamma")
    summary, coefficients = model.summary(), np.exp(model.coefficients[["estimate", "lower", "upper"]])
    assert "Reference levels: g = b, h = no." in summary and model.reference_levels == {"g": "b", "h": "no"}
    assert_allclose(numbers_after("\nsigma", summary), coefficients.iloc[-1], rtol=1e-4)
    assert len(numbers_after("sigma +Intercept", summary)) == 4  # It has no p-value.
    assert_allclose(model.ratios.iloc[:, :3], coefficients[1:-1])
    assert numbers_after(r"h\[T.yes\]", summary)[-1] == pytest.approx(coefficients.iloc[-2, 0], rel=1e-3)


def test_a_mixed_model_is_summed_up_and_drawn(table):
    data = table.assign(y=table.y + table.k, site=table.index % 12)
    data["y"] += np.sin(data.site)
    model, exact = nf.fit("y ~ x + (1 | site)", data), smf.mixedlm("y ~ x", data, groups="site").fit()
    summary = model.summary()
    assert numbers_after("Residual +sd", summary)[0] == pytest.approx(exact.scale**0.5, rel=1e-3)
    assert numbers_after(r"sd\(Intercept\)", summary)[0] == pytest.approx(exact.cov_re.iloc[0, 0] ** 0.5, rel=0.01)
    assert summary.count("(1 | site)") == 1 and "Penalised" not in summary
    (panel,) = model.plot.group_effects(axes=[Figure().add_subplot()])
    expected = pd.concat(exact.random_effects).droplevel(1).sort_values()
    assert_allclose(panel.collections[1].get_offsets()[:, 0], expected, atol=0.01)
    assert [label.get_text() for label in panel.get_yticklabels()] == list(map(str, expected.index))


def test_a_misfit_shows_in_the_sandwich(table):
    model = nf.fit("count ~ x + z", data := table.assign(count=3 * table["count"]), "poisson")
    plain, robust = (smf.poisson("count ~ x + z", data).fit(disp=0, cov_type=c).bse for c in ("nonrobust", "HC0"))
    assert sandwich.error_ratio(cases := Cases.read(model.record, data)) == pytest.approx(
        (robust / plain).median(), 1e-3
    )
    assert "poisson misfits" in sandwich.misfit(cases)
    assert sandwich.misfit(Cases.read(nf.fit("amount ~ x + z + g", table, "gamma").record, table)) is None


def test_a_score_with_no_mean_has_no_rmse():
    data = {"y": stats.genpareto(1.5).rvs(300, random_state=0)}
    assert "rmse" not in nf.fit("y ~ 1", data, "generalized_pareto").score(data).index


def test_actual_against_expected_and_lift(table, axes):
    model = nf.fit("count ~ x + offset(log(z))", table, "poisson")
    data = table.assign(expected=model.predict(table).mean())
    totals, found = data.groupby("g")[["z", "count", "expected"]].sum(), model.actual_expected(table, "g")
    assert_allclose(found[["exposure", "actual", "expected"]], totals)
    assert_allclose(found["std_error"], totals.expected**-0.5)
    assert_allclose(model.plot.actual_expected(table, "g", axes=axes).lines[-1].get_ydata(), totals["count"] / totals.z)
    bands = model.actual_expected(table, bands=4)
    assert_allclose(bands["exposure"], table.z.sum() / 4, atol=4)
    assert (bands["expected"] / bands["exposure"]).is_monotonic_increasing


def test_the_gini_of_a_chance_follows_from_the_area_under_its_roc_curve(table, axes):
    model = nf.fit("flag ~ g + k", table, "bernoulli")
    expected = (2 * roc_auc_score(table.flag, model.predict(table).mean()) - 1) * (1 - table.flag.mean())
    assert model.plot.lift(table, axes=axes).get_title("left") == f"Gini {expected:.3f}"


def test_a_rootogram_hangs_the_counts_from_their_expectations(table, axes):
    model = nf.fit("count ~ x", table, "poisson")
    counts, roots = model.plot.rootogram(table, axes=axes).lines[-1].get_data()
    assert_allclose(roots**2, stats.poisson.pmf(counts[:, None], model.predict(table).mean()).sum(axis=1), atol=1e-9)
    assert_allclose([bar.get_height() ** 2 for bar in axes.containers[0]], [sum(table["count"] == c) for c in counts])


def test_survival_curves_lie_over_kaplan_meiers(table, axes):
    data = table.assign(time=table.amount + 0.05, entry=0.1 * table.k * (table.amount > 0.4))
    model = nf.fit("time | event(flag) + truncated(lower=entry) ~ h", data.assign(entry=data.entry + 1e-3), "weibull")
    steps, curve = model.plot.survival(data.assign(entry=data.entry + 1e-3), "h", axes=axes).lines[:2]
    rows = data[data.h == "no"]
    exact = sm.SurvfuncRight(rows.time, rows.flag, entry=rows.entry)
    assert_allclose(steps.get_xydata()[1:-1], np.column_stack([exact.surv_times, exact.surv_prob]))
    assert_allclose(curve.get_ydata(), model.predict({"h": ["no"]}).sf(curve.get_xdata()))
    assert axes.get_legend().get_texts()[0].get_text() == f"no: {rows.flag.sum()} events in {len(rows)}"


def test_return_levels_are_quantiles(axes):
    data = {"y": stats.genextreme(-0.1).rvs(60, random_state=0)}
    model = nf.fit("y ~ 1", data, "gev")
    years, levels = model.plot.return_levels(data, per_year=2, axes=axes).lines[0].get_data()
    mu, sigma, xi = model.predict({"one": [1]}).params.values()
    assert_allclose(levels, stats.genextreme(-xi, mu, sigma).isf(1 / (2 * years)))
    assert_allclose(axes.collections[1].get_offsets()[:, 1], np.sort(data["y"]))


def test_each_band_has_its_own_worm(table, axes):
    model = nf.fit("y ~ x", table)
    lowest = model.plot.worm(table, "z", axes=axes).child_axes[0].collections[1].get_offsets().sum(axis=1)
    assert_allclose(lowest, np.sort(model.residuals(table)[table.z.rank() <= 60]))


def test_the_commands_hand_on_tables_and_keep_text_as_text(table, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return result.stdout

    data = table.assign(g=table.g.replace({"c": "c\x1b[0m", "a": "=A1"}))
    model, saved, rows = nf.fit("count ~ g + x", data, "poisson"), tmp_path / "model", tmp_path / "rows.parquet"
    model.save(saved)
    data.to_parquet(rows)
    assert [row["p_value"] for row in json.loads(run("terms", saved, "--json"))] == list(model.term_tests["p_value"])
    shown = run("contrast", saved, rows, "g", "--ratio", "--pairs")
    assert "\x1b" not in shown and f"{model.ratios.iloc[0, 0]:.5g}" in shown
    found = json.loads(run("average", saved, rows, "--at", "g", "--by", "h", "--json"))
    assert_allclose([row["upper"] for row in found], model.average(data, at="g", by="h")["upper"])
    run("relativities", saved, rows, "--out", tmp_path / "tariff.csv")
    tariff = pd.read_csv(tmp_path / "tariff.csv")
    assert tariff["level"][1] == "'=A1"
    assert_allclose(tariff.iloc[:, 2:], model.relativities(data))
