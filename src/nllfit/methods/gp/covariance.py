"""A kernel applied to one parameter's inputs, with its hyperparameters laid out as one vector of logarithms."""

from collections import Counter
from collections.abc import Callable
from functools import reduce
from operator import add, mul
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from nllfit.errors import ConvergenceError
from nllfit.methods.gp.inputs import Inputs
from nllfit.methods.gp.kernels import Basic, Evaluated, Kernel
from nllfit.plumbing.arrays import Floats, Ints

JITTER = 1e-12
"""The share of a function's variance that is taken as noise, so that rounding leaves a covariance positive."""


class Hyperparameter(NamedTuple):
    name: str
    role: str
    term: int
    kernel: Basic | None = None
    """None for an amplitude, which belongs to the whole term."""
    column: int = 0
    """The first of its input's columns."""


class _Part(NamedTuple):
    kernel: Basic
    columns: Ints
    places: Ints
    """Where each (role, column) finds its hyperparameter. A factor's columns share theirs."""


class Covariance:
    """Parts of the kernel whose inputs this parameter lacks are left out. With none left, the covariance is 0."""

    def __init__(self, kernel: Kernel, inputs: Inputs) -> None:
        self.kernel, self.inputs = kernel, inputs
        self.hyperparameters: list[Hyperparameter] = []
        self._terms: list[tuple[int, list[_Part]]] = []
        terms = [kept for term in kernel.terms if (kept := [basic for basic in term if self.inputs_of(basic)])]
        counts, seen = Counter(basic.name for term in terms for basic in term), Counter[str]()
        for number, term in enumerate(terms):
            titles = []
            for basic in term:
                seen[basic.name] += 1
                titles.append(basic.name + f"_{seen[basic.name]}" * (counts[basic.name] > 1))
            is_alone, amplitude = counts.total() == 1, len(self.hyperparameters)
            name = "amplitude" if is_alone else f"{'*'.join(titles)}.amplitude"
            self.hyperparameters.append(Hyperparameter(name, "amplitude", number))
            parts = [self._lay_out(b, "" if is_alone else f"{t}.", number) for b, t in zip(term, titles, strict=True)]
            self._terms.append((amplitude, parts))

    def __len__(self) -> int:
        return len(self.hyperparameters)

    def inputs_of(self, basic: Basic) -> list[str]:
        named = {name for wanted in basic.inputs for name in self.inputs.matching(wanted)}
        return [name for name in self.inputs.varying if name in named or not basic.inputs]

    def between(self, logs: Floats, a: Floats, b: Floats) -> Evaluated:
        return self._combine(
            logs, (len(a), len(b)), lambda basic, at, scales: basic.between(a[:, at], b[:, at], *scales)
        )

    def diagonal(self, logs: Floats, a: Floats) -> Evaluated:
        return self._combine(logs, (len(a),), lambda basic, at, scales: basic.diagonal(a[:, at], *scales))

    def _lay_out(self, basic: Basic, prefix: str, term: int) -> _Part:
        columns, places = [], []
        for name in self.inputs_of(basic):
            own = self.inputs.columns_of(name).tolist()
            columns += own
            places += [len(self) + np.arange(len(basic.roles))] * len(own)
            self.hyperparameters += [
                Hyperparameter(f"{prefix}{r}[{name}]", r, term, basic, own[0]) for r in basic.roles
            ]
        return _Part(basic, np.array(columns), np.array(places).T)

    def _combine(
        self, logs: Floats, shape: tuple[int, ...], evaluate: Callable[[Basic, Ints, Floats], Evaluated]
    ) -> Evaluated:
        scales = np.exp(logs)
        found = [[evaluate(p.kernel, p.columns, scales[p.places]) for p in parts] for _, parts in self._terms]
        products = [reduce(mul, (values for values, _ in term)) for term in found]

        def gradient(weights: Floats) -> Floats:
            total = np.zeros(len(logs))
            for (amplitude, parts), term, product in zip(self._terms, found, products, strict=True):
                variance = scales[amplitude] ** 2
                total[amplitude] = 2 * variance * np.vdot(weights, product)
                for i, (part, (_, of_part)) in enumerate(zip(parts, term, strict=True)):
                    with_others = reduce(mul, (values for j, (values, _) in enumerate(term) if j != i), weights)
                    np.add.at(total, part.places, variance * of_part(with_others))
            return total

        scaled = [scales[at] ** 2 * product for (at, _), product in zip(self._terms, products, strict=True)]
        return reduce(add, scaled) if scaled else np.zeros(shape), gradient


def cholesky(matrix: Floats) -> Floats:
    """The lower factor of a covariance, of which only the upper triangle is read.

    If rounding has left it short of positive, its diagonal is raised by as little as will do.
    """
    for raised in (0, *JITTER * 10.0 ** np.arange(8)):
        copy = np.array(matrix.T, order="F")
        np.fill_diagonal(copy, (1 + raised) * matrix.diagonal() + 1e-300)
        factor, failed = lapack.dpotrf(copy, lower=True, overwrite_a=True)
        if not failed:
            return factor
    raise ConvergenceError("The kernel gives no valid covariance for these rows. Check it, or try matern52.")
