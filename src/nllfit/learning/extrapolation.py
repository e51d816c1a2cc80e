"""What a learner says about a row with an input unlike any that it trained on.

A number beyond its range is held at the edge, and a new gap or level becomes the average input, so the other inputs
keep their say. The uncertainty that this leaves is measured row by row, as how far the outputs move when the unfamiliar
inputs take familiar values. An input that hardly matters therefore hardly widens the prediction.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from nllfit.families.base import Family, Params
from nllfit.families.distribution import Floats
from nllfit.formula.frame import Frame
from nllfit.learning.head import Head
from nllfit.learning.inputs import Category, Encoder, Number, Places, as_dense
from nllfit.tables.columns import Labels

VARIANTS = 8
"""How many sets of familiar values a row is tried with."""
_WEAKEST_WIDENING = 0.1
"""A spread parameter that moves the whole spread less than this, in logs a unit of output, is not used to widen it."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class StandIns:
    """Familiar values for the inputs of some encoders."""

    encoders: Sequence[Encoder]
    margin: float = 0.0
    """The share of its range by which a number may pass the edge before it is held."""

    def held(self, frame: Frame) -> Frame:
        """With each number held inside its range."""
        values = dict(frame.values)
        for number in self._numbers:
            columns = as_dense(frame[number.term.variable]).copy()
            columns[:, number.varies] = columns[:, number.varies].clip(*self._limits(number))
            values[number.term.variable] = columns
        return Frame(frame.table, values, frame.kept, frequencies=frame.frequencies)

    def variant(self, frame: Frame, index: int) -> Frame:
        """One of the `VARIANTS`. Over all of them, each unfamiliar input runs evenly through its stand-ins."""
        varied, seen = self.held(frame), 0
        for number in self._numbers:
            shares = _shares(index, seen + np.arange(len(number.varies)))
            seen += len(number.varies)
            given = as_dense(frame[number.term.variable])[:, number.varies]
            varied[number.term.variable][:, number.varies] = self._vary_number(number, given, shares)
        for place, factor in enumerate(self._factors):
            varied.values[factor.variable] = _vary_factor(factor, frame, _shares(index, np.array(seen + place)))
        return varied

    @property
    def _numbers(self) -> list[Number]:
        return list({number.term.variable: number for each in self.encoders for number in each.numbers}.values())

    @property
    def _factors(self) -> list[Category]:
        """An embedded factor is left out, since training has taught the network about its unknown levels."""
        return list({f.variable: f for each in self.encoders for f in each.categories if not f.embedded}.values())

    def _limits(self, number: Number) -> tuple[Floats, Floats]:
        low, high = number.knots[:, 0], number.knots[:, -1]
        return low - self.margin * (high - low), high + self.margin * (high - low)

    def _vary_number(self, number: Number, given: Floats, shares: Floats) -> Floats:
        """A gap takes a quantile. A number beyond the edge is reflected, to up to twice as far inside it.

        A trend of slope b then gives an error of about b times the distance, as holding it does.
        """
        low, high = self._limits(number)
        held = given.clip(low, high)
        reflected = held - shares * (2 * (given - held)).clip(low - high, high - low)
        nearest_knots = np.round(shares * (number.knots.shape[1] - 1)).astype(int)
        quantiles = number.knots[np.arange(len(shares)), nearest_knots]
        return np.where(np.isnan(given) & np.isin(number.varies, number.complete), quantiles, reflected)


def _shares(index: int, inputs: Places) -> Floats:
    """The midpoints of equal strata of 0 to 1. Each input starts at another, so that they do not all move together."""
    starts = np.floor(inputs * _GOLDEN_RATIO % 1 * VARIANTS)
    return ((index + starts) % VARIANTS + 0.5) / VARIANTS


def _vary_factor(factor: Category, frame: Frame, share: Floats) -> Labels:
    places = factor.codes(frame)
    places[places < 0] = np.searchsorted(factor.shares.cumsum(), share)
    return Labels(np.where(places == len(factor.levels), -1, places), factor.levels)


def widened(family: Family, head: Head, outputs: Floats, uncertainty: Floats, offsets: Floats, given: Params) -> Floats:
    """An ensemble's outputs, (rows, members, k), with a further standard deviation `uncertainty`, (rows, k), in each.

    The members are moved apart. Where the family has a spread, that takes half of the location's variance, so that the
    mixture stays in one piece however far apart they are.
    """
    members, roles = outputs.shape[1], np.array([family.parameters[owner].role for owner in family.owners])
    is_location = roles == "location"
    spreads = np.flatnonzero((roles == "spread") & (np.abs(head.widening) > _WEAKEST_WIDENING))
    outputs, uncertainty = (
        outputs.copy(),
        np.where(is_location, uncertainty, uncertainty / 2),
    )  # A spread's own doubt acts in logs.
    if len(spreads) and is_location.sum() == 1:
        share = 0.5 if members > 1 else 1.0
        ratio = _doubt_over_spread(family, head, outputs.mean(axis=1), uncertainty[:, 0], offsets, given)
        outputs[:, :, spreads[0]] += np.log1p(share * ratio**2)[:, None] / 2 / head.widening[spreads[0]]
        uncertainty[:, 0] *= np.sqrt(1 - share)
    if members > 1:
        scores = special.ndtri((np.arange(members) + 0.5) / members)
        orders = np.random.default_rng(0).permuted(np.tile(scores / scores.std(), (len(roles), 1)), axis=1)
        outputs += uncertainty[:, None, :] * orders.T
    return outputs


def _doubt_over_spread(
    family: Family, head: Head, outputs: Floats, uncertainty: Floats, offsets: Floats, given: Params
) -> Floats:
    """How far the location's uncertainty moves the centre of each row's distribution, in units of its spread."""
    step = 0.01
    nudge = step * (np.arange(outputs.shape[1]) == 0)
    centre, spread = head.bulk(family, outputs, offsets, given)
    moved, _ = head.bulk(family, outputs + nudge, offsets, given)
    return np.nan_to_num(np.abs(moved - centre) / step * uncertainty / spread, posinf=0)
