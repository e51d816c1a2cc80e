"""A family of the user's own, from its log density."""

import inspect
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from nllfit.errors import InputError, listed, unknown
from nllfit.families.base import Family, Parameter, Params, Role, moments
from nllfit.families.links import LINKS
from nllfit.families.maths import Array, is_jax, log, log1mexp, log1p, plain
from nllfit.families.maths.special import Tails
from nllfit.families.numerics.survey import Survey
from nllfit.families.support import COUNT, NON_NEGATIVE, POSITIVE, PROPORTION, REAL, Support

SUPPORTS = {"real": REAL, "positive": POSITIVE, "proportion": PROPORTION, "count": COUNT}
_SURVEYED_ROWS = 2048

Formula = Callable[..., Array]


class CustomFamily(Family):
    """A family from its log density. What is left out is computed numerically, or refused if that cannot be trusted.

    All the functions but `start` use jax.numpy, act on each element alone, and take the parameters by name.

    Args:
        name: A word for summaries and saved files.
        logpdf: `logpdf(y, **parameters)`, the log density or log mass, with all its constants.
        parameters: Each parameter's link, as in `{"mu": "identity", "sigma": "log"}`. The first is the location.
        support: "real", "positive", "proportion", "count", or the ends `(lower, upper)` of an open interval.
        start: `start(y, weights)`, which gives a dict of rough values for a sample.
        cdf: `cdf(y, **parameters)`. Censoring and truncation need this, `logcdf` or `logsf`.
        logcdf: log P(Y ≤ y), which stays exact far into the lower tail.
        logsf: log P(Y > y), which stays exact far into the upper tail.
        quantile: `quantile(q, **parameters)`.
        mean: `mean(**parameters)`.
        variance: `variance(**parameters)`.
    """

    is_own = True
    has_local_optima = True  # Nothing is known of its shape.

    def __init__(
        self,
        name: str,
        logpdf: Formula,
        parameters: Mapping[str, str],
        support: str | tuple[float, float] = "real",
        *,
        start: Callable[..., Params] | None = None,
        cdf: Formula | None = None,
        logcdf: Formula | None = None,
        logsf: Formula | None = None,
        quantile: Formula | None = None,
        mean: Formula | None = None,
        variance: Formula | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"A family's name comes first, and is one word such as 'gumbel', not {name!r}.")
        # Its own spelling, so that nothing takes it for a built-in family of the same name.
        self.name, self.support, self.parameters = f"custom({name})", _support(support), _parameters(parameters)
        self._start, self._identity = start, uuid.uuid4()
        optional = {"cdf": cdf, "logcdf": logcdf, "logsf": logsf, "quantile": quantile, "mean": mean}
        self._formulas = {"logpdf": logpdf} | {k: f for k, f in (optional | {"variance": variance}).items() if f}
        for role, formula in self._formulas.items():
            first = [] if role in ("mean", "variance") else ["q" if role == "quantile" else "y"]
            try:
                inspect.signature(formula).bind(*first, **parameters)
            except TypeError as error:
                arguments = ", ".join([*first, *parameters])
                raise InputError(f"The {role} of {self} must be a function of ({arguments}): {error}.") from None

    def _apply(self, role: str, /, *first: Array, **params: Array) -> Array:
        """One of the user's formulas. NumPy arrays are cut to two fixed sizes, so that new shapes compile nothing."""
        import jax

        from nllfit.families.likelihood import run_in_blocks

        arguments = [*first, *(plain(params[parameter.name]) for parameter in self.parameters)]
        if is_jax(*arguments):
            return self._trace(role, *jax.numpy.broadcast_arrays(*arguments))
        lines, shape = _lines(arguments)
        size = 1024 if lines.shape[1] <= 8192 else 32_768
        return np.array(run_in_blocks(_compiled(self, role), size, lines) if lines.size else [], float).reshape(shape)

    def _trace(self, role: str, *arguments: Array) -> Array:
        import jax.numpy as jnp

        count = len(arguments) - len(self.parameters)
        with explaining_jax(f"The {role} of {self}"):
            result = self._formulas[role](*arguments[:count], **dict(zip(self.labels, arguments[count:], strict=True)))
        if result is None or (jnp.shape(result) != arguments[0].shape and (count or jnp.ndim(result))):
            raise InputError(f"The {role} of {self} must return one value for each that it is given, with no sum.")
        return jnp.broadcast_to(result, arguments[0].shape)

    def _surveyed(self, work: Callable[..., Any], /, *first: Array, **params: Array) -> Array:
        """work(survey, *first), for arrays of any shape. Several results are stacked along a first axis."""
        lines, shape = _lines([*first, *(plain(params[name]) for name in self.labels)])
        known = np.flatnonzero(np.isfinite(lines).all(axis=0))
        with np.errstate(all="ignore"):
            found = [
                work(_survey(self, part[len(first) :].tobytes()), *part[: len(first)])
                for part in np.array_split(lines[:, known], 1 + len(known) // _SURVEYED_ROWS, axis=1)
            ]
        result = np.full((*np.shape(found[0])[:-1], lines.shape[1]), np.nan)
        result[..., known] = np.concatenate(found, axis=-1)
        return result.reshape(result.shape[:-1] + shape)

    def log_kernel(self, y: Array, **params: Array) -> Array:
        return self._apply("logpdf", y, **params)

    @property
    def _has_tails(self) -> bool:
        return bool(self._formulas.keys() & {"cdf", "logcdf", "logsf"})

    def log_tails(self, y: Array, **params: Array) -> Tails:
        if not self._has_tails:
            if is_jax(y, *map(plain, params.values())):
                raise InputError(f"To fit censored or truncated rows, give {self} its cdf, or its logcdf and logsf.")
            logcdf, logsf = self._surveyed(lambda survey, y: survey.checked.log_tails(y), y, **params)
            return logcdf, logsf
        logcdf, logsf = (self._apply(r, y, **params) if r in self._formulas else None for r in ("logcdf", "logsf"))
        if logcdf is None and logsf is None:
            cdf = self._apply("cdf", y, **params)
            return log(cdf), log1p(-cdf)
        return log1mexp(logsf) if logcdf is None else logcdf, log1mexp(logcdf) if logsf is None else logsf

    def start(self, y: Array, weights: Array) -> Params:
        with np.errstate(all="ignore"):
            start = self._start(y, weights) if self._start else self._search_start(y, weights)
        if not isinstance(start, Mapping) or set(start) != set(self.labels):
            raise InputError(f"The start of {self} must return a dict with {listed(self.labels)}.")
        start = {name: float(value) for name, value in start.items()}
        for parameter in self.parameters:
            parameter.checked_shape(np.array(start[parameter.name]))
        if not self._has_tails:  # A density that lacks a term would be fitted without complaint, to wrong estimates.
            self._surveyed(lambda survey: survey.checked.peak, **start)
        return start

    def _search_start(self, y: Array, weights: Array) -> Params:
        """The likeliest combination of a few plain numbers and of the sample's centre and spread."""
        sample = np.quantile(y, np.linspace(0, 1, 65), weights=weights, method="inverted_cdf")
        mean, spread = moments(y, weights)
        guesses = np.array([sample[32], mean, spread, (sample[48] - sample[16]) / 1.4, 1 / mean, 1 / spread])
        guesses = np.r_[guesses, self.support.to_real(sample[32:33]), 0.1, 0.5, 1.3, 5.0]
        rng = np.random.default_rng(0)
        tries = {
            p.name: rng.choice(guesses[p.domain.contains(guesses) & np.isfinite(p.link.forward(guesses))], (2048, 1))
            for p in self.parameters
        }
        logs = self.logpdf(sample, **tries)
        scores = np.where(np.isfinite(logs).all(axis=1), logs[:, 1:-1].sum(axis=1), -np.inf)
        if not np.isfinite(scores.max()):
            raise InputError(f"The logpdf of {self} was not finite at any values tried. Check it, or give a start.")
        return {name: values[scores.argmax(), 0] for name, values in tries.items()}

    def bulk(self, **params: Array) -> tuple[Array, Array]:
        def around_peak(survey: Survey) -> tuple[Array, Array]:
            centre, slope = survey.place(survey.peak)
            up = np.ones(len(centre))
            return centre, slope * (survey.width(survey.peak, up) + survey.width(survey.peak, -up)) / 2

        centre, spread = self._surveyed(around_peak, **params)
        return centre, spread

    def mean(self, **params: Array) -> Array:
        def integrate(survey: Survey) -> Array:
            centre = survey.place(survey.peak)[0]
            return centre + survey.checked.moment(centre, 1, "mean")

        return self._apply("mean", **params) if "mean" in self._formulas else self._surveyed(integrate, **params)

    def variance(self, **params: Array) -> Array:
        if "variance" in self._formulas:
            return self._apply("variance", **params)
        mean = self.mean(**params)
        found = self._surveyed(lambda survey, mean: survey.checked.moment(mean, 2, "variance"), mean, **params)
        return np.where(np.isinf(mean), np.inf, found)

    def quantile(self, q: Array, **params: Array) -> Array:
        return self._apply("quantile", q, **params) if "quantile" in self._formulas else super().quantile(q, **params)

    def __repr__(self) -> str:
        return self.name

    # Two densities may share a name, and must not share compiled kernels. A pickled copy is the same family still.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomFamily) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __deepcopy__(self, memo: Any) -> "CustomFamily":
        return self


def _lines(arguments: list[Array]) -> tuple[Array, tuple[int, ...]]:
    """A flat line for each argument, and the shape that they broadcast to."""
    stacked = np.array(np.broadcast_arrays(*arguments), dtype=float)
    return stacked.reshape(len(stacked), stacked[0].size), stacked.shape[1:]


@lru_cache(maxsize=64)
def _compiled(family: CustomFamily, role: str) -> Formula:
    import jax

    return jax.jit(lambda lines: family._trace(role, *lines))


@lru_cache(maxsize=64)
def _survey(family: CustomFamily, params: bytes) -> Survey:
    """Quantiles and scores ask about the same distributions again and again."""
    return Survey(family, dict(zip(family.labels, np.frombuffer(params).reshape(len(family.labels), -1), strict=True)))


@contextmanager
def explaining_jax(subject: str) -> Iterator[None]:
    """Turn JAX's complaints about code that it cannot differentiate into what to change."""
    from jax import errors

    try:
        yield
    except errors.NonConcreteBooleanIndexError as error:
        raise InputError(f"{subject} selects with a mask, as in x[x > 0]. Use jnp.where(x > 0, ...).") from error
    except (errors.JAXTypeError, ValueError) as error:
        if isinstance(error, errors.TracerBoolConversionError) or "truth value" in str(error):
            raise InputError(
                f"{subject} branches on an array, with if, and, or, max or min. "
                "Use jnp.where, jnp.maximum or jnp.minimum, after `import jax.numpy as jnp`."
            ) from error
        if not isinstance(error, errors.JAXTypeError):
            raise
        raise InputError(
            f"{subject} calls NumPy, SciPy, math or float where JAX is needed, for its derivatives. "
            "After `import jax.numpy as jnp`, write jnp.exp for np.exp, and use jax.scipy for scipy."
        ) from error


def _support(support: Any) -> Support:
    match support:
        case str() if support in SUPPORTS:
            return SUPPORTS[support]
        case str():
            raise unknown("support", support, SUPPORTS)
        case (int() | float() as lower, int() | float() as upper) if -np.inf < lower < upper:
            words = f"above {lower:g}" if upper == np.inf else f"between {lower:g} and {upper:g}, excluding both"
            return Support(words, lower, upper)
    raise InputError(
        f"The support is {listed(map(repr, SUPPORTS))}, or (lower, upper) with a finite lower end, not {support!r}."
    )


def _parameters(links: Any) -> tuple[Parameter, ...]:
    if not isinstance(links, Mapping) or not links:
        raise InputError(f"parameters maps names to links, as in {{'mu': 'identity', 'sigma': 'log'}}, not {links!r}.")
    for name, link in links.items():
        if not isinstance(name, str) or not name.isidentifier() or name in _TAKEN:
            raise InputError(f"A parameter cannot be called {name!r}. Use one word, other than {', '.join(_TAKEN)}.")
        if not isinstance(link, str) or link not in LINKS:
            raise unknown("link", link, LINKS)
    names = list(links)
    # A family of the user's own declares no roles, so its first positive parameter after the location is its spread.
    spread = next((name for name in names[1:] if LINKS[links[name]].range in (POSITIVE, NON_NEGATIVE)), None)
    roles: dict[str | None, Role] = {spread: "spread", names[0]: "location"}
    return tuple(
        Parameter(name, roles.get(name, "shape"), LINKS[link], LINKS[link].range) for name, link in links.items()
    )


_TAKEN = ("y", "q", "rng", "self", "share", "count", "trials", "variances")
