"""What the user says about holding rows out inside a fit, and what the fit then predicts for those rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nllfit.errors import InputError
from nllfit.families.distribution import Distribution
from nllfit.families.observed import Observed
from nllfit.formula.expressions import quote
from nllfit.formula.frame import Frame, Variable, infer_variable
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.tables.table import Table


@dataclass(frozen=True, eq=False)
class HoldOut:
    """At most one of these is given. With none, `learning.folds` looks for dependent rows itself."""

    group: str | None = None
    """A column. Rows with the same value are held out together."""
    time: str | None = None
    """A column. The latest rows are held out."""
    validation: Any = None
    """Other data to judge on, so that every row is fitted."""

    def __post_init__(self) -> None:
        if len(self.given) > 1:
            raise InputError(f"Rows are split by {self.given[0]} or by {self.given[1]}. Give one of the two.")
        for name in (self.group, self.time):
            if not isinstance(name, str | None):
                raise InputError(f"group and time take the name of a column, not a {type(name).__name__}.")

    @property
    def given(self) -> list[str]:
        """The names of the arguments that were given."""
        return [name for name, value in vars(self).items() if value is not None]

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.group, self.time) if name is not None]

    def variables(self, table: Table) -> list[Variable]:
        """Its column, if it has one. A gap there is kept, so that it can be refused by name."""
        if self.group is not None:
            return [Variable(quote(self.group), "labels", optional=True)]
        if self.time is not None:
            return [Variable(quote(self.time), infer_variable(quote(self.time), table).kind, optional=True)]
        return []


class OutOfFold(NamedTuple):
    """Predictions of rows by the part of a fit that did not see them."""

    rows: Ints
    """Their places in the table, or in the validation data if there are any."""
    predicted: Distribution
    observed: Observed
    units: Floats | None = None
    """A key for each, which rows that were held out together share."""
    folds: Sequence[Ints] = ()
    """The rows of the table that each member held out."""


def table_rows(frame: Frame, rows: Ints) -> Ints:
    """The places in the table of some of a frame's rows."""
    return rows if frame.kept is None else frame.kept[rows]
