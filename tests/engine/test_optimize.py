"""The optimisers on problems with known answers, and the Hessian against dense linear algebra."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

from nllfit.optimize import bfgs, descent
from nllfit.optimize.hessian import Hessian, Partition
from nllfit.optimize.kinks import follow_kinks
from nllfit.optimize.marquardt import approach
from nllfit.optimize.newton import Point, Tolerance, minimize

TIGHT = Tolerance(1e-18)


@dataclass
class Problem:
    value: object
    gradient: object
    hessian: object
    start: list
    answer: list = None
    held: tuple = ()

    @property
    def free(self):
        return ~np.isin(np.arange(len(self.start)), self.held)

    def at(self, x, with_hessian, near=None):
        with np.errstate(all="ignore"):
            value = self.value(x)
            hessian = Hessian.of(np.atleast_2d(self.hessian(x)) * 1.0) if with_hessian else None
            return Point(x, value if np.isfinite(value) else np.inf, self.gradient(x), hessian)

    def loss(self, x):
        return self.at(x, False)[1:3]

    def step_norm(self, step, x):
        return np.abs(step).max()

    def acceleration(self, x, step):
        return 0 * x

    def solved(self, **options):
        return minimize(self, np.array(self.start, float), TIGHT, **options)


HILBERT = 1 / (np.add.outer(range(5), range(5)) + 1)
ROSENBROCK = optimize.rosen, optimize.rosen_der, optimize.rosen_hess
PROBLEMS = {
    "Rosenbrock's valley": Problem(*ROSENBROCK, [-1.2, 1], [1, 1]),
    "Rosenbrock's in six variables": Problem(*ROSENBROCK, [0.5] * 6, [1] * 6),
    "an ill-conditioned quadratic": Problem(
        lambda x: (x - 1) @ HILBERT @ (x - 1) / 2, lambda x: HILBERT @ (x - 1), lambda x: HILBERT, [0] * 5, [1] * 5
    ),
    "one that is illegal below 0": Problem(
        lambda x: (x - 2 * np.log(x)).sum(), lambda x: 1 - 2 / x, lambda x: 2 / x**2, [30], [2]
    ),
    "one whose full steps diverge": Problem(
        lambda x: np.hypot(1, x).sum(), lambda x: x / np.hypot(1, x), lambda x: np.hypot(1, x) ** -3, [40], [0]
    ),
}
each_problem = pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)


@each_problem
@pytest.mark.parametrize("lazy", [False, True])
def test_newton(problem, lazy):
    result = problem.solved(lazy=lazy)
    assert result.outcome == "converged"
    assert_allclose(result.x, problem.answer, atol=1e-7)
    assert (np.diff(result.history) <= 1e-12).all()


@each_problem
def test_marquardt(problem):
    assert_allclose(approach(problem, np.array(problem.start, float), 1e-18, 2000)[0], problem.answer, atol=1e-4)


@each_problem
def test_bfgs(problem):
    ends, rough = np.full(len(problem.start), np.inf), np.eye(len(problem.start))
    space = bfgs.Space(-ends, ends, rough, lambda step: np.abs(step).max())
    found = bfgs.descend(problem.loss, space, np.array(problem.start, float), rough, 1e-16, 500)
    assert found.settled and found.value == pytest.approx(problem.value(np.array(problem.answer, float)), abs=1e-9)


def test_bfgs_stops_at_a_bound():
    space = bfgs.Space(np.array([-2.0, -2]), np.array([0.5, 2]), np.eye(2), lambda step: np.abs(step).max())
    found = bfgs.descend(PROBLEMS["Rosenbrock's valley"].loss, space, np.zeros(2), np.eye(2), 1e-14, 200)
    assert_allclose(found.x, [0.5, 0.25], atol=1e-5)


@pytest.mark.parametrize(
    "search", [descent.lbfgs, descent.coordinate, lambda *given: descent.stochastic("adam", *given, 0.1)]
)
def test_the_optimisers_that_need_no_hessian(search):
    matrix, answer = np.array([[2.0, 0.5], [0.5, 1]]), np.array([1.0, -2])
    path = search(lambda x: ((x - answer) @ matrix @ (x - answer) / 2, matrix @ (x - answer)), 2, 500)
    assert_allclose(path.end, answer, atol=2e-3)


def test_newton_leaves_a_saddle():
    wells = Problem(
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2,
        lambda x: np.array([2 * x[0], 4 * x[1] * (x[1] ** 2 - 1)]),
        lambda x: np.diag([2, 12 * x[1] ** 2 - 4]),
        [1, 0],
    )
    assert_allclose(np.abs(wells.solved().x), [0, 1], atol=1e-7)


def test_newton_tells_an_infimum_from_a_minimum():
    falling = Problem(lambda x: np.exp(-x).sum(), lambda x: -np.exp(-x), lambda x: np.exp(-x), [0])
    assert falling.solved().outcome == "boundary"
    assert Problem(lambda x: x.sum(), np.ones_like, np.zeros_like, [0]).solved(most_steps=20).outcome == "failed"


def test_a_held_variable_stays_put():
    assert_allclose(Problem(*ROSENBROCK, [3, 0], held=(0,)).solved().x, [3, 9])


def test_a_crease_is_followed_to_its_end():
    crease = Problem(
        lambda x: 5 * abs(x[0] - x[1]) + (x.sum() - 2) ** 2,
        lambda x: 5 * np.sign(x[0] - x[1]) * np.array([1, -1]) + 2 * (x.sum() - 2),
        lambda x: 2 * np.eye(2),
        [4, -1],
    )
    x, _, is_optimum = follow_kinks(crease, np.array([4.0, -1]), 1e-16, 300)
    assert is_optimum
    assert_allclose(x, [1, 1], atol=1e-4)


@pytest.fixture(params=[(1, False), (3, False), (1, True), (2, True)], ids=str)
def arrow(request):
    """A Hessian with diagonal blocks of some width and a dense or sparse border, and the same written out."""
    (width, is_sparse), rng, count = request.param, np.random.default_rng(0), 7
    size = count * width + 5
    partition = Partition(size, rng.permutation(size)[: count * width].reshape(count, width))
    rows = rng.normal(size=(10 * count, size)) * (rng.random((10 * count, size)) < 0.7)
    for group, places in enumerate(partition.groups):
        rows[np.ix_(np.arange(len(rows)) % count != group, places)] = 0
    matrix, core, groups = rows.T @ rows, partition.core, partition.groups
    border = matrix[np.ix_(groups.ravel(), core)]
    blocks = matrix[groups[:, :, None], groups[:, None, :]]
    return Hessian(
        partition, matrix[np.ix_(core, core)], blocks, sparse.csr_array(border) if is_sparse else border
    ), matrix


@pytest.mark.parametrize("held", [[], [0, 4, 9]])
def test_a_factorisation_is_dense_algebra(arrow, held):
    (hessian, matrix), rng = arrow, np.random.default_rng(1)
    free, expected = ~np.isin(np.arange(len(matrix)), held), np.zeros(matrix.shape)
    expected[np.ix_(free, free)] = np.linalg.inv(matrix[np.ix_(free, free)])
    factorisation, vectors = hessian.factor(free), rng.normal(size=(len(matrix), 3))
    inverse, (rows, columns) = factorisation.inverse, np.indices(matrix.shape).reshape(2, -1)
    assert_allclose(hessian.dense(), matrix, atol=1e-12)
    assert factorisation.log_determinant == pytest.approx(np.linalg.slogdet(matrix[np.ix_(free, free)])[1])
    assert_allclose(factorisation.solve(vectors), expected @ vectors, atol=1e-12)
    assert_allclose(inverse.entries(rows, columns), expected.ravel(), atol=1e-12)
    assert_allclose(inverse.diagonal, expected.diagonal(), atol=1e-12)
    assert_allclose(inverse.plus(inverse.scaled(2)).among(np.arange(len(matrix))), 3 * expected, atol=1e-12)
    diagonals = np.abs(vectors.T)
    traces = [[np.trace(expected * one @ expected * other) for other in diagonals] for one in diagonals]
    assert_allclose(inverse.trace_products(diagonals), traces)


def test_a_change_of_variables(arrow):
    (hessian, matrix), rng = arrow, np.random.default_rng(2)
    groups, core, change = hessian.partition.groups, hessian.partition.core, np.zeros(matrix.shape)
    change[groups[:, :, None], groups[:, None, :]] = rng.normal(size=(groups.shape[1],) * 2)
    change[np.ix_(core, core)] = rng.normal(size=(len(core),) * 2)
    assert_allclose(hessian.congruent(sparse.csr_array(change)).dense(), change.T @ matrix @ change, atol=1e-10)
    moved = hessian.factor(np.ones(len(matrix), bool)).inverse.transformed(sparse.csr_array(change))
    assert_allclose(moved.among(np.arange(len(matrix))), change @ np.linalg.inv(matrix) @ change.T, atol=1e-10)
