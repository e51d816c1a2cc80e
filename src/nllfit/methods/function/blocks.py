"""Rows of a curve, as the engine sees them: near any point, a linear model whose matrix is the Jacobian."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nllfit.engine.blocks import Block
from nllfit.engine.layout import Layout
from nllfit.families.likelihood import Derivatives, Easing
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import Dense
from nllfit.methods.function.curve import Curve
from nllfit.methods.function.inputs import Inputs
from nllfit.methods.function.unknowns import Unknowns
from nllfit.plumbing.arrays import Floats, RowIndex


@dataclass
class _Tangent:
    x: Floats
    eta: Floats
    jacobian: list[Matrix]
    derivatives: dict[Easing, Derivatives] = field(default_factory=dict)


@dataclass(kw_only=True)
class CurveBlock(Block):
    """Its coefficients are the unbounded x of `Unknowns`."""

    curve: Curve
    unknowns: Unknowns
    inputs: Inputs
    _tangents: deque[_Tangent] = field(init=False, default_factory=lambda: deque(maxlen=2))
    """At the latest points: where a search stands, and where it last tried."""

    @staticmethod
    def joined(parts: Sequence[Block]) -> Block:
        (whole,) = parts  # A function's rows are read as one table.
        return whole

    def __getitem__(self, rows: RowIndex) -> "CurveBlock":
        clusters = None if self.clusters is None else self.clusters[rows]
        return replace(self, observed=self.observed[rows], inputs=self.inputs[rows], clusters=clusters)

    def split(self) -> list[Block]:
        return [self[rows] for rows in self.inputs.split(self.curve.block_rows)]

    def linear_predictors(self, layout: Layout, x: Floats) -> Floats:
        if self._is_at_hand(x):
            return self._tangent(x).eta
        return self.curve.raw(self.unknowns.to_values(x)[0], self.inputs)

    def jacobian(self, x: Floats) -> list[Matrix]:
        return self._tangent(x).jacobian

    def derivatives(self, layout: Layout, x: Floats, easing: Easing, second: bool = True) -> Derivatives:
        found = self._tangent(x).derivatives if self._is_at_hand(x) else {}
        if easing not in found:
            found[easing] = super().derivatives(layout, x, easing)
        return found[easing]

    def pull_back(self, layout: Layout, x: Floats, lines: Floats) -> Floats:
        return super().pull_back(layout, x, lines) if self._is_at_hand(x) else self.pull_back_once(x, lines)

    def pull_back_once(self, x: Floats, lines: Floats) -> Floats:
        """At a point whose Jacobian is not worth keeping."""
        values, slopes = self.unknowns.to_values(x)
        return np.where(self.unknowns.free, slopes * self.curve.pull_back(values, self.inputs, lines), 0)

    def _is_at_hand(self, x: Floats) -> bool:
        return self.curve.has_few_values or any(tangent.x is x for tangent in self._tangents)

    def _tangent(self, x: Floats) -> _Tangent:
        if (tangent := next((tangent for tangent in self._tangents if tangent.x is x), None)) is None:
            values, slopes = self.unknowns.to_values(x)
            eta, parts = self.curve.jacobian(values, self.inputs)
            tangent = _Tangent(x, eta, [self._matrix(part, slopes) for part in parts])
        if not self._tangents or self._tangents[-1] is not tangent:
            self._tangents.append(tangent)
        return tangent

    def _matrix(self, part: Floats, slopes: Floats) -> Matrix:
        """From one linear predictor's derivatives in the values, of which a constant one has few."""
        is_constant = part.shape[1] < len(self)
        columns = np.flatnonzero(self.unknowns.free & (part[:, 0] != 0) if is_constant else self.unknowns.free)
        values = np.broadcast_to((part[columns] * slopes[columns, None]).T, (len(self), len(columns)))
        return Matrix(len(self), len(slopes), [Dense(values)] * bool(len(columns)), [columns] * bool(len(columns)))
