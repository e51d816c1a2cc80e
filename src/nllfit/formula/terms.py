"""Linear terms: what each has learned from the data, and how it makes its columns for any rows."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from nllfit.errors import InputError, nearest
from nllfit.formula.expressions import column_name
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Frames
from nllfit.formula.pieces import Array, Coded, Dense, Piece, Sparse, row_product
from nllfit.plumbing.schema import stored
from nllfit.tables.columns import Labels, Level

MOST_DEGREE = 20


@stored("formula.numeric", "name variable matrix_width")
@dataclass(frozen=True)
class Numeric:
    """A column as it is, or a matrix."""

    name: str
    variable: Variable
    matrix_width: int | None = None

    @property
    def labels(self) -> list[str]:
        return [self.name] if self.matrix_width is None else [f"{self.name}[{j}]" for j in range(self.matrix_width)]

    def build(self, frame: Frame) -> Piece:
        values = frame[self.variable]
        width, expected = values.shape[1] if values.ndim == 2 else 1, len(self.labels)
        if width != expected:
            raise InputError(f"{self.name!r} has {width} column(s), but it had {expected} when the model was fitted.")
        if sparse.issparse(values):
            return Sparse(values)
        if values.ndim == 2:
            return Dense(values, shared=True)
        return Dense(values[:, None], is_column=column_name(self.variable.code) is not None)


@stored("formula.polynomial", "variable labels shifts carries norms constant")
@dataclass(frozen=True)
class Polynomial:
    """Columns from the recurrence pₖ₊₁ = ((x - shiftₖ) pₖ - carryₖ pₖ₋₁) / normₖ, with p₀ = 1."""

    variable: Variable
    labels: list[str]
    shifts: list[float]
    carries: list[float]
    norms: list[float]
    constant: float = 1.0

    def columns(self, frame: Frame) -> list[Array]:
        x = frame.vector(self.variable)
        columns = [np.zeros(len(x)), np.full(len(x), self.constant)]
        for shift, carry, norm in zip(self.shifts, self.carries, self.norms, strict=True):
            columns.append(((x - shift) * columns[-1] - carry * columns[-2]) / norm)
        return columns[1:]

    def build(self, frame: Frame) -> Piece:
        return Dense(np.array(self.columns(frame)[1:]).T)


@stored("formula.factor", "name variable levels reference")
@dataclass(frozen=True)
class Factor:
    name: str
    variable: Variable
    levels: list[Level]
    reference: int | None = None
    """The level that has no column, if other terms already span the constant."""

    @property
    def labels(self) -> list[str]:
        mark = "" if self.reference is None else "T."
        return [f"{self.name}[{mark}{level}]" for code, level in enumerate(self.levels) if code != self.reference]

    def codes(self, frame: Frame, recode: Array | None = None) -> Array:
        """Each row's place among the levels, passed through `recode` if that is given."""
        labels: Labels = frame[self.variable]
        places = labels.positions(self.levels)
        if (places < 0).any() and not (seen := places[labels.codes] >= 0).all():
            hint = nearest(labels.levels[labels.codes[seen.argmin()]], self.levels)
            frame.require(seen, self.variable, f"the model was fitted without that level. {hint.rstrip('.')}")
        return (places if recode is None else recode[places]).take(labels.codes)

    def build(self, frame: Frame) -> Coded:
        count = len(self.levels)
        if self.reference is None:
            return Coded(self.codes(frame), count)
        return Coded(self.codes(frame, np.insert(np.arange(count - 1), self.reference, count - 1)), count - 1)


@stored("formula.product", "parts")
@dataclass(frozen=True)
class Product:
    """A linear term: the product of some numbers and factors. The product of none is the intercept."""

    parts: tuple[Numeric | Polynomial | Factor, ...] = ()

    @property
    def variables(self) -> list[Variable]:
        return [part.variable for part in self.parts]

    @property
    def width(self) -> int:
        return int(np.prod([len(part.labels) for part in self.parts], dtype=float))

    @property
    def labels(self) -> list[str]:
        combinations = product(*(part.labels for part in reversed(self.parts)))
        return [":".join(reversed(combination)) or "Intercept" for combination in combinations]

    def build(self, frame: Frame) -> Piece:
        if not self.parts:
            return Dense(np.broadcast_to(1.0, (frame.n_rows, 1)))
        return reduce(row_product, (part.build(frame) for part in self.parts))


def learn_polynomial(frames: Frames, variable: Variable, name: str, degree: Any, raw: bool) -> Polynomial:
    """R's `poly`: columns that are orthonormal over the data, by Stieltjes' procedure."""
    if type(degree) is not int or not 1 <= degree <= MOST_DEGREE:
        raise InputError(f"The degree in {name} must be a whole number from 1 to {MOST_DEGREE}.")
    labels = [f"{name}[{power + (not raw)}]" for power in range(degree)]
    if raw:
        return Polynomial(variable, labels, [0.0] * degree, [0.0] * degree, [1.0] * degree)
    basis = Polynomial(variable, labels, [], [], [], frames.census.weight**-0.5)
    for _ in range(degree):
        basis.shifts.append(frames.blocks.total(lambda f: (f.weights * f[variable]) @ basis.columns(f)[-1] ** 2))
        basis.carries.append(basis.norms[-1] if basis.norms else 0.0)
        basis.norms.append(1.0)
        basis.norms[-1] = frames.blocks.total(lambda f: f.weights @ basis.columns(f)[-1] ** 2) ** 0.5
        if basis.norms[-1] <= max(1e-13 * abs(basis.shifts[0]), 1e-7 * basis.carries[-1]):
            raise InputError(f"{name} needs more than {degree} distinct values of {str(variable)!r}.")
    return basis


def learn_standardised(frames: Frames, variable: Variable, name: str, scale: bool) -> Polynomial:
    """`center` and `scale`, which keep the training data's mean and standard deviation."""
    line = learn_polynomial(frames, variable, name, 1, raw=False)
    spread = line.norms[0] / np.sqrt(1 - line.constant**2) if line.constant < 1 else line.norms[0]
    return Polynomial(variable, [name], line.shifts, [0.0], [float(spread) if scale else 1.0])
