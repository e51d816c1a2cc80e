"""Getting a linear model close to its optimum cheaply, on the subsample where there is one."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from nllfit.engine.blocks import level_counts
from nllfit.engine.objective import Objective
from nllfit.engine.penalties import Ridge
from nllfit.engine.restarts import best_of
from nllfit.engine.rows import Rows
from nllfit.families.likelihood import barrier_around
from nllfit.formula.pieces import Coded
from nllfit.optimize.hessian import Factorisation
from nllfit.optimize.newton import Point, Tolerance, minimize
from nllfit.plumbing.arrays import Floats

_FACTOR_COST, _CHEAP_HESSIAN = 6, 12
"""In dense columns: what a factor costs in a pass, and up to how many a Hessian costs little more than a gradient."""
_FEW_COMPONENTS, _MOST_SPLIT = 2, 6
"""Random starts are enough for two components. Of more, so many are tried as two."""
_SPLIT = 0.15
"""How far the halves of a split component start from its centre, in the location's units."""


class Approach(NamedTuple):
    """A point near the optimum, and what was learned on the way."""

    objective: Objective
    x: Floats
    near: Point | None = None
    preconditioner: Factorisation | None = None


def constant_start(sample: Rows, gram: Factorisation, typical: Floats) -> Floats:
    """The coefficients that come closest to these linear predictors in every row."""
    layout, total_weight = sample.layout, sum(block.observed.weights.sum() for block in sample.held)
    offsets = sum(
        block.linear_predictors(layout, np.zeros(layout.size)) @ block.observed.weights for block in sample.held
    )
    targets = typical - offsets / total_weight
    return gram.solve(
        sample.blocks.total(lambda b: layout.transposed_times(b.matrices, np.outer(targets, b.observed.weights)))
    )


def approach(objective: Objective, start: Floats, gram: Factorisation, seed: int, is_learning: bool) -> Approach:
    if objective.family.restarts:
        return _by_restarts(objective, start, gram, seed)
    if not objective.is_subsampled:
        point = settle_in_turn(objective, start)
        return Approach(objective, start) if point is None else Approach(objective, point.x, point)
    x, expected_nll, preconditioner = _fit_subsample(objective, start)
    preconditioner = None if is_learning else preconditioner
    # The subsample's optimum can be dreadful in a far-out row that it left out, or rule that row out altogether.
    point = objective.at(x, preconditioner is None)
    nll = point.state.sums.nll
    if nll > expected_nll + len(objective.rows) and nll >= objective.sums(start, False).nll:
        return Approach(objective, start)
    return Approach(objective, x, point, preconditioner)


def settle_in_turn(objective: Objective, start: Floats) -> Point | None:
    """Fit the location alone, then the next parameter. Far from their optimum, shapes would twist to mimic them."""
    owners = np.array(objective.family.owners)[objective.layout.predictors]
    if not (objective.free & (owners > 0)).any():
        return None
    rough, point = Tolerance(objective.tolerance.negligible, step_norm=0.1, gain_error=np.inf), None
    for parameter, steps in ((0, 3), (1, 8)) * min(len(objective.family.parameters) - 1, 2):
        alone = objective.holding(owners != parameter)
        point = minimize(alone, start if point is None else point.x, rough, near=point, most_steps=steps).point
    return point


def _by_restarts(objective: Objective, start: Floats, gram: Factorisation, seed: int) -> Approach:
    family, sample, seen = objective.family, objective.sample, objective.sample.observed
    starts = [start, *_scattered_starts(objective, start, gram, np.random.default_rng(seed))]
    if settled := settle_in_turn(objective.on_sample(), start):
        starts.append(settled.x)
    rows_per_draw = len(objective.rows) / len(sample)
    rough = Tolerance(1e6 * objective.tolerance.negligible, step_norm=0.02, gain_error=1e-3 * rows_per_draw)

    def search(on_sample: Objective) -> tuple[Floats, bool]:
        ends = [minimize(on_sample, x, rough, most_steps=60).point.x for x in starts]
        best = best_of(on_sample, ends, len(starts))
        if best and not best.has_collapsed and objective.layout.locations > _FEW_COMPONENTS:
            rearranged = _split_and_merged(on_sample, ends[best.place], gram)
            ends += [minimize(on_sample, x, rough, most_steps=60).point.x for x in rearranged]
            best = best_of(on_sample, ends, len(ends))
        return (ends[best.place], best.has_collapsed) if best else (start, False)

    x, has_collapsed = search(objective.on_sample())
    if has_collapsed and (distance := family.barrier_distance(seen.y, seen.weights)):
        objective = objective.eased(barrier=barrier_around(family, seen.starting_raw(family), distance))
        x, _ = search(objective.on_sample())
    return Approach(objective, _relabelled(sample, x))


