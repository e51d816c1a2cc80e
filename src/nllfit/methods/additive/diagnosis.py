"""What the user should be told about an additive fit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from nllfit.errors import listed
from nllfit.families.likelihood import derivatives, pairs
from nllfit.families.maths import Array
from nllfit.formula.frame import Frame
from nllfit.formula.smooths import RandomIntercept, Smooth
from nllfit.formula.terms import Product
from nllfit.methods.additive.inference import Inference

_JUDGED_ROWS = 16_000


def diagnose(inference: Inference, frames: list[Frame]) -> Iterator[str]:
    # A smooth whose straight part is already in the formula loses nothing by it.
    for parameter, terms in _names(inference, inference.solution.aliased, Product).items():
        yield (
            f"In {parameter}, {listed(terms)} {'is' if len(terms) == 1 else 'are'} constant or aliased with earlier "
            "terms, so the estimate is NaN. It counts as 0, which changes no prediction for rows like these."
        )
    for parameter, terms in _names(inference, inference.runaway, object).items():
        yield _boundary(inference, parameter, listed(terms))
    has_noise = not inference.layout.is_location.all()
    for predictor, term, _ in inference.terms():
        if (
            isinstance(term, RandomIntercept)
            and predictor == 0
            and has_noise
            and term.width >= sum(f.weights.sum() for f in frames)
        ):
            yield f"{term.name} has one row for each level, so its spread cannot be told from the noise. Remove it."
    smooths = [(predictor, term) for predictor, term, _ in inference.terms() if isinstance(term, Smooth)]
    scores = _scores(inference, frames[0]) if smooths else None
    for predictor, term in smooths:
        if scores and _is_too_stiff(
            term, frames[0], scores.rows, scores.lines[predictor], scores.information[predictor]
        ):
            sizes = [len(spline.roughness) for spline in term.splines]
            yield (
                f"In {inference.family.labels[predictor]}, {term.name} seems too small for its curve: the residuals "
                f"still follow a pattern along it. Try k={2 * max(sizes)}."
            )


def _names(inference: Inference, chosen: Array, kind: type) -> dict[str, list[str]]:
    """The terms of one kind that own the chosen coefficients, by parameter."""
    names: dict[str, list[str]] = {}
    for predictor, term, at in inference.terms() if chosen.any() else ():
        if chosen[at].any() and isinstance(term, kind):
            labels = [label for label, taken in zip(term.labels, chosen[at], strict=True) if taken]
            names.setdefault(inference.family.labels[predictor], []).extend(dict.fromkeys(labels))
    return names


def _boundary(inference: Inference, parameter: str, terms: str) -> str:
    layout, solution = inference.layout, inference.solution
    predictor = inference.family.labels.index(parameter)
    ending = "Those terms have no standard errors. Predictions are at the limit."
    if predictor < layout.locations and inference.family.restarts:
        return f"The data do not settle {parameter} along {terms}: a component has vanished. {ending} Try fewer."
    if (
        predictor < layout.locations
        and (inference.runaway & ~layout.is_location).any()
        and not inference.family.has_classes
    ):
        return f"{parameter} has no finite estimate along {terms}, as the other parameters go to their limits. {ending}"
    if predictor < layout.locations:
        return (
            f"{parameter} has no finite estimate along {terms}: the response is perfectly predicted in some rows "
            f"(separation). {ending} For finite estimates use a prior, such as method='additive(prior_sd=2.5)'."
        )
    assert solution.boundary is not None
    block = solution.estimate.objective.sample.blocks[0]
    moves = layout.changes(block.matrices, solution.boundary.heading)[predictor]
    domain = inference.family.parameters[layout.parameters[predictor]].domain
    limit = f"{domain.upper if moves[np.abs(moves).argmax()] > 0 else domain.lower:g}".replace("inf", "infinity")
    return (
        f"{parameter} goes to its limit of {limit} along {terms}. {ending} "
        f"A simpler family or formula may fit as well, or a prior_sd for ({parameter!r}, term) can hold it back."
    )


class _Scores(NamedTuple):
    rows: Array
    lines: Array
    information: Array


def _scores(inference: Inference, frame: Frame) -> _Scores:
    """The gradients in a spread of the frame's rows. Many more rows would show up a misfit too slight to matter."""
    estimate, layout = inference.solution.estimate, inference.layout
    step, first, parts = max(frame.n_rows // _JUDGED_ROWS, 1), 0, []
    for block in estimate.objective.rows.blocks:
        if first < frame.n_rows:
            rows = np.arange(0, len(block), step)
            part = block if step == 1 else block[rows]
            found = derivatives(part.family, layout.raw(part.matrices, estimate.x), part.terms)
            parts.append((first + rows, found.gradient, found.hessian[[a == b for a, b in pairs(len(found.gradient))]]))
        first += len(block)
    return _Scores(*(np.concatenate(same, axis=-1) for same in zip(*parts, strict=True)))


def _is_too_stiff(smooth: Smooth, frame: Frame, rows: Array, score: Array, information: Array) -> bool:
    """Whether the scores, summed in bins a few times finer than the knots, are too large to be noise."""
    if (multiplier := smooth.multiplier(frame)) is not None:
        score, information = score * multiplier[rows], information * multiplier[rows] ** 2
    cells = np.zeros(len(rows), np.intp)
    for variable, spline in zip(smooth.inputs, smooth.splines, strict=True):
        x, parts = frame[variable][rows], 4 if len(smooth.inputs) == 1 else 2
        place = np.interp(x % spline.period if spline.period else x, spline.knots, np.arange(len(spline.knots)))
        cells = cells * parts * len(spline.knots) + np.round(parts * place).astype(np.intp)
    # Either estimate of a bin's variance can come out too small, so the larger is used.
    sums, squares = np.bincount(cells, score), np.maximum(np.bincount(cells, score**2), np.bincount(cells, information))
    count = (squares > 0).sum()
    return (
        count > smooth.width + 1 and special.chdtrc(count, (sums[squares > 0] ** 2 / squares[squares > 0]).sum()) < 1e-4
    )
