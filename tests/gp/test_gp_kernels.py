"""Kernels: their values, gradients and spellings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.gaussian_process import kernels as theirs

import nllfit as nf
from nllfit.kernels import RBF, Linear, Matern32, Matern52, Periodic, Stationary
from nllfit.methods import get_method
from nllfit.methods.gp.kernels import get_kernel

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:.* is never negative")

RNG = np.random.default_rng(0)
A, B, SCALES = RNG.normal(size=(7, 2)), RNG.normal(size=(5, 2)), np.array([[0.7, 1.9], [1.3, 0.8]])


class Quadratic(Stationary):
    def __init__(self, *inputs, power=1.0):
        super().__init__(*inputs)
        self.power = power

    def correlation(self, r):
        return (1 + r**2 / (2 * self.power)) ** -self.power


class Rough(RBF):
    def correlation(self, r):
        return np.exp(-r)


@pytest.mark.parametrize(
    ("ours", "oracle"),
    [
        (RBF(), theirs.RBF(SCALES[0])),
        (Matern32(), theirs.Matern(SCALES[0], nu=1.5)),
        (Matern52(), theirs.Matern(SCALES[0], nu=2.5)),
        (Rough(), theirs.Matern(SCALES[0], nu=0.5)),
        (Linear(), lambda a, b: a / SCALES[0] ** 2 @ b.T),
        (
            Periodic(),
            lambda a, b: np.prod([theirs.ExpSineSquared(*SCALES[:, j])(a[:, [j]], b[:, [j]]) for j in (0, 1)], axis=0),
        ),
    ],
    ids=lambda kernel: getattr(kernel, "name", ""),
)
def test_values_and_gradients(ours, oracle):
    scales, weights = SCALES[: len(ours.roles)], np.random.default_rng(1).normal(size=(7, 5))
    assert_allclose(ours.between(A, B, *scales)[0], oracle(A, B), rtol=1e-12)
    assert_allclose(ours.diagonal(A, *scales)[0], oracle(A, A).diagonal())
    for evaluate, given in (
        (lambda s: ours.between(A, B, *s), weights),
        (lambda s: ours.diagonal(A, *s), weights[:, 0]),
    ):

        def total(logs, evaluate=evaluate, given=given):
            return np.vdot(evaluate(np.exp(logs).reshape(scales.shape))[0], given)

        expected = optimize.approx_fprime(np.log(scales).ravel(), total)
        assert_allclose(np.ravel(evaluate(scales)[1](given)), expected, rtol=1e-4, atol=1e-6)


def test_objects_and_text_are_one_spelling():
    kernel = (RBF("a", "two words") + Linear()) * Periodic("t", period=24)
    assert kernel == get_kernel("(rbf(a, 'two words') + linear) * periodic(t, period=24)") == get_kernel(repr(kernel))
    assert len(kernel.terms) == 2
    assert get_kernel(get_method(repr(nf.GaussianProcess(kernel, 50))).kernel) == kernel
    assert repr(get_method("gp(kernel=matern52)")) == "gp"


def test_a_kernel_of_ones_own_fits_and_is_saved(tmp_path):
    x = np.linspace(0, 1, 40)
    data = {"x": x, "y": np.sin(6 * x) + np.random.default_rng(0).normal(0, 0.1, 40)}
    model = nf.fit("y ~ x", data, method=nf.GaussianProcess(Quadratic(power=1e6)))
    assert model.log_evidence == pytest.approx(nf.fit("y ~ x", data, method="gp(kernel=rbf)").log_evidence, abs=1e-3)
    model.save(tmp_path / "model")
    assert_allclose(nf.load(tmp_path / "model").predict(data).std(), model.predict(data).std())


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(nf.InputError, match="already a kernel named 'rbf'"):
        type("RBF", (Stationary,), {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "matern"}, "Did you mean 'matern"),
        ({"kernel": "rbf +"}, "Cannot read the kernel"),
        ({"kernel": "rbf - linear"}, "Cannot read the kernel"),
        ({"kernel": "rbf(2.0)"}, "names of inputs"),
        ({"kernel": "periodic(period=0)"}, "above 0"),
        ({"kernel": "*".join(["(rbf + linear)"] * 9)}, "more than 20 parts"),
        ({"kernel": RBF}, "such as RBF"),
        ({"inducing": 0}, "whole number"),
        ({"inducing": True}, "whole number"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(nf.InputError, match=message):
        nf.GaussianProcess(**options)
