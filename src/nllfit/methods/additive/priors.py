"""The priors of an additive model: those of its smooths and random effects, and those that `prior_sd` states."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nllfit.blocks import Blocks
from nllfit.engine.blocks import Block
from nllfit.engine.layout import Layout
from nllfit.engine.penalties import Learned, Priors
from nllfit.errors import InputError, unknown
from nllfit.families.base import Family
from nllfit.formula.design import Design, Term
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import Coded, Dense
from nllfit.formula.smooths import Smooth
from nllfit.formula.terms import Product
from nllfit.plumbing.arrays import Floats, Ints

PriorSd: TypeAlias = float | str | Mapping[Any, float] | None


class Owner(NamedTuple):
    """Whose a learned prior is."""

    term: Term | None
    """None for the linear coefficients under prior_sd="auto"."""
    number: int = 0
    """Among the term's penalties."""


def make_priors(
    family: Family, designs: Sequence[Design], layout: Layout, prior_sd: PriorSd, blocks: Blocks[Block]
) -> tuple[Priors, list[Owner]]:
    stated, learned, owners = np.zeros(layout.size), [], []
    intercepts, trends = np.zeros((2, layout.size), bool)
    for predictor, (index, at) in enumerate(zip(layout.designs, layout.places, strict=True)):
        for term, columns in designs[index].layout:
            intercepts[at][columns] = isinstance(term, Product) and not term.parts
            if isinstance(term, Smooth) and term.means is not None:
                trends[at][columns] = sum(term.penalties) == 0
            for number, shape in enumerate(() if isinstance(term, Product) else term.penalties):
                if shape.any():
                    places = at.start + columns.start + np.flatnonzero(shape)
                    is_smooth, is_unitless = isinstance(term, Smooth), family.parameters[index].link.unitless
                    row_sd = (
                        np.sqrt((1 / shape[shape > 0]).sum()) * (term.means is not None)
                        if isinstance(term, Smooth)
                        else 1.0
                    )
                    learned.append(Learned(predictor, places, shape[shape > 0], is_smooth, row_sd * is_unitless))
                    owners.append(Owner(term, number))
    of_terms = len(learned)
    if isinstance(prior_sd, str):
        learned += _learned_slopes(designs, layout, blocks)
        owners += [Owner(None)] * (len(learned) - of_terms)
    elif prior_sd is not None:
        by_key = prior_sd if isinstance(prior_sd, Mapping) else {family.parameters[0].name: prior_sd}
        for key, sd in sorted(by_key.items(), key=lambda item: not isinstance(item[0], str)):
            for places in _named_columns(key, family, designs, layout):
                stated[places] = float(sd) ** -2
    return Priors(stated, learned, intercepts, trends, has_linear=bool(stated.any()) or len(learned) > of_terms), owners


def _learned_slopes(designs: Sequence[Design], layout: Layout, blocks: Blocks[Block]) -> Iterator[Learned]:
    for index, design in enumerate(designs):
        if not len(slopes := _slopes(design)):
            continue
        # A constant column gets no prior, so that it is found to be aliased.
        variances = _variances(blocks, index)[slopes]
        starts = [at.start for i, at in zip(layout.designs, layout.places, strict=True) if i == index]
        if len(columns := np.add.outer(starts, slopes[variances > 0]).ravel()):
            yield Learned(layout.designs.index(index), columns, np.tile(variances[variances > 0], len(starts)))


def _slopes(design: Design) -> Ints:
    """The linear columns other than the intercept."""
    places = [np.arange(at.start, at.stop) for term, at in design.layout if isinstance(term, Product) and term.parts]
    return np.concatenate([np.zeros(0, np.intp), *places])


def _named_columns(key: Any, family: Family, designs: Sequence[Design], layout: Layout) -> Iterator[Ints]:
    if not isinstance(key, str) and not (isinstance(key, tuple) and len(key) == 2):
        raise InputError(f"A key of prior_sd is a parameter or a (parameter, term), not {key!r}.")
    name, wanted = (key, None) if isinstance(key, str) else key
    names = [(label, family.parameters[index].name) for label, index in zip(family.labels, layout.designs, strict=True)]
    if not any(name in pair for pair in names):
        raise unknown("parameter", name, dict.fromkeys(whole for _, whole in names))
    for pair, index, at in zip(names, layout.designs, layout.places, strict=True):
        if name not in pair:
            continue
        design = designs[index]
        linear = [(term, place) for term, place in design.layout if isinstance(term, Product)]
        named = [
            place.start + j
            for term, place in linear
            for j, label in enumerate(term.labels)
            if wanted
            in (label, ":".join(getattr(part, "name", None) or label.rpartition("[")[0] for part in term.parts))
        ]
        if wanted is not None and not named:
            raise unknown(f"{name} term", wanted, [label for term, _ in linear for label in term.labels])
        yield at.start + (_slopes(design) if wanted is None else np.array(named))


def _variances(blocks: Blocks[Block], index: int) -> Floats:
    total, sums = blocks.total(
        lambda b: (b.observed.weights.sum(), b.matrices[index].transposed_times(1.0 * b.observed.weights))
    )
    means = sums / total
    variances = blocks.total(lambda block: _squares_about(block.matrices[index], block.observed.weights / total, means))
    return np.where(variances > 1e-24 * means**2, variances, 0)


def _squares_about(matrix: Matrix, weights: Floats, means: Floats) -> Floats:
    squares = np.empty(matrix.width)
    for piece, columns in zip(matrix.pieces, matrix.columns, strict=True):
        if isinstance(piece, Dense) or getattr(piece, "transform", None) is not None:
            squares[columns] = weights @ (piece.dense() - means[columns]) ** 2
            continue
        plain = (
            piece.transposed_times(piece.scaled(weights))
            if isinstance(piece, Coded)
            else weights @ piece.matrix.power(2)
        )
        squares[columns] = plain - means[columns] * (
            2 * piece.transposed_times(weights) - means[columns] * weights.sum()
        )
    return squares
