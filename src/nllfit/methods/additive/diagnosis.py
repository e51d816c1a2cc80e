"""What the user should be told about an additive fit."""

from collections.abc import Iterator

import numpy as np

from nllfit.errors import listed
from nllfit.families.maths import Array
from nllfit.formula.terms import Product
from nllfit.methods.additive.inference import Inference


def diagnose(inference: Inference) -> Iterator[str]:
    # A smooth whose straight part is already in the formula loses nothing by it.
    for parameter, terms in _names(inference, inference.solution.aliased, Product).items():
        yield (
            f"In {parameter}, {listed(terms)} {'is' if len(terms) == 1 else 'are'} constant or aliased with earlier "
            "terms, so the estimate is NaN. Predictions are unaffected."
        )
    for parameter, terms in _names(inference, inference.runaway, object).items():
        yield _boundary(inference, parameter, listed(terms))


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