def _scattered_starts(
    objective: Objective, start: Floats, gram: Factorisation, rng: np.random.Generator
) -> list[Floats]:
    """Random moves of the location, each of about one unit in a typical row."""
    layout, total_weight, starts = objective.layout, objective.sample.observed.weights.sum(), []
    sizes = (objective.units * np.sqrt(total_weight / np.bincount(layout.predictors).clip(1)))[layout.predictors]
    for _ in range(objective.family.restarts):
        jump = gram.inverse.root_rows() @ rng.standard_normal(gram.inverse.rank)
        starts.append(start + jump * sizes * layout.is_location)
    return starts


def _split_and_merged(objective: Objective, x: Floats, gram: Factorisation) -> list[Floats]:
    """Starts in which a component that nearly repeats another moves beside each of the rest (Ueda et al., 2000)."""
    sample, layout, count = objective.sample, objective.layout, objective.layout.locations
    typical = np.mean(sample.glimpse.linear_predictors(layout, x), axis=1)
    order = np.argsort(typical[:count])
    closest = np.argmin(np.diff(typical[order]))
    shares = np.array([objective.family.parameters[owner].role == "share" for owner in objective.family.owners])
    starts = []
    for moved, target in product(order[closest : closest + 2], order[:_MOST_SPLIT]):
        if target not in order[closest : closest + 2]:
            wanted, apart = np.where(shares, 0.0, typical), _SPLIT * objective.units[target]
            wanted[[moved, target]] = typical[target] + apart, typical[target] - apart
            starts.append(x + constant_start(sample, gram, wanted) - constant_start(sample, gram, typical))
    return starts


def _relabelled(sample: Rows, x: Floats) -> Floats:
    """With interchangeable components in their standard order."""
    layout, relabelled = sample.layout, np.zeros(len(x))
    matrix = sample.family.relabelling(sum(b.linear_predictors(layout, x) @ b.observed.weights for b in sample.held))
    for new, old in zip(*np.nonzero(matrix), strict=True):
        relabelled[layout.places[new]] += matrix[new, old] * x[layout.places[old]]
    return relabelled


def _fit_subsample(objective: Objective, start: Floats) -> tuple[Floats, float, Factorisation | None]:
    """The optimum on the subsample, the NLL near it, and the Hessian there if that is a useful preconditioner."""
    sample, on_sample = objective.sample, objective.on_sample()
    point = settle_in_turn(on_sample, start) or on_sample.at(start, True)
    # Half a row's pull towards the start keeps a level with no events in the sample from running away.
    information = np.abs(on_sample.sums(point.x, True, point).hessian.diagonal())  # type: ignore[union-attr]
    pull = Ridge(information / np.maximum(_rows_in_columns(sample), 1) / 2, point.x)
    sampling_error = len(objective.rows) / len(sample) * objective.free.sum()  # About what the subsample misses by.
    rough = Tolerance(objective.tolerance.negligible, step_norm=0.3, gain_error=sampling_error / 10)
    result = minimize(replace(on_sample, others=(*on_sample.others, pull)), point.x, rough, near=point, most_steps=25)
    is_useful = result.outcome == "converged" and hessian_is_costly(sample)
    return result.x, result.point.state.sums.nll, result.factorisation if is_useful else None


def _rows_in_columns(sample: Rows) -> Floats:
    counts = np.full(sample.layout.size, float(len(sample)))
    for index, at in zip(sample.layout.designs, sample.layout.places, strict=True):
        matrix = sample.glimpse.matrices[index]
        for j in matrix.factors():
            counts[at.start + matrix.columns[j]] = sum(level_counts(block, index, j)[:-1] for block in sample.held)
    return counts


def hessian_is_costly(rows: Rows) -> bool:
    """Whether a pass with a Hessian costs several without."""
    pieces = [piece for index in rows.layout.designs for piece in rows.glimpse.matrices[index].pieces]
    return sum(_FACTOR_COST if isinstance(piece, Coded) else piece.width for piece in pieces) > _CHEAP_HESSIAN
