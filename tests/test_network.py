"""Networks against the distributions that made the data. Fits are small, and share their shapes where they can."""

import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import nllfit as nf
from nllfit.families.catalogue.normal import Normal
from nllfit.families.observed import Observed
from nllfit.learning import training
from nllfit.learning.calibration import Calibration
from nllfit.learning.head import learn_head
from nllfit.methods.network import ensemble
from nllfit.plumbing import progress

SAVED = Path(__file__).parent / "saved"
SMALL = nf.Network(widths=[16], members=2, steps=600)
ROWS = 1500


def fit(formula, data, family="normal", **options):
    return nf.fit(formula, data, family, method=SMALL, **options)


def shortfall(model, x, truth, **columns):
    """Nats a row lost against the truth, on fresh draws."""
    y = truth.rvs(random_state=1)
    best = truth.logpmf(y) if hasattr(truth.dist, "pmf") else truth.logpdf(y)
    return np.mean(best - model.predict({"x": x, **columns}).logpdf(y))


@pytest.fixture(scope="module")
def x():
    return np.random.default_rng(0).uniform(0, 1, ROWS)


@pytest.fixture(scope="module")
def wave(x):
    truth = stats.norm(np.sin(6 * x), 0.05 + 0.5 * x)
    data = {"x": x, "y": truth.rvs(random_state=0)}
    return fit("y ~ x", data), data, truth


def test_mean_and_noise_follow_the_input(wave, x):
    model, data, truth = wave
    assert shortfall(model, x, truth) < 0.03
    assert model.loglik == pytest.approx(model.predict(data).logpdf(data["y"]).sum())
    assert model.values["held_out_nll"] == pytest.approx(truth.entropy().mean(), abs=0.15)
    assert "Out of fold, on 187 rows: NLL" in model.summary()


def test_units_and_origins_do_not_matter(wave, x):
    model, data, _ = wave
    moved = {"x": 1e9 + 1e4 * x, "y": 1e12 + 1e3 * data["y"]}
    assert fit("y ~ x", moved).loglik + ROWS * np.log(1e3) == pytest.approx(model.loglik, abs=0.005 * ROWS)


def test_the_seed_decides_the_model(wave):
    model, data, _ = wave
    assert fit("y ~ x", data).loglik == model.loglik != fit("y ~ x", data, seed=1).loglik


def test_members_mapped_together_learn_the_same(wave, monkeypatch):
    model, data, _ = wave
    monkeypatch.setattr(ensemble, "train", partial(training.train, together=True))
    assert_allclose(fit("y ~ x", data).predict(data).mean(), model.predict(data).mean(), atol=0.01)


def test_the_prediction_mixes_its_members(wave):
    predicted = wave[0].predict({"x": [0.2, 0.9]})
    members = stats.norm(predicted.params["mu"], predicted.params["sigma"])
    assert_allclose(predicted.pdf(0.5), members.pdf(0.5).mean(axis=0))
    assert_allclose(members.cdf(predicted.quantile(0.9)).mean(axis=0), 0.9)
    assert_allclose(predicted.noise(), members.var().mean(axis=0))
    assert_allclose(predicted.noise() + predicted.disagreement(), predicted.variance())
    band = wave[0].interval({"x": [0.2, 0.9]}, of="mean")
    assert_allclose(band["upper"] - predicted.mean(), stats.norm.ppf(0.95) * np.sqrt(predicted.disagreement()))


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
@pytest.mark.parametrize("change", [{"idle": 40.0}, {"idle": -1e300}, {"idle": np.nan}, {"colour": "new"}], ids=str)
def test_an_input_that_hardly_matters_hardly_widens(x, change):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": x, "idle": rng.random(ROWS), "colour": rng.choice(["red", "blue"], ROWS)})
    data["y"] = rng.normal(5 * x, 0.3)
    model = fit("y ~ .", data)
    changed, usual = (model.predict(rows).crps(data["y"]).mean() for rows in (data.assign(**change), data))
    assert changed < 1.05 * usual


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_an_input_that_matters_is_held_at_its_edge_and_doubted(x, family):
    mean = 100 + 100 * x
    y = np.random.default_rng(1).poisson(mean)
    model = fit("y ~ x", {"x": x, "y": y}, family)
    edge, beyond, far, gap = (model.predict({"x": [value]}) for value in (x.max(), 1.3, 1e300, np.nan))
    assert beyond.mean() == pytest.approx(edge.mean(), rel=0.03)
    assert edge.quantile(0.95) < 230 < beyond.quantile(0.95) < far.quantile(0.95) < 500
    assert gap.mean() == pytest.approx(y.mean(), rel=0.05) and gap.std() == pytest.approx(y.std(), rel=0.2)


