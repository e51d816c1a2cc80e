"""Descent along creases, such as those of ReLUs, where the gradient jumps and every smooth method stalls.

Gradients from both sides of a crease are blended into the shortest vector that they span, which points along it. A
point is an optimum when gradients from close around it blend to nothing.
"""

import numpy as np

from nllfit.optimize.newton import Objective, Point
from nllfit.plumbing.arrays import Floats


def follow_kinks(
    objective: Objective, start: Floats, negligible: float, most_steps: int
) -> tuple[Floats, list[float], bool]:
    """The point reached, the history, and whether it is an optimum. The curvature must never be negative."""
    point, history = objective.at(start, True), list[float]()
    # Distances are in the curvature's own measure: standard errors, for a log-likelihood.
    for radius in np.sqrt(negligible) * np.array([3000, 300, 30]):
        gradients = [point.gradient]
        while len(history) < most_steps:
            assert point.hessian is not None
            root = point.hessian.plus(1e-8 * point.hessian.diagonal()).factor(objective.free).inverse.root
            blend = _shortest_blend(root.T @ np.transpose(gradients))
            if (slope := np.linalg.norm(blend)) < max(radius, 300 * np.sqrt(negligible)):
                break
            direction = -root @ blend / slope
            near = objective.at(point.x + radius * direction, False)
            if near.value < point.value - 0.1 * radius * slope:
                point = objective.at(_stride(objective, point, near).x, True)
                history.append(point.value)
                gradients = [point.gradient]
            elif np.isfinite(near.value) and len(gradients) < 30 + 5 * len(blend):
                gradients.append(near.gradient)
            else:  # The edge of what is legal, or a bend too sharp for this radius.
                break
    return point.x, history, bool(slope < 300 * np.sqrt(negligible))


def _stride(objective: Objective, point: Point, best: Point) -> Point:
    """Keep lengthening a step for as long as that gains."""
    for _ in range(30):
        if not (trial := objective.at(point.x + 3 * (best.x - point.x), False)).value < best.value:
            break
        best = trial
    return best


def _shortest_blend(vectors: Floats) -> Floats:
    """The point nearest to 0 in the convex hull of the columns."""
    from scipy.optimize import nnls

    size = np.linalg.norm(vectors, axis=0).min() or 1.0
    system = np.vstack([vectors / size, np.ones(vectors.shape[1])])
    shares = nnls(system, np.eye(len(system))[-1], maxiter=100 * system.size)[0]
    return vectors @ shares / shares.sum()
