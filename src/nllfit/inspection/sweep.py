"""The likelihood as one number varies, with the others held or refitted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from scipy import special

from nllfit.engine.blocks import Block
from nllfit.engine.layout import Layout
from nllfit.errors import ConvergenceError, InputError, unknown
from nllfit.families.distribution import Distribution
from nllfit.families.likelihood import BLOCK_ROWS
from nllfit.families.support import REAL, Support
from nllfit.fits.abilities import HasTerms
from nllfit.fits.applying import check_level, read_labelled
from nllfit.fits.record import Record
from nllfit.methods.function.blocks import CurveBlock
from nllfit.methods.function.curve import Curve, Jacobian
from nllfit.methods.function.inputs import Inputs, Source, read_inputs
from nllfit.methods.function.objective import CurveObjective
from nllfit.methods.function.solver import newton
from nllfit.methods.function.unknowns import Unknowns
from nllfit.plumbing.arrays import Bools, Floats
from nllfit.scores import likelihood as scores

_MOST_AT_ONCE = 500_000
"""Rows times values."""


@runtime_checkable
class _HasValues(Protocol):
    """A predictor that is a curve in some named values."""

    curve: Curve
    unknowns: Unknowns
    sources: list[Source]
    estimates: Floats


def sweep(record: Record, data: Any, name: Any, values: Any, profile: bool) -> pd.DataFrame:
    swept = _Swept.of(record, data, name, profile)
    grid = swept.checked(values)
    with np.errstate(all="ignore"):
        points = swept.forward(grid)
        if profile:
            refits = _Profile(swept)
            # Each fit starts from its neighbour's, going outwards from the estimate.
            for point in sorted(points, key=lambda point: abs(point - swept.values[swept.j])):
                refits.loss(point)
            nll, sse = np.hstack([swept.losses(refits.found[point][1], np.array([point])) for point in points])
        else:
            nll, sse = swept.losses(swept.values, points)
        is_relative = 700 < abs(nll.min()) < np.inf
        likelihood = np.exp((nll.min() if is_relative else 0) - nll)
    table = pd.DataFrame({"value": grid, "likelihood": likelihood, "nll": nll, "sse": sse})
    table.attrs = {"name": name if isinstance(name, str) else ": ".join(name), "relative": bool(is_relative)}
    return table


def profile_interval(record: Record, data: Any, name: Any, level: float) -> tuple[float, float]:
    from scipy.optimize import brentq

    check_level(level)
    swept, z = _Swept.of(record, data, name, True), special.ndtri((1 + level) / 2)
    with np.errstate(all="ignore"):
        refits = _Profile(swept)
        least, centre, error = refits.optimum()

        def value_at(x: float) -> float:
            return swept.unknowns.to_values(np.full(len(swept.values), x))[0][swept.j]

        def excess(x: float) -> float:
            return np.sqrt(np.clip(2 * (refits.loss(value_at(x)) - least), 0, 1e6)) - z

        def end(side: int) -> float:
            inside = centre
            for trial in centre + side * z * error * 0.6 * 2.0 ** np.arange(24):
                if excess(trial) > 0:
                    return value_at(brentq(excess, inside, trial, xtol=1e-7 * error))
                if swept.unknowns.bounded[swept.j] and abs(trial - centre) > 30:
                    break
                inside = trial
            return (swept.unknowns.lower if side < 0 else swept.unknowns.upper)[swept.j]

        lower, upper = sorted(float(swept.inverse(np.float64(end(side)))) for side in (-1, 1))
    return lower, upper


@dataclass
class _Swept:
    """A model as a curve on some rows, and which of its values varies."""

    curve: Curve
    unknowns: Unknowns
    values: Floats
    j: int
    rows: Block
    inputs: Inputs
    domain: Support = REAL
    forward: Callable[[Floats | np.float64], Floats] = np.asarray
    inverse: Callable[[Floats | np.float64], Floats] = np.asarray
    """With `forward`, the link between what the user varies and the value."""

    @staticmethod
    def of(record: Record, data: Any, name: Any, profile: bool) -> "_Swept":
        predictor = record.fit.predictor
        if not isinstance(predictor, _HasValues | HasTerms):
            raise InputError(f"Only a Function or an additive model has numbers to sweep, and this is {record.method}.")
        family, frame, observed = read_labelled(record, data)
        if not frame.n_rows:
            raise InputError("There are no complete rows to compute a likelihood from.")
        if isinstance(predictor, HasTerms):
            matrices = {str(index): matrix for index, matrix in enumerate(predictor.matrices(frame))}
            return _coefficient(
                record, predictor, Block(family, [], observed), Inputs(frame.n_rows, matrices), name, profile
            )
        # A row of the coefficient table is named (parameter, value).
        unknowns, place = predictor.unknowns, predictor.unknowns.places(name[-1] if isinstance(name, tuple) else name)
        if place.size != 1:
            raise InputError(f"A sweep varies one number. Choose one, such as {unknowns.labels[place.flat[0]]!r}.")
        j, rows, inputs = place.item(), Block(family, [], observed), read_inputs(predictor.sources, frame)
        lower, upper = unknowns.lower[j], unknowns.upper[j]
        domain = Support(f"from {lower:g} to {upper:g}", lower, upper)
        return _Swept(predictor.curve, unknowns, predictor.estimates, j, rows, inputs, domain)

    def checked(self, values: Any) -> Floats:
        try:
            grid = np.atleast_1d(np.asarray(values, dtype=float))
        except (TypeError, ValueError):
            grid = np.zeros(0)
        if grid.ndim != 1 or not grid.size or not np.isfinite(grid).all():
            raise InputError("The values of a sweep are a list of finite numbers, such as np.linspace(0, 1, 101).")
        if (outside := (grid < self.domain.lower) | (grid > self.domain.upper)).any():
            raise InputError(f"The swept value must be {self.domain.description}, not {grid[outside][0]:g}.")
        return grid

    def losses(self, values: Floats, grid: Floats) -> Floats:
        """The NLL and the sum of squares, (2, grid), with the other values held."""
        totals = np.zeros((2, len(grid)))
        for rows in self.inputs.split(self.curve.block_rows):
            block = self.rows[rows]
            step = _MOST_AT_ONCE // len(block)
            for at in (slice(first, first + step) for first in range(0, len(grid), step)):
                raws = self.curve.sweep(values, self.j, grid[at], self.inputs[rows])
                totals[:, at] += (
                    _row_losses(block, np.concatenate(raws, axis=1).T).reshape(2, len(raws), -1).sum(axis=2)
                )
        return totals


def _row_losses(block: Block, raw: Floats) -> Floats:
    """The weighted NLL and squared error, for raw values (rows, k) in which the block's rows come again and again."""
    family, observed = block.family, block.observed[np.arange(len(raw)) % len(block)]
    distribution = Distribution(family, family.linked(raw) | observed.given)
    losses = scores.nll(distribution, observed)
    for parameter, at in family.layout():
        if not parameter.domain.covers(parameter.link.range):
            losses[~parameter.domain.contains(parameter.link.inverse(raw[:, at])).all(axis=1)] = np.inf
    errors = np.full(len(raw), np.nan)
    if not observed.censored and (family.is_binary or not family.has_classes):
        errors = observed.y / observed.given.get("count", 1) - distribution.mean()
    return observed.weights * np.array([np.where(np.isnan(losses), np.inf, losses), errors**2])