def test_a_constant_response_is_pointed_out(x):
    with pytest.warns(nf.FitWarning, match="y is 3 in every row"):
        model = fit("y ~ x", {"x": x, "y": np.full(ROWS, 3.0)})
    assert model.predict({"x": [0.5]}).mean() == pytest.approx(3, abs=1e-3)


def test_an_infinite_input_is_refused(wave):
    model = wave[0]
    with pytest.raises(nf.InputError, match="infinite"):
        model.predict({"x": [np.inf]})


def test_calibration_comes_back_from_an_overfitted_checkpoint():
    y = np.random.default_rng(0).normal(size=ROWS)
    family, observed, offsets = Normal(), Observed(y, np.ones(ROWS)), np.zeros((ROWS, 2))
    calibration = Calibration(family, learn_head(family, observed, offsets, []), observed, offsets)
    for log_sigma in (-2, -4, -6, -8, 0):
        shift, _ = calibration.best(np.tile([0.0, log_sigma], (ROWS, 1, 1)))
        assert_allclose(shift, [0, -log_sigma], atol=0.02)


def test_weights_are_frequencies(x):
    y = np.random.default_rng(1).normal(size=ROWS)
    # Weighting a standard normal by exp(y) moves its mean to 1.
    model = fit("y ~ x", {"x": x, "y": y}, weights=np.round(20 * np.exp(y)))
    assert model.predict({"x": x}).mean().mean() == pytest.approx(1, abs=0.15)


def test_each_parameter_reads_its_own_inputs(x):
    z = np.random.default_rng(1).uniform(size=ROWS)
    truth = stats.norm(3 * x, np.exp(2 * z - 2))
    model = fit("y ~ x; sigma ~ z", {"x": x, "z": z, "y": truth.rvs(random_state=0)})
    assert shortfall(model, x, truth, z=z) < 0.03
    params = model.predict({"x": [0.2, 0.8, 0.2], "z": [0.5, 0.5, 0.9]}).params
    assert_allclose(params["sigma"][:, 0], params["sigma"][:, 1], rtol=1e-5)
    assert_allclose(params["mu"][:, 0], params["mu"][:, 2], rtol=1e-5)


def test_known_noise_stays_as_given(x):
    data = {"x": x, "sd": 0.1 + x, "y": np.random.default_rng(1).normal(x, 0.1 + x)}
    model = fit("y ~ x; sigma ~ 0 + offset(log(sd))", data)
    assert_allclose(model.predict(data).params["sigma"], [data["sd"]] * 2)


def test_censored_and_truncated_rows_recover_what_was_hidden(x):
    truth = stats.norm(2 * x, 0.5)
    y = truth.rvs(random_state=0)
    seen = {"x": x[y > 0], "y": np.minimum(y[y > 0], 1.8)}
    assert shortfall(fit("y | censored(upper=1.8) + truncated(lower=0) ~ x", seen), x, truth) < 0.03


def test_huge_counts_with_an_exposure(x):
    exposure = np.random.default_rng(1).lognormal(size=ROWS)
    mean = 1e9 * exposure * np.exp(np.sin(5 * x))
    truth = stats.nbinom(20, 20 / (20 + mean))
    data = {"x": x, "exposure": exposure, "y": truth.rvs(random_state=0)}
    model = fit("y ~ x + offset(log(exposure))", data, "negative_binomial")
    assert shortfall(model, x, truth, exposure=exposure) < 0.03


def test_a_mixture_finds_both_branches_but_puts_no_spikes_on_ties(x):
    rng = np.random.default_rng(1)
    y = rng.choice([-1, 1], ROWS) * (0.5 + x) + rng.normal(0, 0.1, ROWS)
    predicted = fit("y ~ x", {"x": x, "y": y}, "mixture(normal, 2)").predict({"x": [0.5]})
    assert_allclose(predicted.quantiles([0.25, 0.75]), [[-1, 1]], atol=0.1)
    assert predicted.pdf(0) < 0.01
    assert abs(predicted.mode()) == pytest.approx(1, abs=0.1)
    with pytest.warns(nf.FitWarning, match="bernoulli"):
        tied = fit("y ~ x", {"x": x, "y": rng.integers(2, size=ROWS)}, "mixture(normal, 2)")
    assert tied.loglik < ROWS * np.log(0.6)


