"""The boosting method: a sum of trees computes each parameter."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

from nllfit.errors import InputError
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit, Method
from nllfit.methods.boosting.predictor import BoostingPredictor
from nllfit.plumbing.checking import require_whole

MOST_LEAVES, MOST_ROUNDS, MOST_MEMBERS = 4096, 100_000, 64
"""Far beyond what a table needs, and short of what would exhaust memory."""


@dataclass(frozen=True, repr=False)
class Boosting(Method):
    """Boosted trees for every parameter. A parameter with no formula uses the first formula's inputs.

    An option left at None follows the size of the table.
    """

    name = "boosting"
    predictor = BoostingPredictor
    takes_gaps = True

    learning_rate: float | None = None
    leaves: int | None = None
    """The most in a tree for the first parameter. Spreads and shapes get smaller trees."""
    rounds: int | None = None
    """The most trees that a member grows for each parameter. It stops sooner when held-out rows gain no more."""
    members: int | None = None
    """Each holds out its own share of the rows, and their trees are averaged."""
    monotone: Mapping[str, int] | None = None
    """For some inputs, 1 if the first parameter may only rise with them, or -1 if it may only fall."""

    def __post_init__(self) -> None:
        rate = self.learning_rate
        if rate is not None and (not isinstance(rate, Real) or not 0 < rate <= 1):
            raise InputError(f"learning_rate is a number above 0 and at most 1, not {rate!r}.")
        for name, least, most in (("leaves", 2, MOST_LEAVES), ("rounds", 1, MOST_ROUNDS), ("members", 1, MOST_MEMBERS)):
            if (count := getattr(self, name)) is not None:
                require_whole(name, count, least, most)
        if (signs := self.monotone) is not None:
            if not isinstance(signs, Mapping) or not all(
                isinstance(s, Real) and s in (-1, 0, 1) for s in signs.values()
            ):
                raise InputError(f"monotone gives inputs 1 or -1, as in {{'carat': 1}}, not {signs!r}.")
            object.__setattr__(self, "monotone", {str(name): int(sign) for name, sign in signs.items()})

    @property
    def holds_rows_out(self) -> bool:
        return True

    def fit(self, problem: Problem) -> Fit:
        from nllfit.methods.boosting.fitting import fit_boosting  # Prediction alone never imports JAX.

        return fit_boosting(problem, self)
