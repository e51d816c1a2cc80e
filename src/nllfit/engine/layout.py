"""The vector of all coefficients, and the maps between it and each row's linear predictors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from nllfit.errors import InputError
from nllfit.formula.matrix import Matrix
from nllfit.optimize.hessian import Partition
from nllfit.plumbing.arrays import Bools, Floats, Ints

MOST_COEFFICIENTS = 10_000
"""In the Hessian's dense core."""
_WORTH_ELIMINATING = 100
"""Fewer coefficients than this cost nothing in the core."""


@dataclass(frozen=True, eq=False)
class Layout:
    """Where everything lies in the vector of coefficients.

    A family has a linear predictor for each parameter, or for each column of a wide parameter. It is that parameter on
    its link scale.
    """

    designs: list[int]
    """For each linear predictor, which of a block's matrices it uses."""
    places: list[slice]
    """For each, the coefficients that it uses. In a nonlinear model, they all share all of them."""
    locations: int
    """How many of them belong to the first parameter."""
    predictors: Ints
    """For each coefficient, the first linear predictor that it moves."""
    partition: Partition

    @staticmethod
    def of(designs: list[int], widths: Sequence[int]) -> "Layout":
        sizes = [widths[index] for index in designs]
        edges = np.cumsum([0, *sizes]).tolist()
        places = [slice(*pair) for pair in pairwise(edges)]
        return Layout(designs, places, designs.count(0), np.repeat(np.arange(len(sizes)), sizes), Partition(edges[-1]))

    def eliminating(self, matrices: Sequence[Matrix]) -> "Layout":
        """The layout whose diagonal blocks are the largest that these matrices offer."""
        groups = max(self._candidate_groups(matrices), key=np.size, default=self.partition.groups)
        partition = Partition(self.size, groups) if groups.size > _WORTH_ELIMINATING else self.partition
        if len(partition.core) > MOST_COEFFICIENTS:
            raise InputError(
                f"The model has {self.size:,} coefficients. The limit is {MOST_COEFFICIENTS:,}, apart from those of "
                "one grouping's random effects, or of one large factor in the first formula."
            )
        return replace(self, partition=partition)

    def _candidate_groups(self, matrices: Sequence[Matrix]) -> Iterator[Ints]:
        shared: dict[str, list[Ints]] = {}
        for predictor, (index, at) in enumerate(zip(self.designs, self.places, strict=True)):
            for j, piece in matrices[index].factors().items():
                columns = at.start + matrices[index].columns[j]
                if piece.grouping:
                    shared.setdefault(piece.grouping, []).append(columns)
                elif predictor == 0:
                    yield columns[:, None]
        yield from map(np.column_stack, shared.values())

    @property
    def size(self) -> int:
        return self.partition.size

    @property
    def core_size(self) -> int:
        return len(self.partition.core)

    @property
    def is_shared(self) -> bool:
        return any(later.start < earlier.stop for earlier, later in pairwise(self.places))

    @cached_property
    def is_location(self) -> Bools:
        return self.predictors < self.locations

    def changes(self, matrices: Sequence[Matrix], coefficients: Floats) -> Floats:
        """X β for each linear predictor, (k, rows), without offsets."""
        return np.array([matrices[i].times(coefficients[at]) for i, at in zip(self.designs, self.places, strict=True)])

    def linear_predictors(self, matrices: Sequence[Matrix], coefficients: Floats) -> Floats:
        """η, (k, rows)."""
        eta = self.changes(matrices, coefficients)
        for line, index in zip(eta, self.designs, strict=True):
            if matrices[index].offset is not None:
                line += matrices[index].offset
        return eta

    def transposed_times(self, matrices: Sequence[Matrix], lines: Floats) -> Floats:
        """From derivatives in each row's linear predictors, (k, rows), to those in the coefficients."""
        sums = np.zeros(self.size)
        for index, at, line in zip(self.designs, self.places, lines, strict=True):
            sums[at] += matrices[index].transposed_times(line)
        return sums
