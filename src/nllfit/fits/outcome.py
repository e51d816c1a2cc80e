"""Joining the left side of a formula to a family: from columns to checked observations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nllfit.errors import InputError, listed
from nllfit.families.base import Family, Parameter, Params
from nllfit.families.distribution import Floats
from nllfit.families.observed import Observed, Range
from nllfit.families.support import BINARY
from nllfit.families.wrappers.mean_of import Total, to_sum
from nllfit.formula.frame import Frame, Variable, infer_variable
from nllfit.formula.frames import Frames
from nllfit.formula.response import Response
from nllfit.tables.table import Table


@dataclass(frozen=True)
class Outcome:
    stated: Family
    """The family as the user named it."""
    roles: dict[str, Variable]
    """By their names in `Response.parts`."""

    @staticmethod
    def of(response: Response, family: Family, table: Table) -> "Outcome":
        parts = response.parts
        if ("trials" in parts) != ("trials" in family.given):
            if "trials" in parts:
                raise InputError(f"The family {family} has no trials. Use binomial.")
            raise InputError(
                f"{family} needs its trials: write {response.name} | trials(n). For 0 or 1, use bernoulli."
            )
        limits = [role for role in parts if role.endswith(("_lower", "_upper"))]
        if family.has_classes and (limits or "event" in parts):
            raise InputError(f"A {family.name} response cannot be censored or truncated.")
        roles = {role: Variable(code) for role, code in parts.items()}
        for role in limits:
            roles[role] = Variable(parts[role], "limit")
        if family.has_classes and "y" in parts and "mean_of" not in parts:
            is_zero_or_one = family.support is BINARY and family.levels == (0, 1)
            roles["y"] = infer_variable(parts["y"], table) if is_zero_or_one else Variable(parts["y"], "labels")
        return Outcome(family, roles)

    @staticmethod
    def for_prediction(response: Response, family: Family, table: Table) -> "Outcome":
        """Without its column of counts, an average is of one observation."""
        roles = {role: Variable(code) for role, code in response.parts.items() if role in ("trials", "mean_of")}
        if "mean_of" in roles and not set(roles["mean_of"].columns) <= set(table.names):
            del roles["mean_of"]
        return Outcome(family, roles)

    @property
    def family(self) -> Family:
        """The family that the rows follow."""
        return Total(self.stated) if "mean_of" in self.roles else self.stated

    @property
    def has_labels(self) -> bool:
        return "y" in self.roles and self.roles["y"].kind == "labels"

    def with_classes(self, frames: Frames) -> "Outcome":
        y = self.roles["y"]
        try:
            return Outcome(self.stated.with_levels(frames.levels(y), not frames.census.levels[y].unordered), self.roles)
        except InputError as error:
            raise InputError(f"Cannot use {str(y)!r} as the response. {error}") from None

    def numbers(self, frame: Frame) -> Floats:
        """One finite number that stands for each row's response: its value, its class's place or its lower limit."""
        variable = self.roles.get("y") or self.roles["between_lower"]
        if self.has_labels:
            labels = frame[variable]
            return labels.positions(self.stated.levels)[labels.codes].astype(float)
        y = frame.vector(variable)
        return np.nan_to_num(y, posinf=0, neginf=0) if variable.kind == "limit" else y

    def fingerprint(self, frame: Frame) -> Floats:
        """The number of rows, and the sums of the response and of its square. Compare two with a tolerance."""
        y = self.numbers(frame)
        with np.errstate(all="ignore"):
            return np.array([len(y), y.sum(), np.einsum("i,i", y, y)], dtype=float)

    def given(self, frame: Frame) -> Params:
        given = {}
        if variable := self.roles.get("trials"):
            trials = given["trials"] = frame.vector(variable)
            frame.require((trials >= 0) & (trials % 1 == 0), variable, "trials are whole numbers, 0 or above")
        if variable := self.roles.get("mean_of"):
            count = given["count"] = frame.vector(variable)
            frame.require(count > 0, variable, "an average is of more than 0 observations")
            if self.stated.support is BINARY:
                frame.require(count % 1 == 0, variable, "a proportion is of a whole number of trials")
        return given

    def observe(self, frame: Frame) -> Observed:
        reader = _Reader(self, self.family, frame, self.given(frame))
        y, censored = reader.interval() if "y" not in self.roles else reader.value()
        truncated = reader.truncation(y, censored)
        if censored and truncated:
            censored = np.maximum(censored[0], truncated[0]), np.minimum(censored[1], truncated[1])
        return Observed(y, frame.weights, reader.given, censored, truncated)


def _share_of_zeros(family: Family) -> Parameter | None:
    """The parameter that sets the chance of a separate part at 0. A mixture's shares are a vector."""
    if not family.support.closed or family.support.lower != 0:
        return None
    return next((p for p in family.parameters if p.role == "share" and not p.columns), None)


