"""The vector of all coefficients, and the maps between it and each row's raw values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from nllfit.errors import InputError
from nllfit.families.maths import Array
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import Coded

MOST_COEFFICIENTS = 10_000
"""Apart from those of the location's largest factor."""
_WORTH_ELIMINATING = 100


@dataclass(frozen=True)
class Layout:
    """Where everything lies in the vector of coefficients.

    A predictor is one raw value of the family: a parameter, or one column of a wide parameter.
    """

    parameters: list[int]
    """For each predictor, whose design it uses."""
    places: list[slice]
    run: slice
    """The coefficients of the first predictor's largest factor, if that is large enough to eliminate."""

    @staticmethod
    def of(parameters: list[int], widths: Sequence[int], location: Matrix | None = None) -> "Layout":
        edges = np.cumsum([0, *(widths[index] for index in parameters)]).tolist()
        run = slice(0, 0)
        for piece, columns in zip(location.pieces, location.columns, strict=True) if location else ():
            if isinstance(piece, Coded) and piece.width > max(_WORTH_ELIMINATING, run.stop - run.start):
                run = slice(int(columns[0]), int(columns[-1]) + 1)
        if location and edges[-1] - (run.stop - run.start) > MOST_COEFFICIENTS:
            raise InputError(
                f"The model has {edges[-1]:,} coefficients. The limit is {MOST_COEFFICIENTS:,}, "
                "apart from one large factor or random intercept in the first formula."
            )
        return Layout(parameters, [slice(*pair) for pair in pairwise(edges)], run)

    @property
    def size(self) -> int:
        return self.places[-1].stop

    @property
    def core_size(self) -> int:
        """The coefficients that are left once the run is eliminated."""
        return self.size - (self.run.stop - self.run.start)

    @property
    def locations(self) -> int:
        """How many predictors belong to the first parameter."""
        return self.parameters.count(0)

    @cached_property
    def is_location(self) -> Array:
        return np.arange(self.size) < self.places[self.locations - 1].stop

    def for_coefficients(self, values: Array) -> Array:
        """From a value for each predictor to one for each of its coefficients."""
        return np.repeat(values, [at.stop - at.start for at in self.places])

    def changes(self, matrices: Sequence[Matrix], coefficients: Array) -> Array:
        """X β for each predictor, (k, rows), without offsets."""
        return np.array(
            [matrices[i].times(coefficients[at]) for i, at in zip(self.parameters, self.places, strict=True)]
        )

    def raw(self, matrices: Sequence[Matrix], coefficients: Array) -> Array:
        """The raw values, (k, rows)."""
        raw = self.changes(matrices, coefficients)
        for line, index in zip(raw, self.parameters, strict=True):
            if matrices[index].offset is not None:
                line += matrices[index].offset
        return raw

    def transposed_times(self, matrices: Sequence[Matrix], lines: Array) -> Array:
        """From derivatives in each row's raw values, (k, rows), to those in the coefficients."""
        return np.concatenate(
            [matrices[i].transposed_times(line) for i, line in zip(self.parameters, lines, strict=True)]
        )

    def covariances(self, matrices: Sequence[Matrix], root: Array, diagonal: Array, count: int) -> Array:
        """Each row's covariance among the first `count` predictors, given the coefficients' as in `Inverse`."""
        covariance = np.empty((matrices[0].n_rows, count, count))
        step = max(200_000 // max(root.shape[1], 1), 64)
        for first in range(0, len(covariance), step):
            rows = slice(first, first + step)
            some = [matrix[rows] for matrix in matrices] if step < len(covariance) else matrices
            spread = [some[self.parameters[a]].times(root[self.places[a]]) for a in range(count)]
            for a in range(count):
                for b in range(a + 1):
                    covariance[rows, a, b] = covariance[rows, b, a] = np.einsum("ij,ij->i", spread[a], spread[b])
        covariance[:, 0, 0] += matrices[0].squares_times(diagonal[self.places[0]])
        return covariance
