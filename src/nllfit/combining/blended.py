"""The predictor of a blend."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nllfit.combining.pool import Pool, PoolEntry
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.families.distribution.ensemble import Ensemble
from nllfit.families.wrappers.mean_of import Total
from nllfit.fits.bands import Quantity
from nllfit.fits.familiar import Familiar
from nllfit.fits.predictor import Predictor, Uncertainty
from nllfit.formula.frame import Frame, Variable
from nllfit.learning.recalibration.derived import Derived
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.schema import stored

_MEMBERS = 16
"""So many sets of linear predictors, dealt out by share, stand for the parts where draws are wanted."""


@stored("combining.part", "predictor family share familiar")
@dataclass(frozen=True)
class Part:
    predictor: Predictor
    family: Family
    share: float
    familiar: Familiar | None = None
    """If it is given, the part leaves rows that are unlike these to the others."""

    def family_like(self, leading: Family) -> Family:
        """The family that its rows follow, which is that of a total where the leading one is."""
        return Total(self.family) if isinstance(leading, Total) else self.family

    def usable(self, frame: Frame) -> Frame:
        """The rows that it can predict, from a frame that kept those with gaps."""
        pairs = [(v, v if v in frame.values else replace(v, optional=True)) for v in self.predictor.variables]
        own = replace(frame, values={variable: frame[read] for variable, read in pairs if read in frame.values})
        faults = [_gaps(variable, values) for variable, values in own.values.items() if not variable.optional]
        faults += self.familiar.flags(own).values() if self.familiar else ()
        return own.take(np.flatnonzero(~np.any(faults, axis=0))) if np.any(faults) else own


def _gaps(variable: Variable, values: Any) -> NDArray[np.bool_]:
    if variable.kind == "labels":
        return values.codes < 0
    return np.isnan(values if values.ndim == 1 else values @ np.ones(values.shape[1]))


@stored("combining.blend", "parts")
@dataclass(frozen=True)
class BlendPredictor(Predictor):
    """Each part includes its doubt about its estimates. Parameters are those of the parts in the leading family."""

    parts: list[Part]

    @property
    def variables(self) -> list[Variable]:
        """A row with a gap is kept, unless every part needs that value."""
        every = [variable for part in self.parts for variable in part.predictor.variables]
        return list(dict.fromkeys(map(self.as_read, every)))

    def as_read(self, variable: Variable) -> Variable:
        return variable if variable in self._shared else replace(variable, optional=True)

    @cached_property
    def _shared(self) -> set[Variable]:
        return set.intersection(*(set(part.predictor.variables) for part in self.parts))

    def with_function(self, function: Callable[..., Any] | None) -> Predictor:
        return BlendPredictor([replace(part, predictor=part.predictor.with_function(function)) for part in self.parts])

    def _leading(self, family: Family) -> list[int]:
        stated = family.single if isinstance(family, Total) else family
        return [place for place, part in enumerate(self.parts) if part.family == stated]

    def locate(self, family: Family, frame: Frame, uncertainty: bool) -> Uncertainty:
        """The parts' own doubts travel in `between`, as records, so that blocks of rows can be joined."""
        uncertainties = [
            part.predictor.locate(part.family_like(family), part.usable(frame), True) for part in self.parts
        ]
        leading = self._leading(family)
        edges = np.cumsum([self.parts[place].share for place in leading])
        members = []
        for member, turn in enumerate(np.searchsorted(edges, edges[-1] * (np.arange(_MEMBERS) + 0.5) / _MEMBERS)):
            centre = uncertainties[leading[turn]].centre
            members.append(centre if centre.ndim == 2 else centre[:, member % centre.shape[1]])
        centre = np.stack(members, axis=1)
        for member in members:  # A row that one part leaves goes to another.
            np.copyto(centre, member[:, None], where=np.isnan(centre))
        return Uncertainty(
            centre,
            None,
            between=_records({str(place): _packed(uncertainty) for place, uncertainty in enumerate(uncertainties)}),
        )

    def distributions(self, family: Family, located: Uncertainty, given: Params) -> list[Distribution]:
        """Each part's own."""
        records: Any = located.between
        return [
            part.predictor.distribution(part.family_like(family), _unpacked(records[str(place)]), given)
            for place, part in enumerate(self.parts)
        ]

    def distribution(self, family: Family, located: Uncertainty, given: Params) -> Distribution:
        rows, each = np.arange(len(located.centre)), self.distributions(family, located, given)
        entries = [PoolEntry(own, part.share, rows) for own, part in zip(each, self.parts, strict=True)]
        return Derived(Ensemble(family, located.centre, given), Pool(family, entries))

    def bounds(self, family: Family, frame: Frame, quantity: Quantity, level: float) -> tuple[Floats, Floats]:
        """The parts' bounds, averaged by share."""
        parts = [self.parts[place] for place in self._leading(family)]
        ends = np.array([part.predictor.bounds(family, part.usable(frame), quantity, level) for part in parts])
        shares = np.array([part.share for part in parts])[:, None, None] * ~np.isnan(ends)
        lower, upper = np.nansum(shares * ends, axis=0) / shares.sum(axis=0)
        return lower, upper


def predict_frame(predictor: Predictor, family: Family, frame: Frame, given: Params) -> Distribution:
    """For the rows that a frame kept, and no others."""
    table = frame.table if frame.kept is None else frame.table.take(frame.kept)
    return predictor.predict(family, replace(frame, table=table, kept=None), given, False)


def _records(fields: dict[str, NDArray[Any]]) -> NDArray[Any]:
    rows = len(next(iter(fields.values())))
    records = np.empty(rows, [(name, values.dtype, values.shape[1:]) for name, values in fields.items()])
    for name, values in fields.items():
        records[name] = values
    return records


def _packed(uncertainty: Uncertainty) -> NDArray[Any]:
    """Every block of rows gets the same fields, whether or not it has new groups."""
    fields = {"centre": uncertainty.centre, "is_conjugate": np.full(len(uncertainty.centre), uncertainty.is_conjugate)}
    if uncertainty.covariance is not None:
        fields |= {"covariance": uncertainty.covariance, "between": np.zeros(uncertainty.centre.shape)}
    return _records(fields if uncertainty.between is None else fields | {"between": uncertainty.between})


def _unpacked(records: NDArray[Any]) -> Uncertainty:
    fields = {name: np.ascontiguousarray(records[name]) for name in records.dtype.names or ()}
    is_conjugate = bool(fields["is_conjugate"].all())
    return Uncertainty(
        fields["centre"], fields.get("covariance"), between=fields.get("between"), is_conjugate=is_conjugate
    )
