"""`method="auto"`: the methods that suit the table, blended and calibrated out of fold."""

from dataclasses import dataclass
from numbers import Real

from nllfit.combining.blended import BlendPredictor
from nllfit.errors import InputError
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit, Method


@dataclass(frozen=True, repr=False)
class Auto(Method):
    """Boosted trees, a network and, on a small table, a linear model, each weighed by how it does on held-out rows."""

    name = "auto"
    predictor = BlendPredictor
    takes_gaps = True

    budget: float | None = None
    """In seconds. Trees stop growing once it is spent, and a part that would not finish in time is left out."""

    def __post_init__(self) -> None:
        budget = self.budget
        if budget is not None and (isinstance(budget, bool) or not isinstance(budget, Real) or not budget > 0):
            raise InputError(f"budget is a number of seconds above 0, not {budget!r}.")

    @property
    def holds_rows_out(self) -> bool:
        return True

    def after(self, seconds: float) -> "Auto":
        """With what is left of the budget. If none is, trees still grow for one short stretch."""
        return Auto(max(self.budget - seconds, 1e-3)) if self.budget else self

    def fit(self, problem: Problem) -> Fit:
        from nllfit.combining.automatic import fit_automatically  # It is slow to load, and prediction never needs it.

        return fit_automatically(problem, self.budget)
