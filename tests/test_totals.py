"""Totals and compound costs, against closed forms and plain simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nllfit as nf

LEVELS = [0.005, 0.1, 0.5, 0.9, 0.995]


def rows(count, **columns):
    return pd.DataFrame({"one": np.ones(count), **columns})


@pytest.mark.parametrize("count", [3, 5000])
def test_a_normal_total_is_students(count):
    y = np.random.default_rng(0).normal(2, 3, 200)
    exact = stats.t(199, count * y.mean(), y.std(ddof=1) * np.sqrt(count + count**2 / 200))
    total = nf.fit("y ~ 1", {"y": y}).total(rows(count))
    assert_allclose(total.quantiles(LEVELS)[0], exact.ppf(LEVELS), atol=0.05 * exact.std())
    assert_allclose([total.mean()[0], total.std()[0]], [exact.mean(), exact.std()], rtol=0.01)
    assert total.pdf(exact.mean())[0] == pytest.approx(exact.pdf(exact.mean()), rel=0.15)


@pytest.mark.parametrize(("count", "exposure"), [(20, 1.0), (5000, 0.001), (5000, 1.0)])
def test_a_poisson_total_is_negative_binomial(count, exposure):
    y = np.random.default_rng(0).poisson(0.5, 2000)
    total = nf.fit("y ~ offset(log(e))", {"y": y, "e": 1.0}, "poisson").total(rows(count, e=exposure))
    exact = stats.nbinom(y.sum(), 2000 / (2000 + count * exposure))
    points = exact.ppf(LEVELS)
    assert_allclose(total.cdf(points), exact.cdf(points), atol=0.008)
    assert not (total.quantiles(LEVELS) % 1).any()


def test_a_heavy_tail_and_one_large_row_survive_in_a_large_total():
    rng = np.random.default_rng(0)
    model = nf.fit("y ~ 1", {"y": rng.lognormal(0, 2, 100_000)}, "lognormal")
    drawn = model.predict(rows(1200), uncertainty=True).sample(8000).sum(axis=1)
    assert_allclose(model.total(rows(1200)).cdf(np.quantile(drawn, LEVELS)), LEVELS, rtol=0.02, atol=0.012)
    model = nf.fit("y ~ offset(log(e))", {"y": rng.gamma(2, 1, 100_000), "e": 1.0}, "gamma")
    (mu, sigma), total = model.predict({"e": [1.0]}).params.values(), model.total(rows(2001, e=[1e6] + [1.0] * 2000))
    assert_allclose(
        total.quantiles(LEVELS)[0], stats.gamma(sigma**-2, 2000 * mu, 1e6 * mu * sigma**2).ppf(LEVELS), rtol=0.05
    )


def test_weights_are_repeated_rows_and_blocks_add_up(table, tmp_path):
    model = nf.fit("amount ~ x", table, "gamma")
    many = table.loc[table.index.repeat(10 * table.k)]
    expected = model.total(many).quantiles(LEVELS)
    assert_allclose(model.total(table, 10 * table.k).quantiles(LEVELS), expected, rtol=0.005)
    for number, part in enumerate((many[:7], many[7:3000], many[3000:])):
        part.to_parquet(tmp_path / f"{number}.parquet")
    assert_allclose(model.total(nf.File(tmp_path, stream=True)).quantiles(LEVELS), expected, rtol=0.005)


def test_rates_weighted_by_their_exposure_add_up_to_counts(table):
    of_rates = nf.fit("rate | mean_of(z) ~ x", data := table.assign(rate=table["count"] / table.z), "poisson")
    of_counts = nf.fit("count ~ x + offset(log(z))", table, "poisson")
    assert_allclose(of_rates.total(data, "z").quantiles(LEVELS), of_counts.total(table).quantiles(LEVELS), atol=2)


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_the_rows_of_a_new_group_share_its_effect():
    rng, group = np.random.default_rng(0), np.arange(2000) // 10
    model = nf.fit("y ~ (1 | group)", {"group": group, "y": rng.normal(rng.normal(size=200)[group])})
    between, error = model.variance_components["estimate"].item(), model.coefficients["std_error"].iloc[0]
    within = np.exp(model.coefficients["estimate"].iloc[1])
    for new, squares in (({"group": 1000 + np.arange(2000) // 500}, 4 * 500**2), (rows(2000), 2000)):
        expected = np.sqrt(squares * between**2 + 2000 * within**2 + (2000 * error) ** 2)
        assert model.total(new).std()[0] == pytest.approx(expected, rel=0.06)


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_a_blend_adds_up_the_rows_that_it_can_predict(table):
    parts = [nf.fit("amount ~ x", table[:120], family) for family in ("gamma", "lognormal")]
    model, some = nf.blend(parts, table[120:]), table[:6].assign(x=lambda rows: rows.x.mask(rows.index == 0))
    total, each = model.total(some), model.predict(some[1:])
    assert total.mean()[0] == pytest.approx(each.mean().sum(), rel=0.01)
    assert total.std()[0] == pytest.approx(each.variance().sum() ** 0.5, rel=0.05)
    assert model.average(some)["estimate"].item() == pytest.approx(each.mean().mean())


@pytest.fixture(scope="module")
def insured():
    rng, n = np.random.default_rng(0), 40_000
    data = pd.DataFrame({"years": rng.uniform(0.2, 2, n)})
    data["claims"] = rng.poisson(data["years"])
    data["cost"] = rng.gamma(0.8 * data["claims"], 100) / data["claims"]
    frequency = nf.fit("claims ~ offset(log(years))", data, "poisson")
    return frequency, nf.fit("cost | mean_of(claims) ~ 1", data.query("claims > 0"), "gamma"), data


def as_tweedie(frequency, severity, years):
    """Poisson claims of gamma sizes."""
    rate, (mu, sigma) = frequency.predict({"years": years}).mean(), severity.predict({"one": [1]}).params.values()
    power = (1 + 2 * sigma**2) / (1 + sigma**2)
    return nf.distribution("tweedie", mu=rate * mu, phi=(rate * mu) ** (2 - power) / rate / (2 - power), power=power)


def test_poisson_claims_of_gamma_sizes_are_tweedie(insured):
    frequency, severity, _ = insured
    years = [0.05, 1.0, 60.0]
    found, exact = frequency.compound({"years": years, "claims": 0}, severity), as_tweedie(frequency, severity, years)
    assert_allclose(found.quantiles([0.3, 0.97, 0.9999]), exact.quantiles([0.3, 0.97, 0.9999]), rtol=2e-3)
    for ask in (lambda d: d.mean(), lambda d: d.std(), lambda d: d.cdf(0), lambda d: d.tail_mean(0.99)):
        assert_allclose(ask(found), ask(exact), rtol=2e-3, atol=1e-9)
    assert_allclose(found.sample(4000).mean(axis=0), exact.mean(), atol=4 * exact.std().max() / 4000**0.5)


@pytest.mark.parametrize("count", [4, 40, 400])
def test_so_is_their_total(insured, count):
    frequency, severity, data = insured
    total, exact = (
        frequency.total(data[:count], severity=severity),
        as_tweedie(frequency, severity, [data.years[:count].sum()]),
    )
    points = exact.quantiles([0.1, 0.5, 0.9, 0.995])[0]
    assert_allclose(total.cdf(points), exact.cdf(points), atol=0.01)


def test_a_policy_with_no_claim_has_the_severity_of_one(insured):
    frequency, severity, _ = insured
    assert_allclose(severity.predict({"claims": [0]}).std(), severity.predict({"claims": [1]}).std())
    with pytest.raises(nf.InputError, match="must be of counts"):
        severity.total({"years": [1.0]}, severity=frequency)
