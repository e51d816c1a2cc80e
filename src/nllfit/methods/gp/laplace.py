"""Laplace's approximation to the evidence, for any family, on inducing points.

On whitened features a process is a linear model with a standard normal prior, so the engine's Newton steps
find the location's mode. Minus the log evidence is then

    NLL + |w|² / 2 + log det(I + Φᵀ W Φ) / 2 + Σ W remainder / 2,

where W is each row's information. The last term charges for what the inducing points miss: for normal noise the whole
is Titsias's bound. The other parameters minimise all of it, as in REML. At their joint mode, noise would be too small.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nllfit.engine.blocks import Block
from nllfit.engine.determinant import DIFFERENCE, positive_weights, row_slopes, weight_slopes
from nllfit.engine.layout import Layout
from nllfit.engine.objective import Objective
from nllfit.engine.penalties import Ridge
from nllfit.engine.products import PairWeights
from nllfit.engine.rows import Rows
from nllfit.families.base import Family
from nllfit.families.likelihood import Easing, derivatives, pairs
from nllfit.families.maths import Array
from nllfit.methods.gp.covariance import JITTER
from nllfit.methods.gp.predictor import CHUNK, Process, strips, with_remainders
from nllfit.methods.gp.search import LEEWAY, Data
from nllfit.optimize.bfgs import Space, descend
from nllfit.optimize.hessian import Hessian
from nllfit.optimize.inverse import Inverse
from nllfit.optimize.newton import Tolerance, minimize
from nllfit.plumbing.parallel import map_threads

_NEWTON = Tolerance(1e-9, step_norm=1e-4)


class Setting(NamedTuple):
    """What stays the same while the hyperparameters move. Arrays have an item for each raw value."""

    family: Family
    parameters: list[int]
    intercepts: Array
    """To start from."""
    units: Array
    rounding: float


@dataclass
class _Block(Block):
    inputs: Array = None
    remainders: Array = None


class _Local(NamedTuple):
    """One block's derivatives in its raw values. Rows lie along the last axis."""

    eta: Array
    nll: float
    gradient: Array
    hessian: Array
    information: Array


@dataclass
class LatentMode:
    x: Array
    value: float
    """Minus the log evidence, without the likelihood's constants."""
    is_runaway: bool = False
    gradient: Array = None
    """In the coefficients, with the location's following their mode."""
    information: Hessian = None  # type: ignore[assignment]
    """With the prior's."""
    inverse: Inverse = None  # type: ignore[assignment]
    """Among the features' coefficients."""
    response: Array = None
    """The location's inverse Hessian times the gradient of the last two terms."""
    locals: Array = None
    lines: Array = None
    """For each block, the whole gradient in its raw values."""


