"""More zeros, or fewer, than a family allows: zero inflation and hurdles."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from nllfit.errors import InputError
from nllfit.families import numerics
from nllfit.families.base import Family, Nesting, Parameter, Params
from nllfit.families.links import LOGIT
from nllfit.families.maths import Array, exp, log, log1m, log1mexp, logaddexp, minimum, where
from nllfit.families.maths.special import Tails, from_smaller_tail
from nllfit.families.numerics.crps import integrate_crps
from nllfit.families.numerics.modes import search_mode
from nllfit.families.numerics.quantiles import search_quantile
from nllfit.families.support import PROBABILITY
from nllfit.plumbing.spelling import write_call


class _Zeros(Family):
    """Above 0, the component's distribution times a factor. The rest of the mass is at 0."""

    adds_zeros = True

    def __init__(self, family: str | Family = "poisson", **links: str) -> None:
        from nllfit.families import get_family

        self.component = component = get_family(family)
        if component.has_classes or component.support.lower != 0:
            raise InputError(f"{self.name} takes a family of counts or of positive values, not {component}.")
        if any(parameter.name == "pi" for parameter in component.parameters):
            raise InputError(f"{component} already has a parameter pi, so {self.name} cannot add one.")
        self.parameters = (*component.parameters, Parameter("pi", "share", LOGIT, PROBABILITY))
        self.support, self.given, self.restarts = component.support, component.given, component.restarts
        self.is_own, self.has_local_optima = component.is_own, component.has_local_optima
        self._has_own_zeros = component.support.closed
        if not self._has_own_zeros:
            self.support = replace(
                self.support, description=f"0, or {self.support.description}", closed=True, open_above=True
            )
        super().__init__(**links)

    def nesting(self, inner: Family) -> Nesting | None:
        if isinstance(inner, type(self)) and inner._links == self._links:
            return self.component.nesting(inner.component)
        return None

    def known_information(self, pi: Array, **params: Array) -> Params:
        if self._has_own_zeros:
            return {}
        scaled = {name: (1 - pi) * value for name, value in self.component.known_information(**params).items()}
        return scaled | {"pi": exp(-log(pi) - log1m(pi))}

    def _log_factor(self, pi: Array, **params: Array) -> Array:
        return log1m(pi)

    def _legal(self, y: Array) -> Array:
        """y, or a stand-in where it is a 0 that the component cannot take."""
        return y if self._has_own_zeros else where(y > 0, y, 0.5)

    def log_constant(self, y: Array, **given: Array) -> Array:
        return where(y > 0, self.component.log_constant(self._legal(y), **given), 0.0)

    def log_tails(self, y: Array, pi: Array, **params: Array) -> Tails:
        logcdf, logsf = self.component.log_tails(self._legal(y), **params)
        logsf = minimum(self._log_factor(pi, **params) + where((y > 0) | self._has_own_zeros, logsf, 0.0), 0.0)
        return from_smaller_tail(where(y > 0, self._logcdf(pi, logcdf, logsf), self.log_kernel(y, pi, **params)), logsf)

    def _logcdf(self, pi: Array, own_logcdf: Array, logsf: Array) -> Array:
        """Above 0, from the component's lower tail or the whole's upper tail."""
        return logaddexp(log(pi), log1m(pi) + own_logcdf)

    def limits(self, pi: Array, **params: Array) -> tuple[Array, Array]:
        return self.component.limits(**params)

    def _start_above_zero(self, y: Array, weights: Array, **given: Array) -> Params:
        if not (positive := y > 0).any():
            raise InputError(f"Every value of the response is 0, so there is nothing to fit the {self.component} to.")
        return self.component.start(y[positive], weights[positive], **numerics.take(given, positive))

    def start(self, y: Array, weights: Array, **given: Array) -> Params:
        zeros = np.clip(np.average(y == 0, weights=weights), 0.01, 0.99)
        return self._start_above_zero(y, weights, **given) | {"pi": zeros}

    def barrier_distance(self, y: Array, weights: Array) -> float | None:
        return self.component.barrier_distance(y[y > 0], weights[y > 0])

    def relabelling(self, raw: Array) -> Array:
        return linalg.block_diag(self.component.relabelling(raw[:-1]), 1)

    def mean(self, pi: Array, **params: Array) -> Array:
        return np.exp(self._log_factor(pi, **params)) * self.component.mean(**params)

    def variance(self, pi: Array, **params: Array) -> Array:
        log_factor, own = self._log_factor(pi, **params), self.component.variance(**params)
        variance = np.exp(log_factor) * (own - np.expm1(log_factor) * self.component.mean(**params) ** 2)
        return np.where(np.isinf(own), np.inf, np.maximum(variance, 0))

    def bulk(self, pi: Array, **params: Array) -> tuple[Array, Array]:
        return super().bulk(pi=pi, **params) if self.support.discrete else self.component.bulk(**params)

    def mode(self, pi: Array, **params: Array) -> Array:
        own = self.component.mode(**params).T
        return search_mode(self, {**params, "pi": pi}, np.array([0 * own, own, np.maximum(own, 1)]))

    def quantile(self, q: Array, pi: Array, **params: Array) -> Array:
        if self._has_own_zeros:
            return search_quantile(self, q, {**params, "pi": pi})
        level = np.where(q > pi, np.minimum((q - pi) / (1 - pi), 1 - 2**-53), 0.5)
        return np.where(q > pi, self.component.quantile(level, **params), 0.0)

    def crps(self, y: Array, pi: Array, **params: Array) -> Array:
        factor = np.exp(self._log_factor(pi, **params))
        at_y, at_zero = self.component.crps(y, **params), self.component.crps(0 * y, **params)
        score = np.where(np.isinf(at_y), np.inf, (1 - factor) * (np.abs(y) - factor * at_zero) + factor * at_y)
        # A hurdle can magnify a component that is nearly all 0, and its rounding errors with it.
        if len(rows := np.flatnonzero(factor > 100)):
            score[rows] = integrate_crps(self, y[rows], numerics.take({**params, "pi": pi}, rows))
        return score

    def __repr__(self) -> str:
        return write_call(self.name, self.component, **self._links)


