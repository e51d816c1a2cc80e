"""Kernels: how alike a function's values are in two rows. They add and multiply, as objects and as text."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np

from nllfit.errors import InputError
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.spelling import build, write_call

Evaluated: TypeAlias = tuple[Floats, Callable[[Floats], Floats]]
"""Covariances, and the function from weights to the gradient of their weighted sum in the log hyperparameters."""

KERNELS: dict[str, type[Basic]] = {}
MOST_TERMS = 20


class Kernel:
    """A sum of products of basic kernels. Products of sums are multiplied out, and each term has its own amplitude."""

    def __init__(self, terms: list[tuple[Basic, ...]]) -> None:
        if sum(map(len, terms)) > MOST_TERMS:
            raise InputError(f"Multiplied out, the kernel has more than {MOST_TERMS} parts. Use fewer.")
        self.terms = terms

    def __add__(self, other: str | Kernel) -> Kernel:
        return Kernel(self.terms + get_kernel(other).terms)

    def __mul__(self, other: str | Kernel) -> Kernel:
        return Kernel([left + right for left in self.terms for right in get_kernel(other).terms])

    def __repr__(self) -> str:
        return " + ".join(" * ".join(map(repr, term)) for term in self.terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))


class Basic(Kernel):
    """A kernel on the inputs that it names, or on all of them. Defining a subclass makes its name usable in text."""

    name: ClassVar[str]
    """By default the class's, in lower case."""
    roles: ClassVar[tuple[str, ...]] = ("lengthscale",)
    """The hyperparameters that each input has."""

    def __init__(self, *inputs: str) -> None:
        if not all(isinstance(name, str) for name in inputs):
            raise InputError(f"A kernel takes the names of inputs, as in {self.name}(age), not {inputs!r}.")
        self.inputs = inputs
        super().__init__([(self,)])

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if abstract:
            return
        cls.name = vars(cls).get("name", cls.__name__.lower())
        if cls.__module__ != __name__ and KERNELS.get(cls.name, cls).__module__ == __name__:
            raise InputError(f"There is already a kernel named {cls.name!r}. Give yours another name.")
        KERNELS[cls.name] = cls

    def between(self, a: Floats, b: Floats, *scales: Floats) -> Evaluated:
        """For each row of a with each row of b. `scales` and the gradient have a line for each role."""
        raise NotImplementedError

    def diagonal(self, a: Floats, *scales: Floats) -> Evaluated:
        """For each row of a with itself."""
        return np.ones(len(a)), lambda weights: np.zeros(np.shape(scales))

    def options(self) -> dict[str, Any]:
        """The arguments, other than inputs, that make this kernel again. Each is an attribute of the same name."""
        return {
            name: value for name, value in vars(self).items() if name not in ("inputs", "terms") and value is not None
        }

    def __repr__(self) -> str:
        return write_call(self.name, *map(repr, self.inputs), **self.options())


class Stationary(Basic, abstract=True):
    """A function of the distance r, measured in lengthscales. A subclass needs only `correlation`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "correlation" in vars(cls) and "decay" not in vars(cls):
            cls.decay = Stationary.decay  # type: ignore[method-assign]

    def correlation(self, r: Floats) -> Floats:
        """1 where r is 0."""
        raise NotImplementedError

    def decay(self, r: Floats, correlation: Floats) -> Floats:
        """Minus the correlation's slope, over r. Writing it out only saves time."""
        return (self.correlation(r * (1 - 1e-5)) - self.correlation(r * (1 + 1e-5))) / (2e-5 * r**2 + 1e-300)

    def between(self, a: Floats, b: Floats, *scales: Floats) -> Evaluated:
        from scipy.spatial.distance import cdist

        a, b = a / scales[0], b / scales[0]
        r = cdist(a, b)
        correlation = self.correlation(r)

        def gradient(weights: Floats) -> Floats:
            pull = weights * self.decay(r, correlation)
            return pull.sum(axis=1) @ a**2 + pull.sum(axis=0) @ b**2 - 2 * (a * (pull @ b)).sum(axis=0)

        return correlation, gradient


