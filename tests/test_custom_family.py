"""A family of the user's own, against SciPy and the built-in families."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln, log_ndtr
from numpy.testing import assert_allclose
from scipy import stats

import nllfit as nf

PLACED = {"mu": "identity", "sigma": "log"}


def gumbel_logpdf(y, mu, sigma):
    z = (y - mu) / sigma
    return -z - jnp.exp(-z) - jnp.log(sigma)


def normal_logpdf(y, mu, sigma):
    return -(((y - mu) / sigma) ** 2) / 2 - jnp.log(sigma * np.sqrt(2 * np.pi))


def t_logpdf(y, nu):
    return gammaln((nu + 1) / 2) - gammaln(nu / 2) - jnp.log(nu * np.pi) / 2 - (nu + 1) / 2 * jnp.log1p(y**2 / nu)


def beta_logpdf(y, a, b):
    return (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y) + gammaln(a + b) - gammaln(a) - gammaln(b)


GUMBEL = nf.CustomFamily("gumbel", gumbel_logpdf, PLACED)
NORMAL = nf.CustomFamily("normal", normal_logpdf, PLACED)
STUDENT = nf.CustomFamily("t", t_logpdf, {"nu": "log"})
LAPLACE = nf.CustomFamily("laplace", lambda y, mu, sigma: -abs(y - mu) / sigma - jnp.log(2 * sigma), PLACED)
GAMMA = nf.CustomFamily("gamma", lambda y, a: (a - 1) * jnp.log(y) - y - gammaln(a), {"a": "log"}, "positive")
BETA = nf.CustomFamily("beta", beta_logpdf, {"a": "log", "b": "log"}, "proportion")
POISSON = nf.CustomFamily("poisson", lambda y, mu: y * jnp.log(mu) - mu - gammaln(y + 1), {"mu": "log"}, "count")
PLACES = {"mu": [0, 1000, -1e7, 1e-6], "sigma": [1, 0.01, 300, 1e-8]}


@pytest.mark.parametrize(
    ("family", "params", "oracle"),
    [
        (GUMBEL, PLACES, stats.gumbel_r),
        (NORMAL, PLACES, stats.norm),
        (LAPLACE, PLACES, stats.laplace),
        (STUDENT, {"nu": [2.5, 30]}, stats.t),
        (GAMMA, {"a": [0.2, 3, 5000]}, stats.gamma),
        (BETA, {"a": [0.7, 400], "b": [3, 600]}, stats.beta),
        (POISSON, {"mu": [0.01, 7, 300, 1e6]}, stats.poisson),
    ],
)
def test_what_is_left_out_is_computed(family, params, oracle):
    ours, theirs = nf.distribution(family, **params), oracle(*params.values())
    assert_allclose((ours.mean() - theirs.mean()) / theirs.std(), 0, atol=1e-6)
    assert_allclose(ours.variance(), theirs.var(), rtol=1e-6)
    for q in (1e-9, 0.3, 0.9, 1 - 1e-9):
        y = theirs.ppf(q)
        assert_allclose([ours.cdf(y), ours.sf(y)], [theirs.cdf(y), theirs.sf(y)], rtol=2e-5)
    assert_allclose((ours.quantile(0.8) - theirs.ppf(0.8)) / theirs.std(), 0, atol=1e-6)


def test_far_tails_crps_and_mode():
    ours, builtin = (nf.distribution(family, mu=[1000, np.nan], sigma=2) for family in (NORMAL, "normal"))
    assert_allclose(ours.logsf(1200), builtin.logsf(1200), rtol=1e-8)
    assert_allclose(ours.crps(1001), builtin.crps(1001), rtol=1e-5)
    assert_allclose(ours.mode(), builtin.mode(), rtol=1e-7)


def test_moments_that_do_not_exist():
    heavy = nf.distribution(STUDENT, nu=[1, 1.5, 2])
    assert_allclose(heavy.mean(), [np.nan, 0, 0], atol=1e-6)
    assert_allclose(heavy.variance(), [np.nan, np.inf, np.inf])


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    return {"x": x, "y": 5000 + 30 * x + rng.normal(0, 20, 200)}


def test_a_fit_and_its_file_agree_with_the_built_in_family(rows, tmp_path):
    ours, builtin = nf.fit("y ~ x", rows, NORMAL), nf.fit("y ~ x", rows)
    assert ours.loglik == pytest.approx(builtin.loglik, abs=1e-7)
    assert_allclose(ours.coefficients, builtin.coefficients, rtol=1e-5, atol=1e-12)
    ours.save(tmp_path / "model")
    impostor = nf.CustomFamily(
        "normal", lambda y, mu, sigma: -abs(y - mu) / sigma - jnp.log(2 * sigma), {"mu": "identity", "sigma": "log"}
    )
    for wrong, message in ((None, "family=your_family"), (GUMBEL, "not the same"), (impostor, "not the same")):
        with pytest.raises(nf.InputError, match=rf"custom\(normal\).*{message}"):
            nf.load(tmp_path / "model", family=wrong)
    again = nf.load(tmp_path / "model", family=NORMAL)
    assert_allclose(again.interval({"x": [0, 2]}), builtin.interval({"x": [0, 2]}), atol=0.1)  # Averaged by nodes.


def test_censoring_needs_a_tail(rows):
    formula = "y | censored(upper=5020) ~ x"
    with pytest.raises(nf.InputError, match=r"give custom\(normal\) its cdf"):
        nf.fit(formula, rows, NORMAL)
    tailed = nf.CustomFamily("tailed", normal_logpdf, PLACED, logsf=lambda y, mu, sigma: log_ndtr((mu - y) / sigma))
    assert nf.fit(formula, rows, tailed).loglik == pytest.approx(nf.fit(formula, rows).loglik, abs=1e-6)


def test_a_mixture_of_ones_own():
    params = {"mu": [[0, 6]], "sigma": [[1, 2]], "weight": [[0.3, 0.7]]}
    ours, builtin = (nf.distribution(nf.Mixture(family, 2), **params) for family in (NORMAL, "normal"))
    assert_allclose([ours.variance(), ours.median()], [builtin.variance(), builtin.median()], rtol=1e-6)


def test_extra_zeros_and_a_function(rows):
    counts = {"y": np.random.default_rng(0).poisson(3, 200) * (rows["x"] > -0.5)}
    for wrapper in (nf.ZeroInflated, nf.Hurdle):
        ours, builtin = (nf.fit("y ~ 1", counts, wrapper(family)) for family in (POISSON, "poisson"))
        assert ours.loglik == pytest.approx(builtin.loglik, abs=1e-7)
    method = nf.Function(lambda values, columns: values, {"mu": 1.0, "sigma": nf.Positive(1000.0)})
    fitted = nf.fit("y ~ 1", rows, GUMBEL, method=method).values
    assert_allclose(list(fitted.values()), stats.gumbel_r.fit(rows["y"]))


def test_two_densities_with_one_name_stay_apart(rows):
    namesake = nf.CustomFamily("normal", gumbel_logpdf, PLACED)
    assert namesake != NORMAL
    assert nf.Mixture(namesake, 2) != nf.Mixture(NORMAL, 2)
    expected = stats.gumbel_r.logpdf(rows["y"], *stats.gumbel_r.fit(rows["y"])).sum()
    assert nf.fit("y ~ 1", rows, namesake).loglik == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("logpdf", "message"),
    [
        (lambda y, mu, sigma: -(((y - mu) / sigma) ** 2) / 2 - jnp.log(sigma), "adds up to 2.506628, not 1"),
        (lambda y, mu, sigma: stats.norm.logpdf(y, mu, sigma), "jax.numpy"),
        (lambda y, mu, sigma: y if y > mu else sigma, "jnp.where"),
        (lambda y, mu, sigma: normal_logpdf(y, mu, sigma).sum(), "no sum"),
        (lambda y, mean, sd: y, r"function of \(y, mu, sigma\)"),
    ],
)
def test_faulty_densities_are_explained(rows, logpdf, message):
    with pytest.raises(nf.InputError, match=message):
        nf.fit("y ~ x", rows, nf.CustomFamily("faulty", logpdf, PLACED))


def test_a_pickled_copy_shares_compiled_kernels_and_a_namesake_does_not():
    assert {GUMBEL: 1}[pickle.loads(pickle.dumps(GUMBEL))]
    assert nf.CustomFamily("gumbel", normal_logpdf, PLACED) != GUMBEL
