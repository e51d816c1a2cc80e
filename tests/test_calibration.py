"""Calibrated and blended models, against known truths and numerical integration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import nllfit as nf
from nllfit.families.observed import Observed
from nllfit.learning.recalibration import ScoreMap, recalibrated
from nllfit.learning.recalibration.fitting import conformal_map, learn_recalibration

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:y is never negative")

BENT = ScoreMap(np.array([-2.0, -0.5, 0.2, 1.0, 3.0]), np.array([-2.5, -1.0, 0.0, 0.8, 2.0]))
DRAWS = {
    "normal": lambda rng, x: x + np.exp(x / 2) * rng.exponential(size=len(x)) - 1,
    "gamma": lambda rng, x: np.exp(x + rng.standard_t(6, len(x)) / 3),
    "poisson": lambda rng, x: rng.negative_binomial(2, 2 / (2 + np.exp(2 + x))),
    "hurdle(gamma)": lambda rng, x: (rng.random(len(x)) < 0.7) * np.exp(x + rng.normal(size=len(x))),
    "bernoulli": lambda rng, x: 1 * (rng.random(len(x)) < stats.norm.cdf(2 * x)),
    "categorical": lambda rng, x: np.array(list("abc"))[np.digitize(x + rng.normal(0, 0.5, len(x)), [-0.3, 0.3])],
}


def rows(family, n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    return pd.DataFrame({"x": x, "z": rng.normal(size=n), "y": DRAWS[family](rng, x)})


def test_a_map_and_its_slope_and_inverse_agree():
    z = np.linspace(-6, 6, 1201)
    mapped, slope = BENT.forward(z)
    assert_allclose(BENT.forward(BENT.knots)[0], BENT.targets)
    assert_allclose(BENT.inverse(mapped), z, atol=1e-12)
    assert_allclose((BENT.forward(z + 1e-7)[0] - mapped) / 1e-7, slope, rtol=1e-5)
    with pytest.raises(ValueError, match="does not increase"):
        ScoreMap(BENT.knots[::-1], BENT.targets)


def test_a_straight_map_gives_the_normal_that_it_should():
    ours = recalibrated(nf.distribution("normal", mu=1, sigma=2), ScoreMap(np.array([0.0, 4]), np.array([-1.0, 0])))
    exact, y = nf.distribution("normal", mu=9, sigma=8), np.array([[-30.0], [3], [200]])
    for name in ("logpdf", "logcdf", "logsf", "crps"):
        assert_allclose(getattr(ours, name)(y), getattr(exact, name)(y), rtol=1e-6)
    assert_allclose(ours.quantiles([1e-9, 0.3, 1 - 1e-9]), exact.quantiles([1e-9, 0.3, 1 - 1e-9]), rtol=1e-7)
    assert_allclose([ours.mean(), ours.std(), ours.mode()], [[9], [8], [9]], rtol=1e-5)


@pytest.mark.parametrize(
    ("family", "params"),
    [
        ("student_t", {"mu": 1, "sigma": 2, "nu": 6}),
        ("lognormal", {"mu": 1, "sigma": 1}),
        ("hurdle(gamma)", {"mu": 2, "sigma": 0.8, "pi": 0.6}),
        ("tweedie", {"mu": 2, "phi": 2, "p": 1.5}),
    ],
)
def test_a_recalibrated_density_has_the_mass_moments_and_crps_that_it_reports(family, params):
    names = [parameter.name for parameter in nf.families.get_family(family).parameters]
    ours = recalibrated(nf.distribution(family, **dict(zip(names, params.values(), strict=True))), BENT)
    support = ours.family.support
    y, slope = support.from_real(np.sinh(t := np.linspace(-1, 1, 20_001) * (7 if support.lower else 3.5)))
    y, widths = y[y < 1e4], (slope * np.cosh(t) * (t[1] - t[0]))[y < 1e4]
    masses, at_zero = ours.pdf(y[:, None])[:, 0] * widths, ours.pdf(0)[0] * support.closed
    assert masses.sum() + at_zero == pytest.approx(1, abs=1e-5)
    assert ours.mean()[0] == pytest.approx(masses @ y, rel=1e-3)
    assert ours.variance()[0] == pytest.approx(masses @ y**2 - (masses @ y) ** 2, rel=3e-3)
    assert ours.crps(2.0)[0] == pytest.approx((ours.cdf(y[:, None])[:, 0] - (y >= 2)) ** 2 @ widths, rel=3e-3)
    assert ours.cdf(ours.quantile(0.97))[0] == pytest.approx(0.97)


@pytest.mark.parametrize("mean", [0.05, 4, 900])
def test_recalibrated_counts_match_their_sums(mean):
    ours, y = recalibrated(nf.distribution("negative_binomial", mu=mean, alpha=0.4), BENT), np.arange(40_000.0)
    masses = ours.pdf(y[:, None])[:, 0]
    assert masses.sum() == pytest.approx(1)
    assert_allclose([ours.mean()[0], ours.variance()[0]], [masses @ y, masses @ (y - masses @ y) ** 2], rtol=2e-3)
    assert ours.crps(3)[0] == pytest.approx(((masses.cumsum() - (y >= 3)) ** 2).sum(), rel=2e-3)
    assert ours.quantile(0.9)[0] == np.searchsorted(masses.cumsum(), 0.9)


@pytest.mark.parametrize("n", [19, 30, 99])
def test_conformal_coverage_is_that_of_the_order_statistics(n):
    rng, wrong, covered = np.random.default_rng(n), nf.distribution("normal", mu=np.zeros(n), sigma=3), []
    for _ in range(400):
        found = conformal_map(wrong, Observed(rng.exponential(size=n), np.ones(n)))
        covered.append(np.diff(stats.expon.cdf(3 * found.inverse(stats.norm.ppf([0.05, 0.95]))))[0])
    assert np.mean(covered) == pytest.approx(1 - 2 * ((n + 1) // 20) / (n + 1), abs=0.008)


def test_a_learner_corrects_only_what_is_wrong():
    rng, stated = np.random.default_rng(0), nf.distribution("normal", mu=np.zeros(2000), sigma=1)
    assert learn_recalibration(stated, Observed(rng.normal(size=2000), np.ones(2000))) is None
    found = learn_recalibration(stated, Observed(rng.laplace(size=2000), np.ones(2000)))
    assert_allclose(found.inverse(stats.norm.ppf([0.05, 0.75])), stats.laplace.ppf([0.05, 0.75]), atol=0.15)


@pytest.mark.parametrize("family", ["normal", "gamma", "poisson", "hurdle(gamma)"])
def test_calibration_mends_the_levels_and_keeps_the_support(family, tmp_path):
    raw, test = nf.fit("y ~ x", rows(family, 500, 0), family), rows(family, 4000, 2)
    raw.calibrate(rows(family, 3000, 1)).save(tmp_path / "m.nllfit")
    model, levels = nf.load(tmp_path / "m.nllfit"), np.array([0.05, 0.5, 0.9, 0.99])
    predicted, y = model.predict(test), test.y.to_numpy()[:, None]
    assert ((y <= predicted.quantiles(levels)).mean(axis=0) > levels - 0.03).all()
    assert ((y < predicted.quantiles(levels)).mean(axis=0) < levels + 0.03).all()
    assert predicted.quantile(1e-6).min() >= raw.family.support.lower
    assert predicted.logpdf(test.y).mean() > raw.predict(test).logpdf(test.y).mean()
    one = model.predict(test.head(1))
    assert np.mean(one.sample(3000) <= one.quantile(0.9)) == pytest.approx(one.cdf(one.quantile(0.9))[0], abs=0.02)
    assert "split conformal" in " ".join(model.summary().split())


@pytest.mark.parametrize("method", ["additive", nf.Boosting(0.2), nf.Network(widths=[8], members=4, steps=300)])
def test_a_band_is_around_the_calibrated_quantity(method):
    model, new = nf.fit("y ~ x", rows("normal", 1500, 0), method=method), rows("normal", 5, 2)
    model = model.calibrate(rows("normal", 1000, 1)) if method == "additive" else model
    predicted = model.predict(new)
    assert_allclose(model.interval(new, 1e-6, of=0.99).lower, predicted.quantile(0.99), atol=0.1)
    assert_allclose(model.interval(new, 1e-6, of="mean").lower, predicted.mean(), atol=0.03)


def test_intervals_keep_their_varying_width():
    model = nf.fit("y ~ x; sigma ~ x", rows("normal", 2000, 0)).calibrate(rows("normal", 500, 1))
    narrow, wide = np.diff(model.interval({"x": [-1, 1]}))[:, 0]
    assert wide / narrow == pytest.approx(np.e, rel=0.2)


@pytest.mark.parametrize("family", ["bernoulli", "categorical"])
def test_timid_classes_are_sharpened(family):
    timid = nf.fit("y ~ x", rows(family, 500, 0), family, method=nf.Additive(prior_sd=0.15))
    model, test = timid.calibrate(rows(family, 2000, 1)), rows(family, 2000, 2)
    best = nf.fit("y ~ x", test, family).score(test).iloc[0, 0]
    assert model.score(test).iloc[0, 0] - best < (timid.score(test).iloc[0, 0] - best) / 3
    predicted = model.predict(test.head(3))
    assert_allclose(predicted.probabilities.sum(axis=1), 1)
    drawn = (predicted.sample(3000) == predicted.classes[0]).mean(axis=0)
    assert_allclose(drawn, predicted.probabilities[:, 0], atol=0.03)


def test_weights_are_repeated_rows_and_a_second_calibration_replaces_the_first():
    model, held = nf.fit("y ~ x", rows("normal", 200, 0)), rows("normal", 100, 1)
    counts = np.random.default_rng(0).integers(0, 4, 100)
    weighted = model.calibrate(rows("normal", 50, 2)).calibrate(held, weights=counts)
    assert_allclose(weighted.interval(held), model.calibrate(held.loc[held.index.repeat(counts)]).interval(held))


def test_what_cannot_calibrate_is_refused():
    train, held = rows("normal", 200, 0), rows("normal", 50, 1)
    model = nf.fit("y ~ x", train)
    with pytest.raises(nf.InputError, match="19 rows or more, and there are 18"):
        model.calibrate(held.head(18))
    with pytest.raises(nf.InputError, match=r"A 99% interval needs 199 rows .* had 50"):
        model.calibrate(held).interval(held, level=0.99)
    with pytest.raises(nf.InputError, match="Censored or truncated"):
        nf.fit("y | censored(upper=1) ~ x", train).calibrate(held)
    with pytest.warns(nf.FitWarning, match="rows that were fitted"):
        model.calibrate(train)


def test_a_blend_finds_the_shares_of_a_mixture_and_has_its_density(tmp_path):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 3000))
    first, second = (
        {"x": x, "y": x + rng.normal(size=3000)},
        {"z": z, "y": np.exp(1 + z / 2 + rng.normal(0, 0.2, 3000))},
    )
    models = {"line": nf.fit("y ~ x", first), "growth": nf.fit("y ~ z", second, "lognormal")}
    held = pd.DataFrame({"x": x, "z": z, "y": np.where(rng.random(3000) < 0.3, first["y"], second["y"])})
    nf.blend(models, held).save(tmp_path / "m.nllfit")
    model, new = nf.load(tmp_path / "m.nllfit"), held.head(4)
    shares = model.record.fit.tables["parts"].columns["weight"]
    assert_allclose(shares, [0.3, 0.7], atol=0.03)
    ours, parts = model.predict(new), [each.predict(new, uncertainty=True) for each in models.values()]
    for get in (lambda d: d.pdf(2.0), lambda d: d.cdf(-0.5), lambda d: d.mean()):
        assert_allclose(get(ours), shares @ [get(part) for part in parts])
    assert_allclose(ours.cdf(ours.quantile(0.2)), 0.2)
    y = np.linspace(-10, 30, 4001)[:, None]
    assert_allclose(ours.variance(), integrate.trapezoid(ours.pdf(y) * (y - ours.mean()) ** 2, y, axis=0), rtol=1e-4)
    assert_allclose((ours.sample(4000) < ours.median()).mean(axis=0), 0.5, atol=0.03)
    with pytest.warns(nf.FitWarning, match="unlike"):  # The part that lacks its input steps aside.
        assert_allclose(model.predict(new.assign(x=np.nan)).mean(), parts[1].mean())
    assert "growth" in model.summary() and "std" in model.predictions(new)


def test_blends_can_be_calibrated_blended_scored_and_reported(tmp_path):
    train, held, test = (rows("gamma", 300, seed) for seed in range(3))
    models = [nf.fit("y ~ x", train, "gamma"), nf.fit("y ~ x + z", train, "lognormal")]
    model = nf.blend([nf.blend(models, held).calibrate(held), models[0]], test)
    assert model.score(test).iloc[0, 0] <= models[0].score(test).iloc[0, 0] + 0.005
    with pytest.warns(nf.FitWarning, match="1 of 300 rows were not scored"):
        assert np.isfinite(model.score(test.assign(x=test.x.where(test.index > 0)))["mean"]).all()
    model.report(test, tmp_path / "page.html")
    assert "blend" in (tmp_path / "page.html").read_text()


def test_what_cannot_be_blended_is_refused():
    table = rows("poisson", 100, 0)
    counts, line, other = nf.fit("y ~ x", table, "poisson"), nf.fit("y ~ x", table), nf.fit("z ~ x", table)
    for models, words in [
        ([counts, line], "chances of counts, but .* a density"),
        ([line, other], "one left side"),
        ([line], "from 2 to"),
        (line, "a list or a dict"),
    ]:
        with pytest.raises(nf.InputError, match=words):
            nf.blend(models, table)