class Approximation:
    """For fixed hyperparameters and inducing points."""

    def __init__(self, setting: Setting, processes: list[Process], data: Data) -> None:
        self.setting, self.processes = setting, processes
        self.layout = layout = Layout.of(setting.parameters, [process.width for process in processes])
        for process in processes:
            _ = process.factor  # Once, and not in each thread.
        self.blocks = map_threads(lambda rows: self._block(data[rows]), strips(len(data), CHUNK))
        self.rows = Rows.of(self.blocks, layout, Easing(rounding=setting.rounding))
        self.is_weight, self.is_constant = np.zeros((2, layout.size), bool)
        self.first = np.zeros(layout.size)
        self.weights: list[slice] = []
        """For each raw value, the place of its features' coefficients."""
        for index, at, intercept in zip(layout.designs, layout.places, setting.intercepts, strict=True):
            self.weights.append(slice(at.stop - len(processes[index].points), at.stop))
            self.is_weight[self.weights[-1]] = True
            self.is_constant[at] = index > 0 and not len(processes[index].covariance)
            self.first[at.start : self.weights[-1].start] = intercept
        self.objective = Objective(
            self.rows, self.rows, setting.units, _NEWTON, layout.is_location, Ridge(1.0 * self.is_weight)
        )

    def _block(self, data: Data) -> _Block:
        built = [p.build(x, offset) for p, x, offset in zip(self.processes, data.inputs, data.offsets, strict=True)]
        matrices, remainders = zip(*built, strict=True)
        return _Block(self.setting.family, list(matrices), data.observed, inputs=data.inputs, remainders=remainders)

    def settle(self, starts: list[Array], movable: Array, tolerance: float) -> LatentMode:
        """The best values for the location's coefficients and the `movable` others, from the best of these starts."""
        best = self.mode(min(starts, key=lambda x: self.objective.at(x, False).value))
        if not movable.any() or not np.isfinite(best.value):
            return best
        first, everywhere = best, np.eye(self.layout.size)[:, movable]

        def value_and_gradient(values: Array) -> tuple[float, Array]:
            nonlocal best
            moved = values - best.x[movable]
            mode = self.mode(best.x + everywhere @ moved) if moved.any() else best
            best = mode if mode.value < best.value else best
            return mode.value, mode.gradient[movable] if np.isfinite(mode.value) else 0 * values

        units = self.setting.units[self.layout.predictors]
        room = np.where(self.is_weight, np.inf, LEEWAY * units)[movable]
        curvature = first.information.core[np.ix_(movable, movable)] + np.diag(units[movable] ** -2.0)
        lower, upper = self.first[movable] - room, self.first[movable] + room
        space = Space(lower, upper, curvature, lambda step: self.objective.step_norm(everywhere @ step, first.x))
        found = descend(value_and_gradient, space, first.x[movable], curvature, tolerance, 100)
        return best if found.settled else replace(best, value=np.inf)

    def mode(self, start: Array) -> LatentMode:
        """The location at its mode, with the other parameters held."""
        layout = self.layout
        result = minimize(self.objective, start, _NEWTON, most_steps=100)
        if result.outcome == "failed":
            return LatentMode(start, np.inf)
        x, places = result.x, range(len(self.blocks))
        near = map_threads(lambda block: self._local(block, layout.linear_predictors(block.matrices, x)), self.blocks)
        by_block = {id(block): local for block, local in zip(self.blocks, near, strict=True)}
        information = self.rows.weighted_products(x, lambda b: self._by_pair(by_block[id(b)])).plus(
            1.0 * self.is_weight
        )
        if not np.isfinite(information.core).all():
            return LatentMode(start, np.inf)
        factorisation = information.factor(self.is_weight)
        inverse = factorisation.inverse
        value = sum(local.nll for local in near) + x[self.is_weight] @ x[self.is_weight] / 2
        value += factorisation.log_determinant / 2 + self.missed(near).sum()

        slopes = map_threads(lambda i: self._slope(self.blocks[i], near[i], inverse), places)
        response = result.factorisation.solve(self._to_coefficients(slopes))
        lines = [
            local.gradient + slope - np.einsum("abr,br->ar", local.hessian, layout.changes(block.matrices, response))
            for block, local, slope in zip(self.blocks, near, slopes, strict=True)
        ]
        gradient = self._to_coefficients(lines) + self.is_weight * x
        if not np.isfinite(value + gradient.sum()):
            return LatentMode(start, np.inf)
        return LatentMode(
            x, float(value), result.outcome == "boundary", gradient, information, inverse, response, near, lines
        )

    def missed(self, near: list[_Local]) -> Array:
        """For each parameter, the evidence that is lost to the remainder."""
        lost = np.zeros(len(self.processes))
        for block, local in zip(self.blocks, near, strict=True):
            for a, index in enumerate(self.layout.designs):
                lost[index] += local.information[a, a] @ block.remainders[index] / 2
        return lost

    def kernel_gradient(self, mode: LatentMode, index: int) -> Array:
        """The gradient in one process's log hyperparameters."""
        process, layout = self.processes[index], self.layout
        own = [a for a, parameter in enumerate(layout.designs) if parameter == index]
        if not len(process.points):
            return np.zeros(len(process.logs))
        root, count = mode.inverse.root, len(process.points)
        # Φ Vᵦₐ carries the log determinant's gradient in Φ, and the remainder's takes the identity from it.
        shrunk = {
            (b, a): root[self.weights[b]] @ root[self.weights[a]].T - (a == b) * np.eye(count) for a in own for b in own
        }

        def in_block(i: int) -> tuple[Array, Array]:
            block, local = self.blocks[i], mode.locals[i]
            features = block.matrices[index].pieces[0].values[:, -count:]  # type: ignore[union-attr]
            lines = np.concatenate([mode.lines[i][own], -local.gradient[own]])
            pull = lines.T @ np.array([vector[self.weights[a]] for vector in (mode.x, mode.response) for a in own])
            for (b, a), matrix in shrunk.items():
                pull += local.information[a, b][:, None] * (features @ matrix)
            x, covariance = block.inputs[index], process.covariance
            across = covariance.between(process.logs, x, process.points)[1](process.whiten(pull.T, transposed=True).T)
            along = covariance.diagonal(process.logs, x)[1](local.information[own, own].sum(axis=0) * (1 + JITTER) / 2)
            return across + along, features.T @ pull

        direct, products = map(sum, zip(*map_threads(in_block, range(len(self.blocks))), strict=True))
        # A rotation of the features changes nothing, so the factor's own derivative is not needed.
        among = -process.whiten(process.whiten(products, transposed=True).T, transposed=True) / 2
        among[np.diag_indices(count)] *= 1 + JITTER
        return direct + process.covariance.between(process.logs, process.points, process.points)[1](among)

    def _local(self, block: _Block, eta: Array) -> _Local:
        found, k = derivatives(block.family, eta, block.terms, self.rows.easing), len(eta)
        square, (a, b) = np.empty((2, k, k, len(block))), np.transpose(pairs(k))
        square[:, a, b] = square[:, b, a] = found.hessian, positive_weights(block.family, found)
        return _Local(eta, found.nll.sum(), found.gradient, *square)

    def _by_pair(self, local: _Local) -> PairWeights:
        parameters = self.layout.designs
        return [((a, b), local.information[a, b]) for a, b in pairs(len(parameters)) if parameters[a] == parameters[b]]

    def _slope(self, block: _Block, local: _Local, inverse: Inverse) -> Array:
        """The gradient of the last two terms in each row's raw values, from differences of the information."""
        covariances = with_remainders(self.layout, block.matrices, block.remainders, inverse.root)
        steps = DIFFERENCE * self.setting.units
        return row_slopes(
            covariances, weight_slopes(block, local.eta, steps, positive_weights, self.rows.easing), len(steps)
        )

    def _to_coefficients(self, lines: list[Array]) -> Array:
        return sum(self.layout.transposed_times(b.matrices, own) for b, own in zip(self.blocks, lines, strict=True))