@dataclass
class _Reader:
    """Reads one frame's response, and checks it against the family's support."""

    outcome: Outcome
    family: Family
    frame: Frame
    given: Params

    def read(self, role: str, absent: float = np.nan) -> Floats:
        """A role's values as the family counts them, with `absent` where they are empty."""
        if role not in self.outcome.roles:
            return np.full(self.frame.n_rows, absent)
        variable = self.outcome.roles[role]
        if variable.kind == "labels":
            labels = self.frame[variable]
            values = labels.positions(self.family.levels)[labels.codes].astype(float)
            self.require(values >= 0, role, f"the classes are {listed(map(repr, self.family.levels))}")
            return values
        values = self.frame.vector(variable)
        values = to_sum(self.family, values, self.given["count"]) if "count" in self.given else values
        return np.where(np.isnan(values), absent, values) if variable.kind == "limit" else values

    def require(self, holds: NDArray[np.bool_], role: str, rule: str) -> None:
        if role in self.outcome.roles:
            self.frame.require(holds, self.outcome.roles[role], rule)

    @property
    def top(self) -> Floats | float:
        """The greatest value that each row's response can take."""
        is_trials = "trials" in self.given or self.outcome.stated.support is BINARY
        return next(iter(self.given.values())) if is_trials and self.given else self.family.support.upper

    def require_support(self, y: Floats, role: str, exempt: NDArray[np.bool_] | bool = False) -> None:
        support, name = self.family.support, self.outcome.stated.name
        if not (inside := support.contains(y) | exempt).all():
            subject = "times its count, " if "count" in self.given and support.discrete else ""
            rule = f"{subject}a {name} response must be {support.description}"
            is_rate = support.discrete and not self.given and support.upper == np.inf and y[inside.argmin()] > 0
            remedy = "For a rate, write y | mean_of(exposure)" if is_rate else "Correct it, or choose another family"
            self.require(inside, role, f"{rule}. {remedy}")
        if self.given:
            self.require((y <= self.top) | exempt, role, "there cannot be more successes than trials")

    def event(self, lower: Floats, upper: Floats) -> Range:
        """lower ≤ Y ≤ upper, in the form lower < Y ≤ upper, with an end that excludes nothing left open."""
        support = self.family.support
        if support.discrete:
            lower, upper = np.ceil(lower), np.floor(upper)
        lower = np.where(lower <= support.lower, -np.inf, lower - support.discrete)
        return lower, np.where(upper >= self.top, np.inf, upper)

    def value(self) -> tuple[Floats, Range | None]:
        y, roles = self.read("y"), self.outcome.roles
        if not any(role.startswith(("event", "censored")) for role in roles):
            self.require_support(y, "y")
            return y, None
        floor, ceiling = self.read("censored_lower", -np.inf), self.read("censored_upper", np.inf)
        self.require(floor < ceiling, "censored_lower", "the lower limit must be below the upper")
        low, high = y <= floor, y >= ceiling
        lower, upper = self.event(np.where(high, ceiling, -np.inf), np.where(low, floor, np.inf))
        hidden = low | high
        if "event" in roles:
            happened = self.frame.vector(roles["event"])
            self.require((happened == 0) | (happened == 1), "event", "an event is 0 or 1. Try event(status == 2)")
            waiting, support = (happened == 0) & ~high, self.family.support
            self.require(
                ~waiting | (y >= support.lower), "y", f"a {self.family.name} response is {support.description}"
            )
            later = np.floor(y) if support.discrete else np.where((y > support.lower) | support.closed, y, -np.inf)
            lower = np.where(waiting, later, lower)
            upper = np.where(waiting, np.inf, upper)
            hidden = hidden | waiting
        self.require_support(y, "y", exempt=hidden)
        return self.censor(np.clip(y, floor, ceiling), lower, upper, hidden, "y")

    def interval(self) -> tuple[Floats, Range | None]:
        first, last = self.read("between_lower", -np.inf), self.read("between_upper", np.inf)
        self.require(first <= last, "between_lower", "it cannot be above the interval's upper end")
        self.require_support(first, "between_lower", exempt=first < last)
        lower, upper = self.event(first, last)
        with np.errstate(invalid="ignore"):
            middle = np.select([np.isinf(first), np.isinf(last)], [last, first], (first + last) / 2)
        return self.censor(middle, lower, upper, first < last, "between_upper")

    def censor(
        self, y: Floats, lower: Floats, upper: Floats, hidden: NDArray[np.bool_], role: str
    ) -> tuple[Floats, Range]:
        support = self.family.support
        reaches_support = upper >= support.lower if support.closed else upper > support.lower
        possible = (lower < upper) & (lower < self.top) & reaches_support
        self.require(possible | ~hidden, role, f"that leaves no value that a {self.family.name} response can take")
        # Starting values are computed from y, so a censored row needs a legal one.
        y = np.minimum(np.floor(y), self.top) if support.discrete else y
        legal = support.contains(y)
        stand_in = np.median(y[legal]) if legal.any() else support.from_real(np.zeros(()))[0]
        y = np.where(legal, y, np.minimum(np.floor(stand_in), self.top) if support.discrete else stand_in)
        return y, (np.where(hidden, lower, np.nan), np.where(hidden, upper, np.nan))

    def truncation(self, y: Floats, censored: Range | None) -> Range | None:
        if not any(role.startswith("truncated") for role in self.outcome.roles):
            return None
        first, last = self.read("truncated_lower", -np.inf), self.read("truncated_upper", np.inf)
        self.require(first < last, "truncated_lower", "the lower limit must be below the upper")
        lower, upper = self.event(first, last)
        for role, limit, end in (("truncated_lower", first, lower), ("truncated_upper", last, upper)):
            variable = self.outcome.roles.get(role)
            if variable and not variable.columns and len(end) and np.isfinite(limit[0]) and np.isinf(end).all():
                raise InputError(self._idle_limit(role.removeprefix("truncated_"), variable.code))
        if (zeros := _share_of_zeros(self.family)) and len(first) and (first > 0).all():
            raise InputError(
                f"With every 0 truncated, nothing is left to estimate {zeros.name} from. Drop {self.family.name}."
            )
        inside = (y >= first) & (y <= last)
        if censored:
            overlap = np.maximum(censored[0], lower) < np.minimum(censored[1], upper)
            inside = np.where(np.isnan(censored[0]), inside, overlap)
        role = "y" if "y" in self.outcome.roles else "between_lower"
        self.require(inside, role, "that is outside the truncation limits, where no row is ever seen")
        return lower, upper

    def _idle_limit(self, end: str, code: str) -> str:
        support = self.family.support
        if end == "lower" and support.discrete:
            meaning = "Limits are inclusive: for counts without zeros, write truncated(lower=1)."
        elif end == "lower" and support.closed:
            meaning = "Limits are inclusive: if zeros are never seen, give the least value that is, or use gamma."
        else:
            meaning = "Remove it, or use censored() if values at the limit stand for those beyond it."
        return (
            f"truncated({end}={code}) excludes nothing, since a {self.family.name} is {support.description}. {meaning}"
        )
