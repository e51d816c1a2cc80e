"""Where each step stands among a country's public holidays. The `holidays` package is imported only when asked for."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nllfit.errors import InputError, unknown
from nllfit.plumbing.schema import stored
from nllfit.series.arrays import Floats, Integers, Mask
from nllfit.series.calendar import Calendar, on_the_clock

if TYPE_CHECKING:
    from holidays import HolidayBase

_REACH = 3
"""The days either side of a holiday that it may affect: a long weekend, or half the way from Christmas to New Year."""
_OFFSETS = 2 * _REACH + 1
DEVIATIONS_PER_LOG = 5
"""A typical series varies by a fifth. So many standard deviations of any other count as a log of 1 does."""
_REMARK = re.compile(r" \([^)]*(observed|estimated)[^)]*\)")
_RIDGE = 2.0
"""In days of evidence. A holiday that was seen once, and so in two changes, keeps half of what sets it apart."""


class Nearness(NamedTuple):
    """Of each of some steps to the nearest holiday."""

    names: Integers
    """That holiday's place among those that the fit met, or -1 for any other."""
    offsets: Integers
    """The days since it, or the steps where those are longer."""
    is_near: Mask
    is_workday: Mask
    """Whether it is outside the country's weekend."""

    @property
    def occasions(self) -> Integers:
        """A number for each day around each known holiday, from 1, and 0 for the other steps."""
        return (1 + self.names * _OFFSETS + self.offsets + _REACH) * (self.is_near & (self.names >= 0))

    @property
    def kinds(self) -> Integers:
        """The same for holidays in general, with the weekend apart."""
        return (1 + self.is_workday * _OFFSETS + self.offsets + _REACH) * self.is_near


@stored("series.holidays", "country names effects")
@dataclass(frozen=True)
class Holidays:
    country: str
    names: list[str]
    effects: Floats
    """The usual change in a series: for each of the `kinds`, then for each of the `occasions`."""

    @staticmethod
    def learn(country: str, calendar: Calendar, steps: Integers, changes: Floats, lag: int) -> "Holidays":
        """`changes` holds the series' mean change over `lag` steps, on which the effects are a ridge regression."""
        blank = Holidays(country, sorted(set(_nearest(country, calendar, steps)[0]) - {""}), np.empty(0))
        nearness, width = blank.near(calendar, steps), 2 + (2 + len(blank.names)) * _OFFSETS
        # The steps of a day have one row of the design between them.
        rows = np.flatnonzero(np.isfinite(changes) & (np.arange(len(steps)) >= lag))
        places = _places(nearness)
        pairs, groups, counts = np.unique(
            np.hstack([places[rows], places[rows - lag]]), axis=0, return_inverse=True, return_counts=True
        )
        design = np.zeros((len(pairs), width))
        np.add.at(design, (np.arange(len(pairs))[:, None], pairs), [1, 1, -1, -1])
        design[:, [0, 1 + 2 * _OFFSETS]] = 0  # Ordinary days are the reference.
        ridge = _RIDGE * max(1, 1 / calendar.days_per_step) * np.eye(width)
        sums = np.bincount(groups.ravel(), changes[rows], len(pairs))
        return replace(blank, effects=np.linalg.solve(design.T * counts @ design + ridge, design.T @ sums))

    @property
    def embedding_rows(self) -> int:
        return 1 + len(self.names) * _OFFSETS

    def near(self, calendar: Calendar, steps: Integers) -> Nearness:
        names, offsets, is_workday = _nearest(self.country, calendar, steps)
        return Nearness(pd.Index(self.names, object).get_indexer(names), offsets, names != "", is_workday)

    def effect(self, nearness: Nearness) -> Floats:
        return self.effects[_places(nearness)].sum(axis=1)

    def features(self, nearness: Nearness) -> Floats:
        """The usual effect, and indicators of a holiday and of the days next to it."""
        days = (nearness.offsets[:, None] == [-1, 0, 1]) & (nearness.is_near & nearness.is_workday)[:, None]
        return np.column_stack(
            [DEVIATIONS_PER_LOG * self.effect(nearness), days, nearness.is_near & (nearness.offsets == 0)]
        )


def check_country(country: object) -> None:
    import holidays

    if not isinstance(country, str):
        raise InputError(f"holidays is a country's code, such as 'US' or 'DE-BY', not {country!r}.")
    codes = [*holidays.EntityLoader.get_country_codes(), *holidays.EntityLoader.get_financial_codes()]
    code, _, region = country.upper().partition("-")
    if code not in codes:
        raise unknown("country code", country, codes)
    if region and region not in (known := holidays.country_holidays(code).subdivisions):
        raise unknown(f"region of {code} with holidays called", region, known)


def _places(nearness: Nearness) -> Integers:
    """Of each step's two effects. What is special about one holiday is learned on workdays, or on the day itself."""
    is_telling = nearness.is_workday | (nearness.offsets == 0)
    return np.column_stack([nearness.kinds, 1 + 2 * _OFFSETS + nearness.occasions * is_telling])


def _listed(country: str, years: range) -> "HolidayBase":
    import holidays

    code, _, region = country.upper().partition("-")
    # Without a language, the names would follow the machine's, and a saved forecaster would not know them.
    own = holidays.country_holidays(code)
    language = "en_US" if "en_US" in own.supported_languages else own.default_language
    return holidays.country_holidays(code, region or None, years, language=language)


def _nearest(country: str, calendar: Calendar, steps: Integers) -> tuple[NDArray[np.object_], Integers, Mask]:
    """For consecutive steps: the name of a holiday within reach or "", the offset from it, and being a workday."""
    clock = on_the_clock(calendar.starts(steps))
    listed = _listed(country, range(clock[0].year - 1, clock[-1].year + 2))
    names = pd.Series([_REMARK.sub("", name) for name in listed.values()], pd.DatetimeIndex(list(listed)), object)
    if calendar.days_per_step > 1:
        names = names.groupby(calendar.steps(names.index.tz_localize(calendar.zone))[0]).agg(_joined)
        places, reach, is_workday = steps, int(calendar.days_per_step <= 7), np.ones(len(steps), bool)
    else:
        days = Calendar("day")
        names = names.set_axis(days.units(names.index)).sort_index()
        places, reach, is_workday = days.units(clock), _REACH, ~np.isin(clock.day_of_week, list(listed.weekend))
    found = names.index.get_indexer(places, "nearest", tolerance=reach)
    offsets = (places - np.append(names.index, 0)[found]) * (found >= 0)
    return np.append(names.to_numpy(object), "")[found], offsets.astype(int), is_workday


def _joined(names: pd.Series) -> str:
    return "; ".join(sorted(set(names)))
