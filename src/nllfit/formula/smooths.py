"""Smooth curves and surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from nllfit.errors import InputError
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Frames
from nllfit.formula.parser import Atom
from nllfit.formula.pieces import Array, Coded, Sparse, cross, csr, for_products
from nllfit.formula.splines import Spline, make_spline, place_knots
from nllfit.formula.terms import Factor
from nllfit.plumbing.schema import stored

DEFAULT_SIZES = {1: 20, 2: 8, 3: 5}
"""The basis functions along each input, by the number of inputs."""
MOST_FUNCTIONS = 1000


@stored("formula.smooth", "name inputs splines by level means holds_edges")
@dataclass(frozen=True)
class Smooth:
    """The tensor product of one spline for each input, perhaps times a number or for one level of a factor."""

    name: str
    inputs: tuple[Variable, ...]
    splines: tuple[Spline, ...]
    by: Variable | Factor | None = None
    level: int = 0
    means: Array | None = None
    """Each function's mean over the data. Subtracting it leaves the overall height to the intercept."""
    holds_edges: bool = False
    """Whether it stays level beyond its data, as a spread must lest it collapse. Otherwise it goes straight on."""

    @property
    def variables(self) -> list[Variable]:
        by = self.by.variable if isinstance(self.by, Factor) else self.by
        return [*self.inputs, by] if by else list(self.inputs)

    @property
    def width(self) -> int:
        return len(self.penalties[0])

    @property
    def labels(self) -> list[str]:
        return [self.name] * self.width

    @property
    def penalties(self) -> list[Array]:
        """The diagonal of the penalty on roughness along each input."""
        grids = np.meshgrid(*(spline.roughness for spline in self.splines), indexing="ij")
        return [grid.ravel()[int(self.means is not None) :] for grid in grids]

    def multiplier(self, frame: Frame) -> Array | None:
        if isinstance(self.by, Factor):
            return (self.by.codes(frame) == self.level).astype(float)
        return None if self.by is None else frame.vector(self.by)

    def build(self, frame: Frame) -> Sparse:
        rows, powers = self.splines[0].locate(frame.vector(self.inputs[0]), self.holds_edges)
        for variable, spline in zip(self.inputs[1:], self.splines[1:], strict=True):
            more_rows, more_powers = spline.locate(frame.vector(variable), self.holds_edges)
            shape = frame.n_rows, 4 * rows.shape[1]
            rows = (rows[:, :, None] * len(spline.table) + more_rows[:, None, :]).reshape(shape)
            powers = (powers[:, :, None] * more_powers[:, None, :]).reshape(shape)
        counts = np.full(frame.n_rows + 1, rows.shape[1])
        if (multiplier := self.multiplier(frame)) is not None:
            present = multiplier != 0
            rows, powers = rows[present], powers[present] * multiplier[present, None]
            counts[1:] *= present
        table = reduce(np.kron, (spline.table for spline in self.splines))
        if self.means is not None:
            table = table[:, 1:] - table[:, :1] * self.means[1:]
        matrix = csr(powers.ravel(), rows.ravel(), np.cumsum(counts) - counts[0], len(table))
        return Sparse(matrix, table, is_cubic=len(self.inputs) == 1 and self.by is None)

    def extrapolation_errors(self, frame: Frame, variances: Array, coefficients: Array) -> Array | None:
        """The standard error of what it may do beyond its data, if any row lies there. `variances` are the 1 / λ."""
        beyond = [spline.wandering(frame.vector(v)) for v, spline in zip(self.inputs, self.splines, strict=True)]
        if not any(part.any() for part in beyond):
            return None
        multiplier = self.multiplier(frame)
        squares = (variances @ np.array(beyond)) * (1 if multiplier is None else multiplier**2)
        if self.holds_edges:  # It might as well have gone straight on.
            straight = replace(self, holds_edges=False).build(frame).times(coefficients)
            squares += (straight - self.build(frame).times(coefficients)) ** 2
        return np.sqrt(squares)


