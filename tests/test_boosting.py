"""Boosted trees and the automatic model, against the distributions that their rows were drawn from."""

import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from typer.testing import CliRunner

import nllfit as nf
from nllfit.cli import app
from nllfit.families import get_family

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")

SAVED = Path(__file__).parent / "saved"
QUICK = nf.Boosting(learning_rate=0.2, members=3)


def raw_table(n, seed):
    """A step, a factor, gaps that matter and a spread that varies. Also the true distribution."""
    rng = np.random.default_rng(seed)
    (x, z), g, gap = rng.uniform(size=(2, n)), rng.integers(0, 8, n), rng.random(n) < 0.2
    mu = 2.0 * (x > 0.5) + g % 2 + np.where(gap, -1, 0)
    truth = nf.distribution("normal", mu=mu, sigma=np.where(x > 0.3, 0.3, 1.0))
    table = {"x": x, "z": np.where(gap, np.nan, z), "g": np.array(list("abcdefgh"))[g], "y": truth.sample(1, rng)[0]}
    return pd.DataFrame(table), truth


@pytest.fixture(scope="module")
def model():
    return nf.fit("y ~ .", raw_table(2000, 0)[0], method="boosting")


def test_trees_find_steps_levels_gaps_and_a_varying_spread(model):
    test, truth = raw_table(3000, 1)
    scores = model.score(test)["mean"]
    assert scores["nll"] < -truth.logpdf(test.y).mean() + 0.1
    assert scores["coverage"] == pytest.approx(0.9, abs=0.025)
    assert model.values["held_out_nll"] == pytest.approx(scores["nll"], abs=0.08)
    train = raw_table(2000, 0)[0]
    assert model.loglik == pytest.approx(model.predict(train).logpdf(train.y).sum())


def test_shapley_values_add_up_and_give_each_input_its_effect(model):
    test = raw_table(200, 1)[0]
    shares = model.explain(test)
    assert_allclose(shares.sum(axis=1), model.predict(test).params["mu"])
    assert np.ptp(shares["baseline"]) < 1e-5
    assert np.abs(shares["x"] - (2.0 * (test.x > 0.5) - 1)).mean() < 0.1


def test_unseen_levels_new_gaps_and_far_numbers_get_a_prediction(model):
    new = pd.DataFrame({"x": [np.nan, 1e300, 1.0], "z": 0.5, "g": ["new", "a", "a"]})
    means = model.predict(new).mean()
    assert -1 < means[0] < 3 and means[1] == means[2]
    assert model.predict(new[:0]).mean().shape == (0,)


def test_a_saved_model_predicts_without_lightgbm_or_jax_and_damage_is_refused(model, tmp_path):
    model.save(tmp_path / "m")
    test = raw_table(20, 1)[0]
    assert_array_equal(nf.load(tmp_path / "m").interval(test), model.interval(test))
    code = "import sys, nllfit; nllfit.load(sys.argv[1]).predict({'x': [0.], 'z': [0.], 'g': ['a']}).mean();"
    subprocess.run(
        [sys.executable, "-c", f"{code} assert not {{'jax', 'lightgbm'}} & set(sys.modules)", tmp_path / "m"],
        check=True,
    )
    damaged = nf.load(tmp_path / "m")
    damaged.record.fit.predictor.members[0][0].columns[0] = 99
    damaged.save(tmp_path / "m")
    with pytest.raises(nf.InputError, match="damaged"):
        nf.load(tmp_path / "m")


@pytest.mark.parametrize("name", ["boosting", "calibrated", "blend", "auto"])
def test_a_model_from_an_earlier_file_predicts_as_it_did(name):
    expected = pd.read_csv(SAVED / "combined.csv")
    assert_allclose(nf.load(SAVED / f"{name}.nllfit").predict(expected).quantile(0.9), expected[name], rtol=1e-7)


