"""What a family is: the mathematics of one observation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from nllfit.errors import InputError, unknown
from nllfit.families.links import LINKS, Link
from nllfit.families.maths import Array, Linked
from nllfit.families.maths.special import Tails
from nllfit.families.numerics.crps import integrate_crps
from nllfit.families.numerics.information import integrate_information
from nllfit.families.numerics.modes import search_mode
from nllfit.families.numerics.quantiles import search_quantile
from nllfit.families.support import Support
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.spelling import write_call

Params = dict[str, Array]
Level = str | int | float | bool
Role = Literal["location", "spread", "shape", "share"]
"""What a parameter sets: where y lies, how far it scatters, its skew or tails, or the chance of a separate part."""
Nesting = Literal["inside", "edge"]
"""Whether a simpler family is a wider one at legal values of its parameters, or as one reaches an end of its range."""


class Convexity(NamedTuple):
    """What is known to make an optimum of the NLL the global one."""

    kind: Literal["outright", "rescaled", "in turn"]
    """It is convex in the linear predictor; or in (location / scale, 1 / scale), even if censored, as for any
    log-concave density; or in the location's linear predictor, whose optimum is free of the spread, and then in that.
    """
    links: tuple[str, ...]
    """The links of the location under which that holds."""


@dataclass(frozen=True)
class Parameter:
    name: str
    role: Role
    link: Link
    domain: Support
    columns: tuple[str, ...] = ()
    """Labels of its linear predictors where it is a vector, which then lies along the last axis."""
    reference: str | None = None
    """The label of a first value that has no linear predictor of its own, as under a softmax."""
    barrier_distance: float = 23.0
    """How far the log of a positive spread or shape may move from its start before it counts as 0 or infinite."""
    fitted_range: tuple[float, float] | None = None
    """For a shape, the values between which a fit keeps it, where beyond them the likelihood has no maximum."""
    usual_sd: float = 1.0
    """For a shape, how far from its starting value it tends to lie, on its link scale. Few rows say little more."""

    @property
    def labels(self) -> list[str]:
        return [f"{self.name}[{column}]" for column in self.columns] or [self.name]

    @property
    def value_labels(self) -> list[str]:
        return [f"{self.name}[{self.reference}]"] * (self.reference is not None) + self.labels

    def checked_shape(self, value: Array) -> tuple[int, ...]:
        """The shape of one row's value, after checking that `value` holds legal ones."""
        illegal = ~self.domain.contains(value) & ~np.isnan(value)
        if illegal.any():
            raise InputError(f"{self.name} must be {self.domain.description}, not {value[illegal][0]:g}.")
        if not self.columns:
            return ()
        shape = (len(self.value_labels),)
        if value.shape[-1:] != shape:
            raise InputError(f"{self.name} needs {shape[0]} values for each row, not {value.shape[-1]}.")
        if self.link.condition and not self.link.condition[1](value):
            raise InputError(f"The values of {self.name} must {self.link.condition[0]}.")
        return shape