def test_a_support_that_moves_holds_every_training_row(x):
    y = np.random.default_rng(1).gamma(5, np.exp(np.sin(4 * x)))
    assert np.isfinite(fit("y ~ x", {"x": x, "y": y}, "generalized_pareto").loglik)


def test_classes(x):
    chances = np.column_stack([x, 1 - x, np.full(ROWS, 0.25)]) / 1.25
    codes = (np.random.default_rng(1).random((ROWS, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    model = fit("y ~ x", {"x": x, "y": np.array(["a", "b", "c"])[codes]}, "categorical")
    assert np.abs(model.predict({"x": x}).probabilities - chances).mean() < 0.04
    assert list(model.predict({"x": [0.1, 0.9]}).mode()) == ["b", "a"]


def test_a_raw_table():
    rng, rows = np.random.default_rng(0), 6000
    shop, colour, effects = rng.integers(300, size=rows), rng.integers(3, size=rows), rng.normal(size=300)
    size, is_missing = rng.lognormal(0, 3, rows), rng.random(rows) < 0.2
    mean = effects[shop] + colour + np.where(is_missing, 2, np.log(size) / 3)
    table = pd.DataFrame(
        {
            "shop": [f"shop {code}" for code in shop],
            "colour": np.array(["red", "green", "blue"])[colour],
            "size": np.where(is_missing, np.nan, size),
            "constant": 1.0,
            "y": rng.normal(mean, 0.3),
        }
    )
    model, test = fit("y ~ .", table[:5000]), table[5000:]
    assert model.n_rows == 5000
    assert np.std(model.predict(test).mean() - mean[5000:]) < 0.2
    for name in ("shop", "colour"):
        with pytest.warns(nf.FitWarning, match=f"{name}: 1,000"):
            bounds = model.interval(test.assign(**{name: "new"}))
        assert test["y"].between(bounds["lower"], bounds["upper"]).mean() > 0.8
    importance = model.importance(test, repeats=1)["increase"]
    assert importance["constant"] == 0 and importance.drop("constant").min() > 1


def test_the_plain_network_is_the_textbook_one(x):
    truth = stats.norm(np.abs(2 * x - 1), 0.05 + 0.2 * x)
    method = nf.Network(widths=[3], activation="relu", members=1, plain=True)
    model = nf.fit("y ~ x", {"x": x, "y": truth.rvs(random_state=0)}, "normal(sigma_link=abs)", method=method)
    assert model.edf == 14
    assert shortfall(model, x, truth) < 0.03
    slopes = np.diff(model.predict({"x": np.linspace(0, 1, 101)}).mean())
    assert np.count_nonzero(np.abs(np.diff(slopes)) > 1e-5) <= 6  # Each of three joints touches two differences.


def test_progress_names_the_validation_loss_and_an_interrupt_gets_out(wave, monkeypatch):
    def interrupt(message, done, total):
        if "validation loss" in message:
            raise KeyboardInterrupt(done / total)

    monkeypatch.setattr(progress, "report", interrupt)
    with pytest.raises(KeyboardInterrupt) as raised:
        fit("y ~ x", wave[1])
    assert raised.value.args[0] < 0.1


@pytest.mark.parametrize(
    "option",
    ["widths=[]", "widths=8", "activation=rule", "members=0", "steps=1.5", "learning_rate=0", "weight_decay=-1"],
)
def test_bad_options_are_named(option):
    with pytest.raises(nf.InputError, match=option.partition("=")[0]):
        nf.fit("y ~ x", {}, method=f"network({option})")


def test_a_copy_predicts_the_same(wave, tmp_path):
    model, data, _ = wave
    model.save(tmp_path / "model")
    for copy in (nf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(data).mean(), model.predict(data).mean())
        assert copy.summary() == model.summary()


def test_a_saved_file_opens_without_jax():
    expected = pd.read_csv(SAVED / "network.csv").drop(index=[1, 3])  # A far number, and a new gap.
    assert_allclose(nf.load(SAVED / "network.nllfit").predict(expected).mean(), expected["mean"], rtol=1e-4)
    script = "import sys, nllfit; nllfit.load(sys.argv[1]).interval(sys.argv[2]); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, SAVED / "network.nllfit", SAVED / "network.csv"], check=True)
