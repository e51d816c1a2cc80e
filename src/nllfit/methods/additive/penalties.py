"""Normal priors on coefficients: those that the user states, and those whose strength is learned."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nllfit.blocks import Blocks
from nllfit.errors import InputError, unknown
from nllfit.families.base import Family
from nllfit.families.maths import Array
from nllfit.formula.design import Design, Term
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import Coded, Dense
from nllfit.formula.smooths import Smooth
from nllfit.formula.terms import Product
from nllfit.methods.additive.blocks import Block
from nllfit.methods.additive.layout import Layout

PriorSd: TypeAlias = float | str | Mapping[Any, float] | None


@dataclass(frozen=True)
class Learned:
    """A prior with precision λ × shape on some coefficients, where λ is to be chosen."""

    predictor: int
    term: Term | None
    """None for the linear coefficients under prior_sd="auto"."""
    columns: Array
    shape: Array


@dataclass(frozen=True)
class Penalties:
    fixed: Array
    """The precision of each coefficient's stated prior, or 0."""
    learned: list[Learned]

    def precision(self, log_strengths: Array) -> Array:
        total = self.fixed.copy()
        for prior, strength in zip(self.learned, np.exp(log_strengths), strict=True):
            total[prior.columns] += strength * prior.shape
        return total

    @property
    def unpenalised(self) -> Array:
        return self.precision(np.zeros(len(self.learned))) == 0

    @property
    def has_linear(self) -> bool:
        """Whether any linear coefficient has a prior."""
        return bool(self.fixed.any()) or any(prior.term is None for prior in self.learned)

    def balances(self, information: Array) -> list[Array]:
        """For each prior, the log λ at which each of its coefficients is shrunk by half, from the largest down."""
        ratios = [np.abs(information[prior.columns]) / prior.shape for prior in self.learned]
        return [np.log(np.sort(ratio[ratio > 0])[::-1] if ratio.any() else np.ones(1)) for ratio in ratios]

    def first_strengths(self, information: Array, layout: Layout, n_rows: int, is_stiff: bool) -> Array:
        """The location starts supple, lest a curve be taken for noise. The rest start stiff, lest a scale collapse."""
        strengths = []
        for prior, balance in zip(self.learned, self.balances(information), strict=True):
            if is_stiff or prior.predictor >= layout.locations:
                strengths.append(balance[0])
            elif isinstance(prior.term, Smooth):
                strengths.append(balance[min(len(balance) // 2, n_rows // (8 * len(self.learned)))])
            else:
                strengths.append(np.median(balance) + np.log(max(2 * len(balance) / n_rows, 1)))
        return np.array(strengths)


def make_penalties(
    family: Family, designs: Sequence[Design], layout: Layout, prior_sd: PriorSd, blocks: Blocks[Block]
) -> Penalties:
    fixed, learned = np.zeros(layout.size), []
    for predictor, (index, at) in enumerate(zip(layout.parameters, layout.places, strict=True)):
        for term, columns in designs[index].layout:
            for shape in () if isinstance(term, Product) else term.penalties:
                if shape.any():
                    learned.append(
                        Learned(predictor, term, at.start + columns.start + np.flatnonzero(shape), shape[shape > 0])
                    )
    if isinstance(prior_sd, str):
        for index, design in enumerate(designs):
            if len(slopes := _slopes(design)):
                # A constant column gets no prior, so that it is found to be aliased.
                variances = _variances(blocks, index)[slopes]
                starts = [at.start for i, at in zip(layout.parameters, layout.places, strict=True) if i == index]
                columns = np.add.outer(starts, slopes[variances > 0]).ravel()
                shape = np.tile(variances[variances > 0], len(starts))
                learned += [Learned(layout.parameters.index(index), None, columns, shape)] if len(columns) else []
    elif prior_sd is not None:
        stated = prior_sd if isinstance(prior_sd, Mapping) else {family.parameters[0].name: prior_sd}
        for key, sd in sorted(stated.items(), key=lambda item: not isinstance(item[0], str)):
            for columns in _named_columns(key, family, designs, layout):
                fixed[columns] = float(sd) ** -2
    return Penalties(fixed, learned)


def _slopes(design: Design) -> Array:
    """The linear columns other than the intercept."""
    places = [np.arange(at.start, at.stop) for term, at in design.layout if isinstance(term, Product) and term.parts]
    return np.concatenate([np.zeros(0, np.intp), *places])


def _named_columns(key: Any, family: Family, designs: Sequence[Design], layout: Layout) -> Iterator[Array]:
    if not isinstance(key, str) and not (isinstance(key, tuple) and len(key) == 2):
        raise InputError(f"A key of prior_sd is a parameter or a (parameter, term), not {key!r}.")
    name, wanted = (key, None) if isinstance(key, str) else key
    names = [
        (label, family.parameters[index].name) for label, index in zip(family.labels, layout.parameters, strict=True)
    ]
    if not any(name in pair for pair in names):
        raise unknown("parameter", name, dict.fromkeys(whole for _, whole in names))
    for pair, index, at in zip(names, layout.parameters, layout.places, strict=True):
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


def _variances(blocks: Blocks[Block], index: int) -> Array:
    total, sums = blocks.total(
        lambda b: (b.observed.weights.sum(), b.matrices[index].transposed_times(1.0 * b.observed.weights))
    )
    means = sums / total
    variances = blocks.total(lambda block: _squares_about(block.matrices[index], block.observed.weights / total, means))
    return np.where(variances > 1e-24 * means**2, variances, 0)


def _squares_about(matrix: Matrix, weights: Array, means: Array) -> Array:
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