class _Profile:
    """Fits with one value held. Each starts from the nearest so far."""

    def __init__(self, swept: _Swept) -> None:
        self.swept, self.is_swept = swept, np.arange(len(swept.values)) == swept.j
        family, observed = swept.rows.family, swept.rows.observed
        block = CurveBlock(family, [], observed, curve=swept.curve, unknowns=swept.unknowns, inputs=swept.inputs)
        self.whole = CurveObjective.of(block, 0)
        self.found: dict[float, tuple[float, Floats]] = {}

    def _fit(self, values: Floats, free: Bools) -> tuple[float, Floats]:
        unknowns, whole = self.swept.unknowns, self.whole.holding(~free)
        x = unknowns.to_x(values)
        if free.any() and np.isfinite(whole.value(x)):
            solution = newton(whole, x)
            if solution.outcome == "failed":
                raise ConvergenceError(f"The profile found no optimum at {self.swept.inverse(values[self.swept.j]):g}.")
            x = solution.x
        return whole.eased(rounding=0.0).value(x), np.where(free, unknowns.to_values(x)[0], values)

    def loss(self, value: float) -> float:
        """With any priors, and without the terms that hold no parameter."""
        starts = [self.swept.values, *(values for loss, values in self.found.values() if loss < np.inf)]
        nearest = min(starts, key=lambda values: abs(values[self.swept.j] - value))
        self.found[value] = self._fit(np.where(self.is_swept, value, nearest), self.whole.free & ~self.is_swept)
        return self.found[value][0]

    def optimum(self) -> tuple[float, float, float]:
        """The least loss on these rows, where the swept value's x then is, and roughly its standard error."""
        if not self.whole.free[self.swept.j]:
            raise InputError("That value was not fitted, so it has no interval.")
        least, self.swept.values = self._fit(self.swept.values, self.whole.free)
        x = self.swept.unknowns.to_x(self.swept.values)
        if (hessian := self.whole.using("positive").at(x, True).hessian) is None:
            raise InputError("These rows are impossible under the model. Give the rows that it was fitted to.")
        error = np.sqrt(hessian.factor(self.whole.free).inverse.diagonal[self.swept.j])
        return least, x[self.swept.j], min(error, 3 * self.whole.scales(x)[self.swept.j])