def learn_smooths(frames: Frames, atom: Atom, by: Variable | Factor | None, holds_edges: bool) -> list[Smooth]:
    """The smooth that `s` or `te` asks for, or one for each level of its factor."""
    inputs = tuple(map(Variable, atom.inputs))
    sizes = _for_each_input(atom, "k", DEFAULT_SIZES[len(inputs)])
    periods = _for_each_input(atom, "period", None)
    if any(type(size) is not int or size < 3 for size in sizes) or np.prod(sizes, dtype=float) > MOST_FUNCTIONS:
        raise InputError(
            f"k in {atom.name} must be a whole number, at least 3, and give at most {MOST_FUNCTIONS} functions."
        )
    if any(period is not None and not (type(period) in (int, float) and 0 < period < 1e300) for period in periods):
        raise InputError(f"The period in {atom.name} must be a number above 0.")
    splines = tuple(_learn_spline(frames, atom, *each) for each in zip(inputs, sizes, periods, strict=True))
    if isinstance(by, Variable):
        return [Smooth(atom.name, inputs, splines, by, holds_edges=holds_edges)]
    names = [f"{atom.name}[{level}]" for level in by.levels] if by else [atom.name]
    smooths = [Smooth(name, inputs, splines, by, level, holds_edges=holds_edges) for level, name in enumerate(names)]
    found = frames.blocks.total(partial(_survey, Smooth(atom.name, inputs, splines), by), _merge)
    # A group whose rows share one value of an input has a height, but no curve.
    return [
        replace(smooth, means=sums / sums[0])
        for smooth, (sums, low, high) in zip(smooths, zip(*found, strict=True), strict=True)
        if by is None or (low < high).all()
    ]


def _survey(whole: Smooth, by: Factor | None, frame: Frame) -> tuple[Array, Array, Array]:
    """For each level, the sum of each function, and the least and greatest of each input."""
    piece, weights = whole.build(frame), np.ascontiguousarray(frame.weights)
    inputs = np.column_stack([frame.vector(variable) for variable in whole.inputs])
    if by is None:
        return piece.transposed_times(weights)[None], inputs.min(axis=0)[None], inputs.max(axis=0)[None]
    codes, (low, high) = (
        by.codes(frame),
        np.multiply.outer([np.inf, -np.inf], np.ones((len(by.levels), inputs.shape[1]))),
    )
    np.minimum.at(low, codes, inputs)
    np.maximum.at(high, codes, inputs)
    return cross(Coded(codes, len(by.levels)), weights, for_products(piece)), low, high


def _merge(total: tuple[Array, ...], more: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    return total[0] + more[0], np.minimum(total[1], more[1]), np.maximum(total[2], more[2])


def build_by_level(smooths: Sequence[Smooth], frame: Frame) -> list[Coded]:
    """The curves of one factor's levels, as one piece for each function. They are then diagonal blocks of a Hessian."""
    first = smooths[0]
    assert isinstance(first.by, Factor)
    places = np.full(len(first.by.levels), len(smooths))
    places[[smooth.level for smooth in smooths]] = np.arange(len(smooths))
    codes, functions = first.by.codes(frame, places), replace(first, by=None, means=None).build(frame).dense().T
    means = np.array([smooth.means for smooth in smooths]).take(codes, axis=0, mode="clip").T
    return [Coded(codes, len(smooths), entries, first.name) for entries in functions[1:] - functions[0] * means[1:]]


def _for_each_input(atom: Atom, option: str, default: Any) -> list[Any]:
    value = atom.options.get(option, default)
    values = list(value) if isinstance(value, list | tuple) else [value] * len(atom.inputs)
    if len(values) != len(atom.inputs):
        raise InputError(f"{option} in {atom.name} needs one value, or one for each input.")
    return values


def _learn_spline(frames: Frames, atom: Atom, variable: Variable, size: int, period: float | None) -> Spline:
    if period:
        return make_spline(np.linspace(0, period, size + 1), float(period))
    values = frames.distinct(variable)
    # Values that differ only by rounding, such as 0.3 and 0.1 + 0.2, must not become separate knots.
    values = values[np.r_[True, np.diff(values) > 1e-13 * np.abs(values[1:])]]
    if len(values) < 2:
        raise InputError(f"{str(variable)!r} is always {values[0]:g}, so {atom.name} has no curve to fit. Remove it.")
    return make_spline(place_knots(values, size))
