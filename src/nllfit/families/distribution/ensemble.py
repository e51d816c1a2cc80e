"""The prediction of an ensemble: its members' distributions, mixed in equal shares."""

import numpy as np

from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution, Floats
from nllfit.families.maths import Array
from nllfit.families.numerics.modes import search_mode
from nllfit.families.wrappers.blend import Blend


class Ensemble(Distribution):
    """Its variance is `noise()` plus `disagreement()`."""

    def __init__(self, family: Family, raw: Array, given: Params) -> None:
        """`raw` has shape (rows, members, k)."""
        blend, shares = _Members(family), np.broadcast_to(1 / raw.shape[1], raw.shape[:2])
        super().__init__(blend, family.linked(raw) | given | {blend.share_name: shares})
        self._blend, self._raw, self._given, self._width = blend, raw, given, raw.shape[1]

    @property
    def members(self) -> list[Distribution]:
        """Each member's own distribution."""
        family = self._blend.component
        return [Distribution(family, family.linked(raw) | self._given) for raw in self._raw.swapaxes(0, 1)]

    @property
    def params(self) -> dict[str, Floats]:
        """The parameters by name, on their natural scales, with a leading axis of members."""
        each = [member.params for member in self.members]
        return {name: np.array([params[name] for params in each]) for name in each[0]}

    def noise(self) -> Floats:
        """The members' average variance: what more rows would not remove."""
        return np.mean([member.variance() for member in self.members], axis=0)

    def disagreement(self) -> Floats:
        """The variance between the members' means: what more rows would shrink."""
        means = np.array([member.mean() for member in self.members])
        with np.errstate(all="ignore"):
            return np.where(np.isinf(means).any(axis=0), np.inf, means.var(axis=0))


class _Members(Blend):
    def mode(self, **params: Array) -> Array:
        if self.has_classes:
            rows = np.ones(len(params[self.share_name]))
            return np.argmax([self.logpdf(code * rows, **params) for code in range(len(self.levels))], axis=0)
        # A family that searches for its mode takes one member at a time.
        modes = [self.component.mode(**member) for member in self.components_of(params)]
        return search_mode(self, params, np.array(modes, dtype=float))

    def __repr__(self) -> str:
        return f"ensemble({self.component})"
