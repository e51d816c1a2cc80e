"""The user's own function, from named values and columns to a family's parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from nllfit.errors import InputError, unknown
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit, Method
from nllfit.methods.common.standard_errors import StandardErrors
from nllfit.methods.function.predictor import FunctionPredictor
from nllfit.methods.function.unknowns import Between, Linked, Positive, read_start
from nllfit.plumbing.checking import require_whole

__all__ = ["Between", "Function", "Linked", "Positive"]

STEPS = {"newton": 1000, "lbfgs": 5000, "adam": 2000, "sgd": 4000, "coordinate": 200}
"""Each optimiser's budget."""


@dataclass(frozen=True, repr=False, eq=False)
class Function(Method):
    """The parameters come from `f(values, columns)`, which is written with jax.numpy and treats each row alone."""

    name = "function"
    predictor = FunctionPredictor

    f: Callable[..., Mapping[str, Any]] = None  # type: ignore[assignment]
    """Takes the values and the formula's columns by name, and returns a dict with each of the family's parameters."""
    start: Mapping[str, Any] = None  # type: ignore[assignment]
    """For each value a number, an array, `Positive(...)` or `Between(...)`."""
    free: Sequence[str] | None = None
    """The values to fit, or single entries such as "slopes[2]". All by default; with none, the start is evaluated."""
    optimizer: str = "newton"
    """Or "lbfgs", "adam", "sgd" or "coordinate"."""
    _: KW_ONLY
    priors: Mapping[str, tuple[Any, Any]] | None = None
    """The (mean, sd) of a normal prior for some values, in their own units."""
    restarts: int = 0
    """How many further starts to try, scattered around the given one."""
    steps: int | None = None
    """The most iterations. For coordinate descent, each is one round of all the values."""
    learning_rate: float = 0.1
    """For Adam and SGD, the first step's size, where 1 moves the predictions by about the noise."""
    batch_size: int = 256
    errors: Literal["model", "robust"] = "model"
    """Standard errors from the observed information, or from the HC0 sandwich."""
    cluster: str | None = None
    """A column within whose levels rows may be dependent. It makes the errors robust."""

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise InputError("This method takes Python code: method=nllfit.Function(f, start), for f(values, columns).")
        read_start(self.start, self.free, self.priors)
        StandardErrors(self.errors, self.cluster)
        if not isinstance(self.optimizer, str) or self.optimizer not in STEPS:
            raise unknown("optimizer", self.optimizer, STEPS)
        require_whole("restarts", self.restarts, 0)
        require_whole("batch_size", self.batch_size, 1)
        if self.steps is not None:
            require_whole("steps", self.steps, 1)
        if not isinstance(self.learning_rate, int | float) or not 0 < self.learning_rate < np.inf:
            raise InputError(f"learning_rate is a number above 0, not {self.learning_rate!r}.")

    @property
    def columns(self) -> list[str]:
        return [self.cluster] if self.cluster else []

    def options(self) -> dict[str, Any]:
        names = ("optimizer", "restarts", "steps", "learning_rate", "batch_size", "errors", "cluster")
        changed = {name: getattr(self, name) for name in names if getattr(self, name) != getattr(Function, name)}
        return {"f": getattr(self.f, "__name__", type(self.f).__name__), **changed}

    def fit(self, problem: Problem) -> Fit:
        from nllfit.methods.function.fitting import fit_function  # Only now is JAX imported.
        from nllfit.methods.function.solver import Search

        budget = self.steps or STEPS[self.optimizer]
        search = Search(self.optimizer, self.steps, budget, self.restarts, self.learning_rate, self.batch_size)
        unknowns, values = read_start(self.start, self.free, self.priors)
        return fit_function(problem, self.f, unknowns, values, search, StandardErrors(self.errors, self.cluster))
