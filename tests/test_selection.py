"""Splits, cross-validation, comparison and the choice of a family."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from typer.testing import CliRunner

import nllfit as nf
from nllfit.cli import app
from nllfit.families import get_family
from nllfit.formula.parser import parse_formula
from nllfit.learning.splitter import Splitter
from nllfit.selection import suitable
from nllfit.selection.candidates import Trial
from nllfit.tables.source import open_table


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, shop = rng.normal(size=300), rng.integers(0, 30, 300)
    return pd.DataFrame(
        {
            "x": x,
            "z": rng.normal(size=300),
            "shop": [f"s{code}" for code in shop],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 50, 300), "D"),
            "y": 20 + 2 * x + rng.normal(size=30)[shop] + rng.normal(size=300),
            "count": rng.poisson(np.exp(x)),
        }
    )


def folds_of(table, count=5, group=None, time=None):
    return Splitter.of(open_table(table), group, time, 0).folds(np.arange(len(table)), count)


def held_out_nll(formula, table, folds):
    losses = pd.Series(np.nan, table.index)
    for fitted, held in folds:
        losses.iloc[held] = -nf.fit(formula, table.iloc[fitted]).predict(table.iloc[held]).logpdf(table.y.iloc[held])
    return losses.dropna()


def test_a_split_is_a_partition(table):
    parts = nf.split(table)
    assert [len(part) for part in parts] == [180, 60, 60]
    pd.testing.assert_frame_equal(pd.concat(parts).sort_index(), table)
    assert parts[0].equals(nf.split(table)[0]) and not parts[0].equals(nf.split(table, seed=1)[0])


def test_groups_stay_together_whatever_the_order_of_the_rows(table):
    first, second = (set(part.shop) for part in nf.split(table, (0.7, 0.3), group="shop"))
    assert not first & second and len(first | second) == 30
    assert set(nf.split(table[::-1], (0.7, 0.3), group="shop")[0].shop) == first
    lopsided = pd.DataFrame({"g": [0] * 98 + [1, 2]})
    assert sorted(map(len, nf.split(lopsided, group="g"))) == [1, 1, 98]


@pytest.mark.parametrize("as_text", [False, True])
def test_the_future_is_never_fitted(table, as_text):
    table = table.assign(day=table.day.astype(str)) if as_text else table
    first, second, third = nf.split(table, time="day")
    assert first.day.max() < second.day.min() and second.day.max() < third.day.min()
    for fitted, held in folds_of(table, time="day"):
        assert table.day.iloc[fitted].max() < table.day.iloc[held].min()


def test_a_split_keeps_the_kind_of_table(table, tmp_path):
    import polars

    expected = nf.split(table, (0.5, 0.5))[1].y.to_numpy()
    table.to_csv(tmp_path / "t.csv", index=False)
    kinds = [(polars.from_pandas(table), polars.DataFrame), (tmp_path / "t.csv", pd.DataFrame)]
    for data, kind in [*kinds, ({"X": np.eye(300), "y": table.y.to_numpy()}, dict)]:
        part = nf.split(data, (0.5, 0.5))[1]
        assert type(part) is kind
        assert_allclose(part["y"], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shares": (0.5, 0.3)}, "add up to 1"),
        ({"shares": 0.8}, "add up to 1"),
        ({"group": "shop", "time": "day"}, "one of the two"),
        ({"group": "shp"}, "Did you mean 'shop'"),
        ({"time": "shop"}, "must hold numbers, or dates"),
        ({"group": "gap"}, "'gap' is missing in row 2"),
        ({"group": "one"}, "there are 1 to divide"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_splits_are_refused(table, options, message):
    with pytest.raises(nf.InputError, match=message):
        nf.split(table.assign(gap=table.x.mask(table.index == 1), one=1), **options)


@pytest.mark.parametrize("how", [{}, {"time": "day"}])
@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_cross_validation_refits_everything_in_each_fold(table, how):
    formula = "y ~ s(x, k=6) + scale(z)"
    losses = held_out_nll(formula, table, folds_of(table, 3, **how))
    scores = nf.cross_validate(formula, table, folds=3, **how)
    assert_allclose(scores.loc["nll"], [losses.mean(), losses.sem(), len(losses)], rtol=1e-6)


def test_new_groups_are_predicted_by_a_random_intercept_but_not_by_a_factor(table):
    result = nf.compare(["y ~ x + re(shop)", "y ~ x + shop"], table, group="shop", folds=3)
    assert result.left_out == 0 and result.best == "y ~ x + re(shop)"
    assert "use re()" in result.failures["y ~ x + shop"]
    assert not set(table.shop.iloc[result.test_rows]) & set(table.shop.drop(result.test_rows))


def test_differences_are_paired(table):
    result = nf.compare({"noise": "y ~ z", "signal": "y ~ x"}, table, test=0)
    best, baseline = (held_out_nll(formula, table, folds_of(table)) for formula in ("y ~ x", "y ~ 1"))
    assert result.best == "signal" and result.test_scores is None
    expected = [baseline.mean(), baseline.sem(), (baseline - best).mean(), (baseline - best).sem()]
    assert_allclose(result.table.loc["baseline"], expected, rtol=1e-6)


def test_the_test_rows_take_no_part_in_the_choice(table):
    candidates = ["y ~ x", "y ~ x + z"]
    result = nf.compare(candidates, table)
    assert len(result.test_rows) == 60 and result.model.n_rows == 240
    assert_allclose(result.test_scores, result.model.score(table.iloc[result.test_rows]))
    spoiled = nf.compare(candidates, table.assign(y=table.y + 50 * table.index.isin(result.test_rows)))
    pd.testing.assert_frame_equal(spoiled.table, result.table)
    assert spoiled.model.loglik == result.model.loglik


def test_a_rare_level_or_a_missing_value_disqualifies_nobody(table):
    data = table.assign(z=table.z.mask(table.index < 4), kind=["a", "b"] * 149 + ["a", "rare"])
    result = nf.compare(["y ~ x", "y ~ x + z", "y ~ x + kind"], data, test=0)
    assert (result.n_rows, result.left_out, result.failures) == (295, 5, {})
    assert "5 of 300 held-out rows were left out" in str(result)
    shared = held_out_nll("y ~ x", data, folds_of(data))[4:-1]
    assert result.table.loc["y ~ x", "nll"] == pytest.approx(shared.mean())


def test_a_rare_class_is_left_out_and_counted(table):
    data = table.assign(kind=["a", "b", "c"] * 99 + ["a", "b", "rare"])
    with pytest.warns(nf.FitWarning, match="1 of 300 held-out rows"):
        assert nf.cross_validate("kind ~ 1", data, "categorical", folds=2).loc["log_loss", "rows"] == 299


def test_failures_are_reported_and_the_rest_go_on(table):
    result = nf.compare(["y ~ x", "y ~ <b>", "y ~ xx", ("y ~ x", "poisson")], table)
    assert list(result.table.index) == ["y ~ x, normal", "baseline"] and len(result.failures) == 3
    assert "Did you mean 'x'" in str(result) and "<b>" not in result._repr_html_()
    with pytest.raises(nf.InputError, match="Every candidate failed"):
        nf.compare(["y ~ xx"], table)


@pytest.mark.parametrize(
    "candidates",
    [
        ["count ~ x", ("count ~ x", "poisson")],
        ["count ~ x", ("count ~ x", "tweedie")],
        ["y ~ x", "log(y) ~ x"],
        ["y ~ x", "y | censored(upper=21) ~ x"],
    ],
)
def test_unlike_likelihoods_are_never_ranked(table, candidates):
    with pytest.raises(nf.InputError, match="cannot be ranked"):
        nf.compare(candidates, table)


def test_a_model_brings_its_weights_and_the_baseline_keeps_an_offset(table):
    data = table.assign(w=np.arange(300) % 3)
    result = nf.compare([nf.fit("y ~ x + offset(z)", data, weights="w")], data)
    by_array = nf.compare(["y ~ x + offset(z)"], data, weights=data.w.to_numpy())
    pd.testing.assert_frame_equal(result.table, by_array.table)
    assert result.n_rows == 160 and "The baseline is y ~ 1 + offset(z)" in str(result)


def test_the_baselines_limits_are_not_reported():
    # Flat without its input, so the baseline's nu goes to infinity.
    x = np.linspace(0, 30, 200)
    rows = {"x": x, "y": x + 0.3 * np.random.default_rng(0).standard_t(2, 200)}
    with pytest.warns(nf.FitWarning, match="nu goes to its limit"):
        nf.fit("y ~ 1", rows, "student_t")
    assert nf.compare(["y ~ x"], rows, "student_t", folds=2).notes == ["The baseline is y ~ 1, as student_t."]


def test_auto_keeps_the_splitting_group_out_of_a_dot(table):
    rows = table[["x"]].assign(y=table["count"] + 1, shop=np.where(table.z > 0, "north", "south"))
    dotted, named = (nf.cross_validate(formula, rows, "auto", group="shop", folds=2) for formula in ("y ~ .", "y ~ x"))
    assert_allclose(dotted, named)


def test_every_family_that_auto_names_exists():
    for name in (
        *suitable.COUNTS,
        *suitable.EXTRA_ZEROS,
        *suitable.AMOUNTS_WITH_ZEROS,
        *suitable.POSITIVE,
        *suitable.REAL,
    ):
        assert repr(get_family(name)) == name


@pytest.mark.parametrize(
    ("formula", "y", "expected"),
    [
        ("y ~ 1", [0, 1, 1], ["bernoulli"]),
        ("y ~ 1", ["no", "yes", "no"], ["bernoulli"]),
        ("y ~ 1", ["a", "b", "c"], ["categorical"]),
        ("y ~ 1", pd.Categorical(["a", "b", "c"], ordered=True), ["ordinal", "categorical"]),
        ("y | trials(n) ~ 1", [0, 1, 2], ["binomial", "beta_binomial"]),
        ("y ~ 1", [0, 1, 2], [*suitable.COUNTS, *suitable.EXTRA_ZEROS]),
        ("y ~ 1", [170, 181, 165], [*suitable.COUNTS, *suitable.POSITIVE, *suitable.REAL]),
        ("y ~ 1; sigma ~ n", [1, 2, 3], ["gamma", "lognormal", "inverse_gaussian", *suitable.REAL]),
        ("y ~ 1", [0, 0, 2.5], list(suitable.AMOUNTS_WITH_ZEROS)),
        ("y ~ 1", [0.1, 0.5, 0.7], ["beta", *suitable.POSITIVE, *suitable.REAL]),
        ("y | event(n > 4) ~ 1", [3, 5, 9], [*suitable.POSITIVE, *suitable.REAL]),
        ("y ~ 1", [-1, 0, 2], list(suitable.REAL)),
    ],
)
def test_auto_tries_the_families_that_suit(formula, y, expected):
    trial = Trial({"y": y, "n": [4, 5, 6]}, [formula], None, 0)
    assert suitable.suitable_families(parse_formula(formula), trial) == expected


@pytest.mark.parametrize(
    ("truth", "draw"),
    [
        ("normal", lambda rng, x: rng.normal(x)),
        ("student_t", lambda rng, x: x + stats.cauchy.rvs(size=len(x), random_state=rng)),
        ("gamma", lambda rng, x: rng.gamma(5, np.exp(x))),
        ("beta", lambda rng, x: rng.beta(6 * special.expit(x), 6 * special.expit(-x))),
        ("poisson", lambda rng, x: rng.poisson(60 * np.exp(x / 4))),
        ("normal", lambda rng, x: np.round(rng.normal(100 + 15 * x, 3))),
    ],
)
def test_auto_finds_the_true_family(truth, draw):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    model = nf.fit("y ~ x", {"x": x, "y": draw(rng, x)}, "auto")
    assert model.family.name == truth
    assert f"The family {truth} was chosen by 5-fold cross-validation" in model.summary()


def test_the_commands_compare_and_score(table, tmp_path):
    data, saved = str(tmp_path / "t.csv"), str(tmp_path / "m.nllfit")
    table.to_csv(data, index=False)

    def run(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    found = json.loads(run("compare", data, "y ~ x", "y ~ z", "--time", "day", "--out", saved, "--json"))
    expected = nf.compare(["y ~ x", "y ~ z"], table, time="day")
    assert found["best"] == "y ~ x"
    assert found["candidates"]["y ~ z"] == pytest.approx(expected.table.loc["y ~ z"].to_dict())
    scored = json.loads(run("score", saved, data, "--json"))
    assert scored["scores"]["crps"] == pytest.approx(expected.model.score(table).loc["crps"].to_dict())
    assert "std_error" in run("score", saved, data)


def test_a_dot_leaves_out_the_column_that_folds_are_split_by(table):
    data = table[["y", "x"]].assign(patient=[f"p{row // 12}" for row in table.index])
    swept, named = (nf.cross_validate(formula, data, group="patient") for formula in ("y ~ .", "y ~ x"))
    assert swept.equals(named)
