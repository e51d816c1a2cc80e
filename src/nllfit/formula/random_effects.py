"""Random effects: for each level of a grouping, its own coefficients on a few columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nllfit.errors import InputError
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Frames
from nllfit.formula.pieces import Coded
from nllfit.formula.terms import Product
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.plumbing.schema import stored
from nllfit.tables.columns import Level

MOST_EFFECTS = 20
"""For each level, in one term. Their covariance has half the square of this many numbers to estimate."""
_COLLINEAR = 1e-7
"""The share of a column's norm that earlier ones must leave."""


@stored("formula.grouping_factor", "variable levels")
@dataclass(frozen=True)
class GroupingFactor:
    variable: Variable
    levels: list[Level]

    def codes(self, frame: Frame) -> Ints:
        """-1 for a level that the fit never saw, and in every row if the column is absent."""
        if self.variable not in frame.values:
            return np.full(frame.n_rows, -1)
        return frame[self.variable].positions(self.levels).take(frame[self.variable].codes)


@stored("formula.grouping", "factors combinations")
@dataclass(frozen=True, eq=False)
class Grouping:
    """The levels of one factor, or the combinations of several that occur."""

    factors: tuple[GroupingFactor, ...]
    combinations: Ints | None = None
    """Sorted, as flat indices into the table of all possible ones."""

    @property
    def name(self) -> str:
        return ":".join(str(factor.variable) for factor in self.factors)

    def __len__(self) -> int:
        return len(self.factors[0].levels if self.combinations is None else self.combinations)

    @property
    def level_names(self) -> list[str]:
        codes = np.unravel_index(np.arange(len(self)) if self.combinations is None else self.combinations, self._shape)
        names = [[str(factor.levels[code]) for code in own] for factor, own in zip(self.factors, codes, strict=True)]
        return list(map(":".join, zip(*names, strict=True)))

    def codes(self, frame: Frame) -> Ints:
        """A level that the fit never saw has the code `len(self)`."""
        flat = self.flat_indices(frame)
        if self.combinations is None:
            return np.where(flat < 0, len(self), flat)
        places = np.searchsorted(self.combinations, flat)
        return np.where(self.combinations.take(places, mode="clip") == flat, places, len(self))

    def flat_indices(self, frame: Frame) -> Ints:
        codes = [factor.codes(frame) for factor in self.factors]
        if len(codes) == 1:
            return codes[0]
        return np.where(np.min(codes, axis=0) < 0, -1, np.ravel_multi_index(codes, self._shape, mode="clip"))

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(len(factor.levels) for factor in self.factors)


@stored("formula.random_effects", "name grouping effects basis")
@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Its coefficients run through the levels for the first effect, then for the second, and so on."""

    name: str
    grouping: Grouping
    effects: tuple[Product, ...]
    basis: Floats
    """Takes its coefficients to the effects as the user wrote them. It makes the columns orthonormal over the data."""

    @property
    def variables(self) -> list[Variable]:
        of_effects = [variable for effect in self.effects for variable in effect.variables]
        return [*of_effects, *(factor.variable for factor in self.grouping.factors)]

    @cached_property
    def effect_names(self) -> list[str]:
        return [label for effect in self.effects for label in effect.labels]

    @property
    def width(self) -> int:
        return len(self.basis) * len(self.grouping)

    @property
    def labels(self) -> list[str]:
        return [self.name] * self.width

    @property
    def penalties(self) -> list[Floats]:
        """Those of independent effects, each with its own variance, which is where a fit starts."""
        return list(np.eye(len(self.basis)).repeat(len(self.grouping), axis=1))

    def columns(self, frame: Frame) -> Floats:
        """(rows, effects): what each of a level's coefficients multiplies."""
        return np.hstack([effect.build(frame).dense() for effect in self.effects]) @ self.basis

    def build(self, frame: Frame) -> list[Coded]:
        codes, count, name = self.grouping.codes(frame), len(self.grouping), self.grouping.name
        if self.effect_names == ["Intercept"]:
            return [Coded(codes, count, None, name)]
        return [Coded(codes, count, np.ascontiguousarray(column), name) for column in self.columns(frame).T]


def learn_random_effects(
    frames: Frames, name: str, variables: list[Variable], effects: tuple[Product, ...]
) -> RandomEffects:
    grouping = Grouping(tuple(GroupingFactor(variable, frames.levels(variable)) for variable in variables))
    if len(variables) > 1:
        if np.prod([len(factor.levels) for factor in grouping.factors], dtype=float) >= 2.0**62:
            raise InputError(f"{grouping.name} has too many possible levels. Add a column that names each group.")
        seen = frames.blocks.total(lambda frame: np.unique(grouping.flat_indices(frame)), np.union1d)
        grouping = replace(grouping, combinations=seen)
    count = sum(effect.width for effect in effects)
    if not 0 < count <= MOST_EFFECTS:
        raise InputError(f"{name} has {count} effects for each level. It needs from 1 to {MOST_EFFECTS}.")
    plain = RandomEffects(name, grouping, effects, np.eye(count))
    if plain.effect_names == ["Intercept"]:
        return plain
    merged = frames.blocks.total(
        lambda frame: np.linalg.qr(plain.columns(frame) * np.sqrt(frame.weights)[:, None], mode="r"),
        lambda top, bottom: np.linalg.qr(np.vstack([top, bottom]), mode="r"),
    )
    triangle: Floats = np.asarray(merged)
    norms = np.linalg.norm(triangle, axis=0)
    if len(triangle) < count or not (np.abs(triangle.diagonal()) > _COLLINEAR * norms).all():
        raise InputError(f"The effects in {name} are constant or repeat each other. Remove one.")
    triangle = triangle * np.sign(triangle.diagonal())[:, None] / np.sqrt(frames.census.weight)
    return replace(plain, basis=np.linalg.inv(triangle))