class Family:
    """A family of distributions for one observation.

    A subclass declares `name`, `support` and `parameters`, and writes `log_kernel` and `start`. Its methods take the
    parameters by name, and broadcast. `log_kernel` and `log_tails` are differentiated, so they use the functions in
    `maths`, and see only values of y inside the support. The others take NumPy arrays. Those that have a numerical
    default here are worth writing wherever a closed form exists.
    """

    name: str
    support: Support
    parameters: tuple[Parameter, ...]
    """The first is the location, which the first formula describes."""
    given: tuple[str, ...] = ()
    """Arguments that come from the data instead of being fitted, such as binomial trials."""
    levels: tuple[Level, ...] = ()
    """The classes, where y counts them off from 0."""
    has_classes = False
    is_binary = False
    """Whether y is 0 or 1, whatever the two classes are called."""
    ordered = True
    has_intercept = True
    """False where other parameters take the place of the location's intercept."""
    is_gaussian = False
    """Whether y is the first linear predictor plus normal noise whose log sd is the second."""
    restarts = 0
    """How many further starts to try, where the likelihood has several optima."""
    has_local_optima = False
    """Whether optima other than the best are a real risk, as with mixtures and with heavy or skewed tails."""
    is_of_extremes = False
    """Whether it is for maxima or exceedances, whose users read return levels."""
    convexity: Convexity | None = None
    special_cases: tuple[type[Family], ...] = ()
    """The families that this one is at legal values of its last parameters. Theirs stand for its first ones."""
    limiting_cases: tuple[type[Family], ...] = ()
    """Those that it becomes as one of them reaches an end of its range."""
    has_tails_between_counts = False
    """Whether `log_tails` of a count is smooth in y, at any number above -1."""
    is_own = False
    """Whether it is, or wraps, a family of the user's own, which no spelling can make again."""
    adds_zeros = False
    """Whether one of its parameters is there only to set the chance of 0."""
    _links: Mapping[str, str] = {}
    elsewhere = ""
    """The same distribution in R and SciPy."""

    def __init__(self, **links: str) -> None:
        self._links = links
        names = {"link": self.parameters[0].name} | {f"{p.name}_link": p.name for p in self.parameters}
        for option, link in links.items():
            if option not in names:
                raise unknown(f"{self.name} option", option, names)
            if not isinstance(link, str) or link not in LINKS:
                raise unknown("link", link, LINKS)
            self.parameters = tuple(
                _relinked(p, LINKS[link]) if p.name == names[option] else p for p in self.parameters
            )

    def log_kernel(self, y: Array, *args: Any, **params: Any) -> Array:
        """The log density, or log mass, less `log_constant`."""
        raise NotImplementedError

    def log_constant(self, y: Array, *args: Any, **given: Any) -> Array:
        """The terms of the log density that hold no parameter, which a fit computes only once."""
        return 0.0

    def logpdf(self, y: Array, **params: Array) -> Array:
        return self.log_kernel(y, **params) + self.log_constant(y, **{name: params[name] for name in self.given})

    def log_tails(self, y: Array, *args: Any, **params: Any) -> Tails:
        """log P(Y ≤ y) and log P(Y > y), each precise where it is tiny."""
        raise InputError(f"The family {self} has no cumulative distribution function.")

    def start(self, y: Array, weights: Array, *args: Any, **given: Any) -> Params:
        """Rough values of the parameters for a sample, on their natural scales."""
        raise NotImplementedError

    def mean(self, *args: Any, **params: Any) -> Array:
        raise InputError(f"The family {self} does not state its mean.")

    def variance(self, *args: Any, **params: Any) -> Array:
        raise InputError(f"The family {self} does not state its variance.")

    def bulk(self, *args: Any, **params: Any) -> tuple[Array, Array]:
        """Roughly the centre and the spread, for numerical searches. Both are finite even if no moment is."""
        return self.mean(**params), np.sqrt(self.variance(**params))

    def simplified(self, *args: Any, **params: Any) -> tuple[Family, Params] | None:
        """A similar distribution that is cheaper to work with, from whose quantiles a search can start."""
        return None

    def peaks(self, *args: Any, **params: Any) -> list[Array]:
        """Points in and around any narrow peaks, which could hide between quantiles."""
        return []

    def limits(self, *args: Any, **params: Any) -> tuple[Array, Array]:
        """The ends of the support, for a family in which they move with the parameters."""
        return self.support.lower, self.support.upper

    def quantile(self, q: Array, *args: Any, **params: Any) -> Array:
        """For 0 < q < 1."""
        return search_quantile(self, q, params)

    def mode(self, *args: Any, **params: Any) -> Array:
        return search_mode(self, params)

    def crps(self, y: Array, *args: Any, **params: Any) -> Array:
        return integrate_crps(self, y, params)

    def sample(self, rng: np.random.Generator, *args: Any, **params: Any) -> Array:
        """One draw for each row."""
        rows = len(params[self.parameters[0].name])
        return self.quantile(rng.uniform(2**-53, 1, rows), **params)

    def known_information(self, *args: Any, **params: Any) -> Params:
        """The expected information in those parameters, on their natural scales, for which it has a closed form."""
        return {}

    def information(self, raw: Floats, given: Params | None = None, *, rough: bool = False) -> Floats:
        """The expected (Fisher) information of one observation in each linear predictor. Both have shape (rows, k).

        What has no closed form is integrated, at the cost of some hundred densities a row. If it may be `rough`, rows
        with nearly the same linear predictors share one integral, which is then right to about a quarter.
        """
        information, given, unknown_columns = np.empty(raw.shape), given or {}, list[int]()
        with np.errstate(all="ignore"):
            known = self.known_information(**self.linked(raw), **given)
            for parameter, at in self.layout():
                if parameter.name in known:
                    information[:, at.start] = known[parameter.name] * parameter.link.slope(raw[:, at.start]) ** 2
                else:
                    unknown_columns += range(at.start, at.stop)
            if unknown_columns:
                information[:, unknown_columns] = integrate_information(self, raw, given, unknown_columns, rough)
        return information

    def nesting(self, inner: Family) -> Nesting | None:
        """Where another family lies within this one, if it does."""
        if inner == self:
            return "inside"
        have_same_links = all(a.link == b.link for a, b in zip(self.parameters, inner.parameters, strict=False))
        if self.levels != inner.levels or ((self._links or inner._links) and not have_same_links):
            return None
        if type(inner) is type(self) and not self.is_own:
            is_fixed_further = len(inner.parameters) < len(self.parameters)
            return "inside" if is_fixed_further or inner.options() == self.options() else None
        if type(inner) in self.limiting_cases:
            return "edge"
        return "inside" if type(inner) in self.special_cases else None

    def contains(self, inner: Family) -> bool:
        """Whether another family is this one, a special case of it or a limit of it."""
        return self.nesting(inner) is not None

    def has_on_its_edge(self, inner: Family) -> bool:
        """Whether this family becomes another only as a parameter reaches an end of its range."""
        return self.nesting(inner) == "edge"

    def total_of(self, count: Array, *args: Any, **params: Any) -> Params:
        """The parameters of the sum of `count` independent observations, where that stays in the family."""
        raise NotImplementedError

    def averaged(self, variances: Array, *args: Any, **params: Any) -> tuple[Family, Params] | None:
        """The family averaged over normal linear predictors with these variances, if that has a closed form."""
        return None

    def barrier_distance(self, y: Array, weights: Array) -> float | None:
        """A nearer barrier to fit this sample with, if a spread that collapses is a fault and not a finding."""
        return None

    def relabelling(self, raw: Array) -> Array:
        """The matrix that puts interchangeable linear predictors, with these averages, in their standard order."""
        return np.eye(len(raw))

    def with_levels(self, levels: Sequence[Level], ordered: bool) -> Family:
        """The family for a response with these classes, whose order was given or is merely alphabetical."""
        return self

    def options(self) -> dict[str, Any]:
        """The arguments, other than links, that make this family again."""
        return {}

    @property
    def labels(self) -> list[str]:
        """A name for each linear predictor of one observation."""
        return [label for parameter in self.parameters for label in parameter.labels]

    @property
    def owners(self) -> list[int]:
        """For each of `labels`, the place of its parameter among `parameters`."""
        return [index for index, parameter in enumerate(self.parameters) for _ in parameter.labels]

    def layout(self) -> Iterator[tuple[Parameter, slice]]:
        """Each parameter, with the place of its linear predictors among `labels`."""
        first = 0
        for parameter in self.parameters:
            yield parameter, slice(first, first + len(parameter.labels))
            first += len(parameter.labels)

    def linked(self, raw: Array) -> Params:
        """The parameters, from linear predictors that lie along the last axis."""
        return {p.name: Linked(raw[..., at if p.columns else at.start], p.link) for p, at in self.layout()}

    def raw(self, params: Mapping[str, Array]) -> list[Array]:
        """The linear predictors of these parameters, one item for each of `labels`."""
        raws = [(p, p.link.forward(np.asarray(params[p.name], float))) for p in self.parameters]
        return [column for p, raw in raws for column in (np.moveaxis(raw, -1, 0) if p.columns else [raw])]

    def __repr__(self) -> str:
        return write_call(self.name, **self.options(), **self._links)

    # Equal families share their compiled kernels.
    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or repr(other) != repr(self):
            return False
        return all(part == vars(other)[name] for name, part in vars(self).items() if isinstance(part, Family))

    def __hash__(self) -> int:
        return hash(repr(self))


def _relinked(parameter: Parameter, link: Link) -> Parameter:
    if parameter.link.name not in LINKS:
        raise InputError(f"The link of {parameter.name} is always {parameter.link.name}.")
    return replace(parameter, link=link)


def moments(y: Array, weights: Array) -> tuple[float, float]:
    """The weighted mean and standard deviation of a sample. A constant sample is given a spread, to start from."""
    total = weights.sum()
    mean = weights @ y / total
    spread = np.sqrt(weights @ (y - mean) ** 2 / total)
    return mean, spread if spread > 1e-14 * abs(mean) else abs(mean) or 1.0


def quartiles(y: Array, weights: Array) -> tuple[float, float]:
    """The weighted median and interquartile range of a sample, whose moments may be ruled by one outlier."""
    low, median, high = np.quantile(y, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf")
    return median, high - low or 1.4 * moments(y, weights)[1]
