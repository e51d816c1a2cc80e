"""The loss of a curve on some rows: the family's derivatives in each row, chained with the curve's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Literal, NamedTuple

import numpy as np

from nllfit.families.base import Family
from nllfit.families.likelihood import Derivatives, Term, derivatives, pack, pairs
from nllfit.families.maths import Array
from nllfit.families.observed import Observed
from nllfit.methods.common.scales import negligible_gain, units_of
from nllfit.methods.function.curve import Curve, Jacobian, transposed_times
from nllfit.methods.function.inputs import Inputs
from nllfit.methods.function.unknowns import Unknowns
from nllfit.optimize.curvature import Curvature
from nllfit.optimize.newton import Point
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.progress import report

Hessian = Literal["exact", "linearised", "positive", "unweighted"]
"""The whole Hessian; that of the curve's tangent; a form of that which never curves down; or only the sum of JᵀJ."""

_REMEMBERED = 1_000_000
"""About how many entries of the Jacobian are kept, on which to judge the size of a step."""


@dataclass
class Block:
    family: Family
    inputs: Inputs
    observed: Observed
    _splits: dict[int, list["Block"]] = field(default_factory=dict)

    def __getitem__(self, rows: Array) -> "Block":
        return Block(self.family, self.inputs[rows], self.observed[rows])

    def __len__(self) -> int:
        return len(self.inputs)

    @cached_property
    def terms(self) -> list[Term]:
        return pack(self.family, self.observed)

    def split(self, most: int) -> list["Block"]:
        if most not in self._splits:
            self._splits[most] = [self[rows] for rows in self.inputs.split(most)]
        return self._splits[most]

    def drawn(self, rows: Array) -> "Block":
        """Some rows, weighted to stand for them all."""
        some = self[rows]
        some.observed.weights[:] *= len(self) / len(rows)
        return some


class Sums(NamedTuple):
    """Derivatives here are in the user's values."""

    nll: float
    """With the walls, and without the terms that hold no parameter."""
    wall: float
    gradient: Array
    hessian: Array = 0.0
    lines: tuple[Array, ...] = ()
    """For each block, the derivatives in its raw values."""
    moves: tuple[Array, ...] = ()
    """How far x moves some rows' raw values, (rows, x), in units of a large change."""


@dataclass
class Latest:
    """From the last pass that took a Hessian."""

    moves: tuple[Array, ...] = ()
    wall: float = 0.0


