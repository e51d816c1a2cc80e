"""A parameter's design: its terms, learned from the data once and then applied to any rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, groupby, pairwise
from typing import TypeAlias

import numpy as np

from nllfit.errors import InputError, unknown
from nllfit.formula.expressions import quote
from nllfit.formula.frame import Frame, Variable, infer_variable
from nllfit.formula.frames import Frames
from nllfit.formula.matrix import Matrix, assemble
from nllfit.formula.parser import STANDS_ALONE, Atom, Side
from nllfit.formula.pieces import Array, Piece
from nllfit.formula.random_effects import RandomEffects, learn_random_effects
from nllfit.formula.smooths import Smooth, build_by_level, learn_smooths
from nllfit.formula.terms import (
    Factor,
    Numeric,
    Polynomial,
    Product,
    learn_polynomial,
    learn_standardised,
)
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored
from nllfit.tables.columns import Labels, as_level
from nllfit.tables.table import Table

Term: TypeAlias = Product | Smooth | RandomEffects
Part: TypeAlias = Numeric | Polynomial | Factor

MOST_COLUMNS = 1_000_000
_WORTH_THREADS = 50_000
_MANY_CURVES, _FEW_FUNCTIONS = 12, 40
"""So many levels' curves, each of so few functions, are quicker to multiply together than one by one."""


@stored("formula.design", "terms offsets")
@dataclass(frozen=True)
class Design:
    terms: tuple[Term, ...]
    offsets: tuple[Variable, ...] = ()

    @property
    def variables(self) -> list[Variable]:
        return [*(variable for term in self.terms for variable in term.variables), *self.offsets]

    @cached_property
    def layout(self) -> list[tuple[Term, slice]]:
        """Each term, with the place of its columns."""
        edges = np.cumsum([0, *(term.width for term in self.terms)]).tolist()
        return [(term, slice(edges[i], edges[i + 1])) for i, term in enumerate(self.terms)]

    @property
    def width(self) -> int:
        return self.layout[-1][1].stop if self.terms else 0

    @cached_property
    def labels(self) -> list[str]:
        return [label for term in self.terms for label in term.labels]

    def offset(self, frame: Frame) -> Array | None:
        return sum(frame.vector(variable) for variable in self.offsets) if self.offsets else None

    def build(self, frame: Frame, all_rows: int | None = None) -> Matrix:
        def pieces_of(run: list[Term]) -> Sequence[Piece]:
            smooths = [term for term in run if isinstance(term, Smooth)]
            built = build_by_level(smooths, frame) if len(run) > 1 else run[0].build(frame)
            return built if isinstance(built, list) else [built]

        runs, order = self._runs
        built = map_threads(pieces_of, runs) if frame.n_rows > _WORTH_THREADS else map(pieces_of, runs)
        matrix = assemble([piece for pieces in built for piece in pieces], frame.n_rows, self.offset(frame), all_rows)
        return matrix if order is None else replace(matrix, columns=[order[columns] for columns in matrix.columns])

    @cached_property
    def _runs(self) -> tuple[list[list[Term]], Array | None]:
        """The terms that are built together, and the place of each column so built, unless it is their own."""
        runs: list[list[Term]] = []
        for _, same in groupby(self.terms, _shared_curves):
            terms = list(same)
            is_many = len(terms) >= _MANY_CURVES and isinstance(terms[0], Smooth) and terms[0].width <= _FEW_FUNCTIONS
            runs += [terms] if is_many else [[term] for term in terms]
        if len(runs) == len(self.terms):
            return runs, None
        firsts = np.cumsum([0, *(len(run) * run[0].width for run in runs)])
        places = [
            np.arange(*ends).reshape(len(run), -1).T.ravel() for run, ends in zip(runs, pairwise(firsts), strict=True)
        ]
        return runs, np.concatenate(places)


def _shared_curves(term: Term) -> object:
    """What the curves that one `s(x, by=g)` makes have in common, and no other term has."""
    return term.name.partition(")[")[0] if isinstance(term, Smooth) and isinstance(term.by, Factor) else id(term)


def atom_variables(atom: Atom, table: Table) -> list[Variable]:
    """What an atom reads, with a smooth's `by` or a grouping last. The table shows which columns are factors."""
    if atom.function is None:
        return [infer_variable(atom.inputs[0], table)]
    if atom.function == "re":
        groups = [Variable(code, "labels", dispensable=True) for code in atom.inputs]
        return [*side_variables(atom.options.get("effects", Side()), table), *groups]
    inputs = [Variable(code, "labels" if atom.function == "C" else "numbers") for code in atom.inputs]
    if "by" not in atom.options:
        return inputs
    by = atom.options["by"]
    return [*inputs, Variable(by, "labels") if "by_factor" in atom.options else infer_variable(by, table)]


def side_variables(side: Side, table: Table) -> list[Variable]:
    return [
        *(variable for atom in side.atoms for variable in atom_variables(atom, table)),
        *map(Variable, side.offsets),
    ]


