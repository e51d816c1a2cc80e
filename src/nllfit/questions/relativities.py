"""A rating table: a base value, and what each level or value of each term does to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nllfit.errors import InputError, unknown
from nllfit.families.links import IDENTITY, LOG
from nllfit.fits import applying
from nllfit.fits.abilities import HasTerms
from nllfit.fits.quantities import check_level
from nllfit.fits.record import Record
from nllfit.formula.design import Design, Term
from nllfit.formula.frame import Frame, Variable, read_frame
from nllfit.formula.random_effects import RandomEffects
from nllfit.formula.terms import Factor, Product
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.questions.averages import index_of
from nllfit.questions.columns import GRID_POINTS, AskedRows, kept_rows, needed_variables
from nllfit.questions.groups import group_effects
from nllfit.questions.intervals import degrees_of, multiple
from nllfit.questions.term_tests import whole_terms
from nllfit.tables.columns import Labels, as_level
from nllfit.tables.table import Table

MOST_CELLS = 5_000
"""For one term, other than random effects."""
_MOST_WHOLE_NUMBERS = 120
"""A term of one whole number, such as an age, has a line for each of up to so many values."""
_QUANTILES = {1: GRID_POINTS, 2: 5}
"""Along a number with many values, by how many variables its term has. With more, it takes 3."""


class _Axis(NamedTuple):
    """The values at which one variable is tabulated."""

    values: Any
    """As a frame holds them."""
    names: list[Any]
    nearest: Ints
    """For each row of the data."""
    base: int


class _Lines(NamedTuple):
    """Of one term, on the link scale."""

    names: list[Any]
    effects: Floats
    errors: Floats
    degrees: Floats
    exposures: Floats


def relativities(record: Record, data: Any, of: str | None, weights: Any, level: float) -> pd.DataFrame:
    check_level(level)
    predictor, family = record.fit.predictor, record.family
    if not isinstance(predictor, HasTerms):
        raise InputError("Only an additive model has a rating table. For any other, use contrast with ratio=True.")
    if (of := family.labels[0] if of is None else of) not in family.labels:
        raise unknown("parameter", of, family.labels)
    rows = AskedRows.open([record], data, weights)
    frame = read_frame(rows.held("A rating table"), needed_variables(record), rows.weights)
    if not frame.n_rows:
        raise InputError("No row has all of the model's inputs and some weight, so there are no exposures.")
    linear_predictor = family.labels.index(of)
    parameter = family.parameters[owner := family.owners[linear_predictor]]
    tariff = _Tariff(record, predictor, frame, exposures(record, frame), {})
    parts = {}
    for name, term in whole_terms(record, predictor, owner).items():
        own = [(piece, at) for index, piece, at in term.pieces if index == linear_predictor]
        parts[name] = tariff.of_groups(of, own[0][0]) if isinstance(own[0][0], RandomEffects) else tariff.of_term(own)
    lines = [tariff.base(linear_predictor), *parts.values()]
    keys = [(term, name) for term, part in zip(["base", *parts], lines, strict=True) for name in part.names]
    effects, errors, degrees, shares = (np.concatenate([part[j] for part in lines]) for j in range(1, 5))

    margins = multiple(level, degrees) * errors
    scale = (
        LOG if parameter.link.name == LOG.name else IDENTITY
    )  # Off the log link, all the lines add up on the link's scale.
    estimates, lower, upper = (scale.inverse(effects + side * margins) for side in (0, -1, 1))
    columns = {"estimate": estimates, "std_error": errors * scale.slope(effects), "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"exposure": shares}, index_of(keys, ["term", "level"]))


def exposures(record: Record, frame: Frame) -> Floats:
    """Each row's weight, times its trials or count, and times the exponential of any offset under a log link."""
    return frame.weights * units(record, frame)


def units(record: Record, frame: Frame) -> Floats:
    """How many units of exposure one observation of each row stands for."""
    sizes, location = np.ones(frame.n_rows), record.family.parameters[0]
    read = {variable.code: variable for variable in frame.values if variable.kind == "numbers"}
    for role in ("trials", "mean_of"):
        if (code := record.response.parts.get(role)) in read:
            sizes = sizes * frame.vector(read[code])
    if location.link.name == LOG.name and (side := applying.formula_sides(record).get(location.name)):
        for code in side.offsets:
            sizes = sizes * np.exp(frame.vector(read[code]))
    return sizes