@dataclass
class Objective:
    """NLL + priors + tilt · x, for the unbounded x of `Unknowns`."""

    curve: Curve
    unknowns: Unknowns
    rows: Block
    free: Array
    walls: Array | None = None
    rounding: float = 0.0
    hessian: Hessian = "exact"
    tilt: Array = 0.0
    latest: Latest = field(default_factory=Latest)
    """Copies share it."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def blocks(self) -> list[Block]:
        return self.rows.split(self.curve.block_rows)

    @property
    def family(self) -> Family:
        return self.rows.family

    @cached_property
    def negligible(self) -> float:
        return negligible_gain(len(self), self.rows.observed.weights)

    def using(self, hessian: Hessian, free: Array | None = None) -> "Objective":
        return replace(self, hessian=hessian, free=self.free if free is None else free)

    def unrounded(self) -> "Objective":
        return replace(self, rounding=0.0)

    def sums(self, x: Array, with_curvature: bool) -> Sums:
        (values, slopes), curve = self.unknowns.to_values(x), self.curve
        every = 1 + len(self) * len(x) * len(self.family.labels) // _REMEMBERED

        def of_block(number: int) -> Sums:
            block = self.blocks[number]
            if not (with_curvature or curve.has_few_values):
                found = self._derivatives(curve.raw(values, block.inputs), block)
                return Sums(found.nll.sum(), found.wall, curve.pull_back(values, block.inputs, found.gradient))
            raw, jacobian = curve.jacobian(values, block.inputs)
            found = self._derivatives(raw, block)
            sums = Sums(found.nll.sum(), found.wall, transposed_times(jacobian, found.gradient))
            if not with_curvature:
                return sums
            if number % every == 0:
                units = units_of(block.family, found, block.observed.weights)
                sums = sums._replace(moves=tuple(p.T * (slopes / u) for p, u in zip(jacobian, units, strict=True)))
            lines = (found.gradient.copy(),) if self.hessian == "exact" else ()
            return sums._replace(hessian=self._products(jacobian, found, block), lines=lines)

        parts = map_threads(of_block, range(len(self.blocks)))
        sums = Sums(*(reduce(add, same) for same in zip(*parts, strict=True)))
        sums = sums._replace(gradient=np.where(self.unknowns.free, sums.gradient, 0))
        report(f"loss {sums.nll:,.2f}")
        if not (np.isfinite(sums.nll) and np.isfinite(sums.gradient).all() and np.isfinite(sums.hessian).all()):
            return sums._replace(nll=np.inf)
        if with_curvature:
            self.latest.moves, self.latest.wall = sums.moves, sums.wall
        return sums

    def _derivatives(self, raw: Array, block: Block) -> Derivatives:
        return derivatives(block.family, raw, block.terms, self.walls, self.rounding)

    def _products(self, jacobian: Jacobian, found: Derivatives, block: Block) -> Array:
        total = 0.0
        for (a, b), weights in zip(pairs(len(jacobian)), found.hessian, strict=True):
            if self.hessian in ("exact", "linearised"):
                product = _sandwich(jacobian[a], weights, jacobian[b])
                total += product if a == b else product + product.T
            elif a == b:
                sizes = np.abs(weights)
                evened = np.full(len(block), sizes.mean() or 1.0)
                total += _sandwich(jacobian[a], sizes if self.hessian == "positive" else evened, jacobian[a])
        return total

    def penalty(self, x: Array) -> tuple[float, Array]:
        """The priors' part of the loss, and its gradient in the values."""
        gaps = np.where(self.unknowns.prior_precision > 0, self.unknowns.to_values(x)[0] - self.unknowns.prior_mean, 0)
        pull = self.unknowns.prior_precision * gaps
        return gaps @ pull / 2, pull

    def information(self, x: Array, sums: Sums) -> Array:
        """The Hessian in x, but for the bending of the curve and of the bounded values' scales."""
        slopes = self.unknowns.to_values(x)[1]
        return (sums.hessian + np.diag(self.unknowns.prior_precision)) * slopes * slopes[:, None]

    def value(self, x: Array) -> float:
        return self.at(x, False).value

    def at(self, x: Array, with_curvature: bool) -> Point:
        sums, (penalty, pull) = self.sums(x, with_curvature), self.penalty(x)
        gradient = (sums.gradient + pull) * self.unknowns.to_values(x)[1]
        value = sums.nll + penalty + np.sum(self.tilt * x)
        if not (with_curvature and np.isfinite(value)):
            return Point(x, value if np.isfinite(value) else np.inf, gradient + self.tilt, None)
        hessian = self.information(x, sums)
        if self.hessian == "positive":  # This keeps a step on a log scale short, so that no value collapses early.
            hessian += np.diag(np.abs(gradient) * self.unknowns.bounded)
        elif self.hessian == "exact" and self.free.any():
            hessian += self._bending(x, gradient, hessian, lambda x: self._pulled(x, sums.lines, pull))
        return Point(x, value, gradient + self.tilt, Curvature(hessian))

    def _pulled(self, x: Array, lines: Iterable[Array], pull: Array) -> Array:
        """The gradient at x, if the derivatives in each row's raw values stayed as they are."""
        values, slopes = self.unknowns.to_values(x)
        blocks = list(zip(self.blocks, lines, strict=True))
        return slopes * (pull + sum(map_threads(lambda b: self.curve.pull_back(values, b[0].inputs, b[1]), blocks)))

    def _bending(self, x: Array, gradient: Array, linearised: Array, pulled: Callable[[Array], Array]) -> Array:
        """The part of the Hessian that the curve's second derivatives bring.

        They are differences of exact first derivatives, which needs no further compiling. Taken along directions of
        one standard error, they stay precise however much the values are correlated.
        """
        root = Curvature(linearised).inverse(self.free).root
        lengths = 1e-5 / np.array([max(self.reach(column), 1e-3) for column in root.T])

        def differences(lengths: Array) -> Array:
            changes = np.array([pulled(x + step) - gradient for step in (root * lengths).T])
            return np.nan_to_num(changes[:, self.free] @ root[self.free] / lengths[:, None], posinf=0, neginf=0)

        bending = differences(lengths)
        if np.abs(bending).max() > 0.02:  # A kink shows as a spike on one side only.
            other = differences(-lengths)
            agree = np.abs(bending - other).max(axis=1) < 0.01 * (1 + np.abs(other).max(axis=1))
            gentler = np.abs(bending).max(axis=1) < np.abs(other).max(axis=1)
            bending = np.where(agree[:, None], (bending + other) / 2, np.where(gentler[:, None], bending, other))
        undo, whole = np.linalg.inv(root[self.free]), np.zeros_like(linearised)
        whole[np.ix_(self.free, self.free)] = undo.T @ (bending + bending.T) @ undo / 2
        return whole

    def swerve(self, x: Array, step: Array) -> Array:
        """For `marquardt`, by a difference over a tenth of the step."""
        (values, slopes), nearby = self.unknowns.to_values(x), self.unknowns.to_values(x + step / 10)[0]

        def of_block(block: Block) -> Array:
            raw, jacobian = self.curve.jacobian(values, block.inputs)
            tangents = [(slopes * step / 10) @ part for part in jacobian]
            bends = self.curve.raw(nearby, block.inputs) - raw - np.broadcast_arrays(*tangents)
            return transposed_times(jacobian, 200 * bends * np.abs(self._derivatives(raw, block).diagonal))

        return np.where(self.free, slopes * sum(map_threads(of_block, self.blocks)), 0)

    def reach(self, step: Array) -> float:
        changes = [step * self.unknowns.bounded, *(moves @ step for moves in self.latest.moves)]
        return max(np.abs(change).max() for change in changes)

    def scales(self) -> Array:
        """For each of x, the change that moves a typical row's raw values by one unit."""
        squares = np.mean([(moves**2).mean(axis=0) for moves in self.latest.moves], axis=0) * len(self.family.labels)
        return 1 / np.sqrt(np.maximum(np.where(squares > 0, squares, 1), self.unknowns.bounded))


def _sandwich(left: Array, weights: Array, right: Array) -> Array:
    if right.shape[1] < len(weights):
        return np.outer(transposed_times([left], weights[None]), right)
    return _sandwich(right, weights, left).T if left.shape[1] < len(weights) else (left * weights) @ right.T