def learn_design(side: Side, frames: Frames, holds_edges: bool = False) -> Design:
    """Linear terms come first, so that where one repeats the straight part of a smooth, the smooth gives way."""
    linear = [term for term in side.terms if term[0].function not in STANDS_ALONE]
    parts = {atom: _learn_part(atom, frames, side) for atom in side.atoms if atom.function not in STANDS_ALONE}
    random_groups = {a.inputs for a in side.atoms if a.function == "re" and a.options.get("effects", Side()).intercept}
    penalised: list[Term] = []
    for atom in (atom for atom in side.atoms if atom.function in STANDS_ALONE):
        *_, last = variables = atom_variables(atom, frames.header)
        if atom.function == "re":
            effects = _learn_products(atom.options.get("effects", Side()), frames)
            penalised.append(learn_random_effects(frames, atom.name, variables[-len(atom.inputs) :], effects))
        elif last.kind == "labels":
            name = f"C({last.code})" if "by_factor" in atom.options else str(last)
            group, factor = Atom(name, None, (last.code,)), Factor(name, last, frames.levels(last))
            penalised += learn_smooths(frames, atom, factor, holds_edges)
            # Each group's curve is centred, so its height needs a term, unless the formula has one already.
            if (last.code,) not in random_groups and not any(
                len(t) == 1 and isinstance(parts[t[0]], Factor) and t[0].inputs == group.inputs for t in linear
            ):
                parts[group] = replace(factor, reference=0)
                linear = sorted([*linear, (group,)], key=len)
        else:
            penalised += learn_smooths(frames, atom, last if "by" in atom.options else None, holds_edges)
    products = _full_rank([[parts[atom] for atom in term] for term in [*([()] if side.intercept else []), *linear]])
    design = Design((*products, *penalised), tuple(map(Variable, side.offsets)))
    width = sum(term.width for term in design.terms if not isinstance(term, RandomEffects))
    if width > MOST_COLUMNS:
        raise InputError(f"The formula makes {width:,} columns. The limit is {MOST_COLUMNS:,}.")
    return design


def _learn_products(side: Side, frames: Frames) -> tuple[Product, ...]:
    parts = {atom: _learn_part(atom, frames, side) for atom in side.atoms}
    return tuple(_full_rank([[parts[atom] for atom in term] for term in [()] * side.intercept + list(side.terms)]))


def _learn_part(atom: Atom, frames: Frames, side: Side) -> Part:
    (variable,) = atom_variables(atom, frames.header)
    if atom.function == "poly":
        return learn_polynomial(
            frames, variable, atom.name, atom.options.get("degree", 1), bool(atom.options.get("raw"))
        )
    if atom.function in ("center", "scale"):
        return learn_standardised(frames, variable, atom.name, atom.function == "scale")
    if variable.kind == "numbers":
        return Numeric(atom.name, variable, frames.census.widths.get(variable))
    levels, reference = frames.levels(variable), 0
    if atom.name in side.swept and len(levels) > max(10, frames.n_rows / 2):
        raise InputError(
            f"{atom.name!r} has {len(levels):,} different values, so it looks like an identifier. "
            f"Leave it out with '. - {quote(atom.name)}'."
        )
    if "reference" in atom.options:
        reference = int(Labels(np.zeros(1, np.intp), [as_level(atom.options["reference"])]).positions(levels)[0])
        if reference < 0:
            raise unknown(f"{variable} level", atom.options["reference"], levels)
    return Factor(atom.name, variable, levels, reference)


def _full_rank(terms: list[list[Part]]) -> Iterator[Product]:
    """Code each factor with or without its reference level, so that no term repeats what earlier ones span.

    A term with factors A and B spans four spaces: the constant, A's contrasts, B's, and their product. Those that are
    new are kept, and two that differ only by one factor's contrasts are joined into that factor's full set of levels.
    """
    spanned: set[frozenset[int]] = set()
    for parts in terms:
        factors = [id(part) for part in parts if isinstance(part, Factor)]
        if len(factors) > 10:
            raise InputError(f"An interaction of {len(factors)} factors is more than the limit of 10.")
        numbers = frozenset(map(id, parts)) - set(factors)
        spaces: list[dict[int, bool]] = []  # For each factor in a space, whether all its levels have columns.
        for chosen in (chosen for size in range(len(factors) + 1) for chosen in combinations(factors, size)):
            if numbers | set(chosen) not in spanned:
                spanned.add(numbers | set(chosen))
                _join(spaces, dict.fromkeys(chosen, False))
        for space in spaces:
            kept = [part for part in parts if id(part) in numbers or id(part) in space]
            coded = [replace(p, reference=None) if isinstance(p, Factor) and space[id(p)] else p for p in kept]
            yield Product(tuple(coded))


def _join(spaces: list[dict[int, bool]], new: dict[int, bool]) -> None:
    for old in spaces:
        extra = new.items() - old.items()
        if len(new) == len(old) + 1 and len(extra) == 1 and not (item := extra.pop())[1]:
            spaces.remove(old)
            return _join(spaces, new | {item[0]: True})
    return spaces.append(new)
