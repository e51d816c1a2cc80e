"""What the user should be told about an additive fit."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from nllfit.errors import listed
from nllfit.families.likelihood import derivatives
from nllfit.families.maths import Array
from nllfit.formula.frame import Frame
from nllfit.formula.smooths import RandomIntercept, Smooth
from nllfit.formula.terms import Product
from nllfit.methods.additive.blocks import Block
from nllfit.methods.additive.inference import Inference

JUDGED_ROWS = 16_000
"""Smooths are judged on about so many rows. Many more would show up a misfit too slight to matter."""


def diagnose(inference: Inference, total_weight: float, judged: list[tuple[Frame, Block]]) -> Iterator[str]:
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
        if isinstance(term, RandomIntercept) and predictor == 0 and has_noise and term.width >= total_weight:
            yield f"{term.name} has one row for each level, so its spread cannot be told from the noise. Remove it."
    frames, x = [frame for frame, _ in judged], inference.solution.to_users(inference.solution.estimate.x)
    found = [derivatives(b.family, inference.layout.raw(b.matrices, x), b.terms) for _, b in judged]
    for predictor, term, _ in inference.terms():
        if isinstance(term, Smooth) and _is_too_stiff(
            term, frames, [(d.gradient[predictor], d.diagonal[predictor]) for d in found]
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
    block = solution.estimate.objective.sample.glimpse
    moves = layout.changes(block.matrices, solution.boundary.heading)[predictor]
    domain = inference.family.parameters[layout.parameters[predictor]].domain
    limit = f"{domain.upper if moves[np.abs(moves).argmax()] > 0 else domain.lower:g}".replace("inf", "infinity")
    return (
        f"{parameter} goes to its limit of {limit} along {terms}. {ending} "
        f"A simpler family or formula may fit as well, or a prior_sd for ({parameter!r}, term) can hold it back."
    )


def _is_too_stiff(smooth: Smooth, frames: list[Frame], slopes: list[tuple[Array, Array]]) -> bool:
    """Whether the scores, summed in bins a few times finer than the knots, are too large to be noise."""
    score, information = map(np.concatenate, zip(*slopes, strict=True))
    if smooth.by is not None:
        multiplier = np.concatenate([smooth.multiplier(frame) for frame in frames])
        score, information = score * multiplier, information * multiplier**2
    cells = np.zeros(len(score), np.intp)
    for variable, spline in zip(smooth.inputs, smooth.splines, strict=True):
        x, parts = np.concatenate([frame[variable] for frame in frames]), 4 if len(smooth.inputs) == 1 else 2
        place = np.interp(x % spline.period if spline.period else x, spline.knots, np.arange(len(spline.knots)))
        cells = cells * parts * len(spline.knots) + np.round(parts * place).astype(np.intp)
    # Either estimate of a bin's variance can come out too small, so the larger is used.
    sums, squares = np.bincount(cells, score), np.maximum(np.bincount(cells, score**2), np.bincount(cells, information))
    count = (squares > 0).sum()
    return (
        count > smooth.width + 1 and special.chdtrc(count, (sums[squares > 0] ** 2 / squares[squares > 0]).sum()) < 1e-4
    )
