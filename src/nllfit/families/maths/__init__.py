"""Elementary functions that take NumPy and JAX arrays alike.

A density written with these is differentiated by JAX during a fit, and evaluated by NumPy afterwards, where new
shapes need no compilation and JAX need not even be imported.
"""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from scipy import special

if TYPE_CHECKING:
    from nllfit.families.links import Link

Array: TypeAlias = Any
"""A result that is a NumPy array or a JAX one, as the arguments were."""


class Numeric(Protocol):
    """What a density may be written in: a number, a NumPy or JAX array, or a `Linked` value.

    It has arithmetic and comparisons alone, so that mypy refuses a NumPy function, which JAX could not differentiate.
    """

    def __add__(self, other: Any, /) -> Numeric: ...
    def __radd__(self, other: Any, /) -> Numeric: ...
    def __sub__(self, other: Any, /) -> Numeric: ...
    def __rsub__(self, other: Any, /) -> Numeric: ...
    def __mul__(self, other: Any, /) -> Numeric: ...
    def __rmul__(self, other: Any, /) -> Numeric: ...
    def __truediv__(self, other: Any, /) -> Numeric: ...
    def __rtruediv__(self, other: Any, /) -> Numeric: ...
    def __pow__(self, other: Any, /) -> Numeric: ...
    def __neg__(self) -> Numeric: ...
    def __lt__(self, other: Any, /) -> Any: ...
    def __gt__(self, other: Any, /) -> Any: ...


_NUMPY = (np.ndarray, np.generic, float, int)
_COMMON = frozenset({np.ndarray, np.float64, float})

LOG_2 = math.log(2)
LOG_SQRT_2PI = math.log(2 * math.pi) / 2


def _operator(name: str) -> Callable[..., Array]:
    forward = getattr(operator, name.removeprefix("r"))
    if name.startswith("r"):
        return lambda self, other: forward(plain(other), self.value)
    return lambda self, *other: forward(self.value, *map(plain, other))


@dataclass(frozen=True, eq=False)
class Linked:
    """A parameter held on its link scale.

    In arithmetic it stands for its natural value, but `log` and `log1m` go straight from the linear predictor. A
    probability with a logit of 50 is 1 to every digit, and yet log(1 - p) comes out as -50.
    """

    raw: Array
    link: Link

    @cached_property
    def value(self) -> Array:
        return self.link.inverse(self.raw)

    def __getitem__(self, rows: Any) -> Linked:
        return Linked(self.raw[rows], self.link)

    __array_ufunc__ = None  # NumPy then leaves mixed arithmetic to the operators below.
    __add__, __radd__, __sub__, __rsub__ = map(_operator, ("add", "radd", "sub", "rsub"))
    __mul__, __rmul__, __truediv__, __rtruediv__ = map(_operator, ("mul", "rmul", "truediv", "rtruediv"))
    __pow__, __rpow__, __neg__, __lt__, __gt__ = map(_operator, ("pow", "rpow", "neg", "lt", "gt"))


def plain(x: Array) -> Array:
    """The natural value of a parameter."""
    return x.value if isinstance(x, Linked) else x


def is_jax(*values: Array) -> bool:
    return not all(isinstance(value, _NUMPY) for value in values)


def _either(name: str, numpy_module: Any = np, jax_module: str = "jax.numpy") -> Callable[..., Array]:
    numpy_function = getattr(numpy_module, name)

    def function(*arguments: Array, **options: Any) -> Array:
        if _COMMON.issuperset(map(type, arguments)):  # On a few rows, the general way costs more than the arithmetic.
            return numpy_function(*arguments, **options)
        values = [plain(argument) for argument in arguments]
        chosen = getattr(importlib.import_module(jax_module), name) if is_jax(*values) else numpy_function
        return chosen(*values, **options)

    return function


absolute, exp, expm1, log1p, sqrt = map(_either, ("abs", "exp", "expm1", "log1p", "sqrt"))
arcsinh, cosh, sinh, floor = map(_either, ("arcsinh", "cosh", "sinh", "floor"))
logaddexp, maximum, minimum, where = map(_either, ("logaddexp", "maximum", "minimum", "where"))
cumsum, isfinite, zeros_like = map(_either, ("cumsum", "isfinite", "zeros_like"))
expit, gammaln, log_ndtr, logit, ndtr, ndtri = (
    _either(name, special, "jax.scipy.special") for name in ("expit", "gammaln", "log_ndtr", "logit", "ndtr", "ndtri")
)
_log = _either("log")


def log(x: Array) -> Array:
    return x.link.log(x.raw) if isinstance(x, Linked) else _log(x)


def log1m(x: Array) -> Array:
    """log(1 - x)."""
    return x.link.log1m(x.raw) if isinstance(x, Linked) else log1p(-x)


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)) for x ≤ 0: from the log of a probability to the log of its complement."""
    near_one = x > -LOG_2
    # Each branch gets a harmless input where it is not taken, or its derivative would be NaN there.
    return where(near_one, log(-expm1(where(near_one, minimum(x, 0.0), -1.0))), log1p(-exp(where(near_one, -1.0, x))))


def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return _jax_softplus()(plain(x)) if is_jax(plain(x)) else logaddexp(0.0, x)


@cache
def _jax_softplus() -> Callable[[Array], Array]:
    """Stating the derivative saves most of the work of a logistic regression's kernel."""
    import jax

    function = jax.custom_jvp(lambda x: maximum(x, 0.0) + log1p(exp(-absolute(x))))
    function.defjvps(lambda tangent, _, x: tangent * expit(x))
    return function


rounding: ContextVar[Array] = ContextVar("rounding", default=0.0)
"""The width over which `kink` is rounded off. A fit sets it while it traces a density."""


_ON_KINK = 1e-6
"""A row this near the kink pulls neither way, whichever side rounding has left it on."""


def kink(residual: Array, scale: Array) -> Array:
    """|z| for z = residual / scale and a density exp(-|z|), in a form that Newton's method can use.

    A fit rounds it off to √(z² + width²), and shrinks the width towards 0. At 0 the second derivative in the residual
    is a spike, and its expected value of 1 / scale² stands in for it, so that the Hessian gives standard errors.
    """
    z, width = residual / scale, rounding.get()
    if not is_jax(z):
        return np.hypot(z, width)
    from jax.lax import stop_gradient

    still = (residual - stop_gradient(residual)) / stop_gradient(plain(scale))
    sharp = where(absolute(z) < _ON_KINK, stop_gradient(absolute(z)), absolute(z))
    return where(width > 0, sqrt(z**2 + where(width > 0, width, 1.0) ** 2), sharp + still**2 / 2)


def times(count: Array, logarithm: Array) -> Array:
    """count × logarithm, where none of an impossible outcome is no impossibility: 0 × -inf is 0."""
    return count * where((count == 0) & (logarithm == -np.inf), 0.0, logarithm)


def logsumexp(x: Array) -> Array:
    """log of the sum of exp(x) over the last axis."""
    if is_jax(x):
        return importlib.import_module("jax.nn").logsumexp(x, axis=-1)
    top = x.max(axis=-1)
    top = np.where(np.isfinite(top), top, 0.0)
    return top + np.log(np.exp(x - top[..., None]).sum(axis=-1))


def concatenate(*parts: Array) -> Array:
    """Join arrays along the last axis."""
    module = importlib.import_module("jax.numpy") if is_jax(*parts) else np
    return module.concatenate(parts, axis=-1)