class ZeroInflated(_Zeros):
    """An extra 0 with chance pi, and otherwise a draw from a family, as in `zero_inflated(negative_binomial)`."""

    name = "zero_inflated"
    elsewhere = "`pscl::zeroinfl`; gamlss `ZIP`, `ZINBI`"

    def nesting(self, inner: Family) -> Nesting | None:
        return "edge" if self.component.nesting(inner) == "inside" else super().nesting(inner)

    def log_kernel(self, y: Array, pi: Array, **params: Array) -> Array:
        drawn = log1m(pi) + self.component.log_kernel(self._legal(y), **params)
        if not self._has_own_zeros:
            return where(y > 0, drawn, log(pi))
        constant = self.component.log_constant(np.zeros(()), **{name: params[name] for name in self.given})
        return where(y > 0, drawn, logaddexp(log(pi), drawn + constant))

    def start(self, y: Array, weights: Array, **given: Array) -> Params:
        if not self._has_own_zeros:
            return super().start(y, weights, **given)
        # Half of the zeros are put down to each cause.
        extra = np.clip(np.average(y == 0, weights=weights) / 2, 0.01, 0.99)
        return self.component.start(y, np.where(y > 0, weights, weights / 2), **given) | {"pi": extra}

    def sample(self, rng: np.random.Generator, pi: Array, **params: Array) -> Array:
        return np.where(rng.random(len(pi)) < pi, 0.0, self.component.sample(rng, **params))


class Hurdle(_Zeros):
    """0 with chance pi, and otherwise a draw from a family with its own zeros left out, as in `hurdle(gamma)`."""

    name = "hurdle"
    elsewhere = "`pscl::hurdle`, which models 1 - pi; gamlss `ZAP`, `ZANBI`, `ZAGA`"

    def _log_factor(self, pi: Array, **params: Array) -> Array:
        if not self._has_own_zeros:
            return log1m(pi)
        own_zero = self.component.logpdf(np.zeros(1), **params)
        return log1m(pi) - log1mexp(where(params.get("trials", 1) > 0, own_zero, -1.0))

    def log_kernel(self, y: Array, pi: Array, **params: Array) -> Array:
        above = self._log_factor(pi, **params) + self.component.log_kernel(self._legal(y), **params)
        return where(y > 0, above, where(params.get("trials", 1) > 0, log(pi), 0.0))

    def _logcdf(self, pi: Array, own_logcdf: Array, logsf: Array) -> Array:
        return log1mexp(logsf)