@pytest.mark.parametrize(
    ("family", "others"),
    [
        ("negative_binomial", {"alpha": 0.5}),
        ("hurdle(gamma)", {"sigma": 0.5, "pi": 0.3}),
        ("student_t", {"sigma": 0.3, "nu": 3}),
        ("bernoulli", {}),
    ],
)
def test_a_family_is_fitted_with_its_offset_and_weights(family, others):
    def rows(n, seed):
        rng, location = np.random.default_rng(seed), get_family(family).parameters[0]
        x, shift = rng.uniform(-1, 1, (2, n))
        truth = nf.distribution(family, **{location.name: location.link.inverse(np.sign(x) + shift)}, **others)
        return pd.DataFrame({"x": x, "shift": shift, "y": truth.sample(1, rng)[0]}), truth

    (train, truth), (test, new_truth) = rows(2500, 0), rows(2000, 1)
    is_thinned = truth.zscore(train.y) > 0  # Half of the high rows are dropped, and the others count twice.
    train = train.assign(w=1 + is_thinned)[~is_thinned | (train.index % 2 == 0)]
    model = nf.fit("y ~ x + offset(shift)", train, family, method=QUICK, weights="w")
    assert model.predict(test).logpdf(test.y).mean() > new_truth.logpdf(test.y).mean() - 0.04


def test_threads_change_nothing_and_print_nothing(monkeypatch, capfd):
    table, bounds = raw_table(300, 0)[0], []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        bounds.append(nf.fit("y ~ .", table, method=QUICK).interval(table))
    assert_array_equal(*bounds)
    assert capfd.readouterr() == ("", "")


def test_censored_rows_are_not_taken_at_face_value():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=2000)
    y = np.minimum(rng.normal(1.0 * (x > 0.5), 1), 1)
    model = nf.fit("y | censored(upper=1) ~ x; sigma ~ 1", {"x": x, "y": y}, method=QUICK)
    predicted = model.predict({"x": [0.25, 0.75]})
    assert_allclose([*predicted.mean(), *predicted.std()], [0, 1, 1, 1], atol=0.2)


def test_classes_get_their_chances():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 2000)
    chances = special.softmax(np.column_stack([0 * x, 2 * np.sign(x), 1 - 2 * (np.abs(x) > 0.5)]), axis=1)
    y = np.array(list("abc"))[(rng.random((2000, 1)) > chances.cumsum(axis=1)).sum(axis=1)]
    model = nf.fit("y ~ x", {"x": x, "y": y}, "categorical", method=QUICK)
    assert np.abs(model.predict({"x": x}).probabilities - chances).mean() < 0.05


def test_a_monotone_input_moves_every_quantile_one_way():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(size=(2, 1000))
    table = {"x": x, "z": z, "y": np.sin(12 * x) - 3 * x + (0.2 + x) * rng.exponential(size=1000)}
    model = nf.fit("y ~ x + z", table, method=replace(QUICK, monotone={"x": -1}))
    quantiles = model.predict({"x": np.linspace(0, 1, 100), "z": np.full(100, 0.3)}).quantiles([0.02, 0.5, 0.98])
    assert (np.diff(quantiles, axis=0) <= 1e-12).all() and (quantiles[0] > quantiles[-1] + 1).all()


def test_each_parameter_reads_its_own_inputs():
    table = raw_table(600, 0)[0]
    model = nf.fit("y ~ x + (1 | g); sigma ~ z", table, method=QUICK)
    one, other = (model.predict(table.assign(z=z)).params for z in (0.1, np.nan))
    assert_array_equal(one["mu"], other["mu"])
    assert np.ptp(one["sigma"]) == 0 and other["sigma"][0] > one["sigma"][0]
    constant = nf.fit("y ~ 1", table.assign(y=np.random.default_rng(0).normal(5, 2, 600)), method=QUICK)
    assert_allclose([constant.predict(table).params[name][0] for name in ("mu", "sigma")], [5, 2], atol=0.2)


@pytest.mark.parametrize("method", [QUICK, nf.Network(widths=[4], members=2, steps=100)])
def test_a_random_slope_names_inputs_that_new_rows_need(method):
    table = raw_table(200, 0)[0]
    model = nf.fit("y ~ (1 + x | g)", table, method=method)
    assert sorted(model.columns) == ["g", "x"]
    with pytest.raises(nf.InputError, match="'g'"):
        model.predict(table[["x"]])


