"""The columns that a function is given."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from nllfit.errors import InputError
from nllfit.families.maths import Array
from nllfit.families.numerics import take
from nllfit.formula.design import atom_variables
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Frames
from nllfit.formula.parser import Side
from nllfit.formula.terms import Factor, Numeric
from nllfit.tables.table import Table

Columns = dict[str, Array]
Source = Numeric | Factor


@dataclass(frozen=True)
class Inputs:
    """Some rows. They know their count, since a formula may name no column."""

    count: int
    columns: Columns

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: Array) -> "Inputs":
        return Inputs(len(range(self.count)[rows] if isinstance(rows, slice) else rows), take(self.columns, rows))

    def split(self, most: int) -> list[slice]:
        """Runs of so many rows. The last two share what is left, since a short one would compile kernels of its own."""
        edges = [*range(0, self.count, most), self.count]
        if len(edges) > 2:
            edges[-2] = (edges[-3] + edges[-1]) // 2
        return [slice(*pair) for pair in pairwise(edges)]


def named_variables(sides: Iterable[Side], table: Table) -> list[Variable]:
    variables = []
    for side in sides:
        shaped = [":".join(a.name for a in t) for t in side.terms if len(t) > 1 or t[0].function not in (None, "C")]
        for term in (*shaped, *(f"offset({code})" for code in side.offsets)):
            raise InputError(
                f"For a function, the formula only lists its columns, as in 'y ~ a + b'. Move {term} into the function."
            )
        variables += [atom_variables(atom, table)[0] for atom in side.atoms]
    return list(dict.fromkeys(variables))


def learn_source(variable: Variable, frames: Frames) -> Source:
    if variable.kind == "labels":
        # The function knows a level by its place, which must not shift in a fold that lacks another.
        return Factor(str(variable), variable, frames.levels(variable, keep_unused=True))
    return Numeric(str(variable), variable, frames.census.widths.get(variable))


def read_inputs(sources: list[Source], frame: Frame) -> Inputs:
    """Numbers as they are, and a factor as the place of each row's level."""

    def read(source: Source) -> Array:
        if isinstance(source, Factor):
            return source.codes(frame).astype(np.int64)
        source.build(frame)  # This checks the width of a matrix.
        values = frame[source.variable]
        return values.ravel() if source.matrix_width is None else values

    return Inputs(frame.n_rows, {source.name: read(source) for source in sources})


def invent_rows(sources: list[Source], inputs: Inputs, count: int = 8) -> Columns:
    """Rows like the data but not among them, on which to recognise the function when a model is opened."""
    rng, columns = np.random.default_rng(0), {}
    for source in sources:
        column = inputs.columns[source.name]
        if isinstance(source, Factor):
            columns[source.name] = rng.integers(len(source.levels), size=count)
        else:
            column = column.toarray() if sparse.issparse(column) else column
            mean, spread = column.mean(axis=0), column.std(axis=0)
            # Staying short of 0 keeps a positive column positive, for the sake of its logs and powers.
            spread = np.where((column >= 0).all(axis=0), np.minimum(spread, 0.6 * mean), spread)
            columns[source.name] = mean + spread * rng.uniform(-1.6, 1.6, (count, *column.shape[1:]))
    return columns