@dataclass
class _LinearCurve:
    """An additive model as a curve. Its columns are design matrices."""

    layout: Layout
    block_rows: int
    has_few_values: bool = False

    def raw(self, values: Floats, inputs: Inputs) -> Floats:
        return self.layout.linear_predictors(list(inputs.columns.values()), values)

    def jacobian(self, values: Floats, inputs: Inputs) -> tuple[Floats, Jacobian]:
        changes = self.layout.changes(list(inputs.columns.values()), np.eye(len(values)))
        return self.raw(values, inputs), list(changes.transpose(0, 2, 1))

    def pull_back(self, values: Floats, inputs: Inputs, lines: Floats) -> Floats:
        return self.layout.transposed_times(list(inputs.columns.values()), lines)

    def sweep(self, values: Floats, j: int, grid: Floats, inputs: Inputs) -> Floats:
        unit = 1.0 * (np.arange(len(values)) == j)
        column = self.layout.changes(list(inputs.columns.values()), unit)
        return self.raw(values * (1 - unit), inputs) + np.where(column == 0, 0, grid[:, None, None] * column)


def _coefficient(record: Record, predictor: HasTerms, rows: Block, inputs: Inputs, name: Any, profile: bool) -> _Swept:
    """A (parameter, term) varies on the link scale. A constant parameter, named alone, varies in its own units."""
    if profile and record.fit.log_evidence is not None:
        raise InputError("A profile cannot refit smooths, random intercepts or priors. Use profile=False.")
    family, designs, table = rows.family, predictor.designs, record.fit.tables["coefficients"]
    names = predictor.names(family)
    unknowns = Unknowns.unconstrained({"coefficients": (len(names),)})
    for row in np.flatnonzero(np.isnan(table.columns["estimate"])):
        unknowns.free[names.index((table.parameters[row], table.terms[row]))] = False
    curve = _LinearCurve(predictor.layout, BLOCK_ROWS if len(names) < 100 else 1024)
    for parameter, design in zip(family.parameters, designs, strict=True):
        if name == parameter.name and design.labels == ["Intercept"] and not (design.offsets or parameter.columns):
            link, j = parameter.link, names.index((name, "Intercept"))
            return _Swept(
                curve, unknowns, predictor.estimates, j, rows, inputs, parameter.domain, link.forward, link.inverse
            )
    key = (family.labels[0], name) if isinstance(name, str) and name not in family.labels else name
    if isinstance(key, str):
        raise InputError(f"{name} is not one number. Name a coefficient, as in {(name, 'Intercept')!r}.")
    if key not in names:
        known = zip(table.parameters, table.terms, strict=True)
        raise unknown("coefficient", name, [*known, *family.labels[1:]])
    return _Swept(curve, unknowns, predictor.estimates, names.index(key), rows, inputs)