@pytest.mark.parametrize(
    ("hold_out", "words"), [("group", "whole groups"), ("time", "latest"), ("validation", "100 val")]
)
def test_held_out_scores_are_those_of_new_groups(hold_out, words):
    def units(count, seed):
        rng = np.random.default_rng(seed)
        x, effect = rng.normal(size=(2, count)).repeat(5, axis=1)
        noise = rng.normal(0, [[0.001], [0.1]], (2, 5 * count))
        return pd.DataFrame({"unit": np.arange(count).repeat(5), "x": x + noise[0], "y": x + effect + noise[1]})

    given = {hold_out: units(20, 2) if hold_out == "validation" else "unit"}
    model = nf.fit("y ~ x", units(200, 0), method=QUICK, **given)
    assert words in " ".join(model.summary().split())
    assert model.score(units(400, 1)).loc["coverage", "mean"] == pytest.approx(0.9, abs=0.08)


def test_what_boosting_refuses(monkeypatch):
    table = raw_table(100, 0)[0]
    for formula, method, words in [
        ("y ~ x", "boosting(learning_rate=0)", "learning_rate"),
        ("y ~ x", "boosting(leaves=100000)", "leaves"),
        ("y ~ x", "boosting(monotone={'x': 2})", "1 or -1"),
        ("y ~ x", "boosting(monotone={'z': 1})", "no input to make monotone 'z'"),
        ("y ~ g", "boosting(monotone={'g': 1})", "no order"),
        ("y ~ x + sqrt(x)", "boosting(monotone={'x': 1})", "act freely"),
        ("y ~ x", "auto(budget=0)", "budget"),
    ]:
        with pytest.raises(nf.InputError, match=words):
            nf.fit(formula, table, method=method)
    with pytest.raises(nf.InputError, match="8 rows or more"):
        nf.fit("y ~ x", table[:7], method="boosting")
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(ImportError, match="brew install libomp"):
        nf.fit("y ~ x", table, method="boosting")


@pytest.mark.parametrize(
    ("truth", "draw"),
    [
        ("lognormal", lambda rng, x: np.exp(3 * x + rng.normal(size=len(x)))),
        ("student_t", lambda rng, x: np.sin(6 * x) + rng.standard_t(2.5, len(x)) / 4),
        ("poisson", lambda rng, x: rng.poisson(np.exp(1 + np.sin(6 * x)))),
    ],
)
def test_a_screen_finds_the_true_family(truth, draw):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=1500)
    model = nf.fit("y ~ x", {"x": x, "y": draw(rng, x)}, "auto", method=nf.Boosting(rounds=1))
    assert repr(model.family) == truth


def test_the_automatic_model_is_near_a_line_on_a_small_table_and_takes_any_row(tmp_path):
    def rows(n, seed):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd")).assign(g=rng.choice(list("uv"), n))
        return table.assign(y=table.a + table.b - table.c + rng.normal(0, 0.3, n))

    train, test = rows(60, 0), rows(1000, 1)
    train.to_csv(tmp_path / "train.csv", index=False)
    arguments = ["fit", str(tmp_path / "train.csv"), "y ~ .", "--family", "auto", "--method", "auto"]
    result = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path / "m")])
    assert all(word in result.stdout for word in ("boosting", "linear", "network", "weight", "Out of fold"))
    model = nf.load(tmp_path / "m")
    assert model.score(test).loc["crps", "mean"] < 1.1 * nf.fit("y ~ .", train).score(test).loc["crps", "mean"]
    assert model.loglik == pytest.approx(model.predict(train).logpdf(train.y).sum())
    odd = test[:3].assign(a=[np.nan, 1e6, 0], g=["u", "u", "new"])
    assert (np.abs(model.interval(odd)) < 30).all(axis=None)


def test_a_spent_budget_leaves_the_first_trees(monkeypatch):
    monkeypatch.setattr("time.monotonic", count(step=100).__next__)
    model = nf.fit("y ~ .", raw_table(300, 0)[0], method="auto(budget=10)")
    assert model.record.fit.tables["parts"].terms == ["boosting"]
    assert "The network was left out. The budget ran out." in model.record.fit.notes
