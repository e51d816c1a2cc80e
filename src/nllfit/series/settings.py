"""What the user asked for, checked before any data is read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from nllfit.errors import InputError, nearest
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.plumbing.checking import require_whole
from nllfit.plumbing.schema import stored
from nllfit.series.calendar import Calendar
from nllfit.series.holidays import check_country

LONGEST_SPAN = 100_000
"""In steps, of a horizon or a cycle. Paths are drawn one step at a time, and each holds a whole cycle."""
_MOST_TRAINING_STEPS = 10**7


@stored(
    "series.settings",
    "target series time horizon family static known absent season steps seed past holidays chooses_family",
)
@dataclass(frozen=True)
class Settings:
    """The arguments of `fit_series`. A family's spelling becomes the family, and a lone column or season a list."""

    target: str | list[str] = "y"
    """A list for a wide table, which has a column for each series."""
    series: str | None = "id"
    time: str | list[str] = "date"
    horizon: int = 12
    family: Family = "auto"  # type: ignore[assignment]
    """Until an automatic one is chosen, this is the normal, which allows every value."""
    static: list[str] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    absent: str | None = None
    season: list[int] | None = None
    steps: int | None = None
    seed: int = 0
    past: list[str] = field(default_factory=list)
    holidays: str | None = None
    chooses_family: bool = False

    def __post_init__(self) -> None:
        is_auto = isinstance(self.family, str) and self.family == "auto"
        require_whole("horizon", self.horizon, 1, LONGEST_SPAN)
        require_whole("seed", self.seed, 0)
        if self.steps is not None:
            require_whole("steps", self.steps, 1, _MOST_TRAINING_STEPS)
        tidied = {
            "target": _one_or_several("target", self.target),
            "series": self.series or None,
            "time": _one_or_several("time", self.time),
            "horizon": int(self.horizon),
            "family": get_family("normal" if is_auto else self.family),
            "chooses_family": self.chooses_family or is_auto,
            "static": _names(self.static),
            "known": _names(self.known),
            "past": _names(self.past),
            "season": None if self.season is None else _seasons(self.season),
        }
        for name, value in tidied.items():
            object.__setattr__(self, name, value)
        _check_family(self.family)
        _check_absent(self.absent, self.family)
        self._check_columns()
        if self.holidays is not None:
            check_country(self.holidays)

    @property
    def is_wide(self) -> bool:
        return isinstance(self.target, list)

    @property
    def target_name(self) -> str:
        return self.target if isinstance(self.target, str) else "value"

    @property
    def time_name(self) -> str:
        return self.time if isinstance(self.time, str) else "date"

    @property
    def future_columns(self) -> list[str]:
        """Those that the coming rows may have."""
        return [*_names(self.series), *_names(self.time), *map(column_of, self.static + self.known)]

    @property
    def columns(self) -> list[str]:
        return [*self.future_columns, *_names(self.target), *self.past]

    def seasons(self, calendar: Calendar) -> list[int]:
        """Shortest first. A stated season of 1 means none."""
        return calendar.seasons if self.season is None else [season for season in self.season if season > 1]

    def static_place(self, name: str) -> int:
        """Of a column among the static ones."""
        names = list(map(column_of, self.static))
        if not isinstance(name, str) or column_of(name) not in names:
            remedy = nearest(name, names) if names else "Name it under `static` in the fit (--static)."
            raise InputError(f"Series can be summed by a static column, and {name!r} is not one. {remedy}")
        return names.index(column_of(name))

    def _check_columns(self) -> None:
        if self.is_wide and self.series is not None:
            raise InputError(
                "Several targets make each of those columns a series, so no column can name the series as well. "
                "Give series=None (on the command line, --series '')."
            )
        if self.is_wide and self.static:
            raise InputError("A table with a column for each series has no place for static columns. Make it long.")
        if not isinstance(self.series, str | None):
            raise InputError(f"series is the name of one column, not {self.series!r}.")
        for name, count in Counter(self.columns).items():
            # A series' name may also be a static column, which then gives each series an embedding of its own.
            if count > 1 + (name == self.series and name in map(column_of, self.static)):
                raise InputError(f"The column {name!r} is named twice. It can play only one part.")


def column_of(entry: str) -> str:
    """C(store) names the column store, and says that its numbers are only labels."""
    return entry[2:-1].strip("`") if entry.startswith("C(") and entry.endswith(")") else entry


def _check_absent(absent: object, family: Family) -> None:
    if absent not in (None, "zero", "missing"):
        raise InputError(f"absent is 'zero' or 'missing', not {absent!r}.")
    if absent == "zero" and not family.support.contains(np.zeros(())):
        raise InputError(
            f"Absent dates cannot be zero, since a {family} value must be {family.support.description}. "
            "Choose a family that allows 0, such as tweedie."
        )


def _names(names: object) -> list[str]:
    if names is None:
        return []
    return [str(name) for name in names] if isinstance(names, Iterable) and not isinstance(names, str) else [str(names)]


def _one_or_several(argument: str, given: object) -> str | list[str]:
    if isinstance(given, str):
        return given
    if not isinstance(given, Iterable) or not (names := _names(given)):
        raise InputError(f"{argument} is the name of a column, or a list of names, not {given!r}.")
    return names


def _seasons(given: object) -> list[int]:
    seasons = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for season in seasons:
        require_whole("season", season, 1, LONGEST_SPAN)
    return np.unique(np.array(seasons, int)).tolist()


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