class RBF(Stationary):
    """exp(-r² / 2): functions that are smooth to every order."""

    def correlation(self, r: Floats) -> Floats:
        return np.exp(-0.5 * r**2)

    def decay(self, r: Floats, correlation: Floats) -> Floats:
        return correlation


class Matern32(Stationary):
    """(1 + √3 r) exp(-√3 r): functions with one derivative."""

    def correlation(self, r: Floats) -> Floats:
        return (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)

    def decay(self, r: Floats, correlation: Floats) -> Floats:
        return correlation / (1 / 3 + r / 3**0.5)


class Matern52(Stationary):
    """(1 + √5 r + 5 r² / 3) exp(-√5 r): functions with two derivatives."""

    def correlation(self, r: Floats) -> Floats:
        return (1 + r * (5**0.5 + 5 / 3 * r)) * np.exp(-(5**0.5) * r)

    def decay(self, r: Floats, correlation: Floats) -> Floats:
        return 5 / 3 * (1 + 5**0.5 * r) * np.exp(-(5**0.5) * r)


class Periodic(Basic):
    """exp(-2 sin²(π d / period) / smoothness²) for a difference d. The period is learned unless it is given."""

    roles = ("smoothness", "period")

    def __init__(self, *inputs: str, period: float | None = None) -> None:
        is_number = isinstance(period, int | float | np.number) and not isinstance(period, bool)
        if period is not None and not (is_number and 0 < period < np.inf):
            raise InputError(f"A period is a number above 0, not {period!r}.")
        super().__init__(*inputs)
        self.period = period and float(period)

    def between(self, a: Floats, b: Floats, *scales: Floats) -> Evaluated:
        # On the circle that each input winds around, this is the RBF kernel.
        smoothness, period = scales
        a, b = 2 * np.pi * a / period, 2 * np.pi * b / period
        circles = (np.hstack([np.cos(angle), np.sin(angle)]) for angle in (a, b))
        correlation, on_circles = RBF().between(*circles, np.tile(smoothness, 2))

        def gradient(weights: Floats) -> Floats:
            pull, turn_a, turn_b = weights * correlation, np.exp(1j * a), np.exp(-1j * b)
            winding = (turn_a * (a * (pull @ turn_b) - pull @ (b * turn_b))).imag.sum(axis=0)
            return np.array([on_circles(weights).reshape(2, -1).sum(axis=0), winding / smoothness**2])

        return correlation, gradient


class Linear(Basic):
    """Straight lines through the inputs' means, each with a slope of about amplitude / lengthscale."""

    def between(self, a: Floats, b: Floats, *scales: Floats) -> Evaluated:
        a, b = a / scales[0], b / scales[0]
        return a @ b.T, lambda weights: -2 * (a * (weights @ b)).sum(axis=0)

    def diagonal(self, a: Floats, *scales: Floats) -> Evaluated:
        squares = (a / scales[0]) ** 2
        return squares.sum(axis=1), lambda weights: -2 * weights @ squares


def get_kernel(kernel: str | Kernel) -> Kernel:
    """A kernel, from itself or from text such as "linear + rbf * periodic(hour, period=24)"."""
    if isinstance(kernel, Kernel):
        return kernel
    if not isinstance(kernel, str):
        raise InputError(f"The kernel must be text such as 'rbf + linear' or an object such as RBF(), not {kernel!r}.")
    try:
        return _read(ast.parse(kernel.strip(), mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"Cannot read the kernel {kernel!r}. Join names with + and *: 'rbf + linear'.") from None


def _read(node: ast.expr) -> Kernel:
    match node:
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _read(left) + _read(right)
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            return _read(left) * _read(right)
    return build(ast.unparse(node), "kernel", KERNELS)