@dataclass(frozen=True)
class _Tariff:
    record: Record
    predictor: HasTerms
    frame: Frame
    exposures: Floats
    at_base: dict[int, float]
    """What each coefficient multiplies at the base, where that is not 0. It grows as terms are tabulated."""

    def of_term(self, pieces: list[tuple[Term, slice]]) -> _Lines:
        design = Design(tuple(piece for piece, _ in pieces))
        places = np.concatenate([np.arange(at.start, at.stop) for _, at in pieces])
        variables = list(dict.fromkeys(design.variables))
        axes = [self._axis(variable, design, _QUANTILES.get(len(variables), 3)) for variable in variables]
        shape = [len(axis.names) for axis in axes]
        if (count := prod(shape)) > MOST_CELLS:
            raise InputError(f"A term has {count:,} combinations of values. A rating table takes {MOST_CELLS:,}.")
        cells = np.unravel_index(np.arange(count), shape)
        values = {variable: axis.values[cell] for variable, axis, cell in zip(variables, axes, cells, strict=True)}
        columns = design.build(Frame(Table([], [].__getitem__, count), values)).dense(np.arange(len(places)))
        base = columns[np.ravel_multi_index([axis.base for axis in axes], shape)]
        self.at_base.update((int(place), x) for place, x in zip(places, base, strict=True) if x)
        names = [[axis.names[place] for place in cell] for axis, cell in zip(axes, cells, strict=True)]
        nearest = np.ravel_multi_index([axis.nearest for axis in axes], shape)
        return _Lines(
            names[0] if len(names) == 1 else [", ".join(map(str, line)) for line in zip(*names, strict=True)],
            *self._effects(columns - base, places),
            np.bincount(nearest, self.exposures, count).astype(float),
        )

    def of_groups(self, label: str, term: RandomEffects) -> _Lines:
        """Against the average group, which the base stands for."""
        own = [each for each in group_effects(self.record) if each.parameter == label and each.term is term]
        levels, count = term.grouping.level_names, len(term.grouping)
        names = [name + f", {effect}" * (effect != "Intercept") for effect in term.effect_names for name in levels]
        shares = np.bincount(term.grouping.codes(self.frame), self.exposures, count + 1)[:count]
        estimates, errors = np.hstack([(each.estimates, each.errors) for each in own])
        return _Lines(
            names, estimates, errors, np.full(len(names), max(count - 1, 1)), np.tile(shares, len(term.effect_names))
        )

    def base(self, linear_predictor: int) -> _Lines:
        """With every term tabulated so far at its base, and no offset."""
        terms = self.predictor.terms()
        intercept = {at.start: 1.0 for index, term, at in terms if index == linear_predictor and term == Product()}
        entries = intercept | self.at_base
        columns, places = np.array([list(entries.values())]), np.array(list(entries), np.intp)
        return _Lines([""], *self._effects(columns, places), np.array([self.exposures.sum()]))

    def _effects(self, columns: Floats, places: Ints) -> tuple[Floats, Floats, Floats]:
        variances = np.einsum("ij,ij->i", columns @ self.predictor.coefficient_covariance.among(places), columns)
        degrees = degrees_of(self.record, columns, np.inf, places)
        return columns @ self.predictor.estimates[places], np.sqrt(np.maximum(variances, 0)), degrees

    def _axis(self, variable: Variable, design: Design, quantiles: int) -> _Axis:
        if factor := next((factor for factor in _factors(design) if factor.variable == variable), None):
            levels = list(factor.levels)
            reference = applying.reference_levels(self.record).get(str(variable), levels[0])
            if variable.kind == "labels":
                return _Axis(
                    Labels(np.arange(len(levels)), levels), levels, factor.codes(self.frame), levels.index(reference)
                )
            codes = factor.codes(self.frame)  # Bands of a number. A row in each stands for it.
            seen, rows, nearest = np.unique(codes, return_index=True, return_inverse=True)
            names = [levels[code] for code in seen]
            return _Axis(
                self.frame[variable][rows], names, nearest, names.index(reference) if reference in names else 0
            )
        x = self.frame.vector(variable)
        grid = np.unique(x)
        weighted = {"weights": self.exposures, "method": "inverted_cdf"}
        base = 0.0 if np.isin(grid, (0, 1)).all() else np.quantile(x, 0.5, **weighted)  # type: ignore[call-overload]
        is_listed = quantiles == _QUANTILES[1] and not (grid % 1).any()
        if len(grid) > (_MOST_WHOLE_NUMBERS if is_listed else quantiles):
            grid = np.r_[grid[[0, -1]], np.quantile(x, np.linspace(0, 1, quantiles), **weighted)]  # type: ignore[call-overload]
        grid = np.union1d(grid, [base])
        nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, x)
        return _Axis(grid, self._names(variable, grid), nearest, int(np.searchsorted(grid, base)))

    def _names(self, variable: Variable, grid: Floats) -> list[Any]:
        """A value of log(x) is named by its x. An indicator, and what reads several columns, is named by itself."""
        table, x = kept_rows(self.frame.table, self.frame), self.frame.vector(variable)
        if len(variable.columns) != 1 or table.is_factor(variable.columns[0]) or np.isin(grid, (0, 1)).all():
            return [as_level(value) for value in grid]
        rows = np.flatnonzero(np.isin(x, grid))
        return list(map(as_level, pd.Series(table.take(rows).column(variable.columns[0])).groupby(x[rows]).min()))


def _factors(design: Design) -> Iterator[Factor]:
    for term in design.terms:
        parts = term.parts if isinstance(term, Product) else [getattr(term, "by", None)]
        yield from (part for part in parts if isinstance(part, Factor))
