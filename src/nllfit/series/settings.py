"""What the user asked for, checked before any data is read."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nllfit.errors import InputError
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.plumbing.checking import require_whole
from nllfit.plumbing.schema import stored
from nllfit.series.calendar import Calendar


@stored("series.settings", "target series time horizon family static known absent season steps seed")
@dataclass(frozen=True)
class Settings:
    """The arguments of `fit_series`. A family's spelling becomes the family, and a lone column a list."""

    target: str = "y"
    series: str | None = "id"
    time: str = "date"
    horizon: int = 12
    family: Any = "negative_binomial"
    static: Any = None
    known: Any = None
    absent: str | None = None
    season: int | None = None
    steps: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        tidied: dict[str, Any] = {
            "family": get_family(self.family),
            "static": _names(self.static),
            "known": _names(self.known),
        }
        tidied["series"] = self.series or None
        for name, least in {"horizon": 1, "season": 1, "steps": 1, "seed": 0}.items():
            if (number := getattr(self, name)) is not None or name in ("horizon", "seed"):
                require_whole(name, number, least)
                tidied[name] = int(number)
        for name, value in tidied.items():
            object.__setattr__(self, name, value)
        _check_family(self.family)
        _check_absent(self.absent, self.family)
        for name in self.columns:
            if not isinstance(name, str):
                raise InputError(f"Columns are named by text, not by {name!r}.")
            # A series' name may also be a static column, which then gives each series an embedding of its own.
            if self.columns.count(name) > 1 + (name == self.series and name in map(column_of, self.static)):
                raise InputError(f"The column {name!r} is named twice. It can play only one part.")

    @property
    def columns(self) -> list[str]:
        keys = [self.time] if self.series is None else [self.series, self.time]
        return [*keys, self.target, *map(column_of, self.static + self.known)]

    def seasons(self, calendar: Calendar) -> list[int]:
        """A stated season of 1 means none."""
        return calendar.seasons if self.season is None else [self.season] * (self.season > 1)


def column_of(entry: str) -> str:
    """C(store) names the column store, and says that its numbers are only labels."""
    return entry[2:-1].strip("`") if entry.startswith("C(") and entry.endswith(")") else entry


def _check_absent(absent: Any, family: Family) -> None:
    if absent not in (None, "zero", "missing"):
        raise InputError(f"absent is 'zero' or 'missing', not {absent!r}.")
    if absent == "zero" and not family.support.contains(np.zeros(())):
        raise InputError(
            f"Absent dates cannot be zero, since a {family} value must be {family.support.description}. "
            "Choose a family that allows 0, such as tweedie."
        )


def _names(names: Any) -> list[str]:
    if names is None:
        return []
    return [str(name) for name in names] if isinstance(names, Iterable) and not isinstance(names, str) else [str(names)]


def _check_family(family: Family) -> None:
    location, support = family.parameters[0], family.support
    if family.has_classes:
        reason = "its values are classes, which have no level to follow and no total"
    elif family.given:
        reason = f"it needs the {family.given[0]} of every row"
    elif (support.discrete or support.upper < np.inf) and not location.link.unitless:
        reason = f"the {location.link.name} link cannot be scaled to suit each series"
    elif support.lower != 0 and (support.discrete or np.isfinite([support.lower, support.upper]).any()):
        reason = f"its values must be {support.description}, which a change of scale would not respect"
    else:
        return
    raise InputError(
        f"The family {family} cannot forecast a series: {reason}. "
        "Use negative_binomial for counts, tweedie for amounts with zeros, gamma for positive ones, or student_t."
    )
