"""What the user should be told about an additive fit."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from nllfit.engine.blocks import Block
from nllfit.engine.solver import Solution
from nllfit.errors import listed
from nllfit.families.likelihood import UNEASED
from nllfit.formula.frame import Frame
from nllfit.formula.random_effects import RandomEffects
from nllfit.formula.smooths import Smooth
from nllfit.formula.terms import Product
from nllfit.methods.additive.tables import Tables
from nllfit.plumbing.arrays import Floats

JUDGED_ROWS = 16_000
"""Smooths are judged on about so many rows. Many more would show up a misfit too slight to matter."""
_PATTERN_LEVEL = 1e-4
"""Of the test for a pattern in the residuals."""


def diagnose(
    tables: Tables, solution: Solution, total_weight: float, judged: list[tuple[Frame, Block]]
) -> Iterator[str]:
    family, layout = tables.family, tables.predictor.layout
    # A smooth whose straight part is already in the formula loses nothing by it.
    for parameter, terms in tables.names(tables.aliased, Product).items():
        yield (
            f"In {parameter}, {listed(terms)} {'is' if len(terms) == 1 else 'are'} constant or aliased with earlier "
            "terms, so the estimate is NaN. That changes no prediction for rows like these, and others are refused."
        )
    for parameter, terms in tables.names(tables.inference.headings != 0).items():
        yield _boundary(tables, solution, parameter, listed(terms))
    if solution.is_on_edge:
        edged = [p for p in family.parameters if not p.domain.covers(p.link.range)]
        yield (
            f"The likelihood is highest where {' or '.join(p.name for p in edged)} is at the end of its range in some "
            f"rows. The {edged[0].link.name} link would take it further, so rows beyond those cannot be predicted."
        )
    has_noise = not layout.is_location.all()
    for predictor, term, _ in tables.terms():
        if isinstance(term, RandomEffects) and predictor == 0 and has_noise and term.width >= total_weight:
            yield f"{term.name} has one row for each level, so its spread cannot be told from the noise. Remove it."
    frames = [frame for frame, _ in judged]
    found = [block.derivatives(layout, tables.inference.estimates, UNEASED) for _, block in judged]
    for predictor, term, _ in tables.terms():
        slopes = [(each.gradient[predictor], each.diagonal[predictor]) for each in found]
        if isinstance(term, Smooth) and _is_too_stiff(term, frames, slopes):
            sizes = [len(spline.roughness) for spline in term.splines]
            yield (
                f"In {family.labels[predictor]}, {term.name} seems too small for its curve: the residuals "
                f"still follow a pattern along it. Try k={2 * max(sizes)}."
            )


def _boundary(tables: Tables, solution: Solution, label: str, terms: str) -> str:
    family, layout, estimate = tables.family, tables.predictor.layout, solution.estimate
    predictor = family.labels.index(label)
    ending = "Those terms have no standard errors, and intervals on one side only. Plain predictions are at the limit."
    if predictor < layout.locations:
        if family.restarts:
            return f"The data do not settle {label} along {terms}: a component has vanished. {ending} Try fewer."
        if tables.inference.headings[~layout.is_location].any() and not family.has_classes:
            return f"{label} has no finite estimate along {terms}, as the other parameters go to their limits. {ending}"
        return (
            f"{label} has no finite estimate along {terms}: the response is perfectly predicted in some rows "
            f"(separation). {ending} For finite estimates use a prior, such as method='additive(prior_sd=2.5)'."
        )
    assert solution.boundary is not None
    sample = estimate.objective.sample
    moves = sample.layout.changes(sample.glimpse.matrices, solution.boundary.heading)[predictor]
    parameter = family.parameters[family.owners[predictor]]
    lower, upper = parameter.fitted_range or (parameter.domain.lower, parameter.domain.upper)
    limit = f"{upper if moves[np.abs(moves).argmax()] > 0 else lower:g}".replace("inf", "infinity")
    return (
        f"{label} goes to its limit of {limit} along {terms}. {ending} "
        f"A simpler family or formula may fit as well, or a prior_sd for ({label!r}, term) can hold it back."
    )


def _is_too_stiff(smooth: Smooth, frames: list[Frame], slopes: list[tuple[Floats, Floats]]) -> bool:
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
        count > smooth.width + 1
        and special.chdtrc(count, (sums[squares > 0] ** 2 / squares[squares > 0]).sum()) < _PATTERN_LEVEL
    )
