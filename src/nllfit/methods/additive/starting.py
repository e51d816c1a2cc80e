"""Getting close to the optimum cheaply, on the subsample where there is one."""

from dataclasses import replace

import numpy as np

from nllfit.families.likelihood import walls_around
from nllfit.families.maths import Array
from nllfit.families.observed import Observed
from nllfit.formula.pieces import Coded
from nllfit.methods.additive.blocks import level_counts
from nllfit.methods.additive.objective import Objective
from nllfit.methods.additive.sums import Rows
from nllfit.optimize.curvature import Inverse
from nllfit.optimize.newton import Tolerance, minimize


def constant_raw(sample: Rows) -> Array:
    return Observed.joined([block.observed for block in sample.blocks]).starting_raw(sample.glimpse.family)


def constant_start(sample: Rows, gram_inverse: Inverse, raw: Array) -> Array:
    """The coefficients that come closest to these raw values in every row."""
    layout = sample.layout
    offsets = sample.blocks.total(lambda b: layout.raw(b.matrices, np.zeros(layout.size)) @ b.observed.weights)
    targets = raw - offsets / sample.blocks.total(lambda block: block.observed.weights.sum())
    return gram_inverse.times(
        sample.blocks.total(lambda b: layout.transposed_times(b.matrices, np.outer(targets, b.observed.weights)))
    )


def best_of_restarts(objective: Objective, start: Array, root: Array, seed: int) -> Array:
    """The best of several optima on the subsample. `root` is a square root of the inverse of its Gram matrix."""
    sample, layout = objective.sample, objective.sample.layout
    family, seen = sample.glimpse.family, Observed.joined([block.observed for block in sample.blocks])
    on_sample, rng = replace(objective, rows=sample, latest=[]), np.random.default_rng(seed)
    starts = [start, settle_in_turn(on_sample, start)]
    for _ in range(family.restarts):
        jump = root @ rng.standard_normal(root.shape[1]) * layout.is_location
        for at, unit in zip(layout.places[: layout.locations], objective.units, strict=False):
            jump[at] *= unit * np.sqrt(seen.weights.sum() / max(at.stop - at.start, 1))
        starts.append(start + jump)
    rough = Tolerance(
        1e6 * objective.tolerance.negligible, reach=0.02, misjudged=1e-3 * len(objective.rows) / len(sample)
    )

    def search() -> tuple[bool, float, Array]:
        results = [minimize(on_sample, x, rough, most_steps=60).point for x in starts]
        points = [(on_sample.sums(p.x, False).wall > 1e-2, p.value, p.x) for p in results if np.isfinite(p.value)]
        return min(points, key=lambda point: point[:2])

    collapsed, _, best = search()
    if collapsed and (barrier_distance := family.barrier_distance(seen.y, seen.weights)):
        sample.walls = objective.rows.walls = walls_around(family, constant_raw(sample), barrier_distance)
        on_sample.latest.clear()
        _, _, best = search()
    averages = sample.blocks.total(lambda block: layout.raw(block.matrices, best) @ block.observed.weights)
    relabelled = np.zeros(layout.size)
    for new, old in zip(*np.nonzero(matrix := family.relabelling(averages)), strict=True):
        relabelled[layout.places[new]] += matrix[new, old] * best[layout.places[old]]
    return relabelled


def settle_in_turn(objective: Objective, start: Array) -> Array:
    """Fit the location alone, then the spread alone. Far from their optimum, shapes would twist to make up for them."""
    layout = objective.rows.layout
    owners = layout.for_coefficients(layout.parameters)
    if not (objective.free & (owners > 0)).any():
        return start
    rough = Tolerance(objective.tolerance.negligible, reach=0.1, misjudged=np.inf)
    for parameter, steps in ((0, 3), (1, 8)) * min(max(layout.parameters), 2):
        alone = replace(objective, free=objective.free & (owners == parameter))
        start = minimize(alone, start, rough, most_steps=steps).point.x
    return start


def fit_subsample(objective: Objective, start: Array) -> tuple[Array, float, Inverse | None]:
    """The optimum on the subsample, the NLL near it, and the inverse Hessian there if that is a useful guide."""
    sample = objective.sample
    on_sample = replace(objective, rows=sample, latest=[])
    start = settle_in_turn(on_sample, start)
    # A small pull towards the start keeps a level with few rows and no events in the sample from running away.
    rows_per_draw = len(objective.rows) / len(sample)
    curvature = on_sample.sums(start).curvature
    assert curvature is not None
    pull = np.abs(curvature.diagonal()) / np.maximum(_rows_in_columns(sample), 1) / 2
    held = replace(on_sample, precision=objective.precision + pull, tilt=-pull * start)
    rough = Tolerance(objective.tolerance.negligible, reach=0.3, misjudged=0.1 * rows_per_draw * objective.free.sum())
    result = minimize(held, start, rough, most_steps=25)
    is_useful = result.outcome == "converged" and hessian_is_costly(sample)
    return result.x, held.sums(result.point.x, False).nll, result.inverse if is_useful else None


def _rows_in_columns(sample: Rows) -> Array:
    counts = np.full(sample.layout.size, float(len(sample)))
    for index, at in zip(sample.layout.parameters, sample.layout.places, strict=True):
        matrix = sample.glimpse.matrices[index]
        for j in matrix.factors():
            counts[at.start + matrix.columns[j]] = sum(level_counts(block, index, j)[:-1] for block in sample.blocks)
    return counts


def hessian_is_costly(sample: Rows) -> bool:
    """Whether a pass with a Hessian costs several without. A factor weighs about as much as six dense columns."""
    pieces = [piece for index in sample.layout.parameters for piece in sample.glimpse.matrices[index].pieces]
    return sum(6 if isinstance(piece, Coded) else piece.width for piece in pieces) > 12
